"""What the report says about a model beside its baselines."""

import numpy as np
import pytest
from builders import fit_accounts, get_fitted_model, get_state, make_accounts

from graphsage.diagnostics.names import BOOSTING_NAME, CONSTANT_NAME, NETWORK_NAME, TREES_NAME
from graphsage.report.html import render_report
from graphsage.report.text import format_summary


def summarize_model(model):
    return format_summary(get_state(model).diagnostics)


@pytest.mark.parametrize("metric", [None, "mae"])
@pytest.mark.slow
def test_a_signal_in_the_neighbors_is_credited_to_the_graph(metric):
    model, _ = fit_accounts("risk", metric=metric)
    summary = summarize_model(model)
    assert "the graph adds 0." in summary
    assert "no better than a constant" not in summary
    page = render_report(get_fitted_model(model)).lower()
    assert all(f">{name}<" in page for name in (CONSTANT_NAME, BOOSTING_NAME, TREES_NAME, NETWORK_NAME))


@pytest.mark.slow
def test_a_linear_signal_in_the_own_columns_is_not():
    nodes, edges = make_accounts()
    nodes["risk"] = nodes["balance"] - nodes["noise"] + np.random.default_rng(0).normal(0, 0.1, len(nodes))
    model, _ = fit_accounts("risk", (nodes, edges), epochs=60)
    assert "the graph adds nothing" in summarize_model(model)


def test_a_model_of_noise_is_no_better_than_a_constant():
    nodes, edges = make_accounts()
    nodes["tier"] = np.random.default_rng(0).permutation(nodes["tier"])
    summary = summarize_model(fit_accounts("tier", (nodes, edges))[0])
    assert "no better than a constant" in summary
    assert "the graph adds nothing" in summary


def test_alerts_agree_with_the_validation_predictions():
    nodes, edges = make_accounts(800)
    model, graph = fit_accounts("fraud", (nodes, edges))
    ids = model.split.query("split == 'val'")["id"]
    ranked = (
        model.predict(graph, only=ids.tolist(), probabilities=True).merge(nodes).sort_values("p_1", ascending=False)
    )
    alerts = get_state(model).diagnostics["alerts"]
    for threshold, count, _, recall in alerts["by_threshold"]:
        assert count == (ranked["p_1"] > threshold).sum()
        assert recall == pytest.approx(ranked["fraud"][:count].sum() / ranked["fraud"].sum())
    _, count, precision, _ = alerts["by_count"][1]
    assert precision == pytest.approx(ranked["fraud"][:count].mean())
    assert 'id="by_alert_count"' in render_report(get_fitted_model(model))
