"""After any sequence of updates, a live graph's results equal those of a full recompute on the same tables."""

import numpy as np
import pandas as pd
import pytest
import torch
from builders import fit_model, get_fitted_model, get_state, make_market, make_timed_shop
from hypothesis import given, settings
from hypothesis import strategies as st

import graphsage as gs
from graphsage.live import edge_store
from graphsage.live.full_recompute import FullRecomputeEngine

SIMPLE_OPTIONS = {"layers": 3, "known_labels": False, "ignore": "title", "residual": False}
LINK_OPTIONS = {"task": "link", "label": None, "ignore": "category"}
EMBED_OPTIONS = {"label": None, "node_vectors": False, "ignore": "category"}
AGGREGATORS = ("mean", "sum", "max", "min", "std", "softmax", "gcn", "max-pool", "mean-pool", "lstm")
NODE_QUERY_MODELS = {
    **{aggr: {**SIMPLE_OPTIONS, "aggr": aggr} for aggr in AGGREGATORS},
    "text": {"layers": 2, "known_labels": False},
    "text, max": {"layers": 1, "aggr": "max+sum", "known_labels": False},
    "edge values": {
        **SIMPLE_OPTIONS,
        "weight": "w",
        "edge_feature": "t",
        "directed": True,
        "layers": 4,
        "jk": "cat",
        "norm": "batch_norm",
    },
    "weights": {**SIMPLE_OPTIONS, "weight": "w", "label": "price", "ignore": ["title", "category"]},
    "vectors and labels": {"node_vectors": True, "known_labels": True, "layers": 2},
    "shortcuts": {**SIMPLE_OPTIONS, "shortcuts": 3, "layers": 1},
    "time": {**SIMPLE_OPTIONS, "time": "t", "layers": 2},
    "link": LINK_OPTIONS,
    "embed": EMBED_OPTIONS,
}
LINK_QUERY_MODELS = {
    "link": LINK_OPTIONS,
    "vectors": {**LINK_OPTIONS, "node_vectors": True},
    "directed": {**LINK_OPTIONS, "directed": True, "layers": 3},
    "weights": {**LINK_OPTIONS, "weight": "w"},
    "rank": {**LINK_OPTIONS, "task": "rank", "weight": "w", "directed": True, "edge_feature": "t"},
    "embed": EMBED_OPTIONS,
    "labels": {"layers": 2, "jk": "cat", "known_labels": False},
}
# A list of this length holds every candidate, so that ties cannot change its members.
ALL_CANDIDATES = 2000


class ReferenceTables:
    """Generates random updates, and applies them to plain data frames."""

    def __init__(self, seed, *, directed):
        self.rng = np.random.default_rng(seed)
        self.nodes, self.edges = make_timed_shop()
        self.new_node_count = 0
        self._directed = directed

    def sample_id(self):
        return str(self.rng.choice(self.nodes["id"]))

    def make_new_node(self, edge_count):
        self.new_node_count += 1
        node = {
            "id": f"new{self.new_node_count}",
            "price": self.rng.normal(12, 3),
            "brand": self.rng.choice(["acme", "zeta", None]),
            "title": "w1 w8",
        }
        return {"nodes": [node], "edges": [self._make_edge(node["id"]) for _ in range(edge_count)]}

    def make_update(self):
        match self.rng.integers(6):
            case 0:
                return self.make_new_node(edge_count=3)
            case 1:
                return {"nodes": [{"id": self.sample_id(), "price": self.rng.normal(12, 3)}]}
            case 2:
                columns = ["dst", "src"] if self.new_node_count % 2 else ["src", "dst"]
                return {"remove_edges": [self.edges[columns].iloc[self.rng.integers(len(self.edges))].tolist()]}
            case 3:  # Half of the time, an edge adds the removed node again, with missing values.
                removed_id = self.sample_id()
                edge = self._make_edge(removed_id)
                return {"remove_nodes": [removed_id], "edges": [edge] if self.rng.integers(2) else []}
            case 4:
                return {"edges": [self._make_edge(self.sample_id())]}
            case _:
                return {"edges": [self._make_edge(self.sample_id()) for _ in range(2)]}

    def apply_random_updates(self, live, count):
        for _ in range(count):
            update = self.make_update()
            live.update(**update)
            self.nodes, self.edges = self._build_tables(**update)

    def build_graph(self, **update):
        """Return the current graph, with `update` applied to a copy."""
        return gs.Graph.from_tables(*self._build_tables(**update))

    def _make_edge(self, node_id):
        source, target = self.rng.permutation([node_id, self.sample_id()]).tolist()
        return {"src": source, "dst": target, "w": float(self.rng.integers(3)), "t": 100 + self.new_node_count}

    def _build_tables(self, nodes=(), edges=(), remove_nodes=(), remove_edges=()):
        node_table = self.nodes[~self.nodes["id"].isin(remove_nodes)].set_index("id")
        edge_table = self.edges[~(self.edges["src"].isin(remove_nodes) | self.edges["dst"].isin(remove_nodes))]
        removed_pairs = list(remove_edges)
        if not self._directed:
            removed_pairs += [pair[::-1] for pair in remove_edges]
        for source, target in removed_pairs:
            edge_table = edge_table[(edge_table["src"] != source) | (edge_table["dst"] != target)]
        for row in nodes:
            for name in row.keys() - {"id"}:
                node_table.loc[row["id"], name] = row[name]
        if edges:
            edge_table = pd.concat([edge_table, pd.DataFrame(edges)])
        all_ids = node_table.index.union(list({*edge_table["src"], *edge_table["dst"]}))
        return node_table.reindex(all_ids).rename_axis("id").reset_index(), edge_table


def assert_same_rows(actual, expected):
    """Compare the embedding, or else the last column, of each id in `actual`."""
    expected = expected.set_index("id").loc[actual["id"]]
    if "embedding" in actual:
        np.testing.assert_allclose(np.stack(actual["embedding"]), np.stack(expected["embedding"]), atol=1e-4, rtol=1e-4)
    else:
        np.testing.assert_allclose(actual.iloc[:, -1], expected.iloc[:, -1], atol=1e-4, rtol=1e-4)


def assert_same_lists(actual, expected):
    assert list(actual) == list(expected)
    np.testing.assert_allclose(actual["score"], expected["score"], atol=1e-5, rtol=1e-4)
    assert actual["rank"].tolist() == expected["rank"].tolist()
    key_columns = [name for name in actual if name not in ("rank", "score")]

    def get_scores_by_pair(frame):
        return frame.astype(dict.fromkeys(key_columns, str)).set_index(key_columns).sort_index()["score"]

    pd.testing.assert_series_equal(
        get_scores_by_pair(actual), get_scores_by_pair(expected), check_dtype=False, atol=1e-5, rtol=1e-4
    )


def assert_same_link_results(model, live, graph, ids, **dry_run):
    assert_same_lists(live.recommend(ids, ALL_CANDIDATES, **dry_run), model.recommend(graph, ALL_CANDIDATES, ids))
    assert_same_lists(live.similar(ids, ALL_CANDIDATES, **dry_run), model.similar(graph, ALL_CANDIDATES, ids))
    if get_fitted_model(model).task.scores_links:
        pairs = [(source, target) for source in ids for target in ids]
        expected = model.predict(graph, pairs=pairs)
        np.testing.assert_allclose(live.score(pairs, **dry_run)["score"], expected["score"], atol=1e-5, rtol=1e-4)


def randomize_scorer(model):
    """Make the pair scorer depend on all of its inputs, most of which it ignores after so little training."""
    scorer = getattr(get_state(model).network, "scorer", None)
    if scorer is not None:
        torch.nn.init.normal_(scorer.output.weight, std=0.1)
    return model


@pytest.fixture
def full_recompute_disabled(monkeypatch):
    def raise_error(*_):
        raise AssertionError("The query rebuilt the graph.")

    monkeypatch.setattr(FullRecomputeEngine, "open_session", raise_error)


@pytest.fixture(scope="module", params=NODE_QUERY_MODELS)
def model(request):
    return fit_model(*make_timed_shop(), epochs=2, hidden=16, **NODE_QUERY_MODELS[request.param])


@pytest.mark.slow
@settings(max_examples=2)
@given(st.integers(0, 999))
def test_predictions_and_embeddings_after_random_updates(model, seed):
    reference = ReferenceTables(seed, directed=get_state(model).roles.directed)
    live = model.live(reference.build_graph())
    query_pairs = [(live.embed, model.embed)]
    if get_fitted_model(model).task.predicts_entity_labels:
        query_pairs.append((live.predict, model.predict))

    for _ in range(8):
        reference.apply_random_updates(live, reference.rng.integers(1, 4))
        query_live, query_model = query_pairs[reference.rng.integers(len(query_pairs))]
        dry_run = reference.make_new_node(edge_count=reference.rng.integers(4))
        ids = [dry_run["nodes"][0]["id"], reference.sample_id()] if reference.new_node_count % 2 else None
        assert_same_rows(query_live(ids, **dry_run), query_model(reference.build_graph(**dry_run)))
        stored_ids = [reference.sample_id() for _ in range(3)]
        assert_same_rows(query_live(stored_ids), query_model(reference.build_graph()))
        live.refresh(5)

    for query_live, query_model in query_pairs:
        expected = query_model(reference.build_graph())
        actual = query_live()
        assert len(actual) == len(expected)
        assert_same_rows(actual, expected)
        assert_same_rows(query_model(live.graph()), expected)


@pytest.mark.slow
@pytest.mark.usefixtures("full_recompute_disabled")
def test_100_000_edge_updates_accumulate_no_error(monkeypatch):
    monkeypatch.setattr(edge_store, "MIN_ROWS_TO_REINDEX", 3000)
    num_nodes = 3000
    rng = np.random.default_rng(0)
    x = torch.randn(num_nodes, 8)
    graph = gs.Graph(x, torch.randint(num_nodes, (2, 3000)))
    model = gs.fit(graph, label=x[:, 0] > 0, aggr="sum", layers=3, epochs=2, known_labels=False, quiet=True)
    live = model.live(graph)
    pairs = graph.edge_index.T.tolist()
    for _ in range(100):
        removed_pairs = {tuple(pairs[index]) for index in rng.integers(len(pairs), size=500)}
        added_pairs = rng.integers(num_nodes, size=(550, 2)).tolist()
        live.update(edges=added_pairs, remove_edges=list(removed_pairs))
        pairs = [pair for pair in pairs if tuple(pair) not in removed_pairs] + added_pairs
        live.predict(rng.integers(num_nodes, size=30))
    assert_same_rows(live.embed(), model.embed(gs.Graph(x, torch.tensor(pairs).T)))


def test_dry_run_recomputes_only_half_the_depth(monkeypatch):
    ring = torch.stack([torch.arange(500), torch.arange(500).roll(1)])
    graph = gs.Graph(torch.randn(500, 4), torch.cat([ring, ring.flip(0)], dim=1))
    model = gs.fit(graph, label=torch.arange(500) % 2, layers=6, epochs=1, known_labels=False, quiet=True)
    live = model.live(graph)
    sage = get_state(model).network.backbone.sage
    run_layer = sage.run_layer
    row_counts = []

    def count_rows(depth, x, blocks):
        row_counts.append(blocks[0].num_targets)
        return run_layer(depth, x, blocks)

    monkeypatch.setattr(sage, "run_layer", count_rows)
    live.predict(nodes=[{"id": "new", "x": [1, 2, 3, 4]}], edges=[["new", 7], [7, "new"]])
    assert row_counts == [2, 4, 6, 4, 2, 1]

    row_counts.clear()
    live.update(edges=[[0, 250]])
    live.predict([100])  # More than six hops from the new edge.
    assert row_counts == []


@pytest.mark.slow
@pytest.mark.usefixtures("full_recompute_disabled")
@pytest.mark.parametrize("model_name", LINK_QUERY_MODELS)
def test_lists_and_scores_after_random_updates(model_name):
    model = randomize_scorer(fit_model(*make_timed_shop(), epochs=2, hidden=16, **LINK_QUERY_MODELS[model_name]))
    reference = ReferenceTables(seed=len(model_name), directed=get_state(model).roles.directed)
    live = model.live(reference.build_graph())
    for _ in range(6):
        reference.apply_random_updates(live, 3)
        dry_run = reference.make_new_node(edge_count=reference.rng.integers(4))
        stored_ids = sorted({reference.sample_id() for _ in range(3)})
        ids = [dry_run["nodes"][0]["id"], *stored_ids]
        assert_same_link_results(model, live, reference.build_graph(**dry_run), ids, **dry_run)
        assert_same_link_results(model, live, reference.build_graph(), stored_ids)


@pytest.mark.slow
@pytest.mark.usefixtures("full_recompute_disabled")
def test_paths_through_a_hub_follow_the_id_order():
    rng = np.random.default_rng(0)
    nodes = pd.DataFrame({"id": rng.permutation(1500), "size": rng.normal(size=1500)})
    star = pd.DataFrame({"src": 0, "dst": range(100, 1500)})
    path = pd.DataFrame({"src": range(1, 1499), "dst": range(2, 1500)})
    edges = pd.concat([star, path])
    model = randomize_scorer(fit_model(nodes, edges, task="link", label=None, epochs=1, hidden=8, node_vectors=False))
    live = model.live(gs.Graph.from_tables(nodes, edges))
    # The text id changes the order of all ids from numeric to lexicographic.
    for new_id, neighbor_id in ((-5, 0), ("word", 900), (9999, 0), (10_000, 900)):
        new_nodes = [{"id": new_id, "size": 1.0}]
        new_edges = [{"src": neighbor_id, "dst": new_id}]
        graph = gs.Graph.from_tables(
            pd.concat([nodes, pd.DataFrame(new_nodes)]).astype({"id": str}),
            pd.concat([edges, pd.DataFrame(new_edges)]).astype(str),
        )
        assert_same_link_results(model, live, graph, [new_id, 0, 900], nodes=new_nodes, edges=new_edges)


@pytest.mark.usefixtures("full_recompute_disabled")
def test_lists_in_an_implicit_bipartite_graph():
    rng = np.random.default_rng(0)
    edges = pd.DataFrame({"src": rng.integers(30, size=300), "dst": rng.integers(100, 140, size=300)})
    edges["stars"] = rng.integers(1, 6, size=300)
    model = randomize_scorer(fit_model(None, edges, task="rank", label=None, weight="stars", epochs=1))
    assert get_state(model).link_plan.is_implicit_bipartite
    live = model.live(gs.Graph.from_tables(None, edges))
    assert len(live.recommend([0]))  # This fills the caches that the update must invalidate.

    added_edges = [{"src": 50, "dst": 101, "stars": 5}, {"src": 50, "dst": 150, "stars": 1}]
    live.update(edges=added_edges, remove_nodes=[3, 102])
    edges = pd.concat([edges[(edges["src"] != 3) & (edges["dst"] != 102)], pd.DataFrame(added_edges)])
    assert_same_link_results(model, live, gs.Graph.from_tables(None, edges), [50, 150, 0, 101])


@pytest.mark.slow
@pytest.mark.usefixtures("full_recompute_disabled")
def test_lists_in_a_typed_graph():
    graph = gs.Graph.from_tables(*make_market())
    model = randomize_scorer(gs.fit(graph, task="link", ignore="taste", epochs=1, quiet=True))
    live = model.live(graph)
    live.recommend([0])  # This fills the caches that the update must invalidate.
    live.update(edges=[{"relation": "bought", "src": 500, "dst": item} for item in (1, 4, 900)])

    ids = [{"id": 500, "type": "user"}, {"id": 900, "type": "item"}, {"id": 1, "type": "item"}]
    id_table = pd.DataFrame(ids)
    assert_same_lists(live.recommend(ids, ALL_CANDIDATES), model.recommend(live.graph(), ALL_CANDIDATES, id_table))
    assert_same_lists(live.similar(ids, ALL_CANDIDATES), model.similar(live.graph(), ALL_CANDIDATES, id_table))


@pytest.mark.usefixtures("full_recompute_disabled")
def test_lists_in_a_tensor_graph_with_directed_edges():
    x = torch.randn(80, 4)
    edge_index = torch.randint(80, (2, 300))
    model = randomize_scorer(gs.fit(gs.Graph(x, edge_index), task="link", epochs=1, quiet=True))
    live = model.live(gs.Graph(x, edge_index))
    live.recommend([0])  # This fills the caches that the update must invalidate.
    added_pairs = [[0, 5], [9, 5]]
    live.update(edges=added_pairs)
    updated_graph = gs.Graph(x, torch.cat([edge_index, torch.tensor(added_pairs).T], dim=1))
    assert_same_link_results(model, live, updated_graph, [0, 5, 9])
