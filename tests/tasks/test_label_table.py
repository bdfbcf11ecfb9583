"""Examples as rows of an id, a time and a label, and graphs whose tables have their own times or none."""

import json

import numpy as np
import pandas as pd
import pytest

import graphsage as gs
from graphsage.data.split import Split
from graphsage.errors import InputError
from graphsage.tasks.split import split_by_time

START = pd.Timestamp("2024-01-01")
USER_COUNT = 40
OPTIONS = {"time": "time", "epochs": 2, "hidden": 8, "quiet": True}


def to_dates(days):
    return START + pd.to_timedelta(days, "D")


def make_purchases(count=600):
    rng = np.random.default_rng(0)
    return pd.DataFrame(
        {
            "user_id": np.arange(count) % USER_COUNT,
            "item_id": rng.integers(15, size=count),
            "time": to_dates(rng.uniform(0, 200, count)).round("s"),
        }
    )


def make_labels(purchases):
    """Count each user's purchases in the 20 days before each cutoff."""
    rows = []
    for cutoff in to_dates(np.arange(20, 201, 20)):
        recent = purchases[purchases.time.between(cutoff - pd.Timedelta(days=20), cutoff)]
        counts = np.bincount(recent.user_id, minlength=USER_COUNT)
        rows.append(pd.DataFrame({"user_id": range(USER_COUNT), "time": cutoff, "count": counts}))
    labels = pd.concat(rows, ignore_index=True)
    labels["label"] = np.where(labels["count"] > 1, "active", "idle")
    labels["tags"] = [["any", "many"][:count] or ["none"] for count in labels["count"]]
    return labels


@pytest.fixture(scope="module")
def purchases():
    return make_purchases()


@pytest.fixture(scope="module")
def labels(purchases):
    return make_labels(purchases)


@pytest.fixture(scope="module")
def graph(purchases):
    return gs.Graph.from_tables(None, purchases)


@pytest.fixture(scope="module")
def model(graph, labels):
    return gs.fit(graph, labels=labels, window="20d", **OPTIONS | {"epochs": 20, "hidden": 16, "lr": 0.02})


def test_learns_a_label_that_changes_over_time(model):
    assert model.metrics["test"]["accuracy"] > 0.9


def test_each_row_of_only_is_answered_as_of_its_time(model, graph, labels):
    rows = labels[["user_id", "time"]].sample(frac=1, random_state=0)
    result = model.predict(graph, only=rows, probabilities=True)
    assert result["id"].tolist() == rows.user_id.tolist()
    assert result["time"].tolist() == rows.time.tolist()
    cutoff = to_dates(100)
    at_cutoff = result[result.time == cutoff]
    expected = model.predict(graph, only=at_cutoff["id"].tolist(), probabilities=True, as_of=cutoff)
    np.testing.assert_allclose(at_cutoff.p_active, expected.p_active, atol=1e-5)
    embeddings = model.embed(graph, only=rows).embedding[(result.time == cutoff).to_numpy()]
    expected = model.embed(graph, only=at_cutoff[["id"]].assign(type="user"), as_of=cutoff).embedding
    np.testing.assert_allclose(np.stack(embeddings), np.stack(expected), atol=1e-5)


def test_snapshots_and_trees_agree(model, graph, labels, monkeypatch):
    rows = pd.concat([labels[["user_id", "time"]], pd.DataFrame({"user_id": [3], "time": to_dates([33])})])
    monkeypatch.setattr("graphsage.tasks.backbone.MIN_SNAPSHOT_ROWS", 10**9)
    from_trees = model.predict(graph, only=rows)
    monkeypatch.setattr("graphsage.tasks.backbone.MIN_SNAPSHOT_ROWS", 2)
    np.testing.assert_allclose(model.predict(graph, only=rows).confidence, from_trees.confidence, atol=1e-5)


def test_later_edges_change_no_answer(model, purchases, graph):
    rows = pd.DataFrame({"id": range(USER_COUNT), "time": to_dates(np.linspace(110, 130, USER_COUNT))})
    earlier = purchases[purchases.time < to_dates(110)]
    later = purchases[purchases.time >= to_dates(130)]
    expected = model.predict(gs.Graph.from_tables(None, earlier), only=rows)
    actual = model.predict(gs.Graph.from_tables(None, pd.concat([earlier, later])), only=rows)
    np.testing.assert_allclose(actual.confidence, expected.confidence, atol=1e-5)


def test_evaluate_recognizes_examples_by_id_and_time(model, graph, labels, tmp_path):
    model.save(tmp_path / "model")
    metrics = gs.load(tmp_path / "model").evaluate(graph, labels=labels)
    assert metrics.keys() == {"train", "val", "test"}
    assert metrics["test"] == pytest.approx(model.metrics["test"], abs=1e-5)
    with pytest.raises(InputError, match="`labels`"):
        model.evaluate(graph)


def test_explains_as_of_a_time(model, graph):
    expected = model.predict(graph, only=pd.DataFrame({"id": [3], "time": to_dates([100])}))
    explanation = model.explain(graph, 3, as_of=to_dates(100))
    assert explanation["confidence"] == pytest.approx(expected.confidence[0], abs=1e-5)


def test_live_graph_answers_as_of_a_time(model, graph):
    rows = [{"id": 3, "time": "2024-03-01"}, {"id": 3, "time": "2024-05-01"}]
    expected = model.predict(graph, only=pd.DataFrame(rows))
    actual = pd.DataFrame(model.live(graph).predict(rows))
    assert actual["time"].tolist() == ["2024-03-01", "2024-05-01"]
    np.testing.assert_allclose(actual.confidence, expected.confidence, atol=1e-5)


@pytest.mark.parametrize(("label", "label_type"), [("count", "number"), ("tags", "tags")])
def test_numbers_and_tags(graph, labels, label, label_type):
    model = gs.fit(graph, labels=labels, label=label, column_type={label: label_type}, **OPTIONS)
    assert model.evaluate(graph, labels=labels)["test"] == pytest.approx(model.metrics["test"], abs=1e-4)
    assert len(model.predict(graph, only=labels)) == len(labels)


def test_row_order_and_store_give_the_same_model(graph, labels, tmp_path):
    expected = gs.fit(graph, labels=labels, **OPTIONS)
    graph.save(tmp_path / "store")
    actual = gs.fit(gs.Graph.open(tmp_path / "store"), labels=labels.sample(frac=1, random_state=0), **OPTIONS)
    assert actual.metrics == expected.metrics


@pytest.mark.parametrize("gap", [0, 10, 25])
def test_no_label_window_reaches_into_the_next_split(gap):
    times = np.repeat(np.arange(0.0, 200, 10), 5)
    splits = split_by_time(times, 0.15, 0.15, gap=gap)
    train, val, test = (times[splits == split] for split in (Split.TRAIN, Split.VAL, Split.TEST))
    assert train.max() < val.min() and train.max() + gap <= val.min() < train.max() + gap + 10.5
    assert val.max() < test.min() and val.max() + gap <= test.min() == 170


def test_label_delay_leaves_out_labels_that_are_not_known_yet(graph, labels, capsys):
    gs.fit(graph, labels=labels, label_delay="30d", as_of=to_dates(195), **OPTIONS | {"quiet": False})
    # Days 180 and 200 are unknown. Days 140 and 160 are test, day 100 is validation, and days 20 to 60 train.
    assert "120 train, 40 val, 80 test" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("change", "options", "message"),
    [
        (lambda labels: labels.assign(user_id=labels.user_id + 1), {}, "among the nodes of type 'user'"),
        (lambda labels: labels.drop(columns="time"), {}, "repeats ids"),
        (lambda labels: labels.rename(columns={"user_id": "id"}), {}, "`node_type`"),
        (lambda labels: labels.assign(time=np.arange(len(labels))), {}, "plain numbers"),
        (lambda labels: labels, {"time": None}, "need `time`"),
        (lambda labels: labels, {"task": "link"}, "cannot go with"),
        (lambda labels: labels, {"label_delay": "soon"}, "length of time"),
    ],
)
def test_invalid_label_table_is_rejected(graph, labels, change, options, message):
    with pytest.raises(InputError, match=message):
        gs.fit(graph, labels=change(labels), **OPTIONS | options)


def test_lists_reject_a_time_for_each_row(model, graph, labels):
    with pytest.raises(InputError, match="`as_of`"):
        model.similar(graph, only=labels[["user_id", "time"]])


def test_untimed_relations_are_always_visible_and_nodes_exist_from_their_time(purchases, labels):
    reviews = purchases.head(50).rename(columns={"time": "written"})
    friends = pd.DataFrame({"source": np.arange(USER_COUNT - 1), "target": np.arange(1, USER_COUNT)})
    joined = to_dates(np.where(np.arange(USER_COUNT) == 1, 100, np.nan))
    users = pd.DataFrame({"user_id": range(USER_COUNT), "joined": joined, "age": np.arange(USER_COUNT) % 7 * 1.5})

    def build_graph(friends):
        edges = {"user:buys:item": purchases, "user:reviews:item": reviews, "user:knows:user": friends}
        return gs.Graph.from_tables({"user": users}, edges)

    table_time = {"user:reviews:item": "written", "user": "joined"}
    model = gs.fit(build_graph(friends), labels=labels, table_time=table_time, window="20d", **OPTIONS)
    rows = pd.DataFrame({"id": [0, 0, 5], "time": to_dates([50, 110, 50])})
    with_friends = model.predict(build_graph(friends), only=rows).confidence
    without_friends = model.predict(build_graph(friends.tail(3)), only=rows).confidence
    # The only friend of user 0 joins on day 100.
    assert ((with_friends - without_friends).abs() > 1e-6).tolist() == [False, True, True]
    with pytest.raises(InputError, match="before the time from which that node exists"):
        model.predict(build_graph(friends), only=pd.DataFrame({"id": [1], "time": to_dates([50])}))
    live = model.live(build_graph(friends))
    assert live.update(edges=[{"relation": "knows", "source": 0, "target": 9}])["edges"] == 1


@pytest.mark.slow
def test_commands_take_a_label_table(purchases, labels, tmp_path, run_cli):
    purchases.to_csv(tmp_path / "edges.csv", index=False)
    labels.drop(columns="tags").to_csv(tmp_path / "labels.csv", index=False)
    edge_arguments = ["--edges", tmp_path / "edges.csv"]
    arguments = [*edge_arguments, "--labels", tmp_path / "labels.csv"]
    directory = tmp_path / "model"
    assert run_cli("tune", *arguments, "--time", "time", "--epochs", 1, "--minutes", 0.01, "--out", directory)[0] == 0
    assert " at 2024-" in (directory / "report.html").read_text()
    _, output, _ = run_cli("evaluate", directory, *arguments, "--json")
    assert json.loads(output).keys() == {"train", "val", "test"}
    run_cli("predict", directory, *edge_arguments, "--only", tmp_path / "labels.csv", "--out", tmp_path / "out.csv")
    assert pd.read_csv(tmp_path / "out.csv").time.tolist() == labels.time.dt.strftime("%Y-%m-%d").tolist()
