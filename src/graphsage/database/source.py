"""A database as the source of a graph, under the user's schema, a model's, or an inferred one."""

import logging
import os
from collections.abc import Sequence
from dataclasses import replace
from itertools import chain
from pathlib import Path

from msgspec import structs
from sqlalchemy import URL

from graphsage.config import ColumnRoles, TextDialect
from graphsage.data.dataset import Dataset
from graphsage.data.table import normalize_name
from graphsage.data.table_source import TableSource
from graphsage.database.implicit_tables import add_implicit_table
from graphsage.database.inference.schema import infer_schema
from graphsage.database.join import JoinCache
from graphsage.database.mapping import build_dataset
from graphsage.database.names import find_table_name
from graphsage.database.reader import read_database
from graphsage.database.schema import DatabaseSchema
from graphsage.database.schema_file import format_schema, format_schema_file, read_schema
from graphsage.database.sources.directory import is_table_path
from graphsage.database.sources.location import DatabaseKind, locate_database
from graphsage.errors import InputError, format_examples, quote_value
from graphsage.io.open import validate_dialect
from graphsage.storage.atomic import check_output_path, replace_file_atomically

logger = logging.getLogger(__name__)

# The schema takes the place of these options.
_REPLACED_ROLES = ("id", "source", "target", "graph_id", "time", "node_time")


def open_database(
    source: str | os.PathLike[str] | URL,
    *,
    roles: ColumnRoles,
    saved_roles: ColumnRoles | None = None,
    dialect: TextDialect | None = None,
    other_inputs: Sequence[Path | None] = (),
    write_schema: Path | None = None,
) -> "DatabaseSource":
    """Read a database. Its schema is `roles.schema`, else that of `saved_roles`, else inferred.

    Args:
        source: A SQLAlchemy URL, or the path of a SQLite file, a DuckDB file or a directory of tables.
        roles: The user's column roles.
        saved_roles: A model's roles.
        dialect: How the text files of a directory are written.
        other_inputs: The command's other tables. A `dialect` option must apply to one of these or to the directory.
        write_schema: A file to write the schema to. An ambiguous schema is then a warning, and not an error.
    """
    _validate_roles(roles)
    location = locate_database(source, "database")
    schema_source = roles.schema or (None if saved_roles is None else saved_roles.schema)
    schema = None if schema_source is None else read_schema(schema_source)
    if write_schema is not None:
        check_schema_path(write_schema)
    dialect = dialect or TextDialect()
    table_paths = filter(is_table_path, location.path.iterdir()) if location.kind == DatabaseKind.DIRECTORY else ()
    validate_dialect(dialect, chain(table_paths, other_inputs))
    joins = JoinCache(read_database(location, schema, dialect))

    ambiguities: list[str] = []
    if schema is None:
        schema, ambiguities = infer_schema(joins)
        unrelated_names = [name for name in joins.database.tables if name not in schema.tables]
        if unrelated_names:
            unrelated = format_examples(unrelated_names, max_count=20)
            logger.warning(f"Left out {unrelated}, which no foreign key joins to any table.")
    if write_schema is not None:
        write_schema_file(write_schema, schema, ambiguities)
    elif ambiguities:
        raise InputError(
            f"The schema of {location} is ambiguous. {' '.join(ambiguities)} "
            "Write it to a file with `write_schema` (on the command line, an option of info), correct that file, "
            "and give it as `schema`."
        )
    return DatabaseSource(joins, schema, roles, saved_roles)


def check_schema_path(path: Path) -> None:
    """Raise `InputError` unless `path` is a writable TOML file, which no table can be."""
    if path.suffix.lower() != ".toml" or path.is_dir():
        raise InputError(f"`write_schema` {path} must be a file whose name ends in .toml.")
    check_output_path(path)


def write_schema_file(path: Path, schema: DatabaseSchema, ambiguities: list[str]) -> None:
    with replace_file_atomically(path) as staging_path:
        staging_path.write_text(format_schema_file(schema, ambiguities), "utf-8")
    for ambiguity in ambiguities:
        logger.warning(f"{ambiguity} Check this in {path}.")
    logger.info(f"Wrote the schema to {path}.")


class DatabaseSource(TableSource):
    """The tables of a database, which are mapped to a graph again if other roles change the schema.

    Args:
        joins: The tables.
        schema: The schema to use if no roles have one.
        given: The user's roles.
        saved_roles: A model's roles.
    """

    def __init__(
        self, joins: JoinCache, schema: DatabaseSchema, given: ColumnRoles, saved_roles: ColumnRoles | None
    ) -> None:
        self._joins = joins
        self._default_schema = schema
        if given.schema is not None:
            given = replace(given, schema=format_schema(schema))  # The file may change.
        self._mapped_dataset = build_dataset(
            joins, _apply_roles(joins, schema, given.with_defaults(saved_roles or ColumnRoles()))
        )
        super().__init__(self._mapped_dataset, given, saved_roles)

    def resolve_dataset(self, given: ColumnRoles, saved_roles: ColumnRoles) -> Dataset:
        given = given.with_defaults(self.given_roles)
        _validate_roles(given)
        effective_roles = given.with_defaults(saved_roles)
        schema = self._default_schema if effective_roles.schema is None else read_schema(effective_roles.schema)
        schema = _apply_roles(self._joins, schema, effective_roles)
        _validate_ignored_columns(given, schema)
        if format_schema(schema) != self._mapped_dataset.roles.schema:
            self._mapped_dataset = build_dataset(self._joins, schema)
        return replace(self._mapped_dataset, roles=_merge_roles(given, self._mapped_dataset))


def _validate_roles(given: ColumnRoles) -> None:
    for option in _REPLACED_ROLES:
        if getattr(given, option) is not None:
            raise InputError(f"`{option}` does not apply to a database. Name its keys and time columns in `schema`.")


def _validate_ignored_columns(given: ColumnRoles, schema: DatabaseSchema) -> None:
    key_names = {normalize_name(name) for table in schema.tables.values() for name in table.foreign_key_columns}
    for name in given.ignore:
        if normalize_name(name) in key_names:
            raise InputError(
                f"`ignore` names {quote_value(name)}, which is a foreign key and so not a feature. "
                "To leave out its relation, remove it from `schema`."
            )


def _apply_roles(joins: JoinCache, schema: DatabaseSchema, roles: ColumnRoles) -> DatabaseSchema:
    """Make `roles.node_type` a node type and `roles.relation` a link table. A label is no foreign key."""
    labeled_name = find_table_name(roles.node_type, schema.tables)
    link_name = find_table_name(roles.relation, schema.tables)
    if link_name is not None and roles.node_type is None and schema.can_be_link(link_name):
        schema = schema.with_table(link_name, structs.replace(schema.tables[link_name], link=True))
    if labeled_name is None:
        return schema if roles.node_type is None else add_implicit_table(joins.database, schema, roles.node_type)
    if schema.tables[labeled_name].implicit:
        return schema

    table_schema = structs.replace(schema.tables[labeled_name], link=False)
    table = joins.database.get_table(labeled_name)
    label = table.find_column(roles.label)
    label_keys = [key for key in table_schema.foreign_keys if label in map(table.find_column, key.columns)]
    if label is not None and label_keys and all(key.name not in table_schema.time_from for key in label_keys):
        foreign_keys = tuple(key for key in table_schema.foreign_keys if key not in label_keys)
        table_schema = structs.replace(
            table_schema, foreign_keys=foreign_keys, categories=(*table_schema.categories, label)
        )
    return schema.with_table(labeled_name, table_schema)


def _merge_roles(given: ColumnRoles, dataset: Dataset) -> ColumnRoles:
    """Return the user's roles, completed with those that follow from the schema of `dataset`."""
    mapped = dataset.roles
    if given.table_time and given.table_times != mapped.table_times:
        raise InputError("`table_time` does not apply to a database. Name its time columns in `schema`.")
    excluded_headers = {
        edges.table.find_column(name) for edges in dataset.edges.values() for name in (*given.ignore, given.split)
    }
    edge_features = [name for name in mapped.edge_feature if name not in (*excluded_headers, "split")]
    column_types = mapped.column_types | given.column_types
    return replace(
        given.with_defaults(replace(mapped, edge_feature=tuple(edge_features))),
        schema=mapped.schema,
        node_type=find_table_name(given.node_type, dataset.nodes) or given.node_type,
        column_type=tuple(f"{name}={column_type}" for name, column_type in column_types.items()),
    )
