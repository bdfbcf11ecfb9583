"""Index operations: relabeling nodes, counting sort, and finding non-zeros."""

import numpy as np
import torch
from torch import Tensor

from graphsage.kernels.cpu.jit import Kernel
from graphsage.kernels.csr import CSR
from graphsage.kernels.results import GroupedRelabeling, KeyGroups, Relabeling, SparseMatrix


def relabel_nodes(seeds: Tensor, indices: Tensor, workspace: Tensor) -> Relabeling:
    max_node_count = seeds.shape[0] + min(indices.shape[0], workspace.shape[0])
    nodes = torch.empty(max_node_count, dtype=torch.int32)
    local_indices = torch.empty_like(indices)
    node_count = _relabel_nodes_kernel(seeds, indices, workspace, nodes, local_indices)
    return Relabeling(nodes[:node_count], local_indices)


@Kernel
def _relabel_nodes_kernel(
    seeds: np.ndarray, indices: np.ndarray, local_ids: np.ndarray, nodes: np.ndarray, local_indices: np.ndarray
) -> int:
    """Return the number of nodes. `local_ids` maps a global id to its local id, or to -1."""
    node_count = len(seeds)
    for local_id in range(node_count - 1, -1, -1):  # In reverse, so that a repeated seed gets its first position.
        nodes[local_id] = seeds[local_id]
        local_ids[seeds[local_id]] = local_id
    for edge in range(len(indices)):
        node = indices[edge]
        if local_ids[node] < 0:
            local_ids[node] = node_count
            nodes[node_count] = node
            node_count += 1
        local_indices[edge] = local_ids[node]
    for local_id in range(node_count):
        local_ids[nodes[local_id]] = -1
    return node_count


def relabel_grouped_nodes(nodes: Tensor, groups: Tensor, num_groups: int, workspace: Tensor) -> GroupedRelabeling:
    """Number the distinct pairs `(groups[i], nodes[i])` in order of first appearance.

    All tensors are int32, and `groups` is in `range(num_groups)`. `workspace` is as in `relabel_nodes`.
    """
    indptr, order = sort_by_key(groups, num_groups)
    first_positions, local_indices = torch.empty(2, len(nodes), dtype=torch.int32)
    pair_count = _relabel_grouped_nodes_kernel(nodes, indptr, order, workspace, first_positions, local_indices)
    return GroupedRelabeling(first_positions[:pair_count], local_indices)


@Kernel
def _relabel_grouped_nodes_kernel(
    nodes: np.ndarray,
    indptr: np.ndarray,
    order: np.ndarray,
    node_positions: np.ndarray,
    first_positions: np.ndarray,
    local_indices: np.ndarray,
) -> int:
    """Return the number of pairs. `local_indices` first receives the position of each pair's first occurrence."""
    for group in range(len(indptr) - 1):
        # In reverse, so that the lowest position of a node is written last.
        for index in range(indptr[group + 1] - 1, indptr[group] - 1, -1):
            node_positions[nodes[order[index]]] = order[index]
        for index in range(indptr[group], indptr[group + 1]):
            local_indices[order[index]] = node_positions[nodes[order[index]]]
        for index in range(indptr[group], indptr[group + 1]):
            node_positions[nodes[order[index]]] = -1
    pair_count = 0
    for position in range(len(nodes)):
        if local_indices[position] == position:
            first_positions[pair_count] = position
            local_indices[position] = pair_count
            pair_count += 1
        else:
            local_indices[position] = local_indices[local_indices[position]]
    return pair_count


def sort_by_key(keys: Tensor, num_keys: int) -> KeyGroups:
    offsets = torch.zeros(num_keys + 2, dtype=torch.int64)
    order = torch.empty(keys.shape[0], dtype=torch.int64)
    _sort_by_key_kernel(keys, offsets, order)
    return KeyGroups(offsets[:-1], order)


@Kernel
def _sort_by_key_kernel(keys: np.ndarray, offsets: np.ndarray, order: np.ndarray) -> None:
    """Counting sort. `offsets[key + 1]` starts as the write cursor of `key`, and so ends as the start of `key + 1`."""
    for index in range(len(keys)):
        offsets[keys[index] + 2] += 1
    for key in range(2, len(offsets)):
        offsets[key] += offsets[key - 1]
    for index in range(len(keys)):
        order[offsets[keys[index] + 1]] = index
        offsets[keys[index] + 1] += 1


def compress_dense(x: Tensor) -> SparseMatrix:
    nnz = int(torch.count_nonzero(x))
    indptr = torch.zeros(x.shape[0] + 1, dtype=torch.int64)
    indices = torch.empty(nnz + 1, dtype=torch.int32)
    values = torch.empty(nnz + 1, dtype=torch.float32)
    _compress_dense_kernel(x.float(), indptr, indices, values)
    return SparseMatrix(CSR(indptr, indices[:nnz], x.shape[1]), values[:nnz])


@Kernel
def _compress_dense_kernel(x: np.ndarray, indptr: np.ndarray, indices: np.ndarray, values: np.ndarray) -> None:
    """Write every element, and advance only after a non-zero. This needs no branch, but one spare output element."""
    nnz = 0
    for row in range(len(x)):
        for column in range(x.shape[1]):
            value = x[row, column]
            indices[nnz] = column
            values[nnz] = value
            nnz = min(nnz + int(value != 0), len(values) - 1)
        indptr[row + 1] = nnz
