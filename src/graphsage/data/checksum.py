"""Checksums over every cell of a table."""

import zlib
from collections.abc import Iterable, Iterator
from dataclasses import replace

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from graphsage.data.bfloat16 import BFLOAT16, to_float32
from graphsage.data.table import Column, Table

_CHUNK_ROWS = 1 << 14  # Fixed, so that the checksum does not depend on the memory budget.
_CELL_SEPARATOR = "\x1f"


def _iter_buffers(column: Column) -> Iterator[memoryview]:
    values = column.values
    if column.is_list:
        yield np.asarray(pc.list_value_length(values).fill_null(-1), np.int64).data
        yield from _iter_buffers(replace(column, values=values.flatten()))
    elif values.type == BFLOAT16:
        yield to_float32(values).data
    elif pa.types.is_floating(values.type) or pa.types.is_integer(values.type):
        yield values.to_numpy(zero_copy_only=False).data
    else:
        cells = pa.LargeListArray.from_arrays([0, len(values)], column.text.fill_null(""))
        yield memoryview(pc.binary_join(cells, pa.scalar(_CELL_SEPARATOR, pa.large_string()))[0].as_buffer())


def compute_checksum(table: Table) -> int:
    """Return the CRC-32 of the table's values, column by column. Headers are not included."""
    checksum = 0
    for column in table:
        for start in range(0, len(column), _CHUNK_ROWS):
            for buffer in _iter_buffers(replace(column, values=column.values[start : start + _CHUNK_ROWS])):
                checksum = zlib.crc32(buffer, checksum)
    return checksum


def compute_cell_digest(tables: Iterable[Table]) -> int:
    """Return a 64-bit digest of the headers and values of `tables`. The order of rows and columns has no effect."""
    digest = 0
    for table in tables:
        for start in range(0, len(table), _CHUNK_ROWS):
            chunk = table.slice_rows(slice(start, min(start + _CHUNK_ROWS, len(table))))
            row_hashes = np.zeros(len(chunk), np.uint64)
            for column in chunk:
                row_hashes += pd.util.hash_array(_hash_cells(column) + np.uint64(zlib.crc32(column.name.encode())))
            digest += int(pd.util.hash_array(row_hashes).sum())
    return digest % 2**64


def _hash_cells(column: Column) -> np.ndarray:
    """Return a uint64 for each cell. Parquet may change the unit of a timestamp, which therefore has no effect."""
    values = column.values
    hashes: np.ndarray
    if column.is_list:
        lengths = np.asarray(pc.list_value_length(values).fill_null(0))
        rows = np.repeat(np.arange(len(values)), lengths)
        positions = np.arange(len(rows)) - (lengths.cumsum() - lengths)[rows]
        item_hashes = _hash_cells(replace(column, values=values.flatten())) + positions.astype(np.uint64)
        hashes = np.zeros(len(values), np.uint64)
        np.add.at(hashes, rows, pd.util.hash_array(item_hashes))
    elif pa.types.is_timestamp(values.type) or pa.types.is_date(values.type):
        hashes = pd.util.hash_array(values.to_numpy(zero_copy_only=False).astype("datetime64[us]"))
    elif pa.types.is_floating(values.type) or pa.types.is_integer(values.type):
        hashes = pd.util.hash_array(values.cast(pa.float64(), safe=False).to_numpy(zero_copy_only=False))
    else:
        hashes = pd.util.hash_array(column.text.fill_null("").to_numpy(zero_copy_only=False))
    return hashes
