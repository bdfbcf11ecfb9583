"""Inferring the whole schema of a database."""

from typing import NamedTuple

import pyarrow as pa
import pyarrow.compute as pc
from msgspec.structs import replace

from graphsage.data.ids import try_cast_integers
from graphsage.data.parsing.numbers import cast_numbers, is_numeric_type
from graphsage.data.parsing.timestamps import contains_dates
from graphsage.data.table import Column
from graphsage.database.inference.keys import infer_keys
from graphsage.database.inference.times import infer_times
from graphsage.database.join import JoinCache
from graphsage.database.keys import is_unique
from graphsage.database.names import is_code_name
from graphsage.database.schema import DatabaseSchema, TableSchema

# Edge features are dense, and all relations are padded to the widest. A wider table is better as a node type.
_MAX_LINK_COLUMNS = 4
_MAX_LINK_CATEGORIES = 16
_PROBE_ROWS = 1000


class InferredSchema(NamedTuple):
    """A schema, and the questions that the data does not decide. For each, the schema has the first answer."""

    schema: DatabaseSchema
    ambiguities: list[str]


def infer_schema(joins: JoinCache) -> InferredSchema:
    """Return the declared keys, and infer all else. Tables that are related to no table are left out."""
    ambiguities: list[str] = []
    keys = infer_keys(joins.database, ambiguities)
    related = {name: table for name, table in keys.tables.items() if table.foreign_keys or keys.is_referenced(name)}
    schema = infer_times(joins, DatabaseSchema(related or keys.tables), ambiguities)
    tables = {name: _complete_table(joins, schema, name) for name in schema.tables}
    return InferredSchema(DatabaseSchema(tables), ambiguities)


def _complete_table(joins: JoinCache, schema: DatabaseSchema, table_name: str) -> TableSchema:
    table_schema = schema.tables[table_name]
    is_key_declared = bool(joins.database.declared_keys.tables.get(table_name, TableSchema()).key)
    is_key_foreign = table_schema.foreign_key_columns.issuperset(table_schema.key)
    is_event_table = table_schema.time is not None or len(table_schema.foreign_keys) > 1
    if is_key_foreign and is_event_table and not is_key_declared and not schema.is_referenced(table_name):
        # The column is unique by chance. Later rows may repeat a value.
        table_schema = replace(table_schema, key=())

    used_names = {table_schema.time, *table_schema.foreign_key_columns}
    if len(table_schema.key) == 1:
        used_names.update(table_schema.key)
    columns = [column for column in joins.database.tables[table_name] if column.name not in used_names]
    schema = schema.with_table(table_name, table_schema)
    categories = tuple(column.name for column in columns if _is_code(column))
    return replace(table_schema, categories=categories, link=_is_link(joins, schema, table_name, columns))


def _is_code(column: Column) -> bool:
    """A code that never repeats is only another id, which the encoders leave out."""
    if not is_code_name(column.name) or not (column.is_text or is_numeric_type(column.values.type)):
        return False
    integers = try_cast_integers(column)
    return integers is not None and not is_unique(integers)


def _is_link(joins: JoinCache, schema: DatabaseSchema, table_name: str, feature_columns: list[Column]) -> bool:
    """Return whether the table has no key of its own, and loses nothing as edges between its two foreign keys."""
    table = schema.tables[table_name]
    has_own_key = not table.foreign_key_columns.issuperset(set(table.key) - {table.time})
    if not schema.can_be_link(table_name) or has_own_key:
        return False
    if len(feature_columns) > _MAX_LINK_COLUMNS or not all(map(_is_narrow, feature_columns)):
        return False
    return all((joins.resolve_foreign_key(schema, table_name, key).rows >= 0).all() for key in table.foreign_keys)


def _is_narrow(column: Column) -> bool:
    """Dates do not count, because only those of nodes are hidden from the examples that precede them."""
    dtype = column.values.type
    if pa.types.is_nested(dtype) or contains_dates(column):
        return False
    is_number = is_numeric_type(dtype) or (column.is_text and cast_numbers(column.text[:_PROBE_ROWS]) is not None)
    if is_number and not is_code_name(column.name):
        return True
    return bool(pc.count_distinct(column.text).as_py() <= _MAX_LINK_CATEGORIES)
