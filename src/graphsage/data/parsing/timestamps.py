"""Parsing the times of edges, nodes and labels, which may be dates, Unix times in any unit, or plain numbers."""

import math
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Self

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from graphsage.data.parsing.dates import compute_date_fraction, infer_day_first, is_date_type, read_seconds
from graphsage.data.parsing.number_styles import NumberStyle
from graphsage.data.parsing.numbers import read_numbers, to_float64
from graphsage.data.table import Column
from graphsage.errors import InputError, quote_value
from graphsage.runtime.memory import split_into_chunks
from graphsage.storage.spill import compute_in_chunks

# Numbers are Unix times if their median, in one of these units, is between 1973 and 2128.
_UNITS_PER_SECOND = (1.0, 1e3, 1e6, 1e9)
_MIN_UNIX_SECONDS = 1e8
_MAX_UNIX_SECONDS = 5e9
# From 1998 on, the number of digits of a Unix time identifies its unit beyond doubt.
_MIN_RECENT_UNIX_SECONDS = 9e8
# A number below this, such as a year or a spreadsheet's serial date, cannot be compared with Unix times.
_MAX_SMALL_NUMBER = 1e6
_MAX_FORMATTED_SECONDS = 2.5e11  # The year 9892.

# The patterns of dates that are written as one number, by their number of digits.
_COMPACT_PATTERNS = {8: "%Y%m%d", 12: "%Y%m%d%H%M", 14: "%Y%m%d%H%M%S"}
_COMPACT_YEARS = range(1900, 2200)
_YEAR_DIGITS = 4

_MEDIAN_SAMPLE_SIZE = 100_000
_DATE_PROBE_ROWS = 1000

TimeFormatter = Callable[[np.ndarray], Sequence[object]]


@dataclass(frozen=True)
class TimeFormat:
    """How to read a time column. Training infers it once, and the model applies it to all later values.

    Attributes:
        is_date: The times are dates, which are parsed to Unix seconds. Otherwise they are plain numbers.
        units_per_second: The unit of dates that are written as Unix times, if the column had such values.
        day_first: Whether the day precedes the month in dates such as 01/02/2024, if the column had such values.
        has_small_numbers: The times are plain numbers that are far smaller than any Unix time.
    """

    is_date: bool
    units_per_second: float | None = None
    day_first: bool | None = None
    has_small_numbers: bool = False

    @classmethod
    def from_time(cls, time: float) -> Self:
        """Return the format of times that are already parsed, given one of them."""
        return cls(is_date=_infer_unix_unit(time) == 1, has_small_numbers=abs(time) < _MAX_SMALL_NUMBER)


def estimate_median(times: np.ndarray) -> float | None:
    """Return the approximate median of the times that are not NaN, or None if there are none."""
    medians = []
    for chunk in split_into_chunks(len(times), row_bytes=16):
        present = times[chunk][~np.isnan(times[chunk])]
        if len(present):
            medians.append(np.median(present[:: len(present) // _MEDIAN_SAMPLE_SIZE + 1]))
    return float(np.median(medians)) if medians else None


def contains_dates(column: Column) -> bool:
    """Return whether the column has a date type, or is text whose first rows are mostly dates."""
    if is_date_type(column.values.type):
        return True
    return column.is_text and compute_date_fraction(column.take(np.arange(min(len(column), _DATE_PROBE_ROWS)))) > 0.5


def _read_numeric_times(column: Column) -> np.ndarray:
    remedy = "Write a time as a date or as a number."
    return column.map_chunks(lambda chunk: to_float64(read_numbers(chunk, NumberStyle(), remedy)))


def _infer_unix_unit(time: float) -> float | None:
    """Return the units per second in which `time` is a plausible Unix time, or None."""
    return next((unit for unit in _UNITS_PER_SECOND if _MIN_UNIX_SECONDS <= abs(time) / unit < _MAX_UNIX_SECONDS), None)


def _parse_compact_dates(numbers: np.ndarray, pattern: str) -> np.ndarray:
    """Return Unix seconds, with NaN for a number that is not an integer in `pattern`."""
    text = pa.array(np.nan_to_num(numbers).astype(np.int64), mask=numbers != np.floor(numbers)).cast(pa.string())
    return to_float64(pc.strptime(text, pattern, "s", error_is_null=True).cast(pa.int64()))


def _find_compact_pattern(numbers: np.ndarray) -> str | None:
    """Return the `strptime` pattern if all numbers that are not NaN are dates such as 20240131."""
    smallest = np.fmin.reduce(numbers, initial=np.inf)
    largest = np.fmax.reduce(numbers, initial=-np.inf)
    for digit_count, pattern in _COMPACT_PATTERNS.items():
        year_scale = 10 ** (digit_count - _YEAR_DIGITS)
        if not _COMPACT_YEARS.start * year_scale <= smallest <= largest < _COMPACT_YEARS.stop * year_scale:
            continue
        chunks = (numbers[chunk] for chunk in split_into_chunks(len(numbers), row_bytes=64))
        if all((np.isnan(_parse_compact_dates(chunk, pattern)) == np.isnan(chunk)).all() for chunk in chunks):
            return pattern
    return None


def infer_time_format(column: Column, reference: TimeFormat | None = None) -> TimeFormat:
    """Return the format of a time column.

    Args:
        column: The times.
        reference: The format of the times that these will be compared with. It decides whether they are dates, and
            supplies a unit or a day order that `column` leaves open.
    """
    if reference is not None and not reference.is_date:
        return reference
    day_first = None if reference is None else reference.day_first
    if contains_dates(column):
        probe = column.take(np.arange(min(len(column), _DATE_PROBE_ROWS)))
        # Inferring the order reads every row, which dates that start with the year do not need.
        if column.is_text and not pc.all(pc.match_substring_regex(probe.text, r"^\d{4}")).as_py():
            day_first = infer_day_first(column, default=day_first)
        return TimeFormat(is_date=True, day_first=day_first)
    numbers = _read_numeric_times(column)
    if _find_compact_pattern(numbers) is not None:
        return TimeFormat(is_date=True, day_first=day_first)
    median = estimate_median(numbers) or 0.0
    unit = _infer_unix_unit(median)
    if unit is not None:
        return TimeFormat(is_date=True, units_per_second=unit, day_first=day_first)
    return reference or TimeFormat.from_time(median)


def read_times(column: Column, time_format: TimeFormat | None = None) -> np.ndarray:
    """Return float64 times: dates in Unix seconds, plain numbers unchanged, and NaN for an empty cell.

    Args:
        column: The times.
        time_format: How to read them. Default: inferred from `column`.

    Raises:
        InputError: If `column` holds dates and `time_format` is for plain numbers, or the reverse.
    """
    time_format = time_format or infer_time_format(column)
    if contains_dates(column):
        if not time_format.is_date:
            raise _make_mismatch_error(column, actual="dates", expected="plain numbers")
        return read_seconds(column, day_first=time_format.day_first)

    numbers = _read_numeric_times(column)
    median = estimate_median(numbers)
    if median is None:
        return numbers
    if not time_format.is_date:
        if time_format.has_small_numbers and _infer_unix_unit(median) is not None:
            raise _make_mismatch_error(column, actual="dates", expected="plain numbers")
        return numbers
    pattern = _find_compact_pattern(numbers)
    # Twelve digits are also a Unix time in milliseconds.
    if pattern is not None and (time_format.units_per_second is None or median < _MIN_UNIX_SECONDS):
        return compute_in_chunks(len(numbers), 64, lambda chunk: _parse_compact_dates(numbers[chunk], pattern))
    unit = _resolve_unix_unit(median, time_format.units_per_second)
    if unit is None:
        raise _make_mismatch_error(column, actual="plain numbers", expected="dates")
    if _has_mixed_unix_units(numbers):
        return compute_in_chunks(len(numbers), 32, lambda chunk: numbers[chunk] / _infer_row_units(numbers[chunk]))
    if unit == 1:
        return numbers
    return compute_in_chunks(len(numbers), row_bytes=8, compute=lambda chunk: numbers[chunk] / unit)


def _infer_row_units(numbers: np.ndarray) -> np.ndarray:
    """Return the units per second of each number, assuming that none is a Unix time before 1973."""
    thresholds = _MIN_UNIX_SECONDS * np.array(_UNITS_PER_SECOND[1:])
    return np.array(_UNITS_PER_SECOND)[thresholds.searchsorted(numbers, "right")]


def _has_mixed_unix_units(numbers: np.ndarray) -> bool:
    """Return whether the numbers are Unix times in several units, with nothing between the ranges of those units."""
    if np.fmax.reduce(numbers) < _MAX_UNIX_SECONDS:
        return False
    found_units: set[float] = set()
    for chunk in split_into_chunks(len(numbers), row_bytes=32):
        times = numbers[chunk][numbers[chunk] >= _MAX_SMALL_NUMBER]  # Smaller ones, such as 0, stand for "unknown".
        units = _infer_row_units(times)
        seconds = times / units
        if ((seconds < _MIN_UNIX_SECONDS) | (seconds >= _MAX_UNIX_SECONDS)).any():
            return False
        found_units.update(unit for unit in _UNITS_PER_SECOND if (units == unit).any())
    return len(found_units) > 1


def _resolve_unix_unit(median: float, stored_unit: float | None) -> float | None:
    """Return `stored_unit`, unless the numbers can only be recent Unix times in another. None if they are no dates."""
    inferred_unit = _infer_unix_unit(median)
    if stored_unit is None or (inferred_unit is not None and median / inferred_unit >= _MIN_RECENT_UNIX_SECONDS):
        return inferred_unit
    return stored_unit if abs(median) >= _MAX_SMALL_NUMBER else None


def create_time_formatter(template: Column, time_format: TimeFormat) -> TimeFormatter:
    """Return a function that writes parsed times as cells that `read_times` can read in one column with `template`."""
    if not time_format.is_date:
        return partial(_format_numbers, unit=1.0)
    numbers = np.empty(0) if contains_dates(template) else _read_numeric_times(template)
    median = estimate_median(numbers)
    if median is None:
        return format_iso_dates
    pattern = _find_compact_pattern(numbers)
    if pattern is not None:
        return partial(_format_compact_dates, pattern=pattern)
    return partial(_format_numbers, unit=_resolve_unix_unit(median, time_format.units_per_second) or 1.0)


def _format_numbers(times: np.ndarray, *, unit: float) -> list[float | None]:
    return [None if math.isnan(time) else time * unit for time in times.tolist()]


def _format_compact_dates(times: np.ndarray, *, pattern: str) -> list[int | None]:
    return [None if np.isnan(time) else int(pd.Timestamp(time, unit="s").strftime(pattern)) for time in times]


def format_iso_dates(seconds: np.ndarray) -> list[str | None]:
    """Return Unix times as ISO 8601 text with microseconds, and None for NaN."""
    return [None if np.isnan(time) else str(np.datetime64(round(time * 1e6), "us")) for time in seconds]


def _make_mismatch_error(column: Column, *, actual: str, expected: str) -> InputError:
    return column.make_error(
        f"it holds {actual}, but the times that it is compared with are {expected}. Write all times in one format."
    )


def read_required_times(column: Column, noun: str, time_format: TimeFormat | None = None) -> np.ndarray:
    """Like `read_times`, but raise `InputError` for an empty cell. `noun` is what a row is, such as "edge"."""
    times = read_times(column, time_format)
    if np.isnan(times.min(initial=0)):
        raise column.make_error(f"is not a time. Give every {noun} one, or remove the row.", np.isnan(times).argmax())
    return times


def format_time(time: float, time_format: TimeFormat | None) -> str:
    """Format a parsed time as a UTC date, or as a number if `time_format` is not for dates."""
    if time_format is not None and time_format.is_date and abs(time) < _MAX_FORMATTED_SECONDS:
        return f"{np.datetime64(int(time), 's')} UTC".replace("T", " ", 1)
    return f"{time:.10g}"


def parse_duration(value: object, option: str, time_format: TimeFormat | None, *, allow_zero: bool = False) -> float:
    """Return a length of time: a plain number unchanged, and a span such as "7d" in seconds.

    Args:
        value: The option's value.
        option: Its keyword, for error messages.
        time_format: The format of the times that it applies to, if there are any.
        allow_zero: Whether 0 is valid.

    Raises:
        InputError: If `value` is no length of time, or has a unit while the times are plain numbers.
    """
    text = re.sub("[dw]$", lambda unit: unit[0].upper(), str(value).strip())  # pandas deprecates "d" and "w".
    has_unit = not re.fullmatch(r"[\d.e+-]+", text)
    try:
        length = pd.Timedelta(text).total_seconds() if has_unit else float(text)
    except ValueError:
        length = np.nan
    if not (0 < length < np.inf or (allow_zero and length == 0)):
        raise InputError(
            f"`{option}` takes a length of time, such as 7d, 12h or a plain number, not {quote_value(value)}."
        )
    if has_unit and length and time_format is not None and not time_format.is_date:
        raise InputError(
            f"`{option}` {quote_value(value)} has a unit, but the edges' times are plain numbers. "
            "Give a number, or write the times as dates."
        )
    return length
