"""Early stopping, precision, and isolation from the caller's state."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from builders import fit_model, get_fitted_model

import graphsage as gs

pytestmark = pytest.mark.usefixtures("two_threads")


@pytest.mark.slow
def test_early_stopping_keeps_the_best_weights(shop):
    nodes, edges = shop
    nodes = nodes.assign(category=np.random.default_rng(0).integers(3, size=len(nodes)))
    fitted_model = get_fitted_model(fit_model(nodes, edges, epochs=500, patience=15))
    state = fitted_model.state
    best = min(state.history.records, key=lambda record: record.val_error)
    assert state.history.records[-1].epoch == best.epoch + 15 * state.hyperparameters.optimization.validate_every

    uncalibrated_state = replace(state, target=replace(state.target, temperature=1.0))
    uncalibrated_model = gs.Model(replace(fitted_model, state=uncalibrated_state))
    metrics = uncalibrated_model.evaluate(gs.Graph.from_tables(nodes, edges))
    assert metrics["val"]["log_loss"] == pytest.approx(best.val_loss, rel=1e-5)


@pytest.mark.slow
def test_bf16_training_gives_fp32_predictions(shop):
    graph = gs.Graph.from_tables(*shop)
    model = fit_model(*shop, precision="bf16", epochs=30)
    assert model.metrics["test"]["accuracy"] > 0.9
    with torch.autocast("cpu", torch.bfloat16):
        under_autocast = model.predict(graph)
    assert under_autocast.equals(model.predict(graph))


def test_fit_restores_the_rng_state_and_the_thread_count(shop):
    rng_state = torch.get_rng_state()
    thread_count = torch.get_num_threads()
    with torch.no_grad():
        fit_model(*shop, threads=1, epochs=1)
    assert torch.equal(torch.get_rng_state(), rng_state)
    assert torch.get_num_threads() == thread_count
