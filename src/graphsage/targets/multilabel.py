"""The target with any number of tags for each example."""

from dataclasses import dataclass, replace
from typing import ClassVar, Self

import numpy as np
import pyarrow as pa
import torch
from torch import Tensor
from torch.nn import functional

from graphsage.data.table import Column
from graphsage.errors import format_count
from graphsage.evaluation.calibration import MIN_CALIBRATION_EXAMPLES, fit_temperature, fit_threshold
from graphsage.evaluation.metrics import Metrics, compute_multilabel_metrics
from graphsage.nn.chunking import compute_in_chunks
from graphsage.targets.base import CategoricalTarget, EncodedLabels, ExplanationScore
from graphsage.targets.parsing import ClassValue, parse_class_keys, parse_tags

_MAX_THRESHOLD_EXAMPLES = 100_000


@dataclass(frozen=True)
class MultilabelTarget(CategoricalTarget):
    """One binary classifier for each tag.

    `y_true` is uint8 of shape [examples, num_outputs + 1]: the multi-hot tags, then the number of the example's tags
    that training did not have.
    """

    label_type: ClassVar[str] = "tags"

    @classmethod
    def compute_strata(cls, column: Column) -> np.ndarray:
        """Group the rows by their least frequent tag."""
        tags, rows, is_labeled = parse_tags(column)
        codes = np.asarray(tags.text.dictionary_encode().indices)
        frequency_ranks = np.argsort(np.argsort(np.bincount(codes), kind="stable"))
        strata = np.where(is_labeled, len(frequency_ranks), -1)
        np.minimum.at(strata, rows, frequency_ranks[codes])
        return strata

    @classmethod
    def fit(cls, column: Column) -> Self:
        target = cls._fit_classes(parse_tags(column).tags)
        if not target.num_outputs:
            raise column.make_error("no training example has a tag.")
        return target

    @property
    def metric_names(self) -> tuple[str, ...]:
        return ("micro_f1", "accuracy", "f1", "weighted_f1", "log_loss", "roc_auc")

    def describe(self) -> str:
        return f"any of {format_count(self.num_outputs, 'tag')}"

    def encode_labels(self, column: Column) -> EncodedLabels:
        tags, rows, is_labeled = parse_tags(column)
        class_indices = self._find_class_indices(parse_class_keys(tags, self.key_format))
        y_true = np.zeros((len(column), self.num_outputs + 1), np.uint8)
        y_true[rows, class_indices] = 1  # An unknown tag has index -1, and that column is overwritten below.
        unknown_counts = np.bincount(rows[class_indices < 0], minlength=len(column))
        y_true[:, -1] = unknown_counts.clip(max=np.iinfo(np.uint8).max)
        return EncodedLabels(torch.from_numpy(y_true), is_labeled)

    def decode_labels(self, y_true: Tensor) -> list[list[ClassValue]]:
        return [[self.class_values[index] for index in row.nonzero()[:, 0]] for row in get_multi_hot(y_true)]

    def compute_loss(self, outputs: Tensor, y_true: Tensor) -> Tensor:
        """Return the binary cross-entropy summed over the tags, so that more tags do not shrink the gradient."""
        multi_hot = get_multi_hot(y_true).float()
        return functional.binary_cross_entropy_with_logits(outputs.float(), multi_hot, reduction="sum") / len(y_true)

    def compute_example_losses(self, outputs: Tensor, y_true: Tensor) -> Tensor:
        multi_hot = get_multi_hot(y_true).float()
        return functional.binary_cross_entropy_with_logits(outputs.float(), multi_hot, reduction="none").sum(1)

    def compute_metrics(self, outputs: Tensor, y_true: Tensor) -> Metrics:
        logits = compute_in_chunks(len(outputs), self.num_outputs, lambda chunk: outputs[chunk] / self.temperature)
        return compute_multilabel_metrics(
            get_multi_hot(y_true).numpy().view(bool),
            logits.numpy(),
            unknown_tag_counts=y_true[:, -1].long().numpy(),
            threshold=self.threshold,
        )

    def compute_primary_metric(self, outputs: Tensor, y_true: Tensor) -> float | None:
        if self.primary_metric != "micro_f1":
            return super().compute_primary_metric(outputs, y_true)
        y_pred = outputs / self.temperature > self.threshold
        true_positives = (y_pred & get_multi_hot(y_true).bool()).sum()
        return float(2 * true_positives / (y_pred.sum() + y_true.sum()).clamp(min=1))

    def compute_example_errors(self, outputs: Tensor, y_true: Tensor) -> Tensor:
        margins = outputs / self.temperature - self.threshold
        return torch.where(get_multi_hot(y_true).bool(), -margins, margins).relu().sum(1)

    def calibrate(self, outputs: Tensor, y_true: Tensor, *, is_weighted: bool = False) -> Self:
        if len(y_true) < MIN_CALIBRATION_EXAMPLES:
            return self
        multi_hot = get_multi_hot(y_true)
        temperature = fit_temperature(outputs, multi_hot, self._compute_smoothed_loss)
        if is_weighted and self.metric is None:
            return replace(self, temperature=temperature)
        sample = slice(_MAX_THRESHOLD_EXAMPLES)
        threshold = fit_threshold(outputs[sample] / temperature, multi_hot[sample].bool())
        return replace(self, temperature=temperature, threshold=threshold)

    def _compute_smoothed_loss(self, logits: Tensor, multi_hot: Tensor, smoothing: float) -> Tensor:
        smoothed = multi_hot.float().clamp(smoothing / self.num_outputs, 1 - smoothing)
        return functional.binary_cross_entropy_with_logits(logits, smoothed)

    def make_explanation_score(self, outputs: Tensor) -> ExplanationScore:
        # The top tag counts even if none is predicted.
        is_explained = (outputs / self.temperature > self.threshold) | (outputs == outputs.max())

        def compute_mean_log_odds(perturbed_outputs: Tensor) -> float:
            return float(perturbed_outputs[is_explained].mean() / self.temperature)

        return ExplanationScore("the likeliest tags' log-odds fall", compute_mean_log_odds)

    def build_prediction_columns(self, outputs: Tensor, *, probabilities: bool = False) -> dict[str, pa.Array]:
        logits = outputs / self.temperature
        y_pred = logits > self.threshold
        offsets = functional.pad(y_pred.sum(1).cumsum(0), (1, 0)).int().numpy()
        tags = pa.array(self.class_values).take(y_pred.nonzero()[:, 1].numpy())
        # The probability that the decision on every tag is correct.
        confidences = logits.where(y_pred, -logits).sigmoid().prod(1)
        columns = {"prediction": pa.ListArray.from_arrays(offsets, tags), "confidence": pa.array(confidences.numpy())}
        if probabilities:
            columns |= self._build_probability_columns(logits.sigmoid())
        return columns


def get_multi_hot(y_true: Tensor) -> Tensor:
    """Return the labels of a `MultilabelTarget` without the last column, which counts unknown tags."""
    return y_true[:, :-1]
