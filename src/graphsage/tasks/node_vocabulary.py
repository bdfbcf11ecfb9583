"""The nodes that have a learned vector or a known label, and a sample of the edges that they had in training."""

import hashlib
from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from graphsage.data.dataset import Dataset, Direction, EdgeTable
from graphsage.graph.validation import as_tensor
from graphsage.runtime.memory import split_into_chunks

# A node with more neighbors than this has about this many of its edges in the sample.
_SAMPLED_EDGES_PER_NODE = 8
_HASHING_BYTES_PER_EDGE = 32
_SAMPLING_BYTES_PER_EDGE = 96
_MAX_HASH = np.iinfo(np.int64).max


class SampledEdges(NamedTuple):
    """Distinct pairs of nodes, sorted by their int64 `hashes`. `endpoints` is `[pairs, 2]`, the lower index first."""

    hashes: np.ndarray
    endpoints: np.ndarray


@dataclass(frozen=True)
class NodeVocabulary:
    """The nodes of the training graph that have an edge. `GraphMatcher` finds them in another graph.

    Attributes:
        node_hashes: Sorted hashes of the ids. A node's position here is its embedding index.
        edge_hashes: Sorted hashes of the sampled training edges.
        edge_hash_limits: For each node, the highest hash with which one of its edges is sampled, in any graph.
        requires_edge: For each node, whether it is matched only if it still has an edge in `edge_hashes`.
        chance_overlap: One value: the fraction of the edges that a random graph with the same degrees shares.
    """

    node_hashes: Tensor
    edge_hashes: Tensor
    edge_hash_limits: Tensor
    requires_edge: Tensor
    chance_overlap: Tensor

    @classmethod
    def from_dataset(cls, dataset: Dataset) -> Self:
        node_hashes = hash_nodes(dataset).view(np.int64)
        degrees = np.zeros(dataset.num_nodes, np.int64)
        for edges in dataset.edges.values():
            degrees += edges.get_adjacency(Direction.BOTH, dataset.num_nodes).degrees.numpy()
        nodes = np.flatnonzero(degrees)
        nodes = nodes[node_hashes[nodes].argsort()]
        indices = np.full(dataset.num_nodes, -1)
        indices[nodes] = np.arange(len(nodes))

        vocabulary = cls(
            node_hashes=as_tensor(node_hashes[nodes]),
            edge_hashes=torch.empty(0, dtype=torch.int64),
            edge_hash_limits=as_tensor(_compute_hash_limits(degrees[nodes])),
            requires_edge=torch.zeros(len(nodes), dtype=torch.bool),
            chance_overlap=torch.zeros(1),
        )
        sample = vocabulary.sample_edges(dataset.edges.values(), indices)
        if dataset.reference_time is None:  # A result as of a cutoff must not depend on a node's later edges.
            vocabulary.requires_edge[as_tensor(indices[sample.endpoints])] = True
        vocabulary = replace(vocabulary, edge_hashes=as_tensor(sample.hashes))

        # The order of the hashes is random, so pairing each edge with the next one rewires the graph.
        rewired = vocabulary._sample_pairs(sample.endpoints[:, 0], np.roll(sample.endpoints[:, 1], 1), indices)
        chance_overlap = vocabulary.contains_edges(rewired.hashes).sum() / max(len(rewired.hashes), 1)
        return replace(vocabulary, chance_overlap=torch.tensor([float(chance_overlap)]))

    def __len__(self) -> int:
        return len(self.node_hashes)

    def __bool__(self) -> bool:
        """An empty vocabulary is still a vocabulary, unlike None."""
        return True

    def lookup_hashes(self, hashes: np.ndarray) -> Tensor:
        """Return the embedding index of each id hash, or -1."""
        return _find_sorted(self.node_hashes, hashes)

    def get_indices(self, dataset: Dataset) -> Tensor:
        """Return the embedding index of each node's id, or -1."""
        return self.lookup_hashes(hash_nodes(dataset))

    def contains_edges(self, hashes: np.ndarray) -> np.ndarray:
        """Return a mask of the hashes of sampled edges that the training graph had."""
        return (_find_sorted(self.edge_hashes, hashes) >= 0).numpy()

    def sample_edges(self, edge_tables: Iterable[EdgeTable], indices: np.ndarray) -> SampledEdges:
        """Return the edges that the sample would hold. `indices` has the embedding index of each node's id."""
        samples = [
            self._sample_pairs(edges.sources[chunk], edges.targets[chunk], indices)
            for edges in edge_tables
            for chunk in split_into_chunks(len(edges), _SAMPLING_BYTES_PER_EDGE)
        ]
        return _deduplicate_edges(*map(np.concatenate, zip(*samples, strict=True)))

    def _sample_pairs(self, sources: np.ndarray, targets: np.ndarray, indices: np.ndarray) -> SampledEdges:
        # Self-loops are no evidence, because any graph may have all of them.
        is_eligible = (indices[sources] >= 0) & (indices[targets] >= 0) & (sources != targets)
        endpoints = np.stack([np.minimum(sources, targets), np.maximum(sources, targets)], axis=1)[is_eligible]
        first, second = indices[endpoints].T
        node_hashes = self.node_hashes.numpy().view(np.uint64)
        hashes = pd.util.hash_array(node_hashes[first] + node_hashes[second]).view(np.int64)
        limits = self.edge_hash_limits.numpy()
        is_sampled = hashes <= np.maximum(limits[first], limits[second])
        return _deduplicate_edges(hashes[is_sampled], endpoints[is_sampled])


def _compute_hash_limits(degrees: np.ndarray) -> np.ndarray:
    """Return the quantile `_SAMPLED_EDGES_PER_NODE / degrees` of the int64 range."""
    step = _MAX_HASH // np.maximum(degrees, _SAMPLED_EDGES_PER_NODE)
    half_offsets = step * _SAMPLED_EDGES_PER_NODE  # The whole offset from the lowest value would overflow.
    return np.where(degrees <= _SAMPLED_EDGES_PER_NODE, _MAX_HASH, half_offsets - _MAX_HASH + half_offsets)


def _deduplicate_edges(hashes: np.ndarray, endpoints: np.ndarray) -> SampledEdges:
    distinct_hashes, rows = np.unique(hashes, return_index=True)
    return SampledEdges(distinct_hashes, endpoints[rows])


def _find_sorted(sorted_hashes: Tensor, hashes: np.ndarray) -> Tensor:
    """Return the index of each of `hashes` in `sorted_hashes`, or -1."""
    queries = as_tensor(hashes.view(np.int64))
    if not len(sorted_hashes):
        return torch.full_like(queries, -1)
    indices = torch.searchsorted(sorted_hashes, queries).clamp_(max=len(sorted_hashes) - 1)
    return indices.where(sorted_hashes[indices] == queries, -1)


def hash_nodes(dataset: Dataset) -> np.ndarray:
    """Return a uint64 hash of each node's type and id."""
    return np.concatenate([nodes.ids.compute_hashes(node_type) for node_type, nodes in dataset.nodes.items()])


def compute_fingerprint(dataset: Dataset) -> str:
    """Return a digest of the ids and the edges that does not depend on the order of their rows."""
    node_hashes = hash_nodes(dataset)
    sums = [node_hashes.sum()]
    for edges in dataset.edges.values():
        chunk_sums = []
        for chunk in split_into_chunks(len(edges), _HASHING_BYTES_PER_EDGE):
            # The shift makes the product depend on the edge's direction.
            products = node_hashes[edges.sources[chunk]] * (node_hashes[edges.targets[chunk]] >> np.uint64(1))
            chunk_sums.append(products.sum())
        sums.append(np.sum(chunk_sums))
    return hashlib.sha256(repr([*map(int, sums), *map(str, dataset.edges)]).encode()).hexdigest()
