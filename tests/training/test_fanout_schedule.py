"""The default fan-out, which starts narrow and widens."""

import pytest
from builders import fit_model, get_state

from graphsage.tasks import backbone
from graphsage.training.checkpoint import TrainingProgress
from graphsage.training.fanout_schedule import FanoutSchedule, list_fanout_stages
from graphsage.training.hyperparameters import ArchitectureParams, Hyperparameters, OptimizationParams, SamplingParams

NARROW, MEDIUM, FULL = (5, 2, 5), (10, 3, 5), (15, 10, 5)


@pytest.mark.parametrize(
    ("fanout", "expected"),
    [(FULL, [NARROW, MEDIUM, FULL]), ((10, 10), [(3, 10), (6, 10), (10, 10)]), ((20,), [(20,)]), ((2, 9), [(2, 9)])],
)
def test_stages_end_at_the_fanout(fanout, expected):
    assert list_fanout_stages(fanout) == expected


@pytest.mark.parametrize(
    ("errors", "expected"),
    [
        pytest.param([0.5, 0.5, 0.4, 0.4, 0.3], [NARROW, NARROW, MEDIUM, MEDIUM, FULL], id="widening helps"),
        pytest.param([0.5, 0.5, 0.499, 0.5, 0.5], [NARROW, NARROW, MEDIUM, MEDIUM, MEDIUM], id="no gain"),
        pytest.param([0.8, 0.7, 0.6, 0.5, 0.4, 0.3, 0.2, 0.1], [NARROW] * 6 + [MEDIUM] * 2, id="no stall"),
    ],
)
def test_the_fanout_follows_the_validation_errors(errors, expected):
    hyperparameters = Hyperparameters(
        architecture=ArchitectureParams(num_layers=3, hidden_channels=8, dropout=0.0),
        optimization=OptimizationParams(lr=0.01, epochs=8, patience=3),
        sampling=SamplingParams(fanout=FULL),
    )
    fanouts = []
    schedule = FanoutSchedule(hyperparameters, fanouts.append)
    progress = TrainingProgress()
    for error in errors:
        schedule.start_epoch(progress)
        progress.epoch += 1
        progress.stale_validations = 0 if error < progress.best_error else progress.stale_validations + 1
        progress.best_error = min(error, progress.best_error)
        schedule.update_stage(progress)
    assert fanouts == expected


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        pytest.param({}, [(5, 10), (10, 10)], id="default"),
        pytest.param({"task": "link", "label": None, "node_vectors": "off"}, [(3, 10), (6, 10)], id="link"),
        pytest.param({"fanout": [15, 10]}, [(15, 10)], id="explicit"),
        pytest.param({"aggr": "mean+max"}, [(15, 10)], id="biased aggregator"),
    ],
)
def test_training_samples_the_scheduled_fanouts(shop, options, expected, monkeypatch):
    sample_batch = backbone.sample_batch
    fanouts = []

    def record_fanout(x, relations, rows, fanout, *arguments, **keywords):
        if keywords.get("layered"):
            fanouts.append(tuple(fanout))
        return sample_batch(x, relations, rows, fanout, *arguments, **keywords)

    monkeypatch.setattr(backbone, "sample_batch", record_fanout)
    model = fit_model(*shop, sampler="uniform", layers=2, hidden=8, epochs=2, **options)
    assert list(dict.fromkeys(fanouts))[: len(expected)] == expected
    assert get_state(model).hyperparameters.sampling.adaptive_fanout == (len(expected) > 1)
