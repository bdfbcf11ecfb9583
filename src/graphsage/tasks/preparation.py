"""The steps before training that all tasks share."""

import logging
from collections.abc import Sequence

import numpy as np
import torch

from graphsage.config import TrainConfig
from graphsage.data.dataset import Dataset
from graphsage.data.parsing.timestamps import parse_duration
from graphsage.data.temporal import list_edge_times
from graphsage.data.time_range import TimeRange
from graphsage.database.depth import choose_depth
from graphsage.features.graph_encoder import GraphEncoder
from graphsage.graph import TensorGraph
from graphsage.kernels import CSR
from graphsage.targets.base import Target
from graphsage.targets.multiclass import MulticlassTarget
from graphsage.targets.regression import RegressionTarget
from graphsage.tasks.backbone import Backbone
from graphsage.tasks.input_embedding import compute_spectral_vectors
from graphsage.tasks.numeric_encoding import find_numeric_features
from graphsage.training.defaults import DEFAULT_RECENT_EDGES
from graphsage.training.hyperparameters import DatasetStats, Hyperparameters

logger = logging.getLogger(__name__)


def keep_edges_before(dataset: Dataset, end: float | None) -> Dataset:
    """Return the same nodes with the edges strictly before `end`. None keeps all edges."""
    if end is None:
        return dataset

    def is_before_end(sources: np.ndarray, targets: np.ndarray, times: np.ndarray | None) -> np.ndarray:
        assert times is not None
        return times < end

    return dataset.filter_edges(is_before_end)


def compute_dataset_stats(
    training_dataset: Dataset,
    graph: TensorGraph,
    graph_encoder: GraphEncoder,
    config: TrainConfig,
    *,
    num_examples: int,
    target: Target | None,
) -> DatasetStats:
    """Return the statistics that every task's presets need.

    Args:
        training_dataset: The data, with only the edges of the training period.
        graph: The encoded training graph.
        graph_encoder: The preprocessing that produced `graph`.
        config: The training options.
        num_examples: Number of training examples.
        target: The label's encoding, or None if the edges themselves are predicted.
    """
    time_span = None
    time_end = None
    if training_dataset.reference_time is not None:
        time_span, time_end = _measure_time_range(training_dataset)
    has_static_label = target is not None and time_span is None
    return DatasetStats(
        graph=graph,
        num_examples=num_examples,
        num_outputs=0 if target is None else target.num_outputs,
        is_regression=isinstance(target, RegressionTarget),
        is_multiclass=isinstance(target, MulticlassTarget),
        has_featureless_nodes=graph_encoder.has_featureless_nodes,
        is_heterogeneous=training_dataset.is_typed,
        time_span=time_span,
        window=None if config.window is None else parse_duration(config.window, "window", training_dataset.time_format),
        time_end=time_end,
        numeric_features=find_numeric_features(graph_encoder, graph) if has_static_label else (),
        min_layers=choose_depth(training_dataset, config, max_neighbors=config.recent or DEFAULT_RECENT_EDGES),
    )


def log_training_start(graph: TensorGraph, candidates: Sequence[Hyperparameters]) -> None:
    summary = candidates[0].describe() if len(candidates) == 1 else f"the best of {len(candidates)} candidates"
    logger.info(f"Training on {graph.num_nodes:,} nodes and {graph.num_edges:,} directed edges: {summary}.")


@torch.no_grad()
def init_spectral_vectors(backbone: Backbone, graph: TensorGraph, adjacency: CSR) -> None:
    """Initialize the node vectors, if there are any, from the leading eigenvectors of `adjacency`.

    They encode the edges, so `adjacency` must not have one that is held out.
    """
    input_embedding = backbone.input_embedding
    if input_embedding is None or input_embedding.node_vectors is None:
        return
    assert graph.embedding_indices is not None
    weight = input_embedding.node_vectors.weight
    channels = weight.shape[1]
    row_norm = backbone.hyperparameters.input_embedding.vector_scale * channels**0.5
    has_vector = graph.embedding_indices >= 0
    weight[graph.embedding_indices[has_vector]] = row_norm * compute_spectral_vectors(adjacency, channels)[has_vector]


def _measure_time_range(dataset: Dataset) -> tuple[float, float | None]:
    """Return the time between the oldest and the newest edge (1 in place of 0), and the newest edge's time."""
    time_range = TimeRange.from_times(list_edge_times(dataset), dataset.time_format)
    if not time_range.count:
        return 1.0, None
    return (time_range.stop - time_range.start) or 1.0, time_range.stop
