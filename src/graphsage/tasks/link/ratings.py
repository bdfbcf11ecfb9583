"""Weights that are ratings on a bounded scale, on which a low value counts against similar targets."""

import logging
import re

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from graphsage.data.dataset import Dataset, Relation
from graphsage.errors import quote_value
from graphsage.kernels import CSR, get_backend
from graphsage.kernels.backend import PathFeature
from graphsage.tasks.link.edges import find_weight_column, read_weights
from graphsage.tasks.link.interactions import Interactions, filter_entries
from graphsage.tasks.link.pair_features import MAX_PATH_NEIGHBORS
from graphsage.training.hyperparameters import RatingScale

logger = logging.getLogger(__name__)

_RATING_WORDS = {"rating", "ratings", "rate", "stars", "star", "grade", "review", "overall"}
_COUNT_WORDS = {
    *("count", "counts", "n", "num", "number", "total", "times", "frequency", "freq", "quantity", "qty", "units"),
    *("plays", "clicks", "views", "visits", "purchases", "orders", "amount", "price", "hours", "minutes", "seconds"),
}
_MAX_SCALE_VALUES = 21  # Half points from 0 to 10.
_MAX_SCALE_END = 10
# The mean of a count lies near its minimum, and that of a rating near the middle of its range or above.
_MIN_RELATIVE_MEAN = 0.45
_MIN_PATH_WEIGHT = 1e-6
_REVERSAL_SHARES = (0.4, 0.85)  # The shares of low ratings at which the reversal of a lift starts and is complete.


def find_rating_scale(dataset: Dataset, relation: Relation) -> RatingScale | None:
    """Return the scale of the relation's weights if they are ratings, and log the decision."""
    column_name = find_weight_column(dataset, relation)
    weights = read_weights(dataset, relation)
    if column_name is None or weights is None:
        return None
    scale = detect_rating_scale(weights, column_name)
    if scale is None:
        logger.info(f"The weights in {quote_value(column_name)} are read as counts, so every edge is a positive.")
    else:
        logger.info(
            f"The weights in {quote_value(column_name)} are read as ratings from {scale.minimum:g} to "
            f"{scale.maximum:g}. One below {scale.threshold:g} counts against similar targets."
        )
    return scale


def detect_rating_scale(weights: np.ndarray, column_name: str) -> RatingScale | None:
    """Return the scale of `weights` if their column's name, or else their distribution, is that of a rating."""
    values = weights[np.isfinite(weights)]
    if not len(values) or values.min() == values.max():
        return None
    minimum = float(values.min())
    maximum = float(values.max())
    mean = float(values.mean())
    words = {word.lower() for word in re.findall("[A-Z]?[a-z]+|[A-Z]+", column_name)}
    if minimum < 0 < maximum:  # 0 is the neutral value.
        bound = max(-minimum, maximum)
        return RatingScale(minimum=-bound, maximum=bound, mean=mean)
    if words & _COUNT_WORDS:
        return None
    is_rating = bool(words & _RATING_WORDS) or (
        maximum <= _MAX_SCALE_END
        and (values * 2 % 1 == 0).all()
        and 2 < len(np.unique(values)) <= _MAX_SCALE_VALUES
        and mean - minimum >= _MIN_RELATIVE_MEAN * (maximum - minimum)
    )
    # A scale starts at 1 or below, even if no one gave so low a rating.
    return RatingScale(minimum=min(minimum, 1.0), maximum=maximum, mean=mean) if is_rating else None


def discount_by_low_ratings(logits: Tensor, popularity_logits: Tensor, low_rating_shares: Tensor) -> Tensor:
    """Lower `logits` by the share of their evidence that is low ratings. If most is, reverse their lift.

    The lift is the excess over `popularity_logits`. Once it is reversed, a logit is the lower the higher it was.
    """
    lift = logits - popularity_logits
    start, stop = _REVERSAL_SHARES
    weights = ((low_rating_shares - start) / (stop - start)).clamp(0, 1)
    return popularity_logits + lift.lerp(-functional.softplus(lift), weights) - low_rating_shares


def compute_low_rating_shares(
    interactions: Interactions, scale: RatingScale, sources: Tensor, targets: Tensor
) -> Tensor:
    """Return the fraction of the weight of each pair's three-hop paths that starts with a low rating.

    A pair without such paths gets the fraction of its source's ratings that are low.
    """
    distinct_sources, source_indices = sources.unique(return_inverse=True)
    histories = interactions.take_histories(distinct_sources)
    shares = torch.zeros(len(sources))
    if histories.values is None:
        return shares
    is_low = histories.values < scale.threshold
    low_rows = filter_entries(histories, is_low).csr
    pairs = (low_rows.degrees[source_indices] > 0).nonzero()[:, 0]
    if not len(pairs):
        return shares

    source_indices = source_indices[pairs]
    targets = targets[pairs]
    adjacency = interactions.build_path_adjacency(torch.cat([distinct_sources, targets]))
    low_weights = sum_path_weights(adjacency, low_rows, source_indices, targets)
    other_weights = sum_path_weights(adjacency, filter_entries(histories, ~is_low).csr, source_indices, targets)
    low_fractions = (low_rows.degrees / histories.csr.degrees)[source_indices]
    shares[pairs] = (low_weights + _MIN_PATH_WEIGHT * low_fractions) / (low_weights + other_weights + _MIN_PATH_WEIGHT)
    return shares


def sum_path_weights(adjacency: CSR, histories: CSR, history_indices: Tensor, targets: Tensor) -> Tensor:
    """Return the normalized three-hop paths to each target, from a new node linked to a row of `histories`."""
    indptr = torch.cat([adjacency.indptr, histories.indptr[1:] + adjacency.nnz])
    extended = CSR(indptr, torch.cat([adjacency.indices, histories.indices]), len(indptr) - 1)
    sources = (history_indices + adjacency.num_rows).int()
    counts = get_backend(sources).count_paths(extended, sources, targets, max_neighbors=MAX_PATH_NEIGHBORS)
    return counts[:, PathFeature.THREE_HOP_NORMALIZED]
