"""The return types of kernels that have several results."""

from typing import NamedTuple

from torch import Tensor

from graphsage.kernels.csr import CSR


class SampledRows(NamedTuple):
    """The sampled edges of each requested row, and their int64 ids `[matrix.nnz]` in the original matrix."""

    matrix: CSR
    edge_ids: Tensor


class SparseMatrix(NamedTuple):
    """A sparsity structure with one fp32 value for each edge."""

    csr: CSR
    values: Tensor


class Relabeling(NamedTuple):
    """The int32 global ids of a subgraph's nodes, and the input indices as int32 positions in `nodes`."""

    nodes: Tensor
    local_indices: Tensor


class GroupedRelabeling(NamedTuple):
    """The position of the first occurrence of each distinct element, and each element's index in that list. Int32."""

    first_positions: Tensor
    local_indices: Tensor


class KeyGroups(NamedTuple):
    """A stable sort by key: the elements with key `k` are `order[indptr[k]:indptr[k + 1]]`. Both are int64."""

    indptr: Tensor
    order: Tensor


class LinearGrads(NamedTuple):
    """The gradients of a linear layer's weight `[out_channels, in_channels]` and bias `[out_channels]`."""

    weight: Tensor
    bias: Tensor
