"""The time-sorted events of each node or pair, with prefix sums, so that any period is summarized in O(log n)."""

from collections.abc import Iterator
from functools import cached_property
from typing import NamedTuple, Protocol

import numpy as np
import torch
from torch.nn import functional

from graphsage.features.aggregates.plan import BlockPlan
from graphsage.features.aggregates.values import encode_events
from graphsage.graph import Block, Features
from graphsage.graph.block import select_rows
from graphsage.graph.edge_set import build_csr_from_keys, find_edges, get_edge_keys, mark_run_starts
from graphsage.graph.external_sort import EdgeArrays, concatenate_columns
from graphsage.graph.features import take_rows
from graphsage.graph.validation import as_tensor
from graphsage.kernels import CSR, get_backend
from graphsage.runtime.memory import split_into_chunks
from graphsage.storage.spill import concatenate_chunks

_SORT_BYTES_PER_EDGE = 64
_BYTES_PER_VALUE = 48  # Working memory while a value is read, rounded and summed.
_BYTES_PER_FEATURE = 4
_MAX_STORED_FEATURES = 512  # A sparse row rarely holds more.


class EventArrays(NamedTuple):
    """The int64 range of each of some keys in the contiguous `times`, and in `prefix_sums`, which includes its stop."""

    starts: np.ndarray
    stops: np.ndarray
    times: np.ndarray
    prefix_sums: np.ndarray


class EventHistory(Protocol):
    """A list of events for each key, sorted by time and then by the neighbor's id.

    In every method `keys` has shape `[n]`, and `times` and `positions` have shape `[n, k]`. Position 0 is a key's
    oldest event.
    """

    @property
    def is_static(self) -> bool:
        """As in `Block`."""

    def get_arrays(self, keys: np.ndarray, *, with_sums: bool) -> EventArrays:
        """Return the lists of `keys` without copying them. Unless `with_sums`, the prefix sums may be empty."""

    def count_before(self, keys: np.ndarray, times: np.ndarray) -> np.ndarray:
        """Return the int64 number of each key's events strictly before each of its `times`."""

    def get_times(self, keys: np.ndarray, positions: np.ndarray) -> np.ndarray:
        """Return the float64 times of events. The result is arbitrary for a position out of range."""

    def get_neighbors(self, keys: np.ndarray, positions: np.ndarray) -> np.ndarray:
        """Return the node indices of the events' neighbors. The result is arbitrary for a position out of range."""

    def get_prefix_sums(self, keys: np.ndarray, positions: np.ndarray) -> np.ndarray:
        """Return int64 `[n, k, terms]`: the sums of `encode_events` over the events before each position.

        Only differences are used, so the sums of a key may include a constant, and may overflow.
        """


class BlockHistory:
    """The `EventHistory` whose keys are the rows of a temporal block. The prefix sums are built on first use."""

    def __init__(self, plan: BlockPlan, block: Block, node_features: Features) -> None:
        assert block.times is not None
        self.is_static = block.is_static
        self._plan = plan
        self._block = block
        self._times = block.times
        self._indptr = block.csr.indptr.numpy()
        self._node_features = node_features

    def get_arrays(self, keys: np.ndarray, *, with_sums: bool) -> EventArrays:
        prefix_sums = np.asarray(self._prefix_sums) if with_sums else np.empty((0, 0), np.int64)
        return EventArrays(self._indptr[keys], self._indptr[keys + 1], self._times.numpy(), prefix_sums)

    def count_before(self, keys: np.ndarray, times: np.ndarray) -> np.ndarray:
        rows = torch.from_numpy(keys.astype(np.int32).repeat(times.shape[1]))
        edge_ids = get_backend(rows).search_rows(self._block.csr, self._times, rows, as_tensor(times.ravel()))
        return edge_ids.numpy().reshape(times.shape) - self._indptr[keys, None]

    def get_times(self, keys: np.ndarray, positions: np.ndarray) -> np.ndarray:
        return self._take_edges(self._times.numpy(), keys, positions)

    def get_neighbors(self, keys: np.ndarray, positions: np.ndarray) -> np.ndarray:
        return self._take_edges(self._block.csr.indices.numpy(), keys, positions)

    def get_prefix_sums(self, keys: np.ndarray, positions: np.ndarray) -> np.ndarray:
        return self._take_edges(self._prefix_sums, keys, positions)

    def _take_edges(self, values: np.ndarray, keys: np.ndarray, positions: np.ndarray) -> np.ndarray:
        if not len(values):
            return np.zeros(positions.shape, values.dtype)
        return values.take(self._indptr[keys, None] + positions, axis=0, mode="clip")

    @cached_property
    def _prefix_sums(self) -> np.ndarray:
        return concatenate_chunks(map(np.ascontiguousarray, self._iter_prefix_sums()))

    def _iter_prefix_sums(self) -> Iterator[np.ndarray]:
        """Yield chunks of `[1 + edges, terms]`, which starts with a row of zeros."""
        total = np.zeros((1, self._encode_edges(slice(0, 0)).shape[1]), np.int64)
        yield total
        feature_count = min(self._node_features.shape[1], _MAX_STORED_FEATURES)
        edge_bytes = _BYTES_PER_VALUE * total.size + _BYTES_PER_FEATURE * feature_count
        for chunk in split_into_chunks(self._block.num_edges, edge_bytes):
            sums = self._encode_edges(chunk)
            sums[:1] += total
            sums.cumsum(0, out=sums)
            total = sums[-1:].copy()
            yield sums

    def _encode_edges(self, edges: slice) -> np.ndarray:
        neighbor_features = take_rows(self._node_features, self._block.csr.indices[edges])
        return encode_events(self._plan, select_rows(self._block.edge_features, edges), neighbor_features)


class PairEvents(NamedTuple):
    """The edges of a temporal block, grouped by pair.

    Attributes:
        pairs: The distinct (row, neighbor) pairs.
        events: A row of time-sorted edges for each of `pairs`, and a last, empty row for all other pairs.
    """

    pairs: CSR
    events: Block

    def find_rows(self, nodes: torch.Tensor, neighbors: torch.Tensor) -> torch.Tensor:
        """Return the int32 row in `events` of each (node, neighbor) pair."""
        rows = find_edges(self.pairs, nodes, neighbors)
        return rows.where(rows >= 0, self.pairs.nnz).int()


def group_events_by_pair(block: Block) -> PairEvents:
    """Group the edges of a full graph's temporal `block`. The result is cached on the block."""
    return block.get_cached("pair_events", lambda: _build_pair_events(block))


def _build_pair_events(block: Block) -> PairEvents:
    csr = block.csr
    chunks = (_sort_rows_by_neighbor(block, rows) for rows in csr.split_rows(_SORT_BYTES_PER_EDGE))
    degrees, pair_neighbors, indptr, neighbors, times, *features = map(as_tensor, concatenate_columns(chunks))
    pairs = CSR(functional.pad(degrees.cumsum(0), (1, 0)), pair_neighbors, csr.num_columns)
    edge_features = features[0] if features else None
    events = CSR(indptr, neighbors, csr.num_columns)
    return PairEvents(pairs, Block(events, edge_features=edge_features, times=times, is_static=block.is_static))


def _sort_rows_by_neighbor(block: Block, rows: range) -> EdgeArrays:
    """Return the distinct degrees and neighbors of `rows`, each pair's first edge id, and the sorted edges' values."""
    csr = block.csr
    keys, edge_slice = get_edge_keys(csr, rows)
    order = keys.argsort(stable=True)
    pair_starts = np.flatnonzero(mark_run_starts(keys[order]))
    pairs = build_csr_from_keys(keys[order[pair_starts]], csr.num_columns, rows)
    if rows.stop == csr.num_rows:  # Close the last pair's row, and add the empty row.
        pair_starts = np.append(pair_starts, [len(keys), len(keys)])
    edge_values = [values for values in (csr.indices, block.times, block.edge_features) if values is not None]
    return [
        pairs.degrees.numpy(),
        pairs.indices.numpy(),
        pair_starts.astype(np.int64) + edge_slice.start,
        *(values[edge_slice].numpy()[order] for values in edge_values),
    ]
