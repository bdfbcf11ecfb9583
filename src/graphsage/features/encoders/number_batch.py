"""Encoding many columns of numbers in a few calls to Arrow, whose cost for each call dominates in a short table."""

from collections import defaultdict
from collections.abc import Iterator, Sequence

import numpy as np
import pyarrow as pa

from graphsage.data.parsing.number_styles import NumberStyle
from graphsage.data.parsing.numbers import cast_numbers, has_decimal_comma_column, to_float64
from graphsage.data.table import Table
from graphsage.features.encoders.base import ColumnEncoder, EncodedValues
from graphsage.features.encoders.numeric import CHUNK_VALUES, NumberEncoder
from graphsage.features.encoders.scaling import Scaling


def supports_batch_encoding(encoder: ColumnEncoder) -> bool:
    """Return whether `encoder` only casts and scales, so that a `NumberBatchEncoder` can replace it."""
    if type(encoder) is not NumberEncoder:
        return False
    return not encoder.offset and NumberStyle(*encoder.number_format).decimal != ","


class NumberBatchEncoder:
    """Computes the same features as `encoders`, for each of which `supports_batch_encoding` must be true."""

    def __init__(self, encoders: Sequence[NumberEncoder]) -> None:
        self._encoders = encoders
        self._scaling = Scaling.concat([encoder.scaling for encoder in encoders])
        self._indicator_columns = np.flatnonzero([encoder.has_missing_indicator for encoder in encoders])

    def iter_matrices(self, table: Table) -> Iterator[EncodedValues]:
        """Yield matrices that, concatenated horizontally, equal the outputs of the encoders on `table`."""
        batch_size = CHUNK_VALUES // max(len(table), 1) + 1
        if batch_size < len(self._encoders):
            for start in range(0, len(self._encoders), batch_size):
                yield from NumberBatchEncoder(self._encoders[start : start + batch_size]).iter_matrices(table)
            return
        matrix = self._read_matrix(table) if len(self._encoders) > 1 else None
        if matrix is None:
            yield from (encoder.encode(table.get_column(encoder.column)) for encoder in self._encoders)
            return
        features = self._scaling.transform(matrix)
        if len(self._indicator_columns):
            is_missing = ~np.isfinite(matrix[:, self._indicator_columns])
            features = np.insert(features, self._indicator_columns + 1, is_missing, axis=1)
        yield features

    def _read_matrix(self, table: Table) -> np.ndarray | None:
        """Return the float64 values `[rows, columns]`, or None if any column needs more parsing than a cast."""
        arrays = [table.columns[str(table.find_column(encoder.column))] for encoder in self._encoders]
        columns_by_type: dict[int, list[int]] = defaultdict(list)
        for column_index, values in enumerate(arrays):
            columns_by_type[values.type.id].append(column_index)

        matrix = np.empty((len(table), len(arrays)))
        for column_indices in columns_by_type.values():
            if not _is_castable(arrays[column_indices[0]].type, table):
                return None
            numbers = cast_numbers(pa.concat_arrays([arrays[index] for index in column_indices]))
            if numbers is None:
                return None
            matrix[:, column_indices] = to_float64(numbers).reshape(len(column_indices), len(table)).T
        return matrix


def _is_castable(dtype: pa.DataType, table: Table) -> bool:
    if pa.types.is_large_string(dtype):
        # Next to a decimal comma, a cast would read a thousands separator as a decimal point.
        return not table.get_cached(has_decimal_comma_column)
    return bool(pa.types.is_integer(dtype) or pa.types.is_floating(dtype))
