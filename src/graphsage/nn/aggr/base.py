"""The contract of an aggregator."""

from collections.abc import Callable
from functools import partial
from typing import ClassVar

import torch
from torch import Tensor, nn

from graphsage.graph import Block
from graphsage.nn.compat import reset_submodules
from graphsage.nn.linear_operator import LinearOperator


class Aggregation(nn.Module):
    """The base class of aggregators: `out_v = AGG{m_uv for each neighbor u of v}`, with messages `m_uv = w_uv x_u`.

    An aggregator maps sources `[sources, channels, *grid]` and a block of edges to `[targets, out_channels, *grid]`.
    A target without neighbors, or whose edge weights `w` are all 0, aggregates to 0.

    A subclass needs only `forward`. To make it available by name, add it to `graphsage.nn.resolver.AGGREGATORS`.

    Attributes:
        needs_in_channels: Whether the constructor takes `in_channels`, which the layer then supplies.
        is_linear: Whether `get_operators` is implemented. The layer then chooses the cheaper order of aggregation
            and multiplication, and sparse features stay sparse.
        has_source_transform: Whether `transform_sources` is overridden.
        edge_reductions: The reductions that the layer applies to edge features.
    """

    needs_in_channels: ClassVar[bool] = False
    is_linear: bool = False
    has_source_transform: bool = False
    edge_reductions: tuple[str, ...] = ("mean",)

    def forward(self, x: Tensor, block: Block) -> Tensor:
        """Aggregate the messages of each target.

        Args:
            x: `[sources, channels, *grid]`, the result of `transform_sources`.
            block: The edges. Edge `e` leads from source `block.csr.indices[e]` to target
                `block.csr.expand_row_indices()[e]`, and has weight `block.weights[e]` unless that is None.

        Returns:
            `[block.num_targets, get_out_channels(channels), *grid]`.
        """
        raise NotImplementedError

    def transform_sources(self, x: Tensor) -> Tensor:
        """Apply a row-wise transform to the sources. Exact inference calls it once for all chunks of targets."""
        return x

    def bind_sources(self, x: Tensor) -> Callable[[Block], Tensor]:
        """Transform the sources `x` once, and return a function that aggregates them over any block."""
        return partial(self, self.transform_sources(x))

    def get_operators(self, block: Block, dtype: torch.dtype) -> list[LinearOperator]:
        """Return the operators `[targets, sources]` of a linear aggregator, whose output is `[A x | B x | ...]`."""
        raise NotImplementedError

    def get_out_channels(self, in_channels: int) -> int:
        """Return the number of output channels for messages of `in_channels`."""
        return in_channels

    def reset_parameters(self) -> None:
        """Initialize all learnable parameters again."""
        reset_submodules(self)
