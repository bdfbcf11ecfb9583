import pytest
import torch

from graphsage.kernels import CSR, select_rows, transpose_csr
from graphsage.runtime.context import use_memory_budget


@pytest.fixture
def matrix():
    return CSR(torch.tensor([0, 2, 2, 5]), torch.tensor([3, 1, 0, 1, 3], dtype=torch.int32), 4)


def test_transpose_is_correct_and_cached(matrix):
    transpose = transpose_csr(matrix)
    assert transpose.matrix.indptr.tolist() == [0, 1, 3, 3, 5]
    assert transpose.matrix.indices.tolist() == [2, 0, 2, 0, 2]
    assert transpose.edge_ids.tolist() == [2, 1, 3, 0, 4]
    assert transpose_csr(matrix) is transpose


def test_select_rows_accepts_int64_rows(matrix):
    assert select_rows(matrix, torch.tensor([2, 0])).indices.tolist() == [0, 1, 3, 3, 1]


def test_slice_rows_rebases_indptr(matrix):
    sliced, edge_slice = matrix.slice_rows(1, 3)
    assert sliced.indptr.tolist() == [0, 0, 3]
    assert edge_slice == slice(2, 5)


def test_split_rows_covers_each_row_once(matrix):
    assert matrix.split_rows(bytes_per_edge=1) == [range(3)]
    with use_memory_budget(1 << 25):
        assert matrix.split_rows(bytes_per_edge=1 << 20) == [range(1), range(1, 3)]
