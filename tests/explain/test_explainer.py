"""`Model.explain`."""

import numpy as np
import pandas as pd
import pytest
from builders import fit_model, make_chains, make_market

import graphsage as gs
from graphsage.explain import explainer


def list_effects(items):
    return [item["effect"] for item in items]


@pytest.mark.slow
def test_removing_the_top_neighbors_changes_the_prediction_more_than_removing_random_ones(data_directory):
    nodes = pd.read_parquet(data_directory / "cora" / "nodes.parquet")
    edges = pd.read_parquet(data_directory / "cora" / "edges.parquet")
    graph = gs.Graph.from_tables(nodes, edges)
    model = gs.fit(graph, label="label", epochs=40, layers=2, quiet=True)

    def compute_log_odds(node, class_name, removed_nodes):
        is_removed = edges["src"].isin(removed_nodes) | edges["dst"].isin(removed_nodes)
        reduced_graph = gs.Graph.from_tables(nodes, edges[~is_removed])
        probability = model.predict(reduced_graph, only=[node], probabilities=True)[f"p_{class_name}"][0]
        return np.log(probability / (1 - probability))

    sources, targets = np.vstack([edges[["src", "dst"]], edges[["dst", "src"]]]).T
    rng = np.random.default_rng(0)
    top_drops = []
    random_drops = []
    for node in np.flatnonzero(np.bincount(sources) == 8)[:8]:
        explanation = model.explain(graph, int(node), top=30)
        prediction = explanation["prediction"]
        top_neighbors = [neighbor["id"] for neighbor in explanation["neighbours"][:2]]
        random_neighbors = rng.choice(targets[sources == node], 2, replace=False)
        log_odds = compute_log_odds(node, prediction, [])
        top_drops.append(log_odds - compute_log_odds(node, prediction, top_neighbors))
        random_drops.append(log_odds - compute_log_odds(node, prediction, random_neighbors))
    assert np.mean(top_drops) > 0.5
    assert np.mean(top_drops) > 4 * abs(np.mean(random_drops))


@pytest.mark.slow
def test_explanation_finds_a_cause_six_hops_away():
    nodes, edges = make_chains(0)
    model = fit_model(nodes, edges, directed=True, epochs=60, layers=1, shortcuts=6, aggr="max")
    flagged_node = int(nodes["flagged"].idxmax())

    explanation = model.explain(gs.Graph.from_tables(nodes, edges), flagged_node + 6)
    assert explanation["prediction"]
    assert explanation["columns"][0]["column"] == "flagged"
    assert explanation["columns"][0]["own"] == 0
    neighbors_by_id = {neighbor["id"]: neighbor for neighbor in explanation["neighbours"]}
    assert neighbors_by_id[flagged_node]["effect"] > 1
    assert neighbors_by_id[flagged_node]["hops"] == 6


@pytest.mark.parametrize("options", [{"aggr": "mean+sum"}, {"known_labels": True}, {"time": "t", "recent": 3}])
def test_large_neighborhood_is_explained_on_a_sample(options, shop, monkeypatch):
    nodes, edges = shop
    graph = gs.Graph.from_tables(nodes, edges.assign(t=range(len(edges))))
    model = gs.fit(graph, label="category", epochs=20, layers=2, quiet=True, **options)
    exact = model.explain(graph, "p7")
    assert not exact["sampled"]

    monkeypatch.setattr(explainer, "MAX_EXACT_NODES", 5)
    complete_sample = model.explain(graph, "p7")  # The sample is large enough for every edge.
    assert complete_sample["sampled"]
    for key in ("neighbours", "columns"):
        assert list_effects(complete_sample[key]) == pytest.approx(list_effects(exact[key]), abs=1e-4)

    monkeypatch.setattr(explainer, "MAX_SAMPLED_EDGES", 8)
    small_sample = model.explain(graph, "p7")
    assert small_sample["confidence"] == exact["confidence"]
    direct_neighbors = [neighbor for neighbor in small_sample["neighbours"] if neighbor["hops"] == 1]
    assert 0 < len(direct_neighbors) <= 4


def test_embedding_in_a_typed_graph_needs_the_node_type():
    graph = gs.Graph.from_tables(*make_market())
    model = gs.fit(graph, task="link", epochs=2, quiet=True)
    with pytest.raises(gs.InputError, match="`node_type`"):
        model.explain(graph, 3)
    assert model.explain(graph, 3, node_type="item")["neighbours"][0]["type"] in ("user", "maker")


def test_whole_graph_is_explained_by_its_own_nodes(data_directory):
    molecules = gs.Graph.open(data_directory / "mutag" / "raw")
    explanation = gs.fit(molecules, epochs=2, quiet=True).explain(molecules, 1)
    node_ids = {neighbor["id"] for neighbor in explanation["neighbours"]}
    assert node_ids
    assert node_ids <= set(range(1, 24))
