"""Reading all tables of a database from one snapshot, in column types that do not depend on its kind."""

import uuid
from contextlib import AbstractContextManager, nullcontext
from dataclasses import replace

import pyarrow as pa

from graphsage.config import TextDialect
from graphsage.data.spill import map_array
from graphsage.data.table import Table, normalize_name
from graphsage.database.schema import DatabaseSchema
from graphsage.database.sources.catalog import (
    Catalog,
    ColumnFilter,
    convert_decimals,
    format_table_origin,
    is_binary_type,
)
from graphsage.database.sources.directory import DirectoryCatalog
from graphsage.database.sources.duckdb_file import open_duckdb_catalog
from graphsage.database.sources.location import DatabaseKind, DatabaseLocation
from graphsage.database.sources.sql_catalog import open_sql_catalog
from graphsage.database.tables import Database, resolve_table_name
from graphsage.errors import InputError


def read_database(location: DatabaseLocation, schema: DatabaseSchema | None, dialect: TextDialect) -> Database:
    """Read the tables and views that `schema` lists, or with None, all tables and their declared keys."""
    with _open_catalog(location, dialect) as catalog:
        table_names = sorted(catalog.list_table_names())
        if schema is None:
            declared_keys = DatabaseSchema({name: catalog.get_declared_keys(name) for name in table_names})
            schema = declared_keys
        else:
            declared_keys = DatabaseSchema({})
            table_names += catalog.list_view_names()
        if not table_names:
            raise InputError(f"The database {location} has no tables.")
        tables = {}
        for name in (name for name, table in schema.tables.items() if not table.implicit):
            column_filter = _make_column_filter(schema, name)
            table = catalog.read_table(resolve_table_name(name, table_names, str(location)), column_filter)
            if location.kind != DatabaseKind.DIRECTORY:
                table = replace(table, origin=format_table_origin(name))
            tables[name] = _normalize_table(table, column_filter)
    return Database(str(location), tables, declared_keys)


def _open_catalog(location: DatabaseLocation, dialect: TextDialect) -> AbstractContextManager[Catalog]:
    if location.kind == DatabaseKind.DIRECTORY:
        return nullcontext(DirectoryCatalog(location.path, dialect))
    return open_duckdb_catalog(location) if location.kind == DatabaseKind.DUCKDB else open_sql_catalog(location)


def _make_column_filter(schema: DatabaseSchema, table_name: str) -> ColumnFilter:
    table = schema.tables[table_name]
    key_names = {*table.key, *table.foreign_key_columns}
    for _, foreign_key in schema.iter_references(table_name):
        key_names.update(foreign_key.references)
    ignored_names = set(table.ignore) - {table.time}
    return ColumnFilter(frozenset(map(normalize_name, key_names)), frozenset(map(normalize_name, ignored_names)))


def _normalize_table(table: Table, column_filter: ColumnFilter) -> Table:
    """Drop the columns that `column_filter` rejects, and convert decimals to numbers and binary keys to text."""
    columns = {}
    for name, values in table.columns.items():
        is_binary = is_binary_type(values.type)
        if not column_filter.should_read(name, is_binary=is_binary):
            continue
        if is_binary:
            values = map_array(values, _format_binary_keys)
        elif pa.types.is_decimal(values.type):
            values = _convert_decimal_column(values)
        columns[name] = values
    return replace(table, columns=columns)


def _format_binary_keys(keys: pa.Array) -> pa.Array:
    def format_key(key: bytes | uuid.UUID) -> str:
        return key.hex() if isinstance(key, bytes) else str(key)

    return pa.array([None if key is None else format_key(key) for key in keys.to_pylist()], pa.large_string())


def _convert_decimal_column(decimals: pa.Array) -> pa.Array:
    """Whole numbers may be keys, so they stay exact: as int64, or as text if they exceed it."""
    if decimals.type.scale:
        return map_array(decimals, convert_decimals)
    try:
        return map_array(decimals, lambda chunk: chunk.cast(pa.int64()))
    except pa.ArrowInvalid:
        return map_array(decimals, lambda chunk: chunk.cast(pa.large_string()))
