"""Compiled loops over lists of events. One call replaces dozens of array operations, which dominate a small query."""

from typing import NamedTuple

import numpy as np

from graphsage.features.aggregates.history import EventArrays
from graphsage.features.aggregates.plan import BlockPlan, Hop
from graphsage.features.aggregates.values import find_nullable_columns, get_resolutions
from graphsage.kernels.cpu.jit import Kernel, ParallelKernel, compile_inline
from graphsage.kernels.cpu.partition import partition_range
from graphsage.kernels.cpu.search import find_lower_bound
from graphsage.kernels.cpu.threading import choose_thread_count

# An edge that has always existed has an infinite or a huge age, which is treated as missing.
MAX_FINITE_AGE = 1e30

_WORK_PER_COLUMN = 16  # In element operations.


class ListSummaries(NamedTuple):
    """For each list, its float32 `columns`, and the range of positions of the events that its cutoff can see."""

    columns: np.ndarray
    starts: np.ndarray
    stops: np.ndarray


def summarize_lists(
    events: EventArrays, cutoffs: np.ndarray, hop: Hop, block_plan: BlockPlan, max_age: float
) -> ListSummaries:
    """Return the counts, ages, means and sums of `hop`, in the order of `AggregatePlan.list_hop_features`."""
    values = block_plan.values
    presence_terms = np.full(len(values), -1)
    for term, column in enumerate(find_nullable_columns(values), start=len(values)):
        presence_terms[column] = term
    width = 2 * hop.has_totals + len(hop.count_windows) + len(hop.recent_counts)
    width += len(values) * (len(hop.recent_counts) + 1 + len(hop.sum_windows))
    columns = np.empty((len(cutoffs), width), np.float32)
    visible = np.empty((2, len(cutoffs)), np.int64)
    _summarize_lists_kernel(
        choose_thread_count(_WORK_PER_COLUMN * columns.size),
        *events,
        np.ascontiguousarray(cutoffs, np.float64),
        float(max_age),
        int(hop.has_totals),
        np.array(hop.count_windows, np.float64),
        np.array(hop.recent_counts, np.int64),
        np.array(hop.sum_windows, np.float64),
        get_resolutions(values),
        presence_terms,
        columns,
        visible,
    )
    return ListSummaries(columns, visible[0], visible[1])


def average_groups(rows: np.ndarray, group_sizes: np.ndarray) -> np.ndarray:
    """Return the float32 mean of each group of consecutive float32 `rows`, skipping NaN."""
    means = np.empty((len(group_sizes), rows.shape[1]), np.float32)
    _average_groups_kernel(rows, group_sizes, np.empty((2, rows.shape[1])), means)
    return means


@compile_inline
def _compute_age(times: np.ndarray, first: int, stop: int, cutoff: float) -> float:
    if first == stop or cutoff - times[first] > MAX_FINITE_AGE:
        return np.nan
    return float(cutoff - times[first])


@compile_inline
def _write_means(
    prefix_sums: np.ndarray, first: int, stop: int, resolutions: np.ndarray, presence_terms: np.ndarray, out: np.ndarray
) -> None:
    for value in range(len(resolutions)):
        term = presence_terms[value]
        count = stop - first if term < 0 else prefix_sums[stop, term] - prefix_sums[first, term]
        total = (prefix_sums[stop, value] - prefix_sums[first, value]) * resolutions[value]
        out[value] = total / count if count else np.nan


@ParallelKernel
def _summarize_lists_kernel(
    thread_id: int,
    num_threads: int,
    list_starts: np.ndarray,
    list_stops: np.ndarray,
    times: np.ndarray,
    prefix_sums: np.ndarray,
    cutoffs: np.ndarray,
    max_age: float,
    has_totals: int,
    count_windows: np.ndarray,
    recent_counts: np.ndarray,
    sum_windows: np.ndarray,
    resolutions: np.ndarray,
    presence_terms: np.ndarray,
    columns: np.ndarray,
    visible: np.ndarray,
) -> None:
    value_count = len(resolutions)
    first_row, stop_row = partition_range(len(cutoffs), thread_id, num_threads)
    for row in range(first_row, stop_row):
        cutoff = cutoffs[row]
        stop = find_lower_bound(times, list_starts[row], list_stops[row], cutoff)
        start = find_lower_bound(times, list_starts[row], stop, cutoff - max_age)
        visible[0, row] = start - list_starts[row]
        visible[1, row] = stop - list_starts[row]

        out = columns[row]
        age_column = has_totals + len(count_windows)
        value_column = age_column + len(recent_counts) + has_totals
        if has_totals:
            out[0] = stop - start
            out[value_column - 1] = _compute_age(times, start, stop, cutoff)
        for index in range(len(count_windows)):
            out[has_totals + index] = stop - find_lower_bound(times, start, stop, cutoff - count_windows[index])
        for index in range(len(recent_counts)):
            first = max(stop - recent_counts[index], start)
            out[age_column + index] = _compute_age(times, first, stop, cutoff)
            if first < stop:  # All events at that time are included, so that the order of ties does not matter.
                first = find_lower_bound(times, start, first, times[first])
            _write_means(prefix_sums, first, stop, resolutions, presence_terms, out[value_column:])
            value_column += value_count
        _write_means(prefix_sums, start, stop, resolutions, presence_terms, out[value_column:])
        for index in range(len(sum_windows)):
            value_column += value_count
            first = find_lower_bound(times, start, stop, cutoff - sum_windows[index])
            for value in range(value_count):
                out[value_column + value] = (prefix_sums[stop, value] - prefix_sums[first, value]) * resolutions[value]


@Kernel
def _average_groups_kernel(rows: np.ndarray, group_sizes: np.ndarray, totals: np.ndarray, means: np.ndarray) -> None:
    """`totals` is a float64 workspace for the sums and the counts of one group."""
    start = 0
    for group in range(len(group_sizes)):
        for column in range(rows.shape[1]):
            totals[0, column] = 0
            totals[1, column] = 0
        for row in range(start, start + group_sizes[group]):
            for column in range(rows.shape[1]):
                if not np.isnan(rows[row, column]):
                    totals[0, column] += rows[row, column]
                    totals[1, column] += 1
        for column in range(rows.shape[1]):
            means[group, column] = totals[0, column] / totals[1, column] if totals[1, column] else np.nan
        start += group_sizes[group]
