"""Losses on the scores of pairs."""

import pytest
import torch

import graphsage as gs
from graphsage.nn.losses import NO_SCORE


def test_two_margin_loss_sums_both_hinges():
    positive_scores = torch.tensor([1.0, 5.0])
    negative_scores = torch.tensor([[0.0], [0.0]])
    weak_scores = torch.tensor([0.8, NO_SCORE])
    loss = gs.nn.two_margin_loss(positive_scores, negative_scores, weak_scores, margins=(2.0, 0.5), weights=(1.0, 3.0))
    assert float(loss) == pytest.approx((1.0 + 3 * 0.3) / 2)
