"""The result of a `GraphMatcher` on a live graph with times, where it depends only on totals over the edges."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager

import numpy as np

from graphsage.data.dataset import Dataset, EdgeTable
from graphsage.live.arrays import GrowableArray
from graphsage.live.changes import Node
from graphsage.live.node_matches import find_id_indices
from graphsage.live.temporal.block_store import BlockStore
from graphsage.live.undo_log import UndoLog
from graphsage.tasks.graph_matcher import Evidence, GraphMatcher, log_matches


class TemporalMatches:
    """The evidence of the whole graph, starting from `dataset`."""

    def __init__(self, undo_log: UndoLog, matcher: GraphMatcher, dataset: Dataset, blocks: BlockStore) -> None:
        self._matcher = matcher
        self._blocks = blocks
        nodes = np.arange(dataset.num_nodes)
        id_indices = matcher.vocabulary.get_indices(dataset).numpy()
        evidence = matcher.collect_evidence(nodes, id_indices, dataset.edges.values(), None)
        self._id_indices = GrowableArray(undo_log, id_indices)
        self._totals = GrowableArray(undo_log, evidence.sum(0))
        log_matches(id_indices, self.get_embedding_indices(nodes))

    @property
    def match_level(self) -> int:
        return self._matcher.compute_match_level(self._totals.values)

    def get_embedding_indices(self, nodes: np.ndarray) -> np.ndarray:
        """Return the embedding index of each of `nodes`, or -1."""
        no_evidence = np.zeros((len(nodes), len(Evidence)), np.int32)
        return self._matcher.select_indices(self._id_indices.values[nodes], no_evidence, self.match_level)

    def add_nodes(self, nodes: Sequence[Node]) -> None:
        self._id_indices.append(len(nodes), find_id_indices(self._matcher.vocabulary, nodes))

    @contextmanager
    def track_pairs(self, edges: EdgeTable) -> Iterator[None]:
        """Update the totals for the pairs of `edges` that gain their first edge or lose their last inside the block."""
        vocabulary = self._matcher.vocabulary
        sample = vocabulary.sample_edges([edges], self._id_indices.values)
        was_linked = self._mask_linked(sample.endpoints)
        yield
        changes = self._mask_linked(sample.endpoints).astype(np.int64) - was_linked
        counts = np.array([changes.sum(), changes[vocabulary.contains_edges(sample.hashes)].sum()])
        columns = np.array([Evidence.SAMPLED_EDGES, Evidence.TRAINING_EDGES])
        self._totals.put(columns, self._totals.values[columns] + 2 * counts)  # A pair counts at both endpoints.

    def _mask_linked(self, endpoints: np.ndarray) -> np.ndarray:
        return np.array([len(self._blocks.find_pair_numbers(*pair)) > 0 for pair in endpoints.tolist()], bool)
