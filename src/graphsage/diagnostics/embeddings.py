"""Diagnostics that every task has: a metric by degree, a 2D projection of the embeddings, and over-smoothing."""

from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from graphsage.graph import TensorGraph
from graphsage.graph.utils import subsample_indices

Diagnostics: TypeAlias = dict[str, Any]  # JSON-compatible values, which are stored with the model.
# Maps a graph and node indices to the output of each layer for those nodes.
LayerOutputFunction: TypeAlias = Callable[[TensorGraph, Tensor], Sequence[Tensor]]

MAX_MAP_POINTS = 1000

_OVERSMOOTHING_SAMPLE_SIZE = 256
_DEGREE_BIN_EDGES = (1, 2, 3, 5, 10, 20, 50, 100, 1000)
_MIN_BIN_SIZE = 10


def compute_metric_by_degree(
    degrees: np.ndarray, compute_metric: Callable[[np.ndarray], float | None]
) -> list[list[str | float | int]]:
    """Evaluate a metric on bins of examples with similar degrees. A bin that is too small is merged into the next.

    Args:
        degrees: The degree of each example.
        compute_metric: Maps indices into `degrees` to the metric, or to None if it is undefined for them.

    Returns:
        For each bin: its range of degrees as text, the metric, and the number of examples.
    """
    bin_indices = np.searchsorted(_DEGREE_BIN_EDGES, degrees, "right")
    rows: list[list[str | float | int]] = []
    pending = np.empty(0, np.int64)
    for bin_index in range(len(_DEGREE_BIN_EDGES) + 1):
        pending = np.concatenate([pending, np.flatnonzero(bin_indices == bin_index)])
        value = compute_metric(pending) if len(pending) >= _MIN_BIN_SIZE else None
        if value is None:
            continue
        min_degree = degrees[pending].min()
        max_degree = degrees[pending].max()
        name = f"{min_degree}" if min_degree == max_degree else f"{min_degree}-{max_degree}"
        rows.append([name, value, len(pending)])
        pending = pending[:0]
    return rows


def project_embeddings(embeddings: Tensor, groups: list[str]) -> dict[str, list[float] | list[str]]:
    """Project the L2-normalized embeddings onto their first two principal components.

    Args:
        embeddings: Shape [points, channels].
        groups: The legend entry of each point.

    Returns:
        The lists "x", "y" and "groups".
    """
    # The padding, and `full_matrices` for a single point, ensure that there are two components.
    padded = functional.pad(functional.normalize(embeddings.double()), (0, 2))
    centered = padded - padded.mean(0)
    components = torch.linalg.svd(centered, full_matrices=len(centered) < 2).Vh[:2]
    x, y = (centered @ components.T).round(decimals=3).T.tolist()
    return {"x": x, "y": y, "groups": groups}


def measure_oversmoothing(compute_layer_outputs: LayerOutputFunction, graph: TensorGraph) -> list[float]:
    """Return, for each layer, the mean cosine similarity of random nodes. Near 1, it no longer distinguishes them."""
    nodes = torch.from_numpy(subsample_indices(graph.num_nodes, _OVERSMOOTHING_SAMPLE_SIZE))
    similarities = []
    for outputs in compute_layer_outputs(graph, nodes):
        # The squared norm of the mean unit vector equals the mean of all pairwise cosines.
        mean_direction = functional.normalize(outputs).mean(0)
        similarities.append(round(float(mean_direction.square().sum()), 4))
    return similarities
