"""Completing the keys that a database declares with inferred ones."""

from msgspec.structs import replace

from graphsage.data.table import Table, normalize_name
from graphsage.database.inference.foreign_keys import NameMatch, infer_foreign_key, list_primary_keys
from graphsage.database.inference.primary_keys import infer_primary_key, is_candidate_key, is_own_key_name
from graphsage.database.keys import resolve_foreign_key
from graphsage.database.names import find_table_name, is_key_name, list_key_names
from graphsage.database.schema import DatabaseSchema, ForeignKey, TableSchema
from graphsage.database.tables import Database
from graphsage.errors import quote_value

_MAX_COMPOSITE_COLUMNS = 3
_MIN_COMPOSITE_CONTAINMENT = 0.9


def infer_keys(database: Database, ambiguities: list[str]) -> DatabaseSchema:
    """Return a schema that has only keys, and append to `ambiguities` what the data does not decide."""
    tables = database.tables
    schema = DatabaseSchema({name: _resolve_declared_keys(database, name) for name in tables})
    # A database that declares foreign keys probably declares nearly all of them.
    declares_foreign_keys = any(table.foreign_keys for table in schema.tables.values())
    min_match = NameMatch.EXACT if declares_foreign_keys else NameMatch.NONE
    for name, table_schema in schema.tables.items():
        if not table_schema.key:
            schema = schema.with_table(name, replace(table_schema, key=infer_primary_key(name, tables[name])))

    primary_keys = list_primary_keys(tables, schema)
    for name, table_schema in schema.tables.items():
        foreign_keys = [key for key in table_schema.foreign_keys if schema.get_referenced_columns(key)]
        for column in tables[name]:
            if column.name in table_schema.foreign_key_columns:
                continue
            inferred = infer_foreign_key(name, column, primary_keys, min_match=min_match)
            if inferred.foreign_key is not None:
                foreign_keys.append(inferred.foreign_key)
            if inferred.ambiguity is not None and not declares_foreign_keys:
                ambiguities.append(inferred.ambiguity)
        schema = schema.with_table(name, replace(table_schema, foreign_keys=tuple(foreign_keys)))

    for name in tables:
        if not schema.tables[name].key and not declares_foreign_keys:
            schema = _infer_composite_key(tables, schema, name)
            ambiguities += _list_invalid_key_ambiguities(tables, schema, name)
    return DatabaseSchema({name: _finalize_keys(database, schema, name) for name in tables})


def _resolve_declared_keys(database: Database, table_name: str) -> TableSchema:
    """Spell the names as the tables do, and drop foreign keys to what does not exist, which SQLite allows."""
    table = database.tables[table_name]
    declared = database.declared_keys.tables[table_name]
    foreign_keys = []
    for foreign_key in declared.foreign_keys:
        referenced_name = find_table_name(foreign_key.table, database.tables)
        if referenced_name is None:
            continue
        columns = _find_columns(table, foreign_key.columns)
        references = _find_columns(database.tables[referenced_name], foreign_key.references)
        if columns and len(references) == len(foreign_key.references):
            foreign_keys.append(ForeignKey(columns, referenced_name, references))
    return TableSchema(_find_columns(table, declared.key), tuple(dict.fromkeys(foreign_keys)))


def _find_columns(table: Table, names: tuple[str, ...]) -> tuple[str, ...]:
    """Return the headers for `names`, or none unless `table` has them all."""
    headers = tuple(filter(None, map(table.find_column, names)))
    return headers if len(headers) == len(names) else ()


def _infer_composite_key(tables: dict[str, Table], schema: DatabaseSchema, table_name: str) -> DatabaseSchema:
    """Make the first columns of a table its key if they are unique together and another table refers to them."""
    table = tables[table_name]
    for column_count in range(2, min(_MAX_COMPOSITE_COLUMNS, len(table.columns)) + 1):
        key = tuple(table.columns)[:column_count]
        referring = {name: _find_columns(other, key) for name, other in tables.items() if name != table_name}
        referring = {name: columns for name, columns in referring.items() if columns and len(tables[name])}
        # Two tables of pairs, such as ratings and tags, share their columns without one referring to the other.
        is_pair = schema.tables[table_name].foreign_key_columns.issuperset(key)
        if not referring or is_pair or schema.is_referenced(table_name) or not is_candidate_key(table, key):
            continue
        for name, columns in referring.items():
            refers_back = any(other == table_name for other, _ in schema.iter_references(name))
            resolved = resolve_foreign_key(tables[name], columns, table, key)
            if refers_back or (resolved.rows >= 0).sum() < _MIN_COMPOSITE_CONTAINMENT * resolved.is_present.sum():
                continue
            foreign_keys = (*schema.tables[name].foreign_keys, ForeignKey(columns, table_name))
            schema = schema.with_table(name, replace(schema.tables[name], foreign_keys=foreign_keys))
            schema = schema.with_table(table_name, replace(schema.tables[table_name], key=key))
    return schema


def _list_invalid_key_ambiguities(tables: dict[str, Table], schema: DatabaseSchema, table_name: str) -> list[str]:
    """Report a table without a key if other tables name one, because their relations would be lost silently."""
    own_names = [name for name in tables[table_name].columns if is_key_name(name) and is_own_key_name(table_name, name)]
    if schema.tables[table_name].key or not own_names:
        return []
    key_names = list_key_names(table_name)
    return [
        f"The column {quote_value(column_name)} of {quote_value(name)} is named after {quote_value(table_name)}, "
        f"whose column {quote_value(own_names[0])} has repeated or missing values and so is not a key."
        for name, table in tables.items()
        for column_name in table.columns
        if name != table_name and normalize_name(column_name) in key_names
    ]


def _finalize_keys(database: Database, schema: DatabaseSchema, table_name: str) -> TableSchema:
    """List the foreign keys in the order of their columns, each without `references` if that is the primary key."""
    table_schema = schema.tables[table_name]
    headers = list(database.tables[table_name].columns)
    foreign_keys = [
        replace(key, references=()) if key.references == schema.tables[key.table].key else key
        for key in table_schema.foreign_keys
    ]
    ordered = sorted(dict.fromkeys(foreign_keys), key=lambda key: (headers.index(key.columns[0]), key.name, key.table))
    return replace(table_schema, foreign_keys=tuple(ordered))
