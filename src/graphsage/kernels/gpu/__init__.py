"""The Triton backend, for fp32, bf16 and fp16 on CUDA. See `Backend` for what each kernel computes.

Sorts, copies and dense products are left to PyTorch, so those kernels come from `reference`.
"""

from graphsage.kernels.gpu.activation import apply_activation, apply_linear, apply_mask
from graphsage.kernels.gpu.reduce import reduce_neighbors
from graphsage.kernels.gpu.sample import sample_neighbors, search_rows, select_rows
from graphsage.kernels.gpu.spmm import gather_sum
from graphsage.kernels.reference import (
    compress_dense,
    count_paths,
    find_ppr_neighbors,
    mask_absent_edges,
    multiply_sparse,
    multiply_transposed,
    relabel_nodes,
    scatter_rows,
    scatter_sum,
    sort_by_key,
    update_top_k,
)

__all__ = [
    "apply_activation",
    "apply_linear",
    "apply_mask",
    "compress_dense",
    "count_paths",
    "find_ppr_neighbors",
    "gather_sum",
    "mask_absent_edges",
    "multiply_sparse",
    "multiply_transposed",
    "reduce_neighbors",
    "relabel_nodes",
    "sample_neighbors",
    "scatter_rows",
    "scatter_sum",
    "search_rows",
    "select_rows",
    "sort_by_key",
    "update_top_k",
]
