"""Label tables: examples as rows of a node's id, a time and a label, with any number of rows for each node."""

from dataclasses import replace

import numpy as np

from graphsage.data.column_names import ID_NAMES
from graphsage.data.dataset import Dataset
from graphsage.data.ids import validate_known_ids
from graphsage.data.schema_inference import list_type_headers
from graphsage.data.table import Column, Table, normalize_name
from graphsage.errors import InputError, format_examples, quote_value

DEFAULT_LABEL_COLUMN = "label"
DEFAULT_TIME_COLUMN = "time"


def list_id_headers(dataset: Dataset, node_type: str) -> list[str]:
    """Return the headers under which another table may hold ids of `node_type`, most likely first."""
    headers = [dataset.nodes[node_type].id_column, *ID_NAMES, *list_type_headers(node_type)]
    if dataset.is_typed:
        for relation, edges in dataset.edges.items():
            endpoints = zip(edges.endpoint_columns, relation.endpoint_types, strict=True)
            headers += [header for header, endpoint_type in endpoints if endpoint_type == node_type]
    return [header for header in headers if header is not None]


def resolve_label_roles(dataset: Dataset) -> Dataset:
    """Return `dataset` with the node type, the label and the time of its `label_table` named in its roles.

    Raises:
        InputError: If a column is missing, or an id is not among the nodes.
    """
    table = dataset.label_table
    assert table is not None
    roles = dataset.roles
    if dataset.is_typed:
        roles = replace(roles, node_type=_resolve_node_type(dataset, table))
    label = table.get_column(roles.label or DEFAULT_LABEL_COLUMN, " for `label`").name
    label_time: str | None
    if roles.label_time:
        label_time = table.get_column(roles.label_time, " for `label_time`").name
    else:
        label_time = table.find_first_column((DEFAULT_TIME_COLUMN, roles.time))
    dataset = replace(dataset, roles=replace(roles, label=label, label_time=label_time))

    rows = find_label_nodes(dataset, table, allow_unknown=False)
    if label_time is None and len(np.unique(rows)) < len(rows):
        raise InputError(f"{table.origin} repeats ids, so each row needs a time. Name that column with `label_time`.")
    return dataset


def with_label_table(dataset: Dataset, table: Table) -> Dataset:
    """Return a dataset that has a model's roles with `table` as the examples to score."""
    roles = dataset.roles
    label_time = table.find_first_column((roles.label_time, DEFAULT_TIME_COLUMN, roles.time))
    if label_time is not None and dataset.reference_time is None:
        raise InputError(f"{table.origin} has times, but the model was trained without `time`. Remove the column.")
    roles = replace(roles, label_time=label_time or roles.label_time)
    return replace(dataset, roles=roles, label_table=table)


def find_label_nodes(dataset: Dataset, table: Table, *, allow_unknown: bool) -> np.ndarray:
    """Return for each row of the label `table` its node's row in the labeled type, or -1 if `allow_unknown`."""
    node_type = dataset.labeled_type
    column = _get_id_column(dataset, table, node_type)
    rows = dataset.nodes[node_type].ids.find_indices(column)
    if not allow_unknown:
        among = f"the nodes of type {quote_value(node_type)}" if node_type else "the nodes"
        validate_known_ids(column, rows < 0, among)
    return rows.astype(np.int64)


def _get_id_column(dataset: Dataset, table: Table, node_type: str) -> Column:
    header = table.find_first_column(list_id_headers(dataset, node_type))
    return table.get_column(header or "id", " with the id of each label's node")


def _resolve_node_type(dataset: Dataset, table: Table) -> str:
    """Return `roles.node_type`, or else the only type whose key is a column of `table`."""
    requested_type = dataset.roles.node_type
    if requested_type is not None and requested_type in dataset.nodes:
        return requested_type
    matching_types = [
        node_type
        for node_type in dataset.nodes
        for header in {table.find_column(name) for name in list_id_headers(dataset, node_type)}
        if header is not None and normalize_name(header) not in ID_NAMES
    ]
    if requested_type is None and len(dataset.nodes) == 1:
        return next(iter(dataset.nodes))
    if requested_type is None and len(set(matching_types)) == 1:
        return matching_types[0]
    choices = format_examples(dataset.nodes, max_count=20)
    raise InputError(f"Say which type of node `labels` is about, with `node_type`: one of {choices}.")
