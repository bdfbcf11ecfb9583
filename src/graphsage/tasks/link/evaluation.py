"""Metrics on held-out edges, for the model and for baselines that need no training."""

from collections import defaultdict
from collections.abc import Iterable
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional

from graphsage.data.split import SPLIT_NAMES, Split
from graphsage.evaluation.metrics import Metrics, compute_mid_ranks, compute_ranking_metrics, compute_top_k_metrics
from graphsage.graph.edge_set import has_edges
from graphsage.graph.utils import subsample_indices
from graphsage.kernels import CSR, select_rows
from graphsage.retrieval.flat_index import TopK
from graphsage.tasks.link.baselines import find_item_neighbors, find_popular_targets
from graphsage.tasks.link.context import LinkContext
from graphsage.tasks.link.data_module import LinkDataModule, SplitContexts
from graphsage.tasks.link.edges import EdgeList
from graphsage.tasks.link.models import LinkEncoder
from graphsage.tasks.link.objectives import find_connected_nodes
from graphsage.tasks.link.positives import Positives, StaticPositives
from graphsage.tasks.link.ranker import Ranker, iter_rankers

MODEL = "model"  # The key of the model's own results, beside the names of the baselines.
MAX_RANKED_EDGES = 5000
_NEGATIVES_PER_EDGE = 100
TOP_K = 20
_MAX_TOP_K_QUERIES = 2000


class QueryResults(NamedTuple):
    """The outcome of each query of one protocol, for `MODEL` and each baseline.

    Attributes:
        metrics: The means over all queries.
        values: Each query's reciprocal rank, or its recall.
        history_lengths: The number of visible edges of each query's source.
        coverage: For lists, the fraction of all targets that are in one.
    """

    metrics: dict[str, Metrics]
    values: dict[str, Tensor]
    history_lengths: Tensor
    coverage: dict[str, float]


class SplitEvaluation(NamedTuple):
    """The ranks of one split's edges among random negatives, and the results of its recommendation lists."""

    split: Split
    num_edges: int
    ranking: QueryResults
    lists: QueryResults | None


@torch.no_grad()
def evaluate_split(
    network: LinkEncoder, context: LinkContext, data: LinkDataModule, split: Split, *, with_top_k: bool
) -> SplitEvaluation:
    """Score the edges of `split` on the graph of `context`. On the last held-out split, score the baselines too.

    Args:
        network: The trained network.
        context: A graph in which those edges are not visible.
        data: The examples.
        split: The held-out split to score.
        with_top_k: Whether to add the recall and NDCG of recommendations from all candidates.
    """
    edges = data.edge_split.get_edges(split)
    with_baselines = split == data.holdout_splits[-1]
    with torch.random.fork_rng([]):  # Training and a later evaluation draw the same negatives.
        torch.default_generator.manual_seed(data.config.seed)
        all_positives = data.get_positives_through(Split.TEST)
        ranking = _evaluate_ranking(network, context, edges, all_positives, with_baselines=with_baselines)
    lists = None
    if with_top_k:
        previous_positives = data.get_positives_through(Split(split - 1))
        lists = _evaluate_top_k(network, context, edges, previous_positives, with_baselines=with_baselines)
    return SplitEvaluation(split, len(edges), ranking, lists)


def evaluate_holdout_splits(
    network: LinkEncoder, contexts: SplitContexts, *, with_top_k: bool
) -> list[SplitEvaluation]:
    """Run `evaluate_split` on those of validation and test that have edges."""
    return [
        evaluate_split(network, contexts.get_context(split), contexts.data, split, with_top_k=with_top_k)
        for split in contexts.data.holdout_splits
    ]


def collect_metrics(evaluations: Iterable[SplitEvaluation]) -> dict[str, Metrics]:
    """Return the model's metrics under the name of each split, and those of the baselines under their own names."""
    metrics: dict[str, Metrics] = {}
    for evaluation in evaluations:
        for results in filter(None, [evaluation.ranking, evaluation.lists]):
            for name, values in results.metrics.items():
                metrics.setdefault(SPLIT_NAMES[evaluation.split] if name == MODEL else name, {}).update(values)
    return {name: values for name, values in metrics.items() if values}


def sample_negatives(context: LinkContext, edges: EdgeList, positives: Positives) -> tuple[Tensor, Tensor]:
    """Return random targets [edges, negatives], and a mask of the true negatives. A small pool is taken in full.

    An earlier or later neighbor of an event's source is a true negative, unless their event has the very same time.
    """
    candidates = context.candidates
    if len(candidates.targets) <= _NEGATIVES_PER_EDGE:
        negatives = candidates.targets.expand(len(edges), -1)
    else:
        negatives = candidates.sample_targets(edges.times, len(edges), _NEGATIVES_PER_EDGE)
    is_negative = (negatives != edges.sources[:, None]) & (negatives != edges.targets[:, None])
    if isinstance(positives, StaticPositives):
        return negatives, is_negative & ~has_edges(positives.edge_set, edges.sources[:, None], negatives)

    assert edges.times is not None
    next_times = edges.times.nextafter(torch.tensor(torch.inf))
    simultaneous_neighbors = context.find_recent_neighbors(edges.sources, next_times, since=edges.times)
    is_negative &= candidates.mask_existing(negatives, edges.times[:, None])
    is_negative &= (negatives[:, :, None] != simultaneous_neighbors[:, None]).all(2)
    return negatives, is_negative


def score_against_negatives(
    network: LinkEncoder, context: LinkContext, edges: EdgeList, positives: Positives, *, with_baselines: bool
) -> dict[str, Tensor]:
    """Return scores [edges, 1 + negatives] for `MODEL` and each baseline, all against the same negatives.

    Column 0 is the edge's own score. False negatives score minus infinity.
    """
    score_chunks: dict[str, list[Tensor]] = defaultdict(list)
    for ranker, edge_slice in iter_rankers(network, context, edges):
        negatives, is_negative = sample_negatives(context, edge_slice, positives)
        targets = torch.column_stack([edge_slice.targets, negatives])
        mask = torch.column_stack([torch.ones(len(edge_slice), dtype=torch.bool), is_negative])
        sources = edge_slice.sources[:, None].expand_as(targets)
        cutoffs = None if edge_slice.times is None else edge_slice.times[:, None].expand_as(targets)
        score_chunks[MODEL].append(ranker.score_masked_pairs(sources, targets, mask, cutoffs))
        if with_baselines:
            pairs = EdgeList(sources.flatten(), targets.flatten(), None if cutoffs is None else cutoffs.flatten())
            for name, scores in _score_baselines(context, pairs).items():
                score_chunks[name].append(scores.view(targets.shape).where(mask, -torch.inf))
    return {name: torch.cat(chunks) for name, chunks in score_chunks.items()}


def _score_baselines(context: LinkContext, pairs: EdgeList) -> dict[str, Tensor]:
    scores = {
        "adamic_adar": context.pair_features.compute_adamic_adar(pairs.sources, pairs.targets, pairs.times),
        "popularity": context.count_incoming_edges(pairs.targets, pairs.times),
    }
    if pairs.times is not None:
        scores["recency"] = context.pair_features.compute_recency(pairs.sources, pairs.targets, pairs.times)
    return scores


def _evaluate_ranking(
    network: LinkEncoder, context: LinkContext, edges: EdgeList, positives: Positives, *, with_baselines: bool
) -> QueryResults:
    """Return metrics of each edge's rank among random negatives."""
    edges = edges.subsample(MAX_RANKED_EDGES)
    if context.candidates.is_symmetric and not edges.is_temporal:
        edges = edges.add_reverse_edges().subsample(MAX_RANKED_EDGES)
    scores_by_name = score_against_negatives(network, context, edges, positives, with_baselines=with_baselines)
    return QueryResults(
        metrics={name: compute_ranking_metrics(scores) for name, scores in scores_by_name.items()},
        values={name: 1 / compute_mid_ranks(scores[:, 0], scores[:, 1:]) for name, scores in scores_by_name.items()},
        history_lengths=context.count_edges(edges.sources, edges.times),
        coverage={},
    )


def _evaluate_top_k(
    network: LinkEncoder, context: LinkContext, edges: EdgeList, previous_positives: Positives, *, with_baselines: bool
) -> QueryResults:
    """Return the recall and NDCG of the lists that `recommend` gives when `previous_positives` already exist."""
    if edges.is_temporal:
        edges = edges.subsample(_MAX_TOP_K_QUERIES)
    excluded_edges = previous_positives.excluded_edges
    hit_chunks: dict[str, list[Tensor]] = defaultdict(list)
    listed_targets: dict[str, set[int]] = defaultdict(set)
    count_chunks = []
    length_chunks = []
    for ranker, edge_slice in iter_rankers(network, context, edges):
        queries, relevant_targets = _build_queries(context, edge_slice)
        count_chunks.append(relevant_targets.degrees)
        length_chunks.append(context.count_edges(queries, edge_slice.times))
        pool = ranker.existing_targets
        lists = {
            MODEL: ranker.find_top_k(queries, pool, TOP_K, excluded_edges=excluded_edges, cutoffs=edge_slice.times)
        }
        if with_baselines:
            lists |= _find_baseline_lists(context, ranker, queries, excluded_edges)
        for name, top_k in lists.items():
            hits = has_edges(relevant_targets, torch.arange(len(queries))[:, None], top_k.candidate_ids)
            hit_chunks[name].append(functional.pad(hits, (0, TOP_K - hits.shape[1])))
            listed_targets[name].update(top_k.candidate_ids[top_k.candidate_ids >= 0].tolist())
    hits_by_name = {name: torch.cat(chunks) for name, chunks in hit_chunks.items()}
    relevant_counts = torch.cat(count_chunks)
    return QueryResults(
        metrics={name: compute_top_k_metrics(hits, relevant_counts) for name, hits in hits_by_name.items()},
        values={name: hits.sum(1) / relevant_counts for name, hits in hits_by_name.items()},
        history_lengths=torch.cat(length_chunks),
        coverage={name: len(nodes) / max(len(context.candidates.targets), 1) for name, nodes in listed_targets.items()},
    )


def _find_baseline_lists(
    context: LinkContext, ranker: Ranker, queries: Tensor, excluded_edges: CSR | None
) -> dict[str, TopK]:
    """Item neighbors are measured for the models that retrieve by paths, so `evaluate` has the keys of training."""
    pool = ranker.existing_targets
    lists = {"popularity": find_popular_targets(context, queries, pool, TOP_K, ranker.time, excluded_edges)}
    retrieves_by_paths = ranker.scorer is not None and ranker.scorer.params.use_graph_candidates
    if retrieves_by_paths and context.interactions is not None and context.candidates.is_bipartite:
        histories = context.interactions.take_all_histories()
        lists["item_neighbors"] = find_item_neighbors(histories, queries, pool, TOP_K, excluded_edges)
    return lists


def _build_queries(context: LinkContext, edges: EdgeList) -> tuple[Tensor, CSR]:
    """Return the query nodes, and a row of relevant targets for each. With time, every event is a separate query."""
    if edges.is_temporal:
        events = EdgeList(torch.arange(len(edges)), edges.targets)
        return edges.sources, events.to_edge_set(len(edges), symmetric=False)
    edge_set = edges.to_edge_set(context.graph.num_nodes, symmetric=context.candidates.is_symmetric)
    queries = find_connected_nodes(edge_set)
    queries = queries[subsample_indices(len(queries), _MAX_TOP_K_QUERIES)]
    return queries, select_rows(edge_set, queries)
