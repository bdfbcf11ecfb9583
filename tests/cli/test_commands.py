"""What each command prints and writes."""

import functools
import json
import os
from html.parser import HTMLParser

import numpy as np
import pandas as pd
import pytest
from builders import get_state, read_files, run_python

import graphsage as gs

MODEL_FILES = ["metrics.json", "model.json", "options.toml", "report.html", "split.parquet", "weights.safetensors"]


@pytest.mark.slow
def test_help_imports_no_numeric_library():
    script = (
        "import sys; from graphsage.cli.app import create_app; "
        "create_app()(['train', '--help'], standalone_mode=False); print(*sys.modules)"
    )
    words = set(run_python("-c", script).split())
    assert "--fanout" in words
    assert not {"torch", "numpy", "pandas", "numba"} & words


@pytest.mark.slow
def test_the_demo_classifies_new_products(run_cli, tmp_path):
    directory = tmp_path / "demo"
    status, output, _ = run_cli("demo", "--out", directory)
    assert status == 0
    assert all(text in output for text in ("synthetic", "$ graphsage train", "$ graphsage predict"))
    predicted_ids = pd.read_csv(directory / "predictions.csv")["id"]
    assert predicted_ids.equals(pd.read_csv(directory / "new_products.csv")["id"])
    assert not predicted_ids.isin(pd.read_csv(directory / "products.csv")["id"]).any()
    assert json.loads((directory / "model" / "metrics.json").read_text())["test"]["accuracy"] > 0.85
    assert json.loads((directory / "churn" / "metrics.json").read_text())["test"]["roc_auc"] > 0.8
    assert len(pd.read_csv(directory / "churn.csv")) == 300


def test_the_demo_rejects_a_directory_with_other_files(run_cli, tmp_path):
    (tmp_path / "notes.txt").write_text("notes")
    status, _, error = run_cli("demo", "--out", tmp_path)
    assert status == 2
    assert "did not write" in error


@pytest.mark.slow
def test_train_evaluate_and_info_agree(run_cli, shop_arguments, tmp_path):
    directory = tmp_path / "model"
    train_arguments = ["train", *shop_arguments, "--label", "category", "--out", directory, "--epochs", 30]
    status, output, log = run_cli(*train_arguments)
    assert status == 0
    assert "Accuracy" in output
    assert "price  number" in log
    assert "brand  category of 4 values" in log
    assert list(read_files(directory)) == MODEL_FILES

    metrics = json.loads(run_cli("evaluate", directory, *shop_arguments, "--json")[1])
    assert metrics["test"] == pytest.approx(json.loads((directory / "metrics.json").read_text())["test"])
    assert set(metrics["test"]) == {"accuracy", "f1", "weighted_f1", "log_loss", "roc_auc"}
    assert "one of 3 classes" in run_cli("info", directory)[1]
    assert "120 nodes" in run_cli("info", *shop_arguments)[1]

    first_files = read_files(directory)
    status, _, log = run_cli(*train_arguments, "--quiet")
    assert (status, log) == (0, "")
    assert read_files(directory) == first_files


@pytest.mark.slow
def test_a_new_process_gives_the_same_predictions(shop, shop_model, model_directory, shop_arguments, tmp_path):
    path = tmp_path / "predictions.parquet"
    run_python("-m", "graphsage", "predict", model_directory, *shop_arguments, "--out", path, "--probabilities")
    expected = shop_model.predict(gs.Graph.from_tables(*shop), probabilities=True)
    pd.testing.assert_frame_equal(pd.read_parquet(path), expected, check_exact=True)


def test_only_predicts_a_new_node_as_the_full_run_does(run_cli, model_directory, shop_arguments, tmp_path):
    new_lines = {"nodes.csv": "new,,unseen,\n", "edges.csv": "new,p2\np5,new\n", "only.csv": "id\nnew\n"}
    for name, text in new_lines.items():
        with (tmp_path / name).open("a") as file:
            file.write(text)
    run_cli("predict", model_directory, *shop_arguments, "--out", tmp_path / "all.csv")
    run_cli("predict", model_directory, *shop_arguments, "--out", tmp_path / "new.csv", "--only", tmp_path / "only.csv")
    actual = pd.read_csv(tmp_path / "new.csv")
    pd.testing.assert_frame_equal(actual, pd.read_csv(tmp_path / "all.csv").tail(1).reset_index(drop=True), atol=1e-6)
    assert actual["prediction"].tolist() == ["toys"]


def test_embeddings_are_equal_in_each_format(run_cli, shop_model, model_directory, shop_arguments, tmp_path):
    for name in ("e.csv", "e.tsv.gz", "e.parquet"):
        assert run_cli("embed", model_directory, *shop_arguments, "--out", tmp_path / name)[0] == 0
    from_csv = pd.read_csv(tmp_path / "e.csv")
    from_parquet = pd.read_parquet(tmp_path / "e.parquet")
    width = get_state(shop_model).hyperparameters.architecture.hidden_channels
    assert list(from_csv) == ["id", *(f"e{index}" for index in range(width))]
    assert list(from_parquet) == ["id", "embedding"]
    np.testing.assert_allclose(from_csv.iloc[:, 1:], np.stack(from_parquet["embedding"]), rtol=1e-6)
    assert from_csv.equals(pd.read_csv(tmp_path / "e.tsv.gz", sep="\t"))


def test_an_error_names_the_flag_in_a_command_and_the_keyword_in_python(run_cli, shop, shop_arguments, tmp_path):
    status, _, error = run_cli("train", *shop_arguments, "--batch-size", 0, "--out", tmp_path / "model")
    assert status == 2
    assert "--batch-size must be" in error
    with pytest.raises(gs.InputError, match="`batch_size` must be"):
        gs.fit(gs.Graph.from_tables(*shop), batch_size=0)


def test_user_text_is_escaped_in_the_terminal_the_report_and_csv(run_cli, shop, tmp_path):
    nodes, edges = shop
    new_ids = {"p0": "=1+1", "p1": "-12", "p2": "@ann", "p3": "+cmd|'/c calc'!A0", "p4": 'a,"b"\nc', "p5": "@SUM(A1)"}
    nodes = nodes.replace(new_ids | {"toys": "<script>alert(1)</script>"})
    nodes.rename(columns={"price": "[red]<img src=x>\x1b[2J"}).to_parquet(tmp_path / "nodes.parquet")
    edges.replace(new_ids).to_parquet(tmp_path / "edges.parquet")
    graph_arguments = ["--nodes", tmp_path / "nodes.parquet", "--edges", tmp_path / "edges.parquet"]
    log = run_cli("train", *graph_arguments, "--label", "category", "--epochs", 2, "--out", tmp_path / "model")[2]
    assert "[red]<img src=x>" in log
    assert "\x1b" not in log

    report = (tmp_path / "model" / "report.html").read_text()
    tags = set()
    parser = HTMLParser()
    parser.handle_starttag = lambda tag, _: tags.add(tag)
    parser.feed(report)
    assert {"svg", "path", "table"} <= tags
    assert not {"script", "img"} & tags
    assert "&lt;script&gt;" in report

    assert "3 cells" in run_cli("predict", tmp_path / "model", *graph_arguments, "--out", tmp_path / "p.csv")[2]
    expected_ids = ["'=1+1", "-12", "@ann", "'+cmd|'/c calc'!A0", 'a,"b"\nc', "'@SUM(A1)"]
    assert pd.read_csv(tmp_path / "p.csv")["id"][:6].tolist() == expected_ids


@pytest.mark.slow
def test_a_wide_file_is_read_under_a_memory_limit(tmp_path):
    resource = pytest.importorskip("resource")
    header = ",".join(["id", *(f"c{index}" for index in range(1000))])
    values = ",1.2345" * 1000
    (tmp_path / "nodes.csv").write_text("\n".join([header, *(f"{row}{values}" for row in range(2000))]))
    (tmp_path / "edges.csv").write_text("src,dst\n0,1\n")
    arguments = ["-m", "graphsage", "info", "--nodes", "nodes.csv", "--edges", "edges.csv"]
    thread_counts = dict.fromkeys(["OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS"], "2")  # Each thread reserves memory.
    set_limit = functools.partial(resource.setrlimit, resource.RLIMIT_DATA, (4 * 10**9,) * 2)
    output = run_python(*arguments, cwd=tmp_path, env=os.environ | thread_counts, preexec_fn=set_limit)
    assert output.startswith("2,000 nodes")
