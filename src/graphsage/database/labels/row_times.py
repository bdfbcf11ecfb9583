"""A label in a table of events, such as a payment's fraud flag, is predicted as of its own row's time."""

from dataclasses import replace

import numpy as np

from graphsage.data.dataset import Dataset
from graphsage.database.schema_file import read_schema


def set_row_label_time(dataset: Dataset) -> Dataset:
    """Return `dataset` with the labeled table's time as `label_time`, if that table of a database holds events."""
    roles = dataset.roles
    if roles.schema is None or roles.label_time is not None or dataset.label_table is not None:
        return dataset
    labeled_types = [
        node_type
        for node_type, nodes in dataset.nodes.items()
        if roles.node_type in (None, node_type) and nodes.table.find_column(roles.label)
    ]
    row_counts = {relation.name: len(edges) for relation, edges in dataset.edges.items()}
    row_counts |= {node_type: len(nodes) for node_type, nodes in dataset.nodes.items()}
    if len(labeled_types) != 1 or read_schema(roles.schema).has_long_history(labeled_types[0], row_counts):
        return dataset
    return replace(dataset, roles=replace(roles, label_time=roles.table_times.get(labeled_types[0])))


def get_row_cutoffs(dataset: Dataset, nodes: np.ndarray) -> np.ndarray | None:
    """Return the time of each of `nodes` if the model was trained as of its rows' own times, else None."""
    roles = dataset.roles
    if roles.schema is None or dataset.node_times is None or roles.label_event is not None:
        return None
    has_label_column = dataset.nodes[dataset.labeled_type].table.find_column(roles.label) is not None
    if (
        not has_label_column
        or roles.label_time is None
        or roles.label_time != roles.table_times.get(dataset.labeled_type)
    ):
        return None
    times = dataset.node_times[nodes]
    return np.where(np.isfinite(times), times, dataset.reference_time or 0.0)
