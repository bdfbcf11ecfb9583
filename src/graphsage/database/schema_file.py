"""Reading, validating and writing a `DatabaseSchema` as TOML."""

import tomllib
from collections.abc import Sequence
from graphlib import CycleError, TopologicalSorter
from pathlib import Path

import msgspec

from graphsage.database.schema import DatabaseSchema, ForeignKey, TableSchema
from graphsage.errors import InputError, format_examples, quote_value
from graphsage.io.toml import format_toml_value

_HEADER = """\
The schema of a database, for the option --schema. A table that is not listed is left out.
  key           The primary key's columns. Without one, a row's id is its row number.
  foreign_keys  Each becomes a relation. `references` defaults to the key of `table`.
  time          The column with the time from which a row exists. Without a time, a row always exists.
  time_from     In place of `time`: foreign keys. A row takes the time of the row that it refers to.
  link          true: the rows are edges between the two foreign keys, not nodes.
  implicit      true: there is no such table, and its rows are the values of the keys that refer to it.
  categories    Columns of codes, which are categories even if they are numbers.
  ignore        Columns that are not features."""

# The fields for which one name stands for a list of that name.
_LIST_FIELDS = ("key", "time_from", "categories", "ignore", "columns", "references")


def is_schema_text(source: str) -> bool:
    """Return whether the `schema` role holds TOML text, as in a model, and not the path of a file."""
    return "\n" in source


def read_schema(source: str) -> DatabaseSchema:
    """Return the schema in `source`, which is the path of a TOML file or, if it has several lines, its text."""
    is_text = is_schema_text(source)
    origin = "`schema`" if is_text else source
    if not is_text and not Path(source).is_file():
        raise InputError(f"There is no file {source} for `schema`. Write one with `write_schema`.")
    try:
        document = tomllib.loads(source if is_text else Path(source).read_text("utf-8-sig"))
    except (tomllib.TOMLDecodeError, UnicodeDecodeError) as error:
        raise InputError(f"{origin} is not valid TOML: {error}.") from None
    if list(document) != ["tables"] or not isinstance(document["tables"], dict):
        raise InputError(f"{origin} must consist of sections such as [tables.orders], one for each table.")

    tables = {}
    for name, section in sorted(document["tables"].items()):
        try:
            tables[name] = msgspec.convert(_wrap_single_names(section), TableSchema)
        except msgspec.ValidationError as error:
            raise InputError(f"{origin}, table {quote_value(name)}: {error}.") from None
    schema = DatabaseSchema(tables)
    for name in tables:
        problem = _find_problem(schema, name)
        if problem is not None:
            raise InputError(f"{origin}, table {quote_value(name)}: {problem}")
    try:
        sort_by_time_dependency(schema)
    except CycleError as error:
        raise InputError(f"{origin}: time_from forms a cycle of {format_examples(error.args[1])}.") from None
    return schema


def sort_by_time_dependency(schema: DatabaseSchema) -> list[str]:
    """Return the table names, each after those from which it takes its time."""
    parents = {name: [key.table for key in table.time_foreign_keys] for name, table in schema.tables.items()}
    return list(TopologicalSorter(parents).static_order())


def _wrap_single_names(value: object) -> object:
    if isinstance(value, list):
        return [_wrap_single_names(element) for element in value]
    if not isinstance(value, dict):
        return value
    return {
        name: [element] if name in _LIST_FIELDS and isinstance(element, str) else _wrap_single_names(element)
        for name, element in value.items()
    }


def _find_problem(schema: DatabaseSchema, table_name: str) -> str | None:
    table = schema.tables[table_name]
    for foreign_key in table.foreign_keys:
        subject = f"the foreign key {quote_value(foreign_key.name)}"
        if foreign_key.table not in schema.tables:
            return (
                f"{subject} refers to {quote_value(foreign_key.table)}, which is not listed. Add it or remove the key."
            )
        referenced_count = len(schema.get_referenced_columns(foreign_key))
        if not referenced_count or referenced_count != len(foreign_key.columns):
            return (
                f"{subject} needs one column of {quote_value(foreign_key.table)} for each of its own. Set references."
            )
    if len({(key.name, key.table) for key in table.foreign_keys}) < len(table.foreign_keys):
        return "a foreign key is listed twice."
    if table.time is not None and table.time_from:
        return "give either time or time_from."
    timed_keys = [key.name for key in table.foreign_keys if schema.tables[key.table].is_timed]
    for name in table.time_from:
        if name not in timed_keys:
            return f"time_from names {quote_value(name)}, which is not a foreign key to a table with a time."
    is_key_only = table == TableSchema(table.key[:1], implicit=True) and bool(table.key)
    if table.implicit and not (is_key_only and schema.is_referenced(table_name)):
        return "an implicit table has only a key of one column, and a foreign key must refer to it."
    if table.link and not schema.can_be_link(table_name):
        return "a link table needs exactly two foreign keys, and no table may refer to it."
    return None


def format_schema(schema: DatabaseSchema) -> str:
    """Return the TOML text of `schema`. Equal schemas have equal texts."""
    return "\n".join(_format_table(name, table) for name, table in sorted(schema.tables.items()))


def format_schema_file(schema: DatabaseSchema, ambiguities: Sequence[str]) -> str:
    """Return the text of `schema`, below comments that explain the format and list the `ambiguities` to check."""
    comment_lines = _HEADER.splitlines()
    for ambiguity in ambiguities:
        comment_lines += ["", *f"CHECK: {ambiguity}".splitlines()]
    comments = "".join(f"# {line}".rstrip() + "\n" for line in comment_lines)
    return f"{comments}\n{format_schema(schema)}"


def _format_table(name: str, table: TableSchema) -> str:
    is_bare_key = name.isascii() and name.isidentifier()
    lines = [f"[tables.{name if is_bare_key else format_toml_value(name)}]"]
    for field_name, value in msgspec.structs.asdict(table).items():
        if value and field_name != "foreign_keys":
            lines.append(f"{field_name} = {format_toml_value(value)}")
    if table.foreign_keys:
        lines += ["foreign_keys = [", *(f"    {_format_foreign_key(key)}," for key in table.foreign_keys), "]"]
    return "\n".join(lines) + "\n"


def _format_foreign_key(foreign_key: ForeignKey) -> str:
    fields = msgspec.structs.asdict(foreign_key)
    return "{ " + ", ".join(f"{name} = {format_toml_value(value)}" for name, value in fields.items() if value) + " }"
