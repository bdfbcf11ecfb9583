"""Neighbor sampling without replacement: uniform, weighted and LABOR."""

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from graphsage.kernels.cpu.codegen import LANES
from graphsage.kernels.cpu.jit import Kernel, ParallelKernel, to_factor_matrix
from graphsage.kernels.cpu.partition import partition_rows
from graphsage.kernels.cpu.rng import derive_row_state, draw_random_bits
from graphsage.kernels.cpu.simd import load_lanes, prefetch_line, store_lanes
from graphsage.kernels.cpu.threading import choose_thread_count
from graphsage.kernels.csr import CSR
from graphsage.kernels.results import SampledRows
from graphsage.kernels.rng import RANDOM_BITS

_WORK_PER_DRAW = 16  # In element operations.
_LOOKAHEAD_ROWS = 16
_PREFETCHED_LINES_PER_ROW = 3
_RANDOM_RANGE = 2**RANDOM_BITS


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
    indptr, starts, degrees = torch.empty(3, rows.shape[0] + 1, dtype=torch.int64)
    if edge_ranges is None:
        _locate_rows_kernel(matrix.indptr, rows, starts, degrees)
    else:
        starts, stops = edge_ranges
        degrees = stops - starts
    _build_indptr_kernel(degrees, fanout, indptr)
    edge_ids = torch.empty(int(indptr[-1]), dtype=torch.int64)
    num_threads = choose_thread_count(_WORK_PER_DRAW * edge_ids.shape[0])

    if weights is None and not labor:
        indices = torch.empty(edge_ids.shape, dtype=torch.int32)
        _sample_uniform_kernel(num_threads, matrix.indices, rows, starts, degrees, key, indptr, edge_ids, indices)
        return SampledRows(CSR(indptr, indices, matrix.num_columns), edge_ids)

    priorities = torch.full(edge_ids.shape, torch.inf, dtype=torch.float64)
    weight_matrix = to_factor_matrix(None if weights is None else weights.float())
    _sample_by_priority_kernel(
        num_threads, matrix.indices, rows, starts, degrees, weight_matrix, key, labor, indptr, edge_ids, priorities
    )
    # A row with too few edges of positive weight leaves some of its positions unused.
    is_used = priorities.isfinite()
    indptr = functional.pad(is_used.cumsum(0), (1, 0))[indptr]
    edge_ids = edge_ids[is_used]
    return SampledRows(CSR(indptr, matrix.indices.index_select(0, edge_ids), matrix.num_columns), edge_ids)


def select_rows(matrix: CSR, rows: Tensor) -> CSR:
    indptr, starts, degrees = torch.empty(3, rows.shape[0] + 1, dtype=torch.int64)
    _locate_rows_kernel(matrix.indptr, rows, starts, degrees)
    _build_indptr_kernel(degrees, -1, indptr)
    indices = torch.from_numpy(np.empty(int(indptr[-1]), np.int32))  # NumPy requests huge pages. PyTorch does not.
    _copy_rows_kernel(choose_thread_count(indices.shape[0]), matrix.indices[None], starts, indptr, indices[None])
    return CSR(indptr, indices, matrix.num_columns)


@Kernel
def _locate_rows_kernel(indptr: np.ndarray, rows: np.ndarray, starts: np.ndarray, degrees: np.ndarray) -> None:
    for position in range(len(rows)):
        starts[position] = indptr[rows[position]]
        degrees[position] = indptr[rows[position] + 1] - starts[position]


@Kernel
def _build_indptr_kernel(degrees: np.ndarray, fanout: int, out_indptr: np.ndarray) -> None:
    total = 0
    out_indptr[0] = 0
    for position in range(len(out_indptr) - 1):
        total += degrees[position] if fanout < 0 else min(degrees[position], fanout)
        out_indptr[position + 1] = total


@ParallelKernel
def _copy_rows_kernel(
    thread_id: int,
    num_threads: int,
    indices: np.ndarray,
    starts: np.ndarray,
    out_indptr: np.ndarray,
    out_indices: np.ndarray,
) -> None:
    position_start, position_stop = partition_rows(out_indptr, thread_id, num_threads)
    for position in range(position_start, position_stop):
        future_start = starts[min(position + _LOOKAHEAD_ROWS, position_stop - 1)]
        for line in range(_PREFETCHED_LINES_PER_ROW):
            prefetch_line(indices, 0, future_start + line * LANES)
        degree = out_indptr[position + 1] - out_indptr[position]
        for offset in range(0, degree, LANES):
            columns = load_lanes(indices, 0, starts[position] + offset, degree - offset)
            store_lanes(out_indices, 0, out_indptr[position] + offset, degree - offset, columns)


@ParallelKernel
def _sample_uniform_kernel(
    thread_id: int,
    num_threads: int,
    indices: np.ndarray,
    rows: np.ndarray,
    starts: np.ndarray,
    degrees: np.ndarray,
    key: int,
    out_indptr: np.ndarray,
    out_edge_ids: np.ndarray,
    out_indices: np.ndarray,
) -> None:
    """Take the first elements of a Fisher-Yates shuffle of each row, without materializing the permutation."""
    position_start, position_stop = partition_rows(out_indptr, thread_id, num_threads)
    for position in range(position_start, position_stop):
        edge_start = starts[position]
        degree = degrees[position]
        out_start = out_indptr[position]
        sample_size = out_indptr[position + 1] - out_start
        if sample_size == degree:
            for draw in range(sample_size):
                out_edge_ids[out_start + draw] = edge_start + draw
            continue

        # First record the offset that each draw swaps with, and then trace it back through the earlier swaps.
        row_state = derive_row_state(key, rows[position])
        for draw in range(sample_size):
            distance = (draw_random_bits(row_state, draw) * (degree - draw)) >> RANDOM_BITS
            out_edge_ids[out_start + draw] = draw + distance
        for draw in range(sample_size - 1, -1, -1):
            offset = out_edge_ids[out_start + draw]
            for previous_draw in range(draw - 1, -1, -1):
                offset = previous_draw if out_edge_ids[out_start + previous_draw] == offset else offset
            out_edge_ids[out_start + draw] = edge_start + offset

    # In a separate loop, many of these cache misses are in flight at once.
    for out_edge in range(out_indptr[position_start], out_indptr[position_stop]):
        out_indices[out_edge] = indices[out_edge_ids[out_edge]]


@ParallelKernel
def _sample_by_priority_kernel(
    thread_id: int,
    num_threads: int,
    indices: np.ndarray,
    rows: np.ndarray,
    starts: np.ndarray,
    degrees: np.ndarray,
    weights: np.ndarray,
    key: int,
    labor: bool,
    out_indptr: np.ndarray,
    out_edge_ids: np.ndarray,
    priorities: np.ndarray,
) -> None:
    """Give each edge an exponential variate whose rate is its weight, and keep the lowest ones of each row.

    `priorities` starts at infinity, and is kept sorted within each row by insertion.
    """
    position_start, position_stop = partition_rows(out_indptr, thread_id, num_threads)
    for position in range(position_start, position_stop):
        edge_start = starts[position]
        out_start = out_indptr[position]
        out_stop = out_indptr[position + 1]
        if out_start == out_stop:
            continue
        keeps_all_edges = out_stop - out_start == degrees[position]
        row_state = derive_row_state(key, 0 if labor else rows[position])
        for offset in range(degrees[position]):
            edge = edge_start + offset
            weight = weights[edge, 0]
            if keeps_all_edges:
                out_edge_ids[out_start + offset] = edge
                priorities[out_start + offset] = 0 if weight > 0 else np.inf
                continue
            counter = np.int64(indices[edge]) if labor else offset
            uniform = draw_random_bits(row_state, counter) / _RANDOM_RANGE
            # The priority is at least uniform / weight, which rejects most edges without a logarithm.
            if weight <= 0 or uniform >= priorities[out_stop - 1] * weight:
                continue
            priority = -np.log1p(-uniform) / weight
            insertion = out_stop - 1
            if priority < priorities[insertion]:
                while insertion > out_start and priority < priorities[insertion - 1]:
                    out_edge_ids[insertion] = out_edge_ids[insertion - 1]
                    priorities[insertion] = priorities[insertion - 1]
                    insertion -= 1
                out_edge_ids[insertion] = edge
                priorities[insertion] = priority
