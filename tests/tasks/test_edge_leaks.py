"""No later date, later label or trained edge reaches a result or a score through the edge table."""

import numpy as np
import pandas as pd
import pytest
from builders import get_state, has_same_weights

import graphsage as gs
from graphsage.errors import InputError

START = pd.Timestamp("2024-01-01")
NODE_COUNT = 40
EDGE_COUNT = 300
OPTIONS = {"epochs": 1, "hidden": 8, "quiet": True}


def to_dates(days):
    return START + pd.to_timedelta(days, "D")


def make_edges():
    """Return one edge for each day, between distinct pairs."""
    rng = np.random.default_rng(0)
    sources, targets = rng.permutation(np.column_stack(np.triu_indices(NODE_COUNT, 1)))[:EDGE_COUNT].T
    days = np.arange(EDGE_COUNT)
    return pd.DataFrame(
        {"source": sources, "target": targets, "time": to_dates(days), "fraud": rng.random(EDGE_COUNT) < 0.3}
    )


def fit_edges(edges, nodes=None, **options):
    return gs.fit(gs.Graph.from_tables(nodes, edges), **OPTIONS | options)


def test_date_after_its_edge_is_blank():
    blank = make_edges()
    blank["disputed"] = (blank["time"] - pd.Timedelta(days=1)).where(blank.index % 4 == 0)
    leaking = blank.assign(
        disputed=blank["disputed"].fillna((blank["time"] + pd.Timedelta(days=9)).where(blank["fraud"]))
    )
    models = [fit_edges(edges, label="fraud", time="time", edge_feature="disputed") for edges in (blank, leaking)]
    assert has_same_weights(*models)
    scores = [
        models[0].predict(gs.Graph.from_tables(None, edges), pairs=edges)["score"]
        for edges in (blank, leaking, blank.assign(disputed=pd.NaT))
    ]
    np.testing.assert_array_equal(scores[0], scores[1])
    assert not np.allclose(scores[0], scores[2])


@pytest.mark.parametrize("option", [{"label_delay": "20d"}, {"label_time": "reported"}])
def test_edge_labels_are_known_when_the_next_split_starts(option):
    edges = make_edges()
    model = fit_edges(
        edges.assign(reported=edges["time"] + pd.Timedelta(days=20)), label="fraud", time="time", **option
    )
    times = model.split.groupby("split", observed=True)["time"]
    assert (times.min()["val"] - times.max()["train"]).days == (times.min()["test"] - times.max()["val"]).days == 20
    assert times.size()["test"] == 45


def test_edge_labels_with_an_unused_time_are_tested_on_the_newest():
    edges = make_edges()
    split = fit_edges(edges, label="fraud").split.merge(edges, on=["source", "target"])
    assert split.sort_values("time")["split"].tolist() == ["train"] * 240 + ["val"] * 30 + ["test"] * 30


def test_encoded_graph_lacks_later_node_dates():
    nodes = pd.DataFrame(
        {"id": range(NODE_COUNT), "label": np.arange(NODE_COUNT) % 2, "closed": to_dates(range(NODE_COUNT))}
    )
    model = fit_edges(make_edges(), nodes, label="label", time="time")
    x = model.encode(gs.Graph.from_tables(nodes, make_edges()[:10])).node_features
    assert x.any(1).tolist() == [True] * 10 + [False] * 30


def test_window_keeps_an_edge_without_a_time():
    users = pd.DataFrame({"id": range(NODE_COUNT), "label": np.arange(NODE_COUNT) % 2})
    cities = pd.DataFrame({"id": range(5), "area": [1.0, 2.5, 4.0, 8.5, 9.0], "founded": to_dates([-900] * 5)})
    homes = pd.DataFrame({"source": range(NODE_COUNT), "target": np.arange(NODE_COUNT) % 5})
    edges = {"user:pays:user": make_edges(), "user:lives:city": homes}
    options = {"label": "label", "time": "time", "table_time": {"city": "founded"}, "window": "7d"}
    model = fit_edges(edges, {"user": users, "city": cities}, **options)
    assert any("area" in feature.name for feature in get_state(model).aggregate_plan.features)
    graph = gs.Graph.from_tables({"user": users, "city": cities}, edges)
    effects = {
        row["id"]: row["effect"]
        for row in model.explain(graph, 3, node_type="user", top=99)["neighbours"]
        if row["type"] == "city"
    }
    assert effects[3] != 0


@pytest.mark.parametrize(
    "options",
    [{"task": "link", "ignore": "time"}, {"task": "link", "time": "time"}, {"label": "fraud", "time": "time"}],
)
def test_another_split_column_cannot_score_trained_edges(options, tmp_path):
    edges = make_edges()
    fit_edges(edges[:250], **options).save(tmp_path / "model")
    model = gs.load(tmp_path / "model")
    held_out = set(model.split.query("split != 'train'")[["source", "target"]].itertuples(index=False, name=None))
    trained = [row for row in range(150) if (edges["source"][row], edges["target"][row]) not in held_out]

    def evaluate_rows(rows):
        table = edges.assign(fold=np.where(edges.index.isin(rows), "test", "train"))
        return model.evaluate(gs.Graph.from_tables(None, table), split="fold")["test"]

    assert evaluate_rows([*trained, *range(250, 300)]) == evaluate_rows(range(250, 300))
    with pytest.raises(InputError, match="no held-out edges"):
        evaluate_rows(trained)
