"""Blocks that several relations share, in a graph with many relations.

A block has a row for every node, and a layer aggregates each block into a matrix with a row for every node. With a
block for each relation, memory would grow with nodes x relations. Relations that lead into different node types fill
disjoint rows, so they can share a block and its weights without mixing their neighbors.
"""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from graphsage.data.dataset import Direction, EdgeTable
from graphsage.features.edge_encoder import EdgeEncoder, EdgeValues
from graphsage.graph import Block
from graphsage.graph.edge_set import build_csr_from_keys, encode_edge_keys
from graphsage.graph.external_sort import ROW_SHIFT, EdgeArrays, concatenate_row_chunks, sort_by_row
from graphsage.graph.validation import as_tensor
from graphsage.runtime.memory import split_into_chunks
from graphsage.storage.spill import SpillableArrayBuilder, take_in_chunks

MAX_SEPARATE_BLOCKS = 40
# A node type with more incoming relations than this aggregates the neighbors of several of them together.
MAX_SHARED_BLOCKS = 8

_SORT_BYTES_PER_EDGE = 96
_SORT_BYTES_PER_FEATURE = 16


def assign_blocks(encoders: Sequence[EdgeEncoder], target_relation: str | None) -> list[int]:
    """Return the block index of each direction of each relation, or an empty list if each can have its own block.

    The relation that `target_relation` names, or else the first, keeps the first blocks to itself.
    """
    if sum(len(encoder.directions) for encoder in encoders) <= MAX_SEPARATE_BLOCKS:
        return []
    matches = (encoder for encoder in encoders if target_relation in (str(encoder.relation), encoder.relation.name))
    target_encoder = next(matches, encoders[0])
    incoming_counts: Counter[str] = Counter()
    block_indices = []
    for encoder in encoders:
        for position, direction in enumerate(encoder.directions):
            if encoder is target_encoder:
                block_indices.append(position)
                continue
            node_type = encoder.relation.source if direction == Direction.OUT else encoder.relation.target
            block_indices.append(len(target_encoder.directions) + incoming_counts[node_type] % MAX_SHARED_BLOCKS)
            incoming_counts[node_type] += 1
    return block_indices


def name_shared_blocks(block_indices: Sequence[int], names: Sequence[str]) -> list[str]:
    """Return each block's name, from the `names` of the relations' directions. A block of one keeps its name."""
    member_counts = Counter(block_indices)
    last_names = dict(zip(block_indices, names, strict=True))
    return [
        last_names[index] if member_counts[index] == 1 else f"{last_names[index]} and {member_counts[index] - 1} more"
        for index in range(len(member_counts))
    ]


class SharedBlockBuilder:
    """Collects the edges of each relation in turn, in the blocks of `assign_blocks`."""

    def __init__(self, block_indices: Sequence[int], num_nodes: int) -> None:
        self._remaining_indices = iter(block_indices)
        self._num_nodes = num_nodes
        self._collectors = [_EdgeCollector() for _ in range(max(block_indices) + 1)]

    def add_relation(
        self, encoder: EdgeEncoder, edges: EdgeTable, values: EdgeValues, *, node_times: np.ndarray | None
    ) -> None:
        """Add the next relation. Its edges are coalesced over the range of its own nodes, whatever the graph's size."""
        is_endpoint = np.zeros(self._num_nodes, bool)
        is_endpoint[0] = True  # A block needs a node, even if the relation has no edges.
        is_endpoint[edges.sources] = True
        is_endpoint[edges.targets] = True
        nodes = np.flatnonzero(is_endpoint)
        local_indices = np.empty(self._num_nodes, edges.sources.dtype)
        local_indices[nodes] = np.arange(len(nodes))
        local_edges = replace(
            edges,
            sources=take_in_chunks(local_indices, edges.sources),
            targets=take_in_chunks(local_indices, edges.targets),
        )
        local_times = None if node_times is None else node_times[nodes]
        for block in encoder.build_blocks(local_edges, len(nodes), values, node_times=local_times):
            self._collectors[next(self._remaining_indices)].add_block(block, nodes)

    def build_blocks(self) -> list[Block]:
        """Return the blocks, whose rows are sorted by time if the edges have times, and then by neighbor."""
        return [collector.build_block(self._num_nodes) for collector in self._collectors]


class _EdgeCollector:
    """The edges of one shared block. An edge of a relation without weights has weight 1."""

    def __init__(self) -> None:
        self._has_weights = False
        self._columns: dict[str, SpillableArrayBuilder] = {}

    def add_block(self, block: Block, nodes: np.ndarray) -> None:
        self._has_weights |= block.weights is not None
        for rows in block.csr.split_rows(_SORT_BYTES_PER_EDGE):
            chunk = block.slice_rows(rows.start, rows.stop)
            targets = nodes[rows.start + chunk.csr.expand_row_indices().numpy()]
            self._append_values("keys", encode_edge_keys(targets, nodes[chunk.csr.indices.numpy()]))
            weights = np.ones(chunk.num_edges, np.float32) if chunk.weights is None else chunk.weights.float().numpy()
            self._append_values("weights", weights)
            if chunk.edge_features is not None:
                self._append_values("features", chunk.edge_features.numpy())
            if chunk.times is not None:
                self._append_values("times", chunk.times.numpy())

    def build_block(self, num_nodes: int) -> Block:
        columns = {name: builder.build() for name, builder in self._columns.items()}
        feature_count = columns["features"].shape[1] if "features" in columns else 0
        edge_bytes = _SORT_BYTES_PER_EDGE + _SORT_BYTES_PER_FEATURE * feature_count

        def load_chunk(chunk: slice) -> EdgeArrays:
            return [values[chunk] for values in columns.values()]

        def build_range(rows: range, arrays: EdgeArrays) -> Block:
            edges = dict(zip(columns, arrays, strict=True))
            if "times" in edges:
                order = np.lexsort((edges["times"], edges["keys"] >> ROW_SHIFT))
                edges = {name: values[order] for name, values in edges.items()}
            return Block(
                build_csr_from_keys(edges["keys"], num_nodes, rows),
                weights=as_tensor(edges["weights"]) if self._has_weights else None,
                edge_features=as_tensor(edges["features"]) if feature_count else None,
                times=as_tensor(edges["times"]) if "times" in edges else None,
                has_unit_weights=self._has_weights,
            )

        sorted_ranges = sort_by_row(split_into_chunks(len(columns["keys"]), edge_bytes), load_chunk, num_nodes)
        return concatenate_row_chunks(build_range(rows, arrays) for rows, arrays in sorted_ranges)

    def _append_values(self, name: str, values: np.ndarray) -> None:
        if name not in self._columns:
            self._columns[name] = SpillableArrayBuilder()
        self._columns[name].append(values)
