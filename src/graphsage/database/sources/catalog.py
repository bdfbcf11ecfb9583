"""The interface of an open database, and the column types that all kinds of database have in common."""

import zlib
from dataclasses import dataclass
from typing import Protocol

import pyarrow as pa

from graphsage.data.table import Table, normalize_name
from graphsage.database.names import is_key_name
from graphsage.database.schema import TableSchema
from graphsage.errors import quote_value

# Marks the tables that hold results. They are never read as inputs, and only they may be replaced.
OUTPUT_MARKER_PREFIX = "graphsage_output_"


@dataclass(frozen=True)
class ColumnFilter:
    """Decides which columns of one table are read. Both sets hold normalized names."""

    key_names: frozenset[str]
    ignored_names: frozenset[str]

    def should_read(self, column_name: str, *, is_binary: bool) -> bool:
        """Binary columns, such as images, are only usable as keys."""
        name = normalize_name(column_name)
        if name in self.key_names:
            return True
        return name not in self.ignored_names and (not is_binary or is_key_name(column_name))


class Catalog(Protocol):
    """One read-only snapshot of a database."""

    def list_table_names(self) -> list[str]:
        """Return the tables, without views and without the tables of results."""

    def list_view_names(self) -> list[str]:
        """Return the views, which are only read if a schema lists them."""

    def get_declared_keys(self, table_name: str) -> TableSchema:
        """Return the primary key and the foreign keys that the database declares, spelled as it reports them."""

    def read_table(self, table_name: str, column_filter: ColumnFilter) -> Table:
        """Read all rows within the memory budget. Columns that `column_filter` rejects may be absent."""


def get_output_marker(table_name: str) -> str:
    """Return the marker of a table of results. It no longer matches once the user renames the table."""
    return f"{OUTPUT_MARKER_PREFIX}{zlib.crc32(table_name.casefold().encode()):08x}"


def format_table_origin(table_name: str) -> str:
    return f"Table {quote_value(table_name)}"


def is_binary_type(dtype: pa.DataType) -> bool:
    if isinstance(dtype, pa.BaseExtensionType):
        return is_binary_type(dtype.storage_type)
    return bool(pa.types.is_binary(dtype) or pa.types.is_large_binary(dtype) or pa.types.is_fixed_size_binary(dtype))


def convert_decimals(decimals: pa.Array) -> pa.Array:
    """Return the nearest float64 of each decimal. Arrow's direct cast may be off by one unit in the last place."""
    return decimals.cast(pa.large_string()).cast(pa.float64())
