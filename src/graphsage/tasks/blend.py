"""Boosted trees on neighborhood aggregates, and their weighted mean with a network."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import numpy as np
import torch
from torch import Tensor

from graphsage.boosting.forest import Forest
from graphsage.errors import format_count
from graphsage.features.aggregates.compute import get_aggregates
from graphsage.features.aggregates.plan import AggregatePlan, Examples
from graphsage.graph import TensorGraph
from graphsage.targets.base import CategoricalTarget, Target
from graphsage.tasks.network import TaskNetwork


@dataclass(frozen=True, eq=False)
class Blend:
    """The trees of a model, and how their outputs are averaged with the network's.

    Attributes:
        plan: The inputs of the trees.
        forest: The trees, whose outputs are calibrated.
        network_weight: The network's share of the outputs, in [0, 1). At 0, it is used only for embeddings.
        network_target: The target as calibrated for the network alone.
    """

    plan: AggregatePlan
    forest: Forest
    network_weight: float
    network_target: Target

    def combine_outputs(self, aggregates: np.ndarray, predict_network: Callable[[], Tensor]) -> Tensor:
        """Return the model's outputs. `predict_network` is called only if the network has a weight."""
        outputs = torch.from_numpy(self.forest.predict(aggregates))
        if not self.network_weight:
            return outputs
        network_factor = self.network_weight / get_temperature(self.network_target)
        return outputs.mul_(1 - self.network_weight).add_(predict_network(), alpha=network_factor)

    def describe(self) -> str:
        """Return a one-line summary for logs and reports."""
        trees = f"{format_count(len(self.forest), 'boosted tree')} on {format_count(self.plan.width, 'aggregate')}"
        if not self.network_weight:
            return f"{trees}, which alone make the predictions"
        return f"{trees}, with weight {1 - self.network_weight:.2f} beside the network's {self.network_weight:.2f}"


def blend_outputs(
    blend: Blend | None, graph: TensorGraph, examples: Examples, predict_network: Callable[[], Tensor]
) -> Tensor:
    """Return the outputs for `examples` of a model that may have trees, given a function for its network's."""
    if blend is None:
        return predict_network()
    return blend.combine_outputs(get_aggregates(blend.plan, graph, examples), predict_network)


def predict_from_inputs(
    network: TaskNetwork, blend: Blend | None, graph: TensorGraph, examples: Examples, aggregates: np.ndarray | None
) -> Tensor:
    """Like `TaskNetwork.predict_from_inputs`, for a model that may have trees."""
    predict_network = partial(network.predict_from_inputs, graph, examples, aggregates)
    if blend is None:
        return predict_network()
    assert aggregates is not None
    return blend.combine_outputs(aggregates, predict_network)


def get_temperature(target: Target) -> float:
    """Return the divisor that calibrates the outputs for `target`."""
    return target.temperature if isinstance(target, CategoricalTarget) else 1.0
