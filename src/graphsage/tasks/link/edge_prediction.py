"""Predicting a label of each edge: reading the labels, training, calibration and evaluation."""

import logging
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import lru_cache, partial
from itertools import starmap
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from graphsage.config import TrainConfig
from graphsage.data.dataset import Dataset, Relation
from graphsage.data.split import SPLIT_NAMES, Split, read_split
from graphsage.data.temporal import read_edge_label_times
from graphsage.diagnostics.examples import LabeledExamples
from graphsage.errors import quote_value
from graphsage.evaluation.metrics import Metrics
from graphsage.features.aggregates.fit import fit_aggregate_plan
from graphsage.features.aggregates.plan import AggregatePlan, Examples
from graphsage.features.edge_encoder import EdgeEncoder, get_date_limits
from graphsage.features.graph_encoder import GraphEncoder, TableGraphEncoder
from graphsage.graph import TensorGraph
from graphsage.graph.block import select_rows
from graphsage.graph.edge_set import build_one_hot_csr
from graphsage.graph.external_sort import concatenate_columns
from graphsage.graph.transfer import to_device
from graphsage.graph.utils import subsample_indices
from graphsage.graph.validation import as_tensor
from graphsage.runtime.context import get_process_group
from graphsage.runtime.device import get_module_device
from graphsage.storage.spill import compute_in_chunks, take_in_chunks
from graphsage.targets.base import Target
from graphsage.targets.multiclass import MulticlassTarget
from graphsage.targets.parsing import infer_edge_label_type
from graphsage.targets.registry import TARGET_CLASSES
from graphsage.targets.unlabeled import clear_unlabeled, validate_no_placeholders
from graphsage.targets.weights import ExampleWeighting
from graphsage.tasks.backbone import TrainingStep
from graphsage.tasks.base import ScoredExamples
from graphsage.tasks.blend import blend_outputs
from graphsage.tasks.link.context import GraphContext
from graphsage.tasks.link.data_module import LinkDataModule, SplitContexts
from graphsage.tasks.link.edges import EdgeList, find_target_relation, format_edge_ids
from graphsage.tasks.link.models import EdgeLabelPredictor
from graphsage.tasks.link.pair_features import PairFeatures
from graphsage.tasks.link.plan import LinkPlan
from graphsage.tasks.link.roles import get_target_table
from graphsage.tasks.link.sampler import count_steps_per_epoch, iter_random_batches
from graphsage.tasks.state import FittedState
from graphsage.training.checkpoint import Checkpointer
from graphsage.training.cost_model import exceeds_full_pass_budget
from graphsage.training.hyperparameters import Hyperparameters
from graphsage.training.trainer import Trainer, create_trainer

logger = logging.getLogger(__name__)

_MAX_FITTED_LABELS = 1 << 20  # Rows from which the label's type and encoding are inferred.
_MAX_PLANNED_EDGES = 4096
_MAX_VALIDATED_EDGES = 20_480  # At each validation in training.
MAX_SCORED_EDGES = 100_000  # Of each split, for calibration, diagnostics and metrics.
_PREDICTION_CHUNK_EDGES = 1 << 14
_ROW_OVERHEAD_BYTES = 64  # Working memory for each encoded row, besides its float32 features.


class LabeledEdges(NamedTuple):
    """Edges, their own encoded columns [edges, channels], and their encoded labels."""

    edges: EdgeList
    edge_features: Tensor
    y_true: Tensor


def load_training_labels(
    dataset: Dataset, config: TrainConfig, plan: LinkPlan, base_target: Target | None
) -> LinkDataModule:
    """Split the labeled rows, and fit the label's encoding to the training rows. A warm start extends `base_target`."""
    assert dataset.roles.label is not None
    column = get_target_table(dataset).get_column(dataset.roles.label, " for `label`")
    column = clear_unlabeled(column, dataset.roles.unlabeled)
    target_class = _infer_target_class(dataset, dataset.roles.label)
    is_labeled_row = column.map_chunks(lambda chunk: target_class.compute_strata(chunk) >= 0)
    data = LinkDataModule.from_dataset(
        dataset, config, plan, is_labeled_row=_mask_known_labels(dataset, is_labeled_row)
    )

    training_rows = data.edge_split.get_edges(Split.TRAIN).subsample(_MAX_FITTED_LABELS).table_rows
    if training_rows is None or not len(training_rows):
        problem = "no training row has a label."
        if dataset.roles.label_delay or dataset.roles.label_time:
            problem += " A training label must be known, by `label_delay` and `label_time`, when validation starts."
        raise column.make_error(problem)
    training_labels = column.take(training_rows.numpy())
    if base_target is None and not dataset.roles.unlabeled:
        validate_no_placeholders(training_labels, target_class.label_type)
    target = target_class.fit(training_labels)
    positive_class = None
    if isinstance(target, MulticlassTarget) and target.num_outputs == 2:
        # Of two words, the rarer is the class of interest. Of 0 and 1, or false and true, it is the second.
        counts = target.encode_labels(training_labels).y_true.bincount()
        positive_class = int(counts.argmin()) if target.key_format == "text" else 1
        logger.info(f"The score is the probability of {quote_value(target.class_values[positive_class])}.")
    if base_target is not None:
        target = base_target.reuse_for_warm_start(target)
    target = target.select_metric(config.metric)
    y_true, _ = _encode_labels(dataset, target)
    return replace(data, plan=replace(plan, positive_class=positive_class), target=target, y_true=y_true)


def load_evaluation_labels(dataset: Dataset, config: TrainConfig, plan: LinkPlan, target: Target) -> LinkDataModule:
    """Split the rows that have a label, as a fitted model's `plan` does."""
    y_true, is_labeled_row = _encode_labels(dataset, target)
    data = LinkDataModule.from_dataset(
        dataset, config, plan, is_labeled_row=_mask_known_labels(dataset, is_labeled_row)
    )
    return replace(data, target=target, y_true=y_true)


def _mask_known_labels(dataset: Dataset, is_labeled_row: np.ndarray) -> np.ndarray:
    """Return `is_labeled_row` without the labels that became known after `as_of`."""
    if not dataset.has_cutoff or dataset.reference_time is None:
        return is_labeled_row
    known_times = read_edge_label_times(dataset, dataset.edges[find_target_relation(dataset)])
    return is_labeled_row & ~(known_times > dataset.reference_time)


def _infer_target_class(dataset: Dataset, label: str) -> type[Target]:
    """Infer the label's type from a sample of the rows. Rows that the split column marks as test are not read."""
    table = get_target_table(dataset)
    if len(table) > _MAX_FITTED_LABELS:
        table = table.take(subsample_indices(len(table), _MAX_FITTED_LABELS))
    labels = clear_unlabeled(table.get_column(label), dataset.roles.unlabeled)
    split_column = table.find_column(dataset.roles.split)
    if split_column is not None:
        labels = labels.take(np.flatnonzero(read_split(table.get_column(split_column)) != Split.TEST))
    requested_types = {table.find_column(name): column_type for name, column_type in dataset.roles.column_types.items()}
    return TARGET_CLASSES[infer_edge_label_type(labels, requested_types.get(label))]


def _encode_labels(dataset: Dataset, target: Target) -> tuple[np.ndarray, np.ndarray]:
    """Return the encoded label of each row of the edge table, and a mask of the rows that have one."""
    assert dataset.roles.label is not None
    column = get_target_table(dataset).get_column(dataset.roles.label, ", so there is nothing to score against")
    chunks = map(target.encode_labels, clear_unlabeled(column, dataset.roles.unlabeled).iter_chunks())
    y_true, is_labeled = concatenate_columns((chunk.y_true.numpy(), chunk.is_labeled) for chunk in chunks)
    return y_true, is_labeled


def get_edge_encoder(graph_encoder: GraphEncoder, relation: Relation) -> EdgeEncoder:
    """Return the encoder of a relation's own columns. Edge labels come from tables, never from tensors."""
    assert isinstance(graph_encoder, TableGraphEncoder)
    return graph_encoder.get_edge_encoder(relation)


def to_examples(edges: EdgeList, edge_features: Tensor) -> Examples:
    """Return `edges`, whose own encoded columns are `edge_features`, in the form that aggregates are computed for."""
    cutoffs = None if edges.times is None else edges.times.numpy()
    return Examples((edges.sources.numpy(), edges.targets.numpy()), cutoffs, edge_features.numpy())


def plan_aggregates(
    data: LinkDataModule, graph_encoder: GraphEncoder, graph: TensorGraph, window: float | None
) -> AggregatePlan | None:
    """Return the aggregates of the labeled edges, planned on the training `graph`."""
    edges, edge_features, _ = _read_examples(data, graph_encoder, Split.TRAIN, max_size=_MAX_PLANNED_EDGES)
    examples = to_examples(edges, edge_features)
    return fit_aggregate_plan(
        graph_encoder, graph, examples, relation=data.relation, window=window, max_hops=data.config.layers
    )


def fit_input_encodings(network: EdgeLabelPredictor, contexts: SplitContexts) -> None:
    """Fit the quantile bins of a new network to the training edges."""
    edges, edge_features, _ = _load_examples(contexts, Split.TRAIN, max_size=MAX_SCORED_EDGES)
    network.fit_input_encodings(contexts.get_context(Split.TRAIN).graph, to_examples(edges, edge_features))


def _load_examples(contexts: SplitContexts, split: Split, *, max_size: int | None) -> LabeledEdges:
    return _read_examples(contexts.data, contexts.graph_encoder, split, max_size=max_size)


def _read_examples(
    data: LinkDataModule, graph_encoder: GraphEncoder, split: Split, *, max_size: int | None
) -> LabeledEdges:
    edges = data.edge_split.get_edges(split)
    if max_size is not None:
        edges = edges.subsample(max_size)
    assert edges.table_rows is not None and data.y_true is not None
    rows = edges.table_rows.numpy()
    encoder = get_edge_encoder(graph_encoder, data.relation)
    edge_features = _encode_rows(encoder, data.dataset, rows)
    return LabeledEdges(edges, as_tensor(edge_features), as_tensor(take_in_chunks(data.y_true, rows)))


def _encode_rows(encoder: EdgeEncoder, dataset: Dataset, rows: np.ndarray) -> np.ndarray:
    def encode_chunk(chunk: slice) -> np.ndarray:
        edges = dataset.edges[encoder.relation].take(rows[chunk])
        return encoder.encode_columns(encoder.mask_later_dates(edges.table, get_date_limits(dataset, edges.times)))

    return compute_in_chunks(len(rows), _ROW_OVERHEAD_BYTES + torch.float32.itemsize * encoder.width, encode_chunk)


def _create_aggregate_encoder(
    network: EdgeLabelPredictor, graph: TensorGraph, edges: EdgeList, edge_features: Tensor
) -> Callable[[Tensor], Tensor] | None:
    """Return a function from indices into `edges` to the output of the network's `aggregate_input`, if it has one."""
    aggregate_input = network.aggregate_input
    if aggregate_input is None:
        return None
    load_aggregates = aggregate_input.create_loader(graph, to_examples(edges, edge_features))
    return lambda indices: aggregate_input(load_aggregates(indices.numpy()))


@torch.no_grad()
def predict_edge_outputs(
    network: EdgeLabelPredictor, context: GraphContext, edges: EdgeList, edge_features: Tensor, *, exact: bool = True
) -> Tensor:
    """Return the network's outputs [edges, num_outputs] on the CPU. Unless `exact`, neighborhoods are sampled."""
    embeddings, embedding_rows = network.embed_endpoints(context.graph, edges, exact=exact)
    encode_aggregates = _create_aggregate_encoder(network, context.graph, edges, edge_features)
    outputs = []
    for chunk in torch.arange(len(edges)).split(_PREDICTION_CHUNK_EDGES):
        if encode_aggregates is None:
            pairs = edges[chunk]
            pair_features = context.pair_features(pairs.sources, pairs.targets, pairs.times)
        else:
            pair_features = encode_aggregates(chunk)
        inputs = (
            embeddings[embedding_rows.sources[chunk]],
            embeddings[embedding_rows.targets[chunk]],
            pair_features,
            edge_features[chunk],
        )
        outputs.append(network(*to_device(inputs, get_module_device(network))).cpu())
    return torch.cat(outputs)


class _LabelBatch(NamedTuple):
    """This process's shard of a batch.

    Attributes:
        graph: The graph without the batch's edges.
        indices: Into the training examples.
        embedding_rows: Each endpoint's row in the step's embeddings. None if every endpoint has its own row.
        loss_weight: Scales the shard's loss, so that the mean over processes is the loss of the whole batch.
    """

    graph: TensorGraph
    indices: Tensor
    embedding_rows: Tensor | None
    loss_weight: float


class _LabelObjective:
    """The target's loss on batches of labeled edges that are hidden from the graph."""

    def __init__(
        self,
        network: EdgeLabelPredictor,
        graph: TensorGraph,
        examples: LabeledEdges,
        target: Target,
        weights: Tensor | None = None,
    ) -> None:
        self._weights = weights
        self._network = network
        self._graph = graph
        self._examples = examples
        self._target = target
        self._encode_aggregates = _create_aggregate_encoder(network, graph, examples.edges, examples.edge_features)
        # Consecutive batches share a graph, and therefore the indexes that its pair features build.
        self._get_pair_features = lru_cache(maxsize=1)(
            lambda visible_graph: PairFeatures(visible_graph, network.hyperparameters, is_symmetric=False)
        )

    def _build_step(self, graph: TensorGraph, indices: Tensor) -> TrainingStep[_LabelBatch]:
        shard = get_process_group().shard_batch(len(indices))
        indices = indices[shard.rows]
        nodes, cutoffs = self._examples.edges[indices].get_endpoints()
        embedding_rows = None
        if cutoffs is None:  # With time, each occurrence of a node has its own cutoff.
            nodes, embedding_rows = nodes.unique(return_inverse=True)
        return TrainingStep(graph, nodes, cutoffs, _LabelBatch(graph, indices, embedding_rows, shard.loss_weight))

    def iter_losses(self) -> Iterator[Tensor]:
        """Yield the loss of each step of one epoch."""
        batch_size = self._network.hyperparameters.optimization.batch_size
        steps = starmap(self._build_step, iter_random_batches(self._graph, self._examples.edges, batch_size))
        for embeddings, batch in self._network.iter_step_embeddings(self._graph, steps):
            yield batch.loss_weight * self._compute_loss(embeddings, batch)

    def _compute_loss(self, embeddings: Tensor, batch: _LabelBatch) -> Tensor:
        device = embeddings.device
        if batch.embedding_rows is not None:
            embeddings = embeddings.index_select(0, to_device(batch.embedding_rows, device))
        source_embeddings, target_embeddings = embeddings.chunk(2)
        if self._encode_aggregates is None:
            edges = self._examples.edges[batch.indices]
            pair_features = self._get_pair_features(batch.graph)(edges.sources, edges.targets, edges.times)
        else:
            pair_features = self._encode_aggregates(batch.indices)
        edge_features = to_device(self._examples.edge_features[batch.indices], device)
        outputs = self._network(source_embeddings, target_embeddings, to_device(pair_features, device), edge_features)
        y_true = to_device(self._examples.y_true[batch.indices], device)
        return self._target.compute_weighted_loss(outputs, y_true, select_rows(self._weights, batch.indices))


def create_label_trainer(
    network: EdgeLabelPredictor,
    hyperparameters: Hyperparameters,
    contexts: SplitContexts,
    target: Target,
    checkpointer: Checkpointer | None,
) -> Trainer[EdgeLabelPredictor]:
    """Return a trainer for `network`, which follows the schedule in `hyperparameters`."""
    train_examples = _load_examples(contexts, Split.TRAIN, max_size=None)
    val_examples = _load_examples(contexts, Split.VAL, max_size=_MAX_VALIDATED_EDGES)
    train_weights = _compute_weights(contexts.data, train_examples)
    val_weights = _compute_weights(contexts.data, val_examples)
    objective = _LabelObjective(network, contexts.get_context(Split.TRAIN).graph, train_examples, target, train_weights)
    val_context = contexts.get_context(Split.VAL)
    is_exact = not exceeds_full_pass_budget(hyperparameters, val_context.graph)

    def compute_validation_scores() -> tuple[float, float]:
        edges, edge_features, y_true = val_examples
        outputs = predict_edge_outputs(network, val_context, edges, edge_features, exact=is_exact)
        loss = float(target.compute_weighted_loss(outputs, y_true, val_weights))
        return loss, target.compute_validation_error(outputs, y_true, val_weights)

    return create_trainer(
        network,
        hyperparameters,
        steps_per_epoch=count_steps_per_epoch(len(train_examples.edges), hyperparameters.optimization.batch_size),
        iter_losses=objective.iter_losses,
        validate=compute_validation_scores if len(val_examples.edges) else None,
        checkpointer=checkpointer,
        set_fanout=network.backbone.set_training_fanout,
    )


def _compute_weights(data: LinkDataModule, examples: LabeledEdges) -> Tensor | None:
    assert data.target is not None and examples.edges.table_rows is not None
    weighting = ExampleWeighting.from_options(
        data.target, sample_weight=data.dataset.roles.sample_weight, class_weight=data.config.class_weight
    )
    return weighting.compute_weights(get_target_table(data.dataset), examples.edges.table_rows.numpy(), examples.y_true)


def load_labeled_examples(contexts: SplitContexts, split: Split, *, max_size: int) -> LabeledExamples:
    """Return a sample of a split in the form that trees and diagnostics read. Test examples have no weights."""
    graph = contexts.get_context(split).graph
    examples = _load_examples(contexts, split, max_size=max_size)
    edges, edge_features, y_true = examples
    members = [build_one_hot_csr(nodes, graph.num_nodes) for nodes in (edges.sources, edges.targets)]
    format_ids = partial(format_edge_ids, contexts.data.dataset, edges)
    weights = None if split == Split.TEST else _compute_weights(contexts.data, examples)
    return LabeledExamples(graph, members, y_true, format_ids, edge_features, edges.times, weights)


def predict_blended_outputs(
    state: FittedState, context: GraphContext, edges: EdgeList, edge_features: Tensor
) -> Tensor:
    """Return the outputs of the whole model: its network's, blended with those of its trees."""
    assert isinstance(state.network, EdgeLabelPredictor)
    predict_network = partial(predict_edge_outputs, state.network, context, edges, edge_features)
    return blend_outputs(state.blend, context.graph, to_examples(edges, edge_features), predict_network)


def score_edges(state: FittedState, contexts: SplitContexts, split: Split) -> ScoredExamples:
    """Return the model's outputs for up to `MAX_SCORED_EDGES` labeled edges of `split`."""
    edges, edge_features, y_true = _load_examples(contexts, split, max_size=MAX_SCORED_EDGES)
    assert edges.table_rows is not None
    outputs = predict_blended_outputs(state, contexts.get_context(split), edges, edge_features)
    return ScoredExamples(outputs, y_true, np.full(len(edges), split), edges.table_rows.numpy())


def evaluate_edge_labels(state: FittedState, contexts: SplitContexts) -> dict[str, Metrics]:
    """Return the target's metrics for "val" and "test", where they have labeled edges."""
    assert state.target is not None
    metrics = {}
    for split in contexts.data.holdout_splits:
        examples = score_edges(state, contexts, split)
        metrics[SPLIT_NAMES[split]] = state.target.compute_metrics(examples.outputs, examples.y_true)
    return metrics
