"""Fitting the `PairScorer`. It is fitted on validation edges, because the embeddings overfit the training edges."""

import math

import torch
from torch import Tensor
from torch.nn import functional

from graphsage.data.split import Split
from graphsage.nn.losses import NO_SCORE
from graphsage.tasks.link.cold_start import choose_cold_start_weight, simulate_cold_start
from graphsage.tasks.link.data_module import SplitContexts
from graphsage.tasks.link.models import LinkEncoder
from graphsage.tasks.link.positives import StaticPositives
from graphsage.tasks.link.ranker import Ranker, iter_rankers
from graphsage.tasks.link.scorer import PairScorer
from graphsage.tasks.link.scorer_examples import (
    ScorerExamples,
    collect_examples,
    collect_reverse_examples,
    concat_examples,
)

_MIN_PAIRS = 40  # With fewer positives or random negatives, the scorer keeps its fixed rule.
_MAX_EVENTS = 4096
_NEGATIVE_STRIDE = 61  # Standardization reads about one negative of each list.
_MIN_FEATURE_STD = 0.05

_LEARNING_RATE = 0.015
_WARMUP_FRACTION = 0.1
_MIN_STEPS = 80
_MAX_STEPS = 400
_POSITIVES_PER_ADDED_STEP = 12
_MAX_BATCH_SIZE = 128
_MIN_BATCHES_PER_EPOCH = 4
_NEGATIVES_PER_POSITIVE = 8  # In the pair loss. More than one puts its weight on the likelier random pairs.
# A bipartite relation is mostly asked for lists, and any other for the scores of pairs.
_BIPARTITE_PAIR_LOSS_WEIGHT = 0.5
_PAIR_LOSS_WEIGHT = 3.0
_ORDER_LOSS_WEIGHT = 1.5
_PRIOR_PRECISION = 20.0  # The L2 penalty on the weights, against the loss summed over all positives.


@torch.no_grad()
def fit_scorer(network: LinkEncoder, contexts: SplitContexts, *, ranks_by_weight: bool) -> None:
    """Fit `network.scorer`, if it has one, to rank the validation edges first among the candidates that it retrieves.

    Args:
        network: The network, with trained embeddings.
        contexts: The examples and the validation graph.
        ranks_by_weight: Whether an edge must also score above its source's edges of lower weight.
    """
    scorer = network.scorer
    data = contexts.data
    edges = data.edge_split.get_edges(Split.VAL)
    if scorer is None or len(edges) < _MIN_PAIRS:
        return
    if edges.is_temporal:
        edges = edges.subsample(_MAX_EVENTS)
    known = data.get_positives_through(Split.TRAIN)
    positives = data.get_positives_through(Split.VAL)
    chunks = [
        collect_examples(ranker, edge_slice, known, positives, ranks_by_weight=ranks_by_weight)
        for ranker, edge_slice in iter_rankers(network, contexts.get_context(Split.VAL), edges)
    ]
    if scorer.graph_filter is not None:
        assert isinstance(known, StaticPositives)
        assert isinstance(positives, StaticPositives)
        context, cold_edges = simulate_cold_start(contexts)
        ranker = Ranker(context, network.embed(context.graph), scorer)
        chunks.append(collect_examples(ranker, cold_edges, known, positives, ranks_by_weight=ranks_by_weight))
        chunks.append(collect_reverse_examples(ranker, edges, positives))
        scorer.cold_start_weight.fill_(choose_cold_start_weight(ranker, cold_edges, known.excluded_edges))
    examples = concat_examples(chunks)
    if len(examples.random_negatives) >= _MIN_PAIRS:
        pair_loss_weight = _BIPARTITE_PAIR_LOSS_WEIGHT if data.candidates.is_bipartite else _PAIR_LOSS_WEIGHT
        _train_scorer(scorer, examples, pair_loss_weight)


@torch.enable_grad()
def _train_scorer(scorer: PairScorer, examples: ScorerExamples, pair_loss_weight: float) -> None:
    """Minimize `_compute_loss`. The scorer is small, so every process fits it on its own CPU."""
    scorer.reset_parameters()
    list_negatives = examples.list_negatives[examples.is_list_negative][::_NEGATIVE_STRIDE]
    features = torch.cat([examples.positives, list_negatives, examples.random_negatives[: len(examples.positives)]])
    scorer.feature_mean = features.mean(0)
    scorer.feature_std = features.std(0).clamp(min=_MIN_FEATURE_STD)

    num_positives = len(examples.positives)
    num_steps = min(_MIN_STEPS + num_positives // _POSITIVES_PER_ADDED_STEP, _MAX_STEPS)
    batch_size = min(num_positives // _MIN_BATCHES_PER_EPOCH + 1, _MAX_BATCH_SIZE)
    weights = [scorer.hidden1.weight, scorer.hidden2.weight, scorer.output.weight]
    biases = [scorer.hidden1.bias, scorer.hidden2.bias, scorer.output.bias]
    weight_decay = _PRIOR_PRECISION / num_positives
    parameter_groups: list[dict[str, object]] = [{"params": weights, "weight_decay": weight_decay}, {"params": biases}]
    optimizer = torch.optim.Adam(parameter_groups, fused=True)
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimizer, _LEARNING_RATE, num_steps, pct_start=_WARMUP_FRACTION)
    for _ in range(num_steps):
        _compute_loss(scorer, examples, batch_size, pair_loss_weight).backward()
        optimizer.step()
        optimizer.zero_grad()
        schedule.step()


def _compute_loss(scorer: PairScorer, examples: ScorerExamples, batch_size: int, pair_loss_weight: float) -> Tensor:
    """Return the sum of three losses on a random batch.

    The list loss is a softmax of a positive against its query's other candidates, and decides the top of a list. The
    pair loss is logistic against random pairs, and calibrates the scores. The order loss ranks edges by weight.
    """
    listed = _sample_indices(examples.list_weights, batch_size)
    queries = examples.query_indices[listed]
    paired = _sample_indices(examples.pair_weights, batch_size)
    random = torch.randint(len(examples.random_negatives), (_NEGATIVES_PER_POSITIVE * batch_size,))
    ordered = examples.ordered_pairs[_sample_indices(examples.pair_weights[examples.ordered_pairs[:, 0]], batch_size)]
    groups = [
        examples.positives[listed],
        examples.list_negatives[queries].flatten(0, 1),
        examples.positives[paired],
        examples.random_negatives[random],
        examples.positives[ordered[:, 0]],
        examples.positives[ordered[:, 1]],
    ]
    logits = scorer(torch.cat(groups)).split([len(group) for group in groups])
    listed_logits, candidate_logits, paired_logits, random_logits, strong_logits, weak_logits = logits

    is_candidate = examples.is_list_negative[queries]
    candidate_logits = candidate_logits.view(is_candidate.shape).where(is_candidate, NO_SCORE)
    list_loss = functional.softplus(candidate_logits.logsumexp(1) - listed_logits).sum()
    log_ratio = math.log(_NEGATIVES_PER_POSITIVE)
    pair_loss = functional.softplus(torch.cat([log_ratio - paired_logits, random_logits - log_ratio])).sum()
    order_loss = functional.softplus(weak_logits - strong_logits).sum()
    return (list_loss + pair_loss_weight * pair_loss + _ORDER_LOSS_WEIGHT * order_loss) / batch_size


def _sample_indices(weights: Tensor, count: int) -> Tensor:
    """Draw `count` indices in proportion to `weights`, or none if no weight is positive."""
    if not weights.any():
        return torch.empty(0, dtype=torch.int64)
    return torch.multinomial(weights, count, replacement=True)
