"""A fitted model on a graph that receives updates: locking, argument handling, and rebuilding the graph."""

import sys
import threading
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial

import torch

from graphsage.config import validate_integer
from graphsage.data.convert import GraphSource
from graphsage.data.dataset import Dataset
from graphsage.data.table_source import TableSource
from graphsage.data.time_range import TimeRange
from graphsage.errors import InputError, quote_value
from graphsage.features.graph_encoder import TableGraphEncoder
from graphsage.live.browse.graph_browser import GraphBrowser
from graphsage.live.browse.node_browser import NodeBrowser
from graphsage.live.change_log import ChangeLog
from graphsage.live.changes import Change, Node, Row, UpdateCounts
from graphsage.live.drift import ColumnDrift, DriftMonitor
from graphsage.live.engine import ListQuery
from graphsage.live.loaded_graph import LoadedGraph
from graphsage.live.time_columns import split_query_times
from graphsage.live.validation import ValidatedUpdate
from graphsage.model.fitted_model import FittedModel
from graphsage.runtime.context import suppress_messages, suppress_progress
from graphsage.tasks.link.edges import find_target_relation
from graphsage.tasks.link.recommend import ListOptions
from graphsage.tasks.link.target_columns import resolve_target_columns
from graphsage.tasks.supervised import SupervisedTask

DEFAULT_TOP = 10
# The graph is rebuilt when its changed rows exceed both this count and a quarter of the rows that it started with.
MIN_COMPACTION_ROWS = 20_000
_COMPACTION_DIVISOR = 4


class LiveSession:
    """The implementation of `api.live.LiveGraph`, which documents the arguments. Results are lists of plain rows.

    Attributes:
        lock: Held during every query and update, so that none sees a partial update. An explanation holds it only
            to freeze the graph.
    """

    def __init__(
        self, model: FittedModel, source: GraphSource, *, integer_id_types: frozenset[str] = frozenset()
    ) -> None:
        """Encode `source` and run the model on it. `integer_id_types` is as in `ChangeLog`."""
        self.lock = threading.RLock()
        self._frozen_engine_lock = threading.Lock()
        self._rebuild_lock = threading.RLock()
        self._graph = LoadedGraph(model, source, integer_id_types=integer_id_types, lock=self.lock)
        self._changes_during_rebuild: deque[Change] | None = None
        self._drift_monitor = DriftMonitor()

    @property
    def model(self) -> FittedModel:
        """The current model. One that was trained on tensors is adapted to tables."""
        return self._graph.model

    @property
    def graph_encoder(self) -> TableGraphEncoder:
        """The encoder of `model`."""
        return self._graph.graph_encoder

    @property
    def base_dataset(self) -> Dataset:
        """The graph as of the start or the last rebuild."""
        return self._graph.change_log.base

    @property
    def time_range(self) -> TimeRange | None:
        """The period of the current edges, if they have times."""
        return self._graph.validator.time_range

    @property
    def node_browser(self) -> NodeBrowser:
        """Searches and reads the current nodes. Get it again for each request, because a rebuild replaces it."""
        return self._graph.node_browser

    @property
    def entity_browser(self) -> NodeBrowser | GraphBrowser:
        """The same for what the model answers for: graphs for a model of whole graphs, and otherwise nodes."""
        return self._graph.entity_browser

    @property
    def needs_compaction(self) -> bool:
        """Whether the changes since the last rebuild have grown large next to the graph."""
        change_log = self._graph.change_log
        if change_log.changed_row_count <= MIN_COMPACTION_ROWS:
            return False
        base_row_count = change_log.base.num_nodes + sum(map(len, change_log.base.edges.values()))
        return change_log.changed_row_count > base_row_count // _COMPACTION_DIVISOR

    def predict(self, ids: object = None, *, nodes: object = None, edges: object = None) -> list[Row]:
        with self._lock_for_inference():
            dry_run = self._validate_dry_run(ids, nodes, edges)
            if not self.model.task.predicts_entity_labels:
                raise InputError("This model scores pairs of nodes. Use score, recommend or embed.")
            ids, times = split_query_times(ids, self.model.state.roles)
            query_nodes = self._resolve_labeled_query(ids, dry_run)
            if times is not None:
                return self._graph.timed_engine.predict(query_nodes, dry_run, times=times)
            return self._graph.engine.predict(query_nodes, dry_run) if query_nodes else []

    def embed(self, ids: object = None, *, nodes: object = None, edges: object = None) -> list[Row]:
        with self._lock_for_inference():
            dry_run = self._validate_dry_run(ids, nodes, edges)
            ids, times = split_query_times(ids, self.model.state.roles)
            query_nodes = self._resolve_query(ids, list(self.base_dataset.nodes), dry_run)
            if times is not None:
                return self._graph.timed_engine.embed(query_nodes, dry_run, times=times)
            return self._graph.engine.embed(query_nodes, dry_run) if query_nodes else []

    def recommend(
        self, ids: object = None, *, top: int, options: ListOptions, nodes: object = None, edges: object = None
    ) -> list[Row]:
        with self._lock_for_inference():
            relation = find_target_relation(self.base_dataset)
            dry_run = self._validate_dry_run(ids, nodes, edges)
            query_nodes = self._resolve_query(ids, [relation.source], dry_run)
            listed_types = {
                relation.target if node.node_type == relation.source else relation.source for node in query_nodes
            }
            return self._run_list_query(self._graph.engine.recommend, query_nodes, dry_run, listed_types, top, options)

    def find_similar(
        self, ids: object = None, *, top: int, options: ListOptions, nodes: object = None, edges: object = None
    ) -> list[Row]:
        with self._lock_for_inference():
            dry_run = self._validate_dry_run(ids, nodes, edges)
            query_nodes = self._resolve_query(ids, list(self.base_dataset.nodes), dry_run)
            listed_types = {node.node_type for node in query_nodes}
            find_similar = self._graph.engine.find_similar
            return self._run_list_query(find_similar, query_nodes, dry_run, listed_types, top, options)

    def _run_list_query(
        self,
        compute_lists: Callable[[Sequence[Node], ValidatedUpdate | None, ListQuery], list[Row]],
        query_nodes: list[Node],
        dry_run: ValidatedUpdate | None,
        listed_types: set[str],
        top: int,
        options: ListOptions,
    ) -> list[Row]:
        """Resolve the ids in `options` among the nodes of `listed_types`, and add the requested columns."""
        result_names = resolve_target_columns(self.base_dataset, options.columns)
        if not query_nodes:
            return []
        resolve_ids = partial(self._graph.validator.resolve_ids, node_types=sorted(listed_types), dry_run=dry_run)
        candidates = None if options.candidates is None else resolve_ids(options.candidates, name="candidates")
        exclude = resolve_ids(options.exclude, name="exclude")
        if candidates == []:
            return []
        rows = compute_lists(query_nodes, dry_run, ListQuery(top, candidates, exclude))
        if result_names:
            for row in rows:
                row.update(self._read_target_columns(row, result_names, dry_run))
        return rows

    def _read_target_columns(self, row: Row, result_names: dict[str, str], dry_run: ValidatedUpdate | None) -> Row:
        """Return the values of the listed node of `row`, under their `result_names`."""
        node_type = str(row.get("target_type", ""))
        (node,) = self._graph.validator.resolve_ids([row["target"]], [node_type], dry_run=dry_run)
        if dry_run is not None and node in dry_run.node_rows:
            values = dry_run.node_rows[node]
        else:
            values = self._graph.change_log.get_node_row(node)
        table = self.base_dataset.nodes[node_type].table
        return {result_name: values.get(table.find_column(name) or name) for name, result_name in result_names.items()}

    def explain(self, ids: object = None, *, top: int, nodes: object = None, edges: object = None) -> list[Row]:
        with self._lock_for_inference():
            dry_run = self._validate_dry_run(ids, nodes, edges)
            query_nodes = self._resolve_query(ids, list(self.base_dataset.nodes), dry_run)
            engine = self._graph.get_frozen_engine(query_nodes, [], dry_run)
        with self._frozen_engine_lock, _use_inference_modes():
            return engine.explain(query_nodes, dry_run, top=top) if query_nodes else []

    def explain_pairs(self, pairs: object, *, top: int, nodes: object = None, edges: object = None) -> list[Row]:
        with self._lock_for_inference():
            dry_run = self._validate_dry_run(pairs, nodes, edges)
            query_pairs = self._graph.validator.parse_pairs(pairs, find_target_relation(self.base_dataset))
            if any(pair.values for pair in query_pairs):
                raise InputError("An explanation takes only the source and the target of each of `pairs`.")
            engine = self._graph.get_frozen_engine([], query_pairs, dry_run)
        with self._frozen_engine_lock, _use_inference_modes():
            return engine.explain_pairs(query_pairs, dry_run, top=top) if query_pairs else []

    def score(self, pairs: object, *, nodes: object = None, edges: object = None) -> list[Row]:
        with self._lock_for_inference():
            dry_run = self._validate_dry_run(pairs, nodes, edges)
            query_pairs = self._graph.validator.parse_pairs(pairs, find_target_relation(self.base_dataset))
            self._drift_monitor.record_rows((), [pair for pair in query_pairs if pair.values])
            return self._graph.engine.score(query_pairs, dry_run) if query_pairs else []

    def get_cached_predictions(self, ids: Sequence[object]) -> list[Row] | None:
        """Return `predict(ids)` if that needs neither computation nor waiting for the lock, and otherwise None."""
        if not self._graph.engine.caches_predictions or not self.lock.acquire(blocking=False):
            return None
        try:
            return self._graph.engine.get_cached_predictions(self._resolve_labeled_query(ids, None))
        finally:
            self.lock.release()

    def update(
        self,
        *,
        nodes: object = None,
        edges: object = None,
        remove_nodes: object = None,
        remove_edges: object = None,
        edit_edges: object = None,
        before_apply: Callable[[Change, UpdateCounts], None] | None = None,
    ) -> UpdateCounts:
        """Validate and apply an update. `before_apply` runs in between, and cancels the update by raising."""
        with self._lock_for_inference():
            update = self._graph.validator.validate_update(
                nodes=nodes, edges=edges, remove_nodes=remove_nodes, remove_edges=remove_edges, edit_edges=edit_edges
            )
            if self.model.task.is_graph_level:
                self._graph.full_recompute.open_session(update)  # Rejects a node in no graph, and an edge between two.
            new_nodes = [node for node in update.node_rows if not self._graph.change_log.has_node(node)]
            counts = {
                "nodes": len(update.change.nodes),
                "edges": len(update.change.edges) - update.edited_edge_count,
                "new_nodes": len(new_nodes),
                "remove_nodes": len(update.change.remove_nodes),
                "remove_edges": update.removed_edge_count,
            }
            if edit_edges is not None:
                counts["edit_edges"] = update.edited_edge_count
            if before_apply is not None:
                before_apply(update.change, counts)
            self._graph.apply_update(update)
            if self._changes_during_rebuild is not None:
                self._changes_during_rebuild.append(update.change)
            self._drift_monitor.record_rows(update.change.nodes, update.change.edges)
            return counts

    def refresh(self, max_rows: int | None = None) -> bool:
        """Recompute all stale rows, or at most `max_rows` of one layer. Return whether any may remain."""
        with self._lock_for_inference():
            if max_rows is not None:
                return self._graph.engine.refresh_stale_rows(validate_integer("max_rows", max_rows, 1, sys.maxsize))
            while self._graph.engine.refresh_stale_rows(None):
                pass
            return False

    def build_source(self) -> TableSource:
        """Return the current graph as tables, with the model's edge roles."""
        with self.lock:
            return self._graph.change_log.build_source()

    def copy_change_log(self) -> ChangeLog:
        """Return the current graph in a form that later updates do not affect."""
        with self.lock:
            return self._graph.change_log.copy()

    def measure_drift(self) -> list[ColumnDrift]:
        """Return the share of blank and unseen values in each input column of the newest rows. It takes no lock."""
        return list(self._drift_monitor.measure_columns(self._graph))

    def compact_if_needed(self) -> None:
        """Call `rebuild_graph` if `needs_compaction` is true."""
        if self.needs_compaction:
            with self._rebuild_lock:
                if self.needs_compaction:  # Another thread may have held the lock for the same reason.
                    self.rebuild_graph()

    def rebuild_graph(self, model: FittedModel | None = None) -> None:
        """Start again from the current tables, which frees removed and replaced rows, and switch to `model` if given.

        Other threads query and update the previous graph meanwhile. After an error, that graph stays in use.
        """
        with self._rebuild_lock:
            changes: deque[Change] = deque()
            with self.lock:
                change_log = self._graph.change_log.copy()
                self._changes_during_rebuild = changes
            try:
                with suppress_messages(enabled=model is None):
                    graph = LoadedGraph(
                        model or self.model,
                        change_log.build_source(),
                        integer_id_types=change_log.integer_id_types,
                        lock=self.lock,
                    )
                if graph.change_log.base.edges.keys() != change_log.base.edges.keys():
                    raise InputError("The new model reads the tables with other node types. Restart to use it.")
                _apply_queued_changes(graph, changes)  # Most of them, without blocking the other threads.
                with self.lock:
                    _apply_queued_changes(graph, changes)
                    self._graph = graph
            finally:
                with self.lock:
                    self._changes_during_rebuild = None

    @contextmanager
    def _lock_for_inference(self) -> Iterator[None]:
        with self.lock, _use_inference_modes():
            yield

    def _validate_dry_run(self, ids: object, nodes: object, edges: object) -> ValidatedUpdate | None:
        """Return the update that `nodes` and `edges` describe, or None if the query is about the stored graph."""
        if nodes is None and edges is None:
            return None
        dry_run = self._graph.validator.validate_update(nodes=nodes, edges=edges)
        self._drift_monitor.record_rows(dry_run.change.nodes, dry_run.change.edges)
        if ids is not None and dry_run.change.is_empty:
            return None
        return dry_run

    def _resolve_labeled_query(self, ids: object, dry_run: ValidatedUpdate | None) -> list[Node]:
        if self.model.task.is_graph_level:
            return self._resolve_query(ids, [], dry_run)
        labeled_type = self.base_dataset.labeled_type
        query_nodes = self._resolve_query(ids, [labeled_type], dry_run)
        if any(node.node_type != labeled_type for node in query_nodes):
            raise InputError(f"This model predicts only for nodes of type {quote_value(labeled_type)}.")
        return query_nodes

    def _resolve_query(self, ids: object, node_types: list[str], dry_run: ValidatedUpdate | None) -> list[Node]:
        """Return the nodes of `ids`; by default the nodes of `dry_run`, or else all nodes, of `node_types`.

        For a graph-level model, these are graphs.
        """
        if ids is None and dry_run is not None and not dry_run.change.nodes:
            raise InputError("Name the nodes to answer for: give `ids`, or rows in `nodes`.")
        if self.model.task.is_graph_level:
            return self._graph.validator.parse_graph_ids(self._list_graph_ids(dry_run) if ids is None else ids)
        if ids is not None:
            return self._graph.validator.resolve_ids(ids, node_types, dry_run=dry_run)
        if dry_run is None:
            return [node for node in self._graph.change_log.iter_nodes() if node.node_type in node_types]
        dry_run_nodes = dict.fromkeys(row.node for row in dry_run.change.nodes)
        return [node for node in dry_run_nodes if node.node_type in node_types]

    def _list_graph_ids(self, dry_run: ValidatedUpdate | None) -> list[object]:
        """Return the ids of the graphs with a node in `dry_run`, or without one of all graphs."""
        if dry_run is not None:
            graph_id_column = str(self.base_dataset.roles.graph_id)
            return list(dict.fromkeys(row.get(graph_id_column) for row in dry_run.node_rows.values()))
        assert isinstance(self.model.task, SupervisedTask)
        return self.model.task.get_entities(self._graph.full_recompute.open_session().dataset).ids.to_list()


@contextmanager
def _use_inference_modes() -> Iterator[None]:
    """Override the caller's PyTorch modes, which would affect the cached tensors."""
    with suppress_progress(), torch.autocast("cpu", enabled=False), torch.inference_mode(False), torch.no_grad():
        yield


def _apply_queued_changes(graph: LoadedGraph, changes: deque[Change]) -> None:
    """Move the changes that are queued now into `graph`."""
    with _use_inference_modes():
        for _ in range(len(changes)):
            graph.apply_update(graph.validator.encode_change(changes.popleft()))
