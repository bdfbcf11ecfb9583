"""The dense products of a layer that must return a row for every node of a sampled subgraph.

Most of those nodes are in the outermost hop, which comes last. They have no neighbors, and the loss does not depend
on their rows. So the forward pass multiplies the aggregated neighbors only for the leading rows, and the backward pass
skips the trailing rows whose gradient is zero.
"""

import torch
from torch import Tensor

from graphsage.kernels import buffers, get_backend
from graphsage.kernels.backend import MASK_ROWS, Activation
from graphsage.nn.activation import allocate_mask
from graphsage.nn.compat import AutogradContext, apply_function
from graphsage.nn.linear import compute_linear_grads

_SCAN_CHUNK_ROWS = 32 * MASK_ROWS
_SEED_BOUND = 2**32


def count_mask_rows(row_count: int) -> int:
    """Return the number of rows of an activation mask that cover `row_count` rows of values."""
    return (row_count + MASK_ROWS - 1) // MASK_ROWS


class _PrefixLinear(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: AutogradContext,
        neighbors: Tensor,
        neighbor_weight: Tensor,
        roots: Tensor,
        root_weight: Tensor,
        bias: Tensor | None,
        activation: Activation | None,
    ) -> Tensor:
        out = buffers.allocate_tensor(len(roots), len(root_weight), dtype=neighbors.dtype, device=roots.device)
        ctx.save_for_backward(neighbors, neighbor_weight, roots, root_weight)
        ctx.mask = None if activation is None else allocate_mask(out)
        ctx.scale = 1.0 if activation is None else activation.scale

        backend = get_backend(out)
        prefix_length = len(neighbors)
        backend.apply_linear(neighbors, neighbor_weight, out[:prefix_length])
        for start, stop, accumulate in ((0, prefix_length, True), (prefix_length, len(roots), False)):
            if start < stop:
                backend.apply_linear(
                    roots[start:stop],
                    root_weight,
                    out[start:stop],
                    bias=bias,
                    accumulate=accumulate,
                    mask=_slice_mask(ctx.mask, start, stop),
                    activation=_advance_seed(activation, start * out.shape[1]),
                )
        return out

    @staticmethod
    def backward(ctx: AutogradContext, grad: Tensor) -> tuple[Tensor | None, ...]:
        neighbors, neighbor_weight, roots, root_weight = ctx.saved_tensors
        active_row_count = _count_active_rows(grad)

        def compute_term_grads(x: Tensor, weight: Tensor, needs_grad: tuple[bool, ...]) -> list[Tensor | None]:
            row_count = min(active_row_count, len(x))
            bias_grad, (input_grad, weight_grad) = compute_linear_grads(
                grad[:row_count],
                (x[:row_count], weight),
                needs_grad,
                mask=_slice_mask(ctx.mask, 0, row_count),
                scale=ctx.scale,
            )
            return [None if input_grad is None else _pad_rows(input_grad, len(x)), weight_grad, bias_grad]

        needs_grad = ctx.needs_input_grad
        neighbor_grads = compute_term_grads(neighbors, neighbor_weight, (False, *needs_grad[:2]))
        root_grads = compute_term_grads(roots, root_weight, (needs_grad[4], *needs_grad[2:4]))
        return *neighbor_grads[:2], *root_grads, None


def apply_prefix_linear(
    neighbors: Tensor,
    neighbor_weight: Tensor,
    roots: Tensor,
    root_weight: Tensor,
    *,
    bias: Tensor | None,
    activation: Activation | None,
) -> Tensor:
    """Compute `activation(neighbors @ neighbor_weight.T + roots @ root_weight.T + bias)`.

    Args:
        neighbors: `[prefix_length, neighbor_channels]`, the leading rows of a matrix whose other rows are zero.
            `prefix_length` is `len(roots)`, or a positive multiple of `MASK_ROWS` below it.
        neighbor_weight: `[out_channels, neighbor_channels]`.
        roots: `[rows, root_channels]`.
        root_weight: `[out_channels, root_channels]`.
        bias: `[out_channels]`, or None.
        activation: ReLU and dropout to fuse into the product, or None.

    Returns:
        `[rows, out_channels]`, with the dtype of `neighbors`.
    """
    roots = buffers.ensure_contiguous_rows(roots)
    return apply_function(_PrefixLinear, neighbors, neighbor_weight, roots, root_weight, bias, activation)


def _slice_mask(mask: Tensor | None, start: int, stop: int) -> Tensor | None:
    return None if mask is None else mask[start // MASK_ROWS : count_mask_rows(stop)]


def _advance_seed(activation: Activation | None, value_count: int) -> Activation | None:
    """Return the activation for the values that follow the first `value_count`, so that no mask bits repeat."""
    if activation is None:
        return None
    return activation._replace(seed=(activation.seed + value_count) % _SEED_BOUND)


def _count_active_rows(grad: Tensor) -> int:
    """Return a number of leading rows after which `grad` is zero, rounded up to a chunk."""
    # A second derivative also depends on the zero rows, and a GPU would synchronize with its host for each chunk.
    if torch.is_grad_enabled() or not grad.is_cpu:
        return len(grad)
    for start in reversed(range(_SCAN_CHUNK_ROWS, len(grad), _SCAN_CHUNK_ROWS)):
        chunk = grad[start : start + _SCAN_CHUNK_ROWS]
        if any(chunk.aminmax()):
            return start + len(chunk)
    return min(_SCAN_CHUNK_ROWS, len(grad))


def _pad_rows(x: Tensor, row_count: int) -> Tensor:
    """Append rows of zeros to `x`, up to `row_count`."""
    if len(x) == row_count:
        return x
    padded = buffers.allocate_tensor(row_count, x.shape[1], dtype=x.dtype, device=x.device)
    padded[: len(x)] = x
    padded[len(x) :] = 0
    return padded
