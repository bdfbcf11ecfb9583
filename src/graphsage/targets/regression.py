"""The target with one number for each example."""

import math
from dataclasses import dataclass, replace
from typing import ClassVar, Literal, Self

import numpy as np
import pyarrow as pa
import torch
from torch import Tensor
from torch.nn import functional

from graphsage.data.parsing.numbers import to_float64
from graphsage.data.table import Column
from graphsage.evaluation.metrics import Metrics, compute_regression_metrics
from graphsage.features.encoders.scaling import Scaling
from graphsage.targets.base import EncodedLabels, ExplanationScore, Target
from graphsage.targets.parsing import parse_label_numbers

_MAX_STRATA = 10
_MIN_STRATUM_SIZE = 20
MAX_LOG_VALUE = 40.0  # The square of its exponential, which the optimizer computes, fits in float32.


@dataclass(frozen=True)
class RegressionTarget(Target):
    """A number that is learned standardized, on a log scale if its tail is heavy, and reported in the user's units.

    `y_true` is float64 of shape [examples, 2]: the scaled value, then the original one.

    Attributes:
        output_bounds: The range of the scaled training labels. Outputs on a log scale are clamped to it, because the
            inverse transform grows exponentially.
        statistic: What a prediction estimates, among the labels of examples with the same inputs.
    """

    label_type: ClassVar[str] = "number"

    scaling: Scaling
    output_bounds: tuple[float, float]
    statistic: Literal["mean", "median"] = "mean"

    @classmethod
    def compute_strata(cls, column: Column) -> np.ndarray:
        """Group the rows by quantile."""
        values = _parse_values(column)
        is_labeled = ~np.isnan(values)
        labeled_count = is_labeled.sum()
        stratum_count = min(_MAX_STRATA, max(1, labeled_count // _MIN_STRATUM_SIZE))
        ranks = np.searchsorted(np.sort(values[is_labeled]), values)
        return np.where(is_labeled, ranks * stratum_count // max(labeled_count, 1), -1)

    @classmethod
    def fit(cls, column: Column) -> Self:
        values = _parse_values(column)[:, None]
        scaling = Scaling.fit(values, keep_zeros=False)
        scaled = scaling.transform(values)
        return cls(scaling=scaling, output_bounds=(float(scaled.min()), float(scaled.max())))

    @property
    def num_outputs(self) -> int:
        return 1

    @property
    def metric_names(self) -> tuple[str, ...]:
        return ("r2", "rmse", "mae")

    @property
    def uses_log_scale(self) -> bool:
        return self.scaling.use_asinh[0]

    def describe(self) -> str:
        return "a number, learned on a log scale" if self.uses_log_scale else "a number"

    def encode_labels(self, column: Column) -> EncodedLabels:
        values = _parse_values(column)[:, None]
        y_true = torch.from_numpy(np.hstack([self.scaling.transform(values), values]))
        return EncodedLabels(y_true, ~np.isnan(values[:, 0]))

    def decode_labels(self, y_true: Tensor) -> list[float]:
        return y_true[:, 1].tolist()

    def select_metric(self, metric: str | None) -> Self:
        return replace(super().select_metric(metric), statistic="median" if metric == "mae" else "mean")

    def _get_metric_unit(self, y_true: Tensor) -> float:
        return 1.0 if self.primary_metric == "r2" else float(y_true[:, 1].std(correction=0)) or 1.0

    def compute_loss(self, outputs: Tensor, y_true: Tensor) -> Tensor:
        return self.compute_example_losses(outputs, y_true).mean()

    def compute_example_losses(self, outputs: Tensor, y_true: Tensor) -> Tensor:
        outputs = outputs.float()
        scaled_labels = y_true[:, :1].float()
        if self.statistic == "median":  # The median commutes with the monotonic scaling.
            return functional.l1_loss(outputs, scaled_labels, reduction="none")[:, 0]
        if self.uses_log_scale:
            return self._compute_deviance(outputs, scaled_labels)[:, 0]
        return functional.mse_loss(outputs, scaled_labels, reduction="none")[:, 0]

    def _compute_deviance(self, outputs: Tensor, scaled_labels: Tensor) -> Tensor:
        """Return the Bregman divergence of `cosh`, which is the Poisson deviance extended to negative labels.

        Its gradient is the error in the label's units, so it estimates the mean. The squared error on the log scale
        would estimate the geometric mean. Beyond `output_bounds`, the loss continues linearly.
        """
        (mean,) = self.scaling.mean
        (std,) = self.scaling.std
        bounded_outputs = outputs.clamp(*self.output_bounds)
        log_predictions = (bounded_outputs * std + mean).clamp(-MAX_LOG_VALUE, MAX_LOG_VALUE)
        log_labels = (scaled_labels * std + mean).clamp(-MAX_LOG_VALUE, MAX_LOG_VALUE)
        deviances = log_predictions.cosh() - log_labels.cosh() - log_labels.sinh() * (log_predictions - log_labels)
        slopes = (log_predictions.sinh() - log_labels.sinh()).detach()
        excess = (slopes * std * (outputs - bounded_outputs)).relu()
        return (deviances + excess) / math.cosh(min(abs(mean), MAX_LOG_VALUE))

    def compute_metrics(self, outputs: Tensor, y_true: Tensor) -> Metrics:
        return compute_regression_metrics(y_true[:, 1].numpy(), self._to_original_units(outputs))

    def compute_example_errors(self, outputs: Tensor, y_true: Tensor) -> Tensor:
        return (outputs[:, 0] - y_true[:, 0]).abs()

    def make_explanation_score(self, outputs: Tensor) -> ExplanationScore:
        def compute_prediction(perturbed_outputs: Tensor) -> float:
            return float(self._to_original_units(perturbed_outputs)[0])

        return ExplanationScore("the prediction falls", compute_prediction)

    def build_prediction_columns(self, outputs: Tensor, *, probabilities: bool = False) -> dict[str, pa.Array]:
        return {"prediction": pa.array(self._to_original_units(outputs))}

    def _to_original_units(self, outputs: Tensor) -> np.ndarray:
        if self.uses_log_scale:
            outputs = outputs.clamp(*self.output_bounds)
        return self.scaling.inverse_transform(outputs.numpy())[:, 0]


def _parse_values(column: Column) -> np.ndarray:
    return to_float64(parse_label_numbers(column))
