"""Conversion of edge tables to blocks. Rows with the same endpoints become one edge, unless they have times."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from graphsage.data.dataset import Direction, EdgeTable
from graphsage.graph import Block, RelationBlocks
from graphsage.graph.edge_set import build_csr_from_keys, encode_edge_keys, mark_run_starts
from graphsage.graph.external_sort import EdgeArrays, concatenate_row_chunks, sort_by_row
from graphsage.graph.validation import as_tensor
from graphsage.runtime.memory import split_into_chunks
from graphsage.storage.spill import take_in_chunks

# Estimates of the peak memory of sorting, which set the chunk size.
_COALESCE_BYTES_PER_EDGE = 96
_COALESCE_BYTES_PER_FEATURE = 32
_EVENT_BYTES_PER_EDGE = 128
_EVENT_BYTES_PER_FEATURE = 16


class CoalescedEdges(NamedTuple):
    """The distinct edges in a range of CSR rows.

    Attributes:
        rows: The range of rows.
        keys: The sorted keys of the (row, neighbor) pairs, as from `encode_edge_keys`.
        weights: The total weight of each pair.
        features: The mean features of each pair, of shape [edges, features].
    """

    rows: range
    keys: np.ndarray
    weights: np.ndarray
    features: np.ndarray


def build_edge_blocks(
    edges: EdgeTable,
    num_nodes: int,
    directions: Sequence[Direction],
    *,
    weights: np.ndarray | None = None,
    features: np.ndarray | None = None,
    node_times: np.ndarray | None = None,
    normalize_weights: bool = True,
) -> RelationBlocks:
    """Build one block for each of `directions`.

    Args:
        edges: The rows of one relation.
        num_nodes: The number of nodes of all types.
        directions: Which neighbors the rows of each block aggregate.
        weights: Shape [len(edges)]. A pair whose total weight is 0 is no edge. Unused if the edges have times.
        features: Shape [len(edges), features].
        node_times: Shape [num_nodes]. In a directed static relation, a node sees each neighbor from that neighbor's
            time on. It therefore sees its older neighbors even at the cutoff at which it was itself created.
        normalize_weights: Whether to apply `Block.with_unit_weights`.

    Returns:
        Blocks whose rows are sorted by time if the edges have times, and else by neighbor.
    """
    blocks = []
    for direction in directions:
        if edges.times is not None:
            times = get_event_times(edges, direction, node_times)
            block = concatenate_row_chunks(_iter_event_blocks(edges, times, num_nodes, direction, features))
        elif weights is None and features is None:
            block = Block(edges.get_adjacency(direction, num_nodes))
        else:
            chunks = _iter_coalesced_blocks(edges, num_nodes, direction, weights, features)
            block = concatenate_row_chunks(map(Block.with_unit_weights, chunks) if normalize_weights else chunks)
        blocks.append(replace(block, is_symmetric=direction == Direction.BOTH))
    return tuple(blocks)


def get_event_times(edges: EdgeTable, direction: Direction, node_times: np.ndarray | None) -> np.ndarray:
    """Return the time of each of the timed `edges` in the block of `direction`. See `build_edge_blocks`."""
    assert edges.times is not None
    if edges.is_static and node_times is not None and direction != Direction.BOTH:
        return take_in_chunks(node_times, edges.get_endpoints(direction)[1])
    return edges.times


def _iter_coalesced_blocks(
    edges: EdgeTable, num_nodes: int, direction: Direction, weights: np.ndarray | None, features: np.ndarray | None
) -> Iterator[Block]:
    for chunk in iter_coalesced_edges(edges, num_nodes, direction, weights=weights, features=features):
        is_edge = chunk.weights > 0
        yield Block(
            build_csr_from_keys(chunk.keys[is_edge], num_nodes, chunk.rows),
            weights=None if weights is None else as_tensor(chunk.weights[is_edge]),
            edge_features=None if features is None else as_tensor(chunk.features[is_edge]).float(),
        )


def iter_coalesced_edges(
    edges: EdgeTable,
    num_nodes: int,
    direction: Direction,
    *,
    weights: np.ndarray | None = None,
    features: np.ndarray | None = None,
) -> Iterator[CoalescedEdges]:
    """Merge the rows that have the same endpoints, within the memory budget.

    The weights of repeated rows are summed, and their features averaged. With `Direction.BOTH`, a pair that is listed
    in both directions gets the mean of the two sums.

    Args:
        edges: The rows of one relation.
        num_nodes: The number of nodes of all types.
        direction: Which endpoint is the CSR row.
        weights: Shape [len(edges)]. By default each row has weight 1.
        features: Shape [len(edges), features].

    Yields:
        Consecutive ranges of rows that together cover all nodes.
    """
    rows, neighbors = edges.get_endpoints(direction)
    feature_count = 0 if features is None else features.shape[1]

    def load_chunk(chunk: slice) -> EdgeArrays:
        """Return the keys, the values (the weight, then the features) and a mask of the reversed copies."""
        edge_count = chunk.stop - chunk.start
        chunk_weights = np.ones((edge_count, 1)) if weights is None else weights[chunk, None]
        chunk_features = np.empty((edge_count, 0)) if features is None else features[chunk]
        values = np.hstack([chunk_weights, chunk_features])
        keys = encode_edge_keys(rows[chunk], neighbors[chunk])
        if direction != Direction.BOTH:
            return keys, values, np.zeros(edge_count, bool)
        keys = np.concatenate([keys, encode_edge_keys(neighbors[chunk], rows[chunk])])
        return keys, np.vstack([values, values]), np.arange(len(keys)) >= edge_count

    chunks = split_into_chunks(len(rows), _COALESCE_BYTES_PER_EDGE + _COALESCE_BYTES_PER_FEATURE * feature_count)
    for row_range, (keys, values, is_reversed) in sort_by_row(chunks, load_chunk, num_nodes):
        starts = np.flatnonzero(mark_run_starts(keys))
        sums = np.add.reduceat(values, starts)
        counts = np.diff(starts, append=len(keys))
        reversed_counts = np.add.reduceat(is_reversed, starts, dtype=np.int64)
        has_both_directions = (reversed_counts > 0) & (reversed_counts < counts)
        yield CoalescedEdges(
            rows=row_range,
            keys=keys[starts],
            weights=sums[:, 0] / np.where(has_both_directions, 2, 1),
            features=sums[:, 1:] / counts[:, None],
        )


def _iter_event_blocks(
    edges: EdgeTable, times: np.ndarray, num_nodes: int, direction: Direction, features: np.ndarray | None
) -> Iterator[Block]:
    """Yield a block for each range of rows, with one edge for each row of `edges`, sorted by time."""
    rows, neighbors = edges.get_endpoints(direction)
    value_arrays = [times] if features is None else [times, features]

    def load_chunk(chunk: slice) -> EdgeArrays:
        if direction == Direction.BOTH:  # Every edge except a self-loop also occurs reversed.
            reversed_ids = chunk.start + np.flatnonzero(rows[chunk] != neighbors[chunk])
        else:
            reversed_ids = np.empty(0, np.int64)
        forward_keys = encode_edge_keys(rows[chunk], neighbors[chunk])
        reversed_keys = encode_edge_keys(neighbors[reversed_ids], rows[reversed_ids])
        values = [np.concatenate([array[chunk], array[reversed_ids]]) for array in value_arrays]
        return np.concatenate([forward_keys, reversed_keys]), *values

    feature_count = 0 if features is None else features.shape[1]
    chunks = split_into_chunks(len(rows), _EVENT_BYTES_PER_EDGE + _EVENT_BYTES_PER_FEATURE * feature_count)
    for row_range, arrays in sort_by_row(chunks, load_chunk, num_nodes):
        keys, chunk_times = arrays[:2]
        csr = build_csr_from_keys(keys, num_nodes, row_range)
        if features is None:
            block = Block(csr, times=as_tensor(chunk_times))
        else:
            # The features break the remaining ties, so that the order of the table's rows does not.
            chunk_features = arrays[2]
            order = np.lexsort((chunk_features.sum(1), keys))
            edge_features = as_tensor(chunk_features[order]).float()
            block = Block(csr, times=as_tensor(chunk_times[order]), edge_features=edge_features)
        yield block.sort_by_time()
