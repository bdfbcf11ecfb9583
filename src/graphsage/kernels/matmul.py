"""Dense products through PyTorch, computed in fp32 where the CPU would only emulate bf16."""

import torch
from torch import Tensor

from graphsage.kernels import cpu_features

_CHUNK_ROWS = 4096  # Rows converted to fp32 at a time, which bounds the temporary memory.


def is_bf16_emulated(x: Tensor) -> bool:
    """Return whether `x` is bf16 on a CPU that emulates it, where products are about 12 times slower than in fp32."""
    return x.is_cpu and x.dtype == torch.bfloat16 and not cpu_features.has_native_bf16()


def multiply_into(left: Tensor, right: Tensor, out: Tensor, *, accumulate: bool = False) -> Tensor:
    """Write or add `left @ right` to `out`, in the dtype of `out` regardless of autocast, and return `out`."""
    # PyTorch 2.7 ignores the stride of a vector in a bf16 product on the CPU.
    is_bf16_vector = out.is_cpu and out.dtype == torch.bfloat16 and 1 in out.shape
    if not (is_bf16_emulated(out) or is_bf16_vector):
        return out.addmm_(left.to(out.dtype), right.to(out.dtype), beta=1 if accumulate else 0)
    for left_chunk, out_chunk in zip(left.split(_CHUNK_ROWS), out.split(_CHUNK_ROWS), strict=True):
        fp32_chunk = out_chunk.float() if accumulate else torch.empty_like(out_chunk, dtype=torch.float32)
        out_chunk.copy_(multiply_into(left_chunk, right, fp32_chunk, accumulate=accumulate))
    return out


def multiply_transposed(left: Tensor, right: Tensor) -> Tensor:
    """Return `left.T @ right` for two matrices with many rows. The result is fp32 where bf16 is emulated."""
    if not is_bf16_emulated(left):
        return multiply_into(left.T, right, left.new_empty(left.shape[1], right.shape[1]))
    total = torch.zeros(left.shape[1], right.shape[1], dtype=torch.float32)
    for left_chunk, right_chunk in zip(left.split(_CHUNK_ROWS), right.split(_CHUNK_ROWS), strict=True):
        multiply_into(left_chunk.float().T, right_chunk, total, accumulate=True)
    return total
