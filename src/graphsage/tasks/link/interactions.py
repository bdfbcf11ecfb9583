"""The edges of a graph without time, as a recommender reads them: by row, so that a live graph can supply them too."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from graphsage.data.dataset import Direction, EdgeTable
from graphsage.features.coalesce import iter_coalesced_edges
from graphsage.graph import Block, SparseRows
from graphsage.graph.edge_set import build_csr_from_keys
from graphsage.graph.external_sort import concatenate_row_chunks
from graphsage.graph.validation import as_tensor
from graphsage.kernels import CSR


@dataclass(frozen=True)
class Interactions:
    """Per-node vectors, and functions that return the rows of int32 node indices.

    Attributes:
        degrees: Each node's number of distinct neighbors, over all relations and both directions.
        popularity: Each node's number of incoming edges in the predicted relation.
        embedding_indices: Each node's index in the model's node vocabulary, or -1. None if there is no vocabulary.
        take_neighbors: Returns rows of the undirected simple graph, each in the order of the neighbors' ids.
        take_histories: Returns rows of `build_histories`.
        has_featureless_sources: Whether sources have no columns, so that only their edges distinguish them.
    """

    degrees: Tensor
    popularity: Tensor
    embedding_indices: Tensor | None
    take_neighbors: Callable[[Tensor], CSR]
    take_histories: Callable[[Tensor], SparseRows]
    has_featureless_sources: bool

    def take_all_histories(self) -> CSR:
        """Return the predicted relation, with a row for every node."""
        return self.take_histories(torch.arange(len(self.degrees), dtype=torch.int32)).csr

    def build_path_adjacency(self, endpoints: Tensor) -> CSR:
        """Return the undirected graph with only the rows that `count_paths` reads for pairs of `endpoints`."""
        num_nodes = len(self.degrees)
        is_visited = torch.zeros(num_nodes, dtype=torch.bool)
        is_visited[endpoints] = True
        is_visited[self.take_neighbors(endpoints.unique().int()).indices] = True
        rows = self.take_neighbors(is_visited.nonzero()[:, 0].int())
        return CSR(compute_indptr(self.degrees * is_visited), rows.indices, num_nodes)


def compute_indptr(degrees: Tensor) -> Tensor:
    """Return the CSR offsets of rows of these lengths."""
    return functional.pad(degrees.cumsum(0), (1, 0))


def filter_entries(matrix: SparseRows, mask: Tensor) -> SparseRows:
    """Return `matrix` with only the entries that `mask` [nnz] selects."""
    csr = CSR(compute_indptr(mask)[matrix.csr.indptr], matrix.csr.indices[mask], matrix.csr.num_columns)
    return SparseRows(csr, None if matrix.values is None else matrix.values[mask])


def build_histories(edge_table: EdgeTable, weights: np.ndarray | None, num_nodes: int) -> SparseRows:
    """Return each source's distinct targets. With `weights`, a value is the mean weight of the pair's rows."""
    if weights is None:
        return SparseRows(edge_table.get_adjacency(Direction.OUT, num_nodes), None)
    # A weight of 0 means no edge, unless it lies on a scale that includes negative weights.
    has_negative_weights = weights.min(initial=0) < 0

    def build_block(rows: range, keys: np.ndarray, mean_weights: np.ndarray) -> Block:
        is_edge = (mean_weights != 0) | has_negative_weights
        csr = build_csr_from_keys(keys[is_edge], num_nodes, rows)
        return Block(csr, edge_features=as_tensor(mean_weights[is_edge]).float())

    chunks = iter_coalesced_edges(edge_table, num_nodes, Direction.OUT, features=weights[:, None])
    block = concatenate_row_chunks(build_block(chunk.rows, chunk.keys, chunk.features[:, 0]) for chunk in chunks)
    return SparseRows(block.csr, block.edge_features)
