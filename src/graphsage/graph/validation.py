"""Validation of users' arrays. Indices are checked here, once, because kernels check no bounds."""

from typing import TypeAlias

import numpy as np
import torch
from numpy.typing import ArrayLike
from torch import Tensor

from graphsage.errors import InputError
from graphsage.kernels import CSR

MAX_NODES = 2**31 - 2  # Node indices are int32, and so is the count of nodes plus one.

TensorLike: TypeAlias = Tensor | ArrayLike

_NUMERIC_DTYPE_CODES = "biuf"  # NumPy's codes for bool, signed, unsigned and floating point.
_MAX_ITEM_BYTES = 8  # PyTorch has no long double.


class _WritableView:
    """Presents a read-only array as writable, and keeps it alive. `torch.from_numpy` warns about read-only arrays."""

    def __init__(self, array: np.ndarray) -> None:
        self.array = array
        self.__array_interface__ = {**array.__array_interface__, "data": (array.ctypes.data, False)}


def as_tensor(values: TensorLike) -> Tensor:
    """Convert to a tensor, sharing memory where possible: also with a read-only array, since nothing writes to it."""
    if isinstance(values, Tensor):
        return values
    array = np.asarray(values)
    if array.dtype.kind not in _NUMERIC_DTYPE_CODES:
        raise InputError(f"Expected numbers, but got values of type {array.dtype}.")
    has_supported_strides = all(stride >= 0 and stride % array.itemsize == 0 for stride in array.strides)
    if array.itemsize > _MAX_ITEM_BYTES:
        array = array.astype(np.float64, order="C")
    elif not array.dtype.isnative or not has_supported_strides:
        array = array.astype(array.dtype.newbyteorder("="), order="C")
    if not array.flags.writeable:
        array = np.asarray(_WritableView(array))
    return torch.from_numpy(array)


def as_optional_tensor(values: TensorLike | None) -> Tensor | None:
    return None if values is None else as_tensor(values)


def check_node_count(num_nodes: int) -> None:
    if num_nodes > MAX_NODES:
        raise InputError(f"A graph can have {MAX_NODES:,} nodes at most, not {num_nodes:,}.")


def validate_indices(name: str, indices: TensorLike, size: int) -> Tensor:
    """Return `indices` as a contiguous int32 vector, or raise unless all are in `range(size)`."""
    tensor = as_tensor(indices)
    check_node_count(size)
    if tensor.ndim != 1:
        raise InputError(f"{name} must be a vector, but has shape {list(tensor.shape)}.")
    if tensor.numel():
        if tensor.is_floating_point() or tensor.dtype == torch.bool:
            raise InputError(f"{name} must hold integers, not {tensor.dtype}.")
        if not tensor.dtype.is_signed:
            tensor = tensor.long()  # PyTorch has no reductions for most unsigned types.
        for bound in map(int, torch.aminmax(tensor)):
            if not 0 <= bound < size:
                raise InputError(f"{name} holds {bound}, but the nodes are numbered 0 to {size - 1}.")
    return tensor.to(torch.int32).contiguous()


def validate_nodes(name: str, nodes: TensorLike, num_nodes: int) -> Tensor:
    """Convert one index, a vector of indices or a boolean mask to validated int32 indices."""
    tensor = torch.atleast_1d(as_tensor(nodes))
    if tensor.dtype == torch.bool:
        if tensor.shape != (num_nodes,):
            raise InputError(f"{name} is a mask of shape {list(tensor.shape)}, but there are {num_nodes} nodes.")
        tensor = tensor.nonzero()[:, 0]
    return validate_indices(name, tensor, num_nodes)


def validate_csr(indptr: TensorLike, indices: TensorLike, num_columns: int) -> CSR:
    """Build a CSR that kernels can trust. Arrays that already have the right dtype are shared."""
    row_offsets = as_tensor(indptr)
    columns = validate_indices("indices", indices, num_columns)
    if row_offsets.ndim != 1 or not len(row_offsets) or row_offsets.is_floating_point():
        raise InputError("indptr must be a vector of integers, one more than there are rows.")
    row_offsets = row_offsets.long().contiguous()
    if row_offsets[0] != 0 or row_offsets[-1] != len(columns) or (row_offsets.diff() < 0).any():
        raise InputError(f"indptr must rise from 0 to the number of indices, {len(columns):,}, and never fall.")
    return CSR(row_offsets, columns, num_columns)


def validate_times(name: str, times: TensorLike, count: int) -> Tensor:
    """Return `times` as a contiguous float64 vector, or raise unless it has `count` values and no NaN."""
    tensor = as_tensor(times)
    if tensor.shape != (count,):
        raise InputError(f"{name} has shape {list(tensor.shape)}, but {count} times were expected.")
    if tensor.isnan().any():
        raise InputError(f"{name} is NaN in row {int(tensor.isnan().nonzero()[0])}. Give each a time.")
    return tensor.double().contiguous()


def check_edge_values(num_edges: int, weights: Tensor | None, features: Tensor | None) -> None:
    """Raise unless the weights and features have a row for each edge, and the weights are finite."""
    if weights is not None:
        if weights.shape != (num_edges,):
            raise InputError(f"edge_weight has shape {list(weights.shape)}, but there are {num_edges} edges.")
        if not weights.isfinite().all():
            row = int((~weights.isfinite()).nonzero()[0])
            raise InputError(f"edge_weight is {weights[row].item()} in row {row}; weights must be finite.")
    if features is not None and (features.ndim == 0 or len(features) != num_edges):
        raise InputError(f"The edge features have shape {list(features.shape)}, but there are {num_edges} edges.")
