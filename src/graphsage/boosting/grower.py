"""Growing one tree, best leaf first, from histograms of the loss's derivatives."""

from typing import NamedTuple

import numpy as np

from graphsage.boosting.binning import BIN_COUNT, MISSING_BIN, BinnedMatrix
from graphsage.boosting.forest import SPLIT_COUNT, Forest
from graphsage.kernels.cpu.jit import Kernel, compile_inline

_MAX_NEWTON_STEP = 4.0  # Where the hessians are nearly 0, a full step would overshoot.
_CHANNELS = 3  # Each bin holds the sum of the gradients, the sum of the hessians, and the number of rows.


class Derivatives(NamedTuple):
    """The first and second derivatives of each example's loss in its outputs, as float32 `[examples, outputs]`."""

    gradients: np.ndarray
    hessians: np.ndarray


class SplitRules(NamedTuple):
    """Which splits a tree considers.

    Attributes:
        min_leaf_size: The minimum number of rows in a leaf.
        l2_penalty: It is added to the sum of a leaf's hessians.
        feature_fraction: The fraction of the tree's features that each node tries.
        has_random_thresholds: Whether a node tries one random threshold of each, as in extremely randomized trees.
    """

    min_leaf_size: int
    l2_penalty: float
    feature_fraction: float = 1.0
    has_random_thresholds: bool = False


class GrownTree(NamedTuple):
    """One tree, and for each of the features that it could read, the sum of the gains of its splits."""

    tree: Forest
    gains: np.ndarray


class _Split(NamedTuple):
    """A gain of 0 means that no split is possible. `feature_position` is an index into the tree's features."""

    gain: float
    feature_position: int
    last_left_bin: int
    missing_side: int


class _Leaf(NamedTuple):
    """A leaf and its best split. `parent` is a split's index and the side of this child."""

    rows: np.ndarray
    histogram: np.ndarray
    split: _Split
    parent: tuple[int, int]


def grow_tree(
    x: BinnedMatrix,
    derivatives: Derivatives,
    *,
    rows: np.ndarray,
    features: np.ndarray,
    split_output: int,
    rules: SplitRules,
    generator: np.random.Generator,
) -> GrownTree:
    """Return one tree, whose leaves hold a Newton step for every output.

    Args:
        x: The training examples.
        derivatives: The derivatives of `rows`, in their order.
        rows: The ascending rows of `x` to learn from.
        features: The ascending columns of `x` that splits may read.
        split_output: The output whose loss the splits reduce. The cost is then independent of the number of outputs.
        rules: The limits on the splits.
        generator: The source of their random choices.
    """
    gradients = np.ascontiguousarray(derivatives.gradients[:, split_output])
    hessians = np.ascontiguousarray(derivatives.hessians[:, split_output])
    flat_bins = x.bins.reshape(-1)
    row_offsets = rows * x.bins.shape[1]
    draws = iter(generator.random((2 * SPLIT_COUNT + 1, 2, len(features))))
    gains = np.zeros(len(features))

    def build_histogram(leaf_rows: np.ndarray) -> np.ndarray:
        histogram = np.zeros(len(features) * BIN_COUNT * _CHANNELS, np.float32)
        _fill_histogram_kernel(flat_bins, row_offsets, leaf_rows, features, gradients, hessians, histogram)
        return histogram

    def create_leaf(leaf_rows: np.ndarray, histogram: np.ndarray, parent: tuple[int, int]) -> _Leaf:
        feature_draws, threshold_draws = next(draws)
        positions = np.flatnonzero(feature_draws <= max(rules.feature_fraction, feature_draws.min()))
        fractions = threshold_draws if rules.has_random_thresholds else threshold_draws[:0]
        split = _Split(*_find_split_kernel(histogram, positions, fractions, rules.min_leaf_size, rules.l2_penalty))
        return _Leaf(leaf_rows, histogram, split, parent)

    tree = Forest.from_constant(np.zeros(derivatives.gradients.shape[1]))
    all_rows = np.arange(len(rows))
    leaves = [create_leaf(all_rows, build_histogram(all_rows), (0, 0))]
    for split_index in range(SPLIT_COUNT):
        best_index = max(range(len(leaves)), key=lambda index: leaves[index].split.gain)
        if not leaves[best_index].split.gain:
            break
        leaf_rows, histogram, split, parent = leaves.pop(best_index)
        feature = features[split.feature_position]
        gains[split.feature_position] += split.gain
        tree.children[0][parent] = split_index
        tree.features[0, split_index] = feature
        tree.thresholds[0, split_index] = x.upper_bounds[feature, split.last_left_bin]
        tree.missing_sides[0, split_index] = split.missing_side

        is_right_bin = np.arange(BIN_COUNT) > split.last_left_bin
        is_right_bin[MISSING_BIN] = split.missing_side
        is_right = is_right_bin.take(flat_bins[feature:].take(row_offsets.take(leaf_rows)))
        child_rows = (leaf_rows.compress(~is_right), leaf_rows.compress(is_right))
        smaller_side = int(len(child_rows[1]) < len(child_rows[0]))
        smaller_histogram = build_histogram(child_rows[smaller_side])
        histogram -= smaller_histogram
        for side in (0, 1):
            child_histogram = smaller_histogram if side == smaller_side else histogram
            leaves.append(create_leaf(child_rows[side], child_histogram, (split_index, side)))

    for leaf_index, leaf in enumerate(leaves):
        tree.children[0][leaf.parent] = ~leaf_index
        _compute_step_kernel(*derivatives, leaf.rows, rules.l2_penalty, tree.leaf_values[0, leaf_index])
    return GrownTree(tree, gains)


@Kernel
def _fill_histogram_kernel(
    flat_bins: np.ndarray,
    row_offsets: np.ndarray,
    rows: np.ndarray,
    features: np.ndarray,
    gradients: np.ndarray,
    hessians: np.ndarray,
    histogram: np.ndarray,
) -> None:
    for row in rows:
        row_offset = row_offsets[row]
        gradient = gradients[row]
        hessian = hessians[row]
        for position in range(len(features)):
            bin_index = flat_bins[np.uint64(row_offset + features[np.uint64(position)])]
            offset = (position * BIN_COUNT + bin_index) * _CHANNELS
            histogram[np.uint64(offset)] += gradient
            histogram[np.uint64(offset + 1)] += hessian
            histogram[np.uint64(offset + 2)] += np.float32(1)


@compile_inline
def _read_bin(histogram: np.ndarray, position: int, bin_index: int) -> tuple[float, float, float]:
    offset = (position * BIN_COUNT + bin_index) * _CHANNELS
    return histogram[np.uint64(offset)], histogram[np.uint64(offset + 1)], histogram[np.uint64(offset + 2)]


@compile_inline
def _add_sums(first: tuple[float, float, float], second: tuple[float, float, float]) -> tuple[float, float, float]:
    return first[0] + second[0], first[1] + second[1], first[2] + second[2]


@compile_inline
def _score_leaf(gradient: float, hessian: float, l2_penalty: float) -> float:
    """Return twice the decrease in loss that a Newton step gives."""
    return gradient * gradient / (abs(hessian) + l2_penalty)


@compile_inline
def _score_split(
    left: tuple[float, float, float], total: tuple[float, float, float], min_leaf_size: int, l2_penalty: float
) -> float:
    if min(left[2], total[2] - left[2]) < min_leaf_size:
        return 0.0
    return _score_leaf(left[0], left[1], l2_penalty) + _score_leaf(total[0] - left[0], total[1] - left[1], l2_penalty)


@Kernel
def _find_split_kernel(
    histogram: np.ndarray, positions: np.ndarray, fractions: np.ndarray, min_leaf_size: int, l2_penalty: float
) -> tuple[float, int, int, int]:
    """With `fractions`, a feature is split only where that fraction of its values is on the left."""
    total = (0.0, 0.0, 0.0)
    for bin_index in range(BIN_COUNT):
        total = _add_sums(total, _read_bin(histogram, 0, bin_index))
    best_split = (0.0, 0, 0, 0)
    if total[2] < 2 * min_leaf_size:
        return best_split
    parent_score = _score_leaf(total[0], total[1], l2_penalty)

    for position in positions:
        missing = _read_bin(histogram, position, MISSING_BIN)
        min_left_count = fractions[position] * (total[2] - missing[2]) if len(fractions) else 0.0
        left = (0.0, 0.0, 0.0)
        for bin_index in range(MISSING_BIN):
            sums = _read_bin(histogram, position, bin_index)
            left = _add_sums(left, sums)
            if not sums[2] or left[2] < min_left_count:
                continue
            gain = _score_split(left, total, min_leaf_size, l2_penalty) - parent_score
            if gain > best_split[0]:
                # If training had no missing value here, later ones go to the larger child.
                best_split = (gain, position, bin_index, 1 if missing[2] or 2 * left[2] < total[2] else 0)
            if missing[2]:
                gain = _score_split(_add_sums(left, missing), total, min_leaf_size, l2_penalty) - parent_score
                if gain > best_split[0]:
                    best_split = (gain, position, bin_index, 0)
            if len(fractions):
                break
    return best_split


@Kernel
def _compute_step_kernel(
    gradients: np.ndarray, hessians: np.ndarray, rows: np.ndarray, l2_penalty: float, step: np.ndarray
) -> None:
    for output in range(len(step)):
        gradient = 0.0
        hessian = l2_penalty
        for row in rows:
            gradient += gradients[row, output]
            hessian += hessians[row, output]
        step[output] = min(max(-gradient / hessian, -_MAX_NEWTON_STEP), _MAX_NEWTON_STEP)
