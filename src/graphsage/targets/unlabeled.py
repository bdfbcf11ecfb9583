"""Label values that mean "no label": applying the `unlabeled` option, and refusing to guess without it."""

from collections.abc import Sequence
from dataclasses import replace

import pyarrow as pa
import pyarrow.compute as pc

from graphsage.data.parsing.numbers import MISSING_MARKERS
from graphsage.data.spill import map_array
from graphsage.data.table import Column, fold_case, to_numpy_mask
from graphsage.targets.parsing import infer_key_format

# The value of `unlabeled` that declares every value a label.
NO_PLACEHOLDERS = "none"

# "none" is missing here because it is an ordinary class, as in none, mild and severe.
_PLACEHOLDER_WORDS = (
    *(marker for marker in MISSING_MARKERS if marker != "none"),
    "unknown",
    "unk",
    "unlabeled",
    "unlabelled",
    "missing",
    "undefined",
)
_PLACEHOLDER_CODES = ("-1", "-9", "-99", "-100", "-999", "-9999")
_MIN_CLASS_COUNT = 2
_ABBREVIATION_PATTERN = "^[A-Z]{2,5}$"


def clear_unlabeled(column: Column, unlabeled: Sequence[str]) -> Column:
    """Return `column` with null in place of the values in `unlabeled`. Letter case is ignored, and -1 equals -1.0."""
    placeholders = [value for value in unlabeled if value != NO_PLACEHOLDERS]
    if not placeholders or column.is_list:
        return column
    keys = _normalize_values(pa.array(placeholders, pa.large_string()))

    def clear_values(values: pa.Array) -> pa.Array:
        is_placeholder = pc.is_in(_normalize_values(replace(column, values=values).text), keys)
        return pc.if_else(is_placeholder, pa.scalar(None, values.type), values)

    return replace(column, values=map_array(column.values, clear_values))


def validate_no_placeholders(column: Column, label_type: str) -> None:
    """Raise InputError if `column` has a value that would be learned, but usually means "no label"."""
    if column.is_list:
        return
    keys = _normalize_values(column.text)
    distinct_keys = keys.unique().drop_null()
    is_word = pc.is_in(distinct_keys, pa.array(_PLACEHOLDER_WORDS, keys.type))
    labels = distinct_keys.filter(pc.invert(is_word))

    suspects = []
    if label_type != "number" and infer_key_format(column) == "text":  # Other formats read NA as unlabeled.
        suspects += distinct_keys.filter(is_word).to_pylist()
        if suspects == ["na"] and pc.all(pc.match_substring_regex(column.text, _ABBREVIATION_PATTERN)).as_py():
            suspects = []  # Beside EU and APAC, it is North America.
    negative_keys = labels.filter(pc.starts_with(labels, "-")).to_pylist()
    # Beside one other value, or beside other negative numbers, -1 is a label.
    if len(negative_keys) == 1 and negative_keys[0] in _PLACEHOLDER_CODES and len(labels) > _MIN_CLASS_COUNT:
        suspects += negative_keys
    if suspects:
        row = int(to_numpy_mask(pc.equal(keys, suspects[0])).argmax())
        raise column.make_error(
            f"may mean that the row has no label. If so, give `unlabeled={column.text[row].as_py()!r}`. "
            f"If every value is a label, give `unlabeled={NO_PLACEHOLDERS!r}`.",
            row,
        )


def _normalize_values(text: pa.Array) -> pa.Array:
    return pc.replace_substring_regex(fold_case(text), r"^(-?\d+)\.0+$", r"\1")
