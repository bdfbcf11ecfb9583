"""Time-sorted lists of events that lie anywhere in shared arrays, so that one list can grow without moving others."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import torch

from graphsage.features.aggregates.history import EventArrays
from graphsage.graph import Block
from graphsage.kernels import CSR, cpu
from graphsage.sampling.temporal import TemporalWindow


def to_csr_rows(keys: np.ndarray) -> np.ndarray:
    """Return the int32 row of each key in `EventLists.block`."""
    return (2 * keys).astype(np.int32, copy=False)


def expand_ranges(starts: np.ndarray, counts: np.ndarray) -> np.ndarray:
    """Return the concatenation of `range(start, start + count)` for each start and count."""
    stops = counts.cumsum()
    indices: np.ndarray = (starts - stops + counts).repeat(counts)
    indices += np.arange(len(indices))
    return indices


@dataclass(frozen=True, eq=False)
class EventLists:
    """An `EventHistory` whose keys are the rows of `bounds`.

    Attributes:
        bounds: `[keys, 2]` int64, the start and the stop of each list in the other arrays.
        times: The time of each event.
        neighbor_rows: `to_csr_rows` of each event's neighbor.
        prefix_sums: `[slots, terms]`, the sums before each event, and at a list's stop those of the whole list.
        is_static: As in `Block`.
    """

    bounds: np.ndarray
    times: np.ndarray
    neighbor_rows: np.ndarray
    prefix_sums: np.ndarray
    is_static: bool

    @cached_property
    def block(self) -> Block:
        """A view for the kernels, with `bounds` as its row offsets. Only the even rows are lists."""
        csr = CSR(torch.from_numpy(self.bounds.ravel()), torch.from_numpy(self.neighbor_rows), self.bounds.size)
        return Block(csr, times=torch.from_numpy(self.times), is_static=self.is_static)

    def find_slots(self, keys: np.ndarray, times: np.ndarray) -> np.ndarray:
        """Return for each key the index of its first event at or after its time, or else its list's stop."""
        assert self.block.times is not None
        rows = torch.from_numpy(to_csr_rows(keys))
        return cpu.search_rows(self.block.csr, self.block.times, rows, torch.from_numpy(times)).numpy()

    def find_window_slots(
        self, window: TemporalWindow, keys: np.ndarray, cutoffs: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return the start and the stop of the events of each key within `window` before its cutoff."""
        assert self.block.times is not None
        rows = torch.from_numpy(to_csr_rows(keys))
        starts, stops = window.find_edge_span(self.block.csr, self.block.times, rows, torch.from_numpy(cutoffs))
        return starts.numpy(), stops.numpy()

    def find_pair_slots(self, key: int, neighbor: int) -> np.ndarray:
        """Return the indices of the events of `key` with `neighbor`."""
        start, stop = self.bounds[key].tolist()
        slots: np.ndarray = start + (self.neighbor_rows[start:stop] == 2 * neighbor).nonzero()[0]
        return slots

    def select_pairs(self, keys: np.ndarray, neighbors: np.ndarray) -> "EventLists":
        """Return a copy with one list for each pair of `keys` and `neighbors`."""
        slot_arrays = list(map(self.find_pair_slots, keys.tolist(), neighbors.tolist()))
        offsets = np.cumsum([0, *map(len, slot_arrays)])
        slots = np.concatenate([*slot_arrays, [0]])  # The last one keeps the arrays from being empty.
        terms = self.prefix_sums.take(slots + 1, axis=0, mode="clip") - self.prefix_sums[slots]
        bounds = np.stack([offsets[:-1], offsets[1:]], axis=1)
        return EventLists(bounds, self.times[slots], self.neighbor_rows[slots], terms.cumsum(0) - terms, self.is_static)

    def get_arrays(self, keys: np.ndarray, *, with_sums: bool) -> EventArrays:
        return EventArrays(self.bounds[keys, 0], self.bounds[keys, 1], self.times, self.prefix_sums)

    def count_before(self, keys: np.ndarray, times: np.ndarray) -> np.ndarray:
        slots = self.find_slots(keys.repeat(times.shape[1]), times.ravel())
        counts: np.ndarray = slots.reshape(times.shape) - self.bounds[keys, :1]
        return counts

    def get_times(self, keys: np.ndarray, positions: np.ndarray) -> np.ndarray:
        return self._take_events(self.times, keys, positions)

    def get_neighbors(self, keys: np.ndarray, positions: np.ndarray) -> np.ndarray:
        return self._take_events(self.neighbor_rows, keys, positions) // 2

    def get_prefix_sums(self, keys: np.ndarray, positions: np.ndarray) -> np.ndarray:
        return self._take_events(self.prefix_sums, keys, positions)

    def _take_events(self, values: np.ndarray, keys: np.ndarray, positions: np.ndarray) -> np.ndarray:
        return values.take(self.bounds[keys, :1] + positions, axis=0, mode="clip")
