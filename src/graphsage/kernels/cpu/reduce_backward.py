"""The backward pass of `reduce_neighbors`.

It iterates over the transposed matrix, so each gradient row has one writer and the results are deterministic.
"""

import numpy as np

from graphsage.kernels.cpu.codegen import LANES
from graphsage.kernels.cpu.jit import ParallelKernel, compile_inline
from graphsage.kernels.cpu.partition import partition_range, partition_rows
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
    fill_vector,
    load_lanes,
    load_vector,
    multiply_add,
    prefetch_line,
    select_lanes,
    store_lanes,
    store_vector,
    sum_lanes,
)
from graphsage.kernels.cpu.vector_math import compute_exp

_LOOKAHEAD_EDGES = 24
_LOOKAHEAD_SOURCES = 4


@ParallelKernel
def compute_coefficients_kernel(
    thread_id: int,
    num_threads: int,
    degrees: np.ndarray,
    row_scales: np.ndarray,
    output_positions: np.ndarray,
    section_starts: np.ndarray,
    width: int,
    grad: np.ndarray,
    state: np.ndarray,
) -> None:
    """Write to `state` the factor of each gradient term that depends only on the target, so that edges fetch less."""
    row_start, row_stop = partition_range(len(grad), thread_id, num_threads)
    for row in range(row_start, row_stop):
        for reduction in range(len(output_positions)):
            position = output_positions[reduction]
            if position < 0:
                continue
            scale = np.float64(row_scales[row, position])
            if reduction == VAR:
                scale *= 2
            if reduction in (MEAN, VAR, STD):
                scale /= max(degrees[row], 1)
            term = GRAD_TERMS[reduction]
            section = section_starts[term]
            is_second_of_term = term != reduction and output_positions[term] >= 0
            for column in range(0, width, LANES):
                state_row = get_state_row(len(grad), row, column)
                coefficient = load_lanes(grad, row, position * width + column, width - column) * scale
                if reduction == STD:
                    coefficient = coefficient * load_vector(state, state_row, section + INVERSE_STD_OFFSET)
                elif reduction in (MAX, MIN):
                    coefficient = coefficient / load_vector(state, state_row, section + TIE_COUNT_OFFSET)
                elif reduction == SOFTMAX:
                    coefficient = coefficient * load_vector(state, state_row, section + INVERSE_NORMALIZER_OFFSET)
                if is_second_of_term:
                    coefficient = coefficient + load_vector(state, state_row, section)
                store_vector(state, state_row, section, coefficient)


@ParallelKernel
def gather_gradients_kernel(
    thread_id: int,
    num_threads: int,
    indptr: np.ndarray,
    targets: np.ndarray,
    edge_ids: np.ndarray,
    weights: np.ndarray,
    x: np.ndarray,
    temperatures: np.ndarray,
    section_starts: np.ndarray,
    state: np.ndarray,
    grad_x: np.ndarray,
    grad_weights: np.ndarray,
    thread_grad_temperatures: np.ndarray,
) -> None:
    """Sum the gradients of each source's messages. `indptr`, `targets` and `edge_ids` are the transposed matrix.

    `grad_weights` starts at 0, or is empty if it is not required.
    """
    width = x.shape[1]
    padded_width = temperatures.shape[1]
    sum_section = section_starts[SUM]
    max_section = section_starts[MAX]
    min_section = section_starts[MIN]
    variance_section = section_starts[VAR]
    softmax_section = section_starts[SOFTMAX]
    source_start, source_stop = partition_rows(indptr, thread_id, num_threads)
    for column in range(0, padded_width, LANES):
        num_targets = len(state) * LANES // padded_width
        column_state = state[get_state_row(num_targets, 0, column) :]
        temperature = load_vector(temperatures, 0, column)
        grad_temperature = fill_vector(0.0)
        for source in range(source_start, source_stop):
            prefetch_line(x, source + _LOOKAHEAD_SOURCES, column)
            prefetch_line(grad_x, source + _LOOKAHEAD_SOURCES, column)
            features = load_lanes(x, source, column, width - column)
            grad_features = fill_vector(0.0)
            for position in range(np.uint64(indptr[source]), np.uint64(indptr[source + 1])):
                target = targets[position]
                edge = np.uint64(edge_ids[position])
                future_position = min(int(np.int64(position)) + _LOOKAHEAD_EDGES, len(targets) - 1)
                future_target = targets[np.uint64(future_position)]
                weight = fill_vector(weights[edge, 0])
                message = features * weight

                grad_message = fill_vector(0.0)
                if sum_section >= 0:
                    grad_message = _load_state(column_state, target, future_target, sum_section)
                if max_section >= 0:
                    grad_max = _compute_extreme_grad(column_state, target, future_target, max_section, message)
                    grad_message = grad_message + grad_max
                if min_section >= 0:
                    grad_min = _compute_extreme_grad(column_state, target, future_target, min_section, message)
                    grad_message = grad_message + grad_min
                if variance_section >= 0:
                    mean = _load_state(column_state, target, future_target, variance_section + MEAN_OFFSET)
                    coefficient = _load_state(column_state, target, future_target, variance_section)
                    grad_message = multiply_add(coefficient, message - mean, grad_message)
                if softmax_section >= 0:
                    result = _load_state(column_state, target, future_target, softmax_section + SOFTMAX_RESULT_OFFSET)
                    max_score = _load_state(column_state, target, future_target, softmax_section + MAX_SCORE_OFFSET)
                    coefficient = _load_state(column_state, target, future_target, softmax_section)
                    deviation = message - result
                    weighted_grad = compute_exp(message * temperature - max_score) * coefficient
                    grad_temperature = multiply_add(weighted_grad * deviation, deviation, grad_temperature)
                    derivative = multiply_add(temperature, deviation, fill_vector(1.0))
                    grad_message = multiply_add(weighted_grad, derivative, grad_message)

                grad_features = multiply_add(grad_message, weight, grad_features)
                if len(grad_weights):
                    grad_weights[edge] += sum_lanes(grad_message * features)
            store_lanes(grad_x, source, column, width - column, grad_features)
        store_vector(thread_grad_temperatures, thread_id, column, grad_temperature)


@compile_inline
def _load_state(state: np.ndarray, target: int, future_target: int, column: int) -> Vector:
    """Load a vector of the state of `target`, and prefetch the same vector of `future_target`."""
    prefetch_line(state, future_target, column)
    return load_vector(state, target, column)


@compile_inline
def _compute_extreme_grad(state: np.ndarray, target: int, future_target: int, section: int, message: Vector) -> Vector:
    """Return the coefficient in the lanes where `message` is an extreme, and 0 in the others."""
    is_extreme = _load_state(state, target, future_target, section + EXTREME_OFFSET) == message
    return select_lanes(is_extreme, _load_state(state, target, future_target, section), fill_vector(0.0))
