"""PyG's `NeighborSampler`, with our kernels in place of pyg-lib and torch-sparse."""

import warnings
from collections.abc import Mapping
from typing import Any, NamedTuple, TypeAlias

import torch
import torch_geometric.sampler as pyg_sampler
from torch import Tensor
from torch_geometric.sampler import HeteroSamplerOutput, SamplerOutput
from torch_geometric.sampler.base import NumNeighbors, SubgraphType
from torch_geometric.typing import EdgeType

from graphsage.errors import InputError
from graphsage.graph.validation import validate_csr, validate_indices
from graphsage.pyg.attributes import (
    EdgeKey,
    GraphData,
    NodeKey,
    TimeAttributes,
    read_times,
    read_weights,
    sort_edge_lists,
)
from graphsage.pyg.relation import SamplingOptions, SamplingRelation
from graphsage.pyg.subgraph import SampledEdges, SampledNodes, create_seed_nodes, induce_edges, sample_hops

Fanouts: TypeAlias = list[int] | dict[EdgeType, list[int]] | NumNeighbors

_TEMPORAL_STRATEGIES = ("uniform", "last")


class _SortedEdges(NamedTuple):
    """One edge type, as the base class has sorted it by target."""

    source_key: NodeKey
    target_key: NodeKey
    indptr: Tensor
    sources: Tensor
    permutation: Tensor | None  # Each edge's position in the user's graph. None: it is unchanged.

    def sort_values(self, values: Tensor, option: str) -> Tensor:
        """Put the user's edge values in this order."""
        if values.shape != self.sources.shape:
            raise InputError(f"`{option}` has shape {list(values.shape)}, but there are {len(self.sources)} edges.")
        return values if self.permutation is None else values.index_select(0, self.permutation.cpu())


class NeighborSampler(pyg_sampler.NeighborSampler):
    """`torch_geometric.sampler.NeighborSampler`, for its `NodeLoader`, `LinkLoader` and Lightning data modules.

    It samples from the distribution of pyg-lib, and lists nodes and edges in the same order. The random numbers
    differ, and come from PyTorch's global generator.

    Args:
        data: A `Data`, a `HeteroData`, or a (`FeatureStore`, `GraphStore`) pair.
        num_neighbors: The fan-out of each hop, or such a list for each edge type. -1 takes all neighbors.
        subgraph_type: "directional", "bidirectional" or "induced".
        replace: Sample with replacement.
        disjoint: Give each seed its own subgraph. `time_attr` implies it.
        temporal_strategy: "uniform", or "last" for the newest neighbors.
        time_attr: The time of the nodes or edges. A seed sees those that are not later than its own time.
        weight_attr: The edge attribute in proportion to which neighbors are sampled.
        is_sorted: The edges are already sorted by target.
        share_memory: Prepare the sampler for worker processes.
        directed: Deprecated in PyG. False means `subgraph_type="induced"`.

    Raises:
        InputError: An attribute is missing or invalid, or the options conflict.
    """

    perm: Any  # The base class's permutation of the edges: a tensor or None, or one for each edge type.

    def __init__(
        self,
        data: GraphData,
        num_neighbors: Fanouts,
        subgraph_type: SubgraphType | str = "directional",
        replace: bool = False,
        disjoint: bool = False,
        temporal_strategy: str = "uniform",
        time_attr: str | None = None,
        weight_attr: str | None = None,
        is_sorted: bool = False,
        share_memory: bool = False,
        directed: bool = True,
    ) -> None:
        if temporal_strategy not in _TEMPORAL_STRATEGIES:
            raise InputError(f"`temporal_strategy` must be 'uniform' or 'last', not {temporal_strategy!r}.")
        sorted_data, permutations = (data, {}) if is_sorted else sort_edge_lists(data)
        # The base class would refuse edge times and weights without pyg-lib, so it is given neither.
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", message=".*without a 'pyg-lib' installation")
            super().__init__(
                sorted_data,
                num_neighbors,
                subgraph_type=subgraph_type,
                replace=replace,
                disjoint=disjoint,
                temporal_strategy=temporal_strategy,
                is_sorted=True,
                share_memory=share_memory,
                directed=directed,
            )
        self.perm = {**self.perm, **permutations} if self.is_hetero else permutations.get(None, self.perm)
        self._times = TimeAttributes({}, {}) if time_attr is None else read_times(data, time_attr)
        # The base class reads these to decide on `disjoint`, and to sample negatives that already exist.
        self.node_time = (self._times.node_times or None) if self.is_hetero else self._times.node_times.get(None)
        self.edge_time = (self._times.edge_times or None) if self.is_hetero else self._times.edge_times.get(None)
        if self.disjoint and self.subgraph_type == SubgraphType.induced:
            raise InputError("`disjoint` and `time_attr` are not supported with `subgraph_type='induced'`.")

        edges_by_key = self._get_sorted_edges()
        weights = {} if weight_attr is None else read_weights(data, weight_attr)
        self._index_dtype = next((edges.indptr.dtype for edges in edges_by_key.values()), torch.int64)
        self._node_counts = _count_nodes(self.num_nodes if self.is_hetero else {None: self.num_nodes}, edges_by_key)
        self._type_indices = {key: index for index, key in enumerate(self._node_counts)}
        self._relations = {
            key: self._build_relation(edges, self._times.edge_times.get(key), weights.get(key))
            for key, edges in edges_by_key.items()
        }
        if share_memory:
            self._load_kernels()

    def _get_sorted_edges(self) -> dict[EdgeKey, _SortedEdges]:
        if not self.is_hetero:
            return {None: _SortedEdges(None, None, self.colptr, self.row, self.perm)}
        return {
            key: _SortedEdges(key[0], key[-1], self.colptr_dict[name], self.row_dict[name], self.perm.get(key))
            for key, name in self.to_rel_type.items()
        }

    def _build_relation(self, edges: _SortedEdges, times: Tensor | None, weights: Tensor | None) -> SamplingRelation:
        indptr = edges.indptr.cpu()
        missing_row_count = self._node_counts[edges.target_key] + 1 - len(indptr)
        indptr = torch.cat([indptr, indptr[-1:].expand(missing_row_count)])
        csr = validate_csr(indptr, edges.sources.cpu(), self._node_counts[edges.source_key])
        relation = SamplingRelation(self._type_indices[edges.source_key], self._type_indices[edges.target_key], csr)
        if weights is not None:
            relation = relation.with_weights(edges.sort_values(weights, "weight_attr"))
        if times is not None:
            return relation.with_times(edges.sort_values(times, "time_attr"))
        source_times = self._times.node_times.get(edges.source_key)
        return relation if source_times is None else relation.with_times(source_times[csr.indices])

    def _load_kernels(self) -> None:
        """Sample one node of each type, so that forked workers do not load the kernels again in every epoch."""
        seeds = {key: torch.arange(min(count, 1)) for key, count in self._node_counts.items()}
        with torch.random.fork_rng(devices=[]):
            self._sample_subgraph(seeds, seeds)

    def _sample(
        self, seed: Tensor | dict[str, Tensor], seed_time: Tensor | dict[str, Tensor] | None = None
    ) -> SamplerOutput | HeteroSamplerOutput:
        """Replace the one method of the base class that calls the compiled add-ons."""
        seed_times = None if seed_time is None else _index_by_node_key(seed_time)
        nodes, edges = self._sample_subgraph(_index_by_node_key(seed), seed_times)
        dtype = self._index_dtype
        endpoints = {key: sampled.build_tensors(dtype) for key, sampled in edges.items()}
        fields: dict[str, Mapping[NodeKey | EdgeKey, object]] = {
            "node": {key: sampled.nodes.to(dtype) for key, sampled in nodes.items()},
            "row": {key: sources for key, (sources, _, _) in endpoints.items()},
            "col": {key: targets for key, (_, targets, _) in endpoints.items()},
            "edge": {key: edge_ids for key, (_, _, edge_ids) in endpoints.items()},
        }
        if self.disjoint:
            fields["batch"] = {key: each.trees.to(dtype) for key, each in nodes.items() if each.trees is not None}
        if self.subgraph_type != SubgraphType.induced:
            fields["num_sampled_nodes"] = {key: sampled.counts_per_hop for key, sampled in nodes.items()}
            fields["num_sampled_edges"] = {key: sampled.counts_per_hop for key, sampled in edges.items()}
        if self.is_hetero:
            return HeteroSamplerOutput(**fields)
        return SamplerOutput(**{name: values[None] for name, values in fields.items()})

    def _sample_subgraph(
        self, seeds: Mapping[NodeKey, Tensor], seed_times: Mapping[NodeKey, Tensor] | None
    ) -> tuple[dict[NodeKey, SampledNodes], dict[EdgeKey, SampledEdges]]:
        validated_seeds = {
            self._type_indices[key]: validate_indices("The input", nodes, self._node_counts[key])
            for key, nodes in seeds.items()
        }
        nodes = create_seed_nodes(list(self._node_counts.values()), validated_seeds, disjoint=self.disjoint)
        relations = list(self._relations.values())
        edges = sample_hops(
            relations,
            nodes,
            self._get_fanouts_by_hop(),
            options=SamplingOptions(self.replace, prefers_recent=self.temporal_strategy == "last"),
            seed_times=self._get_tree_times(seeds, seed_times) if self.is_temporal else None,
        )
        if self.subgraph_type == SubgraphType.induced:
            edges = [induce_edges(relation, nodes) for relation in relations]
        return dict(zip(self._node_counts, nodes, strict=True)), dict(zip(self._relations, edges, strict=True))

    def _get_fanouts_by_hop(self) -> list[tuple[int, ...]]:
        if not self.is_hetero:
            return [(int(fanout),) for fanout in self.num_neighbors.get_values()]
        fanouts = self.num_neighbors.get_values(self.edge_types)
        return list(zip(*(map(int, fanouts[key]) for key in self._relations), strict=True))

    def _get_tree_times(self, seeds: Mapping[NodeKey, Tensor], seed_times: Mapping[NodeKey, Tensor] | None) -> Tensor:
        """Return the time of every seed, in the order of `seeds`. It defaults to the time of the seed's node."""
        if seed_times is not None:
            return torch.cat([seed_times[key] for key in seeds])
        if any(key not in self._times.node_times for key in seeds):
            raise InputError("The input nodes have no `time_attr` of their own, so `input_time` is required.")
        return torch.cat([self._times.node_times[key][nodes] for key, nodes in seeds.items()])


def _index_by_node_key(values: Tensor | dict[str, Tensor]) -> dict[NodeKey, Tensor]:
    return {None: values} if isinstance(values, Tensor) else dict(values.items())


def _count_nodes(
    declared_counts: Mapping[NodeKey, int | None], edges_by_key: Mapping[EdgeKey, _SortedEdges]
) -> dict[NodeKey, int]:
    """Return the number of nodes of each type. For a type whose number PyG does not know, the edges determine it."""
    counts = {key: count or 0 for key, count in declared_counts.items()}
    for edges in edges_by_key.values():
        counts[edges.target_key] = max(counts.get(edges.target_key, 0), len(edges.indptr) - 1)
        if declared_counts.get(edges.source_key) is None:
            source_count = int(edges.sources.max()) + 1 if len(edges.sources) else 0
            counts[edges.source_key] = max(counts.get(edges.source_key, 0), source_count)
    return counts
