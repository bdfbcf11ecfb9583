"""Copying blocks and features to another device.

Each function accepts a tensor, a `CSR`, a `Block`, `SparseRows`, or nested tuples and lists of them. Anything else,
such as None, passes through unchanged.
"""

from dataclasses import replace
from functools import cache
from typing import TypeVar, cast

import torch
from torch import Tensor

from graphsage.graph.block import Block
from graphsage.graph.features import SparseRows
from graphsage.kernels import CSR

T = TypeVar("T")

_MAX_PINNED_BYTES = 1 << 30  # Pinned memory cannot be paged out, and PyTorch keeps it for reuse.


def list_tensors(value: object) -> list[Tensor]:
    """List every tensor that `value` contains."""
    if isinstance(value, Tensor):
        return [value]
    if isinstance(value, CSR):
        return [value.indptr, value.indices]
    if isinstance(value, SparseRows):
        return list_tensors([value.csr, value.values])
    if isinstance(value, Block):
        node_values = [value.roots, value.full_degrees, value.source_ids, value.window_counts]
        return list_tensors([value.csr, value.edge_values, node_values])
    if isinstance(value, tuple | list):
        return [tensor for element in value for tensor in list_tensors(element)]
    return []


def get_device(value: object) -> torch.device:
    """Return the device of the first tensor that `value` contains."""
    if isinstance(value, Tensor | Block | SparseRows):
        return value.device
    return list_tensors(value)[0].device


def to_device(value: T, device: torch.device) -> T:
    """Copy `value` to `device`. An object that is already there is returned itself, and so keeps its caches."""
    return cast(T, _copy_to_device(value, device))


def get_current_stream(device: torch.device) -> torch.cuda.Stream | None:
    """Return the calling thread's CUDA stream, or None for any other kind of device."""
    return torch.cuda.current_stream(device) if device.type == "cuda" else None


def copy_on_side_stream(value: T, device: torch.device, consumer_stream: torch.cuda.Stream | None) -> T:
    """Like `to_device`, but overlapping with the work on `consumer_stream`, which will read the result.

    It blocks until the copy is complete, so it should be called from a background thread.
    """
    if consumer_stream is None:
        return to_device(value, device)
    copy_stream = _get_copy_stream(device)
    with torch.cuda.stream(copy_stream):
        value = to_device(value, device)
    copy_stream.synchronize()
    # Otherwise the allocator could reuse this memory for the next copy while a step still reads it.
    for tensor in list_tensors(value):
        tensor.record_stream(consumer_stream)
    return value


@cache
def _get_copy_stream(device: torch.device) -> torch.cuda.Stream:
    return torch.cuda.Stream(device)


def _copy_to_device(value: object, device: torch.device) -> object:
    if isinstance(value, Tensor):
        return _copy_tensor(value, device)
    if isinstance(value, tuple | list):
        return type(value)(_copy_to_device(element, device) for element in value)
    if not isinstance(value, CSR | SparseRows | Block) or get_device(value) == device:
        return value
    if isinstance(value, CSR):
        return CSR(to_device(value.indptr, device), to_device(value.indices, device), value.num_columns)
    if isinstance(value, SparseRows):
        return SparseRows(to_device(value.csr, device), to_device(value.values, device))
    return replace(
        value,
        csr=to_device(value.csr, device),
        weights=to_device(value.weights, device),
        edge_features=to_device(value.edge_features, device),
        roots=to_device(value.roots, device),
        full_degrees=to_device(value.full_degrees, device),
        source_ids=to_device(value.source_ids, device),
        times=to_device(value.times, device),
        window_counts=to_device(value.window_counts, device),
    )


def _copy_tensor(tensor: Tensor, device: torch.device) -> Tensor:
    is_upload = tensor.is_cpu and device.type == "cuda"
    if is_upload and 0 < tensor.nbytes <= _MAX_PINNED_BYTES and not tensor.requires_grad:
        # From pinned memory, a copy does not wait for the work that the GPU has queued.
        return tensor.contiguous().pin_memory().to(device, non_blocking=True)
    return tensor.to(device)
