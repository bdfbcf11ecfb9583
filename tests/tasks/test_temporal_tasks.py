"""With `time`, no task sees an edge at or after its cutoff."""

from functools import cache

import numpy as np
import pandas as pd
import pytest
import torch
from builders import get_fitted_model, get_state, has_same_weights
from hypothesis import given, settings
from hypothesis import strategies as st

import graphsage as gs
from graphsage.tasks.link import objectives
from graphsage.tasks.link.pair_features import PairFeatures

NODE_IDS = np.arange(40)
NODES = pd.DataFrame({"id": NODE_IDS, "size": NODE_IDS % 7, "bad": NODE_IDS % 2, "seen": 50 + NODE_IDS})
TASK_OPTIONS = {
    "node": {"label": "bad", "label_time": "seen", "weight": "amount", "aggr": "sum+max"},
    "node_without_label_time": {"label": "bad", "window": 30, "recent": 3},
    "link": {"task": "link", "directed": True},
    "rank": {"task": "rank", "weight": "amount", "window": 40},
    "embed": {"task": "embed"},
    "edge_label": {"label": "fraud", "edge_feature": "amount", "directed": True, "label_delay": 0},
    "delayed_edge_label": {"label": "fraud", "edge_feature": "amount", "label_delay": 10},
}


def make_events(count=600, *, seed=0, start=0, stop=100):
    """Return uniformly random events among `NODES`, at integer times in [start, stop)."""
    rng = np.random.default_rng(seed)
    return pd.DataFrame(
        {
            "src": rng.integers(len(NODES), size=count),
            "dst": rng.integers(len(NODES), size=count),
            "t": rng.integers(start, stop, count),
            "amount": rng.lognormal(size=count),
            "fraud": rng.random(count) < 0.3,
        }
    )


def fit_on_events(edges, nodes=NODES, **options):
    defaults = {"time": "t", "epochs": 2, "hidden": 16, "quiet": True}
    return gs.fit(gs.Graph.from_tables(nodes, edges), **(defaults | options))


@cache
def get_model(task):
    """Return the model of `TASK_OPTIONS[task]` on `make_events()`, which is fitted once."""
    return fit_on_events(make_events(), **TASK_OPTIONS[task])


def compute_predictions(model, edges, *, as_of=None):
    """Predict all nodes, or 30 fixed pairs."""
    pairs = None
    if not get_fitted_model(model).task.predicts_entity_labels:
        pairs = make_events(30, seed=5).drop(columns="t")
    return model.predict(gs.Graph.from_tables(NODES, edges), pairs=pairs, as_of=as_of)


def run_all_queries(model, edges, *, as_of):
    graph = gs.Graph.from_tables(NODES, edges)
    predictions = compute_predictions(model, edges, as_of=as_of)
    return [predictions, model.embed(graph, as_of=as_of), model.recommend(graph, 3, as_of=as_of)]


@pytest.mark.slow
@pytest.mark.parametrize("task", TASK_OPTIONS)
@settings(max_examples=6)
@given(cutoff=st.integers(1, 99), seed=st.integers(0, 999), kept_fraction=st.floats(0, 1))
def test_later_edges_change_no_output(task, cutoff, seed, kept_fraction):
    edges = make_events()
    shuffled_past = edges[edges["t"] < cutoff].sample(frac=1, random_state=seed)
    changed_future = edges[edges["t"] >= cutoff].sample(frac=kept_fraction, random_state=seed)
    changed_future = changed_future.assign(amount=7.0, fraud=True)
    added_future = make_events(50, seed=seed, start=cutoff, stop=cutoff + 3)
    added_future["dst"] += 20  # Half of these targets are new nodes.
    changed_edges = pd.concat([added_future, changed_future, shuffled_past])

    expected_results = run_all_queries(get_model(task), edges, as_of=cutoff)
    actual_results = run_all_queries(get_model(task), changed_edges, as_of=cutoff)
    for actual, expected in zip(actual_results, expected_results, strict=True):
        pd.testing.assert_frame_equal(actual, expected, check_exact=True)


@pytest.mark.parametrize("task", ["link", "edge_label"])
def test_a_pair_with_a_time_is_scored_as_of_that_time(task):
    model = get_model(task)
    graph = gs.Graph.from_tables(NODES, make_events())
    pairs = make_events()[:6].assign(t=[20, 20, 35, 60, 61, 99])
    expected = [
        model.predict(graph, pairs=pairs[row : row + 1].drop(columns="t"), as_of=time)["score"][0]
        for row, time in enumerate(pairs["t"])
    ]
    np.testing.assert_allclose(model.predict(graph, pairs=pairs)["score"], expected, atol=1e-5)


@pytest.mark.slow
@pytest.mark.parametrize("task", ["node", "link", "rank", "embed", "edge_label", "delayed_edge_label"])
def test_training_never_sees_the_test_period(task):
    edges = make_events()
    edges["split"] = np.select([edges["t"] < 70, edges["t"] < 85], ["train", "val"], "test")
    other_test_edges = make_events(300, seed=1, start=85, stop=200).assign(split="test")
    changed_edges = pd.concat([edges[edges["t"] < 85], other_test_edges])

    model = fit_on_events(edges, **TASK_OPTIONS[task])
    changed_model = fit_on_events(changed_edges, **TASK_OPTIONS[task])
    assert has_same_weights(model, changed_model)
    assert get_state(model).history == get_state(changed_model).history
    assert get_state(model).graph_encoder == get_state(changed_model).graph_encoder


@pytest.mark.parametrize(("time_offset", "min_auc", "max_auc"), [(0, 0.35, 0.65), (-1, 0.95, 1.0)])
def test_an_edge_reveals_a_node_label_only_if_it_precedes_the_label(time_offset, min_auc, max_auc):
    rng = np.random.default_rng(0)
    nodes = pd.DataFrame({"id": range(1500), "bad": rng.random(1500) < 0.5, "seen": rng.integers(10, 1000, 1500)})
    bad_nodes = nodes[nodes["bad"]]
    revealing_edges = pd.DataFrame({"src": bad_nodes["id"], "dst": 0, "t": bad_nodes["seen"] + time_offset})
    random_edges = pd.DataFrame(rng.integers(1, 1000, (3000, 3)), columns=["src", "dst", "t"])
    edges = pd.concat([revealing_edges, random_edges])

    model = fit_on_events(edges, nodes, label="bad", label_time="seen", epochs=10)
    assert min_auc <= model.metrics["test"]["roc_auc"] <= max_auc
    assert model.evaluate(gs.Graph.from_tables(nodes, edges))["test"] == pytest.approx(model.metrics["test"], abs=1e-4)


@pytest.mark.parametrize(("time_offset", "expected_auc"), [(0, 0.5), (-1, 1.0)])
def test_an_edge_reveals_a_graph_label_only_if_it_precedes_the_label(time_offset, expected_auc):
    has_edge = np.random.default_rng(0).random(200) < 0.5
    graphs = pd.DataFrame({"graph": range(200), "has_edge": has_edge, "seen": range(5, 205)})
    nodes = pd.DataFrame({"id": range(400), "graph": np.arange(400) // 2})
    linked = graphs[has_edge]
    edges = pd.DataFrame(
        {"src": 2 * linked["graph"], "dst": 2 * linked["graph"] + 1, "t": linked["seen"] + time_offset}
    )

    graph = gs.Graph.from_tables(nodes, edges, graphs=graphs)
    model = gs.fit(graph, label="has_edge", time="t", label_time="seen", epochs=10, quiet=True)
    assert model.metrics["test"]["roc_auc"] == expected_auc


def test_pair_features_see_only_edges_strictly_before_the_cutoff():
    hyperparameters = get_state(get_model("link")).hyperparameters
    edge_index = torch.tensor([[1, 2, 3, 4, 5, 6], [0, 0, 0, 1, 1, 1]])
    full_graph = gs.Graph(torch.eye(7), edge_index.flip(1), edge_time=[30, 20, 10, 30, 20, 10])
    past_graph = gs.Graph(torch.eye(7), edge_index[:, [0, 3]], edge_time=[10, 10])

    def compute_features(graph):
        pair_features = PairFeatures(graph.with_reverse(), hyperparameters, is_symmetric=False)
        return pair_features(torch.tensor([0]).int(), torch.tensor([1]).int(), torch.tensor([20.0]).double())

    assert torch.equal(compute_features(full_graph), compute_features(past_graph))


@pytest.mark.slow
def test_the_window_applies_at_inference(tmp_path):
    get_model("rank").save(tmp_path / "model")
    model = gs.load(tmp_path / "model")
    edges = make_events()
    changed_edges = edges.assign(amount=edges["amount"].where(edges["t"] >= 50, 1e3))

    # The window of 40 starts at time 50, and then at time 49.
    expected = compute_predictions(model, edges, as_of=90)
    pd.testing.assert_frame_equal(compute_predictions(model, changed_edges, as_of=90), expected, atol=1e-5)
    assert not compute_predictions(model, changed_edges, as_of=89).equals(compute_predictions(model, edges, as_of=89))


def test_the_default_cutoff_is_just_after_the_newest_edge():
    expected = compute_predictions(get_model("link"), make_events(), as_of=99 + 1e-9)
    pd.testing.assert_frame_equal(compute_predictions(get_model("link"), make_events()), expected, atol=1e-5)


def test_repeated_rows_are_separate_events():
    model = get_model("link")
    edges = make_events()
    assert not compute_predictions(model, edges).equals(compute_predictions(model, pd.concat([edges, edges])))


def test_all_time_formats_are_equivalent():
    edges = make_events(200)
    edges["t"] = 1_700_000_000 + 3600 * edges["t"]
    timestamps = pd.to_datetime(edges["t"], unit="s", utc=True)
    zones = ["Asia/Tokyo", "America/Lima"]
    zoned_strings = [str(timestamp.tz_convert(zones[row % 2])) for row, timestamp in enumerate(timestamps)]
    cutoff = pd.Timestamp("2023-11-17 03:00+01:00")

    model = fit_on_events(edges, task="link", window="2d")
    assert get_state(model).hyperparameters.temporal.window == 2 * 24 * 3600
    expected = compute_predictions(model, edges, as_of=cutoff.timestamp())
    for times, as_of in (
        (edges["t"] * 1000, cutoff.timestamp() * 1000),
        (timestamps, cutoff),
        (zoned_strings, "2023-11-17T02:00Z"),
    ):
        pd.testing.assert_frame_equal(compute_predictions(model, edges.assign(t=times), as_of=as_of), expected)


@pytest.mark.slow
@pytest.mark.parametrize("task", ["embed", "link"])
def test_a_node_does_not_exist_before_its_time(monkeypatch, task):
    nodes = NODES.assign(created=2.0 * NODE_IDS)
    edges = make_events(3000).query("t >= 2 * src and t >= 2 * dst")
    build_step = objectives.build_contrastive_step
    negatives_exist = []

    def record_and_build_step(graph, pairs, negatives, *arguments):
        negatives_exist.append(bool((2 * negatives <= pairs.times[0]).all()))
        return build_step(graph, pairs, negatives, *arguments)

    monkeypatch.setattr(objectives, "build_contrastive_step", record_and_build_step)
    model = fit_on_events(edges, nodes, task=task, node_time="created")
    assert set(negatives_exist) == {True}

    recommendations = model.recommend(gs.Graph.from_tables(nodes, edges), 40, repeats=True, as_of=21)
    assert set(recommendations["id"]) == set(range(11))
    assert set(recommendations["target"]) == set(range(11))


@pytest.mark.slow
def test_tensor_events_that_are_listed_in_one_direction():
    edges = make_events()
    graph = gs.Graph(torch.randn(40, 20), edges[["src", "dst"]].to_numpy().T, edge_time=edges["t"].to_numpy())
    model = gs.fit(graph, task="link", epochs=2, quiet=True)
    assert 0.3 < model.metrics["test"]["roc_auc"] < 0.7  # The events are random.

    recommendations = model.recommend(graph, as_of=50)
    expected = model.predict(graph, pairs=recommendations[["id", "target"]].to_numpy(), as_of=50)
    np.testing.assert_allclose(recommendations["score"], expected["score"], atol=1e-5)


def test_spreadsheet_serial_numbers_are_not_taken_for_dates():
    serial_edges = make_events(200)
    serial_edges["t"] += 45_300
    dated_edges = serial_edges.assign(t=pd.Timestamp("1899-12-30") + pd.to_timedelta(serial_edges["t"], "D"))
    model = fit_on_events(dated_edges, task="link")
    graph = gs.Graph.from_tables(NODES, dated_edges)
    for mix_formats in (
        lambda: model.embed(gs.Graph.from_tables(NODES, serial_edges)),
        lambda: model.predict(graph, pairs=serial_edges),
        lambda: model.live(graph).update(edges=serial_edges[:1]),
        lambda: fit_on_events(dated_edges, label="bad", label_time="seen"),
        lambda: fit_on_events(dated_edges, node_time="seen"),
    ):
        with pytest.raises(gs.InputError, match="holds plain numbers"):
            mix_formats()
