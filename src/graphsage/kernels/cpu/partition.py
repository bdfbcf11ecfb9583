"""Dividing work among threads and into tiles."""

import numpy as np
from numba.extending import register_jitable

from graphsage.kernels.cpu.jit import compile_inline

_register_inline = register_jitable(forceinline=True, error_model="numpy", no_cfunc_wrapper=True)


@_register_inline
def count_tiles(size: int, tile_size: int) -> int:
    """Return `ceil(size / tile_size)`. Both Python and compiled code can call this."""
    return -(-size // tile_size)


@_register_inline
def round_up(size: int, multiple: int) -> int:
    """Return `ceil(size / multiple) * multiple`. Both Python and compiled code can call this."""
    return -(-size // multiple) * multiple


@compile_inline
def partition_range(count: int, thread_id: int, num_threads: int) -> tuple[int, int]:
    """Return the `(start, stop)` of this thread's part of `range(count)`."""
    return count * thread_id // num_threads, count * (thread_id + 1) // num_threads


@compile_inline
def partition_rows(indptr: np.ndarray, thread_id: int, num_threads: int) -> tuple[int, int]:
    """Return the `(start, stop)` of this thread's rows, such that all threads get about as many rows plus edges."""
    num_rows = len(indptr) - 1
    total_work = num_rows + indptr[num_rows] - indptr[0]
    work_start, work_stop = partition_range(total_work, thread_id, num_threads)
    return _find_row_at_work(indptr, work_start), _find_row_at_work(indptr, work_stop)


@compile_inline
def _find_row_at_work(indptr: np.ndarray, work: int) -> int:
    """Return the first row that has at least `work` rows plus edges before it."""
    low = 0
    high = len(indptr) - 1
    while low < high:
        middle = (low + high) // 2
        if middle + indptr[middle] - indptr[0] < work:
            low = middle + 1
        else:
            high = middle
    return low
