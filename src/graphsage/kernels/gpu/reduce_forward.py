"""The running statistics of each row's messages. The same functions merge one message and the statistics of a tile.

The buffers are those of `reduce._Statistics`: plane `p` of row `r` is row `planes * r + p` of a matrix.
"""

import triton
import triton.language as tl

from graphsage.kernels.gpu.tiling import get_edges_at_step, load_block, locate_items, store_block

_LOWEST_SCORE = tl.constexpr(-3e38)  # Finite, so that the difference of two initial scores is not NaN.


@triton.jit
def _merge_maximum(
    maximum: tl.tensor, tie_count: tl.tensor, other_maximum: tl.tensor, other_tie_count: tl.tensor, mask: tl.tensor
) -> tuple[tl.tensor, ...]:
    is_nan = other_maximum != other_maximum  # NaN propagates, as in PyTorch.
    is_greater = mask & ((other_maximum > maximum) | is_nan)
    tie_count = tl.where(mask & (other_maximum == maximum), tie_count + other_tie_count, tie_count)
    return tl.where(is_greater, other_maximum, maximum), tl.where(is_greater, other_tie_count, tie_count)


@triton.jit
def _merge_moments(
    mean: tl.tensor,
    squares: tl.tensor,
    count: tl.tensor,
    other_mean: tl.tensor,
    other_squares: tl.tensor,
    other_count: tl.tensor,
) -> tuple[tl.tensor, ...]:
    """Chan's update of the mean and the sum of squared deviations, which never subtracts two large sums."""
    fraction = (other_count / tl.maximum(count + other_count, 1.0))[:, None]
    delta = tl.where(fraction > 0, other_mean - mean, 0.0)
    return mean + delta * fraction, squares + other_squares + delta * (delta * (count[:, None] * fraction))


@triton.jit
def _merge_softmax(
    max_score: tl.tensor,
    exp_sum: tl.tensor,
    weighted_sum: tl.tensor,
    other_max_score: tl.tensor,
    other_exp_sum: tl.tensor,
    other_weighted_sum: tl.tensor,
    mask: tl.tensor,
) -> tuple[tl.tensor, ...]:
    """Rescale both pairs of sums to the larger maximum score, and add them."""
    new_max_score = tl.where(mask, tl.maximum(max_score, other_max_score), max_score)
    factor = tl.exp(max_score - new_max_score)
    other_factor = tl.where(mask, tl.exp(tl.minimum(other_max_score - new_max_score, 0.0)), 0.0)
    exp_sum = exp_sum * factor + other_exp_sum * other_factor
    weighted_sum = weighted_sum * factor + other_weighted_sum * other_factor
    return new_max_score, exp_sum, weighted_sum


@triton.jit(do_not_specialize=["num_rows", "item_count"])
def gather_statistics_kernel(
    indptr: tl.tensor,
    indices: tl.tensor,
    num_rows: tl.tensor,
    item_count: tl.tensor,
    width: tl.tensor,
    weights: tl.tensor,
    x: tl.tensor,
    x_stride: tl.tensor,
    temperatures: tl.tensor,
    sums: tl.tensor,
    maxima: tl.tensor,
    minima: tl.tensor,
    moments: tl.tensor,
    softmaxes: tl.tensor,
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
    if softmaxes is not None:
        temperature = tl.load(temperatures + columns, columns < width, 0.0).to(tl.float32)[None, :]
    zeros = tl.zeros((block_rows, block_columns), tl.float32)
    ones = zeros + 1.0
    count = tl.zeros((block_rows,), tl.float32)
    total = zeros
    maximum = zeros - float("inf")
    max_ties = zeros
    negated_minimum = zeros - float("inf")
    min_ties = zeros
    mean = zeros
    squares = zeros
    max_score = zeros + _LOWEST_SCORE
    exp_sum = zeros
    weighted_sum = zeros

    # Merge the edges outside complete tiles, one at a time.
    step = 0
    step_count = tl.max(edge_counts)
    while step < step_count:
        is_active = step < edge_counts
        mask = is_active[:, None] & column_mask
        edges = get_edges_at_step(step, starts, first_tiles, tile_counts, tile_edges)
        messages = load_block(x, x_stride, tl.load(indices + edges, is_active, 0), columns, mask)
        if weights is not None:
            messages *= tl.load(weights + edges, is_active, 0.0).to(tl.float32)[:, None]
        total += messages
        if maxima is not None:
            maximum, max_ties = _merge_maximum(maximum, max_ties, messages, ones, mask)
        if minima is not None:
            negated_minimum, min_ties = _merge_maximum(negated_minimum, min_ties, -messages, ones, mask)
        if moments is not None:
            mean, squares = _merge_moments(mean, squares, count, messages, zeros, is_active.to(tl.float32))
        if softmaxes is not None:
            max_score, exp_sum, weighted_sum = _merge_softmax(
                max_score, exp_sum, weighted_sum, messages * temperature, ones, messages, mask
            )
        count += is_active.to(tl.float32)
        step += 1

    # Merge the results of the tile pass.
    tile = 0
    max_tile_count = tl.max(tile_counts)
    while tile < max_tile_count:
        tile_rows = num_rows + first_tiles + tile
        tile_mask = (tile < tile_counts)[:, None] & column_mask
        tile_sizes = (tile < tile_counts).to(tl.float32) * tile_edges
        if sums is not None:
            total += load_block(sums, width, tile_rows, columns, tile_mask)
        if maxima is not None:
            tile_extreme = load_block(maxima, width, 2 * tile_rows, columns, tile_mask)
            tile_ties = load_block(maxima, width, 2 * tile_rows + 1, columns, tile_mask)
            maximum, max_ties = _merge_maximum(maximum, max_ties, tile_extreme, tile_ties, tile_mask)
        if minima is not None:
            tile_extreme = load_block(minima, width, 2 * tile_rows, columns, tile_mask)
            tile_ties = load_block(minima, width, 2 * tile_rows + 1, columns, tile_mask)
            negated_minimum, min_ties = _merge_maximum(negated_minimum, min_ties, tile_extreme, tile_ties, tile_mask)
        if moments is not None:
            tile_mean = load_block(moments, width, 2 * tile_rows, columns, tile_mask)
            tile_squares = load_block(moments, width, 2 * tile_rows + 1, columns, tile_mask)
            mean, squares = _merge_moments(mean, squares, count, tile_mean, tile_squares, tile_sizes)
        if softmaxes is not None:
            tile_max_score = load_block(softmaxes, width, 3 * tile_rows, columns, tile_mask)
            tile_exp_sum = load_block(softmaxes, width, 3 * tile_rows + 1, columns, tile_mask)
            tile_weighted_sum = load_block(softmaxes, width, 3 * tile_rows + 2, columns, tile_mask)
            max_score, exp_sum, weighted_sum = _merge_softmax(
                max_score, exp_sum, weighted_sum, tile_max_score, tile_exp_sum, tile_weighted_sum, tile_mask
            )
        count += tile_sizes
        tile += 1

    out_rows = items
    if is_tile_pass:
        out_rows += num_rows
    item_mask = is_valid[:, None] & column_mask
    if sums is not None:
        store_block(sums, width, out_rows, columns, item_mask, total)
    if maxima is not None:
        store_block(maxima, width, 2 * out_rows, columns, item_mask, maximum)
        store_block(maxima, width, 2 * out_rows + 1, columns, item_mask, max_ties)
    if minima is not None:
        store_block(minima, width, 2 * out_rows, columns, item_mask, negated_minimum)
        store_block(minima, width, 2 * out_rows + 1, columns, item_mask, min_ties)
    if moments is not None:
        store_block(moments, width, 2 * out_rows, columns, item_mask, mean)
        store_block(moments, width, 2 * out_rows + 1, columns, item_mask, squares)
    if softmaxes is not None:
        store_block(softmaxes, width, 3 * out_rows, columns, item_mask, max_score)
        store_block(softmaxes, width, 3 * out_rows + 1, columns, item_mask, exp_sum)
        store_block(softmaxes, width, 3 * out_rows + 2, columns, item_mask, weighted_sum)
