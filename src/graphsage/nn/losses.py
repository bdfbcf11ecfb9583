"""Losses over the scores of node pairs."""

from collections.abc import Callable

from torch import Tensor
from torch.nn import functional

# Called as `loss(positive, negative, lighter)`, with the shapes that `two_margin_loss` documents.
PairLoss = Callable[[Tensor, Tensor, Tensor], Tensor]

# The score of a pair that does not exist: far below any real score, but finite, so that any loss has finite gradients.
NO_SCORE = -1e4


def contrastive_loss(positive: Tensor, negative: Tensor, lighter: Tensor | None = None) -> Tensor:
    """Compute the cross-entropy of each edge against its negatives: `log(1 + sum(exp(negative - positive)))`.

    Args:
        positive: `[edges]`, the score of each edge.
        negative: `[edges, negatives]`, the scores of its source with nodes that the source is not linked to.
        lighter: Unused. It is part of the signature that all pair losses share.

    Returns:
        The mean over the edges, a scalar.
    """
    return functional.softplus(negative.logsumexp(1) - positive).mean()


def two_margin_loss(
    positive: Tensor,
    negative: Tensor,
    lighter: Tensor,
    margins: tuple[float, float] = (4.0, 1.0),
    weights: tuple[float, float] = (1.0, 0.5),
) -> Tensor:
    """Compute `a_n max(0, negative - positive + m_n) + a_l max(0, lighter - positive + m_l)`.

    Where a negative or a lower-weight neighbor does not exist, its score is far below any real one.

    Args:
        positive: `[edges]`, the score of each edge.
        negative: `[edges, negatives]`, the scores of its source with nodes that the source is not linked to.
        lighter: `[edges]`, the score of its source with a neighbor whose edge has a lower weight.
        margins: `(m_n, m_l)`.
        weights: `(a_n, a_l)`.

    Returns:
        A scalar, in which each of the two terms is averaged over its pairs.
    """
    negative_margin, lighter_margin = margins
    negative_weight, lighter_weight = weights
    negative_loss = negative_weight * (negative - positive[:, None] + negative_margin).relu().mean()
    lighter_loss = lighter_weight * (lighter - positive + lighter_margin).relu().mean()
    return negative_loss + lighter_loss
