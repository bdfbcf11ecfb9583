"""A live graph is rebuilt from its current tables, so that its memory does not follow its history."""

import numpy as np
import pytest
import torch
from builders import make_edge_index, make_market

import graphsage as gs
from graphsage.api.live import get_live_session
from graphsage.live import session as session_module
from graphsage.live.loaded_graph import LoadedGraph


def assert_same_embeddings(actual, expected):
    np.testing.assert_allclose(np.stack(actual["embedding"]), np.stack(expected["embedding"]), atol=1e-4)


def test_replaced_rows_of_a_tensor_graph_are_dropped(monkeypatch):
    monkeypatch.setattr(session_module, "MIN_COMPACTION_ROWS", 50)
    x = torch.randn(40, 4)
    edge_index = make_edge_index(40, 80)
    model = gs.fit(gs.Graph(x, edge_index), label=x[:, 0] > 0, epochs=1, known_labels=False, quiet=True)
    live = model.live(gs.Graph(x, edge_index))
    for _ in range(10):
        removed_pairs = edge_index[:, :20].T.tolist()
        kept = [pair for pair in edge_index.T.tolist() if pair not in removed_pairs]
        added = make_edge_index(40, 20).T.tolist()
        live.update(edges=added, remove_edges=removed_pairs)
        edge_index = torch.tensor(kept + added).T
        assert get_live_session(live).copy_change_log().changed_row_count <= 50
    assert_same_embeddings(live.embed(range(40)), model.embed(gs.Graph(x, edge_index)))


def test_updates_during_a_rebuild_are_kept(shop_model, shop, monkeypatch):
    live = shop_model.live(gs.Graph.from_tables(*shop))

    def update_and_load(*arguments, **options):
        live.update(nodes=[{"id": "new", "price": 3, "brand": "bolt"}], edges=[["new", "p1"]], remove_nodes=["p2"])
        return LoadedGraph(*arguments, **options)

    monkeypatch.setattr(session_module, "LoadedGraph", update_and_load)
    get_live_session(live).rebuild_graph()
    assert "p2" not in live.graph().ids
    assert_same_embeddings(live.embed(["new", "p1"]), shop_model.embed(live.graph(), ["new", "p1"]))


def test_a_graph_without_edges_is_rebuilt(shop_model, shop):
    live = shop_model.live(gs.Graph.from_tables(*shop))
    live.update(remove_edges=shop[1])
    expected = live.embed(["p1"])
    get_live_session(live).rebuild_graph()
    assert_same_embeddings(live.embed(["p1"]), expected)
    assert live.update(edges=[["p1", "p2"]])["edges"] == 1


def test_a_typed_graph_keeps_its_answers_and_refuses_unused_fields():
    graph = gs.Graph.from_tables(*make_market())
    live = gs.fit(graph, task="link", relation="bought", epochs=1, hidden=8, quiet=True).live(graph)
    live.update(edges=[{"relation": "bought", "src": 500, "dst": 4}], remove_nodes=[{"id": 3, "type": "item"}])
    expected = live.score([[500, 1], [2, 5]])
    get_live_session(live).rebuild_graph()
    np.testing.assert_allclose(live.score([[500, 1], [2, 5]])["score"], expected["score"], atol=1e-5)

    with pytest.raises(gs.InputError, match="has the relation 'follows'"):
        live.score([{"relation": "follows", "src": 1, "dst": 2}])
    with pytest.raises(gs.InputError, match="`max_rows`"):
        live.refresh(0)
