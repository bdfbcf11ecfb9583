"""Ids of every type, and joining tables on them."""

import datetime
import tracemalloc
import uuid

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from builders import fit_model

import graphsage as gs
from graphsage.data.ids import normalize_id


def make_edges(*pairs, **columns):
    return pd.DataFrame(list(pairs), columns=["src", "dst"]).assign(**columns)


def list_edges(graph):
    ids = graph.ids
    return sorted((ids[source], ids[target]) for source, target in graph.edge_index.T.tolist())


@pytest.mark.parametrize(
    "ids",
    [
        ["007", "7", "07", "7.0"],
        ["1", "2", "3", "4"],
        ["NA", "null", "nan", "é 中"],
        ["1", "2", "NA", "4"],
        [2**63 - 1, 2**63 - 2, -5, 0],
        [2**64 - 1, 2**64 - 2, 5, 0],
        [0.5, 1.0, -2.25, 1e-9],
        [1, "a", 2, "b"],
        [uuid.UUID(int=number) for number in range(4)],
        [b"\xff", b"\x00", b"a", b"b"],
        [datetime.date(2024, 1, day) for day in range(1, 5)],
    ],
)
def test_ids_are_returned_as_given(ids):
    nodes = pd.DataFrame({"id": ids, "size": [1, 2, 3, 5], "category": list("abab")})
    edges = pd.DataFrame({"src": nodes["id"][:2].to_numpy(), "dst": nodes["id"][2:].to_numpy()})
    graph = gs.Graph.from_tables(nodes, edges)
    model = fit_model(nodes, edges, epochs=1)
    actual = model.predict(graph)["id"].tolist()
    assert actual == ids
    assert list(map(type, actual)) == list(map(type, ids))
    assert graph.num_edges == 4
    assert model.predict(graph, only=ids[2:0:-1])["id"].tolist() == ids[2:0:-1]


def test_ids_match_across_types(tmp_path):
    (tmp_path / "edges.csv").write_text("src,dst\n10, 20.0\n30,\n\\N,10\n")
    for edges in (tmp_path / "edges.csv", make_edges((10, 20.0), (30, np.nan))):
        graph = gs.Graph.from_tables(pd.DataFrame({"id": [10, 20, 30]}), edges)
        assert graph.ids == [10, 20, 30]
        assert list_edges(graph) == [(10, 20), (20, 10)]
    (tmp_path / "nodes.csv").write_text("id\n007\n7\n")
    assert gs.Graph.from_tables(tmp_path / "nodes.csv", make_edges((7, 7))).ids == ["007", "7"]


@pytest.mark.parametrize(
    ("value", "is_integer_type", "expected"),
    [
        (12, True, "12"),
        (12.0, False, "12"),
        (" 12.0 ", True, "12"),
        ("12.0", False, "12.0"),
        ("007", True, "007"),
        ("e\u0301", False, "é"),
        (" ", False, None),
        ("\\N", True, None),
    ],
)
def test_one_python_id_is_normalized_like_a_column(value, is_integer_type, expected):
    assert normalize_id(value, is_integer_type=is_integer_type) == expected


def test_unlisted_id_is_kept_and_counted(shop, shop_model, capsys):
    nodes, edges = shop
    graph = gs.Graph.from_tables(nodes, pd.concat([edges, make_edges(("p0", "new"), ("newer", "new"))]))
    assert "2 ids with no node row" in capsys.readouterr().err
    predictions = shop_model.predict(graph).set_index("id")
    assert len(predictions) == 122
    assert predictions.loc["new", "prediction"] == "garden"


def test_tables_without_common_ids_are_rejected_with_examples(shop):
    with pytest.raises(gs.InputError, match=r"share almost no ids.*'p0'.*'q1'"):
        gs.Graph.from_tables(shop[0], make_edges(("q1", "q2")))


def test_duplicate_node_rows_merge_only_if_identical():
    nodes = pd.DataFrame({"id": ["a", "b", "a"], "v": [[1.0, np.nan]] * 3, "size": [np.nan, 2, np.nan]})
    assert gs.Graph.from_tables(nodes, make_edges(("a", "b"))).ids == ["a", "b"]
    with pytest.raises(gs.InputError, match="row 3: 'a' is also the id in row 1, with another 'size'"):
        gs.Graph.from_tables(nodes.assign(size=[1, 2, 3]), make_edges(("a", "b")))


def test_duplicate_edges_merge():
    pairs = [(0, 1), (0, 1), (1, 0), (1, 2), (2, 2), (0, 3)]
    edges = make_edges(*pairs, w=[1, 2, 5, 7, 4, 0])

    def get_weights(*, directed):
        graph = gs.Graph.from_tables(pd.DataFrame({"id": range(4)}), edges, weight="w", directed=directed)
        return dict(zip(map(tuple, graph.edge_index.T.tolist()), graph.edge_weight.tolist(), strict=True))

    assert get_weights(directed=False) == {(0, 1): 4, (1, 0): 4, (1, 2): 7, (2, 1): 7, (2, 2): 4}
    assert get_weights(directed=True) == {(0, 1): 3, (1, 0): 5, (1, 2): 7, (2, 2): 4}
    assert list_edges(gs.Graph.from_tables(None, edges)) == sorted({*pairs, *(pair[::-1] for pair in pairs)})


def test_one_long_id_does_not_pad_the_others():
    ids = [f"n{number}" for number in range(100_000)] + ["x" * 5000]
    nodes = pa.table({"id": ids})
    edges = pa.table({"src": ids[1:], "dst": ids[:-1]})
    arrow_bytes_before = pa.total_allocated_bytes()
    tracemalloc.start()
    graph = gs.Graph.from_tables(nodes, edges)
    peak_bytes = tracemalloc.get_traced_memory()[1] + pa.total_allocated_bytes() - arrow_bytes_before
    tracemalloc.stop()
    assert peak_bytes < 50e6  # At a fixed width, the ids alone would take 500 MB.
    assert graph.ids == ids


def test_node_limit_is_checked_with_and_without_a_node_table(shop, monkeypatch):
    monkeypatch.setattr("graphsage.graph.validation.MAX_NODES", 100)
    nodes, edges = shop
    for node_table in (nodes, None):
        with pytest.raises(gs.InputError, match="100 nodes"):
            gs.Graph.from_tables(node_table, edges)


def test_column_limit_is_checked(shop, monkeypatch):
    monkeypatch.setattr("graphsage.data.table.MAX_COLUMNS", 3)
    with pytest.raises(gs.InputError, match="4 columns, and 3 is the limit"):
        gs.Graph.from_tables(*shop)
