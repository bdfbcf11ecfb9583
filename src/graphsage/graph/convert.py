"""Conversion of users' edge lists and sparse matrices to validated blocks."""

from dataclasses import replace
from typing import NamedTuple

import torch
from torch import Tensor

from graphsage.errors import InputError
from graphsage.graph.block import Block, select_rows
from graphsage.graph.cache import ConversionCache
from graphsage.graph.validation import TensorLike, check_edge_values, validate_csr, validate_indices, validate_times
from graphsage.kernels import CSR, get_backend


class _SortedEdges(NamedTuple):
    block: Block
    edge_order: Tensor | None  # The input position of each edge of the block. None: the order is unchanged.


_sorted_edges_cache: ConversionCache[_SortedEdges] = ConversionCache()


def build_csr(sources: Tensor, targets: Tensor, num_sources: int, num_targets: int) -> tuple[CSR, Tensor]:
    """Stably sort validated edges by target. Return the adjacency, and the input position of each of its edges."""
    indptr, edge_order = get_backend(targets).sort_by_key(targets, num_targets)
    return CSR(indptr, sources.index_select(0, edge_order), num_sources), edge_order


def build_block(
    edge_index: Tensor,
    num_sources: int,
    num_targets: int,
    weights: Tensor | None = None,
    features: Tensor | None = None,
) -> Block:
    """Build the block of a `[2, num_edges]` tensor (sources, then targets) or a sparse `[targets, sources]` matrix.

    The sort is cached while `edge_index` is unchanged. The edge values are reordered on every call, so that gradients
    reach them. The values of a sparse matrix multiply `weights`.
    """
    if not isinstance(edge_index, Tensor):
        raise InputError(f"edge_index must be a tensor or a torch sparse matrix, not {type(edge_index).__name__}.")
    is_sparse = edge_index.layout != torch.strided
    convert = _convert_sparse_matrix if is_sparse else _convert_edge_list
    block, edge_order = _sorted_edges_cache.get(
        edge_index, (num_sources, num_targets), lambda: convert(edge_index, num_sources, num_targets)
    )
    if is_sparse and edge_index.requires_grad:
        block = replace(block, weights=edge_index.to_sparse_coo().coalesce().values())
    if weights is None and features is None:
        return block
    check_edge_values(block.num_edges, weights, features)
    if edge_order is not None:
        weights = select_rows(weights, edge_order)
        features = select_rows(features, edge_order)
    if block.weights is not None:
        weights = block.weights if weights is None else weights * block.weights
    return replace(block, weights=weights, edge_features=features)


def add_edge_times(block: Block, edge_time: TensorLike, *, edge_index: Tensor | None = None) -> Block:
    """Return the block with a time for each edge, and each row sorted by time.

    `edge_time` is in the order of `edge_index`, if the block was built from such a `[2, num_edges]` tensor, and
    otherwise in the block's order.
    """
    times = validate_times("edge_time", edge_time, block.num_edges)
    if edge_index is not None and edge_index.layout == torch.strided:
        times = times[edge_index[1].argsort(stable=True)]
    return replace(block, times=times).sort_by_time()


def unpack_sparse_tensor(matrix: Tensor) -> tuple[CSR, Tensor | None]:
    """Return a validated copy of a torch sparse matrix's structure and values. The values are None if all are 1."""
    matrix = matrix.detach()
    if matrix.layout == torch.sparse_coo:  # PyTorch's conversion to CSR trusts the row indices.
        validate_indices("The matrix's row index", matrix._indices()[0], matrix.shape[0])
    matrix = matrix.to_sparse_csr()
    csr = validate_csr(matrix.crow_indices().clone(), matrix.col_indices().clone(), matrix.shape[1])
    values = matrix.values()
    if csr.num_rows != matrix.shape[0] or values.shape != csr.indices.shape:
        raise InputError(f"The sparse matrix's arrays do not fit its shape, {list(matrix.shape)}.")
    return csr, None if (values == 1).all() else values.clone()


def _convert_edge_list(edge_index: Tensor, num_sources: int, num_targets: int) -> _SortedEdges:
    if edge_index.ndim != 2 or len(edge_index) != 2:
        raise InputError(f"edge_index must have shape [2, edges], not {list(edge_index.shape)}.")
    if hasattr(edge_index, "as_tensor"):  # PyG's EdgeIndex, a subclass of Tensor.
        edge_index = edge_index.as_tensor()
    sources = validate_indices("edge_index[0]", edge_index[0], num_sources)
    targets = validate_indices("edge_index[1]", edge_index[1], num_targets)
    csr, edge_order = build_csr(sources, targets, num_sources, num_targets)
    return _SortedEdges(Block(csr), edge_order)


def _convert_sparse_matrix(matrix: Tensor, num_sources: int, num_targets: int) -> _SortedEdges:
    if matrix.shape != (num_targets, num_sources):
        raise InputError(
            f"The adjacency matrix has shape {list(matrix.shape)}, "
            f"but there are {num_targets} target and {num_sources} source nodes."
        )
    csr, weights = unpack_sparse_tensor(matrix)
    check_edge_values(csr.nnz, weights, None)
    return _SortedEdges(Block(csr, weights), None)
