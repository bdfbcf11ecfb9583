"""Matplotlib charts. Each `draw_*` function fills the axes that `render_chart` passes to it."""

import io
import warnings
from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager
from functools import partial
from typing import TYPE_CHECKING, Any, TypeAlias

import numpy as np

from graphsage.report.labels import shorten_labels
from graphsage.report.text import format_neighbor_name
from graphsage.training.history import History

if TYPE_CHECKING:
    from matplotlib.axes import Axes

Chart: TypeAlias = Callable[["Axes"], None]

# In inches.
CHART_WIDTH = 4.6
BAR_HEIGHT = 0.25
_DEFAULT_SIZE = (CHART_WIDTH, 3.0)

_BLUE = "#2563eb"
_ORANGE = "#c2410c"
_GRAY = "#667085"
_LIGHT_GRAY = "#cbd2dc"
_RC_PARAMS = {
    # The user's text must never be parsed as a formula.
    "text.parse_math": False,
    "text.usetex": False,
    "svg.fonttype": "none",
    "svg.hashsalt": "graphsage",
    "font.size": 9,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "legend.frameon": False,
}
_EMPTY_SVG_METADATA = {"Date": None, "Creator": None, "Format": None, "Type": None}  # Makes the output reproducible.

_MAX_COLORS = 10
_LEGEND_MARKER_SIZE = 8
_MAX_LAYER_TICKS = 12
_MIN_POINTS_WITHOUT_MARKERS = 10


def use_chart_style() -> AbstractContextManager[None]:
    """Apply the Matplotlib settings of all charts."""
    import matplotlib

    return matplotlib.rc_context(_RC_PARAMS)


def render_chart(chart: Chart, image_format: str, *, size: tuple[float, float] = _DEFAULT_SIZE) -> bytes:
    """Return the contents of an "svg" or "png" file. `size` is the width and height in inches."""
    from matplotlib.figure import Figure

    # SVG keeps text as text, so warnings about glyphs that Matplotlib's font lacks do not apply.
    with use_chart_style(), warnings.catch_warnings(action="ignore"):
        figure = Figure(size, layout="tight")
        chart(figure.subplots())
        output = io.BytesIO()
        metadata = _EMPTY_SVG_METADATA if image_format == "svg" else None
        figure.savefig(output, format=image_format, dpi=150, metadata=metadata)
    return output.getvalue()


def render_inline_svg(chart: Chart, *, size: tuple[float, float] = _DEFAULT_SIZE) -> str:
    """Return an `<svg>` element without the XML prolog, for use inside HTML."""
    document = render_chart(chart, "svg", size=size).decode()
    return document[document.index("<svg") :]


def render_explanation_chart(explanation: Mapping[str, Any], image_format: str) -> bytes:
    """Return a result of `Model.explain` as a bar chart, in the format "svg" or "png"."""
    neighbors = explanation["neighbours"]
    columns = explanation["columns"]
    labels = [f"node {format_neighbor_name(neighbor)}" for neighbor in neighbors]
    labels += [f"column {column['column']}" for column in columns]
    effects = [item["effect"] for item in (*neighbors, *columns)]
    chart = partial(draw_bars, labels=labels, values=effects, axis_label=f"how far {explanation['measure']} without it")
    return render_chart(chart, image_format, size=(7, 1.2 + BAR_HEIGHT * len(labels)))


def draw_learning_curves(axes: "Axes", *, history: History) -> None:
    """Plot the training and validation loss by epoch, and mark the epoch whose weights were kept."""
    epochs = [record.epoch for record in history.records]
    marker = "." if len(epochs) < _MIN_POINTS_WITHOUT_MARKERS else None
    train_losses = np.array([record.train_loss for record in history.records], float)
    axes.plot(epochs, train_losses, label="training", color=_BLUE, marker=marker)
    if history.records[0].val_loss is not None:
        val_losses = np.array([record.val_loss for record in history.records], float)
        axes.plot(epochs, val_losses, label="validation", color=_ORANGE, marker=marker)
    axes.axvline(history.best_epoch, color=_GRAY, linestyle="--", label="kept")
    axes.set(xlabel="epoch", ylabel="loss", ylim=(0, None))
    axes.legend()


def draw_bars(
    axes: "Axes",
    *,
    labels: Sequence[object],
    values: Sequence[float],
    axis_label: str,
    errors: Sequence[float] | None = None,
    counts: Sequence[int] | None = None,
) -> None:
    """Plot horizontal bars from top to bottom, colored by sign, with optional error bars and `counts` in the labels."""
    tick_labels = shorten_labels(labels)
    if counts is not None:
        tick_labels = [f"{label} ({count:,})" for label, count in zip(tick_labels, counts, strict=True)]
    positions = range(len(labels))
    colors = [_BLUE if value >= 0 else _ORANGE for value in values]
    bars = axes.barh(positions, values, xerr=errors, color=colors)
    axes.bar_label(bars, fmt="%.3g", padding=3, color=_GRAY)
    axes.set_yticks(positions, tick_labels)
    axes.set(xlabel=axis_label, ylim=(len(labels) - 0.4, -0.6))
    axes.margins(x=0.15)


def draw_calibration_curve(axes: "Axes", *, points: Sequence[Sequence[float]]) -> None:
    """Plot (confidence, accuracy) `points` against the diagonal of perfect calibration."""
    lower_limit = max(0.0, float(np.min(points)) - 0.05)
    axes.plot([lower_limit, 1], [lower_limit, 1], color=_GRAY, linestyle="--")
    confidences, accuracies = np.transpose(points)
    axes.plot(confidences, accuracies, color=_BLUE, marker="o")
    axes.set(xlabel="confidence", ylabel="accuracy")


def draw_embedding_map(
    axes: "Axes", *, x: Sequence[float], y: Sequence[float], groups: Sequence[str], marker_size: float = 4
) -> None:
    """Plot points with a color for each of the largest groups, and in gray for the other groups."""
    names, codes, counts = np.unique(groups, return_inverse=True, return_counts=True)
    colored_codes = np.argsort(-counts, stable=True)[:_MAX_COLORS]
    points = np.array([x, y])
    axes.plot(*points[:, ~np.isin(codes, colored_codes)], ".", color=_LIGHT_GRAY, markersize=marker_size)
    handles = [axes.plot(*points[:, codes == code], ".", markersize=marker_size)[0] for code in colored_codes]
    if any(names):
        labels = shorten_labels(names[colored_codes])
        axes.legend(
            handles, labels, loc="center left", bbox_to_anchor=(1, 0.5), markerscale=_LEGEND_MARKER_SIZE / marker_size
        )
    axes.set(xticks=[], yticks=[])


def draw_oversmoothing(axes: "Axes", *, similarities: Sequence[float]) -> None:
    """Plot the mean cosine similarity of random nodes after each layer."""
    layers = range(1, len(similarities) + 1)
    tick_stride = len(similarities) // _MAX_LAYER_TICKS + 1
    axes.plot(layers, similarities, color=_BLUE, marker="o")
    axes.set(xlabel="layer", ylabel="mean cosine of random nodes", ylim=(0, 1.03), xticks=layers[::tick_stride])
