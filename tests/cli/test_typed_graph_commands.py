"""Commands on a graph with node types."""

import json

import pandas as pd
import pytest
from builders import make_market


@pytest.mark.slow
def test_commands_accept_typed_tables_and_report_misuse(run_cli, tmp_path):
    nodes, edges = make_market()
    purchases = edges["user:bought:item"]
    items_path = tmp_path / "a=b.csv"  # Only the first "=" of an argument separates the type from the path.
    purchases_path = tmp_path / "bought.csv"
    model_path = tmp_path / "model"
    output_path = tmp_path / "out.csv"
    nodes["item"].to_csv(items_path, index=False)
    purchases.to_csv(purchases_path, index=False)
    graph = ["--nodes", f"item={items_path}", "--edges", f"user:bought:item={purchases_path}"]

    status, metrics_table, _ = run_cli("train", *graph, "--task", "rank", "--epochs", 3, "--out", model_path)
    assert status == 0
    assert "Recall@20" in metrics_table
    assert "popularity" in metrics_table

    for command in ("recommend", "similar", "bundles"):
        status, _, _ = run_cli(command, model_path, *graph, "--out", output_path)
        assert status == 0
        assert list(pd.read_csv(output_path)) == ["id", "rank", "target", "score", "type", "target_type"]

    status, _, _ = run_cli("predict", model_path, *graph, "--pairs", purchases_path, "--out", output_path)
    assert status == 0
    assert pd.read_csv(output_path)[["source", "target"]].to_numpy().tolist() == purchases.to_numpy().tolist()

    # The final model has learned its validation edges, so they are not scored again.
    training_metrics = json.loads((model_path / "metrics.json").read_text())
    del training_metrics["val"]
    assert json.loads(run_cli("evaluate", model_path, *graph, "--json")[1]) == training_metrics
    _, stdout, _ = run_cli("info", *graph)
    assert "90 user nodes" in stdout

    invalid_commands = [
        (["recommend", model_path, "--edges", purchases_path, "--out", output_path], "user:bought:item"),
        (["recommend", model_path, *graph, "--top", 0, "--out", output_path], "--top"),
        (["recommend", model_path, *graph, "--out", purchases_path], "also an input"),
        (["predict", model_path, *graph, "--out", output_path], "--pairs"),
        (["train", *graph, "--nodes", f"film={output_path}", "--out", model_path], "'film'"),
        (["train", "--edges", f"user:item={output_path}", "--out", model_path], "TYPE:RELATION:TYPE"),
        (["train", *graph, "--task", "link", "--relation", "sold", "--out", model_path], "user:bought:item"),
    ]
    for arguments, expected_message in invalid_commands:
        status, _, stderr = run_cli(*arguments)
        assert status == 2
        assert expected_message in stderr
