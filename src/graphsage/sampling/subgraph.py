"""A k-hop neighborhood of bounded size, as a graph of its own."""

from dataclasses import replace

import torch
from torch import Tensor

from graphsage.graph import Block, RelationBlocks, TensorGraph
from graphsage.graph.block import concatenate_blocks
from graphsage.graph.features import take_rows
from graphsage.graph.subgraph import renumber_sources
from graphsage.sampling.temporal import TemporalWindow

# The candidate fan-outs grow geometrically, from 1 to about a million.
_FANOUT_GROWTH = 1.25
_FANOUT_CANDIDATE_COUNT = 64


def sample_bounded_subgraph(
    graph: TensorGraph, nodes: Tensor, num_hops: int, *, max_edges_per_hop: int, window: float | None
) -> TensorGraph:
    """Like `graph.k_hop`, but sampling about `max_edges_per_hop` edges at each hop. Nodes keep their true degrees.

    On a graph with times, each node keeps its newest edges within `window` before its cutoff.
    """
    nodes = nodes.int()
    frontier = nodes
    hops: list[RelationBlocks] = []
    for depth in range(num_hops + 1):
        # The outermost nodes get no edges, but they need rows that record their degrees.
        fanout = _choose_fanout(graph.relations, frontier, max_edges_per_hop) if depth < num_hops else 0
        hops.append(tuple(_sample_block(block, frontier, fanout, graph.cutoffs, window) for block in graph.relations))
        previous_count = len(nodes)
        nodes, _ = renumber_sources(nodes, hops[-1])
        frontier = nodes[previous_count:]

    blocks = tuple(concatenate_blocks(relation_hops) for relation_hops in zip(*hops, strict=True))
    _, local_indices = renumber_sources(nodes, blocks)
    relations = tuple(
        replace(block.with_sources(indices, nodes), source_ids=None, has_unit_weights=False)
        for block, indices in zip(blocks, local_indices, strict=True)
    )
    subgraph = graph.map_node_fields(
        lambda values: values[nodes], node_features=take_rows(graph.node_features, nodes), relations=relations
    )
    subgraph.node_data["n_id"] = nodes.long()
    return subgraph


def _choose_fanout(relations: RelationBlocks, frontier: Tensor, max_edges: int) -> int:
    """Return about the largest fan-out that samples at most `max_edges` edges, but at least 1."""
    degrees = torch.cat([block.csr.degrees[frontier] for block in relations])
    candidates = (_FANOUT_GROWTH ** torch.arange(_FANOUT_CANDIDATE_COUNT)).long().tolist()
    return max((fanout for fanout in candidates if degrees.clamp(max=fanout).sum() <= max_edges), default=1)


def _sample_block(block: Block, frontier: Tensor, fanout: int, cutoffs: Tensor | None, window: float | None) -> Block:
    if block.times is None:
        return block.sample(frontier, fanout)
    assert cutoffs is not None
    temporal_window = TemporalWindow(window).adapt_to_block(block)
    starts, stops = temporal_window.find_edge_span(block.csr, block.times, frontier, cutoffs[frontier])
    newest_edges = block.sample(frontier, span=(starts.maximum(stops - fanout), stops))
    return replace(newest_edges, full_degrees=stops - starts)
