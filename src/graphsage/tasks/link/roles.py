"""Resolving which relation is predicted, and which column holds its split."""

from dataclasses import replace

from graphsage.config import ColumnRoles
from graphsage.data.dataset import Dataset
from graphsage.data.split import find_split_column
from graphsage.data.table import Table
from graphsage.tasks.link.edges import find_target_relation
from graphsage.tasks.split import resolve_split_column


def resolve_relation(dataset: Dataset, required_column: str | None, *, is_explicit: bool) -> Dataset:
    """Return a typed dataset with `roles.relation` set to the full name of the predicted relation.

    Args:
        dataset: It is returned unchanged if it is untyped.
        required_column: A column that the predicted relation needs. By default the first relation with it is chosen.
        is_explicit: Whether the user named the relation, in which case it is kept.
    """
    if not dataset.is_typed:
        return dataset
    eligible = [str(relation) for relation, edges in dataset.edges.items() if edges.table.find_column(required_column)]
    if eligible and not is_explicit and dataset.roles.relation not in eligible:
        dataset = replace(dataset, roles=replace(dataset.roles, relation=eligible[0]))
    return replace(dataset, roles=replace(dataset.roles, relation=str(find_target_relation(dataset))))


def get_target_table(dataset: Dataset) -> Table:
    """Return the table of the predicted relation."""
    return dataset.edges[find_target_relation(dataset)].table


def resolve_split(dataset: Dataset) -> Dataset:
    """Return `dataset` with `roles.split` naming a column of the edge table, or else of a node table, or None.

    A split column of the nodes is then not a feature, and marks the nodes that `inductive` hides.
    """
    roles = dataset.roles
    edge_table = get_target_table(dataset)
    node_columns = [_find_split_column(nodes.table, roles) for nodes in dataset.nodes.values()]
    split = next(filter(None, node_columns), None)
    if split is None or _find_split_column(edge_table, roles):
        split = resolve_split_column(edge_table, roles, roles.label)
    return replace(dataset, roles=replace(roles, split=split))


def _find_split_column(table: Table, roles: ColumnRoles) -> str | None:
    return table.find_column(roles.split) if roles.split else find_split_column(table)
