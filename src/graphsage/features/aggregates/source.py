"""What aggregates read from a graph, and its implementation for a graph that does not change."""

from typing import Protocol
from weakref import WeakKeyDictionary

import numpy as np
import torch

from graphsage.features.aggregates.history import BlockHistory, EventHistory, group_events_by_pair
from graphsage.features.aggregates.plan import AggregatePlan
from graphsage.graph import Block, Features, TensorGraph
from graphsage.graph.cache import CacheMixin
from graphsage.graph.features import take_rows
from graphsage.graph.validation import as_tensor


class AggregateSource(Protocol):
    """An encoded graph. `block_index` is an index into `TensorGraph.relations`."""

    def get_node_features(self, nodes: np.ndarray, cutoffs: np.ndarray | None = None) -> Features:
        """Return the encoded features of `nodes`, with blanks for the dates that are not before their `cutoffs`."""

    def get_degrees(self, block_index: int, nodes: np.ndarray) -> np.ndarray:
        """Without time, return about how many edges each of `nodes` has. This only sets the size of chunks."""

    def get_block(self, block_index: int, nodes: np.ndarray) -> Block:
        """Without time, return all edges of `nodes`, in any order. Its sources are node indices."""

    def get_history(self, block_index: int) -> EventHistory:
        """With time, return the events of a block. The keys are node indices."""

    def get_pair_history(
        self, block_index: int, nodes: np.ndarray, neighbors: np.ndarray
    ) -> tuple[EventHistory, np.ndarray]:
        """With time, return a block's events by pair, and the key of each (node, neighbor) pair."""


class GraphSource(CacheMixin):
    """The `AggregateSource` of a `TensorGraph` on the CPU. It caches the prefix sums, so reuse it for many queries."""

    def __init__(self, plan: AggregatePlan, graph: TensorGraph) -> None:
        self.plan = plan
        self._graph = graph

    def get_node_features(self, nodes: np.ndarray, cutoffs: np.ndarray | None = None) -> Features:
        return take_node_features(self._graph, nodes, cutoffs)

    def get_degrees(self, block_index: int, nodes: np.ndarray) -> np.ndarray:
        indptr = self._graph.relations[block_index].csr.indptr.numpy()
        return indptr[nodes + 1] - indptr[nodes]

    def get_block(self, block_index: int, nodes: np.ndarray) -> Block:
        return self._graph.relations[block_index].sample(to_rows(nodes))

    def get_history(self, block_index: int) -> EventHistory:
        return self._get_block_history(block_index, self._graph.relations[block_index])

    def get_pair_history(
        self, block_index: int, nodes: np.ndarray, neighbors: np.ndarray
    ) -> tuple[EventHistory, np.ndarray]:
        pair_events = group_events_by_pair(self._graph.relations[block_index])
        keys = pair_events.find_rows(to_rows(nodes), to_rows(neighbors)).numpy()
        return self._get_block_history(block_index, pair_events.events), keys

    def _get_block_history(self, block_index: int, block: Block) -> EventHistory:
        plan = self.plan.blocks[block_index]
        return self.get_cached((block_index, block), lambda: BlockHistory(plan, block, self._graph.node_features))


class SourcedSubgraph(TensorGraph, CacheMixin):
    """A part of a graph that suffices for a network's layers. Its aggregates are computed on the whole graph.

    Attributes:
        source: The whole graph.
        source_nodes: Each node's index in `source`.
    """

    source: AggregateSource
    source_nodes: np.ndarray


_sources: WeakKeyDictionary[TensorGraph, GraphSource] = WeakKeyDictionary()


def get_graph_source(plan: AggregatePlan, graph: TensorGraph) -> GraphSource:
    """Return the source of `graph`, which all members of a model share for as long as the graph is alive."""
    source = _sources.get(graph)
    if source is None or source.plan != plan:
        # With the graph itself in place of a shallow copy, the entry would keep its own key alive.
        source = _sources[graph] = GraphSource(plan, graph.replace())
    return source


def take_node_features(graph: TensorGraph, nodes: np.ndarray, cutoffs: np.ndarray | None) -> Features:
    """Return the encoded features of `nodes` as of `cutoffs`."""
    rows = to_rows(nodes)
    x = take_rows(graph.node_features, rows)
    if cutoffs is None or graph.feature_times is None:
        return x
    return graph.feature_times.mask_features(x, rows, as_tensor(cutoffs))


def to_rows(nodes: np.ndarray) -> torch.Tensor:
    """Return node indices as the contiguous int32 tensor that kernels take."""
    return torch.from_numpy(nodes.astype(np.int32))
