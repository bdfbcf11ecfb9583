"""Reading the edges, times and weights that sampling needs from PyG's three kinds of graph."""

import copy
from typing import NamedTuple, TypeAlias

import torch
from torch import Tensor
from torch_geometric import EdgeIndex
from torch_geometric.data import Data, FeatureStore, GraphStore, HeteroData
from torch_geometric.typing import EdgeType

from graphsage.errors import InputError
from graphsage.graph.validation import MAX_NODES, as_tensor, validate_indices
from graphsage.kernels import cpu

GraphData: TypeAlias = Data | HeteroData | tuple[FeatureStore, GraphStore]
# The only node type and the only edge type of a homogeneous graph are None.
NodeKey: TypeAlias = str | None
EdgeKey: TypeAlias = EdgeType | None

# In a homogeneous feature store, PyG takes this attribute as the time of the nodes, and any other as that of the edges.
_STORE_NODE_TIME = "time"


class TimeAttributes(NamedTuple):
    """The times of the node types or of the edge types that have any. Exactly one of the two is empty."""

    node_times: dict[NodeKey, Tensor]
    edge_times: dict[EdgeKey, Tensor]


def sort_edge_lists(data: GraphData) -> tuple[GraphData, dict[EdgeKey, Tensor]]:
    """Sort each `edge_index` stably by target. Without pyg-lib, PyG's own sort is slow and not stable.

    Returns:
        A shallow copy of `data` in which only `edge_index` is reordered, and each edge's position in `data`. Stores
        and adjacency matrices are returned as they are, since their conversion to CSC sorts them.
    """
    if not isinstance(data, Data | HeteroData):
        return data, {}
    sorted_data = copy.copy(data)
    stores = {None: sorted_data.stores[0]} if isinstance(data, Data) else dict(sorted_data.edge_items())
    permutations = {}
    for key, store in stores.items():
        if "edge_index" in store and "adj" not in store and "adj_t" not in store:
            edge_index = _to_plain_tensor(store.edge_index).cpu()
            targets = validate_indices("edge_index[1]", edge_index[1], MAX_NODES)
            permutations[key] = cpu.sort_by_key(targets, int(targets.max()) + 1 if len(targets) else 0).order
            store.edge_index = torch.stack([nodes.index_select(0, permutations[key]) for nodes in edge_index])
    return sorted_data, permutations


def read_times(data: GraphData, time_attr: str) -> TimeAttributes:
    """Return the attribute `time_attr` on the CPU, with the edges in the order of `data`.

    Raises:
        InputError: It belongs to both nodes and edges, or to neither.
    """
    node_times: dict[NodeKey, Tensor] = {}
    edge_times: dict[EdgeKey, Tensor] = {}
    for key, values in _collect_attribute(data, time_attr).items():
        if key is not None:
            is_node_time = isinstance(key, str)
        elif isinstance(data, Data):
            is_node_time = data.is_node_attr(time_attr)
            if not is_node_time and not data.is_edge_attr(time_attr):
                continue
        else:
            is_node_time = time_attr == _STORE_NODE_TIME
        (node_times if is_node_time else edge_times)[key] = values
    if node_times and edge_times:
        raise InputError(f"`time_attr={time_attr!r}` holds both node-level and edge-level information.")
    if not node_times and not edge_times:
        raise InputError(f"`time_attr={time_attr!r}` is neither a node-level or edge-level attribute.")
    return TimeAttributes(node_times, edge_times)


def read_weights(data: GraphData, weight_attr: str) -> dict[EdgeKey, Tensor]:
    """Return the attribute `weight_attr` of the edge types that have it, on the CPU and in the order of `data`."""
    attributes = _collect_attribute(data, weight_attr)
    weights = {key: values for key, values in attributes.items() if not isinstance(key, str)}
    if not weights:
        raise InputError(f"`weight_attr={weight_attr!r}` is not an attribute of any edges.")
    return weights


def _to_plain_tensor(edge_index: Tensor) -> Tensor:
    return edge_index.as_tensor() if isinstance(edge_index, EdgeIndex) else edge_index


def _collect_attribute(data: GraphData, name: str) -> dict[NodeKey | EdgeKey, Tensor]:
    if isinstance(data, Data):
        tensors = {None: data[name]} if name in data else {}
    elif isinstance(data, HeteroData):
        tensors = data.collect(name, allow_empty=True)
    else:
        feature_store, _ = data
        tensors = {}
        for attribute in map(copy.copy, feature_store.get_all_tensor_attrs()):
            if attribute.attr_name == name:
                attribute.index = None  # Selects all rows.
                tensors[attribute.group_name] = feature_store.get_tensor(attribute)
    return {key: as_tensor(values).detach().cpu() for key, values in tensors.items()}
