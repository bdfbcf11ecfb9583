"""Linear layers over dense or sparse features, with bias, ReLU and dropout fused into the matrix product."""

from collections.abc import Sequence

import torch
from torch import Tensor

from graphsage.errors import InputError
from graphsage.graph import Features, SparseRows
from graphsage.kernels import buffers, cpu, get_backend, matmul
from graphsage.kernels.backend import Activation, get_accumulation_dtype
from graphsage.kernels.cpu_features import has_amx
from graphsage.nn.activation import allocate_mask, apply_bias_activation, apply_mask
from graphsage.nn.compat import AutogradContext, apply_function
from graphsage.nn.grid_linear import apply_grid_linear
from graphsage.nn.linear_operator import apply_and_concat, get_feature_operator

# An input `[rows, in_channels, *grid]` and its weight `[out_channels, in_channels]`.
LinearTerm = tuple[Features, Tensor]


def _check_channels(x: Features, weight: Tensor) -> None:
    """Raise unless `x` fits `weight`. Kernels check no bounds."""
    if x.shape[1] != weight.shape[1]:
        raise InputError(f"The weights are for {weight.shape[1]} channels, but the input has {x.shape[1]}.")


class _Linear(torch.autograd.Function):
    """`activation(sum(x @ weight.T) + bias)`. Of the output, the backward pass needs only one bit for each value.

    `operands` alternates inputs and weights, because autograd tracks only top-level tensor arguments.
    """

    @staticmethod
    def forward(
        ctx: AutogradContext, bias: Tensor | None, activation: Activation | None, dtype: torch.dtype, *operands: Tensor
    ) -> Tensor:
        terms = list(zip(operands[::2], operands[1::2], strict=True))
        for x, weight in terms:
            _check_channels(x, weight)
        first_input, first_weight = terms[0]
        out = buffers.allocate_tensor(
            first_input.shape[0], first_weight.shape[0], dtype=dtype, device=first_input.device
        )
        ctx.save_for_backward(*operands)
        ctx.mask = None if activation is None else allocate_mask(out)
        ctx.scale = 1.0 if activation is None else activation.scale

        backend = get_backend(out)
        for index, (x, weight) in enumerate(terms[:-1]):
            backend.apply_linear(x, weight, out, accumulate=index > 0)
        x, weight = terms[-1]
        backend.apply_linear(x, weight, out, bias=bias, accumulate=len(terms) > 1, mask=ctx.mask, activation=activation)
        return out

    @staticmethod
    def backward(ctx: AutogradContext, grad: Tensor) -> tuple[Tensor | None, ...]:
        needs_grad = (ctx.needs_input_grad[0], *ctx.needs_input_grad[3:])
        bias_grad, operand_grads = compute_linear_grads(
            grad, ctx.saved_tensors, needs_grad, mask=ctx.mask, scale=ctx.scale
        )
        return bias_grad, None, None, *operand_grads


def compute_linear_grads(
    grad: Tensor, operands: Sequence[Tensor], needs_grad: Sequence[bool], *, mask: Tensor | None, scale: float
) -> tuple[Tensor | None, list[Tensor | None]]:
    """Return the gradients of the bias and of the `operands` of `activation(sum(x @ weight.T) + bias)`.

    Args:
        grad: `[rows, out_channels]`, the gradient of the result.
        operands: Inputs and weights, alternating.
        needs_grad: Whether the bias needs a gradient, and then whether each operand does.
        mask: The activation's mask, or None if there is no activation.
        scale: The activation's factor for the values that it keeps.
    """
    needs_bias_grad, *needs_operand_grad = needs_grad
    grad = buffers.ensure_contiguous_rows(grad)
    # Gradients are enabled here only for a second derivative, which the CPU kernels do not provide.
    use_cpu_kernels = not torch.is_grad_enabled() and all(get_backend(tensor) is cpu for tensor in (grad, *operands))
    # Skipping the masked values is faster than a full product, except in bf16 on a CPU with AMX.
    if use_cpu_kernels and mask is not None and (grad.dtype == torch.float32 or not has_amx()):
        bias_grad, operand_grads = _compute_masked_grads(grad, mask, scale, operands, needs_operand_grad)
        return bias_grad if needs_bias_grad else None, operand_grads

    if mask is not None:
        grad = apply_mask(grad, mask, scale)
    operand_grads = _compute_dense_grads(grad, operands, needs_operand_grad, use_cpu_kernels=use_cpu_kernels)
    bias_grad = grad.sum(0, dtype=get_accumulation_dtype(grad.dtype)) if needs_bias_grad else None
    return bias_grad, operand_grads


def _compute_masked_grads(
    grad: Tensor, mask: Tensor, scale: float, operands: Sequence[Tensor], needs_grad: Sequence[bool]
) -> tuple[Tensor | None, list[Tensor | None]]:
    """Return the gradients of the bias and of `operands`, reading only the values of `grad` that `mask` keeps."""
    bias_grad = None
    operand_grads: list[Tensor | None] = []
    for x, weight, needs_input_grad in zip(operands[::2], operands[1::2], needs_grad[::2], strict=True):
        input_grad = None
        if needs_input_grad:
            input_grad = cpu.compute_masked_input_grad(grad, mask, scale, buffers.ensure_contiguous_rows(weight))
        weight_grad, bias_grad = cpu.compute_masked_weight_grad(grad, mask, scale, buffers.ensure_contiguous_rows(x))
        operand_grads.extend([input_grad, weight_grad])
    return bias_grad, operand_grads


def _compute_dense_grads(
    grad: Tensor, operands: Sequence[Tensor], needs_grad: Sequence[bool], *, use_cpu_kernels: bool
) -> list[Tensor | None]:
    """Return the gradients of `operands` by full matrix products."""
    multiply_transposed = cpu.multiply_transposed if use_cpu_kernels else matmul.multiply_transposed
    operand_grads: list[Tensor | None] = [None] * len(operands)
    for index in range(0, len(operands), 2):
        x, weight = operands[index : index + 2]
        if needs_grad[index]:
            operand_grads[index] = apply_function(_Linear, None, None, grad.dtype, grad, weight.T)
        if needs_grad[index + 1]:
            operand_grads[index + 1] = multiply_transposed(grad, x)
    return operand_grads


def apply_linear(
    terms: Sequence[LinearTerm], bias: Tensor | None, dtype: torch.dtype, *, activation: Activation | None = None
) -> Tensor:
    """Compute `activation(sum(x @ weight.T) + bias)` over the channel axis, keeping any grid axes.

    Args:
        terms: Pairs of an input `[rows, in_channels, *grid]` and its weight. A sparse input must be the only term.
        bias: `[out_channels]`, or None.
        dtype: The dtype of the result.
        activation: ReLU and dropout to fuse into the product, or None.

    Returns:
        `[rows, out_channels, *grid]`.
    """
    first_input, first_weight = terms[0]
    if isinstance(first_input, SparseRows):
        assert len(terms) == 1
        return apply_bias_activation(project_features(first_input, [first_weight], dtype), bias, activation)
    dense_terms = [(x, weight) for x, weight in terms if isinstance(x, Tensor)]
    if first_input.ndim > 2:
        return apply_bias_activation(apply_grid_linear(dense_terms, bias, dtype), None, activation)
    operands = []
    for x, weight in dense_terms:
        if x.ndim != 2:
            raise InputError("Targets and edge features can have a grid only if the sources have one.")
        operands.extend([x, weight])
    return apply_function(_Linear, bias, activation, dtype, *operands)


def project_features(x: Features, weights: Sequence[Tensor], dtype: torch.dtype) -> Tensor:
    """Return `x @ weight.T` for each of `weights`, concatenated: `[rows, len(weights) * out_channels]`."""
    if isinstance(x, Tensor):
        return apply_function(_Linear, None, None, dtype, x, torch.cat(tuple(weights)))
    weight_table = build_weight_table(x, weights)
    return apply_and_concat([get_feature_operator(x, weight_table, dtype)], weight_table, dtype)


class _ConcatTransposed(torch.autograd.Function):
    """`torch.cat([matrix.T for matrix in matrices], dim=1)` for matrices of one shape, without temporary copies."""

    @staticmethod
    def forward(ctx: AutogradContext, *matrices: Tensor) -> Tensor:
        ctx.matrix_count = len(matrices)
        first = matrices[0]
        row_count, column_count = first.shape
        out = buffers.allocate_tensor(column_count, len(matrices) * row_count, dtype=first.dtype, device=first.device)
        for index, matrix in enumerate(matrices):
            out[:, index * row_count : (index + 1) * row_count] = matrix.T
        return out

    @staticmethod
    def backward(ctx: AutogradContext, grad: Tensor) -> tuple[Tensor, ...]:
        return apply_function(_ConcatTransposed, grad).chunk(ctx.matrix_count)


def build_weight_table(x: SparseRows, weights: Sequence[Tensor]) -> Tensor:
    """Return `[features, len(weights) * out_channels]`: for each feature of `x`, its column of every weight."""
    _check_channels(x, weights[0])
    return apply_function(_ConcatTransposed, *weights).to(get_accumulation_dtype(weights[0].dtype))
