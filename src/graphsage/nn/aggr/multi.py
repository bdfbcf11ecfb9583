"""The concatenation of several aggregators."""

from collections.abc import Callable, Sequence
from typing import cast

import torch
from torch import Tensor, nn

from graphsage.graph import Block
from graphsage.nn.aggr.base import Aggregation
from graphsage.nn.aggr.basic import FusedAggregation
from graphsage.nn.aggr.reduce import reduce_neighbors
from graphsage.nn.linear_operator import LinearOperator


class MultiAggregation(Aggregation):
    """`out_v = [AGG_1(v) | AGG_2(v) | ...]`. Distinct fused reductions share one pass over the neighbors.

    It maps `[sources, channels, *grid]` to `[targets, the sum of the members' output channels, *grid]`.

    Args:
        aggrs: The aggregators, in the order of their output channels.
    """

    def __init__(self, aggrs: Sequence[Aggregation]) -> None:
        super().__init__()
        self.aggrs = nn.ModuleList(aggrs)
        self.is_linear = all(member.is_linear for member in aggrs)
        self.has_source_transform = any(member.has_source_transform for member in aggrs)
        edge_reductions = [reduction for member in aggrs for reduction in member.edge_reductions]
        self.edge_reductions = tuple(dict.fromkeys(edge_reductions))

    @property
    def members(self) -> list[Aggregation]:
        """The aggregators, in order."""
        return cast(list[Aggregation], list(self.aggrs))

    def get_out_channels(self, in_channels: int) -> int:
        return sum(member.get_out_channels(in_channels) for member in self.members)

    def get_operators(self, block: Block, dtype: torch.dtype) -> list[LinearOperator]:
        return [operator for member in self.members for operator in member.get_operators(block, dtype)]

    def forward(self, x: Tensor, block: Block) -> Tensor:
        return self.bind_sources(x)(block)

    def bind_sources(self, x: Tensor) -> Callable[[Block], Tensor]:
        members = self.members
        bound_members = [member.bind_sources(x) for member in members]
        # One member for each reduction of the untransformed sources. A repeated reduction needs a pass of its own.
        fused = {
            member.reduction: member
            for member in members
            if isinstance(member, FusedAggregation) and not member.has_source_transform
        }
        if not fused:
            # This function must not refer to `x`, which can be released if every member has transformed it.
            return lambda block: torch.cat([aggregate(block) for aggregate in bound_members], dim=1)

        def aggregate_block(block: Block) -> Tensor:
            fused_output = _reduce_together(x, block, fused)
            if list(fused.values()) == members:
                return fused_output
            fused_outputs: dict[Aggregation, Tensor] = dict(
                zip(fused.values(), fused_output.split(x.shape[1], dim=1), strict=True)
            )
            outputs = [
                fused_outputs[member] if member in fused_outputs else aggregate(block)
                for member, aggregate in zip(members, bound_members, strict=True)
            ]
            return torch.cat(outputs, dim=1)

        return aggregate_block


def _reduce_together(x: Tensor, block: Block, members_by_reduction: dict[str, FusedAggregation]) -> Tensor:
    softmax_member = members_by_reduction.get("softmax")
    sum_member = members_by_reduction.get("sum")
    return reduce_neighbors(
        x,
        block,
        list(members_by_reduction),
        temperature=None if softmax_member is None else softmax_member.temperature,
        sum_divisor=1.0 if sum_member is None else sum_member.divisor,
    )
