"""Binary search within the sorted rows of a matrix."""

import numpy as np
import torch
from torch import Tensor

from graphsage.kernels.cpu.jit import ParallelKernel, compile_inline
from graphsage.kernels.cpu.partition import partition_range, partition_rows
from graphsage.kernels.cpu.threading import choose_thread_count
from graphsage.kernels.csr import CSR

_INTERLEAVED_QUERIES = 32
# In element operations. The searches of `mask_absent_edges` are cheaper, because consecutive ones share a row.
_WORK_PER_QUERY = 32
_WORK_PER_EDGE = 4


@compile_inline
def find_lower_bound(values: np.ndarray, low: int, high: int, bound: float) -> int:
    """Return the first index in `range(low, high)` with `values[index] >= bound`, or `high`."""
    while low < high:
        middle = (low + high) >> 1
        is_below = values[middle] < bound
        low = middle + 1 if is_below else low
        high = high if is_below else middle
    return low


def search_rows(matrix: CSR, values: Tensor, rows: Tensor, bounds: Tensor) -> Tensor:
    edge_ids, range_sizes = torch.empty(2, len(rows), dtype=torch.int64)
    num_threads = choose_thread_count(_WORK_PER_QUERY * len(rows))
    _search_rows_kernel(num_threads, matrix.indptr, values, rows, bounds, edge_ids, range_sizes)
    return edge_ids


@ParallelKernel
def _search_rows_kernel(
    thread_id: int,
    num_threads: int,
    indptr: np.ndarray,
    values: np.ndarray,
    rows: np.ndarray,
    bounds: np.ndarray,
    edge_ids: np.ndarray,
    range_sizes: np.ndarray,
) -> None:
    """Advance a batch of searches in lockstep, so that their cache misses overlap."""
    query_start, query_stop = partition_range(len(rows), thread_id, num_threads)
    for batch_start in range(query_start, query_stop, _INTERLEAVED_QUERIES):
        batch_stop = min(batch_start + _INTERLEAVED_QUERIES, query_stop)
        max_size = 0
        for query in range(batch_start, batch_stop):
            edge_ids[query] = indptr[rows[query]]
            range_sizes[query] = indptr[rows[query] + 1] - edge_ids[query]
            max_size = max(max_size, range_sizes[query])
        while max_size:
            for query in range(np.uint64(batch_start), np.uint64(batch_stop)):
                size = range_sizes[query]
                half = size >> 1
                value = values[np.uint64(min(edge_ids[query] + half, len(values) - 1))]
                # A multiplication, because a branch here would be mispredicted half of the time.
                edge_ids[query] += (size - half) * np.int64(value < bounds[query])
                range_sizes[query] = half
            max_size >>= 1


def mask_absent_edges(edge_set: CSR, matrix: CSR) -> Tensor:
    out = torch.empty(matrix.nnz, dtype=torch.bool)
    num_threads = choose_thread_count(_WORK_PER_EDGE * matrix.nnz)
    _mask_absent_edges_kernel(num_threads, edge_set.indptr, edge_set.indices, matrix.indptr, matrix.indices, out)
    return out


@ParallelKernel
def _mask_absent_edges_kernel(
    thread_id: int,
    num_threads: int,
    set_indptr: np.ndarray,
    set_indices: np.ndarray,
    indptr: np.ndarray,
    indices: np.ndarray,
    out: np.ndarray,
) -> None:
    row_start, row_stop = partition_rows(indptr, thread_id, num_threads)
    for row in range(row_start, row_stop):
        set_start = set_indptr[row]
        set_stop = set_indptr[row + 1]
        for edge in range(indptr[row], indptr[row + 1]):
            match = find_lower_bound(set_indices, set_start, set_stop, indices[edge])
            out[edge] = match == set_stop or set_indices[match] != indices[edge]
