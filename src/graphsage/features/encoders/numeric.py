"""Encoders for numbers, booleans, dates and vectors."""

from dataclasses import dataclass
from typing import ClassVar, Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import scipy.sparse

from graphsage.data.parsing.dates import infer_day_first, read_seconds
from graphsage.data.parsing.number_styles import NumberStyle
from graphsage.data.parsing.numbers import (
    infer_number_style,
    read_booleans,
    read_numbers,
    read_vectors,
    to_float64,
)
from graphsage.data.table import Column, to_numpy_mask
from graphsage.features.encoders.base import ColumnEncoder, EncodedValues
from graphsage.features.encoders.scaling import Scaling

_MAX_FITTED_VALUES = 1 << 22  # A vector's scaling is fitted on evenly spaced rows that hold about this many values.
CHUNK_VALUES = 1 << 17  # Scaling works on a float64 copy, which at this size stays in the cache.
_MAX_EXACT_FLOAT = 2**52

_DAY_SECONDS = 86_400
_WEEK_SECONDS = 7 * _DAY_SECONDS
_YEAR_SECONDS = 365.2425 * _DAY_SECONDS


def choose_number_style(column: Column) -> NumberStyle:
    """Return the decimal mark, prefix and suffix that `column` uses; the default style unless it holds text."""
    return infer_number_style(column).style if column.is_text else NumberStyle()


def parse_number_column(column: Column, style: NumberStyle) -> pa.Array:
    """Parse a feature or label column as numbers. The error for any other cell suggests reading it as categories."""
    setting = f"{column.name}=category"
    return read_numbers(column, style, f"Correct or empty the cell, or train with `column_type={setting!r}`.")


@dataclass(frozen=True)
class _ScaledEncoder(ColumnEncoder):
    """An encoder of standardized values.

    Attributes:
        has_missing_indicator: Whether a last feature is 1 for a missing value. It is set if training had any.
    """

    scaling: Scaling
    has_missing_indicator: bool

    @property
    def _indicator_width(self) -> int:
        return 1 if self.has_missing_indicator else 0

    def _append_missing_indicator(self, features: EncodedValues, is_missing: np.ndarray) -> EncodedValues:
        if not self.has_missing_indicator:
            return features
        indicator = is_missing[:, None].astype(np.float32)
        if isinstance(features, np.ndarray):
            return np.hstack([features, indicator])
        return scipy.sparse.hstack([features, indicator], "csr")

    def _describe_scaled(self, type_description: str) -> str:
        phrases = [type_description]
        if any(self.scaling.use_asinh):
            phrases.append("log-scaled")
        if self.has_missing_indicator:
            phrases.append("with missing values")
        return ", ".join(phrases)


@dataclass(frozen=True)
class NumberEncoder(_ScaledEncoder):
    """One standardized feature.

    Attributes:
        number_format: The fields of the `NumberStyle` with which text is parsed.
        offset: Subtracted from integers before they become floats, which have only 53 bits of precision.
    """

    column_type: ClassVar[str] = "number"

    number_format: tuple[str, str, str]
    offset: int

    @classmethod
    def fit(cls, column: Column) -> Self:
        style = choose_number_style(column)
        numbers = cls._parse_column(column, style)
        offset = _choose_offset(numbers)
        values = _to_float_matrix(numbers, offset)
        return cls(
            column=column.name,
            scaling=Scaling.fit(values),
            has_missing_indicator=bool(np.isnan(values).any()),
            number_format=style,
            offset=offset,
        )

    @staticmethod
    def _parse_column(column: Column, style: NumberStyle) -> pa.Array:
        return parse_number_column(column, style)

    @property
    def width(self) -> int:
        return 1 + self._indicator_width

    def describe(self) -> str:
        return self._describe_scaled(self.column_type)

    def encode(self, column: Column) -> EncodedValues:
        numbers = self._parse_column(column, NumberStyle(*self.number_format))
        values = _to_float_matrix(numbers, self.offset)
        return self._append_missing_indicator(self.scaling.transform(values), np.isnan(values[:, 0]))


def _choose_offset(numbers: pa.Array) -> int:
    """Return the value nearest to 0 if all `numbers` are integers too large for float64 to tell apart, else 0."""
    if not pa.types.is_integer(numbers.type):
        return 0
    bounds = pc.min_max(numbers)
    minimum: int = bounds["min"].as_py() or 0
    maximum: int = bounds["max"].as_py() or 0
    if minimum > _MAX_EXACT_FLOAT:
        return minimum
    if maximum < -_MAX_EXACT_FLOAT:
        return maximum
    return 0


def _to_float_matrix(numbers: pa.Array, offset: int) -> np.ndarray:
    """Return `numbers - offset` with shape [rows, 1]."""
    if offset:
        numbers = pc.subtract(numbers, offset if pa.types.is_integer(numbers.type) else float(offset))
    return to_float64(numbers)[:, None]


@dataclass(frozen=True)
class BooleanEncoder(NumberEncoder):
    """1 for true and 0 for false. A column may mix words and digits."""

    column_type: ClassVar[str] = "boolean"

    @staticmethod
    def _parse_column(column: Column, style: NumberStyle) -> pa.Array:
        booleans = read_booleans(column)
        if booleans is not None:
            return booleans.cast(pa.int64())

        text = pc.utf8_lower(column.text)
        text = pc.replace_substring_regex(text, "^(true|t|yes|y)$", "1")
        text = pc.replace_substring_regex(text, "^(false|f|no|n)$", "0")
        digits = Column(column.name, text, column.origin, column.row_numbers)
        numbers = read_numbers(digits, style, "Write true or false.")
        # Only 0 and 1 equal their squares.
        is_invalid = to_numpy_mask(pc.not_equal(pc.multiply(numbers, numbers), numbers))
        if is_invalid.any():
            raise column.make_error("is neither true nor false. Correct or empty the cell.", is_invalid.argmax())
        return numbers


@dataclass(frozen=True)
class DateEncoder(_ScaledEncoder):
    """The standardized timestamp, and the sine and cosine of its phase in each period.

    Attributes:
        day_first: Whether the day precedes the month in dates such as 01/02/2024. None if training had no such date.
        periods: In seconds: a year, a week and, if the time of day varied in training, a day.
    """

    column_type: ClassVar[str] = "date"

    day_first: bool | None
    periods: list[float]

    @classmethod
    def fit(cls, column: Column, *, day_first: bool | None = None) -> Self:
        day_first = infer_day_first(column, default=day_first)
        seconds = read_seconds(column, day_first=day_first)
        is_missing = np.isnan(seconds)
        periods = [_YEAR_SECONDS, _WEEK_SECONDS]
        times_of_day = np.unique(seconds[~is_missing] % _DAY_SECONDS)
        if len(times_of_day) > 1:
            periods.append(_DAY_SECONDS)
        return cls(
            column=column.name,
            scaling=Scaling.fit(seconds[:, None], keep_zeros=False),
            has_missing_indicator=bool(is_missing.any()),
            day_first=day_first,
            periods=periods,
        )

    @property
    def width(self) -> int:
        return 1 + 2 * len(self.periods) + self._indicator_width

    def encode(self, column: Column) -> EncodedValues:
        seconds = read_seconds(column, day_first=self.day_first)[:, None]
        angles = 2 * np.pi * (seconds % self.periods) / self.periods
        cyclic_features = np.nan_to_num(np.hstack([np.sin(angles), np.cos(angles)])).astype(np.float32)
        features = np.hstack([self.scaling.transform(seconds), cyclic_features])
        return self._append_missing_indicator(features, np.isnan(seconds[:, 0]))


@dataclass(frozen=True)
class VectorEncoder(_ScaledEncoder):
    """Standardized lists of `length` numbers. The result is sparse if the scaling preserves zeros."""

    column_type: ClassVar[str] = "vector"

    length: int

    @classmethod
    def fit(cls, column: Column) -> Self:
        matrix, is_present = read_vectors(column, None)
        stride = matrix.size // _MAX_FITTED_VALUES + 1
        return cls(
            column=column.name,
            scaling=Scaling.fit(matrix[::stride]),
            has_missing_indicator=not is_present.all(),
            length=matrix.shape[1],
        )

    @property
    def width(self) -> int:
        return self.length + self._indicator_width

    def describe(self) -> str:
        return self._describe_scaled(f"vector of {self.length:,}")

    def encode(self, column: Column) -> EncodedValues:
        # `matrix` has rows only for the cells that are present.
        matrix, is_present = read_vectors(column, self.length)
        if self.scaling.preserves_zeros:
            features = self._encode_sparse(matrix, is_present)
        else:
            features = self._encode_dense(matrix, is_present)
        return self._append_missing_indicator(features, ~is_present)

    def _encode_sparse(self, matrix: np.ndarray, is_present: np.ndarray) -> scipy.sparse.csr_array:
        flat_indices = np.flatnonzero(matrix != 0)
        values = self.scaling.transform(matrix.ravel()[flat_indices, None])[:, 0]
        row_offsets = np.append(0, is_present.cumsum()) * self.length
        indptr = np.searchsorted(flat_indices, row_offsets)
        indices = flat_indices % max(self.length, 1)
        return scipy.sparse.csr_array((values, indices, indptr), (len(is_present), self.length))

    def _encode_dense(self, matrix: np.ndarray, is_present: np.ndarray) -> np.ndarray:
        rows = np.flatnonzero(is_present)
        features = np.zeros((len(is_present), self.length), np.float32)
        chunk_size = CHUNK_VALUES // max(self.length, 1) + 1
        for start in range(0, len(rows), chunk_size):
            chunk = slice(start, start + chunk_size)
            features[rows[chunk]] = self.scaling.transform(matrix[chunk])
        return features
