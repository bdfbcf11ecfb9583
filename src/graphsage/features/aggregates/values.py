"""Reading values from encoded features, and their fixed-point form.

A sum of floats depends on the order of its terms, and a difference in the last bit can flip a tree's split. A sum of
integers is the same in every order, and as a difference of prefix sums.
"""

from collections.abc import Sequence

import numpy as np
import scipy.sparse
import torch

from graphsage.features.aggregates.plan import BlockPlan, Value
from graphsage.graph import Features, SparseRows

# The largest value in training has this many bits in fixed point, as many as a float32.
PRECISION_BITS = 24
# Later values are clipped at 16,384 times that, so that an int64 holds the sum of 33 million of them.
_MAX_FIXED_POINT = 2.0**38
_MAX_FLOAT32 = float(np.finfo(np.float32).max)


def to_matrix(x: Features) -> np.ndarray | scipy.sparse.csr_array:
    """Return `x` as a NumPy or SciPy matrix, with any dimensions after the first flattened."""
    if isinstance(x, SparseRows):
        return scipy.sparse.csr_array((x.get_values().numpy(), x.csr.indices.numpy(), x.csr.indptr.numpy()), x.shape)
    return (x[:, None] if x.ndim == 1 else x.flatten(1)).detach().to(torch.float32).numpy()


def read_values(values: Sequence[Value], x: Features, cutoffs: np.ndarray | None = None) -> np.ndarray:
    """Return float32 `[len(x), len(values)]`, with NaN for a missing cell. Only ages need `cutoffs`."""
    nullable_columns = find_nullable_columns(values)
    indices = [value.feature_index for value in values] + [values[column].missing_index for column in nullable_columns]
    selected = to_matrix(x)[:, np.array(indices, np.int64)]
    selected = selected if isinstance(selected, np.ndarray) else selected.toarray()

    # Each value is a contiguous row here, so that NumPy evaluates every cell with the same instructions.
    result = np.array(selected[:, : len(values)].T, np.float32, order="C")
    for row, value in zip(result, values, strict=True):
        if value.equals is not None:
            row[:] = row == np.float32(value.equals)
        elif value.scaling is not None:
            original = value.scaling.inverse_transform(row)
            if value.is_age:
                assert cutoffs is not None
                original = np.where(row == 0, np.nan, cutoffs - original)  # A blank is encoded as 0.
            row[:] = original.clip(-_MAX_FLOAT32, _MAX_FLOAT32)
    for column, is_missing in zip(nullable_columns, selected[:, len(values) :].T, strict=True):
        result[column, is_missing != 0] = np.nan
    return np.ascontiguousarray(result.T)


def get_resolutions(values: Sequence[Value]) -> np.ndarray:
    """Return the float64 resolution of each of `values`."""
    return np.array([value.resolution for value in values], np.float64)


def to_fixed_point(matrix: np.ndarray, resolutions: np.ndarray) -> np.ndarray:
    """Return the int64 multiples of each column's resolution that are nearest to `matrix`, with 0 for NaN."""
    multiples = matrix / resolutions
    multiples[np.isnan(multiples)] = 0
    return multiples.clip(-_MAX_FIXED_POINT, _MAX_FIXED_POINT, out=multiples).round(out=multiples).astype(np.int64)


def compute_means(sums: np.ndarray, counts: np.ndarray, resolutions: np.ndarray) -> np.ndarray:
    """Return the float32 means for fixed-point `sums`, with NaN where `counts` is 0."""
    with np.errstate(invalid="ignore"):
        return (sums * resolutions / counts).astype(np.float32)


def find_nullable_columns(values: Sequence[Value]) -> list[int]:
    """Return the indices of the `values` that can be missing."""
    return [column for column, value in enumerate(values) if value.missing_index is not None]


def encode_events(plan: BlockPlan, edge_features: Features | None, neighbor_features: Features) -> np.ndarray:
    """Return the int64 terms of the prefix sums of some events.

    Args:
        plan: The plan of the events' block.
        edge_features: The encoded features of each event, if the block has any.
        neighbor_features: The encoded features of each event's neighbor.

    Returns:
        A row for each event: `plan.values` in fixed point, and then for each nullable value, 1 if it is present.
    """
    matrix = read_values(plan.neighbor_values, neighbor_features)
    if plan.edge_values:
        assert edge_features is not None
        matrix = np.hstack([read_values(plan.edge_values, edge_features), matrix])
    is_present = ~np.isnan(matrix[:, find_nullable_columns(plan.values)])
    return np.hstack([to_fixed_point(matrix, get_resolutions(plan.values)), is_present])
