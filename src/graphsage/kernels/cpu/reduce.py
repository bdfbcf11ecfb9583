"""Any set of reductions over each row's neighbors, in one pass, as an autograd function."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from graphsage.kernels import buffers
from graphsage.kernels.cpu.codegen import LANES
from graphsage.kernels.cpu.index import sort_by_key
from graphsage.kernels.cpu.jit import to_factor_matrix
from graphsage.kernels.cpu.partition import round_up
from graphsage.kernels.cpu.reduce_backward import compute_coefficients_kernel, gather_gradients_kernel
from graphsage.kernels.cpu.reduce_forward import STATISTIC_COUNT, reduce_rows_kernel
from graphsage.kernels.cpu.reduce_layout import plan_layout
from graphsage.kernels.cpu.threading import choose_thread_count
from graphsage.kernels.csr import CSR


def reduce_neighbors(
    matrix: CSR,
    x: Tensor,
    reductions: Sequence[str],
    *,
    weights: Tensor | None = None,
    row_scales: Tensor | None = None,
    temperature: Tensor | None = None,
) -> Tensor:
    requires_grad = any(tensor is not None and tensor.requires_grad for tensor in (x, weights, temperature))
    save_state = requires_grad and torch.is_grad_enabled()
    return _ReduceNeighbors.apply(x, weights, temperature, row_scales, matrix, reductions, save_state)


class _ReduceNeighbors(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any,
        x: Tensor,
        weights: Tensor | None,
        temperature: Tensor | None,
        row_scales: Tensor | None,
        matrix: CSR,
        reductions: Sequence[str],
        save_state: bool,
    ) -> Tensor:
        width = x.shape[1]
        padded_width = round_up(width, LANES)
        layout = plan_layout(reductions)
        num_threads = choose_thread_count((matrix.nnz + matrix.num_rows) * padded_width)
        out = buffers.allocate_tensor(matrix.num_rows, len(reductions) * width, dtype=x.dtype)
        state_rows = matrix.num_rows * padded_width // LANES if save_state else num_threads
        state = buffers.allocate_tensor(state_rows, layout.state_width, dtype=torch.float32)
        padded_temperature = torch.zeros(1, padded_width, dtype=torch.float32)
        if temperature is not None:
            padded_temperature[0, :width] = temperature
        thread_statistics = torch.empty(num_threads, STATISTIC_COUNT, padded_width + LANES, dtype=torch.float32)
        reduce_rows_kernel(
            num_threads,
            matrix.indptr,
            matrix.indices,
            to_factor_matrix(weights),
            to_factor_matrix(row_scales),
            x,
            padded_temperature,
            layout.output_positions,
            layout.section_starts,
            save_state,
            out,
            state,
            thread_statistics,
        )
        ctx.matrix = matrix
        ctx.layout = layout
        ctx.save_for_backward(x, weights, padded_temperature, row_scales, state)
        return out

    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        x, weights, padded_temperature, row_scales, state = ctx.saved_tensors
        needs_grad_x, needs_grad_weights, needs_grad_temperature = ctx.needs_input_grad[:3]
        matrix: CSR = ctx.matrix
        width = x.shape[1]
        padded_width = padded_temperature.shape[1]
        transposed, edge_ids = matrix.get_transpose(sort_by_key)
        num_threads = choose_thread_count((matrix.nnz + len(x)) * padded_width)
        grad_x = buffers.allocate_tensor(*x.shape, dtype=x.dtype)
        grad_weights = torch.zeros(matrix.nnz if needs_grad_weights else 0, dtype=torch.float32)
        thread_grad_temperatures = torch.empty(num_threads, padded_width, dtype=torch.float32)
        compute_coefficients_kernel(
            num_threads,
            matrix.degrees,
            to_factor_matrix(row_scales),
            ctx.layout.output_positions,
            ctx.layout.section_starts,
            width,
            buffers.ensure_contiguous_rows(grad),
            state,
        )
        gather_gradients_kernel(
            num_threads,
            transposed.indptr,
            transposed.indices,
            edge_ids,
            to_factor_matrix(weights),
            x,
            padded_temperature,
            ctx.layout.section_starts,
            state,
            grad_x,
            grad_weights,
            thread_grad_temperatures,
        )
        return (
            grad_x if needs_grad_x else None,
            grad_weights if needs_grad_weights else None,
            thread_grad_temperatures[:, :width].sum(0) if needs_grad_temperature else None,
            None,
            None,
            None,
            None,
        )
