"""Elementary functions on SIMD vectors."""

from graphsage.kernels.cpu.jit import compile_inline
from graphsage.kernels.cpu.simd import Vector, cast_bits, fill_vector, multiply_add, select_lanes

_MIN_EXPONENT = -87.0  # Below this, the exponential is not a normal fp32 number.
_LOG2_E = 1.4426950408889634
_LN_2 = 0.6931471805599453
_ROUNDING_OFFSET = 1.5 * 2**23  # Adding this rounds an fp32 value to an integer, which lands in its low bits.
_MANTISSA_BITS = 23
_EXPONENT_BIAS = 127


@compile_inline
def compute_exp(x: Vector) -> Vector:
    """Return `exp(x)` for `x <= 0`, as `2**n * exp(r)` with an integer n and a Taylor series in the remainder r."""
    underflows = x < _MIN_EXPONENT
    x = select_lanes(underflows, fill_vector(_MIN_EXPONENT), x)
    offset_n = multiply_add(x, fill_vector(_LOG2_E), fill_vector(_ROUNDING_OFFSET))
    remainder = multiply_add(offset_n - _ROUNDING_OFFSET, fill_vector(-_LN_2), x)
    series = multiply_add(remainder, fill_vector(1 / 720), fill_vector(1 / 120))
    series = multiply_add(series, remainder, fill_vector(1 / 24))
    series = multiply_add(series, remainder, fill_vector(1 / 6))
    series = multiply_add(series, remainder, fill_vector(1 / 2))
    series = multiply_add(series, remainder, fill_vector(1.0))
    series = multiply_add(series, remainder, fill_vector(1.0))
    power_of_two = cast_bits((cast_bits(offset_n) << _MANTISSA_BITS) + (_EXPONENT_BIAS << _MANTISSA_BITS))
    return select_lanes(underflows, fill_vector(0.0), series * power_of_two)
