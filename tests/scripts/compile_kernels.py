"""Compile every Triton kernel, with its callers' arguments, for a CUDA architecture. Print the kernels' names.

Usage: compile_kernels.py ARCHITECTURE, for example 80. It needs no GPU.
"""

import sys

import torch
import triton
from triton.backends.compiler import GPUTarget
from triton.compiler import ASTSource
from triton.runtime.jit import JITFunction, mangle_type

from graphsage.kernels import CSR, gpu
from graphsage.kernels.backend import REDUCTIONS, Activation

WARP_SIZE = 32
EDGE_COUNT = 600


def replace_launch_with_compilation(architecture):
    """Patch Triton to compile each kernel instead of launching it. Return the dict that collects the binaries."""
    binaries = {}

    def compile_kernel(kernel, *arguments, grid, warmup, enable_fp_fusion, **constants):
        assert not enable_fp_fusion
        values = dict(zip(kernel.arg_names, arguments, strict=False)) | constants
        constexprs = constants | {name: None for name, value in values.items() if value is None}
        signature = {
            name: "constexpr" if name in constexprs else mangle_type(values[name]) for name in kernel.arg_names
        }
        key = (kernel.__name__, str(signature), str(constexprs))
        if key not in binaries:
            source = ASTSource(kernel, signature, constexprs)
            target = GPUTarget("cuda", architecture, WARP_SIZE)
            binaries[key] = triton.compile(source, target, {"enable_fp_fusion": enable_fp_fusion}).asm["cubin"]

    JITFunction.run = compile_kernel
    return binaries


def call_kernels(dtype, width, *, with_optional_arguments):
    matrix = CSR(torch.tensor([0, EDGE_COUNT // 2, EDGE_COUNT]), torch.zeros(EDGE_COUNT, dtype=torch.int32), 2)
    rows = torch.arange(2).int()
    x = torch.ones(2, width, dtype=dtype, requires_grad=True)
    mask = torch.zeros(1, width, dtype=torch.int32)
    activation = Activation(0.5, 2**32 - 1)
    key = 2**62
    if with_optional_arguments:
        weights = torch.ones(EDGE_COUNT, requires_grad=True)
        temperature = torch.ones(width, requires_grad=True)
        gpu.gather_sum(matrix, x, torch.empty_like(x), weights=weights, row_scales=torch.ones(2), accumulate=True)
        gpu.apply_activation(x, torch.ones(width), mask, activation)
        gpu.reduce_neighbors(matrix, x, REDUCTIONS, weights=weights, temperature=temperature).sum().backward()
        gpu.sample_neighbors(matrix, rows, 3, key, weights=weights.detach())
    else:
        gpu.gather_sum(matrix, x, torch.empty_like(x))
        gpu.apply_activation(x, None, mask, activation)
        gpu.reduce_neighbors(matrix, x, ["max"]).sum().backward()
        gpu.sample_neighbors(matrix, rows, 3, key)
    gpu.apply_mask(x, mask, 2.0, torch.empty_like(x))
    gpu.search_rows(matrix, torch.zeros(EDGE_COUNT).double(), rows, torch.zeros(2).double())


def main():
    binaries = replace_launch_with_compilation(int(sys.argv[1]))
    call_kernels(torch.float32, 100, with_optional_arguments=True)
    call_kernels(torch.bfloat16, 7, with_optional_arguments=False)
    assert all(binaries.values())
    print(*sorted({name for name, _, _ in binaries}))


if __name__ == "__main__":
    main()
