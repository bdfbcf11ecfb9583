"""Converting the Python values of a SQL driver to Arrow. SQLite allows values of any type in any column."""

from collections.abc import Sequence

import pyarrow as pa
import pyarrow.compute as pc
from sqlalchemy import types

from graphsage.database.sources.catalog import convert_decimals, is_binary_type

TIMESTAMP = pa.timestamp("us")
_TEXT = pa.large_string()
# A column whose values do not fit its type takes the next of these. Text fits everything.
_FALLBACK_TYPES = (pa.int64(), pa.float64(), pa.large_binary(), _TEXT)
_BINARY_SQL_TYPES = (types.LargeBinary, types.BINARY, types.VARBINARY)


def get_arrow_type(sql_type: types.TypeEngine[object]) -> pa.DataType:
    """Return the type in which a column of `sql_type` is read first."""
    if isinstance(sql_type, types.ARRAY):
        element_type = get_arrow_type(sql_type.item_type)
        return pa.large_list(element_type if element_type in (pa.int64(), pa.float64()) else _TEXT)
    if isinstance(sql_type, types.Boolean):
        return pa.bool_()
    if isinstance(sql_type, types.Date | types.DateTime):
        return TIMESTAMP
    if isinstance(sql_type, _BINARY_SQL_TYPES):
        return pa.large_binary()
    if isinstance(sql_type, types.Float):
        return pa.float64()
    if isinstance(sql_type, types.Numeric):
        return pa.int64() if sql_type.scale == 0 else pa.float64()
    return pa.int64() if isinstance(sql_type, types.Integer | types.NullType) else _TEXT


def convert_values(values: Sequence[object], dtype: pa.DataType) -> pa.Array:
    """Return `values` as `dtype`, or if they do not fit, as the first of the later fallback types that they fit."""
    start = _FALLBACK_TYPES.index(dtype) + 1 if dtype in _FALLBACK_TYPES else 0
    try:
        inferred = pa.array(values)
    except (pa.ArrowException, OverflowError):  # Mixed types, or objects that Arrow does not know.
        return _format_values(values)
    for candidate in (dtype, *_FALLBACK_TYPES[start:]):
        converted = _try_cast(inferred, candidate)
        if converted is not None:
            return converted
    return _format_values(values)


def _format_values(values: Sequence[object]) -> pa.Array:
    texts = [value if value is None else value.hex() if isinstance(value, bytes) else str(value) for value in values]
    return pa.array(texts, _TEXT)


def _try_cast(values: pa.Array, dtype: pa.DataType) -> pa.Array | None:
    if values.null_count == len(values):
        return pa.nulls(len(values), dtype)
    if not _is_compatible(values, dtype):
        return None
    try:
        if pa.types.is_decimal(values.type) and pa.types.is_floating(dtype):
            return convert_decimals(values)
        return values.cast(dtype)
    except pa.ArrowException:
        return None


def _is_compatible(values: pa.Array, dtype: pa.DataType) -> bool:
    """Return whether a cast keeps the meaning. Arrow would also turn "007" into 7, and 2 into true."""
    actual = values.type
    if pa.types.is_large_list(dtype):
        return bool(pa.types.is_list(actual))
    if dtype == TIMESTAMP:
        return bool(pa.types.is_string(actual) or pa.types.is_timestamp(actual) or pa.types.is_date(actual))
    if dtype == _TEXT:
        return bool(pa.types.is_string(actual))
    if is_binary_type(dtype):
        return bool(pa.types.is_binary(actual))
    if pa.types.is_boolean(dtype) and pa.types.is_integer(actual):
        return bool(pc.all(pc.is_in(values.drop_null(), pa.array([0, 1]))).as_py())
    if pa.types.is_boolean(dtype):
        return bool(pa.types.is_boolean(actual))
    return bool(pa.types.is_integer(actual) or pa.types.is_floating(actual) or pa.types.is_decimal(actual))
