"""Global pooling, cross-entropy and input dropout."""

import pytest
import torch
from torch.nn import functional

import graphsage as gs
from graphsage.nn import chunking
from graphsage.nn.activation import apply_dropout


@pytest.mark.parametrize(
    ("pool_class", "reduce_rows"),
    [(gs.nn.GlobalMeanPool, torch.mean), (gs.nn.GlobalSumPool, torch.sum), (gs.nn.GlobalMaxPool, torch.amax)],
)
def test_global_pool_reduces_each_graph(pool_class, reduce_rows):
    x = torch.randn(5, 2, 3)
    batch = torch.tensor([2, 0, 2, 0, 0])
    expected = torch.stack([reduce_rows(x[batch == 0], 0), torch.zeros(2, 3), reduce_rows(x[batch == 2], 0)])
    torch.testing.assert_close(pool_class()(x, batch), expected)
    torch.testing.assert_close(pool_class()(x), reduce_rows(x, 0)[None])


def test_selected_rows_have_the_gradient_of_indexing(monkeypatch):
    monkeypatch.setattr(chunking, "MAX_UNPOOLED_BYTES", 0)
    logits = (9 * torch.randn(50, 7)).requires_grad_()
    rows = torch.randint(50, (40,))
    y_true = torch.randint(-1, 7, (40,))
    expected = functional.cross_entropy(logits[rows], y_true, ignore_index=-1, reduction="sum") / 40
    actual = functional.cross_entropy(chunking.select_rows(logits, rows), y_true, ignore_index=-1, reduction="sum") / 40
    torch.testing.assert_close(actual, expected)
    torch.testing.assert_close(torch.autograd.grad(3 * actual, logits), torch.autograd.grad(3 * expected, logits))


def test_input_dropout_preserves_signs_and_the_mean():
    x = torch.randn(301, 77)
    dropped = apply_dropout(x, 0.75)
    is_kept = dropped != 0
    torch.testing.assert_close(dropped[is_kept], 4 * x[is_kept])
    assert is_kept.float().mean() == pytest.approx(0.25, abs=0.015)
