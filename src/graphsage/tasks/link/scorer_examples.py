"""The examples of the `PairScorer`: held-out edges, the candidates retrieved with them, and random pairs."""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from graphsage.graph.edge_set import has_edges
from graphsage.tasks.link.edges import EdgeList
from graphsage.tasks.link.positives import Positives, StaticPositives
from graphsage.tasks.link.ranker import Ranker
from graphsage.tasks.link.weight_ranks import WeightRankIndex

_LIST_LENGTH = 20  # Candidates are retrieved as for a list of this length.
_NEGATIVES_PER_LIST = 64
_MAX_STATIC_QUERIES = 6000
_MAX_REVERSE_QUERIES = 600
_REVERSE_LIST_WEIGHT = 0.5
_MAX_POSITIVES = 40_000
_RANDOM_SOURCES = 2048
_RANDOM_TARGETS_PER_SOURCE = 16
_ORDERED_PAIRS_PER_POSITIVE = 4
# A source's held-out edges count at most as this fraction of its visible ones, so that a simulated or real new
# source, whose edges are nearly all held out, does not raise the scores of all sources with few edges.
_MAX_HOLDOUT_RATIO = 0.25


class ScorerExamples(NamedTuple):
    """The scorer's inputs. A query is a source, or with time an event, and has one list of negatives.

    Attributes:
        positives: [positives, features].
        query_indices: Each positive's query.
        list_weights: Each positive's weight in its list: 0 if it was not retrieved, else 1 / its query's positives.
        pair_weights: Each positive's weight against the random pairs.
        list_negatives: [queries, negatives, features], a uniform sample of each query's other candidates.
        is_list_negative: [queries, negatives], False for padding.
        random_negatives: [pairs, features].
        ordered_pairs: [pairs, 2] indices of two positives with the same source. The first has the higher edge weight.
    """

    positives: Tensor
    query_indices: Tensor
    list_weights: Tensor
    pair_weights: Tensor
    list_negatives: Tensor
    is_list_negative: Tensor
    random_negatives: Tensor
    ordered_pairs: Tensor


def concat_examples(chunks: Sequence[ScorerExamples]) -> ScorerExamples:
    """Concatenate `chunks`, and shift their indices accordingly."""
    shifted_chunks = []
    query_count = 0
    positive_count = 0
    for chunk in chunks:
        query_indices = chunk.query_indices + query_count
        ordered_pairs = chunk.ordered_pairs + positive_count
        shifted_chunks.append(chunk._replace(query_indices=query_indices, ordered_pairs=ordered_pairs))
        query_count += len(chunk.list_negatives)
        positive_count += len(chunk.positives)
    return ScorerExamples(*map(torch.cat, zip(*shifted_chunks, strict=True)))


def collect_examples(
    ranker: Ranker, edges: EdgeList, known: Positives, positives: Positives, *, ranks_by_weight: bool
) -> ScorerExamples:
    """Return the examples of held-out `edges`.

    Args:
        ranker: Retrieves the candidates, on a graph in which `edges` are not visible.
        edges: The held-out edges.
        known: The pairs that lists leave out.
        positives: The pairs that are not negatives, which include `edges` and `known`.
        ranks_by_weight: Whether to pair the edges of a source by their weights.
    """
    if edges.is_temporal:
        queries = edges.sources
        query_indices = torch.arange(len(edges))
    else:
        edges = _select_static_edges(edges.add_reverse_edges() if ranker.context.candidates.is_symmetric else edges)
        queries, query_indices = edges.sources.unique(return_inverse=True)
    pool = ranker.existing_targets
    index = ranker.build_index(pool, num_queries=len(queries), exact=True)
    candidates = ranker.retrieve_candidates(
        queries, pool, index, _LIST_LENGTH, excluded_edges=known.excluded_edges, cutoffs=edges.times
    )
    is_retrieved = (candidates[query_indices] == edges.targets[:, None]).any(1)
    is_negative = (candidates >= 0) & _mask_negatives(queries, candidates, edges, positives)
    pairs = _broadcast_pairs(queries[:, None], candidates, edges.times)
    list_negatives, is_list_negative = _sample_list_negatives(ranker, pairs, is_negative)

    holdout_counts = query_indices.bincount()[query_indices]
    return ScorerExamples(
        positives=ranker.compute_scorer_features(edges),
        query_indices=query_indices,
        list_weights=(is_retrieved & is_list_negative.any(1)[query_indices]) / holdout_counts,
        pair_weights=_compute_source_weights(ranker, edges, holdout_counts),
        list_negatives=list_negatives,
        is_list_negative=is_list_negative,
        random_negatives=_sample_random_negatives(ranker, edges, positives),
        ordered_pairs=_sample_ordered_pairs(edges) if ranks_by_weight else torch.empty(0, 2, dtype=torch.int64),
    )


def collect_reverse_examples(ranker: Ranker, edges: EdgeList, positives: StaticPositives) -> ScorerExamples:
    """Return lists of sources for the new targets of held-out `edges`, in a bipartite relation without time.

    The lists of one source cannot show how the scores of different sources compare, which these lists depend on.
    """
    interactions = ranker.context.interactions
    assert interactions is not None
    assert interactions.embedding_indices is not None
    source_weights = _compute_source_weights(ranker, edges, edges.sources.bincount()[edges.sources])
    new_targets = edges.targets[interactions.embedding_indices[edges.targets] < 0].unique()
    queries = new_targets[torch.randperm(len(new_targets))[:_MAX_REVERSE_QUERIES]].sort().values
    is_selected = torch.isin(edges.targets, queries)
    edges = edges[is_selected]
    query_indices = torch.searchsorted(queries, edges.targets)

    pool = ranker.context.candidates.sources
    index = ranker.build_index(pool, num_queries=len(queries), exact=True)
    known_edges = interactions.build_path_adjacency(queries)
    candidates = ranker.retrieve_candidates(
        queries, pool, index, _LIST_LENGTH, excluded_edges=known_edges, cutoffs=None
    )
    is_retrieved = (candidates[query_indices] == edges.sources[:, None]).any(1)
    is_negative = (candidates >= 0) & ~has_edges(positives.edge_set, candidates.clamp(min=0), queries[:, None])
    pairs = _broadcast_pairs(candidates, queries[:, None], None)
    list_negatives, is_list_negative = _sample_list_negatives(ranker, pairs, is_negative)
    is_listed = is_retrieved & is_list_negative.any(1)[query_indices]
    holdout_counts = query_indices.bincount()[query_indices]
    features = ranker.compute_scorer_features(edges)
    return ScorerExamples(
        positives=features,
        query_indices=query_indices,
        list_weights=_REVERSE_LIST_WEIGHT * is_listed * source_weights[is_selected] / holdout_counts,
        pair_weights=torch.zeros(len(edges)),
        list_negatives=list_negatives,
        is_list_negative=is_list_negative,
        random_negatives=features[:0],
        ordered_pairs=torch.empty(0, 2, dtype=torch.int64),
    )


def _compute_source_weights(ranker: Ranker, edges: EdgeList, holdout_counts: Tensor) -> Tensor:
    """Return each edge's weight under `_MAX_HOLDOUT_RATIO`, given the number of held-out edges of its source."""
    interactions = ranker.context.interactions
    if interactions is None or not ranker.context.candidates.is_bipartite:
        return torch.ones(len(edges))
    return (_MAX_HOLDOUT_RATIO * (interactions.degrees[edges.sources] + 1) / holdout_counts).clamp(max=1)


def _select_static_edges(edges: EdgeList) -> EdgeList:
    """Return the edges of a random sample of their sources, sorted by source."""
    sources = edges.sources.unique()
    sources = sources[torch.randperm(len(sources))[:_MAX_STATIC_QUERIES]]
    edges = edges[torch.isin(edges.sources, sources)].subsample(_MAX_POSITIVES)
    return edges[edges.sources.argsort(stable=True)]


def _mask_negatives(sources: Tensor, targets: Tensor, edges: EdgeList, positives: Positives) -> Tensor:
    """Return which of `targets` [sources, targets] are not true. With time, each row belongs to one of `edges`."""
    if isinstance(positives, StaticPositives):
        is_true = has_edges(positives.edge_set, sources[:, None], targets)
    else:
        is_true = targets == edges.targets[:, None]
    return ~is_true & (targets != sources[:, None])


def _broadcast_pairs(sources: Tensor, targets: Tensor, cutoffs: Tensor | None) -> EdgeList:
    """Return pairs whose columns are matrices of one shape. `cutoffs` has one time for each row."""
    sources, targets = torch.broadcast_tensors(sources, targets)
    return EdgeList(sources, targets, None if cutoffs is None else cutoffs[:, None].expand_as(targets))


def _sample_list_negatives(ranker: Ranker, pairs: EdgeList, is_negative: Tensor) -> tuple[Tensor, Tensor]:
    """Return the padded features of up to `_NEGATIVES_PER_LIST` negatives in each row of `pairs`, and their mask."""
    columns = (torch.rand(is_negative.shape) + is_negative).topk(min(_NEGATIVES_PER_LIST, is_negative.shape[1])).indices
    is_sampled = torch.zeros_like(is_negative).scatter_(1, columns, True) & is_negative
    features = ranker.compute_scorer_features(pairs[is_sampled])
    mask = torch.arange(_NEGATIVES_PER_LIST) < is_sampled.sum(1, keepdim=True)
    padded_features = features.new_zeros(*mask.shape, features.shape[1])
    padded_features[mask] = features
    return padded_features, mask


def _sample_random_negatives(ranker: Ranker, edges: EdgeList, positives: Positives) -> Tensor:
    """Return uniformly random unlinked pairs. With time, they have the sources and the times of `edges`."""
    candidates = ranker.context.candidates
    sources = edges.sources
    if not edges.is_temporal:
        count = min(_RANDOM_SOURCES, 2 * len(edges))
        sources = candidates.sources[torch.randint(len(candidates.sources), (count,)).sort().values]
    targets = candidates.sample_targets(edges.times, len(sources), _RANDOM_TARGETS_PER_SOURCE)
    mask = _mask_negatives(sources, targets, edges, positives)
    return ranker.compute_scorer_features(_broadcast_pairs(sources[:, None], targets, edges.times)[mask])


def _sample_ordered_pairs(edges: EdgeList) -> Tensor:
    numbered = EdgeList(edges.sources, edges.targets, weights=edges.weights, table_rows=torch.arange(len(edges)))
    indices = torch.arange(len(edges)).repeat(_ORDERED_PAIRS_PER_POSITIVE)
    weak_edges, is_valid = WeightRankIndex(numbered).sample_weak_positives(numbered[indices])
    assert weak_edges.table_rows is not None
    return torch.column_stack([indices[is_valid], weak_edges.table_rows[is_valid]])
