"""Probes for the CPU's bf16 instructions. The kernels call private PyTorch functions only in this module."""

from functools import cache

import torch


@cache
def has_amx() -> bool:
    """Return whether AMX matrix tiles are usable. With them, PyTorch's bf16 GEMM is faster than our kernels."""
    return _call_probe("_is_amx_tile_supported") and _call_probe("_init_amx")


@cache
def has_native_bf16() -> bool:
    """Return whether the CPU multiplies bf16 in hardware, with AVX-512 or AMX."""
    return _call_probe("_is_avx512_bf16_supported") or has_amx()


def _call_probe(name: str) -> bool:
    """Return the result of the function `name` in `torch.cpu`, or False if this version of PyTorch lacks it."""
    probe = getattr(torch.cpu, name, None)
    return probe is not None and bool(probe())
