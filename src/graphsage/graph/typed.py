"""A user's tensors for each node type and relation, and their form in one index space."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from numbers import Integral
from typing import NamedTuple, TypeAlias, TypeVar

import torch
from torch import Tensor
from torch.nn import functional

from graphsage.errors import InputError, format_examples, quote_value
from graphsage.graph.block import Block, RelationBlocks
from graphsage.graph.convert import add_edge_times, build_block
from graphsage.graph.edge_list import validate_node_data
from graphsage.graph.features import FeaturesLike, as_features, to_dense
from graphsage.graph.validation import (
    TensorLike,
    as_optional_tensor,
    as_tensor,
    check_edge_values,
    validate_indices,
    validate_times,
)

RelationKey: TypeAlias = tuple[str, str, str]
RelationLike: TypeAlias = RelationKey | str
T = TypeVar("T")

# The entry of a typed graph's `node_data` that holds each node's type, as an index.
NODE_TYPE_FIELD = "node_type"


class NodeTensors(NamedTuple):
    """The nodes of one type. `features` is `[num_nodes, channels]`, or None."""

    num_nodes: int
    features: Tensor | None
    node_data: dict[str, Tensor]


class EdgeTensors(NamedTuple):
    """The edges of one relation. `edge_index` is `[2, num_edges]`, with indices within each endpoint's type."""

    edge_index: Tensor
    weights: Tensor | None
    features: Tensor | None
    times: Tensor | None

    @property
    def values_by_name(self) -> dict[str, Tensor]:
        """The edge values that are present, under PyG's names."""
        values = {"edge_weight": self.weights, "edge_attr": self.features, "edge_time": self.times}
        return {name: tensor for name, tensor in values.items() if tensor is not None}


@dataclass(frozen=True, eq=False)
class TypedTensors:
    """Validated tensors. Node types are sorted by name, as in a graph of tables, and relations keep their order."""

    nodes: dict[str, NodeTensors]
    edges: dict[RelationKey, EdgeTensors]

    @cached_property
    def node_ranges(self) -> dict[str, range]:
        """The indices of each type's nodes in the whole graph."""
        ranges = {}
        start = 0
        for node_type, nodes in self.nodes.items():
            ranges[node_type] = range(start, start + nodes.num_nodes)
            start += nodes.num_nodes
        return ranges

    @property
    def num_nodes(self) -> int:
        return sum(nodes.num_nodes for nodes in self.nodes.values())

    @property
    def device(self) -> torch.device:
        return next(iter(self.edges.values())).edge_index.device

    def get_global_edge_index(self, relation: RelationKey) -> Tensor:
        """Return the `[2, num_edges]` endpoints of `relation` as indices in the whole graph."""
        source_type, _, target_type = relation
        offsets = [[self.node_ranges[source_type].start], [self.node_ranges[target_type].start]]
        return self.edges[relation].edge_index + torch.tensor(offsets, device=self.device)

    def build_features(self) -> Tensor:
        """Return a block-diagonal matrix with each type's own columns. A type without features has a column of 1."""
        matrices = [
            torch.ones(nodes.num_nodes, 1, device=self.device) if nodes.features is None else nodes.features
            for nodes in self.nodes.values()
        ]
        return torch.block_diag(*(matrix if matrix.is_floating_point() else matrix.float() for matrix in matrices))

    def build_node_data(self) -> dict[str, Tensor]:
        """Return the values of all nodes by name. Those that a type lacks are False, -1 or NaN.

        A name whose rows differ in shape between types is left out.
        """
        counts = [nodes.num_nodes for nodes in self.nodes.values()]
        node_data = {NODE_TYPE_FIELD: torch.repeat_interleave(torch.tensor(counts, device=self.device))}
        for name in dict.fromkeys(name for nodes in self.nodes.values() for name in nodes.node_data):
            values_by_type = [nodes.node_data.get(name) for nodes in self.nodes.values()]
            present = [values for values in values_by_type if values is not None]
            if name not in node_data and len({values.shape[1:] for values in present}) == 1:
                pieces = [
                    _make_missing_values(present[0], count) if values is None else values
                    for values, count in zip(values_by_type, counts, strict=True)
                ]
                node_data[name] = torch.cat(pieces)
        return node_data

    def build_relations(self) -> RelationBlocks:
        """Return a block for each relation. Edge values that only some relations have are filled in for the others."""
        return tuple(self._build_block(relation) for relation in self.edges)

    def _build_block(self, relation: RelationKey) -> Block:
        edge_index = self.get_global_edge_index(relation)
        _, weights, features, times = self.edges[relation]
        edge_count = edge_index.shape[1]
        if weights is None and any(edges.weights is not None for edges in self.edges.values()):
            weights = torch.ones(edge_count, device=self.device)
        widths = [_to_matrix(edges.features).shape[1] for edges in self.edges.values() if edges.features is not None]
        if widths:
            features = torch.empty(edge_count, 0, device=self.device) if features is None else _to_matrix(features)
            features = functional.pad(features.float(), (0, max(widths) - features.shape[1]))
        if times is None and any(edges.times is not None for edges in self.edges.values()):
            times = torch.full((edge_count,), -math.inf, device=self.device)
        block = build_block(edge_index, self.num_nodes, self.num_nodes, weights, features)
        return block if times is None else add_edge_times(block, times, edge_index=edge_index)


def validate_typed_tensors(
    node_features: Mapping[str, FeaturesLike | int],
    edge_index: Mapping[RelationLike, TensorLike],
    *,
    edge_weight: Mapping[RelationLike, TensorLike],
    edge_features: Mapping[RelationLike, TensorLike],
    edge_time: Mapping[RelationLike, TensorLike],
    node_data: Mapping[str, Mapping[str, TensorLike]],
) -> TypedTensors:
    """Validate the arguments of `api.graph.Graph.from_typed_tensors`."""
    if not edge_index:
        raise InputError("A typed graph needs at least one relation in `edge_index`.")
    _check_known_keys("node_data", node_data, node_features)
    nodes = {
        name: _validate_nodes(name, node_features[name], node_data.get(name, {})) for name in sorted(node_features)
    }
    edge_indices = _parse_relation_keys(edge_index)
    weights, features, times = map(_parse_relation_keys, (edge_weight, edge_features, edge_time))
    for argument, values in (("edge_weight", weights), ("edge_features", features), ("edge_time", times)):
        _check_known_keys(argument, values, edge_indices)
    edges = {}
    for relation, endpoints in edge_indices.items():
        edges[relation] = EdgeTensors(
            as_tensor(endpoints),
            as_optional_tensor(weights.get(relation)),
            as_optional_tensor(features.get(relation)),
            as_optional_tensor(times.get(relation)),
        )
        try:
            _check_edges(relation, edges[relation], nodes)
        except InputError as error:
            raise InputError(f"The relation {quote_value(format_relation(relation))}: {error}") from None
    return TypedTensors(nodes, edges)


def parse_relation(key: object) -> RelationKey:
    """Return the source type, name and target type of a tuple or of "SOURCE:NAME:TARGET"."""
    names = [str(name).strip() for name in (key if isinstance(key, tuple) else str(key).split(":"))]
    match names:
        case [source_type, name, target_type] if all(names):
            return source_type, name, target_type
    raise InputError(f"A relation is named as TYPE:RELATION:TYPE, such as user:rated:film, not {quote_value(key)}.")


def format_relation(relation: RelationKey) -> str:
    return ":".join(relation)


def _parse_relation_keys(values: Mapping[RelationLike, T]) -> dict[RelationKey, T]:
    return {parse_relation(key): value for key, value in values.items()}


def _check_known_keys(argument: str, values: Mapping[T, object], known: Mapping[T, object]) -> None:
    for key in values:
        if key not in known:
            raise InputError(f"`{argument}` names {quote_value(key)}, but the graph has {format_examples(known)}.")


def _validate_nodes(node_type: str, features: FeaturesLike | int, node_data: Mapping[str, TensorLike]) -> NodeTensors:
    if isinstance(features, Integral):
        if int(features) < 0:
            raise InputError(f"The number of nodes of {quote_value(node_type)} cannot be {features}.")
        return NodeTensors(int(features), None, validate_node_data(node_data, int(features)))
    matrix = to_dense(as_features(features))
    if matrix.ndim != 2:
        raise InputError(
            f"The features of {quote_value(node_type)} must have shape [nodes, channels], not {list(matrix.shape)}."
        )
    return NodeTensors(len(matrix), matrix, validate_node_data(node_data, len(matrix)))


def _check_edges(relation: RelationKey, edges: EdgeTensors, nodes: Mapping[str, NodeTensors]) -> None:
    edge_index = edges.edge_index
    if edge_index.layout != torch.strided or edge_index.ndim != 2 or len(edge_index) != 2:
        raise InputError(f"`edge_index` must be dense with shape [2, edges], not {list(edge_index.shape)}.")
    for side, node_type in enumerate((relation[0], relation[-1])):
        if node_type not in nodes:
            raise InputError(f"`node_features` has no type {quote_value(node_type)}. Give its features or its size.")
        validate_indices(f"edge_index[{side}]", edge_index[side], nodes[node_type].num_nodes)
    check_edge_values(edge_index.shape[1], edges.weights, edges.features)
    if edges.times is not None:
        validate_times("edge_time", edges.times, edge_index.shape[1])


def _to_matrix(values: Tensor) -> Tensor:
    return values[:, None] if values.ndim == 1 else values.flatten(1)


def _make_missing_values(template: Tensor, row_count: int) -> Tensor:
    shape = (row_count, *template.shape[1:])
    if template.is_floating_point():
        return template.new_full(shape, math.nan)
    return template.new_full(shape, -1) if template.dtype.is_signed else template.new_zeros(shape)
