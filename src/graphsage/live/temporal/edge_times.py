"""The time of each edge of a live graph, and the reference time that follows from them."""

import numpy as np

from graphsage.data.parsing.timestamps import TimeFormat
from graphsage.data.time_range import MAX_OUTLIERS, TimeRange
from graphsage.live.arrays import GrowableArray
from graphsage.live.undo_log import UndoLog

# More are kept than the reference time needs, so that most removals require no pass over all edges.
_LATEST_TIME_COUNT = 10 * MAX_OUTLIERS


class EdgeTimes:
    """The times by edge number, with NaN for an edge that is absent, and a summary of the finite ones."""

    def __init__(self, undo_log: UndoLog, time_format: TimeFormat | None) -> None:
        self._undo_log = undo_log
        self._time_format = time_format
        self._times = GrowableArray(undo_log, np.empty(0))
        self._summary = (np.inf, 0, np.empty(0))  # The first time, the count, and the latest times in ascending order.

    def take_times(self, numbers: np.ndarray) -> np.ndarray:
        return self._times.values.take(numbers)

    def add_edges(self, numbers: np.ndarray, times: np.ndarray) -> None:
        """Set the times of the absent edges with the ascending `numbers`."""
        self._times.append(max(int(numbers[-1]) + 1 - len(self._times), 0), np.nan)
        self._times.put(numbers, times)
        self._extend_summary(*self._summary, times[np.isfinite(times)])

    def remove_edges(self, numbers: np.ndarray) -> None:
        times = self.take_times(numbers)
        times = np.sort(times[np.isfinite(times)])
        self._times.put(numbers, np.nan)
        start, count, latest = self._summary
        if not len(times):
            return
        # The k-th removal of a time deletes its k-th occurrence.
        positions = latest.searchsorted(times) + np.arange(len(times)) - times.searchsorted(times)
        latest = np.delete(latest, positions[positions < latest.searchsorted(times, "right")])
        count -= len(times)
        all_times = self._times.values
        if len(latest) < min(count, MAX_OUTLIERS):
            self._extend_summary(np.inf, 0, np.empty(0), all_times[np.isfinite(all_times)])
        elif times[0] == start:
            self._set_summary(float(all_times.min(where=np.isfinite(all_times), initial=np.inf)), count, latest)
        else:
            self._set_summary(start, count, latest)

    def compute_reference_time(self) -> float:
        """Return the time at which the graph is observed, as `apply_cutoff` does without `as_of`."""
        start, count, latest = self._summary
        return TimeRange.from_latest_times(start, count, latest[-MAX_OUTLIERS:], self._time_format).reference_time

    def _extend_summary(self, start: float, count: int, latest: np.ndarray, times: np.ndarray) -> None:
        # Unless `latest` holds all times, it lacks some that are newer than those below its first.
        candidates = times if len(latest) == count else times[times >= latest[0]]
        latest = np.sort(np.concatenate([latest, candidates]))[-_LATEST_TIME_COUNT:].copy()
        self._set_summary(float(times.min(initial=start)), count + len(times), latest)

    def _set_summary(self, start: float, count: int, latest: np.ndarray) -> None:
        if self._undo_log.is_recording:
            previous_summary = self._summary
            self._undo_log.record_undo(lambda: self._set_summary(*previous_summary))
        self._summary = (start, count, latest)
