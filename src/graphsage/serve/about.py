"""The reply of /about: the model's description, and example rows for the page's form."""

import math
from collections.abc import Iterable

import numpy as np

from graphsage.data.table import Table
from graphsage.live.changes import Row
from graphsage.live.session import LiveSession
from graphsage.tasks.link.edges import find_target_relation

_EXAMPLE_ID = "new"


def describe_session(session: LiveSession) -> Row:
    """Return the task, the model's description, a stored node's id, and the rows of a new node and its edge."""
    dataset = session.base_dataset
    if session.model.task.predicts_entity_labels:
        node_type = dataset.labeled_type
    else:
        node_type = find_target_relation(dataset).source
    stored_ids = dataset.nodes[node_type].ids
    first_id = stored_ids.take(np.arange(1)).to_list()[0] if len(stored_ids) else None
    return {
        "task": session.model.task.name,
        "description": session.model.describe(),
        "id": first_id,
        "types": [name for name in dataset.nodes if name],
        "nodes": [_build_example_node(session, node_type)],
        "edges": [_build_example_edge(session, node_type)],
    }


def _build_example_node(session: LiveSession, node_type: str) -> Row:
    nodes = session.base_dataset.nodes[node_type]
    feature_columns = [encoder.column for encoder in session.graph_encoder.node_encoders[node_type]]
    values = _read_first_row(nodes.table, [session.model.state.roles.graph_id, *feature_columns])
    row: Row = {str(nodes.id_column): _EXAMPLE_ID, **values}
    if node_type:
        type_key = "node_type" if "type" in values else "type"
        row[type_key] = node_type
    return row


def _build_example_edge(session: LiveSession, node_type: str) -> Row:
    """Return the first edge of the first relation with `node_type`, with one endpoint moved to the example node."""
    dataset = session.base_dataset
    relation = next(relation for relation in dataset.edges if node_type in relation.endpoint_types)
    edges = dataset.edges[relation]
    edge_encoder = session.graph_encoder.get_edge_encoder(relation)
    source_column, target_column = edges.endpoint_columns
    time_column = session.model.state.roles.get_edge_time_column(str(relation))
    columns = [source_column, target_column, edge_encoder.weight_column, time_column]
    columns += [encoder.column for encoder in edge_encoder.column_encoders]
    row = _read_first_row(edges.table, columns)
    row[source_column if relation.source == node_type else target_column] = _EXAMPLE_ID
    if node_type:
        row["relation"] = str(relation)
    return row


def _read_first_row(table: Table, column_names: Iterable[str | None]) -> Row:
    """Return the first value of each named column that `table` has. NaN becomes None, because JSON has no NaN."""
    row: Row = {}
    for name in filter(None, map(table.find_column, column_names)):
        value = table.get_column(name).values[0].as_py() if len(table) else None
        row[name] = None if isinstance(value, float) and math.isnan(value) else value
    return row
