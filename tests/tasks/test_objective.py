"""The options that control what training optimizes, and the attributes that describe the result."""

import numpy as np
import pandas as pd
import pytest
from builders import fit_accounts, fit_model, get_state, make_accounts, make_payments, make_shop

import graphsage as gs


@pytest.fixture(scope="module")
def fraud_model():
    return fit_accounts("fraud", make_accounts(800))


def make_conflicting_labels():
    """Return accounts whose label is unrelated to the inputs: about 10 in heavy rows, and 0 in light ones."""
    nodes, edges = make_accounts()
    rng = np.random.default_rng(5)
    is_heavy = rng.random(len(nodes)) < 0.5
    return nodes.assign(
        risk=10.0 * is_heavy + rng.uniform(-2, 2, len(nodes)), importance=np.where(is_heavy, 9, 1)
    ), edges


@pytest.mark.parametrize("estimator", ["network", "trees"])
def test_sample_weights_move_the_prediction_and_are_no_input(estimator):
    model, graph = fit_accounts(
        "risk", make_conflicting_labels(), estimator=estimator, sample_weight="importance", lr=0.03
    )
    assert model.predict(graph)["prediction"].mean() == pytest.approx(9, abs=1)
    assert "importance" not in model.describe()


def test_sample_weights_may_be_an_array():
    nodes, edges = make_conflicting_labels()
    weights = nodes.pop("importance").to_numpy()
    model, graph = fit_accounts(
        "risk", (nodes, edges), estimator="network", sample_weight=weights, batch_size=32, lr=0.03, epochs=8
    )
    assert model.predict(graph)["prediction"].mean() == pytest.approx(9, abs=1)


def test_sample_weights_apply_to_edges():
    payments = make_payments(400)
    payments["fraud"] = np.random.default_rng(1).integers(2, size=len(payments))
    graph = gs.Graph.from_tables(None, payments.assign(cost=1 + 19 * payments["fraud"]))
    model = gs.fit(graph, label="fraud", time="time", sample_weight="cost", estimator="auto", epochs=3, quiet=True)
    assert model.predict(graph, pairs=payments)["prediction"].mean() > 0.9


@pytest.mark.parametrize("estimator", ["network", "trees"])
def test_balanced_class_weights_equalize_the_prior(estimator):
    nodes, edges = make_accounts()
    nodes["fraud"] = np.random.default_rng(0).permutation(nodes["fraud"])
    model, graph = fit_accounts("fraud", (nodes, edges), estimator=estimator, class_weight="balanced")
    assert model.predict(graph, probabilities=True)["p_1"].mean() > 0.25
    assert model.threshold == 0.5


@pytest.mark.parametrize(
    ("label", "options", "message"),
    [
        ("risk", {"metric": "accuracy"}, "one of r2, rmse, mae"),
        ("tier", {"metric": "average_precision"}, "one of accuracy"),
        ("risk", {"class_weight": "balanced"}, "needs one class for each example"),
        ("risk", {"sample_weight": "balance"}, "0 or more"),
        ("risk", {"sample_weight": "absent"}, "sample_weight"),
        ("risk", {"time_limit": "soon"}, "90s, 5m or 2h"),
        ("risk", {"time_limit": 0}, "90s, 5m or 2h"),
    ],
)
def test_an_option_that_cannot_apply_is_refused(label, options, message):
    with pytest.raises(gs.InputError, match=message):
        fit_accounts(label, **options)


@pytest.mark.parametrize("metric", ["roc_auc", "f1", "average_precision"])
def test_the_kept_epoch_is_the_best_by_the_metric(metric):
    nodes, edges = make_accounts()
    nodes["fraud"] = (nodes["risk"] > 1.5).astype(int)
    model, _ = fit_accounts("fraud", (nodes, edges), estimator="network", metric=metric, epochs=40)
    state = get_state(model)
    best_error = min(record.val_error for record in state.history.records)
    assert model.metrics["val"][metric] >= 1 - best_error
    assert state.diagnostics["primary_metric"]["name"] == metric
    if metric != "f1":  # Calibration may improve F1 further.
        assert model.metrics["val"][metric] == pytest.approx(1 - best_error, abs=0.01)


def test_weight_decay_shrinks_the_weights(shop):
    def compute_weight_norm(weight_decay):
        network = get_state(fit_model(*shop, weight_decay=weight_decay, layers=2, aggr="mean")).network
        return sum(float(weight.detach().square().sum()) for weight in network.parameters())

    assert compute_weight_norm(10) < 0.8 * compute_weight_norm(0)


def test_an_expired_time_limit_still_gives_a_model():
    model, graph = fit_accounts("risk", epochs=10**6, patience=10**6, time_limit=1e-6, refit=True)
    assert get_state(model).history.records[-1].epoch == 1
    assert model.predict(graph)["prediction"].notna().all()


@pytest.mark.parametrize("options", [{"estimator": "trees"}, {"estimator": "network", "inductive": True}])
@pytest.mark.slow
def test_refit_learns_the_held_out_examples_and_keeps_the_scores(options):
    nodes, edges = make_accounts()
    nodes["split"] = np.resize(["train", "val", "test"], len(nodes))
    nodes.loc[nodes["split"] == "test", "risk"] += 3
    first, graph = fit_accounts("risk", (nodes, edges), **options)
    refitted, _ = fit_accounts("risk", (nodes, edges), refit=True, **options)
    assert refitted.metrics == first.metrics
    assert refitted.predict(graph)["prediction"].mean() > first.predict(graph)["prediction"].mean() + 0.5
    assert refitted.evaluate(graph).keys() == {"train"}


@pytest.mark.parametrize("options", [{"time": "time"}, {"ignore": "time"}])
@pytest.mark.slow
def test_refit_learns_the_held_out_edges(options):
    payments = make_payments(400)
    payments["split"] = np.repeat(["train", "val", "test"], [200, 50, 150])
    payments["fee"] = payments["amount"] / 50 + 5 * (payments["split"] == "test")
    graph = gs.Graph.from_tables(None, payments.drop(columns="fraud"))
    options = options | {"label": "fee", "edge_feature": "amount", "estimator": "trees", "epochs": 1, "quiet": True}
    scores = [gs.fit(graph, refit=refit, **options).predict(graph, pairs=payments)["score"] for refit in (False, True)]
    assert scores[1].mean() > scores[0].mean() + 0.5


def test_the_threshold_decides_the_prediction(fraud_model):
    model, graph = fraud_model
    for threshold in (None, 0.02, 0.5, 1):
        result = model.predict(graph, probabilities=True, threshold=threshold)
        assert (result["prediction"] == (result["p_1"] > (threshold or model.threshold))).all()
    with pytest.raises(gs.InputError, match="from 0 to 1"):
        model.predict(graph, threshold=5)


def test_the_threshold_is_about_the_rare_class_even_if_it_is_first():
    nodes, edges = make_accounts()
    nodes["fraud"] = np.where(nodes["fraud"], "bad", "good")
    model, graph = fit_accounts("fraud", (nodes, edges), estimator="network")
    result = model.predict(graph, probabilities=True, threshold=0.1)
    assert ((result["prediction"] == "bad") == (result["p_bad"] > 0.1)).all()


def test_three_classes_have_no_threshold(shop_model):
    assert shop_model.threshold is None
    with pytest.raises(gs.InputError, match="two classes"):
        shop_model.predict(gs.Graph.from_tables(*make_shop()), threshold=0.3)


def test_the_split_reproduces_the_scores_after_loading(fraud_model, tmp_path):
    model, _ = fraud_model
    model.save(tmp_path / "model")
    loaded = gs.load(tmp_path / "model")
    pd.testing.assert_frame_equal(loaded.feature_importances, model.feature_importances)
    nodes, edges = make_accounts(800)
    graph = gs.Graph.from_tables(nodes.merge(loaded.split), edges)
    assert loaded.evaluate(graph, split="split")["test"] == pytest.approx(model.metrics["test"], abs=1e-4)
    (tmp_path / "model" / "split.parquet").unlink()
    with pytest.raises(gs.InputError, match="no split table"):
        _ = gs.load(tmp_path / "model").split


@pytest.mark.parametrize("estimator", ["network", "auto"])
@pytest.mark.slow
def test_importances_find_the_column_that_determines_the_label(estimator):
    model, _ = fit_accounts("risk", estimator=estimator, epochs=60)
    importances = model.feature_importances.set_index("column")["importance"]
    assert importances.sum() == pytest.approx(1)
    assert importances.index[0] == "balance"
    assert importances["balance"] > 2 * importances["noise"]
