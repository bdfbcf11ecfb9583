"""A SIMD vector type for Numba, for what its vectorizer cannot express: bf16, sums in registers and prefetching.

The functions here are intrinsics. Compiled code calls them without the first parameter, and the Python function
receives the Numba types of the arguments. An int32 matrix is loaded as `UINT_VECTOR`, and an fp32 or bf16 (int16)
matrix as `FLOAT_VECTOR`. Each row of a matrix must be contiguous.
"""

import operator
from collections.abc import Callable, Sequence
from typing import TypeAlias

from llvmlite import ir
from numba import types
from numba.extending import intrinsic, lower_builtin, models, register_model, type_callable

from graphsage.kernels.cpu.codegen import (
    F32,
    I1,
    I32,
    I64,
    LANES,
    PREFETCH_TO_L2,
    ArrayEmitter,
    emit_broadcast,
    emit_call,
    emit_prefetch,
    make_vector_type,
)
from graphsage.kernels.cpu.numba_internals import (
    IntrinsicDefinition,
    Lowering,
    Signature,
    TargetContext,
    TypingContext,
    cgutils,
)

_Values: TypeAlias = Sequence[ir.Value]
_BinaryInstruction: TypeAlias = Callable[[ir.IRBuilder, ir.Value, ir.Value], ir.Value]


class Vector(types.Type):
    """The Numba type of `LANES` values. Operators work lane by lane, and broadcast a scalar right operand."""

    def __init__(self, dtype: types.Type) -> None:
        self.dtype = dtype
        super().__init__(f"graphsage.Vector[{dtype}]")


FLOAT_VECTOR = Vector(types.float32)
UINT_VECTOR = Vector(types.uint32)
BOOL_VECTOR = Vector(types.boolean)
_LLVM_TYPES = {
    FLOAT_VECTOR: make_vector_type(F32, LANES),
    UINT_VECTOR: make_vector_type(I32, LANES),
    BOOL_VECTOR: make_vector_type(I1, LANES),
}
_LANE_INDICES = ir.Constant(_LLVM_TYPES[UINT_VECTOR], list(range(LANES)))


@register_model(Vector)
class _VectorModel(models.PrimitiveModel):
    def __init__(self, model_manager: object, vector_type: Vector) -> None:
        super().__init__(model_manager, vector_type, _LLVM_TYPES[vector_type])


# Operators


def _cast_to_vector(
    context: TargetContext, builder: ir.IRBuilder, value: ir.Value, value_type: types.Type, vector_type: Vector
) -> ir.Value:
    if isinstance(value_type, Vector):
        return value
    return emit_broadcast(builder, context.cast(builder, value, value_type, vector_type.dtype), LANES)


def _register_operator(
    operation: Callable[..., object],
    *,
    on_floats: _BinaryInstruction | None = None,
    on_integers: _BinaryInstruction | None = None,
    result_type: Vector | None = None,
) -> None:
    """Define a binary operator on vectors. The default `result_type` is that of the left operand."""

    def infer_result_type(left: types.Type, right: types.Type) -> Vector | None:
        if isinstance(left, Vector) and (right == left or isinstance(right, types.Number)):
            return left if result_type is None else result_type
        return None

    def emit_ir(context: TargetContext, builder: ir.IRBuilder, signature: Signature, values: _Values) -> ir.Value:
        left_type, right_type = signature.args
        instruction = on_floats if left_type == FLOAT_VECTOR else on_integers
        assert instruction is not None, f"{operation.__name__} is not defined for {left_type}"
        return instruction(builder, values[0], _cast_to_vector(context, builder, values[1], right_type, left_type))

    type_callable(operation)(lambda _: infer_result_type)
    lower_builtin(operation, Vector, Vector)(emit_ir)
    lower_builtin(operation, Vector, types.Number)(emit_ir)


def _register_comparison(operation: Callable[..., object], symbol: str) -> None:
    _register_operator(
        operation,
        on_floats=lambda builder, left, right: builder.fcmp_ordered(symbol, left, right),
        on_integers=lambda builder, left, right: builder.icmp_unsigned(symbol, left, right),
        result_type=BOOL_VECTOR,
    )


_register_operator(operator.add, on_floats=ir.IRBuilder.fadd, on_integers=ir.IRBuilder.add)
_register_operator(operator.sub, on_floats=ir.IRBuilder.fsub, on_integers=ir.IRBuilder.sub)
_register_operator(operator.mul, on_floats=ir.IRBuilder.fmul, on_integers=ir.IRBuilder.mul)
_register_operator(operator.truediv, on_floats=ir.IRBuilder.fdiv)
_register_operator(operator.lshift, on_integers=ir.IRBuilder.shl)
_register_operator(operator.rshift, on_integers=ir.IRBuilder.lshr)
_register_operator(operator.and_, on_integers=ir.IRBuilder.and_)
_register_operator(operator.or_, on_integers=ir.IRBuilder.or_)
_register_operator(operator.xor, on_integers=ir.IRBuilder.xor)
_register_comparison(operator.le, "<=")
_register_comparison(operator.lt, "<")
_register_comparison(operator.gt, ">")
_register_comparison(operator.eq, "==")


# Memory access


def _get_vector_type(matrix: types.Array) -> Vector:
    return UINT_VECTOR if matrix.dtype == types.int32 else FLOAT_VECTOR


def _emit_lane_mask(builder: ir.IRBuilder, count: ir.Value) -> ir.Value:
    """Return a mask of the first `count` lanes."""
    return builder.icmp_signed("<", _LANE_INDICES, emit_broadcast(builder, builder.trunc(count, I32), LANES))


@intrinsic
def load_vector(_: TypingContext, matrix: types.Array, row: types.Type, column: types.Type) -> IntrinsicDefinition:
    """Return `matrix[row, column:column + LANES]`."""

    def emit_ir(context: TargetContext, builder: ir.IRBuilder, _: Signature, values: _Values) -> ir.Value:
        array, row, column = values
        source = ArrayEmitter(context, builder, matrix, array)
        return source.emit_load(source.get_address(row, column), LANES)

    return _get_vector_type(matrix)(matrix, types.int64, types.int64), emit_ir


@intrinsic
def store_vector(
    _: TypingContext, matrix: types.Array, row: types.Type, column: types.Type, vector: Vector
) -> IntrinsicDefinition:
    """Assign `matrix[row, column:column + LANES] = vector`."""

    def emit_ir(context: TargetContext, builder: ir.IRBuilder, _: Signature, values: _Values) -> None:
        array, row, column, vector = values
        target = ArrayEmitter(context, builder, matrix, array)
        target.emit_store(target.get_address(row, column), vector, LANES)

    return types.void(matrix, types.int64, types.int64, _get_vector_type(matrix)), emit_ir


@intrinsic
def load_lanes(
    _: TypingContext, matrix: types.Array, row: types.Type, column: types.Type, count: types.Type
) -> IntrinsicDefinition:
    """Load at most `count` lanes from (row, column). The other lanes are not read, and are 0."""

    def emit_ir(context: TargetContext, builder: ir.IRBuilder, signature: Signature, values: _Values) -> ir.Value:
        array, row, column, count = values
        source = ArrayEmitter(context, builder, matrix, array)
        address = source.get_address(row, column)
        result = cgutils.alloca_once(builder, context.get_value_type(signature.return_type))
        with builder.if_else(builder.icmp_signed(">=", count, I64(LANES)), likely=True) as (if_full, if_partial):
            with if_full:
                builder.store(source.emit_load(address, LANES), result)
            with if_partial:
                builder.store(source.emit_load(address, LANES, _emit_lane_mask(builder, count)), result)
        return builder.load(result)

    return _get_vector_type(matrix)(matrix, types.int64, types.int64, types.int64), emit_ir


@intrinsic
def store_lanes(
    _: TypingContext, matrix: types.Array, row: types.Type, column: types.Type, count: types.Type, vector: Vector
) -> IntrinsicDefinition:
    """Store at most `count` lanes of `vector` at (row, column)."""

    def emit_ir(context: TargetContext, builder: ir.IRBuilder, _: Signature, values: _Values) -> None:
        array, row, column, count, vector = values
        target = ArrayEmitter(context, builder, matrix, array)
        address = target.get_address(row, column)
        with builder.if_else(builder.icmp_signed(">=", count, I64(LANES)), likely=True) as (if_full, if_partial):
            with if_full:
                target.emit_store(address, vector, LANES)
            with if_partial:
                target.emit_store(address, vector, LANES, _emit_lane_mask(builder, count))

    return types.void(matrix, types.int64, types.int64, types.int64, _get_vector_type(matrix)), emit_ir


@intrinsic
def prefetch_line(_: TypingContext, matrix: types.Array, row: types.Type, column: types.Type) -> IntrinsicDefinition:
    """Start to fetch the cache line at (row, column). An index outside the matrix is safe."""

    def emit_ir(context: TargetContext, builder: ir.IRBuilder, _: Signature, values: _Values) -> None:
        array, row, column = values
        source = ArrayEmitter(context, builder, matrix, array)
        emit_prefetch(builder, source.get_address(row, column), PREFETCH_TO_L2)

    return types.void(matrix, types.int64, types.int64), emit_ir


# Arithmetic


def _make_lowering(emit_instruction: Callable[..., ir.Value]) -> Lowering:
    """Return a lowering that calls `emit_instruction(builder, *operands)`."""
    return lambda _context, builder, _signature, operands: emit_instruction(builder, *operands)


def _make_float_lowering(name: str) -> Lowering:
    """Return a lowering that calls the LLVM intrinsic `name` on float vectors."""

    def emit_instruction(builder: ir.IRBuilder, *operands: ir.Value) -> ir.Value:
        return emit_call(builder, f"llvm.{name}.v{LANES}f32", _LLVM_TYPES[FLOAT_VECTOR], operands)

    return _make_lowering(emit_instruction)


@intrinsic
def fill_vector(_: TypingContext, scalar: types.Type) -> IntrinsicDefinition:
    """Return a vector with a float, or the low 32 bits of an integer, in every lane."""
    vector_type = FLOAT_VECTOR if isinstance(scalar, types.Float) else UINT_VECTOR

    def emit_ir(context: TargetContext, builder: ir.IRBuilder, _: Signature, values: _Values) -> ir.Value:
        return _cast_to_vector(context, builder, values[0], scalar, vector_type)

    return vector_type(scalar), emit_ir


@intrinsic
def get_lane_indices(_: TypingContext) -> IntrinsicDefinition:
    """Return the vector 0, 1, ..., `LANES` - 1."""
    return UINT_VECTOR(), _make_lowering(lambda _: _LANE_INDICES)


@intrinsic
def select_lanes(_: TypingContext, condition: Vector, if_true: Vector, if_false: Vector) -> IntrinsicDefinition:
    """Return `if_true` in the lanes where `condition` is set, and `if_false` in the others."""
    return if_true(condition, if_true, if_false), _make_lowering(ir.IRBuilder.select)


@intrinsic
def is_any_lane_set(_: TypingContext, condition: Vector) -> IntrinsicDefinition:
    def emit_instruction(builder: ir.IRBuilder, condition: ir.Value) -> ir.Value:
        return emit_call(builder, f"llvm.vector.reduce.or.v{LANES}i1", I1, [condition])

    return types.boolean(BOOL_VECTOR), _make_lowering(emit_instruction)


@intrinsic
def is_nan(_: TypingContext, vector: Vector) -> IntrinsicDefinition:
    def emit_instruction(builder: ir.IRBuilder, vector: ir.Value) -> ir.Value:
        return builder.fcmp_unordered("uno", vector, vector)

    return BOOL_VECTOR(FLOAT_VECTOR), _make_lowering(emit_instruction)


@intrinsic
def cast_bits(_: TypingContext, vector: Vector) -> IntrinsicDefinition:
    """Reinterpret the bits of a float vector as integers, or of an integer vector as floats."""
    result_type = UINT_VECTOR if vector == FLOAT_VECTOR else FLOAT_VECTOR

    def emit_instruction(builder: ir.IRBuilder, vector: ir.Value) -> ir.Value:
        return builder.bitcast(vector, _LLVM_TYPES[result_type])

    return result_type(vector), _make_lowering(emit_instruction)


@intrinsic
def compute_sqrt(_: TypingContext, vector: Vector) -> IntrinsicDefinition:
    return FLOAT_VECTOR(FLOAT_VECTOR), _make_float_lowering("sqrt")


@intrinsic
def multiply_add(_: TypingContext, left: Vector, right: Vector, addend: Vector) -> IntrinsicDefinition:
    """Return `left * right + addend`, in one instruction where the CPU has it."""
    return FLOAT_VECTOR(FLOAT_VECTOR, FLOAT_VECTOR, FLOAT_VECTOR), _make_float_lowering("fmuladd")


@intrinsic
def sum_lanes(_: TypingContext, vector: Vector) -> IntrinsicDefinition:
    """Return the sum of all lanes, in an order that LLVM chooses."""

    def emit_instruction(builder: ir.IRBuilder, vector: ir.Value) -> ir.Value:
        total = emit_call(builder, f"llvm.vector.reduce.fadd.v{LANES}f32", F32, [F32(0), vector])
        total.fastmath.add("reassoc")
        return total

    return types.float32(FLOAT_VECTOR), _make_lowering(emit_instruction)
