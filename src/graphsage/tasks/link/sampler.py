"""Batches of training edges, each with a graph in which those edges are not visible."""

import math
from collections.abc import Iterator

import torch
from torch import Tensor

from graphsage.graph import TensorGraph
from graphsage.graph.edge_set import remove_edges
from graphsage.tasks.link.edges import EdgeList
from graphsage.tasks.link.weight_ranks import sample_from_ranges

REMOVED_EDGE_FRACTION = 0.2  # The fraction of the training edges that is removed from the graph at a time.
_MAX_STEPS_PER_EPOCH = 200  # On a large graph, an epoch is a sample of the edges.
# With this many edges for each one drawn, duplicates are rare, and a permutation is not worth its cost.
_REPLACEMENT_RATIO = 4


def count_steps_per_epoch(num_edges: int, batch_size: int | None) -> int:
    return min(math.ceil(num_edges / (batch_size or num_edges)), _MAX_STEPS_PER_EPOCH)


def iter_random_batches(
    graph: TensorGraph, edges: EdgeList, batch_size: int | None, *, pair_by_source: bool = False
) -> Iterator[tuple[TensorGraph, Tensor]]:
    """Yield (graph, indices into `edges`) for one epoch. No input of a batch can depend on its own edges.

    Their pairs are removed from the graph. Several small batches share one removal, which amortizes its cost. Events
    are not removed, because their cutoffs hide them.

    Args:
        graph: The training graph.
        edges: The training edges.
        batch_size: None takes all edges.
        pair_by_source: Whether every second edge has the same source as the one before it, so that their weights can
            be compared. `edges` must then be sorted by source.
    """
    batch_size = batch_size or len(edges)
    order = _sample_indices(len(edges), batch_size * _MAX_STEPS_PER_EPOCH)
    if pair_by_source:
        sources = edges.sources[order[:-1:2]]
        starts = torch.searchsorted(edges.sources, sources)
        stops = torch.searchsorted(edges.sources, sources, right=True)
        order[1::2] = sample_from_ranges(starts, stops)
    if edges.is_temporal:
        for batch in order.split(batch_size):
            yield graph, batch
        return
    batches_per_removal = max(1, int(REMOVED_EDGE_FRACTION * len(edges) / batch_size))
    for removed in order.split(batch_size * batches_per_removal):
        visible_graph = graph.with_relations(remove_edges(graph.relations, edges[removed].to_edge_set(graph.num_nodes)))
        for batch in removed.split(batch_size):
            yield visible_graph, batch


def iter_consecutive_batches(
    graph: TensorGraph, edges: EdgeList, batch_size: int | None
) -> Iterator[tuple[TensorGraph, Tensor]]:
    """Yield (graph, indices) for random runs of time-sorted `edges`, so that a batch can share its first cutoff."""
    num_steps = count_steps_per_epoch(len(edges), batch_size)
    run_length = min(batch_size or len(edges), len(edges))
    for start in torch.randint(len(edges) - run_length + 1, (num_steps,)).tolist():
        yield graph, torch.arange(start, start + run_length)


def _sample_indices(count: int, max_size: int) -> Tensor:
    if count < _REPLACEMENT_RATIO * max_size:
        return torch.randperm(count)[:max_size]
    return torch.randint(count, (max_size,))
