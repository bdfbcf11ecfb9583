"""Which examples a model learned from, so that evaluation never reports them as held out."""

from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from graphsage.data.dataset import Dataset
from graphsage.data.ids import Ids, salt_hashes
from graphsage.data.split import Split
from graphsage.graph import Features, SparseRows, TensorGraph
from graphsage.nn.linear import project_features
from graphsage.tasks.agreement import MIN_RELATED_KAPPA, compute_collision_probability, compute_kappa
from graphsage.tasks.node_vocabulary import NodeVocabulary, hash_nodes
from graphsage.tasks.predictor import Predictor

# An arbitrary factor that keeps a label from canceling a feature. Stored digests depend on it.
_LABEL_WEIGHT = 0.7
DIGEST_TOLERANCE = 1e-4
_NEIGHBOR_BYTES_PER_EDGE = 16
_TIME_DECIMALS = 3  # A time keeps its hash if a file format rounds it to milliseconds.


class ExampleDigests(NamedTuple):
    """One number for each example from each kind of evidence. `neighbors` is a MinHash."""

    features: Tensor
    labels: Tensor
    neighbors: Tensor


@dataclass(frozen=True)
class TrainingManifest:
    """One row for each training and validation example, sorted by `id_hashes`.

    Attributes:
        id_hashes: A hash of the example's id and, if it has one, of its `label_time`.
        digests: The sum of the digests of its features and of its label.
        label_digests: The digest of its label. Empty in a model of format 1.
        neighbor_digests: The digest of its neighbors. Empty in a model of format 1.
        splits: The example's `Split`, as int8.
        latest_time: Not a row for each example, but one float64 value: the latest `label_time`. Empty without times.
    """

    id_hashes: Tensor
    digests: Tensor
    label_digests: Tensor
    neighbor_digests: Tensor
    splits: Tensor
    latest_time: Tensor

    @classmethod
    def from_examples(
        cls, ids: Ids, digests: ExampleDigests, splits: np.ndarray, times: np.ndarray | None = None
    ) -> Self:
        id_hashes, order = _hash_examples(ids, times).sort()
        return cls(
            id_hashes=id_hashes,
            digests=(digests.features + digests.labels)[order],
            label_digests=digests.labels[order],
            neighbor_digests=digests.neighbors[order],
            splits=torch.from_numpy(splits).to(torch.int8)[order],
            latest_time=torch.empty(0) if times is None else torch.from_numpy(times).max()[None],
        )

    def get_splits_by_id(self, ids: Ids) -> np.ndarray:
        """Return the `Split` of each id, which is `Split.TEST` if the model did not learn from it."""
        rows, is_found = self._find_rows(ids)
        return torch.where(is_found, self.splits[rows], Split.TEST.value).numpy()

    def match_examples(self, ids: Ids, digests: ExampleDigests, times: np.ndarray | None = None) -> np.ndarray:
        """Like `get_splits_by_id`, but all examples are `Split.TEST` if they belong to another graph."""
        rows, is_found = self._find_rows(ids, times)
        if times is not None and not is_found.any():  # A model of format 1 stored no times.
            rows, is_found = self._find_rows(ids)
        found_digests = ExampleDigests(*(values[is_found] for values in digests))
        is_training_graph = bool(is_found.any()) and self._is_training_graph(rows[is_found], found_digests)
        return torch.where(is_found & is_training_graph, self.splits[rows], Split.TEST.value).numpy()

    def get_feature_digests(self, vocabulary: NodeVocabulary, known_labels: Tensor, node_type: str) -> Tensor:
        """Return `GraphMatcher.feature_digests` for the `known_labels` of an `InputEmbedding`."""
        indices = vocabulary.lookup_hashes(salt_hashes(self.id_hashes.numpy().view(np.uint64), node_type))
        digests = torch.zeros(len(known_labels)).index_put_((indices,), self.digests)
        return (digests - _compute_label_digests(known_labels - 1)).masked_fill_(known_labels == 0, torch.nan)

    def _is_training_graph(self, rows: Tensor, digests: ExampleDigests) -> bool:
        """Return whether two of features, labels and neighbors agree with those of the stored `rows`.

        One alone does not suffice: two boards of a game have the same edges, and labels may follow the ids.
        """
        if not len(self.label_digests):
            return _is_above_chance(self.digests[rows], digests.features + digests.labels)
        stored_labels = self.label_digests[rows]
        stored_features = self.digests[rows] - stored_labels
        has_same_labels = _is_above_chance(stored_labels, digests.labels)
        has_same_neighbors = _is_above_chance(self.neighbor_digests[rows], digests.neighbors)
        all_features = self.digests - self.label_digests
        if are_digests_equal(all_features, all_features[:1]).all():  # Constant features are no evidence.
            return has_same_neighbors
        has_same_features = _is_above_chance(stored_features, digests.features)
        return sum([has_same_features, has_same_labels, has_same_neighbors]) >= 2

    def _find_rows(self, ids: Ids, times: np.ndarray | None = None) -> tuple[Tensor, Tensor]:
        """Return a valid row for each id, and a mask of the ids that their row holds."""
        hashes = _hash_examples(ids, times)
        rows = torch.searchsorted(self.id_hashes, hashes).clamp(max=len(self.id_hashes) - 1)
        return rows, self.id_hashes[rows] == hashes


def compute_example_digests(
    network: Predictor, dataset: Dataset, graph: TensorGraph, indices: Tensor, y_true: Tensor
) -> ExampleDigests:
    """Return the digests of the entities at `indices` of `graph`, which is the encoded `dataset`."""
    return ExampleDigests(
        features=network.pool_node_values(graph, project_rows(graph.node_features), indices),
        labels=_compute_label_digests(y_true),
        neighbors=network.pool_node_values(graph, _compute_neighbor_minhashes(dataset, graph), indices),
    )


def are_digests_equal(first: Tensor, second: Tensor) -> Tensor:
    """Return a mask of the digests that differ only by rounding."""
    return torch.isclose(first, second, rtol=DIGEST_TOLERANCE, atol=DIGEST_TOLERANCE)


def _is_above_chance(stored: Tensor, current: Tensor) -> bool:
    agreement = float(are_digests_equal(stored, current).double().mean())
    return compute_kappa(agreement, compute_collision_probability(stored, DIGEST_TOLERANCE)) > MIN_RELATED_KAPPA


def _compute_label_digests(y_true: Tensor) -> Tensor:
    return _LABEL_WEIGHT * project_rows(y_true[:, :1] if y_true.is_floating_point() else y_true)


def _compute_neighbor_minhashes(dataset: Dataset, graph: TensorGraph) -> Tensor:
    """Return a number in [0, 1] for each node, which agrees in two graphs as often as its neighbors do."""
    node_hashes = hash_nodes(dataset)
    minima = np.full(graph.num_nodes, np.iinfo(np.uint64).max, np.uint64)
    for block in graph.relations:
        for rows in block.csr.split_rows(_NEIGHBOR_BYTES_PER_EDGE):
            indptr = block.csr.indptr[rows.start : rows.stop + 1].numpy()
            nonempty_rows = np.flatnonzero(np.diff(indptr))
            neighbor_hashes = node_hashes[block.csr.indices[indptr[0] : indptr[-1]].numpy()]
            row_minima = np.minimum.reduceat(neighbor_hashes, indptr[nonempty_rows] - indptr[0])
            np.minimum.at(minima, rows.start + nonempty_rows, row_minima)
    return torch.from_numpy(minima.astype(np.uint32) / 2.0**32).float()  # The low bits of a minimum are uniform.


def project_rows(values: Features) -> Tensor:
    """Return one number for each row: a fixed projection of its values."""
    if not isinstance(values, SparseRows):
        values = values.reshape(len(values), -1).float()
    coefficients = torch.arange(1, values.shape[1] + 1).double().sin().float()
    return project_features(values, [coefficients[None]], torch.float32)[:, 0]


def _hash_examples(ids: Ids, times: np.ndarray | None) -> Tensor:
    hashes = ids.compute_hashes()
    if times is not None:
        hashes = pd.util.hash_array(hashes) + pd.util.hash_array(times.round(_TIME_DECIMALS))
    return torch.from_numpy(hashes.view(np.int64))
