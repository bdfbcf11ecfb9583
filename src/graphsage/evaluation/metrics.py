"""Classification, regression and ranking metrics.

A metric that is undefined for the given examples, such as ROC AUC with one class, is omitted from the result. The
values equal scikit-learn's, which takes a second to import and half a minute for the AUC of 1,000 classes.
"""

from typing import TypeAlias

import numpy as np
import torch
from torch import Tensor

from graphsage.graph.utils import subsample_indices
from graphsage.runtime.memory import split_into_chunks

Metrics: TypeAlias = dict[str, float]

ERROR_METRICS = ("log_loss", "rmse", "mae")  # For all other metrics, higher is better and 1 is perfect.

_MAX_AUC_SCORES = 1 << 24  # A sample of this many scores determines the AUC to three decimals.
_MIN_PROBABILITY = 1e-15  # Keeps the log loss finite.


def to_error(name: str, value: float) -> float:
    """Return the distance of a metric's `value` from that of a perfect model."""
    return value if name in ERROR_METRICS else 1 - value


def compute_multiclass_metrics(
    y_true: np.ndarray,
    log_probabilities: np.ndarray,
    *,
    y_pred: np.ndarray | None = None,
    rare_class: int | None = None,
) -> Metrics:
    """Compute accuracy, macro and weighted F1, log loss and one-vs-rest ROC AUC.

    Args:
        y_true: Class indices of shape [examples]. -1 is a class that the model does not have, and counts as an error.
        log_probabilities: Shape [examples, classes].
        y_pred: The predicted class indices. By default, the most probable ones.
        rare_class: One of two classes, for which average precision, precision and recall are added.

    Returns:
        The values by metric name.
    """
    if y_pred is None:
        y_pred = log_probabilities.argmax(1)
    class_count = log_probabilities.shape[1]
    true_log_probabilities = np.where(y_true >= 0, log_probabilities[np.arange(len(y_true)), y_true], -np.inf)

    def count_classes(classes: np.ndarray) -> np.ndarray:
        return np.bincount(classes + 1, minlength=class_count + 1)

    is_correct = y_pred == y_true
    metrics = {"accuracy": float(is_correct.mean())}
    metrics |= _compute_f1(count_classes(y_true[is_correct]), count_classes(y_true), count_classes(y_pred))
    metrics["log_loss"] = float(-true_log_probabilities.astype(np.float64).clip(min=np.log(_MIN_PROBABILITY)).mean())
    if rare_class is not None:
        metrics |= _compute_rare_class_metrics(y_true, y_pred, log_probabilities, rare_class)

    if class_count == 2:  # Log-odds still rank the examples whose probabilities round to 1.
        return metrics | _compute_roc_auc((y_true == 1)[:, None], np.diff(log_probabilities))
    sample = _sample_auc_rows(log_probabilities)
    return metrics | _compute_roc_auc(y_true[sample, None] == np.arange(class_count), log_probabilities[sample])


def _compute_rare_class_metrics(
    y_true: np.ndarray, y_pred: np.ndarray, log_probabilities: np.ndarray, rare_class: int
) -> Metrics:
    is_positive = y_true == rare_class
    if not is_positive.any():
        return {}
    is_predicted = y_pred == rare_class
    true_positives = (is_positive & is_predicted).sum()
    log_odds = np.diff(log_probabilities)[:, 0]
    return {
        "average_precision": _compute_average_precision(is_positive, log_odds if rare_class == 1 else -log_odds),
        "precision": float(true_positives / max(is_predicted.sum(), 1)),
        "recall": float(true_positives / is_positive.sum()),
    }


def compute_multilabel_metrics(
    y_true: np.ndarray, logits: np.ndarray, unknown_tag_counts: np.ndarray, *, threshold: float = 0.0
) -> Metrics:
    """Compute subset accuracy, macro, weighted and micro F1, log loss and the mean ROC AUC.

    Args:
        y_true: A mask of shape [examples, tags].
        logits: Shape [examples, tags].
        unknown_tag_counts: For each example, the number of its tags that the model does not have. They count as false
            negatives of one extra tag.
        threshold: The logit above which a tag is predicted.

    Returns:
        The values by metric name.
    """
    y_pred = logits > threshold
    true_positives = np.append((y_true & y_pred).sum(0), 0)
    predicted_counts = np.append(y_pred.sum(0), 0)
    true_counts = np.append(y_true.sum(0), 0)
    true_counts[-1] = unknown_tag_counts.sum()

    is_correct = (y_true == y_pred).all(1) & (unknown_tag_counts == 0)
    metrics = {"accuracy": float(is_correct.mean())}
    metrics |= _compute_f1(true_positives, true_counts, predicted_counts)
    metrics["micro_f1"] = float(2 * true_positives.sum() / max(true_counts.sum() + predicted_counts.sum(), 1))
    metrics["log_loss"] = _compute_binary_log_loss(y_true, logits)
    sample = _sample_auc_rows(logits)
    return metrics | _compute_roc_auc(y_true[sample], logits[sample])


def _compute_binary_log_loss(y_true: np.ndarray, logits: np.ndarray) -> float:
    log_loss = 0.0
    for chunk in split_into_chunks(len(logits), logits[:1].nbytes):
        losses = np.logaddexp(0, np.where(y_true[chunk], -logits[chunk], logits[chunk]))
        log_loss += float(losses.sum(dtype=np.float64) / logits.size)
    return log_loss


def compute_regression_metrics(y_true: np.ndarray, y_pred: np.ndarray) -> Metrics:
    """Compute the RMSE, the MAE and, unless `y_true` is constant, R2. Both arguments have shape [examples]."""
    errors = y_true - y_pred
    mean_squared_error = np.square(errors).mean()
    metrics = {"rmse": float(np.sqrt(mean_squared_error)), "mae": float(np.abs(errors).mean())}
    variance = y_true.var()
    if variance > 0:
        metrics["r2"] = float(1 - mean_squared_error / variance)
    return metrics


def compute_mid_ranks(positive_scores: Tensor, negative_scores: Tensor) -> Tensor:
    """Rank each positive among its negatives, starting from 1. A tie counts half.

    Args:
        positive_scores: Shape [examples].
        negative_scores: Shape [examples, negatives].

    Returns:
        The mean of the optimistic and the pessimistic rank, of shape [examples].
    """
    higher_counts = (negative_scores > positive_scores[:, None]).sum(1)
    higher_or_tied_counts = (negative_scores >= positive_scores[:, None]).sum(1)
    return 1 + (higher_counts + higher_or_tied_counts) / 2


def compute_ranking_metrics(scores: Tensor) -> Metrics:
    """Compute MRR, hits@1, hits@10 and ROC AUC.

    Args:
        scores: Shape [examples, 1 + negatives], with the positive in column 0. Negatives at -inf are ignored.

    Returns:
        The values by metric name, or nothing if no example has a negative.
    """
    has_negatives = (scores[:, 1:] > -torch.inf).any(1)
    scores = scores[has_negatives]
    if not len(scores):
        return {}
    ranks = compute_mid_ranks(scores[:, 0], scores[:, 1:])
    metrics = {"mrr": float((1 / ranks).mean())}
    for k in (1, 10):
        metrics[f"hits@{k}"] = float((ranks <= k).float().mean())

    is_valid = scores > -torch.inf
    is_positive = (torch.arange(scores.shape[1]) == 0).expand_as(scores)[is_valid]
    return metrics | _compute_roc_auc(is_positive.numpy()[:, None], scores[is_valid].numpy()[:, None])


def compute_top_k_metrics(hits: Tensor, relevant_counts: Tensor) -> Metrics:
    """Compute recall@k and NDCG@k.

    Args:
        hits: A mask of shape [lists, k], true where a recommendation is relevant.
        relevant_counts: The number of relevant items for each list, at least 1.

    Returns:
        The values by metric name, such as "recall@20".
    """
    k = hits.shape[1]
    discounts = 1 / torch.arange(2, k + 2).log2()
    ideal_dcg = discounts.cumsum(0)[relevant_counts.clamp(max=k) - 1]
    return {
        f"recall@{k}": float((hits.sum(1) / relevant_counts).mean()),
        f"ndcg@{k}": float((hits.float() @ discounts / ideal_dcg).mean()),
    }


def _compute_f1(true_positives: np.ndarray, true_counts: np.ndarray, predicted_counts: np.ndarray) -> Metrics:
    """Average the F1 of the classes that occur in the labels or the predictions. Each argument counts by class."""
    totals = true_counts + predicted_counts
    f1_by_class = 2 * true_positives / np.maximum(totals, 1)
    return {
        "f1": float(f1_by_class.sum() / max(np.count_nonzero(totals), 1)),
        "weighted_f1": float(f1_by_class @ true_counts / max(true_counts.sum(), 1)),
    }


def _compute_average_precision(is_positive: np.ndarray, scores: np.ndarray) -> float:
    thresholds = np.sort(scores[is_positive])
    predicted_counts = len(scores) - np.sort(scores).searchsorted(thresholds)
    true_positives = len(thresholds) - thresholds.searchsorted(thresholds)
    return float((true_positives / predicted_counts).mean())


def _sample_auc_rows(scores: np.ndarray) -> np.ndarray:
    return subsample_indices(len(scores), max(_MAX_AUC_SCORES // scores.shape[1], 1))


def _compute_roc_auc(y_true: np.ndarray, scores: np.ndarray) -> Metrics:
    """Average the ROC AUC of the columns that have both positives and negatives. A tie counts half."""
    areas = []
    for column in np.flatnonzero(y_true.any(0) & ~y_true.all(0)):
        # Masking contiguous copies is faster than masking strided columns.
        is_positive = y_true[:, column].copy()
        column_scores = scores[:, column].copy()
        negatives = np.sort(column_scores[~is_positive])
        positives = np.sort(column_scores[is_positive])
        doubled_lower_counts = negatives.searchsorted(positives, "left") + negatives.searchsorted(positives, "right")
        areas.append(doubled_lower_counts.mean() / 2 / len(negatives))
    return {"roc_auc": float(np.mean(areas))} if areas else {}
