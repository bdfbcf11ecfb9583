"""The engine that recomputes only what an update can affect."""

from collections.abc import Sequence
from functools import cached_property

import numpy as np
from torch import Tensor

from graphsage.features.aggregates.compute import compute_aggregates
from graphsage.features.aggregates.plan import Examples
from graphsage.features.graph_encoder import TableGraphEncoder
from graphsage.live.aggregate_source import StaticLiveSource
from graphsage.live.arrays import GrowableArray
from graphsage.live.change_log import ChangeLog
from graphsage.live.changes import EdgeRow, Node, Row
from graphsage.live.engine import Engine, ListQuery
from graphsage.live.graph_cache import GraphCache
from graphsage.live.id_restoration import IdRestorer
from graphsage.live.recommend import IncrementalRanker, can_rank_incrementally
from graphsage.live.validation import ValidatedUpdate, has_node
from graphsage.model.fitted_model import FittedModel

_PREDICTION_CHUNK_ROWS = 50_000  # Bounds the memory for layer outputs while all predictions are first computed.


def supports_incremental_inference(model: FittedModel) -> bool:
    """Return whether an update affects only the nodes within `num_layers` hops, whatever the order of nodes.

    Time ages every edge at once, shortcuts reach further, an LSTM reads neighbors in id order, and graphs are pooled.
    With shared blocks, the index of each relation's edges would take memory for every node of the graph.
    """
    hyperparameters = model.state.hyperparameters
    graph_encoder = model.state.graph_encoder
    return not (
        hyperparameters.is_temporal
        or hyperparameters.architecture.shortcuts
        or "lstm" in hyperparameters.architecture.aggr.lower()
        or model.task.is_graph_level
        or (isinstance(graph_encoder, TableGraphEncoder) and graph_encoder.block_indices)
    )


class IncrementalEngine(Engine):
    """Answers from cached activations. Link queries that the caches cannot answer go to `fallback`."""

    def __init__(
        self,
        model: FittedModel,
        graph_encoder: TableGraphEncoder,
        change_log: ChangeLog,
        id_restorer: IdRestorer,
        *,
        fallback: Engine,
    ) -> None:
        dataset = change_log.base
        self._model = model
        self._graph_encoder = graph_encoder
        self._change_log = change_log
        self._id_restorer = id_restorer
        self._fallback = fallback
        self._cache = GraphCache(model.state.network, graph_encoder, model.state.graph_matcher, change_log)
        self._predictions = GrowableArray(self._cache.undo_log, np.empty(dataset.num_nodes, object))
        if self.caches_predictions:
            chunk_count = dataset.num_nodes // _PREDICTION_CHUNK_ROWS + 1
            for chunk in np.array_split(dataset.get_node_indices(dataset.labeled_type), chunk_count):
                self._refresh_predictions(chunk)

    @property
    def caches_predictions(self) -> bool:
        return self._model.task.predicts_entity_labels

    def apply_update(self, update: ValidatedUpdate) -> None:
        self._cache.apply_update(update)

    def refresh_stale_rows(self, max_rows: int | None) -> bool:
        return self._cache.refresh_stale_rows(max_rows)

    def get_cached_predictions(self, nodes: Sequence[Node]) -> list[Row] | None:
        activations = self._cache.activations
        if activations.has_pending_changes:
            return None
        indices = [self._cache.node_index.find_index(node) for node in nodes]
        is_valid = activations.has_valid_prediction.values
        if not all(is_valid[index] for index in indices):
            return None
        predictions = self._predictions.values
        return self._id_restorer.add_id_columns(nodes, [predictions[index] for index in indices], None)

    def predict(self, nodes: Sequence[Node], dry_run: ValidatedUpdate | None) -> list[Row]:
        activations = self._cache.activations
        with self._cache.apply_dry_run(dry_run):
            indices = self._cache.node_index.find_indices(nodes)
            if dry_run is None:
                activations.propagate_changes()
                self._refresh_predictions(indices[~activations.has_valid_prediction.values[indices]])
            else:  # A dry run does not invalidate predictions, so their flags cannot be trusted.
                self._refresh_predictions(indices)
            return self._id_restorer.add_id_columns(nodes, list(self._predictions.values[indices]), dry_run)

    def embed(self, nodes: Sequence[Node], dry_run: ValidatedUpdate | None) -> list[Row]:
        with self._cache.apply_dry_run(dry_run):
            indices = self._cache.node_index.find_indices(nodes)
            embeddings = self._cache.compute_outputs(indices, embeddings=True, is_dry_run=self._cache.is_dry_run)
        rows: list[Row] = [{"embedding": embedding} for embedding in embeddings.numpy()]
        return self._id_restorer.add_id_columns(nodes, rows, dry_run)

    def recommend(self, nodes: Sequence[Node], dry_run: ValidatedUpdate | None, query: ListQuery) -> list[Row]:
        if self._ranker is None:
            return self._fallback.recommend(nodes, dry_run, query)
        return self._id_restorer.restore_ids(self._ranker.recommend(nodes, dry_run, query), dry_run)

    def find_similar(self, nodes: Sequence[Node], dry_run: ValidatedUpdate | None, query: ListQuery) -> list[Row]:
        if self._ranker is None:
            return self._fallback.find_similar(nodes, dry_run, query)
        return self._id_restorer.restore_ids(self._ranker.find_similar(nodes, dry_run, query), dry_run)

    def score(self, pairs: Sequence[EdgeRow], dry_run: ValidatedUpdate | None) -> list[Row]:
        sources, targets = zip(*map(self._change_log.get_endpoints, pairs), strict=True)
        has_all_nodes = all(has_node(self._change_log, node, dry_run) for node in (*sources, *targets))
        if not (has_all_nodes and self._model.task.scores_links) or self._ranker is None:
            return self._fallback.score(pairs, dry_run)
        return self._id_restorer.restore_ids(self._ranker.score(sources, targets, dry_run), dry_run)

    @cached_property
    def _ranker(self) -> IncrementalRanker | None:
        dataset = self._change_log.base
        if not can_rank_incrementally(self._model.state, self._graph_encoder, dataset):
            return None
        return IncrementalRanker(self._model.state, self._cache, dataset)

    def _refresh_predictions(self, nodes: np.ndarray) -> None:
        """Compute the prediction columns of `nodes`, and cache them as one row for each node."""
        if not len(nodes):
            return
        target = self._model.state.target
        assert target is not None  # This follows from `caches_predictions`.
        activations = self._cache.activations
        columns = target.build_prediction_columns(self._compute_label_outputs(nodes))
        value_lists = [values.to_pylist() for values in columns.values()]
        self._predictions.pad_to_length(activations.num_nodes)
        self._predictions.put(nodes, [dict(zip(columns, row, strict=True)) for row in zip(*value_lists, strict=True)])
        # Updates invalidate only the predictions within the network's reach.
        state = self._model.state
        if state.blend is None or state.blend.plan.radius <= state.hyperparameters.architecture.num_layers:
            activations.has_valid_prediction.put(nodes, True)

    def _compute_label_outputs(self, nodes: np.ndarray) -> Tensor:
        # The network runs even without a weight in the blend, because fresh rows are what updates invalidate.
        outputs = self._cache.compute_outputs(nodes, embeddings=False, is_dry_run=self._cache.is_dry_run)
        blend = self._model.state.blend
        if blend is None:
            return outputs
        source = StaticLiveSource(self._cache.edges, self._cache.activations)
        return blend.combine_outputs(compute_aggregates(blend.plan, source, Examples((nodes,))), lambda: outputs)
