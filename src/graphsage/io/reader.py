"""Reading a file or a data frame into a `Table`."""

import os
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Protocol, TypeAlias

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
import torch

from graphsage.config import TextDialect
from graphsage.data.declarations import Declarations
from graphsage.data.spill import collect_columns, split_array_chunks
from graphsage.data.table import RowNumbers, Table, to_numpy_mask, validate_table_size
from graphsage.errors import InputError, quote_value
from graphsage.io.base import BatchStream, ReadOptions, is_string_type
from graphsage.io.files import open_table_files
from graphsage.io.pandas_metadata import apply_pandas_metadata
from graphsage.io.typed_headers import apply_typed_headers
from graphsage.storage.spill import find_nonzero_in_chunks


class ArrowStreamExportable(Protocol):
    """A table that implements Arrow's C stream interface, as those of Polars and PyArrow do."""

    def __arrow_c_stream__(self, requested_schema: object = None) -> object: ...


TableInput: TypeAlias = (
    str | os.PathLike[str] | pd.DataFrame | Mapping[str, Iterable[object]] | ArrowStreamExportable | Table
)


def read_table(
    source: TableInput, name: str, *, allow_single_column: bool = False, dialect: TextDialect | None = None
) -> Table:
    """Read a table, without its empty rows and its empty unnamed columns.

    Args:
        source: A path or a glob pattern, a pandas, Polars or Arrow table, or a mapping from headers to values.
        name: What the table holds, such as "node", for error messages about a table that has no path.
        allow_single_column: A text file may have one column, so a space is not a delimiter.
        dialect: The user's options for a text file.
    """
    if isinstance(source, Table):
        return source
    if isinstance(source, str | os.PathLike):
        table = _read_files(Path(source), ReadOptions(allow_single_column, dialect or TextDialect()))
    else:
        table = _read_object(source, f"The {name} table")
    return apply_typed_headers(table)


def _read_object(source: object, origin: str) -> Table:
    if isinstance(source, Mapping):
        source = pd.DataFrame({header: pd.Series(list(values), dtype=object) for header, values in source.items()})
    if isinstance(source, pd.DataFrame):
        return _read_data_frame(source, origin)
    if not hasattr(source, "__arrow_c_stream__"):
        raise InputError(f"{origin} must be a path, or a pandas, Polars or Arrow table, not {type(source).__name__}.")
    arrow_table = pa.table(source)
    # One batch, which the caller already holds in memory, and which an empty table would otherwise lack.
    batch = pa.record_batch(list(map(_normalize_array, arrow_table.columns)), names=arrow_table.column_names)
    stream = apply_pandas_metadata(origin, arrow_table.schema, [batch], row_count=len(arrow_table))
    return collect_table(origin, stream)


def _read_files(path: Path, options: ReadOptions) -> Table:
    stream, is_untyped = open_table_files(path, options)
    declared = replace(stream.declared, has_header=options.dialect.header == "on")
    return collect_table(str(path), replace(stream, declared=declared), is_untyped=is_untyped)


def collect_table(origin: str, stream: BatchStream, *, is_untyped: bool = False) -> Table:
    """Concatenate a stream of at least one batch."""
    arrays = collect_columns(list(map(_normalize_array, batch.columns)) for batch in stream.batches)
    return _drop_empty_rows(_build_table(origin, stream.headers, arrays, stream.declared, is_untyped=is_untyped))


def _read_data_frame(frame: pd.DataFrame, origin: str) -> Table:
    """A named index becomes a column, and so does an unnamed index of strings, as "id"."""
    if frame.index.name is None and frame.index.nlevels == 1 and frame.index.inferred_type == "string":
        frame = frame.rename_axis("id")
    if any(name is not None and name not in frame.columns for name in frame.index.names):
        frame = frame.reset_index(allow_duplicates=True)
    arrays = []
    python_objects = {}
    for header, series in frame.items():
        # Arrow would share the memory of numbers, and a later edit of the frame would then modify the table.
        series = _normalize_series(series).copy()
        needs_python_objects = len(series) > 0 and series.dtype == object and isinstance(series.iloc[0], tuple)
        try:
            arrays.append(pa.array(series, from_pandas=True))
        except (pa.ArrowException, OverflowError):  # Mixed types, as in the ids 1 and "a".
            arrays.append(pa.array(series.map(str, na_action="ignore"), pa.large_string(), from_pandas=True))
            needs_python_objects = True
        if needs_python_objects:
            python_objects[str(header).strip()] = series.to_numpy()
    categorical = (str(header) for header, dtype in frame.dtypes.items() if isinstance(dtype, pd.CategoricalDtype))
    declared = Declarations(categorical=frozenset(categorical))
    table = _build_table(origin, [str(header) for header in frame.columns], arrays, declared)
    return _drop_empty_rows(replace(table, python_objects=python_objects))


def _normalize_series(series: pd.Series) -> pd.Series:
    """Densify a sparse series, convert tensors to arrays, and format intervals and periods as strings."""
    if series.dtype == object and isinstance(_find_first_value(series), torch.Tensor):
        return series.map(_convert_tensor)
    if isinstance(series.dtype, pd.SparseDtype):
        return series.sparse.to_dense()
    value_dtype = series.dtype.categories.dtype if isinstance(series.dtype, pd.CategoricalDtype) else series.dtype
    if isinstance(value_dtype, pd.IntervalDtype | pd.PeriodDtype):
        return series.astype(object).map(str, na_action="ignore")
    return series


def _find_first_value(series: pd.Series) -> object:
    return next((value for value in series.array if not (pd.api.types.is_scalar(value) and pd.isna(value))), None)


def _convert_tensor(value: object) -> object:
    if not isinstance(value, torch.Tensor):
        return value
    if value.ndim == 0:
        return value.item()
    has_half_precision = value.dtype in (torch.bfloat16, torch.float16)
    return (value.float() if has_half_precision else value).numpy(force=True)


def _compute_value_mask(values: pa.Array, *, is_untyped: bool) -> np.ndarray:
    """Return a mask of the cells that are not empty."""
    return to_numpy_mask(pc.not_equal(pc.utf8_trim_whitespace(values), "") if is_untyped else values.is_valid())


def _build_table(
    origin: str,
    headers: Sequence[str],
    arrays: Sequence[pa.Array | pa.ChunkedArray],
    declared: Declarations,
    *,
    is_untyped: bool = False,
) -> Table:
    """Name the unnamed columns by their index, or drop them if they are empty."""
    row_count = len(arrays[0]) if arrays else 0
    validate_table_size(origin, row_count, len(arrays))
    columns: dict[str, pa.Array] = {}
    for index, (header, array) in enumerate(zip(headers, arrays, strict=True)):
        values = _normalize_array(array)
        header = header.strip()
        if not header:
            masks = (_compute_value_mask(values[chunk], is_untyped=is_untyped) for chunk in split_array_chunks(values))
            if not any(mask.any() for mask in masks):
                continue
            header = f"column{index}"
        if header in columns:
            raise InputError(f"{origin} has two columns named {quote_value(header)}. Rename or remove one.")
        columns[header] = values
    if "column0" in columns and not headers[0].strip() and any(headers):
        declared = replace(declared, row_names="column0")
    categorical = declared.categorical.intersection(headers)
    declared = replace(declared, categorical=frozenset(map(str.strip, categorical)))
    return Table(origin, columns, RowNumbers(row_count), is_untyped, declared=declared)


def _drop_empty_rows(table: Table) -> Table:
    def compute_mask(chunk: slice) -> np.ndarray:
        has_value = np.zeros(chunk.stop - chunk.start, bool)
        for values in table.columns.values():
            if has_value.all():
                break
            has_value |= _compute_value_mask(values[chunk], is_untyped=table.is_untyped)
        return has_value

    kept_indices = find_nonzero_in_chunks(len(table), compute_mask)
    return table if kept_indices is None else table.take(kept_indices)


def _normalize_nested_type(dtype: pa.DataType) -> pa.DataType:
    """Replace the views and dictionaries that Polars nests in lists and structs. Arrow cannot gather views."""
    if is_string_type(dtype):
        return pa.large_string()
    if pa.types.is_binary_view(dtype):
        return pa.large_binary()
    if pa.types.is_dictionary(dtype) and not pa.types.is_string_view(dtype.value_type):
        return _normalize_nested_type(dtype.value_type)
    if pa.types.is_dictionary(dtype):
        return pa.dictionary(dtype.index_type, pa.large_string())
    if pa.types.is_struct(dtype):
        return pa.struct(field.with_type(_normalize_nested_type(field.type)) for field in dtype)
    is_fixed_size = pa.types.is_fixed_size_list(dtype)
    if not (is_fixed_size or pa.types.is_list(dtype) or pa.types.is_large_list(dtype)):
        return dtype
    value_type = _normalize_nested_type(dtype.value_type)
    if value_type == dtype.value_type and not is_string_type(value_type):
        return dtype
    return pa.list_(value_type, dtype.list_size) if is_fixed_size else pa.large_list(value_type)


def _normalize_array(array: pa.Array | pa.ChunkedArray) -> pa.Array:
    """Return one contiguous array, with `large_string` for all text. Dictionaries of integers stay categorical."""
    dtype = array.type
    if pa.types.is_dictionary(dtype) and not pa.types.is_integer(dtype.value_type):
        if is_string_type(dtype.value_type):
            array = array.cast(pa.dictionary(dtype.index_type, pa.large_string()))
        array = array.cast(array.type.value_type)
    elif pa.types.is_string(dtype) or pa.types.is_string_view(dtype) or pa.types.is_null(dtype):
        array = array.cast(pa.large_string())
    elif pa.types.is_binary_view(dtype):
        array = array.cast(pa.large_binary())
    elif pa.types.is_float16(dtype):
        array = array.cast(pa.float32())
    elif pa.types.is_nested(dtype) and _normalize_nested_type(dtype) != dtype:
        array = array.cast(_normalize_nested_type(dtype))
    if isinstance(array, pa.ChunkedArray):
        return array.chunk(0) if array.num_chunks == 1 else array.combine_chunks()
    return array
