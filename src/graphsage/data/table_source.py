"""A graph that was given as tables, and that can be joined again under a model's column roles."""

import logging
from dataclasses import replace
from typing import ClassVar, NamedTuple

import numpy as np

from graphsage.config import ColumnRoles
from graphsage.data.dataset import Dataset
from graphsage.data.join import join_tables
from graphsage.data.schema_inference import (
    GraphTables,
    KeyColumns,
    complete_roles,
    find_key_columns,
    infer_node_types,
)
from graphsage.data.stored import restore_input_columns
from graphsage.data.table import normalize_name
from graphsage.errors import InputError
from graphsage.graph.validation import TensorLike, validate_nodes

logger = logging.getLogger(__name__)


class SourceSubgraph(NamedTuple):
    source: "TableSource"
    node_indices: np.ndarray  # Each of its nodes' index in the original graph.


class _CachedJoin(NamedTuple):
    key_columns: KeyColumns
    dataset: Dataset

    def is_valid_for(self, key_columns: KeyColumns) -> bool:
        """Return whether joining on `key_columns` gives this dataset. An unset `graph_id` matches any."""
        return replace(key_columns, graph_id=key_columns.graph_id or self.key_columns.graph_id) == self.key_columns


class TableSource:
    """The tables of a graph, with the column roles that were given along with them.

    Args:
        tables: Tables to join, or a dataset whose ids are already resolved.
        given: The user's roles.
        saved_roles: A model's roles, which apply where the tables have such columns.

    Attributes:
        dataset: The tables joined under these roles.
        is_immutable: The tables share no memory that the user can modify, so results for them can be cached.
    """

    is_immutable: ClassVar[bool] = True

    def __init__(
        self, tables: GraphTables | Dataset, given: ColumnRoles, saved_roles: ColumnRoles | None = None
    ) -> None:
        self._tables = tables
        self._cached_join: _CachedJoin | None = None
        self.given_roles = given
        self.dataset = self.resolve_dataset(ColumnRoles(), saved_roles or ColumnRoles())

    @property
    def num_nodes(self) -> int:
        return self.dataset.num_nodes

    def list_ids(self) -> list[object]:
        """Return the user's id of each node, type after type."""
        return [node_id for entities in self.dataset.nodes.values() for node_id in entities.ids.to_list()]

    def resolve_dataset(self, given: ColumnRoles, saved_roles: ColumnRoles) -> Dataset:
        """Return the dataset under other roles. The tables are only joined again if the id columns change.

        Args:
            given: Roles that override `given_roles`.
            saved_roles: A model's roles, which apply where the tables have such columns.
        """
        given = given.with_defaults(self.given_roles)
        if isinstance(self._tables, Dataset):
            if self._tables.is_stored:
                _validate_stored_keys(self._tables.roles, given)
            return replace(self._tables, roles=given.with_defaults(self._tables.roles))

        tables = infer_node_types(self._tables, given, saved_roles)
        key_columns = find_key_columns(tables, given, saved_roles)
        if self._cached_join is None or not self._cached_join.is_valid_for(key_columns):
            self._cached_join = _CachedJoin(key_columns, join_tables(tables, key_columns, given))
            if tables is not self._tables:
                relation = next(iter(tables.edges))
                logger.info(f"Took the edges as joining two types of node, {relation}, each with its own ids.")
        dataset = self._cached_join.dataset
        roles = replace(complete_roles(given, tables, key_columns), graph_id=dataset.roles.graph_id)
        return replace(dataset, roles=roles)

    def select_nodes(self, nodes: TensorLike) -> SourceSubgraph:
        """Return the subgraph induced by `nodes` (distinct indices or a mask), in that order within each type."""
        indices = validate_nodes("nodes", nodes, self.num_nodes).numpy()
        if len(np.unique(indices)) < len(indices):
            raise InputError("A subgraph's nodes must be distinct.")
        indices = indices[self.dataset.get_type_indices(indices).argsort(stable=True)]
        dataset = replace(restore_input_columns(self.dataset.select_nodes(indices)), is_stored=False)
        return SourceSubgraph(TableSource(dataset, self.given_roles), indices)


def _validate_stored_keys(stored: ColumnRoles, given: ColumnRoles) -> None:
    for option, stored_name, given_name in (
        ("id", stored.id, given.id),
        ("source", stored.source, given.source),
        ("target", stored.target, given.target),
        ("graph_id", stored.graph_id, given.graph_id),
    ):
        if given_name is not None and normalize_name(given_name) != normalize_name(stored_name or ""):
            raise InputError(f"A store's ids are fixed when it is written. Give `{option}` when you import the tables.")
