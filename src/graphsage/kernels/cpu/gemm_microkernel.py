"""The inner loop of every dense product: a tile of `TILE_ROWS` rows by one panel of columns, summed in registers."""

from collections.abc import Sequence

from llvmlite import binding, ir
from numba import types
from numba.extending import intrinsic

from graphsage.kernels.cpu.codegen import (
    F32,
    HAS_AVX512,
    HAS_AVX512_BF16,
    I64,
    LANES,
    ArrayEmitter,
    emit_broadcast,
    emit_call,
    make_constant,
)
from graphsage.kernels.cpu.numba_internals import (
    Dispatcher,
    IntrinsicDefinition,
    Signature,
    TargetContext,
    TypingContext,
    cgutils,
)

TILE_ROWS = 6  # With one vector per row, 12 of AVX2's 16 registers. With four, 24 of AVX-512's 32.
NARROW_PANEL_WIDTH = LANES
WIDE_PANEL_WIDTH = 4 * LANES if HAS_AVX512 else LANES

# A dense product does this many multiply-adds in the time of one element operation of `choose_thread_count`.
MULTIPLY_ADDS_PER_WORK_UNIT = 16


def _emit_multiply_add(builder: ir.IRBuilder, operands: Sequence[ir.Value], *, bf16_pairs: bool) -> ir.Value:
    """Return `left * right + addend`. With `bf16_pairs`, each lane of the factors holds two bf16 values."""
    vector_type = operands[0].type
    if not (bf16_pairs and HAS_AVX512_BF16):
        return emit_call(builder, f"llvm.fmuladd.v{LANES}f32", vector_type, operands)
    # Inline assembly, because the types of LLVM's intrinsic for this instruction differ between versions.
    binding.initialize_native_asmparser()
    function_type = ir.FunctionType(vector_type, [vector_type] * 3)
    return builder.asm(function_type, "vdpbf16ps $1, $2, $0", "=v,v,v,0", operands, side_effect=False)


def _emit_tile_product(
    builder: ir.IRBuilder, workspace: ArrayEmitter, arguments: Sequence[ir.Value], *, panel_width: int, bf16_pairs: bool
) -> None:
    thread_id, left_offset, left_row_stride, left_depth_stride, panel_offset, depth, result_offset = arguments
    panel_columns = range(0, panel_width, LANES)
    left_rows = [
        workspace.get_address(thread_id, builder.add(left_offset, builder.mul(left_row_stride, I64(row))))
        for row in range(TILE_ROWS)
    ]
    zeros = make_constant(F32, LANES, 0.0)
    accumulators = [[cgutils.alloca_once_value(builder, zeros) for _ in panel_columns] for _ in left_rows]

    with cgutils.for_range(builder, depth) as loop:
        panel_row = workspace.get_address(
            thread_id, builder.add(panel_offset, builder.mul(loop.index, I64(panel_width)))
        )
        right_vectors = [
            workspace.emit_load(workspace.advance_address(panel_row, I64(column)), LANES) for column in panel_columns
        ]
        for left_row, row_accumulators in zip(left_rows, accumulators, strict=True):
            left_address = workspace.advance_address(left_row, builder.mul(loop.index, left_depth_stride))
            left_vector = emit_broadcast(builder, workspace.emit_load(left_address), LANES)
            for right_vector, accumulator in zip(right_vectors, row_accumulators, strict=True):
                operands = [left_vector, right_vector, builder.load(accumulator)]
                builder.store(_emit_multiply_add(builder, operands, bf16_pairs=bf16_pairs), accumulator)

    for row, row_accumulators in enumerate(accumulators):
        for column, accumulator in zip(panel_columns, row_accumulators, strict=True):
            address = workspace.get_address(thread_id, builder.add(result_offset, I64(row * panel_width + column)))
            workspace.emit_store(address, builder.load(accumulator), LANES)


def _create_microkernel(panel_width: int, *, bf16_pairs: bool) -> Dispatcher:
    @intrinsic
    def multiply_tile(
        _: TypingContext,
        workspace: types.Array,
        thread_id: types.Type,
        left_offset: types.Type,
        left_row_stride: types.Type,
        left_depth_stride: types.Type,
        panel_offset: types.Type,
        depth: types.Type,
        result_offset: types.Type,
    ) -> IntrinsicDefinition:
        """Multiply a strided `[TILE_ROWS, depth]` matrix by a contiguous `[depth, panel_width]` panel.

        Both, and the contiguous result `[TILE_ROWS, panel_width]`, are at offsets into `workspace[thread_id]`.
        """

        def emit_ir(context: TargetContext, builder: ir.IRBuilder, _: Signature, values: Sequence[ir.Value]) -> None:
            emitter = ArrayEmitter(context, builder, workspace, values[0])
            _emit_tile_product(builder, emitter, values[1:], panel_width=panel_width, bf16_pairs=bf16_pairs)

        integer_arguments = [types.int64] * 7
        return types.void(workspace, *integer_arguments), emit_ir

    return multiply_tile


multiply_narrow_tile = _create_microkernel(NARROW_PANEL_WIDTH, bf16_pairs=False)
multiply_wide_tile = _create_microkernel(WIDE_PANEL_WIDTH, bf16_pairs=False)
multiply_narrow_bf16_tile = _create_microkernel(NARROW_PANEL_WIDTH, bf16_pairs=True)
multiply_wide_bf16_tile = _create_microkernel(WIDE_PANEL_WIDTH, bf16_pairs=True)
