"""Classification and regression metrics, against scikit-learn's."""

import numpy as np
import pytest
import torch
from sklearn.metrics import f1_score, log_loss, r2_score, roc_auc_score

from graphsage.evaluation.metrics import (
    compute_multiclass_metrics,
    compute_multilabel_metrics,
    compute_regression_metrics,
)


@pytest.fixture
def rng():
    return np.random.default_rng(0)


@pytest.fixture
def probabilities():
    return torch.randn(200, 4).double().softmax(1).numpy()


def test_multiclass_log_loss_and_roc_auc(rng, probabilities):
    y_true = rng.integers(4, size=200)
    metrics = compute_multiclass_metrics(y_true, np.log(probabilities))
    assert metrics["log_loss"] == pytest.approx(log_loss(y_true, probabilities))
    assert metrics["roc_auc"] == pytest.approx(roc_auc_score(y_true, probabilities, multi_class="ovr"))


@pytest.mark.parametrize(("name", "average"), [("f1", "macro"), ("weighted_f1", "weighted")])
def test_multiclass_f1_with_an_unknown_class(rng, probabilities, name, average):
    y_true = rng.integers(-1, 3, size=200)
    expected = f1_score(y_true, probabilities.argmax(1), average=average)
    assert compute_multiclass_metrics(y_true, np.log(probabilities))[name] == pytest.approx(expected)


def test_binary_roc_auc_with_tied_scores(rng, probabilities):
    y_true = rng.integers(2, size=200)
    scores = probabilities[:, 0].round(1).clip(0.1, 0.9)
    metrics = compute_multiclass_metrics(y_true, np.log(np.column_stack([1 - scores, scores])))
    assert metrics["roc_auc"] == pytest.approx(roc_auc_score(y_true, scores))


@pytest.mark.parametrize(("name", "average"), [("f1", "macro"), ("weighted_f1", "weighted"), ("micro_f1", "micro")])
def test_multilabel_f1(rng, name, average):
    y_true = rng.random((200, 4)) < 0.3
    logits = rng.normal(size=(200, 4))
    metrics = compute_multilabel_metrics(y_true, logits, np.zeros(200))
    assert metrics[name] == pytest.approx(f1_score(y_true, logits > 0, average=average))


def test_predicting_no_tags_scores_zero():
    assert compute_multilabel_metrics(np.eye(4, 3, dtype=bool), -np.ones((4, 3)), np.zeros(4))["micro_f1"] == 0


def test_regression_r2(rng):
    y_true, y_pred = rng.random((2, 200))
    assert compute_regression_metrics(y_true, y_pred)["r2"] == pytest.approx(r2_score(y_true, y_pred))
