"""Structural features of node pairs, which two separate embeddings cannot express: paths, degrees and past events."""

from collections.abc import Callable, Iterable
from functools import cached_property

import torch
from torch import Tensor

from graphsage.features.aggregates.source import AggregateSource, GraphSource
from graphsage.graph import TensorGraph
from graphsage.graph.edge_set import UndirectedEdges, to_undirected
from graphsage.kernels import CSR, get_backend
from graphsage.kernels.backend import PathFeature, TimeWindow
from graphsage.sampling.temporal import TemporalWindow
from graphsage.tasks.link.interactions import Interactions
from graphsage.tasks.link.temporal_features import (
    count_temporal_features,
    find_last_times,
    plan_event_means,
    summarize_pair_events,
)
from graphsage.tasks.shapes import Shapes
from graphsage.training.hyperparameters import Hyperparameters, TemporalParams

# (sources, targets, cutoffs) -> [pairs, features]
PairFeatureFunction = Callable[[Tensor, Tensor, Tensor | None], Tensor]

# Only this many neighbors of a hub are followed. Paths through a hub carry little weight anyway.
MAX_PATH_NEIGHBORS = 1024
MAX_TEMPORAL_PATH_NEIGHBORS = 64
# The smallest relevant magnitude of each `PathFeature`. A count is divided by it before the logarithm.
_PATH_UNITS = torch.tensor([1, 1, 1, 0.1, 1e-3, 1e-5, 1e-3, 1e-7])
_NUM_MEAN_RANK_FEATURES = 2  # One for each endpoint.
# With these, `2 + log(age) / scale` is at least 1, so a recency score lies in (0, 1].
_MIN_RELATIVE_AGE = 1e-12
_LOG_AGE_SCALE = 30


def count_pair_features(hyperparameters: Hyperparameters, shapes: Shapes) -> int:
    """Return the width of the result of `PairFeatures`."""
    # Without time, a relation contributes the degrees of the two endpoints.
    features_per_relation = count_temporal_features(shapes.edge_channels) if hyperparameters.is_temporal else 2
    return len(PathFeature) + _NUM_MEAN_RANK_FEATURES + shapes.num_relations * features_per_relation


def compute_endpoint_features(mean_ranks: Tensor, degrees: Iterable[Tensor]) -> Tensor:
    """Return [nodes, 1 + blocks]: each node's mean weight rank, and its log degree in each relation block."""
    return torch.column_stack([mean_ranks, *(block_degrees.log1p() for block_degrees in degrees)])


def compute_static_pair_features(
    adjacency: CSR,
    sources: Tensor,
    targets: Tensor,
    source_features: Tensor,
    target_features: Tensor,
    *,
    is_symmetric: bool,
) -> Tensor:
    """Return the features [pairs, width] of pairs in a graph without time.

    Args:
        adjacency: The undirected simple graph. Only the rows of the endpoints and of their neighbors are read.
        sources: int32 node indices.
        targets: int32 node indices.
        source_features: `compute_endpoint_features` of `sources`.
        target_features: `compute_endpoint_features` of `targets`.
        is_symmetric: Whether (u, v) and (v, u) must get the same features.
    """
    paths = _compute_path_features(adjacency, sources, targets, max_neighbors=MAX_PATH_NEIGHBORS)
    if not is_symmetric:
        return torch.cat([paths, source_features, target_features], dim=1)
    degree_columns = slice(PathFeature.SOURCE_DEGREE, PathFeature.TARGET_DEGREE + 1)
    paths[:, degree_columns] = paths[:, degree_columns].sort().values
    paths[:, PathFeature.USER_SIMILARITY] = 0  # It depends on the direction.
    return torch.cat([paths, source_features.minimum(target_features), source_features.maximum(target_features)], dim=1)


def _compute_path_features(
    adjacency: CSR, sources: Tensor, targets: Tensor, *, max_neighbors: int, window: TimeWindow | None = None
) -> Tensor:
    """Return the log-scaled `PathFeature`s. Pairs are grouped by source, because the kernel reuses a source's work."""
    order = sources.argsort(stable=True)
    if window is not None:
        window = TimeWindow(window.edge_times, window.start_times[order], window.cutoffs[order])
    counts = torch.empty(len(sources), len(PathFeature))
    counts[order] = get_backend(sources).count_paths(
        adjacency, sources[order], targets[order], max_neighbors=max_neighbors, window=window
    )
    return (counts / _PATH_UNITS).log1p_()


def compute_temporal_paths(
    edges: UndirectedEdges, sources: Tensor, targets: Tensor, cutoffs: Tensor, *, window: float | None
) -> Tensor:
    """Return the log-scaled `PathFeature`s over each node's newest `edges` before each pair's cutoff."""
    assert edges.times is not None
    time_window = TimeWindow(edges.times, TemporalWindow(window).get_start_times(cutoffs), cutoffs)
    return _compute_path_features(
        edges.csr, sources, targets, max_neighbors=MAX_TEMPORAL_PATH_NEIGHBORS, window=time_window
    )


def compute_temporal_pair_features(
    paths: Tensor,
    events: AggregateSource,
    sources: Tensor,
    targets: Tensor,
    cutoffs: Tensor,
    *,
    block_count: int,
    params: TemporalParams,
) -> Tensor:
    """Return the pairs' `paths`, followed by the summaries of their `events`, which have `plan_event_means`."""
    assert params.time_span is not None
    mean_ranks = paths.new_zeros(len(paths), _NUM_MEAN_RANK_FEATURES)  # Ranks would depend on later events.
    summaries = [
        summarize_pair_events(
            events, index, sources, targets, cutoffs, window=params.window, time_span=params.time_span
        )
        for index in range(block_count)
    ]
    return torch.cat([paths, mean_ranks, *summaries], dim=1)


class PairFeatures:
    """Computes pair features from `graph` alone, so an edge that is absent from it, or too late, cannot leak.

    Args:
        graph: The visible graph.
        hyperparameters: Gives the time span and the window.
        is_symmetric: Whether (u, v) and (v, u) must get the same features. It is ignored with time.
        mean_ranks: Each node's mean weight rank. Default: zeros.
    """

    def __init__(
        self,
        graph: TensorGraph,
        hyperparameters: Hyperparameters,
        *,
        is_symmetric: bool,
        mean_ranks: Tensor | None = None,
    ) -> None:
        self.graph = graph
        self._params = hyperparameters.temporal
        self._time_span = hyperparameters.temporal.time_span
        self._window = TemporalWindow(hyperparameters.temporal.window)
        self._is_symmetric = is_symmetric
        self._mean_ranks = torch.zeros(graph.num_nodes) if mean_ranks is None else mean_ranks

    @cached_property
    def _undirected_edges(self) -> UndirectedEdges:
        return to_undirected(self.graph.relations)

    @cached_property
    def _events(self) -> GraphSource:
        edge_features = self.graph.relations[0].edge_features
        edge_channels = None if edge_features is None else edge_features.shape[1:].numel()
        # No value of a neighbor is summed, so its features need not be read.
        graph = TensorGraph(torch.empty(self.graph.num_nodes, 0), self.graph.relations)
        return GraphSource(plan_event_means(len(graph.relations), edge_channels), graph)

    @cached_property
    def _endpoint_features(self) -> Tensor:
        return compute_endpoint_features(self._mean_ranks, (block.csr.degrees for block in self.graph.relations))

    def __call__(self, sources: Tensor, targets: Tensor, cutoffs: Tensor | None) -> Tensor:
        """Return [pairs, `count_pair_features`]. A temporal model requires `cutoffs`."""
        if self._time_span is None:
            return self._compute_static(self._undirected_edges.csr, sources, targets)
        assert cutoffs is not None
        paths = compute_temporal_paths(self._undirected_edges, sources, targets, cutoffs, window=self._params.window)
        return compute_temporal_pair_features(
            paths, self._events, sources, targets, cutoffs, block_count=len(self.graph.relations), params=self._params
        )

    def compute_from_interactions(
        self, interactions: Interactions, sources: Tensor, targets: Tensor, cutoffs: Tensor | None
    ) -> Tensor:
        """Return the features without time, with the paths of `interactions` in place of those of `graph`."""
        return self._compute_static(interactions.build_path_adjacency(torch.cat([sources, targets])), sources, targets)

    def _compute_static(self, adjacency: CSR, sources: Tensor, targets: Tensor) -> Tensor:
        return compute_static_pair_features(
            adjacency,
            sources,
            targets,
            self._endpoint_features.index_select(0, sources),
            self._endpoint_features.index_select(0, targets),
            is_symmetric=self._is_symmetric,
        )

    def _get_time_window(self, cutoffs: Tensor) -> TimeWindow:
        assert self._undirected_edges.times is not None
        return TimeWindow(self._undirected_edges.times, self._window.get_start_times(cutoffs), cutoffs)

    def compute_adamic_adar(self, sources: Tensor, targets: Tensor, cutoffs: Tensor | None) -> Tensor:
        """Return the Adamic-Adar baseline, which without time is exact. Pairs of one source should be adjacent."""
        if cutoffs is None:
            max_neighbors = 2**31  # No limit.
            window = None
        else:
            max_neighbors = MAX_TEMPORAL_PATH_NEIGHBORS
            window = self._get_time_window(cutoffs)
        counts = get_backend(sources).count_paths(
            self._undirected_edges.csr, sources, targets, max_neighbors=max_neighbors, window=window
        )
        return counts[:, PathFeature.ADAMIC_ADAR]

    def compute_recency(self, sources: Tensor, targets: Tensor, cutoffs: Tensor) -> Tensor:
        """Return the recency baseline: past neighbors first, by the pair's last event, then others by their own."""
        assert self._time_span is not None
        block_indices = range(len(self.graph.relations))
        last_times = torch.stack(
            [find_last_times(self._events, index, sources, targets, cutoffs) for index in block_indices]
        )
        ages = (cutoffs - last_times.amax(0)) / self._time_span
        pair_recency, target_recency = 1 / (2 + ages.add(_MIN_RELATIVE_AGE).log() / _LOG_AGE_SCALE).clamp(min=1)
        return (pair_recency + 1).where(pair_recency > 0, target_recency)
