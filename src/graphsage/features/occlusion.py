"""Where each of the user's columns is in an encoded graph, and copies of the graph in which it is 0."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field, replace

import torch
from torch import Tensor

from graphsage.data.dataset import Relation
from graphsage.features.aggregates.columns import list_block_columns, list_edge_columns
from graphsage.features.graph_encoder import GraphEncoder, TableGraphEncoder
from graphsage.graph import SparseRows, TensorGraph


@dataclass
class InputColumn:
    """The features of one edge column.

    Attributes:
        name: The column's name, after that of its relation if it has one.
        block_features: By block index, its range in the block's edge features.
        own_features: Its range in the features of an edge whose label is predicted.
    """

    name: str
    block_features: dict[int, slice] = field(default_factory=dict)
    own_features: slice | None = None


# The score of an edge on a graph, with some of the edge's own columns zeroed.
OccludedScore = Callable[[TensorGraph, Sequence[InputColumn]], float]


def list_edge_inputs(graph_encoder: GraphEncoder, labeled_relation: Relation | None = None) -> list[InputColumn]:
    """Return the edge columns that a model of tables reads."""
    if not isinstance(graph_encoder, TableGraphEncoder):
        return []
    columns: dict[str, InputColumn] = {}
    for block_index in range(len(graph_encoder.encoders_by_block)):
        for (name, features), _ in list_block_columns(graph_encoder, block_index):
            columns.setdefault(name, InputColumn(name)).block_features[block_index] = features
    if labeled_relation is not None:
        encoders = graph_encoder.get_edge_encoder(labeled_relation).column_encoders
        for (name, features), _ in list_edge_columns(encoders, labeled_relation.name):
            columns.setdefault(name, InputColumn(name)).own_features = features
    return list(columns.values())


def zero_node_features(graph: TensorGraph, features: Iterable[slice], node_mask: Tensor) -> TensorGraph:
    """Return `graph` with zeros in the ranges `features` of the nodes in `node_mask`."""
    x = graph.node_features
    feature_mask = _make_feature_mask(x.shape[1], features)
    if isinstance(x, SparseRows):
        is_zeroed = feature_mask[x.csr.indices] & node_mask[x.csr.expand_row_indices()]
        return graph.replace(node_features=SparseRows(x.csr, x.get_values() * ~is_zeroed))
    is_zeroed = node_mask[:, None] & feature_mask
    trailing_dimensions = [1] * (x.ndim - 2)
    return graph.replace(node_features=x.masked_fill(is_zeroed.view(*x.shape[:2], *trailing_dimensions), 0))


def zero_edge_columns(graph: TensorGraph, columns: Sequence[InputColumn]) -> TensorGraph:
    """Return `graph` with zeros in `columns` of every edge."""
    relations = list(graph.relations)
    for index, block in enumerate(graph.relations):
        features = [column.block_features[index] for column in columns if index in column.block_features]
        if features and block.edge_features is not None:
            relations[index] = replace(block, edge_features=_zero_ranges(block.edge_features, features))
    return graph.replace(relations=tuple(relations))


def zero_own_columns(edge_features: Tensor, columns: Sequence[InputColumn]) -> Tensor:
    """Return the features of edges whose label is predicted, with zeros in `columns`."""
    return _zero_ranges(edge_features, [column.own_features for column in columns if column.own_features is not None])


def _zero_ranges(x: Tensor, features: Iterable[slice]) -> Tensor:
    return x.masked_fill(_make_feature_mask(x.shape[1], features), 0)


def _make_feature_mask(width: int, features: Iterable[slice]) -> Tensor:
    mask = torch.zeros(width, dtype=torch.bool)
    for feature_range in features:
        mask[feature_range] = True
    return mask
