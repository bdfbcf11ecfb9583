"""The period that a graph's edges cover, and how far after it a time is an outlier."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from graphsage.data.parsing.timestamps import TimeFormat
from graphsage.runtime.memory import split_into_chunks

MAX_OUTLIERS = 100
_MAX_OUTLIER_FRACTION = 0.001
# A date is an outlier if it follows the previous one by more than both of these.
_MIN_OUTLIER_SECONDS = 400 * 86_400
_MIN_OUTLIER_MEAN_GAPS = 50
# Plain numbers have no known scale, so their gap is measured in lengths of the whole range.
_MIN_OUTLIER_RANGE_LENGTHS = 10


@dataclass(frozen=True)
class TimeRange:
    """The first and the last of `count` finite times. Without any, `start` is inf and `stop` is -inf."""

    start: float
    stop: float
    count: int
    time_format: TimeFormat | None

    @classmethod
    def from_times(cls, time_arrays: Iterable[np.ndarray], time_format: TimeFormat | None) -> Self:
        """Return the range of the finite times, without the last few if they are outliers."""
        start = np.inf
        count = 0
        latest = np.empty(0)
        for times in time_arrays:
            for chunk in split_into_chunks(len(times), row_bytes=32):
                finite = times[chunk][np.isfinite(times[chunk])]
                start = finite.min(initial=start)
                count += len(finite)
                latest = np.concatenate([latest, finite])
                if len(latest) > MAX_OUTLIERS:
                    latest = np.partition(latest, -MAX_OUTLIERS)[-MAX_OUTLIERS:]
        return cls.from_latest_times(start, count, latest, time_format)

    @classmethod
    def from_latest_times(cls, start: float, count: int, latest: np.ndarray, time_format: TimeFormat | None) -> Self:
        """Like `from_times`, given the first of `count` finite times and the `MAX_OUTLIERS` last."""
        if not count:
            return cls(np.inf, -np.inf, 0, time_format)
        candidate_count = max(1, int(_MAX_OUTLIER_FRACTION * count))
        stop, *candidates = np.sort(latest)[-candidate_count - 1 :].tolist()
        time_range = cls(float(start), stop, count - len(candidates), time_format)
        if candidates and not time_range.is_outlier(candidates[-1]) and time_range.stop > time_range.start:
            return replace(time_range, stop=candidates[-1], count=count)
        for time in candidates:
            if time_range.is_outlier(time):
                break
            time_range = time_range.extend_to(time)
        return time_range

    @property
    def reference_time(self) -> float:
        """The first time after `stop`, or 0 for an empty range."""
        return float(np.nextafter(self.stop, np.inf)) if self.count else 0.0

    def is_outlier(self, time: float) -> bool:
        """Return whether `time` is so far after `stop` that it is probably an error."""
        length = self.stop - self.start
        if not length > 0:
            return False
        if self.time_format is None or not self.time_format.is_date:
            return time - self.stop > _MIN_OUTLIER_RANGE_LENGTHS * length
        return time - self.stop > max(_MIN_OUTLIER_SECONDS, _MIN_OUTLIER_MEAN_GAPS * length / self.count)

    def extend_to(self, time: float) -> Self:
        """Return the range with one more time."""
        return replace(self, start=min(self.start, time), stop=max(self.stop, time), count=self.count + 1)
