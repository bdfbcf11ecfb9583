"""Held-out nodes and labels do not influence training."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from builders import fit_model, get_state, has_same_weights, make_shop

import graphsage as gs
from graphsage.api.graph import get_graph_source
from graphsage.model.fit import prepare_search
from graphsage.tasks.node_presets import get_full_batch_presets, get_sampled_preset
from graphsage.training.defaults import resolve_hyperparameters

pytestmark = pytest.mark.usefixtures("two_threads")

SPLITS = np.resize(["train", "train", "train", "val", "test"], 120)
ONE_CANDIDATE = {
    "layers": 2,
    "hidden": 16,
    "aggr": "mean",
    "dropout": 0.5,
    "lr": 0.01,
    "residual": False,
    "norm": "none",
    "known_labels": False,
}


@pytest.mark.parametrize("mode", [{}, {"fanout": "3,2", "batch_size": 16}], ids=["full", "sampled"])
def test_inductive_training_never_sees_test_nodes(shop, mode):
    nodes, edges = shop
    nodes = nodes.assign(part=SPLITS)
    edges = edges.assign(w=np.arange(len(edges)) % 5 + 1.0)
    is_test = nodes["part"] == "test"
    changed_nodes = nodes.assign(price=nodes["price"].mask(is_test, 1e9), brand=nodes["brand"].mask(is_test, "new"))
    changed_edges = pd.concat([edges, pd.DataFrame({"src": nodes["id"][is_test], "dst": "p0", "w": 99.0})])
    options = {"split": "part", "weight": "w", "edge_feature": "w", **mode}

    model = fit_model(nodes, edges, inductive=True, **options)
    changed_model = fit_model(changed_nodes, changed_edges, inductive=True, **options)
    state = get_state(model)
    changed_state = get_state(changed_model)
    assert has_same_weights(model, changed_model)
    assert state.graph_encoder == changed_state.graph_encoder
    assert state.history == changed_state.history
    assert state.diagnostics["confusion"] == changed_state.diagnostics["confusion"]
    assert state.metrics["val"] == changed_state.metrics["val"]
    assert not has_same_weights(model, fit_model(nodes, edges, **options))


@pytest.mark.parametrize("mode", [ONE_CANDIDATE, {"batch_size": 16}], ids=["full", "sampled"])
def test_inductive_gradients_never_see_validation_nodes(shop, mode):
    """Both modes have one candidate, because validation nodes do choose among several."""
    nodes, edges = shop
    nodes = nodes.assign(part=SPLITS)
    changed_nodes = nodes.assign(price=nodes["price"].mask(nodes["part"] == "val", nodes["price"] + 100))
    model = fit_model(nodes, edges, split="part", inductive=True, epochs=1, **mode)
    changed_model = fit_model(changed_nodes, edges, split="part", inductive=True, epochs=1, **mode)
    assert get_state(model).graph_encoder == get_state(changed_model).graph_encoder
    assert has_same_weights(model, changed_model)


@pytest.mark.parametrize(
    ("label", "replacement"), [("category", "unheard of"), ("code", 0.5), ("amount", 1e9), ("tags", "z|y")]
)
def test_test_labels_influence_only_the_test_metrics(shop, label, replacement):
    nodes, edges = shop
    labels = {
        "category": nodes["category"],
        "code": pd.Series(np.arange(120) % 3.0),
        "amount": pd.Series(np.arange(120) ** 1.1),
        "tags": nodes["category"] + "|x",
    }[label]
    nodes = nodes.assign(split=SPLITS)
    model = fit_model(nodes.assign(category=labels), edges)
    changed_model = fit_model(nodes.assign(category=labels.mask(nodes["split"] == "test", replacement)), edges)
    assert has_same_weights(model, changed_model)
    assert get_state(model).target == get_state(changed_model).target
    assert model.metrics["val"] == changed_model.metrics["val"]
    assert model.metrics["test"] != changed_model.metrics["test"]


@pytest.mark.slow
def test_every_preset_scores_at_chance_on_shuffled_labels():
    nodes, edges = make_shop(1500)
    nodes = nodes.assign(
        category=np.random.default_rng(0).permutation(nodes["category"]),
        split=np.resize(["train", "test", "val", "test", "train"], 1500),
    )
    source = get_graph_source(gs.Graph.from_tables(nodes, edges))
    with prepare_search(source, {"label": "category", "epochs": 24, "quiet": True}, operation="test") as (_, data):
        few_labels = replace(data.stats, num_examples=100)
        presets = [
            *get_full_batch_presets(data.stats, node_vectors=False),
            *get_full_batch_presets(few_labels, node_vectors=False)[:3],
            get_sampled_preset(few_labels, 300),
        ]
        for preset in presets:
            trainer = data.create_trainer(resolve_hyperparameters(preset, data.stats, data.config))
            trainer.run().finalize()
            _, test_outputs = data.predict_held_out(trainer.network)
            accuracy = (test_outputs.argmax(1) == data.test.y_true).float().mean()
            assert abs(accuracy - 1 / 3) < 0.06, preset  # Three standard deviations for 600 test nodes.
