"""Counter-based random numbers, with constants that all backends share.

A draw is a hash of a key and a position, so it depends neither on the number of threads nor on the device. The
64-bit mixer is the finalizer of SplitMix64, and the 32-bit mixer is the first two rounds of Wellons' lowbias32.
"""

import torch
from torch import Tensor

# Counters are multiplied by 2**bits / golden ratio, so that consecutive ones differ in many bits.
GOLDEN_64 = 0x9E3779B97F4A7C15
GOLDEN_32 = 0x9E3779B9
MULTIPLIERS_64 = (0xBF58476D1CE4E5B9, 0x94D049BB133111EB)
MULTIPLIERS_32 = (0x7FEB352D, 0x846CA68B)

# A draw has this many bits, so that its product with a degree fits in int64.
RANDOM_BITS = 31

_UINT32_MASK = 0xFFFFFFFF


def derive_key(*counters: int) -> int:
    """Hash a seed and any counters, such as the epoch, step and hop, to a non-negative 63-bit key."""
    key = 0
    for counter in counters:
        key = (key + int(counter) + GOLDEN_64) % 2**64
        key = (key ^ (key >> 30)) * MULTIPLIERS_64[0] % 2**64
        key = (key ^ (key >> 27)) * MULTIPLIERS_64[1] % 2**64
        key ^= key >> 31
    return key >> 1


def draw_random_bits(key: int, rows: Tensor, counters: Tensor) -> Tensor:
    """Return `RANDOM_BITS` random bits, as int64, for each element of the broadcast `rows` and `counters`."""
    golden = _to_signed(GOLDEN_64)
    row_states = _mix_bits(rows.long() * golden + key)
    return _shift_right_unsigned(_mix_bits(row_states + (counters + 1) * golden), 64 - RANDOM_BITS)


def hash_positions(seed: int, count: int, device: torch.device) -> Tensor:
    """Return the 32-bit dropout hash, as int64, of each position in `range(count)`."""
    bits = ((torch.arange(count, device=device) + seed) * GOLDEN_32) & _UINT32_MASK
    bits = ((bits ^ (bits >> 16)) * MULTIPLIERS_32[0]) & _UINT32_MASK
    return ((bits ^ (bits >> 15)) * MULTIPLIERS_32[1]) & _UINT32_MASK


def _mix_bits(bits: Tensor) -> Tensor:
    bits = (bits ^ _shift_right_unsigned(bits, 30)) * _to_signed(MULTIPLIERS_64[0])
    bits = (bits ^ _shift_right_unsigned(bits, 27)) * _to_signed(MULTIPLIERS_64[1])
    return bits ^ _shift_right_unsigned(bits, 31)


def _shift_right_unsigned(bits: Tensor, count: int) -> Tensor:
    return (bits >> count) & ((1 << (64 - count)) - 1)


def _to_signed(constant: int) -> int:
    """Return the int64 with the bits of `constant`, whose top bit is set. PyTorch has no uint64 arithmetic."""
    return constant - 2**64
