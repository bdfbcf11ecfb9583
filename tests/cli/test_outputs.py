"""A command never destroys its inputs or a previous result."""

import os
import signal
import subprocess
import sys
from pathlib import Path

import pytest
from builders import read_files, run_python


def test_outputs_replace_neither_inputs_nor_other_directories(run_cli, model_directory, shop_arguments, tmp_path):
    (tmp_path / "link.csv").symlink_to(tmp_path / "nodes.csv")
    (tmp_path / "other").mkdir()
    (tmp_path / "other" / "model.json").write_text("{}")
    original_files = read_files(tmp_path)
    for out in ("nodes.csv", "link.csv", "model/../edges.csv", "model/model.json", "nodes.csv/p.csv", "other"):
        status, _, error = run_cli("predict", model_directory, *shop_arguments, "--out", tmp_path / out)
        assert status == 2
        assert Path(out).name in error
    for out in ("nodes.csv", "other", "."):
        assert run_cli("train", *shop_arguments, "--label", "category", "--out", tmp_path / out)[0] == 2
    assert run_cli("train", *shop_arguments, "--label", "absent", "--out", model_directory)[0] == 2
    assert read_files(tmp_path) == original_files


@pytest.mark.slow
@pytest.mark.parametrize("command", ["train", "predict"])
def test_a_full_disk_leaves_the_previous_result(model_directory, shop_arguments, tmp_path, command):
    resource = pytest.importorskip("resource")
    (tmp_path / "p.csv").write_text("previous")
    original_files = read_files(tmp_path)
    options = ["--label", "category", "--epochs", "2"] if command == "train" else [model_directory]
    arguments = ["-m", "graphsage", command, *options, *shop_arguments, "--out"]
    run_python(*arguments, tmp_path.parent / f"warm-up-{command}.csv")  # Fills the kernel cache, which is a file too.
    result = subprocess.run(
        [sys.executable, "-B", *arguments, model_directory if command == "train" else tmp_path / "p.csv"],
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (2000, 2000)),
        capture_output=True,
        text=True,
    )
    assert result.returncode == 2
    assert "Cannot write" in result.stderr
    assert "Traceback" not in result.stderr
    assert read_files(tmp_path) == original_files


@pytest.mark.slow
@pytest.mark.skipif(os.name != "posix", reason="needs POSIX signals")
def test_an_interrupted_run_leaves_the_previous_model(model_directory, shop_arguments):
    original_files = read_files(model_directory.parent)
    options = ["--label", "category", "--epochs", "9999999", "--patience", "9999999", "--out", model_directory]
    with subprocess.Popen(
        [sys.executable, "-m", "graphsage", "train", *shop_arguments, *options],
        stderr=subprocess.PIPE,
        text=True,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    ) as process:
        next(line for line in process.stderr if line.startswith("Training on"))
        process.send_signal(signal.SIGINT)
        assert "Traceback" not in process.stderr.read()
        assert process.wait() != 0
    assert read_files(model_directory.parent) == original_files
