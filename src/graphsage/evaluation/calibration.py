"""Temperature scaling and decision thresholds, fitted on validation examples."""

from collections.abc import Callable

import torch
from torch import Tensor

MIN_CALIBRATION_EXAMPLES = 30

_CANDIDATE_TEMPERATURES = 2 ** torch.linspace(-2, 3, 41)
_MAX_FITTED_LOGITS = 500_000
_MIN_F1_GAIN = 0.02  # A smaller gain over the default threshold is likely to be noise.


def fit_temperature(logits: Tensor, y_true: Tensor, compute_loss: Callable[[Tensor, Tensor, float], Tensor]) -> float:
    """Find the temperature that minimizes the loss of `logits / temperature`, by grid search.

    Args:
        logits: Shape [examples, outputs].
        y_true: The labels, with one row for each example.
        compute_loss: Maps logits, labels and a label smoothing rate to a scalar. The smoothing keeps a sample without
            errors from producing probabilities of exactly 1.

    Returns:
        A temperature between 0.25 and 8.
    """
    stride = logits.numel() // _MAX_FITTED_LOGITS + 1
    logits = logits[::stride]
    y_true = y_true[::stride]
    smoothing = 1 / (len(y_true) + 2)
    losses = [compute_loss(logits / temperature, y_true, smoothing) for temperature in _CANDIDATE_TEMPERATURES]
    return round(float(_CANDIDATE_TEMPERATURES[torch.stack(losses).argmin()]), 4)


def fit_threshold(logits: Tensor, is_positive: Tensor) -> float:
    """Find the logit above which to predict the positive class, for the highest F1.

    Args:
        logits: Binary logits of any shape.
        is_positive: The true labels, as a mask of the same shape.

    Returns:
        The best threshold, or 0 unless the best is clearly better than 0.
    """
    logits, order = logits.flatten().sort(descending=True)
    true_positives = is_positive.flatten()[order].cumsum(0)
    positive_count = true_positives[-1]
    f1_by_cut = 2 * true_positives / (positive_count + torch.arange(1, len(true_positives) + 1))
    # No threshold separates equal logits.
    f1_by_cut = f1_by_cut[:-1].where(logits.diff() < 0, 0)

    default_count = int((logits > 0).sum())
    default_f1 = 0.0
    if default_count:
        default_f1 = 2 * float(true_positives[default_count - 1]) / float(positive_count + default_count)

    best_cut = int(f1_by_cut.argmax())
    if f1_by_cut[best_cut] > default_f1 + _MIN_F1_GAIN:
        return float(logits[best_cut : best_cut + 2].mean())
    return 0.0
