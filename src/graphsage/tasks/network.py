"""The interface that every task's network implements."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence

import numpy as np
from torch import Tensor, nn

from graphsage.features.aggregates.plan import Examples
from graphsage.graph import Features, TensorGraph
from graphsage.tasks.aggregate_input import AggregateInput
from graphsage.tasks.backbone import Backbone
from graphsage.tasks.shapes import Shapes
from graphsage.training.hyperparameters import Hyperparameters


class TaskNetwork(nn.Module, ABC):
    """A backbone and a task-specific head. Subclasses create `backbone` in their constructor."""

    backbone: Backbone

    def __init__(self, hyperparameters: Hyperparameters, shapes: Shapes) -> None:
        super().__init__()
        self.hyperparameters = hyperparameters
        self.shapes = shapes
        self.aggregate_input = None
        if shapes.aggregate_plan is not None:
            architecture = hyperparameters.architecture
            self.aggregate_input = AggregateInput(
                shapes.aggregate_plan, architecture.hidden_channels, architecture.dropout
            )

    def fit_input_encodings(self, graph: TensorGraph, examples: Examples) -> None:
        """Fit the quantile bins of the network's inputs, if it has any, to the training graph and examples."""
        input_embedding = self.backbone.input_embedding
        if input_embedding is not None and input_embedding.numeric_encoding is not None:
            input_embedding.numeric_encoding.fit(graph.node_features)
        if self.aggregate_input is not None:
            self.aggregate_input.fit(graph, examples)

    @abstractmethod
    def embed(self, graph: TensorGraph, indices: Tensor, cutoffs: Tensor | None = None) -> Tensor:
        """Return exact embeddings [len(indices), channels] of nodes, or of graphs for a graph-level network.

        In a temporal graph, each is computed as of its value in `cutoffs`, or else of the graph's reference time.
        """

    def embed_for_diagnostics(self, graph: TensorGraph, nodes: Tensor, cutoffs: Tensor | None = None) -> Tensor:
        """Return the embedding of the entity that each node belongs to. It may be approximate on a large graph."""
        return self.embed(graph, nodes, cutoffs)

    def predict_from_inputs(self, graph: TensorGraph, examples: Examples, aggregates: np.ndarray | None) -> Tensor:
        """Return the exact label outputs of a few examples, for a caller that has computed their aggregates.

        Args:
            graph: A graph that contains the examples' neighborhoods.
            examples: Nodes or edges. A whole graph is given by any of its nodes.
            aggregates: The result of `compute_aggregates`. It is read only if the network has an `aggregate_input`.
        """
        raise NotImplementedError(f"{type(self).__name__} does not predict a label.")

    def apply_head(
        self, layer_outputs: Sequence[Tensor], get_features: Callable[[], Features], *, embeddings: bool
    ) -> Tensor:
        """Compute some nodes' results from their cached layer outputs, for incremental inference.

        Args:
            layer_outputs: Each layer's output rows for the nodes.
            get_features: Returns the nodes' input features. Only networks that need them call it.
            embeddings: Whether to return embeddings instead of label outputs.
        """
        raise NotImplementedError(f"{type(self).__name__} does not compute its outputs node by node.")
