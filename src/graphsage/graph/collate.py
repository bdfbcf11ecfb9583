"""The disjoint union of many graphs."""

from collections.abc import Sequence

import torch
from torch import Tensor

from graphsage.errors import InputError
from graphsage.graph.edge_list import EdgeListGraph
from graphsage.graph.features import to_dense
from graphsage.graph.graph import TensorGraph
from graphsage.graph.validation import TensorLike, as_tensor


def collate_graphs(graphs: Sequence[TensorGraph]) -> TensorGraph:
    """Concatenate the nodes, each relation and the labels of `graphs`. `batch` gives each node's graph."""
    if not graphs:
        raise InputError("There are no graphs to collate.")
    relation_counts = {len(graph.relation_names) for graph in graphs}
    if len(relation_counts) > 1:
        raise InputError(f"The graphs differ in their number of relations: {sorted(relation_counts)}.")
    relation_names = graphs[0].relation_names

    node_counts = torch.tensor([graph.num_nodes for graph in graphs])
    node_offsets = (node_counts.cumsum(dim=0) - node_counts).tolist()
    node_features = _concatenate_rows("node_features", [to_dense(graph.node_features) for graph in graphs])
    assert node_features is not None

    collated: TensorGraph
    if len(relation_names) == 1:
        collated = _collate_edges(graphs, node_features, node_offsets, relation_names[0])
    else:
        blocks = []
        for index, name in enumerate(relation_names):
            relation_graphs = [TensorGraph(graph.node_features, (graph.relations[index],)) for graph in graphs]
            blocks.append(_collate_edges(relation_graphs, node_features, node_offsets, name).relations[0])
        collated = TensorGraph(node_features, tuple(blocks), relation_names=relation_names)

    collated.batch = torch.repeat_interleave(node_counts)
    collated.graph_label = _concatenate_rows("graph_label", [_to_label_row(graph.graph_label) for graph in graphs])
    for name in graphs[0].node_data:
        values = _concatenate_rows(name, [graph.node_data.get(name) for graph in graphs])
        if values is not None and name != "batch":  # Any earlier assignment to graphs no longer holds.
            collated.node_data[name] = values
    return collated


def _collate_edges(
    graphs: Sequence[TensorGraph], node_features: Tensor, node_offsets: list[int], relation_name: str
) -> EdgeListGraph:
    """Concatenate the edges of graphs that have one relation."""
    edge_indices = [graph.edge_index + offset for graph, offset in zip(graphs, node_offsets, strict=True)]
    return EdgeListGraph(
        node_features,
        torch.cat(edge_indices, dim=1),
        edge_weight=_concatenate_rows("edge_weight", [graph.edge_weight for graph in graphs]),
        edge_features=_concatenate_rows("edge_features", [graph.edge_features for graph in graphs]),
        edge_time=_concatenate_rows("edge_time", [graph.edge_time for graph in graphs]),
        relation_names=[relation_name],
    )


def _concatenate_rows(name: str, tensors: list[Tensor | None]) -> Tensor | None:
    """Concatenate the field `name` of all graphs, or return None if no graph has it."""
    row_shapes = {None if tensor is None else tuple(tensor.shape[1:]) for tensor in tensors}
    if len(row_shapes) > 1:
        raise InputError(f"The graphs differ in {name}: its rows have the shapes {row_shapes}.")
    present = [tensor for tensor in tensors if tensor is not None]
    return torch.cat(present) if present else None


def _to_label_row(label: TensorLike | None) -> Tensor | None:
    """Give one graph's label a leading axis of size 1, which PyG's labels already have."""
    if label is None:
        return None
    tensor = as_tensor(label)
    return tensor if tensor.shape[:1] == (1,) else tensor[None]
