"""Searches and rows of the graphs of a collection, for a model of whole graphs."""

from collections import defaultdict
from contextlib import AbstractContextManager
from functools import cached_property

import numpy as np
import pyarrow as pa

from graphsage.data.dataset import Direction
from graphsage.data.ids import normalize_id
from graphsage.errors import InputError, quote_value
from graphsage.live.browse.node_browser import NodeBrowser, Page, replace_non_finite, select_best_matches
from graphsage.live.browse.search_index import SearchIndex
from graphsage.live.browse.titles import find_title_column, format_title
from graphsage.live.change_log import ChangeLog
from graphsage.live.changes import Node, Row, is_integer_key
from graphsage.live.validation import InputValidator

MAX_LISTED_MEMBERS = 200


class GraphBrowser:
    """Reads the graphs of `change_log`, whose base must be a collection. `lock` guards the log."""

    def __init__(
        self,
        change_log: ChangeLog,
        validator: InputValidator,
        node_browser: NodeBrowser,
        *,
        lock: AbstractContextManager[object],
    ) -> None:
        base = change_log.base
        assert base.graphs is not None
        assert base.graph_indices is not None
        self._change_log = change_log
        self._graphs = base.graphs
        self._graph_indices = base.graph_indices
        self._graph_id_column = str(base.roles.graph_id)
        self._validator = validator
        self._node_browser = node_browser
        self._lock = lock

    def find_matches(self, query: str, node_type: object, window: slice) -> Page:
        """Return the `window` of the graphs whose id and title contain every word of `query`."""
        if node_type is not None:
            raise InputError("This model predicts for whole graphs, which have no `type`.")
        with self._lock:
            added_keys = self._group_changed_nodes().keys() - self._row_indices.keys()
        matches = self._search_index.find_matches(query, {key: {} for key in sorted(added_keys)})
        ranked_keys, total = select_best_matches([matches], window)
        return Page([self._describe_graph(key) for _, key in ranked_keys], total)

    def get_rows(self, ids: object) -> list[Row]:
        """Return each graph's id, title, `values` and `node_count`, and its first `nodes` with their `edges`."""
        rows = []
        for graph in self._validator.parse_graph_ids(ids):
            with self._lock:
                members = self._find_members(graph.key)
                if not members and graph.key not in self._row_indices:
                    raise InputError(f"`ids` lists {quote_value(graph.key)}, which is not among the graphs.")
                listed_members = members[:MAX_LISTED_MEMBERS]
                details = {
                    "values": self._read_values(graph.key),
                    "node_count": len(members),
                    "nodes": [self._node_browser.describe_node(node) for node in listed_members],
                    "edges": self._find_edges(listed_members),
                }
            rows.append(self._describe_graph(graph.key) | details)
        return rows

    @cached_property
    def _title_column(self) -> str | None:
        return find_title_column(self._graphs, excluded=())

    @cached_property
    def _search_index(self) -> SearchIndex:
        return SearchIndex(self._graphs, self._title_column)

    @cached_property
    def _row_indices(self) -> dict[str, int]:
        return {key: index for index, key in enumerate(self._graphs.ids.keys.cast(pa.large_string()).to_pylist())}

    def _describe_graph(self, key: str) -> Row:
        description: Row = {"id": int(key) if self._graphs.ids.is_integer and is_integer_key(key) else key}
        title = self._title_column and format_title(self._read_values(key).get(self._title_column))
        if title:
            description["title"] = title
        return description

    def _read_values(self, key: str) -> Row:
        if key not in self._row_indices:
            return {}
        return {
            name: replace_non_finite(values[self._row_indices[key]].as_py())
            for name, values in self._graphs.table.columns.items()
            if name != self._graphs.id_column
        }

    def _find_members(self, key: str) -> list[Node]:
        base_indices = np.flatnonzero(self._graph_indices == self._row_indices.get(key, -1))
        base_nodes = map(self._change_log.get_base_node, base_indices.tolist())
        unchanged_nodes = [node for node in base_nodes if node not in self._change_log.changed_nodes]
        return unchanged_nodes + self._group_changed_nodes().get(key, [])

    def _group_changed_nodes(self) -> dict[str, list[Node]]:
        """Return the added and modified nodes by the key of their graph."""
        groups = defaultdict(list)
        for node, row in self._change_log.changed_nodes.items():
            graph_id = (row or {}).get(self._graph_id_column)
            if isinstance(graph_id, str | int | float):
                groups[str(normalize_id(graph_id, is_integer_type=self._graphs.ids.is_integer))].append(node)
        return groups

    def _find_edges(self, nodes: list[Node]) -> list[list[int]]:
        """Return the distinct edges among `nodes`, as pairs of positions in that list."""
        positions = {node: position for position, node in enumerate(nodes)}
        edges = []
        for node, position in positions.items():
            groups = self._node_browser.neighbor_index.iter_groups(node)
            outgoing_groups = [group for group in groups if group.direction == Direction.OUT]
            targets, _ = self._node_browser.select_neighbors(outgoing_groups, slice(None))
            edges += [[position, positions[target]] for target in targets if target in positions]
        return edges
