"""Parsing of users' ids and rows against the node types, relations and columns of one graph."""

import math
from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple, cast

from graphsage.config import ColumnRoles
from graphsage.data.column_names import ID_NAMES, SOURCE_NAMES, TARGET_NAMES
from graphsage.data.dataset import Dataset, Relation, is_directed
from graphsage.data.ids import SCOPE_SEPARATOR, normalize_id
from graphsage.data.table import Table, normalize_name
from graphsage.errors import InputError, format_examples, quote_value
from graphsage.io.reader import TableInput, read_table
from graphsage.live.changes import EdgeKey, EdgeRow, Node, NodeRow, Row

UserRow = Mapping[Any, object]

_MAX_LISTED_NAMES = 20  # Of columns, node types or relations in an error message.
_NEW_VALUES_KEY = "set"


class EdgeAddress(NamedTuple):
    """The edges that have one of `pairs`, which in an undirected relation are both orders, and all of `values`."""

    pairs: list[EdgeKey]
    values: Row
    location: str


def to_item_list(argument: object, name: str) -> list[object]:
    """Return the items of a list-like `argument`, or the rows of a table. `name` is its keyword, for errors."""
    if argument is None:
        return []
    if isinstance(argument, Mapping) and name in ("nodes", "edges", "edit_edges"):
        raise InputError(f"`{name}` must be a list of rows. Put a single row in a list.")
    if hasattr(argument, "columns"):
        columns = read_table(cast(TableInput, argument), name).columns
        value_lists = [values.to_pylist() for values in columns.values()]
        return [dict(zip(columns, row, strict=True)) for row in zip(*value_lists, strict=True)]
    if isinstance(argument, str | bytes | Mapping) or not isinstance(argument, Iterable):
        raise InputError(f"`{name}` must be a list, not {quote_value(argument)}.")
    return list(argument.tolist() if hasattr(argument, "tolist") else argument)


def to_json_value(value: object, location: str, *, is_list_item: bool = False) -> object:
    """Convert one value of a row to None, a finite number, text, or a flat list of those."""
    if hasattr(value, "tolist"):
        value = value.tolist()
    if isinstance(value, float):
        return value if math.isfinite(value) else None
    if isinstance(value, str):
        if not value.isascii() and value.encode(errors="ignore").decode() != value:
            raise InputError(f"{location} holds text that is not valid Unicode.")
        return value
    if value is None or isinstance(value, int):
        return value
    if isinstance(value, Mapping) or (is_list_item and isinstance(value, list | tuple)):
        raise InputError(f"{location} holds nested values. A value must be a number, text, or a flat list of them.")
    if isinstance(value, list | tuple):
        # Finite floats skip the recursive call, because a feature vector has hundreds of them.
        return [
            item if type(item) is float and math.isfinite(item) else to_json_value(item, location, is_list_item=True)
            for item in value
        ]
    return value.isoformat() if hasattr(value, "isoformat") else str(value)


class _ColumnResolver:
    """Maps the keys of a row to a table's column names: exactly, or else by normalized name or alias."""

    def __init__(self, table: Table, roles: ColumnRoles, aliases: Mapping[str, Iterable[str]]) -> None:
        self._table = table
        self._by_normalized_name = {
            normalize_name(alias): column for column, column_aliases in aliases.items() for alias in column_aliases
        }
        # A row may have these columns even if the served tables lack them, so that it can be trained on later.
        optional_columns = [roles.label, roles.split, roles.label_time, roles.node_time, *roles.ignore]
        optional_columns.append(roles.sample_weight)
        for column in (*optional_columns, *table.columns):
            if column:
                self._by_normalized_name[normalize_name(column)] = column

    def has_all_columns(self, row: UserRow) -> bool:
        return all(self._table.find_column(name) for name in row)

    def parse_values(self, row: UserRow, location: str, *, ignored_key: str | None = None) -> Row:
        """Return the row's JSON-compatible values by column name. `ignored_key` need not be a column."""
        values = {}
        for name, value in row.items():
            column = name if name in self._table.columns else self._by_normalized_name.get(normalize_name(str(name)))
            if column in values:
                raise InputError(f"{location} has two values for the column {quote_value(column)}.")
            if column is not None:
                values[column] = to_json_value(value, location)
            elif name != ignored_key:
                columns = format_examples(self._table.columns, max_count=_MAX_LISTED_NAMES)
                raise InputError(f"{location} has {quote_value(name)}, but the columns are {columns}.")
        return values


class GraphSchema:
    """Converts users' ids and rows to their canonical form. `location` names the input in error messages."""

    def __init__(self, dataset: Dataset, roles: ColumnRoles) -> None:
        self._dataset = dataset
        self._directed = roles.directed
        self._relations = dataset.relations_by_name
        self._integer_id_types = {node_type for node_type, nodes in dataset.nodes.items() if nodes.ids.is_integer}
        self._node_columns = {
            node_type: _ColumnResolver(nodes.table, roles, {str(nodes.id_column): ID_NAMES})
            for node_type, nodes in dataset.nodes.items()
        }
        self._edge_columns = {}
        for relation, edges in dataset.edges.items():
            source_column, target_column = edges.endpoint_columns
            aliases = {source_column: SOURCE_NAMES, target_column: TARGET_NAMES}
            self._edge_columns[relation] = _ColumnResolver(edges.table, roles, aliases)
        # If the edge tables name the graph too, node ids are unique only within their graph.
        graph_id_column = dataset.roles.graph_id
        has_scoped_ids = all(edges.table.find_column(graph_id_column) for edges in dataset.edges.values())
        self._scope_column = graph_id_column if has_scoped_ids else None

    def parse_id(self, value: object, node_type: str, location: str) -> str:
        """Return the key of an id, which is the same for 7, 7.0 and, among integer ids, "7"."""
        if type(value) is int:
            return str(value)
        value = to_json_value(value, location)
        key = None
        if isinstance(value, str | int | float) and not isinstance(value, bool):
            key = normalize_id(value, is_integer_type=node_type in self._integer_id_types)
        if key is None:
            raise InputError(f"{location} needs an id, as a number or as text.")
        return key

    def parse_node(self, row: object, location: str) -> NodeRow:
        """Parse a mapping with a node's id, its type where that is ambiguous, and any of its columns."""
        if not isinstance(row, Mapping):
            raise InputError(f"{location} must be a row of named values, not {quote_value(row)}.")
        node_type = self._infer_node_type(row, location)
        columns = dict(row)
        for type_key in ("node_type", "type"):
            if node_type and columns.get(type_key) == node_type:
                del columns[type_key]
                break
        values = self._node_columns[node_type].parse_values(columns, location)
        node_id = values.get(str(self._dataset.nodes[node_type].id_column))
        return NodeRow(Node(node_type, self._parse_scoped_id(node_id, node_type, values, location)), values)

    def parse_node_reference(self, row: UserRow, location: str) -> Node:
        """Parse a mapping that only names a node."""
        node, values = self.parse_node(row, location)
        key_columns = (self._dataset.nodes[node.node_type].id_column, self._scope_column)
        unused_columns = [name for name in values if name not in key_columns]
        if unused_columns:
            raise InputError(
                f"{location} takes only ids and types, but has {format_examples(unused_columns)}. "
                "Give a node's columns in `nodes`."
            )
        return node

    def parse_edge(self, row: object, location: str, relation: Relation | None = None) -> EdgeRow:
        """Parse `[source, target]` or a mapping. Without `relation`, it is inferred from the row."""
        if isinstance(row, list | tuple) and len(row) == 2:
            relation = relation or self._infer_relation({}, location)
            row = dict(zip(self._dataset.edges[relation].endpoint_columns, row, strict=True))
        if not isinstance(row, Mapping):
            raise InputError(f"{location} must be a row of named values, or [source, target], not {quote_value(row)}.")
        relation = relation or self._infer_relation(row, location)
        relation_key = "relation" if self._dataset.is_typed else None
        if relation_key and row.get(relation_key) not in (None, str(relation), relation.name):
            raise InputError(
                f"{location} has the relation {quote_value(row[relation_key])}, but the model scores {relation}."
            )
        values = self._edge_columns[relation].parse_values(row, location, ignored_key=relation_key)
        source_column, target_column = self._dataset.edges[relation].endpoint_columns
        source = self._parse_scoped_id(values.pop(source_column, None), relation.source, values, location)
        target = self._parse_scoped_id(values.pop(target_column, None), relation.target, values, location)
        return EdgeRow(str(relation), source, target, values)

    def parse_edge_address(self, row: object, location: str) -> EdgeAddress:
        """Parse the endpoints of some stored edges, and any other values that they must have."""
        edge = self.parse_edge(row, location)
        pairs = [EdgeKey(edge.relation, edge.source, edge.target)]
        if not is_directed(self._relations[edge.relation], directed=self._directed):
            pairs.append(EdgeKey(edge.relation, edge.target, edge.source))
        values = {name: value for name, value in edge.values.items() if name != self._scope_column}
        return EdgeAddress(list(dict.fromkeys(pairs)), values, location)

    def parse_edge_edit(self, row: object, location: str) -> tuple[EdgeAddress, EdgeRow]:
        """Parse an address with the key `set`. Return the address, and the edge with the values to set."""
        new_values = row.get(_NEW_VALUES_KEY) if isinstance(row, Mapping) else None
        if not isinstance(row, Mapping) or not isinstance(new_values, Mapping):
            raise InputError(
                f"{location} must be a row that identifies an edge, with the values to change in "
                f'{{"{_NEW_VALUES_KEY}": {{COLUMN: VALUE}}}}.'
            )
        address_row = {name: value for name, value in row.items() if name != _NEW_VALUES_KEY}
        address = self.parse_edge_address(address_row, location)
        relation = self._relations[address.pairs[0].relation]
        return address, self.parse_edge({**address_row, **new_values}, location, relation)

    def _parse_scoped_id(self, value: object, node_type: str, row: Row, location: str) -> str:
        """Return the key of an id in `row`, prefixed with the row's graph id if ids are scoped by graph."""
        key = self.parse_id(value, node_type, location)
        if not self._scope_column:
            return key
        graph_key = self.parse_id(row.get(self._scope_column), "", location)
        return f"{graph_key}{SCOPE_SEPARATOR}{key}"

    def _infer_node_type(self, row: UserRow, location: str) -> str:
        """Return the type that `row` names, or else the only type that has all of its columns."""
        if not self._dataset.is_typed:
            return ""
        named_type = row.get("node_type", row.get("type"))
        if isinstance(named_type, str) and named_type in self._node_columns:
            return named_type
        # A `type` that names no node type may be an ordinary column.
        matching_types = [name for name, columns in self._node_columns.items() if columns.has_all_columns(row)]
        if len(matching_types) != 1:
            node_types = format_examples(self._node_columns, max_count=_MAX_LISTED_NAMES)
            raise InputError(f"{location} needs a 'type' or 'node_type', one of {node_types}.")
        return matching_types[0]

    def _infer_relation(self, row: UserRow, location: str) -> Relation:
        """Return the relation that `row` names, or else the only relation that has all of its columns."""
        name = row.get("relation") if self._dataset.is_typed else None
        matches = [relation for relation in self._edge_columns if name in (None, str(relation), relation.name)]
        if name is None and len(matches) > 1:
            matches = [relation for relation in matches if self._edge_columns[relation].has_all_columns(row)]
        if len(matches) != 1:
            relation_names = format_examples(self._relations, max_count=_MAX_LISTED_NAMES)
            raise InputError(f"{location} needs a 'relation', one of {relation_names}.")
        return matches[0]
