"""The engine that explains results of a live graph with times, from the tables of the nearby edges only."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from graphsage.live.change_log import ChangeLog
from graphsage.live.changes import Node, Row
from graphsage.live.full_recompute import FullRecomputeEngine
from graphsage.live.id_restoration import IdRestorer
from graphsage.live.validation import ValidatedUpdate
from graphsage.model.fitted_model import FittedModel
from graphsage.runtime.context import suppress_messages
from graphsage.tasks.inference_session import InferenceSession


class Selection(NamedTuple):
    """A part of a graph, and the facts about the whole graph that results on it depend on.

    Attributes:
        nodes: The queried nodes.
        edge_numbers: The ascending numbers of the edges that their results depend on.
        is_complete: Whether the results also stay exact when some of those edges are occluded.
        reference_time: As in `Dataset`.
        match_level: The result of `GraphMatcher.compute_match_level`, if the model has node vectors.
    """

    nodes: list[Node]
    edge_numbers: np.ndarray
    is_complete: bool
    reference_time: float
    match_level: int | None


class SubgraphEngine(FullRecomputeEngine):
    """Answers only for `selection.nodes`. `change_log` must not change, and a dry run must be that of `selection`."""

    def __init__(self, model: FittedModel, change_log: ChangeLog, selection: Selection) -> None:
        super().__init__(model, change_log, IdRestorer(change_log))
        self._selection = selection

    def _format_explanations(self, explanations: list[Row], dry_run: ValidatedUpdate | None) -> list[Row]:
        if not self._selection.is_complete:
            explanations = [explanation | {"sampled": True} for explanation in explanations]
        return super()._format_explanations(explanations, dry_run)

    def _build_session(self, change_log: ChangeLog) -> InferenceSession:
        selection = self._selection
        with suppress_messages():  # They would describe the subgraph.
            subgraph = change_log.select_subgraph(selection.nodes, selection.edge_numbers)
            session = self._model.open_session(subgraph.build_source())
            matcher = session.graph_matcher
            session = replace(
                session,
                dataset=replace(session.dataset, reference_time=selection.reference_time),
                graph_matcher=None if matcher is None else replace(matcher, fixed_match_level=selection.match_level),
            )
            _ = session.embedding_indices
        return session
