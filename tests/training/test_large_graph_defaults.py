"""The defaults for a graph on which one full pass exceeds the cost budget."""

import pytest
import torch
from builders import fit_model, get_state

import graphsage as gs

BUDGET_NAME = "graphsage.training.cost_model.FULL_PASS_BUDGET"


def test_validation_is_sampled_and_final_scores_are_exact(shop, monkeypatch):
    options = {"sampler": "uniform", "fanout": [3, 3], "batch_size": 64}
    exact_records = {record.epoch: record for record in get_state(fit_model(*shop, **options)).history.records}
    monkeypatch.setattr(BUDGET_NAME, 0)
    model = fit_model(*shop, **options)
    assert model.evaluate(gs.Graph.from_tables(*shop))["val"] == pytest.approx(model.metrics["val"])
    history = get_state(model).history
    (best,) = (record for record in history.records if record.epoch == history.best_epoch)
    assert best.train_loss == exact_records[best.epoch].train_loss
    assert 0 < abs(best.val_loss - exact_records[best.epoch].val_loss) < 0.2


@pytest.mark.slow
def test_labor_is_chosen_only_where_neighborhoods_overlap(monkeypatch):
    monkeypatch.setattr(BUDGET_NAME, 0)
    features = torch.randn(20_000, 64)
    uniform_edges = torch.randint(20_000, (2, 600_000))
    hub_edges = torch.stack([19_000 + uniform_edges[0] % 400, uniform_edges[1]]).unique(dim=1)

    def choose_sampler(edge_index):
        model = gs.fit(
            gs.Graph(features, edge_index),
            label=torch.arange(20_000) % 2,
            split={"train": range(64), "val": range(64, 99)},
            hidden=512,
            fanout=[5, 5],
            batch_size=64,
            epochs=1,
            quiet=True,
        )
        return get_state(model).hyperparameters.sampling.sampler

    assert choose_sampler(uniform_edges) == "uniform"
    assert choose_sampler(hub_edges) == "labor"
