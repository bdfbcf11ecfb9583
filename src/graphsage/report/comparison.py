"""A label model beside its members and baselines, as sentences and as a table."""

from collections.abc import Mapping
from typing import Any, NamedTuple

from graphsage.diagnostics.names import BOOSTING_NAME, CONSTANT_NAME, LINEAR_NAME, NETWORK_NAME, TREES_NAME
from graphsage.evaluation.metrics import ERROR_METRICS


class _Gap(NamedTuple):
    """Another estimator's value, by how much the model is better, and the 95% margin of that gain."""

    name: str
    value: float
    gain: float
    margin: float


def format_metric_value(metric_name: str, value: float) -> str:
    """Return a value of the primary metric, as the summary shows it."""
    if metric_name == "accuracy":
        return f"{value:.1%}"
    return f"{value:.3g}" if 0 < abs(value) < 0.01 and metric_name in ERROR_METRICS else f"{value:,.3f}"


def format_metric_difference(metric_name: str, difference: float) -> str:
    """Like `format_metric_value`, for a difference of two values."""
    return (
        f"{100 * difference:.1f} points" if metric_name == "accuracy" else format_metric_value(metric_name, difference)
    )


def capitalize_name(name: str) -> str:
    return name[0].upper() + name[1:]


def format_comparison_summary(metric: Mapping[str, Any]) -> str:
    """Return what the model gains over a constant, what the graph adds, and what the members reach alone."""
    metric_name = metric["name"]
    gaps = _compute_gaps(metric)

    def format_result(gap: _Gap) -> str:
        return f"{gap.name} reaches {format_metric_value(metric_name, gap.value)}"

    sentences = []
    constant = gaps.get(CONSTANT_NAME)
    is_useless = constant is not None and constant.gain <= constant.margin / 2
    if constant is not None:
        sentences.append(format_result(constant) + _format_constant_conclusion(metric_name, constant))

    own_gaps = [gaps[name] for name in (BOOSTING_NAME, LINEAR_NAME) if name in gaps]
    if own_gaps:
        best = min(own_gaps, key=lambda gap: gap.gain)
        if best.gain > best.margin and not is_useless:
            conclusion = f"the graph adds {format_metric_difference(metric_name, best.gain)}"
        elif best.gain < -best.margin:
            difference = format_metric_difference(metric_name, -best.gain)
            conclusion = f"the graph adds nothing, and this model is {difference} behind"
        else:
            conclusion = "the graph adds nothing beyond the noise"
        sentences.append(
            f"{format_result(best)}, so {conclusion} (95% interval: {_format_interval(metric_name, best)})"
        )

    members = [gaps[name] for name in (TREES_NAME, NETWORK_NAME) if name in gaps]
    if members:
        best = min(members, key=lambda gap: gap.gain)
        sentences.append(", and ".join(map(format_result, members)))
        if best.gain:
            difference = format_metric_difference(metric_name, abs(best.gain))
            position = "ahead of" if best.gain > 0 else "behind"
            noise = ", which is within the noise" if abs(best.gain) <= best.margin else ""
            sentences.append(f"the model is {difference} {position} the better of these{noise}")
    return " ".join(f"{capitalize_name(sentence)}." for sentence in sentences)


def _format_constant_conclusion(metric_name: str, constant: _Gap) -> str:
    if constant.gain > constant.margin:
        return ""
    if constant.gain <= constant.margin / 2:
        return ", so the model is no better than a constant"
    gain = format_metric_difference(metric_name, constant.gain)
    return f", and the gain of {gain} is within the noise, so the model may be no better than a constant"


def format_comparison_rows(metric: Mapping[str, Any], metric_title: str) -> list[list[str]]:
    """Return a header row, a row for each baseline and member, and one for the model."""
    metric_name = metric["name"]
    rows = [["", metric_title, "the model's gain", "95% interval"]]
    for gap in _compute_gaps(metric).values():
        gain = format_metric_difference(metric_name, gap.gain)
        value = format_metric_value(metric_name, gap.value)
        rows.append([capitalize_name(gap.name), value, gain, _format_interval(metric_name, gap)])
    return [*rows, ["This model", format_metric_value(metric_name, metric["value"]), "", ""]]


def format_alert_rows(rows: list[list[float]]) -> list[list[str]]:
    """Return a header row, and a table of `measure_alerts` as text."""
    cells = [
        [f"{threshold:.3f}", f"{count:,}", f"{precision:.1%}" if count else "-", f"{recall:.1%}"]
        for threshold, count, precision, recall in rows
    ]
    return [["threshold", "alerts", "precision", "recall"], *cells]


def _compute_gaps(metric: Mapping[str, Any]) -> dict[str, _Gap]:
    sign = -1 if metric["name"] in ERROR_METRICS else 1
    return {
        name: _Gap(name, value, sign * (metric["value"] - value), metric["difference_margins"][name])
        for name, value in metric["baselines"].items()
    }


def _format_interval(metric_name: str, gap: _Gap) -> str:
    bounds = (format_metric_difference(metric_name, gap.gain + sign * gap.margin) for sign in (-1, 1))
    return " to ".join(bounds)
