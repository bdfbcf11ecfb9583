"""The common base of the tasks that predict a label for each node or graph."""

from abc import abstractmethod
from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from typing import ClassVar, NamedTuple

import numpy as np
import torch
from torch import Tensor

from graphsage.config import ColumnRoles
from graphsage.data.convert import add_column
from graphsage.data.dataset import Dataset, EntityTable
from graphsage.data.spill import collect_columns
from graphsage.data.split import SPLIT_NAMES, Split, read_split
from graphsage.data.table import Table
from graphsage.errors import InputError, format_examples, quote_value
from graphsage.evaluation.metrics import Metrics
from graphsage.features.aggregates.plan import Examples
from graphsage.features.graph_encoder import GraphEncoder, encode_dataset, fit_graph_encoder
from graphsage.features.occlusion import list_edge_inputs
from graphsage.graph import TensorGraph
from graphsage.nn.chunking import select_rows
from graphsage.runtime.memory import split_into_chunks
from graphsage.targets.base import Target
from graphsage.targets.parsing import infer_label_type
from graphsage.targets.regression import RegressionTarget
from graphsage.targets.unlabeled import clear_unlabeled
from graphsage.targets.weights import ExampleWeighting
from graphsage.tasks.base import ExplanationTarget, ScoredExamples, Task
from graphsage.tasks.blend import blend_outputs
from graphsage.tasks.data_module import DataModule, SplitData
from graphsage.tasks.ensembling import create_stop_rule, reserve_time_for_refit
from graphsage.tasks.examples import ExampleTable, Labels, get_label_rows, read_label_times, read_labels
from graphsage.tasks.inference_session import InferenceSession
from graphsage.tasks.predictor import Predictor
from graphsage.tasks.preparation import compute_dataset_stats, keep_edges_before, log_training_start
from graphsage.tasks.query import EntityQuery
from graphsage.tasks.results import Columns, Result, require_finite
from graphsage.tasks.shapes import Shapes
from graphsage.tasks.split import describe_split_method, log_split, resolve_split_column
from graphsage.tasks.state import FitRequest, FittedState
from graphsage.tasks.training_manifest import compute_example_digests
from graphsage.training.hyperparameters import DatasetStats, Hyperparameters
from graphsage.training.model_selection import select_best_trainer

# The default label of a graph of tensors, as in PyG.
TENSOR_LABEL_COLUMN = "y"

_SPLITS = (Split.TRAIN, Split.VAL, Split.TEST)


class DatasetView(NamedTuple):
    """A dataset without some entities, and the index in it of each entity of the full dataset."""

    dataset: Dataset
    indices: np.ndarray


class SupervisedTask(Task):
    """Predicts a label column of an entity table. Subclasses define whether the entities are nodes or graphs.

    Attributes:
        network_class: The network to train.
    """

    predicts_entity_labels = True
    predicts_labels = True
    supports_shortcuts = True
    network_class: ClassVar[type[Predictor]]

    @abstractmethod
    def get_entities(self, dataset: Dataset) -> EntityTable:
        """Return the table of the nodes or graphs that have the label."""

    @abstractmethod
    def replace_entities(self, dataset: Dataset, entities: EntityTable) -> Dataset:
        """Return `dataset` with `entities` in place of the result of `get_entities`."""

    @abstractmethod
    def hide_entities(self, dataset: Dataset, is_hidden: np.ndarray) -> DatasetView:
        """Return `dataset` without the nodes and edges of the masked entities."""

    @abstractmethod
    def resolve_query(self, state: FittedState, session: InferenceSession, only: object) -> EntityQuery:
        """Return the network's indices and the times for the rows of `only`, or for all entities."""

    @abstractmethod
    def build_result(self, session: InferenceSession, indices: np.ndarray, columns: Columns) -> Result:
        """Return `columns` with the ids of the entities at `indices`."""

    def get_entity_offset(self, dataset: Dataset) -> int:
        """Return the network's index for the first row of `get_entities`."""
        return 0

    def add_entity_column(
        self, session: InferenceSession, entities: EntityTable, name: str, values: object
    ) -> EntityTable:
        """Return `entities` with a column of `values`, which are in the user's order."""
        return add_column(entities, name, values)

    def extend_stats(self, stats: DatasetStats, train: SplitData) -> DatasetStats:
        """Return `stats` with the measurements that only this task's presets need."""
        return stats

    def build_network(self, hyperparameters: Hyperparameters, shapes: Shapes) -> Predictor:
        return self.network_class(hyperparameters, shapes)

    def resolve_roles(self, dataset: Dataset, arrays: Mapping[str, object], *, relation: str | None) -> Dataset:
        entities = self.get_entities(dataset)
        for role, values in arrays.items():
            entities = add_column(entities, role, values)
        label = self.resolve_label_column(dataset, entities)
        split = resolve_split_column(entities.table, dataset.roles, label)
        dataset = replace(dataset, roles=replace(dataset.roles, label=label, split=split))
        series_name = getattr(arrays.get("label"), "name", None)
        if isinstance(series_name, str) and series_name != label:
            dataset = replace(dataset, roles=_apply_series_name(dataset, entities.table, series_name))
        return self.replace_entities(dataset, entities)

    def resolve_label_column(self, dataset: Dataset, entities: EntityTable) -> str:
        """Return the exact name of the label column."""
        table = entities.table
        label = dataset.roles.label
        if not label and dataset.is_from_tensors:
            label = table.find_column(TENSOR_LABEL_COLUMN)
        if not label:
            columns = format_examples(table.columns, max_count=20) or "none"
            raise InputError(f"Name the column to predict with `label`. {table.origin} has {columns}.")
        return table.get_column(label, " for `label`").name

    def fit(self, request: FitRequest) -> FittedState:
        data = self.create_data_module(request)
        candidates = self.choose_hyperparameters(data.stats, request.config, request.base_state)
        if not len(data.val.indices) or request.config.estimator == "trees":
            candidates = candidates[:1]
        with reserve_time_for_refit(request.config):
            trees = data.fit_trees()
            log_training_start(data.train.graph, candidates)
            trainer = select_best_trainer(candidates, data.create_trainer, create_stop_rule(trees, request.config))
        return data.build_fitted_state(trainer, trees)

    def create_data_module(self, request: FitRequest) -> DataModule:
        """Read and split the labels, fit the encoders on the training data, and encode each split's graph."""
        dataset = request.dataset
        entities = self.get_entities(dataset)
        labels = read_labels(dataset, entities, seed=request.config.seed, base_state=request.base_state)
        labels = labels._replace(target=labels.target.select_metric(request.config.metric))
        weighting = ExampleWeighting.from_options(
            labels.target, sample_weight=dataset.roles.sample_weight, class_weight=request.config.class_weight
        )

        def compute_weights(examples: ExampleTable) -> Tensor | None:
            return weighting.compute_weights(labels.table, examples.table_rows, examples.y_true)

        _log_labels(dataset, labels)

        views = [self._create_view(request, labels, split) for split in _SPLITS]
        training_end = labels.examples.get_training_end()
        training_dataset = keep_edges_before(views[Split.TRAIN].dataset, training_end)
        if request.base_state is None:
            graph_encoder = fit_graph_encoder(_keep_existing_nodes(training_dataset, training_end), dataset)
        else:
            graph_encoder = request.base_state.graph_encoder
        train, val, test = self._encode_splits(graph_encoder, labels, views)
        stats = compute_dataset_stats(
            training_dataset,
            train.graph,
            graph_encoder,
            request.config,
            num_examples=len(train.indices),
            target=labels.target,
        )
        return DataModule(
            request=request,
            target=labels.target,
            examples=labels.examples,
            entity_ids=entities.ids,
            entity_offset=self.get_entity_offset(dataset),
            training_dataset=training_dataset,
            graph_encoder=graph_encoder,
            train=train._replace(weights=compute_weights(labels.examples.select_splits(Split.TRAIN))),
            val=val._replace(weights=compute_weights(labels.examples.select_splits(Split.VAL))),
            test=test,
            stats=self.extend_stats(stats, train),
            compute_weights=compute_weights,
            build_network=self.build_network,
            get_member_nodes=self.network_class.get_member_nodes,
        )

    def _create_view(self, request: FitRequest, labels: Labels, split: Split) -> DatasetView:
        """Return the data that `split` may see. In inductive training, the entities of later splits are hidden."""
        splits = labels.entity_splits
        # Whole graphs share no edges, so hiding the held-out ones from training costs nothing.
        hides_later_splits = request.config.inductive or (self.is_graph_level and split == Split.TRAIN)
        is_hidden = splits > split if hides_later_splits else np.zeros(len(splits), bool)
        return self.hide_entities(request.dataset, is_hidden)

    def _encode_splits(self, graph_encoder: GraphEncoder, labels: Labels, views: list[DatasetView]) -> list[SplitData]:
        graphs: dict[int, TensorGraph] = {}  # By the identity of the dataset.
        encoded_splits = []
        for split, (dataset, indices) in zip(_SPLITS, views, strict=True):
            if id(dataset) not in graphs:
                graphs[id(dataset)] = encode_dataset(graph_encoder, dataset)
            examples = labels.examples.select_splits(split)
            example_indices = torch.from_numpy(indices[examples.entity_indices])
            cutoffs = None if examples.cutoffs is None else torch.from_numpy(examples.cutoffs)
            encoded_splits.append(SplitData(dataset, graphs[id(dataset)], example_indices, examples.y_true, cutoffs))
        return encoded_splits

    def describe(self, state: FittedState) -> str:
        entity_noun = state.roles.node_type or ("graph" if self.is_graph_level else "node")
        return f"Predicts {state.roles.label!r} of each {entity_noun} as {_get_target(state).describe()}"

    def predict(
        self,
        state: FittedState,
        session: InferenceSession,
        *,
        only: object = None,
        probabilities: bool = False,
        pairs: object = None,
    ) -> Result:
        target = _get_target(state)
        if pairs is not None:
            raise InputError(
                f"This model predicts {state.roles.label!r}, not edges. For `pairs`, train with `task='link'`."
            )
        if probabilities and isinstance(target, RegressionTarget):
            raise InputError("This model predicts a number, so it has no probabilities. Leave out `probabilities`.")
        query = self.resolve_query(state, session, only)
        indices = query.indices
        graph, graph_indices = session.get_query_graph(indices, None if self.is_graph_level else state.radius)
        outputs = require_finite(predict_label_outputs(state, graph, graph_indices, query.cutoffs))

        names = target.build_prediction_columns(outputs[:0], probabilities=probabilities)
        columns = collect_columns(
            list(target.build_prediction_columns(outputs[chunk], probabilities=probabilities).values())
            for chunk in split_into_chunks(len(indices), 8 * outputs.shape[1])
        )
        return self.build_result(session, indices, query.time_columns | dict(zip(names, columns, strict=True)))

    def build_explanation_target(
        self, state: FittedState, session: InferenceSession, only: object
    ) -> ExplanationTarget:
        network = _get_predictor(state)
        target = _get_target(state)
        query = self.resolve_query(state, session, only)
        indices = torch.from_numpy(query.indices)
        graph = session.graph
        if query.cutoffs is not None:
            graph = graph.replace(cutoffs=query.cutoffs[:1].repeat(graph.num_nodes))
        outputs = predict_label_outputs(state, graph, indices)

        result = self.build_result(session, indices.numpy(), dict(target.build_prediction_columns(outputs)))
        fields = result.to_pandas().to_dict("records")[0]
        score = target.make_explanation_score(outputs)
        fields["measure"] = score.description
        fields["summary"] = f"{state.roles.label} is {fields['prediction']}"
        if "confidence" in fields:
            fields["summary"] += f", with confidence {fields['confidence']:.1%}"

        # In the explainer's subgraph, an explained node comes first, and a graph keeps its index.
        subgraph_indices = indices if self.is_graph_level else torch.zeros_like(indices)

        def compute_score(subgraph: TensorGraph) -> float:
            return score.compute(predict_label_outputs(state, subgraph, subgraph_indices))

        nodes = network.get_member_nodes(session.graph, indices).indices
        radius = 0 if state.aggregate_plan is None else state.aggregate_plan.radius
        edge_columns = list_edge_inputs(state.graph_encoder)
        return ExplanationTarget(graph, nodes, fields, compute_score, min_hops=radius, edge_columns=edge_columns)

    def evaluate(
        self, state: FittedState, session: InferenceSession, *, split: object = None, label: object = None
    ) -> dict[str, Metrics]:
        examples = self.score_examples(state, session, split=split, label=label)
        return _compute_metrics_by_split(_get_target(state), examples.outputs, examples.y_true, examples.splits)

    def score_examples(
        self, state: FittedState, session: InferenceSession, *, split: object = None, label: object = None
    ) -> ScoredExamples:
        """An example that the model learned from is never test, whatever a split column says. The default is test."""
        network = _get_predictor(state)
        target = _get_target(state)
        dataset = session.dataset
        entities = self.get_entities(dataset)
        entities, label_name = self._resolve_column(session, entities, "label", label, state.roles.label)
        entities, split_name = self._resolve_column(session, entities, "split", split, state.roles.split)
        table, entity_indices = get_label_rows(dataset, entities, allow_unknown=dataset.has_cutoff)

        purpose = ", so there is nothing to score against. Give it, or a table of examples as `labels`"
        label_column = clear_unlabeled(table.get_column(str(label_name), purpose), state.roles.unlabeled)
        y_true, is_scored = target.encode_labels(clear_unlabeled(label_column, state.roles.unlabeled))
        times = None
        if dataset.roles.label_time:
            times, is_scored = read_label_times(dataset, table, is_scored)
            times = times[is_scored]
        entity_indices = entity_indices[is_scored]
        y_true = y_true[is_scored]
        indices = torch.from_numpy(entity_indices + self.get_entity_offset(dataset))

        splits = np.full(len(indices), Split.TEST)
        if split is not None or table.find_column(split_name):
            splits = read_split(table.get_column(str(split_name), " for `split`"))[is_scored]
        # With `refit`, the model learned from the validation examples too.
        is_held_out = splits > Split.TRAIN if state.config.refit else splits == Split.TEST
        if is_held_out.any():
            assert state.training_manifest is not None
            digests = compute_example_digests(network, dataset, session.graph, indices, y_true)
            trained_splits = state.training_manifest.match_examples(entities.ids.take(entity_indices), digests, times)
            splits = np.where(is_held_out, np.minimum(splits, trained_splits), splits)
        if not (splits != Split.NONE).any():
            raise label_column.make_error("no row to be scored has a label.")
        outputs = predict_label_outputs(
            state, session.graph, indices, None if times is None else torch.from_numpy(times)
        )
        return ScoredExamples(outputs, y_true, splits, entity_indices, times)

    def _resolve_column(
        self, session: InferenceSession, entities: EntityTable, role: str, value: object, saved_name: str | None
    ) -> tuple[EntityTable, str | None]:
        """Return the entities and the name of the column for `role`. `value` is None, a name, or the values."""
        if value is None or isinstance(value, str):
            return entities, value or saved_name
        if session.dataset.label_table is not None:
            raise InputError(f"With `labels`, `{role}` names a column of that table.")
        return self.add_entity_column(session, entities, role, value), role


def _apply_series_name(dataset: Dataset, table: Table, series_name: str) -> ColumnRoles:
    """Return the roles for a label that was given as a Series with this name.

    The column of that name, from which the Series came, is not an input. The name also counts in inferring the type.
    """
    roles = dataset.roles
    if series_name in table.columns and not dataset.is_from_tensors:
        roles = replace(roles, ignore=tuple(dict.fromkeys([*roles.ignore, series_name])))
    column = clear_unlabeled(table.get_column(str(roles.label)), roles.unlabeled)
    if column.name in roles.column_types:
        return roles
    label_type = infer_label_type(replace(column, name=series_name), None)
    if label_type == infer_label_type(column, None):
        return roles
    return replace(roles, column_type=(*roles.column_type, f"{column.name}={label_type}"))


def predict_label_outputs(
    state: FittedState, graph: TensorGraph, indices: Tensor, cutoffs: Tensor | None = None
) -> Tensor:
    """Return the outputs of the whole model: its network's, blended with those of its trees."""
    predict_network = partial(_get_predictor(state).predict, graph, indices, cutoffs)
    if state.blend is None:
        return predict_network()
    return blend_outputs(state.blend, graph, Examples.from_tensors(graph, [indices], cutoffs), predict_network)


def _get_predictor(state: FittedState) -> Predictor:
    assert isinstance(state.network, Predictor)
    return state.network


def _get_target(state: FittedState) -> Target:
    assert state.target is not None
    return state.target


def _log_labels(dataset: Dataset, labels: Labels) -> None:
    examples = labels.examples
    log_split(
        f"Predicting {quote_value(dataset.roles.label)} as {labels.target.describe()}",
        describe_split_method(dataset.roles.split, is_temporal=examples.cutoffs is not None),
        [int((examples.splits == split).sum()) for split in _SPLITS],
        example_noun="labels",
    )


def _keep_existing_nodes(dataset: Dataset, training_end: float | None) -> Dataset:
    """Return `dataset` without the nodes that were created after the training period."""
    if dataset.node_times is None:
        return dataset
    return dataset.select_nodes(np.flatnonzero(dataset.node_times <= (training_end or dataset.reference_time)))


def _compute_metrics_by_split(
    target: Target, outputs: Tensor, y_true: Tensor, splits: np.ndarray
) -> dict[str, Metrics]:
    metrics = {}
    for split, name in zip(_SPLITS, SPLIT_NAMES, strict=True):
        rows = torch.from_numpy(np.flatnonzero(splits == split))
        if len(rows):
            metrics[name] = target.compute_metrics(select_rows(outputs, rows), y_true[rows])
    return metrics
