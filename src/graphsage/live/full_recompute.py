"""The engine that rebuilds the graph from its tables. It supports every model and every query."""

from collections.abc import Sequence
from dataclasses import replace

import pyarrow as pa

from graphsage.explain.explainer import explain_entity, explain_target
from graphsage.live.change_log import ChangeLog
from graphsage.live.changes import EdgeRow, Node, Row
from graphsage.live.engine import Engine, ListQuery
from graphsage.live.id_restoration import IdRestorer
from graphsage.live.time_columns import format_query_times
from graphsage.live.validation import ValidatedUpdate
from graphsage.model.fitted_model import FittedModel
from graphsage.runtime.context import suppress_messages
from graphsage.tasks.inference_session import InferenceSession
from graphsage.tasks.link.edges import find_target_relation
from graphsage.tasks.link.recommend import ListOptions
from graphsage.tasks.results import Result


class FullRecomputeEngine(Engine):
    """Rebuilds the graph at the first query after an update, and for every dry run."""

    def __init__(self, model: FittedModel, change_log: ChangeLog, id_restorer: IdRestorer) -> None:
        self._model = model
        self._change_log = change_log
        self._id_restorer = id_restorer
        self._cached_session: InferenceSession | None = None
        self._cached_version = change_log.version

    @property
    def caches_predictions(self) -> bool:
        return False

    def apply_update(self, update: ValidatedUpdate) -> None:
        """Do nothing, because `open_session` detects updates by the version of the change log."""

    def refresh_stale_rows(self, max_rows: int | None) -> bool:
        return False

    def get_cached_predictions(self, nodes: Sequence[Node]) -> list[Row] | None:
        return None

    def open_session(self, dry_run: ValidatedUpdate | None = None) -> InferenceSession:
        """Return a session on the current graph, with `dry_run` applied. It is cached if `dry_run` is None."""
        if dry_run is not None:
            change_log = self._change_log.copy()
            change_log.apply_change(dry_run.change, dry_run.node_rows)
            return self._build_session(change_log)
        if self._cached_session is None or self._cached_version != self._change_log.version:
            self._cached_session = self._build_session(self._change_log)
            self._cached_version = self._change_log.version
        return self._cached_session

    def predict(
        self, nodes: Sequence[Node], dry_run: ValidatedUpdate | None, *, times: Sequence[object] | None = None
    ) -> list[Row]:
        result = self._model.predict(self.open_session(dry_run), only=_to_id_table(nodes, times))
        return _restore_times(self._format_result(result, dry_run), times)

    def embed(
        self, nodes: Sequence[Node], dry_run: ValidatedUpdate | None, *, times: Sequence[object] | None = None
    ) -> list[Row]:
        result = self._model.embed(self.open_session(dry_run), only=_to_id_table(nodes, times))
        return _restore_times(self._format_result(result, dry_run), times)

    def recommend(self, nodes: Sequence[Node], dry_run: ValidatedUpdate | None, query: ListQuery) -> list[Row]:
        session = self.open_session(dry_run)
        result = self._model.recommend(session, top=query.top, only=_to_id_table(nodes), options=_to_options(query))
        return self._format_result(result, dry_run)

    def find_similar(self, nodes: Sequence[Node], dry_run: ValidatedUpdate | None, query: ListQuery) -> list[Row]:
        session = self.open_session(dry_run)
        result = self._model.find_similar(session, top=query.top, only=_to_id_table(nodes), options=_to_options(query))
        return self._format_result(result, dry_run)

    def score(self, pairs: Sequence[EdgeRow], dry_run: ValidatedUpdate | None) -> list[Row]:
        base = self._change_log.base
        relation = find_target_relation(base)
        rows = [pair.values for pair in pairs]
        column_names = {name for row in rows for name in row}
        table = self._change_log.edge_casters[relation].build_table(rows, column_names, "pairs")
        source_column, target_column = base.edges[relation].endpoint_columns
        endpoint_columns = {
            source_column: pa.array([pair.source for pair in pairs], pa.large_string()),
            target_column: pa.array([pair.target for pair in pairs], pa.large_string()),
        }
        table = replace(table, columns=endpoint_columns | table.columns, is_untyped=True)
        result = self._model.predict(self.open_session(dry_run), pairs=table)
        return self._format_result(result, dry_run)

    def explain(self, nodes: Sequence[Node], dry_run: ValidatedUpdate | None, *, top: int) -> list[Row]:
        """Return the `top` neighbors and columns that most affect each node's result."""
        state = self._model.state
        session = self.open_session(dry_run)
        explanations = []
        for node in nodes:
            target = self._model.task.build_explanation_target(state, session, _to_id_table([node]))
            explanation: Row = explain_target(session, state.hyperparameters, target, top=top)
            if node.node_type:
                explanation["type"] = node.node_type
            explanations.append(explanation)
        return self._format_explanations(explanations, dry_run)

    def explain_pairs(self, pairs: Sequence[EdgeRow], dry_run: ValidatedUpdate | None, *, top: int) -> list[Row]:
        """Return the `top` neighbors and columns that most affect the result for each pair's two nodes."""
        session = self.open_session(dry_run)
        explanations: list[Row] = [
            explain_entity(self._model, session, None, pair=(pair.source, pair.target), top=top) for pair in pairs
        ]
        return self._format_explanations(explanations, dry_run)

    def _build_session(self, change_log: ChangeLog) -> InferenceSession:
        session = self._model.open_session(change_log.build_source())
        if change_log.version:
            with suppress_messages():  # Matches are logged for the initial graph only.
                _ = session.embedding_indices
        return session

    def _format_explanations(self, explanations: list[Row], dry_run: ValidatedUpdate | None) -> list[Row]:
        return self._id_restorer.restore_ids(explanations, dry_run)

    def _format_result(self, result: Result, dry_run: ValidatedUpdate | None) -> list[Row]:
        return self._id_restorer.restore_ids(result.to_pandas().to_dict("records"), dry_run)


def _restore_times(rows: list[Row], times: Sequence[object] | None) -> list[Row]:
    """Return `rows` with each `time` as the user gave it."""
    return rows if times is None else [row | {"time": time} for row, time in zip(rows, times, strict=True)]


def _to_options(query: ListQuery) -> ListOptions:
    candidates = None if query.candidates is None else _to_id_table(query.candidates)
    return ListOptions(candidates, _to_id_table(query.exclude) if query.exclude else None)


def _to_id_table(nodes: Sequence[Node], times: Sequence[object] | None = None) -> dict[str, list[str]]:
    """Return `nodes` as a value for the `only` option."""
    columns = {"id": [node.key for node in nodes]}
    if nodes[0].node_type:
        columns["type"] = [node.node_type for node in nodes]
    if times is not None:
        columns["time"] = format_query_times(times)
    return columns
