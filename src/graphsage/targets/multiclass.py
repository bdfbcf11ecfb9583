"""The target with exactly one class for each example."""

from dataclasses import dataclass, replace
from typing import ClassVar, Self

import numpy as np
import pyarrow as pa
import torch
from torch import Tensor
from torch.nn import functional

from graphsage.data.table import Column, to_numpy_mask
from graphsage.errors import quote_value
from graphsage.evaluation.calibration import MIN_CALIBRATION_EXAMPLES, fit_temperature, fit_threshold
from graphsage.evaluation.metrics import Metrics, compute_multiclass_metrics
from graphsage.nn.chunking import compute_in_chunks
from graphsage.targets.base import CategoricalTarget, EncodedLabels, ExplanationScore
from graphsage.targets.parsing import ClassValue, infer_key_format, parse_class_keys

_COMMON_METRICS = ("accuracy", "f1", "weighted_f1", "log_loss", "roc_auc")
_POSITIVE_CLASS_METRICS = ("average_precision", "precision", "recall")
_THRESHOLD_METRICS = ("f1", "weighted_f1")
_THRESHOLD_CANDIDATES = torch.linspace(-4, 4, 33).tolist()

_RARE_CLASS_FRACTION = 0.1
_MIN_THRESHOLD_POSITIVES = 3
_MAX_CALIBRATION_LOGITS = 1 << 23
_BRIER_INVERSE_TEMPERATURES = 1.5 ** torch.arange(-3, 4)
_MAX_BRIER_SEARCH_LOGITS = 100_000  # With more logits, trying several temperatures would slow down validation.
_SOFTMAX_CHUNK_ROWS = 4096


@dataclass(frozen=True)
class MulticlassTarget(CategoricalTarget):
    """Softmax classification. `y_true` holds int64 class indices, with -1 for a class that training did not have.

    Attributes:
        rare_class: Of exactly two classes, the one that has under a tenth of the training examples, if either does.
    """

    label_type: ClassVar[str] = "category"

    rare_class: int | None = None

    @classmethod
    def compute_strata(cls, column: Column) -> np.ndarray:
        keys = parse_class_keys(column, infer_key_format(column))
        return np.array(keys.dictionary_encode().indices.fill_null(-1))

    @classmethod
    def fit(cls, column: Column) -> Self:
        target = cls._fit_classes(column)
        if target.num_outputs < 2:
            raise column.make_error(
                f"every training example is {target.class_values[0]!r}. Label examples of at least two classes."
            )
        class_counts = target.encode_labels(column).y_true.clamp(min=0).bincount()
        if len(class_counts) == 2 and class_counts.min() < _RARE_CLASS_FRACTION * len(column):
            return replace(target, rare_class=int(class_counts.argmin()))
        return target

    @property
    def metric_names(self) -> tuple[str, ...]:
        if self.num_outputs > 2:
            return _COMMON_METRICS
        if self.rare_class is None:
            return _COMMON_METRICS + _POSITIVE_CLASS_METRICS
        return _POSITIVE_CLASS_METRICS + _COMMON_METRICS

    @property
    def positive_class(self) -> int:
        """Of two classes, the one that precision and recall are about: the rare one, or else the second."""
        return 1 if self.rare_class is None else self.rare_class

    @property
    def has_positive_class_metrics(self) -> bool:
        """Whether `compute_metrics` includes average precision, precision and recall."""
        return self.rare_class is not None or self.metric in _POSITIVE_CLASS_METRICS

    def describe(self) -> str:
        description = f"one of {self.num_outputs:,} classes"
        if self.rare_class is not None:
            description += f", of which {quote_value(self.class_values[self.rare_class])} is rare"
        return description

    def encode_labels(self, column: Column) -> EncodedLabels:
        keys = parse_class_keys(column, self.key_format)
        return EncodedLabels(torch.from_numpy(self._find_class_indices(keys)), to_numpy_mask(keys.is_valid()))

    def decode_labels(self, y_true: Tensor) -> list[ClassValue]:
        return [self.class_values[index] if index >= 0 else "(unknown)" for index in y_true.tolist()]

    def predict_classes(self, outputs: Tensor) -> Tensor:
        """Return the predicted class index of each example: by `threshold` if one was fitted, else the argmax."""
        if not self.threshold:
            return outputs.argmax(1)
        log_odds = outputs.diff()[:, 0] / self.temperature
        return (log_odds > self.threshold).long()

    def compute_loss(self, outputs: Tensor, y_true: Tensor) -> Tensor:
        """Return the mean cross-entropy. An example of an unknown class adds 0, but counts in the denominator."""
        return self.compute_example_losses(outputs, y_true).sum() / max(len(y_true), 1)

    def compute_example_losses(self, outputs: Tensor, y_true: Tensor) -> Tensor:
        return functional.cross_entropy(outputs.float(), y_true, ignore_index=-1, reduction="none")

    def _compute_default_error(self, outputs: Tensor, y_true: Tensor) -> float:
        """Return the Brier score, which is smoother than accuracy and, unlike log loss, robust to confident errors.

        With a rare class it is the loss instead, because never predicting that class has a good Brier score.
        """
        if self.rare_class is not None:
            return float(self.compute_loss(outputs, y_true))
        # Calibration corrects over- and underconfidence later, so score the best of several temperatures.
        is_small = outputs.numel() <= _MAX_BRIER_SEARCH_LOGITS
        inverse_temperatures = _BRIER_INVERSE_TEMPERATURES if is_small else torch.ones(1, device="cpu")
        # The shape is [temperatures, classes, examples].
        probabilities = (outputs.T.contiguous() * inverse_temperatures[:, None, None]).softmax(1)
        true_probabilities = probabilities[:, y_true.clamp(min=0), torch.arange(len(y_true))] * (y_true >= 0)
        brier_scores = probabilities.square().sum(1) - 2 * true_probabilities + 1
        return float(brier_scores.mean(1).min())

    def compute_metrics(self, outputs: Tensor, y_true: Tensor) -> Metrics:
        log_probabilities = compute_in_chunks(
            len(outputs), self.num_outputs, lambda chunk: (outputs[chunk] / self.temperature).log_softmax(1)
        )
        return compute_multiclass_metrics(
            y_true.numpy(),
            log_probabilities.numpy(),
            y_pred=self.predict_classes(outputs).numpy(),
            rare_class=self.positive_class if self.has_positive_class_metrics else None,
        )

    def compute_primary_metric(self, outputs: Tensor, y_true: Tensor) -> float | None:
        if self.primary_metric == "accuracy":
            return float((self.predict_classes(outputs) == y_true).double().mean())
        return super().compute_primary_metric(outputs, y_true)

    def compute_example_errors(self, outputs: Tensor, y_true: Tensor) -> Tensor:
        return outputs.softmax(1).amax(1) * (self.predict_classes(outputs) != y_true)

    def calibrate(self, outputs: Tensor, y_true: Tensor, *, is_weighted: bool = False) -> Self:
        stride = outputs.numel() // _MAX_CALIBRATION_LOGITS + 1
        is_known = y_true[::stride] >= 0
        outputs = outputs[::stride][is_known]
        y_true = y_true[::stride][is_known]
        if len(y_true) < MIN_CALIBRATION_EXAMPLES:
            return self

        target = replace(self, temperature=fit_temperature(outputs, y_true, _compute_smoothed_loss), threshold=0.0)
        if self.num_outputs > 2 or (y_true == self.positive_class).sum() < _MIN_THRESHOLD_POSITIVES:
            return target
        if self.metric in _THRESHOLD_METRICS:
            candidates = [replace(target, threshold=threshold) for threshold in sorted(_THRESHOLD_CANDIDATES, key=abs)]
            return max(candidates, key=lambda candidate: candidate.compute_primary_metric(outputs, y_true) or 0.0)
        if self.rare_class is None or self.metric == "accuracy" or is_weighted:
            return target

        # The threshold is fitted on the log-odds of the rare class, and stored for those of class 1.
        sign = 1 if self.rare_class == 1 else -1
        rare_log_odds = sign * outputs.diff()[:, 0] / target.temperature
        return replace(target, threshold=sign * fit_threshold(rare_log_odds, y_true == self.rare_class))

    def make_explanation_score(self, outputs: Tensor) -> ExplanationScore:
        is_predicted = torch.arange(self.num_outputs) == self.predict_classes(outputs)

        def compute_log_odds(perturbed_outputs: Tensor) -> float:
            logits = perturbed_outputs[0] / self.temperature
            return float(logits[is_predicted] - logits[~is_predicted].logsumexp(0))

        return ExplanationScore("the prediction's log-odds fall", compute_log_odds)

    def build_prediction_columns(self, outputs: Tensor, *, probabilities: bool = False) -> dict[str, pa.Array]:
        y_pred = self.predict_classes(outputs)
        chunks = zip(outputs.split(_SOFTMAX_CHUNK_ROWS), y_pred[:, None].split(_SOFTMAX_CHUNK_ROWS), strict=True)
        confidences = [(logits / self.temperature).softmax(1).gather(1, classes)[:, 0] for logits, classes in chunks]
        columns = {
            "prediction": pa.array(self.class_values).take(y_pred.numpy()),
            "confidence": pa.array(torch.cat(confidences).numpy()),
        }
        if probabilities:
            columns |= self._build_probability_columns((outputs / self.temperature).softmax(1))
        return columns


def _compute_smoothed_loss(logits: Tensor, y_true: Tensor, smoothing: float) -> Tensor:
    return functional.cross_entropy(logits, y_true, label_smoothing=smoothing)
