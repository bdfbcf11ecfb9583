"""The multi-hop subgraph of some seeds, with nodes and edges in the order in which pyg-lib lists them."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

import torch
from torch import Tensor

from graphsage.graph.block import concatenate_tensors
from graphsage.graph.subgraph import get_relabel_workspace
from graphsage.kernels import cpu
from graphsage.pyg.relation import SamplingOptions, SamplingRelation


class SampledNodes:
    """The nodes of one type, in the order in which they were first reached.

    Attributes:
        nodes: `[count]` int32 indices among the nodes of the type.
        trees: `[count]` int32, the seed from which each node was reached. None if the seeds share their nodes.
        counts_per_hop: The number of seeds, and then the number of new nodes in each completed hop.
    """

    def __init__(self, seeds: Tensor, trees: Tensor | None, *, num_nodes: int, num_trees: int) -> None:
        self.nodes = seeds
        self.trees = trees
        self.counts_per_hop = [len(seeds)]
        self._num_nodes = num_nodes
        self._num_trees = num_trees

    @property
    def frontier(self) -> slice:
        """The nodes that were first reached in the last completed hop."""
        stop = sum(self.counts_per_hop)
        return slice(stop - self.counts_per_hop[-1], stop)

    def complete_hop(self) -> None:
        self.counts_per_hop.append(len(self.nodes) - sum(self.counts_per_hop))

    def relabel_nodes(self, candidates: Tensor) -> tuple[Tensor, Tensor]:
        """Return `nodes` followed by the other `candidates`, and each candidate's index in that list."""
        return cpu.relabel_nodes(self.nodes, candidates, get_relabel_workspace(self._num_nodes, candidates.device))

    def insert_nodes(self, candidates: Tensor, candidate_trees: Tensor | None) -> Tensor:
        """Append the `candidates` that are new to their tree, and return the index in `nodes` of each candidate."""
        if self.trees is None or candidate_trees is None:
            self.nodes, local_indices = self.relabel_nodes(candidates)
            return local_indices
        previous_count = len(self.nodes)
        nodes = torch.cat([self.nodes, candidates])
        trees = torch.cat([self.trees, candidate_trees])
        workspace = get_relabel_workspace(self._num_nodes, nodes.device)
        first_positions, local_indices = cpu.relabel_grouped_nodes(nodes, trees, self._num_trees, workspace)
        self.nodes = nodes.index_select(0, first_positions)
        self.trees = trees.index_select(0, first_positions)
        return local_indices[previous_count:]


@dataclass
class SampledEdges:
    """The edges of one relation, with a tensor for each hop that has any. Endpoints index `SampledNodes.nodes`."""

    sources: list[Tensor] = field(default_factory=list)
    targets: list[Tensor] = field(default_factory=list)
    edge_ids: list[Tensor] = field(default_factory=list)
    counts_per_hop: list[int] = field(default_factory=list)

    def append_hop(self, sources: Tensor, targets: Tensor, edge_ids: Tensor) -> None:
        self.sources.append(sources)
        self.targets.append(targets)
        self.edge_ids.append(edge_ids)
        self.counts_per_hop.append(len(edge_ids))

    def build_tensors(self, dtype: torch.dtype) -> tuple[Tensor, Tensor, Tensor]:
        """Return the sources, targets and edge ids of all hops."""

        def concatenate_hops(hops: list[Tensor]) -> Tensor:
            return concatenate_tensors(hops).to(dtype) if hops else torch.empty(0, dtype=dtype)

        return concatenate_hops(self.sources), concatenate_hops(self.targets), concatenate_hops(self.edge_ids)


def create_seed_nodes(node_counts: Sequence[int], seeds: Mapping[int, Tensor], *, disjoint: bool) -> list[SampledNodes]:
    """Return the nodes of each type before the first hop.

    Args:
        node_counts: The number of nodes of each type in the graph.
        seeds: Validated int32 seeds by node type.
        disjoint: Give each seed its own tree. Trees are numbered in the order of `seeds`.
    """
    seed_counts = [len(nodes) for nodes in seeds.values()]
    num_trees = sum(seed_counts)
    trees = dict(zip(seeds, torch.arange(num_trees, dtype=torch.int32).split(seed_counts), strict=True))
    no_nodes = torch.empty(0, dtype=torch.int32)
    return [
        SampledNodes(
            seeds.get(node_type, no_nodes),
            trees.get(node_type, no_nodes) if disjoint else None,
            num_nodes=num_nodes,
            num_trees=num_trees,
        )
        for node_type, num_nodes in enumerate(node_counts)
    ]


def sample_hops(
    relations: Sequence[SamplingRelation],
    nodes_by_type: Sequence[SampledNodes],
    fanouts_by_hop: Sequence[Sequence[int]],
    *,
    options: SamplingOptions,
    seed_times: Tensor | None,
) -> list[SampledEdges]:
    """Sample the neighbors of each node once, at the hop where it is first reached.

    Args:
        relations: The edges of the graph.
        nodes_by_type: The result of `create_seed_nodes`, to which the sampled nodes are appended.
        fanouts_by_hop: For each hop, the fan-out of each relation.
        options: How neighbors are drawn.
        seed_times: The latest visible time in each tree, or None without times.

    Returns:
        The sampled edges of each relation.
    """
    edges_by_relation = [SampledEdges() for _ in relations]
    for fanouts in fanouts_by_hop:
        for relation, fanout, edges in zip(relations, fanouts, edges_by_relation, strict=True):
            targets = nodes_by_type[relation.target_type]
            frontier = targets.frontier
            if fanout == 0 or frontier.start == frontier.stop:
                edges.counts_per_hop.append(0)
                continue
            trees = None if targets.trees is None else targets.trees[frontier]
            cutoffs = None if seed_times is None or trees is None else seed_times.index_select(0, trees)
            matrix, edge_ids = relation.sample(targets.nodes[frontier], fanout, options, cutoffs)
            rows = matrix.expand_row_indices()
            source_trees = None if trees is None else trees.index_select(0, rows)
            local_sources = nodes_by_type[relation.source_type].insert_nodes(matrix.indices, source_trees)
            edges.append_hop(local_sources, rows.add_(frontier.start), edge_ids)
        for nodes in nodes_by_type:
            nodes.complete_hop()
    return edges_by_relation


def induce_edges(relation: SamplingRelation, nodes_by_type: Sequence[SampledNodes]) -> SampledEdges:
    """Return all edges of a relation without times among the sampled nodes, as a single hop."""
    sources = nodes_by_type[relation.source_type]
    matrix, edge_ids = relation.sample(nodes_by_type[relation.target_type].nodes, -1, SamplingOptions())
    _, local_sources = sources.relabel_nodes(matrix.indices)
    kept_edges = (local_sources < len(sources.nodes)).nonzero()[:, 0]
    edges = SampledEdges()
    edges.append_hop(local_sources[kept_edges], matrix.expand_row_indices()[kept_edges], edge_ids[kept_edges])
    return edges
