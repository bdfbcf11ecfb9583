"""Exact top-k search: one matrix product for each tile of queries and candidates, of which only the top k are kept."""

import math
from typing import NamedTuple, Self

import torch
from torch import Tensor

from graphsage.kernels import CSR, buffers, get_backend

# A tile of scores stays in cache, and is large enough to amortize the cost of a kernel call.
_TILE_CANDIDATES = 1536
_TILE_SCORES = 1 << 21
# The matrix product packs its second operand, so up to this many queries are passed as that operand.
_SMALL_QUERY_COUNT = 16


class TopK(NamedTuple):
    """The highest-scoring candidates of each query, in descending order of score.

    Attributes:
        scores: float32 [queries, k]. Unfilled positions hold minus infinity.
        candidate_ids: int32 [queries, k]. Unfilled positions hold -1.
    """

    scores: Tensor
    candidate_ids: Tensor

    @classmethod
    def create_empty(cls, num_queries: int, k: int) -> Self:
        scores = torch.full((num_queries, k), -torch.inf)
        candidate_ids = torch.full((num_queries, k), -1, dtype=torch.int32)
        return cls(scores, candidate_ids)


def create_empty_exclusions(num_queries: int) -> CSR:
    """Return a matrix with one empty row for each query."""
    return CSR(torch.zeros(num_queries + 1, dtype=torch.int64), torch.empty(0, dtype=torch.int32), 0)


def scan_candidates(
    queries: Tensor, query_rows: Tensor, vectors: Tensor, candidate_ids: Tensor, excluded: CSR, top_k: TopK
) -> None:
    """Score all `vectors` against `queries[query_rows]`, and merge the scores into those rows of `top_k`.

    Args:
        queries: [queries, channels].
        query_rows: int32 indices of the queries to score.
        vectors: [candidates, channels].
        candidate_ids: The int32 id of each row of `vectors`.
        excluded: For each query, the sorted ids that it must not retrieve.
        top_k: Updated in place.
    """
    backend = get_backend(queries)
    has_few_queries = len(query_rows) <= _SMALL_QUERY_COUNT
    tile_candidates = _TILE_SCORES // _SMALL_QUERY_COUNT if has_few_queries else _TILE_CANDIDATES
    num_candidate_tiles = math.ceil(len(candidate_ids) / tile_candidates)
    num_query_tiles = math.ceil(len(query_rows) * len(candidate_ids) / (num_candidate_tiles * _TILE_SCORES))
    vector_tiles = vectors.tensor_split(num_candidate_tiles)
    id_tiles = candidate_ids.tensor_split(num_candidate_tiles)

    for tile_rows in query_rows.tensor_split(num_query_tiles):
        tile_queries = queries.index_select(0, tile_rows)
        for tile_vectors, tile_ids in zip(vector_tiles, id_tiles, strict=True):
            if has_few_queries:
                scores = buffers.ensure_contiguous_rows(_compute_inner_products(tile_vectors, tile_queries).T)
            else:
                scores = _compute_inner_products(tile_queries, tile_vectors)
            backend.update_top_k(scores, tile_rows, tile_ids, excluded, top_k.scores, top_k.candidate_ids)


def _compute_inner_products(left: Tensor, right: Tensor) -> Tensor:
    """Return `left @ right.T` in a recycled buffer."""
    products = buffers.allocate_tensor(len(left), len(right), dtype=torch.float32)
    get_backend(left).apply_linear(left, right, products)
    return products


def search_exact(
    queries: Tensor, vectors: Tensor, k: int, candidate_ids: Tensor | None = None, excluded: CSR | None = None
) -> TopK:
    """Return the `k` largest inner products of each query with `vectors`.

    Args:
        queries: [queries, channels].
        vectors: [candidates, channels].
        k: Number of results for each query.
        candidate_ids: The int32 id of each row of `vectors`. Default: the row's index.
        excluded: For each query, the sorted ids that it must not retrieve.
    """
    top_k = TopK.create_empty(len(queries), k)
    if not len(queries) or not len(vectors):
        return top_k
    if candidate_ids is None:
        candidate_ids = torch.arange(len(vectors), dtype=torch.int32)
    if excluded is None:
        excluded = create_empty_exclusions(len(queries))
    scan_candidates(queries, torch.arange(len(queries), dtype=torch.int32), vectors, candidate_ids, excluded, top_k)
    return top_k
