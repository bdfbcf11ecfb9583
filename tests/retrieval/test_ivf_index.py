"""The recall of `IVFIndex`."""

import pytest
import torch

from graphsage.retrieval import ivf_index
from graphsage.retrieval.ivf_index import IVFIndex

ID_OFFSET = 7  # So that ids differ from row indices.


@pytest.mark.parametrize("noise_std", [0.3, 100])
@pytest.mark.parametrize(("exact", "min_recall"), [(False, 0.96), (True, 0.9999)])
def test_recall_is_high_with_and_without_clusters(monkeypatch, noise_std, exact, min_recall):
    monkeypatch.setattr(ivf_index, "MIN_INDEXED_CANDIDATES", 0)
    monkeypatch.setattr(ivf_index, "MAX_EXACT_MULTIPLICATIONS", 0)
    vectors = torch.nn.functional.normalize(torch.randn(50, 16).repeat(100, 1) + noise_std * torch.randn(5000, 16))
    queries = vectors[:2000]
    expected_ids = (queries @ vectors.T).topk(10).indices + ID_OFFSET

    index = IVFIndex(vectors, torch.arange(5000, dtype=torch.int32) + ID_OFFSET, num_queries=len(queries), exact=exact)
    found_ids = index.search(queries, 10).candidate_ids
    recall = (found_ids[:, :, None] == expected_ids[:, None]).any(2).float().mean()
    assert recall > min_recall
    has_clustered = "inverted_lists" in vars(index)
    assert has_clustered != exact
