"""Aggregating the events of one window into a label for each entity, as SQL does."""

import numpy as np
import pyarrow as pa

from graphsage.data.parsing.dates import is_date_type
from graphsage.data.parsing.numbers import infer_number_style, read_booleans, read_numbers, to_float64
from graphsage.data.table import Column, to_numpy_mask
from graphsage.errors import InputError

BINARY_AGGREGATES = ("any", "none")
_NUMERIC_AGGREGATES = ("sum", "mean", "min", "max")
_STYLE_SAMPLE_ROWS = 5000


def read_event_values(column: Column | None, aggregate: str, row_count: int) -> np.ndarray:
    """Return the float64 value of each event, with NaN for one that the aggregate skips.

    "count" skips empty cells. "any" and "none" also skip false and 0.
    """
    if column is None:
        if aggregate in _NUMERIC_AGGREGATES:
            raise InputError(f"`label_aggregate={aggregate!r}` needs a column. Give `label_event` as TABLE.COLUMN.")
        return np.ones(row_count)
    presence = np.where(to_numpy_mask(column.text.is_valid()), 1.0, np.nan)
    if aggregate == "count" or (aggregate in BINARY_AGGREGATES and is_date_type(column.values.type)):
        return presence
    if is_date_type(column.values.type) or pa.types.is_nested(column.values.type):
        raise column.make_error(f"`label_aggregate={aggregate!r}` needs numbers or booleans.")

    booleans = read_booleans(column) if column.is_text else None
    if booleans is not None:
        values = to_float64(booleans.cast(pa.int8()))
    elif not column.is_text:
        values = to_float64(column.values.cast(pa.float64(), safe=False))
    else:
        match = infer_number_style(column.subsample(_STYLE_SAMPLE_ROWS))
        if aggregate in BINARY_AGGREGATES and match.fraction < 1:
            return presence
        values = to_float64(read_numbers(column, match.style, f"`label_aggregate={aggregate!r}` needs numbers."))
    return np.where(values == 0, np.nan, values) if aggregate in BINARY_AGGREGATES else values


def aggregate_events(entity_rows: np.ndarray, values: np.ndarray, entity_count: int, aggregate: str) -> np.ndarray:
    """Return each entity's float64 label. Without events, a sum is 0, and a mean, minimum or maximum is NaN."""
    if aggregate in ("min", "max"):
        extremes = np.full(entity_count, np.nan)
        (np.fmin if aggregate == "min" else np.fmax).at(extremes, entity_rows, values)
        return extremes
    counts = np.bincount(entity_rows, minlength=entity_count).astype(np.float64)
    if aggregate == "count":
        return counts
    if aggregate in BINARY_AGGREGATES:
        return ((counts > 0) == (aggregate == "any")).astype(np.float64)
    sums = np.bincount(entity_rows, values, minlength=entity_count).astype(np.float64)
    if aggregate == "sum":
        return sums
    return np.divide(sums, counts, out=np.full(entity_count, np.nan), where=counts > 0)
