"""Helpers that emit LLVM IR, for the intrinsics in `simd` and the microkernels.

Each row of a matrix must be contiguous, and the rows may have any stride. An int16 matrix holds bf16, which is
widened to fp32 when loaded and rounded to nearest even when stored.
"""

from collections.abc import Sequence

from llvmlite import ir
from numba import types

from graphsage.kernels.cpu.numba_internals import TARGET_CPU_FEATURES, TargetContext, cgutils

CACHE_LINE_BYTES = 64
LANES = 16  # A vector is one cache line of fp32. LLVM splits it into the registers that the CPU has.
HAS_AVX512 = "+avx512f" in TARGET_CPU_FEATURES
HAS_AVX512_BF16 = "+avx512bf16" in TARGET_CPU_FEATURES
REGISTER_LANES = 16 if HAS_AVX512 else 8

I1 = ir.IntType(1)
I8 = ir.IntType(8)
I16 = ir.IntType(16)
I32 = ir.IntType(32)
I64 = ir.IntType(64)
F32 = ir.FloatType()

# Values of the locality operand of `llvm.prefetch`.
PREFETCH_TO_L1 = 3
PREFETCH_TO_L2 = 2

_BF16_SHIFT = 16  # A bf16 value is the upper half of an fp32 value.
_BF16_ROUNDING_BIAS = 0x7FFF


class ArrayEmitter:
    """Emits the address arithmetic, loads and stores of one array. A vector is treated as a matrix of one column."""

    def __init__(self, context: TargetContext, builder: ir.IRBuilder, array_type: types.Array, value: ir.Value) -> None:
        array = context.make_array(array_type)(context, builder, value)
        self._builder = builder
        self._data = builder.bitcast(array.data, I8.as_pointer())
        self._element_type = context.get_data_type(array_type.dtype)
        self.item_size = array_type.dtype.bitwidth // 8
        self.num_rows = builder.extract_value(array.shape, 0)
        is_contiguous_vector = array_type.ndim == 1 and array_type.layout == "C"
        self._row_stride = I64(self.item_size) if is_contiguous_vector else builder.extract_value(array.strides, 0)

    def get_address(self, row: ir.Value, column: ir.Value | None = None) -> ir.Value:
        """Return a byte pointer to the element at (row, column). The default column is the first."""
        address = self._builder.gep(self._data, [self._builder.mul(row, self._row_stride)])
        return address if column is None else self.advance_address(address, column)

    def advance_address(self, address: ir.Value, element_count: ir.Value) -> ir.Value:
        return self._builder.gep(address, [self._builder.mul(element_count, I64(self.item_size))])

    def emit_load(self, address: ir.Value, lanes: int = 1, lane_mask: ir.Value | None = None) -> ir.Value:
        """Load `lanes` elements. Lanes outside `lane_mask` are not read, and are 0."""
        builder = self._builder
        value_type = make_vector_type(self._element_type, lanes)
        pointer = builder.bitcast(address, value_type.as_pointer())
        if lane_mask is None:
            value = builder.load(pointer, align=self.item_size)
        else:
            operands = [pointer, I32(self.item_size), lane_mask, ir.Constant(value_type, None)]
            value = emit_call(builder, f"llvm.masked.load.{_format_type_suffix(value_type)}.p0", value_type, operands)
        if self._element_type == I16:
            return _emit_bf16_to_fp32(builder, value, lanes)
        return value

    def emit_store(self, address: ir.Value, value: ir.Value, lanes: int = 1, lane_mask: ir.Value | None = None) -> None:
        """Store `lanes` elements. Lanes outside `lane_mask` are not written."""
        builder = self._builder
        if self._element_type == I16:
            value = _emit_fp32_to_bf16(builder, value, lanes)
        pointer = builder.bitcast(address, value.type.as_pointer())
        if lane_mask is None:
            builder.store(value, pointer, align=self.item_size)
        else:
            operands = [value, pointer, I32(self.item_size), lane_mask]
            emit_call(builder, f"llvm.masked.store.{_format_type_suffix(value.type)}.p0", ir.VoidType(), operands)


def make_vector_type(element_type: ir.Type, lanes: int) -> ir.Type:
    """Return the type of `lanes` elements, which is a scalar type for one lane."""
    return element_type if lanes == 1 else ir.VectorType(element_type, lanes)


def make_constant(element_type: ir.Type, lanes: int, value: float) -> ir.Constant:
    """Return a constant with `value` in every lane."""
    return ir.Constant(make_vector_type(element_type, lanes), value if lanes == 1 else [value] * lanes)


def emit_call(builder: ir.IRBuilder, name: str, result_type: ir.Type, operands: Sequence[ir.Value]) -> ir.Value:
    """Declare and call the LLVM intrinsic `name`."""
    function_type = ir.FunctionType(result_type, [operand.type for operand in operands])
    return builder.call(cgutils.get_or_insert_function(builder.module, function_type, name), operands)


def emit_broadcast(builder: ir.IRBuilder, scalar: ir.Value, lanes: int) -> ir.Value:
    if lanes == 1:
        return scalar
    undefined = ir.Constant(make_vector_type(scalar.type, lanes), ir.Undefined)
    vector = builder.insert_element(undefined, scalar, I32(0))
    return builder.shuffle_vector(vector, vector, make_constant(I32, lanes, 0))


def emit_prefetch(builder: ir.IRBuilder, address: ir.Value, locality: int) -> None:
    for_reading = I32(0)
    data_cache = I32(1)
    emit_call(builder, "llvm.prefetch.p0", ir.VoidType(), [address, for_reading, I32(locality), data_cache])


def _emit_bf16_to_fp32(builder: ir.IRBuilder, value: ir.Value, lanes: int) -> ir.Value:
    bits = builder.zext(value, make_vector_type(I32, lanes))
    bits = builder.shl(bits, make_constant(I32, lanes, _BF16_SHIFT))
    return builder.bitcast(bits, make_vector_type(F32, lanes))


def _emit_fp32_to_bf16(builder: ir.IRBuilder, value: ir.Value, lanes: int) -> ir.Value:
    bits = builder.bitcast(value, make_vector_type(I32, lanes))
    shift = make_constant(I32, lanes, _BF16_SHIFT)
    lowest_kept_bit = builder.and_(builder.lshr(bits, shift), make_constant(I32, lanes, 1))
    rounded = builder.add(builder.add(bits, make_constant(I32, lanes, _BF16_ROUNDING_BIAS)), lowest_kept_bit)
    return builder.trunc(builder.lshr(rounded, shift), make_vector_type(I16, lanes))


def _format_type_suffix(vector_type: ir.VectorType) -> str:
    """Return the type's name in an overloaded LLVM intrinsic, such as "v16f32"."""
    element_name = "f32" if vector_type.element == F32 else str(vector_type.element)
    return f"v{vector_type.count}{element_name}"
