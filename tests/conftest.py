"""Fixtures for all tests. Data builders are in `builders.py`."""

import gc
import os
import shutil
import sys

import pytest
import torch
from builders import SHARED_DIRECTORY, TESTS_DIRECTORY, fit_model, make_shop
from hypothesis import HealthCheck, settings

from graphsage.cli import main

gc.set_threshold(20_000)

# Scripts that tests launch import `builders` too.
os.environ["PYTHONPATH"] = os.pathsep.join(filter(None, [str(TESTS_DIRECTORY), os.environ.get("PYTHONPATH")]))

if not torch.cuda.is_available():
    os.environ.setdefault("TRITON_INTERPRET", "1")  # Triton reads this when it is imported.

settings.register_profile(
    "seeded", derandomize=True, deadline=None, max_examples=30, database=None, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")


def pytest_collection_finish():
    gc.freeze()  # Each collection would otherwise traverse all imported libraries.


@pytest.fixture(autouse=True)
def seeded_torch():
    torch.manual_seed(0)


@pytest.fixture
def two_threads(monkeypatch):
    """Run kernels on two threads, here and in child processes. Use `pytest.mark.usefixtures("two_threads")`."""
    previous_count = torch.get_num_threads()
    monkeypatch.setenv("OMP_NUM_THREADS", "2")
    torch.set_num_threads(2)
    yield
    torch.set_num_threads(previous_count)


@pytest.fixture
def data_directory():
    """The directory of public datasets, which are not part of the repository."""
    directory = SHARED_DIRECTORY / "data"
    if not directory.is_dir():
        pytest.skip("the public datasets in ../shared/data are absent")
    return directory


@pytest.fixture
def shop():
    return make_shop()


@pytest.fixture
def shop_arguments(shop, tmp_path):
    """The command-line arguments that name the shop's tables, written as CSV files."""
    nodes, edges = shop
    nodes.to_csv(tmp_path / "nodes.csv", index=False)
    edges.to_csv(tmp_path / "edges.csv", index=False)
    return ["--nodes", tmp_path / "nodes.csv", "--edges", tmp_path / "edges.csv"]


@pytest.fixture(scope="session")
def shop_model():
    return fit_model(*make_shop(), epochs=40)


@pytest.fixture
def model_directory(shop_model, tmp_path):
    shop_model.save(tmp_path / "model")
    return tmp_path / "model"


@pytest.fixture
def run_cli(monkeypatch, capsys):
    """A function that runs a command in this process and returns (exit status, stdout, stderr)."""

    def run(*arguments):
        monkeypatch.setattr(sys, "argv", ["graphsage", *map(str, arguments)])
        capsys.readouterr()
        with pytest.raises(SystemExit) as exit_info:
            main()
        return exit_info.value.code or 0, *capsys.readouterr()

    return run


@pytest.fixture(scope="module")
def browser():
    """Chromium. It is closed after each module, because Playwright's event loop prevents `asyncio.run`."""
    chromium_path = shutil.which("chromium")
    if chromium_path is None:
        pytest.skip("chromium is not on the path")
    from playwright.sync_api import sync_playwright

    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=chromium_path)
        yield browser
        browser.close()


@pytest.fixture
def browser_page(browser):
    """A Playwright page with its own history and storage."""
    page = browser.new_page()
    yield page
    page.close()
