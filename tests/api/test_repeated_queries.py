"""Queries that reuse an encoded graph, or that encode only a neighborhood."""

import gc
import weakref

import numpy as np
import pandas as pd
import pytest
import torch
from builders import fit_accounts, fit_model, get_fitted_model, make_accounts, make_market, make_shop, make_timed_shop

import graphsage as gs
from graphsage.data.ids import Ids
from graphsage.data.table import Table
from graphsage.features.graph_encoder import TableGraphEncoder
from graphsage.io.reader import read_table
from graphsage.model.session_cache import MAX_CACHED_SESSIONS


@pytest.fixture(scope="module")
def model():
    return fit_model(*make_shop(), layers=2, hidden=8, epochs=2)


@pytest.fixture
def encoded_row_counts(monkeypatch):
    """The number of nodes in each call of `encode_nodes`."""
    encode_nodes = TableGraphEncoder.encode_nodes
    row_counts = []

    def record_row_count(encoder, tables):
        row_counts.append(sum(map(len, tables.values())))
        return encode_nodes(encoder, tables)

    monkeypatch.setattr(TableGraphEncoder, "encode_nodes", record_row_count)
    return row_counts


def test_repeated_queries_encode_once(model, encoded_row_counts):
    graph = gs.Graph.from_tables(*make_shop())
    first = model.predict(graph)
    with pytest.raises(gs.InputError, match="not among"):
        model.predict(graph, only=["unknown"])
    model.embed(graph, only=["p3"])
    model.similar(graph, only=["p3"])
    assert model.predict(graph).equals(first)
    assert encoded_row_counts == [120]


def test_nothing_is_cached_under_a_memory_budget(model, encoded_row_counts):
    graph = gs.Graph.from_tables(*make_shop())
    with gs.using(memory="2GB"):
        model.predict(graph)
        model.predict(graph)
    assert encoded_row_counts == [120, 120]


def test_a_graph_is_a_snapshot_of_its_data_frames(model):
    nodes, edges = make_shop()
    expected = model.predict(gs.Graph.from_tables(nodes, edges))
    graph = gs.Graph.from_tables(nodes, edges)
    nodes.loc[:, "price"] = 0.0
    assert model.predict(graph).equals(expected)
    assert not model.predict(gs.Graph.from_tables(nodes, edges)).equals(expected)


def test_an_edit_of_tensors_changes_the_next_result():
    x = torch.randn(30, 4)
    graph = gs.Graph(x, torch.randint(30, (2, 90)))
    model = gs.fit(graph, label=np.array(["a", "b", "c"] * 10), layers=2, hidden=8, epochs=1, quiet=True)
    before = model.predict(graph)
    x.neg_()
    assert not model.predict(graph).equals(before)


def test_each_cutoff_has_its_own_session():
    tables = make_timed_shop()
    model = fit_model(*tables, layers=2, hidden=8, epochs=1)
    graph = gs.Graph.from_tables(*tables, time="t")
    for as_of in (10, 50, 10, None):
        expected = model.predict(gs.Graph.from_tables(*tables, time="t"), as_of=as_of)
        assert model.predict(graph, as_of=as_of).equals(expected)


def test_sessions_are_released_with_their_graph_or_evicted(model):
    def open_session(graph):
        with get_fitted_model(model).start_cached_query(graph.source) as session:
            return weakref.ref(session)

    graphs = [gs.Graph.from_tables(*make_shop(30)) for _ in range(MAX_CACHED_SESSIONS + 1)]
    sessions = [open_session(graph) for graph in graphs]
    graphs.pop()
    gc.collect()
    assert [session() is not None for session in sessions] == [False, *[True] * (MAX_CACHED_SESSIONS - 1), False]


def fit_weighted_shop(**options):
    nodes, edges = make_shop(600)
    tables = (nodes, edges[:600].assign(w=np.arange(600) % 3 + 0.5))
    graph = gs.Graph.from_tables(*tables, weight="w", directed=True)
    return (
        gs.fit(graph, label="category", layers=2, hidden=8, epochs=2, quiet=True, **options),
        graph,
        ["p7", "p3", "p7"],
    )


def fit_blend():
    nodes, edges = make_accounts()
    return *fit_accounts("risk", (nodes, edges[:300]), estimator="trees", epochs=1), [5, 2]


def fit_typed_market():
    graph = gs.Graph.from_tables(*make_market())
    return gs.fit(graph, label="taste", layers=1, hidden=8, epochs=1, quiet=True), graph, [40]


@pytest.mark.slow
@pytest.mark.parametrize(
    "fit_case",
    [
        pytest.param(lambda: fit_weighted_shop(aggr="gcn"), id="gcn"),
        pytest.param(lambda: fit_weighted_shop(aggr="lstm", node_vectors="on"), id="lstm with node vectors"),
        pytest.param(lambda: fit_weighted_shop(aggr="mean+sum", known_labels="on"), id="known labels"),
        pytest.param(fit_blend, id="trees"),
        pytest.param(fit_typed_market, id="typed"),
    ],
)
def test_a_neighborhood_gives_the_results_of_the_whole_graph(fit_case, monkeypatch):
    model, graph, ids = fit_case()
    fitted_model = get_fitted_model(model)

    def run_queries():
        with fitted_model.start_query(graph.source) as session:
            predictions = fitted_model.predict(session, only=ids).to_pandas()
            embeddings = fitted_model.embed(session, only=ids).to_pandas()["embedding"]
            query = fitted_model.task.resolve_query(fitted_model.state, session, ids)
            query_graph, _ = session.get_query_graph(query.indices, fitted_model.state.radius)
        return predictions, np.stack(embeddings), query_graph.num_nodes

    expected_predictions, expected_embeddings, whole_node_count = run_queries()
    monkeypatch.setattr("graphsage.features.lazy_encoding.MIN_PARTIAL_NODES", 0)
    predictions, embeddings, node_count = run_queries()
    assert node_count <= whole_node_count / 4
    pd.testing.assert_frame_equal(predictions, expected_predictions, atol=1e-5)
    np.testing.assert_allclose(embeddings, expected_embeddings, atol=1e-5)


def test_only_encodes_the_neighborhood(model, encoded_row_counts, monkeypatch):
    monkeypatch.setattr("graphsage.features.lazy_encoding.MIN_PARTIAL_NODES", 0)
    nodes, _ = make_shop()
    path = pd.DataFrame({"src": nodes["id"][:-1].to_numpy(), "dst": nodes["id"][1:].to_numpy()})
    graph = gs.Graph.from_tables(nodes, path)
    model.predict(graph, only=["p50"])
    model.embed(graph, only=["p50"])
    assert encoded_row_counts == [5]


@pytest.mark.parametrize("format_id", [int, "n{}".format, lambda index: "é" if index == 0 else str(index)])
@pytest.mark.parametrize("query", [7, 7.0, "7", " n7 ", "é", "unknown", -1, 10**6])
def test_a_binary_search_finds_the_same_ids_as_hashing(format_id, query, monkeypatch):
    def read_ids(values) -> Table:
        return read_table({"id": values}, "id")

    keys = read_ids(sorted(map(format_id, range(20)))).columns["id"]
    column = read_ids([query]).get_column("id")
    expected = Ids(keys, keys).find_indices(column)
    monkeypatch.setattr("graphsage.data.ids._MIN_IDS_PER_BINARY_SEARCH", 1)
    np.testing.assert_array_equal(Ids(keys, keys).find_indices(column), expected)
