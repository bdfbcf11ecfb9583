"""Recommendation lists from methods that need no training, to measure a model against."""

import torch
from torch import Tensor

from graphsage.graph.edge_set import build_edge_set
from graphsage.kernels import CSR, get_backend
from graphsage.nn.chunking import FLOAT32_BYTES
from graphsage.nn.linear_operator import SparseOperator, apply_and_concat
from graphsage.retrieval.flat_index import TopK
from graphsage.runtime.memory import split_into_chunks
from graphsage.tasks.link.context import LinkContext
from graphsage.tasks.link.positives import list_excluded_pairs
from graphsage.tasks.link.ranker import Ranker

_MIN_CHUNK_QUERIES = 8  # One vector register.
_MAX_CHUNK_QUERIES = 64  # Their columns stay in cache.


def find_popular_targets(
    context: LinkContext, queries: Tensor, pool: Tensor, k: int, time: Tensor | None, excluded_edges: CSR | None
) -> TopK:
    """Rank by in-degree, as a search among positive one-dimensional embeddings, whose order no query changes."""
    nodes = torch.arange(context.graph.num_nodes, dtype=torch.int32)
    counts = context.count_incoming_edges(nodes, None if time is None else time.expand(len(nodes)))
    ranker = Ranker(context, counts[:, None] + 1, None)
    return ranker.find_top_k(queries, pool, k, excluded_edges=excluded_edges, exact=True)


def find_item_neighbors(histories: CSR, queries: Tensor, pool: Tensor, k: int, excluded_edges: CSR | None) -> TopK:
    """Rank targets by the sum of their cosines with the targets in each query's history, over their sources."""
    num_nodes = histories.num_rows
    scales = histories.indices.bincount(minlength=num_nodes).clamp(min=1).rsqrt()
    normalized = SparseOperator(histories, scales.index_select(0, histories.indices))
    rows, excluded_nodes = list_excluded_pairs(queries, excluded_edges)
    excluded = build_edge_set(rows, excluded_nodes, len(queries), symmetric=False)
    top_k = TopK.create_empty(len(queries), k)
    query_rows = torch.arange(len(queries), dtype=torch.int32)
    for chunk in split_into_chunks(len(queries), FLOAT32_BYTES * num_nodes, min_rows=_MIN_CHUNK_QUERIES):
        for chunk_rows in query_rows[chunk].split(_MAX_CHUNK_QUERIES):
            columns, history_nodes = list_excluded_pairs(queries[chunk_rows], histories)
            indicators = torch.zeros(num_nodes, len(chunk_rows))
            indicators[history_nodes, columns] = 1
            overlaps = apply_and_concat([normalized], indicators, torch.float32)
            scores = apply_and_concat([normalized.transposed], overlaps, torch.float32).index_select(0, pool)
            get_backend(scores).update_top_k(scores.T.contiguous(), chunk_rows, pool, excluded, *top_k)
    return top_k
