"""Inference of a column's type from its values, and the choice of its encoder."""

import re
from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from graphsage.data.bfloat16 import BFLOAT16
from graphsage.data.ids import parse_exact_integers, try_cast_integers
from graphsage.data.parsing.dates import compute_date_fraction, is_date_type, is_serial_date
from graphsage.data.parsing.number_styles import NumberStyle
from graphsage.data.parsing.numbers import (
    cast_plain_numbers,
    has_mixed_units,
    infer_number_style,
    is_numeric_type,
    normalize_text,
    read_booleans,
    split_numbers,
    to_float64,
)
from graphsage.data.table import Column, to_numpy_mask
from graphsage.features.encoders.base import ColumnEncoder
from graphsage.features.encoders.categorical import CategoryEncoder, TagsEncoder
from graphsage.features.encoders.numeric import BooleanEncoder, DateEncoder, NumberEncoder, VectorEncoder
from graphsage.features.encoders.text import UNSPACED_SCRIPT_PATTERN, TextEncoder
from graphsage.features.encoders.tokens import LIST_LITERAL_PATTERN

_FIT_FUNCTIONS: dict[str, Callable[[Column], ColumnEncoder]] = {
    NumberEncoder.column_type: NumberEncoder.fit,
    BooleanEncoder.column_type: BooleanEncoder.fit,
    DateEncoder.column_type: DateEncoder.fit,
    VectorEncoder.column_type: VectorEncoder.fit,
    CategoryEncoder.column_type: CategoryEncoder.fit,
    TagsEncoder.column_type: TagsEncoder.fit,
    TextEncoder.column_type: TextEncoder.fit,
}

# Digits with a leading zero, such as a postal code, are a code and not a quantity.
LEADING_ZERO_PATTERN = r"^0\d+$"
# If this fraction of the cells parses as one type, the column has that type and its other cells raise an error.
MIN_TYPE_FRACTION = 0.9

_ID_NAME = re.compile(r"(?i:(^|[^a-z])(id|uuid|guid|sku|key|index|idx|unnamed|rowid|serial)([^a-z]|$))|[a-z]I[dD]$")
_DATE_NAME = re.compile(r"(?i:(^|[^a-z])(date|datum|dob|since|birthday)([^a-z]|$)|ed[ _](at|on)$)|[a-z]Date$")
_NUMBER = r"([+-]?(\d+\.?\d*|\.\d+)(e[+-]?\d+)?|nan)"
_NUMBERS = rf"\s*{_NUMBER}([,;\s]+{_NUMBER})+\s*"
# The brackets must match, because an interval such as (1, 2] is a category.
_VECTOR_PATTERN = rf"^({_NUMBERS}|\[{_NUMBERS}\]|\({_NUMBERS}\)|\{{{_NUMBERS}\}})$"
_WORD_BOUNDARY_PATTERN = rf"[\s\p{{Zs}}]+|{UNSPACED_SCRIPT_PATTERN}{{2}}"

_MAX_SAMPLED_ROWS = 5000
_PROBED_FLOATS = 64

_MIN_ID_COUNT = 10
_MIN_ID_DISTINCT_FRACTION = 0.95
_MAX_MIXED_CATEGORIES = 10  # Up to this many distinct values, a mix of numbers and words is a set of categories.
_MIN_SEPARATOR_FRACTION = 0.02  # Most cells in a column of tags may hold a single tag.
_MAX_WORDS_PER_TAG = 3
_MIN_SENTENCE_WORDS = 5
# Shorter phrases are text only if they rarely repeat.
_MIN_PHRASE_WORDS = 1.5
_MIN_PHRASE_DISTINCT_FRACTION = 0.2
_MIN_DISTINCT_PHRASES = 3


@dataclass(frozen=True)
class SkippedColumn:
    """A column that yields no features, and the reason to show to the user."""

    reason: str

    def describe(self) -> str:
        return f"left out: {self.reason}"


_EMPTY = SkippedColumn("empty")
_CONSTANT = SkippedColumn("the same in every row")
_NESTED = SkippedColumn("nested values")
_IDENTIFIER = SkippedColumn("only another id")
_NO_REPEATED_VALUE = SkippedColumn("no value occurs twice")


def fit_encoder(
    column: Column, *, column_type: str | None = None, table_row_count: int | None = None
) -> ColumnEncoder | SkippedColumn:
    """Fit the encoder that suits `column`.

    Args:
        column: The training rows.
        column_type: One of the values of the `column_type` option. By default it is inferred.
        table_row_count: The size of the table including held-out rows, which is used to detect row numbers. With None,
            no column is skipped as an id.

    Returns:
        The fitted encoder, or the reason why the column is unusable.
    """
    if column_type is None:
        column = _try_parse_numbers(column)
        inferred = _infer_column_type(column, table_row_count)
        if isinstance(inferred, SkippedColumn):
            return inferred
        column_type = inferred
    encoder = _FIT_FUNCTIONS[column_type](column)
    return encoder if encoder.width else _NO_REPEATED_VALUE


def _try_parse_numbers(column: Column) -> Column:
    """Parse a text column of plain numbers once and not in each test, which matters with thousands of columns."""
    numbers = cast_plain_numbers(column, NumberStyle()) if column.is_text and not column.is_categorical else None
    if numbers is None:
        return column
    if pa.types.is_integer(numbers.type) and parse_exact_integers(column.values) is None:
        return column
    return replace(column, values=numbers)


def _infer_column_type(column: Column, table_row_count: int | None) -> str | SkippedColumn:
    if column.is_list:
        return _infer_list_type(column.values)
    if pa.types.is_nested(column.values.type):
        return _NESTED
    return _infer_scalar_type(column, table_row_count)


def _infer_list_type(lists: pa.Array) -> str | SkippedColumn:
    lengths = pc.list_value_length(lists).drop_null().to_numpy()
    lengths = lengths[lengths > 0]
    element_type = lists.type.value_type
    if not len(lengths):
        return _EMPTY
    if pa.types.is_nested(element_type):
        return _NESTED
    if pa.types.is_floating(element_type) or element_type == BFLOAT16:
        return "vector"
    is_numeric = is_numeric_type(element_type) or pa.types.is_boolean(element_type)
    return "vector" if is_numeric and _has_dominant_length(lengths) else "tags"


def _has_dominant_length(lengths: np.ndarray) -> bool:
    return bool(np.bincount(lengths).max() >= MIN_TYPE_FRACTION * len(lengths))


def _infer_scalar_type(column: Column, table_row_count: int | None) -> str | SkippedColumn:
    dtype = column.values.type
    if column.is_categorical and is_numeric_type(dtype):
        return _infer_scalar_type(replace(column, values=column.text), table_row_count)
    if pa.types.is_float64(dtype) and _has_varying_fractions(column.values.to_numpy(zero_copy_only=False)):
        return "date" if _contains_serial_dates(column) else "number"

    is_typed = is_numeric_type(dtype) or is_date_type(dtype) or pa.types.is_boolean(dtype)
    values = column.values if is_typed else column.text
    present_values = values.filter(pc.invert(values.is_null(nan_is_null=True)))
    present_count = len(present_values)
    distinct_count = pc.count_distinct(present_values).as_py()
    if not distinct_count:
        return _EMPTY
    if distinct_count == 1 and present_count == len(values):
        return _CONSTANT

    if pa.types.is_boolean(dtype):
        return "boolean"
    if is_date_type(dtype) or _contains_serial_dates(column):
        return "date"
    if pa.types.is_dictionary(dtype):
        return "category"

    column_type = "number" if is_typed else _infer_text_type(column, present_count, distinct_count)
    is_unique = distinct_count >= max(_MIN_ID_COUNT, _MIN_ID_DISTINCT_FRACTION * present_count)
    if table_row_count is None or not is_unique:
        return column_type
    if column_type == "category" or (column_type == "number" and _is_integer_id(column, table_row_count)):
        return _IDENTIFIER
    return column_type


def _has_varying_fractions(values: np.ndarray) -> bool:
    """Return whether the first values differ and are not all integers.

    That decides most columns of a wide table without counting their distinct values.
    """
    head = values[:_PROBED_FLOATS]
    head = head[np.isfinite(head)]
    return bool((head != head.round()).any() and (head != head[0]).any())


def _contains_serial_dates(column: Column) -> bool:
    """Return whether `column` is named like a date and holds a spreadsheet's day numbers."""
    dtype = column.values.type
    if not is_numeric_type(dtype) or pa.types.is_duration(dtype) or not _DATE_NAME.search(column.name):
        return False
    days = to_float64(column.values)
    return bool(is_serial_date(days[~np.isnan(days)]).all())


def _is_integer_id(column: Column, table_row_count: int) -> bool:
    """Return whether a column of unique numbers holds integers that number the rows, or that are named like an id."""
    integers = try_cast_integers(column)
    if integers is None:
        return False
    bounds = pc.min_max(integers)
    value_range = bounds["max"].as_py() - bounds["min"].as_py()
    is_row_number = value_range <= table_row_count and not pa.types.is_floating(column.values.type)
    return is_row_number or bool(_ID_NAME.search(column.name))


def _infer_text_type(column: Column, present_count: int, distinct_count: int) -> str:
    sample = _sample_present_rows(column)
    number_fraction = infer_number_style(sample).fraction
    if number_fraction == 1 or (number_fraction >= MIN_TYPE_FRACTION and distinct_count > _MAX_MIXED_CATEGORIES):
        is_code = column.is_categorical or _compute_match_fraction(sample.text, LEADING_ZERO_PATTERN)
        return "category" if is_code else "number"
    if distinct_count > _MAX_MIXED_CATEGORIES and has_mixed_units(sample):
        return "number"  # Its encoder rejects the first cell in another unit.

    text = normalize_text(sample).drop_null()
    if not len(text):
        return "category"
    if read_booleans(sample) is not None and read_booleans(column) is not None:
        return "boolean"
    if compute_date_fraction(sample) >= MIN_TYPE_FRACTION:
        return "date"
    if _contains_vector_literals(sample, text):
        return "vector"

    word_counts = pc.count_substring_regex(text, _WORD_BOUNDARY_PATTERN).to_numpy() + 1
    if _contains_tags(text, word_counts):
        return "tags"
    mean_word_count = word_counts.mean()
    is_diverse = distinct_count > max(_MIN_PHRASE_DISTINCT_FRACTION * present_count, _MIN_DISTINCT_PHRASES)
    if mean_word_count >= _MIN_SENTENCE_WORDS or (mean_word_count >= _MIN_PHRASE_WORDS and is_diverse):
        return "text"
    return "category"


def _sample_present_rows(column: Column) -> Column:
    rows = np.flatnonzero(to_numpy_mask(column.text.is_valid()))
    if len(rows) <= _MAX_SAMPLED_ROWS:
        return column
    stride = len(rows) // _MAX_SAMPLED_ROWS + 1
    return column.take(rows[::stride])


def _contains_vector_literals(sample: Column, text: pa.Array) -> bool:
    """Return whether the cells are lists of numbers. Integer lists of varying length are tags instead."""
    if _compute_match_fraction(text, _VECTOR_PATTERN) < MIN_TYPE_FRACTION:
        return False
    lengths = pc.list_value_length(split_numbers(sample)).drop_null().to_numpy()
    return _has_dominant_length(lengths) or _compute_match_fraction(text, r"\.\d") > 0.5


def _contains_tags(text: pa.Array, word_counts: np.ndarray) -> bool:
    tag_counts = pc.count_substring(text, "|").to_numpy() + 1
    has_separators = _compute_match_fraction(text, r"\|") >= _MIN_SEPARATOR_FRACTION
    if has_separators and word_counts.sum() < _MAX_WORDS_PER_TAG * tag_counts.sum():
        return True
    return _compute_match_fraction(text, LIST_LITERAL_PATTERN) >= MIN_TYPE_FRACTION


def _compute_match_fraction(text: pa.Array, pattern: str) -> float:
    return float(pc.mean(pc.match_substring_regex(text, pattern)).as_py() or 0)
