"""The default hyperparameters of the tasks that learn from edges, before the user's options are applied."""

import math

from graphsage.config import TrainConfig
from graphsage.data.dataset import Dataset
from graphsage.runtime.memory import get_explicit_budget
from graphsage.tasks.link.candidates import CandidateSets
from graphsage.tasks.link.edges import find_target_relation
from graphsage.tasks.link.ratings import find_rating_scale
from graphsage.tasks.link.sampler import REMOVED_EDGE_FRACTION
from graphsage.training import defaults
from graphsage.training.cost_model import get_fastest_precision
from graphsage.training.hyperparameters import (
    ArchitectureParams,
    DatasetStats,
    Hyperparameters,
    InputEmbeddingParams,
    LinkParams,
    OptimizationParams,
    SamplingParams,
)

# Up to this size, a step on the full graph is faster than a sampled one. The size is nodes + edges / _EDGES_PER_NODE.
MAX_FULL_GRAPH_SIZE = 150_000
_EDGES_PER_NODE = 10

_MAX_BATCH_SIZE = 8192
_SAMPLED_BATCH_SIZE = 512
_SMOOTHING_BATCHES_PER_PASS = 1000
# The minimum number of training steps between two validations.
_FULL_GRAPH_VALIDATION_STEPS = 10
_SAMPLED_VALIDATION_STEPS = 20

_FILTER_RANKS = (512, 256, 128)
_MAX_FILTER_VALUES = 1 << 24
_MIN_FILTER_RANK = 16
_FILTER_BUDGET_FRACTION = 0.25
_BYTES_PER_FILTER_VALUE = 16  # For each node and eigenvector, while the SVD runs.
# Sampled training beside a graph filter. Node vectors start from eigenvectors, so only features need several epochs.
_FILTER_BATCH_SIZE = 4096
_FILTER_STEPS_PER_EPOCH = 32
_FILTER_EPOCHS_WITH_FEATURES = 10
_FILTER_PATIENCE = 3
_NUM_TYPE_INDICATORS = 2  # The only features of a bipartite graph without columns.


def get_embedding_preset(stats: DatasetStats, config: TrainConfig) -> Hyperparameters:
    """Return the preset for training on random walks."""
    node_vectors = defaults.should_use_node_vectors(stats, config)
    preset = Hyperparameters(
        architecture=ArchitectureParams(num_layers=2, hidden_channels=256, dropout=0.3, aggr="gcn"),
        optimization=OptimizationParams(lr=0.001, epochs=40, patience=5, batch_size=2048),
        input_embedding=InputEmbeddingParams(node_vectors=node_vectors, vector_scale=1.0),
        link=LinkParams(temperature=0.4),
    )
    if not node_vectors and not stats.has_grid_features:
        preset = preset.override(pca_fraction=0.25)
    return _configure_sampling(preset, stats) if _should_sample(stats, config) else preset


def get_link_preset(stats: DatasetStats, config: TrainConfig) -> Hyperparameters:
    """Return the preset for predicting or ranking edges."""
    if defaults.should_use_node_vectors(stats, config):
        # Node vectors are free parameters, so more layers or an activation only slow their training.
        preset = Hyperparameters(
            architecture=ArchitectureParams(
                num_layers=1, hidden_channels=64, dropout=0.0, residual=True, smoothing=True
            ),
            optimization=OptimizationParams(lr=0.004, epochs=60, patience=8, weight_decay=1e-4),
            input_embedding=InputEmbeddingParams(node_vectors=True, vector_dropout=0.1),
            link=LinkParams(temperature=0.2, num_negatives=1024, use_reranker=True),
        )
    else:
        preset = Hyperparameters(
            architecture=ArchitectureParams(num_layers=2, hidden_channels=128, dropout=0.2, residual=True),
            optimization=OptimizationParams(lr=0.004, epochs=60, patience=5),
            link=LinkParams(temperature=0.15, use_reranker=True),
        )
    return _configure_edge_batches(preset, stats, config)


def configure_scorer(
    hyperparameters: Hyperparameters,
    config: TrainConfig,
    stats: DatasetStats,
    dataset: Dataset,
    candidates: CandidateSets,
) -> Hyperparameters:
    """Return `hyperparameters` with the pair scorer's settings, which follow from the training edges in `dataset`."""
    hyperparameters = hyperparameters.override(use_graph_candidates=True)
    if hyperparameters.is_temporal:
        return hyperparameters
    relation = find_target_relation(dataset)
    num_edges = len(dataset.edges[relation]) * (2 if candidates.is_symmetric else 1)
    mean_degrees = [num_edges / max(len(nodes), 1) for nodes in (candidates.sources, candidates.targets)]
    hyperparameters = hyperparameters.override(popularity_bias=-sum(map(math.log1p, mean_degrees)))
    if not candidates.is_bipartite:
        return hyperparameters
    hyperparameters = hyperparameters.override(rating_scale=find_rating_scale(dataset, relation))
    if config.node_vectors == "off":  # The user asked for a model that stores nothing by id.
        return hyperparameters

    hyperparameters = hyperparameters.override(filter_rank=_choose_filter_rank(candidates))
    return _limit_training_steps(hyperparameters, config, stats)


def _limit_training_steps(
    hyperparameters: Hyperparameters, config: TrainConfig, stats: DatasetStats
) -> Hyperparameters:
    """The graph filter does most of the collaborative filtering, so the network needs far less training."""
    patience = config.patience or min(hyperparameters.optimization.patience, _FILTER_PATIENCE)
    hyperparameters = hyperparameters.override(patience=patience)
    if hyperparameters.sampling.fanout is None or config.batch_size or config.epochs:
        return hyperparameters
    # A step updates every node vector, so a few large batches are cheaper than many small ones.
    hyperparameters = _set_batch_size(hyperparameters, stats, _FILTER_BATCH_SIZE, validation_steps=1)
    has_features = stats.graph.node_features.shape[1] > _NUM_TYPE_INDICATORS
    epochs = _FILTER_EPOCHS_WITH_FEATURES if has_features else 1
    return hyperparameters.override(epochs=epochs, max_steps_per_epoch=_FILTER_STEPS_PER_EPOCH)


def _choose_filter_rank(candidates: CandidateSets) -> int:
    """Return the highest rank that the size of the relation and the `memory` option allow."""
    num_sources = len(candidates.sources)
    num_targets = max(len(candidates.targets), 1)
    rank = next((rank for rank in _FILTER_RANKS if rank * num_targets <= _MAX_FILTER_VALUES), _FILTER_RANKS[-1])
    budget = get_explicit_budget()
    if budget is not None:
        affordable_rank = int(_FILTER_BUDGET_FRACTION * budget / _BYTES_PER_FILTER_VALUE / (num_sources + num_targets))
        rank = min(rank, max(affordable_rank, _MIN_FILTER_RANK))
    return max(min(rank, num_sources, num_targets), 1)


def get_edge_label_preset(stats: DatasetStats, config: TrainConfig) -> Hyperparameters:
    """Return the preset for predicting a label of each edge."""
    if stats.is_temporal and not stats.has_grid_features and not stats.has_wide_features:
        return _get_temporal_edge_label_preset(stats)
    preset = Hyperparameters(
        architecture=ArchitectureParams(num_layers=2, hidden_channels=64, dropout=0.2, residual=True),
        optimization=OptimizationParams(lr=0.005, epochs=100, patience=8, weight_decay=1e-5),
        input_embedding=InputEmbeddingParams(node_vectors=defaults.should_use_node_vectors(stats, config)),
    )
    return _configure_edge_batches(preset, stats, config)


def _get_temporal_edge_label_preset(stats: DatasetStats) -> Hyperparameters:
    """The aggregates reach two hops, so one layer suffices. Node vectors would only memorize the training period."""
    preset = Hyperparameters(
        architecture=ArchitectureParams(num_layers=1, hidden_channels=64, dropout=0.2, residual=True),
        optimization=OptimizationParams(lr=0.005, epochs=30, patience=3, weight_decay=1e-5, ema_decay=0.98),
        sampling=SamplingParams(fanout=(10,)),
    )
    return _set_batch_size(preset, stats, _SAMPLED_BATCH_SIZE, validation_steps=_SAMPLED_VALIDATION_STEPS)


def _should_sample(stats: DatasetStats, config: TrainConfig) -> bool:
    """Return whether to sample neighbors. The graph's size decides, unless the options or edge times do."""
    is_required = defaults.is_sampling_required(stats, config)
    if is_required is not None:
        return is_required
    return stats.graph.num_nodes + stats.graph.num_edges / _EDGES_PER_NODE > MAX_FULL_GRAPH_SIZE


def _configure_edge_batches(preset: Hyperparameters, stats: DatasetStats, config: TrainConfig) -> Hyperparameters:
    """Complete a preset whose examples are edges, for training on the full graph or on sampled neighborhoods."""
    if stats.graph.num_nodes <= defaults.SPARSE_VECTORS_MIN_NODES:  # The moving average updates every weight.
        preset = preset.override(ema_decay=0.98)
    if _should_sample(stats, config):
        return _configure_sampling(preset, stats)
    return _set_batch_size(preset, stats, _MAX_BATCH_SIZE, validation_steps=_FULL_GRAPH_VALIDATION_STEPS)


def _configure_sampling(preset: Hyperparameters, stats: DatasetStats) -> Hyperparameters:
    architecture = preset.architecture
    batch_size = _SAMPLED_BATCH_SIZE
    if architecture.smoothing:  # Each node vector needs many updates, and one layer makes a large batch cheap.
        batch_size = min(max(batch_size, stats.num_examples // _SMOOTHING_BATCHES_PER_PASS), _MAX_BATCH_SIZE)
    preset = preset.override(
        hidden_channels=min(architecture.hidden_channels, 64 if stats.is_temporal else 128),
        epochs=60,
        patience=3,
        fanout=(10, 10) if architecture.num_layers > 1 else (20,),
        num_negatives=256,
        precision=get_fastest_precision(),
    )
    return _set_batch_size(preset, stats, batch_size, validation_steps=_SAMPLED_VALIDATION_STEPS)


def _set_batch_size(
    preset: Hyperparameters, stats: DatasetStats, max_batch_size: int, *, validation_steps: int
) -> Hyperparameters:
    """Limit a batch to the edges that may be removed at a time, and validate after about `validation_steps` steps."""
    batch_size = min(max_batch_size, math.ceil(REMOVED_EDGE_FRACTION * stats.num_examples))
    steps_per_epoch = math.ceil(stats.num_examples / batch_size)
    return preset.override(batch_size=batch_size, validate_every=math.ceil(validation_steps / steps_per_epoch))
