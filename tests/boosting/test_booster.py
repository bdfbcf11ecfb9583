"""The boosted trees, against scikit-learn's and against a plain traversal."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from sklearn.ensemble import HistGradientBoostingRegressor

from graphsage.boosting.binning import MISSING_BIN, bin_features
from graphsage.boosting.booster import BoostingParams, TrainingSet, ValidationSet, fit_forest
from graphsage.boosting.forest import Forest
from graphsage.boosting.grower import Derivatives, SplitRules, grow_tree
from graphsage.io.reader import read_table
from graphsage.targets.multiclass import MulticlassTarget
from graphsage.targets.regression import RegressionTarget


def make_features(row_count=1500):
    rng = np.random.default_rng(0)
    x = rng.normal(size=(row_count, 6)).astype(np.float32)
    x[rng.random(row_count) < 0.2, 1] = np.nan
    x[:, 4] = np.nan
    x[:, 5] = 3
    return x, np.sin(2 * x[:, 0]) + np.where(np.isnan(x[:, 1]), -2, x[:, 1] > 0) + x[:, 2] * (x[:, 3] > 0)


def fit_to_labels(target_class, x, labels, *, metric=None, weights=None, **params):
    """Fit to the first 1,000 rows, and stop early on the next 250."""
    column = read_table({"row": np.arange(len(labels)), "label": labels}, "labels").get_column("label")
    target = target_class.fit(column).select_metric(metric)
    y_true = target.encode_labels(column).y_true
    train = TrainingSet(bin_features(x[:1000]), y_true[:1000], weights)
    validation = ValidationSet(
        x[1000:1250], lambda outputs: target.compute_validation_error(outputs, y_true[1000:1250])
    )
    forest = fit_forest(target, train, validation, BoostingParams(features=np.arange(6), learning_rate=0.15, **params))
    predictions = target.build_prediction_columns(torch.from_numpy(forest.predict(x[1250:])))["prediction"]
    return forest, np.asarray(predictions)


def predict_by_traversal(forest, row):
    total = np.zeros(forest.num_outputs, np.float32)
    for tree in range(len(forest)):
        node = 0
        while node >= 0:
            value = row[forest.features[tree, node]]
            side = forest.missing_sides[tree, node] if np.isnan(value) else int(value > forest.thresholds[tree, node])
            node = forest.children[tree, node, side]
        total += forest.leaf_values[tree, ~node]
    return total


@pytest.mark.parametrize("has_random_thresholds", [False, True])
def test_regression_is_as_accurate_as_scikit_learn(has_random_thresholds):
    x, labels = make_features()
    forest, predictions = fit_to_labels(RegressionTarget, x, labels, has_random_thresholds=has_random_thresholds)
    expected = HistGradientBoostingRegressor(random_state=0).fit(x[:1000, :4], labels[:1000]).predict(x[1250:, :4])
    assert np.square(predictions - labels[1250:]).mean() < 1.3 * np.square(expected - labels[1250:]).mean()
    np.testing.assert_array_equal(forest.predict(x[:5]), [predict_by_traversal(forest, row) for row in x[:5]])


def test_one_forest_learns_many_classes():
    x, values = make_features()
    labels = np.digitize(values, np.quantile(values, [0.2, 0.4, 0.6, 0.8]))
    _, predictions = fit_to_labels(MulticlassTarget, x, labels, max_trees=200)
    assert (predictions == labels[1250:]).mean() > 0.75


@pytest.mark.parametrize(("metric", "expected_factor"), [(None, 2.5), ("mae", 1)])
def test_a_skewed_label_gets_its_mean_or_its_median(metric, expected_factor):
    x, _ = make_features()
    medians = np.where(x[:, 0] > 0, 1000, 10)
    labels = medians * np.resize([1, 1, 1, 7], len(x))
    _, predictions = fit_to_labels(RegressionTarget, x, labels, metric=metric)
    is_large = medians[1250:] == 1000
    assert predictions[is_large].mean() == pytest.approx(1000 * expected_factor, rel=0.25)


def test_the_first_split_is_the_best_of_all_bins_and_missing_sides():
    values, labels = make_features(300)
    x = bin_features(values)
    gradients = -labels.astype(np.float32)[:, None]
    tree, _ = grow_tree(
        x,
        Derivatives(gradients, np.ones_like(gradients)),
        rows=np.arange(300),
        features=np.arange(6),
        split_output=0,
        rules=SplitRules(min_leaf_size=5, l2_penalty=1.0),
        generator=np.random.default_rng(0),
    )

    def score_split(feature, threshold, missing_side):
        is_right = np.where(np.isnan(values[:, feature]), missing_side, values[:, feature] > threshold).astype(bool)
        return sum(labels[mask].sum() ** 2 / (mask.sum() + 1) for mask in (is_right, ~is_right))

    best_score = max(
        score_split(feature, x.upper_bounds[feature, bin_index], side)
        for feature in range(6)
        for bin_index in range(MISSING_BIN)
        for side in (0, 1)
    )
    assert score_split(tree.features[0, 0], tree.thresholds[0, 0], tree.missing_sides[0, 0]) == pytest.approx(
        best_score
    )


@pytest.mark.parametrize(
    ("name", "value"), [("features", 6), ("features", -1), ("children", 0), ("children", -17), ("missing_sides", 2)]
)
def test_arrays_that_would_read_out_of_bounds_or_loop_are_rejected(name, value):
    forest = Forest.from_constant(np.zeros(2))
    forest.validate_arrays(feature_count=6, num_outputs=2)
    corrupt = replace(forest, **{name: np.full_like(getattr(forest, name), value)})
    with pytest.raises(ValueError, match="invalid split"):
        corrupt.validate_arrays(feature_count=6, num_outputs=2)
