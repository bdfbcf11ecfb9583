"""Baselines that see only an example's own features: gradient boosting and a linear model."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from graphsage.boosting.binning import bin_features
from graphsage.boosting.booster import BoostingParams, TrainingSet, ValidationSet, fit_forest
from graphsage.diagnostics.examples import LabeledExamples
from graphsage.diagnostics.names import BOOSTING_NAME, LINEAR_NAME
from graphsage.features.columns import to_dense_array
from graphsage.features.encoders.base import EncodedValues
from graphsage.graph.utils import subsample_indices
from graphsage.targets.base import Target
from graphsage.targets.multiclass import MulticlassTarget
from graphsage.targets.multilabel import get_multi_hot
from graphsage.targets.regression import RegressionTarget

# These limits keep the baselines a small part of the training time.
_MAX_OUTPUTS = 50
_ROW_RANGE = (5000, 50_000)
_MAX_TRAINING_VALUES = 1_000_000
_MAX_VALIDATION_ROWS = 5000
_MAX_BOOSTING_FEATURES = 200
_MAX_LINEAR_FEATURES = 1000
_MAX_TREES = 200
_LEARNING_RATE = 0.15
_LINEAR_ITERATIONS = 20


class Baseline(NamedTuple):
    """A calibrated target, and a function from `LabeledExamples.gather_features` to outputs."""

    target: Target
    predict: Callable[[EncodedValues], Tensor]


def fit_baselines(target: Target, train: LabeledExamples, validation: LabeledExamples) -> dict[str, Baseline]:
    """Fit the baselines to a sample of `train`. A target with too many outputs for a quick fit gets none.

    Args:
        target: The format of the labels.
        train: The training examples.
        validation: The examples for early stopping and calibration, of which there must be some.

    Returns:
        The baselines by the name to show to the user.
    """
    if target.num_outputs > _MAX_OUTPUTS:
        return {}
    validation_rows = subsample_indices(len(validation.y_true), _MAX_VALIDATION_ROWS)
    x_validation = validation.gather_features(validation_rows)
    y_validation = validation.y_true[validation_rows]
    max_rows = int(np.clip(_MAX_TRAINING_VALUES // x_validation.shape[1], *_ROW_RANGE))
    rows = subsample_indices(len(train.y_true), max_rows)
    x_train = train.gather_features(rows)
    y_train = train.y_true[rows]

    labels = to_label_array(target, y_train)
    is_multiclass = isinstance(target, MulticlassTarget)
    label_matrix = np.eye(target.num_outputs)[labels] if is_multiclass else labels.reshape(len(labels), -1)
    boosting_features = select_correlated_features(x_train, label_matrix, _MAX_BOOSTING_FEATURES)
    linear_features = select_correlated_features(x_train, label_matrix, _MAX_LINEAR_FEATURES)

    forest = fit_forest(
        target,
        TrainingSet(bin_features(_take_features(x_train, boosting_features)), y_train),
        ValidationSet(
            _take_features(x_validation, boosting_features),
            lambda outputs: target.compute_validation_error(outputs, y_validation),
        ),
        BoostingParams(features=np.arange(len(boosting_features)), max_trees=_MAX_TREES, learning_rate=_LEARNING_RATE),
    )
    linear = _fit_linear_model(target, torch.from_numpy(_take_features(x_train, linear_features)), y_train)
    functions: dict[str, Callable[[EncodedValues], Tensor]] = {
        BOOSTING_NAME: lambda x: torch.from_numpy(forest.predict(_take_features(x, boosting_features))),
        LINEAR_NAME: lambda x: linear(torch.from_numpy(_take_features(x, linear_features))),
    }
    return {
        name: Baseline(target.calibrate(predict(x_validation), y_validation), predict)
        for name, predict in functions.items()
    }


def _take_features(x: EncodedValues, features: np.ndarray) -> np.ndarray:
    return np.ascontiguousarray(to_dense_array(x[:, features]), np.float32)


def _fit_linear_model(target: Target, x: Tensor, y_true: Tensor) -> Callable[[Tensor], Tensor]:
    """Minimize the target's loss with the L2 penalty of a unit Gaussian prior, on features of unit scale."""
    scale = float(x.square().mean().sqrt()) or 1.0
    weight = torch.zeros(target.num_outputs, x.shape[1], requires_grad=True)
    bias = torch.zeros(target.num_outputs, requires_grad=True)
    optimizer = torch.optim.LBFGS([weight, bias], max_iter=_LINEAR_ITERATIONS, line_search_fn="strong_wolfe")

    def compute_loss() -> Tensor:
        optimizer.zero_grad()
        outputs = nn.functional.linear(x, weight / scale, bias)
        loss = target.compute_loss(outputs, y_true) + weight.square().sum() / (2 * len(x))
        loss.backward()
        return loss

    optimizer.step(compute_loss)
    return lambda features: nn.functional.linear(features, weight / scale, bias).detach().nan_to_num()


def to_label_array(target: Target, y_true: Tensor) -> np.ndarray:
    """Return class indices, scaled numbers, or multi-hot rows."""
    if isinstance(target, MulticlassTarget):
        return y_true.numpy()
    if isinstance(target, RegressionTarget):
        return y_true[:, 0].numpy()
    return get_multi_hot(y_true).numpy()


def select_correlated_features(x: EncodedValues, label_matrix: np.ndarray, max_count: int) -> np.ndarray:
    """Return the sorted indices of the columns of `x` that correlate most with any column of `label_matrix`."""
    if x.shape[1] <= max_count:
        return np.arange(x.shape[1])
    standardized_labels = (label_matrix - label_matrix.mean(0)) / (label_matrix.std(0) + 1e-9)
    feature_stds = np.sqrt(((x * x).mean(0) - x.mean(0) ** 2).clip(min=1e-12))
    relevance = np.abs(x.T @ standardized_labels.astype(x.dtype)).max(1) / feature_stds
    return np.sort(np.argsort(-relevance, kind="stable")[:max_count])
