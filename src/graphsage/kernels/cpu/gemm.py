"""The product of a matrix with many rows and a small weight, fused with the bias, ReLU and dropout.

Fusion saves a pass over the output, and the kernel reads bf16 on CPUs that cannot multiply it. Very large weights,
and bf16 on a CPU with AMX, are left to PyTorch. `depth` is the inner dimension, and `width` that of the output.
"""

import numpy as np
import torch
from torch import Tensor

from graphsage.kernels import buffers, cpu_features, reference
from graphsage.kernels.backend import MASK_ROWS, Activation
from graphsage.kernels.cpu.activation import apply_activation, store_activated, to_bias_row
from graphsage.kernels.cpu.codegen import HAS_AVX512_BF16, LANES
from graphsage.kernels.cpu.gemm_microkernel import (
    MULTIPLY_ADDS_PER_WORK_UNIT,
    NARROW_PANEL_WIDTH,
    TILE_ROWS,
    WIDE_PANEL_WIDTH,
    multiply_narrow_bf16_tile,
    multiply_narrow_tile,
    multiply_wide_bf16_tile,
    multiply_wide_tile,
)
from graphsage.kernels.cpu.jit import ParallelKernel, compile_inline
from graphsage.kernels.cpu.partition import count_tiles, partition_range, round_up
from graphsage.kernels.cpu.simd import load_lanes, load_vector, prefetch_line, store_lanes, store_vector
from graphsage.kernels.cpu.threading import choose_thread_count

# The packed weight and a packed block of rows must stay in the cache.
_MAX_WEIGHT_ELEMENTS = 1 << 18
_MAX_DEPTH = 1024
# A greater depth is split into chunks, if those are deep enough and there are enough rows to amortize the packing.
_MIN_CHUNK_DEPTH = 128
_MIN_ROWS_FOR_CHUNKING = 512

_BLOCK_ROWS = 3 * MASK_ROWS  # A multiple of both `TILE_ROWS` and `MASK_ROWS`, so each mask word has one writer.
_NO_MASK = np.zeros((0, 0), np.int32)
_DEFAULT_ACTIVATION = Activation()


def apply_linear(
    x: Tensor,
    weight: Tensor,
    out: Tensor,
    *,
    bias: Tensor | None = None,
    accumulate: bool = False,
    mask: Tensor | None = None,
    activation: Activation | None = None,
) -> None:
    num_rows, depth = x.shape
    width = out.shape[1]
    max_depth = min(_MAX_DEPTH, _MAX_WEIGHT_ELEMENTS // max(width, 1))
    chunk_depth = max_depth // 2 // LANES * LANES
    can_split = chunk_depth >= _MIN_CHUNK_DEPTH and num_rows >= _MIN_ROWS_FOR_CHUNKING and out.dtype == torch.float32
    if can_split and depth > 2 * chunk_depth:
        for start in range(0, depth, chunk_depth):
            columns = slice(start, start + chunk_depth)
            is_last = columns.stop >= depth
            apply_linear(
                x[:, columns],
                weight[:, columns],
                out,
                bias=bias if is_last else None,
                accumulate=accumulate or start > 0,
                mask=mask if is_last else None,
                activation=activation if is_last else None,
            )
        return

    is_supported = depth <= max_depth and x.dtype in (torch.float32, torch.bfloat16)
    if not is_supported or (out.dtype == torch.bfloat16 and cpu_features.has_amx()):
        reference.apply_linear(
            x,
            weight,
            out,
            bias=bias,
            accumulate=accumulate,
            mask=mask,
            activation=activation,
            activation_kernel=apply_activation,
        )
        return
    _launch_gemm(x, weight, out, bias=bias, accumulate=accumulate, mask=mask, activation=activation)


def _launch_gemm(
    x: Tensor,
    weight: Tensor,
    out: Tensor,
    *,
    bias: Tensor | None,
    accumulate: bool,
    mask: Tensor | None,
    activation: Activation | None,
) -> None:
    x = buffers.ensure_contiguous_rows(x)
    bf16_pairs = HAS_AVX512_BF16 and x.dtype == out.dtype == torch.bfloat16 and _can_view_as_pairs(x)
    if bf16_pairs:  # Two bf16 values are packed and moved as one fp32 value, and one instruction multiplies both.
        x = x.detach().view(torch.float32)
        weight = weight.detach().bfloat16().contiguous().clone().view(torch.float32)
    num_rows, depth = x.shape
    width = out.shape[1]
    panel_width = WIDE_PANEL_WIDTH if width > 2 * LANES else NARROW_PANEL_WIDTH
    block_stride = round_up(depth + 1, LANES)
    num_threads = choose_thread_count(num_rows * depth * width // MULTIPLY_ADDS_PER_WORK_UNIT)
    workspace_size = round_up(width, panel_width) * depth + _BLOCK_ROWS * block_stride + TILE_ROWS * panel_width
    workspace = buffers.allocate_array(num_threads, workspace_size)
    if activation is None:
        activation = _DEFAULT_ACTIVATION
    _apply_linear_kernel(
        num_threads,
        x,
        weight.float(),
        to_bias_row(bias, width),
        out,
        accumulate,
        _NO_MASK if mask is None else mask,
        activation.threshold,
        activation.scale,
        activation.seed,
        bf16_pairs,
        panel_width,
        block_stride,
        workspace,
    )


def _can_view_as_pairs(x: Tensor) -> bool:
    return x.numel() > 0 and x.shape[1] % 2 == 0 and x.stride(0) % 2 == 0 and x.storage_offset() % 2 == 0


@ParallelKernel
def _apply_linear_kernel(
    thread_id: int,
    num_threads: int,
    x: np.ndarray,
    weight: np.ndarray,
    bias: np.ndarray,
    out: np.ndarray,
    accumulate: bool,
    mask: np.ndarray,
    threshold: int,
    scale: float,
    seed: int,
    bf16_pairs: bool,
    panel_width: int,
    block_stride: int,
    workspace: np.ndarray,
) -> None:
    """Multiply block by block. An empty `mask` means no activation.

    A thread's workspace row holds the weight in panels, a block of `x` in fp32, and one tile of results.
    """
    num_rows, depth = x.shape
    width = out.shape[1]
    padded_width = round_up(width, panel_width)
    block_offset = padded_width * depth
    result_offset = block_offset + _BLOCK_ROWS * block_stride
    _pack_weight(weight, panel_width, padded_width, workspace[thread_id])

    block_start, block_stop = partition_range(count_tiles(num_rows, _BLOCK_ROWS), thread_id, num_threads)
    for block_row in range(block_start * _BLOCK_ROWS, block_stop * _BLOCK_ROWS, _BLOCK_ROWS):
        block_height = min(_BLOCK_ROWS, num_rows - block_row)
        _pack_block(x, block_row, block_height, workspace, thread_id, block_offset, block_stride)
        for panel_column in range(0, width, panel_width):
            for tile_start in range(0, block_height, TILE_ROWS):
                tile_row = block_row + tile_start
                _prefetch_operands(x, out, tile_row, panel_column, panel_width, padded_width)

                left_offset = block_offset + tile_start * block_stride
                operands = (
                    workspace,
                    thread_id,
                    left_offset,
                    block_stride,
                    1,
                    panel_column * depth,
                    depth,
                    result_offset,
                )
                if bf16_pairs and panel_width == NARROW_PANEL_WIDTH:
                    multiply_narrow_bf16_tile(*operands)
                elif bf16_pairs:
                    multiply_wide_bf16_tile(*operands)
                elif panel_width == NARROW_PANEL_WIDTH:
                    multiply_narrow_tile(*operands)
                else:
                    multiply_wide_tile(*operands)

                tile_height = min(TILE_ROWS, block_height - tile_start)
                for column in range(panel_column, min(panel_column + panel_width, width), LANES):
                    count = width - column
                    bias_values = load_lanes(bias, 0, column, count)
                    column_offset = result_offset + column - panel_column
                    if len(mask) and not accumulate and tile_height == TILE_ROWS and count >= LANES:
                        # The common case. Its constant bounds let the compiler remove every branch.
                        for row in range(TILE_ROWS):
                            values = load_vector(workspace, thread_id, column_offset + row * panel_width) + bias_values
                            store_activated(out, mask, tile_row + row, column, LANES, values, threshold, scale, seed)
                        continue
                    for row in range(tile_height):
                        values = load_vector(workspace, thread_id, column_offset + row * panel_width) + bias_values
                        if accumulate:
                            values = values + load_lanes(out, tile_row + row, column, count)
                        if len(mask):
                            store_activated(out, mask, tile_row + row, column, count, values, threshold, scale, seed)
                        else:
                            store_lanes(out, tile_row + row, column, count, values)


@compile_inline
def _pack_weight(weight: np.ndarray, panel_width: int, padded_width: int, packed: np.ndarray) -> None:
    """Store `weight.T` as consecutive panels `[depth, panel_width]`. The last column is repeated as padding."""
    width, depth = weight.shape
    for column in range(padded_width):
        panel_start = column // panel_width * panel_width * depth
        column_start = np.uint64(panel_start + column % panel_width)
        values = weight[min(column, width - 1)]
        for inner in range(np.uint64(depth)):
            packed[column_start + inner * np.uint64(panel_width)] = values[inner]


@compile_inline
def _pack_block(
    x: np.ndarray, block_row: int, block_height: int, workspace: np.ndarray, thread_id: int, offset: int, stride: int
) -> None:
    """Copy a block of `x` to the workspace as fp32. The last row is repeated to fill the last tile."""
    depth = x.shape[1]
    for row in range(round_up(block_height, TILE_ROWS)):
        for inner in range(0, depth, LANES):
            values = load_lanes(x, block_row + min(row, block_height - 1), inner, depth - inner)
            store_vector(workspace, thread_id, offset + row * stride + inner, values)


@compile_inline
def _prefetch_operands(
    x: np.ndarray, out: np.ndarray, tile_row: int, panel_column: int, panel_width: int, padded_width: int
) -> None:
    """Prefetch the destination of a tile and its part of the next block of `x`, to overlap with its product."""
    for column in range(panel_column, panel_column + panel_width, LANES):
        for row in range(TILE_ROWS):
            prefetch_line(out, tile_row + row, column)
        inner = column
        while inner < x.shape[1]:
            for row in range(TILE_ROWS):
                prefetch_line(x, tile_row + _BLOCK_ROWS + row, inner)
            inner += padded_width
