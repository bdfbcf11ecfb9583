"""Simulated new nodes, from which the scorer learns how far a short history and a missing vector can be trusted."""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from graphsage.data.split import Split
from graphsage.graph.edge_set import has_edges
from graphsage.graph.validation import as_tensor
from graphsage.kernels import CSR
from graphsage.tasks.link.context import LinkContext
from graphsage.tasks.link.data_module import SplitContexts
from graphsage.tasks.link.edges import EdgeList
from graphsage.tasks.link.graph_candidates import find_popular_candidates
from graphsage.tasks.link.ranker import Ranker

_MAX_NEW_SOURCES = 1200
_NEW_SOURCE_FRACTION = 0.25  # Of the sources that have a validation edge.
_NEW_TARGET_FRACTION = 0.1
_HISTORY_LENGTHS = (0, 1, 3, 6)  # Each new source keeps about one of these numbers of edges.

_COLD_START_WEIGHTS = (0.0, 0.25, 0.5, 1.0)
_MAX_RANKED_TARGETS = 2000
_MIN_ISOLATED_SOURCES = 5
_MIN_Z_SCORE = 2.0  # A weight above 0 must beat popularity by this many standard errors.


class ColdStart(NamedTuple):
    """A validation graph in which some nodes look new, and the validation edges of the new sources."""

    context: LinkContext
    edges: EdgeList


def simulate_cold_start(contexts: SplitContexts) -> ColdStart:
    """Hide most edges of some sources, and the learned vectors of those sources and of some targets."""
    data = contexts.data
    context = contexts.get_context(Split.VAL)
    assert context.interactions is not None
    assert contexts.embedding_indices is not None
    val_edges = data.edge_split.get_edges(Split.VAL)
    sources = val_edges.sources.unique()
    count = min(_MAX_NEW_SOURCES, int(_NEW_SOURCE_FRACTION * len(sources)) + 1)
    new_sources = sources[torch.randperm(len(sources))[:count]]

    histories = context.interactions.take_histories(new_sources).csr
    rows = histories.expand_row_indices()
    lengths = torch.tensor(_HISTORY_LENGTHS)[rows % len(_HISTORY_LENGTHS)]
    is_hidden = torch.rand(len(rows)) * histories.degrees[rows] >= lengths
    hidden_edges = EdgeList(new_sources[rows], histories.indices)[is_hidden].to_edge_set(context.graph.num_nodes)

    def is_visible(edge_sources: np.ndarray, edge_targets: np.ndarray, _: np.ndarray | None) -> np.ndarray:
        return ~has_edges(hidden_edges, as_tensor(edge_sources), as_tensor(edge_targets)).numpy()

    targets = context.candidates.targets
    embedding_indices = contexts.embedding_indices.clone()
    embedding_indices[new_sources] = -1
    embedding_indices[targets[torch.rand(len(targets)) < _NEW_TARGET_FRACTION]] = -1
    embedding_indices[val_edges.targets[0]] = -1  # At least one new target has a validation edge.
    dataset = data.edge_split.get_visible_dataset(Split.VAL).filter_edges(is_visible)
    cold_context = contexts.build_context(dataset, Split.VAL, embedding_indices)
    return ColdStart(cold_context, val_edges[torch.isin(val_edges.sources, new_sources)])


def choose_cold_start_weight(ranker: Ranker, edges: EdgeList, known_edges: CSR) -> float:
    """Return the weight of the cosine that ranks best for the sources of `edges` that have features and no edges.

    Args:
        ranker: The ranker of `ColdStart.context`.
        edges: `ColdStart.edges`.
        known_edges: The training edges, which are left out of the rankings.
    """
    interactions = ranker.context.interactions
    assert interactions is not None
    assert ranker.scorer is not None
    edges = edges[interactions.degrees[edges.sources] == 0]
    sources = edges.sources.unique()
    if interactions.has_featureless_sources or len(sources) < _MIN_ISOLATED_SOURCES:
        return 0.0

    pool = ranker.existing_targets
    pool = find_popular_candidates(interactions.popularity[pool], pool, ranker.embeddings, _MAX_RANKED_TARGETS)
    is_relevant = has_edges(edges.to_edge_set(len(ranker.embeddings)), sources[:, None], pool)
    base_logits = ranker.scorer.compute_popularity_logits(interactions, sources[:, None], pool)
    base_logits = base_logits.masked_fill(has_edges(known_edges, sources[:, None], pool), -torch.inf)
    cosine_logits = ranker.embeddings[sources] @ ranker.embeddings[pool].T / ranker.scorer.params.temperature
    gains = torch.stack(
        [_compute_mean_gains(base_logits + weight * cosine_logits, is_relevant) for weight in _COLD_START_WEIGHTS]
    )
    improvements = gains - gains[0]
    lower_bounds = improvements.mean(1) - _MIN_Z_SCORE * improvements.std(1) / len(sources) ** 0.5
    return _COLD_START_WEIGHTS[int(lower_bounds.argmax())]


def _compute_mean_gains(scores: Tensor, is_relevant: Tensor) -> Tensor:
    """Return, for each row, the mean of 1 / log2(1 + rank) over its relevant columns."""
    discounts = 1 / torch.arange(2, scores.shape[1] + 2).log2()
    hits = is_relevant.gather(1, scores.argsort(descending=True, stable=True))
    return hits.float() @ discounts / hits.sum(1).clamp(min=1)
