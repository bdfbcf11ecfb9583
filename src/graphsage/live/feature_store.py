"""Feature matrices, dense or sparse, whose rows can be replaced and appended."""

import numpy as np
import torch
from torch import Tensor

from graphsage.graph import Features, SparseRows
from graphsage.graph.features import to_dense
from graphsage.kernels import CSR, get_backend
from graphsage.live.arrays import GrowableArray
from graphsage.live.undo_log import UndoLog


class DenseRowStore:
    """A mutable copy of the dense features `x`, with one row for each node."""

    def __init__(self, undo_log: UndoLog, x: Tensor) -> None:
        self._rows = GrowableArray(undo_log, x.numpy())

    def put_rows(self, nodes: np.ndarray, x: Features, num_nodes: int) -> None:
        """Grow to `num_nodes` rows, and set the rows of `nodes` to `x`."""
        self._rows.pad_to_length(num_nodes)
        self._rows.put(nodes, to_dense(x).numpy())

    def take_rows(self, nodes: Tensor) -> Features:
        """Return a copy of the rows of `nodes`."""
        return torch.from_numpy(self._rows.values).index_select(0, nodes)


class SparseRowStore:
    """A mutable copy of the sparse rows `x`, with one row for each node.

    A changed row is appended to the CSR arrays. Superseded rows are dropped whenever the arrays have doubled in size.
    """

    def __init__(self, undo_log: UndoLog, x: SparseRows) -> None:
        self._undo_log = undo_log
        self._num_columns = x.shape[1]
        self._reset_rows(x)

    @classmethod
    def create_empty(cls, undo_log: UndoLog) -> "SparseRowStore":
        """Return a store without rows, for adjacency lists. It does not track the number of columns."""
        csr = CSR(torch.zeros(1, dtype=torch.int64), torch.empty(0, dtype=torch.int32), 0)
        return cls(undo_log, SparseRows(csr, None))

    def __len__(self) -> int:
        return len(self._row_of_node)

    @property
    def storage_size(self) -> int:
        """The total length of the CSR index arrays, including superseded rows."""
        return len(self._indptr) + len(self._indices)

    def put_rows(self, nodes: np.ndarray, x: Features, num_nodes: int) -> None:
        """Grow to `num_nodes` rows, and set the rows of `nodes` to `x`."""
        if not isinstance(x, SparseRows):
            x = SparseRows(*get_backend(x).compress_dense(x))
        stored_row_count = len(self._indptr) - 1
        self._row_of_node.pad_to_length(num_nodes)
        self._row_of_node.put(nodes, stored_row_count + np.arange(len(x)))
        self._indptr.append(len(x), x.csr.indptr[1:].numpy() + len(self._indices))
        self._indices.append(x.csr.nnz, x.csr.indices.numpy())
        self._values.append(x.csr.nnz, x.get_values().numpy())
        # Compaction replaces the arrays, which the undo log could not revert.
        if not self._undo_log.is_recording and self.storage_size > 2 * self._compact_size:
            self._reset_rows(self.take_rows(torch.arange(len(self), dtype=torch.int32)))

    def take_rows(self, nodes: Tensor) -> SparseRows:
        """Return a copy of the rows of `nodes`."""
        csr = CSR(torch.from_numpy(self._indptr.values), torch.from_numpy(self._indices.values), self._num_columns)
        stored_rows = SparseRows(csr, torch.from_numpy(self._values.values))
        return stored_rows.take_rows(torch.from_numpy(self._row_of_node.values).index_select(0, nodes))

    def _reset_rows(self, x: SparseRows) -> None:
        self._indptr = GrowableArray(self._undo_log, x.csr.indptr.numpy())
        self._indices = GrowableArray(self._undo_log, x.csr.indices.numpy())
        self._values = GrowableArray(self._undo_log, x.get_values().numpy())
        self._row_of_node = GrowableArray(self._undo_log, np.arange(len(x), dtype=np.int32))
        self._compact_size = len(x) + x.csr.nnz


def create_row_store(undo_log: UndoLog, x: Features) -> DenseRowStore | SparseRowStore:
    """Return a store with the layout of `x`."""
    return SparseRowStore(undo_log, x) if isinstance(x, SparseRows) else DenseRowStore(undo_log, x)
