"""The engine for models with times. Each query extracts its own neighborhood and runs the batch code on it."""

import math
from collections.abc import Iterator, Sequence
from functools import partial

import numpy as np
import pyarrow as pa
import torch
from torch import Tensor

from graphsage.data.dataset import Dataset
from graphsage.data.labels import DEFAULT_TIME_COLUMN
from graphsage.data.table import RowNumbers, Table
from graphsage.database.labels.row_times import get_row_cutoffs
from graphsage.features.aggregates.source import SourcedSubgraph
from graphsage.features.graph_encoder import TableGraphEncoder
from graphsage.live.change_log import ChangeLog
from graphsage.live.changes import Change, EdgeRow, Node, NodeRow, Row
from graphsage.live.engine import Engine, ListQuery
from graphsage.live.id_restoration import IdRestorer
from graphsage.live.temporal.graph import TemporalGraph
from graphsage.live.temporal.neighborhood import GraphView
from graphsage.live.temporal.subgraph_engine import Selection
from graphsage.live.time_columns import TimeColumns, format_query_times
from graphsage.live.validation import InputValidator, ValidatedUpdate, has_node
from graphsage.model.fitted_model import FittedModel
from graphsage.tasks.backbone import MAX_TREE_EDGES
from graphsage.tasks.link.candidates import CandidateSets
from graphsage.tasks.link.context import GraphContext
from graphsage.tasks.link.edges import EdgeList, find_target_relation
from graphsage.tasks.link.pair_features import MAX_TEMPORAL_PATH_NEIGHBORS
from graphsage.tasks.link.predict import PairInputs, read_pair_cutoffs
from graphsage.tasks.link.task import EdgeTask
from graphsage.tasks.link.temporal_features import plan_event_means
from graphsage.tasks.query import EntityQuery
from graphsage.tasks.results import require_finite
from graphsage.tasks.supervised import predict_label_outputs

_MAX_CHUNK_ROWS = 1 << 16
_PATH_HOPS = 2  # Pair features read all edges of an endpoint and of its neighbors.
_MAX_EXPANDED_EVENTS = 20_000  # An explanation follows only the newest events of a hop that has more.


def supports_temporal_inference(model: FittedModel) -> bool:
    """Return whether `TemporalEngine` can serve `model`: it has times, and one set of prefix sums suffices."""
    state = model.state
    needs_two_plans = _needs_pair_features(model) and state.aggregate_plan is not None
    matches_by_edges = state.node_vocabulary is not None and bool(state.node_vocabulary.requires_edge.any())
    return state.hyperparameters.is_temporal and not (model.task.is_graph_level or needs_two_plans or matches_by_edges)


def _needs_pair_features(model: FittedModel) -> bool:
    if not isinstance(model.task, EdgeTask):
        return False
    if model.task.scores_links:
        return model.state.hyperparameters.link.use_reranker
    return model.state.network.aggregate_input is None


class TemporalEngine(Engine):
    """Caches no results, because time ages all of them at once. Lists compare all nodes, and go to `fallback`.

    `dataset` is the base of `change_log` under the model's roles, with its times parsed.
    """

    def __init__(
        self,
        model: FittedModel,
        dataset: Dataset,
        change_log: ChangeLog,
        validator: InputValidator,
        id_restorer: IdRestorer,
        *,
        fallback: Engine,
    ) -> None:
        state = model.state
        graph_encoder = state.graph_encoder
        assert isinstance(graph_encoder, TableGraphEncoder)
        self._model = model
        self._change_log = change_log
        self._validator = validator
        self._id_restorer = id_restorer
        self._fallback = fallback
        self._num_layers = state.hyperparameters.architecture.num_layers
        self._params = state.hyperparameters.temporal
        plan = state.aggregate_plan
        if _needs_pair_features(model):
            plan = plan_event_means(len(graph_encoder.encoders_by_block), graph_encoder.edge_width)
        self._graph = TemporalGraph(
            change_log,
            dataset,
            graph_encoder,
            TimeColumns(state.roles, graph_encoder.time_formats),
            plan=plan,
            graph_matcher=state.graph_matcher,
            counts_paths=_needs_pair_features(model),
        )
        self._candidates = None
        if isinstance(model.task, EdgeTask):  # A given pair is scored whether or not it is a candidate.
            relation = find_target_relation(dataset)
            self._candidates = CandidateSets.from_dataset(dataset, relation, is_implicit_bipartite=False)

    @property
    def caches_predictions(self) -> bool:
        return False

    def apply_update(self, update: ValidatedUpdate) -> None:
        self._graph.apply_update(update)

    def refresh_stale_rows(self, max_rows: int | None) -> bool:
        return False

    def get_cached_predictions(self, nodes: Sequence[Node]) -> list[Row] | None:
        return None

    def predict(
        self, nodes: Sequence[Node], dry_run: ValidatedUpdate | None, *, times: Sequence[object] | None = None
    ) -> list[Row]:
        state = self._model.state
        assert state.target is not None
        rows: list[Row] = []
        with self._graph.apply_dry_runs(dry_run):
            for subgraph, indices, cutoffs in self._iter_node_subgraphs(nodes, times, uses_row_times=True):
                outputs = require_finite(predict_label_outputs(state, subgraph, indices, cutoffs))
                rows += pa.table(dict(state.target.build_prediction_columns(outputs))).to_pylist()
        return self._id_restorer.add_id_columns(nodes, _add_times(rows, times), dry_run)

    def embed(
        self, nodes: Sequence[Node], dry_run: ValidatedUpdate | None, *, times: Sequence[object] | None = None
    ) -> list[Row]:
        rows: list[Row] = []
        with self._graph.apply_dry_runs(dry_run):
            for subgraph, indices, cutoffs in self._iter_node_subgraphs(nodes, times, uses_row_times=False):
                embeddings = require_finite(self._model.state.network.embed(subgraph, indices, cutoffs))
                rows += [{"embedding": embedding} for embedding in embeddings.numpy()]
        return self._id_restorer.add_id_columns(nodes, _add_times(rows, times), dry_run)

    def recommend(self, nodes: Sequence[Node], dry_run: ValidatedUpdate | None, query: ListQuery) -> list[Row]:
        return self._fallback.recommend(nodes, dry_run, query)

    def find_similar(self, nodes: Sequence[Node], dry_run: ValidatedUpdate | None, query: ListQuery) -> list[Row]:
        return self._fallback.find_similar(nodes, dry_run, query)

    def score(self, pairs: Sequence[EdgeRow], dry_run: ValidatedUpdate | None) -> list[Row]:
        if not isinstance(self._model.task, EdgeTask):
            return self._fallback.score(pairs, dry_run)  # It raises the error for a model that takes no pairs.
        relation = find_target_relation(self._change_log.base)
        column_names = dict.fromkeys(name for pair in pairs for name in pair.values)
        table = self._change_log.edge_casters[relation].build_table(
            [pair.values for pair in pairs], column_names, "pairs"
        )
        with self._graph.apply_dry_runs(dry_run, self._add_unknown_endpoints(pairs, dry_run)):
            endpoints = np.stack(self._graph.node_index.find_endpoint_indices(pairs))
            rows = list(self._iter_pair_results(self._model.task, endpoints, table))
        rows = [{"source": pair.source, "target": pair.target} | row for pair, row in zip(pairs, rows, strict=True)]
        return self._id_restorer.restore_ids(rows, dry_run)

    def select_explained_edges(
        self, nodes: Sequence[Node], pairs: Sequence[EdgeRow], dry_run: ValidatedUpdate | None
    ) -> Selection:
        """Return the part of the graph from which a `SubgraphEngine` explains `nodes` and `pairs`."""
        endpoints = [node for pair in pairs for node in self._change_log.get_endpoints(pair)]
        nodes = [node for node in (*nodes, *endpoints) if has_node(self._change_log, node, dry_run)]
        plan = self._model.state.aggregate_plan
        path_hops = 0 if self._graph.paths is None else _PATH_HOPS
        with self._graph.apply_dry_runs(dry_run):
            indices = self._graph.node_index.find_indices(nodes)
            dataset = self._graph.describe_times(needs_reference_time=True)
            assert dataset.reference_time is not None
            cutoffs = [dataset.reference_time]
            row_cutoffs = get_row_cutoffs(dataset, indices)
            if row_cutoffs is not None:
                cutoffs += row_cutoffs.tolist()
            for pair in pairs:  # A label is explained as of the pair's newest edge.
                if set(self._change_log.get_endpoints(pair)) <= set(nodes):
                    cutoffs += self._graph.find_newest_times(pair)
            edge_numbers, is_complete = GraphView(self._graph, self._params).find_nearby_edges(
                indices,
                np.unique(cutoffs),
                max(self._num_layers, path_hops, 0 if plan is None else plan.radius),
                max_expanded_events=_MAX_EXPANDED_EVENTS,
                min_fanout=MAX_TEMPORAL_PATH_NEIGHBORS,
            )
            match_level = None if self._graph.matches is None else self._graph.matches.match_level
        return Selection(nodes, edge_numbers, is_complete, dataset.reference_time, match_level)

    def _add_unknown_endpoints(
        self, pairs: Sequence[EdgeRow], dry_run: ValidatedUpdate | None
    ) -> ValidatedUpdate | None:
        """Return an update that adds the endpoints that the graph lacks as nodes without values, if there are any."""
        endpoints = dict.fromkeys(node for pair in pairs for node in self._change_log.get_endpoints(pair))
        rows = [NodeRow(node, {}) for node in endpoints if not has_node(self._change_log, node, dry_run)]
        return self._validator.encode_change(Change([], [], rows, [])) if rows else None

    def _iter_pair_results(self, task: EdgeTask, endpoints: np.ndarray, table: Table) -> Iterator[Row]:
        """Yield the output columns of each pair. `endpoints` is `[2, pairs]`."""
        state = self._model.state
        assert self._candidates is not None
        time_column = state.roles.get_edge_time_column(str(find_target_relation(self._change_log.base)))
        dataset = self._graph.describe_times(needs_reference_time=table.find_column(time_column) is None)
        cutoffs = read_pair_cutoffs(state, dataset, table)
        assert cutoffs is not None
        view = GraphView(self._graph, self._params)
        for chunk in self._split_rows(cutoffs.numpy()):
            subgraph, indices = view.extract_subgraph(
                endpoints[:, chunk].ravel(), np.tile(cutoffs[chunk].numpy(), 2), self._num_layers
            )
            sources, targets = indices.int().chunk(2)
            context = GraphContext(self._candidates, partial(view.compute_pair_features, subgraph), None, subgraph)
            inputs = PairInputs(dataset, table.slice_rows(chunk), EdgeList(sources, targets, cutoffs[chunk]))
            yield from pa.table(task.predict_pairs(state, context, inputs, probabilities=False)).to_pylist()

    def _iter_node_subgraphs(
        self, nodes: Sequence[Node], times: Sequence[object] | None, *, uses_row_times: bool
    ) -> Iterator[tuple[SourcedSubgraph, Tensor, Tensor]]:
        """Yield for each chunk of `nodes` its subgraph, its indices there, and its cutoffs."""
        indices = self._graph.node_index.find_indices(nodes)
        dataset = self._graph.describe_times(needs_reference_time=True)
        cutoffs = get_row_cutoffs(dataset, indices) if uses_row_times else None
        if times is not None:
            columns = {DEFAULT_TIME_COLUMN: pa.array(format_query_times(times), pa.large_string())}
            query = EntityQuery.from_table(dataset, Table("`ids`", columns, RowNumbers(len(nodes))), indices)
            query.validate_nodes_exist(dataset)
            assert query.cutoffs is not None
            cutoffs = query.cutoffs.numpy()
        elif cutoffs is None:
            cutoffs = np.full(len(nodes), dataset.reference_time)
        view = GraphView(self._graph, self._params)
        for chunk in self._split_rows(cutoffs):
            subgraph, roots = view.extract_subgraph(indices[chunk], cutoffs[chunk], self._num_layers)
            yield subgraph, roots, torch.from_numpy(cutoffs[chunk])

    def _split_rows(self, cutoffs: np.ndarray) -> list[slice]:
        """Return chunks of bounded memory. Rows share their neighbors only if they have the same cutoff."""
        chunk_size = _MAX_CHUNK_ROWS
        if (cutoffs != cutoffs[0]).any():
            max_degree = (self._params.recent or MAX_TREE_EDGES) * len(self._graph.blocks.stores)
            chunk_size = min(math.ceil(MAX_TREE_EDGES / max_degree**self._num_layers) or 1, chunk_size)
        return [slice(start, min(start + chunk_size, len(cutoffs))) for start in range(0, len(cutoffs), chunk_size)]


def _add_times(rows: list[Row], times: Sequence[object] | None) -> list[Row]:
    """Return `rows` with each `time` as the user gave it."""
    return rows if times is None else [{DEFAULT_TIME_COLUMN: time} | row for row, time in zip(rows, times, strict=True)]
