"""`left.T @ right` for two matrices with many rows, as in a weight gradient. MKL is slower at this on AMD CPUs."""

import numpy as np
import torch
from torch import Tensor

from graphsage.kernels import buffers, cpu_features, matmul
from graphsage.kernels.cpu.codegen import LANES
from graphsage.kernels.cpu.gemm_microkernel import (
    MULTIPLY_ADDS_PER_WORK_UNIT,
    TILE_ROWS,
    WIDE_PANEL_WIDTH,
    multiply_wide_tile,
)
from graphsage.kernels.cpu.jit import ParallelKernel
from graphsage.kernels.cpu.partition import partition_range, round_up
from graphsage.kernels.cpu.simd import load_lanes, load_vector, prefetch_line, store_vector
from graphsage.kernels.cpu.threading import choose_thread_count

_BLOCK_ROWS = 96
_LOOKAHEAD_ROWS = 8
_MIN_ROWS = 1024
_MAX_RESULT_ELEMENTS = 1 << 17  # Each thread has its own copy of the result, which must stay in the cache.


def multiply_transposed(left: Tensor, right: Tensor) -> Tensor:
    num_rows, out_height = left.shape
    out_width = right.shape[1]
    if num_rows < _MIN_ROWS or (left.dtype == torch.bfloat16 and cpu_features.has_amx()):
        return matmul.multiply_transposed(left, right)

    chunk_width = _MAX_RESULT_ELEMENTS // max(out_height, 1) // WIDE_PANEL_WIDTH * WIDE_PANEL_WIDTH
    if 0 < chunk_width < out_width:
        return torch.cat([multiply_transposed(left, chunk).float() for chunk in right.split(chunk_width, dim=1)], dim=1)
    is_mostly_padding = 2 * out_width < WIDE_PANEL_WIDTH
    if is_mostly_padding or out_height * out_width > _MAX_RESULT_ELEMENTS:
        return matmul.multiply_transposed(left, right)

    num_threads = choose_thread_count(num_rows * out_height * out_width // MULTIPLY_ADDS_PER_WORK_UNIT)
    padded_width = round_up(out_width, WIDE_PANEL_WIDTH)
    left_stride = round_up(out_height + TILE_ROWS + 1, LANES)
    workspace_size = _BLOCK_ROWS * (left_stride + padded_width) + TILE_ROWS * WIDE_PANEL_WIDTH
    workspace = buffers.allocate_array(num_threads, workspace_size)
    thread_sums = torch.zeros(num_threads, out_height + TILE_ROWS, padded_width, dtype=torch.float32)
    _multiply_transposed_kernel(
        num_threads,
        buffers.ensure_contiguous_rows(left),
        buffers.ensure_contiguous_rows(right),
        left_stride,
        thread_sums,
        workspace,
    )
    return thread_sums.sum(0)[:out_height, :out_width].contiguous()


@ParallelKernel
def _multiply_transposed_kernel(
    thread_id: int,
    num_threads: int,
    left: np.ndarray,
    right: np.ndarray,
    left_stride: int,
    thread_sums: np.ndarray,
    workspace: np.ndarray,
) -> None:
    """Add the product of a thread's rows to `thread_sums[thread_id]`.

    A thread's workspace row holds a block of `left`, the same rows of `right` in panels, and one tile of results.
    """
    num_rows, out_height = left.shape
    out_width = right.shape[1]
    sums = thread_sums[thread_id]
    padded_width = sums.shape[1]
    right_offset = _BLOCK_ROWS * left_stride
    result_offset = right_offset + _BLOCK_ROWS * padded_width
    row_start, row_stop = partition_range(num_rows, thread_id, num_threads)
    for block_row in range(row_start, row_stop, _BLOCK_ROWS):
        depth = min(_BLOCK_ROWS, row_stop - block_row)
        for row in range(depth):
            for column in range(0, left_stride, LANES):
                prefetch_line(left, block_row + row + _LOOKAHEAD_ROWS, column)
                values = load_lanes(left, block_row + row, column, out_height - column)
                store_vector(workspace, thread_id, row * left_stride + column, values)
            for column in range(0, padded_width, LANES):
                prefetch_line(right, block_row + row + _LOOKAHEAD_ROWS, column)
                panel_row = column // WIDE_PANEL_WIDTH * _BLOCK_ROWS + row
                offset = right_offset + panel_row * WIDE_PANEL_WIDTH + column % WIDE_PANEL_WIDTH
                values = load_lanes(right, block_row + row, column, out_width - column)
                store_vector(workspace, thread_id, offset, values)

        for panel_column in range(0, padded_width, WIDE_PANEL_WIDTH):
            panel_offset = right_offset + panel_column * _BLOCK_ROWS
            for tile_row in range(0, out_height, TILE_ROWS):
                # A row stride of 1 reads the block of `left` transposed.
                multiply_wide_tile(workspace, thread_id, tile_row, 1, left_stride, panel_offset, depth, result_offset)
                for row in range(TILE_ROWS):
                    for column in range(0, WIDE_PANEL_WIDTH, LANES):
                        values = load_vector(workspace, thread_id, result_offset + row * WIDE_PANEL_WIDTH + column)
                        values = values + load_vector(sums, tile_row + row, panel_column + column)
                        store_vector(sums, tile_row + row, panel_column + column, values)
