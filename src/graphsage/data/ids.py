"""Users' ids: matched across tables regardless of their type, and returned as they were given."""

import re
import unicodedata
import zlib
from bisect import bisect_left
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from graphsage.data.spill import concat_arrays, take_rows
from graphsage.data.table import NULL_STRINGS, Column, Table, to_numpy_mask
from graphsage.errors import InputError, format_examples
from graphsage.runtime.memory import split_into_chunks

# At most 18 digits, which always fit in int64, and no leading zero. Group 1 is the integer without its ".0".
INTEGER_PATTERN = r"^(0|-?[1-9]\d{0,17})(\.0+)?$"
# Joins a graph id and a node id into one key, where each graph numbers its nodes separately.
SCOPE_SEPARATOR = "\x1f"
# One more than `format_examples` prints, so that it can add "and more".
EXAMPLE_COUNT = 6
# A cast or a match reads every value even if the first one fails, so this many are tried first.
PROBE_ROWS = 64

_MISSING_INTEGER_MARKERS = ("NA", "NaN", "nan", "NULL", "null")
_MAX_EXACT_FLOAT32 = 2**24
_MAX_EXACT_FLOAT64 = 2**53
_MAX_LOOKUP_ENTRIES_PER_KEY = 4
_PYTHON_STRING_BYTES = 256
_MIN_IDS_PER_BINARY_SEARCH = 2000  # One search in Python takes about as long as hashing this many ids.


def parse_exact_integers(text: pa.Array) -> pa.Array | None:
    """Return `text` as int64 if formatting the integers reproduces it exactly, else None."""
    try:
        text[:PROBE_ROWS].cast(pa.int64())
        integers = text.cast(pa.int64())
    except pa.ArrowInvalid:
        return None
    return integers if integers.cast(text.type).equals(text) else None


def _parse_nullable_integers(text: pa.Array) -> pa.Array | None:
    """Like `parse_exact_integers`, but also accept "12.0" and the markers of a missing number."""
    text = pc.if_else(pc.is_in(text, pa.array(_MISSING_INTEGER_MARKERS, text.type)), None, text)
    for candidates in (text[:PROBE_ROWS], text):
        if not pc.all(pc.match_substring_regex(candidates, INTEGER_PATTERN), min_count=0).as_py():
            return None
    return pc.replace_substring_regex(text, r"\.0+$", "").cast(pa.int64())


def _decode_dictionary(values: pa.Array) -> pa.Array:
    return values.dictionary_decode() if pa.types.is_dictionary(values.type) else values


def _cast_integers(column: Column) -> pa.Array:
    values = _decode_dictionary(column.values)
    if pa.types.is_integer(values.type):
        return values.cast(pa.int64())
    if pa.types.is_floating(values.type):
        return pc.if_else(pc.is_nan(values), None, values).cast(pa.int64())
    integers = None
    if column.is_text:
        integers = parse_exact_integers(values)
        if integers is None:
            integers = _parse_nullable_integers(column.text)
    if integers is None:
        raise pa.ArrowInvalid("not integers")
    return integers


def try_cast_integers(column: Column) -> pa.Array | None:
    """Return the values as int64 if that is lossless, else None. "12" and 12.0 are 12, but "007" is not 7."""
    try:
        return concat_arrays(map(_cast_integers, column.iter_chunks()))
    except pa.ArrowInvalid:
        return None


def _validate_float_ids(column: Column) -> None:
    limit = _MAX_EXACT_FLOAT32 if pa.types.is_float32(column.values.type) else _MAX_EXACT_FLOAT64
    is_inexact = to_numpy_mask(pc.greater(pc.abs(column.values), float(limit)))
    if is_inexact.any():
        problem = "is too large for a floating-point id. Store ids as integers or text."
        raise column.make_error(problem, is_inexact.argmax())


def normalize_ids(columns: Sequence[Column], *, keep_signed_integers: bool = False) -> list[pa.Array]:
    """Convert id columns to keys of one type: int64 if all ids are integers, else strings. A missing id is null.

    Args:
        columns: The column that defines the ids, followed by columns that refer to them.
        keep_signed_integers: Return referring columns of signed integers unchanged. The caller then casts them one
            chunk at a time, which saves a copy.

    Returns:
        One array of keys for each column.
    """
    for column in columns:
        if pa.types.is_floating(column.values.type):
            _validate_float_ids(column)
    is_kept = [
        keep_signed_integers and index > 0 and pa.types.is_signed_integer(column.values.type)
        for index, column in enumerate(columns)
    ]
    integer_keys: list[pa.Array] = [
        column.values if kept else try_cast_integers(column) for column, kept in zip(columns, is_kept, strict=True)
    ]
    if all(keys is not None for keys in integer_keys):
        # In the defining column, "NA" is an id like any other, and it makes all ids strings.
        null_count = integer_keys[0].null_count
        has_marker_ids = null_count and columns[0].is_text and null_count > columns[0].text.null_count
        if not has_marker_ids:
            return integer_keys

    string_keys = []
    for column, keys, kept in zip(columns, integer_keys, is_kept, strict=True):
        if kept:
            string_keys.append(keys)
        elif keys is None or column.is_text:
            string_keys.append(column.text)
        else:
            string_keys.append(keys.cast(pa.large_string()))
    return string_keys


def normalize_id(value: str | int | float, *, is_integer_type: bool) -> str | None:
    """Return the string form of the key that `normalize_ids` gives one Python value, or None if the id is missing.

    Args:
        value: The id.
        is_integer_type: Whether the ids that it is compared with are integers, in which case "12.0" is 12.
    """
    if isinstance(value, float) and value.is_integer():
        return str(int(value))
    if not isinstance(value, str):
        return str(value)
    text = unicodedata.normalize("NFC", value).strip()
    if text in NULL_STRINGS:
        return None
    match = re.match(INTEGER_PATTERN, text, re.ASCII) if is_integer_type else None
    return match[1] if match else text


def validate_no_missing_ids(column: Column, keys: pa.Array) -> None:
    """Raise `InputError` at the first row of `column` whose key is null."""
    if keys.null_count:
        raise column.make_error("is not an id. Fill it in or remove the row.", to_numpy_mask(keys.is_null()).argmax())


def validate_known_ids(column: Column, is_unknown: np.ndarray, among: str) -> None:
    """Raise `InputError` if any row of `column` is set in `is_unknown`. `among` describes the valid ids."""
    if is_unknown.any():
        unknown_ids = format_examples(column.values.filter(is_unknown)[:EXAMPLE_COUNT].to_pylist())
        raise InputError(f"{column.origin} lists ids that are not among {among}: {unknown_ids}. Add or remove them.")


def find_key_indices(keys: pa.Array, vocabulary: pa.Array) -> np.ndarray:
    """Return the int32 index of each key in `vocabulary`, or -1. `vocabulary` must be distinct and non-null."""
    if pa.types.is_int64(keys.type) and not keys.null_count and len(vocabulary) and len(keys):
        entries = np.asarray(vocabulary)
        queries = np.asarray(keys)
        low = min(int(entries.min()), int(queries.min()))
        high = max(int(entries.max()), int(queries.max()))
        # For a dense range of integers, a lookup table is several times faster than hashing.
        if high - low < _MAX_LOOKUP_ENTRIES_PER_KEY * (len(vocabulary) + len(keys)):
            lookup = np.full(high - low + 1, -1, np.int32)
            lookup[entries - low] = np.arange(len(entries))
            return lookup[queries - low if low else queries]
    return np.array(pc.index_in(keys, vocabulary).fill_null(-1))


@dataclass(frozen=True)
class Ids:
    """The distinct ids of some nodes or graphs.

    Attributes:
        keys: The normalized ids, int64 or strings, for matching and sorting.
        values: The ids in the type in which they were given, for output.
        python_objects: The original Python values, if Arrow has no type for them.
    """

    keys: pa.Array
    values: pa.Array
    python_objects: np.ndarray | None = None

    @classmethod
    def from_column(cls, table: Table, name: str, keys: pa.Array) -> "Ids":
        """Pair the column `name` with its normalized `keys`. Integers in an untyped table are output as integers."""
        values = _decode_dictionary(table.columns[name])
        integers = parse_exact_integers(values) if table.is_untyped else None
        if integers is not None and len(integers):
            values = integers
        return cls(keys, values, table.python_objects.get(name))

    @classmethod
    def from_range(cls, count: int) -> "Ids":
        """Return the ids 0 to `count - 1`."""
        integers = pa.array(np.arange(count))
        return cls(integers, integers)

    def __len__(self) -> int:
        return len(self.keys)

    @property
    def is_integer(self) -> bool:
        return bool(pa.types.is_integer(self.keys.type))

    def is_sorted(self) -> bool:
        """Return whether the keys are strictly increasing."""
        return bool(pc.all(pc.less(self.keys[:-1], self.keys[1:]), min_count=0).as_py())

    def take(self, indices: np.ndarray) -> "Ids":
        keys, values = take_rows([self.keys, self.values], indices)
        return Ids(keys, values, None if self.python_objects is None else self.python_objects[indices])

    def concat(self, other: "Ids") -> "Ids":
        """Append `other`. The result keeps this output type if `other` converts to it losslessly, else that of keys."""
        if not len(self):
            return other
        if not len(other):
            return self
        keys = pa.concat_arrays([self.keys, other.keys])
        python_objects = None
        if self.python_objects is not None or other.python_objects is not None:
            python_objects = np.fromiter([*self.to_list(), *other.to_list()], object)
        for candidate in (other.values, other.keys):
            try:
                converted = candidate.cast(self.values.type)
            except pa.ArrowException:
                continue
            if converted.cast(candidate.type).equals(candidate):
                return Ids(keys, pa.concat_arrays([self.values, converted]), python_objects)
        return Ids(keys, keys, python_objects)

    def to_list(self) -> list[object]:
        """Return the ids as the Python values that were given."""
        return list(self.values.to_pylist() if self.python_objects is None else self.python_objects)

    def to_column(self) -> Column:
        """Return the keys as a column, for `normalize_ids`."""
        return Column("id", self.keys, "The graph", np.empty(0))

    def find_indices(self, column: Column) -> np.ndarray:
        """Return the index of each id in `column`, or -1 if it is unknown."""
        if len(column) * _MIN_IDS_PER_BINARY_SEARCH < len(self) and self._is_searchable:
            # The first id stands for all: it gives the keys their type.
            first_key, keys = normalize_ids([Ids(self.keys[:1], self.values[:1]).to_column(), column])
            if first_key.type == self.keys.type and not keys.null_count:
                return np.array([self._search_key(key) for key in keys.to_pylist()], np.int32)
        vocabulary, keys = normalize_ids([self.to_column(), column])
        validate_no_missing_ids(column, keys)
        return find_key_indices(keys, vocabulary)

    @cached_property
    def _is_searchable(self) -> bool:
        return self.is_sorted()

    def _search_key(self, key: int | str) -> int:
        index = bisect_left(self.keys, key, key=lambda scalar: scalar.as_py())
        return index if index < len(self) and self.keys[index].as_py() == key else -1

    def get_indices(self, column: Column, among: str) -> np.ndarray:
        """Like `find_indices`, but raise `InputError` for an unknown id. `among` describes these ids in it."""
        indices = self.find_indices(column)
        validate_known_ids(column, indices < 0, among)
        return indices

    def compute_hashes(self, salt: str = "") -> np.ndarray:
        """Return a uint64 hash of each id, which is the same for an integer and its string form."""
        chunk_hashes = []
        for chunk in split_into_chunks(len(self), _PYTHON_STRING_BYTES):
            strings = self.keys[chunk].cast(pa.large_string()).to_numpy(zero_copy_only=False)
            chunk_hashes.append(pd.util.hash_array(strings, categorize=False))
        return salt_hashes(np.concatenate(chunk_hashes), salt)


def salt_hashes(hashes: np.ndarray, salt: str) -> np.ndarray:
    """Return the uint64 `hashes` of ids, made specific to `salt` unless it is empty."""
    return pd.util.hash_array(hashes + np.uint64(zlib.crc32(salt.encode()))) if salt else hashes
