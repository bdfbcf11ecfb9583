"""Candidates that the edges suggest, beside those that are near in the embeddings.

No result depends on how the nodes are numbered, so a live graph retrieves the same candidates as a batch query.
"""

import numpy as np
import torch
from torch import Tensor

from graphsage.graph import SparseRows
from graphsage.graph.edge_set import has_edges
from graphsage.kernels import CSR, cpu
from graphsage.runtime.memory import get_chunk_bytes
from graphsage.tasks.link.interactions import Interactions, filter_entries
from graphsage.tasks.link.pair_features import MAX_PATH_NEIGHBORS

_NUM_SIMILAR_NODES = 100
_BYTES_PER_PRODUCT = 48
_TIE_BREAK_SCALE = 0.25  # Keeps a coordinate of a unit vector below half of one count.


def find_popular_candidates(counts: Tensor, pool: Tensor, embeddings: Tensor, k: int) -> Tensor:
    """Return the `k` nodes of `pool` with the highest `counts` [len(pool)]. Their embeddings break ties."""
    keys = counts.double() + _TIE_BREAK_SCALE * embeddings[pool, 0]
    return pool[keys.topk(min(k, len(pool))).indices]


def find_path_candidates(
    interactions: Interactions, nodes: Tensor, pool: Tensor, k: int, excluded_edges: CSR | None
) -> Tensor:
    """Return, in rows padded with -1, the `k` nodes of `pool` with the most weight at two hops and at three hops.

    The weights are those of the normalized adjacency matrix. Only the nodes with the most weight at two hops are
    expanded, such as the users who are most similar to a user, so the work for one node is bounded.
    """
    is_in_pool = torch.zeros(len(interactions.degrees), dtype=torch.bool)
    is_in_pool[pool] = True
    scales = interactions.degrees.clamp(min=1).rsqrt()

    def select_candidates(sources: Tensor, paths: SparseRows) -> Tensor:
        is_other_node = paths.csr.indices != sources[paths.csr.expand_row_indices()]  # A triangle leads back.
        paths = filter_entries(paths, is_other_node & is_in_pool.index_select(0, paths.csr.indices))
        if excluded_edges is not None:
            is_excluded = has_edges(excluded_edges, sources[paths.csr.expand_row_indices()], paths.csr.indices)
            paths = filter_entries(paths, ~is_excluded)
        return _pad_rows(_select_largest_entries(paths, k).csr, k)

    def expand_chunk(sources: Tensor, neighbors: CSR) -> Tensor:
        first_hop = SparseRows(neighbors, scales.index_select(0, neighbors.indices))
        csr, values = _expand_paths(interactions, first_hop)
        second_hop = SparseRows(csr, values * scales.index_select(0, csr.indices))
        second_hop = filter_entries(second_hop, csr.indices != sources[csr.expand_row_indices()])
        similar = _select_largest_entries(second_hop, _NUM_SIMILAR_NODES)
        third_hop = SparseRows(*_expand_paths(interactions, SparseRows(similar.csr, similar.get_values().square())))
        return torch.cat([select_candidates(sources, second_hop), select_candidates(sources, third_hop)], dim=1)

    neighbors = _take_followed_neighbors(interactions, nodes)
    results = [
        expand_chunk(nodes[start:stop], neighbors.slice_rows(start, stop).matrix)
        for start, stop in _split_by_work(interactions, neighbors)
    ]
    return torch.cat(results)


def _split_by_work(interactions: Interactions, neighbors: CSR) -> list[tuple[int, int]]:
    """Return (start, stop) of row ranges whose paths fit one chunk of the memory budget."""
    product_counts = interactions.degrees.index_select(0, neighbors.indices).clamp(max=MAX_PATH_NEIGHBORS)
    third_hop_count = _NUM_SIMILAR_NODES * min(int(interactions.degrees.max()), MAX_PATH_NEIGHBORS)
    row_counts = torch.full((neighbors.num_rows,), third_hop_count // 4)  # Few similar nodes are hubs.
    row_counts.index_add_(0, neighbors.expand_row_indices(), product_counts)
    chunk_indices = row_counts.cumsum(0) * _BYTES_PER_PRODUCT // get_chunk_bytes()
    stops = chunk_indices.unique_consecutive(return_counts=True)[1].cumsum(0).tolist() or [0]
    return list(zip([0, *stops[:-1]], stops, strict=True))


def _take_followed_neighbors(interactions: Interactions, nodes: Tensor) -> CSR:
    """Return the last `MAX_PATH_NEIGHBORS` neighbors of each node, which are those that `count_paths` follows."""
    rows = interactions.take_neighbors(nodes)
    rows = CSR(rows.indptr, rows.indices, len(interactions.degrees))
    if (rows.degrees <= MAX_PATH_NEIGHBORS).all():
        return rows
    distances_to_end = rows.indptr[1:][rows.expand_row_indices()] - torch.arange(rows.nnz)
    return filter_entries(SparseRows(rows, None), distances_to_end <= MAX_PATH_NEIGHBORS).csr


def _expand_paths(interactions: Interactions, paths: SparseRows) -> tuple[CSR, Tensor]:
    """Return the product of `paths` with the adjacency matrix."""
    nodes, local_indices = paths.csr.indices.unique(return_inverse=True)
    left = CSR(paths.csr.indptr, local_indices.int(), len(nodes))
    return cpu.multiply_sparse(left, paths.values, _take_followed_neighbors(interactions, nodes), None)


def _select_largest_entries(matrix: SparseRows, k: int) -> SparseRows:
    """Return the positive entries that exceed the (k + 1)th largest of their row, in their original order."""
    csr = matrix.csr
    is_long = csr.degrees > k
    if not is_long.any():
        return matrix
    rows = csr.expand_row_indices()
    bits = matrix.get_values().view(torch.int32)  # Positive floats sort like their bit patterns.
    sorted_keys = torch.from_numpy(np.sort((rows << 32 | bits).numpy()))
    thresholds = sorted_keys[(csr.indptr[1:] - k - 1).clamp(min=0)].int().where(is_long, 0)
    return filter_entries(matrix, bits > thresholds.index_select(0, rows))


def _pad_rows(matrix: CSR, width: int) -> Tensor:
    is_filled = torch.arange(width) < matrix.degrees[:, None]
    return torch.full(is_filled.shape, -1, dtype=torch.int32).masked_scatter_(is_filled, matrix.indices)
