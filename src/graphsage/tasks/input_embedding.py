"""The layer before message passing, for nodes that their features do not distinguish."""

import torch
from torch import Tensor, nn
from torch.nn import functional

from graphsage.graph import Features, TensorGraph
from graphsage.graph.block import select_rows
from graphsage.graph.features import slice_rows, take_rows, to_fastest_layout
from graphsage.graph.transfer import get_device, to_device
from graphsage.kernels import CSR
from graphsage.nn.chunking import compute_in_chunks
from graphsage.nn.compat import get_compute_dtype
from graphsage.nn.linear import apply_linear
from graphsage.nn.linear_operator import SparseOperator, apply_and_concat
from graphsage.runtime.device import get_module_device
from graphsage.tasks.numeric_encoding import NumericEncoding
from graphsage.tasks.shapes import Shapes
from graphsage.training.hyperparameters import Hyperparameters

# The fraction of training steps that use no node vectors and no known labels, as inference on another graph does.
FEATURES_ONLY_PROBABILITY = 0.1
# A node with a known label is predicted with the labels of its fold hidden: about as many as a training step hides.
LABEL_FOLD_COUNT = 3
LOG_DEGREE_DIVISOR = 2.0  # Brings the logarithm of a typical degree near 1.

_LABEL_EMBEDDING_STD = 0.3
_SMOOTHING_STEPS_PER_ITERATION = 3
# Lower bounds for the eigenvalues of the Gram matrix, which is singular if there are fewer nodes than channels.
_MIN_RELATIVE_EIGENVALUE = 1e-6
_MIN_EIGENVALUE = 1e-30


def scale_degrees(degrees: Tensor) -> Tensor:
    """Return `log(1 + degrees) / LOG_DEGREE_DIVISOR`, the form in which edge counts are network inputs."""
    return degrees.log1p() / LOG_DEGREE_DIVISOR


class InputEmbedding(nn.Module):
    """The sum of a node's projected features, its projected degrees, its known label's embedding and its own vector.

    The last two are dropped at random in training, so that a node without them is still embedded by its neighbors.
    `graph.embedding_indices` gives each node's row in `node_vectors` and `known_labels`, or -1 if it has none. The
    labels of the nodes in `graph.label_mask` are hidden.

    Attributes:
        numeric_encoding: If set, this encoding of the raw numbers among the features is projected too.
        known_labels: For each embedding index, the class plus 1, or 0 if it is unknown. A final 0 serves index -1.
    """

    known_labels: Tensor

    def __init__(self, hyperparameters: Hyperparameters, shapes: Shapes) -> None:
        super().__init__()
        params = hyperparameters.input_embedding
        channels = hyperparameters.architecture.hidden_channels
        self.vector_dropout = params.vector_dropout
        self._num_relations = shapes.num_relations
        self.feature_projection = nn.Linear(shapes.feature_shape[0], channels)

        self.numeric_encoding = None
        if params.numeric_encoding is not None:
            is_piecewise = params.numeric_encoding == "piecewise"
            self.numeric_encoding = NumericEncoding(
                params.numeric_features, params.numeric_bins, is_piecewise=is_piecewise
            )
            self.numeric_projection = nn.Linear(self.numeric_encoding.out_channels, channels, bias=False)

        # In a temporal graph a degree depends on the cutoff, so it is part of the time encoding instead.
        self.degree_projection = None
        if not hyperparameters.is_temporal:
            self.degree_projection = nn.Linear(shapes.num_relations, channels, bias=False)

        self.node_vectors = None
        if params.node_vectors:
            self.node_vectors = nn.Embedding(shapes.vocabulary_size, channels, sparse=params.sparse_vectors)
            nn.init.normal_(self.node_vectors.weight, std=params.vector_scale)
            self.node_vectors.weight.requires_grad_(not params.freeze_vectors)

        self.label_embedding = None
        if params.known_labels:
            self.label_embedding = nn.Embedding(shapes.num_outputs + 1, channels, padding_idx=0)
            self.label_embedding.weight.data *= _LABEL_EMBEDDING_STD
            self.register_buffer("known_labels", torch.zeros(shapes.vocabulary_size + 1, dtype=torch.int32))

    def forward(self, graph: TensorGraph, nodes: Tensor | None = None) -> Tensor:
        """Return `[nodes, hidden_channels]` for the int32 indices `nodes`, or for all nodes, on the graph's device."""
        x = to_fastest_layout(graph.node_features)
        graph_device = get_device(x)
        device = get_module_device(self)
        # Shortcut relations come last, and their degrees carry no information.
        blocks = () if self.degree_projection is None else graph.relations[: self._num_relations]

        def embed_nodes(rows: Tensor | slice) -> Tensor:
            if isinstance(rows, slice):
                features = slice_rows(x, rows)
                indices = torch.arange(rows.start, rows.stop, device=graph_device)
            else:
                features = take_rows(x, rows)
                indices = rows
            degrees = indices.new_empty(len(indices), 0)
            if blocks:
                degrees = torch.stack([block.select_true_degrees(indices) for block in blocks], dim=1)
            embedded = self.embed_rows(
                to_device(features, device),
                to_device(degrees, device),
                to_device(select_rows(graph.embedding_indices, rows), device),
                label_mask=to_device(select_rows(graph.label_mask, rows), device),
            )
            return embedded.to(graph_device)

        if nodes is not None:
            return embed_nodes(nodes)
        row_width = 2 * self.feature_projection.out_features  # The running sum and one term.
        if self.numeric_encoding is not None:
            row_width += 2 * self.numeric_encoding.out_channels
        return compute_in_chunks(len(x), row_width, embed_nodes, force=graph_device != device)

    def embed_rows(
        self, x: Features, degrees: Tensor, embedding_indices: Tensor | None, *, label_mask: Tensor | None = None
    ) -> Tensor:
        """Embed nodes from their own values.

        Args:
            x: Node features `[rows, channels]`.
            degrees: `[rows, relations]`.
            embedding_indices: `[rows]`, or None if no node is in the vocabulary.
            label_mask: `[rows]`, True where a known label is hidden.

        Returns:
            `[rows, hidden_channels]`.
        """
        dtype = get_compute_dtype(self.feature_projection.weight)
        out = apply_linear([(x, self.feature_projection.weight)], self.feature_projection.bias, dtype)
        if self.numeric_encoding is not None:
            out = out + apply_linear([(self.numeric_encoding(x), self.numeric_projection.weight)], None, dtype)
        if self.degree_projection is not None:
            out = out + apply_linear([(scale_degrees(degrees), self.degree_projection.weight)], None, dtype)
        if embedding_indices is None:
            return out
        if self.training and torch.rand(()) < FEATURES_ONLY_PROBABILITY:
            return out

        if self.label_embedding is not None:
            labels = self.known_labels[embedding_indices]
            if label_mask is not None:
                labels = labels.masked_fill(label_mask, 0)
            out = out + self.label_embedding(labels).to(dtype)
        if self.node_vectors is not None:
            has_vector = embedding_indices >= 0
            if self.training:
                has_vector &= torch.rand(len(has_vector), device=has_vector.device) >= self.vector_dropout
            rows = has_vector.nonzero()[:, 0]
            out = out.index_add(0, rows, self.node_vectors(embedding_indices[rows]).to(dtype))
        return out


def assign_label_folds(known_labels: Tensor, embedding_indices: Tensor) -> Tensor:
    """Return the fold of each node that has a known label, and -1 for the others."""
    has_known_label = known_labels.cpu()[embedding_indices] > 0
    return torch.where(has_known_label, embedding_indices % LABEL_FOLD_COUNT, -1)


def hide_label_fold(known_labels: Tensor, embedding_indices: Tensor, fold: int) -> Tensor:
    """Return `embedding_indices` with -1 for the nodes of `fold`."""
    return embedding_indices.masked_fill(assign_label_folds(known_labels, embedding_indices) == fold, -1)


def compute_spectral_vectors(adjacency: CSR, channels: int, *, iterations: int = 12) -> Tensor:
    """Return unit-length rows `[nodes, channels]` that vary smoothly over the graph.

    They are the leading eigenvectors of the normalized adjacency matrix, approximated by subspace iteration.
    """
    scales = (adjacency.degrees + 1.0).rsqrt()
    normalized_adjacency = SparseOperator(adjacency, scales.index_select(0, adjacency.indices), scales)
    vectors = torch.randn(adjacency.num_rows, channels)
    for _ in range(iterations):
        for _ in range(_SMOOTHING_STEPS_PER_ITERATION):
            vectors = (apply_and_concat([normalized_adjacency], vectors, torch.float32) + vectors) / 2
        vectors = orthonormalize_columns(vectors)
    return functional.normalize(vectors)


def orthonormalize_columns(vectors: Tensor) -> Tensor:
    """Return an orthonormal basis of the columns of `vectors`, from the eigenvectors of their Gram matrix."""
    eigenvalues, eigenvectors = torch.linalg.eigh((vectors.T @ vectors).double())
    min_eigenvalue = _MIN_RELATIVE_EIGENVALUE * float(eigenvalues[-1]) + _MIN_EIGENVALUE
    return vectors @ (eigenvectors * eigenvalues.clamp(min=min_eigenvalue).rsqrt()).float()
