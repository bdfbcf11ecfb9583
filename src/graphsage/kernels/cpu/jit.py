"""Decorators that compile kernels on first use, cache them on disk, and call them with tensors.

Two idioms recur in the kernels. An index is cast to `np.uint64` in a hot loop, so that Numba omits its check for
negative indices. A vector is passed as a matrix with one row, `vector[None]`, where `simd` loads lanes from it.
"""

import logging
import zlib
from collections.abc import Callable, Sequence
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numba
import numpy as np
import torch
from numba import types
from torch import Tensor

from graphsage.errors import InputError
from graphsage.kernels.cpu.threading import run_in_pool

if TYPE_CHECKING:
    from graphsage.kernels.cpu.numba_internals import Dispatcher

logger = logging.getLogger(__name__)

if numba.config.DISABLE_JIT:
    raise InputError("graphsage's kernels exist only as compiled code. Unset NUMBA_DISABLE_JIT.")

_KERNEL_OPTIONS: dict[str, object] = {"nogil": True, "error_model": "numpy", "no_cfunc_wrapper": True}

# Without the private API, only kernels that use no intrinsic can be compiled, and they run on one thread.
try:
    from graphsage.kernels.cpu.numba_internals import NO_REFERENCE_COUNTING, call_by_address, get_function_address
except (ImportError, AttributeError) as error:
    logger.warning("Numba %s lacks a private API, so the slower PyTorch kernels run: %s", numba.__version__, error)
    HAS_NUMBA_INTERNALS = False
else:
    _KERNEL_OPTIONS |= NO_REFERENCE_COUNTING
    HAS_NUMBA_INTERNALS = True

# With strides of 0, every index reads the same element.
_BROADCAST_ONE = np.lib.stride_tricks.as_strided(np.ones(1, np.float32), shape=(1, 1), strides=(0, 0))


def _compute_source_digest() -> int:
    """Return a checksum of the modules in `kernels` and `kernels/cpu`, and of the compiler options."""
    cpu_directory = Path(__file__).parent
    paths = sorted([*cpu_directory.glob("*.py"), *cpu_directory.parent.glob("*.py")])
    return zlib.crc32(b"".join(path.read_bytes() for path in paths) + repr(_KERNEL_OPTIONS).encode())


_SOURCE_DIGEST = _compute_source_digest()


def _create_cached_dispatcher(function: Callable[..., object], options: dict[str, object]) -> "Dispatcher":
    # Numba invalidates a cached function when its own file changes, but not when the file of a callee does. The name
    # of the cache file comes from `__qualname__`, so the digest makes an edit to any kernel module invalidate it.
    function.__qualname__ += f"_{_SOURCE_DIGEST:08x}"
    try:
        return numba.njit(function, cache=True, **options)
    except RuntimeError:  # No cache directory is writable, so every process compiles.
        return numba.njit(function, **options)


def compile_inline(function: Callable[..., object]) -> "Dispatcher":
    """Decorate a function that only compiled code calls, and into which it is inlined."""
    return numba.njit(function, no_cpython_wrapper=True, forceinline=True, **_KERNEL_OPTIONS)


def to_factor_matrix(factors: Tensor | None) -> Tensor | np.ndarray:
    """Return optional factors as a matrix, so that one compiled kernel serves calls with and without them.

    A vector becomes one column, and None becomes a matrix that holds 1 at every index.
    """
    if factors is None:
        return _BROADCAST_ONE
    return factors.unsqueeze(1) if factors.ndim == 1 else factors


class Kernel:
    """Decorates a single-threaded function over NumPy arrays, so that it can be called with tensors.

    A bf16 tensor arrives as an int16 array, which `simd` converts. The function is compiled once for each combination
    of array dtypes, so each scalar argument must have the same type in every call.
    """

    def __init__(self, function: Callable[..., object]) -> None:
        self._dispatcher = _create_cached_dispatcher(function, _KERNEL_OPTIONS)
        self._specializations: dict[tuple[int, ...], _Specialization] = {}

    def __call__(self, *arguments: object) -> Any:
        values = _convert_arguments(arguments)
        return self._get_specialization(values).function(*values)

    def _get_specialization(self, values: Sequence[object]) -> "_Specialization":
        dtype_codes = tuple([value.dtype.num for value in values if type(value) is np.ndarray])
        if dtype_codes not in self._specializations:
            argument_types = tuple(map(_infer_numba_type, values))
            self._specializations[dtype_codes] = _Specialization(self._dispatcher, argument_types)
        return self._specializations[dtype_codes]


class ParallelKernel(Kernel):
    """Decorates a serial `function(thread_id, num_threads, *arguments)` that does one thread's part of the work.

    Call it as `kernel(num_threads, *arguments)` to run it for every `thread_id` at once.
    """

    def __call__(self, *arguments: object) -> None:
        thread_id = 0
        num_threads = arguments[0] if HAS_NUMBA_INTERNALS else 1
        values = [thread_id, num_threads, *_convert_arguments(arguments[1:])]
        specialization = self._get_specialization(values)
        if num_threads == 1:
            specialization.function(*values)
        else:
            run_in_pool(specialization.parallel_launcher, specialization.address, num_threads, tuple(values[2:]))


class _Specialization:
    """The machine code of a kernel for one tuple of argument types."""

    def __init__(self, dispatcher: "Dispatcher", argument_types: tuple[types.Type, ...]) -> None:
        self._dispatcher = dispatcher
        self._argument_types = argument_types
        self.function = dispatcher.compile(argument_types)

    @cached_property
    def address(self) -> int:
        return get_function_address(self._dispatcher, self._argument_types)

    @cached_property
    def parallel_launcher(self) -> Callable[..., None]:
        """`_launch_threads`, compiled for the arguments that follow `thread_id` and `num_threads`."""
        return _launch_dispatcher.compile((types.int64, types.int64, types.Tuple(self._argument_types[2:])))


def _launch_threads(address: int, num_threads: int, arguments: tuple[object, ...]) -> None:
    """Call a kernel by address. If inlined, it would be optimized four times over and could not be cached."""
    for thread_id in numba.prange(num_threads):
        call_by_address(address, thread_id, num_threads, arguments)


_launch_dispatcher = _create_cached_dispatcher(
    _launch_threads, {"parallel": True, "nogil": True, "no_cfunc_wrapper": True}
)


def _convert_arguments(arguments: Sequence[object]) -> list[object]:
    return [_to_array(argument) if isinstance(argument, Tensor) else argument for argument in arguments]


def _to_array(tensor: Tensor) -> np.ndarray:
    """Return a view of `tensor`. A strided vector is copied, so a vector that a kernel writes must be contiguous."""
    if tensor.ndim == 1:
        tensor = tensor.contiguous()
    if tensor.dtype is torch.bfloat16:
        tensor = tensor.view(torch.int16)
    return tensor.numpy(force=tensor.requires_grad)


def _infer_numba_type(value: object) -> types.Type:
    """Type vectors as contiguous and matrices as strided, so that a slice of columns needs no new compilation."""
    if isinstance(value, np.ndarray):
        layout = "C" if value.ndim == 1 else "A"
        return types.Array(numba.from_dtype(value.dtype), value.ndim, layout)
    return types.int64 if type(value) is int else numba.typeof(value)
