"""Queries on typed graphs and on many small graphs, and concurrent use of one live graph."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd
import pytest
from builders import make_market

import graphsage as gs


def test_queries_in_a_typed_graph():
    nodes, edges = make_market()
    graph = gs.Graph.from_tables(nodes, edges)
    model = gs.fit(graph, task="link", ignore="taste", epochs=4, quiet=True)
    live = model.live(graph)
    new_edges = [{"relation": "bought", "src": 500, "dst": item} for item in (1, 4)]
    purchases = pd.concat([edges["user:bought:item"], pd.DataFrame(new_edges)[["src", "dst"]]])
    updated_graph = gs.Graph.from_tables(nodes, edges | {"user:bought:item": purchases})

    recommendations = live.recommend(top=3, nodes=[{"id": 500, "type": "user"}], edges=new_edges)
    pd.testing.assert_frame_equal(recommendations, model.recommend(updated_graph, 3, [500]), check_dtype=False)
    with pytest.raises(gs.InputError, match="several types"):
        live.similar([3])

    assert live.update(edges=new_edges)["new_nodes"] == 1
    expected_scores = model.predict(updated_graph, pairs=[(500, 7)])
    pd.testing.assert_frame_equal(live.score([[500, 7]]), expected_scores, check_dtype=False)
    expected_embedding = model.embed(updated_graph, [500])["embedding"][0]
    np.testing.assert_allclose(live.embed([500])["embedding"][0], expected_embedding, atol=1e-4, rtol=1e-4)
    assert live.similar([{"id": 3, "type": "item"}], 2)["target_type"].tolist() == ["item", "item"]
    assert live.explain([500])[0]["neighbours"]


@pytest.mark.slow
def test_graph_level_model(data_directory):
    graph = gs.Graph.open(data_directory / "mutag" / "raw")
    model = gs.fit(graph, epochs=2, quiet=True)
    live = model.live(graph)
    expected = model.predict(graph).set_index("id").loc[[1, 2], "confidence"]
    np.testing.assert_allclose(live.predict([1, 2])["confidence"], expected, atol=1e-4, rtol=1e-4)
    assert live.predict(nodes=[{"id": 9999, "graph": 777, "node_label": 1}])["id"].tolist() == [777]
    with pytest.raises(gs.InputError, match="joins two graphs"):
        live.update(edges=[{"source": 1, "target": 3000, "edge_label": 0}])


def test_node_ids_that_are_unique_only_within_their_graph():
    nodes = pd.DataFrame({"id": [0, 1] * 20, "graph": np.arange(40) // 2})
    edges = pd.DataFrame({"src": 0, "dst": 1, "graph": range(10)})
    graphs = pd.DataFrame({"graph": range(20), "linked": np.arange(20) < 10})
    graph = gs.Graph.from_tables(nodes, edges, graphs=graphs)
    model = gs.fit(graph, label="linked", epochs=30, quiet=True)
    live = model.live(model.live(graph).graph())
    new_nodes = [{"id": node_id, "graph": graph_id} for node_id in (0, 1) for graph_id in (50, 51)]
    live.update(new_nodes, [{"src": 0, "dst": 1, "graph": 51}])
    assert live.predict([50, 51])["prediction"].tolist() == [False, True]
    assert live.predict()["id"].tolist() == [*range(20), 50, 51]


def test_readers_never_see_a_partial_update(shop_model, shop):
    live = shop_model.live(gs.Graph.from_tables(*shop))

    def set_both_prices(price):
        live.update([{"id": node_id, "price": price, "brand": "acme"} for node_id in ("a", "b")])

    def run_updates():
        for price in range(40):
            set_both_prices(price)

    def count_distinct_confidences(_):
        return live.predict(["a", "b"])["confidence"].nunique()

    set_both_prices(0)
    with ThreadPoolExecutor(3) as executor:
        writer = executor.submit(run_updates)
        distinct_counts = set(executor.map(count_distinct_confidences, range(100)))
    writer.result()
    assert distinct_counts == {1}
