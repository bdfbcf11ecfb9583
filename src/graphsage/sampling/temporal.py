"""The edges that a node can see at a cutoff time."""

import math
import operator
from dataclasses import dataclass

import torch
from torch import Tensor

from graphsage.errors import InputError
from graphsage.graph import Block
from graphsage.kernels import CSR, get_backend


@dataclass(frozen=True)
class TemporalWindow:
    """Selects the edges strictly before a cutoff: those at most `window` old, and of them the `recent` newest."""

    window: float | None = None
    recent: int | None = None

    def __post_init__(self) -> None:
        is_window_valid = self.window is None or self.window > 0
        is_recent_valid = self.recent is None or operator.index(self.recent) > 0
        if not (is_window_valid and is_recent_valid):
            raise InputError(f"window and recent must be above 0, not {self.window} and {self.recent}.")

    def adapt_to_block(self, block: Block) -> "TemporalWindow":
        """Return the selection that applies to `block`, which has no `window` if the block is static."""
        return TemporalWindow(None, self.recent) if block.is_static else self

    def get_start_times(self, cutoffs: Tensor) -> Tensor:
        """Return the earliest visible time for each cutoff."""
        return torch.full_like(cutoffs, -math.inf) if self.window is None else cutoffs - self.window

    def find_edge_span(self, csr: CSR, times: Tensor, rows: Tensor, cutoffs: Tensor) -> tuple[Tensor, Tensor]:
        """Return the start and stop edge id of each row's window, ignoring `recent`. Rows must be sorted by time."""
        backend = get_backend(rows)
        stops = backend.search_rows(csr, times, rows, cutoffs)
        if self.window is None:
            return csr.indptr.index_select(0, rows), stops
        starts = backend.search_rows(csr, times, rows, self.get_start_times(cutoffs))
        if not len(times):
            return starts, stops
        # Edges without a time have the time -inf. No window hides them, unless their row has timed edges too.
        is_static = times[(stops - 1).clamp(min=0)] == -math.inf
        return csr.indptr.index_select(0, rows).where(is_static, starts), stops

    def sample(self, block: Block, rows: Tensor, cutoffs: Tensor, fanout: int = -1, key: int = 0) -> Block:
        """Like `Block.sample`, from the edges that each row sees at its cutoff. The result has `window_counts`."""
        assert block.times is not None
        starts, stops = self.adapt_to_block(block).find_edge_span(block.csr, block.times, rows, cutoffs)
        window_counts = stops - starts
        if block.full_degrees is not None:  # The block is itself a sample, and the edges it omits count too.
            window_counts += block.full_degrees[rows] - block.csr.degrees[rows]
        if self.recent is not None:
            starts = starts.maximum(stops - self.recent)
        return block.sample(rows, fanout, key, span=(starts, stops)).with_window_counts(window_counts)
