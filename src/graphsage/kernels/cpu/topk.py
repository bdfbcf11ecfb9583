"""A running top k of each row's scores."""

import numpy as np
from torch import Tensor

from graphsage.kernels.cpu.codegen import LANES
from graphsage.kernels.cpu.jit import ParallelKernel, compile_inline
from graphsage.kernels.cpu.partition import partition_range
from graphsage.kernels.cpu.search import find_lower_bound
from graphsage.kernels.cpu.simd import is_any_lane_set, load_lanes, load_vector, store_vector
from graphsage.kernels.cpu.threading import choose_thread_count
from graphsage.kernels.csr import CSR

_SCORES_PER_WORK_UNIT = 4  # Most scores are rejected a vector at a time.


def update_top_k(
    scores: Tensor, rows: Tensor, candidate_ids: Tensor, excluded: CSR, top_scores: Tensor, top_ids: Tensor
) -> None:
    num_threads = choose_thread_count(scores.numel() // _SCORES_PER_WORK_UNIT)
    _update_top_k_kernel(
        num_threads, scores, rows, candidate_ids, excluded.indptr, excluded.indices, top_scores, top_ids
    )


@ParallelKernel
def _update_top_k_kernel(
    thread_id: int,
    num_threads: int,
    scores: np.ndarray,
    rows: np.ndarray,
    candidate_ids: np.ndarray,
    excluded_indptr: np.ndarray,
    excluded_ids: np.ndarray,
    top_scores: np.ndarray,
    top_ids: np.ndarray,
) -> None:
    query_start, query_stop = partition_range(len(scores), thread_id, num_threads)
    width = scores.shape[1]
    last_rank = top_scores.shape[1] - 1
    for query in range(query_start, query_stop):
        row = rows[query]
        threshold = top_scores[row, last_rank]
        for vector_start in range(0, width, LANES):
            if not is_any_lane_set(load_lanes(scores, query, vector_start, width - vector_start) > threshold):
                continue
            for column in range(vector_start, min(vector_start + LANES, width)):
                score = scores[query, column]
                if not score > threshold:  # This form also rejects NaN.
                    continue
                candidate_id = candidate_ids[column]
                excluded_stop = excluded_indptr[row + 1]
                match = find_lower_bound(excluded_ids, excluded_indptr[row], excluded_stop, candidate_id)
                if match < excluded_stop and excluded_ids[match] == candidate_id:
                    continue
                _insert_candidate(top_scores, top_ids, row, score, candidate_id)
                threshold = top_scores[row, last_rank]


@compile_inline
def _insert_candidate(top_scores: np.ndarray, top_ids: np.ndarray, row: int, score: float, candidate_id: int) -> None:
    """Insert into a descending row and drop its last element. Lower scores are shifted a vector at a time."""
    rank = top_scores.shape[1] - 1
    while rank >= LANES and score > top_scores[row, rank - LANES]:
        rank -= LANES
        store_vector(top_scores, row, rank + 1, load_vector(top_scores, row, rank))
        store_vector(top_ids, row, rank + 1, load_vector(top_ids, row, rank))
    while rank > 0 and score > top_scores[row, rank - 1]:
        top_scores[row, rank] = top_scores[row, rank - 1]
        top_ids[row, rank] = top_ids[row, rank - 1]
        rank -= 1
    top_scores[row, rank] = score
    top_ids[row, rank] = candidate_id
