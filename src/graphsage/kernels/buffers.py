"""A pool that recycles the memory of large CPU tensors.

A training step needs a few hundred megabytes of activations. In memory that is fresh from the operating system,
every page faults and is zeroed, which costs about as much as the arithmetic. A buffer returns to the pool only when
the last tensor on it is garbage-collected, so reuse is never observable.
"""

import math
import weakref
from collections import deque

import numpy as np
import torch
from torch import Tensor

from graphsage.runtime import memory
from graphsage.storage import spill

_MIN_POOLED_BYTES = 1 << 19
_MAX_POOLED_BYTES = 1 << 29
_MAX_IDLE_BUFFERS = 32
_MAX_IDLE_BYTES = 1 << 30
_IDLE_BUDGET_DIVISOR = 8  # Idle buffers take at most an eighth of the memory budget.
_MAX_OVERSIZE_FACTOR = 2
_CACHE_LINE_BYTES = 64

# The size of sampled batches varies a little. So a new buffer has 1/16 of headroom, and it evicts the idle buffers
# that were only slightly too small for the request.
_HEADROOM_DIVISOR = 16
_OUTGROWN_FRACTION = 0.8

# NumPy has no bf16, so a tensor is allocated as an array of the same item size and viewed as its own dtype.
_NUMPY_DTYPE_BY_ITEM_SIZE: dict[int, type[np.generic]] = {1: np.uint8, 2: np.int16, 4: np.float32, 8: np.float64}

# Oldest first. Weak reference callbacks run at any point of any thread, so only atomic deque operations are used.
_idle_buffers: deque[np.ndarray] = deque(maxlen=_MAX_IDLE_BUFFERS)
# For the id of each buffer in use, the weak reference whose callback recycles it.
_active_references: dict[int, weakref.ref[np.ndarray]] = {}


def allocate_tensor(*shape: int, dtype: torch.dtype, device: torch.device | None = None) -> Tensor:
    """Return an uninitialized tensor, which comes from the pool if it is large and on the CPU."""
    is_small = math.prod(shape) * dtype.itemsize < _MIN_POOLED_BYTES
    if is_small or (device is not None and device.type != "cpu"):
        return torch.empty(shape, dtype=dtype, device=device)
    tensor = torch.from_numpy(allocate_array(*shape, dtype=_NUMPY_DTYPE_BY_ITEM_SIZE[dtype.itemsize]))
    return tensor if tensor.dtype == dtype else tensor.view(dtype)


def allocate_spillable(*shape: int, dtype: torch.dtype, device: torch.device) -> Tensor:
    """Return an uninitialized tensor, which is backed by a spill file if it is too large for the memory budget."""
    if device.type != "cpu" or not memory.should_spill(math.prod(shape) * dtype.itemsize):
        return allocate_tensor(*shape, dtype=dtype, device=device)
    return torch.from_numpy(spill.allocate_array(shape, _NUMPY_DTYPE_BY_ITEM_SIZE[dtype.itemsize])).view(dtype)


def allocate_array(*shape: int, dtype: type[np.generic] = np.float32) -> np.ndarray:
    """Return an uninitialized array from the pool, aligned to a cache line.

    Keep a reference to the array itself: a NumPy view of it does not prevent the buffer from being recycled.
    """
    byte_count = math.prod(shape) * np.dtype(dtype).itemsize
    buffer = _acquire_buffer(byte_count)
    array: np.ndarray = np.ndarray(shape, dtype, buffer)
    if byte_count <= _MAX_POOLED_BYTES:
        _active_references[id(buffer)] = weakref.ref(array, lambda _: _return_buffer(buffer))
    return array


def ensure_contiguous_rows(x: Tensor) -> Tensor:
    """Return the matrix `x` if each of its rows is contiguous, as kernels require, and otherwise a copy."""
    if x.stride(1) == 1 or x.shape[1] == 1:
        return x
    return allocate_tensor(*x.shape, dtype=x.dtype, device=x.device).copy_(x)


def release() -> None:
    """Return the memory of all idle buffers to the operating system."""
    _idle_buffers.clear()


def _return_buffer(
    buffer: np.ndarray,
    active_references: dict[int, weakref.ref[np.ndarray]] = _active_references,
    idle_buffers: deque[np.ndarray] = _idle_buffers,
) -> None:
    """Mark `buffer` as idle. The default arguments keep both containers reachable during interpreter shutdown."""
    del active_references[id(buffer)]
    idle_buffers.append(buffer)


def _acquire_buffer(byte_count: int) -> np.ndarray:
    """Return the smallest idle buffer that fits `byte_count`, preferring the most recently used, or a new one."""
    idle = _drain_idle_buffers()
    fitting = [buffer for buffer in reversed(idle) if byte_count <= len(buffer) <= _MAX_OVERSIZE_FACTOR * byte_count]
    if fitting:
        acquired = min(fitting, key=len)
    else:
        acquired = _allocate_aligned_buffer(byte_count + byte_count // _HEADROOM_DIVISOR)
        idle = [buffer for buffer in idle if not _OUTGROWN_FRACTION * byte_count < len(buffer) < byte_count]
        max_idle_bytes = min(_MAX_IDLE_BYTES, memory.get_memory_budget() // _IDLE_BUDGET_DIVISOR)
        while sum(map(len, idle)) > max_idle_bytes:
            del idle[0]
    _idle_buffers.extend([buffer for buffer in idle if buffer is not acquired])
    return acquired


def _drain_idle_buffers() -> list[np.ndarray]:
    idle = []
    try:
        while _idle_buffers:
            idle.append(_idle_buffers.popleft())
    except IndexError:  # Another thread took the last buffer.
        pass
    return idle


def _allocate_aligned_buffer(byte_count: int) -> np.ndarray:
    """Allocate with NumPy, which requests huge pages from the operating system. PyTorch does not."""
    buffer = np.empty(byte_count + _CACHE_LINE_BYTES, np.uint8)
    padding = -buffer.ctypes.data % _CACHE_LINE_BYTES
    return buffer[padding:]
