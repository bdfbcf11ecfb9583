"""`--time`, `--as-of` and `--window` on the command line."""

import numpy as np
import pandas as pd
import pytest


@pytest.fixture
def events():
    rng = np.random.default_rng(0)
    return pd.DataFrame(rng.integers([40, 40, 100], size=(600, 3)), columns=["src", "dst", "t"])


@pytest.fixture
def edge_arguments(events, tmp_path):
    events.to_csv(tmp_path / "edges.csv", index=False)
    return ["--edges", tmp_path / "edges.csv"]


@pytest.mark.slow
def test_every_command_takes_as_of(run_cli, events, edge_arguments, tmp_path):
    model_directory = tmp_path / "model"
    output_path = tmp_path / "out.csv"
    train_options = ["--time", "t", "--task", "link", "--as-of", 80, "--epochs", 1]
    _, _, stderr = run_cli("train", *edge_arguments, *train_options, "--out", model_directory)
    assert "by time" in stderr

    for command in ("embed", "recommend", "similar", "bundles"):
        status, _, _ = run_cli(command, model_directory, *edge_arguments, "--as-of", 1, "--out", output_path)
        assert status == 0
        assert pd.read_csv(output_path)["id"].nunique() <= 2 * (events["t"] < 1).sum()

    _, stdout, _ = run_cli("evaluate", model_directory, *edge_arguments, "--as-of", 95)
    assert "recency" in stdout
    _, stdout, _ = run_cli("info", *edge_arguments, "--time", "t", "--as-of", 10)
    assert "Times from 0 to 9\n" in stdout


def test_a_missing_time_is_reported_by_row(run_cli, events, tmp_path):
    events.assign(t=events["t"].where(events.index != 6)).to_csv(tmp_path / "edges.csv", index=False)
    status, _, stderr = run_cli("train", "--edges", tmp_path / "edges.csv", "--time", "t", "--out", tmp_path / "model")
    assert status == 2
    assert "row 7" in stderr


@pytest.mark.parametrize(
    ("options", "expected_message"),
    [
        (["--as-of", 5], "need --time"),
        (["--window", 5], "need --time"),
        (["--time", "t", "--window", "soon"], "--window"),
        (["--time", "t", "--as-of", "soon"], "--as-of"),
        (["--time", "t", "--as-of", "2024-01-31"], "plain numbers"),
    ],
)
def test_invalid_time_options_are_rejected(run_cli, edge_arguments, tmp_path, options, expected_message):
    status, _, stderr = run_cli("train", *edge_arguments, *options, "--out", tmp_path / "model")
    assert status == 2
    assert expected_message in stderr
