"""The estimators in scikit-learn's tools, and the labels that they must not see."""

import pickle
from dataclasses import fields

import numpy as np
import pandas as pd
import pytest
import torch
from builders import has_same_weights, make_accounts, make_edge_index, make_market, make_timed_shop
from sklearn.base import clone, is_classifier, is_regressor
from sklearn.exceptions import NotFittedError
from sklearn.model_selection import GridSearchCV, cross_val_predict, cross_val_score

import graphsage as gs
from graphsage.config import RuntimeConfig, TrainConfig
from graphsage.sklearn import GraphSAGEClassifier, GraphSAGERegressor

SMALL = {"epochs": 25, "hidden": 16, "layers": 2, "aggr": "mean"}


def test_every_training_option_is_a_parameter():
    option_names = {field.name for group in (TrainConfig, RuntimeConfig) for field in fields(group)}
    assert option_names - set(GraphSAGEClassifier().get_params()) == {"task"}
    assert is_classifier(GraphSAGEClassifier())
    assert is_regressor(GraphSAGERegressor())


def test_a_clone_is_unfitted_and_shares_the_graph(shop):
    nodes, _ = shop
    graph = gs.Graph.from_tables(*shop)
    estimator = GraphSAGEClassifier(graph=graph, **SMALL).fit(nodes["id"], nodes["category"])
    copy = clone(estimator)
    assert copy.get_params() == estimator.get_params()
    assert copy.graph is graph
    with pytest.raises(NotFittedError):
        copy.predict(nodes["id"])

    ids = ["p7", "p3", "p7"]
    assert estimator.predict(ids).tolist() == ["kitchen", "garden", "kitchen"]
    restored = pickle.loads(pickle.dumps(estimator))
    np.testing.assert_allclose(restored.predict_proba(ids), estimator.predict_proba(ids))


@pytest.mark.slow
def test_grid_search_tunes_a_classifier(shop):
    nodes, _ = shop
    estimator = GraphSAGEClassifier(graph=gs.Graph.from_tables(*shop), **SMALL)
    search = GridSearchCV(estimator, {"lr": [1e-9, 1e-2]}, cv=2, scoring="neg_log_loss", error_score="raise")
    search.fit(nodes[["id"]], nodes["category"])
    assert search.best_params_ == {"lr": 1e-2}
    assert search.predict_proba(nodes[["id"]]).shape == (len(nodes), 3)


@pytest.mark.slow
def test_cross_validation_scores_a_regressor():
    nodes, edges = make_accounts()
    graph = gs.Graph.from_tables(nodes[["id", "balance", "risk"]], edges)
    estimator = GraphSAGERegressor(graph=graph, estimator="trees")
    scores = cross_val_score(estimator, nodes["id"].to_numpy(), nodes["risk"].to_numpy(), cv=2, error_score="raise")
    assert ((scores > 0.5) & (scores < 0.96)).all()  # The label's noise limits the score, unless `risk` is a feature.


@pytest.mark.parametrize("label_form", ["series", "array", "codes", "role"])
def test_held_out_labels_do_not_reach_training(shop, label_form):
    nodes, edges = shop
    training = nodes[:80]
    y = {
        "series": training["category"] == "toys",
        "array": training["category"].to_numpy(),
        "codes": pd.factorize(training["category"])[0],
        "role": (training["category"] == "toys").to_numpy(),
    }[label_form]
    roles = {"label": "category"} if label_form == "role" else {}
    changed_nodes = nodes.assign(category=nodes["category"].where(nodes.index < 80, "toys"))
    estimators = [
        GraphSAGEClassifier(graph=gs.Graph.from_tables(table, edges, **roles), known_labels=True, **SMALL)
        for table in (nodes, changed_nodes)
    ]
    first, second = (estimator.fit(training["id"], y) for estimator in estimators)
    assert has_same_weights(first.model_, second.model_)
    np.testing.assert_array_equal(first.predict_proba(nodes["id"]), second.predict_proba(nodes["id"]))
    assert set(first.model_.split["id"]) == set(training["id"])


def test_random_labels_in_a_tensor_graph_stay_unpredictable():
    y = torch.randint(2, (200,))
    graph = gs.Graph(torch.randn(200, 4), make_edge_index(200, 800), node_data={"y": y})
    estimator = GraphSAGEClassifier(graph=graph, known_labels=True, **SMALL)
    predictions = cross_val_predict(estimator, np.arange(200), y.numpy(), cv=2)
    assert (predictions == y.numpy()).mean() < 0.62


def test_a_typed_graph_needs_the_node_type():
    nodes, edges = make_market()
    users = nodes["user"]
    estimator = GraphSAGEClassifier(graph=gs.Graph.from_tables(nodes, edges), inductive=True, **SMALL)
    with pytest.raises(gs.InputError, match="node_type"):
        estimator.fit(users["id"], users["taste"])
    estimator.set_params(node_type="user").fit(users["id"][:60], users["taste"][:60], sample_weight=np.ones(60))
    assert estimator.score(users["id"][60:], users["taste"][60:]) > 0.8


def test_ids_repeat_only_with_times():
    nodes, edges = make_timed_shop()
    estimator = GraphSAGEClassifier(graph=gs.Graph.from_tables(nodes, edges, time="t"), epochs=2)
    examples = pd.concat([nodes.assign(time=time) for time in (20, 40, 59)])
    with pytest.raises(gs.InputError, match="repeats ids"):
        estimator.fit(examples["id"], examples["category"])
    with pytest.raises(gs.InputError, match="Features belong"):
        estimator.fit(examples[["id", "price"]], examples["category"])
    estimator.fit(examples[["id", "time"]], examples["category"])
    assert estimator.predict_proba(examples[["id", "time"]]).shape == (len(examples), 3)
    assert "\n  category " not in estimator.model_.describe()
