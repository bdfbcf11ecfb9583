"""The order of edge weights among the edges of one source."""

from collections.abc import Iterable
from typing import NamedTuple

import torch
from torch import Tensor

from graphsage.tasks.link.edges import EdgeList

_PRIOR_COUNT = 5  # A mean over few edges is unreliable, so it is shrunk as if this many more edges had the value 0.


class WeakPositives(NamedTuple):
    """For each edge of a batch, an edge of the same source with a lower weight.

    Attributes:
        edges: The lower-weight edges. A row is arbitrary where `is_valid` is False.
        is_valid: Whether the source has an edge with a lower weight.
    """

    edges: EdgeList
    is_valid: Tensor


class WeightRankIndex:
    """Weighted edges, sorted by source and then by weight."""

    def __init__(self, edges: EdgeList) -> None:
        assert edges.weights is not None
        self._distinct_weights = edges.weights.unique()
        self._keys, order = self._encode_keys(edges).sort(stable=True)
        self._edges = edges[order]

    def _encode_keys(self, edges: EdgeList) -> Tensor:
        """Return int64 keys with the source in the high 32 bits and the rank of the weight in the low ones."""
        assert edges.weights is not None
        return edges.sources.long() << 32 | torch.searchsorted(self._distinct_weights, edges.weights)

    def _find_lower_weight_ranges(self, edges: EdgeList) -> tuple[Tensor, Tensor]:
        """Return, for each edge, the start and stop of its source's indexed edges that have a lower weight."""
        starts = torch.searchsorted(self._keys, edges.sources.long() << 32)
        stops = torch.searchsorted(self._keys, self._encode_keys(edges))
        return starts, stops

    def sample_weak_positives(self, edges: EdgeList) -> WeakPositives:
        """Draw uniformly, for each of `edges`, an indexed edge of the same source with a lower weight."""
        starts, stops = self._find_lower_weight_ranges(edges)
        indices = sample_from_ranges(starts, stops).clamp(max=len(self._keys) - 1)
        return WeakPositives(self._edges[indices], stops > starts)

    def compute_rank_percentiles(self) -> tuple[Tensor, Tensor]:
        """Return each edge's target, and the mid-rank of its weight among its source's edges, from -0.5 to 0.5."""
        source_starts, tie_starts = self._find_lower_weight_ranges(self._edges)
        tie_stops = torch.searchsorted(self._keys, self._keys, right=True)
        degrees = self._edges.sources.bincount()[self._edges.sources]
        mid_ranks = (tie_starts + tie_stops) / 2 - source_starts
        return self._edges.targets, (mid_ranks / degrees - 0.5).float()


def sample_from_ranges(starts: Tensor, stops: Tensor) -> Tensor:
    """Return a uniformly random index in each range. An empty range gives its start."""
    return starts + (torch.rand(len(starts), dtype=torch.float64) * (stops - starts)).long()


def compute_mean_ranks(chunks: Iterable[EdgeList], num_nodes: int) -> Tensor:
    """Return each node's mean rank percentile over its incoming edges. A chunk must hold all edges of its sources."""
    totals = torch.zeros(num_nodes)
    counts = torch.zeros(num_nodes)
    for edges in chunks:
        targets, percentiles = WeightRankIndex(edges).compute_rank_percentiles()
        totals.index_add_(0, targets, percentiles)
        counts += targets.bincount(minlength=num_nodes)
    return compute_shrunk_mean(totals, counts)


def compute_shrunk_mean(totals: Tensor, counts: Tensor) -> Tensor:
    """Return `totals / counts`, shrunk toward 0 where `counts` is small."""
    return totals / (counts + _PRIOR_COUNT)
