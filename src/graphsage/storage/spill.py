"""Arrays that spill to memory-mapped files when they are too large for the memory budget.

The operating system removes the files however the process ends.
"""

import math
import mmap
import os
import tempfile
import weakref
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO, Protocol

import numpy as np
import torch
from numpy.typing import DTypeLike

from graphsage.errors import InputError
from graphsage.runtime import memory
from graphsage.storage import paging

_DESCRIPTOR_DIRECTORY = Path("/dev/fd")  # Linux and macOS name each open file here.
_INDEX_BYTES = 8
_MASK_WORKING_BYTES = 16  # For each row: the index, and the temporary arrays of the function that computes the mask.

# The size of each large array that a builder left in memory and that is still alive, by the array's id.
_resident_bytes: dict[int, int] = {}


class RowIndexable(Protocol):
    """An array, or an object that returns arrays when it is indexed by rows."""

    def __getitem__(self, rows: slice | np.ndarray, /) -> np.ndarray: ...


def get_spill_directory() -> str:
    """Return TMPDIR if it is set. Otherwise prefer /var/tmp, because /tmp is often held in memory."""
    if "TMPDIR" not in os.environ and os.access("/var/tmp", os.W_OK):
        return "/var/tmp"
    return tempfile.gettempdir()


@contextmanager
def report_spill_errors() -> Iterator[None]:
    """Convert an `OSError` from writing a spill file, such as a full disk, to an `InputError` with the remedy."""
    try:
        yield
    except OSError as error:
        raise InputError(
            f"Cannot write a spill file in {get_spill_directory()}: {error.strerror or error}. "
            "Free some space there, or name another directory in TMPDIR."
        ) from None


def create_spill_file() -> IO[bytes]:
    """Open an unbuffered temporary file in the spill directory."""
    with report_spill_errors():
        return tempfile.TemporaryFile(dir=get_spill_directory(), buffering=0)


def map_file(file: IO[bytes]) -> np.ndarray:
    """Map a file as a writable uint8 array, and close the file.

    A table may have thousands of mappings. On Unix, Python's would each keep a file descriptor, of which there are
    few, so PyTorch maps the file by name. Windows cannot open the file again, and has no such limit on its handles.
    """
    with file:
        num_bytes = file.seek(0, os.SEEK_END)
        if not num_bytes:
            return np.empty(0, np.uint8)
        path = _DESCRIPTOR_DIRECTORY / str(file.fileno())
        if not path.exists():
            return np.frombuffer(mmap.mmap(file.fileno(), num_bytes), np.uint8)
        mapping = torch.from_file(str(path), shared=True, size=num_bytes, dtype=torch.uint8)
    paging.request_huge_pages(mapping)
    return mapping.numpy()


def allocate_array(shape: tuple[int, ...], dtype: DTypeLike) -> np.ndarray:
    """Like `np.empty`, but backed by a spill file if the array is large."""
    num_bytes = math.prod(shape) * np.dtype(dtype).itemsize
    if not memory.should_spill(num_bytes):
        return np.empty(shape, dtype)
    file = create_spill_file()
    # The space is reserved now, because writing to a mapping on a full disk kills the process.
    with report_spill_errors():
        file.truncate(num_bytes)
        if hasattr(os, "posix_fallocate"):
            os.posix_fallocate(file.fileno(), 0, num_bytes)
    return map_file(file).view(dtype).reshape(shape)


class SpillableArrayBuilder:
    """Concatenates chunks of rows, in memory at first and in a spill file once they become large.

    All chunks must have the same dtype and row shape, and at least one must be appended.
    """

    def __init__(self, *, on_disk: bool = False) -> None:
        self._file = create_spill_file() if on_disk else None
        self._pending_chunks: list[np.ndarray] = []
        self._empty_chunk = np.empty(0)  # Records the dtype and the row shape.
        self._num_bytes = 0
        self._row_count = 0

    def __len__(self) -> int:
        return self._row_count

    def append(self, rows: np.ndarray) -> None:
        self._pending_chunks.append(rows)
        self._empty_chunk = rows[:0].copy()
        self._num_bytes += rows.nbytes
        self._row_count += len(rows)
        if self._file is None and self._should_spill():
            self._file = create_spill_file()
        if self._file is not None:
            while self._pending_chunks:
                _write_array(self._file, self._pending_chunks.pop(0))

    def build(self) -> np.ndarray:
        """Return all rows as one array. The builder cannot be used afterwards."""
        if self._file is not None:
            paging.trim_heap()  # Releases the memory of the chunks.
            row_shape = self._empty_chunk.shape[1:]
            return map_file(self._file).view(self._empty_chunk.dtype).reshape(self._row_count, *row_shape)
        chunks = self._pending_chunks
        self._pending_chunks = []
        array = chunks[0] if len(chunks) == 1 else np.concatenate(chunks)
        if array.nbytes > memory.MIN_CHUNK_BYTES:
            _resident_bytes[id(array)] = array.nbytes
            weakref.finalize(array, _resident_bytes.pop, id(array), None)
        return array

    def _should_spill(self) -> bool:
        """Return whether this array is large by itself, or together with those that other builders left in memory."""
        if memory.should_spill(2 * self._num_bytes):  # Concatenating in memory holds every row twice.
            return True
        if self._num_bytes <= memory.MIN_CHUNK_BYTES:
            return False
        # The dictionary is copied because a finalizer may remove an entry at any time.
        return memory.should_spill(self._num_bytes + sum(_resident_bytes.copy().values()))


def _write_array(file: IO[bytes], array: np.ndarray) -> None:
    remaining_bytes = np.ascontiguousarray(array).reshape(-1).view(np.uint8)
    with report_spill_errors():
        while len(remaining_bytes):  # An unbuffered write may be partial.
            written_count = file.write(remaining_bytes.data)
            remaining_bytes = remaining_bytes[written_count:]


def concatenate_chunks(chunks: Iterable[np.ndarray]) -> np.ndarray:
    """Like `np.concatenate`, but consuming one chunk at a time and spilling a large result."""
    builder = SpillableArrayBuilder()
    for chunk in chunks:
        builder.append(chunk)
    return builder.build()


def compute_in_chunks(row_count: int, row_bytes: float, compute: Callable[[slice], np.ndarray]) -> np.ndarray:
    """Return `compute(slice(0, row_count))` within the memory budget. Each row's result must depend on it alone."""
    return concatenate_chunks(compute(chunk) for chunk in memory.split_into_chunks(row_count, row_bytes))


def take_in_chunks(values: RowIndexable, indices: np.ndarray) -> np.ndarray:
    """Return `values[indices]` within the memory budget."""
    row_bytes = max(values[:1].nbytes, _INDEX_BYTES)
    return compute_in_chunks(len(indices), row_bytes, lambda chunk: values[indices[chunk]])


def find_nonzero_in_chunks(row_count: int, compute_mask: Callable[[slice], np.ndarray]) -> np.ndarray | None:
    """Return the indices that are True in a mask which is computed a chunk at a time, or None if all of them are."""
    chunks = memory.split_into_chunks(row_count, _MASK_WORKING_BYTES)
    packed_masks = [np.packbits(compute_mask(chunk)) for chunk in chunks]
    if sum(int(np.bitwise_count(packed_mask).sum()) for packed_mask in packed_masks) == row_count:
        return None
    return concatenate_chunks(
        np.flatnonzero(np.unpackbits(packed_mask)) + chunk.start
        for packed_mask, chunk in zip(packed_masks, chunks, strict=True)
    )


def make_index_mask(size: int, indices: np.ndarray) -> np.ndarray:
    """Return a boolean array of length `size` that is True at `indices`, which may repeat."""
    mask = np.zeros(size, bool)
    for chunk in memory.split_into_chunks(len(indices), _INDEX_BYTES):
        mask[indices[chunk]] = True
    return mask
