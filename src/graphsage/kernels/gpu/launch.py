"""Block sizes, and launching Triton kernels.

Kernels loop with `while`, because Triton's interpreter does not accept a loaded value as a bound of `range`.
"""

import os
from contextlib import nullcontext

import torch
import triton
from torch import Tensor

IS_INTERPRETED = os.environ.get("TRITON_INTERPRET") == "1"

# The values that a program of four warps holds. The interpreter has a fixed cost per program, so it uses more.
BLOCK_ELEMENTS = 16_384 if IS_INTERPRETED else 512
_MIN_BLOCK_COLUMNS = 16
_MAX_BLOCK_COLUMNS = 128


def launch_kernel(kernel: triton.JITFunction, grid: tuple[int, ...], *arguments: object, **constants: int) -> None:
    """Launch `kernel` on the device of its first tensor, unless `grid` is empty. `constants` are its `constexpr`s."""
    if 0 in grid:
        return
    device = next(argument.device for argument in arguments if isinstance(argument, Tensor))
    with torch.cuda.device(device) if device.type == "cuda" else nullcontext():
        # If fused, `x * weight - mean` leaves a rounding error, and equal messages must have a variance of exactly 0.
        kernel[grid](*arguments, enable_fp_fusion=False, **constants)


def choose_block_columns(width: int) -> int:
    """Return how many of `width` columns one program processes."""
    return min(max(triton.next_power_of_2(width), _MIN_BLOCK_COLUMNS), _MAX_BLOCK_COLUMNS)


def to_contiguous(vector: Tensor | None) -> Tensor | None:
    """Detach an optional vector and make it contiguous."""
    return None if vector is None else vector.detach().contiguous()
