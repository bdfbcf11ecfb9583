"""The tasks whose examples are edges.

EdgeTask                 splitting, the outline of `fit`, and the queries
    ContrastiveTask      edges against negative pairs, scored by rank
        LinkPredictionTask   trained on the edges themselves, in stages
            LinkTask
            RankTask
        EmbedTask
    EdgeLabelTask        a label on each row of the edge table
"""

import logging
from abc import abstractmethod
from collections.abc import Mapping
from dataclasses import replace
from typing import ClassVar

import numpy as np
import pyarrow as pa
import torch

from graphsage.config import ColumnRoles, TrainConfig
from graphsage.data.dataset import Dataset
from graphsage.data.split import Split
from graphsage.data.table import require_column
from graphsage.errors import InputError, format_count, quote_value
from graphsage.evaluation.metrics import Metrics, to_error
from graphsage.features.graph_encoder import encode_dataset
from graphsage.nn.losses import PairLoss, contrastive_loss, two_margin_loss
from graphsage.runtime.context import get_deadline, suppress_progress, use_deadline
from graphsage.runtime.memory import check_memory_budget
from graphsage.storage.spill import make_index_mask
from graphsage.targets.base import Target
from graphsage.targets.multiclass import MulticlassTarget
from graphsage.tasks.base import ExplanationTarget, ScoredExamples, Task
from graphsage.tasks.ensembling import reserve_time_for_refit
from graphsage.tasks.inference_session import InferenceSession
from graphsage.tasks.link import edge_prediction, presets, stages, train
from graphsage.tasks.link.context import GraphContext, LinkContext
from graphsage.tasks.link.data_module import LinkDataModule, SplitContexts
from graphsage.tasks.link.diagnostics import compute_link_diagnostics
from graphsage.tasks.link.edge_label_training import refit_edge_label_model, train_edge_label_model
from graphsage.tasks.link.edge_manifest import EdgeManifest
from graphsage.tasks.link.edges import find_target_relation
from graphsage.tasks.link.evaluation import (
    TOP_K,
    SplitEvaluation,
    collect_metrics,
    evaluate_holdout_splits,
    evaluate_split,
)
from graphsage.tasks.link.explanation import build_link_explanation_target
from graphsage.tasks.link.label_explanation import build_label_explanation_target
from graphsage.tasks.link.models import EdgeLabelPredictor, LinkEncoder
from graphsage.tasks.link.plan import LinkPlan
from graphsage.tasks.link.predict import (
    PairInputs,
    build_label_columns,
    encode_pair_columns,
    read_explained_pair,
    read_pair_query,
)
from graphsage.tasks.link.ranker import Ranker
from graphsage.tasks.link.roles import get_target_table, resolve_relation, resolve_split
from graphsage.tasks.link.train import TrainingResult, TrainingRun
from graphsage.tasks.node_vocabulary import NodeVocabulary
from graphsage.tasks.preparation import compute_dataset_stats, keep_edges_before, log_training_start
from graphsage.tasks.results import Columns, Result, require_finite
from graphsage.tasks.shapes import Shapes
from graphsage.tasks.split import MAX_TIME
from graphsage.tasks.state import FitRequest, FittedState
from graphsage.tasks.warm_start import copy_weights
from graphsage.training.defaults import resolve_hyperparameters
from graphsage.training.history import History
from graphsage.training.hyperparameters import DatasetStats, Hyperparameters

logger = logging.getLogger(__name__)

_NO_HOLDOUT_MESSAGE = "The graph has no held-out edges to score. Mark new ones as test in a column, for `split`."


class EdgeTask(Task):
    """The base of all tasks that split the edges of one relation and answer queries about pairs of nodes.

    Attributes:
        tests_on_newest_edges: Whether a time column splits the edges even if `time` is not given.
    """

    tests_on_newest_edges: ClassVar[bool] = False

    def get_relation_column(self, roles: ColumnRoles) -> str | None:
        """Return a column whose presence identifies the predicted relation of a typed graph."""
        return None

    def resolve_label(self, dataset: Dataset) -> str | None:
        """Return the resolved `label` role. Raise InputError if it does not apply to this task or is not a column."""
        return dataset.roles.label

    @abstractmethod
    def get_base_preset(self, stats: DatasetStats, config: TrainConfig) -> Hyperparameters:
        """Return the default hyperparameters, before the user's options are applied."""

    @abstractmethod
    def load_training_data(self, request: FitRequest, plan: LinkPlan) -> LinkDataModule:
        """Read and split the examples of `request.dataset`."""

    @abstractmethod
    def log_training_data(self, data: LinkDataModule) -> None:
        """Log what is learned and how the examples were split."""

    @abstractmethod
    def train_and_evaluate(self, run: TrainingRun) -> TrainingResult:
        """Train `run.network` in place, and measure it on the held-out examples."""

    @abstractmethod
    def evaluate_dataset(
        self, state: FittedState, session: InferenceSession, dataset: Dataset, plan: LinkPlan
    ) -> dict[str, Metrics]:
        """Split `dataset`, which is the session's with other roles, by `plan`, and score its held-out examples."""

    @abstractmethod
    def predict_pairs(
        self, state: FittedState, context: GraphContext, pairs: PairInputs, *, probabilities: bool
    ) -> Columns:
        """Return the output columns after `source` and `target`."""

    def get_validation_error(self, state: FittedState) -> float | None:
        """Return the value that `tune` minimizes, or None if there were no validation edges."""
        metrics = state.metrics.get("val", {})
        metric = state.config.metric
        if metric in metrics:
            return to_error(metric, metrics[metric])
        return metrics.get("log_loss", metrics.get("rmse"))

    def resolve_roles(self, dataset: Dataset, arrays: Mapping[str, object], *, relation: str | None) -> Dataset:
        if arrays:
            raise InputError(f"For `task={self.name!r}`, `{next(iter(arrays))}` names a column of the edge table.")
        if (dataset.roles.label_time or dataset.roles.label_delay) and not self.predicts_labels:
            raise InputError("`label_time` and `label_delay` say when a label became known, so they need a `label`.")
        dataset = resolve_relation(dataset, self.get_relation_column(dataset.roles), is_explicit=bool(relation))
        dataset = replace(dataset, roles=replace(dataset.roles, label=self.resolve_label(dataset)))
        return resolve_split(dataset)

    def get_presets(self, stats: DatasetStats, config: TrainConfig) -> list[Hyperparameters]:
        return [resolve_hyperparameters(self.get_base_preset(stats, config), stats, config)]

    def build_network(self, hyperparameters: Hyperparameters, shapes: Shapes) -> LinkEncoder:
        return LinkEncoder(hyperparameters, shapes)

    def fit(self, request: FitRequest) -> FittedState:
        config, plan = train.choose_plan(request, tests_on_newest_edges=self.tests_on_newest_edges)
        data = self.load_training_data(replace(request, config=config), plan)
        train.validate_has_training_edges(data)
        self.log_training_data(data)
        run, result = self.train_model(request, data)
        base_manifest = None if request.base_state is None else request.base_state.edge_manifest
        return FittedState(
            config=config,
            roles=request.dataset.roles,
            graph_encoder=run.contexts.graph_encoder,
            network=run.network,
            node_vocabulary=run.node_vocabulary,
            history=result.history,
            diagnostics=result.diagnostics,
            metrics=result.metrics,
            target=result.target,
            blend=result.blend,
            split_table=train.build_split_table(data),
            link_plan=replace(run.data.plan, split_bounds=data.edge_split.bounds),
            edge_manifest=EdgeManifest.from_split(run.data.edge_split, base_manifest),
        )

    def train_model(self, request: FitRequest, data: LinkDataModule) -> tuple[TrainingRun, TrainingResult]:
        """Return the run whose network is the trained model, and its results."""
        run = self._prepare_run(request, data)
        return run, self.train_and_evaluate(run)

    def _prepare_run(
        self, request: FitRequest, data: LinkDataModule, previous: TrainingRun | None = None
    ) -> TrainingRun:
        """Encode the training graph, choose the hyperparameters, and initialize the network.

        A `previous` stage on the same nodes supplies the encoder, the hyperparameters and the weights.
        """
        base_state = request.base_state
        edge_split = data.edge_split
        visible_dataset = edge_split.get_visible_dataset(Split.TRAIN)
        # The graph keeps later events, which cutoffs hide. Nothing may be fitted to them.
        training_dataset = keep_edges_before(visible_dataset, edge_split.training_cutoff)
        if previous is not None:
            graph_encoder = previous.contexts.graph_encoder
        elif base_state is None:
            graph_encoder = train.fit_encoder_on_training_nodes(data, training_dataset)
        else:
            graph_encoder = base_state.graph_encoder
        graph = encode_dataset(graph_encoder, visible_dataset)

        num_examples = edge_split.sizes[Split.TRAIN]
        stats = compute_dataset_stats(
            training_dataset, graph, graph_encoder, data.config, num_examples=num_examples, target=data.target
        )
        if previous is None:
            hyperparameters = self._resolve_hyperparameters(request, data, training_dataset, stats)
        else:
            hyperparameters = previous.network.hyperparameters

        has_node_vectors = hyperparameters.input_embedding.node_vectors
        embedding_dim = hyperparameters.architecture.hidden_channels if has_node_vectors else 0
        check_memory_budget(graph.num_nodes, embedding_dim=embedding_dim)
        vocabulary = None
        if hyperparameters.needs_vocabulary:
            vocabulary = NodeVocabulary.from_dataset(training_dataset)
            graph.embedding_indices = vocabulary.get_indices(training_dataset)
        shapes = Shapes.from_graph(graph, stats.num_outputs, 0 if vocabulary is None else len(vocabulary))
        if hyperparameters.link.filter_rank:
            is_target = make_index_mask(graph.num_nodes, training_dataset.edges[data.relation].targets)
            shapes = replace(shapes, num_filter_targets=int(is_target.sum()))
        if previous is not None:
            shapes = replace(shapes, aggregate_plan=previous.network.shapes.aggregate_plan)
        elif base_state is not None:
            shapes = replace(shapes, aggregate_plan=base_state.network.shapes.aggregate_plan)
        elif self.predicts_labels and hyperparameters.is_temporal:
            aggregate_plan = edge_prediction.plan_aggregates(data, graph_encoder, graph, stats.window)
            shapes = replace(shapes, aggregate_plan=aggregate_plan)
        network = self.build_network(hyperparameters, shapes)
        run = TrainingRun(
            network=network,
            node_vocabulary=vocabulary,
            contexts=SplitContexts(data, graph_encoder, hyperparameters, graph.embedding_indices, train_graph=graph),
            checkpointer=request.checkpointer,
            custom_loss=request.loss,
            is_warm_start=base_state is not None,
            base_blend=None if base_state is None else base_state.blend,
        )
        if previous is not None:
            stages.copy_stage_weights(previous, run)
            return run
        if base_state is not None:
            copy_weights(base_state, network, vocabulary, training_dataset)
        log_training_start(graph, [hyperparameters])
        return run

    def _resolve_hyperparameters(
        self, request: FitRequest, data: LinkDataModule, training_dataset: Dataset, stats: DatasetStats
    ) -> Hyperparameters:
        (hyperparameters,) = self.choose_hyperparameters(stats, data.config, request.base_state)
        if request.loss is not None:  # Scores are then the cosines that this loss trained.
            return hyperparameters.override(use_reranker=False, filter_rank=0)
        if request.base_state is not None or not hyperparameters.link.use_reranker:
            return hyperparameters
        return presets.configure_scorer(hyperparameters, data.config, stats, training_dataset, data.candidates)

    def evaluate(
        self, state: FittedState, session: InferenceSession, *, split: object = None, label: object = None
    ) -> dict[str, Metrics]:
        """Without a split column, edges are split as in training, so those that were trained on are never scored."""
        dataset, plan = _prepare_evaluation(state, session, split=split, label=label)
        metrics = self.evaluate_dataset(state, session, dataset, plan)
        if not metrics:
            raise InputError(_NO_HOLDOUT_MESSAGE)
        return metrics

    def predict(
        self,
        state: FittedState,
        session: InferenceSession,
        *,
        only: object = None,
        probabilities: bool = False,
        pairs: object = None,
    ) -> Result:
        if pairs is None or only is not None:
            raise InputError(
                "This model scores pairs of nodes. Give `pairs`, and not `only`; or use recommend or embed."
            )
        if probabilities and not isinstance(state.target, MulticlassTarget):
            raise InputError("This model gives one score for each pair. Leave out `probabilities`.")
        query = read_pair_query(state, session, pairs)
        inputs = PairInputs(query.session.dataset, query.table, query.edges)
        columns = self.predict_pairs(state, _get_context(state, query.session), inputs, probabilities=probabilities)
        return Result(query.id_columns | columns)

    def build_ranker(self, state: FittedState, session: InferenceSession) -> Ranker:
        network = _get_network(state)
        embeddings = require_finite(network.embed(session.graph))
        cutoffs = session.graph.cutoffs
        return Ranker(_get_context(state, session), embeddings, network.scorer, None if cutoffs is None else cutoffs[0])


class ContrastiveTask(EdgeTask):
    """The base of the tasks that learn to score linked pairs above unlinked ones.

    Attributes:
        description: The start of `describe`.
        reports_top_k_metrics: Whether evaluation also measures recommendations from all candidates.
    """

    description: ClassVar[str]
    reports_top_k_metrics: ClassVar[bool] = True
    scores_links = True
    supports_custom_loss = True

    @abstractmethod
    def train_network(self, run: TrainingRun) -> History:
        """Train `run.network` in place, with `run.custom_loss` if it is set."""

    def describe(self, state: FittedState) -> str:
        return f"{self.description} ({state.roles.relation})" if state.roles.relation else self.description

    def load_training_data(self, request: FitRequest, plan: LinkPlan) -> LinkDataModule:
        data = LinkDataModule.from_dataset(request.dataset, request.config, plan)
        train.validate_has_negatives(data)
        return data

    def log_training_data(self, data: LinkDataModule) -> None:
        edges = f"the edges {data.relation}" if data.relation.name else "edges"
        train.log_edge_split(data, f"Learning from {edges} ({self.name})")

    def train_and_evaluate(self, run: TrainingRun) -> TrainingResult:
        history = self.train_network(run)
        return self._report_results(run, history, [])

    def _report_results(self, run: TrainingRun, history: History, earlier: list[SplitEvaluation]) -> TrainingResult:
        """Score the held-out splits of `run`, and add the evaluations of `earlier` stages."""
        with_top_k = self.reports_top_k_metrics
        evaluations = earlier + evaluate_holdout_splits(run.network, run.contexts, with_top_k=with_top_k)
        diagnostics = compute_link_diagnostics(run.network, run.contexts, evaluations)
        return TrainingResult(history, collect_metrics(evaluations), diagnostics)

    def evaluate_dataset(
        self, state: FittedState, session: InferenceSession, dataset: Dataset, plan: LinkPlan
    ) -> dict[str, Metrics]:
        contexts = _create_split_contexts(state, session, LinkDataModule.from_dataset(dataset, state.config, plan))
        with_top_k = self.reports_top_k_metrics
        return collect_metrics(evaluate_holdout_splits(_get_network(state), contexts, with_top_k=with_top_k))

    def predict_pairs(
        self, state: FittedState, context: GraphContext, pairs: PairInputs, *, probabilities: bool
    ) -> Columns:
        network = _get_network(state)
        embeddings, embedding_rows = network.embed_endpoints(context.graph, pairs.edges)
        ranker = Ranker(context, require_finite(embeddings), network.scorer)
        scores = ranker.to_output_scores(ranker.score_edges(pairs.edges, embedding_rows))
        return {"score": pa.array(scores.numpy())}

    def build_pair_explanation_target(
        self, state: FittedState, session: InferenceSession, pair: tuple[object, object]
    ) -> ExplanationTarget:
        query = read_explained_pair(state, session, pair)
        return build_link_explanation_target(_get_network(state), _get_context(state, session), query)

    def get_validation_error(self, state: FittedState) -> float | None:
        metrics = state.metrics.get("val", {})
        score = metrics.get(f"ndcg@{TOP_K}", metrics.get("mrr"))
        return None if score is None else 1 - score


class LinkPredictionTask(ContrastiveTask):
    """The base of the tasks whose positives are the edges themselves.

    Early stopping and the pair scorer need validation edges. After that, a second stage learns from them too.
    """

    tests_on_newest_edges = True

    @abstractmethod
    def get_default_loss(self) -> PairLoss:
        """Return the loss that trains the embeddings."""

    def ranks_by_weight(self, data: LinkDataModule) -> bool:
        """Return whether an edge must score above its source's edges of lower weight."""
        return False

    def get_base_preset(self, stats: DatasetStats, config: TrainConfig) -> Hyperparameters:
        return presets.get_link_preset(stats, config)

    def train_network(self, run: TrainingRun) -> History:
        loss = run.custom_loss or self.get_default_loss()
        return train.train_on_edges(run, loss, ranks_by_weight=self.ranks_by_weight(run.data))

    def _continue_training(self, run: TrainingRun, epochs: float) -> History:
        loss = run.custom_loss or self.get_default_loss()
        return train.continue_on_edges(run, loss, ranks_by_weight=self.ranks_by_weight(run.data), epochs=epochs)

    def train_model(self, request: FitRequest, data: LinkDataModule) -> tuple[TrainingRun, TrainingResult]:
        with reserve_time_for_refit(request.config):
            run, result = self._train_before_test(request, data)
        if request.config.refit:
            run = self._train_next_stage(request, data.merge_into_training(Split.TEST), run, result.history)
        return run, result

    def _train_before_test(self, request: FitRequest, data: LinkDataModule) -> tuple[TrainingRun, TrainingResult]:
        """Train on all but the test edges, and score the held-out splits."""
        final_data = stages.merge_validation_edges(data)
        base_state = request.base_state
        if base_state is not None and _get_plan(base_state).last_training_split > Split.TRAIN:
            # The base model may have learned any validation edge, so its scorer and its number of epochs are kept.
            run = self._prepare_run(request, final_data)
            epochs = min(base_state.history.best_epoch, run.network.hyperparameters.optimization.epochs)
            return run, self._report_results(run, self._continue_training(run, epochs), [])

        run = self._prepare_run(request, data if request.loss else stages.reserve_scorer_edges(data))
        with use_deadline(get_deadline(stages.FIRST_STAGE_TIME_FRACTION)):
            history = self.train_network(run)
        evaluations = []
        if Split.VAL in data.holdout_splits and Split.VAL not in final_data.holdout_splits:
            context = run.contexts.get_context(Split.VAL)
            evaluations.append(evaluate_split(run.network, context, data, Split.VAL, with_top_k=True))
        run = self._train_next_stage(request, final_data, run, history)
        return run, self._report_results(run, history, evaluations)

    def _train_next_stage(
        self, request: FitRequest, data: LinkDataModule, previous: TrainingRun, history: History
    ) -> TrainingRun:
        """Continue on the training edges of `data`, if it has more than `previous`. `history` is the first stage's."""
        added_count = data.edge_split.sizes[Split.TRAIN] - previous.data.edge_split.sizes[Split.TRAIN]
        if not added_count:
            return previous
        logger.info(f"Learning from {format_count(added_count, 'more edge')}, which were held out until now.")
        run = self._prepare_run(request, data, previous)
        with suppress_progress():
            self._continue_training(run, stages.LATER_EPOCH_FRACTION * history.best_epoch)
        return run


class LinkTask(LinkPredictionTask):
    """Predicts which pairs of nodes are linked."""

    name = "link"
    description = "Predicts links"

    def matches_roles(self, roles: ColumnRoles) -> bool:
        return roles.label is None

    def get_default_loss(self) -> PairLoss:
        return contrastive_loss


class RankTask(LinkPredictionTask):
    """Link prediction that also scores a source's edges in the order of their weights."""

    name = "rank"
    description = "Ranks links"

    def resolve_roles(self, dataset: Dataset, arrays: Mapping[str, object], *, relation: str | None) -> Dataset:
        if dataset.roles.label and "label" not in arrays:
            raise InputError("`task='rank'` orders edges by `weight`. To predict a `label`, use `task='link'`.")
        return super().resolve_roles(dataset, arrays, relation=relation)

    def get_relation_column(self, roles: ColumnRoles) -> str | None:
        return roles.weight

    def log_training_data(self, data: LinkDataModule) -> None:
        super().log_training_data(data)
        if data.edge_split.edges.weights is None:
            logger.info("There is no `weight`, so all edges count as equally strong.")

    def get_default_loss(self) -> PairLoss:
        return two_margin_loss

    def ranks_by_weight(self, data: LinkDataModule) -> bool:
        return data.edge_split.edges.weights is not None


class EmbedTask(ContrastiveTask):
    """Embeds nodes without labels, by training on random walks."""

    name = "embed"
    description = "Embeds nodes, without labels"
    reports_top_k_metrics = False

    def resolve_label(self, dataset: Dataset) -> str | None:
        """The label is not predicted. It only names a node column to keep out of the inputs."""
        label = dataset.roles.label
        if label:
            require_column([nodes.table for nodes in dataset.nodes.values()], label, " for `label`")
        return label

    def get_base_preset(self, stats: DatasetStats, config: TrainConfig) -> Hyperparameters:
        return presets.get_embedding_preset(stats, config)

    def validate_config(self, stats: DatasetStats, config: TrainConfig) -> None:
        super().validate_config(stats, config)
        if config.refit:
            raise InputError(
                "`refit` is not for `task='embed'`. To train on all edges, mark them so in a `split` column."
            )

    def train_network(self, run: TrainingRun) -> History:
        return train.train_on_walks(run, run.custom_loss or contrastive_loss)


class EdgeLabelTask(EdgeTask):
    """Predicts a column of the edge table, such as a rating or a fraud flag. Each row is one example."""

    name = "link"
    export_limitation = "an edge's label, which needs pair features"
    predicts_labels = True
    tests_on_newest_edges = True

    def matches_roles(self, roles: ColumnRoles) -> bool:
        return roles.label is not None

    def get_relation_column(self, roles: ColumnRoles) -> str | None:
        return roles.label

    def resolve_label(self, dataset: Dataset) -> str | None:
        assert dataset.roles.label is not None
        if dataset.roles.label_time:
            get_target_table(dataset).get_column(dataset.roles.label_time, " for `label_time`")
        purpose = " for `label`, which with `task='link'` is an edge's"
        return get_target_table(dataset).get_column(dataset.roles.label, purpose).name

    def get_base_preset(self, stats: DatasetStats, config: TrainConfig) -> Hyperparameters:
        return presets.get_edge_label_preset(stats, config)

    def build_network(self, hyperparameters: Hyperparameters, shapes: Shapes) -> EdgeLabelPredictor:
        return EdgeLabelPredictor(hyperparameters, shapes)

    def describe(self, state: FittedState) -> str:
        return f"Predicts {state.roles.label!r} of each edge as {_require_target(state.target).describe()}"

    def load_training_data(self, request: FitRequest, plan: LinkPlan) -> LinkDataModule:
        base_target = None if request.base_state is None else request.base_state.target
        return edge_prediction.load_training_labels(request.dataset, request.config, plan, base_target)

    def log_training_data(self, data: LinkDataModule) -> None:
        label = quote_value(data.dataset.roles.label)
        train.log_edge_split(data, f"Predicting {label} of each edge as {_require_target(data.target).describe()}")

    def train_and_evaluate(self, run: TrainingRun) -> TrainingResult:
        return train_edge_label_model(run)

    def train_model(self, request: FitRequest, data: LinkDataModule) -> tuple[TrainingRun, TrainingResult]:
        with reserve_time_for_refit(request.config):
            run, result = super().train_model(request, data)
        if not request.config.refit:
            return run, result
        run = self._prepare_run(request, data.merge_into_training(Split.TEST), run)
        return run, refit_edge_label_model(run, result)

    def evaluate_dataset(
        self, state: FittedState, session: InferenceSession, dataset: Dataset, plan: LinkPlan
    ) -> dict[str, Metrics]:
        target = _require_target(state.target)
        data = edge_prediction.load_evaluation_labels(dataset, state.config, plan, target)
        return edge_prediction.evaluate_edge_labels(state, _create_split_contexts(state, session, data))

    def score_examples(
        self, state: FittedState, session: InferenceSession, *, split: object = None, label: object = None
    ) -> ScoredExamples:
        dataset, plan = _prepare_evaluation(state, session, split=split, label=label)
        data = edge_prediction.load_evaluation_labels(dataset, state.config, plan, _require_target(state.target))
        if not data.holdout_splits:
            raise InputError(_NO_HOLDOUT_MESSAGE)
        contexts = _create_split_contexts(state, session, data)
        parts = [edge_prediction.score_edges(state, contexts, holdout) for holdout in data.holdout_splits]
        return ScoredExamples(
            outputs=torch.cat([part.outputs for part in parts]),
            y_true=torch.cat([part.y_true for part in parts]),
            splits=np.concatenate([part.splits for part in parts]),
            entity_indices=np.concatenate([part.entity_indices for part in parts]),
        )

    def predict_pairs(
        self, state: FittedState, context: GraphContext, pairs: PairInputs, *, probabilities: bool
    ) -> Columns:
        encoder = edge_prediction.get_edge_encoder(state.graph_encoder, find_target_relation(pairs.dataset))
        edge_features = encode_pair_columns(encoder, pairs)
        outputs = require_finite(edge_prediction.predict_blended_outputs(state, context, pairs.edges, edge_features))
        positive_class = _get_plan(state).positive_class
        return build_label_columns(_require_target(state.target), outputs, positive_class, probabilities=probabilities)

    def build_pair_explanation_target(
        self, state: FittedState, session: InferenceSession, pair: tuple[object, object]
    ) -> ExplanationTarget:
        return build_label_explanation_target(state, read_explained_pair(state, session, pair))


def _prepare_evaluation(
    state: FittedState, session: InferenceSession, *, split: object, label: object
) -> tuple[Dataset, LinkPlan]:
    """Return the dataset with the columns `split` and `label` in its roles, and the plan by which it is split."""
    if not isinstance(split, str | None) or not isinstance(label, str | None):
        raise InputError("For a model of edges, `split` and `label` name columns of the edge table.")
    if label is not None and state.target is None:
        raise InputError("This model was trained without a label, and is scored on edges. Leave out `label`.")
    plan = _get_plan(state)
    if split is not None:
        get_target_table(session.dataset).get_column(split, " for `split`")
        if split != state.roles.split:  # Only the new column holds edges out.
            plan = replace(plan, split_bounds=(MAX_TIME, MAX_TIME), split_time=None, last_training_split=0)
    roles = replace(session.dataset.roles, split=split or state.roles.split, label=label or state.roles.label)
    dataset = replace(session.dataset, roles=roles)
    if state.edge_manifest is not None:
        is_training_column = roles.split == state.roles.split
        dataset = state.edge_manifest.update_split_column(dataset, is_training_column=is_training_column)
    return dataset, plan


def _get_network(state: FittedState) -> LinkEncoder:
    assert isinstance(state.network, LinkEncoder)
    return state.network


def _get_plan(state: FittedState) -> LinkPlan:
    assert state.link_plan is not None
    return state.link_plan


def _require_target(target: Target | None) -> Target:
    assert target is not None
    return target


def _get_context(state: FittedState, session: InferenceSession) -> LinkContext:
    """Return the context of the whole queried graph, cached in `session`."""

    def build_context() -> LinkContext:
        relation = find_target_relation(session.dataset)
        return LinkContext.from_dataset(
            session.dataset,
            session.graph,
            state.hyperparameters,
            is_implicit_bipartite=_get_plan(state).is_implicit_bipartite,
            has_edge_labels=state.target is not None,
            has_featureless_sources=not state.graph_encoder.has_node_features(relation.source),
        )

    return session.get_cached("link_context", build_context)


def _create_split_contexts(state: FittedState, session: InferenceSession, data: LinkDataModule) -> SplitContexts:
    return SplitContexts(data, state.graph_encoder, state.hyperparameters, session.embedding_indices)
