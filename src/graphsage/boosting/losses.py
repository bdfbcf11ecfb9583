"""For each kind of target: the best constant outputs, and the derivatives of its loss."""

import math

import numpy as np
import scipy.special

from graphsage.boosting.grower import Derivatives
from graphsage.targets.base import Target
from graphsage.targets.multiclass import MulticlassTarget
from graphsage.targets.regression import MAX_LOG_VALUE, RegressionTarget

_PRIOR_COUNT = 0.5  # Added to each class, so that one without examples has a finite logit.
_MIN_RESIDUAL = 1e-3


def compute_constant_outputs(target: Target, y_true: np.ndarray, weights: np.ndarray | None = None) -> np.ndarray:
    """Return the outputs `[num_outputs]` that have the lowest loss if every example gets them."""
    weights = np.ones(len(y_true)) if weights is None else weights
    if isinstance(target, RegressionTarget):
        if target.statistic == "median":
            return np.quantile(y_true[:, 0], [0.5], weights=weights, method="inverted_cdf")
        return target.scaling.transform(np.average(y_true[:, 1:], axis=0, weights=weights, keepdims=True))[0]
    if isinstance(target, MulticlassTarget):
        log_counts = np.log(np.bincount(y_true + 1, weights, target.num_outputs + 1)[1:] + _PRIOR_COUNT)
        return np.asarray(log_counts - log_counts.mean())
    positive_counts = weights @ y_true[:, :-1]
    return np.asarray(scipy.special.logit((positive_counts + _PRIOR_COUNT) / (weights.sum() + 2 * _PRIOR_COUNT)))


def compute_derivatives(target: Target, outputs: np.ndarray, y_true: np.ndarray) -> Derivatives:
    """Return the gradients of each example's loss, and a diagonal approximation of its hessian."""
    if isinstance(target, RegressionTarget):
        return _compute_regression_derivatives(target, outputs, y_true[:, :1].astype(np.float32))
    if not isinstance(target, MulticlassTarget):
        probabilities = scipy.special.expit(outputs)
        return Derivatives(probabilities - y_true[:, :-1], probabilities * (1 - probabilities))
    # NumPy reduces over a short last dimension slowly.
    probabilities = scipy.special.softmax(np.ascontiguousarray(outputs.T), axis=0)
    # All logits take their step at once, which the factor compensates (Friedman 2001).
    hessians = probabilities * (1 - probabilities) * (target.num_outputs / (target.num_outputs - 1))
    probabilities[y_true, np.arange(len(y_true))] -= 1
    probabilities[:, y_true < 0] = 0  # The target lacks the class of these examples.
    return Derivatives(probabilities.T, hessians.T)


def _compute_regression_derivatives(target: RegressionTarget, outputs: np.ndarray, labels: np.ndarray) -> Derivatives:
    residuals = outputs - labels
    if target.statistic == "median":
        # The expected hessian of the absolute error is about the inverse of a typical residual.
        typical_residual = max(float(np.abs(residuals).mean()), _MIN_RESIDUAL)
        return Derivatives(np.sign(residuals) * typical_residual, np.ones_like(residuals))
    if not target.uses_log_scale:
        return Derivatives(residuals, np.ones_like(residuals))
    (mean,) = target.scaling.mean
    (std,) = target.scaling.std
    log_predictions, log_labels = (np.stack([outputs, labels]) * std + mean).clip(-MAX_LOG_VALUE, MAX_LOG_VALUE)
    unit = math.cosh(min(abs(mean), MAX_LOG_VALUE))
    gradients = (np.sinh(log_predictions) - np.sinh(log_labels)) / (unit * std)
    # The larger curvature keeps a step from overshooting a label that is far above its prediction.
    hessians = np.maximum(np.cosh(log_predictions), (np.cosh(log_predictions) + np.cosh(log_labels)) / 2) / unit
    return Derivatives(gradients, hessians)
