"""The product of a sparse and a dense matrix. With the matrix transposed, it is also its own gradient."""

import torch
import triton
import triton.language as tl
from torch import Tensor

from graphsage.kernels.csr import CSR
from graphsage.kernels.gpu.launch import to_contiguous
from graphsage.kernels.gpu.tiling import (
    count_edge_tiles,
    get_edges_at_step,
    launch_two_passes,
    load_block,
    locate_items,
    store_block,
)

_UNROLL = tl.constexpr(4)  # The number of loads in flight.


def gather_sum(
    matrix: CSR,
    x: Tensor,
    out: Tensor,
    *,
    weights: Tensor | None = None,
    row_scales: Tensor | None = None,
    accumulate: bool = False,
) -> None:
    width = out.shape[1]
    tile_sums = out.new_empty(count_edge_tiles(matrix) + 1, width, dtype=torch.float32)
    launch_two_passes(
        _gather_sum_kernel,
        matrix,
        width,
        to_contiguous(weights),
        to_contiguous(row_scales),
        x.detach(),
        x.stride(0),
        out.detach(),
        out.stride(0),
        tile_sums,
        accumulate=accumulate,
    )


@triton.jit(do_not_specialize=["num_rows", "item_count"])
def _gather_sum_kernel(
    indptr: tl.tensor,
    indices: tl.tensor,
    num_rows: tl.tensor,
    item_count: tl.tensor,
    width: tl.tensor,
    weights: tl.tensor,
    row_scales: tl.tensor,
    x: tl.tensor,
    x_stride: tl.tensor,
    out: tl.tensor,
    out_stride: tl.tensor,
    tile_sums: tl.tensor,
    accumulate: tl.constexpr,
    is_tile_pass: tl.constexpr,
    tile_edges: tl.constexpr,
    block_rows: tl.constexpr,
    block_columns: tl.constexpr,
) -> None:
    items, is_valid, _, starts, edge_counts, first_tiles, tile_counts = locate_items(
        indptr, num_rows, item_count, is_tile_pass, tile_edges, block_rows
    )
    columns = tl.program_id(1) * block_columns + tl.arange(0, block_columns)
    column_mask = (columns < width)[None, :]
    total = tl.zeros((block_rows, block_columns), tl.float32)

    step = 0
    step_count = tl.max(edge_counts)
    while step < step_count:
        for offset in tl.static_range(_UNROLL):
            is_active = step + offset < edge_counts
            edges = get_edges_at_step(step + offset, starts, first_tiles, tile_counts, tile_edges)
            sources = tl.load(indices + edges, is_active, 0)
            messages = load_block(x, x_stride, sources, columns, is_active[:, None] & column_mask)
            if weights is not None:
                messages *= tl.load(weights + edges, is_active, 0.0).to(tl.float32)[:, None]
            total += messages
        step += _UNROLL

    item_mask = is_valid[:, None] & column_mask
    if is_tile_pass:
        store_block(tile_sums, width, items, columns, item_mask, total)
    else:
        tile = 0
        max_tile_count = tl.max(tile_counts)
        while tile < max_tile_count:
            tile_mask = (tile < tile_counts)[:, None] & column_mask
            total += load_block(tile_sums, width, first_tiles + tile, columns, tile_mask)
            tile += 1
        if row_scales is not None:
            total *= tl.load(row_scales + items, is_valid, 0.0).to(tl.float32)[:, None]
        if accumulate:
            total += load_block(out, out_stride, items, columns, item_mask)
        store_block(out, out_stride, items, columns, item_mask, total)
