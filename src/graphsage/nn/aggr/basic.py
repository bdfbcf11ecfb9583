"""The aggregators that the fused kernels compute. In the formulas, `m` is a neighbor's row times its edge weight."""

from typing import ClassVar

import torch
from torch import Tensor, nn

from graphsage.errors import InputError
from graphsage.graph import Block
from graphsage.kernels.backend import Activation, get_accumulation_dtype
from graphsage.nn.aggr.base import Aggregation
from graphsage.nn.aggr.reduce import cast_edge_weights, has_messages, reduce_neighbors
from graphsage.nn.chunking import project_and_activate
from graphsage.nn.linear_operator import (
    LinearOperator,
    SparseOperator,
    SumOperator,
    apply_and_concat,
    build_root_operator,
)


class FusedAggregation(Aggregation):
    """An aggregator that is one reduction of the fused kernel, applied to the transformed sources.

    Attributes:
        reduction: The name of the reduction.
        divisor: What "sum" divides by.
    """

    reduction: ClassVar[str]
    divisor: float = 1.0

    def __init__(self) -> None:
        super().__init__()
        self.edge_reductions = (self.reduction,)

    @property
    def temperature(self) -> Tensor | None:
        """The factor `t` of "softmax", and None for other reductions."""
        return None

    def forward(self, x: Tensor, block: Block) -> Tensor:
        return reduce_neighbors(x, block, [self.reduction], temperature=self.temperature, sum_divisor=self.divisor)


class MeanAggregation(FusedAggregation):
    """`out_v = sum(m) / degree(v)`, over the messages `m = w_uv x_u`.

    It takes no arguments, and maps `[sources, channels, *grid]` to `[targets, channels, *grid]`.
    """

    reduction = "mean"
    is_linear = True

    def get_operators(self, block: Block, dtype: torch.dtype) -> list[LinearOperator]:
        def build_operator() -> LinearOperator:
            inverse_degrees = block.csr.degrees.clamp(min=1).to(dtype).reciprocal_()
            return SparseOperator(block.csr, cast_edge_weights(block, dtype), inverse_degrees)

        return [block.get_cached(("mean", dtype), build_operator)]


class SumAggregation(FusedAggregation):
    """`out_v = sum(m) / divisor`, over the messages `m = w_uv x_u`. A sampled sum is multiplied by degree / draws.

    It maps `[sources, channels, *grid]` to `[targets, channels, *grid]`.

    Args:
        divisor: A constant, such as a typical degree, that keeps the output at the scale of the input.
    """

    reduction = "sum"
    is_linear = True

    def __init__(self, divisor: float = 1.0) -> None:
        super().__init__()
        self.divisor = divisor

    def get_operators(self, block: Block, dtype: torch.dtype) -> list[LinearOperator]:
        def build_operator() -> LinearOperator:
            row_scales = block.compute_sampling_scales(dtype)
            if self.divisor != 1:
                if row_scales is None:
                    row_scales = torch.ones_like(block.csr.degrees, dtype=dtype)
                row_scales = row_scales / self.divisor
            return SparseOperator(block.csr, cast_edge_weights(block, dtype), row_scales)

        return [block.get_cached(("sum", self.divisor, dtype), build_operator)]


class MaxAggregation(FusedAggregation):
    """`out_v = max(m)` in each channel, over the messages `m = w_uv x_u`.

    It takes no arguments, and maps `[sources, channels, *grid]` to `[targets, channels, *grid]`.
    """

    reduction = "max"


class MinAggregation(FusedAggregation):
    """`out_v = min(m)` in each channel, over the messages `m = w_uv x_u`.

    It takes no arguments, and maps `[sources, channels, *grid]` to `[targets, channels, *grid]`.
    """

    reduction = "min"


class VarAggregation(FusedAggregation):
    """`out_v = mean((m - mean(m)) ** 2)`, over the messages `m = w_uv x_u`. A sampled variance is made unbiased.

    It takes no arguments, and maps `[sources, channels, *grid]` to `[targets, channels, *grid]`.
    """

    reduction = "var"


class StdAggregation(FusedAggregation):
    """`out_v = sqrt(mean((m - mean(m)) ** 2))`, over the messages `m = w_uv x_u`. Unlike PyG's, it has no lower bound.

    It takes no arguments, and maps `[sources, channels, *grid]` to `[targets, channels, *grid]`.
    """

    reduction = "std"


class SoftmaxAggregation(FusedAggregation):
    """`out_v = sum(softmax(t * m) * m)` in each channel, over the messages `m = w_uv x_u`.

    It maps `[sources, channels, *grid]` to `[targets, channels, *grid]`. Edge features are reduced by the mean.

    Args:
        t: The inverse temperature, or its initial value.
        learn: Whether `t` is a parameter.
        channels: With `learn`, the number of values in `t`: 1, or one for each channel.
    """

    reduction = "softmax"

    def __init__(self, t: float = 1.0, learn: bool = False, channels: int = 1) -> None:
        super().__init__()
        if channels != 1 and not learn:
            raise InputError(f"A temperature for each channel, `channels={channels}`, needs `learn=True`.")
        self.edge_reductions = ("mean",)
        self.initial_t = t
        if learn:
            self.t = nn.Parameter(torch.full((channels,), float(t)))
        else:
            self.register_buffer("t", torch.tensor([float(t)]), persistent=False)

    @property
    def temperature(self) -> Tensor:
        return self.t

    def reset_parameters(self) -> None:
        nn.init.constant_(self.t, self.initial_t)


class LearnedSoftmaxAggregation(SoftmaxAggregation):
    """`SoftmaxAggregation` in which `learn` defaults to True."""

    def __init__(self, t: float = 1.0, learn: bool = True, channels: int = 1) -> None:
        super().__init__(t, learn, channels)


class GCNAggregation(Aggregation):
    """`out_v = (x_v + sum(m)) / (degree(v) + 1)`, over the messages `m = w_uv x_u`: the mean that includes `v` itself.

    It takes no arguments, and maps `[sources, channels, *grid]` to `[targets, channels, *grid]`. A target without
    messages keeps its own row. A sampled sum is multiplied by degree / draws.
    """

    is_linear = True

    def _compute_row_scales(self, block: Block, dtype: torch.dtype) -> Tensor:
        degrees = torch.where(has_messages(block), block.true_degrees, 0)
        return (degrees + 1).to(dtype).reciprocal_()

    def get_operators(self, block: Block, dtype: torch.dtype) -> list[LinearOperator]:
        def build_operator() -> LinearOperator:
            row_scales = self._compute_row_scales(block, dtype)
            sampling_scales = block.compute_sampling_scales(dtype)
            neighbor_scales = row_scales if sampling_scales is None else row_scales * sampling_scales
            neighbor_operator = SparseOperator(block.csr, cast_edge_weights(block, dtype), neighbor_scales)
            return SumOperator(neighbor_operator, build_root_operator(block, row_scales))

        return [block.get_cached(("gcn", dtype), build_operator)]

    def forward(self, x: Tensor, block: Block) -> Tensor:
        neighbor_sums = reduce_neighbors(x.flatten(1), block, ["sum"])
        root_rows = apply_and_concat([build_root_operator(block)], x.flatten(1), x.dtype)
        row_scales = self._compute_row_scales(block, get_accumulation_dtype(x.dtype))
        out = (neighbor_sums + root_rows) * row_scales[:, None]
        return out.to(x.dtype).view(block.num_targets, *x.shape[1:])


class PoolAggregation(FusedAggregation):
    """The pooling aggregators of the GraphSAGE paper: a linear layer and ReLU on each source, then a reduction."""

    needs_in_channels = True
    has_source_transform = True

    def __init__(self, in_channels: int) -> None:
        super().__init__()
        self.lin = nn.Linear(in_channels, in_channels)

    def transform_sources(self, x: Tensor) -> Tensor:
        return project_and_activate(x, self.lin, Activation())


class MaxPoolAggregation(PoolAggregation):
    """`out_v = max(w_uv relu(P x_u + p))` in each channel, with a learned matrix `P` and bias `p`.

    It maps `[sources, in_channels, *grid]` to `[targets, in_channels, *grid]`.

    Args:
        in_channels: The number of channels of a source.
    """

    reduction = "max"


class MeanPoolAggregation(PoolAggregation):
    """`out_v = sum(w_uv relu(P x_u + p)) / degree(v)`, with a learned matrix `P` and bias `p`.

    It maps `[sources, in_channels, *grid]` to `[targets, in_channels, *grid]`.

    Args:
        in_channels: The number of channels of a source.
    """

    reduction = "mean"
