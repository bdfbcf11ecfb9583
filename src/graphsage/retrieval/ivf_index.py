"""Top-k search that uses an inverted file (IVF) when an exact scan would be slow.

Candidates are clustered into inverted lists, and a query probes the `nprobe` lists with the nearest centroids. Each
list is scored against all its queries in one matrix product, many times faster than scanning one query at a time.
"""

import logging
import math
from functools import cached_property
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional

from graphsage.kernels import CSR, get_backend, select_rows
from graphsage.nn import chunking
from graphsage.retrieval.flat_index import TopK, create_empty_exclusions, scan_candidates, search_exact
from graphsage.runtime.memory import get_memory_budget

logger = logging.getLogger(__name__)

MAX_EXACT_MULTIPLICATIONS = 4e11  # About five seconds.
MIN_INDEXED_CANDIDATES = 50_000
CALIBRATION_QUERIES = 1024  # The sample of queries from which `nprobe` is chosen.
_TARGET_RECALL = 0.97
# Clustering costs about sqrt(candidates) searches, times this factor. Fewer queries would not repay it.
_MIN_QUERIES_PER_SQRT_CANDIDATES = 20

_KMEANS_ITERATIONS = 6
_KMEANS_SAMPLES_PER_LIST = 48
_CENTROID_MOMENTUM = 1e-3  # A centroid with no members keeps its direction.

_MAX_PROBES_PER_CHUNK = 20_000_000  # (query, list) pairs that are materialized at a time.
_BYTES_PER_PROBE = 200
_CENTROID_QUERY_CHUNK = 1024
_PRIORITY_PROBES = 2


class InvertedLists(NamedTuple):
    """Candidates grouped by their nearest centroid. List `i` holds the rows `offsets[i]:offsets[i + 1]`."""

    centroids: Tensor
    offsets: list[int]
    vectors: Tensor
    candidate_ids: Tensor


class IVFIndex:
    """Inner product search over unit vectors. It is exact unless the candidates and the queries are both many.

    Args:
        vectors: [candidates, channels], with rows of unit length.
        candidate_ids: The int32 id of each row.
        num_queries: The total number of queries over all calls of `search`.
        exact: Whether to scan all candidates regardless of the cost.
    """

    def __init__(self, vectors: Tensor, candidate_ids: Tensor, *, num_queries: int, exact: bool = False) -> None:
        self._vectors = vectors
        self._candidate_ids = candidate_ids
        self._nprobe: int | None = None
        self.is_approximate = (
            not exact
            and len(candidate_ids) >= MIN_INDEXED_CANDIDATES
            and num_queries * vectors.numel() > MAX_EXACT_MULTIPLICATIONS
            and num_queries > _MIN_QUERIES_PER_SQRT_CANDIDATES * math.sqrt(len(candidate_ids))
        )

    def search(self, queries: Tensor, k: int, excluded: CSR | None = None) -> TopK:
        """Return the `k` largest inner products of each query. The first call chooses `nprobe` for all later ones.

        Args:
            queries: [queries, channels].
            k: Number of results for each query.
            excluded: For each query, the sorted ids that it must not retrieve.
        """
        if excluded is None:
            excluded = create_empty_exclusions(len(queries))
        if not self.is_approximate:
            return search_exact(queries, self._vectors, k, self._candidate_ids, excluded)
        if self._nprobe is None:
            self._nprobe = self._choose_nprobe(queries, k, excluded)
        top_k = self._probe_lists(queries, k, excluded, self._nprobe)

        incomplete_rows = (top_k.candidate_ids[:, -1] < 0).nonzero()[:, 0]
        if len(incomplete_rows):
            exact_top_k = self._search_rows_exactly(queries, incomplete_rows, k, excluded)
            top_k.scores[incomplete_rows] = exact_top_k.scores
            top_k.candidate_ids[incomplete_rows] = exact_top_k.candidate_ids
        return top_k

    @cached_property
    def inverted_lists(self) -> InvertedLists:
        """The candidates, clustered by spherical k-means on a sample."""
        vectors = self._vectors
        num_lists = round(2 * math.sqrt(len(vectors)))
        sample = vectors[_get_fixed_permutation(len(vectors))[: num_lists * _KMEANS_SAMPLES_PER_LIST]]
        centroids = sample[:num_lists]
        for _ in range(_KMEANS_ITERATIONS):
            assignments = search_exact(sample, centroids, 1).candidate_ids[:, 0]
            centroids = functional.normalize((_CENTROID_MOMENTUM * centroids).index_add_(0, assignments, sample))
        assignments = search_exact(vectors, centroids, 1).candidate_ids[:, 0]
        offsets, order = get_backend(assignments).sort_by_key(assignments, num_lists)
        sorted_vectors = chunking.select_rows(vectors, order)
        return InvertedLists(centroids, offsets.tolist(), sorted_vectors, self._candidate_ids[order])

    def _search_rows_exactly(self, queries: Tensor, rows: Tensor, k: int, excluded: CSR) -> TopK:
        return search_exact(queries[rows], self._vectors, k, self._candidate_ids, select_rows(excluded, rows))

    def _probe_lists(self, queries: Tensor, k: int, excluded: CSR, nprobe: int) -> TopK:
        centroids = self.inverted_lists.centroids
        top_k = TopK.create_empty(len(queries), k)
        max_probes = min(_MAX_PROBES_PER_CHUNK, get_memory_budget() // _BYTES_PER_PROBE)
        for query_rows in torch.arange(len(queries), dtype=torch.int32).split(max(max_probes // nprobe, 1)):
            row_chunks = query_rows.split(_CENTROID_QUERY_CHUNK)
            nearest_lists = torch.cat([(queries[rows] @ centroids.T).topk(nprobe).indices.int() for rows in row_chunks])
            # The nearest lists are scanned first. They raise the k-th score, so most later scores are rejected early.
            for list_indices in nearest_lists.tensor_split([_PRIORITY_PROBES], dim=1):
                if list_indices.numel():
                    self._scan_lists(queries, query_rows, list_indices, excluded, top_k)
        return top_k

    def _scan_lists(
        self, queries: Tensor, query_rows: Tensor, list_indices: Tensor, excluded: CSR, top_k: TopK
    ) -> None:
        """Score each of `query_rows` against the lists in its row of `list_indices`, one list at a time."""
        lists = self.inverted_lists
        offsets, order = get_backend(list_indices).sort_by_key(list_indices.flatten(), len(lists.centroids))
        rows_by_list = query_rows[order // list_indices.shape[1]].split(offsets.diff().tolist())
        for list_index, rows in enumerate(rows_by_list):
            members = slice(lists.offsets[list_index], lists.offsets[list_index + 1])
            if len(rows) and members.stop > members.start:
                scan_candidates(queries, rows, lists.vectors[members], lists.candidate_ids[members], excluded, top_k)

    def _choose_nprobe(self, queries: Tensor, k: int, excluded: CSR) -> int:
        """Return the smallest `nprobe` that reaches the target recall on a sample of the real `queries`."""
        lists = self.inverted_lists
        rows = _get_fixed_permutation(len(queries))[:CALIBRATION_QUERIES]
        list_by_id = torch.empty(int(self._candidate_ids.max()) + 1, dtype=torch.int64)
        list_by_id[lists.candidate_ids] = torch.repeat_interleave(torch.tensor(lists.offsets).diff())

        exact_ids = self._search_rows_exactly(queries, rows, k, excluded).candidate_ids
        list_ranks = (queries[rows] @ lists.centroids.T).argsort(descending=True).argsort()
        required_ranks = list_ranks.gather(1, list_by_id[exact_ids.clamp(min=0)])[exact_ids >= 0].float()
        nprobe = 1
        if len(required_ranks):
            nprobe += int(required_ranks.quantile(_TARGET_RECALL, interpolation="higher"))
        logger.info(
            f"Searching {nprobe:,} of {len(lists.centroids):,} inverted lists, for a recall of about "
            f"{_TARGET_RECALL:.0%}; `exact` searches all."
        )
        return nprobe


def _get_fixed_permutation(count: int) -> Tensor:
    """Return the same permutation on every call, without advancing the global random state."""
    return torch.randperm(count, generator=torch.Generator().manual_seed(0))
