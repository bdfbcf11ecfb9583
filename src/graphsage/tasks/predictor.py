"""The interface of the networks that predict a label for each node or graph."""

from abc import abstractmethod
from collections.abc import Iterator, Sequence

import torch
from torch import Tensor

from graphsage.graph import TensorGraph
from graphsage.kernels import CSR
from graphsage.targets.base import Target
from graphsage.tasks.network import TaskNetwork


class Predictor(TaskNetwork):
    """A network from a graph to one row of outputs for each entity.

    `indices` are node indices for a node-level network, and graph indices for a graph-level one. In a temporal graph,
    `cutoffs` has the time as of which each is computed, so an index may repeat. None means the graph's reference time.
    """

    @abstractmethod
    def iter_losses(
        self,
        graph: TensorGraph,
        indices: Tensor,
        y_true: Tensor,
        target: Target,
        cutoffs: Tensor | None = None,
        weights: Tensor | None = None,
    ) -> Iterator[Tensor]:
        """Yield the loss of each batch of one epoch. `weights` multiply the examples' losses."""

    @abstractmethod
    def predict(self, graph: TensorGraph, indices: Tensor, cutoffs: Tensor | None = None) -> Tensor:
        """Return the exact outputs, of shape [len(indices), num_outputs]."""

    @staticmethod
    @abstractmethod
    def get_member_nodes(graph: TensorGraph, indices: Tensor) -> CSR:
        """Return a matrix with a row for each entity, which lists its nodes."""

    @abstractmethod
    def pool_node_values(self, graph: TensorGraph, values: Tensor, indices: Tensor) -> Tensor:
        """Return the mean of `values` [num_nodes] over each entity's nodes."""

    def predict_approximate(self, graph: TensorGraph, indices: Tensor, cutoffs: Tensor | None = None) -> Tensor:
        """Return outputs close to those of `predict`, at a cost that does not grow with the graph."""
        return self.predict(graph, indices, cutoffs)

    def mask_labels(self, graph: TensorGraph, indices: Tensor) -> TensorGraph:
        """Return `graph` with the known labels of these entities hidden from every node."""
        return graph

    def _draw_batches(self, example_count: int) -> Sequence[Tensor]:
        """Return the positions of each batch's examples, in a new random order."""
        return torch.randperm(example_count).split(self.hyperparameters.optimization.batch_size or example_count)
