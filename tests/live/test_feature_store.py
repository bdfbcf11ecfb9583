"""The mutable feature matrices of a live graph."""

import numpy as np
import torch

from graphsage.graph import SparseRows
from graphsage.kernels import CSR
from graphsage.live.feature_store import SparseRowStore
from graphsage.live.undo_log import UndoLog

WIDTH = 100


def make_full_row():
    return SparseRows(CSR(torch.tensor([0, WIDTH]), torch.arange(WIDTH, dtype=torch.int32), WIDTH), torch.rand(WIDTH))


def test_repeated_changes_of_a_sparse_row_use_bounded_memory():
    row = make_full_row()
    store = SparseRowStore(UndoLog(), row)
    for _ in range(50):
        store.put_rows(np.array([1], np.int32), row, num_nodes=2)
    compact_size = 2 * (WIDTH + 1)
    assert store.storage_size <= 2 * compact_size
    stored_rows = store.take_rows(torch.arange(2, dtype=torch.int32))
    assert torch.equal(stored_rows.to_dense(), row.to_dense().expand(2, -1))


def test_rollback_restores_changed_rows_and_drops_appended_ones():
    row = make_full_row()
    undo_log = UndoLog()
    store = SparseRowStore(undo_log, row)
    with undo_log.rollback_on_exit():
        for node in range(5):
            store.put_rows(np.array([node], np.int32), make_full_row(), num_nodes=node + 1)
    assert len(store) == 1
    assert torch.equal(store.take_rows(torch.zeros(1, dtype=torch.int32)).to_dense(), row.to_dense())
