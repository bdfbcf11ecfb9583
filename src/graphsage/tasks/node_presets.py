"""The presets for a label on nodes. Where there are several, validation chooses among them."""

import math
from dataclasses import replace

from graphsage.config import TrainConfig
from graphsage.graph import SparseRows
from graphsage.training.cost_model import (
    MIN_SAMPLED_COST,
    SAMPLED_EPOCHS,
    SAMPLED_STEPS,
    estimate_full_batch_cost,
    estimate_sampled_cost,
    fits_full_batch,
    get_fastest_precision,
    should_use_labor,
)
from graphsage.training.defaults import is_sampling_required, read_node_vectors_option, resolve_hyperparameters
from graphsage.training.hyperparameters import (
    ArchitectureParams,
    DatasetStats,
    Hyperparameters,
    OptimizationParams,
    SamplingParams,
)

# From this many training examples on, a deep or wide network does not overfit.
MANY_LABELS = 500
LOW_HOMOPHILY = 0.25
# From this fraction of labeled nodes on, a node is likely to have a labeled neighbor.
DENSE_LABEL_FRACTION = 0.15
HIGH_HOMOPHILY = 0.5
# From this many sparse features on, a narrow first layer is a bottleneck.
MANY_SPARSE_FEATURES = 2000
DEFAULT_FANOUT = (15, 10, 5)

# The piecewise-linear encoding has an input for each bin of each number, and at most this many in total.
_MAX_TOTAL_BINS = 512
_COARSE_BINS = 8
_FINE_BINS = 64
_QUANTILE_BINS = 32

# Sampled training validates at most once in this many steps, and stops after about that many without a gain.
MIN_STEPS_PER_VALIDATION = 10
PATIENCE_STEPS = 200
# With time every example has its own tree, so a large label table gets fewer epochs, of this many examples in total.
MAX_TEMPORAL_EXAMPLE_VISITS = 3_000_000
# A tree's cost grows with the number of blocks, so a graph with more than this many gets fewer visits in proportion.
_FULL_VISITS_MAX_BLOCKS = 4
_TEMPORAL_PATIENCE_STEPS = 96
_TEMPORAL_STEPS_PER_EPOCH = 24

# Candidates that agree in these fields are not worth comparing.
_DISTINGUISHING_FIELDS = ("num_layers", "hidden_channels", "aggr", "dropout", "lr", "residual", "norm", "known_labels")

_FULL_BATCH_SCHEDULE = OptimizationParams(lr=0.01, epochs=1000, patience=25, validate_every=4, ema_decay=0.95)
_SHALLOW = Hyperparameters(
    architecture=ArchitectureParams(num_layers=2, hidden_channels=64, dropout=0.5),
    optimization=replace(_FULL_BATCH_SCHEDULE, weight_decay=5e-3),
)
_DEEP = Hyperparameters(
    architecture=ArchitectureParams(num_layers=4, hidden_channels=64, dropout=0.4, norm="layer_norm", residual=True),
    optimization=replace(_FULL_BATCH_SCHEDULE, lr=0.005, weight_decay=5e-4),
)
_GCN = Hyperparameters(
    architecture=ArchitectureParams(num_layers=2, hidden_channels=128, dropout=0.5, aggr="gcn", input_dropout=0.5),
    optimization=replace(_FULL_BATCH_SCHEDULE, weight_decay=1e-3),
)
_NODE_VECTORS = _SHALLOW.override(hidden_channels=128, lr=0.003, weight_decay=2e-3)
# Smoothing would blur what distinguishes nodes that differ from their neighbors. Counting the neighbors does not.
_COUNTING = _SHALLOW.override(aggr="mean+sum", residual=True, use_input_embedding=True, dropout=0.4, lr=0.005)
_KNOWN_LABELS = _DEEP.override(norm="batch_norm", dropout=0.2, lr=0.01, weight_decay=1e-4, known_labels=True)
_WIDE = Hyperparameters(
    architecture=ArchitectureParams(num_layers=2, hidden_channels=512, dropout=0.5, norm="layer_norm", residual=True),
    optimization=replace(_FULL_BATCH_SCHEDULE, lr=0.002, patience=10, weight_decay=5e-4),
)
# Batch norm is affine in inference, so unlike layer norm it keeps the magnitudes that a regression needs.
_RAW_COLUMNS = Hyperparameters(
    architecture=ArchitectureParams(
        num_layers=3, hidden_channels=48, dropout=0.2, aggr="mean+max", norm="batch_norm", residual=True
    ),
    optimization=replace(_FULL_BATCH_SCHEDULE, patience=12, weight_decay=1e-4, ema_decay=0.9),
)


def choose_node_presets(stats: DatasetStats, config: TrainConfig) -> list[Hyperparameters]:
    """Return the full-batch candidates if they fit in memory and are faster, and otherwise the sampled one."""
    node_vectors = _should_use_node_vectors(stats, config)

    def resolve_preset(preset: Hyperparameters) -> Hyperparameters:
        # The vectors are frozen because, trained on labels, they would only memorize them.
        preset = preset.override(node_vectors=node_vectors, vector_scale=1.0, freeze_vectors=True)
        return resolve_hyperparameters(preset, stats, config)

    sampled = resolve_preset(get_sampled_preset(stats, config.batch_size))
    if config.sampler is None and should_use_labor(sampled, stats):
        sampled = sampled.override(sampler="labor")
    must_sample = is_sampling_required(stats, config)
    if must_sample:
        return [sampled]

    presets = get_full_batch_presets(stats, node_vectors=node_vectors)
    if config.known_labels == "off":
        presets = [preset for preset in presets if not preset.input_embedding.known_labels]
    full_batch = [resolve_preset(preset) for preset in presets]
    if must_sample is None:
        sampled_cost = max(estimate_sampled_cost(sampled, stats), MIN_SAMPLED_COST)
        if estimate_full_batch_cost(full_batch[0], stats) > sampled_cost or not fits_full_batch(full_batch[0], stats):
            return [sampled]
    return _deduplicate_candidates(full_batch)


def get_full_batch_presets(stats: DatasetStats, *, node_vectors: bool) -> list[Hyperparameters]:
    """Return the presets for training on the full graph, most promising first."""
    general_presets = _get_general_presets(stats, node_vectors=node_vectors)
    if not stats.numeric_features:
        return general_presets
    coarse = _add_numeric_encoding(_RAW_COLUMNS, stats, _COARSE_BINS)
    if stats.has_wide_features or node_vectors or stats.num_examples < MANY_LABELS:
        return [*general_presets, coarse]

    # Fine bins find sharp thresholds, such as regions in coordinates. A sum can count neighbors.
    fine = _RAW_COLUMNS.override(num_layers=2, hidden_channels=64, aggr="mean+sum" if stats.is_regression else "mean")
    presets = [coarse, _add_numeric_encoding(fine, stats, _FINE_BINS)]
    if stats.homophily is not None and stats.homophily >= HIGH_HOMOPHILY:
        presets += [preset for preset in general_presets if preset is not _DEEP]
    return presets


def _add_numeric_encoding(preset: Hyperparameters, stats: DatasetStats, max_bins: int) -> Hyperparameters:
    """Return `preset` with a piecewise-linear encoding, or with normal scores if there are too many numbers for it."""
    bin_count = min(max_bins, _MAX_TOTAL_BINS // len(stats.numeric_features))
    if bin_count < _COARSE_BINS:
        return preset.override(numeric_encoding="quantile", numeric_bins=_QUANTILE_BINS)
    return preset.override(numeric_encoding="piecewise", numeric_bins=bin_count)


def _get_general_presets(stats: DatasetStats, *, node_vectors: bool) -> list[Hyperparameters]:
    """Return the full-batch presets that suit any kind of features."""
    has_many_labels = stats.num_examples >= MANY_LABELS
    if stats.is_regression:
        return [_get_regression_preset(stats)]
    if stats.has_grid_features:
        return [_DEEP if has_many_labels else _SHALLOW]

    is_densely_labeled = stats.num_examples >= DENSE_LABEL_FRACTION * stats.graph.num_nodes
    gcn = _GCN
    x = stats.graph.node_features
    if isinstance(x, SparseRows):
        # A bag of words is highly redundant.
        gcn = gcn.override(normalize_features=True, input_dropout=0.75)
    if stats.is_multiclass and not is_densely_labeled:
        gcn = gcn.override(consistency_weight=2.0)

    if node_vectors:
        presets = [_NODE_VECTORS]
    elif stats.homophily is not None and stats.homophily < LOW_HOMOPHILY:
        presets = [_DEEP, _COUNTING] if has_many_labels else [_COUNTING, _SHALLOW, _DEEP]
    elif has_many_labels:
        presets = [_DEEP, gcn.override(hidden_channels=64)]
        if isinstance(x, SparseRows) and x.shape[1] >= MANY_SPARSE_FEATURES and fits_full_batch(_WIDE, stats):
            presets.append(_WIDE)
    else:
        deeper_gcn = gcn.override(num_layers=3, hidden_channels=64, weight_decay=2e-3)
        presets = [gcn, deeper_gcn, _SHALLOW, _DEEP]
    if stats.is_multiclass and is_densely_labeled:
        presets.append(_KNOWN_LABELS)
    return presets


def get_sampled_preset(stats: DatasetStats, batch_size: int | None) -> Hyperparameters:
    """Return the preset for training with neighbor sampling. Without `batch_size`, an epoch has at least 8 batches."""
    if stats.is_temporal:
        return _get_temporal_preset(stats, batch_size)
    has_raw_columns = bool(stats.numeric_features) and not stats.has_wide_features
    if has_raw_columns:
        aggr = "mean+sum" if stats.is_regression else "mean"
        # Batch statistics would depend on the fan-out, and on how workers shard a batch.
        architecture = replace(
            _RAW_COLUMNS.architecture, num_layers=2, hidden_channels=128, aggr=aggr, norm="layer_norm"
        )
        lr = 0.005
    elif stats.is_regression:
        architecture = ArchitectureParams(num_layers=2, hidden_channels=128, dropout=0.1, aggr="mean+sum")
        lr = 0.003
    elif stats.num_examples >= MANY_LABELS:
        architecture = ArchitectureParams(num_layers=3, hidden_channels=256, dropout=0.5)
        lr = 0.003
    else:
        architecture = ArchitectureParams(num_layers=2, hidden_channels=64, dropout=0.5)
        lr = 0.01

    batch_size = batch_size or min(1024, max(64, stats.num_examples // 8))
    steps_per_epoch = math.ceil(stats.num_examples / batch_size)
    optimization = OptimizationParams(
        lr=lr,
        epochs=max(SAMPLED_EPOCHS, math.ceil(SAMPLED_STEPS / steps_per_epoch)),
        patience=max(3, math.ceil(PATIENCE_STEPS / max(steps_per_epoch, MIN_STEPS_PER_VALIDATION))),
        validate_every=math.ceil(MIN_STEPS_PER_VALIDATION / steps_per_epoch),
        batch_size=batch_size,
        precision=get_fastest_precision(),
    )
    sampling = SamplingParams(fanout=DEFAULT_FANOUT)
    preset = Hyperparameters(architecture=architecture, optimization=optimization, sampling=sampling)
    return _add_numeric_encoding(preset, stats, 2 * _COARSE_BINS) if has_raw_columns else preset


def _get_temporal_preset(stats: DatasetStats, batch_size: int | None) -> Hyperparameters:
    """Each example has its own tree of neighbors, so the layers read few. The aggregates cover the whole history."""
    batch_size = batch_size or min(1024, max(32, stats.num_examples // _TEMPORAL_STEPS_PER_EPOCH))
    steps_per_epoch = math.ceil(stats.num_examples / batch_size)
    visit_count = MAX_TEMPORAL_EXAMPLE_VISITS * min(1, _FULL_VISITS_MAX_BLOCKS / len(stats.graph.relations))
    epochs = min(SAMPLED_EPOCHS, math.ceil(visit_count / stats.num_examples))
    return Hyperparameters(
        architecture=ArchitectureParams(
            num_layers=2 if stats.has_wide_features or stats.has_grid_features else 1,
            hidden_channels=64,
            dropout=0.2,
            residual=True,
            norm="layer_norm",
        ),
        optimization=OptimizationParams(
            lr=0.005,
            epochs=max(epochs, math.ceil(SAMPLED_STEPS / steps_per_epoch)),
            patience=max(3, math.ceil(_TEMPORAL_PATIENCE_STEPS / max(steps_per_epoch, MIN_STEPS_PER_VALIDATION))),
            validate_every=math.ceil(MIN_STEPS_PER_VALIDATION / steps_per_epoch),
            batch_size=batch_size,
            ema_decay=0.98,
        ),
        sampling=SamplingParams(fanout=(8, 4)),
    )


def _get_regression_preset(stats: DatasetStats) -> Hyperparameters:
    """A mean cannot count neighbors, so a sum is added. There is no norm, which would discard magnitudes."""
    can_overfit = stats.graph.node_features.shape[1] > stats.num_examples / 10
    dropout = 0.4 if can_overfit else 0.1
    weight_decay = 5e-4 if can_overfit else 1e-5
    return Hyperparameters(
        architecture=ArchitectureParams(num_layers=2, hidden_channels=128, dropout=dropout, aggr="mean+sum"),
        optimization=OptimizationParams(lr=0.005, epochs=1000, patience=100, weight_decay=weight_decay),
    )


def _should_use_node_vectors(stats: DatasetStats, config: TrainConfig) -> bool:
    # The vectors start from the structure of the whole graph, which with time would include its future.
    is_supported = not stats.has_grid_features and not stats.is_temporal
    decision = read_node_vectors_option(config, is_supported=is_supported)
    if decision is not None:
        return decision
    return stats.has_featureless_nodes or stats.graph.node_features.shape[1] == 1


def _deduplicate_candidates(candidates: list[Hyperparameters]) -> list[Hyperparameters]:
    """Keep the first of the candidates that the user's options have made the same network."""
    first_by_key: dict[tuple[object, ...], Hyperparameters] = {}
    for candidate in candidates:
        values = candidate.to_flat_dict()
        first_by_key.setdefault(tuple(values[name] for name in _DISTINGUISHING_FIELDS), candidate)
    return list(first_by_key.values())
