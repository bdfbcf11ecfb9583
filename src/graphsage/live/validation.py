"""Validation and encoding of updates and queried ids, before any state changes."""

from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple, TypeVar

import numpy as np

from graphsage.config import ColumnRoles
from graphsage.data.dataset import Relation
from graphsage.data.parsing.timestamps import format_time
from graphsage.data.table import Table
from graphsage.data.time_range import TimeRange
from graphsage.errors import InputError, format_examples, quote_value
from graphsage.features.edge_encoder import EdgeValues
from graphsage.features.graph_encoder import TableGraphEncoder
from graphsage.graph import Features
from graphsage.live.change_log import ChangeLog
from graphsage.live.changes import Change, EdgeKey, EdgeOccurrence, EdgeRow, Node, NodeRow, Row, group_by_relation
from graphsage.live.edge_lookup import EdgeLookup
from graphsage.live.normalization import ValueNormalizer
from graphsage.live.schema import EdgeAddress, GraphSchema, to_item_list
from graphsage.live.time_columns import TimeColumns

Parsed = TypeVar("Parsed")

_MAX_LISTED_COLUMNS = 10  # In an error message.


class AddedEdges(NamedTuple):
    """The new rows of one relation: the columns that the model reads, their encoding, and their times if any."""

    table: Table
    values: EdgeValues
    times: np.ndarray | None


class ValidatedUpdate(NamedTuple):
    """A change that is safe to apply, with its encoded values.

    Attributes:
        change: The change in canonical form.
        node_rows: The complete row of each added or modified node, grouped by node type.
        node_tables: For each node type, the columns of its `node_rows` that the model reads.
        node_features: One row for each item of `node_rows`, or None if that is empty.
        added_edges: The rows of `change.edges`, by relation name.
        removed_edge_count: The number of rows that the user gave in `remove_edges`.
        edited_edge_count: The number of rows in `edit_edges`. Each is a removal, and one of the added edges.
    """

    change: Change
    node_rows: dict[Node, Row]
    node_tables: dict[str, Table]
    node_features: Features | None
    added_edges: dict[str, AddedEdges]
    removed_edge_count: int = 0
    edited_edge_count: int = 0

    def list_edge_times(self) -> list[float]:
        """Return the times of the added edges that have one, in ascending order."""
        return sorted(time for edges in self.added_edges.values() if edges.times is not None for time in edges.times)


class InputValidator:
    """Checks users' arguments against the current graph and the model's encoders.

    Attributes:
        time_range: The period of the graph's edges, if they have times. The owner of the graph keeps it current.
    """

    def __init__(
        self, schema: GraphSchema, change_log: ChangeLog, graph_encoder: TableGraphEncoder, roles: ColumnRoles
    ) -> None:
        self._schema = schema
        self._change_log = change_log
        self._graph_encoder = graph_encoder
        self._time_columns = TimeColumns(roles, graph_encoder.time_formats)
        self.time_range: TimeRange | None = None
        base = change_log.base
        self._relations = base.relations_by_name
        self._node_normalizers = {
            node_type: ValueNormalizer(
                base.nodes[node_type].table,
                change_log.node_casters[node_type],
                encoders,
                time_formats=self._time_columns.get_node_formats(node_type),
            )
            for node_type, encoders in graph_encoder.node_encoders.items()
        }
        self._edge_normalizers = {
            encoder.relation: ValueNormalizer(
                base.edges[encoder.relation].table,
                change_log.edge_casters[encoder.relation],
                [*encoder.column_encoders, *encoder.past_label_encoders],
                weight_column=encoder.weight_column,
                weight_format=encoder.weight_format,
                time_formats=self._time_columns.get_edge_formats(encoder.relation),
            )
            for encoder in graph_encoder.edge_encoders
        }

    def validate_update(
        self,
        *,
        nodes: object,
        edges: object,
        remove_nodes: object = None,
        remove_edges: object = None,
        edit_edges: object = None,
    ) -> ValidatedUpdate:
        """Parse and encode every value as the model will, so that no accepted row can make a later query fail."""
        addresses = _parse_rows(remove_edges, "remove_edges", self._schema.parse_edge_address)
        self._validate_removed_endpoints([pair for address in addresses for pair in address.pairs])
        lookup = EdgeLookup(self._change_log, self._edge_normalizers)
        change = Change(
            remove_edges=[pair for address in addresses if not address.values for pair in address.pairs],
            remove_nodes=self.resolve_ids(remove_nodes, list(self._graph_encoder.node_encoders), name="remove_nodes"),
            nodes=_parse_rows(nodes, "nodes", self._schema.parse_node),
            edges=_parse_rows(edges, "edges", self._schema.parse_edge),
            remove_occurrences=[lookup.find_edge(address).occurrence for address in addresses if address.values],
        )
        edits = _parse_rows(edit_edges, "edit_edges", self._schema.parse_edge_edit)
        self._validate_edits_remain([address for address, _ in edits], change)
        for address, edge in edits:
            occurrence, values = lookup.find_edge(address)
            change.remove_occurrences.append(occurrence)
            change.edges.append(_merge_edit(occurrence, values, address, edge))
        update = self.encode_change(change)
        self._validate_no_outlier(update.list_edge_times())
        return update._replace(removed_edge_count=len(addresses), edited_edge_count=len(edits))

    def encode_change(self, change: Change) -> ValidatedUpdate:
        """Normalize the values of a parsed `change` in place, and encode them."""
        self._normalize_node_values(change.nodes)
        merged_rows = self._change_log.merge_node_rows(change)
        node_rows = {node: merged_rows[node] for node in sorted(merged_rows, key=lambda node: node.node_type)}
        if change.remove_nodes and not node_rows:
            self._validate_nodes_remain(set(change.remove_nodes))
        added_edges = {}
        for name, relation_edges in group_by_relation(change.edges).items():
            relation = self._relations[name]
            table = self._build_edge_table(relation, [edge.values for edge in relation_edges])
            times = self._time_columns.read_edge_times(relation, table)
            values = self._graph_encoder.get_edge_encoder(relation).encode_values(table, self._graph_encoder.edge_width)
            added_edges[name] = AddedEdges(table, values, times)
        node_tables = self._build_node_tables(node_rows) if node_rows else {}
        node_features = self._graph_encoder.encode_nodes(node_tables) if node_rows else None
        return ValidatedUpdate(change, node_rows, node_tables, node_features, added_edges)

    def parse_pairs(self, pairs: object, relation: Relation) -> list[EdgeRow]:
        """Parse the pairs to score, which all belong to `relation`. Their nodes need not exist."""
        return _parse_rows(pairs, "pairs", lambda row, location: self._schema.parse_edge(row, location, relation))

    def parse_graph_ids(self, ids: object) -> list[Node]:
        """Parse the ids of whole graphs. Each becomes a `Node` without a type."""
        return [Node("", self._schema.parse_id(graph_id, "", "`ids`")) for graph_id in to_item_list(ids, "ids")]

    def resolve_ids(
        self, ids: object, node_types: Sequence[str], *, name: str = "ids", dry_run: ValidatedUpdate | None = None
    ) -> list[Node]:
        """Return the node of each id, among the stored nodes and those of `dry_run`.

        An id that is not a mapping with a type must match in exactly one of `node_types`. `name` is the keyword.
        """
        location = f"`{name}`"
        nodes = []
        for node_id in to_item_list(ids, name):
            if isinstance(node_id, Mapping):
                candidates = [self._schema.parse_node_reference(node_id, location)]
            else:
                candidates = [
                    Node(node_type, self._schema.parse_id(node_id, node_type, location)) for node_type in node_types
                ]
            matches = [node for node in candidates if has_node(self._change_log, node, dry_run)]
            if len(matches) > 1:
                raise InputError(
                    f'Nodes of several types have the id {quote_value(node_id)}. Give it as {{"id": ..., "type": ...}}.'
                )
            if not matches:
                raise InputError(f"{location} lists {quote_value(node_id)}, which is not among the nodes.")
            nodes += matches
        return nodes

    def _validate_no_outlier(self, edge_times: Sequence[float]) -> None:
        """The graph is observed after its newest edge, so one wrong time would make every other edge old."""
        time_range = self.time_range
        if time_range is None:
            return
        for time in edge_times:
            if time_range.is_outlier(time):
                raise InputError(
                    f"`edges` has the time {format_time(time, time_range.time_format)}, far after the newest edge, at "
                    f"{format_time(time_range.stop, time_range.time_format)}. Correct it, or send the edges in "
                    "between first."
                )
            time_range = time_range.extend_to(time)

    def _validate_removed_endpoints(self, edges: list[EdgeKey]) -> None:
        for edge in edges:
            for node in self._change_log.get_endpoints(edge):
                if not self._change_log.has_node(node):
                    raise InputError(f"`remove_edges` names {quote_value(node.key)}, which is not among the nodes.")

    def _validate_edits_remain(self, addresses: Sequence[EdgeAddress], change: Change) -> None:
        removed = {*change.remove_edges, *change.remove_nodes}
        for address in addresses:
            pair = address.pairs[0]
            if not removed.isdisjoint([pair, *self._change_log.get_endpoints(pair)]):
                raise InputError(f"{address.location} addresses an edge that the same update removes.")

    def _validate_nodes_remain(self, removed_nodes: set[Node]) -> None:
        if all(node in removed_nodes for node in self._change_log.iter_nodes()):
            raise InputError("`remove_nodes` lists every node, and a graph must keep one.")

    def _normalize_node_values(self, node_rows: list[NodeRow]) -> None:
        rows_by_type: dict[str, list[Row]] = defaultdict(list)
        for node, values in node_rows:
            rows_by_type[node.node_type].append(values)
        for node_type, rows in rows_by_type.items():
            self._node_normalizers[node_type].normalize_rows(rows, "nodes")

    def _build_node_tables(self, node_rows: dict[Node, Row]) -> dict[str, Table]:
        tables = {}
        for node_type, encoders in self._graph_encoder.node_encoders.items():
            base_table = self._change_log.base.nodes[node_type].table
            feature_columns = [base_table.find_column(encoder.column) or encoder.column for encoder in encoders]
            rows = {node: row for node, row in node_rows.items() if node.node_type == node_type}
            for node, row in rows.items():
                # An empty row belongs to a node that only an edge names.
                if row and not self._change_log.has_node(node):
                    _validate_new_node(node, row, feature_columns)
            caster = self._change_log.node_casters[node_type]
            columns = [*feature_columns, *self._time_columns.get_node_formats(node_type)]
            tables[node_type] = caster.build_table(list(rows.values()), columns, "nodes")
        return tables

    def _build_edge_table(self, relation: Relation, rows: list[Row]) -> Table:
        """Normalize `rows` in place, and return the columns that the model reads."""
        self._edge_normalizers[relation].normalize_rows(rows, "edges")
        edge_encoder = self._graph_encoder.get_edge_encoder(relation)
        columns = [
            name for name in (edge_encoder.weight_column, *self._time_columns.get_edge_formats(relation)) if name
        ]
        columns += [encoder.column for encoder in (*edge_encoder.column_encoders, *edge_encoder.past_label_encoders)]
        return self._change_log.edge_casters[relation].build_table(rows, columns, "edges")


def has_node(change_log: ChangeLog, node: Node, dry_run: ValidatedUpdate | None) -> bool:
    """Return whether `node` is stored, or is added by `dry_run`."""
    return change_log.has_node(node) or (dry_run is not None and node in dry_run.node_rows)


def _parse_rows(rows: object, name: str, parse_row: Callable[[object, str], Parsed]) -> list[Parsed]:
    numbered_rows = enumerate(to_item_list(rows, name), start=1)
    return [parse_row(row, f"`{name}`, row {row_number}") for row_number, row in numbered_rows]


def _merge_edit(stored: EdgeOccurrence, stored_values: Row, address: EdgeAddress, edit: EdgeRow) -> EdgeRow:
    """Return the row that replaces `stored`. An undirected edge keeps the order of its endpoints."""
    is_reversed = stored[:3] != address.pairs[0]
    source, target = (edit.target, edit.source) if is_reversed else (edit.source, edit.target)
    return EdgeRow(edit.relation, source, target, stored_values | edit.values)


def _validate_new_node(node: Node, row: Row, feature_columns: list[str]) -> None:
    missing_columns = [name for name in feature_columns if name not in row]
    if missing_columns:
        names = format_examples(missing_columns, max_count=_MAX_LISTED_COLUMNS)
        raise InputError(f"The new node {quote_value(node.key)} lacks {names}. Give a value or null for each.")
