"""Named raw columns that carry their origin and row numbers, so that errors can point to the offending cell."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import TypeVar, cast

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from graphsage.data.declarations import Declarations
from graphsage.data.spill import MAX_UNMEASURED_ROWS, collect_columns, map_array, split_array_chunks, take_rows
from graphsage.errors import InputError, format_examples, quote_value
from graphsage.graph.utils import subsample_indices
from graphsage.runtime.memory import split_into_chunks
from graphsage.storage.spill import concatenate_chunks, take_in_chunks

MAX_ROWS = 2**40
MAX_COLUMNS = 100_000
MAX_LISTED_COLUMNS = 20  # In an error message.
NULL_STRINGS = ("", "\\N")  # Database dumps write null as \N.

_Result = TypeVar("_Result")

_MIN_ROW_BYTES = 8  # One index.
_MIN_NULL_CHUNK_ROWS = 1000


def validate_table_size(origin: str, row_count: int, column_count: int) -> None:
    """Raise `InputError` if the table exceeds `MAX_ROWS` or `MAX_COLUMNS`."""
    if row_count > MAX_ROWS:
        raise InputError(f"{origin} has {row_count:,} rows, and {MAX_ROWS:,} is the limit.")
    if column_count > MAX_COLUMNS:
        raise InputError(
            f"{origin} has {column_count:,} columns, and {MAX_COLUMNS:,} is the limit. "
            "Put numbers that belong together into one column of lists."
        )


@dataclass(frozen=True)
class RowNumbers:
    """The array `[1, 2, ..., count]`, computed on access so that it takes no memory."""

    count: int

    def __len__(self) -> int:
        return self.count

    def __getitem__(self, indices: slice | int | np.integer | np.ndarray) -> np.ndarray:
        if isinstance(indices, slice):
            return np.arange(*indices.indices(self.count)) + 1
        return np.asarray(indices, np.int64)[()] + 1  # `[()]` turns a 0-dimensional array into a scalar.

    def __array__(self, dtype: np.dtype | None = None, copy: bool | None = None) -> np.ndarray:
        return self[:]


def normalize_name(name: str) -> str:
    """Remove letter case, spaces and punctuation from a header. Headers with equal results name the same column."""
    return "".join(filter(str.isalnum, name.casefold())) or name.strip()


def _is_ascii(text: pa.Array) -> bool:
    return bool(pc.all(pc.string_is_ascii(text), min_count=0).as_py())


def clean_text(text: pa.Array) -> pa.Array:
    """Return `text` in Unicode NFC and trimmed, with null in place of `NULL_STRINGS`."""
    if not _is_ascii(text):
        text = pc.utf8_normalize(text, "NFC")
    text = pc.utf8_trim_whitespace(text)
    return pc.if_else(pc.is_in(text, pa.array(NULL_STRINGS, text.type)), None, text)


def fold_case(text: pa.Array) -> pa.Array:
    """Return `text` in lower case and Unicode NFKC, which maps full-width and other variants to plain characters."""
    return pc.utf8_lower(text if _is_ascii(text) else pc.utf8_normalize(text, "NFKC"))


def to_numpy_mask(mask: pa.Array) -> np.ndarray:
    """Convert a boolean Arrow array to NumPy, with False for null."""
    return np.asarray(mask.fill_null(False))


def _format_value(value: object) -> str | None:
    if isinstance(value, bytes):
        return value.decode(errors="backslashreplace")
    return None if value is None else str(value)


def _cast_to_text(values: pa.Array) -> pa.Array:
    if pa.types.is_floating(values.type):
        values = pc.if_else(pc.is_nan(values), None, values)
    try:
        text = values.cast(pa.large_string())
    except pa.ArrowException:
        text = pa.array([_format_value(value) for value in values.to_pylist()], pa.large_string())
    return clean_text(text)


@dataclass(frozen=True)
class Column:
    """One column of a `Table`. See there for `origin`, `row_numbers` and `is_untyped`.

    `is_categorical` says that the source declares the values to be categories, even if they consist of digits.
    `table` is the table that the column came from, whose other columns can resolve an ambiguous number format.
    """

    name: str
    values: pa.Array
    origin: str
    row_numbers: np.ndarray | RowNumbers
    is_untyped: bool = False
    is_categorical: bool = False
    table: "Table | None" = field(default=None, repr=False, compare=False)

    def __len__(self) -> int:
        return len(self.values)

    @property
    def is_text(self) -> bool:
        return bool(pa.types.is_large_string(self.values.type))

    @property
    def is_list(self) -> bool:
        dtype = self.values.type
        return pa.types.is_list(dtype) or pa.types.is_large_list(dtype) or pa.types.is_fixed_size_list(dtype)

    @cached_property
    def text(self) -> pa.Array:
        """The values as trimmed strings. Empty cells are null."""
        return map_array(self.values, _cast_to_text)

    def take(self, indices: np.ndarray) -> "Column":
        (values,) = take_rows([self.values], indices)
        return replace(self, values=values, row_numbers=take_in_chunks(self.row_numbers, indices))

    def subsample(self, max_rows: int) -> "Column":
        """Return at most `max_rows` rows, in order. The sample is the same in every run."""
        return self if len(self) <= max_rows else self.take(subsample_indices(len(self), max_rows))

    def iter_chunks(self) -> Iterator["Column"]:
        """Yield row ranges that each fit in the memory budget. A small column yields itself, with its cached `text`."""
        chunks = split_array_chunks(self.values)
        if len(chunks) == 1:
            yield self
            return
        for chunk in chunks:
            yield replace(self, values=self.values[chunk], row_numbers=self.row_numbers[chunk])

    def map_chunks(self, function: Callable[["Column"], np.ndarray]) -> np.ndarray:
        """Apply an element-wise `function` one chunk at a time, and concatenate the results."""
        return concatenate_chunks(map(function, self.iter_chunks()))

    def make_error(self, problem: str, index: int | np.integer | None = None) -> InputError:
        """Return an error that names this column. With `index`, it names that row, and `problem` follows its value."""
        location = f"{self.origin}, column {quote_value(self.name)}"
        if index is None:
            return InputError(f"{location}: {problem}")
        value = self.values[int(index)].as_py()
        subject = "an empty cell" if value in (None, "") else quote_value(value)
        return InputError(f"{location}, row {self.row_numbers[index]}: {subject} {problem}")


@dataclass(frozen=True)
class Table:
    """Columns of equal length, as they were read.

    Attributes:
        origin: The path or description of the table, with which error messages begin.
        columns: One contiguous Arrow array for each header.
        row_numbers: Each row's number in the source, from 1 below the header. 0 marks a row that the source lacks.
        is_untyped: The source stores only strings, as CSV does, so 12 and "12" are indistinguishable.
        python_objects: The original values of those columns that Arrow can only hold as strings.
        declared: The roles and types that the source states.
    """

    origin: str
    columns: dict[str, pa.Array]
    row_numbers: np.ndarray | RowNumbers
    is_untyped: bool = False
    python_objects: dict[str, np.ndarray] = field(default_factory=dict)
    declared: Declarations = field(default_factory=Declarations)

    def __len__(self) -> int:
        return len(self.row_numbers)

    def __iter__(self) -> Iterator[Column]:
        return map(self.get_column, self.columns)

    @cached_property
    def _headers_by_normalized_name(self) -> dict[str, list[str]]:
        headers: dict[str, list[str]] = {}
        for header in self.columns:
            headers.setdefault(normalize_name(header), []).append(header)
        return headers

    def find_column(self, name: str | None) -> str | None:
        """Return the header that equals `name`, else the only one that does after `normalize_name`, else None."""
        if name is None:
            return None
        name = str(name)
        if name in self.columns:
            return name
        if self.declared.aliases.get(name) in self.columns:
            return self.declared.aliases[name]
        matches = self._headers_by_normalized_name.get(normalize_name(name), [])
        return matches[0] if len(matches) == 1 else None

    def find_first_column(self, names: Iterable[str | None]) -> str | None:
        """Return the header for the first of `names` that `find_column` finds."""
        return next(filter(None, map(self.find_column, names)), None)

    def get_column(self, name: str, purpose: str = "") -> Column:
        """Return the column for `name`, or raise `InputError`, in whose message `purpose` follows the name."""
        header = self.find_column(name)
        if header is None:
            available = format_examples(self.columns, max_count=MAX_LISTED_COLUMNS)
            raise InputError(f"{self.origin} has no column {quote_value(name)}{purpose}. Its columns are {available}.")
        is_categorical = header in self.declared.categorical
        values = self.columns[header]
        return Column(header, values, self.origin, self.row_numbers, self.is_untyped, is_categorical, table=self)

    @cached_property
    def _cached_results(self) -> dict[object, object]:
        return {}

    def get_cached(self, compute: Callable[["Table"], _Result]) -> _Result:
        """Return `compute(self)`, which is evaluated once for each table."""
        if compute not in self._cached_results:
            self._cached_results[compute] = compute(self)
        return cast(_Result, self._cached_results[compute])

    def take(self, indices: np.ndarray) -> "Table":
        columns = dict(zip(self.columns, take_rows(list(self.columns.values()), indices), strict=True))
        python_objects = {name: values[indices] for name, values in self.python_objects.items()}
        row_numbers = take_in_chunks(self.row_numbers, indices)
        return replace(self, columns=columns, row_numbers=row_numbers, python_objects=python_objects)

    def slice_rows(self, row_slice: slice) -> "Table":
        """Return a zero-copy view of a range of rows."""
        if row_slice == slice(0, len(self)):
            return self
        columns = {name: values[row_slice] for name, values in self.columns.items()}
        return replace(self, columns=columns, row_numbers=self.row_numbers[row_slice], python_objects={})

    def split_chunks(self, extra_row_bytes: float = 0) -> list[slice]:
        """Return row ranges that fit in the memory budget, if the caller allocates `extra_row_bytes` for each row."""
        row_bytes = 0.0
        if len(self) > MAX_UNMEASURED_ROWS:
            row_bytes = sum(values.nbytes for values in self.columns.values()) / len(self)
        return split_into_chunks(len(self), max(row_bytes, extra_row_bytes, _MIN_ROW_BYTES))

    def append_null_rows(self, count: int) -> "Table":
        """Return the table with `count` more rows, whose values are null and whose row number is 0."""
        arrays = list(self.columns.values())
        row_slices = self.split_chunks()
        null_chunk_rows = max(row_slices[0].stop, _MIN_NULL_CHUNK_ROWS)
        nulls = [pa.nulls(min(count, null_chunk_rows), values.type) for values in arrays]
        chunks = [[values[row_slice] for values in arrays] for row_slice in row_slices]
        chunks += [[values[: count - start] for values in nulls] for start in range(0, count, null_chunk_rows)]
        columns = dict(zip(self.columns, collect_columns(chunks), strict=True))
        return replace(self, columns=columns, row_numbers=np.pad(self.row_numbers, (0, count)), python_objects={})


def require_column(tables: Sequence[Table], name: str, purpose: str) -> None:
    """Raise the first table's missing-column error unless one of `tables` has the column `name`."""
    if not any(table.find_column(name) for table in tables):
        tables[0].get_column(name, purpose)
