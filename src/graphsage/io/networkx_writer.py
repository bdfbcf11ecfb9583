"""Converting a graph of tables or of tensors to NetworkX."""

from collections.abc import Hashable, Iterator, Mapping, Sequence
from typing import NamedTuple

import networkx
from torch import Tensor

from graphsage.data.dataset import Dataset, is_directed
from graphsage.data.stored import restore_input_columns
from graphsage.data.table import Table
from graphsage.graph import TensorGraph
from graphsage.graph.features import to_dense
from graphsage.graph.graph import to_edge_index
from graphsage.graph.typed import EdgeTensors, TypedTensors, format_relation

Columns = Mapping[str, Sequence[object]]


class _NodeRows(NamedTuple):
    keys: Sequence[Hashable]
    columns: Columns


class _EdgeRows(NamedTuple):
    """The edges of one relation. Endpoints index the nodes of all types, and `relation` is empty if it has no name."""

    relation: str
    sources: Sequence[int]
    targets: Sequence[int]
    columns: Columns


def convert_dataset(dataset: Dataset) -> networkx.Graph:
    """Return a graph with a node or an edge for each table row, and its cells as attributes."""
    dataset = restore_input_columns(dataset)
    nodes = []
    for node_type, entities in dataset.nodes.items():
        keys = [(node_type, node_id) if node_type else node_id for node_id in entities.ids.to_list()]
        nodes.append(_NodeRows(keys, _list_table_columns(entities.table, [entities.id_column])))
    edges = [
        _EdgeRows(
            str(relation) if relation.name else "",
            table.sources.tolist(),
            table.targets.tolist(),
            _list_table_columns(table.table, table.endpoint_columns),
        )
        for relation, table in dataset.edges.items()
    ]
    has_direction = any(is_directed(relation, directed=dataset.roles.directed) for relation in dataset.edges)
    return _build_graph(nodes, edges, directed=has_direction)


def convert_tensor_graph(graph: TensorGraph) -> networkx.Graph:
    """Return a directed graph whose node keys are indices, with the tensors' rows as attributes."""
    node_tensors = {"x": to_dense(graph.node_features), **graph.node_data}
    nodes = _NodeRows(range(graph.num_nodes), _list_tensor_columns(node_tensors))
    edges = []
    for name, block in zip(graph.relation_names, graph.relations, strict=True):
        tensors = EdgeTensors(to_edge_index(block), *block.edge_values)
        edges.append(_list_edges(name if len(graph.relation_names) > 1 else "", tensors.edge_index, tensors))
    return _build_graph([nodes], edges, directed=True)


def convert_typed_tensors(tensors: TypedTensors) -> networkx.Graph:
    """Like `convert_tensor_graph`, with (type, index) as the node keys."""
    nodes = []
    for node_type, (num_nodes, features, node_data) in tensors.nodes.items():
        node_tensors = node_data if features is None else {"x": features, **node_data}
        nodes.append(_NodeRows([(node_type, index) for index in range(num_nodes)], _list_tensor_columns(node_tensors)))
    edges = [
        _list_edges(format_relation(relation), tensors.get_global_edge_index(relation), values)
        for relation, values in tensors.edges.items()
    ]
    return _build_graph(nodes, edges, directed=True)


def _list_edges(relation: str, edge_index: Tensor, edges: EdgeTensors) -> _EdgeRows:
    sources, targets = edge_index.tolist()
    values = {"weight": edges.weights, "features": edges.features, "time": edges.times}
    present = {name: tensor for name, tensor in values.items() if tensor is not None}
    return _EdgeRows(relation, sources, targets, _list_tensor_columns(present))


def _list_tensor_columns(tensors: Mapping[str, Tensor]) -> Columns:
    return {name: values.tolist() for name, values in tensors.items()}


def _list_table_columns(table: Table, excluded: Sequence[str | None]) -> Columns:
    return {
        name: table.python_objects[name].tolist() if name in table.python_objects else values.to_pylist()
        for name, values in table.columns.items()
        if name not in excluded
    }


def _iter_attributes(columns: Columns, row_count: int) -> Iterator[dict[str, object]]:
    for row in range(row_count):
        yield {name: values[row] for name, values in columns.items() if values[row] is not None}


def _build_graph(nodes: Sequence[_NodeRows], edges: Sequence[_EdgeRows], *, directed: bool) -> networkx.Graph:
    """Return a multigraph only if some pair of nodes has several edges."""
    pairs = [pair for rows in edges for pair in zip(rows.sources, rows.targets, strict=True)]
    if len(set(pairs if directed else map(frozenset, pairs))) < len(pairs):
        graph = networkx.MultiDiGraph() if directed else networkx.MultiGraph()
    else:
        graph = networkx.DiGraph() if directed else networkx.Graph()

    keys = [key for rows in nodes for key in rows.keys]
    for node_rows in nodes:
        graph.add_nodes_from(zip(node_rows.keys, _iter_attributes(node_rows.columns, len(node_rows.keys)), strict=True))
    for relation, sources, targets, columns in edges:
        if relation:
            columns = {"relation": [relation] * len(sources), **columns}
        rows = zip(sources, targets, _iter_attributes(columns, len(sources)), strict=True)
        graph.add_edges_from((keys[source], keys[target], attributes) for source, target, attributes in rows)
    return graph
