"""Inputs of a temporal graph that become known at a time of their own: nodes' dates, and edges' delayed labels."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np
import torch

from graphsage.data.dataset import Dataset, EdgeTable
from graphsage.data.parsing.dates import read_seconds
from graphsage.data.parsing.numbers import normalize_text
from graphsage.data.table import Table, to_numpy_mask
from graphsage.data.temporal import list_edge_times, read_edge_label_times
from graphsage.features.columns import ColumnSpan, FittedColumns
from graphsage.features.edge_encoder import EdgeEncoder, EdgeValues
from graphsage.features.encoders.base import ColumnEncoder
from graphsage.features.encoders.numeric import DateEncoder
from graphsage.features.encoders.scaling import Scaling
from graphsage.features.matrix import FLOAT32_BYTES
from graphsage.features.type_inference import SkippedColumn
from graphsage.graph import RelationBlocks
from graphsage.graph.feature_times import FeatureTimes
from graphsage.storage.spill import allocate_array, compute_in_chunks, take_in_chunks


def refit_date_encoders(fitted_columns: FittedColumns, table: Table, training_dataset: Dataset) -> FittedColumns:
    """Refit the date encoders of a node `table` to the dates of the training period.

    They get no indicator of blanks, which would tell a blank from a date that is not known yet.
    """
    if not has_dated_edges(training_dataset):
        return fitted_columns
    training_end = max(times.max(initial=-np.inf) for times in list_edge_times(training_dataset))
    restricted = dict(fitted_columns)
    for name, encoder in fitted_columns.items():
        if not isinstance(encoder, DateEncoder):
            continue
        seconds = read_seconds(table.get_column(name), day_first=encoder.day_first)
        known_seconds = seconds[seconds <= training_end]
        if len(known_seconds):
            scaling = Scaling.fit(known_seconds[:, None], keep_zeros=False)
            restricted[name] = replace(encoder, scaling=scaling, has_missing_indicator=False)
        else:
            restricted[name] = SkippedColumn("its dates are all after the training period")
    return restricted


def build_feature_times(
    tables: Mapping[str, Table],
    node_encoders: Mapping[str, Sequence[ColumnEncoder]],
    spans: Sequence[ColumnSpan],
    width: int,
) -> FeatureTimes | None:
    """Return the dates behind the node features, or None if there are none.

    Args:
        tables: The raw columns of each node type.
        node_encoders: The encoders of each node type.
        spans: The features of each of those encoders, in order.
        width: The number of node features.
    """
    date_count = max(sum(isinstance(item, DateEncoder) for item in encoders) for encoders in node_encoders.values())
    if not date_count:
        return None
    # Each node type has its own range of features, so all types can share the columns of `times`.
    times = allocate_array((sum(map(len, tables.values())), date_count), np.float64)
    times[:] = -np.inf
    date_indices = torch.full((width,), date_count)
    remaining_spans = iter(spans)
    nodes = slice(0, 0)
    for node_type, encoders in node_encoders.items():
        nodes = slice(nodes.stop, nodes.stop + len(tables[node_type]))
        date_index = 0
        for encoder, span in zip(encoders, remaining_spans, strict=False):
            if isinstance(encoder, DateEncoder):
                column = tables[node_type].get_column(encoder.column)
                seconds = read_seconds(column, day_first=encoder.day_first)
                times[nodes, date_index] = np.nan_to_num(seconds, nan=-np.inf)
                date_indices[span.features] = date_index
                date_index += 1
    return FeatureTimes(torch.from_numpy(times), date_indices)


def remove_label_features(encoder: EdgeEncoder, values: EdgeValues) -> EdgeValues:
    """Return `values` without the leading features that encode the label, padded to the same width."""
    features = values.features
    assert features is not None
    label_width = sum(label_encoder.width for label_encoder in encoder.past_label_encoders)

    def shift_chunk(chunk: slice) -> np.ndarray:
        return np.pad(features[chunk, label_width:], ((0, 0), (0, label_width)))

    return EdgeValues(values.weights, compute_in_chunks(len(features), FLOAT32_BYTES * features.shape[1], shift_chunk))


def build_label_blocks(dataset: Dataset, encoder: EdgeEncoder, values: EdgeValues) -> RelationBlocks:
    """Return blocks in which each labeled edge of the encoder's relation recurs when its label becomes known."""
    assert values.features is not None
    rows, label_events = find_label_events(dataset, encoder, dataset.edges[encoder.relation])
    return encoder.build_blocks(
        label_events, dataset.num_nodes, EdgeValues(None, take_in_chunks(values.features, rows))
    )


def find_label_events(dataset: Dataset, encoder: EdgeEncoder, edges: EdgeTable) -> tuple[np.ndarray, EdgeTable]:
    """Return the rows of `edges` that have a label, and those edges at the times when their labels become known."""
    known_times = read_edge_label_times(dataset, edges)
    rows = np.flatnonzero(np.isfinite(known_times) & _mask_labeled_rows(edges, encoder.past_label_encoders[0].column))
    return rows, replace(edges, table=replace(edges.table, columns={}), times=known_times, is_static=False).take(rows)


def _mask_labeled_rows(edges: EdgeTable, label: str) -> np.ndarray:
    if edges.table.find_column(label) is None:
        return np.zeros(len(edges), bool)
    return edges.table.get_column(label).map_chunks(
        lambda chunk: to_numpy_mask((normalize_text(chunk) if chunk.is_text else chunk.values).is_valid())
    )


def has_dated_edges(dataset: Dataset) -> bool:
    """Return whether the times of `dataset` can be compared with dates."""
    return dataset.time_format is not None and dataset.time_format.is_date
