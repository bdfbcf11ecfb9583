"""Searches, rows and neighbor lists of the nodes of a live graph."""

import math
from collections.abc import Sequence
from contextlib import AbstractContextManager
from functools import cached_property
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from graphsage.config import ColumnRoles
from graphsage.data.dataset import Direction
from graphsage.data.ids import SCOPE_SEPARATOR
from graphsage.errors import InputError, format_examples, quote_value
from graphsage.live.browse.neighbor_index import NeighborGroup, NeighborIndex
from graphsage.live.browse.search_index import Matches, SearchIndex
from graphsage.live.browse.titles import find_title_column, format_title
from graphsage.live.change_log import ChangeLog
from graphsage.live.changes import Node, Row
from graphsage.live.id_restoration import IdRestorer
from graphsage.live.validation import InputValidator


class Page(NamedTuple):
    """Some consecutive `results` of a list that has `total` items."""

    results: list[Row]
    total: int


class NodeBrowser:
    """Reads the current nodes. Each method takes `lock`, which guards the log, but not while it scans the base.

    The indices are built on first use.
    """

    def __init__(
        self,
        change_log: ChangeLog,
        validator: InputValidator,
        id_restorer: IdRestorer,
        *,
        roles: ColumnRoles,
        lock: AbstractContextManager[object],
    ) -> None:
        self._change_log = change_log
        self._base = change_log.base
        self._validator = validator
        self._id_restorer = id_restorer
        self._roles = roles
        self._lock = lock
        self._search_indices: dict[str, SearchIndex] = {}

    @cached_property
    def title_columns(self) -> dict[str, str | None]:
        """For each node type, the column that names its nodes, if there is one."""
        excluded = (self._roles.label, self._roles.split, self._roles.graph_id)
        return {node_type: find_title_column(nodes, excluded=excluded) for node_type, nodes in self._base.nodes.items()}

    @cached_property
    def neighbor_index(self) -> NeighborIndex:
        return NeighborIndex(self._change_log)

    def find_matches(self, query: str, node_type: object, window: slice) -> Page:
        """Return the `window` of the nodes whose id and title contain every word of `query`, with id matches first."""
        node_types = list(self._base.nodes) if node_type is None else [self._validate_node_type(node_type)]
        with self._lock:
            changed_nodes = dict(self._change_log.changed_nodes)
        changed_rows: dict[str, dict[str, Row | None]] = {name: {} for name in self._base.nodes}
        for node, row in changed_nodes.items():
            changed_rows[node.node_type][node.key] = row
        matches = [self._get_search_index(name).find_matches(query, changed_rows[name]) for name in node_types]
        ranked_keys, total = select_best_matches(matches, window)
        nodes = [Node(node_types[type_index], key) for type_index, key in ranked_keys]
        with self._lock:  # An update may have removed a node during the scan.
            return Page([self.describe_node(node) for node in nodes if self._change_log.has_node(node)], total)

    def get_rows(self, ids: object) -> list[Row]:
        """Return each node's id, title and `values`, which are its other columns."""
        with self._lock:
            nodes = self._validator.resolve_ids(ids, list(self._base.nodes))
            return [self.describe_node(node) | {"values": self._read_values(node)} for node in nodes]

    def find_neighbors(self, node_id: object, window: slice) -> Page:
        """Return the `window` of a node's distinct neighbors over all relations and directions, in table order."""
        neighbor_index = self.neighbor_index
        with self._lock:
            (node,) = self._validator.resolve_ids([node_id], list(self._base.nodes))
            groups = list(neighbor_index.iter_groups(node))
            neighbors, total = self.select_neighbors(groups, window)
            rows = [self.describe_node(neighbor) for neighbor in neighbors]
        if self._base.is_typed or self._roles.directed:
            for row, edges in zip(rows, self._describe_edges(neighbors, groups), strict=True):
                row["edges"] = edges
        return Page(rows, total)

    def select_neighbors(self, groups: Sequence[NeighborGroup], window: slice) -> tuple[list[Node], int]:
        """Return the `window` of the distinct nodes in `groups`, and the number of all of them."""
        base_indices = np.unique(np.concatenate([np.empty(0, np.int64), *(group.base_indices for group in groups)]))
        added_nodes = sorted({node for group in groups for node in group.added_nodes})
        total = len(base_indices) + len(added_nodes)
        nodes = [
            self._change_log.get_base_node(int(base_indices[position]))
            if position < len(base_indices)
            else added_nodes[position - len(base_indices)]
            for position in range(total)[window]
        ]
        return nodes, total

    def describe_node(self, node: Node) -> Row:
        """Return the `id` of a stored node, and those that it has of `type`, `title` and `graph`. Hold the lock."""
        (description,) = self._id_restorer.add_id_columns([node], [{}], None)
        title_column = self.title_columns[node.node_type]
        title = title_column and format_title(self._change_log.get_node_row(node, [title_column])[title_column])
        if title:
            description["title"] = title
        if self._roles.graph_id and SCOPE_SEPARATOR in node.key:  # The id is unique only within this graph.
            description["graph"] = node.key.partition(SCOPE_SEPARATOR)[0]
        return description

    def _describe_edges(self, neighbors: list[Node], groups: list[NeighborGroup]) -> list[list[Row]]:
        """Return the relations and directions by which each of `neighbors` is connected."""
        indices = [self._change_log.base_indices[node.node_type].get(node.key, -1) for node in neighbors]
        edge_lists: list[list[Row]] = [[] for _ in neighbors]
        for group in groups:
            is_undirected = Direction.BOTH in self._base.get_directions(group.relation)
            edge: Row = {"direction": Direction.BOTH if is_undirected else group.direction}
            if self._base.is_typed:
                edge["relation"] = str(group.relation)
            is_base_member = np.isin(indices, group.base_indices)
            for node, edges, is_member in zip(neighbors, edge_lists, is_base_member, strict=True):
                if (is_member or node in group.added_nodes) and edge not in edges:
                    edges.append(edge)
        return edge_lists

    def _read_values(self, node: Node) -> Row:
        nodes = self._base.nodes[node.node_type]
        row = dict.fromkeys(nodes.table.columns) | self._change_log.get_node_row(node)
        return {name: replace_non_finite(value) for name, value in row.items() if name != nodes.id_column}

    def _get_search_index(self, node_type: str) -> SearchIndex:
        if node_type not in self._search_indices:
            self._search_indices[node_type] = SearchIndex(self._base.nodes[node_type], self.title_columns[node_type])
        return self._search_indices[node_type]

    def _validate_node_type(self, node_type: object) -> str:
        if not isinstance(node_type, str) or node_type not in self._base.nodes:
            available = format_examples(self._base.nodes) if self._base.is_typed else "none"
            raise InputError(f"`type` {quote_value(node_type)} is no node type of the graph. It has {available}.")
        return node_type


def select_best_matches(matches: Sequence[Matches], window: slice) -> tuple[list[tuple[int, str]], int]:
    """Order all `matches` by rank. Return the `window` of them as (index in `matches`, key), and their number."""
    ranks = np.concatenate([match.ranks for match in matches])
    positions = ranks.argsort(stable=True)[window]
    list_indices = np.cumsum([len(match.ranks) for match in matches]).searchsorted(positions, "right")
    keys = pa.chunked_array([match.keys for match in matches])
    return [(int(index), keys[position].as_py()) for index, position in zip(list_indices, positions, strict=True)], len(
        ranks
    )


def replace_non_finite(value: object) -> object:
    """Return a cell with None in place of NaN and infinity, which JSON lacks."""
    if isinstance(value, list | tuple):
        return [replace_non_finite(item) for item in value]
    if isinstance(value, dict):
        return {name: replace_non_finite(item) for name, item in value.items()}
    return None if isinstance(value, float) and not math.isfinite(value) else value
