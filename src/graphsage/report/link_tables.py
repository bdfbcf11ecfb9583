"""The tables of the link report. Each has a header row, and is empty if it would have no other."""

from collections.abc import Mapping, Sequence

from graphsage.diagnostics.embeddings import Diagnostics
from graphsage.evaluation.metrics import Metrics
from graphsage.report.text import METRIC_TITLES
from graphsage.tasks.link.diagnostics import BASELINE_TITLES
from graphsage.tasks.link.evaluation import MODEL

Rows = list[list[str]]

_LIST_METRICS = ("recall@20", "ndcg@20")
_RANKING_METRICS = ("mrr", "hits@1", "hits@10", "roc_auc")
_MODEL_TITLES = {"val": "Model, validation edges", "test": "Model, test edges", MODEL: "Model"}


def build_link_tables(metrics: Mapping[str, Metrics], diagnostics: Diagnostics) -> dict[str, object]:
    """Return the variables of `link_report.html`."""
    # Two nodes of a bipartite relation have no common neighbor, so that baseline is a constant.
    hidden_name = "adamic_adar" if diagnostics.get("is_bipartite") else None
    metrics = {name: values for name, values in metrics.items() if name != hidden_name}
    by_history = {name: rows for name, rows in diagnostics.get("by_history", {}).items() if name != hidden_name}
    primary_metric = diagnostics.get("primary_metric")
    return {
        "list_rows": _build_list_rows(metrics, diagnostics.get("coverage")),
        "ranking_rows": _build_metric_rows(metrics, _RANKING_METRICS),
        "history_rows": _build_history_rows(by_history),
        "primary_title": METRIC_TITLES[primary_metric["name"]] if primary_metric else "",
    }


def _get_title(name: str) -> str:
    return _MODEL_TITLES.get(name) or f"Baseline: {BASELINE_TITLES.get(name, name)}"


def _build_metric_rows(metrics: Mapping[str, Metrics], metric_names: Sequence[str]) -> Rows:
    rows = [
        [_get_title(name), *(f"{values[metric_name]:.4f}" for metric_name in metric_names)]
        for name, values in metrics.items()
        if all(metric_name in values for metric_name in metric_names)
    ]
    return [["", *(METRIC_TITLES[metric_name] for metric_name in metric_names)], *rows] if rows else []


def _build_list_rows(metrics: Mapping[str, Metrics], coverage: Mapping[str, float] | None) -> Rows:
    rows = _build_metric_rows(metrics, _LIST_METRICS)
    if not rows or not coverage:
        return rows
    last_split = "test" if "test" in metrics else "val"
    cells = {_get_title(last_split if name == MODEL else name): f"{value:.1%}" for name, value in coverage.items()}
    return [[*rows[0], "Catalogue coverage"], *([*row, cells.get(row[0], "")] for row in rows[1:])]


def _build_history_rows(by_history: Mapping[str, Sequence[tuple[str, float, int]]]) -> Rows:
    """All methods have the same groups, each with its range of edge counts, its metric and its size."""
    rows = [
        [groups[0][0], f"{groups[0][2]:,}", *(f"{value:.4f}" for _, value, _ in groups)]
        for groups in zip(*by_history.values(), strict=True)
    ]
    return [["Edges", "Queries", *map(_get_title, by_history)], *rows] if rows else []
