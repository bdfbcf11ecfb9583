"""Which nodes of a graph are nodes of the training graph, and so keep their learned vectors and known labels.

Ids alone can match by chance, as when two graphs both count from 0. A node is matched if:

- it still has one of its training edges, unless edges have times;
- its features are unchanged, if it has a known label;
- the graph's match level covers it. The level rises from no nodes to all nodes with the agreement of the edges and
  features of the whole graph, so a graph that changes gradually loses its matches gradually.

The result is a function of the graph's content. Batch queries, live graphs and restarted servers therefore agree.
"""

import logging
import math
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from enum import IntEnum
from functools import cached_property

import numpy as np
import torch
from torch import Tensor

from graphsage.data.dataset import Dataset, EdgeTable
from graphsage.errors import format_count
from graphsage.graph import Features
from graphsage.tasks.agreement import (
    MIN_IDENTICAL_KAPPA,
    MIN_RELATED_KAPPA,
    compute_collision_probability,
    compute_kappa,
)
from graphsage.tasks.node_vocabulary import NodeVocabulary
from graphsage.tasks.training_manifest import DIGEST_TOLERANCE, are_digests_equal, project_rows

logger = logging.getLogger(__name__)

MAX_MATCH_LEVEL = 256


class Evidence(IntEnum):
    """The columns of the counts that `GraphMatcher.collect_evidence` returns for each node."""

    SAMPLED_EDGES = 0
    TRAINING_EDGES = 1
    KNOWN_LABEL = 2
    UNCHANGED_FEATURES = 3


@dataclass(frozen=True, eq=False)
class GraphMatcher:
    """Matches the nodes of any graph to a model's vocabulary.

    Attributes:
        vocabulary: The training graph's nodes and sampled edges.
        feature_digests: For each embedding index, the digest of the training features of a node with a known label,
            and otherwise NaN. A final NaN serves index -1. None if the model has no known labels.
        fixed_match_level: For matching a part of a graph, the level of the whole.
    """

    vocabulary: NodeVocabulary
    feature_digests: Tensor | None = None
    fixed_match_level: int | None = None

    def match_graph(self, dataset: Dataset, get_features: Callable[[], Features] | None = None) -> Tensor:
        """Return each node's embedding index, or -1, and log the result. See `collect_evidence` for `get_features`."""
        id_indices = self.vocabulary.get_indices(dataset).numpy()
        nodes = np.arange(dataset.num_nodes)
        evidence = self.collect_evidence(nodes, id_indices, dataset.edges.values(), get_features)
        indices = self.select_indices(id_indices, evidence, self.compute_match_level(evidence.sum(0)))
        log_matches(id_indices, indices)
        return torch.from_numpy(indices)

    def collect_evidence(
        self,
        nodes: np.ndarray,
        id_indices: np.ndarray,
        edge_tables: Iterable[EdgeTable],
        get_features: Callable[[], Features] | None,
    ) -> np.ndarray:
        """Return the int32 counts `[len(nodes), len(Evidence)]`.

        Args:
            nodes: Node indices.
            id_indices: The embedding index of the id of every node of the graph, or -1.
            edge_tables: At least the edges of `nodes`.
            get_features: Returns the encoded features of `nodes`. It is required only with `feature_digests`.
        """
        sample = self.vocabulary.sample_edges(edge_tables, id_indices)
        is_training_edge = self.vocabulary.contains_edges(sample.hashes)
        evidence = np.zeros((len(nodes), len(Evidence)), np.int32)
        evidence[:, Evidence.SAMPLED_EDGES] = _count_occurrences(nodes, sample.endpoints)
        evidence[:, Evidence.TRAINING_EDGES] = _count_occurrences(nodes, sample.endpoints[is_training_edge])
        if self.feature_digests is not None:
            assert get_features is not None
            expected_digests = self.feature_digests[torch.from_numpy(id_indices[nodes])]
            is_unchanged = are_digests_equal(expected_digests, project_rows(get_features()))
            evidence[:, Evidence.KNOWN_LABEL] = ~expected_digests.isnan().numpy()
            evidence[:, Evidence.UNCHANGED_FEATURES] = is_unchanged.numpy()
        return evidence

    def compute_match_level(self, totals: np.ndarray) -> int:
        """Return a level from 0 (another graph) to `MAX_MATCH_LEVEL`, from the sum of the evidence of all nodes."""
        if self.fixed_match_level is not None:
            return self.fixed_match_level
        # The graph may have grown since training, or be a part of what it was. Each edge counts at both endpoints.
        comparable_count = min(totals[Evidence.SAMPLED_EDGES], 2 * len(self.vocabulary.edge_hashes))
        edge_agreement = totals[Evidence.TRAINING_EDGES] / max(comparable_count, 1)
        kappa = compute_kappa(edge_agreement, float(self.vocabulary.chance_overlap))
        if totals[Evidence.KNOWN_LABEL]:
            feature_agreement = totals[Evidence.UNCHANGED_FEATURES] / totals[Evidence.KNOWN_LABEL]
            kappa = min(kappa, compute_kappa(feature_agreement, self._chance_feature_agreement))
        fraction = (kappa - MIN_RELATED_KAPPA) / (MIN_IDENTICAL_KAPPA - MIN_RELATED_KAPPA)
        return math.floor(MAX_MATCH_LEVEL * min(max(fraction, 0), 1))

    def select_indices(self, id_indices: np.ndarray, evidence: np.ndarray, match_level: int) -> np.ndarray:
        """Return `id_indices` with -1 for the nodes that are not matched. `evidence` has a row for each."""
        if not match_level:
            return np.full_like(id_indices, -1)
        requires_edge = self.vocabulary.requires_edge.numpy()[id_indices]
        has_same_edges = (evidence[:, Evidence.TRAINING_EDGES] > 0) | ~requires_edge
        has_same_features = evidence[:, Evidence.UNCHANGED_FEATURES] == evidence[:, Evidence.KNOWN_LABEL]
        is_covered = self.vocabulary.node_hashes.numpy()[id_indices] % MAX_MATCH_LEVEL < match_level
        return np.where(has_same_edges & has_same_features & is_covered, id_indices, -1)

    @cached_property
    def _chance_feature_agreement(self) -> float:
        assert self.feature_digests is not None
        return compute_collision_probability(self.feature_digests[~self.feature_digests.isnan()], DIGEST_TOLERANCE)


def log_matches(id_indices: np.ndarray, embedding_indices: np.ndarray) -> None:
    """Log how many of the ids that occur in the training graph were matched."""
    id_count = int((id_indices >= 0).sum())
    matched_count = int((embedding_indices >= 0).sum())
    if matched_count:
        message = f"{format_count(matched_count, 'node')} are known to the model"
        if matched_count < len(id_indices):
            message += f", and {len(id_indices) - matched_count:,} are embedded from their neighbors"
        logger.info(f"This is the graph that was trained on: {message}.")
    elif id_count:
        logger.warning(
            f"{format_count(id_count, 'id')} also occur in the training graph, but with other edges or features. This "
            "is taken as another graph, so what was learned for those ids is not used."
        )
    else:
        logger.info("This is not the graph that was trained on, so every node is embedded from its neighbors.")


def _count_occurrences(nodes: np.ndarray, endpoints: np.ndarray) -> np.ndarray:
    sorted_endpoints = np.sort(endpoints, axis=None)
    counts: np.ndarray = sorted_endpoints.searchsorted(nodes, "right") - sorted_endpoints.searchsorted(nodes)
    return counts
