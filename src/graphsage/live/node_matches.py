"""The result of a `GraphMatcher` on a live graph, kept in step with updates."""

from collections.abc import Sequence
from functools import partial

import numpy as np
import pyarrow as pa
import torch

from graphsage.data.dataset import Dataset
from graphsage.data.ids import Ids
from graphsage.graph import Features
from graphsage.live.activation_cache import ActivationCache
from graphsage.live.arrays import GrowableArray
from graphsage.live.changes import Node
from graphsage.live.edge_store import EdgeStore
from graphsage.live.undo_log import UndoLog
from graphsage.tasks.graph_matcher import GraphMatcher, log_matches
from graphsage.tasks.node_vocabulary import NodeVocabulary


def find_id_indices(vocabulary: NodeVocabulary, nodes: Sequence[Node]) -> np.ndarray:
    """Return the embedding index of each node's id, or -1."""
    id_indices = np.full(len(nodes), -1)
    for node_type in {node.node_type for node in nodes}:
        positions = [position for position, node in enumerate(nodes) if node.node_type == node_type]
        keys = pa.array([nodes[position].key for position in positions], pa.large_string())
        id_indices[positions] = vocabulary.lookup_hashes(Ids(keys, keys).compute_hashes(node_type))
    return id_indices


class NodeMatches:
    """Each node's evidence and the sum over all nodes, starting from `dataset`, whose encoded features are `x`."""

    def __init__(self, undo_log: UndoLog, matcher: GraphMatcher, dataset: Dataset, x: Features) -> None:
        self._matcher = matcher
        id_indices = matcher.vocabulary.get_indices(dataset).numpy()
        evidence = matcher.collect_evidence(np.arange(len(x)), id_indices, dataset.edges.values(), lambda: x)
        self._id_indices = GrowableArray(undo_log, id_indices)
        self._evidence = GrowableArray(undo_log, evidence)
        self._totals = GrowableArray(undo_log, evidence.sum(0))
        log_matches(id_indices, self.get_embedding_indices())

    def get_embedding_indices(self, nodes: np.ndarray | slice = slice(None)) -> np.ndarray:
        """Return the embedding index of each of `nodes`, or -1."""
        match_level = self._matcher.compute_match_level(self._totals.values)
        return self._matcher.select_indices(self._id_indices.values[nodes], self._evidence.values[nodes], match_level)

    def add_nodes(self, nodes: Sequence[Node]) -> None:
        """Append `nodes` with no evidence. Their ids may have been in the training graph."""
        self._id_indices.append(len(nodes), find_id_indices(self._matcher.vocabulary, nodes))
        self._evidence.pad_to_length(len(self._id_indices))

    def update_nodes(
        self, nodes: np.ndarray, is_present: np.ndarray, edges: EdgeStore, activations: ActivationCache
    ) -> np.ndarray:
        """Collect the evidence of changed `nodes` again, and return the nodes whose embedding index may differ now.

        Args:
            nodes: The distinct int32 indices of the nodes whose features or edges changed.
            is_present: A mask over `nodes`, which is False for a removed node.
            edges: The current edges.
            activations: The cache with the current features.
        """
        edge_tables = [incident.edges for incident in edges.gather_incident_edges(nodes).values()]
        get_features = partial(activations.features.take_rows, torch.from_numpy(nodes))
        evidence = self._matcher.collect_evidence(nodes, self._id_indices.values, edge_tables, get_features)
        evidence[~is_present] = 0

        previous_level = self._matcher.compute_match_level(self._totals.values)
        totals = self._totals.values + (evidence - self._evidence.values[nodes]).sum(0)
        self._totals.put(np.arange(len(totals)), totals)
        self._evidence.put(nodes, evidence)
        if self._matcher.compute_match_level(totals) != previous_level:
            return np.arange(len(self._evidence), dtype=np.int32)
        return nodes
