"""A base dataset and the changes made to it, from which the current tables can be built."""

import copy
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from graphsage.config import ColumnRoles
from graphsage.data.dataset import Dataset, Relation
from graphsage.data.ids import SCOPE_SEPARATOR, parse_exact_integers
from graphsage.data.schema_inference import GraphTables
from graphsage.data.table import Table
from graphsage.data.table_source import TableSource
from graphsage.graph.edge_set import encode_edge_keys
from graphsage.live.base_edges import BaseEdges
from graphsage.live.casting import SchemaCaster
from graphsage.live.changes import Change, EdgeKey, EdgeOccurrence, EdgeRow, Node, NodeRow, Row

SCOPE_PREFIX_PATTERN = f"^[^{SCOPE_SEPARATOR}]*{SCOPE_SEPARATOR}"


def with_edge_roles(roles: ColumnRoles, source_roles: ColumnRoles) -> ColumnRoles:
    """Return `roles` with the fields of `source_roles` that define how edges are read.

    They stay with a changed graph, because a model that is trained on it needs them too.
    """
    return replace(
        roles,
        directed=source_roles.directed,
        weight=source_roles.weight,
        edge_feature=source_roles.edge_feature,
        time=source_roles.time,
        node_time=source_roles.node_time,
        table_time=source_roles.table_time,
    )


class ChangeLog:
    """An overlay of added, changed and removed rows on an immutable dataset.

    Attributes:
        base: The dataset before any change.
        version: The number of non-empty changes so far.
        changed_row_count: The number of rows in all of those changes.
        integer_id_types: The node types whose ids are integers in `base`, or were before an update added a text id.
        base_edges: The numbers of the base edges. `added_edges[i]` has the number `base_edges.count + i`.
        base_indices: For each node type, the index in `base` of each node key.
        node_casters: For each node type, the caster to its table's column types.
        edge_casters: The same for each relation.
    """

    def __init__(self, base: Dataset, *, integer_id_types: frozenset[str] = frozenset()) -> None:
        self.base = base
        self.base_edges = BaseEdges(base)
        self.version = 0
        self.changed_row_count = 0
        self.integer_id_types = integer_id_types | {name for name, nodes in base.nodes.items() if nodes.ids.is_integer}
        self._relations = base.relations_by_name
        self._base_keys = {node_type: nodes.ids.keys.cast(pa.large_string()) for node_type, nodes in base.nodes.items()}
        self.base_indices: dict[str, dict[str, int]] = {
            node_type: dict(zip(keys.to_pylist(), base.node_ranges[node_type], strict=True))
            for node_type, keys in self._base_keys.items()
        }
        self.node_casters = {node_type: SchemaCaster(nodes.table) for node_type, nodes in base.nodes.items()}
        self.edge_casters = {relation: SchemaCaster(edges.table) for relation, edges in base.edges.items()}
        self._changed_nodes: dict[Node, Row | None] = {}  # A complete row, or None if the node is removed.
        self._added_edges: list[EdgeRow] = []
        # The length of `_added_edges` at the last removal of a node or pair. Edges added after that survive it.
        self._node_removals: dict[Node, int] = {}
        self._edge_removals: dict[EdgeKey, int] = {}
        self._removed_numbers: set[int] = set()  # Of the edges that were removed singly.
        # A linked list of the positions in `_added_edges` for each pair, which ends in -1.
        self._last_positions: dict[EdgeKey, int] = {}
        self._previous_positions: list[int] = []

    def copy(self) -> "ChangeLog":
        """Return a log that shares `base` with this one, but none of its future changes."""
        clone = copy.copy(self)
        clone._changed_nodes = dict(self._changed_nodes)
        clone._added_edges = list(self._added_edges)
        clone._node_removals = dict(self._node_removals)
        clone._edge_removals = dict(self._edge_removals)
        clone._removed_numbers = set(self._removed_numbers)
        clone._last_positions = dict(self._last_positions)
        clone._previous_positions = list(self._previous_positions)
        return clone

    @property
    def changed_nodes(self) -> Mapping[Node, Row | None]:
        """The complete row of each added or modified node, and None for each removed one."""
        return self._changed_nodes

    @property
    def added_edges(self) -> Sequence[EdgeRow]:
        """Every edge that was added, in order, including those that were removed later."""
        return self._added_edges

    def has_added_edge(self, position: int) -> bool:
        """Return whether `added_edges[position]` is in the current graph."""
        edge = self._added_edges[position]
        source, target = self.get_endpoints(edge)
        last_removal = max(
            self._edge_removals.get(EdgeKey(edge.relation, edge.source, edge.target), 0),
            self._node_removals.get(source, 0),
            self._node_removals.get(target, 0),
        )
        return position >= last_removal and self.base_edges.count + position not in self._removed_numbers

    def find_pair_numbers(self, pair: EdgeKey) -> list[int]:
        """Return the numbers of the current rows of `pair`, in the order of the table."""
        endpoints = self.get_endpoints(pair)
        source, target = map(self._find_base_index, endpoints)
        was_removed = pair in self._edge_removals or any(node in self._node_removals for node in endpoints)
        numbers = []
        if min(source, target) >= 0 and not was_removed:
            base_numbers = self.base_edges.find_pair_numbers(self._relations[pair.relation], source, target)
            numbers = [number for number in base_numbers if number not in self._removed_numbers]
        position = self._last_positions.get(pair, -1)
        while position >= 0:
            if self.has_added_edge(position):
                numbers.append(self.base_edges.count + position)
            position = self._previous_positions[position]
        return sorted(numbers)

    def get_edge_values(self, relation: Relation, number: int) -> Row:
        """Return the values of the edge with `number` in `relation`, without its endpoints."""
        if number >= self.base_edges.count:
            return self._added_edges[number - self.base_edges.count].values
        edges = self.base.edges[relation]
        row_index = number - self.base_edges.first_numbers[relation]
        columns = edges.table.columns
        return {
            name: values[row_index].as_py() for name, values in columns.items() if name not in edges.endpoint_columns
        }

    def take_edge_rows(self, relation: Relation, numbers: np.ndarray) -> Table:
        """Return the table of the edges of `relation` with the ascending `numbers`."""
        base_rows = dict(self.base_edges.iter_rows(numbers))[relation]
        added_rows = [self.get_edge_values(relation, number) for number in numbers[len(base_rows) :].tolist()]
        return self.edge_casters[relation].extend_table(base_rows, added_rows, {})

    def get_base_node(self, index: int) -> Node:
        """Return the node with `index` in `base`."""
        node_type, node_range = next(item for item in self.base.node_ranges.items() if index in item[1])
        return Node(node_type, self._base_keys[node_type][index - node_range.start].as_py())

    def has_node(self, node: Node) -> bool:
        """Return whether `node` is in the current graph."""
        if node in self._changed_nodes:
            return self._changed_nodes[node] is not None
        return node.key in self.base_indices[node.node_type]

    def get_node_row(self, node: Node, column_names: Iterable[str] | None = None) -> Row:
        """Return the current values of `node`, which must be in the graph, in `column_names` or in all columns."""
        if node in self._changed_nodes:
            row = self._changed_nodes[node] or {}
            return row if column_names is None else {name: row.get(name) for name in column_names}
        row_index = self.base_indices[node.node_type][node.key] - self.base.node_ranges[node.node_type].start
        columns = self.base.nodes[node.node_type].table.columns
        return {name: columns[name][row_index].as_py() for name in column_names or columns}

    def iter_nodes(self) -> Iterator[Node]:
        """Yield the current nodes: those of `base` in their order, and then the added ones."""
        for node_type, keys in self.base_indices.items():
            for key in keys:
                node = Node(node_type, key)
                if self.has_node(node):
                    yield node
        for node, row in self._changed_nodes.items():
            if row is not None and node.key not in self.base_indices[node.node_type]:
                yield node

    def get_endpoints(self, edge: EdgeKey | EdgeRow | EdgeOccurrence) -> tuple[Node, Node]:
        """Return the source and the target of `edge`, with the node types of its relation."""
        relation = self._relations[edge.relation]
        return Node(relation.source, edge.source), Node(relation.target, edge.target)

    def merge_node_rows(self, change: Change) -> dict[Node, Row]:
        """Return the complete row of each node that `change` adds or modifies, without applying it.

        A new node that only an edge names gets an empty row.
        """
        removed_nodes = set(change.remove_nodes)

        def is_retained(node: Node) -> bool:
            return self.has_node(node) and node not in removed_nodes

        rows: dict[Node, Row] = {}
        for node, values in change.nodes:
            if node not in rows:
                rows[node] = self.get_node_row(node) if is_retained(node) else {}
            rows[node] = rows[node] | values
        for edge in change.edges:
            for node in self.get_endpoints(edge):
                if node not in rows and not is_retained(node):
                    rows[node] = {}
        return rows

    def apply_change(self, change: Change, node_rows: dict[Node, Row] | None = None) -> None:
        """Record `change`. `node_rows` is the result of `merge_node_rows`, if the caller has it already."""
        if change.is_empty:
            return
        if node_rows is None:
            node_rows = self.merge_node_rows(change)
        self._removed_numbers.update(
            [self.find_pair_numbers(EdgeKey(*edge[:3]))[edge.ordinal] for edge in change.remove_occurrences]
        )
        self._edge_removals |= dict.fromkeys(change.remove_edges, len(self._added_edges))
        self._node_removals |= dict.fromkeys(change.remove_nodes, len(self._added_edges))
        self._changed_nodes |= dict.fromkeys(change.remove_nodes)
        self._changed_nodes |= node_rows
        for position, edge in enumerate(change.edges, start=len(self._added_edges)):
            pair = EdgeKey(*edge[:3])
            self._previous_positions.append(self._last_positions.get(pair, -1))
            self._last_positions[pair] = position
        self._added_edges += change.edges
        self.version += 1
        self.changed_row_count += len(change.remove_occurrences) + len(change.remove_edges) + len(change.remove_nodes)
        self.changed_row_count += len(node_rows) + len(change.edges)

    def build_source(self, roles: ColumnRoles | None = None) -> TableSource:
        """Return the current graph with the edge roles of `base`. The roles set in `roles` override those."""
        base_roles = with_edge_roles(ColumnRoles(graph_id=self.base.roles.graph_id), self.base.roles)
        return TableSource(self.build_tables(), base_roles if roles is None else roles.with_defaults(base_roles))

    def select_subgraph(self, nodes: Sequence[Node], edge_numbers: np.ndarray) -> "ChangeLog":
        """Return a log of the edges with the ascending `edge_numbers`, of their endpoints, and of `nodes`."""
        base_edges = {
            relation: self.base.edges[relation].take(rows) for relation, rows in self.base_edges.iter_rows(edge_numbers)
        }
        positions = edge_numbers[edge_numbers >= self.base_edges.count] - self.base_edges.count
        added_edges = [self._added_edges[position] for position in positions.tolist()]
        named_nodes = {*nodes, *(node for edge in added_edges for node in self.get_endpoints(edge))}

        is_selected = np.zeros(self.base.num_nodes + 1, bool)  # The last element absorbs the index -1.
        is_selected[[self._find_base_index(node) for node in named_nodes]] = True
        is_selected[-1] = False
        for edges in base_edges.values():
            is_selected[edges.sources] = is_selected[edges.targets] = True
        node_rows = {
            node: row
            for node, row in self._changed_nodes.items()
            if row is not None and (node in named_nodes or is_selected[self._find_base_index(node)])
        }
        base = replace(self.base, edges=base_edges).select_nodes(np.flatnonzero(is_selected))
        subgraph = ChangeLog(base, integer_id_types=self.integer_id_types)
        subgraph.apply_change(Change([], [], [NodeRow(*item) for item in node_rows.items()], added_edges), node_rows)
        return subgraph

    def build_tables(self) -> GraphTables:
        """Return the current tables, with the ids in their first columns and the target relation first."""
        node_tables = {node_type: self._build_node_table(node_type) for node_type in self.base.nodes}
        edge_tables = {relation: self._build_edge_table(relation) for relation in self._relations.values()}
        target_relation = self._relations.get(str(self.base.roles.relation))
        if target_relation is not None:
            edge_tables = {target_relation: edge_tables[target_relation]} | edge_tables
        return GraphTables(node_tables, edge_tables, self._build_graph_table(node_tables), has_ids_first=True)

    def build_id_column(self, node_type: str, base_rows: np.ndarray, added_keys: Sequence[str]) -> pa.Array:
        """Return the ids at `base_rows` of a type's base table, then `added_keys`; as integers if all of them are."""
        added_ids = pa.array(added_keys, pa.large_string())
        graph_id_column = self.base.roles.graph_id
        base_ids = self.base.nodes[node_type].ids
        if base_ids.is_integer and not graph_id_column:
            added_integers = parse_exact_integers(added_ids)
            if added_integers is not None:
                return pa.concat_arrays([base_ids.keys.take(base_rows), added_integers])
        ids = pa.concat_arrays([self._base_keys[node_type].take(base_rows), added_ids])
        if graph_id_column:  # A key may start with its graph's id, which has a column of its own.
            return pc.replace_substring_regex(ids, SCOPE_PREFIX_PATTERN, "")
        return ids

    def _find_base_index(self, node: Node) -> int:
        return self.base_indices[node.node_type].get(node.key, -1)

    def _find_base_indices(self, node_type: str, keys: Sequence[str]) -> np.ndarray:
        """Return each key's node index in `base`, or -1."""
        indices = self.base_indices[node_type]
        return np.array([indices.get(key, -1) for key in keys], np.int64)

    def _build_node_table(self, node_type: str) -> Table:
        """Return the unchanged base rows of `node_type`, followed by its modified and added rows."""
        changed_rows = {node.key: row for node, row in self._changed_nodes.items() if node.node_type == node_type}
        changed_indices = self._find_base_indices(node_type, list(changed_rows))
        kept_rows = np.flatnonzero(~np.isin(self.base.get_node_indices(node_type), changed_indices))
        new_rows = {key: row for key, row in changed_rows.items() if row is not None}
        id_column = str(self.base.nodes[node_type].id_column)
        id_columns = {id_column: self.build_id_column(node_type, kept_rows, list(new_rows))}
        return self.node_casters[node_type].extend_table(kept_rows, list(new_rows.values()), id_columns)

    def _build_edge_table(self, relation: Relation) -> Table:
        """Return the surviving base rows of `relation`, followed by its surviving added rows."""
        base_edges = self.base.edges[relation]
        kept_rows = np.flatnonzero(~self.mask_removed_base_edges(relation, slice(None)))
        added_edges = self._find_surviving_added_edges(relation)

        def build_endpoint_column(node_type: str, base_nodes: np.ndarray, added_keys: list[str]) -> pa.Array:
            base_rows = base_nodes[kept_rows] - self.base.node_ranges[node_type].start
            return self.build_id_column(node_type, base_rows, added_keys)

        source_column, target_column = base_edges.endpoint_columns
        added_sources = [edge.source for edge in added_edges]
        added_targets = [edge.target for edge in added_edges]
        id_columns = {
            source_column: build_endpoint_column(relation.source, base_edges.sources, added_sources),
            target_column: build_endpoint_column(relation.target, base_edges.targets, added_targets),
        }
        return self.edge_casters[relation].extend_table(kept_rows, [edge.values for edge in added_edges], id_columns)

    def mask_removed_base_edges(self, relation: Relation, rows: np.ndarray | slice) -> np.ndarray:
        """Return a mask over the base `rows` of `relation`: True where it, its pair or an endpoint was removed."""
        row_sources = self.base.edges[relation].sources[rows]
        row_targets = self.base.edges[relation].targets[rows]
        # The extra last element absorbs the index -1 of nodes that are not in `base`.
        is_removed_node = np.zeros(self.base.num_nodes + 1, bool)
        is_removed_node[[self._find_base_index(node) for node in self._node_removals]] = True
        is_removed: np.ndarray = is_removed_node[row_sources] | is_removed_node[row_targets]

        relation_name = str(relation)
        removed_pairs = [pair for pair in self._edge_removals if pair.relation == relation_name]
        if removed_pairs:
            sources = self._find_base_indices(relation.source, [pair.source for pair in removed_pairs])
            targets = self._find_base_indices(relation.target, [pair.target for pair in removed_pairs])
            is_removed |= np.isin(encode_edge_keys(row_sources, row_targets), encode_edge_keys(sources, targets))
        if self._removed_numbers:
            row_indices = np.arange(*rows.indices(len(self.base.edges[relation]))) if isinstance(rows, slice) else rows
            is_removed |= np.isin(self.base_edges.first_numbers[relation] + row_indices, list(self._removed_numbers))
        return is_removed

    def _find_surviving_added_edges(self, relation: Relation) -> list[EdgeRow]:
        """Return the edges of `relation` that were added after the last removal of their pair and endpoints."""
        relation_name = str(relation)
        return [
            edge
            for position, edge in enumerate(self._added_edges)
            if edge.relation == relation_name and self.has_added_edge(position)
        ]

    def _build_graph_table(self, node_tables: dict[str, Table]) -> Table | None:
        """Return the base table of graphs, with a row added for each new graph id in `node_tables`."""
        graphs = self.base.graphs
        if graphs is None:
            return None
        used_keys: set[str] = set()
        for table in node_tables.values():
            graph_ids = table.get_column(str(self.base.roles.graph_id)).text
            used_keys.update(graph_ids.unique().drop_null().to_pylist())
        new_keys = sorted(used_keys - set(graphs.ids.to_column().text.to_pylist()))
        new_rows: list[Row] = [{str(graphs.id_column): key} for key in new_keys]
        return SchemaCaster(graphs.table).extend_table(np.arange(len(graphs)), new_rows, {})
