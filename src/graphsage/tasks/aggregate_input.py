"""The part of a temporal network that reads neighborhood aggregates.

A layer sees a sample of a node's newest edges. The aggregates add exact counts and means over its whole history.
"""

from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor, nn

from graphsage.features.aggregates.compute import compute_aggregates, get_aggregates
from graphsage.features.aggregates.plan import AggregatePlan, Examples
from graphsage.features.aggregates.source import get_graph_source
from graphsage.graph import TensorGraph
from graphsage.graph.transfer import to_device
from graphsage.graph.utils import subsample_indices
from graphsage.runtime.device import get_module_device
from graphsage.tasks.numeric_encoding import MAX_FITTED_ROWS, QuantileBins

_BIN_COUNT = 12
_HIDDEN_MULTIPLE = 2
_CHUNK_ROWS = 512  # The encoding makes a pass over its input for each bin, so a chunk should stay in the cache.
# Training visits few examples of a larger set twice, so it computes the aggregates of each batch instead.
_MAX_PRECOMPUTED_EXAMPLES = 1 << 21

# Maps indices into a set of examples to their aggregates.
AggregateLoader = Callable[[np.ndarray], np.ndarray]


class AggregateInput(nn.Module):
    """A two-layer perceptron on the normal scores of an example's aggregates.

    Args:
        plan: The aggregates.
        out_channels: The width of the output.
        dropout: The dropout probability of the inputs and of the hidden values.
    """

    def __init__(self, plan: AggregatePlan, out_channels: int, dropout: float) -> None:
        super().__init__()
        self.plan = plan
        self.bins = QuantileBins(plan.width, _BIN_COUNT)
        hidden_channels = _HIDDEN_MULTIPLE * out_channels
        self.layers = nn.Sequential(
            nn.Dropout(dropout),
            nn.Linear(plan.width, hidden_channels),
            nn.ReLU(),
            nn.Dropout(dropout),
            nn.Linear(hidden_channels, out_channels),
            nn.ReLU(),
        )

    def fit(self, graph: TensorGraph, examples: Examples) -> None:
        """Set the bins from a sample of the training `examples`."""
        load_aggregates = self.create_loader(graph, examples)
        self.bins.fit(list(load_aggregates(subsample_indices(len(examples), MAX_FITTED_ROWS)).T))

    def create_loader(self, graph: TensorGraph, examples: Examples) -> AggregateLoader:
        """Return a function that gives the input of `forward` for any of `examples`."""
        if len(examples) > _MAX_PRECOMPUTED_EXAMPLES:
            source = get_graph_source(self.plan, graph)
            return lambda indices: compute_aggregates(self.plan, source, examples[indices])
        return get_aggregates(self.plan, graph, examples).__getitem__

    def forward(self, aggregates: np.ndarray) -> Tensor:
        """Return `[examples, out_channels]` on the module's device, for the result of `compute_aggregates`."""
        device = get_module_device(self)
        chunks = torch.from_numpy(aggregates).split(_CHUNK_ROWS)
        scores = (self.bins.encode_quantiles(to_device(chunk, device)).nan_to_num_() for chunk in chunks)
        return torch.cat([self.layers(chunk_scores) for chunk_scores in scores])
