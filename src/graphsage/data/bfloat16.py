"""Vector columns in bfloat16. Arrow has no such type, so each number is stored as the upper two bytes of a float32."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np
import pyarrow as pa
import torch

from graphsage.data.spill import map_array
from graphsage.data.table import Column, Table
from graphsage.graph.validation import as_tensor

BFLOAT16 = pa.binary(2)


def to_float32(values: pa.Array) -> np.ndarray:
    """Convert an array of type `BFLOAT16` to float32."""
    bits = np.frombuffer(values.buffers()[1] or b"", np.int16)[values.offset : values.offset + len(values)]
    return as_tensor(bits).view(torch.bfloat16).float().numpy()


def _to_bfloat16(values: pa.Array) -> pa.Array:
    bits = as_tensor(values.to_numpy(zero_copy_only=False)).bfloat16().view(torch.int16).numpy()
    return pa.Array.from_buffers(BFLOAT16, len(bits), [None, pa.py_buffer(bits)])


def is_bfloat16_column(column: Column) -> bool:
    return column.is_list and column.values.type.value_type == BFLOAT16


def _map_list_values(lists: pa.Array, function: Callable[[pa.Array], pa.Array]) -> pa.Array:
    """Apply `function` to the flattened values of `lists`, keeping the lengths and the nulls of the lists."""
    # Decided for the entire column, because all chunks must have the same type.
    is_fixed_size = pa.types.is_fixed_size_list(lists.type) and not lists.null_count

    def map_chunk(chunk: pa.Array) -> pa.Array:
        values = function(chunk.flatten())
        if is_fixed_size:
            return pa.FixedSizeListArray.from_arrays(values, chunk.type.list_size)
        lengths = np.asarray(chunk.value_lengths().fill_null(0))
        return pa.LargeListArray.from_arrays(np.append(0, lengths.cumsum()), values, mask=chunk.is_null())

    return map_array(lists, map_chunk)


def cast_vectors_to_bfloat16(table: Table) -> Table:
    """Return the table with every column of floating-point lists rounded to `BFLOAT16`."""
    columns = dict(table.columns)
    for column in table:
        if column.is_list and pa.types.is_floating(column.values.type.value_type):
            columns[column.name] = _map_list_values(column.values, _to_bfloat16)
    return replace(table, columns=columns)


def cast_vectors_to_float32(table: Table) -> Table:
    """Return the table with every column of `BFLOAT16` lists converted to float32."""
    columns = dict(table.columns)
    for column in filter(is_bfloat16_column, table):
        columns[column.name] = _map_list_values(column.values, lambda values: pa.array(to_float32(values)))
    return replace(table, columns=columns)
