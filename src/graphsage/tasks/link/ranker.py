"""Scoring pairs and retrieving each node's top k, on one graph as of one time."""

from collections.abc import Iterator
from functools import cached_property

import torch
from torch import Tensor
from torch.nn import functional

from graphsage.data.dataset import Dataset
from graphsage.graph import TensorGraph
from graphsage.graph.edge_set import build_edge_set, has_edges, is_in_sorted
from graphsage.graph.external_sort import concatenate_columns
from graphsage.graph.utils import subsample_indices
from graphsage.graph.validation import as_tensor
from graphsage.kernels import CSR
from graphsage.nn.chunking import select_rows
from graphsage.retrieval.flat_index import TopK
from graphsage.retrieval.ivf_index import CALIBRATION_QUERIES, IVFIndex
from graphsage.runtime.memory import split_into_chunks
from graphsage.tasks.link.context import LinkContext, PairContext
from graphsage.tasks.link.edges import EdgeList
from graphsage.tasks.link.graph_candidates import find_path_candidates, find_popular_candidates
from graphsage.tasks.link.models import LinkEncoder
from graphsage.tasks.link.positives import list_excluded_pairs
from graphsage.tasks.link.scorer import PairScorer
from graphsage.training.hyperparameters import Hyperparameters

_SCORING_CHUNK_PAIRS = 1 << 17
_COSINE_CHUNK_PAIRS = 2048  # The gathered embeddings of this many pairs stay in cache.
_BYTES_PER_CANDIDATE = 64
# The number of candidates that are retrieved for reranking, in addition to the k that are returned.
_EXTRA_CANDIDATES_PER_RESULT = 9
_MIN_EXTRA_CANDIDATES = 90
_MAX_EXTRA_CANDIDATES = 300
# The same for each source of candidates, in a model that has several.
_EXTRA_NEAREST = 60
_EXTRA_BY_PATHS = 100
_EXTRA_POPULAR = 30


class Ranker:
    """Retrieves candidates by cosine. With a scorer, it adds those that the edges suggest, and reranks them all.

    Args:
        context: The candidate sets and pair features.
        embeddings: [nodes, channels], with rows of unit length.
        scorer: Without one, a pair's score is its cosine.
        time: For a temporal model, the scalar cutoff of `embeddings`. It is the default cutoff of pairs.
    """

    def __init__(
        self, context: PairContext, embeddings: Tensor, scorer: PairScorer | None, time: Tensor | None = None
    ) -> None:
        self.context = context
        self.embeddings = embeddings
        self.scorer = scorer
        self.time = time

    def to_cosine_ranker(self) -> "Ranker":
        """Return a ranker of the same embeddings that scores by cosine alone."""
        return Ranker(self.context, self.embeddings, None)

    def compute_cosines(self, embedding_rows: EdgeList) -> Tensor:
        cosines = []
        source_chunks = embedding_rows.sources.split(_COSINE_CHUNK_PAIRS)
        target_chunks = embedding_rows.targets.split(_COSINE_CHUNK_PAIRS)
        for sources, targets in zip(source_chunks, target_chunks, strict=True):
            source_embeddings = self.embeddings.index_select(0, sources)
            target_embeddings = self.embeddings.index_select(0, targets)
            cosines.append(torch.linalg.vecdot(source_embeddings, target_embeddings))
        return torch.cat(cosines)

    def compute_scorer_features(self, edges: EdgeList, embedding_rows: EdgeList | None = None) -> Tensor:
        """Return the input of `scorer`. See `score_edges` for the arguments."""
        assert self.scorer is not None
        cosines = self.compute_cosines(edges if embedding_rows is None else embedding_rows)
        columns = [cosines, self.context.pair_features(edges.sources, edges.targets, edges.times)]
        if self.scorer.graph_filter is not None:
            interactions = self.context.interactions
            assert interactions is not None
            scale = self.scorer.params.rating_scale
            columns.append(self.scorer.graph_filter.compute_features(interactions, edges.sources, edges.targets, scale))
        return torch.column_stack(columns)

    def _apply_scorer(self, scorer: PairScorer, edges: EdgeList, embedding_rows: EdgeList) -> Tensor:
        features = self.compute_scorer_features(edges, embedding_rows)
        interactions = self.context.interactions
        if interactions is None:
            logits: Tensor = scorer(features)
            return logits
        is_symmetric = self.context.candidates.is_symmetric
        return scorer.score_static_pairs(
            features, interactions, edges.sources, edges.targets, is_symmetric=is_symmetric
        )

    @torch.no_grad()
    def score_edges(self, edges: EdgeList, embedding_rows: EdgeList | None = None) -> Tensor:
        """Return the log-odds of each edge against a random pair, or without a scorer its cosine.

        Args:
            edges: The pairs to score, with their cutoffs as `times`.
            embedding_rows: The endpoints' rows in `embeddings`. Default: their node indices.
        """
        if embedding_rows is None:
            embedding_rows = edges
        scores = torch.empty(len(edges))
        for chunk in edges.sources.argsort(stable=True).split(_SCORING_CHUNK_PAIRS):
            if self.scorer is None:
                scores[chunk] = self.compute_cosines(embedding_rows[chunk])
            else:
                scores[chunk] = self._apply_scorer(self.scorer, edges[chunk], embedding_rows[chunk])
        return scores

    def score_masked_pairs(
        self, sources: Tensor, targets: Tensor, mask: Tensor, cutoffs: Tensor | None = None
    ) -> Tensor:
        """Return scores in the broadcast shape of the arguments, with minus infinity where `mask` is False."""
        if cutoffs is None:
            cutoffs = self.time
        sources, targets, mask = torch.broadcast_tensors(sources, targets, mask)
        times = None if cutoffs is None else cutoffs.expand(mask.shape)[mask]
        scores = self.score_edges(EdgeList(sources[mask], targets[mask], times))
        return torch.full(mask.shape, -torch.inf).masked_scatter_(mask, scores)

    def to_output_scores(self, scores: Tensor) -> Tensor:
        """Convert log-odds to probabilities, in float64 so that the likeliest pairs do not tie. Cosines are kept."""
        return scores if self.scorer is None else scores.double().sigmoid()

    @cached_property
    def existing_targets(self) -> Tensor:
        """The candidate targets that exist at `time`."""
        return self.context.candidates.get_existing_targets(self.time)

    def build_index(self, pool: Tensor, *, num_queries: int, exact: bool = False) -> IVFIndex:
        """Return a search index over the embeddings of the nodes in `pool`."""
        return IVFIndex(select_rows(self.embeddings, pool), pool, num_queries=num_queries, exact=exact)

    def _search_nearest(self, nodes: Tensor, index: IVFIndex, k: int, excluded_edges: CSR | None) -> TopK:
        """Return each node's `k` nearest candidates, except itself and its neighbors in `excluded_edges`."""
        rows, excluded_nodes = list_excluded_pairs(nodes, excluded_edges)
        excluded = build_edge_set(rows, excluded_nodes, len(nodes), symmetric=False)
        return index.search(self.embeddings[nodes], k, excluded)

    def _count_nearest(self, k: int, pool: Tensor) -> int:
        """Return how many candidates to retrieve by cosine for a list of `k`."""
        count = k
        if self.scorer is not None:
            count += min(max(_EXTRA_CANDIDATES_PER_RESULT * k, _MIN_EXTRA_CANDIDATES), _MAX_EXTRA_CANDIDATES)
            if self.scorer.params.use_graph_candidates and self.context.interactions is not None and count < len(pool):
                count = k + _EXTRA_NEAREST
        return min(count, max(len(pool), 1))

    def _find_graph_candidates(self, nodes: Tensor, pool: Tensor, k: int, excluded_edges: CSR | None) -> list[Tensor]:
        """Return the popular nodes of `pool`, and those that short paths reach, in rows padded with -1."""
        assert self.scorer is not None
        interactions = self.context.interactions
        use_graph_candidates = self.scorer.params.use_graph_candidates
        if interactions is None:
            assert isinstance(self.context, LinkContext)
            assert self.time is not None
            counts = self.context.count_incoming_edges(pool, self.time.expand(len(pool)))
            is_isolated = self.context.count_edges(nodes, self.time.expand(len(nodes))) == 0
        else:
            counts = interactions.popularity[pool]
            if not counts.any():  # The pool holds the sources of a bipartite relation.
                counts = interactions.degrees[pool]
            is_isolated = interactions.degrees[nodes] == 0
        popular = find_popular_candidates(counts, pool, self.embeddings, k + _EXTRA_POPULAR)
        is_eligible = (is_isolated[:, None] | use_graph_candidates) & (popular != nodes[:, None])
        if excluded_edges is not None:
            is_eligible &= ~has_edges(excluded_edges, nodes[:, None], popular)
        groups = [popular.where(is_eligible, -1)]
        if use_graph_candidates and interactions is not None:
            groups.append(find_path_candidates(interactions, nodes, pool, k + _EXTRA_BY_PATHS, excluded_edges))
        return groups

    def retrieve_candidates(
        self,
        nodes: Tensor,
        pool: Tensor,
        index: IVFIndex,
        k: int,
        *,
        excluded_edges: CSR | None,
        cutoffs: Tensor | None,
    ) -> Tensor:
        """Return the nodes to rerank for lists of `k`, in rows padded with -1. `index` must be built from `pool`.

        They are the nearest by cosine, and those that the edges suggest. If past events may be recommended again,
        recent neighbors are added.
        """
        num_nearest = self._count_nearest(k, pool)
        groups = [self._search_nearest(nodes, index, num_nearest, excluded_edges).candidate_ids]
        if num_nearest < len(pool):
            groups += self._find_graph_candidates(nodes, pool, k, excluded_edges)
        if cutoffs is not None and excluded_edges is None:
            assert isinstance(self.context, LinkContext)
            neighbors = self.context.find_recent_neighbors(nodes, cutoffs)
            groups.append(neighbors.where(is_in_sorted(neighbors, pool) & (neighbors != nodes[:, None]), -1))
        candidates = torch.cat(groups, dim=1).sort().values
        is_first_occurrence = candidates.diff(prepend=candidates[:, :1] - 1) > 0
        return candidates.where(is_first_occurrence, -1)

    def find_top_k(
        self,
        nodes: Tensor,
        pool: Tensor,
        k: int,
        *,
        excluded_edges: CSR | None = None,
        cutoffs: Tensor | None = None,
        reverse: bool = False,
        exact: bool = False,
    ) -> TopK:
        """Return the highest-scoring candidates of each node, never including the node itself.

        Args:
            nodes: int32 indices of the query nodes.
            pool: Sorted int32 indices of the candidates.
            k: Maximum number of results for each node.
            excluded_edges: Pairs to leave out. None allows repeats of existing edges.
            cutoffs: The time of each query. Default: `time`.
            reverse: Whether `nodes` are targets and `pool` holds sources.
            exact: Whether retrieval must scan all candidates.
        """
        index = self.build_index(pool, num_queries=len(nodes), exact=exact)
        k = min(k, max(len(pool), 1))
        num_nearest = self._count_nearest(k, pool)
        if cutoffs is None and self.time is not None:
            cutoffs = self.time.expand(len(nodes))
        if index.is_approximate:  # The first search calibrates the index, so it must represent all chunks.
            sample = nodes[subsample_indices(len(nodes), CALIBRATION_QUERIES)]
            self._search_nearest(sample, index, num_nearest, excluded_edges)

        def rank_chunk(chunk: slice) -> TopK:
            if self.scorer is None:
                return self._search_nearest(nodes[chunk], index, k, excluded_edges)
            chunk_cutoffs = None if cutoffs is None else cutoffs[chunk]
            candidates = self.retrieve_candidates(
                nodes[chunk], pool, index, k, excluded_edges=excluded_edges, cutoffs=chunk_cutoffs
            )
            return self._rerank_candidates(nodes[chunk], candidates, k, chunk_cutoffs, reverse=reverse)

        results = map(
            rank_chunk, split_into_chunks(len(nodes), _BYTES_PER_CANDIDATE * (num_nearest + k + _EXTRA_BY_PATHS))
        )
        scores, ids = concatenate_columns([top_k.scores.numpy(), top_k.candidate_ids.numpy()] for top_k in results)
        return TopK(as_tensor(scores), as_tensor(ids))

    def _rerank_candidates(
        self, nodes: Tensor, candidates: Tensor, k: int, cutoffs: Tensor | None, *, reverse: bool
    ) -> TopK:
        row_cutoffs = None if cutoffs is None else cutoffs[:, None]
        if reverse:
            scores = self.score_masked_pairs(candidates, nodes[:, None], candidates >= 0, row_cutoffs)
        else:
            scores = self.score_masked_pairs(nodes[:, None], candidates, candidates >= 0, row_cutoffs)
        order = scores.argsort(descending=True, stable=True)[:, :k]
        return TopK(scores.gather(1, order), candidates.gather(1, order))


def iter_rankers(network: LinkEncoder, context: LinkContext, edges: EdgeList) -> Iterator[tuple[Ranker, EdgeList]]:
    """Yield each time slice of `edges`, with a ranker whose embeddings see only the events before that slice."""
    for time, edge_slice in context.iter_time_slices(edges):
        yield Ranker(context, context.embed_all_nodes(network, time), network.scorer, time), edge_slice


def build_cosine_ranker(
    dataset: Dataset, graph: TensorGraph, hyperparameters: Hyperparameters, embeddings: Tensor
) -> Ranker:
    """Return a ranker for a model that was not trained on edges. It normalizes `embeddings` in place."""
    context = LinkContext.from_dataset(dataset, graph, hyperparameters)
    return Ranker(context, functional.normalize(embeddings, out=embeddings), None)
