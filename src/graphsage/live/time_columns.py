"""The time columns of a live graph's tables, in the formats that the model stores."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from graphsage.config import ColumnRoles
from graphsage.data.column_names import ID_NAMES
from graphsage.data.dataset import Relation
from graphsage.data.labels import DEFAULT_TIME_COLUMN
from graphsage.data.parsing.timestamps import TimeFormat, read_required_times, read_times
from graphsage.data.table import Table, normalize_name
from graphsage.data.temporal import LABEL_TIME_KEY, get_edge_time_key, get_node_time_key
from graphsage.live.schema import to_item_list


class TimedIds(NamedTuple):
    """The `ids` of a query without their times. `times` has None for an id without one, and is None if all lack it."""

    ids: object
    times: list[object] | None


def split_query_times(ids: object, roles: ColumnRoles) -> TimedIds:
    """Remove the key `time`, or that of `label_time`, from the mappings in `ids`, if the model has times."""
    if ids is None or not roles.has_time:
        return TimedIds(ids, None)
    time_keys = (DEFAULT_TIME_COLUMN, roles.label_time)
    items = []
    times: list[object] = []
    for item in to_item_list(ids, "ids"):
        if not isinstance(item, Mapping):
            items.append(item)
            times.append(None)
            continue
        reference = {key: value for key, value in item.items() if key not in time_keys}
        is_bare_id = len(reference) == 1 and normalize_name(str(next(iter(reference)))) in ID_NAMES
        items.append(next(iter(reference.values())) if is_bare_id else reference)
        times.append(next((item[key] for key in time_keys if key in item), None))
    return TimedIds(items, times if any(time is not None for time in times) else None)


def format_query_times(times: Sequence[object]) -> list[str]:
    """Return the `times` of `TimedIds` as the cells of a time column."""
    return ["" if time is None else str(time) for time in times]


@dataclass(frozen=True)
class TimeColumns:
    """The `roles` and `time_formats` of a model. Without times, every method returns an empty result."""

    roles: ColumnRoles
    time_formats: Mapping[str, TimeFormat]

    def get_node_formats(self, node_type: str) -> dict[str, TimeFormat]:
        """Return the format of each time column that a node table may have, by name."""
        return self._collect_formats(self.roles.get_node_time_column(node_type), get_node_time_key(node_type))

    def get_edge_formats(self, relation: Relation) -> dict[str, TimeFormat]:
        """Return the format of each time column that an edge table may have, by name."""
        key = get_edge_time_key(relation)
        if key not in self.time_formats:
            return {}
        return self._collect_formats(self.roles.get_edge_time_column(str(relation)), key)

    def read_edge_times(self, relation: Relation, table: Table) -> np.ndarray | None:
        """Return the time of each row of `table`, or None for a static relation. A blank raises InputError."""
        time_format = self.time_formats.get(get_edge_time_key(relation))
        if time_format is None:
            return None
        column = table.get_column(str(self.roles.get_edge_time_column(str(relation))))
        return read_required_times(column, "edge", time_format)

    def read_node_times(self, node_type: str, table: Table) -> np.ndarray:
        """Return the time from which each row of `table` exists, with -inf for a node that has none."""
        name = self.roles.get_node_time_column(node_type)
        if name is None or table.find_column(name) is None:
            return np.full(len(table), -np.inf)
        return np.nan_to_num(read_times(table.get_column(name), self.get_node_formats(node_type)[name]), nan=-np.inf)

    def _collect_formats(self, time_column: str | None, key: str) -> dict[str, TimeFormat]:
        default = next(iter(self.time_formats.values()), None)
        if default is None:
            return {}
        keys_by_column = {self.roles.label_time: LABEL_TIME_KEY, time_column: key}
        return {name: self.time_formats.get(key, default) for name, key in keys_by_column.items() if name}
