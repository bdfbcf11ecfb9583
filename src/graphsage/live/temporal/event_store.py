"""The events of one block of a live graph, in the order of a full recompute, with their prefix sums.

A change rewrites a node's list from the changed time on. It therefore costs O(1) for a new event, and for a late one
as much as that node has newer events.
"""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from graphsage.graph.edge_set import mark_run_starts
from graphsage.live.arrays import GrowableArray
from graphsage.live.node_index import NodeIndex
from graphsage.live.temporal.event_lists import EventLists, expand_ranges, to_csr_rows
from graphsage.live.undo_log import UndoLog

# A list that is full moves to the end of the arrays, with room for a quarter more events and this many.
_MIN_SPARE_SLOTS = 3  # One of them holds the sums of the whole list.
_SPARE_DIVISOR = 4
_SUMMED_CHUNK_EVENTS = 1 << 14

# Maps the features and the neighbors of some events to the int64 terms of their prefix sums.
TermEncoder = Callable[[np.ndarray, np.ndarray], np.ndarray]


class Events(NamedTuple):
    """Parallel arrays with one row for each event.

    Attributes:
        nodes: The node whose list holds the event.
        neighbors: The other endpoint.
        times: float64.
        numbers: The number of the event's edge in the `ChangeLog`.
        features: `[events, width]` float32.
    """

    nodes: np.ndarray
    neighbors: np.ndarray
    times: np.ndarray
    numbers: np.ndarray
    features: np.ndarray

    def take(self, rows: np.ndarray | slice) -> "Events":
        return Events(*(values[rows] for values in self))

    def swap_endpoints(self) -> "Events":
        return self._replace(nodes=self.neighbors, neighbors=self.nodes)


def concatenate_events(chunks: Sequence[Events]) -> Events:
    return chunks[0] if len(chunks) == 1 else Events(*map(np.concatenate, zip(*chunks, strict=True)))


class Suffixes(NamedTuple):
    """Ascending distinct `nodes`, and for each the time from which its events are read or changed."""

    nodes: np.ndarray
    times: np.ndarray

    @classmethod
    def from_events(cls, nodes: np.ndarray, times: np.ndarray) -> "Suffixes":
        """Return the shortest suffixes that include each of `times` in the list of its node."""
        order = nodes.argsort()
        starts = mark_run_starts(nodes[order]).nonzero()[0]
        return cls(nodes[order[starts]], np.minimum.reduceat(times[order], starts))

    @classmethod
    def from_nodes(cls, nodes: np.ndarray) -> "Suffixes":
        """Return the whole lists of the ascending distinct `nodes`."""
        return cls(nodes, np.full(len(nodes), -np.inf))


class EventStore:
    """A list of events for each node of `node_index`, sorted by time, by the neighbor's id, and by the features.

    Args:
        undo_log: Receives every change.
        node_index: The nodes. After it has grown, call `pad_to_nodes`.
        width: The number of features of an event.
        encode_terms: Gives the terms of the prefix sums. None keeps no sums.
        is_static: As in `Block`.
        is_distinct: Whether events with the same node, neighbor and time are stored only once.
    """

    def __init__(
        self,
        undo_log: UndoLog,
        node_index: NodeIndex,
        *,
        width: int,
        encode_terms: TermEncoder | None = None,
        is_static: bool = False,
        is_distinct: bool = False,
    ) -> None:
        self._node_index = node_index
        self._encode_terms = encode_terms
        self._is_static = is_static
        self._is_distinct = is_distinct
        self._bounds = GrowableArray(undo_log, np.zeros((len(node_index), 2), np.int64))
        self._capacities = GrowableArray(undo_log, np.zeros(len(node_index), np.int64))

        # Slot 0 belongs to no list. A list without slots points at it.
        features = np.zeros((1, width), np.float32)
        term_count = 0 if encode_terms is None else encode_terms(features[:0], np.empty(0, np.int32)).shape[1]
        self._neighbor_rows = GrowableArray(undo_log, np.zeros(1, np.int32))
        self._times = GrowableArray(undo_log, np.zeros(1))
        self._numbers = GrowableArray(undo_log, np.zeros(1, np.int64))
        self._features = GrowableArray(undo_log, features)
        self._prefix_sums = GrowableArray(undo_log, np.zeros((1, term_count), np.int64))

    def get_lists(self) -> EventLists:
        """Return a view that is valid until the next change."""
        arrays = (self._bounds, self._times, self._neighbor_rows, self._prefix_sums)
        bounds, times, neighbor_rows, prefix_sums = (array.values for array in arrays)
        return EventLists(bounds, times, neighbor_rows, prefix_sums, self._is_static)

    def pad_to_nodes(self) -> None:
        """Add an empty list for each new node."""
        self._bounds.pad_to_length(len(self._node_index))
        self._capacities.pad_to_length(len(self._node_index))

    def count_events(self, node: int) -> int:
        start, stop = self._bounds.values[node].tolist()
        return int(stop - start)

    def read_ranges(self, nodes: np.ndarray, starts: np.ndarray, stops: np.ndarray) -> Events:
        """Return the events in a range of slots of each of `nodes`."""
        slots = expand_ranges(starts, stops - starts)
        return Events(
            nodes=nodes.repeat(stops - starts),
            neighbors=self._neighbor_rows.values.take(slots) // 2,
            times=self._times.values.take(slots),
            numbers=self._numbers.values.take(slots),
            features=self._features.values.take(slots, axis=0),
        )

    def read_suffixes(self, suffixes: Suffixes) -> Events:
        return self._read_from(suffixes.nodes, self.get_lists().find_slots(*suffixes))

    def find_pair_numbers(self, node: int, neighbor: int) -> np.ndarray:
        """Return the edge numbers of the events of `node` with `neighbor`."""
        return self._numbers.values.take(self.get_lists().find_pair_slots(node, neighbor))

    def add_events(self, events: Events) -> None:
        if len(events.nodes):
            suffixes = Suffixes.from_events(events.nodes, events.times)
            self._rewrite_suffixes(suffixes, lambda stored: self._sort_events(concatenate_events([stored, events])))

    def remove_events(self, suffixes: Suffixes, mask_removed: Callable[[Events], np.ndarray]) -> Events:
        """Remove and return the events of `suffixes` that `mask_removed` selects."""
        stored = self.read_suffixes(suffixes)
        removed = stored.take(mask_removed(stored))
        if len(removed.nodes):
            changed = Suffixes.from_events(removed.nodes, removed.times)
            self._rewrite_suffixes(changed, lambda events: events.take(~mask_removed(events)))
        return removed

    def refresh_suffixes(self, suffixes: Suffixes) -> None:
        """Sort and sum the events again, after the order of the ids or the features of their neighbors changed."""
        self._rewrite_suffixes(suffixes, self._sort_events)

    def _read_from(self, nodes: np.ndarray, starts: np.ndarray) -> Events:
        return self.read_ranges(nodes, starts, self._bounds.values[nodes, 1])

    def _sort_events(self, events: Events) -> Events:
        order = np.lexsort((events.times, events.nodes))
        is_run_start = mark_run_starts(events.nodes[order]) | mark_run_starts(events.times[order])
        if is_run_start.all():
            return events.take(order)
        run_indices = is_run_start.cumsum()
        tied = np.flatnonzero(np.bincount(run_indices)[run_indices] > 1)
        tied_events = events.take(order[tied])
        neighbors, neighbor_positions = np.unique(tied_events.neighbors, return_inverse=True)
        id_ranks = self._node_index.sort_by_id(neighbors).argsort()[neighbor_positions]
        sort_keys = (tied_events.numbers, tied_events.features.sum(1), id_ranks, run_indices[tied])
        order[tied] = order[tied][np.lexsort(sort_keys)]
        if self._is_distinct:
            order = order[is_run_start | mark_run_starts(events.neighbors[order])]
        return events.take(order)

    def _rewrite_suffixes(self, suffixes: Suffixes, transform: Callable[[Events], Events]) -> None:
        """Replace the events of `suffixes` by the result of `transform`, which must be sorted."""
        nodes = suffixes.nodes
        suffix_starts = self.get_lists().find_slots(*suffixes)
        events = transform(self._read_from(nodes, suffix_starts))
        kept_counts = suffix_starts - self._bounds.values[nodes, 0]
        counts = events.nodes.searchsorted(nodes, "right") - events.nodes.searchsorted(nodes)
        lengths = kept_counts + counts
        starts = self._reserve_slots(nodes, kept_counts, lengths)
        self._bounds.put(nodes, np.column_stack([starts, starts + lengths]))

        slots = expand_ranges(starts + kept_counts, counts)
        self._neighbor_rows.put(slots, to_csr_rows(events.neighbors))
        self._times.put(slots, events.times)
        self._numbers.put(slots, events.numbers)
        self._features.put(slots, events.features)
        if self._encode_terms is not None:
            for start in range(0, len(slots), _SUMMED_CHUNK_EVENTS):
                chunk = slice(start, start + _SUMMED_CHUNK_EVENTS)
                terms = self._encode_terms(events.features[chunk], events.neighbors[chunk])
                self._put_prefix_sums(events.nodes[chunk], slots[chunk], terms)

    def _reserve_slots(self, nodes: np.ndarray, kept_counts: np.ndarray, lengths: np.ndarray) -> np.ndarray:
        """Move the first `kept_counts` events of the lists that have no room for `lengths`. Return all starts."""
        starts = self._bounds.values[nodes, 0]
        is_full = (lengths >= self._capacities.values[nodes]) & (lengths > 0)
        if not is_full.any():
            return starts
        capacities = lengths[is_full] + lengths[is_full] // _SPARE_DIVISOR + _MIN_SPARE_SLOTS
        new_starts = len(self._times) + capacities.cumsum() - capacities
        copied_counts = kept_counts[is_full] + 1  # The last slot holds the sums of the kept events.
        old_slots = expand_ranges(starts[is_full], copied_counts)
        new_slots = expand_ranges(new_starts, copied_counts)
        slot_count = int(capacities.sum())
        for array in (self._neighbor_rows, self._times, self._numbers, self._features, self._prefix_sums):
            array.append(slot_count, 0)
            array.values[new_slots] = array.values[old_slots]  # Undoing the append reverts this too.
        self._capacities.put(nodes[is_full], capacities)
        starts[is_full] = new_starts
        return starts

    def _put_prefix_sums(self, nodes: np.ndarray, slots: np.ndarray, terms: np.ndarray) -> None:
        """Continue the sums of each node's consecutive `slots` from the value that is stored at the first."""
        is_first = mark_run_starts(nodes)
        sums = terms.cumsum(0)
        offsets = self._prefix_sums.values[slots[is_first]] - sums[is_first] + terms[is_first]
        sums += offsets[is_first.cumsum() - 1]
        self._prefix_sums.put(slots + 1, sums)
