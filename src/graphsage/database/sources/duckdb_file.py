"""Reading and writing a DuckDB file, which exchanges Arrow batches without SQLAlchemy."""

from collections.abc import Iterator
from contextlib import contextmanager
from itertools import chain
from typing import TYPE_CHECKING

import pyarrow as pa

from graphsage.data.spill import collect_columns
from graphsage.data.table import Table
from graphsage.database.schema import ForeignKey, TableSchema
from graphsage.database.sources.catalog import OUTPUT_MARKER_PREFIX, ColumnFilter, get_output_marker
from graphsage.database.sources.location import DatabaseLocation
from graphsage.errors import import_optional
from graphsage.io.reader import read_table
from graphsage.runtime.memory import get_spill_threshold

if TYPE_CHECKING:
    from duckdb import DuckDBPyConnection

_BATCH_ROWS = 16_384
_MIN_MEMORY_BYTES = 1 << 27  # With less, DuckDB cannot scan a wide table.
_IN_DEFAULT_SCHEMA = "database_name = current_database() AND schema_name = current_schema()"


@contextmanager
def open_duckdb_transaction(location: DatabaseLocation, *, read_only: bool) -> Iterator["DuckDBPyConnection"]:
    """Yield a connection in one transaction, which is committed unless something raises."""
    duckdb = import_optional("duckdb", "duckdb")
    config = {
        "enable_external_access": False,  # A view must not read other files or URLs.
        "memory_limit": f"{max(get_spill_threshold(), _MIN_MEMORY_BYTES)}B",
    }
    try:
        with duckdb.connect(str(location.path.resolve()), read_only=read_only, config=config) as connection:
            connection.begin()
            yield connection
            connection.commit()
    except duckdb.Error as error:
        raise location.make_error("read" if read_only else "write to", error) from None


@contextmanager
def open_duckdb_catalog(location: DatabaseLocation) -> Iterator["DuckDbCatalog"]:
    with open_duckdb_transaction(location, read_only=True) as connection:
        yield DuckDbCatalog(connection)


def _quote_identifier(name: str) -> str:
    return '"' + name.replace('"', '""') + '"'


class DuckDbCatalog:
    """Implements `Catalog`, and writes tables of results if its connection allows that."""

    def __init__(self, connection: "DuckDBPyConnection") -> None:
        self._connection = connection

    def _get_table_comments(self) -> dict[str, str]:
        query = f"SELECT table_name, coalesce(comment, '') FROM duckdb_tables() WHERE {_IN_DEFAULT_SCHEMA}"
        return dict(self._connection.execute(query).fetchall())

    def list_table_names(self) -> list[str]:
        return [name for name, comment in self._get_table_comments().items() if OUTPUT_MARKER_PREFIX not in comment]

    def list_view_names(self) -> list[str]:
        query = f"SELECT view_name FROM duckdb_views() WHERE NOT internal AND {_IN_DEFAULT_SCHEMA}"
        return [name for (name,) in self._connection.execute(query).fetchall()]

    def get_declared_keys(self, table_name: str) -> TableSchema:
        query = (
            "SELECT constraint_type, constraint_column_names, referenced_table, referenced_column_names "
            f"FROM duckdb_constraints() WHERE table_name = ? AND {_IN_DEFAULT_SCHEMA}"
        )
        key: tuple[str, ...] = ()
        foreign_keys = []
        for kind, columns, referenced_table, references in self._connection.execute(query, [table_name]).fetchall():
            if kind == "PRIMARY KEY":
                key = tuple(columns)
            elif kind == "FOREIGN KEY":
                foreign_keys.append(ForeignKey(tuple(columns), referenced_table, tuple(references)))
        return TableSchema(key, tuple(foreign_keys))

    def read_table(self, table_name: str, column_filter: ColumnFilter) -> Table:
        query = f"SELECT column_name, data_type FROM duckdb_columns() WHERE table_name = ? AND {_IN_DEFAULT_SCHEMA}"
        names = [
            name
            for name, data_type in self._connection.execute(f"{query} ORDER BY column_index", [table_name]).fetchall()
            if column_filter.should_read(name, is_binary=data_type == "BLOB")
        ]
        if not names:
            return read_table(pa.table({}), table_name)
        query = f"SELECT {', '.join(map(_quote_identifier, names))} FROM {_quote_identifier(table_name)}"
        reader = self._connection.sql(query).to_arrow_reader(_BATCH_ROWS)
        batches = chain([pa.RecordBatch.from_pylist([], reader.schema)], reader)
        arrays = collect_columns(list(map(_decode_enum, batch.columns)) for batch in batches)
        return read_table(pa.table(arrays, names), table_name)

    def can_write_table(self, table_name: str) -> bool:
        """Return whether `table_name` is absent, or is a table of results that was written under this name."""
        comments = dict.fromkeys(self.list_view_names(), "") | self._get_table_comments()
        existing = [comment for name, comment in comments.items() if name.casefold() == table_name.casefold()]
        return existing in ([], [get_output_marker(table_name)])

    def write_table(self, table_name: str, table: pa.Table) -> None:
        quoted_name = _quote_identifier(table_name)
        self._connection.register("graphsage_results", table)
        self._connection.execute(f"CREATE OR REPLACE TABLE {quoted_name} AS SELECT * FROM graphsage_results")
        self._connection.execute(f"COMMENT ON TABLE {quoted_name} IS '{get_output_marker(table_name)}'")


def _decode_enum(values: pa.Array) -> pa.Array:
    return values.dictionary_decode() if pa.types.is_dictionary(values.type) else values
