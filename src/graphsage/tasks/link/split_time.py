"""A time column that splits the edges of a model without `time`, so that it is tested on the newest ones."""

import re
from dataclasses import dataclass

import numpy as np

from graphsage.data.dataset import Dataset, Relation
from graphsage.data.parsing.numbers import infer_number_style
from graphsage.data.parsing.timestamps import TimeFormat, contains_dates, infer_time_format, read_times
from graphsage.data.table import Column, Table, normalize_name
from graphsage.errors import InputError
from graphsage.features.edge_encoder import list_unused_columns
from graphsage.tasks.split import MAX_TIME

# Plain numbers are times only under one of these names, because a `travel_time` is a duration.
_TIME_NAMES = ("time", "timestamp", "ts", "date", "datetime", "year", "week", "day", "step", "timestep")
# Under such a name, Unix times and dates such as 20240131 are times too.
_DATE_NAME_PATTERN = re.compile(r"time|date|day|created|when|(^|_)(ts|at|on)$")


@dataclass(frozen=True)
class SplitTime:
    """The name and the format of the column."""

    column: str
    time_format: TimeFormat

    def read_row_times(self, table: Table) -> np.ndarray:
        """Return the time of each row of the edge table. A blank counts as the oldest."""
        column = table.get_column(self.column, ", by which the edges were split in training. Add it, or give `split`")
        return np.nan_to_num(read_times(column, self.time_format), nan=-MAX_TIME)


def find_split_time(dataset: Dataset, relation: Relation) -> SplitTime | None:
    """Return an unused column of `relation` that holds times, preferring a conventional name."""
    edges = dataset.edges[relation]
    headers = list_unused_columns(relation, edges, dataset.roles)
    for header in sorted(headers, key=lambda header: (normalize_name(header) not in _TIME_NAMES, header)):
        try:
            time_format = _infer_event_time_format(edges.table.get_column(header))
            if time_format is None:
                continue
            split_time = SplitTime(header, time_format)
            if _has_enough_distinct_times(split_time.read_row_times(edges.table)):
                return split_time
        except InputError as error:
            raise InputError(f"{error} The edges are split by this column, unless `ignore` names it.") from error
    return None


def _infer_event_time_format(column: Column) -> TimeFormat | None:
    if contains_dates(column):
        return infer_time_format(column)
    has_time_name = normalize_name(column.name) in _TIME_NAMES
    if not has_time_name and not _DATE_NAME_PATTERN.search(column.name.casefold()):
        return None
    if column.is_list or (column.is_text and infer_number_style(column).fraction < 1):
        return None
    time_format = infer_time_format(column)
    return time_format if has_time_name or time_format.is_date else None


def _has_enough_distinct_times(times: np.ndarray) -> bool:
    """Return whether there are at least three, one for each split."""
    return bool(len(times)) and bool(((times > times.min()) & (times < times.max())).any())
