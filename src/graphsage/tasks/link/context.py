"""What scoring a pair needs besides the embeddings: the candidate sets, the pair features and the graph."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cache, partial
from typing import Self

import torch
from torch import Tensor

from graphsage.data.dataset import Dataset, Relation
from graphsage.features.relation_blocks import format_block_name
from graphsage.graph import Block, SparseRows, TensorGraph
from graphsage.graph.edge_set import to_undirected
from graphsage.kernels import get_backend, select_rows
from graphsage.tasks.link.candidates import CandidateSets
from graphsage.tasks.link.edges import EdgeList, find_target_relation, iter_coalesced_edges, read_weights
from graphsage.tasks.link.interactions import Interactions, build_histories
from graphsage.tasks.link.models import LinkEncoder
from graphsage.tasks.link.pair_features import PairFeatureFunction, PairFeatures
from graphsage.tasks.link.weight_ranks import compute_mean_ranks
from graphsage.training.hyperparameters import Hyperparameters

# Each time slice costs one pass over the graph. The budget is in edges, and a node costs as much as several edges.
_MIN_TIME_SLICES = 2
_MAX_TIME_SLICES = 16
_TIME_SLICE_BUDGET = 2e7
_EDGES_PER_NODE_COST = 50

_MAX_RECENT_NEIGHBORS = 32  # In each relation block.


@dataclass(frozen=True)
class PairContext:
    """The minimum that a `Ranker` needs. A live graph provides it without a `TensorGraph`.

    Attributes:
        interactions: None if edges have times, or if the model has no pair scorer.
    """

    candidates: CandidateSets
    pair_features: PairFeatureFunction
    interactions: Interactions | None


@dataclass(frozen=True)
class GraphContext(PairContext):
    """The minimum that scoring some pairs needs. `graph` holds at least the neighborhoods of their endpoints."""

    graph: TensorGraph


@dataclass(frozen=True)
class LinkContext(GraphContext):
    """A `GraphContext` that is computed from the whole visible graph.

    Attributes:
        incoming_block_index: The relation block whose rows are the targets of the predicted relation.
    """

    pair_features: PairFeatures
    incoming_block_index: int
    _embeddings_by_time: dict[float | None, Tensor] = field(default_factory=dict)

    @classmethod
    def from_dataset(
        cls,
        dataset: Dataset,
        graph: TensorGraph,
        hyperparameters: Hyperparameters,
        *,
        is_implicit_bipartite: bool = False,
        has_edge_labels: bool = False,
        has_featureless_sources: bool = False,
        candidates: CandidateSets | None = None,
    ) -> Self:
        """Build the context of the dataset's predicted relation.

        Args:
            dataset: The visible data.
            graph: `dataset`, encoded.
            hyperparameters: Those of the network that scores the pairs.
            is_implicit_bipartite: See `LinkPlan`. It is not used if `candidates` is given.
            has_edge_labels: Whether examples are table rows. Each then has a direction, even in an undirected graph.
            has_featureless_sources: See `Interactions`.
            candidates: Default: all nodes of the relation's types.
        """
        relation = find_target_relation(dataset)
        if candidates is None:
            candidates = CandidateSets.from_dataset(dataset, relation, is_implicit_bipartite=is_implicit_bipartite)
        incoming_block_index = _find_incoming_block(dataset, graph, relation)
        mean_ranks = None
        interactions = None
        if hyperparameters.link.use_reranker and dataset.reference_time is None:
            mean_ranks = _compute_mean_weight_ranks(dataset, relation, symmetric=candidates.is_symmetric)
            adjacency = to_undirected(graph.relations).csr
            get_histories = cache(partial(_read_histories, dataset, relation))
            interactions = Interactions(
                degrees=adjacency.degrees,
                popularity=graph.relations[incoming_block_index].csr.degrees,
                embedding_indices=graph.embedding_indices,
                take_neighbors=partial(select_rows, adjacency),
                take_histories=lambda nodes: get_histories().take_rows(nodes),
                has_featureless_sources=has_featureless_sources,
            )
        is_symmetric = candidates.is_symmetric and not has_edge_labels
        pair_features = PairFeatures(graph, hyperparameters, is_symmetric=is_symmetric, mean_ranks=mean_ranks)
        return cls(candidates, pair_features, interactions, graph, incoming_block_index)

    def iter_time_slices(self, edges: EdgeList) -> Iterator[tuple[Tensor | None, EdgeList]]:
        """Yield (start time, edges) for consecutive slices of time-sorted `edges`. Edges without time are one slice."""
        if edges.times is None:
            yield None, edges
            return
        pass_cost = self.graph.num_edges + _EDGES_PER_NODE_COST * self.graph.num_nodes
        num_slices = max(_MIN_TIME_SLICES, min(_MAX_TIME_SLICES, int(_TIME_SLICE_BUDGET / pass_cost)))
        for indices in torch.arange(len(edges)).tensor_split(num_slices):
            if len(indices):
                yield edges.times[indices[0]], edges[indices]

    def embed_all_nodes(self, network: LinkEncoder, time: Tensor | None) -> Tensor:
        """Return all embeddings as of `time`. The last result is cached, so `network` must not change between calls."""
        key = None if time is None else float(time)
        if key not in self._embeddings_by_time:
            self._embeddings_by_time.clear()
            if time is None:
                embeddings = network.embed(self.graph)
            else:
                nodes = torch.arange(self.graph.num_nodes)
                embeddings = network.embed(self.graph, nodes, time.expand(len(nodes)))
            self._embeddings_by_time[key] = embeddings
        return self._embeddings_by_time[key]

    def find_recent_neighbors(self, nodes: Tensor, cutoffs: Tensor, *, since: Tensor | None = None) -> Tensor:
        """Return the other endpoints of each node's newest events in [`since`, `cutoffs`), in rows padded with -1."""
        backend = get_backend(nodes)
        neighbors_by_block = []
        for block in self.graph.relations:
            assert block.times is not None
            stops = backend.search_rows(block.csr, block.times, nodes, cutoffs)
            if since is None:
                starts = block.csr.indptr[nodes]
            else:
                starts = backend.search_rows(block.csr, block.times, nodes, since)
            edge_ids = stops[:, None] - 1 - torch.arange(_MAX_RECENT_NEIGHBORS)
            is_in_range = edge_ids >= starts[:, None]
            neighbors = torch.full(edge_ids.shape, -1, dtype=torch.int32)
            neighbors_by_block.append(neighbors.masked_scatter_(is_in_range, block.csr.indices[edge_ids[is_in_range]]))
        return torch.cat(neighbors_by_block, dim=1)

    def count_incoming_edges(self, nodes: Tensor, cutoffs: Tensor | None) -> Tensor:
        """Return the float number of edges of the predicted relation that end at each node, before its cutoff."""
        return _count_edges(self.graph.relations[self.incoming_block_index], nodes, cutoffs).float()

    def count_edges(self, nodes: Tensor, cutoffs: Tensor | None) -> Tensor:
        """Return each node's number of edges in all relation blocks, before its cutoff."""
        return torch.stack([_count_edges(block, nodes, cutoffs) for block in self.graph.relations]).sum(0)


def _count_edges(block: Block, nodes: Tensor, cutoffs: Tensor | None) -> Tensor:
    if cutoffs is None:
        return block.csr.degrees[nodes]
    assert block.times is not None
    return get_backend(nodes).search_rows(block.csr, block.times, nodes, cutoffs) - block.csr.indptr[nodes]


def _read_histories(dataset: Dataset, relation: Relation) -> SparseRows:
    return build_histories(dataset.edges[relation], read_weights(dataset, relation), dataset.num_nodes)


def _compute_mean_weight_ranks(dataset: Dataset, relation: Relation, *, symmetric: bool) -> Tensor | None:
    weights = read_weights(dataset, relation)
    if weights is None:
        return None
    chunks = iter_coalesced_edges(dataset.edges[relation], weights, dataset.num_nodes, symmetric=symmetric)
    return compute_mean_ranks(chunks, dataset.num_nodes)


def _find_incoming_block(dataset: Dataset, graph: TensorGraph, relation: Relation) -> int:
    """Return the index of the first block of `relation`, which holds its incoming edges."""
    if not dataset.is_typed:
        return 0
    return graph.relation_names.index(format_block_name(relation, dataset.get_directions(relation)[0]))
