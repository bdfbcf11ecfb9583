"""The pair scorer's structural features on a live graph. Their inputs are cached by node."""

from dataclasses import replace

import numpy as np
import torch
from torch import Tensor

from graphsage.data.dataset import EdgeTable
from graphsage.features.edge_encoder import EdgeValues
from graphsage.graph import Block, SparseRows
from graphsage.graph.edge_set import to_undirected
from graphsage.kernels import CSR, select_rows
from graphsage.live.arrays import GrowableArray
from graphsage.live.edge_store import EdgeStore, merge_node_sets
from graphsage.live.feature_store import SparseRowStore
from graphsage.live.node_index import NodeIndex
from graphsage.live.undo_log import UndoLog
from graphsage.tasks.link.edges import EdgeList, iter_coalesced_edges
from graphsage.tasks.link.interactions import Interactions, build_histories, compute_indptr
from graphsage.tasks.link.pair_features import (
    MAX_PATH_NEIGHBORS,
    compute_endpoint_features,
    compute_static_pair_features,
)
from graphsage.tasks.link.weight_ranks import WeightRankIndex, compute_shrunk_mean


class PairFeatureCache:
    """Each node's neighbors, degrees, history and weight ranks. `relation_name` is the predicted relation.

    Attributes:
        is_target: For each node, whether it is the target of an edge of that relation.
    """

    def __init__(
        self, undo_log: UndoLog, node_index: NodeIndex, edges: EdgeStore, relation_name: str, *, is_symmetric: bool
    ) -> None:
        self._node_index = node_index
        self._edges = edges
        self._relation_name = relation_name
        self._is_symmetric = is_symmetric
        self.is_target = GrowableArray(undo_log, np.empty(0, bool))
        self._neighbors = SparseRowStore.create_empty(undo_log)  # In the undirected simple graph, sorted by id.
        self._degrees = GrowableArray(undo_log, np.empty((0, edges.num_blocks), np.int64))
        # Row s holds the rank percentile of each edge s -> t among the weights of the edges of s.
        self._rank_percentiles = SparseRowStore.create_empty(undo_log)
        self._rank_totals = GrowableArray(undo_log, np.empty((0, 2)))  # Their sum and count, for each target t.
        self._neighbor_counts = GrowableArray(undo_log, np.empty(0, np.int64))
        self._popularity = GrowableArray(undo_log, np.empty(0, np.int64))
        self._histories = SparseRowStore.create_empty(undo_log)
        self._is_lexicographic_type = GrowableArray(undo_log, node_index.mask_lexicographic_types())

    def refresh_nodes(self, nodes: np.ndarray) -> None:
        """Recompute the cached values of `nodes`: the new nodes, and those whose edges changed."""
        num_nodes = len(self._node_index)
        for array in (self._degrees, self._rank_totals, self._neighbor_counts, self._popularity, self.is_target):
            array.pad_to_length(num_nodes)
        is_lexicographic = self._node_index.mask_lexicographic_types()
        if (is_lexicographic != self._is_lexicographic_type.values).any():
            # Paths go through only the first neighbors of a hub, in an id order that has just changed.
            self._is_lexicographic_type.put(np.arange(len(is_lexicographic)), is_lexicographic)
            nodes = merge_node_sets([nodes, np.flatnonzero(self._neighbor_counts.values > MAX_PATH_NEIGHBORS)])
        if len(nodes):
            self._recompute_nodes(nodes)

    def get_interactions(self, embedding_indices: np.ndarray, *, has_featureless_sources: bool) -> Interactions:
        """Return a view of the cache, which is valid until the next `refresh_nodes`."""
        return Interactions(
            degrees=torch.from_numpy(self._neighbor_counts.values),
            popularity=torch.from_numpy(self._popularity.values),
            embedding_indices=torch.from_numpy(embedding_indices),
            take_neighbors=lambda nodes: self._neighbors.take_rows(nodes).csr,
            take_histories=self._histories.take_rows,
            has_featureless_sources=has_featureless_sources,
        )

    def compute_features(
        self, interactions: Interactions, sources: Tensor, targets: Tensor, cutoffs: Tensor | None
    ) -> Tensor:
        """Return the features of each pair. With `interactions` bound, it is a `PairFeatureFunction` without time."""
        return compute_static_pair_features(
            interactions.build_path_adjacency(torch.cat([sources, targets])),
            sources,
            targets,
            self._compute_endpoint_features(sources),
            self._compute_endpoint_features(targets),
            is_symmetric=self._is_symmetric,
        )

    def _recompute_nodes(self, nodes: np.ndarray) -> None:
        """Work on the subgraph of the edges incident to `nodes`, numbered in id order as in a full recompute."""
        num_nodes = len(self._node_index)
        incident_edges = self._edges.gather_incident_edges(nodes)
        node_arrays = [nodes]
        for _, edges, _ in incident_edges.values():
            node_arrays += [edges.sources, edges.targets]
        subgraph_nodes = self._node_index.sort_by_id(merge_node_sets(node_arrays))
        subgraph_size = len(subgraph_nodes)
        local_indices = np.empty(num_nodes, np.int32)
        local_indices[subgraph_nodes] = np.arange(subgraph_size)
        local_nodes = torch.from_numpy(local_indices[nodes])

        blocks: list[Block] = []
        for relation_name, (encoder, edges, values) in incident_edges.items():
            local_edges = replace(edges, sources=local_indices[edges.sources], targets=local_indices[edges.targets])
            relation_blocks = encoder.build_blocks(local_edges, subgraph_size, EdgeValues(values.weights, None))
            blocks += relation_blocks
            if relation_name != self._relation_name:
                continue
            in_degrees = np.bincount(local_edges.targets, minlength=subgraph_size)
            self.is_target.put(nodes, in_degrees[local_nodes.numpy()] > 0)
            self._popularity.put(nodes, relation_blocks[0].csr.degrees[local_nodes].numpy())
            histories = build_histories(local_edges, values.weights, subgraph_size).take_rows(local_nodes)
            self._histories.put_rows(nodes, _relabel_columns(histories, subgraph_nodes), num_nodes)
            if values.weights is not None:
                percentiles = self._compute_rank_percentiles(local_edges, values.weights, subgraph_size)
                self._put_rank_percentiles(nodes, _relabel_columns(percentiles.take_rows(local_nodes), subgraph_nodes))

        neighbors = select_rows(to_undirected(tuple(blocks)).csr, local_nodes)
        self._neighbors.put_rows(nodes, _relabel_columns(SparseRows(neighbors, None), subgraph_nodes), num_nodes)
        self._neighbor_counts.put(nodes, neighbors.degrees.numpy())
        self._degrees.put(nodes, np.column_stack([block.csr.degrees[local_nodes].numpy() for block in blocks]))

    def _compute_rank_percentiles(self, edges: EdgeTable, weights: np.ndarray, num_nodes: int) -> SparseRows:
        edge_list = EdgeList.concat(iter_coalesced_edges(edges, weights, num_nodes, symmetric=self._is_symmetric))
        targets, percentiles = WeightRankIndex(edge_list).compute_rank_percentiles()
        indptr = compute_indptr(edge_list.sources.bincount(minlength=num_nodes))
        return SparseRows(CSR(indptr, targets, num_nodes), percentiles)

    def _put_rank_percentiles(self, sources: np.ndarray, percentiles: SparseRows) -> None:
        """Replace the rows of `sources`, and update the totals of their previous and new targets."""
        cached_sources = torch.from_numpy(sources[sources < len(self._rank_percentiles)])
        self._add_to_rank_totals(self._rank_percentiles.take_rows(cached_sources), sign=-1)
        self._add_to_rank_totals(percentiles, sign=1)
        self._rank_percentiles.put_rows(sources, percentiles, len(self._node_index))

    def _add_to_rank_totals(self, percentiles: SparseRows, *, sign: int) -> None:
        targets, target_positions = np.unique(percentiles.csr.indices.numpy(), return_inverse=True)
        sums = np.bincount(target_positions, percentiles.get_values().numpy())
        counts = np.bincount(target_positions)
        self._rank_totals.put(targets, self._rank_totals.values[targets] + sign * np.column_stack([sums, counts]))

    def _compute_endpoint_features(self, nodes: Tensor) -> Tensor:
        rank_sums, rank_counts = torch.from_numpy(self._rank_totals.values)[nodes].float().T
        degrees = torch.from_numpy(self._degrees.values)[nodes]
        return compute_endpoint_features(compute_shrunk_mean(rank_sums, rank_counts), degrees.T.unbind())


def _relabel_columns(rows: SparseRows, new_indices: np.ndarray) -> SparseRows:
    """Return `rows` with each column index c replaced by `new_indices[c]`."""
    indices = torch.from_numpy(new_indices[rows.csr.indices.numpy()])
    return SparseRows(replace(rows.csr, indices=indices), rows.values)
