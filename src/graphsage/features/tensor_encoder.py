"""The encoder of a graph that is given as tensors, which only validates its shapes and values."""

from dataclasses import dataclass
from typing import Self

from torch import Tensor

from graphsage.data.dataset import Dataset
from graphsage.data.parsing.timestamps import TimeFormat
from graphsage.errors import InputError
from graphsage.features.columns import ColumnSpan
from graphsage.graph import SparseRows, TensorGraph
from graphsage.graph.features import to_fastest_layout


@dataclass(frozen=True)
class TensorGraphEncoder:
    """Passes a graph of tensors through unchanged, and requires the shapes of the training graph.

    Attributes:
        node_feature_shape: The shape of one node's features.
        has_edge_weight: Whether the training graph had edge weights.
        edge_feature_shape: The shape of one edge's features, or None without them.
        has_edge_time: Whether the training graph had edge times.
        directed: Whether the reversed edges are added as a second block.
    """

    node_feature_shape: list[int]
    has_edge_weight: bool
    edge_feature_shape: list[int] | None
    has_edge_time: bool
    directed: bool

    @classmethod
    def fit(cls, dataset: Dataset) -> Self:
        """Record the shapes of `dataset`, which must have been made from tensors."""
        roles = dataset.roles
        if roles.weight or roles.edge_feature or roles.ignore or roles.has_time:
            raise InputError(
                "`weight`, `edge_feature`, `time` and `ignore` name columns of tables. "
                "A graph of tensors is used as given."
            )
        return cls._from_graph(_get_tensor_graph(dataset), directed=roles.directed)

    @classmethod
    def _from_graph(cls, graph: TensorGraph, *, directed: bool) -> Self:
        block = graph.relations[0]
        return cls(
            node_feature_shape=list(graph.node_features.shape[1:]),
            has_edge_weight=block.weights is not None,
            edge_feature_shape=None if block.edge_features is None else list(block.edge_features.shape[1:]),
            has_edge_time=block.times is not None,
            directed=directed,
        )

    @property
    def has_featureless_nodes(self) -> bool:
        return False

    def has_node_features(self, node_type: str) -> bool:
        return True

    def is_block_weighted(self, block_index: int) -> bool:
        """Return whether that block of the encoded graph has edge weights."""
        return self.has_edge_weight

    @property
    def time_formats(self) -> dict[str, TimeFormat]:
        """Empty, because the times of tensors are used as they are."""
        return {}

    def validate_dataset(self, dataset: Dataset) -> None:
        """Raise InputError unless `dataset` was made from tensors with the shapes of the training graph."""
        actual = self._from_graph(_get_tensor_graph(dataset), directed=self.directed)
        comparisons = [
            ("features of shape", self.node_feature_shape, actual.node_feature_shape),
            ("edge weights:", self.has_edge_weight, actual.has_edge_weight),
            ("edge features of shape", self.edge_feature_shape, actual.edge_feature_shape),
            ("edge times:", self.has_edge_time, actual.has_edge_time),
        ]
        for name, expected_value, actual_value in comparisons:
            if actual_value != expected_value:
                raise InputError(
                    f"The model was trained with {name} {expected_value}, but this graph has {name} {actual_value}."
                )

    def encode(self, dataset: Dataset) -> TensorGraph:
        """Return the graph's blocks, and its node features as float32 in their fastest layout."""
        self.validate_dataset(dataset)
        graph = _get_tensor_graph(dataset)
        x = graph.node_features
        x = to_fastest_layout(x if isinstance(x, SparseRows) else x.detach().float())
        _validate_finite("node_features", x.values if isinstance(x, SparseRows) else x)
        for block in graph.relations:
            _validate_finite("edge_features", block.edge_features)
        encoded = TensorGraph(x, graph.relations, relation_names=graph.relation_names)
        return encoded.with_reverse() if self.directed else encoded

    def get_column_spans(self) -> list[ColumnSpan]:
        """Return one span for each index of the first feature dimension."""
        return [ColumnSpan(f"x[{index}]", slice(index, index + 1)) for index in range(self.node_feature_shape[0])]

    def describe(self) -> list[str]:
        """Return the lines that list the inputs in a model's description."""
        return [f"  features of shape {self.node_feature_shape}, as given"]


def _get_tensor_graph(dataset: Dataset) -> TensorGraph:
    if dataset.tensor_graph is None:
        raise InputError("This model was trained on tensors, so it needs a gs.Graph(node_features, edge_index).")
    return dataset.tensor_graph


def _validate_finite(name: str, values: Tensor | None) -> None:
    if values is None or not values.numel():
        return
    # NaN propagates to the bounds, and computing them allocates no mask.
    if not all(bound.isfinite() for bound in values.float().aminmax()):
        raise InputError(f"{name} holds NaN or infinity. Fill those in, or use gs.Graph.from_tables, which does.")
