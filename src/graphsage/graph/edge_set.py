"""Sets of node pairs, stored as CSR matrices whose rows are sorted and have no duplicates."""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from graphsage.graph.block import Block, RelationBlocks
from graphsage.graph.external_sort import ROW_SHIFT, EdgeArrays, concatenate_row_chunks, sort_by_row
from graphsage.graph.validation import as_tensor
from graphsage.kernels import CSR, get_backend
from graphsage.runtime.memory import split_into_chunks

# The working memory for each edge, which sets the size of a chunk.
_KEY_BYTES = 8
_FILTER_BYTES = 12
_SYMMETRIZE_BYTES = 24
_TEMPORAL_SYMMETRIZE_BYTES = 96


class UndirectedEdges(NamedTuple):
    """A symmetric adjacency with no self-loops.

    Without `times`, it is an edge set. With them, each distinct (neighbor, time) is an edge, and rows ascend in time.
    """

    csr: CSR
    times: Tensor | None


def encode_edge_keys(rows: np.ndarray, columns: np.ndarray) -> np.ndarray:
    """Pack each (row, column) pair into an int64. The keys sort by row, then by column."""
    keys = rows.astype(np.int64)
    keys <<= ROW_SHIFT
    keys |= columns
    return keys


def reverse_keys(keys: np.ndarray) -> np.ndarray:
    """Swap the row and the column of each key."""
    return (keys << ROW_SHIFT) | (keys >> ROW_SHIFT)


def get_edge_keys(csr: CSR, rows: range) -> tuple[np.ndarray, slice]:
    """Return the keys of the edges in a range of rows, and the slice of edge ids that they have in `csr`."""
    chunk, edge_slice = csr.slice_rows(rows.start, rows.stop)
    edge_rows = np.repeat(np.arange(rows.start, rows.stop), chunk.degrees.numpy())
    return encode_edge_keys(edge_rows, chunk.indices.numpy()), edge_slice


def mark_run_starts(values: np.ndarray) -> np.ndarray:
    """Return a mask of the values that differ from their predecessor. Of sorted keys, it selects the distinct ones."""
    is_start = np.ones(len(values), bool)
    np.not_equal(values[1:], values[:-1], out=is_start[1:])
    return is_start


def build_csr_from_keys(keys: np.ndarray, num_nodes: int, rows: range | None = None) -> CSR:
    """Build the matrix of keys that are sorted by row: with all `num_nodes` rows, or only the `rows` they lie in."""
    if rows is None:
        rows = range(num_nodes)
    indptr = np.searchsorted(keys, np.arange(rows.start, rows.stop + 1) << ROW_SHIFT)
    columns = keys.astype(np.int32)  # Truncation keeps the lower 32 bits.
    return CSR(as_tensor(indptr).long(), as_tensor(columns), num_nodes)


def build_edge_set(
    rows: np.ndarray | Tensor, columns: np.ndarray | Tensor, num_nodes: int, *, symmetric: bool = True
) -> CSR:
    """Build the set of the (row, column) pairs, and if `symmetric`, of the (column, row) pairs too."""
    row_array = np.asarray(rows)
    column_array = np.asarray(columns)

    def encode_chunk(chunk: slice) -> EdgeArrays:
        keys = encode_edge_keys(row_array[chunk], column_array[chunk])
        if symmetric:
            keys = np.concatenate([keys, encode_edge_keys(column_array[chunk], row_array[chunk])])
        return [keys]

    chunks = split_into_chunks(len(rows), 2 * _KEY_BYTES if symmetric else _KEY_BYTES)
    sorted_ranges = sort_by_row(chunks, encode_chunk, num_nodes)
    blocks = (_build_distinct_block(keys, num_nodes, row_range) for row_range, [keys] in sorted_ranges)
    return concatenate_row_chunks(blocks).csr


def build_one_hot_csr(columns: Tensor, num_columns: int) -> CSR:
    """Build the matrix whose row `i` holds only `columns[i]`."""
    return CSR(torch.arange(len(columns) + 1), columns.int().contiguous(), num_columns)


def is_in_sorted(nodes: Tensor, sorted_nodes: Tensor) -> Tensor:
    """Like `torch.isin`, but by binary search, so that the cost barely grows with `sorted_nodes`."""
    nodes = nodes.contiguous()
    return torch.searchsorted(sorted_nodes, nodes, right=True) > torch.searchsorted(sorted_nodes, nodes)


def find_edges(edge_set: CSR, rows: Tensor, columns: Tensor) -> Tensor:
    """Return the edge id of each (row, column) pair, or -1 if it is not in the set. The two tensors broadcast."""
    rows, columns = torch.broadcast_tensors(rows.int(), columns.int())
    shape = rows.shape
    if not edge_set.nnz:
        return torch.full(shape, -1)
    rows = rows.flatten()
    columns = columns.flatten()
    edge_ids = get_backend(rows).search_rows(edge_set, edge_set.indices, rows, columns)
    is_found = edge_set.indices.index_select(0, edge_ids.clamp(max=edge_set.nnz - 1)) == columns
    is_found &= edge_ids < edge_set.indptr[1:].index_select(0, rows)
    return edge_ids.where(is_found, -1).view(shape)


def has_edges(edge_set: CSR, rows: Tensor, columns: Tensor) -> Tensor:
    """Return a mask of the (row, column) pairs that are in the set. The two tensors broadcast."""
    return find_edges(edge_set, rows, columns) >= 0


def remove_edges(relations: RelationBlocks, edge_set: CSR) -> RelationBlocks:
    """Remove the pairs in `edge_set` from every relation of a full graph."""

    def filter_chunk(block: Block, rows: range) -> Block:
        chunk = block.slice_rows(rows.start, rows.stop)
        removed = edge_set.slice_rows(rows.start, rows.stop).matrix
        return chunk.filter_edges(get_backend(edge_set.indices).mask_absent_edges(removed, chunk.csr))

    return tuple(
        concatenate_row_chunks(filter_chunk(block, rows) for rows in block.csr.split_rows(_FILTER_BYTES))
        for block in relations
    )


def to_undirected(relations: RelationBlocks) -> UndirectedEdges:
    """Merge all relations and both directions of a full graph. The result is cached on the first block."""
    block = relations[0].get_cached_for("undirected", relations[1:], lambda: _build_undirected_block(relations))
    return UndirectedEdges(block.csr, block.times)


def _build_undirected_block(relations: RelationBlocks) -> Block:
    num_nodes = relations[0].num_sources
    is_temporal = relations[0].times is not None
    # Such a block needs no reversed edges and no sort.
    is_symmetric = len(relations) == 1 and relations[0].is_symmetric

    def load_chunk(chunk: tuple[Block, range]) -> EdgeArrays:
        block, rows = chunk
        return _load_non_loop_edges(block, rows, add_reversed=not is_symmetric)

    def build_range(rows: range, edges: EdgeArrays) -> Block:
        if not is_temporal:
            return _build_distinct_block(edges[0], num_nodes, rows)
        keys, times = edges
        order = np.arange(len(keys)) if is_symmetric else np.lexsort((times, keys >> ROW_SHIFT))
        order = order[mark_run_starts(keys[order]) | mark_run_starts(times[order])]
        return Block(build_csr_from_keys(keys[order], num_nodes, rows), times=as_tensor(times[order]))

    bytes_per_edge = _TEMPORAL_SYMMETRIZE_BYTES if is_temporal else _SYMMETRIZE_BYTES
    chunks = [(block, rows) for block in relations for rows in block.csr.split_rows(bytes_per_edge)]
    sorted_ranges: Iterable[tuple[range, EdgeArrays]]
    if is_symmetric:
        sorted_ranges = ((rows, load_chunk((block, rows))) for block, rows in chunks)
    else:
        sorted_ranges = sort_by_row(chunks, load_chunk, num_nodes)
    return concatenate_row_chunks(build_range(rows, edges) for rows, edges in sorted_ranges)


def _load_non_loop_edges(block: Block, rows: range, *, add_reversed: bool) -> EdgeArrays:
    """Return the keys of the edges in `rows` that are not self-loops, and their times if the block has any."""
    keys, edge_slice = get_edge_keys(block.csr, rows)
    reversed_keys = reverse_keys(keys)
    is_non_loop = keys != reversed_keys
    keys = keys[is_non_loop]
    if add_reversed:
        keys = np.concatenate([keys, reversed_keys[is_non_loop]])
    if block.times is None:
        return [keys]
    times = block.times[edge_slice].numpy()[is_non_loop]
    return [keys, np.tile(times, 2) if add_reversed else times]


def _build_distinct_block(sorted_keys: np.ndarray, num_nodes: int, rows: range) -> Block:
    return Block(build_csr_from_keys(sorted_keys[mark_run_starts(sorted_keys)], num_nodes, rows))
