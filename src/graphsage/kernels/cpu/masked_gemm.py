"""The gradients of a dense layer, skipping the outputs that ReLU and dropout set to zero.

With dropout 0.5, three quarters of the incoming gradient are masked. Both products visit only the kept values, with
one panel of 64 rows of the dense operand at a time, which stays in the L1 cache.
"""

import numpy as np
import torch
from torch import Tensor

from graphsage.kernels import buffers
from graphsage.kernels.backend import MASK_ROWS
from graphsage.kernels.cpu.codegen import LANES
from graphsage.kernels.cpu.gemm_microkernel import MULTIPLY_ADDS_PER_WORK_UNIT
from graphsage.kernels.cpu.jit import Kernel, ParallelKernel, compile_inline
from graphsage.kernels.cpu.partition import count_tiles, partition_range
from graphsage.kernels.cpu.simd import fill_vector, get_lane_indices, load_lanes, prefetch_line, store_vector
from graphsage.kernels.cpu.spmm_microkernel import L1_TILE_WIDTH, choose_tile_width, sum_masked_rows
from graphsage.kernels.cpu.threading import choose_thread_count
from graphsage.kernels.results import LinearGrads

_PANEL_ROWS = 2 * MASK_ROWS  # Two mask words form the 64-bit mask of the microkernel.
_BLOCK_ROWS = 4 * _PANEL_ROWS  # So four output rows share the prefetching of each row of the next panel.
_BF16_CHUNK_ROWS = 2048


def compute_masked_weight_grad(grad: Tensor, mask: Tensor, scale: float, x: Tensor) -> LinearGrads:
    """Return the fp32 parameter gradients of an `apply_linear` whose activation produced `mask` and used `scale`."""
    num_threads = choose_thread_count(grad.numel() * x.shape[1] // MULTIPLY_ADDS_PER_WORK_UNIT)
    thread_weight_grads = torch.zeros(num_threads, grad.shape[1], x.shape[1], dtype=torch.float32)
    thread_bias_grads = _multiply_masked(num_threads, grad.T, mask, scale, x, thread_weight_grads)
    return LinearGrads(thread_weight_grads.sum(0), thread_bias_grads.sum(0))


def compute_masked_input_grad(grad: Tensor, mask: Tensor, scale: float, weight: Tensor) -> Tensor:
    """Return the gradient of `x` in an `apply_linear` whose activation produced `mask` and used `scale`."""
    transposed_mask = torch.empty(count_tiles(grad.shape[1], MASK_ROWS), mask.shape[0] * MASK_ROWS, dtype=torch.int32)
    _transpose_mask_kernel(mask, transposed_mask)
    num_rows = len(grad)
    width = weight.shape[1]
    out = buffers.allocate_tensor(num_rows, width, dtype=grad.dtype)
    # Sums accumulate in fp32, so a bf16 result is computed in chunks and converted.
    if out.dtype == torch.float32:
        accumulator = out
    else:
        accumulator = buffers.allocate_tensor(min(num_rows, _BF16_CHUNK_ROWS), width, dtype=torch.float32)
    chunk_size = max(len(accumulator), 1)
    for start in range(0, num_rows, chunk_size):
        rows = slice(start, start + chunk_size)
        grad_chunk = grad[rows]
        sums = accumulator[: len(grad_chunk)]
        num_threads = choose_thread_count(grad_chunk.numel() * width // MULTIPLY_ADDS_PER_WORK_UNIT)
        _multiply_masked(num_threads, grad_chunk, transposed_mask[:, rows], scale, weight, sums[None])
        if accumulator is not out:
            out[rows] = sums
    return out


def _multiply_masked(num_threads: int, left: Tensor, mask: Tensor, scale: float, right: Tensor, outs: Tensor) -> Tensor:
    """Compute `outs.sum(0) = scale * left @ right`, where `mask` selects the values of `left.T` that count.

    If `outs` has one matrix for each thread, the threads divide the inner dimension. If it has one, they divide its
    rows. The result has the shape `outs.shape[:2]`, and holds the matching row sums of the masked, scaled `left`.
    """
    row_sums = torch.zeros(outs.shape[:2], dtype=torch.float32)
    thread_panels = torch.empty(num_threads, _PANEL_ROWS, L1_TILE_WIDTH, dtype=torch.float32)
    _multiply_masked_kernel(num_threads, left, left.T, mask, scale, right, outs, row_sums, thread_panels)
    return row_sums


@ParallelKernel
def _multiply_masked_kernel(
    thread_id: int,
    num_threads: int,
    left: np.ndarray,
    left_transposed: np.ndarray,
    mask: np.ndarray,
    scale: float,
    right: np.ndarray,
    outs: np.ndarray,
    row_sums: np.ndarray,
    thread_panels: np.ndarray,
) -> None:
    depth, width = right.shape
    panel_count = count_tiles(depth, _PANEL_ROWS)
    divides_depth = len(outs) == num_threads
    if divides_depth:
        panel_start, panel_stop = partition_range(panel_count, thread_id, num_threads)
        row_start = 0
        row_stop = len(left)
        out_index = thread_id
    else:
        panel_start = 0
        panel_stop = panel_count
        row_start, row_stop = partition_range(len(left), thread_id, num_threads)
        out_index = 0
    out = outs[out_index]
    panel = thread_panels[thread_id]
    tile_width = choose_tile_width(width, L1_TILE_WIDTH)

    for block_start in range(row_start, row_stop, _BLOCK_ROWS):
        block_stop = min(block_start + _BLOCK_ROWS, row_stop)
        for panel_index in range(panel_start, panel_stop):
            panel_row = panel_index * _PANEL_ROWS
            accumulate = panel_index > panel_start
            has_upper_word = 2 * panel_index + 1 < len(mask)
            factors = left[:, panel_row:]
            for column in range(0, width, tile_width):
                column_count = min(tile_width, width - column)
                _pack_panel(right, panel_row, column, column_count, panel)
                prefetches_left = column == 0 and divides_depth
                for row in range(np.uint64(block_start), np.uint64(block_stop)):
                    # Each output row prefetches a quarter of one row of the next panel, in both operands.
                    future_row = panel_row + _PANEL_ROWS + ((np.int64(row) - block_start) >> 2)
                    quarter = np.int64(row) & 3
                    for line in range(2):
                        prefetch_line(right, future_row, column + (quarter * 2 + line) * LANES)
                    if prefetches_left:
                        for line in range(4):
                            prefetch_line(left_transposed, future_row, block_start + (quarter * 4 + line) * LANES)

                    bitmask = np.int64(np.uint32(mask[2 * panel_index, row]))
                    if has_upper_word:
                        bitmask |= np.int64(mask[2 * panel_index + 1, row]) << MASK_ROWS
                    kept_rows = (bitmask, factors[row])
                    total = sum_masked_rows((out, row, column), (panel, 0), kept_rows, column_count, scale, accumulate)
                    if column == 0:
                        row_sums[out_index, row] += total * scale


@compile_inline
def _pack_panel(source: np.ndarray, first_row: int, first_column: int, column_count: int, panel: np.ndarray) -> None:
    """Copy up to `_PANEL_ROWS` rows by `column_count` columns of `source` to `panel`, as fp32."""
    num_rows, width = source.shape
    for row in range(min(_PANEL_ROWS, num_rows - first_row)):
        for column in range(0, column_count, LANES):
            values = load_lanes(source, first_row + row, first_column + column, width - first_column - column)
            store_vector(panel, row, column, values)


@Kernel
def _transpose_mask_kernel(mask: np.ndarray, transposed: np.ndarray) -> None:
    """Compute the mask of the transposed matrix, one square of `MASK_ROWS` by `MASK_ROWS` bits at a time."""
    for row_word in range(len(mask)):
        for column_word in range(len(transposed)):
            first_column = column_word * MASK_ROWS
            for first_bit in range(0, MASK_ROWS, LANES):
                row_bits = get_lane_indices() + first_bit
                words = fill_vector(0)
                for column_bit in range(min(MASK_ROWS, mask.shape[1] - first_column)):
                    bits = (fill_vector(mask[row_word, first_column + column_bit]) >> row_bits) & 1
                    words = words | (bits << column_bit)
                store_vector(transposed, column_word, row_word * MASK_ROWS + first_bit, words)
