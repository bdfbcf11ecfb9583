"""Temperature scaling."""

import pytest
import torch
from torch.nn import functional

from graphsage.evaluation.calibration import fit_temperature


def compute_smoothed_loss(logits, y_true, label_smoothing):
    return functional.cross_entropy(logits, y_true, label_smoothing=label_smoothing)


def test_the_temperature_undoes_overconfidence():
    logits = torch.randn(4000, 4)
    y_true = torch.multinomial(logits.softmax(1), 1)[:, 0]
    assert fit_temperature(3 * logits, y_true, compute_smoothed_loss) == pytest.approx(3, rel=0.15)
