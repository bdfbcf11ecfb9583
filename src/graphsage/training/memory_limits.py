"""The memory that a network's width and depth need, which is checked before anything is allocated."""

import torch

from graphsage.config import TrainConfig
from graphsage.errors import InputError
from graphsage.graph import TensorGraph
from graphsage.nn.chunking import FLOAT32_BYTES
from graphsage.nn.linear_operator import SparseOperator, apply_and_concat
from graphsage.nn.resolver import resolve_aggregator
from graphsage.runtime.memory import get_working_budget
from graphsage.training.hyperparameters import DatasetStats, Hyperparameters

_BYTES_PER_WEIGHT = 24  # The weight, its gradient, Adam's two moments, the best so far, and a checkpoint.
_BYTES_PER_TREE_EDGE = 300  # Its indices, its time and the encoding of that time.
_ROWS_PER_TREE_NODE = 4  # Of the hidden width, besides one for each relation.


def apply_memory_limits(hyperparameters: Hyperparameters, stats: DatasetStats, config: TrainConfig) -> Hyperparameters:
    """Return `hyperparameters`, with a smaller batch if the default one would exceed the memory budget.

    Raises:
        InputError: The weights, one example or a batch of the given `batch_size` would exceed the budget.
    """
    architecture = hyperparameters.architecture
    weight_count = _estimate_weight_count(hyperparameters, stats.graph)
    available_bytes = get_working_budget() - _BYTES_PER_WEIGHT * weight_count
    if available_bytes < 0:
        raise InputError(
            f"{architecture.num_layers} layers of width {architecture.hidden_channels:,} have about {weight_count:,} "
            f"weights, whose training needs {_BYTES_PER_WEIGHT * weight_count / 1e9:,.1f} GB, more than `memory`. "
            "Use fewer `layers` or a smaller `hidden`."
        )
    recent = hyperparameters.temporal.recent
    batch_size = hyperparameters.optimization.batch_size
    if not recent or not batch_size:
        return hyperparameters

    exact_bytes = float(_estimate_tree_bytes(hyperparameters, stats.graph, [recent] * architecture.num_layers).max())
    if exact_bytes > available_bytes:
        raise InputError(
            f"In a graph with times, each example reads its own tree of neighbors. With {architecture.num_layers} "
            f"layers, one tree needs up to {exact_bytes / 1e9:,.1f} GB, more than `memory`. "
            "Use fewer `layers` or a smaller `recent`."
        )
    fanouts = [recent if count < 0 else min(count, recent) for count in hyperparameters.sampling.fanout or ()]
    tree_bytes = _estimate_tree_bytes(hyperparameters, stats.graph, fanouts)
    mean_bytes = float((tree_bytes if stats.train_nodes is None else tree_bytes[stats.train_nodes]).mean())
    if min(batch_size, stats.num_examples) * mean_bytes <= available_bytes:
        return hyperparameters
    max_batch_size = max(1, int(available_bytes / mean_bytes))
    if config.batch_size:
        raise InputError(
            f"The neighbor trees of {batch_size:,} examples need {batch_size * mean_bytes / 1e9:,.1f} GB, more than "
            f"`memory`. Use a `batch_size` of at most {max_batch_size:,}, fewer `layers` or a smaller `fanout`."
        )
    # A power of two keeps the result the same for similar budgets.
    return hyperparameters.override(batch_size=1 << (max_batch_size.bit_length() - 1))


def _estimate_weight_count(hyperparameters: Hyperparameters, graph: TensorGraph) -> int:
    architecture = hyperparameters.architecture
    channels = architecture.hidden_channels
    aggregate_count = resolve_aggregator(architecture.aggr.split(",")[0], 1).get_out_channels(1)
    matrix_count = len(graph.relations) * aggregate_count + 1
    in_channels = graph.node_features.shape[1]
    if hyperparameters.input_embedding.use_input_embedding or architecture.embed_input:
        return channels * (in_channels + architecture.num_layers * matrix_count * channels)
    return channels * matrix_count * (in_channels + (architecture.num_layers - 1) * channels)


def _estimate_tree_bytes(hyperparameters: Hyperparameters, graph: TensorGraph, fanouts: list[int]) -> torch.Tensor:
    """Return the expected memory of each node's tree after the newest edge, with `fanouts` edges for each block."""
    row_bytes = FLOAT32_BYTES * hyperparameters.architecture.hidden_channels
    inner_node_bytes = row_bytes * (len(graph.relations) + _ROWS_PER_TREE_NODE)
    subtree_bytes = torch.zeros(graph.num_nodes, 1)
    for fanout in reversed(fanouts):
        branch_bytes = subtree_bytes + _BYTES_PER_TREE_EDGE
        subtree_bytes = torch.full_like(subtree_bytes, inner_node_bytes)
        for block in graph.relations:
            sampled_fractions = (fanout / block.csr.indptr.diff().clamp_(min=fanout)).float()
            operator = SparseOperator(block.csr, row_scales=sampled_fractions)
            subtree_bytes += apply_and_concat([operator], branch_bytes, torch.float32)
    return subtree_bytes[:, 0]
