"""Planning the aggregates from the edges that a sample of the training examples can see. No label is read."""

import math
from collections import deque
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import torch

from graphsage.data.dataset import Relation
from graphsage.features.aggregates.columns import (
    Candidate,
    EncodedColumn,
    FeatureSample,
    list_block_columns,
    list_edge_columns,
    list_node_columns,
    list_tensor_columns,
    select_values,
)
from graphsage.features.aggregates.event_kernels import MAX_FINITE_AGE
from graphsage.features.aggregates.history import group_events_by_pair
from graphsage.features.aggregates.plan import CALENDAR_WINDOWS, AggregatePlan, BlockPlan, EndpointPlan, Examples, Hop
from graphsage.features.aggregates.source import take_node_features, to_rows
from graphsage.features.graph_encoder import GraphEncoder, TableGraphEncoder
from graphsage.graph import Block, TensorGraph
from graphsage.graph.block import select_rows
from graphsage.graph.utils import subsample_indices
from graphsage.graph.validation import as_tensor
from graphsage.sampling.temporal import TemporalWindow

# The number of features beyond the examples' own values, to which the number of values of each block is reduced.
MAX_AGGREGATES = 512
_MAX_OWN_VALUES = 512
_VALUE_LIMITS = (128, 96, 64, 48, 32, 24, 16, 12, 8, 6, 4, 3, 2, 1)
_DISTANT_VALUE_DIVISOR = 3  # For each hop before the first one that reads a block.
_MAX_HOPS = 32  # For each endpoint, nearest first.
# A path has at most 3 hops, of which at most 2 have several neighbors. The others follow a foreign key.
_MAX_DEPTH = 3
_MAX_BRANCHING_DEPTH = 2
# Without time, a second hop reads most of the graph for any sample of examples.
_MAX_TWO_HOP_EDGES = 10_000_000

_SAMPLED_NODES = 4096
_SAMPLED_EDGES = 16_384
_SAMPLED_EDGES_PER_NODE = 16

_FANOUT = 8
_RECENT_COUNTS = (1, 3, 10, 30)
_BRIEF_RECENT_COUNT = 5
_MIN_UNIX_TIME = 1e8  # Smaller times are plain numbers, whose windows are fractions of the history's length.
_WINDOW_FRACTIONS = tuple(4.0**-power for power in range(6, 0, -1))


class _Frontier(NamedTuple):
    """A sample of the nodes at the end of a path, and the node that each was reached from."""

    nodes: np.ndarray
    cutoffs: np.ndarray | None
    previous_nodes: np.ndarray | None


class _Path(NamedTuple):
    """A path from an endpoint, whose next hops are appended to `hops`."""

    frontier: _Frontier
    hops: list[Hop]
    depth: int
    branching_depth: int


class _BlockCandidates(NamedTuple):
    edge_values: list[Candidate]
    neighbor_values: list[Candidate]
    depth: int


def fit_aggregate_plan(
    graph_encoder: GraphEncoder,
    graph: TensorGraph,
    examples: Examples,
    *,
    relation: Relation | None = None,
    window: float | None = None,
    max_hops: int | None = None,
) -> AggregatePlan | None:
    """Choose the aggregates for a label of nodes or edges.

    Args:
        graph_encoder: The preprocessing that produced `graph`.
        graph: The encoded training graph. Edges at or after an example's cutoff are not read.
        examples: The training examples.
        relation: For edges, the relation that they belong to.
        window: With time, the maximum age of a visible edge.
        max_hops: A limit on the plan's radius.

    Returns:
        The plan, or None if trees cannot help: the features are a grid, or a graph without time has only text,
        embeddings or a bag of words.
    """
    if len(graph.node_features.shape) > 2 or not len(examples):
        return None
    sample = examples[subsample_indices(len(examples), _SAMPLED_NODES)]
    planner = _Planner(graph_encoder, graph, window, is_temporal=sample.cutoffs is not None)

    edge_candidates = []
    if sample.edge_features is not None and relation is not None and isinstance(graph_encoder, TableGraphEncoder):
        columns = list_edge_columns(graph_encoder.get_edge_encoder(relation).column_encoders, relation.name)
        edge_sample = FeatureSample(columns, torch.from_numpy(sample.edge_features), is_temporal=planner.is_temporal)
        edge_candidates = edge_sample.list_own_values()
    node_samples = [planner.sample_node_features(nodes, sample.cutoffs) for nodes in sample.endpoints]
    own_candidates = [node_sample.list_own_values() for node_sample in node_samples]
    has_wide_features = any(node_sample.has_wide_features for node_sample in node_samples)
    if has_wide_features and not (planner.is_temporal or edge_candidates or any(own_candidates)):
        return None

    if not planner.is_temporal and graph.num_edges > _MAX_TWO_HOP_EDGES:
        max_hops = 1
    names = ("source", "target") if len(sample.endpoints) == 2 else ("",)
    endpoints = [
        EndpointPlan(
            name=name,
            values=select_values(candidates, _MAX_OWN_VALUES),
            hops=planner.plan_hops(_Frontier(nodes, sample.cutoffs, None), min(max_hops or _MAX_DEPTH, _MAX_DEPTH)),
        )
        for name, nodes, candidates in zip(names, sample.endpoints, own_candidates, strict=True)
    ]
    plan = AggregatePlan(
        edge_values=select_values(edge_candidates, _MAX_OWN_VALUES),
        endpoints=endpoints,
        pair_hops=planner.plan_pair_hops(sample, endpoints[0].hops),
        blocks={},
        is_temporal=planner.is_temporal,
        max_age=window,
    )
    for value_limit in _VALUE_LIMITS:
        plan = replace(plan, blocks=planner.plan_blocks(value_limit))
        if sum(feature.hops > 0 for feature in plan.features) <= MAX_AGGREGATES:
            break
    return plan if plan.width else None


class _Planner:
    """Explores the graph breadth first, and records the values that vary on the edges of each block."""

    def __init__(
        self, graph_encoder: GraphEncoder, graph: TensorGraph, window: float | None, *, is_temporal: bool
    ) -> None:
        self.is_temporal = is_temporal
        self._graph_encoder = graph_encoder
        self._graph = graph
        self._window = window
        self._node_columns = list_node_columns(graph_encoder)
        self._candidates: dict[int, _BlockCandidates] = {}

    def sample_node_features(self, nodes: np.ndarray, cutoffs: np.ndarray | None = None) -> FeatureSample:
        x = take_node_features(self._graph, nodes, cutoffs)
        return FeatureSample(self._node_columns, x, is_temporal=self.is_temporal)

    def plan_hops(self, frontier: _Frontier, max_depth: int) -> list[Hop]:
        """Return the tree of hops from the nodes of `frontier`."""
        root = _Path(frontier, [], depth=0, branching_depth=0)
        queue = deque([root])
        hop_count = 0
        while queue:
            path = queue.popleft()
            for block_index in range(len(self._graph.relations)):
                next_path = self._extend_path(path, block_index) if hop_count < _MAX_HOPS else None
                if next_path is not None:
                    hop_count += 1
                    if next_path.depth < max_depth:
                        queue.append(next_path)
        return root.hops

    def plan_pair_hops(self, examples: Examples, source_hops: list[Hop]) -> list[Hop]:
        """Return a hop for each block in which the endpoints of an example have an earlier edge."""
        if examples.cutoffs is None or len(examples.endpoints) != 2:
            return []
        pair_hops = []
        for hop in source_hops:
            pair_events = group_events_by_pair(self._graph.relations[hop.block_index])
            rows = pair_events.find_rows(*map(to_rows, examples.endpoints)).numpy()
            edges = self._sample_edges(pair_events.events, _Frontier(rows, examples.cutoffs, None))
            if edges.num_edges:
                is_repeated = int(edges.csr.degrees.max()) > 1
                pair_hop = Hop(block_index=hop.block_index)
                if is_repeated:
                    pair_hop = replace(pair_hop, recent_counts=hop.recent_counts[:2], count_windows=hop.count_windows)
                pair_hops.append(pair_hop)
        return pair_hops

    def plan_blocks(self, value_limit: int) -> dict[int, BlockPlan]:
        """Return the plan of each block that a hop reads, with at most `value_limit` values."""
        plans = {}
        for block_index, (edge_candidates, neighbor_candidates, depth) in sorted(self._candidates.items()):
            limit = math.ceil(value_limit / _DISTANT_VALUE_DIVISOR**depth)
            selected = {id(value) for value in select_values(edge_candidates + neighbor_candidates, limit)}
            plans[block_index] = BlockPlan(
                name=self._graph.relation_names[block_index],
                edge_values=[value for value, _ in edge_candidates if id(value) in selected],
                neighbor_values=[value for value, _ in neighbor_candidates if id(value) in selected],
                is_weighted=self._graph.relations[block_index].has_unit_weights,
            )
        return plans

    def _extend_path(self, path: _Path, block_index: int) -> _Path | None:
        """Append a hop over the block to `path.hops` and return the longer path, unless the hop is of no use."""
        block = self._graph.relations[block_index]
        frontier = path.frontier
        edges = self._sample_edges(block, frontier)
        if not edges.num_edges:
            return None
        is_branching = int(edges.csr.degrees.max()) > 1
        if is_branching and path.branching_depth == _MAX_BRANCHING_DEPTH:
            return None
        rows = edges.csr.expand_row_indices().numpy()
        neighbors = edges.csr.indices.numpy()
        if frontier.previous_nodes is not None and (neighbors == frontier.previous_nodes[rows]).all():
            return None

        if block_index not in self._candidates or path.depth < self._candidates[block_index].depth:
            self._candidates[block_index] = self._list_candidates(block_index, edges, path.depth)
        is_detailed = path.branching_depth == 0
        hop = Hop(block_index=block_index)
        if not self.is_temporal:
            hop = replace(hop, reductions=["mean", "max", "min"] if is_branching and is_detailed else ["mean"])
        elif is_branching:
            hop = self._add_time_ranges(hop, block, frontier, is_detailed=is_detailed)
        path.hops.append(hop)

        sampled = subsample_indices(len(rows), _SAMPLED_NODES)
        cutoffs = None if frontier.cutoffs is None else frontier.cutoffs[rows[sampled]]
        next_frontier = _Frontier(neighbors[sampled], cutoffs, frontier.nodes[rows[sampled]])
        return _Path(next_frontier, hop.children, path.depth + 1, path.branching_depth + int(is_branching))

    def _sample_edges(self, block: Block, frontier: _Frontier) -> Block:
        rows = to_rows(frontier.nodes)
        if frontier.cutoffs is None:
            return block.sample(rows, _SAMPLED_EDGES_PER_NODE)
        return TemporalWindow(self._window, _SAMPLED_EDGES_PER_NODE).sample(block, rows, as_tensor(frontier.cutoffs))

    def _list_candidates(self, block_index: int, edges: Block, depth: int) -> _BlockCandidates:
        sampled = torch.from_numpy(subsample_indices(edges.num_edges, _SAMPLED_EDGES))
        neighbor_values = self.sample_node_features(edges.csr.indices[sampled].numpy()).list_aggregated_values()
        edge_features = select_rows(edges.edge_features, sampled)
        edge_values = []
        if edge_features is not None:
            columns = self._list_edge_columns(block_index, edge_features[0].numel())
            edge_values = FeatureSample(columns, edge_features, is_temporal=self.is_temporal).list_aggregated_values()
        return _BlockCandidates(edge_values, neighbor_values, depth)

    def _list_edge_columns(self, block_index: int, width: int) -> list[EncodedColumn]:
        if not isinstance(self._graph_encoder, TableGraphEncoder):
            return list_tensor_columns("edge_features", width)
        return list_block_columns(self._graph_encoder, block_index)

    def _add_time_ranges(self, hop: Hop, block: Block, frontier: _Frontier, *, is_detailed: bool) -> Hop:
        """Return `hop` with the windows and counts of newest edges that distinguish the sampled nodes' histories."""
        assert block.times is not None and frontier.cutoffs is not None
        cutoffs = as_tensor(frontier.cutoffs)
        window = TemporalWindow(self._window).adapt_to_block(block)
        starts, stops = window.find_edge_span(block.csr, block.times, to_rows(frontier.nodes), cutoffs)
        has_edges = stops > starts
        oldest_ages = (cutoffs[has_edges] - block.times[starts[has_edges]]).numpy()
        newest_ages = (cutoffs[has_edges] - block.times[stops[has_edges] - 1]).numpy()
        hop = replace(hop, fanout=_FANOUT)
        if newest_ages.min() > MAX_FINITE_AGE:  # The edges have always existed.
            return hop

        max_age = float(oldest_ages[oldest_ages <= MAX_FINITE_AGE].max(initial=newest_ages.min()))
        if np.abs(frontier.cutoffs).max() >= _MIN_UNIX_TIME and max_age >= CALENDAR_WINDOWS["7d"]:
            windows = list(CALENDAR_WINDOWS.values())
        else:
            windows = [max_age * fraction for fraction in _WINDOW_FRACTIONS]
        windows = [window for window in windows if newest_ages.min() <= window < max_age]
        if is_detailed:
            recent_counts = [count for count in _RECENT_COUNTS if count < (stops - starts).max()]
            return replace(hop, recent_counts=recent_counts, count_windows=windows, sum_windows=windows[-2:-1])
        if (oldest_ages == newest_ages).all():  # The edges of a node are simultaneous, like the lines of an invoice.
            return hop
        # The totals of distant nodes grow with time, so trees would use them to memorize the training period.
        return replace(hop, has_totals=False, recent_counts=[_BRIEF_RECENT_COUNT], count_windows=windows[-3:][:1])
