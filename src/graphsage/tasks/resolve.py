"""Choosing the task, and resolving the columns that hold its label and its split."""

import logging
from collections.abc import Mapping, Sized
from dataclasses import replace

from graphsage.config import ColumnRoles
from graphsage.data.convert import GraphSource, to_dataset
from graphsage.data.dataset import Dataset
from graphsage.data.parsing.timestamps import TimeFormat
from graphsage.database.describe import describe_database
from graphsage.database.labels.derive import attach_event_labels
from graphsage.database.labels.row_times import set_row_label_time
from graphsage.database.schema_file import is_schema_text
from graphsage.errors import InputError
from graphsage.io.reader import read_table
from graphsage.tasks.base import Task
from graphsage.tasks.registry import get_task, validate_task_name
from graphsage.tasks.supervised import TENSOR_LABEL_COLUMN

logger = logging.getLogger(__name__)

# The roles that take an array with a row for each example in place of a column name.
ARRAY_ROLES = ("label", "split", "label_time", "sample_weight")


def get_array_options(options: Mapping[str, object]) -> dict[str, object]:
    """Return the options that hold a column's values instead of its name."""
    return {role: options[role] for role in ARRAY_ROLES if not isinstance(options.get(role), str | int | None)}


def resolve_task(
    source: GraphSource,
    options: Mapping[str, object],
    task_name: str | None,
    time_formats: Mapping[str, TimeFormat] | None = None,
) -> tuple[Task, Dataset]:
    """Return the task, and the dataset with its label and split columns named and present.

    Args:
        source: The user's graph.
        options: The keywords of `fit`. Only the column roles, `labels` and `as_of` are read.
        task_name: The `task` option. With None, the location of the labels decides.
        time_formats: The formats of a base model's time columns.
    """
    if task_name is not None:
        validate_task_name(task_name)
    arrays = get_array_options(options)
    # Each array becomes a column with the name of its role.
    given_roles = ColumnRoles.from_options({**options, **{role: role for role in arrays}})
    dataset = to_dataset(source, given_roles, ColumnRoles())
    if options.get("directed") is not None:  # False must override the graph's own value too.
        dataset = replace(dataset, roles=replace(dataset.roles, directed=given_roles.directed))
    if options.get("labels") is not None:
        dataset = replace(dataset, label_table=read_table(options["labels"], "`labels`"))
    if dataset.roles.schema is not None and not is_schema_text(dataset.roles.schema):
        raise InputError("`schema` describes a `database`, and applies to no other graph. Leave it out.")
    if dataset.roles.schema is not None:
        logger.info("\n".join(describe_database(dataset.roles)))
    dataset = set_row_label_time(attach_event_labels(dataset, options.get("as_of"), time_formats))
    if task_name in (None, "node"):
        dataset = _apply_declared_label(dataset)
    task = get_task(task_name or _infer_task_name(dataset, arrays.get("label")), dataset.roles)
    if dataset.label_table is not None and not task.supports_label_table:
        raise InputError(f"`labels` and `label_event` label nodes, so they cannot go with `task={task.name!r}`.")
    return task, task.resolve_roles(dataset, arrays, relation=given_roles.relation)


def validate_role_options(task: Task, dataset: Dataset, options: Mapping[str, object]) -> None:
    """Raise InputError if the user's `options` have a column role that the task or the graph would ignore."""
    has_node_labels = task.predicts_entity_labels and not task.is_graph_level
    follows_relation = not task.predicts_entity_labels or dataset.roles.label_event is not None
    requirements = {
        "relation": (dataset.is_typed and follows_relation, "a model of the edges of a typed graph"),
        "node_type": (dataset.is_typed and has_node_labels, "a label of the nodes of a typed graph"),
        "unlabeled": (dataset.roles.label is not None, "a model that predicts a `label`"),
        **dict.fromkeys(("sample_weight", "class_weight", "metric"), (task.predicts_labels, "a model of a `label`")),
        **dict.fromkeys(("id", "source", "target", "text_model"), (not dataset.is_from_tensors, "a graph of tables")),
    }
    for name, (is_applicable, scope) in requirements.items():
        if not is_applicable and options.get(name) is not None:
            raise InputError(f"`{name}` applies only to {scope}. Leave it out.")
    if options.get("estimator") == "trees" and not task.predicts_labels:
        raise InputError("`estimator='trees'` applies only to a model of a `label`. Leave it out.")


def _apply_declared_label(dataset: Dataset) -> Dataset:
    """Take the label that a node table declares, unless the user has given any labels."""
    labels = [nodes.table.declared.label for nodes in dataset.nodes.values() if nodes.table.declared.label]
    if not labels or dataset.roles.label is not None or dataset.label_table is not None:
        return dataset
    return replace(dataset, roles=replace(dataset.roles, label=labels[0]))


def _infer_task_name(dataset: Dataset, labels: object) -> str:
    """Choose by the table that has the labels. If both nodes and graphs do, nodes win unless `graph_id` is given."""
    if dataset.label_table is not None:
        return "node"
    graphs = dataset.graphs
    if labels is not None:
        has_row_per_graph = graphs is not None and isinstance(labels, Sized) and len(labels) == len(graphs)
        return "graph" if has_row_per_graph else "node"

    label = dataset.roles.label or (TENSOR_LABEL_COLUMN if dataset.is_from_tensors else None)
    has_node_labels = any(nodes.table.find_column(label) for nodes in dataset.nodes.values())
    has_graph_labels = graphs is not None and graphs.table.find_column(label) is not None
    if has_graph_labels and (dataset.roles.graph_id or not has_node_labels):
        return "graph"
    if has_node_labels:
        return "node"
    if dataset.roles.label is None:
        return "embed"
    has_edge_labels = any(edges.table.find_column(label) for edges in dataset.edges.values())
    return "link" if has_edge_labels else "node"
