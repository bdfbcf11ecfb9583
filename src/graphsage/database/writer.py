"""Writing results to a table of a database, in one transaction."""

import os
from dataclasses import dataclass
from typing import Self

import pyarrow as pa
import sqlalchemy
from sqlalchemy import CheckConstraint, Connection, types

from graphsage.database.sources.catalog import get_output_marker
from graphsage.database.sources.duckdb_file import DuckDbCatalog, open_duckdb_transaction
from graphsage.database.sources.location import DatabaseKind, DatabaseLocation, locate_database
from graphsage.database.sources.sql_catalog import list_constraint_names
from graphsage.database.sources.sql_connection import open_transaction
from graphsage.errors import InputError, quote_value
from graphsage.io.writer import flatten_columns
from graphsage.storage.atomic import check_output_path

_VALUES_PER_INSERT = 100_000
_MAX_NAME_BYTES = 63  # PostgreSQL silently truncates a longer name.


@dataclass(frozen=True)
class OutputTable:
    """A table for results. It replaces only a table that an earlier run wrote under the same name."""

    location: DatabaseLocation
    name: str

    @classmethod
    def from_options(cls, out: str | os.PathLike[str], out_table: str) -> Self:
        """Return the table `out_table` in the database `out`, after checking that it may be written."""
        location = locate_database(out, "out", allow_new=True)
        if location.kind == DatabaseKind.DIRECTORY:
            raise InputError(
                f"With `out_table`, `out` must be a database file or a URL, but {location} is a directory."
            )
        if not 0 < len(out_table.encode()) <= _MAX_NAME_BYTES or "\0" in out_table:
            raise InputError(f"`out_table` takes a name of 1 to {_MAX_NAME_BYTES} bytes, not {quote_value(out_table)}.")
        output = cls(location, out_table)
        if location.url is None:
            check_output_path(location.path)
        if location.url is not None or location.path.exists():
            output._validate_name()
        return output

    def __str__(self) -> str:
        return f"the table {quote_value(self.name)} of {self.location}"

    def _validate_name(self) -> None:
        if self.location.kind == DatabaseKind.DUCKDB:
            with open_duckdb_transaction(self.location, read_only=True) as duckdb_connection:
                self._require_writable(DuckDbCatalog(duckdb_connection).can_write_table(self.name))
        else:
            with open_transaction(self.location, read_only=True) as connection:
                self._require_writable(_can_write_table(connection, self.name))

    def _require_writable(self, is_writable: bool) -> None:
        if not is_writable:
            raise InputError(
                f"{self.location} already has a table {quote_value(self.name)} that graphsage did not write, so it "
                "will not be replaced. Choose another `out_table`."
            )

    def write(self, results: pa.Table) -> None:
        """Replace the table's rows with `results`. After an error, the table is as it was."""
        results = pa.table({name: _fit_integers(values) for name, values in flatten_columns(results).items()})
        if self.location.url is None:
            self.location.path.parent.mkdir(parents=True, exist_ok=True)
        if self.location.kind == DatabaseKind.DUCKDB:
            with open_duckdb_transaction(self.location, read_only=False) as duckdb_connection:
                catalog = DuckDbCatalog(duckdb_connection)
                self._require_writable(catalog.can_write_table(self.name))
                catalog.write_table(self.name, results)
            return
        with open_transaction(self.location, read_only=False) as connection:
            self._require_writable(_can_write_table(connection, self.name))
            table = _prepare_empty_table(connection, self.name, results.schema)
            for batch in results.to_batches(_VALUES_PER_INSERT // results.num_columns + 1):
                keys = table.columns.keys()
                if len(batch):
                    connection.execute(table.insert(), batch.rename_columns(keys).to_pylist())


def _fit_integers(values: pa.Array) -> pa.Array:
    """Return unsigned 64-bit ids as text, because SQL's integers are signed."""
    return values.cast(pa.large_string()) if pa.types.is_uint64(values.type) else values


def _can_write_table(connection: Connection, name: str) -> bool:
    inspector = sqlalchemy.inspect(connection)
    return not inspector.has_table(name) or get_output_marker(name) in list_constraint_names(inspector, name)


def _prepare_empty_table(connection: Connection, name: str, schema: pa.Schema) -> sqlalchemy.Table:
    """Create the table, or empty it if its columns are unchanged, which keeps its grants, indexes and views."""
    # A column's key names its bound parameter, which must be a plain word.
    columns = [
        sqlalchemy.Column(field.name, _get_sql_type(field.type), key=f"column{index}", quote=True)
        for index, field in enumerate(schema)
    ]
    marker = CheckConstraint("1 = 1", name=get_output_marker(name))
    table = sqlalchemy.Table(name, sqlalchemy.MetaData(), *columns, marker, quote=True)
    inspector = sqlalchemy.inspect(connection)
    if inspector.has_table(name):
        actual = [(column["name"], column["type"].python_type) for column in inspector.get_columns(name)]
        if actual == [(column.name, column.type.python_type) for column in columns]:
            connection.execute(table.delete())
            return table
        table.drop(connection)
    table.create(connection)
    return table


def _get_sql_type(dtype: pa.DataType) -> types.TypeEngine:
    if pa.types.is_boolean(dtype):
        return types.Boolean()
    if pa.types.is_integer(dtype):
        return types.BigInteger()
    if pa.types.is_floating(dtype):
        return types.Double()
    if pa.types.is_timestamp(dtype):
        return types.DateTime(timezone=dtype.tz is not None)
    return types.Date() if pa.types.is_date(dtype) else types.Text()
