"""One format for the numbers and dates of all updates.

"13/01/2024" and "01/13/2024" can each be parsed alone, but not in the same column, where updates end up.
"""

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from types import NoneType

import numpy as np

from graphsage.data.parsing.dates import read_seconds
from graphsage.data.parsing.number_styles import NumberStyle
from graphsage.data.parsing.numbers import read_numbers
from graphsage.data.parsing.timestamps import (
    TimeFormat,
    TimeFormatter,
    create_time_formatter,
    format_iso_dates,
    read_times,
)
from graphsage.data.table import Column, Table
from graphsage.features.encoders.base import ColumnEncoder
from graphsage.features.encoders.numeric import BooleanEncoder, DateEncoder, NumberEncoder
from graphsage.live.casting import SchemaCaster
from graphsage.live.changes import Row

ColumnNormalizer = Callable[[Column], Sequence[object]]

_TIME_SAMPLE_ROWS = 1000  # New times are written like the first rows of their column.


class ValueNormalizer:
    """Rewrites the numbers, dates and times in new rows of `table`, after parsing them as `encoders` would.

    `time_formats` has the model's format for each of the time columns, by name.
    """

    def __init__(
        self,
        table: Table,
        caster: SchemaCaster,
        encoders: Sequence[ColumnEncoder],
        *,
        weight_column: str | None = None,
        weight_format: tuple[str, str, str] = NumberStyle(),
        time_formats: Mapping[str, TimeFormat],
    ) -> None:
        self._caster = caster
        self._normalizers: dict[str, ColumnNormalizer] = {}
        self._temporal_columns: set[str] = set()
        for encoder in encoders:
            name = table.find_column(encoder.column) or encoder.column
            if isinstance(encoder, NumberEncoder) and not isinstance(encoder, BooleanEncoder):
                self._normalizers[name] = partial(_normalize_numbers, style=NumberStyle(*encoder.number_format))
            elif isinstance(encoder, DateEncoder):
                self._normalizers[name] = partial(_normalize_dates, day_first=encoder.day_first)
                self._temporal_columns.add(name)

        weight_column = table.find_column(weight_column)
        if weight_column:
            self._normalizers[weight_column] = partial(_normalize_numbers, style=NumberStyle(*weight_format))
        for name, time_format in time_formats.items():
            time_column = table.find_column(name)
            if time_column is not None:
                template = table.take(np.arange(min(len(table), _TIME_SAMPLE_ROWS))).get_column(time_column)
                formatter = create_time_formatter(template, time_format)
                self._normalizers[time_column] = partial(_normalize_times, formatter=formatter, time_format=time_format)
                self._temporal_columns.add(time_column)

    def normalize_rows(self, rows: Sequence[Row], origin: str) -> None:
        """Normalize `rows` in place. `origin` names them in the error for a value that cannot be parsed."""
        for name, normalize_column in self._normalizers.items():
            if not self._needs_normalization(rows, name):
                continue
            column = self._caster.build_table(rows, [name], origin).get_column(name)
            for row, value in zip(rows, normalize_column(column), strict=True):
                if name in row:
                    row[name] = value

    def _needs_normalization(self, rows: Sequence[Row], name: str) -> bool:
        # Python numbers are canonical already, except in a temporal column, where they have a unit.
        if name in self._temporal_columns:
            return any(name in row for row in rows)
        return any(type(row.get(name)) not in (int, float, NoneType) for row in rows)


def _normalize_numbers(column: Column, *, style: NumberStyle) -> Sequence[object]:
    return list(read_numbers(column, style, "Correct it.").to_pylist())


def _normalize_dates(column: Column, *, day_first: bool | None) -> Sequence[object]:
    return format_iso_dates(read_seconds(column, day_first=day_first))


def _normalize_times(column: Column, *, formatter: TimeFormatter, time_format: TimeFormat) -> Sequence[object]:
    return formatter(read_times(column, time_format))
