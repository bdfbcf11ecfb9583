"""The network dimensions that the data determines."""

from dataclasses import dataclass
from typing import Self

from graphsage.features.aggregates.plan import AggregatePlan
from graphsage.graph import TensorGraph


@dataclass(frozen=True)
class Shapes:
    """With the hyperparameters, these determine the shape of every weight.

    Attributes:
        feature_shape: The shape of one node's features: the channels, and then the grid if there is one.
        edge_channels: The number of channels of the edge features, or None if there are none.
        num_relations: The number of relation blocks in the graph, not counting shortcuts.
        num_outputs: The width of the label's output.
        vocabulary_size: The number of nodes that have a learned vector or a known label.
        num_filter_targets: The number of nodes that have a vector in a link model's graph filter.
        aggregate_plan: The neighborhood aggregates that the network reads, if it predicts a label in time.
    """

    feature_shape: tuple[int, ...]
    edge_channels: int | None
    num_relations: int
    num_outputs: int
    vocabulary_size: int = 0
    num_filter_targets: int = 0
    aggregate_plan: AggregatePlan | None = None

    @classmethod
    def from_graph(cls, graph: TensorGraph, num_outputs: int, vocabulary_size: int = 0) -> Self:
        """Read the input dimensions from an encoded graph."""
        edge_features = graph.relations[0].edge_features
        edge_channels = None
        if edge_features is not None:
            edge_channels = edge_features.shape[1] if edge_features.ndim > 1 else 1
        return cls(
            feature_shape=tuple(graph.node_features.shape[1:]),
            edge_channels=edge_channels,
            num_relations=len(graph.relations),
            num_outputs=num_outputs,
            vocabulary_size=vocabulary_size,
        )
