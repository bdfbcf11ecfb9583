"""Time formats are decided once, and nothing is an input before it was known."""

import numpy as np
import pandas as pd
import pytest
from builders import get_state, has_same_weights

import graphsage as gs
from graphsage.data.temporal import apply_cutoff
from graphsage.errors import InputError

START = pd.Timestamp("2024-01-01")
NODE_COUNT = 60
EDGE_COUNT = 600
OPTIONS = {"time": "time", "epochs": 1, "hidden": 8, "quiet": True}


def to_dates(days):
    return START + pd.to_timedelta(days, "D")


def make_edges(times=None):
    rng = np.random.default_rng(0)
    times = to_dates(np.arange(EDGE_COUNT) // 3) if times is None else times
    sources = rng.integers(NODE_COUNT, size=len(times))
    targets = (sources + rng.integers(1, NODE_COUNT, size=len(times))) % NODE_COUNT
    return pd.DataFrame({"source": sources, "target": targets, "time": times})


def make_nodes():
    rng = np.random.default_rng(1)
    nodes = pd.DataFrame({"id": range(NODE_COUNT), "size": rng.normal(size=NODE_COUNT)})
    return nodes.assign(label=nodes.id % 2, reviewed=to_dates(20 + 3 * nodes.id))


def build_graph(edges, nodes=None):
    return gs.Graph.from_tables(nodes, edges)


def count_edges(edges, as_of):
    dataset = apply_cutoff(gs.Graph.from_tables(None, edges, time="time").dataset, as_of)
    return sum(map(len, dataset.edges.values()))


@pytest.fixture(scope="module")
def node_model():
    graph = build_graph(make_edges(), make_nodes())
    return gs.fit(graph, label="label", label_time="reviewed", window="90d", **OPTIONS)


@pytest.mark.parametrize("pattern", ["%Y%m%d", "%Y%m%d%H%M", "%Y%m%d%H%M%S"])
@pytest.mark.parametrize("as_of", ["2026-03-20", 20260320, pd.Timestamp("2026-03-20")])
def test_compact_dates_are_dates(pattern, as_of):
    times = pd.date_range("2026-03-15", periods=30).strftime(pattern).astype("int64")
    assert count_edges(make_edges(times), as_of) == 5


def test_window_on_compact_dates_is_a_week():
    dated = make_edges()
    compact = dated.assign(time=dated.time.dt.strftime("%Y%m%d").astype(int))
    models = [
        gs.fit(build_graph(edges, make_nodes()), label="label", window="7d", **OPTIONS) for edges in (dated, compact)
    ]
    assert has_same_weights(*models)
    new_edge = {"source": 0, "target": 1, "time": "2024-07-25"}
    live_graphs = [models[1].live(build_graph(edges, make_nodes())) for edges in (dated, compact)]
    for live in live_graphs:
        live.update(edges=[new_edge])
    pd.testing.assert_frame_equal(*(live.predict() for live in live_graphs))


@pytest.mark.parametrize("first_time", [0, 3e7, 1e13])
@pytest.mark.parametrize("options", [{"as_of": "2026-03-20"}, {"window": "7d"}, {"label_delay": "7d"}])
def test_date_or_span_against_plain_numbers_is_rejected(first_time, options):
    edges = make_edges(first_time + np.arange(EDGE_COUNT)).assign(fraud=np.arange(EDGE_COUNT) % 2)
    with pytest.raises(InputError, match="plain numbers"):
        gs.fit(build_graph(edges), label="fraud", **OPTIONS | options)


@pytest.mark.parametrize("last_time", [1.8e11, 4.8e11, 1.8e14])
def test_as_of_has_the_unit_of_the_edges(last_time):
    edges = make_edges(np.linspace(0, last_time, EDGE_COUNT, endpoint=False).astype(np.int64))
    assert count_edges(edges, int(last_time * 5 / 6) - 1) == 500


def test_unit_is_stored_in_the_model(tmp_path):
    edges = make_edges(np.linspace(0, 1.8e11, EDGE_COUNT).astype(np.int64))
    gs.fit(build_graph(edges, make_nodes()), label="label", **OPTIONS).save(tmp_path / "model")
    model = gs.load(tmp_path / "model")
    newest = edges.tail(100)  # Alone, these look like Unix milliseconds.
    rows = pd.DataFrame({"id": range(NODE_COUNT), "time": 170_000_000_000})
    padded = pd.concat([newest, *[edges.head(1).assign(source=-1, target=-2)] * 200])
    expected = model.predict(build_graph(padded, make_nodes()), only=rows)
    actual = model.predict(build_graph(newest, make_nodes()), only=rows)
    np.testing.assert_allclose(actual.confidence, expected.confidence, atol=1e-6)


def test_day_order_is_stored_in_the_model(tmp_path):
    dated = make_edges().assign(fraud=np.arange(EDGE_COUNT) % 2)
    graph = build_graph(dated.assign(time=dated.time.dt.strftime("%d/%m/%Y")))
    gs.fit(graph, label="fraud", **OPTIONS).save(tmp_path / "model")
    model = gs.load(tmp_path / "model")
    pairs = pd.DataFrame({"source": [0, 1], "target": [2, 3]})
    expected = model.predict(graph, pairs=pairs.assign(time="2024-03-05"))
    pd.testing.assert_frame_equal(model.predict(graph, pairs=pairs.assign(time="05/03/2024")), expected)
    pd.testing.assert_frame_equal(model.embed(graph, as_of="05/03/2024"), model.embed(graph, as_of="2024-03-05"))
    scores = []
    for time in ("05/08/2024", "2024-08-05"):
        live = model.live(graph)
        live.update(edges=[{"source": 0, "target": 2, "time": time}])
        scores.append(live.score([{"source": 0, "target": 2, "time": "06/08/2024"}]).score[0])
    assert scores[0] == scores[1]


def test_live_edge_far_in_the_future_is_rejected(node_model):
    live = node_model.live(build_graph(make_edges(), make_nodes()))
    expected = live.predict()
    edge = {"source": 0, "target": 1, "time": "2042-01-01"}
    with pytest.raises(InputError, match="2042-01-01"):
        live.update(edges=[edge])
    with pytest.raises(InputError, match="2042-01-01"):
        live.predict([0], edges=[edge])
    pd.testing.assert_frame_equal(live.predict(), expected)
    for year in (2025, 2026):
        assert live.update(edges=[edge | {"time": f"{year}-06-01"}])["edges"] == 1


def test_one_future_row_in_a_file_changes_no_answer(node_model, capsys):
    edges = make_edges()
    expected = node_model.predict(build_graph(edges, make_nodes()))
    with_outlier = pd.concat([edges, edges.tail(1).assign(time=pd.Timestamp("2042-01-01"))])
    pd.testing.assert_frame_equal(node_model.predict(build_graph(with_outlier, make_nodes())), expected)
    assert "2042-01-01" in capsys.readouterr().err


def test_removal_with_a_time_removes_one_edge(node_model):
    edges = make_edges()
    live = node_model.live(build_graph(edges, make_nodes()))
    assert live.update(remove_edges=edges.head(1))["remove_edges"] == 1
    assert sum(map(len, live.graph().dataset.edges.values())) == len(edges) - 1
    assert live.update(remove_edges=edges[["source", "target"]].head(1))["remove_edges"] == 1


def test_only_with_the_label_time_column(node_model):
    nodes = make_nodes()
    graph = build_graph(make_edges(), nodes)
    result = node_model.predict(graph, only=nodes)
    for row in (5, 40):
        expected = node_model.predict(graph, only=[row], as_of=nodes.reviewed[row])
        assert result.confidence[row] == pytest.approx(expected.confidence[0], abs=1e-6)


def test_each_row_of_only_has_its_own_time_for_whole_graphs():
    nodes = make_nodes().assign(graph=np.arange(NODE_COUNT) % 10).drop(columns=["label", "reviewed"])
    edges = make_edges()
    edges["target"] = (edges.source + 10 * (1 + edges.target % 5)) % NODE_COUNT
    graphs = pd.DataFrame({"graph": range(10), "kind": np.arange(10) % 2, "seen": to_dates(20 * np.arange(1, 11))})
    graph = gs.Graph.from_tables(nodes, edges, graphs)
    model = gs.fit(graph, label="kind", label_time="seen", **OPTIONS)
    rows = pd.DataFrame({"id": [3, 4, 3], "time": to_dates([30, 90, 150])})
    expected = [model.embed(graph, only=[row.id], as_of=row.time).embedding[0] for row in rows.itertuples()]
    np.testing.assert_allclose(np.stack(model.embed(graph, only=rows).embedding), expected, atol=1e-5)


def test_pair_after_the_newest_edge_is_scored_as_of_its_time():
    edges = make_edges().assign(fraud=np.arange(EDGE_COUNT) % 2)
    model = gs.fit(build_graph(edges), label="fraud", **OPTIONS)
    pairs = edges.head(5).assign(time=to_dates(150))
    earlier = edges[edges.time < to_dates(100)]
    with_later = pd.concat([earlier, edges[edges.time >= to_dates(150)]])
    expected = model.predict(build_graph(earlier), pairs=pairs)
    np.testing.assert_allclose(model.predict(build_graph(with_later), pairs=pairs).score, expected.score, atol=1e-5)


@pytest.mark.parametrize("is_typed", [False, True])
def test_date_after_the_cutoff_is_not_an_input(is_typed):
    nodes = make_nodes()
    edges = make_edges()

    def build_dated_graph(days):
        dated_nodes = nodes.assign(closed=to_dates(days))
        if is_typed:
            return gs.Graph.from_tables({"user": dated_nodes}, {"user:pays:user": edges, "user:has:card": edges})
        return build_graph(edges, dated_nodes)

    days = np.arange(NODE_COUNT) * 7.0 % 190
    model = gs.fit(build_dated_graph(days), label="label", label_time="reviewed", **OPTIONS)
    rows = pd.DataFrame({"id": range(NODE_COUNT), "time": to_dates(np.linspace(80, 100, NODE_COUNT))})
    for query in ({"only": rows}, {"as_of": to_dates(100)}):
        expected = model.predict(build_dated_graph(days), **query).confidence
        for later_days in (days + 50, np.nan):
            actual = model.predict(build_dated_graph(np.where(days >= 100, later_days, days)), **query).confidence
            np.testing.assert_allclose(actual, expected, atol=1e-6)
        actual = model.predict(build_dated_graph(np.where(days < 50, days + 20, days)), **query).confidence
        assert (actual - expected).abs().max() > 1e-4


def test_date_that_follows_the_label_does_not_reveal_it():
    rng = np.random.default_rng(0)
    nodes = pd.DataFrame({"id": range(600), "label": rng.integers(2, size=600)})
    nodes["reviewed"] = to_dates(rng.uniform(10, 200, 600))
    nodes["closed"] = (nodes.reviewed + pd.Timedelta(days=1)).where(nodes.label == 1)
    options = OPTIONS | {"epochs": 10}
    model = gs.fit(build_graph(make_edges(), nodes), label="label", label_time="reviewed", **options)
    assert model.metrics["test"]["accuracy"] < 0.65


@pytest.mark.parametrize(
    ("options", "last_known_day"),
    [({}, -1), ({"label_delay": 0}, 149), ({"label_delay": "30d"}, 119), ({"label_time": "reported"}, 109)],
)
def test_edge_label_is_an_input_only_once_it_is_known(options, last_known_day, tmp_path):
    edges = make_edges().assign(fraud=np.arange(EDGE_COUNT) % 5 == 0)
    edges["reported"] = edges.time + pd.Timedelta(days=40)
    gs.fit(build_graph(edges), label="fraud", **OPTIONS | options).save(tmp_path / "model")
    model = gs.load(tmp_path / "model")
    pairs = edges[["source", "target"]].assign(time=to_dates(150))

    def score_with_flipped_labels(first_day):
        flipped = edges.assign(fraud=edges.fraud ^ (edges.time >= to_dates(first_day)))
        return model.predict(build_graph(flipped), pairs=pairs).score

    expected = score_with_flipped_labels(1000)
    np.testing.assert_allclose(score_with_flipped_labels(last_known_day + 1), expected, atol=1e-6)
    if options:
        assert (score_with_flipped_labels(last_known_day) - expected).abs().max() > 1e-5


@pytest.mark.slow
@pytest.mark.parametrize("header", ["timestamp", "created_at"])
def test_links_with_an_unused_time_column_are_tested_on_the_newest_edges(header, tmp_path, capsys):
    edges = make_edges(1_700_000_000 + 1000 * np.arange(EDGE_COUNT)).rename(columns={"time": header})
    edges = edges[edges.source < edges.target].drop_duplicates(["source", "target"]).assign(note="x")
    options = {"task": "link", "epochs": 1, "hidden": 8}
    model = gs.fit(build_graph(edges), **options)
    log = capsys.readouterr().err
    assert f"Split by the times in '{header}'" in log and "'note'" in log
    assert not get_state(model).hyperparameters.is_temporal

    holdout_count = round(0.1 * len(edges))
    splits = ["train"] * (len(edges) - round(0.2 * len(edges)))
    splits += ["val"] * (len(edges) - len(splits) - holdout_count) + ["test"] * holdout_count
    with_given_split = gs.fit(build_graph(edges.assign(split=splits)), **options)
    assert "Split by 'split'" in capsys.readouterr().err
    assert with_given_split.metrics == model.metrics

    model.save(tmp_path / "model")
    assert gs.load(tmp_path / "model").evaluate(build_graph(edges))["test"] == pytest.approx(model.metrics["test"])
    gs.fit(build_graph(edges), ignore=header, **options)
    assert "Split at random" in capsys.readouterr().err
