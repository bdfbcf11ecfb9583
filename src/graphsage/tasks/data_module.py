"""A dataset that is split and encoded for learning labels, on which any number of networks can be trained."""

import logging
import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from graphsage.config import TrainConfig
from graphsage.data.dataset import Dataset
from graphsage.data.ids import Ids
from graphsage.data.parsing.timestamps import format_time
from graphsage.data.split import Split
from graphsage.diagnostics.comparison import HeldOutOutputs
from graphsage.diagnostics.examples import LabeledExamples
from graphsage.diagnostics.labels import diagnose_labels
from graphsage.evaluation.metrics import Metrics
from graphsage.features.aggregates.fit import fit_aggregate_plan
from graphsage.features.aggregates.plan import AggregatePlan, Examples
from graphsage.features.graph_encoder import GraphEncoder
from graphsage.graph import TensorGraph
from graphsage.graph.edge_set import to_undirected
from graphsage.graph.utils import subsample_indices
from graphsage.kernels import CSR
from graphsage.runtime.context import suppress_progress
from graphsage.runtime.memory import check_memory_budget
from graphsage.targets.base import Target
from graphsage.tasks.blend import blend_outputs
from graphsage.tasks.ensembling import Ensemble, build_ensemble
from graphsage.tasks.examples import ExampleTable
from graphsage.tasks.importance import measure_importances
from graphsage.tasks.node_vocabulary import NodeVocabulary
from graphsage.tasks.predictor import Predictor
from graphsage.tasks.preparation import init_spectral_vectors
from graphsage.tasks.shapes import Shapes
from graphsage.tasks.split_table import MAX_SPLIT_ROWS, SplitTable
from graphsage.tasks.state import FitRequest, FittedState
from graphsage.tasks.training_manifest import TrainingManifest, compute_example_digests
from graphsage.tasks.tree_member import TreeMember, fit_tree_member
from graphsage.tasks.warm_start import copy_weights
from graphsage.training.cost_model import get_validation_sample_size
from graphsage.training.hyperparameters import DatasetStats, Hyperparameters
from graphsage.training.trainer import Trainer, Validator, create_trainer

logger = logging.getLogger(__name__)


class SplitData(NamedTuple):
    """One split.

    Attributes:
        dataset: The part of the data that the split may see.
        graph: The encoded `dataset`. Splits that see the same data share one graph.
        indices: The ascending node or graph indices of the split's examples in `graph`.
        y_true: Their encoded labels.
        cutoffs: The time as of which each is computed, if the labels have times. An index may then repeat.
        weights: Their weights in the loss, if the user gave any.
    """

    dataset: Dataset
    graph: TensorGraph
    indices: Tensor
    y_true: Tensor
    cutoffs: Tensor | None = None
    weights: Tensor | None = None

    def to_examples(self) -> Examples:
        """Return the examples in the form that aggregates are computed for."""
        return Examples.from_tensors(self.graph, [self.indices], self.cutoffs)


@dataclass(kw_only=True, eq=False, repr=False)
class DataModule:
    """The result of `SupervisedTask.create_data_module`.

    Attributes:
        request: The arguments of the run.
        target: The label's encoding, not yet calibrated.
        examples: The labeled examples of all splits.
        entity_ids: The ids that `examples.entity_indices` refer to.
        entity_offset: The index in the test graph of the first entity.
        training_dataset: The training split's data, without the edges after the training period.
        graph_encoder: The preprocessing, fitted on `training_dataset`.
        stats: The statistics from which presets are chosen.
        compute_weights: Returns the weights of some of `examples` in the loss, if the user gave any.
        build_network: The task's network constructor.
        get_member_nodes: The network's `get_member_nodes`.
    """

    request: FitRequest
    target: Target
    examples: ExampleTable
    entity_ids: Ids
    entity_offset: int
    training_dataset: Dataset
    graph_encoder: GraphEncoder
    train: SplitData
    val: SplitData
    test: SplitData
    stats: DatasetStats
    compute_weights: Callable[[ExampleTable], Tensor | None]
    build_network: Callable[[Hyperparameters, Shapes], Predictor]
    get_member_nodes: Callable[[TensorGraph, Tensor], CSR]
    _node_vocabulary: NodeVocabulary | None = None

    @property
    def config(self) -> TrainConfig:
        return self.request.config

    @cached_property
    def aggregate_plan(self) -> AggregatePlan | None:
        """The neighborhood aggregates of the examples, or None if they are whole graphs or aggregates cannot help."""
        if self.stats.train_nodes is None:
            return None
        base_state = self.request.base_state
        if base_state is not None and base_state.aggregate_plan is not None:
            return base_state.aggregate_plan
        examples = self.train.to_examples()
        return fit_aggregate_plan(
            self.graph_encoder, self.train.graph, examples, window=self.stats.window, max_hops=self.config.layers
        )

    def fit_trees(self) -> TreeMember | None:
        """Return the boosted trees, unless the options or the data leave them out."""
        return fit_tree_member(
            lambda: self.aggregate_plan,
            self.target,
            self.config,
            train=self.get_labeled_examples(Split.TRAIN),
            validation=self.get_labeled_examples(Split.VAL),
            base_blend=None if self.request.base_state is None else self.request.base_state.blend,
        )

    def create_trainer(self, hyperparameters: Hyperparameters) -> Trainer[Predictor]:
        """Return a trainer with a new, initialized network."""
        network = self._init_network(hyperparameters)
        example_count = len(self.train.indices)
        batch_size = hyperparameters.optimization.batch_size or example_count
        return create_trainer(
            network,
            hyperparameters,
            steps_per_epoch=math.ceil(example_count / batch_size),
            iter_losses=partial(
                network.iter_losses,
                self.train.graph,
                self.train.indices,
                self.train.y_true,
                self.target,
                self.train.cutoffs,
                self.train.weights,
            ),
            validate=self._create_validator(network),
            checkpointer=self.request.checkpointer,
            set_fanout=network.backbone.set_training_fanout,
        )

    def build_fitted_state(self, trainer: Trainer[Predictor], trees: TreeMember | None) -> FittedState:
        """Finalize `trainer`, blend its network with `trees`, and calibrate, score and diagnose the result."""
        history = trainer.finalize()
        network = trainer.network
        train, validation, test = map(self.get_labeled_examples, (Split.TRAIN, Split.VAL, Split.TEST))
        network_outputs = HeldOutOutputs(self.target, *self.predict_held_out(network))
        ensemble = build_ensemble(network_outputs, trees, self.config, validation=validation, test=test)
        diagnostics = diagnose_labels(
            ensemble.outputs,
            ensemble.members,
            train=train,
            validation=validation,
            test=test,
            column_spans=self.graph_encoder.get_column_spans(),
            compute_layer_outputs=network.backbone.sample_layer_outputs,
            embed_examples=network.embed_for_diagnostics,
        )
        diagnostics["importances"] = measure_importances(network, ensemble.blend, self.graph_encoder, validation)
        state = FittedState(
            config=self.config,
            roles=self.request.dataset.roles,
            graph_encoder=self.graph_encoder,
            network=network,
            node_vocabulary=self._get_network_vocabulary(network),
            history=history,
            diagnostics=diagnostics,
            metrics=self._compute_metrics(network, ensemble),
            target=ensemble.outputs.target,
            training_manifest=self._build_training_manifest(network),
            blend=ensemble.blend,
            split_table=self._build_split_table(),
        )
        return self._merge_splits()._refit_state(state, ensemble, trees) if self.config.refit else state

    def _merge_splits(self) -> "DataModule":
        """Return the data with all examples as training, except those of a class that the target lacks."""
        y_true = self.examples.y_true
        examples = self.examples.take_rows(np.flatnonzero(y_true >= 0)) if y_true.ndim == 1 else self.examples
        examples = replace(examples, splits=np.full(len(examples), Split.TRAIN))
        graph = self.test.graph.replace(embedding_indices=None)

        def build_split(rows: ExampleTable) -> SplitData:
            indices = torch.from_numpy(rows.entity_indices + self.entity_offset)
            cutoffs = None if rows.cutoffs is None else torch.from_numpy(rows.cutoffs)
            return SplitData(self.test.dataset, graph, indices, rows.y_true, cutoffs, self.compute_weights(rows))

        no_examples = build_split(examples.select_splits())
        return replace(
            self,
            examples=examples,
            training_dataset=self.test.dataset,
            train=build_split(examples),
            val=no_examples,
            test=no_examples,
            _node_vocabulary=None,
        )

    def _refit_state(self, state: FittedState, ensemble: Ensemble, trees: TreeMember | None) -> FittedState:
        """Train the members of `state` again, for as long as validation chose. Its scores and calibration stay."""
        logger.info(f"Training again on all {len(self.examples):,} examples.")
        self.aggregate_plan = state.aggregate_plan
        blend = ensemble.refit_blend(trees, self.target, self.get_labeled_examples(Split.TRAIN))
        with suppress_progress():
            trainer = self.create_trainer(state.hyperparameters.override(epochs=state.history.best_epoch)).run()
            trainer.finalize()
        network = trainer.network
        network.hyperparameters = state.hyperparameters  # A warm start needs the original limit on the epochs.
        return replace(
            state,
            network=network,
            node_vocabulary=self._get_network_vocabulary(network),
            training_manifest=self._build_training_manifest(network),
            blend=blend,
        )

    def _get_network_vocabulary(self, network: Predictor) -> NodeVocabulary | None:
        return self._node_vocabulary if network.hyperparameters.input_embedding.needs_vocabulary else None

    def _build_split_table(self) -> SplitTable | None:
        if len(self.examples) > MAX_SPLIT_ROWS:
            return None
        dataset = self.request.dataset
        times = self.examples.cutoffs if dataset.roles.label_time else None
        ids = self.entity_ids.take(self.examples.entity_indices)
        return SplitTable.from_examples({"id": ids}, self.examples.splits, times, dataset.time_format)

    def predict_held_out(self, network: Predictor) -> tuple[Tensor, Tensor]:
        """Return the exact outputs for validation and for test, in one pass if they share a graph and a time."""
        if self.val.graph is not self.test.graph or self.val.cutoffs is not None:
            val_outputs = network.predict(self.val.graph, self.val.indices, self.val.cutoffs)
            return val_outputs, network.predict(self.test.graph, self.test.indices, self.test.cutoffs)
        outputs = network.predict(self.test.graph, torch.cat([self.val.indices, self.test.indices]))
        val_count = len(self.val.indices)
        return outputs[:val_count], outputs[val_count:]

    def get_labeled_examples(self, split: Split) -> LabeledExamples:
        """Return one split in the form that trees and diagnostics read."""
        data = {Split.TRAIN: self.train, Split.VAL: self.val, Split.TEST: self.test}[split]
        examples = self.examples.select_splits(split)
        dataset = self.request.dataset

        def format_ids(positions: np.ndarray) -> list[str]:
            ids = self.entity_ids.take(examples.entity_indices[positions]).to_list()
            if dataset.label_table is None or examples.cutoffs is None:
                return [str(entity_id) for entity_id in ids]
            times = [format_time(cutoff, dataset.time_format) for cutoff in examples.cutoffs[positions]]
            return [f"{entity_id} at {time}" for entity_id, time in zip(ids, times, strict=True)]

        members = [self.get_member_nodes(data.graph, data.indices)]
        return LabeledExamples(data.graph, members, data.y_true, format_ids, cutoffs=data.cutoffs, weights=data.weights)

    def _attach_node_vocabulary(self) -> NodeVocabulary:
        """Build the vocabulary on first use, and set the `embedding_indices` of every split's graph."""
        if self._node_vocabulary is None:
            self._node_vocabulary = NodeVocabulary.from_dataset(self.training_dataset)
            for data in (self.train, self.val, self.test):
                if data.graph.embedding_indices is None:
                    data.graph.embedding_indices = self._node_vocabulary.get_indices(data.dataset)
        return self._node_vocabulary

    def _init_network(self, hyperparameters: Hyperparameters) -> Predictor:
        graph = self.train.graph
        embedding = hyperparameters.input_embedding
        vector_channels = hyperparameters.architecture.hidden_channels if embedding.node_vectors else 0
        check_memory_budget(graph.num_nodes, embedding_dim=vector_channels)

        vocabulary = self._attach_node_vocabulary() if embedding.needs_vocabulary else None
        vocabulary_size = 0 if vocabulary is None else len(vocabulary)
        shapes = Shapes.from_graph(graph, self.target.num_outputs, vocabulary_size)
        base_state = self.request.base_state
        if base_state is not None:
            shapes = replace(shapes, aggregate_plan=base_state.network.shapes.aggregate_plan)
        elif hyperparameters.is_temporal:
            shapes = replace(shapes, aggregate_plan=self.aggregate_plan)
        network = self.build_network(hyperparameters, shapes)
        network.fit_input_encodings(graph, self.train.to_examples())
        if embedding.node_vectors:
            init_spectral_vectors(network.backbone, graph, to_undirected(graph.relations).csr)
        if embedding.known_labels:
            self._store_known_labels(network)

        if base_state is not None:
            has_new_classes = base_state.network.shapes.num_outputs != shapes.num_outputs
            vocabulary = vocabulary if vocabulary_size else None
            copy_weights(base_state, network, vocabulary, self.training_dataset, has_new_classes=has_new_classes)
        return network

    def _store_known_labels(self, network: Predictor) -> None:
        input_embedding = network.backbone.input_embedding
        embedding_indices = self.train.graph.embedding_indices
        if input_embedding is None or embedding_indices is None:
            return
        # 0 means no label. The last entry serves the nodes with index -1, and must stay 0.
        input_embedding.known_labels[embedding_indices[self.train.indices]] = self.train.y_true.int() + 1
        input_embedding.known_labels[-1] = 0

    def _create_validator(self, network: Predictor) -> Validator | None:
        indices = self.val.indices
        y_true = self.val.y_true
        cutoffs = self.val.cutoffs
        weights = self.val.weights
        if not len(indices):
            return None
        predict = network.predict
        sample_size = get_validation_sample_size(network.hyperparameters, self.stats)
        if sample_size is not None:
            sample = subsample_indices(len(indices), sample_size)
            indices = indices[sample]
            y_true = y_true[sample]
            cutoffs = None if cutoffs is None else cutoffs[sample]
            weights = None if weights is None else weights[sample]
            predict = network.predict_approximate

        def validate_network() -> tuple[float, float]:
            outputs = predict(self.val.graph, indices, cutoffs)
            loss = float(self.target.compute_weighted_loss(outputs, y_true, weights))
            return loss, self.target.compute_validation_error(outputs, y_true, weights)

        return validate_network

    def _compute_metrics(self, network: Predictor, ensemble: Ensemble) -> dict[str, Metrics]:
        target, val_outputs, test_outputs = ensemble.outputs
        metrics = {}
        if len(val_outputs):
            metrics["val"] = target.compute_metrics(val_outputs, self.val.y_true)
        if len(test_outputs):
            metrics["test"] = target.compute_metrics(test_outputs, self.test.y_true)
        if len(test_outputs) and network.hyperparameters.input_embedding.known_labels:
            # Without embedding indices no label is known, as on another graph.
            unknown_graph = TensorGraph(self.test.graph.node_features, self.test.graph.relations)
            predict_network = partial(network.predict, unknown_graph, self.test.indices)
            outputs = blend_outputs(ensemble.blend, self.test.graph, self.test.to_examples(), predict_network)
            metrics["test_no_labels"] = target.compute_metrics(outputs, self.test.y_true)
        return metrics

    def _build_training_manifest(self, network: Predictor) -> TrainingManifest:
        examples = self.examples.select_splits(Split.TRAIN, Split.VAL)
        indices = torch.from_numpy(examples.entity_indices + self.entity_offset)
        digests = compute_example_digests(network, self.test.dataset, self.test.graph, indices, examples.y_true)
        ids = self.entity_ids.take(examples.entity_indices)
        times = examples.cutoffs if self.request.dataset.roles.label_time else None
        return TrainingManifest.from_examples(ids, digests, examples.splits, times)
