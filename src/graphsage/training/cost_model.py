"""The cost of training, counted in multiplications. Choices rest on these and not on a clock, so that they repeat."""

import math

import torch

from graphsage.graph import SparseRows, TensorGraph
from graphsage.kernels.cpu_features import has_native_bf16
from graphsage.nn.conv import GATHER_COST
from graphsage.runtime.context import get_current_device
from graphsage.runtime.memory import get_memory_budget
from graphsage.sampling.neighbor_sampler import sample_batch
from graphsage.training.hyperparameters import DatasetStats, Hyperparameters

# What each kind of training usually needs to converge.
FULL_BATCH_STEPS = 400
SAMPLED_STEPS = 600
SAMPLED_EPOCHS = 20

PRODUCTS_PER_WEIGHT = 3  # One in the forward pass, and two for the gradients.
NORM_COST = 600  # Of normalizing one value.
LOSS_COST = 300  # Of taking one logit through the loss.
SPARSE_VALUE_COST = 200  # Of merging one sparse feature, or of updating one entry of the wide weight that reads them.
LABOR_SCAN_COST = 750  # Of one edge that LABOR sampling scans.

# About half a minute. Below this, the overhead of each sampled step dominates.
MIN_SAMPLED_COST = 2e12
# About one second.
FULL_PASS_BUDGET = 5e10
# LABOR sampling must shrink the first layer to this fraction of its targets.
MAX_LABOR_TARGET_FRACTION = 0.7

MIN_FULL_BATCH_BYTES = 1 << 27
MAX_FULL_BATCH_BYTES = 1 << 32
MIN_VALIDATION_SAMPLE = 4096
MAX_VALIDATION_SAMPLE = 20_480


def estimate_full_batch_cost(hyperparameters: Hyperparameters, stats: DatasetStats) -> float:
    """Return the cost of a whole run in which every step computes the full graph."""
    layers_cost = sum(
        _estimate_layer_cost(hyperparameters, stats, depth, stats.graph.num_nodes, stats.graph.num_edges)
        for depth in range(hyperparameters.architecture.num_layers)
    )
    return FULL_BATCH_STEPS * (layers_cost + _estimate_output_cost(hyperparameters, stats))


def estimate_sampled_cost(hyperparameters: Hyperparameters, stats: DatasetStats) -> float:
    """Return the cost of a whole run with neighbor sampling."""
    batch_size = hyperparameters.optimization.batch_size or 1
    step_count = max(SAMPLED_STEPS, SAMPLED_EPOCHS * stats.num_examples / batch_size)
    return _estimate_sampled_step_cost(hyperparameters, stats) * step_count


def fits_full_batch(hyperparameters: Hyperparameters, stats: DatasetStats) -> bool:
    """Return whether a step on the full graph fits in memory.

    It holds four fp32 values for each node, channel and layer, one more for each block after the second, and the
    transposed edges.
    """
    architecture = hyperparameters.architecture
    stored_layers = min(architecture.num_layers, 4)  # The layers of a deeper network are recomputed.
    value_bytes = 16 + 4 * max(len(stats.graph.relations) - 2, 0)
    activation_bytes = value_bytes * stats.graph.num_nodes * architecture.hidden_channels * stored_layers
    edge_bytes = 32 * stats.graph.num_edges
    available_bytes = max(min(MAX_FULL_BATCH_BYTES, get_memory_budget() / 2), MIN_FULL_BATCH_BYTES)
    return activation_bytes + edge_bytes <= available_bytes


def exceeds_full_pass_budget(hyperparameters: Hyperparameters, graph: TensorGraph) -> bool:
    """Return whether the network trains on samples, and a pass over the full graph takes more than about a second."""
    if not hyperparameters.sampling.fanout:
        return False
    channels = hyperparameters.architecture.hidden_channels
    layer_cost = channels * (graph.num_nodes * channels + GATHER_COST * graph.num_edges)
    return hyperparameters.architecture.num_layers * layer_cost > FULL_PASS_BUDGET


def get_validation_sample_size(hyperparameters: Hyperparameters, stats: DatasetStats) -> int | None:
    """Return how many examples to validate on with sampled neighborhoods, or None to use exact inference.

    Exact inference is used if it adds less than a tenth to the training between two validations.
    """
    optimization = hyperparameters.optimization
    if not exceeds_full_pass_budget(hyperparameters, stats.graph) or optimization.batch_size is None:
        return None
    step_cost = _estimate_sampled_step_cost(hyperparameters, stats)
    interval_cost = step_cost * optimization.validate_every * stats.num_examples / optimization.batch_size
    # Without a backward pass, inference costs about half of a full-batch step.
    inference_cost = estimate_full_batch_cost(hyperparameters, stats) / FULL_BATCH_STEPS / 2
    if inference_cost < interval_cost / 10:
        return None
    return min(max(stats.num_examples // 8, MIN_VALIDATION_SAMPLE), MAX_VALIDATION_SAMPLE)


def get_fastest_precision() -> str:
    """Return "bf16" if the current device multiplies it natively, and otherwise "fp32"."""
    device = get_current_device()
    if device.type == "cpu":
        has_bf16 = has_native_bf16()
    else:
        has_bf16 = device.type == "cuda" and torch.cuda.is_bf16_supported(including_emulation=False)
    return "bf16" if has_bf16 else "fp32"


def should_use_labor(hyperparameters: Hyperparameters, stats: DatasetStats) -> bool:
    """Return whether LABOR sampling saves the first layer far more than it costs, from one batch drawn both ways."""
    graph = stats.graph
    fanouts = hyperparameters.sampling.fanout or ()
    if stats.train_nodes is None or len(fanouts) < 2 or stats.is_temporal:
        return False
    if not exceeds_full_pass_budget(hyperparameters, graph):
        return False

    stride = math.ceil(len(stats.train_nodes) / (hyperparameters.optimization.batch_size or 1))
    seeds = stats.train_nodes[::stride].int()
    uniform_layers, labor_layers = (
        sample_batch(
            graph.node_features, graph.relations, seeds, fanouts, layered=True, labor_hops=labor_hops
        ).get_layer_blocks(renumbered=False)
        for labor_hops in (0, len(fanouts) - 1)
    )
    uniform_targets = uniform_layers[0][0].num_targets
    labor_targets = labor_layers[0][0].num_targets
    if labor_targets > MAX_LABOR_TARGET_FRACTION * uniform_targets:
        return False
    scanned_edges = sum(
        int(block.full_degrees.sum())
        for blocks in labor_layers[1:]
        for block in blocks
        if block.full_degrees is not None
    )
    saved_cost = _estimate_layer_cost(hyperparameters, stats, 0, uniform_targets - labor_targets, 0)
    return saved_cost > LABOR_SCAN_COST * scanned_edges


def _estimate_layer_cost(
    hyperparameters: Hyperparameters, stats: DatasetStats, depth: int, num_targets: float, num_edges: float
) -> float:
    architecture = hyperparameters.architecture
    x = stats.graph.node_features
    input_width: float
    if depth > 0:
        input_width = architecture.hidden_channels
    elif isinstance(x, SparseRows):
        input_width = x.csr.nnz / len(x)
    else:
        input_width = x.shape[1]
    value_cost = PRODUCTS_PER_WEIGHT * input_width
    if architecture.norm:
        value_cost += NORM_COST
    return architecture.hidden_channels * (num_targets * value_cost + GATHER_COST * num_edges)


def _estimate_output_cost(hyperparameters: Hyperparameters, stats: DatasetStats) -> float:
    batch_size = hyperparameters.optimization.batch_size or stats.num_examples
    logit_cost = PRODUCTS_PER_WEIGHT * hyperparameters.architecture.hidden_channels + LOSS_COST
    return batch_size * stats.num_outputs * logit_cost


def _estimate_sampled_step_cost(hyperparameters: Hyperparameters, stats: DatasetStats) -> float:
    architecture = hyperparameters.architecture
    fanouts = hyperparameters.sampling.fanout
    batch_size = hyperparameters.optimization.batch_size
    assert fanouts is not None and batch_size is not None
    num_nodes = stats.graph.num_nodes
    mean_degrees = [block.num_edges / num_nodes for block in stats.graph.relations]

    cost = _estimate_output_cost(hyperparameters, stats)
    num_targets = float(batch_size)
    num_edges = 0.0
    for depth, fanout in zip(reversed(range(architecture.num_layers)), fanouts, strict=True):
        num_edges = num_targets * sum(degree if fanout < 0 else min(fanout, degree) for degree in mean_degrees)
        cost += _estimate_layer_cost(hyperparameters, stats, depth, num_targets, num_edges)
        num_targets = min(num_nodes, num_targets + num_edges)

    x = stats.graph.node_features
    if isinstance(x, SparseRows):
        merged_values = num_edges * x.csr.nnz / num_nodes  # Of the outermost hop.
        weight_values = 2 * x.shape[1] * architecture.hidden_channels
        cost += SPARSE_VALUE_COST * (merged_values + weight_values)
    return cost
