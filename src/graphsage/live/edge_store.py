"""The raw edge rows of a live graph, indexed by endpoint.

Duplicate rows are coalesced only when they are read, by the same encoder that coalesces a whole table.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from graphsage.data.dataset import Dataset, EdgeTable
from graphsage.data.table import Table
from graphsage.features.edge_encoder import EdgeEncoder, EdgeValues
from graphsage.features.graph_encoder import TableGraphEncoder
from graphsage.graph import Block, RelationBlocks
from graphsage.graph.edge_set import encode_edge_keys, mark_run_starts
from graphsage.kernels import CSR, cpu, select_rows
from graphsage.live.arrays import GrowableArray
from graphsage.live.undo_log import UndoLog

# Appended rows are scanned linearly until they exceed both this count and 1/50 of the indexed rows.
# Then the index is rebuilt.
MIN_ROWS_TO_REINDEX = 20_000
_REINDEX_DIVISOR = 50
# For more than 1/4 of all nodes, a pass over everything is faster than index lookups.
_FULL_SCAN_DIVISOR = 4

_NO_COLUMNS = Table("edges", {}, np.empty(0, np.int64))


class IncidentEdges(NamedTuple):
    """Some rows of one relation, with the encoder that turns them into blocks."""

    encoder: EdgeEncoder
    edges: EdgeTable
    values: EdgeValues


class Neighborhood(NamedTuple):
    """The blocks of some target nodes, and the node index of each source row. The targets are the first sources."""

    blocks: RelationBlocks
    sources: Tensor


def merge_node_sets(node_arrays: Sequence[np.ndarray]) -> np.ndarray:
    """Return the sorted, distinct int32 values of all `node_arrays`."""
    nodes = np.sort(np.concatenate([np.empty(0, np.int32), *node_arrays]).astype(np.int32, copy=False))
    distinct_nodes: np.ndarray = nodes[mark_run_starts(nodes)]
    return distinct_nodes


def should_scan_all(selected_count: int, num_nodes: int) -> bool:
    """Return whether `selected_count` nodes are so many that processing the whole graph is faster."""
    return _FULL_SCAN_DIVISOR * selected_count > num_nodes


class _RelationStore:
    """The rows of one relation. A removed row is only flagged, and is dropped at the next reindexing."""

    def __init__(
        self, undo_log: UndoLog, encoder: EdgeEncoder, edges: EdgeTable, values: EdgeValues, num_nodes: int
    ) -> None:
        self.encoder = encoder
        self._undo_log = undo_log
        self._reset_rows(edges.sources.astype(np.int32), edges.targets.astype(np.int32), values, num_nodes)

    @property
    def sources(self) -> np.ndarray:
        return self._sources.values

    @property
    def targets(self) -> np.ndarray:
        return self._targets.values

    def take_rows(self, rows: np.ndarray) -> IncidentEdges:
        edges = EdgeTable(_NO_COLUMNS, self.sources.take(rows), self.targets.take(rows))
        weights = None if self._weights is None else self._weights.values.take(rows, axis=0)
        features = None if self._features is None else self._features.values.take(rows, axis=0)
        return IncidentEdges(self.encoder, edges, EdgeValues(weights, features))

    def append_rows(self, sources: np.ndarray, targets: np.ndarray, values: EdgeValues) -> None:
        count = len(sources)
        self._sources.append(count, sources)
        self._targets.append(count, targets)
        self._is_present.append(count, True)
        if self._weights is not None:
            self._weights.append(count, values.weights)
        if self._features is not None:
            self._features.append(count, values.features)

    def remove_rows(self, rows: np.ndarray) -> None:
        self._is_present.put(rows, False)

    def rebuild_index_if_needed(self, num_nodes: int) -> None:
        unindexed_count = len(self._is_present) - self._indexed_count
        if unindexed_count > max(MIN_ROWS_TO_REINDEX, self._indexed_count // _REINDEX_DIVISOR):
            present = self.take_rows(np.flatnonzero(self._is_present.values))
            self._reset_rows(present.edges.sources, present.edges.targets, present.values, num_nodes)

    def find_incident_rows(self, nodes: np.ndarray, node_mask: np.ndarray) -> np.ndarray:
        """Return the rows with an endpoint in `nodes`, which `node_mask` flags. A row with both may occur twice."""
        if should_scan_all(len(nodes), len(node_mask)):
            return np.flatnonzero((node_mask[self.sources] | node_mask[self.targets]) & self._is_present.values)
        indexed_nodes = torch.from_numpy(nodes[nodes < self._rows_by_node.num_rows])
        rows = select_rows(self._rows_by_node, indexed_nodes).indices.numpy()
        if len(self._is_present) > self._indexed_count:
            unindexed = slice(self._indexed_count, None)
            is_incident = node_mask.take(self.sources[unindexed]) | node_mask.take(self.targets[unindexed])
            rows = np.concatenate([rows, self._indexed_count + np.flatnonzero(is_incident)])
        present_rows: np.ndarray = rows[self._is_present.values.take(rows)]
        return present_rows

    def _reset_rows(self, sources: np.ndarray, targets: np.ndarray, values: EdgeValues, num_nodes: int) -> None:
        row_count = len(sources)
        self._sources = GrowableArray(self._undo_log, sources)
        self._targets = GrowableArray(self._undo_log, targets)
        self._weights = None if values.weights is None else GrowableArray(self._undo_log, values.weights)
        self._features = None if values.features is None else GrowableArray(self._undo_log, values.features)
        self._is_present = GrowableArray(self._undo_log, np.ones(row_count, bool))
        self._indexed_count = row_count
        # Position p among the concatenated endpoints belongs to row p % row_count.
        indptr, positions = cpu.sort_by_key(torch.from_numpy(np.concatenate([sources, targets])), num_nodes)
        self._rows_by_node = CSR(indptr, positions.int().remainder_(max(row_count, 1)), row_count)


class EdgeStore:
    """The edges of all relations, keyed by relation name. A `nodes` argument holds distinct int32 node indices."""

    def __init__(self, undo_log: UndoLog, dataset: Dataset, graph_encoder: TableGraphEncoder) -> None:
        self._undo_log = undo_log
        self._relations: dict[str, _RelationStore] = {}
        for encoder in graph_encoder.edge_encoders:
            edges = dataset.edges[encoder.relation]
            values = encoder.encode_values(edges.table, graph_encoder.edge_width)
            self._relations[str(encoder.relation)] = _RelationStore(undo_log, encoder, edges, values, dataset.num_nodes)
        # Workspaces with one element for each node. Every use restores their fill values.
        self._node_mask = GrowableArray(undo_log, np.zeros(dataset.num_nodes, bool))
        self._relabel_workspace = GrowableArray(undo_log, np.full(dataset.num_nodes, -1, np.int32))

    @property
    def num_blocks(self) -> int:
        """The number of blocks in a `Neighborhood`: one for each relation and direction."""
        return sum(len(store.encoder.directions) for store in self._relations.values())

    def add_nodes(self, count: int) -> None:
        """Extend the node range by `count` isolated nodes."""
        self._node_mask.append(count, False)
        self._relabel_workspace.append(count, -1)

    def add_edges(self, relation_name: str, sources: np.ndarray, targets: np.ndarray, values: EdgeValues) -> None:
        """Append one row for each pair of `sources` and `targets`."""
        store = self._relations[relation_name]
        store.append_rows(sources, targets, values)
        # Reindexing replaces the arrays, which the undo log could not revert.
        if not self._undo_log.is_recording:
            store.rebuild_index_if_needed(len(self._node_mask))

    def remove_incident_edges(self, nodes: np.ndarray) -> None:
        """Remove every row with an endpoint in `nodes`."""
        for relation_name, rows in self._find_incident_rows(nodes).items():
            self._relations[relation_name].remove_rows(rows)

    def remove_pairs(self, relation_name: str, sources: np.ndarray, targets: np.ndarray) -> None:
        """Remove every row of the relation that leads from `sources[i]` to `targets[i]` for some i."""
        store = self._relations[relation_name]
        rows = self._find_incident_rows(np.unique(sources))[relation_name]
        row_keys = encode_edge_keys(store.sources[rows], store.targets[rows])
        store.remove_rows(rows[np.isin(row_keys, encode_edge_keys(sources, targets))])

    def remove_occurrences(
        self, relation_name: str, sources: np.ndarray, targets: np.ndarray, ordinals: Sequence[int]
    ) -> None:
        """For each i, remove the row with the index `ordinals[i]` among those from `sources[i]` to `targets[i]`."""
        store = self._relations[relation_name]
        rows = np.unique(self._find_incident_rows(np.unique(sources))[relation_name])
        row_keys = encode_edge_keys(store.sources[rows], store.targets[rows])
        order = row_keys.argsort(stable=True)
        first_positions = row_keys[order].searchsorted(encode_edge_keys(sources, targets))
        store.remove_rows(rows[order[first_positions + ordinals]])

    def expand_to_neighbors(self, nodes: np.ndarray) -> np.ndarray:
        """Return `nodes` and their neighbors in any direction, with duplicates."""
        node_arrays = [nodes]
        for relation_name, rows in self._find_incident_rows(nodes).items():
            store = self._relations[relation_name]
            node_arrays += [store.sources.take(rows), store.targets.take(rows)]
        return np.concatenate(node_arrays)

    def gather_incident_edges(self, nodes: np.ndarray) -> dict[str, IncidentEdges]:
        """Return each relation's rows with an endpoint in `nodes`, in insertion order."""
        incident_edges = {}
        for relation_name, rows in self._find_incident_rows(nodes).items():
            rows.sort()
            incident_edges[relation_name] = self._relations[relation_name].take_rows(rows[mark_run_starts(rows)])
        return incident_edges

    def build_neighborhood(self, nodes: np.ndarray) -> Neighborhood:
        """Return the complete one-hop neighborhood of the target `nodes`."""
        sources = torch.from_numpy(nodes)
        workspace = torch.from_numpy(self._relabel_workspace.values)
        relabeled_relations = []
        for encoder, edges, values in self.gather_incident_edges(nodes).values():
            endpoints = torch.from_numpy(np.concatenate([edges.sources, edges.targets]))
            sources, local_endpoints = cpu.relabel_nodes(sources, endpoints, workspace)
            local_sources, local_targets = local_endpoints.view(2, -1).numpy()
            relabeled_relations.append(
                IncidentEdges(encoder, EdgeTable(_NO_COLUMNS, local_sources, local_targets), values)
            )
        # The number of sources is known only after every relation has been relabeled.
        blocks: list[Block] = []
        for encoder, edges, values in relabeled_relations:
            blocks += [block.slice_rows(0, len(nodes)) for block in encoder.build_blocks(edges, len(sources), values)]
        return Neighborhood(tuple(blocks), sources)

    def _find_incident_rows(self, nodes: np.ndarray) -> dict[str, np.ndarray]:
        node_mask = self._node_mask.values
        node_mask[nodes] = True
        rows = {name: store.find_incident_rows(nodes, node_mask) for name, store in self._relations.items()}
        node_mask[nodes] = False
        return rows
