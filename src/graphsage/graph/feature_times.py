"""Node features that become known at a time of their own, as the encoding of a date does."""

from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn import functional

from graphsage.graph.features import Features, SparseRows


@dataclass(frozen=True, eq=False)
class FeatureTimes:
    """The time from which each node feature is an input.

    Attributes:
        times: `[num_nodes, num_dates]` float64, with -inf for a blank.
        date_indices: `[num_features]`, each feature's column in `times`, or `num_dates` if it is always known.
    """

    times: Tensor
    date_indices: Tensor

    def mask_features(self, x: Features, nodes: Tensor | None, cutoffs: Tensor) -> Features:
        """Return `x` with zeros, which encode a blank, for the features whose time is not before their row's cutoff.

        Args:
            x: `[rows, num_features]`, the features of `nodes`.
            nodes: `[rows]` node indices, or None for all nodes.
            cutoffs: `[rows]` float64.
        """
        times = self.times if nodes is None else self.times[nodes.to(self.times.device)]
        is_unknown = times >= cutoffs.to(times.device)[:, None]
        if not is_unknown.any():
            return x
        is_unknown = functional.pad(is_unknown, (0, 1)).to(x.device)
        date_indices = self.date_indices.to(x.device)
        if isinstance(x, SparseRows):
            mask = is_unknown[x.csr.expand_row_indices(), date_indices[x.csr.indices]]
            return SparseRows(x.csr, x.get_values().masked_fill(mask, 0))
        return torch.masked_fill(x, is_unknown[:, date_indices], 0)
