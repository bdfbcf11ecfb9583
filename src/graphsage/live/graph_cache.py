"""The tensors of a live graph: node indices, edges and activations, kept in step with updates."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial

import numpy as np
import torch
from torch import Tensor

from graphsage.features.graph_encoder import TableGraphEncoder
from graphsage.live.activation_cache import ActivationCache
from graphsage.live.change_log import ChangeLog
from graphsage.live.changes import Node, group_by_relation
from graphsage.live.edge_store import EdgeStore, merge_node_sets
from graphsage.live.node_index import NodeIndex
from graphsage.live.node_matches import NodeMatches
from graphsage.live.undo_log import UndoLog
from graphsage.live.validation import ValidatedUpdate
from graphsage.tasks.graph_matcher import GraphMatcher
from graphsage.tasks.input_embedding import LABEL_FOLD_COUNT, assign_label_folds, hide_label_fold
from graphsage.tasks.network import TaskNetwork
from graphsage.tasks.results import require_finite


class GraphCache:
    """The encoded graph and the activations of `network` on it, starting from `change_log.base`.

    `graph_matcher` is None if the model has no node vocabulary. A network with known labels has more activations
    for each fold of them, from which the nodes of that fold are predicted.
    """

    def __init__(
        self,
        network: TaskNetwork,
        graph_encoder: TableGraphEncoder,
        graph_matcher: GraphMatcher | None,
        change_log: ChangeLog,
    ) -> None:
        dataset = change_log.base
        self._network = network
        self.undo_log = UndoLog()
        self.node_index = NodeIndex(self.undo_log, change_log)
        self.edges = EdgeStore(self.undo_log, dataset, graph_encoder)
        x = graph_encoder.encode_nodes({node_type: nodes.table for node_type, nodes in dataset.nodes.items()})
        self._matches = None
        embedding_indices = None
        if graph_matcher is not None:
            self._matches = NodeMatches(self.undo_log, graph_matcher, dataset, x)
            embedding_indices = torch.from_numpy(self._matches.get_embedding_indices())
        self.activations = ActivationCache(self.undo_log, network.backbone, x, self.edges, embedding_indices)
        self._known_labels = network.backbone.known_labels
        self._fold_caches = [
            ActivationCache(self.undo_log, network.backbone, x, self.edges, fold_indices)
            for fold_indices in self._hide_label_folds(embedding_indices)
        ]
        self._caches = [self.activations, *self._fold_caches]

    @property
    def is_dry_run(self) -> bool:
        """Whether the current changes will be rolled back."""
        return self.undo_log.is_recording

    def apply_update(self, update: ValidatedUpdate) -> None:
        """Change the nodes and edges, and record the affected nodes. No activation is recomputed yet."""
        change = update.change
        rewired_nodes: list[np.ndarray] = []
        changed_nodes = np.empty(0, np.int32)
        for relation_name, occurrences in group_by_relation(change.remove_occurrences).items():
            sources, targets = self.node_index.find_endpoint_indices(occurrences)
            self.edges.remove_occurrences(relation_name, sources, targets, [edge.ordinal for edge in occurrences])
            rewired_nodes += [sources, targets]
        for relation_name, removed_edges in group_by_relation(change.remove_edges).items():
            sources, targets = self.node_index.find_endpoint_indices(removed_edges)
            self.edges.remove_pairs(relation_name, sources, targets)
            rewired_nodes += [sources, targets]
        if change.remove_nodes:
            removed_nodes = np.unique(self.node_index.find_indices(change.remove_nodes))
            rewired_nodes.append(self.edges.expand_to_neighbors(removed_nodes))
            self.edges.remove_incident_edges(removed_nodes)
            self.node_index.is_present.put(removed_nodes, False)
        if update.node_features is not None:
            self._add_nodes([node for node in update.node_rows if self.node_index.find_index(node) < 0])
            changed_nodes = self.node_index.find_indices(list(update.node_rows))
            self.node_index.is_present.put(changed_nodes, True)
            for cache in self._caches:
                cache.set_features(changed_nodes, update.node_features)
        for relation_name, added_edges in group_by_relation(change.edges).items():
            sources, targets = self.node_index.find_endpoint_indices(added_edges)
            self.edges.add_edges(relation_name, sources, targets, update.added_edges[relation_name].values)
            rewired_nodes += [sources, targets]

        for cache in self._caches:
            cache.record_edge_changes(*rewired_nodes)
        if self._matches is not None and not change.is_empty:
            nodes = merge_node_sets([changed_nodes, *rewired_nodes])
            is_present = self.node_index.is_present.values[nodes]
            nodes = self._matches.update_nodes(nodes, is_present, self.edges, self.activations)
            indices = torch.from_numpy(self._matches.get_embedding_indices(nodes))
            for cache, cache_indices in zip(self._caches, [indices, *self._hide_label_folds(indices)], strict=True):
                cache.set_embedding_indices(nodes, cache_indices.numpy())

    def refresh_stale_rows(self, max_rows: int | None) -> bool:
        """Recompute up to `max_rows` stale rows of one layer. Return whether there were any."""
        return any(cache.refresh_stale_rows(max_rows) for cache in self._caches)

    @contextmanager
    def apply_dry_run(self, update: ValidatedUpdate | None) -> Iterator[None]:
        """Apply `update` inside the block, and roll back everything afterward. With None, do nothing."""
        if update is None:
            yield
            return
        for cache in self._caches:
            cache.propagate_changes()  # The rollback must not lose the effects of stored updates.
        with self.undo_log.rollback_on_exit():
            try:
                self.apply_update(update)
                yield
            finally:
                for cache in self._caches:
                    cache.discard_pending_changes()

    def compute_outputs(self, nodes: np.ndarray, *, embeddings: bool, is_dry_run: bool) -> Tensor:
        """Return the network's embeddings or label outputs for `nodes`. See `ActivationCache` for `is_dry_run`."""
        outputs = self._apply_head(self.activations, nodes, embeddings=embeddings, is_dry_run=is_dry_run)
        if embeddings or self._known_labels is None:
            return outputs
        embedding_indices = torch.from_numpy(self.activations.embedding_indices.values[nodes])
        folds = assign_label_folds(self._known_labels, embedding_indices)
        for fold, cache in enumerate(self._fold_caches):  # As in `NodePredictor.predict`.
            is_in_fold = folds == fold
            if is_in_fold.any():
                fold_nodes = nodes[is_in_fold.numpy()]
                outputs[is_in_fold] = self._apply_head(cache, fold_nodes, embeddings=False, is_dry_run=is_dry_run)
        return outputs

    def _hide_label_folds(self, embedding_indices: Tensor | None) -> list[Tensor]:
        """Return `embedding_indices` without each fold of the known labels, if the network has any."""
        if self._known_labels is None or embedding_indices is None:
            return []
        return [hide_label_fold(self._known_labels, embedding_indices, fold) for fold in range(LABEL_FOLD_COUNT)]

    def _apply_head(self, cache: ActivationCache, nodes: np.ndarray, *, embeddings: bool, is_dry_run: bool) -> Tensor:
        layer_outputs = cache.compute_layer_outputs(nodes, is_dry_run=is_dry_run)
        get_features = partial(cache.features.take_rows, torch.from_numpy(nodes))
        return require_finite(self._network.apply_head(layer_outputs, get_features, embeddings=embeddings))

    def _add_nodes(self, nodes: list[Node]) -> None:
        self.node_index.add_nodes(nodes)
        self.edges.add_nodes(len(nodes))
        for cache in self._caches:
            cache.add_nodes(len(nodes))
        if self._matches is not None:
            self._matches.add_nodes(nodes)
