"""Preparing the next batch while the current one is computed, where that means waiting for a disk or a GPU copy."""

from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import nullcontext
from contextvars import copy_context
from typing import TypeVar

from torch import Tensor

from graphsage.graph import Features, RelationBlocks, SparseRows
from graphsage.graph.transfer import list_tensors
from graphsage.kernels import CSR
from graphsage.kernels.cpu.threading import use_single_thread
from graphsage.runtime.memory import exceeds_page_cache
from graphsage.storage.paging import prefetch_rows

T = TypeVar("T")


def prefetch_results(jobs: Iterable[Callable[[], T]], *, reads_disk: bool, needs_transfer: bool = False) -> Iterator[T]:
    """Yield each job's result. If the jobs read a disk or copy to a device, a thread runs one job ahead.

    With or without the thread, the next job is taken from `jobs` before a result is yielded, so that creating the
    jobs draws the same random numbers either way.
    """
    if not (reads_disk or needs_transfer):
        for job in _read_one_ahead(jobs):
            yield job()
        return

    def run_job(job: Callable[[], T]) -> T:
        # A job that waits for the disk leaves the other cores to the training step.
        with use_single_thread() if reads_disk else nullcontext():
            return job()

    with ThreadPoolExecutor(max_workers=1) as executor:
        futures = (executor.submit(copy_context().run, run_job, job) for job in jobs)
        for future in _read_one_ahead(futures):
            yield future.result()


def is_on_disk(features: Features, relations: RelationBlocks) -> bool:
    """Return whether the graph is too large for the page cache, so that sampling from it reads the disk."""
    tensors = list_tensors([features, relations])
    return tensors[0].is_cpu and exceeds_page_cache(sum(tensor.nbytes for tensor in tensors))


def prefetch_edges(relations: RelationBlocks, rows: Tensor) -> None:
    """Start reading the edges of `rows`, and their values, from disk."""
    for block in relations:
        _prefetch_csr_rows(block.csr, block.edge_values, rows)


def prefetch_features(x: Features, rows: Tensor) -> None:
    """Start reading the features of `rows` from disk."""
    if isinstance(x, SparseRows):
        _prefetch_csr_rows(x.csr, [x.values], rows)
    else:
        starts = rows.long().numpy()
        prefetch_rows(x, starts, starts + 1)


def _prefetch_csr_rows(csr: CSR, values: Iterable[Tensor | None], rows: Tensor) -> None:
    starts = csr.indptr[rows].numpy()
    stops = csr.indptr[rows + 1].numpy()
    for tensor in (csr.indices, *values):
        if tensor is not None:
            prefetch_rows(tensor, starts, stops)


def _read_one_ahead(items: Iterable[T]) -> Iterator[T]:
    """Yield each item only after the next one has been taken from `items`."""
    pending: list[T] = []
    for item in items:
        pending.append(item)
        if len(pending) > 1:
            yield pending.pop(0)
    yield from pending
