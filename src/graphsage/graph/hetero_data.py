"""Conversion between typed tensors and PyG's `HeteroData`. Tensors are shared."""

from __future__ import annotations

from typing import TYPE_CHECKING

from torch import Tensor

from graphsage.errors import InputError, quote_value
from graphsage.graph.typed import RelationLike, TypedTensors, format_relation, validate_typed_tensors

if TYPE_CHECKING:
    from torch_geometric.data import HeteroData


def read_hetero_data(data: HeteroData) -> TypedTensors:
    """Read `x` and the other tensors of each node type, and the edges and edge values of each edge type."""
    node_features: dict[str, Tensor | int] = {}
    node_data = {}
    for node_type, store in data.node_items():
        num_nodes = store.num_nodes
        if num_nodes is None:
            raise InputError(f"The node type {quote_value(node_type)} has neither `x` nor `num_nodes`.")
        node_features[node_type] = store.get("x", num_nodes)
        node_data[node_type] = {
            name: values
            for name, values in store.items()
            if name != "x" and isinstance(values, Tensor) and values.shape[:1] == (num_nodes,)
        }
    for relation, store in data.edge_items():
        if "edge_index" not in store:
            raise InputError(f"The edge type {quote_value(format_relation(relation))} has no `edge_index`.")

    def collect_edge_values(name: str) -> dict[RelationLike, Tensor]:
        return {relation: store[name] for relation, store in data.edge_items() if name in store}

    return validate_typed_tensors(
        node_features,
        collect_edge_values("edge_index"),
        edge_weight=collect_edge_values("edge_weight"),
        edge_features=collect_edge_values("edge_attr"),
        edge_time=collect_edge_values("time") | collect_edge_values("edge_time"),
        node_data=node_data,
    )


def build_hetero_data(tensors: TypedTensors) -> HeteroData:
    """Return the `HeteroData` that `read_hetero_data` reads as `tensors`."""
    from torch_geometric.data import HeteroData

    data = HeteroData()
    for node_type, nodes in tensors.nodes.items():
        size_attribute = {"num_nodes": nodes.num_nodes} if nodes.features is None else {"x": nodes.features}
        data[node_type].update(size_attribute | nodes.node_data)
    for relation, edges in tensors.edges.items():
        data[relation].update({"edge_index": edges.edge_index} | edges.values_by_name)
    return data
