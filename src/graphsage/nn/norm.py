"""Normalization layers for `[nodes, channels, *grid]`, with the `state_dict` keys of their PyG counterparts."""

import torch
from torch import Tensor, nn
from torch.nn import functional

from graphsage.errors import InputError


class BatchNorm(nn.Module):
    """`(x - mean) / sqrt(var + eps) * weight + bias`, with the statistics of each channel over nodes and grid cells.

    The arguments are those of `torch.nn.BatchNorm1d`. Input and output are `[nodes, channels, *grid]`.
    """

    def __init__(
        self,
        channels: int,
        *,
        eps: float = 1e-5,
        momentum: float | None = 0.1,
        affine: bool = True,
        track_running_stats: bool = True,
        device: torch.device | str | None = None,
        dtype: torch.dtype | None = None,
    ) -> None:
        super().__init__()
        self.module = nn.BatchNorm1d(channels, eps, momentum, affine, track_running_stats, device=device, dtype=dtype)

    def forward(self, x: Tensor) -> Tensor:
        module = self.module
        has_batch_variance = x.numel() > x.shape[1]  # A single node has none.
        if not has_batch_variance and module.running_mean is not None:
            return functional.batch_norm(
                x, module.running_mean, module.running_var, module.weight, module.bias, eps=module.eps
            )
        if x.ndim == 2:
            return module(x)
        return module(x.flatten(2)).view(x.shape)


class LayerNorm(nn.LayerNorm):
    """`(x - mean) / sqrt(var + eps) * weight + bias`, with the statistics of each node and grid cell over channels.

    No node depends on another. Input and output are `[nodes, channels, *grid]`.

    Args:
        channels: The number of channels.
        eps: Added to the variance.
        affine: Whether to learn `weight` and `bias`.
        mode: PyG's argument, of which only "node" is supported.
    """

    def __init__(self, channels: int, *, eps: float = 1e-5, affine: bool = True, mode: str = "node") -> None:
        if mode != "node":
            raise InputError(
                f"Layer norm is per node here, so `mode` must be 'node', not {mode!r}. "
                "For PyG's graph-wide norm, pass its LayerNorm module."
            )
        super().__init__(channels, eps, affine)

    def forward(self, x: Tensor) -> Tensor:
        if x.ndim == 2:
            return super().forward(x)
        return super().forward(x.movedim(1, -1)).movedim(-1, 1)
