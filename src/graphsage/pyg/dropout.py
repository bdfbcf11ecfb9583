"""Dropout for the models whose layers cannot fuse it, such as those with a `norm` and those of `to_hetero`."""

import torch
from torch import Tensor, nn

from graphsage.kernels import cpu, get_backend
from graphsage.kernels.backend import MASK_ROWS, Activation
from graphsage.nn.activation import allocate_mask, apply_mask, draw_activation
from graphsage.nn.compat import has_hooks, is_tracing
from graphsage.pyg import conv

_CHUNK_ROWS = 32 * MASK_ROWS


class Dropout(nn.Dropout):
    """`torch.nn.Dropout` with the hash of the activation kernel, because PyTorch's random numbers are slow on a CPU."""

    def __call__(self, input: Tensor) -> Tensor:
        is_fusable = (
            not is_tracing()
            and type(input) is Tensor
            and self.training
            and not self.inplace
            and not has_hooks(self)
            and input.is_floating_point()
            and get_backend(input) is cpu
            and input.layout == torch.strided
            and input.ndim == 2
            and input.numel() >= conv.MIN_FUSED_VALUES
        )
        if not is_fusable or not self.p:
            return super().__call__(input)
        return apply_mask(input, *_draw_mask(input, self.p))


def _draw_mask(x: Tensor, probability: float) -> tuple[Tensor, float]:
    """Return a dropout mask for the matrix `x`, and the factor of the values that it keeps.

    The kernel runs on ones, which its ReLU keeps, in chunks that stay in the cache.
    """
    mask = allocate_mask(x)
    ones = x.new_empty(_CHUNK_ROWS, x.shape[1])
    for chunk_mask in mask.split(_CHUNK_ROWS // MASK_ROWS):
        chunk = ones[: len(chunk_mask) * MASK_ROWS].fill_(1)
        cpu.apply_activation(chunk, None, chunk_mask, draw_activation(probability))
    return mask, Activation(probability).scale
