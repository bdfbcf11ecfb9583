"""Backend selection by device and dtype."""

import logging
from functools import cache
from pathlib import Path

import torch
from torch import Tensor

from graphsage.kernels import cpu, reference
from graphsage.kernels.backend import Backend
from graphsage.kernels.cpu.jit import HAS_NUMBA_INTERNALS
from graphsage.kernels.csr import CSR, Transpose
from graphsage.kernels.self_check import load_or_run_check

logger = logging.getLogger(__name__)

_CPU_DTYPES = (torch.float32, torch.bfloat16, torch.int32, torch.int64)
_GPU_DTYPES = (*_CPU_DTYPES, torch.float16)


def get_backend(tensor: Tensor) -> Backend:
    """Return the fastest backend that supports the device and dtype of `tensor`."""
    if tensor.is_cpu and tensor.dtype in _CPU_DTYPES and HAS_NUMBA_INTERNALS:
        return cpu
    if tensor.is_cuda and tensor.dtype in _GPU_DTYPES:
        return _load_gpu_backend(tensor.device)
    return reference


def transpose_csr(matrix: CSR) -> Transpose:
    """Return the transpose of `matrix`, which is computed once and cached on it."""
    return matrix.get_transpose(get_backend(matrix.indices).sort_by_key)


def select_rows(matrix: CSR, rows: Tensor) -> CSR:
    """Return the matrix whose row `i` is row `rows[i]` of `matrix`. `rows` is not bounds-checked."""
    return get_backend(matrix.indices).select_rows(matrix, rows.int())


@cache
def _load_gpu_backend(device: torch.device) -> Backend:
    """Return the Triton backend if its kernels agree with `reference` on `device`, and otherwise `reference`.

    Triton ships only with PyTorch's CUDA build on Linux, and needs a C compiler to build its launcher.
    """
    try:
        from graphsage.kernels import gpu

        with torch.cuda.device(device):
            mismatches = load_or_run_check(gpu, device, environment=_describe_gpu_environment(device))
    except Exception as error:  # An error is not cached, since installing a compiler may resolve it.
        logger.warning("Triton does not run on %s, so it uses the slower PyTorch kernels: %s", device, error)
        return reference
    if mismatches:
        names = ", ".join(mismatches)
        logger.warning("Triton gives wrong results on %s (%s), so it uses the slower PyTorch kernels.", device, names)
        return reference
    return gpu


def _describe_gpu_environment(device: torch.device) -> str:
    """Return everything on which the outcome of the check depends: the device, the libraries and the kernels."""
    import triton

    sources = [path.read_text("utf-8") for path in sorted((Path(__file__).parent / "gpu").glob("*.py"))]
    return "\n".join([torch.cuda.get_device_name(device), torch.__version__, triton.__version__, *sources])
