"""The fused reduction kernel, with the corrections that a sampled block needs."""

import math
from collections.abc import Sequence

import torch
from torch import Tensor

from graphsage.graph import Block
from graphsage.kernels import buffers, get_backend
from graphsage.kernels.backend import get_accumulation_dtype

# The reductions whose value over a sample is a biased estimate of their value over all neighbors.
_CORRECTED_REDUCTIONS = frozenset({"sum", "var", "std"})


def cast_edge_weights(block: Block, dtype: torch.dtype) -> Tensor | None:
    """Return the edge weights of `block`, if it has any, in the dtype in which values of `dtype` are accumulated."""
    return None if block.weights is None else block.weights.to(get_accumulation_dtype(dtype))


def has_messages(block: Block) -> Tensor:
    """Return a mask `[targets]` that is True where a target has an edge whose weight is not 0."""
    if block.weights is None:
        return block.csr.degrees > 0
    targets = block.csr.expand_row_indices()[block.weights != 0]
    return targets.bincount(minlength=block.num_targets) > 0


def reduce_neighbors(
    x: Tensor, block: Block, reductions: Sequence[str], *, temperature: Tensor | None = None, sum_divisor: float = 1.0
) -> Tensor:
    """Compute several reductions of the weighted messages in one pass over the neighbors.

    Args:
        x: `[sources, channels, *grid]`.
        block: The edges and their weights.
        reductions: Distinct names from `graphsage.kernels.backend.REDUCTIONS`.
        temperature: `[1]` or `[channels]`, for "softmax".
        sum_divisor: The result of "sum" is divided by it.

    Returns:
        `[targets, len(reductions) * channels, *grid]`.
    """
    channels = x.shape[1]
    grid = x.shape[2:]
    flat_x = buffers.ensure_contiguous_rows(x.flatten(1))
    if temperature is not None:
        temperature = temperature.expand(channels).repeat_interleave(math.prod(grid))
    scale_dtype = get_accumulation_dtype(x.dtype)
    row_scales = _compute_sampling_corrections(block, reductions, scale_dtype)
    if sum_divisor != 1:
        factors = [1 / sum_divisor if reduction == "sum" else 1 for reduction in reductions]
        reduction_scales = torch.tensor(factors, dtype=scale_dtype, device=x.device)
        if row_scales is None:
            row_scales = reduction_scales.expand(block.num_targets, -1)
        else:
            row_scales = row_scales * reduction_scales
    weights = cast_edge_weights(block, x.dtype)
    out = get_backend(x).reduce_neighbors(
        block.csr, flat_x, reductions, weights=weights, row_scales=row_scales, temperature=temperature
    )
    return out.view(block.num_targets, len(reductions) * channels, *grid) if grid else out


def _compute_sampling_corrections(block: Block, reductions: Sequence[str], dtype: torch.dtype) -> Tensor | None:
    """Return factors `[targets, reductions]` that make a sample's sum and variance unbiased, or None if all are 1."""
    if block.full_degrees is None or _CORRECTED_REDUCTIONS.isdisjoint(reductions):
        return None
    sum_scales = block.compute_sampling_scales(dtype)
    assert sum_scales is not None
    full_degrees_of_freedom = (block.full_degrees - 1).clamp(min=0)
    sample_degrees_of_freedom = (block.csr.degrees - 1).clamp(min=1)
    variance_scales = full_degrees_of_freedom / (sample_degrees_of_freedom * sum_scales.clamp(min=1))
    scales = {"sum": sum_scales, "var": variance_scales, "std": variance_scales.sqrt()}
    ones = torch.ones_like(sum_scales)
    return torch.stack([scales.get(reduction, ones) for reduction in reductions], dim=1)
