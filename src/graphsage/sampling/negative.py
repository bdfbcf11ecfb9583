"""Random nodes for negative sampling, drawn from PyTorch's global generator."""

import torch
from torch import Tensor


class WeightedNodeSampler:
    """Samples nodes with replacement, in proportion to their `[num_nodes]` non-negative weights."""

    def __init__(self, weights: Tensor) -> None:
        self._cumulative_weights = weights.double().cumsum(dim=0)

    def sample(self, count: int) -> Tensor:
        """Return `count` int32 node indices."""
        thresholds = torch.rand(count, dtype=torch.float64) * self._cumulative_weights[-1]
        return torch.searchsorted(self._cumulative_weights, thresholds, right=True, out_int32=True)
