"""Bias, ReLU and dropout in one kernel, which saves one bit of each value for the backward pass."""

import math

import torch
from torch import Tensor

from graphsage.graph import Features, SparseRows
from graphsage.kernels import buffers, get_backend
from graphsage.kernels.backend import MASK_ROWS, Activation, get_accumulation_dtype
from graphsage.nn.compat import AutogradContext, apply_function

# `apply_dropout` lays out its factors in rows of this width, so that the kernel vectorizes for any input shape.
_DROPOUT_ROW_WIDTH = 64


def draw_activation(dropout: float) -> Activation:
    """Return ReLU with `dropout`. Its seed comes from PyTorch's generator, so that `torch.manual_seed` governs it."""
    if not dropout:
        return Activation()
    return Activation(dropout, int(torch.randint(2**32, (1,), device="cpu")))


def allocate_mask(x: Tensor) -> Tensor:
    """Return an uninitialized mask with one bit for each value of the matrix `x`, `MASK_ROWS` rows to a word."""
    word_rows = math.ceil(x.shape[0] / MASK_ROWS)
    return buffers.allocate_tensor(word_rows, x.shape[1], dtype=torch.int32, device=x.device)


class _ApplyMask(torch.autograd.Function):
    @staticmethod
    def forward(ctx: AutogradContext, x: Tensor, mask: Tensor, scale: float) -> Tensor:
        ctx.mask = mask
        ctx.scale = scale
        out = buffers.allocate_tensor(*x.shape, dtype=x.dtype, device=x.device)
        get_backend(x).apply_mask(buffers.ensure_contiguous_rows(x), mask, scale, out)
        return out

    @staticmethod
    def backward(ctx: AutogradContext, grad: Tensor) -> tuple[Tensor, None, None]:
        return apply_mask(grad, ctx.mask, ctx.scale), None, None


def apply_mask(x: Tensor, mask: Tensor, scale: float) -> Tensor:
    """Return `scale * x` where the bit of `mask` is set and 0 elsewhere: the gradient of an activation."""
    return apply_function(_ApplyMask, x, mask, scale)


class _BiasActivation(torch.autograd.Function):
    @staticmethod
    def forward(ctx: AutogradContext, x: Tensor, bias: Tensor | None, activation: Activation) -> Tensor:
        ctx.mask = allocate_mask(x)
        ctx.scale = activation.scale
        get_backend(x).apply_activation(x, bias, ctx.mask, activation)
        ctx.mark_dirty(x)
        return x

    @staticmethod
    def backward(ctx: AutogradContext, grad: Tensor) -> tuple[Tensor, Tensor | None, None]:
        grad = apply_mask(grad, ctx.mask, ctx.scale)
        needs_bias_grad = ctx.needs_input_grad[1]
        bias_grad = grad.sum(0, dtype=get_accumulation_dtype(grad.dtype)) if needs_bias_grad else None
        return grad, bias_grad, None


def apply_bias_activation(x: Tensor, bias: Tensor | None, activation: Activation | None) -> Tensor:
    """Return `dropout(relu(x + bias))`, or `x + bias` if `activation` is None.

    `x` may be overwritten, so the caller must own it. A `bias` requires `x` to be a matrix.
    """
    if activation is None:
        return x if bias is None else x.add_(bias)
    if x.ndim == 2:
        return apply_function(_BiasActivation, buffers.ensure_contiguous_rows(x), bias, activation)
    assert bias is None
    return apply_function(_BiasActivation, x.flatten(1).clone(), None, activation).view(x.shape)


def apply_dropout(x: Features, probability: float) -> Features:
    """Return `x` after dropout. Sparse features stay sparse.

    The factors come from the activation kernel, applied to ones, because PyTorch's random numbers are slow on a CPU.
    """
    values = x.get_values() if isinstance(x, SparseRows) else x
    row_count = math.ceil(values.numel() / _DROPOUT_ROW_WIDTH)
    ones = buffers.allocate_tensor(row_count, _DROPOUT_ROW_WIDTH, dtype=values.dtype, device=values.device).fill_(1)
    factors = apply_bias_activation(ones, None, draw_activation(probability))
    dropped = factors.view(-1)[: values.numel()].view(values.shape).mul_(values)
    return SparseRows(x.csr, dropped) if isinstance(x, SparseRows) else dropped
