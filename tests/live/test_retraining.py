"""Retraining on a changed graph, starting from the model that served it."""

import numpy as np
import pytest
from builders import get_state, make_shop

import graphsage as gs

# With this learning rate, training leaves the copied weights as they are.
NEGLIGIBLE_LR = 1e-9


def test_warm_start_keeps_encoders_weights_and_training_examples(shop_model):
    nodes, edges = make_shop(240, seed=1)
    nodes["brand"] = nodes["brand"].str.upper()
    model = gs.fit(gs.Graph.from_tables(nodes, edges), from_model=shop_model, epochs=1, lr=NEGLIGIBLE_LR, quiet=True)
    state = get_state(model)
    base_state = get_state(shop_model)
    assert state.graph_encoder == base_state.graph_encoder
    assert state.metrics["test"]["accuracy"] > 0.85
    assert set(base_state.training_manifest.id_hashes.tolist()) <= set(state.training_manifest.id_hashes.tolist())


def test_warm_start_adds_a_new_class(shop_model):
    nodes, edges = make_shop(240, seed=1)
    nodes.loc[::9, "category"] = "new"
    model = gs.fit(gs.Graph.from_tables(nodes, edges), from_model=shop_model, epochs=1, quiet=True)
    assert "new" in get_state(model).target.class_values


def test_warm_start_rejects_another_architecture(shop_model, shop):
    with pytest.raises(gs.InputError, match="`hidden` is 7, which differs"):
        gs.fit(gs.Graph.from_tables(*shop), from_model=shop_model, hidden=7)


@pytest.mark.slow
def test_warm_start_of_a_link_model_keeps_its_embeddings_and_split():
    _, edges = make_shop(240, seed=1)
    graph = gs.Graph.from_tables(None, edges)
    base_model = gs.fit(graph, task="link", epochs=8, seed=3, quiet=True)
    model = gs.fit(graph, from_model=base_model, epochs=1, lr=NEGLIGIBLE_LR, quiet=True)
    np.testing.assert_allclose(
        np.stack(model.embed(graph)["embedding"]), np.stack(base_model.embed(graph)["embedding"]), atol=1e-4, rtol=1e-4
    )
    assert get_state(model).link_plan == get_state(base_model).link_plan
    assert model.metrics["popularity"] == base_model.metrics["popularity"]
