"""The Numba backend, for fp32 and bf16 on the CPU. See `Backend` for what each kernel computes.

The functions that are not part of `Backend` have their own docstrings. If Numba lacks a private API that the
kernels need, the functions that have a reference are those of `reference`, and the others are absent.
"""

from graphsage.kernels.cpu.fingerprint import compute_fingerprint
from graphsage.kernels.cpu.jit import HAS_NUMBA_INTERNALS

if HAS_NUMBA_INTERNALS:
    from graphsage.kernels.cpu.activation import apply_activation, apply_mask
    from graphsage.kernels.cpu.binary_spmm import multiply_binary, pack_binary_matrix
    from graphsage.kernels.cpu.gemm import apply_linear
    from graphsage.kernels.cpu.gemm_tn import multiply_transposed
    from graphsage.kernels.cpu.index import compress_dense, relabel_grouped_nodes, relabel_nodes, sort_by_key
    from graphsage.kernels.cpu.masked_gemm import compute_masked_input_grad, compute_masked_weight_grad
    from graphsage.kernels.cpu.path_counts import count_paths
    from graphsage.kernels.cpu.ppr import find_ppr_neighbors
    from graphsage.kernels.cpu.reduce import reduce_neighbors
    from graphsage.kernels.cpu.reorder import compute_cluster_order
    from graphsage.kernels.cpu.sample import sample_neighbors, select_rows
    from graphsage.kernels.cpu.search import mask_absent_edges, search_rows
    from graphsage.kernels.cpu.spgemm import multiply_sparse
    from graphsage.kernels.cpu.spmm import gather_sum, scatter_rows, scatter_sum
    from graphsage.kernels.cpu.topk import update_top_k
else:
    from graphsage.kernels.reference import (
        apply_activation,
        apply_linear,
        apply_mask,
        compress_dense,
        compute_masked_input_grad,
        compute_masked_weight_grad,
        count_paths,
        find_ppr_neighbors,
        gather_sum,
        mask_absent_edges,
        multiply_sparse,
        multiply_transposed,
        reduce_neighbors,
        relabel_grouped_nodes,
        relabel_nodes,
        sample_neighbors,
        scatter_rows,
        scatter_sum,
        search_rows,
        select_rows,
        sort_by_key,
        update_top_k,
    )

__all__ = [
    "apply_activation",
    "apply_linear",
    "apply_mask",
    "compress_dense",
    "compute_cluster_order",
    "compute_fingerprint",
    "compute_masked_input_grad",
    "compute_masked_weight_grad",
    "count_paths",
    "find_ppr_neighbors",
    "gather_sum",
    "mask_absent_edges",
    "multiply_binary",
    "multiply_sparse",
    "multiply_transposed",
    "pack_binary_matrix",
    "reduce_neighbors",
    "relabel_grouped_nodes",
    "relabel_nodes",
    "sample_neighbors",
    "scatter_rows",
    "scatter_sum",
    "search_rows",
    "select_rows",
    "sort_by_key",
    "update_top_k",
]
