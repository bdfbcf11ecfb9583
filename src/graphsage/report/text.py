"""Metrics, diagnostics, comparisons and explanations as plain text."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

from graphsage.evaluation.metrics import ERROR_METRICS
from graphsage.report.comparison import (
    capitalize_name,
    format_comparison_summary,
    format_metric_difference,
    format_metric_value,
)

if TYPE_CHECKING:
    import pandas as pd

# In the order of the rows of a table.
METRIC_TITLES = {
    "accuracy": "Accuracy",
    "f1": "Macro F1",
    "weighted_f1": "Weighted F1",
    "micro_f1": "Micro F1",
    "average_precision": "Avg. precision",
    "precision": "Precision",
    "recall": "Recall",
    "log_loss": "Log loss",
    "roc_auc": "ROC AUC",
    "rmse": "RMSE",
    "mae": "MAE",
    "r2": "R2",
    "mrr": "MRR",
    "hits@1": "Hits@1",
    "hits@10": "Hits@10",
    "recall@20": "Recall@20",
    "ndcg@20": "NDCG@20",
}
STD_SUFFIX = "_spread"  # In a comparison, marks the column with a measure's standard deviation over the seeds.

_TITLE_WIDTH = 14
_MIN_CELL_WIDTH = 10
_MODEL_NAME_WIDTH = 24
_COMPARISON_CELL_WIDTH = 18
_MAX_BAR_LENGTH = 20
_MAX_REASONS = 3


def format_metric_rows(metrics: Mapping[str, Mapping[str, float]]) -> list[list[str]]:
    """Return a header row, then a row for each metric, with one column for each split or baseline in `metrics`."""
    rows = [["", *metrics]]
    for name, title in METRIC_TITLES.items():
        values = [split_metrics.get(name) for split_metrics in metrics.values()]
        if any(value is not None for value in values):
            rows.append([title, *map(_format_number, values)])
    return rows


def _format_number(value: float | None) -> str:
    if value is None:
        return "-"
    if abs(value) >= 1000:
        return f"{value:,.1f}"
    if abs(value) >= 1e-3:
        return f"{value:.4f}"
    return f"{value:.3g}"


def format_metrics_table(metrics: Mapping[str, Mapping[str, float]]) -> str:
    """Return the rows of `format_metric_rows` as aligned text."""
    widths = [max(_MIN_CELL_WIDTH, len(split)) for split in metrics]
    lines = []
    for title, *cells in format_metric_rows(metrics):
        aligned_cells = [cell.rjust(width) for cell, width in zip(cells, widths, strict=True)]
        lines.append("  ".join([title.ljust(_TITLE_WIDTH), *aligned_cells]))
    return "\n".join(lines)


def format_summary(diagnostics: Mapping[str, Any]) -> str:
    """Return sentences that state the primary metric, its confidence interval and the gain over the best baseline."""
    metric = diagnostics.get("primary_metric")
    if not metric:
        return "Too few examples were held out to score it."
    name = metric["name"]
    value = metric["value"]
    lower_bound = value - metric["margin"]
    if name != "r2":  # Only R2 can be negative.
        lower_bound = max(lower_bound, 0)
    upper_bound = value + metric["margin"]
    if name not in ERROR_METRICS:
        upper_bound = min(upper_bound, 1)

    summary = (
        f"{METRIC_TITLES[name]} is {format_metric_value(name, value)} "
        f"on {metric['count']:,} {metric['split']} examples "
        f"(95% interval: {format_metric_value(name, lower_bound)} to {format_metric_value(name, upper_bound)})."
    )
    if "difference_margins" in metric:
        return f"{summary} {format_comparison_summary(metric)}"
    if metric["baselines"]:
        summary += " " + _format_baseline_comparison(name, value, metric["margin"], metric["baselines"])
    return summary


def _format_baseline_comparison(name: str, value: float, margin: float, baselines: Mapping[str, float]) -> str:
    baseline_name, baseline_value = max(baselines.items(), key=lambda item: item[1])
    difference = abs(value - baseline_value)
    difference_text = format_metric_difference(name, difference)
    if value > baseline_value:
        is_link_metric = name in ("mrr", "recall@20")  # The baselines for links use the graph too.
        subject = "this model" if is_link_metric else "the graph"
        conclusion = f"{subject} adds {difference_text}"
    else:
        conclusion = f"this model is {difference_text} behind"
    if difference < margin:
        conclusion += ", which is within the noise"
    return f"{capitalize_name(baseline_name)} reaches {format_metric_value(name, baseline_value)}, so {conclusion}."


def list_comparison_measures(table: "pd.DataFrame") -> list[str]:
    """Return the columns of a result of `gs.compare` that hold means: the metrics, then "seconds"."""
    return [name for name in table.columns[1:] if not name.endswith(STD_SUFFIX)]


def format_comparison_table(table: "pd.DataFrame") -> str:
    """Return a result of `gs.compare` as aligned text, with a bar for each model's first metric."""
    measures = list_comparison_measures(table)
    lines = [_format_comparison_row("", [METRIC_TITLES.get(name, name) for name in measures])]
    for row in table.to_dict("records"):
        cells = []
        for name in measures:
            if name == "seconds":
                cells.append(f"{row[name]:.1f}")
            else:
                cells.append(f"{_format_number(row[name])} ± {row[name + STD_SUFFIX]:.3f}")
        bar = "#" * round(_MAX_BAR_LENGTH * max(0, row[measures[0]]))
        lines.append(f"{_format_comparison_row(row['model'], cells)}  {bar}")
    return "\n".join(lines)


def _format_comparison_row(model_name: str, cells: list[str]) -> str:
    return model_name.ljust(_MODEL_NAME_WIDTH) + "".join(cell.rjust(_COMPARISON_CELL_WIDTH) for cell in cells)


def format_explanation(explanation: Mapping[str, Any]) -> str:
    """Return a result of `Model.explain` as text."""
    lines = [
        f"{explanation['id']}: {explanation['summary']}",
        f"An effect is how far {explanation['measure']} without it.",
    ]
    if explanation.get("because"):
        names = ", ".join(map(format_neighbor_name, explanation["because"][:_MAX_REASONS]))
        lines.insert(1, f"Because you have {names}.")
    if explanation["sampled"]:
        lines.append("Its neighbourhood is large, so effects are measured on a sample of that.")

    lines += ["", "Neighbours:"]
    for neighbor in explanation["neighbours"]:
        line = f"  {neighbor['effect']:+8.3f}  {format_neighbor_name(neighbor)}"
        if neighbor["hops"] > 1:
            line += f" ({neighbor['hops']} hops away)"
        lines.append(line)

    lines += ["", "Columns:"]
    for column in explanation["columns"]:
        breakdown = f"own {column['own']:+.3f}, neighbours' {column['neighbours']:+.3f}"
        lines.append(f"  {column['effect']:+8.3f}  {column['column']} ({breakdown})")
    return "\n".join(lines)


def format_neighbor_name(neighbor: Mapping[str, object]) -> str:
    """Return the id of a neighbor in an explanation, after its type if it has one."""
    return f"{neighbor.get('type', '')} {neighbor['id']}".strip()
