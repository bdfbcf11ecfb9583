"""Attaching times to a dataset's edges and nodes, and cutting it off at one point in time."""

import logging
from collections.abc import Mapping
from dataclasses import replace

import numpy as np
import pyarrow as pa

from graphsage.data.dataset import Dataset, EdgeTable, Relation
from graphsage.data.parsing.timestamps import (
    TimeFormat,
    contains_dates,
    format_time,
    infer_time_format,
    parse_duration,
    read_required_times,
    read_times,
)
from graphsage.data.table import Column, Table, require_column
from graphsage.data.time_range import TimeRange
from graphsage.errors import InputError, format_count, format_examples, quote_value
from graphsage.storage.spill import compute_in_chunks

logger = logging.getLogger(__name__)

# The keys of `Dataset.time_formats` are stored in models.
LABEL_TIME_KEY = "labels"


def get_edge_time_key(relation: Relation) -> str:
    """Return the key in `Dataset.time_formats` of the time column of `relation`."""
    return f"edges/{relation}"


def get_node_time_key(node_type: str) -> str:
    """Return the key in `Dataset.time_formats` of the time column of `node_type`."""
    return f"nodes/{node_type}"


def apply_cutoff(dataset: Dataset, as_of: object, saved_formats: Mapping[str, TimeFormat] | None = None) -> Dataset:
    """Parse the dataset's time columns and set its reference time.

    Args:
        dataset: A dataset with or without times.
        as_of: A date or a number. Edges from this time on, and nodes that do not exist yet, are removed. With None,
            nothing is removed, and the dataset is observed just after its latest edge that is no outlier.
        saved_formats: A model's `time_formats`, which also decide which relations have times. Default: inferred.

    Returns:
        The dataset with edge times, `node_times`, `time_formats` and `reference_time`, as far as it has time columns.
    """
    roles = dataset.roles
    if roles.has_time and not dataset.is_from_tensors:
        dataset = _attach_times(dataset, saved_formats or {})
    edge_times = list_edge_times(dataset)
    if not edge_times:
        if as_of is not None or roles.node_time or roles.label_time or roles.label_delay:
            raise InputError(
                "`as_of`, `node_time`, `label_time`, `label_delay` and `labels` with times need `time`, "
                "the column with each edge's time."
            )
        return dataset
    latest_time = max(times.max(initial=-np.inf) for times in edge_times)
    if dataset.is_from_tensors:
        dataset = replace(dataset, time_formats={get_edge_time_key(Relation()): TimeFormat.from_time(latest_time)})
        dataset = _attach_node_times(dataset)
    dataset = _attach_label_time_format(dataset)
    if as_of is None:
        return replace(dataset, reference_time=_find_reference_time(edge_times, latest_time, dataset.time_format))

    cutoff = _parse_cutoff(as_of, dataset.time_format)
    dataset = _remove_later_edges(dataset, cutoff)
    # A node that has no row in its node table exists from its first edge on.
    exists = np.concatenate([np.asarray(entities.table.row_numbers) > 0 for entities in dataset.nodes.values()])
    exists |= dataset.compute_connected_mask()
    if dataset.node_times is not None:
        exists &= dataset.node_times <= cutoff
    if not exists.any():
        raise InputError(f"As of {quote_value(as_of)} the graph has no nodes yet. Choose a later time.")
    return replace(dataset.select_nodes(np.flatnonzero(exists)), reference_time=cutoff, has_cutoff=True)


def list_edge_times(dataset: Dataset) -> list[np.ndarray]:
    """Return the parsed times of each relation that has them."""
    if dataset.tensor_graph is not None:  # Reading `dataset.edges` would copy the edges.
        times = dataset.tensor_graph.relations[0].times
        return [] if times is None else [times.numpy()]
    return [edge_table.times for edge_table in dataset.edges.values() if edge_table.times is not None]


def get_label_delay(dataset: Dataset) -> float:
    """Return the `label_delay` role in the unit of the dataset's parsed times, or 0 if it is not set."""
    return parse_duration(dataset.roles.label_delay or 0, "label_delay", dataset.time_format, allow_zero=True)


def get_label_time_format(dataset: Dataset) -> TimeFormat | None:
    """Return the format of the times of labels, and of queried ids."""
    return dataset.time_formats.get(LABEL_TIME_KEY, dataset.time_format)


def read_edge_label_times(dataset: Dataset, edges: EdgeTable) -> np.ndarray:
    """Return when each edge's label became known, from `label_time` and `label_delay`. NaN means not yet."""
    times = edges.times
    assert times is not None
    name = dataset.roles.label_time
    if name is not None and edges.table.find_column(name) is None:
        return np.full(len(edges), np.nan)
    known_times = times if name is None else read_times(edges.table.get_column(name), get_label_time_format(dataset))
    delay = get_label_delay(dataset)
    return compute_in_chunks(len(edges), 24, lambda chunk: np.maximum(times[chunk], known_times[chunk]) + delay)


def _remove_later_edges(dataset: Dataset, cutoff: float) -> Dataset:
    """Remove the edges from `cutoff` on. Those of a static relation remain as long as their endpoints do."""

    def is_before_cutoff(sources: np.ndarray, targets: np.ndarray, times: np.ndarray | None) -> np.ndarray:
        assert times is not None
        return times < cutoff

    if dataset.is_from_tensors:
        return dataset.filter_edges(is_before_cutoff)
    edges = {
        relation: edge_table if edge_table.is_static else edge_table.filter_rows(is_before_cutoff)
        for relation, edge_table in dataset.edges.items()
    }
    return replace(dataset, edges=edges)


def _find_reference_time(edge_times: list[np.ndarray], latest_time: float, time_format: TimeFormat | None) -> float:
    """Return the time after the latest that is no outlier, so that a few wrong dates do not age all edges."""
    time_range = TimeRange.from_times(edge_times, time_format)
    if time_range.stop < latest_time:
        logger.warning(
            f"The newest edge has the time {format_time(latest_time, time_format)}, far after the others, which end at "
            f"{format_time(time_range.stop, time_format)}. The graph is observed at that end. To see later edges, "
            "give `as_of`."
        )
    return time_range.reference_time


def _parse_cutoff(as_of: object, time_format: TimeFormat | None) -> float:
    assert time_format is not None
    text = as_of.isoformat() if hasattr(as_of, "isoformat") else str(as_of)
    column = Column("as_of", pa.array([text], pa.large_string()), "The options", np.ones(1, np.int64))
    quoted = quote_value(as_of)
    if contains_dates(column) and not time_format.is_date:
        raise InputError(f"`as_of` {quoted} is a date, but the edges' times are plain numbers. Give a number.")
    try:
        (cutoff,) = read_required_times(column, "", replace(time_format, has_small_numbers=False))
    except InputError:
        expected = "a date such as 2024-01-31, or a Unix time" if time_format.is_date else "a number"
        raise InputError(f"`as_of` takes {expected}, like the edges' times, not {quoted}.") from None
    return float(cutoff)


def _attach_times(dataset: Dataset, saved_formats: Mapping[str, TimeFormat]) -> Dataset:
    """Parse the times of the edges and nodes. A relation that has no time column becomes static."""
    time_formats = dict(saved_formats)
    edges = dict(dataset.edges)
    columns = _find_edge_time_columns(dataset, saved_formats)
    # A table without rows says nothing about the format, so the first one that has rows decides.
    for relation, column in sorted(columns.items(), key=lambda item: not len(item[1])):
        time_format = _resolve_time_format(time_formats, get_edge_time_key(relation), column)
        edges[relation] = replace(edges[relation], times=read_required_times(column, "edge", time_format))
    dataset = _attach_node_times(replace(dataset, time_formats=time_formats))

    for relation, edge_table in edges.items():
        if relation not in columns:
            edges[relation] = _make_static(edge_table, dataset.node_times)
        elif dataset.node_times is not None:
            edges[relation] = _shift_early_edges(edge_table, dataset.node_times)
    return replace(dataset, edges=edges)


def _resolve_time_format(time_formats: dict[str, TimeFormat], key: str, column: Column) -> TimeFormat:
    """Return the format at `key`, after inferring and adding it if it is absent."""
    if key not in time_formats:
        time_formats[key] = infer_time_format(column, next(iter(time_formats.values()), None))
    return time_formats[key]


def _find_edge_time_columns(dataset: Dataset, saved_formats: Mapping[str, TimeFormat]) -> dict[Relation, Column]:
    """Return the time column of each relation that is not static."""
    roles = dataset.roles
    table_times = roles.table_times
    table_names = [*dataset.nodes, *dataset.relations_by_name]
    unknown_names = sorted(table_times.keys() - table_names)
    if unknown_names:
        tables = format_examples(table_names, max_count=20) if dataset.is_typed else "none, so give `time`"
        raise InputError(
            f"`table_time` names {format_examples(unknown_names)}. The graph's node types and relations are {tables}."
        )
    if roles.time and not saved_formats:
        require_column([edges.table for edges in dataset.edges.values()], roles.time, " for `time`")

    columns = {}
    for relation, edges in dataset.edges.items():
        name = roles.get_edge_time_column(str(relation))
        if saved_formats:
            has_time = get_edge_time_key(relation) in saved_formats
        else:
            has_time = str(relation) in table_times or edges.table.find_column(name) is not None
        if has_time:
            columns[relation] = edges.table.get_column(str(name), " for `time`")
        elif name is not None and not saved_formats:
            logger.warning(
                f"{edges.table.origin} has no column {quote_value(name)}, so its edges are visible at all times. "
                "If it has another time column, name it with `table_time`."
            )
    return columns


def _attach_node_times(dataset: Dataset) -> Dataset:
    """Set the time from which each node exists, with -inf for a node that has none."""
    roles = dataset.roles
    if roles.node_time is not None:
        require_column([entities.table for entities in dataset.nodes.values()], roles.node_time, " for `node_time`")
    elif roles.table_times.keys().isdisjoint(dataset.nodes):
        return dataset
    time_formats = dict(dataset.time_formats)
    node_times = np.full(dataset.num_nodes, -np.inf)
    for node_type, entities in dataset.nodes.items():
        name = roles.get_node_time_column(node_type)
        if node_type in roles.table_times or entities.table.find_column(name):
            column = entities.table.get_column(str(name), " for `table_time`")
            times = read_times(column, _resolve_time_format(time_formats, get_node_time_key(node_type), column))
            node_range = dataset.node_ranges[node_type]
            node_times[node_range.start : node_range.stop] = np.nan_to_num(times, nan=-np.inf)
    return replace(dataset, node_times=node_times, time_formats=time_formats)


def _attach_label_time_format(dataset: Dataset) -> Dataset:
    """Infer the format of the `label_time` column, in the first table that may hold labels and has it."""
    name = dataset.roles.label_time
    if name is None:
        return dataset
    tables: list[Table] = [] if dataset.label_table is None else [dataset.label_table]
    tables.append(dataset.nodes.get(dataset.labeled_type, next(iter(dataset.nodes.values()))).table)
    if dataset.graphs is not None:
        tables.append(dataset.graphs.table)
    if not dataset.is_from_tensors:
        tables += [edges.table for edges in dataset.edges.values()]
    time_formats = dict(dataset.time_formats)
    for table in tables:
        if table.find_column(name):
            _resolve_time_format(time_formats, LABEL_TIME_KEY, table.get_column(name))
    return replace(dataset, time_formats=time_formats)


def _compute_endpoint_times(edge_table: EdgeTable, node_times: np.ndarray, chunk: slice) -> np.ndarray:
    """Return the time from which both endpoints exist, for the edges in `chunk`."""
    return np.maximum(node_times[edge_table.sources[chunk]], node_times[edge_table.targets[chunk]])


def _make_static(edge_table: EdgeTable, node_times: np.ndarray | None) -> EdgeTable:
    def compute_times(chunk: slice) -> np.ndarray:
        if node_times is None:
            return np.full(chunk.stop - chunk.start, -np.inf)
        return _compute_endpoint_times(edge_table, node_times, chunk)

    times = compute_in_chunks(len(edge_table), row_bytes=24, compute=compute_times)
    return replace(edge_table, times=times, is_static=True)


def _shift_early_edges(edge_table: EdgeTable, node_times: np.ndarray) -> EdgeTable:
    """Move each edge that precedes one of its endpoints to the time from which both exist."""
    given_times = edge_table.times
    assert given_times is not None

    def compute_times(chunk: slice) -> np.ndarray:
        return np.maximum(given_times[chunk], _compute_endpoint_times(edge_table, node_times, chunk))

    times = compute_in_chunks(len(edge_table), row_bytes=24, compute=compute_times)
    is_early = compute_in_chunks(len(edge_table), row_bytes=8, compute=lambda chunk: given_times[chunk] < times[chunk])
    if is_early.any():
        table = edge_table.table
        early_edges = format_count(int(np.count_nonzero(is_early)), "edge")
        logger.warning(
            f"{table.origin}: {early_edges} came before the time of a node, such as row "
            f"{table.row_numbers[is_early.argmax()]}. Each counts from when both its nodes exist."
        )
    return replace(edge_table, times=times)
