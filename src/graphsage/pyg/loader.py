"""PyG's neighbor loaders, with our sampler and a faster copy of the node features."""

import copy
from collections.abc import Callable
from typing import Any, TypeAlias

import torch
import torch_geometric.loader as pyg_loader
from torch import Tensor
from torch.utils.data import get_worker_info
from torch_geometric.data import Data, HeteroData
from torch_geometric.sampler import BaseSampler, HeteroSamplerOutput, NegativeSampling, SamplerOutput
from torch_geometric.sampler.base import SubgraphType
from torch_geometric.typing import InputEdges, InputNodes

from graphsage.graph.edge_set import build_one_hot_csr
from graphsage.graph.validation import validate_indices
from graphsage.nn.linear_operator import SparseOperator, apply_and_concat
from graphsage.pyg.attributes import GraphData, NodeKey
from graphsage.pyg.sampler import Fanouts, NeighborSampler

Subgraph: TypeAlias = Data | HeteroData
Sample: TypeAlias = SamplerOutput | HeteroSamplerOutput


class _FeatureGatherMixin:
    """Copies the rows of `x` with prefetching, into recycled memory. PyG's copy takes as long as its sampling."""

    data: GraphData
    transform: Callable[[Subgraph], Any] | None
    transform_sampler_output: Callable[[Sample], Sample] | None

    def filter_fn(self, out: Sample) -> Subgraph:
        """Join the sampled nodes and edges `out` with their attributes."""
        filter_with_pyg = super().filter_fn.__func__  # type: ignore[misc]
        # A worker process must write to shared memory, as PyG does.
        features = {} if get_worker_info() is not None else _find_feature_matrices(self.data)
        if not features:
            return filter_with_pyg(self, out)
        if self.transform_sampler_output:
            out = self.transform_sampler_output(out)

        # PyG joins all other attributes, through a copy of the loader in which `x` has no columns.
        loader = copy.copy(self)
        loader.data = copy.copy(self.data)
        loader.transform = None
        loader.transform_sampler_output = None
        for key, x in features.items():
            _get_node_store(loader.data, key).x = x[:, :0]
        subgraph = filter_with_pyg(loader, out)
        for key, x in features.items():
            _get_node_store(subgraph, key).x = _gather_rows(x, out.node if key is None else out.node[key])
        return subgraph if self.transform is None else self.transform(subgraph)


class NeighborLoader(_FeatureGatherMixin, pyg_loader.NeighborLoader):
    """`torch_geometric.loader.NeighborLoader`, with its arguments, defaults and batches. See PyG's documentation.

    It needs neither pyg-lib nor torch-sparse, unless `neighbor_sampler` does.
    """

    def __init__(
        self,
        data: GraphData,
        num_neighbors: Fanouts,
        input_nodes: InputNodes = None,
        input_time: Tensor | None = None,
        replace: bool = False,
        subgraph_type: SubgraphType | str = "directional",
        disjoint: bool = False,
        temporal_strategy: str = "uniform",
        time_attr: str | None = None,
        weight_attr: str | None = None,
        transform: Callable[[Subgraph], Any] | None = None,
        transform_sampler_output: Callable[[Sample], Sample] | None = None,
        is_sorted: bool = False,
        filter_per_worker: bool | None = None,
        neighbor_sampler: BaseSampler | None = None,
        directed: bool = True,
        **kwargs: Any,
    ) -> None:
        if neighbor_sampler is None:
            neighbor_sampler = NeighborSampler(
                data,
                num_neighbors,
                subgraph_type=subgraph_type,
                replace=replace,
                disjoint=disjoint,
                temporal_strategy=temporal_strategy,
                time_attr=time_attr,
                weight_attr=weight_attr,
                is_sorted=is_sorted,
                share_memory=kwargs.get("num_workers", 0) > 0,
                directed=directed,
            )
        super().__init__(
            data,
            num_neighbors,
            input_nodes=input_nodes,
            input_time=input_time,
            time_attr=time_attr,
            transform=transform,
            transform_sampler_output=transform_sampler_output,
            filter_per_worker=filter_per_worker,
            neighbor_sampler=neighbor_sampler,
            **kwargs,
        )


class LinkNeighborLoader(_FeatureGatherMixin, pyg_loader.LinkNeighborLoader):
    """`torch_geometric.loader.LinkNeighborLoader`, with its arguments, defaults and batches. See PyG's documentation.

    It needs neither pyg-lib nor torch-sparse, unless `neighbor_sampler` does. As in PyG, the edges of
    `edge_label_index` stay in the sampled graph.
    """

    def __init__(
        self,
        data: GraphData,
        num_neighbors: Fanouts,
        edge_label_index: InputEdges = None,
        edge_label: Tensor | None = None,
        edge_label_time: Tensor | None = None,
        replace: bool = False,
        subgraph_type: SubgraphType | str = "directional",
        disjoint: bool = False,
        temporal_strategy: str = "uniform",
        neg_sampling: NegativeSampling | None = None,
        neg_sampling_ratio: int | float | None = None,
        time_attr: str | None = None,
        weight_attr: str | None = None,
        transform: Callable[[Subgraph], Any] | None = None,
        transform_sampler_output: Callable[[Sample], Sample] | None = None,
        is_sorted: bool = False,
        filter_per_worker: bool | None = None,
        neighbor_sampler: BaseSampler | None = None,
        directed: bool = True,
        **kwargs: Any,
    ) -> None:
        if neighbor_sampler is None:
            neighbor_sampler = NeighborSampler(
                data,
                num_neighbors,
                subgraph_type=subgraph_type,
                replace=replace,
                disjoint=disjoint,
                temporal_strategy=temporal_strategy,
                # Without `edge_label_time`, the base class raises its own error for `time_attr`.
                time_attr=None if edge_label_time is None else time_attr,
                weight_attr=weight_attr,
                is_sorted=is_sorted,
                share_memory=kwargs.get("num_workers", 0) > 0,
                directed=directed,
            )
        super().__init__(
            data,
            num_neighbors,
            edge_label_index=edge_label_index,
            edge_label=edge_label,
            edge_label_time=edge_label_time,
            neg_sampling=neg_sampling,
            neg_sampling_ratio=neg_sampling_ratio,
            time_attr=time_attr,
            transform=transform,
            transform_sampler_output=transform_sampler_output,
            filter_per_worker=filter_per_worker,
            neighbor_sampler=neighbor_sampler,
            **kwargs,
        )


def _get_node_store(data: Subgraph, key: NodeKey) -> Any:
    return data if key is None else data[key]


def _find_feature_matrices(data: Any) -> dict[NodeKey, Tensor]:
    """Return each `x` that is a constant float32 matrix on the CPU. A subclass may index its attributes otherwise."""
    if type(data) is Data:
        stores = {None: data.stores[0]}
    elif type(data) is HeteroData:
        stores = dict(data.node_items())
    else:
        return {}
    return {
        key: store["x"] for key, store in stores.items() if _is_plain_matrix(store.get("x")) and store.is_node_attr("x")
    }


def _is_plain_matrix(x: object) -> bool:
    if type(x) is not Tensor or x.layout != torch.strided or x.ndim != 2:
        return False
    return x.is_cpu and x.dtype == torch.float32 and x.numel() > 0 and x.is_contiguous() and not x.requires_grad


def _gather_rows(x: Tensor, nodes: Tensor) -> Tensor:
    selection = build_one_hot_csr(validate_indices("The sampled node", nodes.cpu(), len(x)), len(x))
    with torch.no_grad():
        return apply_and_concat([SparseOperator(selection)], x, x.dtype)
