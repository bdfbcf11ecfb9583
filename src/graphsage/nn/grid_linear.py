"""Linear layers over inputs `[nodes, channels, *grid]`, computed as one small matrix product for each node."""

from collections.abc import Sequence

import torch
from torch import Tensor

from graphsage.errors import InputError
from graphsage.kernels import buffers
from graphsage.kernels.matmul import is_bf16_emulated
from graphsage.nn.compat import AutogradContext, apply_function

_NODES_PER_CHUNK = 128  # The grids of this many nodes stay in cache while all terms are added.


def _multiply_grids(inputs: Sequence[Tensor], weights: Sequence[Tensor], bias: Tensor | None) -> Tensor:
    first = inputs[0]
    out_channels = len(weights[0])
    out = buffers.allocate_tensor(len(first), out_channels, *first.shape[2:], dtype=first.dtype, device=first.device)
    for start in range(0, len(out), _NODES_PER_CHUNK):
        rows = slice(start, start + _NODES_PER_CHUNK)
        out_chunk = out[rows].flatten(2)
        is_initialized = bias is not None
        if bias is not None:
            out_chunk.copy_(bias[:, None])
        for x, weight in zip(inputs, weights, strict=True):
            batched_weight = weight.expand(len(out_chunk), -1, -1)
            out_chunk.baddbmm_(batched_weight, x[rows].flatten(2), beta=1 if is_initialized else 0)
            is_initialized = True
    return out


def _compute_weight_grad(flat_grad: Tensor, x: Tensor, weight: Tensor) -> Tensor:
    """Return the sum over nodes of `flat_grad[node] @ x[node].T`. `flat_grad` is `[nodes, out_channels, cells]`."""
    weight_grad = torch.zeros_like(weight)
    grad_chunks = flat_grad.split(_NODES_PER_CHUNK)
    input_chunks = x.flatten(2).split(_NODES_PER_CHUNK)
    for grad_chunk, input_chunk in zip(grad_chunks, input_chunks, strict=True):
        products = grad_chunk.new_empty(len(grad_chunk), *weight.shape).baddbmm_(grad_chunk, input_chunk.mT, beta=0)
        weight_grad += products.sum(0)
    return weight_grad


class _GridLinear(torch.autograd.Function):
    """`operands` alternates inputs and weights, because autograd tracks only top-level tensor arguments."""

    @staticmethod
    def forward(ctx: AutogradContext, bias: Tensor | None, *operands: Tensor) -> Tensor:
        ctx.save_for_backward(*operands)
        return _multiply_grids(operands[::2], operands[1::2], bias)

    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(ctx: AutogradContext, grad: Tensor) -> tuple[Tensor | None, ...]:
        operands = ctx.saved_tensors
        needs_bias_grad, *needs_operand_grad = ctx.needs_input_grad
        flat_grad = grad.flatten(2)
        grads = [flat_grad.sum(2).sum(0) if needs_bias_grad else None]
        for x, weight, needs_input_grad in zip(operands[::2], operands[1::2], needs_operand_grad[::2], strict=True):
            grads.append(_multiply_grids([grad], [weight.T], None) if needs_input_grad else None)
            grads.append(_compute_weight_grad(flat_grad, x, weight))
        return tuple(grads)


def apply_grid_linear(terms: Sequence[tuple[Tensor, Tensor]], bias: Tensor | None, dtype: torch.dtype) -> Tensor:
    """Return `sum(weight @ x) + bias` in every grid cell, `[nodes, out_channels, *grid]`, over `(x, weight)` terms.

    The first input defines the grid. An input without a grid, such as aggregated edge features, applies to every cell.
    """
    first = terms[0][0]
    grid = first.shape[2:]
    compute_dtype = torch.float32 if is_bf16_emulated(first.new_empty(0, dtype=dtype)) else dtype
    operands = []
    for x, weight in terms:
        if x.ndim == 2:
            singleton_grid = [1] * len(grid)
            x = x.view(*x.shape, *singleton_grid).expand(-1, -1, *grid)
        elif x.shape[2:] != grid:
            raise InputError(f"The inputs' grids differ: {list(grid)} and {list(x.shape[2:])}.")
        operands.extend([x.to(compute_dtype), weight.to(compute_dtype)])
    return apply_function(_GridLinear, bias, *operands).to(dtype)
