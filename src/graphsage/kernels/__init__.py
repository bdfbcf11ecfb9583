"""Sparse and dense kernels over tensors.

`Backend` specifies each kernel. `reference` implements it in plain PyTorch, `cpu` in Numba and `gpu` in Triton.
"""

from graphsage.kernels import cpu, reference
from graphsage.kernels.backend import Backend
from graphsage.kernels.csr import CSR
from graphsage.kernels.dispatch import get_backend, select_rows, transpose_csr

__all__ = ["CSR", "Backend", "cpu", "get_backend", "reference", "select_rows", "transpose_csr"]
