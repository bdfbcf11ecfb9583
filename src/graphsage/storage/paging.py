"""Hints to the operating system about memory pages. None of them changes a result."""

import ctypes
import mmap
import sys
from functools import cache

import numpy as np
from torch import Tensor


@cache
def _load_libc() -> ctypes.CDLL:
    return ctypes.CDLL(None)


def _call_madvise(address: int, num_bytes: int, advice: int) -> None:
    _load_libc().madvise(ctypes.c_void_p(address), ctypes.c_size_t(num_bytes), advice)


def request_huge_pages(tensor: Tensor) -> None:
    """Request huge pages for a page-aligned tensor, which avoids most page faults where they are supported."""
    if hasattr(mmap, "MADV_HUGEPAGE"):
        _call_madvise(tensor.data_ptr(), tensor.nbytes, mmap.MADV_HUGEPAGE)


def trim_heap() -> None:
    """Return freed memory to the operating system. glibc otherwise keeps it for this process."""
    if sys.platform == "linux" and hasattr(_load_libc(), "malloc_trim"):
        _load_libc().malloc_trim(0)


def prefetch_rows(tensor: Tensor, starts: np.ndarray, stops: np.ndarray) -> None:
    """Start reading the rows `tensor[starts[i]:stops[i]]` of a memory-mapped tensor from disk, without waiting.

    If the rows were simply accessed, each page fault would wait for the disk in turn.
    """
    if sys.platform == "win32" or not tensor.is_contiguous() or not tensor.numel():
        return
    page_size = mmap.PAGESIZE
    row_bytes = tensor.nbytes // len(tensor)
    base_page, page_offset = divmod(tensor.data_ptr(), page_size)
    page_count = (page_offset + tensor.nbytes + page_size - 1) // page_size

    # mincore sets the lowest bit of the byte of each page that is in memory. If it fails, nothing is requested.
    page_status = np.ones(page_count, np.uint8)
    base_address = ctypes.c_void_p(base_page * page_size)
    _load_libc().mincore(base_address, ctypes.c_size_t(page_count * page_size), page_status.ctypes)

    is_nonempty = stops > starts
    first_pages = (page_offset + starts[is_nonempty] * row_bytes) // page_size
    last_pages = (page_offset + stops[is_nonempty] * row_bytes - 1) // page_size
    is_missing = (page_status[first_pages] & page_status[last_pages] & 1) == 0
    first_pages, unique_indices = np.unique(first_pages[is_missing], return_index=True)
    last_pages = last_pages[is_missing][unique_indices]
    for first_page, last_page in zip(first_pages.tolist(), last_pages.tolist(), strict=True):
        num_bytes = (last_page + 1 - first_page) * page_size
        _call_madvise((base_page + first_page) * page_size, num_bytes, mmap.MADV_WILLNEED)
