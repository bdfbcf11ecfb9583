"""Quantile bins of each feature, at whose boundaries trees split."""

from typing import NamedTuple

import numpy as np

from graphsage.graph.utils import subsample_indices

BIN_COUNT = 64
MISSING_BIN = BIN_COUNT - 1

_MAX_FITTED_ROWS = 20_000
_MAX_FLOAT32 = np.finfo(np.float32).max
# The bins are narrower in the tails, where the examples of a rare class tend to be.
_QUANTILES = (1 - np.cos(np.linspace(0, np.pi, MISSING_BIN + 1)[1:-1])) / 2


class BinnedMatrix(NamedTuple):
    """A matrix of features and its bins.

    Attributes:
        values: float32 `[rows, features]`, with NaN for a missing value.
        bins: The uint8 bin of each value, in the same shape.
        upper_bounds: The largest value of each bin except `MISSING_BIN`, `[features, BIN_COUNT - 1]`.
        is_constant: Whether all values of a feature are in one bin.
    """

    values: np.ndarray
    bins: np.ndarray
    upper_bounds: np.ndarray
    is_constant: np.ndarray


def bin_features(x: np.ndarray) -> BinnedMatrix:
    """Fit the bins to the float32 matrix `x`, and apply them to it."""
    sample = subsample_indices(len(x), _MAX_FITTED_ROWS)
    bins = np.empty(x.shape, np.uint8)
    upper_bounds = np.full((x.shape[1], MISSING_BIN), _MAX_FLOAT32, np.float32)
    for feature, strided_values in enumerate(x.T):
        values = np.ascontiguousarray(strided_values)
        bounds = _find_bounds(values[sample])
        upper_bounds[feature, : len(bounds)] = bounds
        bins[:, feature] = np.where(np.isnan(values), MISSING_BIN, bounds.searchsorted(values))
    return BinnedMatrix(x, bins, upper_bounds, is_constant=bins.min(0) == bins.max(0))


def _find_bounds(values: np.ndarray) -> np.ndarray:
    """Return ascending boundaries, each halfway between two distinct values."""
    distinct, counts = np.unique(values[~np.isnan(values)], return_counts=True)
    midpoints = distinct[:-1] / 2 + distinct[1:] / 2
    if len(distinct) <= MISSING_BIN:
        return midpoints
    indices = counts.cumsum().searchsorted(_QUANTILES * counts.sum())
    return midpoints[np.unique(indices.clip(max=len(midpoints) - 1))]
