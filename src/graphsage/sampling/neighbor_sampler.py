"""Sampling the multi-hop neighborhood of a set of seed nodes."""

from collections.abc import Callable, Mapping, Sequence

import torch
from torch import Tensor

from graphsage.graph import Features, RelationBlocks
from graphsage.kernels.rng import derive_key
from graphsage.sampling.batch import Batch, InnerHop, append_hop_sources, propagate_cutoffs
from graphsage.sampling.exclusion import ExcludedPairs
from graphsage.sampling.temporal import TemporalWindow


def sample_batch(
    features: Features,
    relations: RelationBlocks,
    seeds: Tensor,
    fanouts: Sequence[int | tuple[int, ...]],
    key: int = 0,
    *,
    by_weight: bool = False,
    node_data: Mapping[str, Tensor] | None = None,
    cutoffs: Tensor | None = None,
    temporal_window: TemporalWindow | None = None,
    layered: bool = False,
    labor_hops: int = 0,
    on_frontier: Callable[[Tensor], None] | None = None,
    positions: Tensor | None = None,
    excluded: ExcludedPairs | None = None,
) -> Batch:
    """Sample a batch. By default each node's neighbors are sampled once, at the hop where it is first reached.

    Args:
        features: `[num_nodes, ...]`, the features of the whole graph.
        relations: The blocks of the whole graph.
        seeds: `[batch_size]` validated int32 node indices.
        fanouts: The maximum number of neighbors in each relation, for each hop from the seeds outward. -1 is all.
            A tuple has one for each relation.
        key: Selects the random numbers.
        by_weight: Sample in proportion to the edge weights.
        node_data: `[num_nodes, ...]` tensors that the batch offers as attributes.
        cutoffs: `[batch_size]` float64. A seed sees only edges before its cutoff, at every hop. Unless all cutoffs
            are equal, seeds then share no nodes.
        temporal_window: Further limits the edges before a cutoff.
        layered: Each hop samples its own fan-out for all nodes reached so far, from one ranking of each node's
            neighbors. A seed's result then does not depend on the rest of its batch, but the layers do not share
            one `edge_index`.
        labor_hops: The number of hops, starting at the seeds, that use LABOR sampling: one random number for each
            source node, shared by all targets.
        on_frontier: Called at each hop with the nodes whose edges are about to be read.
        positions: `[batch_size]`, stored as `Batch.positions`.
        excluded: Pairs of seeds whose edges are not sampled. It requires distinct seeds, without `cutoffs` or
            `layered`, so that the first hop is the only one that reads their edges.
    """
    is_disjoint = cutoffs is not None and bool((cutoffs != cutoffs[:1]).any())
    is_layered = layered and not is_disjoint  # Disjoint trees are independent of each other already.
    window = temporal_window or TemporalWindow()

    def sample_hop(depth: int, frontier: Tensor, frontier_cutoffs: Tensor | None) -> RelationBlocks:
        if on_frontier is not None:
            on_frontier(frontier)
        hop_fanout = fanouts[depth]
        labor = depth < labor_hops
        blocks = []
        for relation_index, relation in enumerate(relations):
            fanout = hop_fanout[relation_index] if isinstance(hop_fanout, tuple) else hop_fanout
            # With the same key at every hop, a smaller fan-out samples a subset of a larger one.
            relation_key = derive_key(key, 0 if is_layered else depth, relation_index)
            if excluded is not None and depth == 0:
                block = excluded.sample(relation, frontier, fanout, relation_key, by_weight=by_weight, labor=labor)
            elif frontier_cutoffs is None:
                block = relation.sample(frontier, fanout, relation_key, by_weight=by_weight, labor=labor)
            else:
                block = window.sample(relation, frontier, frontier_cutoffs, fanout, relation_key)
            blocks.append(block)
        return tuple(blocks)

    nodes = seeds
    frontier_cutoffs = cutoffs
    inner_hops = []
    hop = sample_hop(0, seeds, cutoffs)
    # The outermost hop is not renumbered: it is by far the largest, and the first layer can read its sources in place.
    for depth in range(1, len(fanouts)):
        frontier_start = 0 if is_layered else len(nodes)
        nodes, local_indices = append_hop_sources(nodes, hop, is_disjoint=is_disjoint)
        inner_hops.append(InnerHop(hop, local_indices, len(nodes)))
        if cutoffs is not None and frontier_cutoffs is not None:
            if is_disjoint:
                cutoffs = torch.cat([cutoffs, *propagate_cutoffs(frontier_cutoffs, hop)])
            else:
                cutoffs = cutoffs[:1].expand(len(nodes))
            frontier_cutoffs = cutoffs[frontier_start:]
        hop = sample_hop(depth, nodes[frontier_start:], frontier_cutoffs)

    return Batch(
        features,
        seeds,
        expanded_nodes=nodes,
        inner_hops=inner_hops,
        outer_hop=hop,
        is_layered=is_layered,
        is_disjoint=is_disjoint,
        cutoffs=cutoffs,
        node_data=node_data or {},
        positions=positions,
    )
