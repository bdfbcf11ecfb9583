"""A user's graph, prepared for the queries of one model."""

import os
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import torch
from torch import Tensor

from graphsage.data.column_names import ID_NAMES
from graphsage.data.dataset import Dataset
from graphsage.data.ids import validate_known_ids
from graphsage.data.labels import list_id_headers
from graphsage.data.table import Column, Table, normalize_name
from graphsage.errors import InputError, format_examples
from graphsage.features.graph_encoder import GraphEncoder
from graphsage.features.lazy_encoding import LazyEncoding
from graphsage.graph import TensorGraph
from graphsage.graph.block import select_rows
from graphsage.graph.cache import CacheMixin
from graphsage.io.reader import read_table
from graphsage.tasks.graph_matcher import GraphMatcher
from graphsage.tasks.query import EntityQuery


@dataclass(frozen=True, eq=False)
class InferenceSession(CacheMixin):
    """A dataset and its lazily encoded graph.

    Attributes:
        dataset: The data, with nodes sorted by id, so that the order of the user's rows changes no bit of any result.
        input_order: The node indices, in the order in which the user listed the nodes.
        graph_encoder: The model's fitted preprocessing.
        graph_matcher: The model's matcher, if it has a node vocabulary.
        is_cached: Whether the session is kept for later queries.
    """

    dataset: Dataset
    input_order: np.ndarray
    graph_encoder: GraphEncoder
    graph_matcher: GraphMatcher | None
    is_cached: bool = False

    @classmethod
    def from_dataset(cls, dataset: Dataset, graph_encoder: GraphEncoder, graph_matcher: GraphMatcher | None) -> Self:
        """Return a session for `dataset`, whose nodes may be in any order."""
        order = dataset.argsort_by_id()
        sorted_indices = np.empty_like(order)
        sorted_indices[order] = np.arange(len(order))
        input_order = sorted_indices[dataset.argsort_by_input_order()]
        return cls(dataset.select_nodes(order), input_order, graph_encoder, graph_matcher)

    @cached_property
    def embedding_indices(self) -> Tensor | None:
        """Each node's index in the vocabulary, or -1. None if the model has no vocabulary."""
        if self.graph_matcher is None:
            return None
        return self.graph_matcher.match_graph(self.dataset, lambda: self._encoding.graph.node_features)

    @cached_property
    def graph(self) -> TensorGraph:
        """The tensors that the network reads."""
        return self._encoding.graph.replace(embedding_indices=self.embedding_indices)

    @cached_property
    def _encoding(self) -> LazyEncoding:
        return LazyEncoding(self.graph_encoder, self.dataset, is_reused=self.is_cached)

    def get_query_graph(self, nodes: np.ndarray, radius: int | None) -> tuple[TensorGraph, Tensor]:
        """Return a graph that suffices to compute `nodes`, and their indices in it.

        Args:
            nodes: Node indices, which may repeat.
            radius: The model's `FittedState.radius`. With None, the result is the whole graph.
        """
        # The matcher comes first: if it encodes all nodes, the neighborhood reuses their features.
        embedding_indices = self.embedding_indices
        neighborhood = None if radius is None else self._encoding.encode_neighborhood(nodes, radius)
        if neighborhood is None:
            return self.graph, torch.from_numpy(nodes)
        graph = neighborhood.graph.replace(embedding_indices=select_rows(embedding_indices, neighborhood.nodes))
        return graph, torch.from_numpy(neighborhood.nodes.numpy().searchsorted(nodes))

    def resolve_nodes(
        self, ids: object, option: str, node_types: Sequence[str], default_nodes: np.ndarray | None = None
    ) -> np.ndarray:
        """Like `resolve_query`, for a query that has one time for all nodes. Return their indices."""
        query = self.resolve_query(ids, option, node_types, default_nodes)
        if query.time_column is not None:
            raise InputError(f"`{option}` has times, which only predict and embed take. Give one time with `as_of`.")
        return query.indices

    def resolve_query(
        self, ids: object, option: str, node_types: Sequence[str], default_nodes: np.ndarray | None = None
    ) -> EntityQuery:
        """Return the node indices of the ids that a user listed, and their times if they have any.

        Args:
            ids: A list of ids, a table or path with an id column, or None for the default nodes in the user's order.
            option: The keyword that `ids` was passed as, for error messages.
            node_types: The types in which ids are looked up, unless the table has a `type` column.
            default_nodes: The nodes that None stands for. Default: all nodes of `node_types`.

        Raises:
            InputError: If an id is not found, or its node does not exist at its time.
        """
        dataset = self.dataset
        if ids is None:
            if default_nodes is None:
                default_nodes = np.concatenate([dataset.get_node_indices(node_type) for node_type in node_types])
            return EntityQuery(self.input_order[np.isin(self.input_order, default_nodes)])

        table = read_id_table(ids, option)
        id_columns = [dataset.nodes[node_type].id_column for node_type in node_types]
        other_headers = [header for node_type in node_types for header in list_id_headers(dataset, node_type)]
        column = find_id_column(table, [*id_columns, *ID_NAMES, *other_headers])
        if normalize_name(column.name) not in ID_NAMES:  # A header such as user_id names the type.
            node_types = [
                name for name in node_types if table.find_first_column(list_id_headers(dataset, name))
            ] or node_types

        # The masks and indices below have a row for each id and a column for each node type.
        is_allowed = np.isin(list(dataset.nodes), node_types)[None]
        searched = "the nodes"
        if dataset.is_typed and table.find_column("type"):
            type_indices = self._read_type_indices(table.get_column("type"))
            is_allowed = type_indices[:, None] == np.arange(len(dataset.nodes))
        elif dataset.is_typed:
            searched = f"the nodes of type {format_examples(node_types)}"
        local_indices = np.full((len(table), len(dataset.nodes)), -1)
        for type_index, entities in enumerate(dataset.nodes.values()):
            if is_allowed[:, type_index].any():
                local_indices[:, type_index] = entities.ids.find_indices(column)
        is_found = is_allowed & (local_indices >= 0)
        validate_known_ids(column, is_found.sum(axis=1) == 0, searched)
        type_offsets = np.array([node_range.start for node_range in dataset.node_ranges.values()])
        nodes = (local_indices + type_offsets)[is_found]
        if len(nodes) > len(table):  # Several types have one of the ids.
            table = table.take(is_found.nonzero()[0])
        query = EntityQuery.from_table(dataset, table, nodes)
        query.validate_nodes_exist(dataset)
        return query

    def _read_type_indices(self, column: Column) -> np.ndarray:
        type_names = list(self.dataset.nodes)
        indices = np.asarray(pc.index_in(column.text, pa.array(type_names, pa.large_string())).fill_null(-1))
        is_unknown = indices < 0
        if is_unknown.any():
            problem = f"is not one of the types, {format_examples(type_names, max_count=20)}."
            raise column.make_error(problem, int(is_unknown.argmax()))
        return indices


def read_id_table(ids: Any, option: str) -> Table:
    """Read a path, mapping, data frame, array or list of ids, which the user passed as the keyword `option`."""
    is_table = isinstance(ids, str | os.PathLike | dict) or hasattr(ids, "columns")
    if not is_table:
        ids = {"id": ids.tolist() if hasattr(ids, "tolist") else ids}
    return read_table(ids, f"`{option}`", allow_single_column=True)


def find_id_column(table: Table, preferred_names: Sequence[str | None]) -> Column:
    """Return the first column in `preferred_names`, or the only column of a table that has no header."""
    name = table.find_first_column(preferred_names)
    if name is None:
        name = "column0" if list(table.columns) == ["column0"] else "id"
    return table.get_column(name, " in its header")
