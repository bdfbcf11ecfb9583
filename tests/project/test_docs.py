"""The documentation's examples run, and its links resolve."""

import re
import runpy

import pytest
from builders import REPOSITORY_DIRECTORY, run_python

from graphsage.datasets.synthetic_shop import generate_shop

PAGES = sorted([*REPOSITORY_DIRECTORY.glob("*.md"), *(REPOSITORY_DIRECTORY / "docs").glob("*.md")])
EXAMPLES = {
    f"{page.name}-{index}": code
    for page in PAGES
    for index, code in enumerate(re.findall(r"```python\n(.*?)```", page.read_text("utf-8"), re.DOTALL))
}


@pytest.mark.slow
@pytest.mark.parametrize("name", EXAMPLES)
def test_an_example_runs(name, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for file_name, table in generate_shop(150).tables.items():
        table.to_csv(file_name, index=False)
    exec(EXAMPLES[name], {})


def list_anchors(page):
    headings = re.findall(r"^#+ (.*)", page.read_text("utf-8"), re.MULTILINE)
    return [re.sub(r"[^\w\- ]", "", heading).strip().lower().replace(" ", "-") for heading in headings]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_to_files_and_headings(page):
    for link in re.findall(r"\]\(([^):]+)\)", page.read_text("utf-8")):
        path, _, anchor = link.partition("#")
        destination = page.parent / path if path else page
        assert destination.exists(), link
        assert not anchor or anchor in list_anchors(destination), link


@pytest.mark.slow
def test_the_digits_example_is_accurate():
    model = runpy.run_path(str(REPOSITORY_DIRECTORY / "examples" / "digits.py"))["model"]
    assert model.metrics["test"]["accuracy"] > 0.9


@pytest.mark.slow
def test_the_site_builds_in_strict_mode(tmp_path):
    pytest.importorskip("mkdocs")
    run_python("-m", "mkdocs", "build", "--strict", "--site-dir", tmp_path, cwd=REPOSITORY_DIRECTORY)
    assert 'id="graphsage.Model.predict"' in (tmp_path / "api" / "index.html").read_text("utf-8")
