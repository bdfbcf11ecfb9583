"""Products of a sparse and a dense matrix. Source rows are summed in place, with no copy for each edge."""

import numpy as np
import torch
from torch import Tensor

from graphsage.kernels import buffers
from graphsage.kernels.cpu.codegen import LANES
from graphsage.kernels.cpu.jit import ParallelKernel, compile_inline, to_factor_matrix
from graphsage.kernels.cpu.partition import partition_range, partition_rows, round_up
from graphsage.kernels.cpu.simd import (
    Vector,
    fill_vector,
    load_lanes,
    load_vector,
    multiply_add,
    prefetch_line,
    store_lanes,
    store_vector,
)
from graphsage.kernels.cpu.spmm_microkernel import MAX_TILE_WIDTH, choose_tile_width, sum_indexed_rows
from graphsage.kernels.cpu.threading import choose_thread_count
from graphsage.kernels.csr import CSR

# `gather_sum` prefetches about `_LOOKAHEAD_BYTES` ahead, unless the source fits in the cache.
_MAX_CACHED_BYTES = 8 << 20
_LOOKAHEAD_BYTES = 24 << 10
_MIN_LOOKAHEAD_EDGES = 16
_MAX_LOOKAHEAD_EDGES = 128

# Data that other cores have just written arrives much faster in sequential than in random order. So a thread first
# prefetches the entire source, if that is small and the thread reads each of its rows many times.
_MAX_WARMUP_ELEMENTS = 1 << 20
_MIN_WARMUP_READS_PER_ROW = 8

_SCATTER_TILE_WIDTH = 4 * LANES
_SCATTER_LOOKAHEAD_EDGES = 32
_SCATTER_LOOKAHEAD_ROWS = 2
# Each thread of `scatter_sum` has its own copy of the output, and needs this many edges per row to amortize it.
_MIN_EDGES_PER_OUTPUT_ROW = 4


def gather_sum(
    matrix: CSR,
    x: Tensor,
    out: Tensor,
    *,
    weights: Tensor | None = None,
    row_scales: Tensor | None = None,
    accumulate: bool = False,
) -> None:
    num_rows, width = out.shape
    _gather_sum_kernel(
        choose_thread_count((matrix.nnz + num_rows) * max(width, LANES)),
        matrix.indptr,
        matrix.indices,
        to_factor_matrix(weights),
        to_factor_matrix(row_scales),
        x,
        out,
        accumulate,
        _choose_lookahead(x),
    )


def _choose_lookahead(x: Tensor) -> int:
    """Return the prefetch distance in edges. Narrow rows are summed so fast that their fetch must start earlier."""
    if x.nbytes <= _MAX_CACHED_BYTES:
        return _MIN_LOOKAHEAD_EDGES
    row_bytes = x.shape[1] * x.element_size()
    return min(max(_LOOKAHEAD_BYTES // row_bytes, _MIN_LOOKAHEAD_EDGES), _MAX_LOOKAHEAD_EDGES)


@ParallelKernel
def _gather_sum_kernel(
    thread_id: int,
    num_threads: int,
    indptr: np.ndarray,
    indices: np.ndarray,
    weights: np.ndarray,
    row_scales: np.ndarray,
    x: np.ndarray,
    out: np.ndarray,
    accumulate: bool,
    lookahead: int,
) -> None:
    row_start, row_stop = partition_rows(indptr, thread_id, num_threads)
    width = out.shape[1]
    tile_width = choose_tile_width(width, MAX_TILE_WIDTH)

    edge_count = indptr[row_stop] - indptr[row_start]
    if num_threads > 1 and x.size <= _MAX_WARMUP_ELEMENTS and edge_count > _MIN_WARMUP_READS_PER_ROW * len(x):
        for row in range(len(x)):
            for column in range(0, width, LANES):
                prefetch_line(x, row, column)

    for row in range(row_start, row_stop):
        edge_start = indptr[row]
        edge_stop = indptr[row + 1]
        if accumulate and edge_start == edge_stop:
            continue
        column = 0
        while column < width:  # A `range` with a variable step would cost a division for each row.
            edges = (indices, weights, edge_start, edge_stop, lookahead)
            column_count = min(tile_width, width - column)
            sum_indexed_rows((out, row, column), (x, column), edges, column_count, row_scales[row, 0], accumulate)
            column += tile_width


def scatter_sum(
    matrix: CSR, x: Tensor, out: Tensor, *, weights: Tensor | None = None, row_scales: Tensor | None = None
) -> None:
    num_rows, width = out.shape
    max_threads = matrix.nnz // (_MIN_EDGES_PER_OUTPUT_ROW * num_rows + 1) + 1
    num_threads = min(choose_thread_count(matrix.nnz * width), max_threads)
    # Without the extra vector, the rows would map to only a few sets of the cache.
    padded_width = round_up(width, _SCATTER_TILE_WIDTH) + LANES
    thread_sums = buffers.allocate_tensor(num_threads, num_rows, padded_width, dtype=torch.float32)
    _scatter_sum_kernel(
        num_threads,
        matrix.indptr,
        matrix.indices,
        to_factor_matrix(weights),
        to_factor_matrix(row_scales),
        x,
        thread_sums,
    )
    for sums in thread_sums:
        out += sums[:, :width]


@compile_inline
def _add_scaled(sums: np.ndarray, row: int, column: int, values: Vector, factor: Vector) -> None:
    store_vector(sums, row, column, multiply_add(values, factor, load_vector(sums, row, column)))


@ParallelKernel
def _scatter_sum_kernel(
    thread_id: int,
    num_threads: int,
    indptr: np.ndarray,
    indices: np.ndarray,
    weights: np.ndarray,
    row_scales: np.ndarray,
    x: np.ndarray,
    thread_sums: np.ndarray,
) -> None:
    """Hold four vectors of a row of `x` in registers, and add them to the output row of each of its edges."""
    row_start, row_stop = partition_rows(indptr, thread_id, num_threads)
    sums = thread_sums[thread_id]
    width = x.shape[1]
    for row in range(len(sums)):
        for column in range(0, sums.shape[1], LANES):
            store_vector(sums, row, column, fill_vector(0.0))

    for row in range(row_start, row_stop):
        for tile_start in range(0, width, _SCATTER_TILE_WIDTH):
            for column in range(tile_start, tile_start + _SCATTER_TILE_WIDTH, LANES):
                prefetch_line(x, row + _SCATTER_LOOKAHEAD_ROWS, column)
            remaining = width - tile_start
            scale = row_scales[row, 0]
            values_0 = load_lanes(x, row, tile_start, remaining)
            values_1 = load_lanes(x, row, tile_start + LANES, remaining - LANES)
            values_2 = load_lanes(x, row, tile_start + 2 * LANES, remaining - 2 * LANES)
            values_3 = load_lanes(x, row, tile_start + 3 * LANES, remaining - 3 * LANES)
            for edge in range(np.uint64(indptr[row]), np.uint64(indptr[row + 1])):
                out_row = indices[edge]
                factor = fill_vector(weights[edge, 0] * scale)
                future_edge = min(int(np.int64(edge)) + _SCATTER_LOOKAHEAD_EDGES, len(indices) - 1)
                future_row = indices[np.uint64(future_edge)]
                for column in range(tile_start, tile_start + _SCATTER_TILE_WIDTH, LANES):
                    prefetch_line(sums, future_row, column)
                _add_scaled(sums, out_row, tile_start, values_0, factor)
                _add_scaled(sums, out_row, tile_start + LANES, values_1, factor)
                _add_scaled(sums, out_row, tile_start + 2 * LANES, values_2, factor)
                _add_scaled(sums, out_row, tile_start + 3 * LANES, values_3, factor)


def scatter_rows(x: Tensor, rows: Tensor, out: Tensor) -> None:
    _scatter_rows_kernel(choose_thread_count(x.numel()), x, rows, out)


@ParallelKernel
def _scatter_rows_kernel(thread_id: int, num_threads: int, x: np.ndarray, rows: np.ndarray, out: np.ndarray) -> None:
    start, stop = partition_range(len(rows), thread_id, num_threads)
    width = x.shape[1]
    for index in range(start, stop):
        for column in range(0, width, LANES):
            prefetch_line(out, rows[min(index + _SCATTER_LOOKAHEAD_ROWS, stop - 1)], column)
            store_lanes(out, rows[index], column, width - column, load_lanes(x, index, column, width - column))
