"""The queries `recommend`, `similar` and `bundles`."""

from itertools import combinations, permutations

import numpy as np
import pandas as pd
import pytest
import torch
from builders import make_market, make_shop

import graphsage as gs

NODE_COUNT = 60


@pytest.fixture(scope="module")
def graph():
    return gs.Graph.from_tables(*make_shop(NODE_COUNT))


@pytest.fixture(scope="module")
def linked_pairs():
    _, edges = make_shop(NODE_COUNT)
    return {frozenset(pair) for pair in edges.to_numpy()}


@pytest.fixture(scope="module")
def link_model(graph):
    return gs.fit(graph, task="link", epochs=5, quiet=True)


def list_bundles(result):
    return [[seed, *rows["target"]] for seed, rows in result.groupby("id")]


def test_recommendations_are_the_highest_scoring_unlinked_pairs(link_model, graph, linked_pairs):
    recommendations = link_model.recommend(graph, 4)
    assert list(recommendations) == ["id", "rank", "target", "score"]
    assert recommendations["rank"].tolist() == [1, 2, 3, 4] * NODE_COUNT

    unlinked_pairs = [pair for pair in permutations(graph.ids, 2) if set(pair) not in linked_pairs]
    all_scores = link_model.predict(graph, pairs=unlinked_pairs)
    expected = all_scores.groupby("source", sort=False)["score"].nlargest(4)
    np.testing.assert_allclose(recommendations["score"], expected, rtol=1e-4)
    assert set(map(tuple, recommendations[["id", "target"]].to_numpy())) <= set(unlinked_pairs)


def test_repeats_allow_every_other_node(link_model, graph):
    assert len(link_model.recommend(graph, 1000, only=["p3"], repeats=True)) == NODE_COUNT - 1


def test_only_and_candidates_restrict_the_lists(link_model, graph):
    recommendations = link_model.recommend(graph, 5, only=["p9", "p3"], candidates=["p3", "p4", "p5"])
    assert recommendations["id"].unique().tolist() == ["p9", "p3"]
    assert set(recommendations["target"]) <= {"p3", "p4", "p5"}
    assert link_model.recommend(graph, only=["p3"], candidates=["p3"]).empty
    with pytest.raises(gs.InputError, match="'nobody'"):
        link_model.recommend(graph, candidates=["nobody"])


def test_similar_ranks_by_cosine_for_any_model(link_model, shop_model, graph):
    for model in (link_model, shop_model):
        embeddings = torch.nn.functional.normalize(torch.from_numpy(np.stack(model.embed(graph)["embedding"])))
        expected = (embeddings @ embeddings.T).fill_diagonal_(-2).topk(3).values.flatten()
        np.testing.assert_allclose(model.similar(graph, 3)["score"], expected, atol=1e-5)


def test_a_bundle_is_a_clique(link_model, graph, linked_pairs):
    bundles = list_bundles(link_model.bundles(graph, 3))
    assert {len(bundle) for bundle in bundles} == {2, 3}
    assert all(set(pair) in linked_pairs for bundle in bundles for pair in combinations(bundle, 2))


def test_any_two_items_of_a_bundle_share_a_buyer():
    _, edges = make_market(30, 30)
    purchases = edges["user:bought:item"][::2]
    buyers = purchases.groupby("dst")["src"].agg(set)
    graph = gs.Graph.from_tables(None, {"user:bought:item": purchases})

    bundles = list_bundles(gs.fit(graph, task="link", epochs=3, quiet=True).bundles(graph, 4))
    assert len(bundles) > 20
    assert all(buyers[first] & buyers[second] for bundle in bundles for first, second in combinations(bundle, 2))


def test_ids_are_returned_as_given():
    ids = [(0, node) for node in range(20)]
    graph = gs.Graph.from_tables(None, pd.DataFrame({"src": ids, "dst": ids[1:] + ids[:1]}))
    assert set(gs.fit(graph, epochs=2, quiet=True).similar(graph, 19)["target"]) == set(ids)
