"""Parsing dates in ISO, day-first, month-first and spreadsheet formats."""

import warnings
from collections.abc import Callable
from functools import cache

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from graphsage.data.parsing.numbers import normalize_text, to_float64
from graphsage.data.parsing.time_zones import split_time_zones
from graphsage.data.table import Column, to_numpy_mask

# Bit flags for what a date such as 01/02/2024 shows about the order of its day and month.
_DAY_FIRST = 1
_MONTH_FIRST = 2
_ORDER_MATTERS = 4
_SHORT_YEAR = 8  # The last field has two digits, so the first one may be the year.
_MONTHS_PER_YEAR = 12
_MAX_DAY = 31
_MAX_SAMPLED_DATES = 100_000

# Spreadsheets store a date as a serial number of days.
_SERIAL_DATE_PATTERN = r"^\d{5}([.,]\d+)?$"
_SERIAL_DATE_1930 = 10_959
_SERIAL_DATE_1970 = 25_569
_SERIAL_DATE_2100 = 73_051
_SECONDS_PER_DAY = 86_400

_MONTH_PATTERN = "(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*"
_TIME_OF_DAY_PATTERN = r"([t ,]+\d{1,2}:\d{2}.{0,72})?$"
_TIME_ZONE_PATTERN = r":\d\d(\.\d+)? ?(z|[+-][\d:]+)$"
_NUMERIC_DATE_PATTERN = r"^(?P<first>\d{1,2})[-/.](?P<second>\d{1,2})[-/.](?P<last>\d{4}|\d{2})(?:$|[t ,])"
_DAY_AND_MONTH_PATTERN = r"\d{1,2}(?:[-/.]\d{1,2}[-/.]|[a-z]*[-. ]+[a-z]+[-., ]+)"
# A two-digit year is from 1940 to 2039. dateutil's own range would move with the current date.
_SHORT_YEAR_PATTERNS = {"19": r"[4-9]\d", "20": r"[0-3]\d"}
_WEEKDAY_PATTERN = "(mon|tue|wed|thu|fri|sat|sun)[a-z]*,? "
_DATE_FORMATS = (
    r"\d{4}[-/.]\d{1,2}[-/.]\d{1,2}",
    r"\d{4}-(0\d|1[0-2])",
    r"\d{1,2}[-/.]\d{1,2}[-/.]\d{4}",
    r"\d{1,2}/\d{1,2}/\d{2}|\d{2}[-.]\d{2}[-.]\d{2}",
    rf"\d{{1,2}}(st|nd|rd|th)?[-. ]+{_MONTH_PATTERN}[-., ]+\d{{2,4}}",
    rf"{_MONTH_PATTERN}[. ]+\d{{1,2}}(st|nd|rd|th)?[, ]+\d{{4}}",
)
_DATE_PATTERN = rf"^({_WEEKDAY_PATTERN})?({'|'.join(_DATE_FORMATS)}){_TIME_OF_DAY_PATTERN}"


def is_date_type(dtype: pa.DataType) -> bool:
    return bool(pa.types.is_timestamp(dtype) or pa.types.is_date(dtype))


def is_serial_date(values: np.ndarray) -> np.ndarray:
    """Return a mask of the values that could be spreadsheet serial dates from 1930 to 2099."""
    return (values >= _SERIAL_DATE_1930) & (values < _SERIAL_DATE_2100)


def compute_date_fraction(column: Column) -> float:
    """Return the fraction of the non-missing values that match a date format."""
    text = normalize_text(column).drop_null()
    return float(to_numpy_mask(pc.match_substring_regex(text, _DATE_PATTERN)).mean()) if len(text) else 0.0


def _remove_weekdays(text: pa.Array) -> pa.Array:
    return pc.replace_substring_regex(text, f"^{_WEEKDAY_PATTERN}", "")


def _extract_fields(column: Column) -> list[np.ndarray]:
    """Return the three numbers of each date such as 01/02/2024, with -1 for values in other formats."""
    fields = pc.extract_regex(_remove_weekdays(normalize_text(column)), _NUMERIC_DATE_PATTERN).flatten()
    return [np.asarray(field.cast(pa.int16()).fill_null(-1)) for field in fields]


def _compute_order_flags(column: Column) -> np.ndarray:
    first, second, last = _extract_fields(column)
    flags = np.zeros(len(first), np.uint8)
    flags[first > _MONTHS_PER_YEAR] |= _DAY_FIRST
    flags[second > _MONTHS_PER_YEAR] |= _MONTH_FIRST
    flags[first != second] |= _ORDER_MATTERS
    flags[(last >= 0) & (last < 100)] |= _SHORT_YEAR
    return flags


def _is_year_first_possible(column: Column) -> bool:
    """Return whether dates of three short numbers may be year, month and day, as 24-01-31 may.

    Days vary more than years do. Where neither does, hyphens suggest ISO order, and other separators do not.
    """
    first, second, last = _extract_fields(column)
    if second.max() > _MONTHS_PER_YEAR or last.min() < 1 or last.max() > _MAX_DAY:
        return False
    if first.max() > _MAX_DAY or np.ptp(first) < np.ptp(last):
        return True
    return bool(np.ptp(first) == np.ptp(last) and pc.any(pc.match_substring_regex(column.text, r"^\d+-")).as_py())


def _validate_year_position(column: Column, flags: np.ndarray) -> None:
    rows = np.flatnonzero(flags & _SHORT_YEAR)
    if len(rows) and _is_year_first_possible(column.take(rows).subsample(_MAX_SAMPLED_DATES)):
        raise column.make_error("may have the year first or last. Write dates as 2024-01-31.", rows[0])


def infer_day_first(column: Column, *, default: bool | None = None) -> bool | None:
    """Return whether dates such as 01/02/2024 have the day first, or None if the column is not text.

    If no value exceeds 12 in either field, return `default`. Raise `InputError` if the rows contradict each other, or
    if `default` is None and the order of the day, the month or a two-digit year is ambiguous.
    """
    if not column.is_text:
        return None
    flags = column.map_chunks(_compute_order_flags)
    if default is None:
        _validate_year_position(column, flags)
    has_day_first = bool((flags & _DAY_FIRST).any())
    has_month_first = bool((flags & _MONTH_FIRST).any())
    if has_day_first and has_month_first:
        problem = "has the month first, but other rows have the day first. Write dates as 2024-01-31."
        raise column.make_error(problem, (flags & _MONTH_FIRST).argmax())
    if has_day_first or has_month_first:
        return has_day_first
    if default is None and (flags & _ORDER_MATTERS).any():
        problem = "may have the day or the month first. Write dates as 2024-01-31."
        raise column.make_error(problem, (flags & _ORDER_MATTERS).argmax())
    return default


def read_seconds(column: Column, *, day_first: bool | None) -> np.ndarray:
    """Return float64 Unix times, with NaN for missing values. A time without a zone is taken as UTC.

    Args:
        column: Dates, or text to parse.
        day_first: The `default` for `infer_day_first`.
    """
    if is_date_type(column.values.type):
        return column.map_chunks(lambda chunk: _to_seconds(chunk.values))

    @cache
    def is_day_first() -> bool:
        # Inferred from the entire column, and only if a chunk has a date that is not in ISO format.
        return bool(infer_day_first(column, default=day_first))

    return column.map_chunks(lambda chunk: _parse_dates(chunk, is_day_first))


def _to_seconds(dates: pa.Array) -> np.ndarray:
    time_zone = dates.type.tz if pa.types.is_timestamp(dates.type) else None
    microseconds = dates.cast(pa.timestamp("us", time_zone), safe=False).cast(pa.int64())
    return to_float64(microseconds) / 1e6


def _parse_dates(column: Column, is_day_first: Callable[[], bool]) -> np.ndarray:
    encoded = normalize_text(column).dictionary_encode()
    distinct_seconds = _parse_distinct_dates(encoded.dictionary, is_day_first)
    null_index = len(distinct_seconds)
    seconds = np.append(distinct_seconds, np.nan)[np.asarray(encoded.indices.fill_null(null_index))]
    is_invalid = np.isnan(seconds) & to_numpy_mask(encoded.is_valid())
    if is_invalid.any():
        problem = "is not a date. Write it as 2024-01-31 or 2024-01-31 10:00+02:00, or leave the cell empty."
        raise column.make_error(problem, is_invalid.argmax())
    return seconds


def _parse_distinct_dates(text: pa.Array, is_day_first: Callable[[], bool]) -> np.ndarray:
    """Try ISO 8601, then serial dates, then pandas' slow mixed-format parser. What none accepts is NaN."""
    strings = pc.utf8_upper(text).to_pandas()
    is_date = to_numpy_mask(pc.match_substring_regex(text, _DATE_PATTERN))
    has_zone = to_numpy_mask(pc.match_substring_regex(text, _TIME_ZONE_PATTERN))
    seconds = np.full(len(strings), np.nan)
    # Parsed together, pandas 2 would apply one row's time zone to the next row that has none.
    for mask in (is_date & has_zone, is_date & ~has_zone):
        dates = pd.to_datetime(strings[mask], format="ISO8601", utc=True, errors="coerce")
        seconds[mask] = _to_seconds(pa.array(dates))

    serial_text = pc.if_else(pc.match_substring_regex(text, _SERIAL_DATE_PATTERN), text, None)
    days = to_float64(pc.replace_substring(serial_text, ",", "."))
    seconds = np.where(is_serial_date(days), ((days - _SERIAL_DATE_1970) * _SECONDS_PER_DAY).round(), seconds)

    is_unparsed = is_date & np.isnan(seconds)
    if is_unparsed.any():
        seconds[is_unparsed] = _parse_mixed_formats(text.filter(is_unparsed), day_first=is_day_first())
    return seconds


def _parse_mixed_formats(text: pa.Array, *, day_first: bool) -> np.ndarray:
    """Parse dates in any of `_DATE_FORMATS`. pandas only gets local times that it can read in one way."""
    text = _remove_weekdays(text)
    for century, year_pattern in _SHORT_YEAR_PATTERNS.items():
        pattern = rf"^({_DAY_AND_MONTH_PATTERN})({year_pattern}(?:$|[t ,]))"
        text = pc.replace_substring_regex(text, pattern, rf"\1{century}\2")
    iso_order = r"\3-\2-\1" if day_first else r"\3-\1-\2"
    text = pc.replace_substring_regex(text, r"^(\d{1,2})[-/.](\d{1,2})[-/.](\d{4})", iso_order)
    local_times, offsets = split_time_zones(text.to_pandas())
    with warnings.catch_warnings(action="ignore"):
        dates = pd.to_datetime(local_times.str.upper(), format="mixed", utc=True, errors="coerce")
    return np.asarray(_to_seconds(pa.array(dates)) - offsets)
