"""A tensor graph that is built from a user's arrays, and validates them."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple, TypeAlias, TypeGuard

import torch
from torch import Tensor

from graphsage.errors import InputError
from graphsage.graph.block import Block, RelationBlocks, select_rows
from graphsage.graph.convert import add_edge_times, build_block
from graphsage.graph.features import FeaturesLike, ScipyMatrix, as_features, convert_scipy_matrix, is_scipy_matrix
from graphsage.graph.graph import DEFAULT_RELATION_NAME, TensorGraph
from graphsage.graph.validation import TensorLike, as_optional_tensor, as_tensor, check_edge_values

EdgesLike: TypeAlias = TensorLike | ScipyMatrix | RelationBlocks


class EdgeList(NamedTuple):
    """The user's own tensors. `edge_index` is `[2, num_edges]`, or a torch sparse matrix."""

    edge_index: Tensor
    weights: Tensor | None
    features: Tensor | None

    def to_block(self, num_nodes: int) -> Block:
        return build_block(self.edge_index, num_nodes, num_nodes, self.weights, self.features)


class EdgeListGraph(TensorGraph):
    """A graph that keeps the edge tensors that it was given, and derives its relation from them on each use.

    `edge_index` and the edge values therefore keep the user's order, edits in place take effect, and gradients reach
    trainable weights in every step. `api.graph.Graph` documents the arguments.

    Attributes:
        edge_list: The given tensors. None if the edges were given as blocks or a SciPy matrix, or have times.
    """

    def __init__(
        self,
        node_features: FeaturesLike,
        edge_index: EdgesLike,
        graph_label: TensorLike | None = None,
        *,
        edge_weight: TensorLike | None = None,
        edge_features: TensorLike | None = None,
        edge_time: TensorLike | None = None,
        node_data: Mapping[str, TensorLike] | None = None,
        relation_names: Sequence[str] | None = None,
    ) -> None:
        features = as_features(node_features)
        if len(features.shape) < 2:
            raise InputError(f"node_features needs a row for each node, but has shape {list(features.shape)}.")
        num_nodes = features.shape[0]
        node_tensors = validate_node_data(node_data or {}, num_nodes)

        relations, edge_list = _convert_edges(edge_index, num_nodes, edge_weight, edge_features)
        if edge_time is not None:
            if len(relations) > 1:
                raise InputError("`edge_time` is for one relation. Give each relation's graph its own times.")
            given_edge_index = None if edge_list is None else edge_list.edge_index
            relations = (add_edge_times(relations[0], edge_time, edge_index=given_edge_index),)
            edge_list = None
        if edge_list is not None:
            # The block was built only to validate the edges now. Keeping it would keep a copy of their values.
            relations = ()
            relation_names = relation_names or [DEFAULT_RELATION_NAME]

        super().__init__(
            features,
            relations,
            relation_names=relation_names,
            graph_label=graph_label,
            node_data=node_tensors,
        )
        self.edge_list = edge_list

    @property
    def relations(self) -> RelationBlocks:
        """One `[num_nodes, num_nodes]` block for each relation. Each direction or edge type is a relation."""
        if self.edge_list is None:
            return super().relations
        return (self.edge_list.to_block(self.num_nodes),)

    @property
    def edge_index(self) -> Tensor:
        """`[2, num_edges]`, the sources and targets of all relations: as given, or else sorted by target in each."""
        edge_list = self._get_dense_edge_list()
        return super().edge_index if edge_list is None else edge_list.edge_index

    @property
    def edge_weight(self) -> Tensor | None:
        """`[num_edges]` in the order of `edge_index`, with 1 for a relation without weights. None if none has any."""
        edge_list = self._get_dense_edge_list()
        return super().edge_weight if edge_list is None else edge_list.weights

    @property
    def edge_features(self) -> Tensor | None:
        """`[num_edges, ...]` in the order of `edge_index`, or None."""
        edge_list = self._get_dense_edge_list()
        return super().edge_features if edge_list is None else edge_list.features

    def _get_dense_edge_list(self) -> EdgeList | None:
        if self.edge_list is not None and self.edge_list.edge_index.layout == torch.strided:
            return self.edge_list
        return None


def validate_node_data(node_data: Mapping[str, TensorLike], num_nodes: int) -> dict[str, Tensor]:
    """Convert the values to tensors, or raise unless each has a row for each node."""
    tensors = {name: as_tensor(values) for name, values in node_data.items()}
    for name, values in tensors.items():
        if values.shape[:1] != (num_nodes,):
            raise InputError(f"{name!r} has shape {list(values.shape)}, but there are {num_nodes} nodes.")
    return tensors


def _is_relation_blocks(value: object) -> TypeGuard[RelationBlocks]:
    return isinstance(value, tuple) and len(value) > 0 and isinstance(value[0], Block)


def _convert_edges(
    edges: Any, num_nodes: int, weights: TensorLike | None, features: TensorLike | None
) -> tuple[RelationBlocks, EdgeList | None]:
    """Return the validated relations, and the edge list if the edges were given as a tensor or an array."""
    if _is_relation_blocks(edges):
        return edges, None
    if is_scipy_matrix(edges):
        if edges.shape != (num_nodes, num_nodes):
            raise InputError(f"The adjacency matrix has shape {list(edges.shape)}, but there are {num_nodes} nodes.")
        if weights is not None or features is not None:
            raise InputError("A SciPy matrix's values are its weights. For other edge values, use Graph.from_csr.")
        matrix = convert_scipy_matrix(edges)
        check_edge_values(matrix.csr.nnz, matrix.values, None)
        return (Block(matrix.csr, matrix.values),), None
    edge_list = EdgeList(as_tensor(edges), as_optional_tensor(weights), as_optional_tensor(features))
    return (edge_list.to_block(num_nodes),), edge_list


def split_by_edge_type(
    edge_index: Tensor,
    edge_type: Tensor,
    num_nodes: int,
    weights: Tensor | None,
    features: Tensor | None,
    times: Tensor | None,
) -> RelationBlocks:
    """Return one block for each value of `edge_type` `[num_edges]`, from 0 to its maximum."""
    if edge_index.layout != torch.strided or edge_type.shape != edge_index.shape[1:] or edge_type.min() < 0:
        raise InputError("edge_type needs a non-negative integer for each column of a dense edge_index.")
    blocks: list[Block] = []
    for type_index in range(int(edge_type.max()) + 1):
        edges = (edge_type == type_index).nonzero()[:, 0]
        graph = EdgeListGraph(
            torch.empty(num_nodes, 0, device=edge_index.device),
            edge_index[:, edges],
            edge_weight=select_rows(weights, edges),
            edge_features=select_rows(features, edges),
            edge_time=select_rows(times, edges),
        )
        blocks += graph.relations
    return tuple(blocks)
