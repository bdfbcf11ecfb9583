"""An update is rejected as a whole or normalized, so that the current tables can always be rebuilt."""

import numpy as np
import pandas as pd
import pytest
from builders import get_state, make_timed_shop

import graphsage as gs


@pytest.mark.parametrize(
    ("update", "message"),
    [
        ({"nodes": [{"id": "p1", "price": 1}, {"id": "p2", "price": "cheap"}]}, "'cheap' is not a number"),
        ({"nodes": [{"id": "q", "price": 1}]}, "lacks 'brand'"),
        ({"nodes": [{"id": "p1", "prize": 1}]}, "'prize'"),
        ({"nodes": [{"price": 1, "brand": "acme"}]}, "needs an id"),
        ({"nodes": [{"id": "p1", "brand": {"a": 1}}]}, "nested"),
        ({"nodes": [{"id": "p1", "brand": "\ud800"}]}, "Unicode"),
        ({"nodes": {"id": "p1"}}, "a list"),
        ({"edges": [["p1", "p2"], ["p1", None]]}, "`edges`, row 2"),
        ({"nodes": [{"id": "\\N", "price": 1, "brand": None}]}, "needs an id"),
        ({"edges": [], "remove_nodes": [f"p{index}" for index in range(120)]}, "must keep one"),
        ({"remove_nodes": ["p1", "nobody"]}, "'nobody'"),
        ({"remove_edges": [["p1", "nobody"]]}, "'nobody'"),
    ],
)
def test_invalid_row_rejects_the_whole_update(shop_model, shop, update, message):
    graph = gs.Graph.from_tables(*shop)
    live = shop_model.live(graph)
    expected = live.predict()
    with pytest.raises(gs.InputError, match=message):
        live.update(**{"edges": [["p0", "p1"]], **update})
    pd.testing.assert_frame_equal(live.predict(), expected)
    assert live.graph().num_edges == graph.num_edges


def test_numbers_dates_and_times_are_stored_in_the_format_of_the_table():
    nodes, edges = make_timed_shop()
    nodes["since"] = pd.date_range("2023-01-01", periods=len(nodes))
    nodes["price"] = nodes["price"].astype(str).str.replace(".", ",")
    edges["t"] = 1_700_000_000_000 + 1000 * edges["t"]
    graph = gs.Graph.from_tables(nodes, edges)
    live = gs.fit(graph, label="category", time="t", epochs=1, quiet=True).live(graph)

    live.update([{"id": "p1", "since": "13/01/2024", "price": "1,5"}], [{"src": "p1", "dst": "p0", "t": 1_700_000_100}])
    live.update(
        [{"id": "p2", "since": "01/13/2024", "price": 1.5}], [{"src": "p2", "dst": "p0", "t": "2023-11-14 22:15"}]
    )

    dataset = live.graph().dataset
    (edge_table,) = dataset.edges.values()
    node_columns = dataset.nodes[""].table.columns
    assert edge_table.table.columns["t"][-2:].to_pylist() == [1_700_000_100_000] * 2
    assert node_columns["since"][-2:].to_pylist() == [pd.Timestamp("2024-01-13")] * 2
    assert node_columns["price"][-2:].to_pylist() == ["1,5"] * 2
    assert len(live.predict()) == len(nodes)


@pytest.mark.parametrize(
    ("suffix", "write_table"), [("csv", pd.DataFrame.to_csv), ("parquet", pd.DataFrame.to_parquet)]
)
def test_accepted_updates_rebuild_with_the_same_ids_and_roles(suffix, write_table, tmp_path):
    ids = np.arange(60)
    nodes = pd.DataFrame({"id": ids, "price": ids / 7, "since": pd.date_range("2024", periods=60), "kind": ids % 2})
    edges = pd.DataFrame({"src": ids[:-1], "dst": ids[1:], "target": 2.5, "w": ids[:-1] % 3 + 1})
    write_table(nodes, tmp_path / f"nodes.{suffix}", index=False)
    write_table(edges, tmp_path / f"edges.{suffix}", index=False)
    graph = gs.Graph.from_tables(tmp_path / f"nodes.{suffix}", tmp_path / f"edges.{suffix}")
    live = gs.fit(graph, label="kind", weight="w", directed=True, epochs=1, quiet=True).live(graph)

    live.update([{"id": 1, "price": True}, {"id": "7.00", "since": 45292}], remove_edges=[[3, 4]])
    live.update([{"id": "Total", "price": 1, "since": "2024-05-01"}])
    with pytest.raises(gs.InputError, match="not a date"):
        live.update([{"id": 2, "since": 5}])
    with pytest.raises(gs.InputError, match="not among the nodes"):
        live.predict(["--5"])

    similar = live.similar([7, "Total"], top=60)
    assert set(similar["id"]) == {7, "Total"}
    assert set(similar["target"]) == {*range(60), "Total"}
    assert live.graph().num_edges == 58
    retrained_roles = get_state(gs.fit(live.graph(), label="kind", epochs=1, quiet=True)).roles
    assert retrained_roles.weight == "w"
    assert retrained_roles.directed


def test_a_node_column_may_be_named_type():
    movies = pd.DataFrame({"id": range(30), "type": ["series", "film", "short"] * 10, "good": np.arange(30) % 2})
    graph = gs.Graph.from_tables({"movie": movies}, {"user:saw:movie": {"user": [1, 2, 3], "movie": [4, 5, 6]}})
    live = gs.fit(graph, label="good", epochs=1, quiet=True).live(graph)
    live.update([{"id": 30, "type": "series"}, {"id": 31, "node_type": "movie", "type": "movie"}])
    assert live.graph().dataset.nodes["movie"].table.columns["type"][-2:].to_pylist() == ["series", "movie"]
    for row in ({"id": 32, "node_type": "flim"}, {"id": 32, "node_type": "flim", "type": "short"}):
        with pytest.raises(gs.InputError, match="needs a 'type' or 'node_type'"):
            live.update([row])
