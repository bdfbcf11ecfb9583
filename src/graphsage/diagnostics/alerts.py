"""Precision and recall of the positive class, by threshold and by number of alerts."""

import numpy as np
import scipy.special
from torch import Tensor

from graphsage.diagnostics.embeddings import Diagnostics
from graphsage.targets.multiclass import MulticlassTarget
from graphsage.targets.thresholds import get_threshold

_THRESHOLDS = (0.9, 0.7, 0.5, 0.3, 0.2, 0.1, 0.05, 0.02, 0.01)
_ALERT_COUNTS = [digit * 10**power for power in range(1, 9) for digit in (1, 2, 5)]
_MAX_LISTED_COUNTS = 8
_MAX_ALERTS_PER_POSITIVE = 10


def measure_alerts(target: MulticlassTarget, outputs: Tensor, y_true: Tensor) -> Diagnostics | None:
    """Return two tables with rows [threshold, alerts, precision, recall], or None if no example is positive."""
    is_positive = (y_true == target.positive_class).numpy()
    if not is_positive.any():
        return None
    sign = 1 if target.positive_class else -1
    probabilities = scipy.special.expit(sign * outputs.diff()[:, 0].double().numpy() / target.temperature)
    order = np.argsort(-probabilities, stable=True)
    true_positives = np.append(0, is_positive[order].cumsum())

    def build_row(threshold: float, alert_count: int) -> list[float]:
        hits = int(true_positives[alert_count])
        return [threshold, alert_count, hits / max(alert_count, 1), hits / int(true_positives[-1])]

    model_threshold = get_threshold(target, None)
    assert model_threshold is not None
    thresholds = sorted({*_THRESHOLDS, model_threshold}, reverse=True)
    max_count = min(len(order), _MAX_ALERTS_PER_POSITIVE * int(true_positives[-1]))
    counts = [count for count in _ALERT_COUNTS if count <= max_count][-_MAX_LISTED_COUNTS:]
    return {
        "class": str(target.class_values[target.positive_class]),
        "threshold": model_threshold,
        "by_threshold": [build_row(threshold, int((probabilities > threshold).sum())) for threshold in thresholds],
        "by_count": [build_row(float(probabilities[order[count - 1]]), count) for count in counts],
    }
