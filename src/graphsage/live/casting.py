"""Conversion of rows of Python values to Arrow columns with the types of an existing table."""

import json
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from functools import cached_property
from types import NoneType

import numpy as np
import pyarrow as pa

from graphsage.data.parsing.dates import is_date_type
from graphsage.data.parsing.numbers import infer_number_style, is_numeric_type
from graphsage.data.table import Column, Table
from graphsage.live.changes import Row

_MAX_EXACT_FLOAT_INTEGER = 2**53  # Beyond it, float64 cannot represent every integer.


class SchemaCaster:
    """Casts values to the column types of `table` where that is lossless, and otherwise to text."""

    def __init__(self, table: Table) -> None:
        self._table = table
        self._decimal_comma_cache: dict[str, bool] = {}

    def build_table(self, rows: Sequence[Row], column_names: Iterable[str], origin: str) -> Table:
        """Return the columns `column_names` of `rows`. An absent value is null. `origin` names the table in errors."""
        names = [self._table.find_column(name) or name for name in column_names]
        names_by_type: dict[int | None, list[str]] = defaultdict(list)
        for name in names:
            names_by_type[self._plain_type_ids.get(name)].append(name)
        columns: dict[str, pa.Array] = dict.fromkeys(names)
        for type_id, type_names in names_by_type.items():
            values = None if type_id is None else self._cast_columns_together(type_names, rows)
            for index, name in enumerate(type_names):
                if values is None:
                    columns[name] = self._cast_values(name, [row.get(name) for row in rows])
                else:
                    columns[name] = values.slice(index * len(rows), len(rows))
        return Table(origin, columns, np.arange(1, len(rows) + 1))

    def extend_table(self, kept_rows: np.ndarray, new_rows: Sequence[Row], id_columns: Mapping[str, pa.Array]) -> Table:
        """Return the table's rows at `kept_rows`, followed by `new_rows`.

        `id_columns` already cover the kept and the new rows, and become the first columns.
        """
        names = dict.fromkeys(self._table.columns)
        names.update((name, None) for row in new_rows for name in row)
        kept = self._table if len(kept_rows) == len(self._table) else self._table.take(kept_rows)
        appended = self.build_table(new_rows, [name for name in names if name not in id_columns], kept.origin)
        columns = dict(id_columns)
        for name, new_values in appended.columns.items():
            if name in kept.columns:
                kept_values = _decode_dictionary(kept.columns[name])
            else:
                kept_values = pa.nulls(len(kept), new_values.type)
            if kept_values.type != new_values.type:  # The new values fell back to text.
                kept_values = Column(name, kept_values, kept.origin, kept.row_numbers).text
            columns[name] = pa.concat_arrays([kept_values, new_values])
        return Table(kept.origin, columns, np.arange(1, len(kept) + len(new_rows) + 1), kept.is_untyped)

    @cached_property
    def _plain_type_ids(self) -> dict[str, int]:
        """The id of the Arrow type of each column of numbers or text."""
        dtypes = {name: values.type for name, values in self._table.columns.items()}
        return {name: dtype.id for name, dtype in dtypes.items() if _is_plain_type(dtype)}

    def _cast_columns_together(self, names: Sequence[str], rows: Sequence[Row]) -> pa.Array | None:
        """Return the concatenated columns `names`, which have one plain type, or None if any needs its own cast."""
        dtype = self._table.columns[names[0]].type
        if pa.types.is_large_string(dtype):
            return pa.array([self._format_cell(name, row.get(name)) for name in names for row in rows], dtype)
        values = [row.get(name) for name in names for row in rows]
        return _try_cast(values, dtype) if set(map(type, values)) <= {int, float, NoneType} else None

    def _cast_values(self, name: str, values: list[object]) -> pa.Array:
        if name in self._table.columns:
            dtype = _decode_dictionary(self._table.columns[name][:0]).type
            array = None if pa.types.is_large_string(dtype) else _try_cast(values, dtype)
            if array is not None:
                return array
        return pa.array([self._format_cell(name, value) for value in values], pa.large_string())

    def _format_cell(self, name: str, value: object) -> str | None:
        return _format_value(value, use_decimal_comma=isinstance(value, float) and self._has_decimal_comma(name))

    def _has_decimal_comma(self, name: str) -> bool:
        if name not in self._table.columns:
            return False
        if name not in self._decimal_comma_cache:
            column = self._table.get_column(name)
            self._decimal_comma_cache[name] = column.is_text and infer_number_style(column).style.decimal == ","
        return self._decimal_comma_cache[name]


def _is_plain_type(dtype: pa.DataType) -> bool:
    return bool(pa.types.is_integer(dtype) or pa.types.is_floating(dtype) or pa.types.is_large_string(dtype))


def _try_cast(values: list[object], dtype: pa.DataType) -> pa.Array | None:
    """Return `values` as `dtype`, or None if the cast fails or would reinterpret them."""
    try:
        array = pa.array(values)
        if array.null_count < len(array) and _is_reinterpreting_cast(array.type, dtype):
            return None
        return array.cast(dtype)
    except (pa.ArrowException, OverflowError, TypeError):
        return None


def _is_reinterpreting_cast(source_type: pa.DataType, target_type: pa.DataType) -> bool:
    """Arrow would cast any nonzero number to true, and any number to an offset from the epoch."""
    if pa.types.is_boolean(target_type):
        return bool(source_type != target_type)
    return is_date_type(target_type) and is_numeric_type(source_type)


def _format_value(value: object, *, use_decimal_comma: bool) -> str | None:
    """Write a value as a text file would hold it: tags joined by "|", and a vector as JSON."""
    if value is None or isinstance(value, str):
        return value
    if isinstance(value, list):
        is_vector = bool(value) and not any(isinstance(item, str) for item in value)
        if is_vector:  # A column of vectors cannot mix the words true and false with numbers.
            return json.dumps([int(item) if isinstance(item, bool) else item for item in value])
        return "|".join(str(item) for item in value if item is not None)
    if isinstance(value, float):
        if value.is_integer() and abs(value) < _MAX_EXACT_FLOAT_INTEGER:
            return str(int(value))
        return repr(value).replace(".", ",") if use_decimal_comma else repr(value)
    return str(value)


def _decode_dictionary(values: pa.Array) -> pa.Array:
    return values.dictionary_decode() if pa.types.is_dictionary(values.type) else values
