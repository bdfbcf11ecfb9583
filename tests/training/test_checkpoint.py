"""Resuming an interrupted run."""

import itertools
import signal
import subprocess
import sys

import pytest
from builders import SCRIPTS_DIRECTORY, fit_model, get_state, has_same_weights, make_shop

import graphsage as gs
from graphsage.training.checkpoint import Checkpointer

MAX_ATTEMPTS = 20


@pytest.mark.slow
@pytest.mark.parametrize(
    ("options", "records_per_attempt"),
    [
        pytest.param({"epochs": 70}, 61, id="model selection"),
        pytest.param({"epochs": 8, "split": {"train": range(12), "val": range(12, 40)}}, 5, id="few labels"),
        pytest.param({"epochs": 6, "fanout": [3, 3], "batch_size": 16}, 5, id="sampled"),
        pytest.param({"epochs": 8, "patience": 4, "layers": 2, "batch_size": 8}, 2, id="adaptive fan-out"),
        pytest.param(
            {"epochs": 6, "task": "rank", "label": None, "fanout": [3], "batch_size": 16}, 5, id="sparse vectors"
        ),
    ],
)
def test_an_interrupted_run_ends_with_the_same_weights(options, records_per_attempt, tmp_path, monkeypatch):
    monkeypatch.setattr("graphsage.training.defaults.SPARSE_VECTORS_MIN_NODES", 0)
    shop = make_shop(200)
    options = options | {"hidden": 8}
    expected = fit_model(*shop, **options)
    record_progress = Checkpointer.record_progress
    record_numbers = itertools.count(1)

    def record_and_interrupt(checkpointer, trainer, *, is_finished):
        record_progress(checkpointer, trainer, is_finished=is_finished)
        if next(record_numbers) % records_per_attempt == 0:
            raise KeyboardInterrupt

    monkeypatch.setattr(Checkpointer, "record_progress", record_and_interrupt)
    options |= {"checkpoint": tmp_path / "run", "checkpoint_seconds": 0, "resume": True}
    resumed = None
    interruption_count = 0
    while resumed is None and interruption_count < MAX_ATTEMPTS:
        try:
            resumed = fit_model(*shop, **options)
        except KeyboardInterrupt:
            interruption_count += 1

    assert 0 < interruption_count < MAX_ATTEMPTS
    assert has_same_weights(resumed, expected)
    assert get_state(resumed).history == get_state(expected).history
    assert resumed.metrics == expected.metrics
    with pytest.raises(gs.InputError, match="other options or data"):
        fit_model(*shop, seed=1, **options)


@pytest.mark.parametrize("column", ["dst", "price", "category"])
def test_a_checkpoint_is_rejected_after_any_change_of_the_data(column, tmp_path):
    nodes, edges = make_shop(200)
    options = {"epochs": 2, "checkpoint": tmp_path / "run", "checkpoint_seconds": 0}
    fit_model(nodes, edges, **options)
    fit_model(nodes[::-1], edges, resume=True, memory="1MB", **options)
    table = edges if column in edges else nodes
    table.loc[[1, 2], column] = table.loc[[2, 1], column].to_numpy()
    with pytest.raises(gs.InputError, match="other options or data"):
        fit_model(nodes, edges, resume=True, **options)


@pytest.mark.slow
def test_a_killed_command_resumes(run_cli, shop_arguments, tmp_path):
    command = ["train", *shop_arguments, "--label", "category", "--fanout", "3,3", "--epochs", "8", "--out"]
    script = SCRIPTS_DIRECTORY / "train_until_killed.py"
    killed = subprocess.run([sys.executable, script, *command, tmp_path / "resumed", "--checkpoint-seconds", "0"])
    assert killed.returncode == -signal.SIGKILL

    checkpoint = tmp_path / "resumed.checkpoint"
    contents = checkpoint.read_bytes()
    checkpoint.write_bytes(contents[:-9])
    assert "is corrupt" in run_cli(*command, tmp_path / "resumed", "--resume")[2]
    checkpoint.write_bytes(contents)
    assert "Resuming after epoch 3" in run_cli(*command, tmp_path / "resumed", "--resume")[2]
    assert not checkpoint.exists()
    run_cli(*command, tmp_path / "uninterrupted")
    assert has_same_weights(gs.load(tmp_path / "resumed"), gs.load(tmp_path / "uninterrupted"))
