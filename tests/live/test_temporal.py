"""A live graph with times equals a full recompute after any updates, without rebuilding its tables."""

import numpy as np
import pandas as pd
import pytest
from builders import get_state

import graphsage as gs
from graphsage.api.live import get_live_session
from graphsage.errors import InputError
from graphsage.live.changes import Node
from graphsage.live.full_recompute import FullRecomputeEngine
from graphsage.live.temporal import engine

START = pd.Timestamp("2024-01-01")
NODE_COUNT = 30
EDGE_COUNT = 400
DAY_COUNT = 60
OPTIONS = {"time": "time", "epochs": 1, "hidden": 8, "recent": 3, "quiet": True}
EDGE_LABEL = {"label": "fraud", "edge_feature": ["amount", "settled"], "ignore": "kind"}
CASES = {
    "node label": {"label": "kind", "label_time": "reviewed", "window": "20d", "estimator": "auto", "layers": 2},
    "node times": {"label": "kind", "node_time": "joined", "directed": True, "edge_feature": "amount"},
    "delayed edge label": {**EDGE_LABEL, "label_delay": "2d", "directed": True, "estimator": "auto"},
    "edge label times": {**EDGE_LABEL, "label_time": "reported", "node_time": "joined", "estimator": "trees"},
    "link": {"task": "link", "ignore": "kind", "edge_feature": "amount", "node_vectors": True, "window": "30d"},
    "typed link": {"task": "link", "relation": "pays", "table_time": {"user": "joined", "city": "founded"}},
    "typed label": {"label": "kind", "table_time": {"user": "joined", "city": "founded"}, "window": "9d"},
}


def format_day(day):
    return str((START + pd.Timedelta(days=int(day))).date())


def make_node(rng, node_id):
    days = {"joined": rng.integers(-5, 20), "reviewed": rng.integers(20, DAY_COUNT), "renewed": rng.integers(80)}
    row = {"id": node_id, "size": round(rng.normal(), 2), "kind": str(rng.choice(["a", "b"]))}
    return row | {name: format_day(day) for name, day in days.items()}


def make_payment(rng, ids, day):
    """Many payments share a day, so that `recent` must break ties, and some lead from a node to itself."""
    source, target = (ids[index] for index in rng.integers(len(ids), size=2))
    amount = round(rng.lognormal(3, 1), 3)
    days = {"time": day, "settled": day + rng.integers(-2, 2), "reported": day + rng.integers(3)}
    row = {"source": source, "target": target, "amount": amount, "fraud": bool(amount > 30)}
    return row | {name: format_day(day) for name, day in days.items()}


def make_tables(*, is_typed):
    rng = np.random.default_rng(0)
    ids = list(range(0, 2 * NODE_COUNT, 2))
    nodes = pd.DataFrame([make_node(rng, node_id) for node_id in rng.permutation(ids).tolist()])
    edges = pd.DataFrame([make_payment(rng, ids, day) for day in rng.integers(DAY_COUNT, size=EDGE_COUNT)])
    if not is_typed:
        return nodes, edges
    cities = pd.DataFrame(
        {"id": ["x", "y", "z"], "area": [1.5, 2.5, 9.0], "founded": list(map(format_day, (-90, 3, 9)))}
    )
    homes = pd.DataFrame({"source": ids, "target": rng.choice(cities["id"], len(ids))})
    return {"user": nodes, "city": cities}, {"user:pays:user": edges, "user:lives:city": homes}


@pytest.fixture(scope="module", params=CASES)
def case(request):
    tables = make_tables(is_typed=request.param.startswith("typed"))
    graph = gs.Graph.from_tables(*tables)
    options = OPTIONS | CASES[request.param]
    if options.get("estimator") == "trees":
        options = {name: value for name, value in options.items() if name not in ("epochs", "hidden", "recent")}
    model = gs.fit(graph, **options)
    assert (get_state(model).blend is not None) >= (options.get("estimator") == "trees")
    return model, graph


class Stream:
    """Generates updates of every kind, and tracks the payments that they leave in the graph."""

    def __init__(self, *, is_typed):
        self.rng = np.random.default_rng(1)
        self.ids = list(range(0, 2 * NODE_COUNT, 2))
        self.payments = make_tables(is_typed=False)[1].to_dict("records")
        self.node_fields = {"type": "user"} if is_typed else {}
        self.edge_fields = {"relation": "pays"} if is_typed else {}
        self.day = DAY_COUNT

    def take_address(self):
        payment = self.payments.pop(self.rng.integers(len(self.payments)))
        return {name: payment[name] for name in ("source", "target", "time", "amount")} | self.edge_fields

    def make_payments(self, count):
        days = np.where(self.rng.random(count) < 0.5, self.day, self.rng.integers(self.day, size=count))
        return [make_payment(self.rng, self.ids, day) | self.edge_fields for day in days]

    def make_update(self, step):
        self.day += 1
        removed_id = self.ids.pop(self.rng.integers(len(self.ids)))
        pair = {name: self.payments[step][name] for name in ("source", "target")}
        self.payments = [
            payment
            for payment in self.payments
            if {payment["source"], payment["target"]} != set(pair.values())
            and removed_id not in (payment["source"], payment["target"])
        ]
        update = {
            "remove_nodes": [{"id": removed_id} | self.node_fields],
            "remove_edges": [pair | self.edge_fields, self.take_address()],
            "edit_edges": [
                self.take_address() | {"set": values}
                for values in ({"fraud": None}, {"amount": 7.5, "time": format_day(step)}, {"fraud": True})
            ],
        }
        # The text id changes the order of all ids.
        new_ids = [2 * step + 1, removed_id] if step != 2 else ["text"]
        changed_rows = [{"id": self.ids[0], "size": step}, {"id": self.ids[1], "joined": format_day(9 * step)}]
        update["nodes"] = [
            row | self.node_fields for row in (*(make_node(self.rng, i) for i in new_ids), *changed_rows)
        ]
        self.ids += new_ids
        update["edges"] = self.make_payments(12)
        self.payments += update["edges"]
        if self.edge_fields:
            update["edges"] = [*update["edges"], {"source": new_ids[0], "target": "y", "relation": "lives"}]
        return update


def assert_same_results(actual, expected):
    if "embedding" in expected:
        np.testing.assert_allclose(np.stack(actual["embedding"]), np.stack(expected["embedding"]), atol=1e-4)
    columns = expected.select_dtypes("floating").columns
    np.testing.assert_allclose(actual[columns], expected[columns], atol=1e-4)
    assert list(actual.columns) == list(expected.columns)


def reject_rebuilds(monkeypatch):
    def raise_error(*_):
        raise AssertionError("The graph was rebuilt from its tables.")

    monkeypatch.setattr(FullRecomputeEngine, "_build_session", raise_error)


def check_queries(model, live, graph, stream, **dry_run):
    """Compare the results of `live` with those on `graph`, as of now and as of a time for each row."""
    ids = [{"id": node_id} | stream.node_fields for node_id in stream.ids]
    timed_ids = [row | {"time": format_day(45 + index)} for index, row in enumerate(ids)]
    for rows in (ids, timed_ids):
        only = pd.DataFrame(rows).astype(str)
        assert_same_results(live.embed(rows, **dry_run), model.embed(graph, only=only))
        if get_state(model).link_plan is None:
            assert_same_results(live.predict(rows, **dry_run), model.predict(graph, only=only))
    if get_state(model).link_plan is not None:
        pairs = pd.DataFrame([*stream.payments[-8:], stream.payments[0] | {"target": 9999}]).drop(columns="fraud")
        pairs = pairs.drop(columns=list(stream.edge_fields)).astype({"source": str, "target": str})
        for table in (pairs, pairs.drop(columns="time")):
            assert_same_results(live.score(table, **dry_run), model.predict(graph, pairs=table))


@pytest.mark.slow
def test_results_follow_updates_exactly(case, monkeypatch):
    model, graph = case
    reject_rebuilds(monkeypatch)
    live = model.live(graph)
    stream = Stream(is_typed=graph.dataset.is_typed)
    for step in range(4):
        update = stream.make_update(step)
        assert live.update(**update)["edit_edges"] == 3
        check_queries(model, live, live.graph(), stream)

    unchanged_graph = live.graph()
    rows = {"nodes": [{"id": stream.ids[2], "size": 5, "joined": format_day(30)} | stream.node_fields]}
    stream.day += 9
    rows["edges"] = stream.make_payments(40)
    updated = model.live(unchanged_graph)
    updated.update(**rows)
    check_queries(model, live, updated.graph(), stream, **rows)
    check_queries(model, live, unchanged_graph, stream)


@pytest.mark.slow
@pytest.mark.parametrize("case", ["node label", "link"], indirect=True)
def test_explanation_reads_only_nearby_edges(case, monkeypatch):
    model, graph = case
    live = model.live(graph)
    far_ids = [1001, 1003]
    edges = [make_payment(np.random.default_rng(seed), [far_ids[seed % 2], 1005], 70) for seed in range(4)]
    live.update(edges=[*edges, make_payment(np.random.default_rng(0), [0, 2], 65)])
    selection = get_live_session(live)._graph.engine.select_explained_edges([Node("", "1001")], [], None)
    assert len(selection.edge_numbers) <= len(edges)

    for node_id in (0, 1001):
        expected = model.explain(live.graph(), node_id, top=3)
        (actual,) = live.explain([node_id], top=3)
        assert actual["summary"] == expected["summary"]
        for key in ("neighbours", "columns"):
            pd.testing.assert_frame_equal(pd.DataFrame(actual[key]), pd.DataFrame(expected[key]), atol=1e-4)
    monkeypatch.setattr(engine, "_MAX_EXPANDED_EVENTS", 0)
    (sampled,) = live.explain([0], top=3)
    assert sampled["sampled"]
    assert sampled["summary"] == model.explain(live.graph(), 0, top=3)["summary"]


@pytest.mark.parametrize("case", ["node times"], indirect=True)
def test_reference_time_returns_when_the_newest_edge_is_removed(case):
    model, graph = case
    live = model.live(graph)
    expected = live.predict()
    edge = {"source": 0, "target": 2, "time": format_day(200)}
    live.update(edges=[edge])
    assert not np.allclose(live.predict()["confidence"], expected["confidence"], atol=1e-6)
    live.update(remove_edges=[edge])
    assert_same_results(live.predict(), expected)
    with pytest.raises(InputError, match="before the time from which that node exists"):
        live.predict([{"id": 0, "time": "2020-01-01"}])


@pytest.mark.slow
@pytest.mark.parametrize("case", ["delayed edge label"], indirect=True)
def test_pair_is_explained_as_in_a_batch(case, monkeypatch):
    model, graph = case
    live = model.live(graph)
    live.update(edges=[make_payment(np.random.default_rng(0), [0], 70) | {"source": 7001}])
    monkeypatch.setattr(engine, "_MAX_EXPANDED_EVENTS", 0)
    (actual,) = live.explain(pairs=[[7001, 0]], top=1)
    assert actual["summary"] == model.explain(live.graph(), pair=(7001, 0), top=1)["summary"]
