"""Building the label table that `label_event`, `label_aggregate` and `horizon` define."""

import logging
from collections.abc import Mapping
from dataclasses import replace

import numpy as np
import pyarrow as pa

from graphsage.config import ColumnRoles
from graphsage.data.dataset import Dataset
from graphsage.data.labels import DEFAULT_TIME_COLUMN
from graphsage.data.parsing.timestamps import TimeFormat, format_time, parse_duration, read_times
from graphsage.data.spill import take_rows
from graphsage.data.split import SPLIT_NAMES
from graphsage.data.table import RowNumbers, Table
from graphsage.data.temporal import apply_cutoff, get_label_delay
from graphsage.database.labels.aggregation import BINARY_AGGREGATES, aggregate_events, read_event_values
from graphsage.database.labels.cutoffs import MIN_WINDOW_COUNT, TOLERANCE, list_window_starts, split_windows
from graphsage.database.labels.entities import compute_start_times
from graphsage.database.labels.events import find_events
from graphsage.database.mapping import to_time_array
from graphsage.errors import InputError, format_count, format_examples, quote_value

logger = logging.getLogger(__name__)

DEFAULT_AGGREGATE = "any"
_SPLIT_COLUMN = "split"


def attach_event_labels(dataset: Dataset, as_of: object, time_formats: Mapping[str, TimeFormat] | None) -> Dataset:
    """Return `dataset` with the label table and the roles that follow from `roles.label_event`, if that is set.

    Args:
        dataset: The data, before its times are parsed.
        as_of: Only the events before this time define labels.
        time_formats: The formats of a base model's time columns.
    """
    roles = dataset.roles
    if roles.label_event is None:
        if roles.label_aggregate is not None or (roles.horizon is not None and dataset.label_table is None):
            raise InputError("`horizon` and `label_aggregate` need `label_event`, the table of the events to predict.")
        return replace(dataset, roles=replace(roles, label_delay=roles.label_delay or roles.horizon))
    if dataset.label_table is not None:
        raise InputError("Give either `labels` or `label_event`, which derives the labels.")
    if not dataset.is_typed or not roles.has_time:
        raise InputError("`label_event` needs a database, or tables with types, in which the events have a time.")
    dataset = replace(dataset, roles=_resolve_roles(dataset))
    label_table = derive_label_table(apply_cutoff(dataset, as_of, time_formats))
    _validate_labels(label_table, dataset.roles)
    return replace(dataset, label_table=label_table)


def _resolve_roles(dataset: Dataset) -> ColumnRoles:
    roles = dataset.roles
    if roles.horizon is None:
        raise InputError("`label_event` needs `horizon`, the length of time to predict, such as 90d.")
    if roles.node_type not in dataset.nodes:
        choices = format_examples(dataset.nodes, max_count=20)
        raise InputError(f"Say whose events to predict, with `node_type`: one of {choices}.")
    aggregate = roles.label_aggregate or DEFAULT_AGGREGATE
    label = f"{aggregate}({roles.label_event})"
    derived_columns = {"label": label, "label_time": DEFAULT_TIME_COLUMN, "split": _SPLIT_COLUMN}
    for option, name in derived_columns.items():
        if getattr(roles, option) not in (None, name):  # A base model passes its own names on.
            raise InputError(f"`label_event` derives the labels and their times and split. Leave out `{option}`.")
    column_types = {label: "category" if aggregate in BINARY_AGGREGATES else "number"} | roles.column_types
    return replace(
        roles,
        label=label,
        label_time=DEFAULT_TIME_COLUMN,
        split=_SPLIT_COLUMN,
        label_aggregate=aggregate,
        label_delay=roles.label_delay or roles.horizon,
        column_type=tuple(f"{name}={column_type}" for name, column_type in column_types.items()),
    )


def derive_label_table(dataset: Dataset, *, anchor: float | None = None) -> Table:
    """Return a row for each cutoff and each entity that exists at it. A label covers `[cutoff, cutoff + horizon)`.

    Args:
        dataset: The data with parsed times, and with the roles that `attach_event_labels` sets.
        anchor: A cutoff of an earlier run, with which the new ones line up.
    """
    roles = dataset.roles
    entity_type = dataset.labeled_type
    aggregate = str(roles.label_aggregate)
    is_date = dataset.time_format is not None and dataset.time_format.is_date
    horizon = parse_duration(roles.horizon, "horizon", dataset.time_format)
    if get_label_delay(dataset) < horizon:
        raise InputError("`label_delay` must be at least `horizon`, because a label is unknown until its window ends.")

    events = find_events(dataset, entity_type)
    values = read_event_values(events.column, aggregate, len(events.times))
    rows = np.flatnonzero(np.isfinite(events.times) & (events.times < dataset.reference_time))
    rows = rows[events.times[rows].argsort(stable=True)]
    start_times = compute_start_times(dataset, entity_type)
    sorted_start_times = np.sort(start_times)
    starts = np.empty(0)
    if len(rows) and len(start_times):
        starts = list_window_starts(events.times[rows], sorted_start_times, horizon, is_date=is_date, anchor=anchor)
    if len(starts) < MIN_WINDOW_COUNT:
        raise _make_short_history_error(dataset, events.times[rows], len(starts))
    cutoffs = split_windows(starts, sorted_start_times, horizon, get_label_delay(dataset))

    rows = rows[(events.entity_rows[rows] >= 0) & ~np.isnan(values[rows])]
    event_times = events.times[rows]
    example_rows = []
    labels = []
    for cutoff in cutoffs.times:
        window = rows[event_times.searchsorted(cutoff) : event_times.searchsorted(cutoff + horizon)]
        window_labels = aggregate_events(events.entity_rows[window], values[window], len(start_times), aggregate)
        example_rows.append(np.flatnonzero((start_times < cutoff) & ~np.isnan(window_labels)))
        labels.append(window_labels[example_rows[-1]])

    counts = list(map(len, example_rows))
    label_values = pa.array(np.concatenate(labels))
    entities = dataset.nodes[entity_type]
    columns = {
        str(entities.id_column): take_rows([entities.ids.values], np.concatenate(example_rows))[0],
        DEFAULT_TIME_COLUMN: to_time_array(cutoffs.times.repeat(counts), is_date=is_date),
        str(roles.label): label_values.cast(pa.int64()) if aggregate in BINARY_AGGREGATES else label_values,
        _SPLIT_COLUMN: pa.array(SPLIT_NAMES, pa.large_string()).take(cutoffs.splits.repeat(counts)),
    }
    first, last = (format_time(time, dataset.time_format) for time in cutoffs.times[[0, -1]])
    logger.info(f"Derived labels at {format_count(len(counts), 'cutoff')}, from {first} to {last}.")
    return Table("The labels of `label_event`", columns, RowNumbers(sum(counts)))


def derive_later_labels(dataset: Dataset, latest_time: float) -> Table:
    """Return the examples on which to score a model whose latest training or validation cutoff is `latest_time`.

    They are those whose windows start once its labels were known. If there are none, all examples are returned, at
    the cutoffs of training, so that the model recognizes the ones that it learned from.
    """
    table = derive_label_table(dataset, anchor=latest_time)
    table = replace(table, columns={name: values for name, values in table.columns.items() if name != _SPLIT_COLUMN})
    times = read_times(table.get_column(DEFAULT_TIME_COLUMN), dataset.time_format)
    later_rows = np.flatnonzero(times >= latest_time + get_label_delay(dataset) * (1 - TOLERANCE))
    return table.take(later_rows) if len(later_rows) else table


def _make_short_history_error(dataset: Dataset, event_times: np.ndarray, window_count: int) -> InputError:
    period = "cover no time"
    if len(event_times):
        first, last = (format_time(time, dataset.time_format) for time in event_times[[0, -1]])
        period = f"run from {first} to {last}"
    return InputError(
        f"The events {period}, which leaves {format_count(window_count, 'window')} of `horizon` "
        f"{quote_value(dataset.roles.horizon)}. Training, validation and test need one each. Choose a shorter horizon."
    )


def _validate_labels(label_table: Table, roles: ColumnRoles) -> None:
    distinct_labels = label_table.columns[str(roles.label)].unique()
    if len(distinct_labels) < 2:
        outcome = f"is always {distinct_labels[0]}" if len(distinct_labels) else "has no value"
        raise InputError(
            f"The label {quote_value(roles.label)} {outcome} within `horizon` {quote_value(roles.horizon)}, "
            "so there is nothing to learn. Choose another `horizon` or `label_aggregate`."
        )
