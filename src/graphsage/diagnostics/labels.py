"""Diagnostics of a model that predicts a label of nodes, graphs or edges."""

import logging
from collections.abc import Callable, Mapping, Sequence

import numpy as np
from torch import Tensor

from graphsage.diagnostics.alerts import measure_alerts
from graphsage.diagnostics.comparison import HeldOutOutputs, compare_estimators
from graphsage.diagnostics.embeddings import (
    MAX_MAP_POINTS,
    Diagnostics,
    LayerOutputFunction,
    compute_metric_by_degree,
    measure_oversmoothing,
    project_embeddings,
)
from graphsage.diagnostics.examples import LabeledExamples
from graphsage.diagnostics.leakage import find_leaking_columns
from graphsage.errors import quote_value
from graphsage.features.columns import ColumnSpan
from graphsage.graph import TensorGraph
from graphsage.graph.utils import subsample_indices
from graphsage.targets.base import Target
from graphsage.targets.multiclass import MulticlassTarget

logger = logging.getLogger(__name__)

MAX_MISTAKES = 10

_MAX_SCANNED_EXAMPLES = 50_000
_MAX_LISTED_CLASSES = 20
_MAX_CALIBRATION_BINS = 10
_MIN_CALIBRATION_BIN_SIZE = 20


def diagnose_labels(
    model: HeldOutOutputs,
    members: Mapping[str, HeldOutOutputs],
    *,
    train: LabeledExamples,
    validation: LabeledExamples,
    test: LabeledExamples,
    column_spans: Sequence[ColumnSpan],
    compute_layer_outputs: LayerOutputFunction,
    embed_examples: Callable[[TensorGraph, Tensor, Tensor | None], Tensor],
) -> Diagnostics:
    """Measure what the report shows, and log a warning for each column that leaks the label.

    Only the scores of the model and of other estimators use the test examples. The rest uses the validation examples.

    Args:
        model: The model's calibrated target and outputs.
        members: Those of its members alone, by the name to show to the user.
        train: The examples to fit the baselines to.
        validation: The validation examples.
        test: The test examples, which may be empty.
        column_spans: The columns to test for leakage.
        compute_layer_outputs: Maps a graph and nodes to the output of each layer.
        embed_examples: Maps a graph, nodes and cutoffs to the embeddings of the examples that those nodes belong to.

    Returns:
        The diagnostics, which are empty without validation examples.
    """
    if not len(validation.y_true):
        return {}
    target, validation_outputs, _ = model
    diagnostics: Diagnostics = {"primary_metric": _measure_primary_metric(model, members, train, validation, test)}
    y_scored = test.y_true if len(test.y_true) else validation.y_true
    diagnostics["member_metrics"] = {
        name: member.target.compute_metrics(member.scored, y_scored) for name, member in members.items()
    }
    diagnostics["leaking_columns"] = find_leaking_columns(target, train, validation, column_spans)
    for name in diagnostics["leaking_columns"]:
        logger.warning(
            "%s alone gives the label away. If it is not known at prediction time, leave it out with `ignore`.",
            quote_value(name),
        )

    diagnostics["by_degree"] = _measure_by_degree(target, validation, validation_outputs)
    diagnostics["oversmoothing"] = measure_oversmoothing(compute_layer_outputs, validation.graph)
    diagnostics["embedding_map"] = _project_examples(target, validation, embed_examples)
    diagnostics["mistakes"] = _list_mistakes(target, validation, validation_outputs)
    if isinstance(target, MulticlassTarget):
        diagnostics |= _compute_class_diagnostics(target, validation_outputs, validation.y_true)
        if target.has_positive_class_metrics:
            diagnostics["alerts"] = measure_alerts(target, validation_outputs, validation.y_true)
    return diagnostics


def build_primary_metric(
    *, name: str, split: str, count: int, value: float, margin: float, baselines: Mapping[str, float]
) -> Diagnostics:
    """Build the "primary_metric" entry of the diagnostics, from which the report's summary is written.

    Args:
        name: The key of the metric, such as "accuracy".
        split: "test" or "validation".
        count: The number of examples in that split.
        value: The model's result.
        margin: The half-width of its 95% confidence interval.
        baselines: The result of each baseline, by the name to show to the user.
    """
    return {
        "name": name,
        "split": split,
        "count": count,
        "value": value,
        "margin": margin,
        "baselines": dict(baselines),
    }


def _measure_primary_metric(
    model: HeldOutOutputs,
    members: Mapping[str, HeldOutOutputs],
    train: LabeledExamples,
    validation: LabeledExamples,
    test: LabeledExamples,
) -> Diagnostics | None:
    """The entry also has "difference_margins": by baseline, the 95% margin of its difference from the model."""
    evaluation = test if len(test.y_true) else validation
    comparison = compare_estimators(model, members, train=train, validation=validation, evaluation=evaluation)
    if comparison is None:
        return None
    primary_metric = build_primary_metric(
        name=model.target.primary_metric,
        split="test" if evaluation is test else "validation",
        count=len(evaluation.y_true),
        value=comparison.value,
        margin=comparison.margin,
        baselines={row.name: row.value for row in comparison.rows},
    )
    return primary_metric | {"difference_margins": {row.name: row.margin for row in comparison.rows}}


def _measure_by_degree(target: Target, examples: LabeledExamples, outputs: Tensor) -> list[list[str | float | int]]:
    sample = subsample_indices(len(outputs), _MAX_SCANNED_EXAMPLES)

    def compute_metric(indices: np.ndarray) -> float | None:
        rows = sample[indices]
        return target.compute_primary_metric(outputs[rows], examples.y_true[rows])

    return compute_metric_by_degree(examples.compute_degrees()[sample], compute_metric)


def _project_examples(
    target: Target, examples: LabeledExamples, embed_examples: Callable[[TensorGraph, Tensor, Tensor | None], Tensor]
) -> Diagnostics:
    sample = subsample_indices(len(examples.y_true), MAX_MAP_POINTS)
    if isinstance(target, MulticlassTarget):
        groups = [str(label) for label in target.decode_labels(examples.y_true[sample])]
    else:
        groups = [""] * len(sample)
    cutoffs = None if examples.cutoffs is None else examples.cutoffs[sample]
    return project_embeddings(embed_examples(examples.graph, examples.get_first_nodes(sample), cutoffs), groups)


def _list_mistakes(target: Target, examples: LabeledExamples, outputs: Tensor) -> list[list[str]]:
    """Return the id, the label, the prediction and its confidence for the most severe errors."""
    sample = subsample_indices(len(outputs), _MAX_SCANNED_EXAMPLES)
    errors = target.compute_example_errors(outputs[sample], examples.y_true[sample])
    mistake_count = min(MAX_MISTAKES, int((errors > 0).sum()))
    if not mistake_count:
        return []
    indices = sample[errors.argsort(descending=True, stable=True)[:mistake_count].numpy()]

    columns = target.build_prediction_columns(outputs[indices])
    labels = map(_format_label, target.decode_labels(examples.y_true[indices]))
    predictions = map(_format_label, columns["prediction"].to_pylist())
    if "confidence" in columns:
        confidences = [f"{confidence:.1%}" for confidence in columns["confidence"].to_pylist()]
    else:
        confidences = [""] * mistake_count
    return [list(row) for row in zip(examples.format_ids(indices), labels, predictions, confidences, strict=True)]


def _format_label(label: object) -> str:
    return f"{label:.6g}" if isinstance(label, float) else str(label)


def _compute_class_diagnostics(target: MulticlassTarget, outputs: Tensor, labels: Tensor) -> Diagnostics:
    """Return the confusion matrix, the F1 of each listed class, and the calibration curve."""
    y_true = labels.numpy()
    y_pred = target.predict_classes(outputs).numpy()
    class_sizes = np.bincount(y_true[y_true >= 0], minlength=target.num_outputs)
    listed_classes = np.sort(np.argsort(-class_sizes, kind="stable")[:_MAX_LISTED_CLASSES])
    listed_count = len(listed_classes)

    # Less frequent classes, and unknown ones (index -1), are combined in a last row and column.
    matrix_indices = np.full(target.num_outputs + 1, listed_count)
    matrix_indices[listed_classes] = np.arange(listed_count)
    names = [str(target.class_values[index]) for index in listed_classes]
    if listed_count < target.num_outputs or (y_true < 0).any():
        names.append("(others)")
    confusion = np.zeros((len(names), len(names)), int)
    np.add.at(confusion, (matrix_indices[y_true], matrix_indices[y_pred]), 1)

    f1 = 2 * confusion.diagonal() / np.maximum(confusion.sum(0) + confusion.sum(1), 1)
    confidences = np.asarray(target.build_prediction_columns(outputs)["confidence"])
    return {
        "confusion": {"names": names, "counts": confusion.tolist()},
        "class_f1": [[names[index], float(f1[index]), int(confusion[index].sum())] for index in range(listed_count)],
        "calibration": _compute_calibration_curve(confidences, y_true == y_pred),
    }


def _compute_calibration_curve(confidences: np.ndarray, is_correct: np.ndarray) -> list[list[float]]:
    """Return the mean confidence and the accuracy in equally large bins of increasing confidence."""
    bin_count = np.clip(len(confidences) // _MIN_CALIBRATION_BIN_SIZE, 1, _MAX_CALIBRATION_BINS)
    bins = np.array_split(confidences.argsort(stable=True), bin_count)
    return [[float(confidences[indices].mean()), float(is_correct[indices].mean())] for indices in bins]
