import pytest
import torch

from graphsage.kernels import cpu

pytestmark = pytest.mark.usefixtures("two_threads")


@pytest.fixture
def sparse_features():
    return (torch.rand(300, 1031) < 0.02).float()


def test_copy_has_the_same_fingerprint(sparse_features):
    assert cpu.compute_fingerprint(sparse_features.clone()) == cpu.compute_fingerprint(sparse_features)


def test_swapping_two_rows_changes_the_fingerprint(sparse_features):
    swapped = sparse_features[[1, 0, *range(2, 300)]]
    assert cpu.compute_fingerprint(swapped) != cpu.compute_fingerprint(sparse_features)


def test_each_edit_of_one_element_changes_the_fingerprint(sparse_features):
    indices = [0, 1, 1023, 1024, 200_001, sparse_features.numel() - 1]  # A block holds 1024 fp32 values.
    fingerprints = {cpu.compute_fingerprint(sparse_features)}
    values = sparse_features.view(-1)
    for index in indices:
        values[index] = 1 - values[index]
        fingerprints.add(cpu.compute_fingerprint(sparse_features))
    assert len(fingerprints) == 1 + len(indices)
