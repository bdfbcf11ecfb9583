"""From a task's preset to complete hyperparameters, given the user's options and the dataset statistics."""

from graphsage.config import TrainConfig
from graphsage.errors import InputError, format_count
from graphsage.graph import SparseRows
from graphsage.nn.resolver import resolve_aggregator
from graphsage.runtime.context import get_process_group
from graphsage.training.hyperparameters import DatasetStats, Hyperparameters, TemporalParams
from graphsage.training.memory_limits import apply_memory_limits

DEFAULT_RECENT_EDGES = 20
# With fewer non-zero features for each node, predicting edges needs a vector for each node.
MIN_INFORMATIVE_FEATURES = 16
# With more nodes, a step must not touch every node's vector.
SPARSE_VECTORS_MIN_NODES = 100_000
# If a network is deeper and its layers' outputs have more values, the backward pass recomputes each layer.
MAX_STORED_LAYERS = 3
MAX_STORED_ACTIVATIONS = 2**27

_RESOURCE_OPTIONS = {"batch_size", "precision"}  # These suit a machine, and do not describe the network.


def resolve_hyperparameters(preset: Hyperparameters, stats: DatasetStats, config: TrainConfig) -> Hyperparameters:
    """Return `preset` with the options in `config`, and with every field that follows from the data.

    The task decides `node_vectors`, `vector_scale` and `freeze_vectors`, which are taken from `preset`.
    """
    hyperparameters = preset.override(**get_overrides(config))
    architecture = hyperparameters.architecture
    embedding = hyperparameters.input_embedding
    graph = stats.graph

    num_layers = _resolve_num_layers(hyperparameters, config, stats.min_layers)
    fanout = _resize_fanout(hyperparameters.sampling.fanout, num_layers)
    first_aggregator = resolve_aggregator(architecture.aggr.split(",")[0], 1)
    numeric_encoding = embedding.numeric_encoding if stats.numeric_features else None
    use_input_embedding = not stats.has_grid_features and (
        embedding.use_input_embedding
        or embedding.needs_vocabulary
        or numeric_encoding is not None
        or stats.has_featureless_nodes
        or stats.is_heterogeneous
    )
    has_sparse_input = isinstance(graph.node_features, SparseRows) and not use_input_embedding
    sparse_vectors = (
        embedding.node_vectors
        and not embedding.freeze_vectors
        and bool(fanout)
        and graph.num_nodes > SPARSE_VECTORS_MIN_NODES
        and not get_process_group().is_distributed
    )
    activation_count = num_layers * graph.num_nodes * architecture.hidden_channels
    temporal = _resolve_temporal_params(stats, config)

    hyperparameters = hyperparameters.override(
        num_layers=num_layers,
        fanout=fanout,
        adaptive_fanout=bool(fanout) and num_layers > 1 and _can_narrow_fanout(architecture.aggr, stats, config),
        use_input_embedding=use_input_embedding,
        sparse_vectors=sparse_vectors,
        numeric_encoding=numeric_encoding,
        numeric_features=stats.numeric_features if numeric_encoding else (),
        shortcuts_per_direction=len(graph.relations) == 2 and not stats.is_heterogeneous,
        recompute=num_layers > MAX_STORED_LAYERS and activation_count > MAX_STORED_ACTIVATIONS,
        normalize_features=architecture.normalize_features and not use_input_embedding,
        embed_input=has_sparse_input and not first_aggregator.is_linear,
        sum_divisor=_compute_typical_degree(stats, temporal),
        **vars(temporal),
    )
    return apply_memory_limits(hyperparameters, stats, config)


def get_overrides(config: TrainConfig) -> dict[str, object]:
    """Return the hyperparameters that `config` sets directly, by field name."""
    values: dict[str, object] = {
        "num_layers": config.layers,
        "hidden_channels": config.hidden,
        "dropout": config.dropout,
        "aggr": config.aggr,
        "shortcuts": config.shortcuts,
        "lr": config.lr,
        "weight_decay": config.weight_decay,
        "epochs": config.epochs,
        "patience": config.patience,
        "batch_size": config.batch_size,
        "precision": config.precision,
        "sampler": config.sampler,
        "fanout": config.fanout,
        "recent": config.recent,
    }
    overrides = {name: value for name, value in values.items() if value is not None}
    switches = {"residual": config.residual, "known_labels": config.known_labels, "node_vectors": config.node_vectors}
    for name, switch in switches.items():
        if switch is not None:
            overrides[name] = switch == "on"
    for name, choice in {"norm": config.norm, "jk": config.jk}.items():
        if choice is not None:
            overrides[name] = None if choice == "none" else choice
    return overrides


def resolve_estimator(config: TrainConfig) -> str:
    """Return `config.estimator`. By default it is "network" if an option describes the network, and else "auto"."""
    if config.estimator is not None:
        return config.estimator
    overrides = get_overrides(config)
    switched_off = {name for name in ("known_labels", "node_vectors") if not overrides.get(name)}
    return "network" if overrides.keys() - _RESOURCE_OPTIONS - switched_off else "auto"


def is_sampling_required(stats: DatasetStats, config: TrainConfig) -> bool | None:
    """Return True if training must sample, False if it must use the full graph, and None if both are allowed."""
    if config.sampler == "none":
        return False
    if config.fanout or config.batch_size or config.sampler or stats.is_temporal:
        return True
    return None


def read_node_vectors_option(config: TrainConfig, *, is_supported: bool) -> bool | None:
    """Return whether nodes get vectors, or None if the data should decide.

    Raises:
        InputError: If `config` asks for vectors that are not supported.
    """
    if config.node_vectors == "on" and not is_supported:
        raise InputError("`node_vectors` does not apply to whole graphs, to grids, or to nodes' labels in time.")
    if config.node_vectors is None and is_supported:
        return None
    return config.node_vectors == "on"


def should_use_node_vectors(stats: DatasetStats, config: TrainConfig) -> bool:
    """Return whether a network that learns from edges gets a vector for each node."""
    decision = read_node_vectors_option(config, is_supported=not stats.has_grid_features)
    if decision is not None:
        return decision
    x = stats.graph.node_features
    nonzero_count = x.csr.nnz if isinstance(x, SparseRows) else int(x.count_nonzero())
    return stats.has_featureless_nodes or nonzero_count < MIN_INFORMATIVE_FEATURES * len(x)


def _resolve_num_layers(hyperparameters: Hyperparameters, config: TrainConfig, min_layers: int) -> int:
    """Return the depth that `layers`, `fanout` and a per-layer `aggr` set, else the preset's or `min_layers`."""
    depths = {}
    if config.layers:
        depths["layers"] = config.layers
    if config.fanout:
        depths["fanout"] = len(config.fanout)
    aggregator_names = hyperparameters.architecture.aggr.split(",")
    if len(aggregator_names) > 1:
        depths["aggr"] = len(aggregator_names)
    if len(set(depths.values())) > 1:
        conflict = " but ".join(f"`{name}` is for {format_count(depth, 'layer')}" for name, depth in depths.items())
        raise InputError(f"{conflict}. Make them agree.")
    return next(iter(depths.values()), max(hyperparameters.architecture.num_layers, min_layers))


def _resize_fanout(fanout: tuple[int, ...] | None, num_layers: int) -> tuple[int, ...] | None:
    """Truncate `fanout` to `num_layers` hops, or extend it by repeating its last count."""
    if not fanout:
        return fanout
    extended = fanout + (fanout[-1],) * num_layers
    return extended[:num_layers]


def _can_narrow_fanout(aggr: str, stats: DatasetStats, config: TrainConfig) -> bool:
    """Return whether the user set no `fanout` or LABOR, and a few neighbors estimate every aggregate without bias.

    The maximum of fewer neighbors is systematically lower, for example. With time, the default is narrow already.
    """
    is_unbiased = all(resolve_aggregator(name, 1).is_linear for name in aggr.split(","))
    return is_unbiased and not config.fanout and config.sampler != "labor" and not stats.is_temporal


def _resolve_temporal_params(stats: DatasetStats, config: TrainConfig) -> TemporalParams:
    recent = (config.recent or DEFAULT_RECENT_EDGES) if stats.is_temporal else None
    return TemporalParams(time_span=stats.time_span, window=stats.window, recent=recent, time_end=stats.time_end)


def _compute_typical_degree(stats: DatasetStats, temporal: TemporalParams) -> float:
    """Return the root mean square of the degrees, and at least 1."""
    if temporal.recent:
        # The scale of a sum must not depend on later edges.
        return max(1.0, temporal.recent / 2)
    degrees = stats.graph.relations[0].csr.degrees.double()
    return round(max(1.0, float(degrees.square().mean().sqrt())), 3)
