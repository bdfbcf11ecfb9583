"""The share of blank and unseen values in the rows that a live graph has received most recently."""

from collections import defaultdict, deque
from collections.abc import Iterable, Iterator, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np

from graphsage.data.table import Table
from graphsage.features.encoders.base import ColumnEncoder
from graphsage.live.casting import SchemaCaster
from graphsage.live.changes import EdgeRow, NodeRow, Row
from graphsage.live.loaded_graph import LoadedGraph

WINDOW_ROWS = 1000  # For each table.


class ColumnDrift(NamedTuple):
    """The recent values of one input column.

    Attributes:
        table: The node type or relation, or "nodes" or "edges" in a graph without types.
        column: The column's name.
        blank_ratio: The share of the values that are null or empty.
        unseen_ratio: The share that are not blank, and have no category, tag or word of the model's vocabulary.
    """

    table: str
    column: str
    blank_ratio: float
    unseen_ratio: float


class DriftMonitor:
    """Keeps the newest rows, and examines them only on request. One thread may record while another measures."""

    def __init__(self) -> None:
        create_window = partial(deque[Row], maxlen=WINDOW_ROWS)
        self._node_rows: dict[str, deque[Row]] = defaultdict(create_window)
        self._edge_rows: dict[str, deque[Row]] = defaultdict(create_window)

    def record_rows(self, nodes: Iterable[NodeRow], edges: Iterable[EdgeRow]) -> None:
        """Add the validated rows of an update or a query."""
        for node, values in nodes:
            self._node_rows[node.node_type].append(values)
        for edge in edges:
            self._edge_rows[edge.relation].append(edge.values)

    def measure_columns(self, graph: LoadedGraph) -> Iterator[ColumnDrift]:
        """Yield the result for each input column of the model of `graph` that has received a value."""
        change_log = graph.change_log
        for node_type, encoders in graph.graph_encoder.node_encoders.items():
            node_rows = list(self._node_rows.get(node_type, ()))
            for column, encoder in _match_columns(change_log.base.nodes[node_type].table, encoders):
                rows = [row for row in node_rows if column in row]  # A stored node keeps the columns that a row omits.
                if rows:
                    yield _measure_column(
                        node_type or "nodes", column, encoder, change_log.node_casters[node_type], rows
                    )
        for edge_encoder in graph.graph_encoder.edge_encoders:
            relation = edge_encoder.relation
            rows = list(self._edge_rows.get(str(relation), ()))
            table_name = str(relation) if relation.name else "edges"
            for column, encoder in _match_columns(change_log.base.edges[relation].table, edge_encoder.column_encoders):
                if rows:
                    yield _measure_column(table_name, column, encoder, change_log.edge_casters[relation], rows)


def _match_columns(table: Table, encoders: Iterable[ColumnEncoder]) -> list[tuple[str, ColumnEncoder]]:
    return [(table.find_column(encoder.column) or encoder.column, encoder) for encoder in encoders]


def _measure_column(
    table_name: str, column: str, encoder: ColumnEncoder, caster: SchemaCaster, rows: Sequence[Row]
) -> ColumnDrift:
    filled_rows = [row for row in rows if not _is_blank(row.get(column))]
    unseen_count = 0
    if filled_rows and not encoder.is_dense:  # Such an encoder has one feature for each entry of its vocabulary.
        features = encoder.encode(caster.build_table(filled_rows, [column], table_name).get_column(column))
        unseen_count = int(np.count_nonzero(features.sum(axis=1) == 0))
    return ColumnDrift(table_name, column, 1 - len(filled_rows) / len(rows), unseen_count / len(rows))


def _is_blank(value: object) -> bool:
    return value is None or value == [] or (isinstance(value, str) and not value.strip())
