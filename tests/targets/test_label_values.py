"""What a label column means: its type, its placeholders, its index, and the statistic that regression estimates."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
import torch
from builders import fit_model, has_same_weights, make_shop

import graphsage as gs
from graphsage.io.reader import read_table
from graphsage.targets.parsing import infer_label_type
from graphsage.targets.regression import RegressionTarget


def make_column(values, name="label"):
    return read_table({name: values}, "node", allow_single_column=True).get_column(name)


def fit_labels(values, **options):
    nodes, edges = make_shop()
    nodes["category"] = np.resize(values, len(nodes))
    graph = gs.Graph.from_tables(nodes, edges)
    return gs.fit(graph, label="category", epochs=1, layers=1, quiet=True, **options), graph


@pytest.mark.parametrize(
    ("name", "first_value", "expected"),
    [
        ("age", 1, "number"),
        ("customerAge", 0, "number"),
        ("floors", 1, "number"),
        ("venue", 0, "category"),
        ("y", 1, "category"),
        ("class_id", 1, "category"),
        ("label", 1, "category"),
    ],
)
def test_consecutive_integers_are_classes_only_as_codes(name, first_value, expected):
    assert infer_label_type(make_column(first_value + np.arange(600) % 60, name), None) == expected


@pytest.mark.parametrize(
    ("rare_value", "expected"),
    [("[unknown]", "category"), ("Home | Garden", "category"), ("toys|tools", "tags"), ("['toys', 'x']", "tags")],
)
def test_one_cell_makes_tags_only_if_it_lists_classes(rare_value, expected):
    assert infer_label_type(make_column(["toys", "tools"] * 10 + [rare_value]), None) == expected


@pytest.mark.parametrize("values", [[-1, 0, 1], [-1.0, 0.0, 1.0], ["unknown", "1", "2"], ["NA", "red", "blue"]])
def test_a_placeholder_is_refused_until_it_is_declared(values, tmp_path):
    with pytest.raises(gs.InputError, match="`unlabeled="):
        fit_labels(values)
    assert "3 classes" in fit_labels(values, unlabeled="none")[0].describe()
    model, graph = fit_labels(values, unlabeled=values[0])
    assert "2 classes" in model.describe()
    model.save(tmp_path / "model")
    assert gs.load(tmp_path / "model").evaluate(graph)["test"] == pytest.approx(model.metrics["test"], abs=1e-5)


@pytest.mark.parametrize("values", [[-1, 1], [-2, -1, 0, 1], ["none", "mild", "severe"]])
def test_ordinary_classes_are_not_placeholders(values):
    assert f"{len(values)} classes" in fit_labels(values)[0].describe()


def test_a_placeholder_among_edge_labels_is_refused_until_it_is_declared():
    nodes, edges = make_shop()
    edges["fraud"] = np.resize([-1, 0, 1], len(edges))
    with pytest.raises(gs.InputError, match="`unlabeled="):
        fit_model(nodes, edges, label="fraud")
    assert "2 classes" in fit_model(nodes, edges, label="fraud", unlabeled=-1, epochs=1).describe()


def test_a_series_is_matched_by_its_index():
    nodes, edges = make_shop()
    labels = nodes.set_index("id")["category"].sample(frac=1, random_state=0)
    graph = gs.Graph.from_tables(nodes.drop(columns="category"), edges)
    options = {"epochs": 1, "layers": 1, "quiet": True}
    model = gs.fit(graph, label=labels, **options)
    assert has_same_weights(model, gs.fit(graph, label=nodes["category"], **options))
    assert model.evaluate(graph, label=labels)["test"] == pytest.approx(model.metrics["test"], abs=1e-5)
    with pytest.raises(gs.InputError, match="unknown or repeated ids: 'other'"):
        gs.fit(graph, label=labels.rename({"p0": "other"}))


@pytest.mark.parametrize("statistic", ["mean", "median"])
@pytest.mark.parametrize("shift", [0, 3])
def test_the_regression_loss_is_minimal_at_its_statistic(statistic, shift):
    values = np.random.default_rng(0).lognormal(sigma=1.5, size=1001) - shift
    column = make_column(values)
    target = replace(RegressionTarget.fit(column), statistic=statistic)
    assert target.uses_log_scale
    y_true = target.encode_labels(column).y_true
    candidates = torch.linspace(-3, 6, 1800)
    losses = [target.compute_loss(output.expand(len(values), 1), y_true) for output in candidates]
    best_output = candidates[torch.stack(losses).argmin()].view(1, 1)
    prediction = target.build_prediction_columns(best_output)["prediction"][0].as_py()
    assert prediction == pytest.approx(getattr(np, statistic)(values), abs=0.03)


@pytest.mark.slow
def test_predictions_of_a_heavy_tail_add_up_to_the_total():
    rng = np.random.default_rng(0)
    nodes = pd.DataFrame({"id": range(1000), "a": rng.normal(size=1000), "b": rng.normal(size=1000)})
    nodes["category"] = np.exp(nodes["a"] + rng.normal(size=1000))
    edges = pd.DataFrame(rng.integers(1000, size=(2000, 2)), columns=["src", "dst"])
    predictions = fit_model(nodes, edges, epochs=60, hidden=16).predict(gs.Graph.from_tables(nodes, edges))
    assert predictions["prediction"].sum() == pytest.approx(nodes["category"].sum(), rel=0.15)


def test_the_name_of_a_series_decides_like_that_of_a_column():
    nodes, edges = make_shop(600)
    ages = pd.Series(1 + np.arange(600) % 60, name="age")
    assert "as a number" in fit_model(nodes, edges, label=ages, epochs=1, layers=1).describe()


def test_the_column_that_a_series_came_from_is_not_an_input():
    nodes, edges = make_shop()
    description = fit_model(nodes, edges, label=nodes["category"], epochs=1, layers=1).describe()
    assert [line.split()[0] for line in description.partition("Inputs:\n")[2].splitlines()] == ["brand", "price"]
