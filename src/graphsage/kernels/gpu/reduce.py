"""Any set of reductions over each row's neighbors, in one pass, as an autograd function.

The kernels do the work for each edge. The work for each row, from statistics to results and from gradients to
coefficients, is done here in PyTorch.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
import triton
from torch import Tensor

from graphsage.kernels.csr import CSR
from graphsage.kernels.gpu.launch import choose_block_columns, to_contiguous
from graphsage.kernels.gpu.reduce_backward import gather_gradients_kernel
from graphsage.kernels.gpu.reduce_forward import gather_statistics_kernel
from graphsage.kernels.gpu.tiling import count_edge_tiles, launch_two_passes
from graphsage.kernels.reference import sort_by_key


class _Statistics(NamedTuple):
    """The statistics of each row's messages, as fp32 `[num_rows, planes, width]`, or None if no reduction needs them.

    For the backward kernel, the second plane (in `sums`, the only one) is replaced by the gradient's coefficient, and
    the third plane of `softmaxes` by the result.

    Attributes:
        sums: The sum.
        maxima: The largest message, and how many messages equal it.
        minima: The same for the negated messages.
        moments: The mean, and the sum of squared deviations from it.
        softmaxes: The largest score, the sum of exp(score - largest), and the sum of the messages weighted by those.
    """

    sums: Tensor | None
    maxima: Tensor | None
    minima: Tensor | None
    moments: Tensor | None
    softmaxes: Tensor | None


def reduce_neighbors(
    matrix: CSR,
    x: Tensor,
    reductions: Sequence[str],
    *,
    weights: Tensor | None = None,
    row_scales: Tensor | None = None,
    temperature: Tensor | None = None,
) -> Tensor:
    return _ReduceNeighbors.apply(x, weights, temperature, row_scales, matrix, reductions)


def _allocate_statistics(x: Tensor, reductions: Sequence[str], item_count: int) -> _Statistics:
    def allocate_planes(plane_count: int, required_by: set[str]) -> Tensor | None:
        if required_by.isdisjoint(reductions):
            return None
        return x.new_empty(item_count, plane_count, x.shape[1], dtype=torch.float32)

    return _Statistics(
        sums=allocate_planes(1, {"sum", "mean"}),
        maxima=allocate_planes(2, {"max"}),
        minima=allocate_planes(2, {"min"}),
        moments=allocate_planes(2, {"var", "std"}),
        softmaxes=allocate_planes(3, {"softmax"}),
    )


def _compute_result(reduction: str, statistics: _Statistics, degrees: Tensor) -> Tensor:
    """Return one reduction `[num_rows, width]`. `degrees` is `[num_rows, 1]`."""
    if reduction in ("sum", "mean"):
        assert statistics.sums is not None
        total = statistics.sums[:, 0]
        return total if reduction == "sum" else total / degrees.clamp(min=1)
    if reduction == "max":
        assert statistics.maxima is not None
        return statistics.maxima[:, 0].masked_fill(degrees == 0, 0)
    if reduction == "min":
        assert statistics.minima is not None
        return (-statistics.minima[:, 0]).masked_fill(degrees == 0, 0)
    if reduction == "softmax":
        assert statistics.softmaxes is not None
        _, exp_sum, weighted_sum = statistics.softmaxes.unbind(1)
        return weighted_sum / exp_sum.clamp(min=1)
    assert statistics.moments is not None
    variance = statistics.moments[:, 1] / degrees.clamp(min=1)
    return variance if reduction == "var" else variance.sqrt()


def _compute_extreme_coefficients(extremes: Tensor | None, grad: Tensor | None) -> Tensor | None:
    """Divide the gradient of a maximum or minimum evenly among the messages that tie for it."""
    if extremes is None or grad is None:
        return None
    extreme, tie_count = extremes.unbind(1)
    return torch.stack([extreme, grad / tie_count.clamp(min=1)], 1)


def _compute_coefficients(grads: dict[str, Tensor], statistics: _Statistics, degrees: Tensor) -> _Statistics:
    """Return the planes that the backward kernel reads, given the gradient `[num_rows, width]` of each reduction."""
    counts = degrees.clamp(min=1)
    zero = degrees.new_zeros(())
    sums = None
    if statistics.sums is not None:
        sums = (grads.get("sum", zero) + grads.get("mean", zero) / counts).contiguous()
    moments = None
    if statistics.moments is not None:
        std = _compute_result("std", statistics, degrees)
        coefficient = 2 * grads.get("var", zero) + (grads.get("std", zero) / std).masked_fill(std == 0, 0)
        moments = torch.stack([statistics.moments[:, 0], coefficient / counts], 1)
    softmaxes = None
    if statistics.softmaxes is not None:
        max_score, exp_sum, _ = statistics.softmaxes.unbind(1)
        coefficient = grads["softmax"] / exp_sum.clamp(min=1)
        softmaxes = torch.stack([max_score, coefficient, _compute_result("softmax", statistics, degrees)], 1)
    maxima = _compute_extreme_coefficients(statistics.maxima, grads.get("max"))
    minima = _compute_extreme_coefficients(statistics.minima, grads.get("min"))
    return _Statistics(sums, maxima, minima, moments, softmaxes)


class _ReduceNeighbors(torch.autograd.Function):
    """In every buffer that a kernel writes, the partial results of the tiles follow the results of the rows."""

    @staticmethod
    def forward(
        ctx: Any,
        x: Tensor,
        weights: Tensor | None,
        temperature: Tensor | None,
        row_scales: Tensor | None,
        matrix: CSR,
        reductions: Sequence[str],
    ) -> Tensor:
        width = x.shape[1]
        item_statistics = _allocate_statistics(x, reductions, matrix.num_rows + count_edge_tiles(matrix))
        launch_two_passes(
            gather_statistics_kernel,
            matrix,
            width,
            to_contiguous(weights),
            x.detach(),
            x.stride(0),
            to_contiguous(temperature),
            *item_statistics,
        )
        statistics = _Statistics(*[None if planes is None else planes[: matrix.num_rows] for planes in item_statistics])
        ctx.matrix = matrix
        ctx.reductions = reductions
        ctx.statistics = statistics
        ctx.save_for_backward(x, weights, temperature, row_scales)

        degrees = matrix.degrees[:, None]
        results = torch.stack([_compute_result(reduction, statistics, degrees) for reduction in reductions], 1)
        if row_scales is not None:
            results = results * row_scales[:, :, None]
        out = x.new_empty(matrix.num_rows, len(reductions) * width)  # Not a view, so the caller may modify it in place.
        return out.copy_(results.flatten(1))

    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        x, weights, temperature, row_scales = ctx.saved_tensors
        _, needs_grad_weights, needs_grad_temperature = ctx.needs_input_grad[:3]
        matrix: CSR = ctx.matrix
        num_sources, width = x.shape
        transposed, edge_ids = matrix.get_transpose(sort_by_key)

        grad = grad.float().unflatten(1, (len(ctx.reductions), width))
        if row_scales is not None:
            grad = grad * row_scales[:, :, None]
        grads = dict(zip(ctx.reductions, grad.unbind(1), strict=True))
        coefficients = _compute_coefficients(grads, ctx.statistics, matrix.degrees[:, None])

        item_count = num_sources + count_edge_tiles(transposed)
        grad_x = grad.new_empty(item_count, width)
        grad_temperature = None
        if needs_grad_temperature and "softmax" in ctx.reductions:
            grad_temperature = grad.new_empty(item_count, width)
        grad_weights = None
        if needs_grad_weights:  # One partial sum for each block of columns.
            grad_weights = grad.new_empty(matrix.nnz, triton.cdiv(width, choose_block_columns(width)))
        launch_two_passes(
            gather_gradients_kernel,
            transposed,
            width,
            edge_ids,
            to_contiguous(weights),
            x.detach(),
            x.stride(0),
            to_contiguous(temperature),
            *coefficients,
            grad_x,
            grad_temperature,
            grad_weights,
        )
        return (
            grad_x[:num_sources].to(x.dtype),
            None if grad_weights is None else grad_weights.sum(1),
            None if grad_temperature is None else grad_temperature[:num_sources].sum(0),
            None,
            None,
            None,
        )
