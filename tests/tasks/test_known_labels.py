"""Training labels as inputs of the network."""

import numpy as np
import pandas as pd
import pytest
import torch
from builders import fit_model, get_state

import graphsage as gs
from graphsage.api.graph import get_graph_source
from graphsage.model.fit import prepare_search


def make_communities(community_count=60, size=10):
    """Return communities with one label each, which only the labels of the other members reveal."""
    rng = np.random.default_rng(0)
    ids = np.arange(community_count * size)
    nodes = pd.DataFrame(rng.normal(size=(len(ids), 2)), columns=["a", "b"]).assign(id=ids)
    nodes["category"] = rng.choice(["x", "y", "z"], community_count)[ids // size]
    sources = ids.repeat(3)
    targets = sources // size * size + rng.integers(size, size=len(sources))
    return nodes, pd.DataFrame({"src": sources, "dst": targets})


def shuffle_values(column):
    return column.sample(frac=1, random_state=0).to_numpy()


@pytest.fixture(scope="module")
def community_model():
    return fit_model(*make_communities(), epochs=80)


@pytest.mark.slow
def test_known_labels_are_chosen_where_they_help(community_model):
    assert "known labels" in community_model.describe()
    assert community_model.metrics["test"]["accuracy"] > 0.9
    assert community_model.metrics["test_no_labels"]["accuracy"] < 0.6
    assert "known labels" not in fit_model(*make_communities(), known_labels=False).describe()


@pytest.mark.slow
def test_prediction_never_reads_the_label_column(community_model, tmp_path):
    community_model.save(tmp_path / "model")
    model = gs.load(tmp_path / "model")
    nodes, edges = make_communities()
    with_wrong_labels = model.predict(gs.Graph.from_tables(nodes.assign(category="x"), edges))
    without_labels = model.predict(gs.Graph.from_tables(nodes.drop(columns="category"), edges))
    pd.testing.assert_frame_equal(with_wrong_labels, without_labels)
    assert (without_labels["prediction"] == nodes["category"]).mean() > 0.9


def test_a_training_node_is_predicted_without_its_label():
    nodes, edges = make_communities()
    nodes = nodes.assign(
        split=np.resize(["train", "train", "val", "test"], len(nodes)), category=shuffle_values(nodes["category"])
    )
    graph = gs.Graph.from_tables(nodes, edges)
    model = fit_model(nodes, edges, known_labels=True, epochs=2)
    predictions = model.predict(graph)
    assert (predictions["prediction"] == nodes["category"])[nodes["split"] == "train"].mean() < 0.5
    known_labels = get_state(model).network.backbone.known_labels
    embedding_index = model.encode(graph).embedding_indices[0]
    known_labels[embedding_index] = known_labels[embedding_index] % 3 + 1
    changed = model.predict(graph)["confidence"] != predictions["confidence"]
    assert changed.any()
    assert not changed[0]
    assert model.explain(graph, 0)["confidence"] == pytest.approx(predictions["confidence"][0], abs=1e-5)


@pytest.mark.slow
def test_training_nodes_are_predicted_from_the_labels_of_their_neighbors(community_model):
    nodes, edges = make_communities()
    assert community_model.evaluate(gs.Graph.from_tables(nodes, edges))["train"]["accuracy"] > 0.9
    rewired = gs.Graph.from_tables(nodes, edges.assign(dst=shuffle_values(edges["dst"])))
    assert community_model.evaluate(rewired)["train"]["accuracy"] < 0.7


@pytest.mark.parametrize("mode", [{}, {"fanout": [4, 4], "batch_size": 50}], ids=["full", "sampled"])
def test_no_node_sees_its_own_label_in_training(mode, monkeypatch):
    source = get_graph_source(gs.Graph.from_tables(*make_communities()))
    options = {"label": "category", "known_labels": True, "quiet": True, **mode}
    with prepare_search(source, options, operation="test") as (task, data):
        network = data.create_trainer(task.choose_hyperparameters(data.stats, data.config)[0]).network.eval()
        backbone = network.backbone
        forward = backbone.forward
        iter_step_outputs = backbone.iter_step_outputs
        predicted_nodes = []

        def record_forward(graph, rows):
            predicted_nodes.append(rows)
            return forward(graph, rows)

        def record_steps(graph, steps):
            steps = list(steps)
            predicted_nodes.append(steps[0].rows)
            return iter_step_outputs(graph, steps)

        def compute_first_loss():
            torch.manual_seed(0)
            return next(network.iter_losses(data.train.graph, data.train.indices, data.train.y_true, data.target))

        monkeypatch.setattr(backbone, "forward", record_forward)
        monkeypatch.setattr(backbone, "iter_step_outputs", record_steps)
        known_labels = backbone.input_embedding.known_labels
        loss = compute_first_loss()
        known_labels[data.train.graph.embedding_indices[predicted_nodes[0]]] = 1
        assert compute_first_loss() == loss
        known_labels[known_labels > 0] = 1
        assert compute_first_loss() != loss
