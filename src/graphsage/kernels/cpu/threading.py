"""How many threads a kernel uses, and exclusive access to Numba's thread pool."""

import os
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager

import numba
import torch

# With fewer element operations than this, waking a thread costs more than it saves.
_MIN_WORK_PER_THREAD = 40_000


class _ThreadState(threading.local):
    is_single_threaded = False
    synchronized_thread_count: int | None = None  # PyTorch's thread count when Numba's was last set from it.


_thread_state = _ThreadState()
# Numba's fallback threading layer aborts the process when two threads enter it at once.
_pool_lock = threading.Lock()
# GNU OpenMP's threads do not survive a fork.
_is_forked_child = False


def _mark_forked_child() -> None:
    global _is_forked_child
    _is_forked_child = True


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_mark_forked_child)

# On macOS, PyTorch and scikit-learn each bundle an OpenMP runtime, and Numba's OpenMP layer can crash beside them.
# NUMBA_THREADING_LAYER takes precedence over this order.
if sys.platform == "darwin" and "NUMBA_THREADING_LAYER_PRIORITY" not in os.environ:
    numba.config.THREADING_LAYER_PRIORITY = ["tbb", "workqueue", "omp"]


@contextmanager
def use_single_thread() -> Iterator[None]:
    """Run the calling thread's kernels without the thread pool.

    This is for a thread that may wait for the disk inside a kernel, and must not hold the pool's lock meanwhile.
    """
    previous = _thread_state.is_single_threaded
    _thread_state.is_single_threaded = True
    try:
        yield
    finally:
        _thread_state.is_single_threaded = previous


def choose_thread_count(work: int) -> int:
    """Return the number of threads for `work` element operations, which is at most PyTorch's thread count."""
    if _is_forked_child or _thread_state.is_single_threaded:
        return 1
    return max(1, min(torch.get_num_threads(), numba.config.NUMBA_NUM_THREADS, work // _MIN_WORK_PER_THREAD))


def run_in_pool(parallel_function: Callable[..., None], *arguments: object) -> None:
    """Call a function compiled with `parallel=True`, with exclusive access to the pool."""
    with _pool_lock:
        _synchronize_thread_count()
        parallel_function(*arguments)


def _synchronize_thread_count() -> None:
    """Set Numba's thread count, which is local to the calling thread, if PyTorch's has changed."""
    thread_count = torch.get_num_threads()
    if _thread_state.synchronized_thread_count == thread_count:
        return
    numba.set_num_threads(min(thread_count, numba.config.NUMBA_NUM_THREADS))
    if torch.get_num_threads() != thread_count:  # Starting Numba's pool resets OpenMP's thread count.
        torch.set_num_threads(thread_count)
    _thread_state.synchronized_thread_count = thread_count
