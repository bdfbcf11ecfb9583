"""The stored description of which aggregates a model computes, and the examples that they are computed for."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Literal, NamedTuple

import numpy as np
from torch import Tensor

from graphsage.features.encoders.scaling import Scaling
from graphsage.graph import TensorGraph

Reduction = Literal["mean", "max", "min"]

_DAY_SECONDS = 86_400.0
# The windows of a graph whose times are dates, in seconds.
CALENDAR_WINDOWS = {"1h": _DAY_SECONDS / 24} | {f"{days}d": days * _DAY_SECONDS for days in (1, 7, 30, 90, 365)}


@dataclass(frozen=True, eq=False)
class Examples:
    """The nodes or edges to compute aggregates for.

    Attributes:
        endpoints: The node indices `(nodes,)`, or `(sources, targets)` for edges.
        cutoffs: In a temporal graph, example `i` sees only the edges strictly before `cutoffs[i]`, a float64.
        edge_features: For edges, their own encoded columns `[examples, channels]`.
    """

    endpoints: tuple[np.ndarray, ...]
    cutoffs: np.ndarray | None = None
    edge_features: np.ndarray | None = None

    @classmethod
    def from_tensors(
        cls,
        graph: TensorGraph,
        endpoints: Sequence[Tensor],
        cutoffs: Tensor | None = None,
        edge_features: Tensor | None = None,
    ) -> "Examples":
        """Convert tensors. In a temporal `graph`, the cutoffs default to its own."""
        if cutoffs is None and graph.cutoffs is not None:
            cutoffs = graph.cutoffs[endpoints[0]]
        return cls(
            tuple(nodes.numpy() for nodes in endpoints),
            None if cutoffs is None else cutoffs.numpy(),
            None if edge_features is None else edge_features.numpy(),
        )

    def __len__(self) -> int:
        return len(self.endpoints[0])

    def __getitem__(self, rows: slice | np.ndarray) -> "Examples":
        return Examples(
            tuple(nodes[rows] for nodes in self.endpoints),
            None if self.cutoffs is None else self.cutoffs[rows],
            None if self.edge_features is None else self.edge_features[rows],
        )


class AggregateFeature(NamedTuple):
    """One column of the matrix of aggregates.

    Attributes:
        name: A description such as "orders: mean of price in the newest 3".
        column: The user's column that it is computed from. For a count or an age, the name of the relation.
        hops: The distance of that column from the example. It is 0 for the example's own columns.
    """

    name: str
    column: str
    hops: int


@dataclass(frozen=True, kw_only=True)
class Value:
    """A number that is read from one encoded feature of a node or an edge.

    Attributes:
        name: A description such as "price" or "status=paid".
        column: The user's column that the feature encodes.
        feature_index: The index of the feature.
        missing_index: The index of the feature that is 1 where the cell is missing. The value is then NaN.
        equals: If set, the value is 1 where the feature equals this number, and 0 elsewhere.
        scaling: If set, it is inverted, so that the value has the column's original unit.
        is_age: Whether the value is a timestamp that is subtracted from the example's cutoff.
        resolution: The power of two to whose multiples the value is rounded, so that its sums are exact.
    """

    name: str
    column: str
    feature_index: int
    missing_index: int | None = None
    equals: float | None = None
    scaling: Scaling | None = None
    is_age: bool = False
    resolution: float = 1.0


@dataclass(frozen=True, kw_only=True)
class BlockPlan:
    """The values that are aggregated over the edges of one block.

    Attributes:
        name: The name of the block's relation and direction.
        edge_values: The values of each edge.
        neighbor_values: The values of each edge's neighbor.
        is_weighted: Whether means are weighted by the edges' weights.
    """

    name: str
    edge_values: list[Value]
    neighbor_values: list[Value]
    is_weighted: bool = False

    @property
    def values(self) -> list[Value]:
        return self.edge_values + self.neighbor_values


@dataclass(frozen=True, kw_only=True)
class Hop:
    """The summary of a node's edges in one block, and of the hops that follow from its neighbors.

    Attributes:
        block_index: The index of the block in `TensorGraph.relations`.
        children: The hops that start at the neighbors.
        reductions: Without time, how the values and the summaries of `children` are reduced over the edges.
        fanout: With time, the number of newest edges over which the summaries of `children` are averaged.
        has_totals: With time, whether the count of all edges and the age of the oldest are features.
        recent_counts: With time, each `k` gives the age of the k-th newest edge, and the means since its time.
        count_windows: With time, the durations before the cutoff in which edges are counted.
        sum_windows: With time, the durations before the cutoff in which values are summed.
    """

    block_index: int
    children: list["Hop"] = field(default_factory=list)
    reductions: list[Reduction] = field(default_factory=list)
    fanout: int = 1
    has_totals: bool = True
    recent_counts: list[int] = field(default_factory=list)
    count_windows: list[float] = field(default_factory=list)
    sum_windows: list[float] = field(default_factory=list)

    @property
    def depth(self) -> int:
        return 1 + max((child.depth for child in self.children), default=0)


@dataclass(frozen=True, kw_only=True)
class EndpointPlan:
    """The own values and the hops of an example's node. `name` is "source" or "target", or blank for a single node."""

    name: str
    values: list[Value]
    hops: list[Hop]


@dataclass(frozen=True, kw_only=True)
class AggregatePlan:
    """The columns of the matrix of aggregates: the edge's own values, each endpoint's features, and the pair's.

    Attributes:
        edge_values: For edges, the values of the example's own columns.
        endpoints: One plan for each of `Examples.endpoints`.
        pair_hops: With time, summaries of the earlier edges between an example's source and its target.
        blocks: The plan of each block that a hop reads, by block index.
        is_temporal: Whether examples have cutoffs.
        max_age: With time, older edges are not visible.
    """

    edge_values: list[Value]
    endpoints: list[EndpointPlan]
    pair_hops: list[Hop]
    blocks: dict[int, BlockPlan]
    is_temporal: bool
    max_age: float | None = None

    @cached_property
    def features(self) -> list[AggregateFeature]:
        """The description of each column."""
        features = _list_value_features(self.edge_values, hops=0)
        for endpoint in self.endpoints:
            endpoint_features = _list_value_features(endpoint.values, hops=0)
            for hop in endpoint.hops:
                endpoint_features += self.list_hop_features(hop)
            features += _add_prefix(endpoint_features, f"{endpoint.name} ") if endpoint.name else endpoint_features
        for hop in self.pair_hops:
            features += _add_prefix(self.list_hop_features(hop), "pair ")
        return features

    @property
    def width(self) -> int:
        return len(self.features)

    @property
    def radius(self) -> int:
        """The number of hops within which nodes and edges can affect an example's aggregates."""
        depths = [hop.depth for endpoint in self.endpoints for hop in endpoint.hops]
        return max(depths, default=0)

    def list_hop_features(self, hop: Hop) -> list[AggregateFeature]:
        """Return the columns of the summary of `hop`, in the order in which they are computed."""
        block = self.blocks[hop.block_index]
        values = _list_value_features(block.values, hops=1)
        reduced = [
            AggregateFeature(f"({feature.name})", feature.column, feature.hops + 1)
            for child in hop.children
            for feature in self.list_hop_features(child)
        ]
        if self.is_temporal:
            features = _list_event_features(hop, block.name, values) + _add_prefix(reduced, "mean of ")
        else:
            features = [AggregateFeature("count", block.name, 1)]
            for reduction in hop.reductions:
                features += _add_prefix(values + reduced, f"{reduction} of ")
        return _add_prefix(features, f"{block.name}: ")


def _list_value_features(values: list[Value], *, hops: int) -> list[AggregateFeature]:
    return [AggregateFeature(value.name, value.column, hops) for value in values]


def _list_event_features(hop: Hop, block_name: str, values: list[AggregateFeature]) -> list[AggregateFeature]:
    recent_ranges = [f"the newest {count}" for count in hop.recent_counts]
    names = [f"count in the last {_format_window(window)}" for window in hop.count_windows]
    names += [f"age of {edge_range}" for edge_range in recent_ranges]
    if hop.has_totals:
        names = ["count", *names, "age of the oldest"]
    features = [AggregateFeature(name, block_name, 1) for name in names]
    for edge_range in [*recent_ranges, "all"]:
        features += [value._replace(name=f"mean of {value.name} in {edge_range}") for value in values]
    for window in hop.sum_windows:
        period = _format_window(window)
        features += [value._replace(name=f"sum of {value.name} in the last {period}") for value in values]
    return features


def _format_window(window: float) -> str:
    return next((name for name, seconds in CALENDAR_WINDOWS.items() if seconds == window), f"{window:g}")


def _add_prefix(features: list[AggregateFeature], prefix: str) -> list[AggregateFeature]:
    return [feature._replace(name=prefix + feature.name) for feature in features]
