"""Inferring the primary key of a table from the names and the uniqueness of its columns."""

import pyarrow as pa

from graphsage.data.ids import try_cast_integers
from graphsage.data.parsing.timestamps import contains_dates
from graphsage.data.table import Column, Table, normalize_name
from graphsage.database.keys import is_unique, read_keys
from graphsage.database.names import is_key_name, list_key_names, list_table_stems

_GENERIC_KEY_NAMES = ("id", "uuid", "guid", "pk")
_PROBE_ROWS = 1000


def is_own_key_name(table_name: str, column_name: str) -> bool:
    """Return whether the column is named as the key of this very table: "id", or "order_id" in "orders"."""
    name = normalize_name(column_name)
    return name in _GENERIC_KEY_NAMES or name in list_key_names(table_name) or name in list_table_stems(table_name)


def can_hold_keys(column: Column) -> bool:
    """Return whether the values are integers or text. A float column may hold integers with nulls."""
    dtype = column.values.type
    if pa.types.is_floating(dtype):
        return is_key_name(column.name) and try_cast_integers(column) is not None
    return bool(column.is_text or pa.types.is_integer(dtype) or pa.types.is_dictionary(dtype))


def is_candidate_key(table: Table, names: tuple[str, ...]) -> bool:
    """Return whether every row has a distinct value in the columns `names`."""
    if not all(can_hold_keys(table.get_column(name)) for name in names):
        return False
    for rows in (table.slice_rows(slice(0, min(len(table), _PROBE_ROWS))), table):
        keys = read_keys(rows, names)
        if keys.null_count or not is_unique(keys):
            return False
    return True


def infer_primary_key(table_name: str, table: Table) -> tuple[str, ...]:
    """Return the first unique column that is named as the table's key, else the first column if it may be a key."""
    names = [name for name in table.columns if is_own_key_name(table_name, name)]
    for column in list(table)[:1]:
        is_natural_key = column.is_text and try_cast_integers(column) is None and not contains_dates(column)
        if is_key_name(column.name) or normalize_name(column.name).endswith(("id", "key")) or is_natural_key:
            names.append(column.name)
    return next(((name,) for name in names if is_candidate_key(table, (name,))), ())
