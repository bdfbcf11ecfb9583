"""The benchmarks call into the package, so they must keep running. Nothing here is timed."""

import json
import runpy
import sys

import pytest
from builders import REPOSITORY_DIRECTORY

BENCHMARKS_DIRECTORY = REPOSITORY_DIRECTORY / "benchmarks"
OPTIONAL_PEERS = {"faiss", "gensim", "implicit"}

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="the benchmarks read /proc")


@pytest.fixture
def run_script(monkeypatch, capsys):
    """A function that runs a benchmark script in this process and returns its standard output."""
    monkeypatch.syspath_prepend(BENCHMARKS_DIRECTORY)

    def run(name, *arguments):
        monkeypatch.setattr(sys, "argv", [name, *map(str, arguments)])
        runpy.run_path(str(BENCHMARKS_DIRECTORY / name), run_name="__main__")
        return capsys.readouterr().out

    return run


@pytest.mark.slow
@pytest.mark.parametrize("path", sorted(BENCHMARKS_DIRECTORY.glob("*.py")), ids=lambda path: path.name)
def test_a_script_imports_and_describes_itself(path, monkeypatch):
    monkeypatch.syspath_prepend(BENCHMARKS_DIRECTORY)
    try:
        namespace = runpy.run_path(str(path))
    except ModuleNotFoundError as error:
        if error.name in OPTIONAL_PEERS:
            pytest.skip(f"{error.name} is in the bench extra")
        raise
    assert namespace["__doc__"]


@pytest.mark.slow
def test_every_job_on_the_products_shape_reports_a_time(run_script, tmp_path):
    run_script("make_graph.py", 0.006, tmp_path)
    for job in ("train", "infer", "link", "embed"):
        assert json.loads(run_script("products.py", "graphsage", tmp_path, job, "fp32"))["seconds"] > 0
    assert json.loads(run_script("layer.py", "graphsage", "small", "max", tmp_path))["seconds"] > 0


@pytest.mark.slow
def test_the_gpu_comparison_runs_on_the_cpu(run_script):
    output = run_script("gpu.py", "--scale", 0.001, "--device", "cpu", "--precision", "fp32")
    assert output.count("| graphsage |") == 2
