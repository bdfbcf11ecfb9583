"""The training report."""

import pytest
from builders import fit_model, make_shop

# Class names with HTML markup, Matplotlib formula syntax, a terminal escape and glyphs that the default font lacks.
MARKUP_CLASS_NAMES = {
    "garden": "</text></svg><script>document.title='x'</script>",
    "kitchen": "$\\frac{1$ <img src=missing.png>",
    "toys": "_日本語\x1b[31m",
}


@pytest.mark.slow
def test_report_escapes_user_text_and_renders_in_a_browser(browser_page, tmp_path):
    nodes, edges = make_shop(400)
    nodes["category"] = nodes["category"].map(MARKUP_CLASS_NAMES)
    nodes["<b>shelf"] = nodes.index % 3  # Equals the class.
    fit_model(nodes, edges, epochs=4).save(tmp_path / "model")

    requested_urls = []
    browser_page.on("request", lambda request: requested_urls.append(request.url))
    report_url = (tmp_path / "model" / "report.html").as_uri()
    browser_page.goto(report_url)
    assert requested_urls == [report_url]
    assert browser_page.title() == "GraphSAGE report"
    assert browser_page.locator("script, img").count() == 0

    summary = browser_page.inner_text("#summary")
    assert "95% interval" in summary
    assert "Gradient boosting on the features alone reaches 100.0%" in summary
    assert browser_page.locator(".warning").all_inner_texts()[0].startswith("The column <b>shelf alone")
    for chart_id in ("curves", "class_f1", "calibration", "by_degree", "embedding_map", "oversmoothing"):
        assert browser_page.locator(f"#{chart_id} svg").bounding_box()["height"] > 150
    assert "</text></svg>" in browser_page.inner_text("#confusion")
    assert "$\\frac{1$" in browser_page.text_content("#embedding_map")

    browser_page.set_viewport_size({"width": 380, "height": 700})
    assert browser_page.evaluate("document.documentElement.scrollWidth") <= 380


@pytest.mark.slow
@pytest.mark.parametrize(
    "options",
    [{"label": "price"}, {"label": "tags"}, {"label": None, "task": "link"}, {"label": None}, {"label": "w"}],
    ids=["regression", "multilabel", "link", "embed", "edge_label"],
)
def test_every_task_has_a_full_report(options, tmp_path):
    nodes, edges = make_shop(300)
    nodes["tags"] = nodes["brand"] + "|all"
    edges["w"] = edges.index % 5
    fit_model(nodes, edges, epochs=2, **options).save(tmp_path / "model")

    report = (tmp_path / "model" / "report.html").read_text()
    assert "95% interval" in report
    assert " reaches " in report
    task_ids = ("metrics", "by_history") if options["label"] is None else ("by_degree", "oversmoothing", "mistakes")
    for element_id in ("embedding_map", *task_ids):
        assert f'id="{element_id}"' in report
