"""The product of two sparse matrices by Gustavson's algorithm, which merges the repeated columns of each row."""

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from graphsage.kernels import buffers
from graphsage.kernels.cpu.codegen import LANES
from graphsage.kernels.cpu.jit import ParallelKernel, to_factor_matrix
from graphsage.kernels.cpu.partition import partition_rows
from graphsage.kernels.cpu.simd import prefetch_line
from graphsage.kernels.cpu.threading import choose_thread_count
from graphsage.kernels.csr import CSR
from graphsage.kernels.results import SparseMatrix

_LOOKAHEAD_EDGES = 8
_WORK_PER_PRODUCT = 4  # In element operations.


def multiply_sparse(left: CSR, left_values: Tensor | None, right: CSR, right_values: Tensor | None) -> SparseMatrix:
    product_counts = right.degrees.index_select(0, left.indices)
    unmerged_indptr = functional.pad(product_counts.cumsum(0), (1, 0))[left.indptr]
    max_nnz = int(unmerged_indptr[-1])
    num_threads = choose_thread_count(_WORK_PER_PRODUCT * max_nnz)
    out_degrees = torch.zeros(left.num_rows + 1, dtype=torch.int64)
    out_indices = buffers.allocate_tensor(max_nnz, dtype=torch.int32)
    out_values = buffers.allocate_tensor(max_nnz, dtype=torch.float32)
    thread_last_edges = torch.full((num_threads, right.num_columns), -1)
    thread_ranges = torch.empty(num_threads, 2, dtype=torch.int64)
    _multiply_sparse_kernel(
        num_threads,
        left.indptr,
        left.indices,
        to_factor_matrix(left_values),
        right.indptr,
        right.indices[None],
        to_factor_matrix(right_values),
        unmerged_indptr,
        thread_last_edges,
        out_indices,
        out_values,
        out_degrees,
        thread_ranges,
    )
    written_ranges = thread_ranges.tolist()
    indices = torch.cat([out_indices[start:stop] for start, stop in written_ranges])
    values = torch.cat([out_values[start:stop] for start, stop in written_ranges])
    return SparseMatrix(CSR(out_degrees.cumsum(0), indices, right.num_columns), values)


@ParallelKernel
def _multiply_sparse_kernel(
    thread_id: int,
    num_threads: int,
    left_indptr: np.ndarray,
    left_indices: np.ndarray,
    left_values: np.ndarray,
    right_indptr: np.ndarray,
    right_indices: np.ndarray,
    right_values: np.ndarray,
    unmerged_indptr: np.ndarray,
    thread_last_edges: np.ndarray,
    out_indices: np.ndarray,
    out_values: np.ndarray,
    out_degrees: np.ndarray,
    thread_ranges: np.ndarray,
) -> None:
    """Write a thread's rows consecutively, and record the range that they occupy in `thread_ranges`.

    `unmerged_indptr` is where each row would start if no column repeated. `thread_last_edges` is the output edge at
    which each column was last written. `out_degrees[row + 1]` receives the length of `row`.
    """
    row_start, row_stop = partition_rows(unmerged_indptr, thread_id, num_threads)
    last_edges = thread_last_edges[thread_id]
    out_stop = unmerged_indptr[row_start]
    for row in range(row_start, row_stop):
        out_start = out_stop
        for left_edge in range(left_indptr[row], left_indptr[row + 1]):
            # The offsets of a right row are fetched twice as far ahead as its edges, whose address depends on them.
            last_left_edge = len(left_indices) - 1
            prefetch_line(right_indptr, left_indices[min(left_edge + 2 * _LOOKAHEAD_EDGES, last_left_edge)], 0)
            future_edge = right_indptr[left_indices[min(left_edge + _LOOKAHEAD_EDGES, last_left_edge)]]
            for offset in (0, LANES):
                prefetch_line(right_indices, 0, future_edge + offset)
                prefetch_line(right_values, future_edge, offset)

            left_value = left_values[left_edge, 0]
            right_row = left_indices[left_edge]
            for right_edge in range(np.uint64(right_indptr[right_row]), np.uint64(right_indptr[right_row + 1])):
                # Branch-free, because `is_new` is unpredictable.
                column = right_indices[0, right_edge]
                is_new = last_edges[np.uint64(column)] < out_start
                out_edge = np.uint64(out_stop if is_new else last_edges[np.uint64(column)])
                previous_value = np.float32(0) if is_new else out_values[out_edge]
                out_values[out_edge] = previous_value + left_value * right_values[right_edge, 0]
                out_indices[out_edge] = column
                last_edges[np.uint64(column)] = out_edge
                out_stop += int(is_new)
        out_degrees[row + 1] = out_stop - out_start
    thread_ranges[thread_id, 0] = unmerged_indptr[row_start]
    thread_ranges[thread_id, 1] = out_stop
