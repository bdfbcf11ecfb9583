"""A label for each node: the network and the task."""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from graphsage.config import TrainConfig
from graphsage.data.convert import add_column
from graphsage.data.dataset import Dataset, EntityTable
from graphsage.data.labels import resolve_label_roles
from graphsage.database.labels.row_times import get_row_cutoffs
from graphsage.errors import InputError, format_examples, quote_value
from graphsage.features.aggregates.plan import Examples
from graphsage.graph import Features, TensorGraph
from graphsage.graph.block import select_rows
from graphsage.graph.edge_set import build_one_hot_csr
from graphsage.graph.transfer import to_device
from graphsage.kernels import CSR
from graphsage.nn.chunking import compute_in_chunks
from graphsage.nn.compat import use_eval_mode
from graphsage.runtime.context import get_process_group, run_on_device
from graphsage.runtime.device import get_module_device
from graphsage.targets.base import Target
from graphsage.tasks.aggregate_input import AggregateLoader
from graphsage.tasks.backbone import Backbone, TrainingStep
from graphsage.tasks.data_module import SplitData
from graphsage.tasks.inference_session import InferenceSession
from graphsage.tasks.input_embedding import assign_label_folds, hide_label_fold
from graphsage.tasks.node_presets import choose_node_presets
from graphsage.tasks.predictor import Predictor
from graphsage.tasks.query import EntityQuery
from graphsage.tasks.results import Columns, Result, build_node_result
from graphsage.tasks.shapes import Shapes
from graphsage.tasks.split import resolve_split_column
from graphsage.tasks.state import FittedState
from graphsage.tasks.supervised import DatasetView, SupervisedTask
from graphsage.tasks.warm_start import continue_hyperparameters
from graphsage.training.cost_model import exceeds_full_pass_budget
from graphsage.training.hyperparameters import DatasetStats, Hyperparameters

# With known labels, a full-batch step predicts this fraction of the training nodes from the labels of the others.
MASKED_LABEL_FRACTION = 0.3
# The weight of the current step in the moving average that the consistency loss compares with.
CONSISTENCY_UPDATE_RATE = 0.3

# Homophily is estimated from a sample of the training nodes and their neighbors.
MAX_HOMOPHILY_NODES = 10_000
HOMOPHILY_FANOUT = 20
MIN_HOMOPHILY_EDGES = 100


class NodePredictor(Predictor):
    """The backbone with an output for each node.

    Attributes:
        mean_probabilities: The moving average of every node's class probabilities in training, or empty.
    """

    mean_probabilities: Tensor

    def __init__(self, hyperparameters: Hyperparameters, shapes: Shapes) -> None:
        super().__init__(hyperparameters, shapes)
        self.register_buffer("mean_probabilities", torch.empty(0), persistent=False)
        architecture = hyperparameters.architecture
        grid_shape = shapes.feature_shape[1:]
        if grid_shape:
            # The layers treat every position of a grid alike, so only the head can distinguish positions.
            self.backbone = Backbone(hyperparameters, shapes, jk="last")
            self.head = nn.Linear(architecture.hidden_channels * math.prod(grid_shape), shapes.num_outputs)
        elif self.aggregate_input is not None:
            self.backbone = Backbone(hyperparameters, shapes, jk="last")
            self.head = nn.Linear(architecture.hidden_channels, shapes.num_outputs)
        else:
            needs_output_layer = architecture.residual or architecture.num_layers == 1
            jk = "last" if needs_output_layer else None
            self.backbone = Backbone(hyperparameters, shapes, out_channels=shapes.num_outputs, jk=jk)

    def iter_losses(
        self,
        graph: TensorGraph,
        indices: Tensor,
        y_true: Tensor,
        target: Target,
        cutoffs: Tensor | None = None,
        weights: Tensor | None = None,
    ) -> Iterator[Tensor]:
        if self.hyperparameters.sampling.fanout is None:
            yield self._compute_full_batch_loss(graph, indices, y_true, target, weights)
            return
        process_group = get_process_group()
        load_aggregates = self._create_aggregate_loader(graph, indices, cutoffs)

        def create_step(batch: Tensor) -> TrainingStep[tuple[Tensor, float]]:
            shard = process_group.shard_batch(len(batch))
            local_batch = batch[shard.rows]
            masked_graph = self.mask_labels(graph, indices[batch])
            payload = (local_batch, shard.loss_weight)
            return TrainingStep(masked_graph, indices[local_batch], select_rows(cutoffs, local_batch), payload)

        steps = map(create_step, self._draw_batches(len(indices)))
        for backbone_outputs, (batch, loss_weight) in self.backbone.iter_step_outputs(graph, steps):
            if load_aggregates is None:
                outputs = self._apply_grid_head(backbone_outputs)
            else:
                outputs = self.head(self.add_aggregates(backbone_outputs, load_aggregates(batch.numpy())))
            labels = to_device(y_true[batch], outputs.device)
            yield loss_weight * target.compute_weighted_loss(outputs, labels, select_rows(weights, batch))

    def _compute_full_batch_loss(
        self, graph: TensorGraph, nodes: Tensor, y_true: Tensor, target: Target, weights: Tensor | None
    ) -> Tensor:
        if self.hyperparameters.input_embedding.known_labels:
            masked = torch.randperm(len(nodes))[: math.ceil(MASKED_LABEL_FRACTION * len(nodes))]
            nodes = nodes[masked]
            y_true = y_true[masked]
            weights = select_rows(weights, masked)
        graph = self.mask_labels(graph, nodes)
        y_true = to_device(y_true, get_module_device(self))
        if not self.hyperparameters.optimization.consistency_weight:
            return target.compute_weighted_loss(self._apply_grid_head(self.backbone(graph, nodes)), y_true, weights)

        outputs = self._apply_grid_head(self.backbone(graph))
        label_loss = target.compute_weighted_loss(outputs[nodes], y_true, weights)
        return label_loss + self._compute_consistency_loss(outputs.float())

    def _compute_consistency_loss(self, logits: Tensor) -> Tensor:
        """Return the squared distance to a sharpened moving average of previous steps' probabilities.

        Those differ through dropout. The loss covers all nodes, so unlabeled ones contribute too.
        """
        probabilities = logits.softmax(1)
        previous = self.mean_probabilities if len(self.mean_probabilities) else probabilities.detach()
        self.mean_probabilities = previous.lerp(probabilities.detach(), CONSISTENCY_UPDATE_RATE)
        sharpened = functional.normalize(previous.square(), p=1)
        distance = (probabilities - sharpened).square().sum(1).mean()
        return self.hyperparameters.optimization.consistency_weight * distance

    def mask_labels(self, graph: TensorGraph, indices: Tensor) -> TensorGraph:
        if not self.hyperparameters.input_embedding.known_labels:
            return graph
        label_mask = torch.zeros(graph.num_nodes, dtype=torch.bool).index_fill_(0, indices, True)
        return graph.replace(label_mask=label_mask)

    @run_on_device
    def predict(self, graph: TensorGraph, indices: Tensor, cutoffs: Tensor | None = None) -> Tensor:
        """A node whose own label is an input is predicted with its fold hidden, so its label cannot reach it."""
        known_labels = self.backbone.known_labels
        if known_labels is None or graph.embedding_indices is None:
            return self._infer_outputs(graph, indices, cutoffs)
        folds = assign_label_folds(known_labels, graph.embedding_indices[indices])
        outputs = torch.empty(len(indices), self.shapes.num_outputs)
        for fold in folds.unique().tolist():
            fold_graph = graph
            if fold >= 0:
                fold_indices = hide_label_fold(known_labels, graph.embedding_indices, fold)
                fold_graph = graph.replace(embedding_indices=fold_indices)
            outputs[folds == fold] = self._infer_outputs(fold_graph, indices[folds == fold]).float()
        return outputs

    @run_on_device
    def predict_from_inputs(self, graph: TensorGraph, examples: Examples, aggregates: np.ndarray | None) -> Tensor:
        indices = torch.from_numpy(examples.endpoints[0]).long()
        cutoffs = None if examples.cutoffs is None else torch.from_numpy(examples.cutoffs)
        if self.aggregate_input is None:
            return self.predict(graph, indices, cutoffs)
        assert aggregates is not None
        return self.head(self.add_aggregates(self.backbone.infer_exact(graph, indices, cutoffs), aggregates))

    def _infer_outputs(self, graph: TensorGraph, indices: Tensor, cutoffs: Tensor | None = None) -> Tensor:
        outputs = self.backbone.infer_exact(graph, indices, cutoffs)
        return self._finalize_outputs(outputs, graph, indices, cutoffs, embeddings=False).cpu()

    @run_on_device
    def predict_approximate(self, graph: TensorGraph, indices: Tensor, cutoffs: Tensor | None = None) -> Tensor:
        outputs = self.backbone.infer_sampled(graph, indices, cutoffs)
        return self._finalize_outputs(outputs, graph, indices, cutoffs, embeddings=False)

    @run_on_device
    def embed(self, graph: TensorGraph, indices: Tensor, cutoffs: Tensor | None = None) -> Tensor:
        outputs = self.backbone.infer_exact(graph, indices, cutoffs, embeddings=self.aggregate_input is None)
        return self._finalize_outputs(outputs, graph, indices, cutoffs, embeddings=True)

    def embed_for_diagnostics(self, graph: TensorGraph, nodes: Tensor, cutoffs: Tensor | None = None) -> Tensor:
        if exceeds_full_pass_budget(self.hyperparameters, graph):
            return self._embed_approximately(graph, nodes, cutoffs)
        return self.embed(graph, nodes, cutoffs)

    @run_on_device
    def _embed_approximately(self, graph: TensorGraph, nodes: Tensor, cutoffs: Tensor | None) -> Tensor:
        outputs = self.backbone.infer_sampled(graph, nodes, cutoffs, embeddings=self.aggregate_input is None)
        return self._finalize_outputs(outputs, graph, nodes, cutoffs, embeddings=True)

    def add_aggregates(self, backbone_outputs: Tensor, aggregates: np.ndarray) -> Tensor:
        """Return the embeddings, which are the input of `head`, of a network that has an `aggregate_input`."""
        assert self.aggregate_input is not None
        encoded_aggregates = self.aggregate_input(aggregates)
        return to_device(backbone_outputs, encoded_aggregates.device) + encoded_aggregates

    def _create_aggregate_loader(
        self, graph: TensorGraph, indices: Tensor, cutoffs: Tensor | None
    ) -> AggregateLoader | None:
        if self.aggregate_input is None:
            return None
        return self.aggregate_input.create_loader(graph, Examples.from_tensors(graph, [indices], cutoffs))

    @torch.no_grad()
    def _finalize_outputs(
        self, outputs: Tensor, graph: TensorGraph, indices: Tensor, cutoffs: Tensor | None, *, embeddings: bool
    ) -> Tensor:
        """Return the embeddings or the label's outputs, from the backbone's `outputs` for `indices`."""
        load_aggregates = self._create_aggregate_loader(graph, indices, cutoffs)
        if load_aggregates is None:
            return outputs.flatten(1) if embeddings else self._apply_grid_head(outputs)

        def finalize_chunk(chunk: slice) -> Tensor:
            rows = np.arange(*chunk.indices(len(indices)))
            combined = self.add_aggregates(outputs[chunk], load_aggregates(rows))
            return (combined if embeddings else self.head(combined)).to(outputs.device)

        assert self.shapes.aggregate_plan is not None
        with use_eval_mode(self):
            return compute_in_chunks(len(indices), self.shapes.aggregate_plan.width + outputs.shape[1], finalize_chunk)

    def apply_head(
        self, layer_outputs: Sequence[Tensor], get_features: Callable[[], Features], *, embeddings: bool
    ) -> Tensor:
        result = self.backbone.sage.apply_head(layer_outputs)
        return result.embeddings.flatten(1) if embeddings else self._apply_grid_head(result.output)

    def _apply_grid_head(self, outputs: Tensor) -> Tensor:
        """Map [nodes, channels, *grid] to [nodes, num_outputs]. Outputs without a grid are already final."""
        if outputs.ndim == 2:
            return outputs
        return self.head(outputs.flatten(1).to(get_module_device(self)))

    @staticmethod
    def get_member_nodes(graph: TensorGraph, indices: Tensor) -> CSR:
        return build_one_hot_csr(indices, graph.num_nodes)

    def pool_node_values(self, graph: TensorGraph, values: Tensor, indices: Tensor) -> Tensor:
        return values[indices]


class NodeTask(SupervisedTask):
    """Predicts a label of the nodes of one type."""

    name = "node"
    supports_label_table = True
    network_class = NodePredictor

    def resolve_roles(self, dataset: Dataset, arrays: Mapping[str, object], *, relation: str | None) -> Dataset:
        if dataset.label_table is not None:
            if arrays:
                raise InputError(f"With `labels`, `{next(iter(arrays))}` names a column of that table.")
            dataset = resolve_label_roles(dataset)
            assert dataset.label_table is not None
            split = resolve_split_column(dataset.label_table, dataset.roles, dataset.roles.label)
            return replace(dataset, roles=replace(dataset.roles, split=split))
        if dataset.is_typed:
            dataset = replace(dataset, roles=replace(dataset.roles, node_type=_resolve_labeled_type(dataset)))
        return super().resolve_roles(dataset, arrays, relation=relation)

    def resolve_label_column(self, dataset: Dataset, entities: EntityTable) -> str:
        label = super().resolve_label_column(dataset, entities)
        if label == entities.id_column:
            problem = "it cannot be both the id and the label. Name the id column with `id`."
            raise entities.table.get_column(label).make_error(problem)
        return label

    def get_entities(self, dataset: Dataset) -> EntityTable:
        return dataset.nodes[dataset.labeled_type]

    def replace_entities(self, dataset: Dataset, entities: EntityTable) -> Dataset:
        return replace(dataset, nodes=dataset.nodes | {dataset.labeled_type: entities})

    def get_entity_offset(self, dataset: Dataset) -> int:
        return dataset.node_ranges[dataset.labeled_type].start

    def hide_entities(self, dataset: Dataset, is_hidden: np.ndarray) -> DatasetView:
        labeled_nodes = dataset.get_node_indices(dataset.labeled_type)
        is_kept = np.ones(dataset.num_nodes, bool)
        is_kept[labeled_nodes] = ~is_hidden
        new_indices = np.cumsum(is_kept) - 1
        return DatasetView(dataset.select_nodes(np.flatnonzero(is_kept)), new_indices[labeled_nodes])

    def extend_stats(self, stats: DatasetStats, train: SplitData) -> DatasetStats:
        homophily = _estimate_homophily(train) if stats.is_multiclass and not stats.is_temporal else None
        return replace(stats, train_nodes=train.indices, homophily=homophily)

    def supports_known_labels(self, stats: DatasetStats) -> bool:
        return stats.is_multiclass and not stats.is_temporal and not stats.has_grid_features

    def validate_config(self, stats: DatasetStats, config: TrainConfig) -> None:
        super().validate_config(stats, config)
        if config.sampler == "none" and config.batch_size:
            raise InputError("`sampler='none'` trains on all nodes at once, so it cannot go with `batch_size`.")

    def get_presets(self, stats: DatasetStats, config: TrainConfig) -> list[Hyperparameters]:
        return choose_node_presets(stats, config)

    def continue_hyperparameters(self, previous: Hyperparameters, config: TrainConfig) -> Hyperparameters:
        return continue_hyperparameters(previous, config, batching_implies_sampling=True)

    def resolve_query(self, state: FittedState, session: InferenceSession, only: object) -> EntityQuery:
        labeled_type = session.dataset.labeled_type
        query = session.resolve_query(only, "only", [labeled_type])
        node_range = session.dataset.node_ranges[labeled_type]
        if ((query.indices < node_range.start) | (query.indices >= node_range.stop)).any():
            raise InputError(f"`only` lists nodes that are not of type {labeled_type!r}.")
        row_cutoffs = get_row_cutoffs(session.dataset, query.indices) if query.cutoffs is None else None
        return query if row_cutoffs is None else replace(query, cutoffs=torch.from_numpy(row_cutoffs))

    def build_result(self, session: InferenceSession, indices: np.ndarray, columns: Columns) -> Result:
        return build_node_result(session.dataset, indices, columns)

    def add_entity_column(
        self, session: InferenceSession, entities: EntityTable, name: str, values: object
    ) -> EntityTable:
        dataset = session.dataset
        user_order = session.resolve_nodes(None, name, [dataset.labeled_type]) - self.get_entity_offset(dataset)
        if dataset.is_stored:
            user_order = np.sort(user_order)  # A store lists its `ids` sorted.
        return add_column(entities.take(user_order), name, values).take(user_order.argsort())


def _resolve_labeled_type(dataset: Dataset) -> str:
    """Return `roles.node_type`, or else the only node type that has the label column."""
    roles = dataset.roles
    if roles.node_type is not None and roles.node_type in dataset.nodes:
        return roles.node_type
    labeled_types = [name for name, nodes in dataset.nodes.items() if nodes.table.find_column(roles.label)]
    if roles.node_type is None and len(labeled_types) == 1:
        return labeled_types[0]
    if roles.node_type is None and not labeled_types:
        raise InputError(
            f"No node table has the column {quote_value(roles.label)}. Name the one to predict with `label`."
        )
    choices = format_examples(labeled_types or dataset.nodes, max_count=20)
    raise InputError(f"Say which type of node to label, with `node_type`: one of {choices}.")


def _estimate_homophily(train: SplitData) -> float | None:
    """Return how often neighbors share a class, scaled to 0 at chance level and 1 if they always do.

    The result is None if too few training nodes are neighbors.
    """
    classes = torch.full((train.graph.num_nodes,), -1).index_put_((train.indices,), train.y_true)
    stride = len(train.indices) // MAX_HOMOPHILY_NODES + 1
    block = train.graph.relations[0].sample(train.indices[::stride].int(), HOMOPHILY_FANOUT)
    source_classes = classes[block.csr.indices]
    target_classes = classes[block.get_root_rows()][block.csr.expand_row_indices()]
    is_labeled = source_classes >= 0
    source_classes = source_classes[is_labeled]
    target_classes = target_classes[is_labeled]
    if len(target_classes) < MIN_HOMOPHILY_EDGES:
        return None
    chance_agreement = float((target_classes.bincount() / len(target_classes)).square().sum())
    if chance_agreement == 1:
        return None
    agreement = float((source_classes == target_classes).float().mean())
    return (agreement - chance_agreement) / (1 - chance_agreement)
