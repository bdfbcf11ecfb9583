"""Training and queries on graphs with several node types and relations."""

import numpy as np
import pandas as pd
import pytest
from builders import make_market

import graphsage as gs


def make_purchases():
    _, edges = make_market()
    return edges["user:bought:item"]


def test_users_and_items_with_equal_ids_stay_distinct():
    pairs = [(user, item) for user in range(6) for item in range(3) if (user + item) % 3]
    graph = gs.Graph.from_tables(None, {"user:bought:item": pd.DataFrame(pairs, columns=["src", "dst"])})
    assert graph.num_nodes == 9

    recommendations = gs.fit(graph, task="link", epochs=3, quiet=True).recommend(graph)
    assert set(recommendations["type"]) == {"user"}
    assert set(recommendations["target_type"]) == {"item"}
    # Each user has exactly one item left to recommend.
    recommended_pairs = sorted(zip(recommendations["id"], recommendations["target"], strict=True))
    assert recommended_pairs == [(user, -user % 3) for user in range(6)]


@pytest.mark.slow
@pytest.mark.parametrize("options", [{}, {"fanout": [5, 5]}, {"inductive": True}, {"aggr": "max"}])
def test_featureless_users_are_classified_by_their_items(options, tmp_path):
    nodes, edges = make_market()
    training_graph = gs.Graph.from_tables(nodes, edges)
    gs.fit(training_graph, label="taste", epochs=60, node_vectors=False, quiet=True, **options).save(tmp_path / "model")
    model = gs.load(tmp_path / "model")

    # The user table is absent, and the relations are in another order.
    graph = gs.Graph.from_tables({"item": nodes["item"]}, dict(reversed(edges.items())))
    predictions = model.predict(graph).sort_values("id")
    assert set(predictions["type"]) == {"user"}
    assert (predictions["prediction"].to_numpy() == nodes["user"]["taste"]).mean() > 0.9
    assert model.evaluate(gs.Graph.from_tables(nodes, edges)).keys() == {"train", "val", "test"}
    assert model.embed(graph).groupby("type").size().to_dict() == {"item": 30, "maker": 5, "user": 90}


@pytest.mark.slow
@pytest.mark.parametrize("task", ["link", "rank", "embed"])
def test_recommended_and_similar_nodes_have_the_expected_types(task):
    graph = gs.Graph.from_tables(*make_market())
    model = gs.fit(graph, task=task, ignore="taste", epochs=10, quiet=True)

    recommendations = model.recommend(graph, 2)
    assert (recommendations["id"] % 3 == recommendations["target"] % 3).mean() > 0.9
    assert set(recommendations["target_type"]) == {"item"}

    buyers = model.recommend(graph, 3, only=pd.DataFrame({"id": [4], "type": ["item"]}))
    assert buyers["target_type"].tolist() == ["user"] * 3

    similar = model.similar(graph, 2)
    assert (similar["type"] == similar["target_type"]).all()
    assert len(similar) == 2 * graph.num_nodes


def test_held_out_pair_is_removed_from_every_relation():
    random_pairs = pd.DataFrame(np.random.default_rng(0).integers(150, size=(1500, 2)), columns=["src", "dst"])
    reversed_pairs = random_pairs.rename(columns={"src": "dst", "dst": "src"})
    graph = gs.Graph.from_tables(None, {"user:bought:item": random_pairs, "item:sold_to:user": reversed_pairs})
    # Random edges are predictable only if the reverse relation leaks them.
    assert gs.fit(graph, task="link", epochs=10, quiet=True).metrics["test"]["roc_auc"] < 0.62


def test_graph_classification_with_node_types():
    graph_count = 60
    atom_counts = np.resize([1, 3], graph_count)
    atoms = pd.DataFrame({"graph": np.repeat(np.arange(graph_count), atom_counts)}).rename_axis("id")
    rings = pd.DataFrame({"id": range(graph_count), "graph": range(graph_count)})
    edges = {"atom:in:ring": pd.DataFrame({"atom": atoms.index, "ring": atoms["graph"].to_numpy()})}
    graphs = pd.DataFrame({"graph": range(graph_count), "big": atom_counts > 1})

    graph = gs.Graph.from_tables({"atom": atoms, "ring": rings}, edges, graphs=graphs)
    assert gs.fit(graph, label="big", epochs=20, quiet=True).metrics["test"]["accuracy"] == 1


@pytest.mark.parametrize(
    ("headers", "expected_node_count"), [(["userId", "movieId"], 120), (["sender_id", "receiver_id"], 90)]
)
def test_user_and_item_headers_imply_two_node_types(headers, expected_node_count):
    edges = make_purchases().set_axis(headers, axis=1)
    assert gs.Graph.from_tables(None, edges).num_nodes == expected_node_count


def test_untyped_bipartite_graph_recommends_only_targets():
    purchases = make_purchases().astype(str)
    graph = gs.Graph.from_tables(None, pd.DataFrame({"src": "u" + purchases["src"], "dst": "i" + purchases["dst"]}))
    recommendations = gs.fit(graph, task="link", epochs=3, quiet=True).recommend(graph, 15)
    assert set(recommendations["id"].str[0]) == {"u"}
    assert set(recommendations["target"].str[0]) == {"i"}
