"""A blend of a network and boosted trees is one model on every path."""

import itertools

import numpy as np
import pandas as pd
import pytest
import torch
from builders import fit_accounts, get_state, make_accounts, make_payments, run_python

import graphsage as gs
from graphsage.config import TrainConfig
from graphsage.diagnostics.names import CONSTANT_NAME, NETWORK_NAME, TREES_NAME
from graphsage.training.checkpoint import Checkpointer
from graphsage.training.defaults import resolve_estimator

PAYMENT_OPTIONS = {"label": "fraud", "edge_feature": "amount", "directed": True, "estimator": "auto", "quiet": True}


@pytest.fixture(scope="module")
def risk_model():
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("graphsage.tasks.ensembling._choose_network_weight", lambda *arguments: 0.3)
        return fit_accounts("risk")


@pytest.fixture(scope="module")
def payment_model():
    graph = gs.Graph.from_tables(None, make_payments())
    return gs.fit(graph, time="time", epochs=2, **PAYMENT_OPTIONS), graph


def get_scores(model):
    metric = get_state(model).diagnostics["primary_metric"]
    return metric["baselines"] | {"model": metric["value"]}


@pytest.mark.parametrize("label", ["risk", "tier", "flags"])
@pytest.mark.slow
def test_trees_improve_on_a_weak_network(label):
    model, graph = fit_accounts(label, epochs=4)
    scores = get_scores(model)
    assert scores["model"] > scores[NETWORK_NAME] + 0.05
    assert scores["model"] > scores[TREES_NAME] - 0.05
    assert model.evaluate(graph)["test"] == pytest.approx(model.metrics["test"], abs=1e-4)


@pytest.mark.parametrize(
    ("options", "expected"),
    [({}, "auto"), ({"batch_size": 64}, "auto"), ({"layers": 2}, "network"), ({"epochs": 5}, "network")],
)
def test_an_option_of_the_network_implies_the_network(options, expected):
    assert resolve_estimator(TrainConfig(**options)) == expected


def test_trees_alone_predict_while_a_network_embeds():
    model, graph = fit_accounts("risk", estimator="trees", epochs=2)
    assert get_state(model).blend.network_weight == 0
    assert model.metrics["test"]["r2"] > 0.8
    assert len(model.embed(graph, only=[0])["embedding"][0]) == 16
    assert "boosted trees" in model.describe()


def test_trees_are_refused_where_they_have_no_inputs():
    nodes, edges = make_accounts()
    nodes = nodes[["id", "risk"]].assign(vector=list(np.random.default_rng(0).normal(size=(len(nodes), 300))))
    graph = gs.Graph.from_tables(nodes, edges)
    with pytest.raises(gs.InputError, match="needs a label of nodes or edges"):
        gs.fit(graph, label="risk", estimator="trees", quiet=True)
    with pytest.raises(gs.InputError, match="only to a model of a `label`"):
        gs.fit(graph, task="link", estimator="trees", quiet=True)


def test_only_and_row_order_do_not_change_predictions(risk_model):
    model, graph = risk_model
    nodes, edges = make_accounts()
    expected = model.predict(graph).set_index("id")["prediction"]
    shuffled = gs.Graph.from_tables(nodes.sample(frac=1, random_state=0), edges.sample(frac=1, random_state=0))
    actual = model.predict(shuffled, only=[7, 3, 250])
    np.testing.assert_allclose(actual["prediction"], expected[[7, 3, 250]], atol=1e-5)


@pytest.mark.parametrize("layers", [None, 1])
def test_live_predictions_follow_updates(risk_model, layers):
    model, _ = risk_model
    if layers is not None:  # The trees then reach further than the network.
        model, _ = fit_accounts("risk", layers=None, fanout=[5], epochs=1)
    nodes, edges = make_accounts()
    nodes = nodes[["id", "balance", "noise"]]
    live = model.live(gs.Graph.from_tables(nodes, edges))
    new_node = {"id": 400, "balance": 3.0, "noise": 0.0}
    new_edges = [{"src": 400, "dst": target} for target in range(6)]
    dry_run = pd.DataFrame(live.predict([0, 400], nodes=[new_node], edges=new_edges))
    live.update(nodes=[new_node, {"id": 9, "balance": 2.5, "noise": 0.0}], edges=new_edges)

    nodes = pd.concat([nodes, pd.DataFrame([new_node])], ignore_index=True)
    edges = pd.concat([edges, pd.DataFrame(new_edges)])
    expected = model.predict(gs.Graph.from_tables(nodes, edges), only=[0, 400])
    np.testing.assert_allclose(dry_run["prediction"], expected["prediction"], atol=1e-4)
    nodes.loc[9, ["balance", "noise"]] = [2.5, 0.0]
    expected = model.predict(gs.Graph.from_tables(nodes, edges))
    np.testing.assert_allclose(pd.DataFrame(live.predict())["prediction"], expected["prediction"], atol=1e-4)


@pytest.mark.slow
def test_a_saved_blend_predicts_the_same_without_scikit_learn(risk_model, tmp_path):
    model, graph = risk_model
    model.save(tmp_path / "model")
    pd.testing.assert_frame_equal(gs.load(tmp_path / "model").predict(graph), model.predict(graph))
    script = (
        "import sys, builders, graphsage as gs; "
        "gs.load(sys.argv[1]).predict(gs.Graph.from_tables(*builders.make_accounts())); print(*sys.modules)"
    )
    assert "sklearn" not in run_python("-c", script, tmp_path / "model").split()


def test_the_explanation_is_of_the_blend(risk_model):
    model, graph = risk_model
    explanation = model.explain(graph, 5)
    assert explanation["prediction"] == pytest.approx(model.predict(graph, only=[5])["prediction"][0], abs=1e-5)
    assert explanation["columns"][0]["column"] == "balance"


def test_export_gives_the_score_of_the_network_alone(risk_model, tmp_path, capsys):
    onnxruntime = pytest.importorskip("onnxruntime")
    model, graph = risk_model
    model.export(tmp_path / "model.onnx")
    network_score = get_scores(model)[NETWORK_NAME]
    assert f"test r2 is {network_score:.4g}" in capsys.readouterr().err

    (predictions,) = onnxruntime.InferenceSession(tmp_path / "model.onnx").run(["prediction"], model.onnx_inputs(graph))
    test_ids = model.split.query("split == 'test'")["id"].to_numpy()
    labels = make_accounts()[0]["risk"].to_numpy()[test_ids]
    assert 1 - np.square(predictions[test_ids, 0] - labels).mean() / labels.var() == pytest.approx(
        network_score, abs=1e-3
    )


def test_a_warm_start_keeps_the_trees_knowledge(risk_model):
    model, _ = risk_model
    nodes, edges = make_accounts(60, seed=1)
    graph = gs.Graph.from_tables(nodes.assign(id=nodes["id"] + 1000), edges + 1000)
    continued = gs.fit(graph, from_model=model, epochs=2, quiet=True)
    assert get_state(continued).blend.plan == get_state(model).blend.plan
    assert continued.evaluate(gs.Graph.from_tables(*make_accounts(seed=2)))["test"]["r2"] > 0.7


@pytest.mark.slow
def test_a_resumed_blend_equals_an_uninterrupted_one(tmp_path, monkeypatch):
    expected, graph = fit_accounts("risk", refit=True)
    record_progress = Checkpointer.record_progress
    record_numbers = itertools.count(1)

    def record_and_interrupt(checkpointer, trainer, *, is_finished):
        record_progress(checkpointer, trainer, is_finished=is_finished)
        if next(record_numbers) == 10:
            raise KeyboardInterrupt

    monkeypatch.setattr(Checkpointer, "record_progress", record_and_interrupt)
    options = {"refit": True, "checkpoint": tmp_path / "run", "checkpoint_seconds": 0, "resume": True}
    with pytest.raises(KeyboardInterrupt):
        fit_accounts("risk", **options)
    resumed, _ = fit_accounts("risk", **options)
    pd.testing.assert_frame_equal(resumed.predict(graph), expected.predict(graph), check_exact=True)


@pytest.mark.slow
def test_test_labels_do_not_change_the_blend():
    nodes, edges = make_accounts(200)
    nodes["split"] = np.resize(["train", "train", "train", "val", "test"], len(nodes))
    expected, graph = fit_accounts("risk", (nodes, edges), epochs=4)
    nodes.loc[nodes["split"] == "test", "risk"] *= -5
    actual, _ = fit_accounts("risk", (nodes, edges), epochs=4)
    assert get_state(actual).blend is not None
    pd.testing.assert_frame_equal(actual.predict(graph), expected.predict(graph), check_exact=True)


@pytest.mark.parametrize("has_time", [True, False])
@pytest.mark.slow
def test_every_member_scores_at_chance_on_shuffled_edge_labels(has_time):
    payments = make_payments(1500)
    payments["fraud"] = np.random.default_rng(1).integers(2, size=len(payments))
    options = {"time": "time", "label_delay": 0} if has_time else {"ignore": "time"}
    model = gs.fit(gs.Graph.from_tables(None, payments), epochs=3, metric="roc_auc", **options, **PAYMENT_OPTIONS)
    scores = get_scores(model)
    assert scores.keys() >= {TREES_NAME, NETWORK_NAME, CONSTANT_NAME}
    assert max(scores.values()) < 0.63


def test_every_member_scores_at_chance_on_shuffled_node_labels():
    nodes, edges = make_accounts(600)
    nodes["risk"] = np.random.default_rng(0).permutation(nodes["risk"])
    model, _ = fit_accounts("risk", (nodes, edges))
    assert max(get_scores(model).values()) < 0.06


def test_a_blend_of_edge_labels_predicts_as_it_was_scored(payment_model):
    model, graph = payment_model
    assert model.metrics["test"]["roc_auc"] > 0.97
    assert model.evaluate(graph)["test"] == pytest.approx(model.metrics["test"], abs=1e-4)
    test_payments = make_payments().tail(int((model.split["split"] == "test").sum()))
    predictions = model.predict(graph, pairs=test_payments.drop(columns="fraud"))["prediction"].to_numpy()
    assert (predictions == test_payments["fraud"]).mean() == pytest.approx(model.metrics["test"]["accuracy"])


def test_a_flagged_payment_is_explained_by_its_own_amount(payment_model):
    model, graph = payment_model
    newest = make_payments().drop_duplicates(["src", "dst"], keep="last")
    payment = newest.query("fraud == 1 and 60 < amount < 85").tail(1)
    explanation = model.explain(graph, pair=(payment["src"].item(), payment["dst"].item()))
    assert explanation["score"] == pytest.approx(model.predict(graph, pairs=payment)["score"][0], abs=1e-5)
    assert explanation["prediction"] == 1
    assert explanation["columns"][0]["column"] == "amount"
    assert explanation["columns"][0]["own"] > 0
    assert explanation["neighbours"][0]["effect"] > 0


@pytest.mark.slow
@pytest.mark.parametrize(("class_count", "has_trees"), [(3, True), (12, False)])
def test_many_classes_of_an_embedding_get_no_trees(class_count, has_trees, capsys):
    graph = gs.Graph(torch.randn(240, 64), torch.randint(240, (2, 500)))
    gs.fit(graph, label=torch.arange(240) % class_count)
    assert ("Boosted" in capsys.readouterr().err) == has_trees
