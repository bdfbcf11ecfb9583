"""The loss of one batch of positive pairs, against negatives that the whole batch shares."""

from typing import Any, NamedTuple

import torch
from torch import Tensor

from graphsage.graph import TensorGraph
from graphsage.graph.transfer import to_device
from graphsage.kernels import CSR
from graphsage.nn.linear import apply_linear
from graphsage.nn.losses import NO_SCORE, PairLoss, contrastive_loss
from graphsage.runtime.context import get_process_group
from graphsage.tasks.backbone import TrainingStep
from graphsage.tasks.link.edges import EdgeList
from graphsage.tasks.link.positives import list_excluded_pairs
from graphsage.tasks.link.weight_ranks import WeakPositives

_NUM_HARD_NEGATIVES = 8
_MIN_EXPONENT = -80  # Keeps `exp` out of the denormal range, where it is slow.


class ContrastiveBatch(NamedTuple):
    """This process's shard of a batch.

    Attributes:
        embedding_rows: The rows, among the step's embeddings, of four concatenated groups of nodes: the distinct
            sources, the targets, the distinct negatives, and the targets of the weak positives.
        group_sizes: The sizes of those groups.
        source_indices: For each pair, the index of its source among the distinct sources.
        false_negatives: The result of `find_false_negatives`.
        has_weak_positive: A mask of the pairs that have a weak positive. None if weights are not ranked.
        loss_weight: Scales the shard's loss, so that the mean over processes is the loss of the whole batch.
    """

    embedding_rows: Tensor
    group_sizes: list[int]
    source_indices: Tensor
    false_negatives: tuple[Tensor, Tensor]
    has_weak_positive: Tensor | None
    loss_weight: float


def find_false_negatives(sources: Tensor, negatives: Tensor, positive_edges: CSR | None) -> tuple[Tensor, Tensor]:
    """Return the (row, column) indices of self-pairs and `positive_edges` in the [sources, negatives] score matrix.

    `negatives` must be sorted.
    """
    rows, excluded_nodes = list_excluded_pairs(sources, positive_edges)
    columns = torch.searchsorted(negatives, excluded_nodes).clamp_(max=len(negatives) - 1)
    is_found = negatives[columns] == excluded_nodes
    return rows[is_found], columns[is_found]


def build_contrastive_step(
    graph: TensorGraph,
    pairs: EdgeList,
    negatives: Tensor,
    positive_edges: CSR | None,
    weak_positives: WeakPositives | None = None,
) -> TrainingStep[ContrastiveBatch]:
    """Return the nodes to embed for this process's shard of `pairs`, all as of the time of the batch's first pair.

    Args:
        graph: The graph on which the nodes are embedded.
        pairs: The positive pairs of the whole batch.
        negatives: The negative nodes, shared by all pairs.
        positive_edges: Pairs to mask among the negatives. None masks only self-pairs.
        weak_positives: One for each of `pairs`, if weights are ranked.
    """
    batch_time = None if pairs.times is None else pairs.times[:1]
    shard = get_process_group().shard_batch(len(pairs))
    pairs = pairs[shard.rows]
    if weak_positives is None:
        weak_targets = pairs.targets[:0]
        has_weak_positive = None
    else:
        weak_targets = weak_positives.edges.targets[shard.rows]
        has_weak_positive = weak_positives.is_valid[shard.rows]

    sources, source_indices = pairs.sources.unique(return_inverse=True)
    negatives = negatives.unique()
    groups = [sources, pairs.targets, negatives, weak_targets]
    nodes, embedding_rows = torch.cat(groups).unique(return_inverse=True)
    batch = ContrastiveBatch(
        embedding_rows=embedding_rows,
        group_sizes=[len(group) for group in groups],
        source_indices=source_indices,
        false_negatives=find_false_negatives(sources, negatives, positive_edges),
        has_weak_positive=has_weak_positive,
        loss_weight=shard.loss_weight,
    )
    cutoffs = None if batch_time is None else batch_time.expand(len(nodes))
    return TrainingStep(graph, nodes, cutoffs, batch)


def compute_batch_loss(embeddings: Tensor, batch: ContrastiveBatch, loss: PairLoss, *, temperature: float) -> Tensor:
    """Return `loss` on the scores of a step's positives, negatives and weak positives, times the shard's weight."""
    device = embeddings.device
    source_indices = to_device(batch.source_indices, device)
    grouped_embeddings = embeddings.index_select(0, to_device(batch.embedding_rows, device))
    sources, targets, negatives, weak_targets = grouped_embeddings.split(batch.group_sizes)
    sources = sources / temperature

    scores = apply_linear([(sources, negatives)], None, torch.float32)
    scores.data[to_device(batch.false_negatives, device)] = NO_SCORE
    if loss is contrastive_loss:  # It depends on the negatives only through their logsumexp.
        negative_scores = _InplaceLogSumExp.apply(scores)[source_indices]
    else:
        negative_scores = _sample_hard_negatives(scores)[source_indices]

    pair_sources = sources.index_select(0, source_indices)
    weak_scores = pair_sources.new_full((len(source_indices),), NO_SCORE)
    if batch.has_weak_positive is not None:
        has_weak_positive = to_device(batch.has_weak_positive, device)
        weak_scores = (pair_sources * weak_targets).sum(1).where(has_weak_positive, weak_scores)
    positive_scores = (pair_sources * targets).sum(1)
    return batch.loss_weight * loss(positive_scores, negative_scores, weak_scores)


def _sample_hard_negatives(scores: Tensor) -> Tensor:
    """Draw a few scores from each row by their softmax. Most negatives are far past any margin and have no gradient."""
    cumulative = scores.detach().softmax(1).cumsum_(1)
    points = torch.rand(len(scores), _NUM_HARD_NEGATIVES, device=cumulative.device) * cumulative[:, -1:]
    columns = torch.searchsorted(cumulative, points, right=True)
    return scores.gather(1, columns.clamp_(max=scores.shape[1] - 1))


class _InplaceLogSumExp(torch.autograd.Function):
    """Row-wise `logsumexp` that overwrites its input. It makes three passes over it, where PyTorch's makes nine."""

    @staticmethod
    def forward(ctx: Any, scores: Tensor) -> Tensor:
        maxima = scores.amax(1, keepdim=True)
        ctx.exponentials = scores.detach().data.sub_(maxima).clamp_(min=_MIN_EXPONENT).exp_()
        ctx.sums = ctx.exponentials.sum(1, keepdim=True)
        return ctx.sums.log() + maxima

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> Tensor:
        return ctx.exponentials.mul_(grad / ctx.sums)
