"""The gradient of the reductions: over the transposed matrix, each source gathers from the targets that read it.

The buffers are the result of `reduce._compute_coefficients`, in the layout that `reduce_forward` describes.
"""

import triton
import triton.language as tl

from graphsage.kernels.gpu.tiling import get_edges_at_step, load_block, locate_items, store_block


@triton.jit(do_not_specialize=["num_rows", "item_count"])
def gather_gradients_kernel(
    indptr: tl.tensor,
    indices: tl.tensor,
    num_rows: tl.tensor,
    item_count: tl.tensor,
    width: tl.tensor,
    edge_ids: tl.tensor,
    weights: tl.tensor,
    x: tl.tensor,
    x_stride: tl.tensor,
    temperatures: tl.tensor,
    sums: tl.tensor,
    maxima: tl.tensor,
    minima: tl.tensor,
    moments: tl.tensor,
    softmaxes: tl.tensor,
    grad_x: tl.tensor,
    grad_temperatures: tl.tensor,
    grad_weights: tl.tensor,
    is_tile_pass: tl.constexpr,
    tile_edges: tl.constexpr,
    block_rows: tl.constexpr,
    block_columns: tl.constexpr,
) -> None:
    items, is_valid, sources, starts, edge_counts, first_tiles, tile_counts = locate_items(
        indptr, num_rows, item_count, is_tile_pass, tile_edges, block_rows
    )
    columns = tl.program_id(1) * block_columns + tl.arange(0, block_columns)
    column_mask = (columns < width)[None, :]
    item_mask = is_valid[:, None] & column_mask
    features = load_block(x, x_stride, sources, columns, item_mask)
    if softmaxes is not None:
        temperature = tl.load(temperatures + columns, columns < width, 0.0).to(tl.float32)[None, :]
    zeros = tl.zeros((block_rows, block_columns), tl.float32)
    grad_features = zeros
    grad_temperature = zeros

    # Add the edges outside complete tiles, one at a time.
    step = 0
    step_count = tl.max(edge_counts)
    while step < step_count:
        is_active = step < edge_counts
        mask = is_active[:, None] & column_mask
        positions = get_edges_at_step(step, starts, first_tiles, tile_counts, tile_edges)
        targets = tl.load(indices + positions, is_active, 0).to(tl.int64)
        messages = features
        if weights is not None:
            edges = tl.load(edge_ids + positions, is_active, 0)
            weight = tl.load(weights + edges, is_active, 0.0).to(tl.float32)[:, None]
            messages = features * weight

        grad_messages = zeros
        if sums is not None:
            grad_messages += load_block(sums, width, targets, columns, mask)
        if maxima is not None:
            is_extreme = mask & (messages == load_block(maxima, width, 2 * targets, columns, mask))
            grad_messages += load_block(maxima, width, 2 * targets + 1, columns, is_extreme)
        if minima is not None:
            is_extreme = mask & (-messages == load_block(minima, width, 2 * targets, columns, mask))
            grad_messages += load_block(minima, width, 2 * targets + 1, columns, is_extreme)
        if moments is not None:
            deviations = messages - load_block(moments, width, 2 * targets, columns, mask)
            grad_messages += deviations * load_block(moments, width, 2 * targets + 1, columns, mask)
        if softmaxes is not None:
            max_score = load_block(softmaxes, width, 3 * targets, columns, mask)
            coefficient = load_block(softmaxes, width, 3 * targets + 1, columns, mask)
            result = load_block(softmaxes, width, 3 * targets + 2, columns, mask)
            weighted_grad = tl.exp(tl.minimum(messages * temperature - max_score, 0.0)) * coefficient
            grad_scores = weighted_grad * (messages - result)
            grad_messages += weighted_grad + temperature * grad_scores
            grad_temperature += tl.where(mask, grad_scores * messages, 0.0)
        grad_messages = tl.where(mask, grad_messages, 0.0)

        if grad_weights is not None:
            offsets = edges * tl.num_programs(1) + tl.program_id(1)
            tl.store(grad_weights + offsets, tl.sum(grad_messages * features, 1), is_active)
        if weights is not None:
            grad_messages *= weight
        grad_features += grad_messages
        step += 1

    # Add the results of the tile pass.
    tile = 0
    max_tile_count = tl.max(tile_counts)
    while tile < max_tile_count:
        tile_rows = num_rows + first_tiles + tile
        tile_mask = (tile < tile_counts)[:, None] & column_mask
        grad_features += load_block(grad_x, width, tile_rows, columns, tile_mask)
        if grad_temperatures is not None:
            grad_temperature += load_block(grad_temperatures, width, tile_rows, columns, tile_mask)
        tile += 1

    out_rows = items
    if is_tile_pass:
        out_rows += num_rows
    store_block(grad_x, width, out_rows, columns, item_mask, grad_features)
    if grad_temperatures is not None:
        store_block(grad_temperatures, width, out_rows, columns, item_mask, grad_temperature)
