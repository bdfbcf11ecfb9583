"""The inputs of an exported model: their names, and their values for a graph."""

from typing import NamedTuple

import numpy as np
import torch

from graphsage.graph import TensorGraph
from graphsage.graph.features import to_dense

FEATURES_INPUT = "x"
EMBEDDING_INDICES_INPUT = "slot"


class RelationInputNames(NamedTuple):
    """The names of one relation's inputs, and of the symbolic dimension that counts its edges."""

    edge_index: str
    edge_weight: str
    edge_features: str
    edge_dimension: str


def get_relation_input_names(relation_index: int) -> RelationInputNames:
    """Return the input names of a relation. Those of all but the first end in its index."""
    suffix = f"_{relation_index}" if relation_index > 0 else ""
    return RelationInputNames(f"edge_index{suffix}", f"edge_weight{suffix}", f"edge_features{suffix}", f"edges{suffix}")


def build_onnx_inputs(graph: TensorGraph) -> dict[str, np.ndarray]:
    """Return the arrays that an exported model reads, by input name, from a graph that the model has encoded."""
    tensors = {FEATURES_INPUT: to_dense(graph.node_features), EMBEDDING_INDICES_INPUT: graph.embedding_indices}
    for relation_index, block in enumerate(graph.relations):
        names = get_relation_input_names(relation_index)
        tensors[names.edge_index] = torch.stack([block.csr.indices, block.csr.expand_row_indices()])
        tensors[names.edge_weight] = block.weights
        tensors[names.edge_features] = block.edge_features
    return {name: tensor.numpy() for name, tensor in tensors.items() if tensor is not None}
