"""The steps of training on edges, which the tasks in `task.py` put together."""

import logging
import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
from torch import Tensor

from graphsage.config import TrainConfig
from graphsage.data.dataset import Dataset
from graphsage.data.split import Split
from graphsage.diagnostics.embeddings import Diagnostics
from graphsage.diagnostics.examples import LabeledExamples
from graphsage.errors import InputError, quote_value
from graphsage.evaluation.metrics import Metrics
from graphsage.features.graph_encoder import GraphEncoder, fit_graph_encoder
from graphsage.graph.edge_set import to_undirected
from graphsage.nn.losses import PairLoss
from graphsage.targets.base import Target
from graphsage.tasks.blend import Blend
from graphsage.tasks.link.candidates import detect_implicit_bipartite
from graphsage.tasks.link.data_module import LinkDataModule, SplitContexts
from graphsage.tasks.link.edges import EdgeList, find_target_relation
from graphsage.tasks.link.models import LinkEncoder
from graphsage.tasks.link.objectives import ContrastiveObjective, EdgeObjective, WalkObjective, find_connected_nodes
from graphsage.tasks.link.plan import LinkPlan
from graphsage.tasks.link.reranker import fit_scorer
from graphsage.tasks.link.sampler import count_steps_per_epoch
from graphsage.tasks.link.split_time import find_split_time
from graphsage.tasks.link.validation import EmbeddingValidator
from graphsage.tasks.node_vocabulary import NodeVocabulary
from graphsage.tasks.preparation import init_spectral_vectors
from graphsage.tasks.results import Columns
from graphsage.tasks.split import describe_split_method, log_split
from graphsage.tasks.split_table import MAX_SPLIT_ROWS, SplitTable
from graphsage.tasks.state import FitRequest
from graphsage.training.checkpoint import Checkpointer
from graphsage.training.history import History
from graphsage.training.trainer import create_trainer

logger = logging.getLogger(__name__)

_FULL_GRAPH_WALK_STEPS = 10  # In each epoch.
_COLLAPSE_CHECK_EDGES = 4096
_MIN_EMBEDDING_STD = 1e-3


@dataclass(frozen=True)
class TrainingRun:
    """An initialized network, and the data to train it on."""

    network: LinkEncoder
    node_vocabulary: NodeVocabulary | None
    contexts: SplitContexts
    checkpointer: Checkpointer | None
    custom_loss: PairLoss | None
    is_warm_start: bool
    base_blend: Blend | None = None

    @property
    def data(self) -> LinkDataModule:
        return self.contexts.data


class TrainingResult(NamedTuple):
    """What training produces besides the weights.

    For an edge label, `target` is its calibrated encoding, `blend` has its trees, and `refit_blend` fits them again.
    """

    history: History
    metrics: dict[str, Metrics]
    diagnostics: Diagnostics
    target: Target | None = None
    blend: Blend | None = None
    refit_blend: Callable[[LabeledExamples], Blend | None] | None = None


def choose_plan(request: FitRequest, *, tests_on_newest_edges: bool) -> tuple[TrainConfig, LinkPlan]:
    """Return the options and the plan with which to split the edges.

    A warm start on a random split keeps the base model's seed and plan. The same edges are then held out, so none
    that the base model was trained on is scored.
    """
    dataset = request.dataset
    base_state = request.base_state
    is_random_split = dataset.reference_time is None and not dataset.roles.split
    base_plan = None if base_state is None else base_state.link_plan
    if base_state is not None and base_plan is not None and base_plan.split_time is None and is_random_split:
        config = replace(request.config, seed=base_state.config.seed)
        plan = base_plan
    else:
        config = request.config
        relation = find_target_relation(dataset)
        plan = LinkPlan(is_implicit_bipartite=detect_implicit_bipartite(dataset, relation))
        # With `inductive`, the held-out nodes decide which edges are scored.
        if tests_on_newest_edges and is_random_split and not config.inductive and not dataset.is_from_tensors:
            plan = replace(plan, split_time=find_split_time(dataset, relation))
    if plan.is_implicit_bipartite:
        logger.info(
            "No node is both a source and a target, so the graph is taken as bipartite, and only targets are offered."
        )
    return config, plan


def validate_has_negatives(data: LinkDataModule) -> None:
    """Raise InputError unless there are both linked and unlinked pairs."""
    edges = data.edge_split.edges
    if not len(edges):
        raise InputError("The graph has no edges between two nodes, so there is nothing to learn from.")
    if not edges.is_temporal and len(edges) >= data.candidates.count_pairs():
        raise InputError("Every possible pair is linked, so there are no negatives to learn from. Remove weak edges.")


def validate_has_training_edges(data: LinkDataModule) -> None:
    if not data.edge_split.sizes[Split.TRAIN]:
        split_column = data.dataset.roles.split
        remedy = f" Check {quote_value(split_column)}." if split_column else ""
        raise InputError(f"No edge is left to train on.{remedy}")


def log_edge_split(data: LinkDataModule, description: str) -> None:
    dataset = data.dataset
    is_given = dataset.edges[data.relation].table.find_column(dataset.roles.split) is not None
    split_column = dataset.roles.split if is_given else None
    method = describe_split_method(split_column, is_temporal=dataset.reference_time is not None)
    if data.plan.split_time is not None:
        method = f"by the times in {quote_value(data.plan.split_time.column)}"
    log_split(description, method, data.edge_split.sizes, example_noun="edges")


def build_split_table(data: LinkDataModule) -> SplitTable | None:
    """Return the split of the labeled edges. Without a label it lists the held-out edges, not the whole graph."""
    splits = data.holdout_splits if data.target is None else [Split.TRAIN, *data.holdout_splits]
    sizes = [data.edge_split.sizes[split] for split in splits]
    if not 0 < sum(sizes) <= MAX_SPLIT_ROWS:
        return None
    edges = EdgeList.concat(map(data.edge_split.get_edges, splits))
    dataset = data.dataset
    ids: Columns = {"source": dataset.get_ids(edges.sources.numpy()), "target": dataset.get_ids(edges.targets.numpy())}
    times = None if edges.times is None else edges.times.numpy()
    return SplitTable.from_examples(ids, np.repeat(np.array(splits, np.int8), sizes), times, dataset.time_format)


def fit_encoder_on_training_nodes(data: LinkDataModule, training_dataset: Dataset) -> GraphEncoder:
    """Fit the preprocessing on the nodes of `training_dataset` that are not held out and already exist."""
    is_training_node = (data.edge_split.node_splits == Split.TRAIN).numpy()
    if training_dataset.node_times is not None:
        is_training_node &= training_dataset.node_times <= data.edge_split.training_cutoff
    return fit_graph_encoder(
        training_dataset.select_nodes(np.flatnonzero(is_training_node)),
        data.dataset,
        labeled_relation=None if data.target is None else data.relation,
    )


def train_on_edges(run: TrainingRun, loss: PairLoss, *, ranks_by_weight: bool) -> History:
    """Fit the graph filter and the embeddings on the training edges, and the pair scorer on the validation edges."""
    scorer = run.network.scorer
    if scorer is not None and scorer.graph_filter is not None and not run.is_warm_start:
        graph = run.contexts.get_context(Split.TRAIN).graph
        init_spectral_vectors(run.network.backbone, graph, to_undirected(graph.relations).csr)
    history = _train_embeddings(run, _create_edge_objective(run, loss, ranks_by_weight=ranks_by_weight))
    _fit_graph_filter(run)
    fit_scorer(run.network, run.contexts, ranks_by_weight=ranks_by_weight)
    return history


def continue_on_edges(run: TrainingRun, loss: PairLoss, *, ranks_by_weight: bool, epochs: float) -> History:
    """Fit the graph filter again, and train the embeddings for `epochs` without validation. The scorer is kept."""
    objective = _create_edge_objective(run, loss, ranks_by_weight=ranks_by_weight)
    epoch_count = math.ceil(epochs)
    trainer = create_trainer(
        run.network,
        run.network.hyperparameters.override(epochs=epoch_count, validate_every=epoch_count),
        steps_per_epoch=math.ceil(objective.steps_per_epoch * epochs / epoch_count),
        iter_losses=objective.iter_losses,
        validate=None,
        checkpointer=run.checkpointer,
    )
    history = trainer.run().finalize()
    _fit_graph_filter(run)
    return history


def _create_edge_objective(run: TrainingRun, loss: PairLoss, *, ranks_by_weight: bool) -> EdgeObjective:
    context = run.contexts.get_context(Split.TRAIN)
    return EdgeObjective(
        run.network,
        context.graph,
        run.data.edge_split.get_edges(Split.TRAIN),
        run.data.get_positives_through(Split.TRAIN),
        context.candidates,
        loss,
        ranks_by_weight=ranks_by_weight,
    )


def _fit_graph_filter(run: TrainingRun) -> None:
    scorer = run.network.scorer
    if scorer is not None and scorer.graph_filter is not None:
        interactions = run.contexts.get_context(Split.TRAIN).interactions
        assert interactions is not None
        assert interactions.embedding_indices is not None
        scorer.graph_filter.fit(interactions.take_all_histories(), interactions.embedding_indices)


def train_on_walks(run: TrainingRun, loss: PairLoss) -> History:
    """Train the embeddings on random walks, and raise InputError if they collapse."""
    network = run.network
    hyperparameters = network.hyperparameters
    graph = run.contexts.get_context(Split.TRAIN).graph
    edges = run.data.edge_split.get_edges(Split.TRAIN)
    # A temporal graph also holds the held-out events, so its walks follow the training edges only.
    adjacency = edges.to_edge_set(graph.num_nodes) if edges.is_temporal else to_undirected(graph.relations).csr
    if not run.is_warm_start:
        init_spectral_vectors(network.backbone, graph, adjacency)
        if network.pca is not None:
            network.pca.fit(graph.node_features, find_connected_nodes(adjacency))

    if hyperparameters.sampling.fanout is None:
        steps_per_epoch = _FULL_GRAPH_WALK_STEPS
    else:
        steps_per_epoch = count_steps_per_epoch(len(edges), hyperparameters.optimization.batch_size)
    cutoff = run.data.edge_split.training_cutoff
    objective = WalkObjective(network, graph, adjacency, loss, steps_per_epoch=steps_per_epoch, cutoff=cutoff)
    history = _train_embeddings(run, objective)

    endpoints, _ = edges.subsample(_COLLAPSE_CHECK_EDGES).get_endpoints()
    _validate_not_collapsed(network.embed_for_diagnostics(graph, endpoints.unique()))
    return history


def _train_embeddings(run: TrainingRun, objective: ContrastiveObjective) -> History:
    val_edges = run.data.edge_split.get_edges(Split.VAL)
    validator = None
    if len(val_edges):
        positives = run.data.get_positives_through(Split.VAL)
        validator = EmbeddingValidator(run.network, run.contexts.get_context(Split.VAL), val_edges, positives)
    trainer = create_trainer(
        run.network,
        run.network.hyperparameters,
        steps_per_epoch=objective.steps_per_epoch,
        iter_losses=objective.iter_losses,
        validate=validator,
        checkpointer=run.checkpointer,
        set_fanout=run.network.backbone.set_training_fanout,
    )
    return trainer.run().finalize()


def _validate_not_collapsed(embeddings: Tensor) -> None:
    mean_squared_distance = (embeddings - embeddings.mean(0)).square().sum(1).mean()
    if float(mean_squared_distance.sqrt()) < _MIN_EMBEDDING_STD:
        raise InputError(
            "The embeddings collapsed: every node got the same vector. Nothing distinguishes the nodes, or training "
            "diverged. Give node features, `node_vectors='on'`, or a lower `lr`."
        )
