"""The parts of a recommender against dense arithmetic, and the recognition of ratings."""

from functools import partial

import numpy as np
import pytest
import torch

from graphsage.graph import SparseRows
from graphsage.graph.edge_set import build_edge_set
from graphsage.kernels import select_rows
from graphsage.tasks.link.baselines import find_item_neighbors
from graphsage.tasks.link.graph_candidates import find_path_candidates
from graphsage.tasks.link.graph_filter import GraphFilter
from graphsage.tasks.link.interactions import Interactions
from graphsage.tasks.link.ratings import detect_rating_scale

USER_COUNT = 50
ITEM_COUNT = 40
NODE_COUNT = USER_COUNT + ITEM_COUNT
USERS = torch.arange(USER_COUNT, dtype=torch.int32)
ITEMS = torch.arange(USER_COUNT, NODE_COUNT, dtype=torch.int32)


@pytest.fixture
def matrix():
    torch.manual_seed(0)
    return (torch.rand(USER_COUNT, ITEM_COUNT) < 0.25).float()


@pytest.fixture
def interactions(matrix):
    users, items = matrix.nonzero().T
    adjacency = build_edge_set(users, items + USER_COUNT, NODE_COUNT)
    histories = SparseRows(build_edge_set(users, items + USER_COUNT, NODE_COUNT, symmetric=False), None)
    return Interactions(
        degrees=adjacency.degrees,
        popularity=histories.csr.indices.bincount(minlength=NODE_COUNT),
        embedding_indices=torch.arange(NODE_COUNT),
        take_neighbors=partial(select_rows, adjacency),
        take_histories=histories.take_rows,
        has_featureless_sources=True,
    )


def assert_highest_scores(item_ids, scores):
    expected = scores.topk(item_ids.shape[1]).values
    actual = scores.gather(1, item_ids.long() - USER_COUNT).sort(descending=True).values
    torch.testing.assert_close(actual, expected)


def test_a_band_of_full_rank_is_a_ridge_regression(matrix, interactions):
    graph_filter = GraphFilter(ITEM_COUNT, NODE_COUNT, ITEM_COUNT)
    graph_filter.fit(interactions.take_all_histories(), interactions.embedding_indices)
    features = graph_filter.compute_features(
        interactions, USERS.repeat_interleave(ITEM_COUNT), ITEMS.repeat(USER_COUNT), None
    )

    item_scales = matrix.sum(0) ** -0.15
    normalized = matrix * item_scales * matrix.sum(1, keepdim=True) ** -0.25
    gram = normalized.T @ normalized
    cutoff = torch.linalg.eigvalsh(gram).flip(0)[4]
    expected = (matrix * item_scales) @ torch.linalg.solve(gram + cutoff * torch.eye(ITEM_COUNT), gram) / item_scales
    torch.testing.assert_close(features[:, 0].sinh().view_as(matrix) / 100, expected, atol=0.01, rtol=0)


def test_path_candidates_are_the_items_of_the_most_similar_users(matrix, interactions):
    candidates = find_path_candidates(interactions, USERS, ITEMS, 5, interactions.take_all_histories())
    assert (candidates[:, :5] == -1).all()  # No item is two hops from a user.

    similarities = (matrix * matrix.sum(0).rsqrt()) @ matrix.T * matrix.sum(1).rsqrt()
    scores = similarities.fill_diagonal_(0).square() @ matrix
    assert_highest_scores(candidates[:, 5:], scores.masked_fill(matrix > 0, -1))


def test_item_neighbors_sum_cosines(matrix, interactions):
    histories = interactions.take_all_histories()
    normalized = torch.nn.functional.normalize(matrix, dim=0)
    scores = matrix @ normalized.T @ normalized
    top_k = find_item_neighbors(histories, USERS, ITEMS, 5, histories)
    assert_highest_scores(top_k.candidate_ids, scores.masked_fill(matrix > 0, -1))


@pytest.mark.parametrize(
    ("name", "values", "expected_threshold"),
    [
        ("w", [1, 2, 3, 3, 4, 4, 4, 5, 5], 2.6),
        ("userRating", [3, 4, 5], 2.6),
        ("stars", [1, 1, 1, 1, 2, 5], 2.6),
        ("vote", [-1, 1, 1], -0.2),
        ("w", [1, 1, 1, 1, 2, 2, 3, 5], None),
        ("w", [1, 2, 2, 2], None),
        ("w", [0.13, 0.7, 0.92], None),
        ("w", [10, 200, 300, 400], None),
        ("quantity", [1, 2, 3, 4, 5], None),
        ("review_count", [1, 2, 3, 4, 5], None),
        ("rating", [4, 4], None),
    ],
)
def test_ratings_are_told_from_counts(name, values, expected_threshold):
    scale = detect_rating_scale(np.array(values, float), name)
    assert (scale and scale.threshold) == pytest.approx(expected_threshold)
