"""Conversion of node keys in results back to the ids that the user gave."""

from collections.abc import Sequence
from functools import cached_property
from typing import cast

from graphsage.live.change_log import ChangeLog
from graphsage.live.changes import Node, Row, is_integer_key
from graphsage.live.validation import ValidatedUpdate
from graphsage.tasks.link.edges import find_target_relation


class IdRestorer:
    """Looks up each node's id with its original Python type. `dry_run` supplies the ids of unstored nodes."""

    def __init__(self, change_log: ChangeLog) -> None:
        self._change_log = change_log

    @cached_property
    def _base_ids(self) -> dict[str, list[object]]:
        return {node_type: nodes.ids.to_list() for node_type, nodes in self._change_log.base.nodes.items()}

    def add_id_columns(self, nodes: Sequence[Node], rows: Sequence[Row], dry_run: ValidatedUpdate | None) -> list[Row]:
        """Return copies of `rows` with each node's `id` first and, in a typed graph, its `type` last."""
        results = []
        for node, row in zip(nodes, rows, strict=True):
            result = {"id": self._get_original_id(node, dry_run), **row}
            if node.node_type:
                result["type"] = node.node_type
            results.append(result)
        return results

    def restore_ids(self, rows: list[Row], dry_run: ValidatedUpdate | None) -> list[Row]:
        """Replace the `id`, `source` and `target` of each row and of its neighbors in place, and return `rows`.

        A rebuilt table has one dtype for all ids, so a single text id would otherwise turn every number into text.
        """
        base = self._change_log.base
        if base.graphs is not None:
            return rows
        relation = find_target_relation(base)
        for row in rows:
            node_types = {
                "id": row.get("type", relation.source),
                "source": relation.source,
                "target": row.get("target_type", relation.target),
            }
            for column, node_type in node_types.items():
                if column in row:
                    row[column] = self._get_original_id(Node(str(node_type), str(row[column])), dry_run)
            for key in ("neighbours", "because"):
                if key in row:
                    self.restore_ids(cast(list[Row], row[key]), dry_run)
        return rows

    def _get_original_id(self, node: Node, dry_run: ValidatedUpdate | None) -> object:
        base = self._change_log.base
        base_nodes = base.nodes[node.node_type]
        has_integer_ids = node.node_type in self._change_log.integer_id_types
        # The ids in `base` are text if it was rebuilt after an update had added a text id.
        if has_integer_ids and not base_nodes.ids.is_integer and is_integer_key(node.key):
            return int(node.key)
        base_index = self._change_log.base_indices[node.node_type].get(node.key)
        if base_index is not None:
            return self._base_ids[node.node_type][base_index - base.node_ranges[node.node_type].start]

        row: Row = {}
        if dry_run is not None and node in dry_run.node_rows:
            row = dry_run.node_rows[node]
        elif self._change_log.has_node(node):
            row = self._change_log.get_node_row(node)
        id_column = str(base_nodes.id_column)
        if id_column in row:
            return row[id_column]
        # Only an edge or a pair has named this node.
        return int(node.key) if has_integer_ids and is_integer_key(node.key) else node.key
