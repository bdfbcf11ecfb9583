"""The test for columns that give the label away."""

import warnings
from collections.abc import Sequence

import numpy as np

from graphsage.diagnostics.baselines import select_correlated_features, to_label_array
from graphsage.diagnostics.examples import LabeledExamples
from graphsage.features.columns import ColumnSpan, to_dense_array
from graphsage.features.encoders.base import EncodedValues
from graphsage.graph.utils import subsample_indices
from graphsage.targets.base import Target
from graphsage.targets.multiclass import MulticlassTarget

_MAX_LEAKAGE_ROWS = 2000
_MAX_LEAKAGE_COLUMNS = 100
_MAX_LEAKAGE_COLUMN_WIDTH = 1000
_MAX_CORRELATED_CLASSES = 50

_LEAKAGE_ERROR_REDUCTION = 0.98  # A column leaks if it alone removes this fraction of a constant predictor's error.
# With less evidence, a column could reach that by chance.
_MIN_LEAKAGE_EXAMPLES = 20
_MIN_CONSTANT_MISCLASSIFICATIONS = 5


def find_leaking_columns(
    target: Target, train: LabeledExamples, evaluation: LabeledExamples, column_spans: Sequence[ColumnSpan]
) -> list[str]:
    """Find the columns from which alone a decision tree predicts nearly every held-out label.

    Args:
        target: The format of the labels.
        train: The examples to fit each tree to.
        evaluation: The examples to score each tree on.
        column_spans: The columns to test, as ranges of `LabeledExamples.gather_features`.

    Returns:
        The names of the columns.
    """
    from sklearn.tree import DecisionTreeClassifier, DecisionTreeRegressor

    x_train, y_train = _sample_for_leakage_test(target, train)
    x_eval, y_eval = _sample_for_leakage_test(target, evaluation)
    is_multiclass = isinstance(target, MulticlassTarget)

    def compute_total_error(y_pred: np.ndarray | np.generic) -> float:
        return float((y_pred != y_eval).sum() if is_multiclass else np.square(y_pred - y_eval).sum())

    constant_error = compute_total_error(np.bincount(y_train).argmax() if is_multiclass else y_train.mean(0))
    if len(y_eval) < _MIN_LEAKAGE_EXAMPLES or not constant_error:
        return []
    if is_multiclass and constant_error < _MIN_CONSTANT_MISCLASSIFICATIONS:
        return []

    tree_class = DecisionTreeClassifier if is_multiclass else DecisionTreeRegressor
    leaking_names = []
    for span in _select_tested_columns(column_spans, x_train, y_train, is_multiclass=is_multiclass):
        tree = tree_class(max_leaf_nodes=max(32, 2 * target.num_outputs), random_state=0)
        with warnings.catch_warnings(action="ignore"):  # It warns that many small classes may be a regression target.
            tree.fit(to_dense_array(x_train[:, span.features]), y_train)
            y_pred = tree.predict(to_dense_array(x_eval[:, span.features])).reshape(y_eval.shape)
        if compute_total_error(y_pred) <= (1 - _LEAKAGE_ERROR_REDUCTION) * constant_error:
            leaking_names.append(span.name)
    return leaking_names


def _sample_for_leakage_test(target: Target, examples: LabeledExamples) -> tuple[EncodedValues, np.ndarray]:
    """Return features and labels. Sparse features are in CSC format, in which slicing columns is fast."""
    indices = subsample_indices(len(examples.y_true), _MAX_LEAKAGE_ROWS)
    x = examples.gather_features(indices)
    if not isinstance(x, np.ndarray):
        x = x.tocsc()
    return x, to_label_array(target, examples.y_true[indices])


def _select_tested_columns(
    column_spans: Sequence[ColumnSpan], x: EncodedValues, y: np.ndarray, *, is_multiclass: bool
) -> list[ColumnSpan]:
    spans = [span for span in column_spans if span.features.stop - span.features.start <= _MAX_LEAKAGE_COLUMN_WIDTH]
    if len(spans) <= _MAX_LEAKAGE_COLUMNS:
        return spans
    label_matrix = y[:, None] == np.unique(y)[:_MAX_CORRELATED_CLASSES] if is_multiclass else y.reshape(len(y), -1)
    correlated = select_correlated_features(x, label_matrix.astype(float), 2 * _MAX_LEAKAGE_COLUMNS)
    return [span for span in spans if span.features.start in correlated][:_MAX_LEAKAGE_COLUMNS]
