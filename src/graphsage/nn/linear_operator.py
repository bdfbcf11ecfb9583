"""Linear operators on the rows of a matrix, such as the mean over neighbors, and their differentiable application.

`apply_and_concat` computes `[A x | B x]`, for a layer that multiplies by its weights afterwards. `apply_and_sum`
computes `A y + B z` from `[y | z]`, for a layer that has multiplied beforehand. Each is the gradient of the other,
with the operators transposed.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Protocol

import torch
from torch import Tensor

from graphsage.graph import Block, SparseRows
from graphsage.graph.block import select_rows
from graphsage.kernels import CSR, Backend, buffers, cpu, get_backend, transpose_csr
from graphsage.nn.compat import AutogradContext, apply_function

# From this fraction of ones, lookup tables multiply a binary matrix faster than a visit to each non-zero.
MIN_PACKED_DENSITY = 0.125
# Sparse features with more rows than this are not transposed for the gradient: see `_TallSparseOperator`.
MAX_TRANSPOSED_ROWS = 20_000


class LinearOperator(Protocol):
    """A matrix `A` of shape `[num_rows, num_columns]` that is only multiplied, never materialized."""

    @property
    def num_rows(self) -> int: ...

    @property
    def transposed(self) -> "LinearOperator": ...

    def multiply_into(self, x: Tensor, out: Tensor, *, accumulate: bool) -> None:
        """Write `A @ x` to `out`, or add it if `accumulate`. `x` has `num_columns` rows and `out` has `num_rows`."""


def _get_common_backend(x: Tensor, out: Tensor) -> Backend:
    """Return a backend for both tensors. The CPU kernels must support the dtype of `out` as well as that of `x`."""
    backend = get_backend(x)
    return get_backend(out) if backend is cpu else backend


@dataclass(frozen=True, eq=False)
class SparseOperator:
    """`out[r] = row_scales[r] * sum(weights[e] * x[matrix.indices[e]])` over the non-zeros `e` of row `r`."""

    matrix: CSR
    weights: Tensor | None = None
    row_scales: Tensor | None = None

    @property
    def num_rows(self) -> int:
        return self.matrix.num_rows

    @cached_property
    def transposed(self) -> LinearOperator:
        matrix, edge_ids = transpose_csr(self.matrix)
        weights = select_rows(self.weights, edge_ids)
        if self.row_scales is not None:
            edge_scales = self.row_scales.index_select(0, matrix.indices)
            weights = edge_scales if weights is None else weights * edge_scales
        return SparseOperator(matrix, weights)

    def multiply_into(self, x: Tensor, out: Tensor, *, accumulate: bool) -> None:
        backend = _get_common_backend(x, out)
        backend.gather_sum(self.matrix, x, out, weights=self.weights, row_scales=self.row_scales, accumulate=accumulate)


class _TallSparseOperator(SparseOperator):
    """Many rows and few columns. On the CPU its gradient is accumulated in cache, without transposing the matrix."""

    @property
    def transposed(self) -> LinearOperator:
        if self.matrix.indices.is_cpu:
            return _ScatterOperator(self)
        return super().transposed


@dataclass(frozen=True)
class _ScatterOperator:
    """The transpose of a sparse operator, applied by scattering along that operator's rows."""

    transposed: SparseOperator

    @property
    def num_rows(self) -> int:
        return self.transposed.matrix.num_columns

    def multiply_into(self, x: Tensor, out: Tensor, *, accumulate: bool) -> None:
        if not accumulate:
            out.zero_()
        original = self.transposed
        backend = _get_common_backend(x, out)
        backend.scatter_sum(original.matrix, x, out, weights=original.weights, row_scales=original.row_scales)


@dataclass(frozen=True, eq=False)
class SumOperator:
    """`first + second`, for two operators of the same shape."""

    first: LinearOperator
    second: LinearOperator

    @property
    def num_rows(self) -> int:
        return self.first.num_rows

    @property
    def transposed(self) -> "SumOperator":
        return SumOperator(self.first.transposed, self.second.transposed)

    def multiply_into(self, x: Tensor, out: Tensor, *, accumulate: bool) -> None:
        self.first.multiply_into(x, out, accumulate=accumulate)
        self.second.multiply_into(x, out, accumulate=True)


@dataclass(frozen=True)
class _IdentityOperator:
    """A rectangular identity matrix: it keeps the first rows of `x`, or pads `x` with rows of zeros."""

    num_rows: int
    num_columns: int

    @property
    def transposed(self) -> "_IdentityOperator":
        return _IdentityOperator(self.num_columns, self.num_rows)

    def multiply_into(self, x: Tensor, out: Tensor, *, accumulate: bool) -> None:
        if self.num_rows > self.num_columns:
            if not accumulate:
                out[self.num_columns :] = 0
            out = out[: self.num_columns]
        elif self.num_rows < self.num_columns:
            x = x[: self.num_rows]
        if accumulate:
            out.add_(x)
        else:
            out.copy_(x)


class _PackedBinaryOperator:
    """A fairly dense matrix of zeros and ones, or its transpose, packed into bits. CPU only."""

    def __init__(self, matrix: CSR, *, is_transposed: bool = False) -> None:
        self._matrix = matrix
        self._is_transposed = is_transposed
        self._packed = cpu.pack_binary_matrix(matrix, transposed=is_transposed)
        self.num_rows = matrix.num_columns if is_transposed else matrix.num_rows

    @cached_property
    def transposed(self) -> "_PackedBinaryOperator":
        return _PackedBinaryOperator(self._matrix, is_transposed=not self._is_transposed)

    def multiply_into(self, x: Tensor, out: Tensor, *, accumulate: bool) -> None:
        assert not accumulate
        cpu.multiply_binary(self._packed, x, out)


def build_root_operator(block: Block, row_scales: Tensor | None = None) -> LinearOperator:
    """Return the operator `[targets, sources]` that selects the source row of each target, times `row_scales`."""
    if block.roots is None and row_scales is None:
        return _IdentityOperator(block.num_targets, block.num_sources)
    indptr = torch.arange(block.num_targets + 1, device=block.device)
    return SparseOperator(CSR(indptr, block.get_root_rows(), block.num_sources), row_scales=row_scales)


def get_feature_operator(x: SparseRows, weight_table: Tensor, dtype: torch.dtype) -> LinearOperator:
    """Return `x` as an operator on `weight_table` `[features, channels]` with results of `dtype`, cached on `x`."""

    def build_operator() -> LinearOperator:
        num_rows, num_features = x.shape
        if x.values is None:
            runs_on_cpu = get_backend(weight_table.new_empty(0, dtype=dtype)) is cpu
            if runs_on_cpu and x.csr.nnz >= MIN_PACKED_DENSITY * num_rows * num_features:
                return _PackedBinaryOperator(x.csr)
        values = None if x.values is None else x.values.to(weight_table.dtype)
        if num_rows > max(MAX_TRANSPOSED_ROWS, num_features):
            return _TallSparseOperator(x.csr, values)
        return SparseOperator(x.csr, values)

    return x.get_cached((weight_table.dtype, dtype), build_operator)


def compose_with_features(operator: LinearOperator, x: SparseRows) -> LinearOperator:
    """Return the sparse product `operator @ x`, `[targets, features]`, for an aggregation or a root operator."""
    if isinstance(operator, SumOperator):
        return SumOperator(compose_with_features(operator.first, x), compose_with_features(operator.second, x))
    values = None if x.values is None else x.values.float()
    if isinstance(operator, SparseOperator):
        product = get_backend(x.csr.indices).multiply_sparse(operator.matrix, operator.weights, x.csr, values)
        return _TallSparseOperator(product.csr, product.values, operator.row_scales)
    assert isinstance(operator, _IdentityOperator)
    first_rows, value_slice = x.csr.slice_rows(0, operator.num_rows)
    return _TallSparseOperator(first_rows, select_rows(values, value_slice))


class _ApplyAndConcat(torch.autograd.Function):
    @staticmethod
    def forward(ctx: AutogradContext, operators: Sequence[LinearOperator], x: Tensor, dtype: torch.dtype) -> Tensor:
        ctx.operators = operators
        ctx.input_dtype = x.dtype
        channels = x.shape[1]
        x = buffers.ensure_contiguous_rows(x)
        out = buffers.allocate_tensor(operators[0].num_rows, len(operators) * channels, dtype=dtype, device=x.device)
        for index, operator in enumerate(operators):
            operator.multiply_into(x, out[:, index * channels : (index + 1) * channels], accumulate=False)
        return out

    @staticmethod
    def backward(ctx: AutogradContext, grad: Tensor) -> tuple[None, Tensor, None]:
        transposed = [operator.transposed for operator in ctx.operators]
        return None, apply_and_sum(transposed, grad, ctx.input_dtype), None


class _ApplyAndSum(torch.autograd.Function):
    @staticmethod
    def forward(ctx: AutogradContext, operators: Sequence[LinearOperator], x: Tensor, dtype: torch.dtype) -> Tensor:
        ctx.operators = operators
        ctx.input_dtype = x.dtype
        channels = x.shape[1] // len(operators)
        x = buffers.ensure_contiguous_rows(x)
        out = buffers.allocate_tensor(operators[0].num_rows, channels, dtype=dtype, device=x.device)
        for index, operator in enumerate(operators):
            operator.multiply_into(x[:, index * channels : (index + 1) * channels], out, accumulate=index > 0)
        return out

    @staticmethod
    def backward(ctx: AutogradContext, grad: Tensor) -> tuple[None, Tensor, None]:
        transposed = [operator.transposed for operator in ctx.operators]
        return None, apply_and_concat(transposed, grad, ctx.input_dtype), None


def apply_and_concat(operators: Sequence[LinearOperator], x: Tensor, dtype: torch.dtype) -> Tensor:
    """Return `[A x | B x | ...]`, `[rows, len(operators) * channels]`, from `x` `[columns, channels]`."""
    return apply_function(_ApplyAndConcat, operators, x, dtype)


def apply_and_sum(operators: Sequence[LinearOperator], x: Tensor, dtype: torch.dtype) -> Tensor:
    """Return `A y + B z + ...`, `[rows, channels]`, from `x = [y | z | ...]` `[columns, len(operators) * channels]`."""
    return apply_function(_ApplyAndSum, operators, x, dtype)
