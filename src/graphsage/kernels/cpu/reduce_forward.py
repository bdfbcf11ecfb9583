"""The forward pass of `reduce_neighbors`: each message is fetched once, and updates all requested statistics."""

from typing import NamedTuple

import numpy as np

from graphsage.kernels.cpu.codegen import LANES
from graphsage.kernels.cpu.jit import ParallelKernel, compile_inline
from graphsage.kernels.cpu.partition import partition_rows
from graphsage.kernels.cpu.reduce_layout import (
    EXTREME_OFFSET,
    GRAD_TERMS,
    INVERSE_NORMALIZER_OFFSET,
    INVERSE_STD_OFFSET,
    MAX,
    MAX_SCORE_OFFSET,
    MEAN,
    MEAN_OFFSET,
    MIN,
    SOFTMAX,
    SOFTMAX_RESULT_OFFSET,
    STD,
    SUM,
    TIE_COUNT_OFFSET,
    VAR,
    get_state_row,
)
from graphsage.kernels.cpu.simd import (
    Vector,
    compute_sqrt,
    fill_vector,
    is_nan,
    load_lanes,
    load_vector,
    multiply_add,
    prefetch_line,
    select_lanes,
    store_lanes,
    store_vector,
)
from graphsage.kernels.cpu.vector_math import compute_exp

# Rows of a thread's matrix of running statistics.
_CENTER = 0  # The value from which deviations are measured.
_TOTAL = 1
_DEVIATION_SUM = 2
_SQUARED_DEVIATION_SUM = 3
_MAX_SCORE = 4
_EXP_SUM = 5  # The sum of exp(score - max score).
_WEIGHTED_EXP_SUM = 6
_EXTREME = 7  # Two rows: the largest message, and the largest negated message.
_TIE_COUNT = 9  # Two rows: the number of messages that equal each of those.
STATISTIC_COUNT = 11

# The source rows of one batch of edges stay in the L1 cache, while each statistic stays in registers.
_BATCH_EDGES = 32


class _EdgeBatch(NamedTuple):
    """The messages `weights[e, 0] * x[indices[e]]` for `e` in `range(start, stop)`."""

    x: np.ndarray
    indices: np.ndarray
    weights: np.ndarray
    start: int
    stop: int


@ParallelKernel
def reduce_rows_kernel(
    thread_id: int,
    num_threads: int,
    indptr: np.ndarray,
    indices: np.ndarray,
    weights: np.ndarray,
    row_scales: np.ndarray,
    x: np.ndarray,
    temperature: np.ndarray,
    output_positions: np.ndarray,
    section_starts: np.ndarray,
    save_state: bool,
    out: np.ndarray,
    state: np.ndarray,
    thread_statistics: np.ndarray,
) -> None:
    """Fill `out` and `state`. Without `save_state`, each thread overwrites one state row that nothing reads."""
    statistics = thread_statistics[thread_id]
    width = x.shape[1]
    padded_width = temperature.shape[1]
    needs_sum = section_starts[SUM] >= 0
    needs_variance = section_starts[VAR] >= 0
    needs_softmax = section_starts[SOFTMAX] >= 0
    row_start, row_stop = partition_rows(indptr, thread_id, num_threads)
    for row in range(row_start, row_stop):
        edge_start = indptr[row]
        edge_stop = indptr[row + 1]
        _reset_statistics(statistics, _EdgeBatch(x, indices, weights, edge_start, edge_stop), temperature)

        for batch_start in range(edge_start, edge_stop, _BATCH_EDGES):
            batch = _EdgeBatch(x, indices, weights, batch_start, min(batch_start + _BATCH_EDGES, edge_stop))
            for column in range(0, padded_width, LANES):
                if needs_sum:
                    _accumulate_sum(statistics, batch, column)
                for side in range(2):
                    if section_starts[MAX + side] >= 0:
                        _accumulate_extreme(statistics, batch, column, side)
                if needs_variance:
                    _accumulate_deviations(statistics, batch, column)
                if needs_softmax:
                    _accumulate_softmax(statistics, batch, column, load_vector(temperature, 0, column))
            processed_count = batch.stop - edge_start
            is_power_of_two = (processed_count & (processed_count - 1)) == 0
            if needs_variance and batch.stop < edge_stop and is_power_of_two:
                _update_center(statistics, padded_width, processed_count)

        degree = edge_stop - edge_start
        inverse_degree = np.float32(1 / max(degree, 1))
        if needs_variance:
            _update_center(statistics, padded_width, max(degree, 1))
        for reduction in range(len(output_positions)):
            position = output_positions[reduction]
            if position < 0:
                continue
            scale = row_scales[row, position]
            section = section_starts[GRAD_TERMS[reduction]]
            for column in range(0, padded_width, LANES):
                state_row = get_state_row(len(out), row, column) if save_state else thread_id
                if reduction <= MEAN:
                    factor = np.float32(1) if reduction == SUM else inverse_degree
                    result = load_vector(statistics, _TOTAL, column) * factor
                elif reduction <= MIN:
                    result = _finalize_extreme(statistics, column, reduction - MAX, state, state_row, section)
                elif reduction <= STD:
                    result = _finalize_variance(statistics, column, inverse_degree, state, state_row, section)
                    if reduction == STD:
                        result = _finalize_std(result, state, state_row, section)
                else:
                    result = _finalize_softmax(statistics, column, degree, state, state_row, section)
                store_lanes(out, row, position * width + column, width - column, result * scale)


@compile_inline
def _get_sign(side: int) -> float:
    """Return 1 for side 0, which is max, and -1 for side 1, which is min."""
    return 1.0 if side == 0 else -1.0


@compile_inline
def _load_message(batch: _EdgeBatch, edge: int, column: int) -> Vector:
    future_edge = min(edge + _BATCH_EDGES, len(batch.indices) - 1)
    prefetch_line(batch.x, batch.indices[np.uint64(future_edge)], column)
    values = load_lanes(batch.x, batch.indices[np.uint64(edge)], column, batch.x.shape[1] - column)
    return values * batch.weights[np.uint64(edge), 0]


@compile_inline
def _reset_statistics(statistics: np.ndarray, edges: _EdgeBatch, temperature: np.ndarray) -> None:
    """Start from the first message of `edges`, so that the accumulation loops need no special first iteration."""
    for column in range(0, temperature.shape[1], LANES):
        first_message = fill_vector(0.0)
        if edges.stop > edges.start:
            values = load_lanes(edges.x, edges.indices[edges.start], column, edges.x.shape[1] - column)
            first_message = values * edges.weights[edges.start, 0]
        for statistic in (_TOTAL, _DEVIATION_SUM, _SQUARED_DEVIATION_SUM, _EXP_SUM, _WEIGHTED_EXP_SUM):
            store_vector(statistics, statistic, column, fill_vector(0.0))
        for side in range(2):
            store_vector(statistics, _EXTREME + side, column, first_message * _get_sign(side))
            store_vector(statistics, _TIE_COUNT + side, column, fill_vector(0.0))
        store_vector(statistics, _CENTER, column, first_message)
        store_vector(statistics, _MAX_SCORE, column, first_message * load_vector(temperature, 0, column))


@compile_inline
def _accumulate_sum(statistics: np.ndarray, batch: _EdgeBatch, column: int) -> None:
    total = load_vector(statistics, _TOTAL, column)
    for edge in range(batch.start, batch.stop):
        total = total + _load_message(batch, edge, column)
    store_vector(statistics, _TOTAL, column, total)


@compile_inline
def _accumulate_extreme(statistics: np.ndarray, batch: _EdgeBatch, column: int, side: int) -> None:
    """Track the extreme message and the number of messages that equal it. NaN propagates, as in PyTorch."""
    extreme = load_vector(statistics, _EXTREME + side, column)
    tie_count = load_vector(statistics, _TIE_COUNT + side, column)
    for edge in range(batch.start, batch.stop):
        message = _load_message(batch, edge, column) * _get_sign(side)
        is_unchanged = (message <= extreme) | is_nan(extreme)
        tie_count = select_lanes(message == extreme, tie_count + 1.0, tie_count)
        tie_count = select_lanes(is_unchanged, tie_count, fill_vector(1.0))
        extreme = select_lanes(is_unchanged, extreme, message)
    store_vector(statistics, _EXTREME + side, column, extreme)
    store_vector(statistics, _TIE_COUNT + side, column, tie_count)


@compile_inline
def _accumulate_deviations(statistics: np.ndarray, batch: _EdgeBatch, column: int) -> None:
    """Sum deviations from the center instead of raw values, so that a large common offset costs no precision."""
    center = load_vector(statistics, _CENTER, column)
    deviation_sum = load_vector(statistics, _DEVIATION_SUM, column)
    squared_sum = load_vector(statistics, _SQUARED_DEVIATION_SUM, column)
    for edge in range(batch.start, batch.stop):
        deviation = _load_message(batch, edge, column) - center
        deviation_sum = deviation_sum + deviation
        squared_sum = multiply_add(deviation, deviation, squared_sum)
    store_vector(statistics, _DEVIATION_SUM, column, deviation_sum)
    store_vector(statistics, _SQUARED_DEVIATION_SUM, column, squared_sum)


@compile_inline
def _accumulate_softmax(statistics: np.ndarray, batch: _EdgeBatch, column: int, temperature: Vector) -> None:
    """Online softmax: the sums are relative to the largest score so far, and are rescaled when that increases."""
    previous_max_score = load_vector(statistics, _MAX_SCORE, column)
    max_score = previous_max_score
    for edge in range(batch.start, batch.stop):
        score = _load_message(batch, edge, column) * temperature
        max_score = select_lanes(score > max_score, score, max_score)
    correction = compute_exp(previous_max_score - max_score)
    exp_sum = load_vector(statistics, _EXP_SUM, column) * correction
    weighted_sum = load_vector(statistics, _WEIGHTED_EXP_SUM, column) * correction
    for edge in range(batch.start, batch.stop):
        message = _load_message(batch, edge, column)
        exponential = compute_exp(message * temperature - max_score)
        exp_sum = exp_sum + exponential
        weighted_sum = multiply_add(message, exponential, weighted_sum)
    store_vector(statistics, _MAX_SCORE, column, max_score)
    store_vector(statistics, _EXP_SUM, column, exp_sum)
    store_vector(statistics, _WEIGHTED_EXP_SUM, column, weighted_sum)


@compile_inline
def _update_center(statistics: np.ndarray, padded_width: int, count: int) -> None:
    """Move the center to the mean of the first `count` messages.

    In a row of high degree, this prevents a first message that is an outlier from costing precision.
    """
    for column in range(0, padded_width, LANES):
        old_center = load_vector(statistics, _CENTER, column)
        old_sum = load_vector(statistics, _DEVIATION_SUM, column)
        new_center = old_center + old_sum * (1 / count)
        shift = new_center - old_center
        new_sum = old_sum - shift * count
        squared_sum = load_vector(statistics, _SQUARED_DEVIATION_SUM, column) - shift * (old_sum + new_sum)
        store_vector(statistics, _CENTER, column, new_center)
        store_vector(statistics, _DEVIATION_SUM, column, new_sum)
        store_vector(statistics, _SQUARED_DEVIATION_SUM, column, squared_sum)


# Each function below returns one vector of a result, and saves what its gradient needs in `state[state_row, section:]`.


@compile_inline
def _finalize_extreme(
    statistics: np.ndarray, column: int, side: int, state: np.ndarray, state_row: int, section: int
) -> Vector:
    extreme = load_vector(statistics, _EXTREME + side, column) * _get_sign(side)
    store_vector(state, state_row, section + EXTREME_OFFSET, extreme)
    store_vector(state, state_row, section + TIE_COUNT_OFFSET, load_vector(statistics, _TIE_COUNT + side, column))
    return extreme + 0.0  # Adding 0 converts -0 to 0.


@compile_inline
def _finalize_variance(
    statistics: np.ndarray, column: int, inverse_degree: float, state: np.ndarray, state_row: int, section: int
) -> Vector:
    store_vector(state, state_row, section + MEAN_OFFSET, load_vector(statistics, _CENTER, column))
    center_error = load_vector(statistics, _DEVIATION_SUM, column) * inverse_degree  # The fp32 rounding of the mean.
    variance = load_vector(statistics, _SQUARED_DEVIATION_SUM, column) * inverse_degree - center_error * center_error
    return select_lanes(variance < 0.0, fill_vector(0.0), variance)


@compile_inline
def _finalize_std(variance: Vector, state: np.ndarray, state_row: int, section: int) -> Vector:
    std = compute_sqrt(variance)
    inverse_std = select_lanes(std > 0.0, fill_vector(1.0) / std, fill_vector(0.0))
    store_vector(state, state_row, section + INVERSE_STD_OFFSET, inverse_std)
    return std


@compile_inline
def _finalize_softmax(
    statistics: np.ndarray, column: int, degree: int, state: np.ndarray, state_row: int, section: int
) -> Vector:
    inverse_normalizer = fill_vector(0.0)
    if degree > 0:
        inverse_normalizer = fill_vector(1.0) / load_vector(statistics, _EXP_SUM, column)
    result = load_vector(statistics, _WEIGHTED_EXP_SUM, column) * inverse_normalizer
    store_vector(state, state_row, section + SOFTMAX_RESULT_OFFSET, result)
    store_vector(state, state_row, section + MAX_SCORE_OFFSET, load_vector(statistics, _MAX_SCORE, column))
    store_vector(state, state_row, section + INVERSE_NORMALIZER_OFFSET, inverse_normalizer)
    return result
