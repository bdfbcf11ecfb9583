"""The edges of one edge type, and one hop of sampling from them under PyG's rules."""

import math
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional

from graphsage.errors import InputError
from graphsage.graph import Block
from graphsage.graph.block import select_rows
from graphsage.kernels import CSR, cpu
from graphsage.kernels.results import SampledRows

_KEY_BOUND = 2**62


class SamplingOptions(NamedTuple):
    """How the neighbors of a node are drawn.

    Attributes:
        with_replacement: Draw exactly the fan-out from every node that has neighbors.
        prefers_recent: Draw from the newest edges only, as many as the fan-out.
    """

    with_replacement: bool = False
    prefers_recent: bool = False


@dataclass(frozen=True, eq=False)
class SamplingRelation:
    """The edges from one node type to another, on the CPU.

    Attributes:
        source_type: The index of the sources' node type.
        target_type: The index of the targets' node type.
        csr: The `[num_targets, num_sources]` adjacency.
        times: `[num_edges]` int64 or float64, ascending within each row. None: the edges are always visible.
        weights: `[num_edges]` positive float32 sampling weights. None: uniform.
        input_edge_ids: `[num_edges]`, each edge's position before sorting by time. None: it is unchanged.
    """

    source_type: int
    target_type: int
    csr: CSR
    times: Tensor | None = None
    weights: Tensor | None = None
    input_edge_ids: Tensor | None = None

    def with_weights(self, weights: Tensor) -> "SamplingRelation":
        """Return the relation with a weight for each edge. As in pyg-lib, edges of weight 0 are drawn last."""
        if not (weights.isfinite() & (weights >= 0)).all():
            raise InputError("`weight_attr` must hold finite, non-negative weights.")
        return replace(self, weights=weights.float().clamp(min=torch.finfo(torch.float32).tiny))

    def with_times(self, times: Tensor) -> "SamplingRelation":
        """Return the relation with a time for each edge, and each row sorted by time."""
        if times.isnan().any():
            raise InputError("`time_attr` must not be NaN.")
        # Integer times stay integers, because float64 cannot hold nanoseconds since 1970.
        times = times.double() if times.is_floating_point() else times.long()
        block = Block(self.csr, self.weights, edge_features=torch.arange(self.csr.nnz), times=times).sort_by_time()
        return replace(
            self, csr=block.csr, times=block.times, weights=block.weights, input_edge_ids=block.edge_features
        )

    def sample(self, rows: Tensor, fanout: int, options: SamplingOptions, cutoffs: Tensor | None = None) -> SampledRows:
        """Draw neighbors, independently for each element of `rows`, with PyTorch's global generator.

        Args:
            rows: `[count]` int32 targets, which may repeat.
            fanout: The number of neighbors of each, or a negative number for all.
            options: How they are drawn.
            cutoffs: `[count]`, the latest visible time for each of `rows`, inclusive. Required with `times`.

        Returns:
            A row of sources for each of `rows`, and each edge's position in the relation as it was given.
        """
        starts = self.csr.indptr.index_select(0, rows)
        if self.times is None:
            stops = self.csr.indptr[1:].index_select(0, rows)
        else:
            assert cutoffs is not None
            stops = cpu.search_rows(self.csr, self.times, rows, _compute_exclusive_bounds(cutoffs, self.times.dtype))
            if options.prefers_recent and fanout >= 0:
                starts = starts.maximum(stops - fanout)

        if options.with_replacement and fanout >= 0:
            matrix, edge_ids = self._sample_with_replacement(starts, stops, fanout)
        else:
            # With `edge_ranges`, the rows only select the random numbers, which must differ for a repeated node.
            matrix, edge_ids = cpu.sample_neighbors(
                self.csr,
                torch.arange(len(rows), dtype=torch.int32),
                max(fanout, -1),
                int(torch.randint(_KEY_BOUND, ())),
                weights=None if fanout < 0 else self.weights,
                edge_ranges=(starts, stops),
            )
        input_edge_ids = select_rows(self.input_edge_ids, edge_ids)
        return SampledRows(matrix, edge_ids if input_edge_ids is None else input_edge_ids)

    def _sample_with_replacement(self, starts: Tensor, stops: Tensor, fanout: int) -> SampledRows:
        has_edges = stops > starts
        starts = starts[has_edges, None]
        stops = stops[has_edges, None]
        fractions = torch.rand(len(starts), fanout, dtype=torch.float64)
        if self.weights is None:
            edge_ids = starts + (fractions * (stops - starts)).long()
        else:
            cumulative = self._cumulative_weights
            thresholds = torch.lerp(cumulative[starts], cumulative[stops], fractions)
            edge_ids = torch.searchsorted(cumulative, thresholds, right=True) - 1
        edge_ids = edge_ids.clamp(starts, stops - 1).flatten()
        indptr = functional.pad(has_edges.cumsum(0) * fanout, (1, 0))
        return SampledRows(CSR(indptr, self.csr.indices.index_select(0, edge_ids), self.csr.num_columns), edge_ids)

    @cached_property
    def _cumulative_weights(self) -> Tensor:
        """`[num_edges + 1]` float64 prefix sums. Each row is scaled to average 1, so that none is lost to rounding."""
        weights = Block(self.csr, self.weights).with_unit_weights().weights
        assert weights is not None
        return functional.pad(weights.double().cumsum(0), (1, 0))


def _compute_exclusive_bounds(cutoffs: Tensor, dtype: torch.dtype) -> Tensor:
    """Return the lowest value of `dtype`, int64 or float64, that is greater than each cutoff."""
    if dtype.is_floating_point:
        return cutoffs.double().nextafter(torch.tensor(math.inf, dtype=dtype))
    limits = torch.iinfo(dtype)
    if cutoffs.is_floating_point():
        cutoffs = cutoffs.double().floor().clamp(limits.min, math.nextafter(limits.max, 0))
    return cutoffs.long().clamp(max=limits.max - 1) + 1
