"""The compiled form of the 64-bit random numbers in `kernels.rng`."""

import numpy as np

from graphsage.kernels.cpu.jit import compile_inline
from graphsage.kernels.rng import GOLDEN_64, MULTIPLIERS_64, RANDOM_BITS

# Numba promotes a mix of uint64 and int64 to a signed or floating type, so every operand is uint64.
_GOLDEN = np.uint64(GOLDEN_64)
_FIRST_MULTIPLIER = np.uint64(MULTIPLIERS_64[0])
_SECOND_MULTIPLIER = np.uint64(MULTIPLIERS_64[1])
_DISCARDED_BITS = np.uint64(64 - RANDOM_BITS)


@compile_inline
def mix_bits(bits: np.uint64) -> np.uint64:
    """Apply the finalizer of SplitMix64."""
    bits = (bits ^ (bits >> np.uint64(30))) * _FIRST_MULTIPLIER
    bits = (bits ^ (bits >> np.uint64(27))) * _SECOND_MULTIPLIER
    return bits ^ (bits >> np.uint64(31))


@compile_inline
def derive_row_state(key: int, row: int) -> np.uint64:
    return mix_bits(np.uint64(key) + np.uint64(row) * _GOLDEN)


@compile_inline
def draw_random_bits(row_state: np.uint64, counter: int) -> np.int64:
    """Return `RANDOM_BITS` random bits."""
    return np.int64(mix_bits(row_state + np.uint64(counter + 1) * _GOLDEN) >> _DISCARDED_BITS)
