"""Labeled examples of any task, and their features without message passing."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import scipy.sparse
import torch
from torch import Tensor

from graphsage.features.aggregates.plan import Examples
from graphsage.features.encoders.base import EncodedValues
from graphsage.graph import SparseRows, TensorGraph
from graphsage.graph.features import take_rows, to_dense
from graphsage.kernels import CSR, select_rows


class LabeledExamples(NamedTuple):
    """The examples of one split.

    Attributes:
        graph: The graph on which they are evaluated.
        members: Matrices of shape [examples, nodes] that list the nodes of each example. A node or a graph has one
            matrix. An edge has two: its source, then its target.
        y_true: The labels, in the target's format.
        format_ids: Maps example indices to the names to show to the user.
        edge_features: For edges, their own encoded columns, of shape [examples, features].
        cutoffs: The time as of which each example is computed, if they have times.
        weights: Their weights in the loss, if the user gave any.
    """

    graph: TensorGraph
    members: list[CSR]
    y_true: Tensor
    format_ids: Callable[[np.ndarray], list[str]]
    edge_features: Tensor | None = None
    cutoffs: Tensor | None = None
    weights: Tensor | None = None

    def take_rows(self, rows: np.ndarray) -> "LabeledExamples":
        """Return the examples at the ascending, distinct `rows`."""
        if len(rows) == len(self.y_true):
            return self
        indices = torch.from_numpy(rows)
        return LabeledExamples(
            self.graph,
            [select_rows(members, indices) for members in self.members],
            self.y_true[indices],
            lambda positions: self.format_ids(rows[positions]),
            *(
                None if values is None else values[indices]
                for values in (self.edge_features, self.cutoffs, self.weights)
            ),
        )

    def to_examples(self) -> Examples:
        """Return nodes or edges in the form that aggregates are computed for."""
        endpoints = [members.indices for members in self.members]
        return Examples.from_tensors(self.graph, endpoints, self.cutoffs, self.edge_features)

    def gather_features(self, indices: np.ndarray) -> EncodedValues:
        """Return, for the examples at `indices`, the mean node features of each of `members`, then `edge_features`.

        The result is sparse if the graph's features are.
        """
        matrices = [
            self._average_features(select_rows(csr, torch.from_numpy(indices)), indices) for csr in self.members
        ]
        if self.edge_features is not None:
            matrices.append(self.edge_features[indices].numpy())
        if isinstance(matrices[0], np.ndarray):
            return np.hstack(matrices)
        return scipy.sparse.hstack(matrices, "csr")

    def _average_features(self, members: CSR, indices: np.ndarray) -> EncodedValues:
        x = take_rows(self.graph.node_features, members.indices)
        if self.graph.feature_times is not None and self.cutoffs is not None:
            cutoffs = self.cutoffs[indices][members.expand_row_indices()]
            x = self.graph.feature_times.mask_features(x, members.indices, cutoffs)
        if isinstance(x, SparseRows):
            matrix = scipy.sparse.csr_array((x.get_values(), x.csr.indices, x.csr.indptr), x.shape)
        else:
            matrix = to_dense(x).flatten(1).float().numpy()
        if (members.degrees == 1).all():
            return matrix
        weights = 1 / members.degrees[members.expand_row_indices()]
        shape = (members.num_rows, members.nnz)
        return scipy.sparse.csr_array((weights, np.arange(members.nnz), members.indptr), shape) @ matrix

    def compute_degrees(self) -> np.ndarray:
        """Return for a node its degree, for an edge the degree of its target, and for a graph its number of nodes."""
        members = self.members[-1]
        if members.nnz > members.num_rows:
            return members.degrees.numpy()
        return compute_total_degrees(self.graph, members.indices)

    def get_first_nodes(self, indices: np.ndarray) -> Tensor:
        """Return one node of each example at `indices`; for an edge, its target."""
        members = self.members[-1]
        offsets = members.indptr[indices].clamp(max=members.nnz - 1)  # The last graph may have no nodes.
        return members.indices[offsets].long()


def compute_total_degrees(graph: TensorGraph, nodes: Tensor) -> np.ndarray:
    """Return the degree of each of `nodes`, summed over all blocks."""
    return np.sum([block.select_true_degrees(nodes).numpy() for block in graph.relations], axis=0)
