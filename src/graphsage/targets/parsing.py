"""Parsing of a label column, and inference of whether it holds classes, tags or a quantity."""

import re
from dataclasses import replace
from typing import NamedTuple, TypeAlias

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from graphsage.data.ids import parse_exact_integers
from graphsage.data.parsing.numbers import infer_number_style, is_numeric_type, read_booleans, read_vectors
from graphsage.data.table import Column, fold_case, to_numpy_mask
from graphsage.features.encoders.numeric import choose_number_style, parse_number_column
from graphsage.features.encoders.tokens import LIST_LITERAL_PATTERN, get_list_lengths, split_tags
from graphsage.features.type_inference import LEADING_ZERO_PATTERN, MIN_TYPE_FRACTION

ClassValue: TypeAlias = bool | int | float | str

_LABEL_TYPES = ("category", "tags", "number")

# More distinct integers than this are classes only if they look like class codes.
_MAX_INTEGER_CLASSES = 20
_MIN_CODE_COVERAGE = 0.9
_MIN_EXAMPLES_PER_CODE = 5
# Words in a column's name that decide whether such integers are codes or a quantity.
_CLASS_WORD_PATTERN = re.compile(r"label|class|categor|cluster|communit|\b(y|cat|code|group|id|kind|topic|type)s?\b")
_QUANTITY_WORD_PATTERN = re.compile(
    r"\b(age|amount|count|day|degree|duration|hour|minute|month|n|num|percent|price|qty|quantity|score|size|total"
    r"|week|year)s?\b"
)
_WORD_BOUNDARY_PATTERN = re.compile(r"(?<=[a-z])(?=[A-Z])|[\W\d_]+")

_MIN_VARIANT_RATIO = 4  # A variant of a class name is merged if the usual form is this many times as frequent.


class ParsedTags(NamedTuple):
    """The tags of a multilabel column.

    Attributes:
        tags: A column with one cell for each tag of each example.
        rows: The example index of each tag.
        is_labeled: A mask over the examples. An empty list is a label; an empty cell is not.
    """

    tags: Column
    rows: np.ndarray
    is_labeled: np.ndarray


def infer_label_type(column: Column, requested_type: str | None) -> str:
    """Decide how to learn the labels of nodes or graphs.

    Args:
        column: The labels that training may use.
        requested_type: The column's entry in the `column_type` option, which takes precedence.

    Returns:
        "category", "tags" or "number".
    """
    if requested_type is not None:
        if requested_type not in _LABEL_TYPES:
            raise column.make_error(f"a label can be taken as category, tags or number, not as {requested_type}.")
        return requested_type
    if column.is_list or (column.is_text and _contains_tags(column)):
        return "tags"
    if column.is_categorical or not _contains_numbers(column, min_fraction=MIN_TYPE_FRACTION):
        return "category"
    has_words = column.is_text and infer_number_style(column).fraction < 1
    if has_words and pc.count_distinct(column.text).as_py() <= _MAX_INTEGER_CLASSES:
        return "category"
    values = np.asarray(parse_label_numbers(column).drop_null())
    return "category" if _contains_class_codes(values, column) else "number"


def infer_edge_label_type(column: Column, requested_type: str | None) -> str:
    """Like `infer_label_type`, but more than two distinct numbers are a quantity, because they are usually ratings."""
    label_type = infer_label_type(column, requested_type)
    has_numeric_classes = requested_type is None and label_type == "category" and _contains_numbers(column)
    if has_numeric_classes and pc.count_distinct(parse_label_numbers(column)).as_py() > 2:
        return "number"
    return label_type


def _contains_tags(column: Column) -> bool:
    """Return whether most cells are lists, or one lists a tag that also occurs without the others.

    A class whose name has brackets or a bar, such as "[unknown]" or "Home | Garden", is neither.
    """
    is_list = to_numpy_mask(pc.match_substring_regex(column.text, rf"\||{LIST_LITERAL_PATTERN}"))
    if not is_list.any():
        return False
    if 2 * is_list.sum() > len(column) - column.text.null_count:
        return True
    tokens = split_tags(replace(column, values=column.text.unique()))
    codes = np.asarray(tokens.values.dictionary_encode().indices)
    is_shared = np.bincount(codes)[codes] > 1
    is_listed = np.bincount(tokens.rows)[tokens.rows] > 1
    return bool((is_shared & is_listed).any())


def _contains_class_codes(values: np.ndarray, column: Column) -> bool:
    """Return whether `values` are a few integers, or frequent and nearly consecutive ones that are not a quantity.

    Codes start at 0. They may start at 1 if the name of the `column` says that it holds classes.
    """
    distinct = np.unique(values)
    if (distinct != distinct.round()).any():
        return False
    if len(distinct) <= _MAX_INTEGER_CLASSES:
        return True
    is_consecutive = distinct[0] in (0, 1) and len(distinct) > _MIN_CODE_COVERAGE * distinct[-1]
    if not is_consecutive or len(values) < _MIN_EXAMPLES_PER_CODE * len(distinct):
        return False
    words = _WORD_BOUNDARY_PATTERN.sub(" ", column.name).lower()
    if _QUANTITY_WORD_PATTERN.search(words):
        return False
    return bool(distinct[0] == 0 or _CLASS_WORD_PATTERN.search(words))


def _contains_numbers(column: Column, *, min_fraction: float = 1.0) -> bool:
    if not column.is_text:
        return is_numeric_type(column.values.type)
    if infer_number_style(column).fraction < min_fraction:
        return False
    return not _contains_match(column.text, LEADING_ZERO_PATTERN)


def _contains_match(text: pa.Array, pattern: str) -> bool:
    return bool(to_numpy_mask(pc.match_substring_regex(text, pattern)).any())


def parse_label_numbers(column: Column) -> pa.Array:
    """Return the labels as numbers, with null for an unlabeled row."""
    return parse_number_column(column, choose_number_style(column))


def infer_key_format(column: Column) -> str:
    """Return how class names are compared: "number" (1 equals 1.0, NA is unlabeled), "boolean" (any case) or "text"."""
    if _contains_numbers(column):
        return "number"
    can_be_boolean = column.is_text or pa.types.is_boolean(column.values.type)
    if can_be_boolean and read_booleans(column) is not None:
        return "boolean"
    return "text"


def parse_class_keys(column: Column, key_format: str) -> pa.Array:
    """Return a string for each row that is equal for rows of the same class, and null for an unlabeled row."""
    if key_format == "number" and _contains_numbers(column):
        return parse_label_numbers(column).cast(pa.large_string())
    if key_format == "boolean":
        booleans = read_booleans(column)
        if booleans is not None:
            return booleans.cast(pa.large_string())
    return _merge_rare_variants(column.text)


def normalize_class_keys(keys: pa.Array) -> pa.Array:
    """Fold case and strip trailing periods, so that "Toys", "toys" and "Toys." are equal."""
    return pc.utf8_rtrim(fold_case(keys), ".")


def _merge_rare_variants(text: pa.Array) -> pa.Array:
    """Replace a rare variant of a name with its usual form. Frequent variants, such as "a" and "A", stay distinct."""
    codes = text.dictionary_encode()
    variant_count = len(codes.dictionary)
    variant_groups = np.asarray(normalize_class_keys(codes.dictionary).dictionary_encode().indices)
    counts = np.bincount(np.asarray(codes.indices.drop_null()), minlength=variant_count)

    # The last assignment to each group, which is that of its most frequent variant, takes effect.
    ascending_variants = counts.argsort()
    top_variant_by_group = np.arange(variant_count)
    top_variant_by_group[variant_groups[ascending_variants]] = ascending_variants

    top_variants = top_variant_by_group[variant_groups]
    is_rare = _MIN_VARIANT_RATIO * counts <= counts[top_variants]
    replacements = np.where(is_rare, top_variants, np.arange(variant_count))
    return codes.dictionary.take(replacements).take(codes.indices)


def to_class_values(column: Column) -> list[ClassValue]:
    """Return the cells as the Python values that predictions show. JSON preserves their types."""
    values = column.values
    if pa.types.is_dictionary(values.type):
        values = values.dictionary_decode()
    if pa.types.is_integer(values.type) or pa.types.is_floating(values.type) or pa.types.is_boolean(values.type):
        return list(values.to_pylist())
    integers = parse_exact_integers(column.text) if column.is_untyped else None
    return list((column.text if integers is None else integers).to_pylist())


def parse_tags(column: Column) -> ParsedTags:
    """Parse a column of lists, of multi-hot vectors, or of text such as "a|b"."""
    if not column.is_list:
        tokens = split_tags(column)
        tags = _make_tag_column(column, tokens.values, tokens.rows)
        return ParsedTags(tags, tokens.rows, to_numpy_mask(column.text.is_valid()))

    is_labeled = to_numpy_mask(column.values.is_valid())
    elements = column.values.flatten()
    lengths = get_list_lengths(column.values)
    is_numeric = is_numeric_type(elements.type) or pa.types.is_boolean(elements.type)
    if is_numeric and len(np.unique(lengths[is_labeled])) == 1 and lengths.max() > 1:
        matrix = read_vectors(column, None).matrix
        if np.isin(matrix, (0, 1)).all():  # Multi-hot: a tag is the position of a 1.
            matrix_rows, positions = matrix.nonzero()
            rows = np.flatnonzero(is_labeled)[matrix_rows]
            return ParsedTags(_make_tag_column(column, pa.array(positions), rows), rows, is_labeled)
        if (matrix != matrix.round()).any():
            raise column.make_error(
                "it holds vectors of numbers, but a label is one number, one class or a list of classes."
            )

    rows = np.repeat(np.arange(len(column)), lengths)
    tags = _make_tag_column(column, elements, rows)
    present_indices = np.flatnonzero(to_numpy_mask(tags.text.is_valid()))
    return ParsedTags(tags.take(present_indices), rows[present_indices], is_labeled)


def _make_tag_column(column: Column, tags: pa.Array, rows: np.ndarray) -> Column:
    """Return a column of `tags` whose errors point at the given `rows` of `column`."""
    return replace(column, values=tags, row_numbers=column.row_numbers[rows])
