"""A task together with its fitted state, and the queries that it answers."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace

from graphsage.config import ColumnRoles
from graphsage.data.convert import GraphSource, apply_saved_roles, to_dataset
from graphsage.data.dataset import Dataset
from graphsage.data.labels import with_label_table
from graphsage.data.table_source import TableSource
from graphsage.database.describe import describe_database
from graphsage.database.labels.derive import derive_later_labels
from graphsage.errors import InputError
from graphsage.evaluation.metrics import Metrics
from graphsage.features.graph_encoder import encode_dataset
from graphsage.graph import TensorGraph
from graphsage.io.reader import TableInput, read_table
from graphsage.model.job import run_job
from graphsage.model.session_cache import SessionCache, SessionKey
from graphsage.runtime.context import get_current_device
from graphsage.runtime.memory import check_memory_budget, get_explicit_budget
from graphsage.targets.thresholds import get_threshold, replace_threshold
from graphsage.tasks.base import ScoredExamples, Task
from graphsage.tasks.inference_session import InferenceSession
from graphsage.tasks.link import recommend
from graphsage.tasks.link.recommend import ListOptions
from graphsage.tasks.results import Result
from graphsage.tasks.state import FittedState

_session_cache = SessionCache()


@dataclass(frozen=True, eq=False, repr=False)
class FittedModel:
    """The internal form of `gs.Model`.

    Queries take an `InferenceSession` from `start_query` and return Arrow columns. `api.model.Model` documents
    their arguments.
    """

    task: Task
    state: FittedState

    @property
    def threshold(self) -> float | None:
        """The probability above which the positive class or a tag is predicted."""
        return get_threshold(self.state.target, self._positive_class)

    @property
    def _positive_class(self) -> int | None:
        return None if self.state.link_plan is None else self.state.link_plan.positive_class

    def remove_trees(self) -> "FittedModel":
        """Return the network alone, with its own calibration."""
        if self.state.blend is None:
            return self
        return FittedModel(self.task, replace(self.state, blend=None, target=self.state.blend.network_target))

    def resolve_dataset(self, source: GraphSource, as_of: object = None) -> Dataset:
        """Return the dataset of `source` under this model's column roles, without the edges from `as_of` on."""
        hyperparameters = self.state.hyperparameters
        return apply_saved_roles(
            to_dataset(source, ColumnRoles(), self.state.roles),
            self.state.roles,
            is_temporal=hyperparameters.is_temporal,
            as_of=as_of,
            time_formats=self.state.graph_encoder.time_formats,
        )

    def open_session(self, source: GraphSource, as_of: object = None) -> InferenceSession:
        """Return a session on `source`, after checking that it has the relations that the model reads."""
        dataset = self.resolve_dataset(source, as_of)
        session = InferenceSession.from_dataset(dataset, self.state.graph_encoder, self.state.graph_matcher)
        self.state.graph_encoder.validate_dataset(session.dataset)
        return session

    @contextmanager
    def start_query(self, source: GraphSource, as_of: object = None) -> Iterator[InferenceSession]:
        """Yield a session on `source`, with gradients and autocast off and the memory budget checked."""
        with run_job():
            session = self.open_session(source, as_of)
            check_memory_budget(session.dataset.num_nodes)
            yield session

    @contextmanager
    def start_cached_query(self, source: GraphSource, as_of: object = None) -> Iterator[InferenceSession]:
        """Like `start_query`, but reuse the session of a recent query on the same immutable `source`.

        With the `memory` option nothing is cached, because it would count against the budget of the next job.
        """
        if not (isinstance(source, TableSource) and source.is_immutable) or get_explicit_budget() is not None:
            with self.start_query(source, as_of) as session:
                yield session
            return
        with run_job():
            key = SessionKey(self, source, (repr(as_of), get_current_device()))
            session = _session_cache.pop_session(key) or replace(self.open_session(source, as_of), is_cached=True)
            try:
                yield session
            finally:
                _session_cache.put_session(key, session)

    def encode(self, source: GraphSource) -> TensorGraph:
        """Return the tensors that the network reads, with nodes in the order of `source`."""
        dataset = self.resolve_dataset(source)
        graph = encode_dataset(self.state.graph_encoder, dataset)
        if self.state.graph_matcher is not None:
            graph.embedding_indices = self.state.graph_matcher.match_graph(dataset, lambda: graph.node_features)
        if graph.feature_times is not None and graph.cutoffs is not None:
            graph.node_features = graph.feature_times.mask_features(graph.node_features, None, graph.cutoffs)
        return graph

    def predict(
        self,
        session: InferenceSession,
        *,
        only: object = None,
        probabilities: bool = False,
        pairs: object = None,
        threshold: object = None,
    ) -> Result:
        state = self.state
        if threshold is not None:
            state = replace(state, target=replace_threshold(state.target, self._positive_class, threshold))
        return self.task.predict(state, session, only=only, probabilities=probabilities, pairs=pairs)

    def embed(self, session: InferenceSession, *, only: object = None) -> Result:
        return self.task.embed(self.state, session, only=only)

    def evaluate(
        self, session: InferenceSession, *, split: object = None, label: object = None, labels: TableInput | None = None
    ) -> dict[str, Metrics]:
        session = self._attach_labels(session, split=split, label=label, labels=labels)
        return self.task.evaluate(self.state, session, split=split, label=label)

    def score_examples(
        self, session: InferenceSession, *, split: object = None, label: object = None, labels: TableInput | None = None
    ) -> ScoredExamples:
        session = self._attach_labels(session, split=split, label=label, labels=labels)
        return self.task.score_examples(self.state, session, split=split, label=label)

    def _attach_labels(
        self, session: InferenceSession, *, split: object, label: object, labels: TableInput | None
    ) -> InferenceSession:
        """Return `session` with the table `labels`, or with the labels that this model derives from events."""
        if labels is not None:
            if not self.task.supports_label_table:
                raise InputError("`labels` holds the labels of nodes, which this model does not predict.")
            session = replace(session, dataset=with_label_table(session.dataset, read_table(labels, "`labels`")))
        elif self.state.roles.label_event is not None:
            if label is not None or split is not None:
                raise InputError("This model derives its labels, so `label` and `split` need a table in `labels`.")
            assert self.state.training_manifest is not None
            label_table = derive_later_labels(session.dataset, float(self.state.training_manifest.latest_time))
            session = replace(session, dataset=replace(session.dataset, label_table=label_table))
        return session

    def recommend(
        self,
        session: InferenceSession,
        *,
        top: int,
        only: object = None,
        options: ListOptions,
        repeats: bool = False,
        exact: bool = False,
    ) -> Result:
        top = recommend.validate_top(top)
        ranker = self.task.get_ranker(self.state, session)
        return recommend.recommend_for_session(
            session, ranker, top=top, only=only, options=options, repeats=repeats, exact=exact
        )

    def find_similar(
        self,
        session: InferenceSession,
        *,
        top: int,
        only: object = None,
        options: ListOptions,
        exact: bool = False,
    ) -> Result:
        top = recommend.validate_top(top)
        ranker = self.task.get_ranker(self.state, session)
        return recommend.find_similar_for_session(session, ranker, top=top, only=only, options=options, exact=exact)

    def find_bundles(
        self, session: InferenceSession, *, size: int, only: object = None, options: ListOptions
    ) -> Result:
        size = recommend.validate_bundle_size(size)
        ranker = self.task.get_ranker(self.state, session)
        return recommend.find_bundles_for_session(session, ranker, size=size, only=only, options=options)

    def describe(self) -> str:
        """Return what the model predicts, its network and its inputs, as several lines."""
        input_lines = self.state.graph_encoder.describe() or ["  the number of neighbors"]
        return "\n".join(
            [
                f"{self.task.describe(self.state)}.",
                f"Network: {self.state.hyperparameters.describe()}.",
                *([] if self.state.blend is None else [f"Trees: {self.state.blend.describe()}."]),
                *describe_database(self.state.roles),
                "Inputs:",
                *input_lines,
            ]
        )
