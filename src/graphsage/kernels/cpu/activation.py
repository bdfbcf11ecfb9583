"""Bias, ReLU and dropout in one pass, which records one mask bit for each value."""

import numpy as np
import torch
from torch import Tensor

from graphsage.kernels.backend import MASK_ROWS, Activation
from graphsage.kernels.cpu.codegen import LANES
from graphsage.kernels.cpu.jit import ParallelKernel, compile_inline
from graphsage.kernels.cpu.partition import partition_range
from graphsage.kernels.cpu.simd import Vector, fill_vector, get_lane_indices, load_lanes, select_lanes, store_lanes
from graphsage.kernels.cpu.threading import choose_thread_count
from graphsage.kernels.rng import GOLDEN_32, MULTIPLIERS_32

_FIRST_MULTIPLIER, _SECOND_MULTIPLIER = MULTIPLIERS_32
_LOG2_MASK_ROWS = MASK_ROWS.bit_length() - 1


def apply_activation(x: Tensor, bias: Tensor | None, mask: Tensor, activation: Activation) -> None:
    _apply_activation_kernel(
        choose_thread_count(x.numel()),
        x,
        to_bias_row(bias, x.shape[1]),
        mask,
        activation.threshold,
        activation.scale,
        activation.seed,
    )


def to_bias_row(bias: Tensor | None, width: int) -> np.ndarray:
    """Return `bias` as an fp32 matrix `[1, width]`, which is 0 for None."""
    if bias is None:
        return np.zeros((1, width), np.float32)
    return bias.detach().to(torch.float32).contiguous().numpy()[None]


@compile_inline
def store_activated(
    out: np.ndarray,
    mask: np.ndarray,
    row: int,
    column: int,
    count: int,
    values: Vector,
    threshold: int,
    scale: float,
    seed: int,
) -> None:
    """Apply ReLU and dropout to `values`, and store at most `count` lanes and their mask bits at (row, column).

    The rows that share a mask word must be stored in ascending order, by one thread.
    """
    is_dropped = values <= 0  # NaN is kept, as in PyTorch's ReLU.
    if threshold:
        # The vector form of `rng.hash_positions`.
        hashes = get_lane_indices() * GOLDEN_32 + (seed + row * out.shape[1] + column) * GOLDEN_32
        hashes = (hashes ^ (hashes >> 16)) * _FIRST_MULTIPLIER
        hashes = (hashes ^ (hashes >> 15)) * _SECOND_MULTIPLIER
        is_dropped = is_dropped | (hashes < threshold)
    store_lanes(out, row, column, count, select_lanes(is_dropped, fill_vector(0.0), values * scale))

    mask_row = row >> _LOG2_MASK_ROWS
    row_bit = 1 << (row & (MASK_ROWS - 1))
    lower_bits = load_lanes(mask, mask_row, column, count) & (row_bit - 1)
    new_bits = select_lanes(is_dropped, fill_vector(0), fill_vector(row_bit))
    store_lanes(mask, mask_row, column, count, lower_bits | new_bits)


@ParallelKernel
def _apply_activation_kernel(
    thread_id: int,
    num_threads: int,
    x: np.ndarray,
    bias: np.ndarray,
    mask: np.ndarray,
    threshold: int,
    scale: float,
    seed: int,
) -> None:
    mask_start, mask_stop = partition_range(len(mask), thread_id, num_threads)
    width = x.shape[1]
    for row in range(mask_start * MASK_ROWS, min(mask_stop * MASK_ROWS, len(x))):
        for column in range(0, width, LANES):
            count = width - column
            values = load_lanes(x, row, column, count) + load_lanes(bias, 0, column, count)
            store_activated(x, mask, row, column, count, values, threshold, scale, seed)


def apply_mask(x: Tensor, mask: Tensor, scale: float, out: Tensor) -> None:
    _apply_mask_kernel(choose_thread_count(x.numel()), x, mask, scale, out)


@ParallelKernel
def _apply_mask_kernel(
    thread_id: int, num_threads: int, x: np.ndarray, mask: np.ndarray, scale: float, out: np.ndarray
) -> None:
    row_start, row_stop = partition_range(len(x), thread_id, num_threads)
    width = x.shape[1]
    for row in range(row_start, row_stop):
        row_bit = 1 << (row % MASK_ROWS)
        for column in range(0, width, LANES):
            count = width - column
            is_kept = (load_lanes(mask, row // MASK_ROWS, column, count) & row_bit) > 0
            values = load_lanes(x, row, column, count) * scale
            store_lanes(out, row, column, count, select_lanes(is_kept, values, fill_vector(0.0)))
