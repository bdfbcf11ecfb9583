"""A low-dimensional projection of a node's own features."""

import torch
from torch import Tensor, nn
from torch.nn import functional

from graphsage.graph import Features, SparseRows
from graphsage.graph.features import take_rows, to_fastest_layout
from graphsage.nn.linear import apply_linear

_MAX_FITTED_ROWS = 20_000
_POWER_ITERATIONS = 3
# Added to each singular value before it is inverted, so that noise components are not amplified.
_RELATIVE_EPSILON = 1e-3
_ABSOLUTE_EPSILON = 1e-12


class PCAProjection(nn.Module):
    """Projects features onto their leading principal components, and normalizes the result to unit length.

    Training on random walks keeps what neighbors have in common and loses the rest, so embeddings include this too.
    """

    components: Tensor
    bias: Tensor

    def __init__(self, in_channels: int, out_channels: int) -> None:
        super().__init__()
        self.register_buffer("components", torch.zeros(out_channels, in_channels))
        self.register_buffer("bias", torch.zeros(out_channels))

    def fit(self, x: Features, rows: Tensor) -> None:
        """Fit the components to a random sample of `x[rows]`."""
        sample = take_rows(to_fastest_layout(x), rows[torch.randperm(len(rows))[:_MAX_FITTED_ROWS]])
        rank = min(len(self.components), *sample.shape)
        with torch.sparse.check_sparse_tensor_invariants(False):
            matrix = sample.to_sparse() if isinstance(sample, SparseRows) else sample
            _, singular_values, components = torch.pca_lowrank(matrix, rank, niter=_POWER_ITERATIONS)
        # Half whitening, so that the first components do not dominate the others.
        scales = (singular_values + _RELATIVE_EPSILON * singular_values[0] + _ABSOLUTE_EPSILON).rsqrt()
        self.components[:rank] = (components * scales).T
        self.bias -= apply_linear([(sample, self.components)], None, torch.float32).mean(0)

    def forward(self, x: Features) -> Tensor:
        return functional.normalize(apply_linear([(x, self.components)], self.bias, torch.float32))
