"""Recommendations, similar nodes and pair scores, computed from a `GraphCache`."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import cached_property, partial

import numpy as np
import torch
from torch.nn import functional

from graphsage.data.dataset import Dataset
from graphsage.features.graph_encoder import TableGraphEncoder
from graphsage.graph.edge_set import build_edge_set
from graphsage.kernels import CSR
from graphsage.live.arrays import GrowableArray
from graphsage.live.changes import Node, Row
from graphsage.live.edge_store import merge_node_sets
from graphsage.live.engine import ListQuery
from graphsage.live.graph_cache import GraphCache
from graphsage.live.pair_features import PairFeatureCache
from graphsage.live.validation import ValidatedUpdate
from graphsage.tasks.link.candidates import CandidateSets, RelationStructure
from graphsage.tasks.link.context import PairContext
from graphsage.tasks.link.edges import EdgeList, find_target_relation, find_weight_column
from graphsage.tasks.link.models import LinkEncoder
from graphsage.tasks.link.ranker import Ranker
from graphsage.tasks.link.recommend import (
    CandidateFilter,
    RankedRows,
    find_similar_nodes,
    recommend_targets,
    restrict_pool,
)
from graphsage.tasks.state import FittedState

_EMBEDDING_CHUNK_ROWS = 50_000  # Bounds the memory for the layer outputs of stale nodes.


def can_rank_incrementally(state: FittedState, graph_encoder: TableGraphEncoder, dataset: Dataset) -> bool:
    """Return whether a `GraphCache` holds everything that ranking reads.

    It lacks each node's graph, and negative weights, which are encoded as a feature but which the scorer ranks.
    """
    if dataset.graphs is not None:
        return False
    relation = find_target_relation(dataset)
    has_cached_weights = graph_encoder.get_edge_encoder(relation).weight_column is not None
    needs_weights = state.hyperparameters.link.use_reranker and find_weight_column(dataset, relation) is not None
    return has_cached_weights or not needs_weights


class IncrementalRanker:
    """Ranks and scores links. Embeddings and pair features are cached from the first query that needs them.

    Result rows hold node keys in place of ids.
    """

    def __init__(self, state: FittedState, cache: GraphCache, dataset: Dataset) -> None:
        self._cache = cache
        self._node_index = cache.node_index
        self._node_types = list(dataset.nodes)
        self._relation = find_target_relation(dataset)
        self._scorer = state.network.scorer if isinstance(state.network, LinkEncoder) else None
        self._has_featureless_sources = not state.graph_encoder.has_node_features(self._relation.source)
        self._is_implicit_bipartite = state.link_plan is not None and state.link_plan.is_implicit_bipartite
        self._structure = RelationStructure.from_relation(
            self._relation, is_implicit_bipartite=self._is_implicit_bipartite, directed=dataset.roles.directed
        )
        self._pair_features = PairFeatureCache(
            cache.undo_log,
            cache.node_index,
            cache.edges,
            str(self._relation),
            is_symmetric=self._structure.is_symmetric,
        )

    def recommend(self, nodes: Sequence[Node], dry_run: ValidatedUpdate | None, query: ListQuery) -> list[Row]:
        """Return the most likely new links of each node."""
        with self._prepare_query(dry_run, lambda: self._refresh_for_lists(uses_scorer=True)):
            indices = self._node_index.find_indices(nodes)
            context = self._build_context()
            ranked_rows = recommend_targets(
                Ranker(context, torch.from_numpy(self._unit_embeddings.values), self._scorer),
                self._relation,
                torch.from_numpy(indices),
                top=query.top,
                filter_candidates=self._make_candidate_filter(query),
                excluded_edges=self._build_existing_edges(indices, context.candidates),
            )
            return self._format_ranked_rows(ranked_rows)

    def find_similar(self, nodes: Sequence[Node], dry_run: ValidatedUpdate | None, query: ListQuery) -> list[Row]:
        """Return the nodes whose embeddings have the highest cosine with each node's."""
        with self._prepare_query(dry_run, lambda: self._refresh_for_lists(uses_scorer=False)):
            ranked_rows = find_similar_nodes(
                Ranker(self._build_context(), torch.from_numpy(self._unit_embeddings.values), None),
                {node_type: self._node_index.find_nodes_of_type(node_type) for node_type in self._node_types},
                torch.from_numpy(self._node_index.find_indices(nodes)),
                top=query.top,
                filter_candidates=self._make_candidate_filter(query),
            )
            return self._format_ranked_rows(ranked_rows)

    def score(self, sources: Sequence[Node], targets: Sequence[Node], dry_run: ValidatedUpdate | None) -> list[Row]:
        """Return the score of each pair `sources[i]`, `targets[i]`."""
        with self._prepare_query(dry_run, self._refresh_for_scores):
            endpoints = self._node_index.find_indices([*sources, *targets])
            nodes, embedding_rows = np.unique(endpoints, return_inverse=True)
            embeddings = self._cache.compute_outputs(nodes, embeddings=True, is_dry_run=self._cache.is_dry_run)
            ranker = Ranker(self._build_context(), embeddings, self._scorer)
            scores = ranker.score_edges(_to_edge_list(endpoints), _to_edge_list(embedding_rows))
            return [
                {"source": source.key, "target": target.key, "score": score}
                for source, target, score in zip(
                    sources, targets, ranker.to_output_scores(scores).tolist(), strict=True
                )
            ]

    @cached_property
    def _unit_embeddings(self) -> GrowableArray:
        width = self._cache.compute_outputs(np.zeros(1, np.int32), embeddings=True, is_dry_run=False).shape[1]
        return GrowableArray(self._cache.undo_log, np.empty((0, width), np.float32))

    @contextmanager
    def _prepare_query(self, dry_run: ValidatedUpdate | None, refresh_caches: Callable[[], None]) -> Iterator[None]:
        """Refresh the caches for stored updates first, because the work inside a dry run is rolled back with it."""
        refresh_caches()
        with self._cache.apply_dry_run(dry_run):
            if dry_run is not None:
                refresh_caches()
            yield

    def _refresh_for_lists(self, *, uses_scorer: bool) -> None:
        """Update all embeddings. Every node is a candidate, so even a dry run is propagated through all layers."""
        activations = self._cache.activations
        activations.propagate_changes()
        self._refresh_pair_features(uses_scorer=uses_scorer)
        self._unit_embeddings.pad_to_length(len(self._node_index))
        stale_nodes = activations.has_valid_embedding.find_invalid()
        for start in range(0, len(stale_nodes), _EMBEDDING_CHUNK_ROWS):
            chunk = stale_nodes[start : start + _EMBEDDING_CHUNK_ROWS]
            embeddings = self._cache.compute_outputs(chunk, embeddings=True, is_dry_run=False)
            self._unit_embeddings.put(chunk, functional.normalize(embeddings).numpy())
            activations.has_valid_embedding.put(chunk, True)

    def _refresh_for_scores(self) -> None:
        """Only the endpoints' embeddings are needed, so a dry run is propagated through half of the layers."""
        self._cache.activations.propagate_changes(is_dry_run=self._cache.is_dry_run)
        self._refresh_pair_features(uses_scorer=True)

    def _refresh_pair_features(self, *, uses_scorer: bool) -> None:
        # An implicit bipartite graph needs the cache for `is_target`, which separates its two sides.
        if self._is_implicit_bipartite or (uses_scorer and self._scorer is not None):
            has_valid_adjacency = self._cache.activations.has_valid_adjacency
            rewired_nodes = has_valid_adjacency.find_invalid()
            self._pair_features.refresh_nodes(rewired_nodes)
            has_valid_adjacency.put(rewired_nodes, True)

    def _build_context(self) -> PairContext:
        candidates = CandidateSets.from_node_indices(
            self._node_index.find_nodes_of_type(self._relation.source),
            self._node_index.find_nodes_of_type(self._relation.target),
            self._structure,
            is_target=self._pair_features.is_target.values if self._is_implicit_bipartite else None,
        )
        interactions = self._pair_features.get_interactions(
            self._cache.activations.embedding_indices.values, has_featureless_sources=self._has_featureless_sources
        )
        return PairContext(candidates, partial(self._pair_features.compute_features, interactions), interactions)

    def _make_candidate_filter(self, query: ListQuery) -> CandidateFilter:
        requested = None
        if query.candidates is not None:
            requested = torch.from_numpy(self._node_index.find_indices(query.candidates))
        excluded = torch.from_numpy(self._node_index.find_indices(query.exclude)) if query.exclude else None
        return lambda pool, _: restrict_pool(pool, requested, excluded, is_typed=bool(self._relation.source))

    def _build_existing_edges(self, nodes: np.ndarray, candidates: CandidateSets) -> CSR:
        """Return an edge set of the target relation in which only the rows of `nodes` are complete."""
        edges = self._cache.edges.gather_incident_edges(merge_node_sets([nodes]))[str(self._relation)].edges
        num_nodes = len(self._node_index)
        return build_edge_set(edges.sources, edges.targets, num_nodes, symmetric=candidates.excludes_both_directions)

    def _format_ranked_rows(self, ranked_rows: RankedRows) -> list[Row]:
        rows = []
        columns = (ranked_rows.nodes, ranked_rows.targets, ranked_rows.ranks, ranked_rows.scores)
        for node_index, target_index, rank, score in zip(*(column.tolist() for column in columns), strict=True):
            node = self._node_index.get_node(node_index)
            target = self._node_index.get_node(target_index)
            row: Row = {"id": node.key, "rank": rank, "target": target.key, "score": score}
            if node.node_type:
                row |= {"type": node.node_type, "target_type": target.node_type}
            rows.append(row)
        return rows


def _to_edge_list(endpoints: np.ndarray) -> EdgeList:
    """Split an array of all sources followed by all targets."""
    sources, targets = torch.from_numpy(endpoints).chunk(2)
    return EdgeList(sources, targets)
