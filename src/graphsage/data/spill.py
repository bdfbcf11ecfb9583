"""Contiguous Arrow arrays of any size. An array that exceeds the memory budget is backed by spill files."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import chain

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from graphsage.runtime.memory import should_spill, split_into_chunks
from graphsage.storage.spill import SpillableArrayBuilder, create_spill_file, map_file, report_spill_errors

# Each column under construction keeps three files open, and a process may only open about a thousand.
_MAX_OPEN_COLUMNS = 64
# Parsing a value as text, a number or a date makes several copies of it.
_MIN_VALUE_BYTES = 16
# `nbytes` is slow for wide tables, and so few rows always fit in one chunk.
MAX_UNMEASURED_ROWS = 1000

# A range of rows, as one array for each column.
ColumnChunk = Sequence[pa.Array]


class _SpilledColumnBuilder:
    """Builds one Arrow array by appending to its validity, offset and data buffers, each in a spill file."""

    def __init__(self, dtype: pa.DataType) -> None:
        self._dtype = dtype
        self._length = 0
        self._null_count = 0
        self._last_offset = 0

        is_variable_list = pa.types.is_list(dtype) or pa.types.is_large_list(dtype)
        is_list = is_variable_list or pa.types.is_fixed_size_list(dtype)
        is_fixed_width = (
            pa.types.is_primitive(dtype) or pa.types.is_decimal(dtype) or pa.types.is_fixed_size_binary(dtype)
        )
        self._is_bytes = dtype in (pa.string(), pa.large_string(), pa.binary(), pa.large_binary())
        self._has_offsets = self._is_bytes or is_variable_list
        self._child = _SpilledColumnBuilder(dtype.value_type) if is_list else None

        # Other types stay in memory. No encoder reads them.
        self._is_spillable = is_list or is_fixed_width or self._is_bytes
        self._memory_chunks: list[pa.Array] = []

        self._validity = SpillableArrayBuilder(on_disk=True)
        self._offsets = SpillableArrayBuilder(on_disk=True)
        self._data = SpillableArrayBuilder(on_disk=True)
        self._offsets.append(np.zeros(1, np.int64))

    def append(self, values: pa.Array) -> None:
        if not self._is_spillable:
            self._memory_chunks.append(values)
            return
        if not len(values):
            return
        if values.null_count or self._null_count:
            # Validity is only recorded from the first null on, so the rows before it are filled in.
            self._validity.append(np.broadcast_to(True, self._length - len(self._validity)))
            self._validity.append(np.asarray(values.is_valid()))
        self._length += len(values)
        self._null_count += values.null_count

        start = values.offset
        stop = values.offset + len(values)
        if self._has_offsets:
            start, stop = self._append_offsets(values)
        if self._child is not None:
            list_size = 1 if self._has_offsets else self._dtype.list_size
            self._child.append(values.values[start * list_size : stop * list_size])
        elif pa.types.is_boolean(self._dtype):
            self._data.append(np.asarray(values.fill_null(False)))
        else:
            item_bytes = 1 if self._is_bytes else self._dtype.byte_width
            data = np.frombuffer(values.buffers()[-1] or b"", np.uint8)
            self._data.append(data[start * item_bytes : stop * item_bytes])

    def _append_offsets(self, values: pa.Array) -> tuple[int, int]:
        """Append the rebased offsets of `values`, and return the range of bytes or child values that they span."""
        is_64_bit = self._dtype in (pa.large_string(), pa.large_binary()) or pa.types.is_large_list(self._dtype)
        offset_dtype = np.int64 if is_64_bit else np.int32
        offsets = np.frombuffer(values.buffers()[1], offset_dtype, values.offset + len(values) + 1)[values.offset :]
        start = int(offsets[0])
        stop = int(offsets[-1])
        self._offsets.append(offsets[1:].astype(np.int64) + (self._last_offset - start))
        self._last_offset += stop - start
        return start, stop

    def build(self) -> pa.Array:
        """Return the array. Variable-length types become their 64-bit variants."""
        if not self._is_spillable or not self._length:
            return pa.chunked_array(self._memory_chunks, self._dtype).combine_chunks()
        buffers = [_pack_bits(self._validity.build()) if self._null_count else None]
        if self._has_offsets:
            buffers.append(self._offsets.build())

        dtype = self._dtype
        children = None
        if self._child is not None:
            child = self._child.build()
            children = [child]
            dtype = pa.large_list(child.type) if self._has_offsets else pa.list_(child.type, dtype.list_size)
        else:
            data = self._data.build()
            buffers.append(_pack_bits(data) if pa.types.is_boolean(dtype) else data)
            if self._is_bytes:
                dtype = pa.large_string() if dtype in (pa.string(), pa.large_string()) else pa.large_binary()
        arrow_buffers = [None if buffer is None else pa.py_buffer(buffer) for buffer in buffers]
        return pa.Array.from_buffers(dtype, self._length, arrow_buffers, self._null_count, 0, children)


def _pack_bits(mask: np.ndarray) -> np.ndarray:
    return np.packbits(mask, bitorder="little")


def spill_columns(chunks: Iterable[ColumnChunk], dtypes: Sequence[pa.DataType]) -> list[pa.Array]:
    """Concatenate `chunks` into memory-mapped arrays, one for each of `dtypes`."""
    builders = [_SpilledColumnBuilder(dtype) for dtype in dtypes]
    for chunk in chunks:
        for builder, values in zip(builders, chunk, strict=True):
            builder.append(values)
    return [builder.build() for builder in builders]


def _spill_wide_columns(chunks: Iterable[ColumnChunk], dtypes: Sequence[pa.DataType]) -> list[pa.Array]:
    """Like `spill_columns`, through one intermediate file from which a few columns are read at a time."""
    file = create_spill_file()
    schema = pa.schema((str(index), dtype) for index, dtype in enumerate(dtypes))
    with pa.ipc.new_stream(file, schema) as writer:
        for chunk in chunks:
            with report_spill_errors():
                writer.write(pa.record_batch(list(chunk), schema))
    batches = list(pa.ipc.open_stream(pa.py_buffer(map_file(file))))

    columns = []
    for start in range(0, len(dtypes), _MAX_OPEN_COLUMNS):
        stop = min(start + _MAX_OPEN_COLUMNS, len(dtypes))
        columns += spill_columns((batch.select(range(start, stop)).columns for batch in batches), dtypes[start:stop])
    return columns


def _drain_chunks(chunks: list[ColumnChunk]) -> Iterator[ColumnChunk]:
    """Yield and remove each chunk, so that its memory is freed once it has been written."""
    while chunks:
        yield chunks.pop(0)


def collect_columns(chunks: Iterable[ColumnChunk]) -> list[pa.Array]:
    """Concatenate at least one chunk into one array for each column. All chunks must have the same types."""
    remaining = iter(chunks)
    buffered: list[ColumnChunk] = []
    buffered_bytes = 0
    for chunk in remaining:
        buffered.append(chunk)
        buffered_bytes += sum(values.nbytes for values in chunk)
        if len(buffered) > 1 and should_spill(2 * buffered_bytes):  # Concatenation makes a second copy.
            break
    else:
        return [arrays[0] if len(arrays) == 1 else pa.concat_arrays(arrays) for arrays in zip(*buffered, strict=True)]

    dtypes = [values.type for values in buffered[0]]
    spill = spill_columns if len(dtypes) <= _MAX_OPEN_COLUMNS else _spill_wide_columns
    columns = spill(chain(_drain_chunks(buffered), remaining), dtypes)
    pa.default_memory_pool().release_unused()
    return columns


def concat_arrays(chunks: Iterable[pa.Array]) -> pa.Array:
    """Concatenate at least one array, in spill files if the result is large."""
    return collect_columns([values] for values in chunks)[0]


def _measure_value_bytes(values: pa.Array) -> float:
    return values.nbytes / max(len(values), 1)


def split_array_chunks(values: pa.Array) -> list[slice]:
    """Return row ranges of `values` that can each be parsed within the memory budget."""
    return split_into_chunks(len(values), max(_measure_value_bytes(values), _MIN_VALUE_BYTES))


def map_array(values: pa.Array, function: Callable[[pa.Array], pa.Array]) -> pa.Array:
    """Apply an element-wise `function` to `values`, one chunk at a time."""
    return concat_arrays(function(values[chunk]) for chunk in split_array_chunks(values))


def take_rows(columns: Sequence[pa.Array], indices: np.ndarray) -> list[pa.Array]:
    """Return `values[indices]` for each of `columns`, gathered one chunk of `indices` at a time."""
    row_bytes = sum(map(_measure_value_bytes, columns)) if len(indices) > MAX_UNMEASURED_ROWS else 0
    index_chunks = (pa.array(indices[chunk]) for chunk in split_into_chunks(len(indices), row_bytes))
    return collect_columns([pc.take(values, index_chunk) for values in columns] for index_chunk in index_chunks)
