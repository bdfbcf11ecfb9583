"""Standardization of numbers of any magnitude, robust to heavy tails."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np

_HEAVY_TAIL_DEVIATIONS = 12  # In median absolute deviations. A normal sample stays within 8.
_ONE_SIDED_DEVIATIONS = 3  # A minimum this close to the median means that only the upper tail is heavy.
_ONE_SIDED_UNIT_QUANTILE = 0.1
_MIN_SPARSE_ZERO_FRACTION = 0.75
_MAX_SCALED_MAGNITUDE = 50.0  # Outliers are clipped to this, so that they cannot overflow the network.
_MAX_FITTED_MAGNITUDE = 1e300  # Keeps a quotient that overflowed float64 finite.


@dataclass(frozen=True)
class Scaling:
    """For each dimension, `z = (x - pivot) / unit`, then `asinh(z)` if `use_asinh`, then `(z - mean) / std`.

    `asinh` is linear near the pivot and logarithmic far from it. Each field holds one value for each dimension, or a
    single value that applies to all dimensions.
    """

    pivot: list[float]
    unit: list[float]
    use_asinh: list[bool]
    mean: list[float]
    std: list[float]

    @classmethod
    def fit(cls, matrix: np.ndarray, *, keep_zeros: bool = True) -> Self:
        """Fit the parameters to the finite values of `matrix`.

        Args:
            matrix: Values of shape [rows, dimensions]. NaN marks a missing value.
            keep_zeros: Whether a binary or mostly zero matrix gets one scale for all dimensions and no shift, so that
                it stays sparse.
        """
        nonzero = matrix[matrix != 0]
        magnitudes = np.abs(nonzero[np.isfinite(nonzero)]).astype(np.float64)
        if keep_zeros and _is_binary_or_sparse(matrix, magnitudes):
            unit = float(np.median(magnitudes)) if len(magnitudes) else 1.0
            has_heavy_tail = bool(magnitudes.max(initial=0) > _HEAVY_TAIL_DEVIATIONS * unit)
            return cls(pivot=[0.0], unit=[unit], use_asinh=[has_heavy_tail], mean=[0.0], std=[1.0])

        dimensions = [_fit_dimension(values[np.isfinite(values)].astype(np.float64)) for values in matrix.T]
        return cls(
            pivot=[dimension.pivot for dimension in dimensions],
            unit=[dimension.unit for dimension in dimensions],
            use_asinh=[dimension.use_asinh for dimension in dimensions],
            mean=[dimension.mean for dimension in dimensions],
            std=[dimension.std for dimension in dimensions],
        )

    @classmethod
    def concat(cls, scalings: Sequence["Scaling"]) -> Self:
        """Return the scaling of a matrix whose columns are those of `scalings`, in order."""
        return cls(
            pivot=[value for scaling in scalings for value in scaling.pivot],
            unit=[value for scaling in scalings for value in scaling.unit],
            use_asinh=[value for scaling in scalings for value in scaling.use_asinh],
            mean=[value for scaling in scalings for value in scaling.mean],
            std=[value for scaling in scalings for value in scaling.std],
        )

    @property
    def preserves_zeros(self) -> bool:
        """Whether all dimensions use the same parameters, and those map 0 to 0."""
        return self.pivot == [0.0] and self.mean == [0.0]

    @cached_property
    def _parameter_arrays(self) -> list[np.ndarray]:
        return [np.array(values) for values in (self.pivot, self.unit, self.use_asinh, self.mean, self.std)]

    def transform(self, matrix: np.ndarray) -> np.ndarray:
        """Scale `matrix` of shape [rows, dimensions] to float32. Non-finite values become 0; outliers are clipped."""
        pivot, unit, use_asinh, mean, std = self._parameter_arrays
        with np.errstate(all="ignore"):
            values = np.subtract(matrix, pivot, dtype=np.float64)
            is_missing = ~np.isfinite(matrix)
            values /= unit
            if use_asinh.any():
                np.arcsinh(values, out=values, where=use_asinh)
            values -= mean
            values /= std
        values[is_missing] = 0
        values.clip(-_MAX_SCALED_MAGNITUDE, _MAX_SCALED_MAGNITUDE, out=values)
        return values.astype(np.float32)

    def inverse_transform(self, values: np.ndarray) -> np.ndarray:
        """Map scaled `values` of shape [rows, dimensions] back to the original units, as float64."""
        values = values.astype(np.float64) * self.std + self.mean
        with np.errstate(over="ignore"):
            return np.where(self.use_asinh, np.sinh(values), values) * self.unit + self.pivot


class _DimensionScaling(NamedTuple):
    pivot: float = 0.0
    unit: float = 1.0
    use_asinh: bool = False
    mean: float = 0.0
    std: float = 1.0


def _is_binary_or_sparse(matrix: np.ndarray, nonzero_magnitudes: np.ndarray) -> bool:
    if (nonzero_magnitudes == 1).all() and not (matrix == -1).any():
        return True
    return bool(len(nonzero_magnitudes) <= (1 - _MIN_SPARSE_ZERO_FRACTION) * np.isfinite(matrix).sum())


def _fit_dimension(values: np.ndarray) -> _DimensionScaling:
    if not len(values):
        return _DimensionScaling()
    values = np.sort(values)
    median = values[len(values) // 2]
    deviations = np.abs(values - median)
    if not deviations.any():
        return _DimensionScaling(pivot=float(median), unit=abs(float(median)) or 1.0)

    pivot = median
    unit = np.median(deviations[deviations > 0])
    use_asinh = bool(deviations.max() > _HEAVY_TAIL_DEVIATIONS * unit)
    if use_asinh and median - values[0] <= _ONE_SIDED_DEVIATIONS * unit:
        # Prices and counts concentrate near their minimum, so measure from there, as a logarithm would.
        pivot = values[0]
        unit = np.quantile(values[values > pivot] - pivot, _ONE_SIDED_UNIT_QUANTILE)

    with np.errstate(over="ignore"):
        scaled = np.clip((values - pivot) / unit, -_MAX_FITTED_MAGNITUDE, _MAX_FITTED_MAGNITUDE)
    if use_asinh:
        scaled = np.arcsinh(scaled)
    return _DimensionScaling(
        pivot=float(pivot),
        unit=float(unit),
        use_asinh=use_asinh,
        mean=float(scaled.mean()),
        std=float(scaled.std()) or 1.0,
    )
