"""Bootstrap intervals of a metric. Estimators that are scored on the same resamples give paired differences."""

from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor

from graphsage.graph.utils import subsample_indices
from graphsage.targets.base import Target

Z_95 = 1.96  # The half-width of a 95% normal confidence interval, in standard errors.

_MAX_EXAMPLES = 5000
_OUTPUT_BUDGET = 4e6  # The number of output values in all resamples of one estimator together.
_MIN_RESAMPLES = 20
_MAX_RESAMPLES = 100
_MIN_GROUPS = 20


class Bootstrap:
    """Resamples of a sample of the examples.

    Args:
        example_count: Number of examples.
        num_outputs: Number of outputs for each example.
        get_groups: Maps example indices to their nodes. The examples of one node at several times are dependent, so
            they are drawn together. With None, all examples are independent.

    Attributes:
        sample: The indices of the examples that are resampled.
    """

    def __init__(
        self, example_count: int, num_outputs: int, get_groups: Callable[[np.ndarray], np.ndarray] | None
    ) -> None:
        self.sample = subsample_indices(example_count, _MAX_EXAMPLES)
        self._sample_fraction = len(self.sample) / example_count
        groups = self.sample if get_groups is None else get_groups(self.sample)
        self._resamples = _draw_resamples(groups, num_outputs)

    def resample_metric(self, target: Target, outputs: Tensor, y_true: Tensor) -> np.ndarray:
        """Return the primary metric of each resample that defines it. The tensors have the rows of `sample`."""
        values = [target.compute_primary_metric(outputs[rows], y_true[rows]) for rows in self._resamples]
        return np.array([value for value in values if value is not None])

    def compute_margin(self, values: np.ndarray) -> float:
        """Return the half-width of the 95% interval, for all examples, of a statistic with these resampled values."""
        return Z_95 * float(values.std()) * self._sample_fraction**0.5 if len(values) else 0.0


def _draw_resamples(group_keys: np.ndarray, num_outputs: int) -> list[Tensor]:
    """Return indices into `group_keys`, drawn group by group."""
    rows = np.arange(len(group_keys))
    _, groups = np.unique(group_keys, return_inverse=True)
    if groups.max() < _MIN_GROUPS:
        groups = rows
    group_count = int(groups.max()) + 1
    affordable_count = _OUTPUT_BUDGET // (len(rows) * num_outputs)
    generator = np.random.default_rng(0)
    resamples = []
    for _ in range(int(np.clip(affordable_count, _MIN_RESAMPLES, _MAX_RESAMPLES))):
        group_repeats = np.bincount(generator.integers(group_count, size=group_count), minlength=group_count)
        resamples.append(torch.from_numpy(rows.repeat(group_repeats[groups])))
    return resamples
