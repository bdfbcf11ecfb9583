"""Entities that have no table, such as the users of a table of ratings. Their rows are the values of a key."""

from dataclasses import replace

import pyarrow as pa
from msgspec import structs

from graphsage.data.ids import normalize_ids
from graphsage.data.table import RowNumbers, Table, normalize_name
from graphsage.database.names import list_key_names
from graphsage.database.schema import DatabaseSchema, ForeignKey, TableSchema
from graphsage.database.sources.catalog import format_table_origin
from graphsage.database.tables import Database


def add_implicit_table(database: Database, schema: DatabaseSchema, node_type: str) -> DatabaseSchema:
    """Return `schema` with an implicit table `node_type`, if columns that are no keys yet are named after it."""
    key_names = {normalize_name(node_type), *list_key_names(node_type)}
    key: tuple[str, ...] = ()
    for name, table in schema.tables.items():
        headers = [] if table.implicit else list(database.get_table(name).columns)
        unused_key_names = key_names - set(map(normalize_name, table.foreign_key_columns))
        columns = [header for header in headers if normalize_name(header) in unused_key_names]
        if columns:
            key = key or (columns[0],)
            foreign_keys = (*table.foreign_keys, ForeignKey((columns[0],), node_type))
            categories = tuple(header for header in table.categories if header != columns[0])
            table = structs.replace(table, foreign_keys=foreign_keys, categories=categories, link=False)
            schema = schema.with_table(name, table)
    return schema.with_table(node_type, TableSchema(key, implicit=True)) if key else schema


def build_implicit_tables(database: Database, schema: DatabaseSchema) -> Database:
    """Return `database` with a table of the distinct keys for each implicit table of `schema`."""
    tables = dict(database.tables)
    for name, table in schema.tables.items():
        if not table.implicit:
            continue
        columns = [
            database.get_table(referring_name).get_column(foreign_key.name, ", which the schema names as a key")
            for referring_name, foreign_key in schema.iter_references(name)
        ]
        keys = pa.chunked_array(normalize_ids(columns)).unique().drop_null().sort()
        tables[name] = Table(format_table_origin(name), {table.key[0]: keys}, RowNumbers(len(keys)))
    return replace(database, tables=tables)
