"""The current neighbors of a node, from an index of the base edges and the edges that were added since."""

from collections import defaultdict
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import torch

from graphsage.data.dataset import Dataset, Direction, Relation
from graphsage.kernels import cpu
from graphsage.live.change_log import ChangeLog
from graphsage.live.changes import Node


class NeighborGroup(NamedTuple):
    """A node's neighbors in one relation and direction, with duplicates.

    Attributes:
        base_indices: The neighbors that have an index in the base dataset.
        added_nodes: The others.
    """

    relation: Relation
    direction: Direction
    base_indices: np.ndarray
    added_nodes: set[Node]


class _RowsByEndpoint:
    """The rows of an edge table, grouped by the node index in one of its columns."""

    def __init__(self, endpoints: np.ndarray, node_range: range) -> None:
        self._first_node = node_range.start
        keys = torch.from_numpy((endpoints - node_range.start).astype(np.int32, copy=False))
        offsets, rows = cpu.sort_by_key(keys, len(node_range))
        self._offsets = offsets.numpy()
        self._rows = rows.int().numpy()

    def get_rows(self, node_index: int) -> np.ndarray:
        key = node_index - self._first_node
        return self._rows[self._offsets[key] : self._offsets[key + 1]]


class NeighborIndex:
    """The constructor reads only the immutable base. The log must not change during `iter_groups`."""

    def __init__(self, change_log: ChangeLog) -> None:
        self._change_log = change_log
        self._base_rows = _index_base_edges(change_log.base)
        self._added_positions: dict[Node, list[int]] = defaultdict(list)
        self._indexed_count = 0

    def iter_groups(self, node: Node) -> Iterator[NeighborGroup]:
        """Yield the neighbors of a stored `node` for each relation and direction."""
        self._index_added_edges()
        for relation in self._change_log.base.edges:
            for direction, node_type in zip((Direction.OUT, Direction.IN), relation.endpoint_types, strict=True):
                if node_type == node.node_type:
                    yield self._build_group(node, relation, direction)

    def _build_group(self, node: Node, relation: Relation, direction: Direction) -> NeighborGroup:
        base_indices = []
        added_nodes = set()
        for neighbor in self._iter_added_neighbors(node, relation, direction):
            base_index = self._change_log.base_indices[neighbor.node_type].get(neighbor.key)
            if base_index is None:
                added_nodes.add(neighbor)
            else:
                base_indices.append(base_index)
        indices = np.append(self._find_base_neighbors(node, relation, direction), np.array(base_indices, np.int64))
        return NeighborGroup(relation, direction, indices, added_nodes)

    def _find_base_neighbors(self, node: Node, relation: Relation, direction: Direction) -> np.ndarray:
        node_index = self._change_log.base_indices[node.node_type].get(node.key)
        if node_index is None:
            return np.empty(0, np.int64)
        rows = self._base_rows[relation, direction].get_rows(node_index)
        _, neighbors = self._change_log.base.edges[relation].get_endpoints(direction)
        present_neighbors: np.ndarray = neighbors[rows[~self._change_log.mask_removed_base_edges(relation, rows)]]
        return present_neighbors

    def _iter_added_neighbors(self, node: Node, relation: Relation, direction: Direction) -> Iterator[Node]:
        relation_name = str(relation)
        for position in self._added_positions.get(node, ()):
            edge = self._change_log.added_edges[position]
            if edge.relation == relation_name and self._change_log.has_added_edge(position):
                source, target = self._change_log.get_endpoints(edge)
                endpoint, neighbor = (source, target) if direction == Direction.OUT else (target, source)
                if endpoint == node:
                    yield neighbor

    def _index_added_edges(self) -> None:
        added_edges = self._change_log.added_edges
        for position in range(self._indexed_count, len(added_edges)):
            for node in set(self._change_log.get_endpoints(added_edges[position])):
                self._added_positions[node].append(position)
        self._indexed_count = len(added_edges)


def _index_base_edges(base: Dataset) -> dict[tuple[Relation, Direction], _RowsByEndpoint]:
    indices = {}
    for relation, edges in base.edges.items():
        indices[relation, Direction.OUT] = _RowsByEndpoint(edges.sources, base.node_ranges[relation.source])
        indices[relation, Direction.IN] = _RowsByEndpoint(edges.targets, base.node_ranges[relation.target])
    return indices
