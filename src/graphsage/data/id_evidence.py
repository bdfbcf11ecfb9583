"""What a sample of a column's values shows about whether they are ids, and of which nodes."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from graphsage.data.ids import try_cast_integers
from graphsage.data.parsing.dates import compute_date_fraction
from graphsage.data.parsing.numbers import cast_numbers
from graphsage.data.table import Column, to_numpy_mask

_MAX_SAMPLED_ROWS = 50_000
_PROBED_ROWS = 200
_MIN_KEY_ROWS = 5  # Fewer values are often distinct by chance.
_MIN_UNIQUE_FRACTION = 0.95


class Overlap(NamedTuple):
    """How a column's sampled values match a set of ids."""

    fraction: float  # Of the non-missing rows.
    distinct_count: int

    @property
    def score(self) -> float:
        """Low for a column of small codes, which match few ids, and for counts, of which few rows match."""
        return self.fraction * self.distinct_count


def can_hold_ids(column: Column) -> bool:
    """Return whether the first values are integers or words, and not fractions, dates, booleans or lists."""
    dtype = column.values.type
    if pa.types.is_nested(dtype) or pa.types.is_temporal(dtype) or pa.types.is_boolean(dtype):
        return False
    head = column.take(np.arange(min(len(column), _PROBED_ROWS)))
    if head.text.null_count == len(head):
        return False
    numbers = cast_numbers(head.text)
    if numbers is None:
        return compute_date_fraction(head) < 1
    return pa.types.is_integer(numbers.type) or bool(pc.all(pc.equal(pc.floor(numbers), numbers)).as_py())


def _to_keys(column: Column) -> pa.Array:
    """Return the non-missing values as int64 if they are all integers, else as strings."""
    integers = try_cast_integers(column)
    return (column.text if integers is None else integers).drop_null()


def _is_in(keys: pa.Array, value_set: pa.Array) -> np.ndarray:
    if keys.type != value_set.type:
        keys = keys.cast(pa.large_string())
        value_set = value_set.cast(pa.large_string())
    return to_numpy_mask(pc.is_in(keys, value_set))


@dataclass(frozen=True)
class IdSample:
    """A sample of a column that may hold ids."""

    column: Column

    @property
    def name(self) -> str:
        return self.column.name

    @cached_property
    def keys(self) -> pa.Array:
        return _to_keys(self.column.subsample(_MAX_SAMPLED_ROWS))

    @cached_property
    def distinct_keys(self) -> pa.Array:
        return self.keys.unique()

    @property
    def is_integer(self) -> bool:
        return bool(pa.types.is_integer(self.keys.type))

    @property
    def is_unique(self) -> bool:
        """Whether nearly all sampled values differ."""
        return len(self.distinct_keys) >= _MIN_UNIQUE_FRACTION * len(self.keys)

    @property
    def is_row_key(self) -> bool:
        """Whether there are enough values to tell that each row has its own."""
        return len(self.distinct_keys) == len(self.keys) >= _MIN_KEY_ROWS

    def count_shared(self, other: "IdSample") -> int:
        """Return the number of distinct values that are in both samples."""
        return int(_is_in(self.distinct_keys, other.distinct_keys).sum())

    def compute_overlap(self, id_columns: Sequence[Column]) -> Overlap:
        """Match the sample against all rows of `id_columns`, one chunk at a time."""
        is_matched = np.zeros(len(self.distinct_keys), bool)
        for column in id_columns:
            for chunk in column.iter_chunks():
                ids = _to_keys(chunk)
                is_matched |= _is_in(self.distinct_keys, ids.filter(_is_in(ids, self.distinct_keys)))
        matched_row_count = _is_in(self.keys, self.distinct_keys.filter(is_matched)).sum()
        return Overlap(float(matched_row_count / max(len(self.keys), 1)), int(is_matched.sum()))
