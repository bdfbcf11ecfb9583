"""Which pairs are true edges, and therefore must not be used as negatives."""

from dataclasses import dataclass

import torch
from torch import Tensor

from graphsage.kernels import CSR, select_rows
from graphsage.tasks.link.edges import EdgeList


@dataclass(frozen=True)
class StaticPositives:
    """Edges without time: a pair in `edge_set` is never a negative, and is not recommended again."""

    edge_set: CSR

    @property
    def excluded_edges(self) -> CSR:
        """The pairs to leave out of top-k lists."""
        return self.edge_set

    def get_batch_positives(self, batch: EdgeList, num_nodes: int) -> CSR:
        """Return the pairs to mask among the negatives of `batch`."""
        return self.edge_set


@dataclass(frozen=True)
class TemporalPositives:
    """Events: any pair may recur, so an earlier or later neighbor is a negative like any other node."""

    @property
    def excluded_edges(self) -> None:
        """Top-k lists leave out no pair."""
        return None

    def get_batch_positives(self, batch: EdgeList, num_nodes: int) -> CSR:
        """Return the pairs to mask among the negatives of `batch`: only its own events."""
        return batch.to_edge_set(num_nodes)


Positives = StaticPositives | TemporalPositives


def list_excluded_pairs(nodes: Tensor, edge_set: CSR | None) -> tuple[Tensor, Tensor]:
    """Return (index into `nodes`, excluded node) for each node itself and for its neighbors in `edge_set`."""
    rows = torch.arange(len(nodes))
    if edge_set is None:
        return rows, nodes
    neighbors = select_rows(edge_set, nodes)
    return torch.cat([rows, neighbors.expand_row_indices()]), torch.cat([nodes, neighbors.indices])
