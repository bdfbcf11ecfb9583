"""Parsing numbers, booleans and vectors, with separators, units and markers of missing values."""

from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from graphsage.data.bfloat16 import BFLOAT16, to_float32
from graphsage.data.ids import PROBE_ROWS
from graphsage.data.parsing.number_styles import (
    QUANTITY_PATTERN,
    NumberStyle,
    StyleMatch,
    find_invalid_numbers,
    match_number_style,
    parse_digits,
    strip_affixes,
)
from graphsage.data.table import Column, Table, fold_case, to_numpy_mask
from graphsage.errors import InputError, quote_value

# These mean null in a column of numbers or dates. In a column of words, "NA" is a value like any other.
MISSING_MARKERS = (
    "",
    "na",
    "n/a",
    "n.a.",
    "#n/a",
    "\\n",
    "null",
    "none",
    "nan",
    "nat",
    "<na>",
    "-",
    "?",
    "#div/0!",
    "#value!",
    "#ref!",
    "#num!",
)
_TRUE_WORDS = ("true", "t", "yes", "y")
_FALSE_WORDS = ("false", "f", "no", "n")

# A table's decimal mark is inferred from its first rows.
_MAX_PROBED_CELLS = 1 << 18
_MIN_PROBED_ROWS = 100
_MAX_PROBED_ROWS = 5000


class Vectors(NamedTuple):
    matrix: np.ndarray  # [number of rows that have a vector, width], with NaN for a missing element.
    is_present: np.ndarray  # [number of rows in the column]


def normalize_text(column: Column) -> pa.Array:
    """Return the values as lower-case strings, with null in place of `MISSING_MARKERS`."""
    text = pc.replace_substring(fold_case(column.text), "\N{MINUS SIGN}", "-")
    return pc.if_else(pc.is_in(text, pa.array(MISSING_MARKERS, text.type)), None, text)


def is_numeric_type(dtype: pa.DataType) -> bool:
    return bool(
        pa.types.is_integer(dtype)
        or pa.types.is_floating(dtype)
        or pa.types.is_decimal(dtype)
        or pa.types.is_duration(dtype)
    )


def cast_numbers(values: pa.Array) -> pa.Array | None:
    """Cast to int64 or float64, or return None if Arrow cannot. A duration becomes microseconds.

    Integers stay integers, because float64 cannot distinguish 10^18 from 10^18 + 1.
    """
    if pa.types.is_duration(values.type):
        return values.cast(pa.duration("us"), safe=False).cast(pa.int64())
    if pa.types.is_floating(values.type) or pa.types.is_decimal(values.type):
        return values.cast(pa.float64())
    for dtype in (pa.int64(), pa.float64()):
        try:
            values[:PROBE_ROWS].cast(dtype)
            return values.cast(dtype)
        except pa.ArrowException:
            continue
    return values.cast(pa.float64(), safe=False) if is_numeric_type(values.type) else None


def to_float64(numbers: pa.Array) -> np.ndarray:
    """Convert to a float64 NumPy array, with NaN for null."""
    return np.asarray(numbers.cast(pa.float64(), safe=False).fill_null(np.nan))


def _iter_decimal_marks(table: Table, mark: str) -> Iterator[str]:
    """Yield the decimal mark of each text column of numbers that contains `mark` and can be read in only one way."""
    row_count = min(max(_MAX_PROBED_CELLS // len(table.columns), _MIN_PROBED_ROWS), _MAX_PROBED_ROWS, len(table))
    heads = [values[:row_count] for values in table.columns.values() if pa.types.is_large_string(values.type)]
    if not heads:
        return
    has_mark = to_numpy_mask(pc.match_substring(pa.concat_arrays(heads), mark)).reshape(len(heads), row_count)
    for index in np.flatnonzero(has_mark.any(axis=1)):
        head = Column("", heads[index], table.origin, table.row_numbers[:row_count])
        match = match_number_style(normalize_text(head).drop_null())
        if match.fraction == 1:
            yield match.style.decimal


def has_decimal_comma_column(table: Table) -> bool:
    """Return whether a column has numbers such as "1,5", so that "1.821" in another column may be 1821."""
    return "," in _iter_decimal_marks(table, ",")


def _has_decimal_point_column(table: Table) -> bool:
    return "." in _iter_decimal_marks(table, ".")


def _infer_table_decimal_mark(column: Column) -> str:
    """Return the decimal mark of the column's table, or "" if its columns show both marks or neither."""
    if column.table is None:
        return ""
    has_comma = column.table.get_cached(has_decimal_comma_column)
    if has_comma == column.table.get_cached(_has_decimal_point_column):
        return ""
    return "," if has_comma else "."


def _is_decimal_comma_possible(column: Column, style: NumberStyle) -> bool:
    if not column.is_text:
        return False
    if style.decimal or column.table is None:
        return style.decimal == ","
    return column.table.get_cached(has_decimal_comma_column)


def cast_plain_numbers(column: Column, style: NumberStyle) -> pa.Array | None:
    """Like `cast_numbers`, but also return None if a point in the text may be a thousands separator."""
    numbers = cast_numbers(column.values)
    if numbers is None or pa.types.is_integer(numbers.type):
        return numbers
    return None if _is_decimal_comma_possible(column, style) else numbers


def infer_number_style(column: Column) -> StyleMatch:
    """Return the style in which most values of a text column are numbers.

    Where the values fit either decimal mark, as "1.821" does, the other columns of the table decide.
    """
    if column.values.null_count < len(column) and cast_plain_numbers(column, NumberStyle()) is not None:
        return StyleMatch(NumberStyle(), 1.0)
    text = normalize_text(column).drop_null()
    style, fraction = match_number_style(text)
    if fraction and not style.decimal and _find_separators(text).any():
        style = style._replace(decimal=_infer_table_decimal_mark(column))
    return StyleMatch(style, fraction)


def _find_separators(text: pa.Array) -> np.ndarray:
    return to_numpy_mask(pc.match_substring_regex(text, r"\d[.,]\d"))


def has_mixed_units(column: Column) -> bool:
    """Return whether all values are numbers, but with different currencies or units, as in "2 kg" and "500 g"."""
    fields = pc.extract_regex(normalize_text(column).drop_null(), QUANTITY_PATTERN)
    if fields.null_count:
        return False
    affixes = pc.binary_join_element_wise(*fields.flatten(), pa.scalar("", pa.large_string()))
    return len(set(affixes.unique().to_pylist()) - {""}) > 1


def read_numbers(column: Column, style: NumberStyle, remedy: str) -> pa.Array:
    """Return the values as int64 or float64, with null for those that are missing or not finite.

    Args:
        column: Numbers, or text to parse.
        style: The affixes to strip, and the decimal mark to assume if the values are ambiguous. Without a mark, that
            of the column's table applies.
        remedy: The sentence that ends the error message for a value that is not a number.
    """
    numbers = cast_plain_numbers(column, style)
    if numbers is None:
        numbers = _parse_numbers(column, style, remedy)
    return pc.if_else(pc.is_finite(numbers), numbers, None) if pa.types.is_floating(numbers.type) else numbers


def _parse_numbers(column: Column, style: NumberStyle, remedy: str) -> pa.Array:
    digits = strip_affixes(normalize_text(column), style)
    numbers = cast_plain_numbers(replace(column, values=digits), style)
    if numbers is not None:
        return numbers

    fails_with_point = find_invalid_numbers(digits, ".")
    fails_with_comma = find_invalid_numbers(digits, ",")
    if fails_with_point.any() and fails_with_comma.any():
        booleans = read_booleans(column)
        if booleans is not None:
            return booleans.cast(pa.int64())
        is_invalid = min(fails_with_point, fails_with_comma, key=np.count_nonzero)
        unit = style.prefix + style.suffix
        expected = f"a number in the column's unit, {quote_value(unit)}" if unit else "a number"
        raise column.make_error(f"is not {expected}. {remedy}", is_invalid.argmax())
    if fails_with_point.any() or fails_with_comma.any():
        return parse_digits(digits, "," if fails_with_point.any() else ".")

    decimal = style.decimal or _infer_table_decimal_mark(column)
    is_ambiguous = _find_separators(digits)
    if not decimal and is_ambiguous.any():
        index = is_ambiguous.argmax()
        mark = "comma" if "," in digits[index].as_py() else "point"
        if mark == "comma" or _is_decimal_comma_possible(column, style):
            problem = f"may have a decimal {mark} or a thousands {mark}. Write all numbers in the form 1234.5."
            raise column.make_error(problem, index)
    return parse_digits(digits, decimal)


def read_booleans(column: Column) -> pa.Array | None:
    """Return the values as booleans, or None if any non-missing value is not a word for true or false."""
    if pa.types.is_boolean(column.values.type):
        return column.values
    text = normalize_text(column)
    is_true = pc.is_in(text, pa.array(_TRUE_WORDS, text.type))
    is_false = pc.is_in(text, pa.array(_FALSE_WORDS, text.type))
    if not to_numpy_mask(pc.or_(pc.or_(is_true, is_false), text.is_null())).all():
        return None
    return pc.if_else(text.is_valid(), is_true, None)


def split_numbers(column: Column) -> pa.Array:
    """Split cells such as "[0.1, 0.2]" or "0.1 0.2" into lists of strings."""
    text = pc.utf8_trim_whitespace(pc.utf8_trim(normalize_text(column), "[](){}"))
    for separator in ",;":
        text = pc.replace_substring(text, separator, " ")
    return pc.utf8_split_whitespace(text)


def _replace_boolean_words(column: Column) -> Column:
    """Return `column` with 1 and 0 for the words for true and false, so that they can stand beside numbers."""
    text = normalize_text(column)
    values = column.text
    for words, digit in ((_TRUE_WORDS, "1"), (_FALSE_WORDS, "0")):
        values = pc.if_else(pc.is_in(text, pa.array(words, text.type)), digit, values)
    return Column(column.name, values, column.origin, column.row_numbers)


def read_vectors(column: Column, width: int | None) -> Vectors:
    """Read a column of lists, or of text that holds lists. Each must have `width` elements; None takes the mode."""
    lists = column.values if column.is_list else split_numbers(column)
    lengths = np.asarray(pc.list_value_length(lists).fill_null(0))
    is_present = lengths > 0
    if width is None:
        width = int(np.bincount(lengths[is_present]).argmax()) if is_present.any() else 0
    has_wrong_length = is_present & (lengths != width)
    if has_wrong_length.any():
        index = has_wrong_length.argmax()
        raise column.make_error(f"has {lengths[index]} values, but the column's vectors have {width}.", index)

    elements = lists.flatten()
    if elements.type == BFLOAT16:
        elements = pa.array(to_float32(elements))
    if not (pa.types.is_float32(elements.type) or pa.types.is_float64(elements.type)):
        row_numbers = np.repeat(np.asarray(column.row_numbers)[is_present], width)
        element_column = Column(column.name, elements, column.origin, row_numbers)
        style = NumberStyle(decimal=".")
        remedy = "A vector holds numbers only."
        try:
            numbers = read_numbers(element_column, style, remedy)
        except InputError:  # Words are rare, and looking for them first would slow down every table.
            numbers = read_numbers(_replace_boolean_words(element_column), style, remedy)
        elements = numbers.cast(pa.float64(), safe=False)
    return Vectors(elements.to_numpy(zero_copy_only=False).reshape(int(is_present.sum()), width), is_present)
