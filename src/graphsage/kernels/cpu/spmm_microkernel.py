"""The inner loop of every sparse product: a weighted sum of matrix rows, accumulated in registers.

The columns are divided into tiles that fit the CPU's vector registers. One loop is emitted for each number of
registers, and a switch selects among them, so any width runs at full speed without its own compilation.
"""

from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from typing import NamedTuple, TypeAlias

from llvmlite import ir
from numba import types
from numba.extending import intrinsic

from graphsage.kernels.cpu.codegen import (
    CACHE_LINE_BYTES,
    F32,
    HAS_AVX512,
    I1,
    I64,
    PREFETCH_TO_L1,
    REGISTER_LANES,
    ArrayEmitter,
    emit_broadcast,
    emit_prefetch,
    make_constant,
)
from graphsage.kernels.cpu.jit import compile_inline
from graphsage.kernels.cpu.numba_internals import IntrinsicDefinition, Signature, TargetContext, TypingContext, cgutils
from graphsage.kernels.cpu.partition import count_tiles

L1_TILE_WIDTH = 112  # 14 of AVX2's 16 registers. 64 rows of this width fit into the L1 cache.
MAX_TILE_WIDTH = 256 if HAS_AVX512 else L1_TILE_WIDTH

# A fused multiply-add has twice the latency of an addition, which only this many independent sums can hide.
_MIN_REGISTERS_FOR_FMA = 3


class _RegisterShape(NamedTuple):
    """The accumulators of one loop: `register_count` registers of `lanes` values each."""

    lanes: int
    register_count: int


class _SourceRow(NamedTuple):
    """The values of one iteration: the row to add, its weight, and a row to prefetch."""

    row: ir.Value
    weight: ir.Value
    prefetch_row: ir.Value | None


class _TileOperands(NamedTuple):
    """The operands of the microkernel, apart from the rows to sum."""

    out: ArrayEmitter
    out_row: ir.Value
    out_column: ir.Value
    x: ArrayEmitter
    x_column: ir.Value
    width: ir.Value
    scale: ir.Value
    accumulate: ir.Value


# An unpacked tuple argument holds an `ArrayEmitter` for each array and an int64 value for each number.
_Unpacked: TypeAlias = Sequence[ir.Value]
_RowLoop: TypeAlias = Callable[[ir.IRBuilder, _Unpacked], AbstractContextManager[_SourceRow]]


@compile_inline
def choose_tile_width(width: int, max_tile_width: int) -> int:
    """Return the width of the fewest and most even tiles that cover `width` columns, in full registers."""
    tile_count = max(1, count_tiles(width, max_tile_width))
    return max(1, count_tiles(width, tile_count * REGISTER_LANES)) * REGISTER_LANES


def _choose_register_shape(width: int) -> _RegisterShape:
    """Return the shape with the fewest registers that covers `width` columns and is no wider in one register."""
    shapes = [(1, 1), (1, 2), (1, 3), (4, 1), (4, 2)]
    if HAS_AVX512:
        shapes += [(8, 1), (8, 2)]
    shapes += [(REGISTER_LANES, count) for count in range(1, MAX_TILE_WIDTH // REGISTER_LANES + 1)]
    fitting = [_RegisterShape(lanes, count) for lanes, count in shapes if lanes <= width <= lanes * count]
    return min(fitting, key=lambda shape: shape.register_count)


@contextmanager
def _emit_edge_loop(builder: ir.IRBuilder, rows: _Unpacked) -> Iterator[_SourceRow]:
    """Loop over the rows `indices[start:stop]`, and prefetch the row `lookahead` edges later."""
    indices, weights, start, stop, lookahead = rows
    last_edge = builder.sub(indices.num_rows, I64(1))
    with cgutils.for_range(builder, stop, start=start) as loop:
        future_edge = builder.add(loop.index, lookahead)
        future_edge = builder.select(builder.icmp_signed("<", future_edge, last_edge), future_edge, last_edge)
        row = builder.sext(indices.emit_load(indices.get_address(loop.index)), I64)
        prefetch_row = builder.sext(indices.emit_load(indices.get_address(future_edge)), I64)
        yield _SourceRow(row, weights.emit_load(weights.get_address(loop.index)), prefetch_row)


@contextmanager
def _emit_bitmask_loop(builder: ir.IRBuilder, rows: _Unpacked) -> Iterator[_SourceRow]:
    """Loop over the rows whose bit is set in a 64-bit mask. They are in the cache, so nothing is prefetched."""
    bitmask, weights = rows
    remaining_pointer = cgutils.alloca_once_value(builder, bitmask)
    condition_block = builder.append_basic_block()
    body_block = builder.append_basic_block()
    exit_block = builder.append_basic_block()
    builder.branch(condition_block)

    builder.position_at_end(condition_block)
    remaining = builder.load(remaining_pointer)
    builder.cbranch(builder.icmp_unsigned("!=", remaining, I64(0)), body_block, exit_block)

    builder.position_at_end(body_block)
    row = builder.cttz(remaining, I1(1))
    without_lowest_bit = builder.and_(remaining, builder.sub(remaining, I64(1)))
    builder.store(without_lowest_bit, remaining_pointer)
    yield _SourceRow(row, weights.emit_load(weights.get_address(row)), None)
    builder.branch(condition_block)

    builder.position_at_end(exit_block)


def _unpack_tuple(context: TargetContext, builder: ir.IRBuilder, tuple_type: types.Type, value: ir.Value) -> _Unpacked:
    unpacked = []
    for element_type, element in zip(tuple_type, cgutils.unpack_tuple(builder, value), strict=True):
        if isinstance(element_type, types.Array):
            unpacked.append(ArrayEmitter(context, builder, element_type, element))
        else:
            unpacked.append(context.cast(builder, element, element_type, types.int64))
    return unpacked


def _emit_tile_prefetch(builder: ir.IRBuilder, shape: _RegisterShape, tile: _TileOperands, row: ir.Value) -> None:
    x = tile.x
    start = x.get_address(row, tile.x_column)
    for column in range(0, shape.lanes * shape.register_count, CACHE_LINE_BYTES // x.item_size):
        emit_prefetch(builder, x.advance_address(start, I64(column)), PREFETCH_TO_L1)
    # A tile that is not aligned reaches into one more cache line.
    emit_prefetch(builder, x.advance_address(start, builder.sub(tile.width, I64(1))), PREFETCH_TO_L1)


def _emit_tile_sum(
    builder: ir.IRBuilder,
    shape: _RegisterShape,
    tile: _TileOperands,
    row_loop: AbstractContextManager[_SourceRow],
    total_weight: ir.Value,
) -> None:
    """Emit the loop for one register shape, and the store of its result. `total_weight` is a pointer."""
    lanes = shape.lanes
    # The last register ends where the tile ends. It may overlap the previous one, and then holds the same sums there.
    offsets = [I64(register * lanes) for register in range(shape.register_count - 1)]
    offsets.append(builder.sub(tile.width, I64(lanes)))
    accumulators = [cgutils.alloca_once_value(builder, make_constant(F32, lanes, 0.0)) for _ in offsets]
    flags = ["contract"] if shape.register_count >= _MIN_REGISTERS_FOR_FMA else []

    with row_loop as source:
        if source.prefetch_row is not None:
            _emit_tile_prefetch(builder, shape, tile, source.prefetch_row)
        builder.store(builder.fadd(builder.load(total_weight), source.weight), total_weight)
        source_start = tile.x.get_address(source.row, tile.x_column)
        weight = emit_broadcast(builder, source.weight, lanes)
        for offset, accumulator in zip(offsets, accumulators, strict=True):
            values = tile.x.emit_load(tile.x.advance_address(source_start, offset), lanes)
            term = builder.fmul(values, weight, flags=flags)
            builder.store(builder.fadd(builder.load(accumulator), term, flags=flags), accumulator)

    out_start = tile.out.get_address(tile.out_row, tile.out_column)
    scale = emit_broadcast(builder, tile.scale, lanes)
    addresses = [tile.out.advance_address(out_start, offset) for offset in offsets]
    for accumulator in accumulators:
        builder.store(builder.fmul(builder.load(accumulator), scale), accumulator)
    # All loads precede all stores, because the last two registers may overlap.
    with builder.if_then(tile.accumulate):
        for address, accumulator in zip(addresses, accumulators, strict=True):
            builder.store(builder.fadd(builder.load(accumulator), tile.out.emit_load(address, lanes)), accumulator)
    for address, accumulator in zip(addresses, accumulators, strict=True):
        tile.out.emit_store(address, builder.load(accumulator), lanes)


def _define_microkernel(
    target_type: types.Type, source_type: types.Type, rows_type: types.Type, emit_row_loop: _RowLoop, max_width: int
) -> IntrinsicDefinition:
    def emit_ir(context: TargetContext, builder: ir.IRBuilder, _: Signature, values: Sequence[ir.Value]) -> ir.Value:
        target, source, rows, width, scale, accumulate = values
        out, out_row, out_column = _unpack_tuple(context, builder, target_type, target)
        x, x_column = _unpack_tuple(context, builder, source_type, source)
        unpacked_rows = _unpack_tuple(context, builder, rows_type, rows)
        tile = _TileOperands(out, out_row, out_column, x, x_column, width, scale, accumulate)
        total_weight = cgutils.alloca_once_value(builder, F32(0))

        exit_block = builder.append_basic_block()
        switch = builder.switch(width, exit_block)
        blocks: dict[_RegisterShape, ir.Block] = {}
        for case_width in range(1, max_width + 1):
            shape = _choose_register_shape(case_width)
            if shape not in blocks:
                blocks[shape] = builder.append_basic_block()
                builder.position_at_end(blocks[shape])
                _emit_tile_sum(builder, shape, tile, emit_row_loop(builder, unpacked_rows), total_weight)
                builder.branch(exit_block)
            switch.add_case(I64(case_width), blocks[shape])
        builder.position_at_end(exit_block)
        return builder.load(total_weight)

    return types.float32(target_type, source_type, rows_type, types.int64, types.float32, types.boolean), emit_ir


@intrinsic
def sum_indexed_rows(
    _: TypingContext,
    target: types.Type,
    source: types.Type,
    rows: types.Type,
    width: types.Type,
    scale: types.Type,
    accumulate: types.Type,
) -> IntrinsicDefinition:
    """Write or add `scale * sum(weights[e, 0] * x[indices[e], x_column:][:width])` to `out[out_row, out_column:]`.

    `target` is `(out, out_row, out_column)`, `source` is `(x, x_column)`, and `rows` is
    `(indices, weights, start, stop, lookahead)`, where `e` runs from `start` to `stop`. `width` is between 1 and
    `MAX_TILE_WIDTH`. The return value is the sum of the weights.
    """
    return _define_microkernel(target, source, rows, _emit_edge_loop, MAX_TILE_WIDTH)


@intrinsic
def sum_masked_rows(
    _: TypingContext,
    target: types.Type,
    source: types.Type,
    rows: types.Type,
    width: types.Type,
    scale: types.Type,
    accumulate: types.Type,
) -> IntrinsicDefinition:
    """Like `sum_indexed_rows`, with `rows = (bitmask, weights)`: sum `weights[r] * x[r]` over the set bits `r`.

    `width` is between 1 and `L1_TILE_WIDTH`.
    """
    return _define_microkernel(target, source, rows, _emit_bitmask_loop, L1_TILE_WIDTH)
