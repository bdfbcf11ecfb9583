"""Reading the keys and the rows of a SQLite file or a server."""

import warnings
from collections.abc import Iterator
from contextlib import contextmanager

import pyarrow as pa
import sqlalchemy
from sqlalchemy import ColumnClause, Connection, Inspector, quoted_name
from sqlalchemy.exc import SAWarning

from graphsage.data.spill import collect_columns
from graphsage.data.table import RowNumbers, Table
from graphsage.database.schema import ForeignKey, TableSchema
from graphsage.database.sources.catalog import OUTPUT_MARKER_PREFIX, ColumnFilter, format_table_origin, is_binary_type
from graphsage.database.sources.location import DatabaseLocation
from graphsage.database.sources.sql_connection import open_transaction
from graphsage.database.sources.sql_values import convert_values, get_arrow_type
from graphsage.runtime.memory import get_chunk_bytes

_FIRST_CHUNK_ROWS = 256  # The size of a row is unknown until some have been read.
_MAX_CHUNK_ROWS = 20_000
_PYTHON_VALUE_BYTES = 100  # The overhead of one value as a Python object in a row.


class _ColumnTypeChangedError(Exception):
    """A value did not fit the type in which earlier rows of its column were converted."""


@contextmanager
def open_sql_catalog(location: DatabaseLocation) -> Iterator["SqlCatalog"]:
    with open_transaction(location, read_only=True) as connection, warnings.catch_warnings():
        warnings.simplefilter("ignore", SAWarning)  # Reflection warns about types and indexes that it does not know.
        yield SqlCatalog(connection)


def list_constraint_names(inspector: Inspector, table_name: str) -> list[str]:
    """Return the names of the table's check constraints, one of which marks a table of results."""
    try:
        return [constraint["name"] or "" for constraint in inspector.get_check_constraints(table_name)]
    except NotImplementedError:
        return []


class SqlCatalog:
    """Implements `Catalog` on a connection whose transaction reads one snapshot."""

    def __init__(self, connection: Connection) -> None:
        self._connection = connection
        self._inspector = sqlalchemy.inspect(connection)

    def list_table_names(self) -> list[str]:
        return [str(name) for name in self._inspector.get_table_names() if not self._is_output_table(name)]

    def _is_output_table(self, table_name: str) -> bool:
        return any(name.startswith(OUTPUT_MARKER_PREFIX) for name in list_constraint_names(self._inspector, table_name))

    def list_view_names(self) -> list[str]:
        return self._inspector.get_view_names()

    def get_declared_keys(self, table_name: str) -> TableSchema:
        foreign_keys = tuple(
            ForeignKey(tuple(key["constrained_columns"]), key["referred_table"], tuple(key["referred_columns"]))
            for key in self._inspector.get_foreign_keys(table_name)
            if key["referred_schema"] is None
        )
        return TableSchema(tuple(self._inspector.get_pk_constraint(table_name)["constrained_columns"]), foreign_keys)

    def read_table(self, table_name: str, column_filter: ColumnFilter) -> Table:
        dtypes = {}
        for column in self._inspector.get_columns(table_name):
            dtype = get_arrow_type(column["type"])
            if column_filter.should_read(column["name"], is_binary=is_binary_type(dtype)):
                dtypes[str(column["name"])] = dtype
        arrays = self._read_columns(table_name, dtypes) if dtypes else []
        row_numbers = RowNumbers(len(arrays[0]) if arrays else 0)
        return Table(format_table_origin(table_name), dict(zip(dtypes, arrays, strict=True)), row_numbers)

    def _read_columns(self, table_name: str, dtypes: dict[str, pa.DataType]) -> list[pa.Array]:
        """Read the table again whenever a column changes its type, which each can do only a few times."""
        while True:
            try:
                return collect_columns(self._iter_chunks(table_name, dtypes))
            except _ColumnTypeChangedError:
                continue

    def _iter_chunks(self, table_name: str, dtypes: dict[str, pa.DataType]) -> Iterator[list[pa.Array]]:
        """Yield at least one chunk, and update `dtypes` to the types that the values need."""
        columns: list[ColumnClause[object]] = [sqlalchemy.column(quoted_name(name, quote=True)) for name in dtypes]
        query = sqlalchemy.select(sqlalchemy.table(quoted_name(table_name, quote=True), *columns))
        chunk_rows = _FIRST_CHUNK_ROWS
        is_first_chunk = True
        with self._connection.execute(query, execution_options={"stream_results": True}) as result:
            while rows := result.fetchmany(chunk_rows):
                arrays = list(map(convert_values, zip(*rows, strict=True), dtypes.values()))
                actual_dtypes = {name: values.type for name, values in zip(dtypes, arrays, strict=True)}
                if actual_dtypes != dtypes:
                    dtypes.update(actual_dtypes)
                    if not is_first_chunk:
                        raise _ColumnTypeChangedError
                is_first_chunk = False
                row_bytes = sum(values.nbytes / len(rows) + _PYTHON_VALUE_BYTES for values in arrays)
                chunk_rows = min(int(get_chunk_bytes() / row_bytes) + 1, _MAX_CHUNK_ROWS)
                yield arrays
        if is_first_chunk:
            yield [pa.array([], dtype) for dtype in dtypes.values()]
