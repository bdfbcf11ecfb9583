"""Bounded samples of rows that are the same in every run."""

import numpy as np


def subsample_indices(count: int, max_size: int) -> np.ndarray:
    """Return at most `max_size` sorted indices from `range(count)`, sampled without replacement with seed 0."""
    if count <= max_size:
        return np.arange(count)
    return np.sort(np.random.default_rng(0).choice(count, max_size, replace=False, shuffle=False))
