"""Headers that declare a role or a type: Neo4j's `:ID(Person)` and `age:int`, and RecBole's `item_id:token`."""

import re
from dataclasses import replace
from typing import NamedTuple

import pyarrow as pa
import pyarrow.compute as pc

from graphsage.data.spill import map_array
from graphsage.data.table import Column, Table
from graphsage.errors import InputError, format_examples

_HEADER_PATTERN = re.compile(r"(?P<name>.*?):(?P<kind>\w+(\[\])?)(\((?P<space>[^()]*)\))?(\{.*\})?")
# The column names of Neo4j's roles, for a header that has no name before its colon.
_ROLE_NAMES = {"id": "id", "start_id": "source", "end_id": "target"}
_RECBOLE_TYPES = ("token", "token_seq", "float", "float_seq")
_NEO4J_NUMBER_TYPES = ("int", "long", "float", "double", "byte", "short")
_NEO4J_TYPES = (
    *_ROLE_NAMES,
    *_NEO4J_NUMBER_TYPES,
    *("label", "type", "ignore", "string", "char", "boolean", "point"),
    *("date", "time", "datetime", "localtime", "localdatetime", "duration"),
)
_CATEGORY_TYPES = ("token", "string", "char", "label", "type")
_NUMBER_LIST_TYPES = ("float_seq", *(f"{name}[]" for name in _NEO4J_NUMBER_TYPES))


class _TypedHeader(NamedTuple):
    name: str
    kind: str  # The role or type, in lower case.
    space: str | None


def _parse_header(header: str) -> _TypedHeader | None:
    match = _HEADER_PATTERN.fullmatch(header.strip())
    if match is None:
        return None
    kind = match["kind"].lower()
    if kind.removesuffix("[]") not in (*_NEO4J_TYPES, *_RECBOLE_TYPES):
        return None
    return _TypedHeader(match["name"] or _ROLE_NAMES.get(kind, match["kind"]), kind, match["space"] or None)


def has_typed_headers(headers: list[str]) -> bool:
    """Return whether a header has one of Neo4j's id roles, or all of them have one of RecBole's types."""
    kinds = [parsed.kind for parsed in map(_parse_header, (header for header in headers if ":" in header)) if parsed]
    is_recbole = len(kinds) == len(headers) and "token" in kinds and set(kinds).issubset(_RECBOLE_TYPES)
    return is_recbole or any(kind in _ROLE_NAMES for kind in kinds)


def apply_typed_headers(table: Table) -> Table:
    """Remove the annotations from the headers, record them in `declared`, and split the columns of lists."""
    if not has_typed_headers(list(table.columns)):
        return table
    columns = {}
    typed_headers: dict[str, _TypedHeader] = {}  # By new column name.
    aliases = {}
    for column in table:
        parsed = _parse_header(column.name)
        if parsed is None:
            columns[column.name] = column.values
        elif parsed.kind != "ignore":
            name = column.name if parsed.name in columns or parsed.name in table.columns else parsed.name
            is_list = column.is_text and parsed.kind.endswith(("[]", "_seq"))
            columns[name] = _split_lists(column, parsed.kind) if is_list else column.values
            typed_headers[name] = parsed
            aliases[column.name] = name

    def find_role(kind: str) -> tuple[str | None, str | None]:
        """Return the name and the id space of the column that has a role."""
        names = [name for name, parsed in typed_headers.items() if parsed.kind == kind]
        if len(names) > 1:
            raise InputError(f"{table.origin} has the composite id {format_examples(names)}. Join it into one column.")
        return (names[0], typed_headers[names[0]].space) if names else (None, None)

    id_name, id_space = find_role("id")
    source, source_space = find_role("start_id")
    target, target_space = find_role("end_id")
    is_bipartite = source_space != target_space if source and target else None
    if "head_id" in typed_headers and "tail_id" in typed_headers:  # RecBole's knowledge graph.
        source, target, is_bipartite = "head_id", "tail_id", False
    categorical = {name for name, parsed in typed_headers.items() if parsed.kind in _CATEGORY_TYPES}
    declared = replace(
        table.declared,
        id=id_name,
        source=source,
        target=target,
        id_space=id_space,
        source_space=source_space,
        target_space=target_space,
        is_bipartite=is_bipartite,
        categorical=table.declared.categorical | categorical,
        aliases=aliases,
    )
    python_objects = {aliases.get(header, header): values for header, values in table.python_objects.items()}
    return replace(table, columns=columns, python_objects=python_objects, declared=declared)


def _split_lists(column: Column, kind: str) -> pa.Array:
    """Split at Neo4j's semicolons or RecBole's spaces."""
    list_type = pa.large_list(pa.float64() if kind in _NUMBER_LIST_TYPES else pa.large_string())
    pattern = r"\s*;\s*" if kind.endswith("[]") else r"\s+"
    try:
        return map_array(column.text, lambda text: pc.split_pattern_regex(text, pattern).cast(list_type))
    except pa.ArrowInvalid as error:
        raise column.make_error(f"its header declares lists of numbers. {error}") from None
