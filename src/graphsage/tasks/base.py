"""The `Task` interface. To add a task, subclass `Task` or `SupervisedTask` and list it in `registry.TASKS`."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from typing import ClassVar, NamedTuple

import numpy as np
import torch
from torch import Tensor

from graphsage.config import ColumnRoles, TrainConfig
from graphsage.data.dataset import Dataset
from graphsage.errors import InputError
from graphsage.evaluation.metrics import Metrics
from graphsage.features.occlusion import InputColumn, OccludedScore
from graphsage.graph import TensorGraph
from graphsage.tasks.inference_session import InferenceSession
from graphsage.tasks.link.ranker import Ranker, build_cosine_ranker
from graphsage.tasks.network import TaskNetwork
from graphsage.tasks.results import Columns, Result, build_node_result, require_finite, to_list_array
from graphsage.tasks.shapes import Shapes
from graphsage.tasks.state import FitRequest, FittedState
from graphsage.tasks.warm_start import continue_hyperparameters
from graphsage.training.hyperparameters import DatasetStats, Hyperparameters


class ScoredExamples(NamedTuple):
    """The labeled examples of a graph, with a model's outputs.

    Attributes:
        outputs: `[examples, num_outputs]`.
        y_true: The encoded labels.
        splits: Each example's `Split`.
        entity_indices: The index of each example's node or graph, or of its row in the edge table.
        times: Each example's time, if an entity may have several examples.
    """

    outputs: Tensor
    y_true: Tensor
    splits: np.ndarray
    entity_indices: np.ndarray
    times: np.ndarray | None = None


class ExplanationTarget(NamedTuple):
    """One output of a model, which an explainer attributes to neighbors and columns.

    Attributes:
        graph: The graph on which the output was computed.
        nodes: The nodes that the output is about.
        fields: The output's fields for the user, including `summary` and `measure` in words.
        score: Recomputes the output as one number, on a subgraph whose first nodes are `nodes`.
        direct_effects: For neighbors of the first node, by node index, an effect that `score` does not capture.
        min_hops: The radius that `score` reads, if it may exceed the network's.
        edge_columns: The edge columns to test.
        occluded_score: For an edge's label, `score` with some of the edge's own columns zeroed.
    """

    graph: TensorGraph
    nodes: Tensor
    fields: dict[str, object]
    score: Callable[[TensorGraph], float]
    direct_effects: Mapping[int, float] | None = None
    min_hops: int = 0
    edge_columns: Sequence[InputColumn] = ()
    occluded_score: OccludedScore | None = None

    @property
    def is_pair(self) -> bool:
        """Whether `nodes` are a source and a target."""
        return "target" in self.fields


class Task(ABC):
    """One kind of job: how to train for it, and how to answer queries with the result.

    A task has no state. `fit` returns a `FittedState`, which the query methods receive together with the
    `InferenceSession` of the queried graph. Other packages read the class attributes, and never compare names.

    Attributes:
        name: The value of the `task` option that selects this task.
        predicts_entity_labels: Whether `predict` returns a label for each node or graph. Otherwise it takes pairs.
        predicts_labels: Whether the model learns a label, of nodes, graphs or edges.
        is_graph_level: Whether queries name whole graphs instead of nodes.
        scores_links: Whether a pair's score comes from the ranker, as the likelihood of an edge.
        supports_label_table: Whether the examples may come from `Dataset.label_table`.
        supports_custom_loss: Whether `FitRequest.loss` may be set.
        supports_shortcuts: Whether the `shortcuts` option applies.
        export_limitation: The part of the network that ONNX cannot express, or None if it can be exported.
    """

    name: ClassVar[str]
    predicts_entity_labels: ClassVar[bool] = False
    predicts_labels: ClassVar[bool] = False
    is_graph_level: ClassVar[bool] = False
    scores_links: ClassVar[bool] = False
    supports_label_table: ClassVar[bool] = False
    supports_custom_loss: ClassVar[bool] = False
    supports_shortcuts: ClassVar[bool] = False
    export_limitation: ClassVar[str | None] = None

    def matches_roles(self, roles: ColumnRoles) -> bool:
        """Return whether this task applies to `roles`. This distinguishes tasks that share a `name`."""
        return True

    @abstractmethod
    def resolve_roles(self, dataset: Dataset, arrays: Mapping[str, object], *, relation: str | None) -> Dataset:
        """Return `dataset` with its label and split columns named in its roles and present in its tables.

        Args:
            dataset: The data, with the roles that the user gave.
            arrays: The values of `label`, `split` or `label_time`, where the user gave arrays instead of names.
            relation: The `relation` option, if the user gave it explicitly.
        """

    @abstractmethod
    def get_presets(self, stats: DatasetStats, config: TrainConfig) -> list[Hyperparameters]:
        """Return the candidates to train, most promising first, each passed through `resolve_hyperparameters`."""

    @abstractmethod
    def build_network(self, hyperparameters: Hyperparameters, shapes: Shapes) -> TaskNetwork:
        """Return an untrained network, for training or for loading stored weights."""

    @abstractmethod
    def fit(self, request: FitRequest) -> FittedState:
        """Split the examples, train a network, and score it on the held-out examples."""

    def choose_hyperparameters(
        self, stats: DatasetStats, config: TrainConfig, base_state: FittedState | None = None
    ) -> list[Hyperparameters]:
        """Return the candidates to train: the presets, or for a warm start those of `base_state` alone."""
        if base_state is not None:
            return [self.continue_hyperparameters(base_state.hyperparameters, config)]
        self.validate_config(stats, config)
        return self.get_presets(stats, config)

    def continue_hyperparameters(self, previous: Hyperparameters, config: TrainConfig) -> Hyperparameters:
        """Return the hyperparameters for a warm start from a model that was trained with `previous`."""
        return continue_hyperparameters(previous, config)

    def supports_known_labels(self, stats: DatasetStats) -> bool:
        """Return whether training labels can be inputs of the network."""
        return False

    def validate_config(self, stats: DatasetStats, config: TrainConfig) -> None:
        """Raise InputError if an option in `config` does not apply to this task or to this data."""
        if not stats.is_temporal and (config.window or config.recent):
            raise InputError("`window` and `recent` need `time`, the column with each edge's time.")
        if config.sampler == "labor" and stats.is_temporal:
            raise InputError("`sampler='labor'` does not apply with `time`.")
        if config.sampler == "none" and (stats.is_temporal or config.fanout):
            raise InputError("`sampler='none'` trains on the whole graph, so it cannot go with `time` or `fanout`.")
        if config.shortcuts and (stats.is_temporal or not self.supports_shortcuts):
            raise InputError("`shortcuts` is for the labels of nodes and graphs, without `time`.")
        if config.known_labels == "on" and not self.supports_known_labels(stats):
            raise InputError("`known_labels` is for the classes of nodes, without `time` or grids of features.")

    @abstractmethod
    def describe(self, state: FittedState) -> str:
        """Return what the model predicts, as a sentence without the final period."""

    @abstractmethod
    def predict(
        self,
        state: FittedState,
        session: InferenceSession,
        *,
        only: object = None,
        probabilities: bool = False,
        pairs: object = None,
    ) -> Result:
        """Return a prediction for each entity in `only` (default: all), or for each pair in `pairs`."""

    @abstractmethod
    def evaluate(
        self, state: FittedState, session: InferenceSession, *, split: object = None, label: object = None
    ) -> dict[str, Metrics]:
        """Return scores by split name. `split` and `label` replace the columns that were used in training."""

    def score_examples(
        self, state: FittedState, session: InferenceSession, *, split: object = None, label: object = None
    ) -> ScoredExamples:
        """Return the examples behind the scores of `evaluate`. Only a task that `predicts_labels` has them."""
        raise InputError("Only models of a `label` can be compared example by example. Use evaluate for this one.")

    def embed(self, state: FittedState, session: InferenceSession, *, only: object = None) -> Result:
        """Return the columns `id` and `embedding` for the entities in `only` (default: all)."""
        query = session.resolve_query(only, "only", list(session.dataset.nodes))
        graph, indices = session.get_query_graph(query.indices, state.radius)
        embeddings = require_finite(state.network.embed(graph, indices, query.cutoffs))
        columns: Columns = {**query.time_columns, "embedding": to_list_array(embeddings)}
        return build_node_result(session.dataset, query.indices, columns)

    def get_ranker(self, state: FittedState, session: InferenceSession) -> Ranker:
        """Return the result of `build_ranker`, cached in `session`."""
        return session.get_cached("ranker", lambda: self.build_ranker(state, session))

    def build_ranker(self, state: FittedState, session: InferenceSession) -> Ranker:
        """Return the ranker behind `recommend`, `similar` and `bundles`. By default it ranks by cosine."""
        graph = session.graph
        embeddings = require_finite(state.network.embed(graph, torch.arange(graph.num_nodes)))
        return build_cosine_ranker(session.dataset, graph, state.hyperparameters, embeddings)

    def build_explanation_target(
        self, state: FittedState, session: InferenceSession, only: object
    ) -> ExplanationTarget:
        """Return the output to explain for the single entity in `only`. By default it is the node's embedding."""
        nodes = session.resolve_nodes(only, "node", list(session.dataset.nodes))
        if len(nodes) > 1:
            raise InputError("Nodes of several types have that id. Name the type with `node_type`.")
        node_indices = torch.from_numpy(nodes)
        embedding = state.network.embed(session.graph, node_indices)[0]
        first_node = torch.zeros(1, dtype=torch.int64)

        def compute_cosine(subgraph: TensorGraph) -> float:
            return float(state.network.embed(subgraph, first_node)[0] @ embedding)

        fields = {
            "id": session.dataset.get_ids(nodes).to_list()[0],
            "summary": "its embedding",
            "measure": "the cosine with it falls",
        }
        return ExplanationTarget(session.graph, node_indices, fields, compute_cosine)

    def build_pair_explanation_target(
        self, state: FittedState, session: InferenceSession, pair: tuple[object, object]
    ) -> ExplanationTarget:
        """Return the output to explain for the (source, target) ids in `pair`, which are nodes of the graph."""
        raise InputError("`pair` is for a model of links or of an edge's label. Give `node` instead.")
