"""The HTML pages. Each is a single file, with no scripts and no external assets."""

from collections.abc import Mapping, Sequence
from functools import partial
from typing import TYPE_CHECKING

from graphsage.diagnostics.embeddings import Diagnostics
from graphsage.model.fitted_model import FittedModel
from graphsage.report import charts
from graphsage.report.comparison import format_alert_rows, format_comparison_rows
from graphsage.report.labels import shorten_labels
from graphsage.report.link_tables import build_link_tables
from graphsage.report.schema_diagram import render_schema_diagram
from graphsage.report.text import (
    METRIC_TITLES,
    STD_SUFFIX,
    format_metric_rows,
    format_summary,
    list_comparison_measures,
)
from graphsage.training.history import History

if TYPE_CHECKING:
    import pandas as pd


_MAX_CHARTED_COLUMNS = 12


def render_report(model: FittedModel) -> str:
    """Return the training report of `model`: its metrics, learning curves, diagnostics and description."""
    state = model.state
    task_description, _, details = model.describe().partition("\n")
    report_charts = _build_report_charts(state.history, state.diagnostics)
    variables = {
        "task_description": task_description,
        "summary": format_summary(state.diagnostics),
        "details": details,
        "metric_rows": format_metric_rows(state.metrics),
        "charts": {name: charts.render_inline_svg(chart) for name, chart in report_charts.items()},
        "diagnostics": state.diagnostics,
        "schema_diagram": render_schema_diagram(state.roles),
    }
    if model.task.scores_links:
        return render_template("link_report.html", variables | build_link_tables(state.metrics, state.diagnostics))
    return render_template("report.html", variables | _build_label_tables(state.diagnostics))


def _build_label_tables(diagnostics: Diagnostics) -> dict[str, list[list[str]]]:
    """Return the tables for which there is data, each with its header row, by their name in the template."""
    tables = {}
    metric = diagnostics.get("primary_metric")
    if metric and "difference_margins" in metric:
        tables["comparison_rows"] = format_comparison_rows(metric, METRIC_TITLES[metric["name"]])
    if diagnostics.get("alerts"):
        tables["threshold_rows"] = format_alert_rows(diagnostics["alerts"]["by_threshold"])
        tables["alert_count_rows"] = format_alert_rows(diagnostics["alerts"]["by_count"])
    return tables


def _build_report_charts(history: History, diagnostics: Diagnostics) -> dict[str, charts.Chart]:
    """Return the charts for which there is data, by their id in the template."""
    report_charts: dict[str, charts.Chart] = {"curves": partial(charts.draw_learning_curves, history=history)}
    if diagnostics.get("importances"):
        names, shares = zip(*diagnostics["importances"][:_MAX_CHARTED_COLUMNS], strict=True)
        report_charts["importances"] = partial(charts.draw_bars, labels=names, values=shares, axis_label="importance")
    if diagnostics.get("class_f1"):
        report_charts["class_f1"] = _build_group_chart(diagnostics["class_f1"], "F1")
    if diagnostics.get("by_degree"):
        primary_metric = diagnostics.get("primary_metric")
        metric_title = METRIC_TITLES[primary_metric["name"]] if primary_metric else "score"
        report_charts["by_degree"] = _build_group_chart(diagnostics["by_degree"], metric_title)
    if diagnostics.get("calibration"):
        report_charts["calibration"] = partial(charts.draw_calibration_curve, points=diagnostics["calibration"])
    if diagnostics.get("oversmoothing"):
        report_charts["oversmoothing"] = partial(charts.draw_oversmoothing, similarities=diagnostics["oversmoothing"])
    if diagnostics.get("embedding_map"):
        points = diagnostics["embedding_map"]
        report_charts["embedding_map"] = partial(
            charts.draw_embedding_map, x=points["x"], y=points["y"], groups=points["groups"]
        )
    return report_charts


def _build_group_chart(rows: Sequence[tuple[str, float, int]], metric_title: str) -> charts.Chart:
    """Return a bar chart of rows that each hold a group's name, its metric and its number of examples."""
    names, values, counts = zip(*rows, strict=True)
    return partial(charts.draw_bars, labels=names, values=values, counts=counts, axis_label=metric_title)


def render_comparison(table: "pd.DataFrame", text: str) -> str:
    """Return a page with a bar chart for each measure in `table`, a result of `gs.compare`, followed by `text`."""
    size = (charts.CHART_WIDTH, 1 + charts.BAR_HEIGHT * len(table))
    svg_charts = []
    for name in list_comparison_measures(table):
        chart = partial(
            charts.draw_bars,
            labels=table["model"],
            values=table[name],
            axis_label=METRIC_TITLES.get(name, name),
            errors=table.get(name + STD_SUFFIX),
        )
        svg_charts.append(charts.render_inline_svg(chart, size=size))
    return render_template("comparison.html", {"charts": svg_charts, "text": text})


def render_template(template_name: str, variables: Mapping[str, object]) -> str:
    """Return a file of `templates` with `variables` filled in and escaped."""
    import jinja2

    environment = jinja2.Environment(loader=jinja2.PackageLoader("graphsage.report", "templates"), autoescape=True)
    environment.filters["shorten_labels"] = shorten_labels
    return environment.get_template(template_name).render(variables)
