"""The reply of /schema: what the model can answer, and the columns that a new node or edge has."""

from collections.abc import Sequence

import numpy as np

from graphsage.data.dataset import Relation, is_directed
from graphsage.data.parsing.timestamps import create_time_formatter
from graphsage.data.table import Table
from graphsage.features.encoders.base import ColumnEncoder
from graphsage.features.encoders.categorical import CategoryEncoder
from graphsage.live.browse.node_browser import replace_non_finite
from graphsage.live.session import LiveSession
from graphsage.serve import replies
from graphsage.tasks.link.edges import find_target_relation

_MAX_CHOICES = 200
_EXAMPLE_ROWS = 20  # An example is the first value that is not blank among this many rows.


def describe_schema(session: LiveSession) -> replies.Schema:
    """Return the model's outputs, and its input columns for each node type and relation."""
    dataset = session.base_dataset
    task = session.model.task
    roles = session.model.state.roles
    has_label = session.model.state.target is not None
    scores_pairs = task.scores_links or (has_label and not task.predicts_entity_labels)
    return {
        "description": session.model.describe(),
        "label": roles.label if has_label else None,
        "is_graph_level": task.is_graph_level,
        "labeled_type": dataset.labeled_type if task.predicts_entity_labels else None,
        "scored_relation": str(find_target_relation(dataset)) if scores_pairs else None,
        "recommends": task.scores_links,
        "graph_column": dataset.roles.graph_id,
        "node_types": [_describe_node_type(session, node_type) for node_type in dataset.nodes],
        "relations": [_describe_relation(session, relation) for relation in dataset.edges],
    }


def _describe_node_type(session: LiveSession, node_type: str) -> replies.NodeTypeSchema:
    nodes = session.base_dataset.nodes[node_type]
    columns = _describe_encoded_columns(nodes.table, session.graph_encoder.node_encoders[node_type])
    time_column = session.model.state.roles.get_node_time_column(node_type)
    return {
        "name": node_type,
        "id_column": str(nodes.id_column),
        "columns": _merge_columns(columns, _describe_time_column(session, nodes.table, time_column)),
    }


def _describe_relation(session: LiveSession, relation: Relation) -> replies.RelationSchema:
    roles = session.model.state.roles
    edges = session.base_dataset.edges[relation]
    encoder = session.graph_encoder.get_edge_encoder(relation)
    columns = _describe_encoded_columns(edges.table, encoder.column_encoders)
    weight_column = edges.table.find_column(encoder.weight_column)
    if weight_column is not None:
        columns = _merge_columns(columns, [{"name": weight_column, "type": "number", "default": 1}])
    time_columns = _describe_time_column(session, edges.table, roles.get_edge_time_column(str(relation)))
    source_column, target_column = edges.endpoint_columns
    return {
        "name": str(relation),
        "source_type": relation.source,
        "target_type": relation.target,
        "source_column": source_column,
        "target_column": target_column,
        "is_directed": is_directed(relation, directed=roles.directed),
        "has_graph_column": edges.table.find_column(session.base_dataset.roles.graph_id) is not None,
        "columns": _merge_columns(columns, time_columns),
    }


def _describe_encoded_columns(table: Table, encoders: Sequence[ColumnEncoder]) -> list[replies.ColumnSchema]:
    columns = []
    for encoder in encoders:
        name = table.find_column(encoder.column) or encoder.column
        column: replies.ColumnSchema = {
            "name": name,
            "type": encoder.column_type,
            "example": _find_example(table, name),
        }
        if isinstance(encoder, CategoryEncoder):
            column["choices"] = encoder.vocabulary[:_MAX_CHOICES]
        columns.append(column)
    positions = {name: position for position, name in enumerate(table.columns)}
    return sorted(columns, key=lambda column: positions.get(column["name"], len(positions)))


def _describe_time_column(session: LiveSession, table: Table, name: str | None) -> list[replies.ColumnSchema]:
    """Return the time column `name` if `table` has it. Its default is the time of the newest edge."""
    header = table.find_column(name)
    time_range = session.time_range
    if header is None or time_range is None or time_range.time_format is None:
        return []
    template = table.get_column(header).subsample(_EXAMPLE_ROWS)
    (newest_time,) = create_time_formatter(template, time_range.time_format)(np.array([time_range.stop]))
    return [{"name": header, "type": "time", "default": newest_time}]


def _merge_columns(*column_lists: list[replies.ColumnSchema]) -> list[replies.ColumnSchema]:
    """Concatenate the lists. Of two descriptions of one column, the later one is kept."""
    return list({column["name"]: column for columns in column_lists for column in columns}.values())


def _find_example(table: Table, name: str) -> object:
    values = table.columns[name][:_EXAMPLE_ROWS].to_pylist() if name in table.columns else []
    return next((value for value in map(replace_non_finite, values) if value not in (None, "", [])), None)
