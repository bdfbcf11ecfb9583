"""Choosing the cutoffs of derived labels, and the split of each."""

from typing import NamedTuple

import numpy as np

from graphsage.data.split import Split

MIN_WINDOW_COUNT = 3  # One for each split.
TOLERANCE = 1e-9  # Relative. It absorbs the rounding of a horizon that is not a whole number.

_SECONDS_PER_DAY = 86_400
_MAX_WINDOW_COUNT = 500
_MAX_EXAMPLES = 2_000_000
_HELD_OUT_FRACTION = 0.15  # Of the examples: for test, and again for validation.
# The first events may have wrong times, such as 1970.
_START_QUANTILE = 0.001
# With fewer training windows than this, each is also shifted by fractions of the horizon.
_MIN_DISJOINT_TRAINING_WINDOWS = 4
_SHIFTS_PER_WINDOW = 4


class Cutoffs(NamedTuple):
    """Ascending times, and the `Split` of each."""

    times: np.ndarray
    splits: np.ndarray


def list_window_starts(
    event_times: np.ndarray, start_times: np.ndarray, horizon: float, *, is_date: bool, anchor: float | None
) -> np.ndarray:
    """Return the ascending starts of consecutive windows. The last one ends with the events, and not after them.

    Args:
        event_times: The sorted times of the events.
        start_times: The sorted times from which the entities exist.
        horizon: The length of a window.
        is_date: The times are Unix seconds. Windows of whole days then start at midnight.
        anchor: A time at which a window must start, so that the windows of an earlier run recur.
    """
    end = event_times[-1]
    if anchor is None and is_date and horizon % _SECONDS_PER_DAY == 0:
        end -= end % _SECONDS_PER_DAY
    elif anchor is not None:
        end = anchor + (end - anchor) // horizon * horizon
    starts = end - horizon * np.arange(1, _MAX_WINDOW_COUNT + 1)
    starts = starts[starts > max(event_times[int(_START_QUANTILE * len(event_times))], start_times[0])]
    window_count = np.count_nonzero(start_times.searchsorted(starts).cumsum() <= _MAX_EXAMPLES)
    return starts[: max(window_count, MIN_WINDOW_COUNT)][::-1]


def split_windows(starts: np.ndarray, start_times: np.ndarray, horizon: float, delay: float) -> Cutoffs:
    """Hold out the latest windows for test, and those before them for validation.

    Args:
        starts: At least `MIN_WINDOW_COUNT` results of `list_window_starts`.
        start_times: The sorted times from which the entities exist.
        horizon: The length of a window.
        delay: How long after its cutoff a label is known. A cutoff is dropped if that is within the next split.
    """
    counts = start_times.searchsorted(starts)
    held_out_count = _HELD_OUT_FRACTION * counts.sum()
    test_index = max(len(starts) - _count_last_windows(counts, held_out_count), MIN_WINDOW_COUNT - 1)
    val_index = max(test_index - _count_last_windows(counts[:test_index], held_out_count), 1)
    margin = delay * (1 - TOLERANCE)
    val_starts = starts[val_index:test_index]
    val_starts = val_starts[val_starts + margin <= starts[test_index]]
    train_starts = starts[starts + margin <= starts[val_index]]
    if len(train_starts) < _MIN_DISJOINT_TRAINING_WINDOWS and counts.sum() * _SHIFTS_PER_WINDOW <= _MAX_EXAMPLES:
        shifts = horizon * np.arange(1, _SHIFTS_PER_WINDOW) / _SHIFTS_PER_WINDOW
        train_starts = np.union1d(train_starts, train_starts[:-1, None] + shifts)
    parts = {Split.TRAIN: train_starts, Split.VAL: val_starts, Split.TEST: starts[test_index:]}
    return Cutoffs(np.concatenate(list(parts.values())), np.repeat(list(parts), [len(part) for part in parts.values()]))


def _count_last_windows(example_counts: np.ndarray, expected_count: float) -> int:
    """Return the number of final windows, at least one, whose examples come closest to `expected_count`."""
    return int(np.abs(example_counts[::-1].cumsum() - expected_count).argmin()) + 1
