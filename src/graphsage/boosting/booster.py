"""Stochastic gradient boosting with early stopping."""

import math
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from itertools import count, islice
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from graphsage.boosting.binning import BinnedMatrix
from graphsage.boosting.forest import Forest
from graphsage.boosting.grower import Derivatives, SplitRules, grow_tree
from graphsage.boosting.losses import compute_constant_outputs, compute_derivatives
from graphsage.targets.base import Target

_TREES_PER_VALIDATION = 10
_PATIENCE = 5  # In validations.
_MIN_RELATIVE_IMPROVEMENT = 5e-4  # A smaller gain does not reset the patience.
_MIN_IMPROVEMENT = 5e-5
_MIN_SAMPLED_FEATURES = 12
_MAX_SAMPLED_ROWS = 25_000
_LEAF_SIZE_RANGE = (2, 10)
_ROWS_PER_LEAF_SIZE = 40


@dataclass(frozen=True, kw_only=True)
class BoostingParams:
    """How one forest is fitted.

    Attributes:
        features: The columns that it may read.
        max_trees: The number of trees, unless validation stops earlier.
        learning_rate: The fraction of a Newton step that each tree takes.
        row_fraction: The fraction of the examples that each tree learns from.
        feature_fraction: The fraction of `features` that each tree may read.
        node_feature_fraction: The fraction of a tree's features that each of its nodes tries.
        gain_preference: How much a feature's chance to be in a tree grows with the gains of its earlier splits.
        l2_penalty: It is added to the sum of a leaf's hessians.
        has_random_thresholds: Whether each split tries one random threshold of each feature, which is smoother.
        seed: The seed of these random choices.
    """

    features: np.ndarray
    max_trees: int = 1000
    learning_rate: float = 0.05
    row_fraction: float = 0.6
    feature_fraction: float = 0.25
    node_feature_fraction: float = 0.4
    gain_preference: float = 10.0
    l2_penalty: float = 0.3
    has_random_thresholds: bool = False
    seed: int = 0


class TrainingSet(NamedTuple):
    """Binned features, the target's encoding of their labels, and weights that average 1."""

    x: BinnedMatrix
    y_true: Tensor
    weights: Tensor | None = None


class ValidationSet(NamedTuple):
    """Features, and the function from their outputs to the error that early stopping minimizes."""

    x: np.ndarray
    compute_error: Callable[[Tensor], float]


def fit_forest(
    target: Target,
    train: TrainingSet,
    validation: ValidationSet | None,
    params: BoostingParams,
    *,
    deadline: float = math.inf,
) -> Forest:
    """Boost trees on one thread, and return those up to the lowest validation error.

    Args:
        target: The format of the labels and of the outputs.
        train: The examples to learn from.
        validation: Without it, all trees are kept.
        params: The schedule.
        deadline: The value of `time.monotonic` after which no more trees are grown.
    """
    trees: list[Forest] = []
    best_count = 0
    best_error = math.inf
    stale_validations = 0
    new_trees = islice(_iter_trees(target, train, params), params.max_trees)
    outputs = np.zeros((0 if validation is None else len(validation.x), target.num_outputs), np.float32)
    patience = _PATIENCE * math.ceil(math.sqrt(target.num_outputs / 2))
    while stale_validations < patience and (batch := list(islice(new_trees, _TREES_PER_VALIDATION))):
        trees += batch
        if validation is None:
            best_count = len(trees)
        else:
            Forest.concatenate(batch).add_outputs(validation.x, outputs)
            error = validation.compute_error(torch.from_numpy(outputs))
            is_significant = error + max(_MIN_RELATIVE_IMPROVEMENT * error, _MIN_IMPROVEMENT) < best_error
            stale_validations = 0 if is_significant else stale_validations + 1
            if error < best_error or not best_count:
                best_error = error
                best_count = len(trees)
        if time.monotonic() > deadline:
            break
    return Forest.concatenate(trees[:best_count])


def _iter_trees(target: Target, train: TrainingSet, params: BoostingParams) -> Iterator[Forest]:
    """Yield the constant, and then trees that each reduce the training loss of those before them."""
    y_true = train.y_true.numpy()
    weights = None if train.weights is None else train.weights.numpy()
    tree = Forest.from_constant(compute_constant_outputs(target, y_true, weights))
    yield tree
    features = params.features[~train.x.is_constant[params.features]]
    if not len(features):
        return

    generator = np.random.default_rng(params.seed)
    row_fraction = min(params.row_fraction, _MAX_SAMPLED_ROWS / len(y_true))
    feature_count = min(max(round(params.feature_fraction * len(features)), _MIN_SAMPLED_FEATURES), len(features))
    min_leaf_size = int(np.clip(len(y_true) // _ROWS_PER_LEAF_SIZE, *_LEAF_SIZE_RANGE))
    rules = SplitRules(min_leaf_size, params.l2_penalty, params.node_feature_fraction, params.has_random_thresholds)
    total_gains = np.zeros(len(features))
    outputs = np.zeros((len(y_true), target.num_outputs), np.float32)
    for tree_index in count():
        tree.add_outputs(train.x.values, outputs)
        is_sampled = generator.random(len(y_true)) < row_fraction
        is_sampled[tree_index % len(y_true)] = True
        rows = np.flatnonzero(is_sampled)
        derivatives = compute_derivatives(target, outputs.take(rows, axis=0), y_true.take(rows, axis=0))
        if weights is not None:
            derivatives = Derivatives(*(values * weights[rows, None] for values in derivatives))
        positions = _draw_features(total_gains, feature_count, params.gain_preference, generator)
        tree, gains = grow_tree(
            train.x,
            derivatives,
            rows=rows,
            features=features[positions],
            split_output=tree_index % target.num_outputs,
            rules=rules,
            generator=generator,
        )
        total_gains[positions] += gains
        tree = tree.scale_outputs(params.learning_rate)
        yield tree


def _draw_features(gains: np.ndarray, size: int, gain_preference: float, generator: np.random.Generator) -> np.ndarray:
    """Return ascending indices into `gains`. A uniform sample would split the few useful features among the trees."""
    weights = 1 + gain_preference * gains / (gains.mean() or 1.0)
    return np.sort(np.argsort(generator.exponential(size=len(gains)) / weights)[:size])
