"""Depth and width stay within the memory budget, or are refused before training."""

import numpy as np
import pandas as pd
import pytest
from builders import fit_model, get_state, make_shop

import graphsage as gs


def make_dense_events():
    nodes, _ = make_shop(200)
    rng = np.random.default_rng(0)
    edges = pd.DataFrame(rng.choice(nodes["id"], size=(4000, 2)), columns=["src", "dst"])
    return nodes, edges.assign(t=range(len(edges)))


@pytest.mark.parametrize("task_options", [{}, {"task": "link", "label": None}], ids=["node", "link"])
def test_too_many_weights_are_refused(task_options):
    with pytest.raises(gs.InputError, match=r"64 layers of width 8,192.*smaller `hidden`"), gs.using(memory="16GB"):
        fit_model(*make_shop(), hidden=8192, layers=64, **task_options)


@pytest.mark.parametrize("task_options", [{}, {"task": "link", "label": None}], ids=["node", "link"])
def test_too_deep_a_temporal_network_is_refused(task_options):
    with pytest.raises(gs.InputError, match=r"With 8 layers.*fewer `layers`"), gs.using(memory="16GB"):
        fit_model(*make_dense_events(), time="t", layers=8, **task_options)


def test_a_given_batch_of_too_many_trees_is_refused():
    with pytest.raises(gs.InputError, match="`batch_size` of at most"), gs.using(memory="1.2GB"):
        fit_model(*make_dense_events(), time="t", fanout=[20] * 4, batch_size=128)


@pytest.mark.slow
def test_the_default_batch_shrinks_to_fit(monkeypatch):
    def fit_batch_size():
        model = fit_model(*make_dense_events(), time="t", fanout=[20, 20], epochs=1)
        return get_state(model).hyperparameters.optimization.batch_size

    default_size = fit_batch_size()
    monkeypatch.setattr("graphsage.training.memory_limits.get_working_budget", lambda: 2e6)
    assert fit_batch_size() < default_size
