"""The `explain`, `compare` and `tune` commands."""

import json
import re

import pytest
from builders import get_state

import graphsage as gs


@pytest.mark.slow
def test_explain_prints_text_and_json_and_draws_a_chart(run_cli, shop_model, shop_arguments, tmp_path):
    shop_model.save(tmp_path / "model")
    command = ["explain", tmp_path / "model", *shop_arguments, "--node"]

    status, stdout, _ = run_cli(*command, "p7", "--out", tmp_path / "chart.png")
    assert status == 0
    assert stdout.startswith("p7: category is kitchen")
    assert "brand (own" in stdout
    assert (tmp_path / "chart.png").read_bytes().startswith(b"\x89PNG")

    _, stdout, _ = run_cli(*command, "p7", "--json", "--top", 2)
    explanation = json.loads(stdout)
    assert explanation["id"] == "p7"
    assert len(explanation["neighbours"]) == 2
    assert {column["column"] for column in explanation["columns"]} == {"brand", "price"}

    status, _, stderr = run_cli(*command, "unknown")
    assert status == 2
    assert "'unknown'" in stderr


@pytest.mark.slow
def test_compare_prints_a_table_and_writes_a_page(run_cli, shop_arguments, tmp_path):
    page_path = tmp_path / "comparison.html"
    status, stdout, _ = run_cli(
        "compare", *shop_arguments, "--label", "category", "--seeds", 2, "--epochs", 4, "--out", page_path
    )
    assert status == 0
    for expected in ("Macro F1", "Log loss", "seconds", "max, 4 layers", "GCN-style", "features only"):
        assert expected in stdout
    assert page_path.read_text().count("<svg") == 3


def test_compare_requires_a_label(run_cli, shop_arguments):
    status, _, stderr = run_cli("compare", *shop_arguments)
    assert status == 2
    assert "--label" in stderr


@pytest.mark.slow
def test_tune_keeps_given_options_and_is_no_worse_than_the_first_trial(run_cli, shop_arguments, tmp_path):
    options = ["--label", "category", "--epochs", 8, "--hidden", 16, "--known-labels", "off"]
    status, _, stderr = run_cli("tune", *shop_arguments, *options, "--minutes", 0.05, "--out", tmp_path / "tuned")
    assert status == 0
    assert re.search(r" trials?, chose ", stderr)  # The number of trials depends on the machine's speed.

    state = get_state(gs.load(tmp_path / "tuned"))
    assert state.hyperparameters.architecture.hidden_channels == 16
    first_trial_error = float(re.search(r"Trial 1: validation error (\d+\.\d+)", stderr)[1])
    assert min(record.val_error for record in state.history.records) <= first_trial_error + 1e-4
