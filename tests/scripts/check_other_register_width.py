"""Check the AVX2 loops on a CPU with AVX-512, or the AVX-512 loops, whose vectors LLVM splits, on any other CPU."""

from unittest import mock

import numba
import torch
from numba.core import codegen


def import_kernels_for_other_width():
    numba.njit(lambda: 0)  # Numba must read the real features first.
    has_avx512 = "+avx512f" in codegen.get_host_cpu_features()
    with mock.patch.object(codegen, "get_host_cpu_features", return_value="" if has_avx512 else "+avx512f"):
        from graphsage import kernels
    assert has_avx512 != kernels.cpu.codegen.HAS_AVX512
    return kernels


def main():
    kernels = import_kernels_for_other_width()
    torch.manual_seed(0)
    matrix = kernels.CSR(torch.tensor([0, 2, 3]), torch.tensor([0, 2, 1]).int(), 3)
    for width in range(1, 300):
        x = torch.randn(3, width)
        out = torch.empty(3, width)
        kernels.cpu.gather_sum(matrix, x, out[:2])
        assert torch.allclose(out[:2], torch.stack([x[0] + x[2], x[1]]))

        weight = torch.randn(width, width)
        kernels.cpu.apply_linear(x, weight, out)
        assert torch.allclose(out, x @ weight.T, atol=1e-3)

        right = torch.randn(1030, width)
        left = right[:, :9]
        assert torch.allclose(kernels.cpu.multiply_transposed(left, right), left.T @ right, atol=1e-2)
    print("equal")


if __name__ == "__main__":
    main()
