"""Bias, ReLU and dropout in one pass, which records one mask bit for each value."""

import triton
import triton.language as tl
from torch import Tensor

from graphsage.kernels import reference, rng
from graphsage.kernels.backend import MASK_ROWS, Activation
from graphsage.kernels.gpu.launch import choose_block_columns, launch_kernel, to_contiguous
from graphsage.kernels.gpu.tiling import load_block, store_block

_MASK_ROWS = tl.constexpr(MASK_ROWS)
_GOLDEN = tl.constexpr(rng.GOLDEN_32)
_FIRST_MULTIPLIER = tl.constexpr(rng.MULTIPLIERS_32[0])
_SECOND_MULTIPLIER = tl.constexpr(rng.MULTIPLIERS_32[1])


def apply_activation(x: Tensor, bias: Tensor | None, mask: Tensor, activation: Activation) -> None:
    _launch_over_mask(
        _apply_activation_kernel,
        x,
        mask,
        to_contiguous(bias),
        float(activation.scale),
        _to_int32(activation.threshold),
        _to_int32(activation.seed),
    )


def apply_mask(x: Tensor, mask: Tensor, scale: float, out: Tensor) -> None:
    _launch_over_mask(_apply_mask_kernel, x, mask, float(scale), out.detach(), out.stride(0))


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


def _to_int32(value: int) -> int:
    """Reinterpret 32 bits as signed, so that Triton infers one type, and compiles one kernel, for every value."""
    return (value + 2**31) % 2**32 - 2**31


def _launch_over_mask(kernel: triton.JITFunction, x: Tensor, mask: Tensor, *arguments: object) -> None:
    """Launch one program for each row of `mask` and each block of columns."""
    num_rows, width = x.shape
    block_columns = choose_block_columns(width)
    grid = (len(mask), triton.cdiv(width, block_columns))
    launch_kernel(kernel, grid, x.detach(), x.stride(0), mask, num_rows, width, *arguments, block_columns=block_columns)


@triton.jit
def _locate_block(num_rows: tl.tensor, width: tl.tensor, block_columns: tl.constexpr) -> tuple[tl.tensor, ...]:
    """Return this program's rows and columns, which of its elements exist, and the offsets of its mask words."""
    mask_row = tl.program_id(0).to(tl.int64)
    rows = mask_row * _MASK_ROWS + tl.arange(0, _MASK_ROWS)
    columns = tl.program_id(1) * block_columns + tl.arange(0, block_columns)
    is_valid = (rows < num_rows)[:, None] & (columns < width)[None, :]
    return rows, columns, is_valid, mask_row * width + columns


@triton.jit(do_not_specialize=["num_rows", "threshold", "seed"])
def _apply_activation_kernel(
    x: tl.tensor,
    x_stride: tl.tensor,
    mask: tl.tensor,
    num_rows: tl.tensor,
    width: tl.tensor,
    bias: tl.tensor,
    scale: tl.tensor,
    threshold: tl.tensor,
    seed: tl.tensor,
    block_columns: tl.constexpr,
) -> None:
    rows, columns, is_valid, mask_offsets = _locate_block(num_rows, width, block_columns)
    values = load_block(x, x_stride, rows, columns, is_valid)
    if bias is not None:
        values += tl.load(bias + columns, columns < width, 0.0).to(tl.float32)[None, :]

    # The Triton form of `rng.hash_positions`.
    hashes = (rows[:, None] * width + columns[None, :] + seed).to(tl.uint32) * tl.full((), _GOLDEN, tl.uint32)
    hashes = (hashes ^ (hashes >> 16)) * tl.full((), _FIRST_MULTIPLIER, tl.uint32)
    hashes = (hashes ^ (hashes >> 15)) * tl.full((), _SECOND_MULTIPLIER, tl.uint32)
    passes_relu = (values <= 0) == 0  # NaN is kept, as in PyTorch's ReLU.
    is_kept = is_valid & passes_relu & (hashes >= threshold.to(tl.uint32))

    store_block(x, x_stride, rows, columns, is_valid, tl.where(is_kept, values * scale, 0.0))
    mask_words = tl.sum(is_kept.to(tl.int32) << tl.arange(0, _MASK_ROWS)[:, None], 0)
    tl.store(mask + mask_offsets, mask_words, columns < width)


@triton.jit(do_not_specialize=["num_rows"])
def _apply_mask_kernel(
    x: tl.tensor,
    x_stride: tl.tensor,
    mask: tl.tensor,
    num_rows: tl.tensor,
    width: tl.tensor,
    scale: tl.tensor,
    out: tl.tensor,
    out_stride: tl.tensor,
    block_columns: tl.constexpr,
) -> None:
    rows, columns, is_valid, mask_offsets = _locate_block(num_rows, width, block_columns)
    mask_words = tl.load(mask + mask_offsets, columns < width, 0)
    is_kept = ((mask_words[None, :] >> tl.arange(0, _MASK_ROWS)[:, None]) & 1) != 0
    values = load_block(x, x_stride, rows, columns, is_valid & is_kept)
    store_block(out, out_stride, rows, columns, is_valid, values * scale)
