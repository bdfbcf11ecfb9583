"""Iterating over the rows of a sparse matrix, with rows of high degree split across programs.

The edges are divided into tiles of `TILE_EDGES`. The tile pass reduces each tile that lies entirely within one row.
The row pass reduces the remaining edges of each row, and then the results of its tiles. This needs no atomics, so
results are deterministic, and the host never waits to learn which rows are long. An item is a tile in the first
pass, and a row in the second.
"""

import triton
import triton.language as tl

from graphsage.kernels.csr import CSR
from graphsage.kernels.gpu.launch import BLOCK_ELEMENTS, IS_INTERPRETED, choose_block_columns, launch_kernel

TILE_EDGES = 32 if IS_INTERPRETED else 256  # Small in the interpreter, so that small tests have split rows.


def count_edge_tiles(matrix: CSR) -> int:
    """Return the number of complete tiles."""
    return matrix.nnz // TILE_EDGES


def launch_two_passes(
    kernel: triton.JITFunction, matrix: CSR, width: int, *arguments: object, **constants: int
) -> None:
    """Launch both passes of a kernel whose parameters start with `indptr, indices, num_rows, item_count, width`."""
    block_columns = choose_block_columns(width)
    block_rows = BLOCK_ELEMENTS // block_columns
    for is_tile_pass in (True, False):
        item_count = count_edge_tiles(matrix) if is_tile_pass else matrix.num_rows
        launch_kernel(
            kernel,
            (triton.cdiv(item_count, block_rows), triton.cdiv(width, block_columns)),
            matrix.indptr,
            matrix.indices,
            matrix.num_rows,
            item_count,
            width,
            *arguments,
            is_tile_pass=is_tile_pass,
            tile_edges=TILE_EDGES,
            block_rows=block_rows,
            block_columns=block_columns,
            **constants,
        )


@triton.jit
def find_lower_bounds(values: tl.tensor, low: tl.tensor, high: tl.tensor, bounds: tl.tensor) -> tl.tensor:
    """Return for each bound the first index in `range(low, high)` with `values[index] >= bound`, or `high`."""
    while tl.max(high - low) > 0:
        middle = (low + high) >> 1
        is_active = low < high
        is_below = tl.load(values + middle, is_active, 0) < bounds
        high = tl.where(is_active & (is_below == 0), middle, high)
        low = tl.where(is_active & is_below, middle + 1, low)
    return low


@triton.jit
def find_edge_rows(indptr: tl.tensor, num_rows: tl.tensor, edges: tl.tensor, is_valid: tl.tensor) -> tl.tensor:
    """Return the row that contains each of `edges`, and 0 where `is_valid` is false."""
    zeros = tl.zeros_like(edges)
    return find_lower_bounds(indptr + 1, zeros, tl.where(is_valid, zeros + num_rows, zeros), edges + 1)


@triton.jit
def locate_items(
    indptr: tl.tensor,
    num_rows: tl.tensor,
    item_count: tl.tensor,
    is_tile_pass: tl.constexpr,
    tile_edges: tl.constexpr,
    block_rows: tl.constexpr,
) -> tuple[tl.tensor, ...]:
    """Describe this program's items, with vectors `[block_rows]`. Triton functions can return only plain tuples.

    Returns:
        items: The index of each item.
        is_valid: Whether the item exists and, for a tile, lies within one row.
        rows: Its row.
        starts: Its first edge.
        edge_counts: The number of edges that it reads itself.
        first_tiles: Its first complete tile.
        tile_counts: The number of complete tiles whose results it reads.
    """
    items = tl.program_id(0).to(tl.int64) * block_rows + tl.arange(0, block_rows)
    is_valid = items < item_count
    if is_tile_pass:
        starts = items * tile_edges
        rows = find_edge_rows(indptr, num_rows, starts, is_valid)
        is_valid = is_valid & (tl.load(indptr + rows + 1, is_valid, 0) >= starts + tile_edges)
        edge_counts = is_valid.to(tl.int64) * tile_edges
        first_tiles = items
        tile_counts = tl.zeros_like(items)
    else:
        rows = items
        starts = tl.load(indptr + rows, is_valid, 0)
        stops = tl.load(indptr + rows + 1, is_valid, 0)
        first_tiles = (starts + tile_edges - 1) // tile_edges
        tile_counts = tl.maximum(stops // tile_edges - first_tiles, 0)
        edge_counts = stops - starts - tile_counts * tile_edges
    return items, is_valid, rows, starts, edge_counts, first_tiles, tile_counts


@triton.jit
def get_edges_at_step(
    step: tl.tensor, starts: tl.tensor, first_tiles: tl.tensor, tile_counts: tl.tensor, tile_edges: tl.constexpr
) -> tl.tensor:
    """Return the edge that each item reads at `step`, skipping the edges of its complete tiles."""
    edges = starts + step
    return tl.where(edges >= first_tiles * tile_edges, edges + tile_counts * tile_edges, edges)


@triton.jit
def load_block(matrix: tl.tensor, stride: tl.tensor, rows: tl.tensor, columns: tl.tensor, mask: tl.tensor) -> tl.tensor:
    """Return `matrix[rows][:, columns]` as fp32, with 0 outside `mask`."""
    return tl.load(matrix + rows.to(tl.int64)[:, None] * stride + columns[None, :], mask, 0.0).to(tl.float32)


@triton.jit
def store_block(
    matrix: tl.tensor, stride: tl.tensor, rows: tl.tensor, columns: tl.tensor, mask: tl.tensor, values: tl.tensor
) -> None:
    tl.store(matrix + rows.to(tl.int64)[:, None] * stride + columns[None, :], values.to(matrix.dtype.element_ty), mask)
