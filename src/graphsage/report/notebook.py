"""The HTML that a notebook shows for a model and for a graph."""

import html

from graphsage.data.convert import GraphSource
from graphsage.data.dataset import Dataset, is_directed
from graphsage.data.table_source import TableSource
from graphsage.errors import format_examples
from graphsage.features.columns import describe_node_columns
from graphsage.graph import TensorGraph
from graphsage.model.fitted_model import FittedModel
from graphsage.report.html import render_report, render_template
from graphsage.report.schema_diagram import render_schema_diagram

_FRAME_STYLE = "width: 100%; height: 45rem; border: 1px solid #e3e7ed; resize: vertical"
_MAX_LISTED_COLUMNS = 12

_Rows = list[list[str]]  # The header, and then the body.


def render_inline_report(model: FittedModel) -> str:
    """Return the report in a frame, which keeps its styles apart from the notebook's."""
    document = html.escape(render_report(model))
    return f'<iframe sandbox title="Report" style="{_FRAME_STYLE}" srcdoc="{document}"></iframe>'


def render_graph_schema(source: GraphSource) -> str:
    """Return tables of the node types and the relations, and the inferred types of the columns. No edge is read."""
    if not isinstance(source, TableSource):
        return render_template("graph.html", {"tables": _describe_tensors(source)})
    dataset = source.dataset
    variables = {
        "tables": _describe_tables(dataset),
        "schema_diagram": render_schema_diagram(dataset.roles),
        "column_lines": describe_node_columns(dataset),
    }
    return render_template("graph.html", variables)


def _describe_tables(dataset: Dataset) -> list[_Rows]:
    node_rows = [["node type", "nodes", "id column"]]
    for node_type, entities in dataset.nodes.items():
        node_rows.append([node_type or "node", f"{len(entities):,}", entities.id_column or ""])
    edge_rows = [["relation", "rows", "source", "target", "direction", "other columns"]]
    for relation, edges in dataset.edges.items():
        direction = "directed" if is_directed(relation, directed=dataset.roles.directed) else "undirected"
        other_names = [name for name in edges.table.columns if name not in edges.endpoint_columns]
        other_columns = format_examples(other_names, max_count=_MAX_LISTED_COLUMNS)
        name = str(relation) if relation.name else "edges"
        edge_rows.append([name, f"{len(edges):,}", *edges.endpoint_columns, direction, other_columns])
    return [node_rows, edge_rows]


def _describe_tensors(graph: TensorGraph) -> list[_Rows]:
    tensors = {"node_features": graph.node_features, **graph.node_data}
    node_rows = [["node tensor", "shape"], *([name, str(list(tensor.shape))] for name, tensor in tensors.items())]
    edge_rows = [["relation", "edges"]]
    for name, block in zip(graph.relation_names, graph.relations, strict=True):
        edge_rows.append([name, f"{block.num_edges:,}"])
    return [node_rows, edge_rows]
