"""Neighbor sampling, with the same draws as the other backends, and binary search within rows.

One thread makes one draw, so rows of high degree do not unbalance the programs.
"""

import torch
import triton
import triton.language as tl
from torch import Tensor
from torch.nn import functional

from graphsage.kernels import reference, rng
from graphsage.kernels.csr import CSR
from graphsage.kernels.gpu.launch import BLOCK_ELEMENTS, launch_kernel
from graphsage.kernels.gpu.tiling import find_edge_rows, find_lower_bounds
from graphsage.kernels.results import SampledRows

_GOLDEN = tl.constexpr(rng.GOLDEN_64)
_FIRST_MULTIPLIER = tl.constexpr(rng.MULTIPLIERS_64[0])
_SECOND_MULTIPLIER = tl.constexpr(rng.MULTIPLIERS_64[1])
_RANDOM_BITS = tl.constexpr(rng.RANDOM_BITS)
_DISCARDED_BITS = tl.constexpr(64 - rng.RANDOM_BITS)


def sample_neighbors(
    matrix: CSR,
    rows: Tensor,
    fanout: int,
    key: int,
    *,
    weights: Tensor | None = None,
    edge_ranges: tuple[Tensor, Tensor] | None = None,
    labor: bool = False,
) -> SampledRows:
    if weights is not None or labor:  # These sort the edges by priority, which is left to PyTorch.
        return reference.sample_neighbors(
            matrix,
            rows,
            fanout,
            key,
            weights=weights,
            edge_ranges=edge_ranges,
            labor=labor,
            random_bits_kernel=_draw_random_bits,
        )
    starts, stops = edge_ranges or (matrix.indptr.index_select(0, rows), matrix.indptr[1:].index_select(0, rows))
    degrees = stops - starts
    sample_sizes = degrees if fanout < 0 else degrees.clamp(max=fanout)
    indptr = functional.pad(sample_sizes.cumsum(0), (1, 0))
    nnz = int(indptr[-1])  # The host synchronizes here, once for each hop.
    edge_ids = indptr.new_empty(nnz)
    indices = matrix.indices.new_empty(nnz)
    _launch_elementwise(
        _sample_uniform_kernel,
        nnz,
        matrix.indices,
        rows.contiguous(),
        starts.contiguous(),
        degrees,
        indptr,
        edge_ids,
        indices,
        key,
        len(rows),
    )
    return SampledRows(CSR(indptr, indices, matrix.num_columns), edge_ids)


def select_rows(matrix: CSR, rows: Tensor) -> CSR:
    return sample_neighbors(matrix, rows, fanout=-1, key=0).matrix


def search_rows(matrix: CSR, values: Tensor, rows: Tensor, bounds: Tensor) -> Tensor:
    out = matrix.indptr.new_empty(len(rows))
    _launch_elementwise(
        _search_rows_kernel, len(rows), matrix.indptr, values.contiguous(), rows.contiguous(), bounds.contiguous(), out
    )
    return out


def _draw_random_bits(key: int, rows: Tensor, counters: Tensor) -> Tensor:
    """Compute `rng.draw_random_bits` for two contiguous vectors of equal length."""
    out = torch.empty_like(counters)
    _launch_elementwise(_draw_random_bits_kernel, len(out), rows, counters, out, key)
    return out


def _launch_elementwise(kernel: triton.JITFunction, count: int, *arguments: object) -> None:
    """Launch `kernel(*arguments, count, block_size)` over `count` elements."""
    launch_kernel(kernel, (triton.cdiv(count, BLOCK_ELEMENTS),), *arguments, count, block_size=BLOCK_ELEMENTS)


@triton.jit
def _mix_bits(bits: tl.tensor) -> tl.tensor:
    bits = (bits ^ (bits >> 30)) * tl.full((), _FIRST_MULTIPLIER, tl.uint64)
    bits = (bits ^ (bits >> 27)) * tl.full((), _SECOND_MULTIPLIER, tl.uint64)
    return bits ^ (bits >> 31)


@triton.jit
def _derive_row_states(key: tl.tensor, rows: tl.tensor) -> tl.tensor:
    return _mix_bits(key.to(tl.uint64) + rows.to(tl.uint64) * tl.full((), _GOLDEN, tl.uint64))


@triton.jit
def _hash_counters(row_states: tl.tensor, counters: tl.tensor) -> tl.tensor:
    bits = _mix_bits(row_states + (counters + 1).to(tl.uint64) * tl.full((), _GOLDEN, tl.uint64))
    return (bits >> _DISCARDED_BITS).to(tl.int64)


@triton.jit
def _draw_swap_offsets(row_states: tl.tensor, steps: tl.tensor, degrees: tl.tensor) -> tl.tensor:
    """Return the offset in `range(step, degree)` with which each step of a Fisher-Yates shuffle swaps."""
    return steps + ((_hash_counters(row_states, steps) * (degrees - steps)) >> _RANDOM_BITS)


@triton.jit(do_not_specialize=["key", "num_rows", "count"])
def _sample_uniform_kernel(
    indices: tl.tensor,
    rows: tl.tensor,
    starts: tl.tensor,
    degrees: tl.tensor,
    out_indptr: tl.tensor,
    out_edge_ids: tl.tensor,
    out_indices: tl.tensor,
    key: tl.tensor,
    num_rows: tl.tensor,
    count: tl.tensor,
    block_size: tl.constexpr,
) -> None:
    out_edges = tl.program_id(0).to(tl.int64) * block_size + tl.arange(0, block_size)
    is_valid = out_edges < count
    out_rows = find_edge_rows(out_indptr, num_rows, out_edges, is_valid)
    out_starts = tl.load(out_indptr + out_rows, is_valid, 0)
    sample_sizes = tl.load(out_indptr + out_rows + 1, is_valid, 0) - out_starts
    row_degrees = tl.load(degrees + out_rows, is_valid, 0)
    is_truncated = is_valid & (sample_sizes < row_degrees)
    row_states = _derive_row_states(key, tl.load(rows + out_rows, is_valid, 0))

    draws = out_edges - out_starts
    offsets = tl.where(is_truncated, _draw_swap_offsets(row_states, draws, row_degrees), draws)
    step = tl.max(tl.where(is_truncated, draws, 0))
    while step > 0:  # Trace each offset back through the earlier swaps of the shuffle.
        step -= 1
        was_swapped = is_truncated & (step < draws) & (offsets == _draw_swap_offsets(row_states, step, row_degrees))
        offsets = tl.where(was_swapped, step, offsets)

    edge_ids = offsets + tl.load(starts + out_rows, is_valid, 0)
    tl.store(out_edge_ids + out_edges, edge_ids, is_valid)
    tl.store(out_indices + out_edges, tl.load(indices + edge_ids, is_valid, 0), is_valid)


@triton.jit(do_not_specialize=["key", "count"])
def _draw_random_bits_kernel(
    rows: tl.tensor, counters: tl.tensor, out: tl.tensor, key: tl.tensor, count: tl.tensor, block_size: tl.constexpr
) -> None:
    offsets = tl.program_id(0).to(tl.int64) * block_size + tl.arange(0, block_size)
    is_valid = offsets < count
    row_states = _derive_row_states(key, tl.load(rows + offsets, is_valid, 0))
    tl.store(out + offsets, _hash_counters(row_states, tl.load(counters + offsets, is_valid, 0)), is_valid)


@triton.jit(do_not_specialize=["count"])
def _search_rows_kernel(
    indptr: tl.tensor,
    values: tl.tensor,
    rows: tl.tensor,
    bounds: tl.tensor,
    out: tl.tensor,
    count: tl.tensor,
    block_size: tl.constexpr,
) -> None:
    queries = tl.program_id(0).to(tl.int64) * block_size + tl.arange(0, block_size)
    is_valid = queries < count
    row_pointers = indptr + tl.load(rows + queries, is_valid, 0)
    low = tl.load(row_pointers, is_valid, 0)
    high = tl.load(row_pointers + 1, is_valid, 0)
    tl.store(out + queries, find_lower_bounds(values, low, high, tl.load(bounds + queries, is_valid, 0)), is_valid)
