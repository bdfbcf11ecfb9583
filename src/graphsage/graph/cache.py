"""Caches of derived values that live as long as the object they were derived from.

Values are built outside inference mode, because a tensor created in that mode could not be used for training later.
"""

import weakref
from collections.abc import Callable, Hashable, Sequence
from functools import cached_property
from typing import Generic, NamedTuple, TypeVar, cast

import torch
from torch import Tensor

from graphsage.kernels import cpu

T = TypeVar("T")


class CacheMixin:
    """Gives an immutable object, such as a block, a cache that every layer and step shares."""

    @cached_property
    def _cache(self) -> dict[Hashable, object]:
        return {}

    def get_cached(self, key: Hashable, build: Callable[[], T]) -> T:
        """Return `build()`, which is called only on the first request for `key`."""
        if key not in self._cache:
            with torch.inference_mode(False):
                self._cache[key] = build()
        return cast(T, self._cache[key])

    def get_cached_for(self, key: Hashable, inputs: Sequence[object], build: Callable[[], T]) -> T:
        """Like `get_cached`, for a value that also depends on `inputs`. Only that of the latest objects is kept."""
        input_ids = [id(value) for value in inputs]
        entry = cast(tuple[Sequence[object], T] | None, self._cache.get(key))
        if entry is None or [id(value) for value in entry[0]] != input_ids:
            with torch.inference_mode(False):
                entry = (inputs, build())  # This keeps `inputs` alive, so that no other object can take their ids.
            self._cache[key] = entry
        return entry[1]


class _Conversion(NamedTuple, Generic[T]):
    tensor_reference: weakref.ref[Tensor]  # Its callback evicts this conversion.
    signature: Hashable
    value: T


class ConversionCache(Generic[T]):
    """The converted form of each of a user's tensors, kept while the tensor is alive and unchanged.

    A converted value must not refer to its tensor, or neither would ever be freed.
    """

    def __init__(self) -> None:
        self._conversions: dict[int, _Conversion[T]] = {}

    def __contains__(self, tensor: Tensor) -> bool:
        return id(tensor) in self._conversions

    def get(self, tensor: Tensor, settings: Hashable, convert: Callable[[], T]) -> T:
        """Return `convert()`, which is called again only if `settings` or the contents of `tensor` have changed."""
        key = id(tensor)
        signature = (settings, tensor.shape, tensor.dtype, compute_fingerprint(tensor))
        conversion = self._conversions.get(key)
        if conversion is None or conversion.signature != signature:
            tensor_reference = weakref.ref(tensor, lambda _: self._conversions.pop(key, None))
            with torch.inference_mode(False), torch.no_grad():
                conversion = _Conversion(tensor_reference, signature, convert())
            self._conversions[key] = conversion
        return conversion.value


def compute_fingerprint(tensor: Tensor) -> Hashable:
    """Return a value that changes when the tensor's contents do, or a unique object if that cannot be detected.

    PyTorch's version counter misses edits through NumPy or `.data`, so on the CPU, where it is cheap, the memory
    itself is hashed.
    """
    if not tensor.is_cpu:
        return object() if tensor.is_inference() else (tensor._version, tensor.device)
    if tensor.layout == torch.strided:
        return cpu.compute_fingerprint(tensor)
    if tensor.layout == torch.sparse_csr:
        components = [tensor.crow_indices(), tensor.col_indices(), tensor.values()]
    elif tensor.layout == torch.sparse_coo:
        components = [tensor._indices(), tensor._values()]  # The public accessors reject an uncoalesced tensor.
    else:
        return object()
    return tuple(cpu.compute_fingerprint(component) for component in components)
