"""NumPy arrays that grow along their first axis and report their changes to an undo log."""

from functools import partial

import numpy as np

from graphsage.live.undo_log import UndoLog

# The capacity is 1.5 times the size plus this, so that small arrays are not reallocated on every append.
_MIN_SPARE_ROWS = 64


class GrowableArray:
    """An array with amortized O(1) append. It copies `values`."""

    def __init__(self, undo_log: UndoLog, values: np.ndarray) -> None:
        self._undo_log = undo_log
        self._size = len(values)
        self._reallocate_buffer(values, len(values))

    def __len__(self) -> int:
        return self._size

    @property
    def values(self) -> np.ndarray:
        """A view of the rows in use. An `append` may invalidate it, and writes to it bypass the undo log."""
        return self._buffer[: self._size]

    def append(self, count: int, values: object) -> None:
        """Add `count` rows, to which `values` is broadcast."""
        new_size = self._size + count
        if new_size > len(self._buffer):
            self._reallocate_buffer(self.values, new_size)
        if self._undo_log.is_recording:
            self._undo_log.record_undo(partial(self._truncate_rows, self._size))
        self._buffer[self._size : new_size] = values
        self._size = new_size

    def pad_to_length(self, length: int) -> None:
        """Append rows of zeros until there are `length` rows."""
        self.append(length - self._size, 0)

    def put(self, indices: np.ndarray, values: object) -> None:
        """Assign `values` to the rows at `indices`."""
        if self._undo_log.is_recording:
            previous_values = self._buffer[indices]
            self._undo_log.record_undo(partial(self.put, indices, previous_values))
        self._buffer[indices] = values

    def _truncate_rows(self, size: int) -> None:
        self._size = size

    def _reallocate_buffer(self, values: np.ndarray, min_capacity: int) -> None:
        capacity = min_capacity + min_capacity // 2 + _MIN_SPARE_ROWS
        # The spare rows use no physical memory until they are written.
        self._buffer = np.empty((capacity, *values.shape[1:]), values.dtype)
        self._buffer[: len(values)] = values


class ValidityMask(GrowableArray):
    """One flag for each node: whether a value that is cached for it is up to date. All start as false."""

    def __init__(self, undo_log: UndoLog, num_nodes: int) -> None:
        super().__init__(undo_log, np.zeros(num_nodes, bool))

    def find_invalid(self) -> np.ndarray:
        """Return the sorted int32 indices of the nodes whose flag is false."""
        return np.flatnonzero(~self.values).astype(np.int32)
