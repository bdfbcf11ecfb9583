"""Sorting edges by row, on disk if there are too many for memory."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from itertools import chain, pairwise
from typing import TypeVar

import numpy as np

from graphsage.graph.block import Block
from graphsage.graph.validation import as_tensor
from graphsage.kernels import CSR
from graphsage.storage.spill import SpillableArrayBuilder

ROW_SHIFT = 32  # An edge's int64 key has its row in the upper 32 bits, and its column in the lower.

# Keys that are sampled from each sorted run. Every so many of all samples is a boundary between ranges of rows, so
# that a range holds about as many edges as a run.
_SAMPLES_PER_RUN = 256
# A block with few edges still has an offset for every node. With more rows, it may spill even if it is one chunk.
_MAX_RESIDENT_ROWS = 1 << 21

Chunk = TypeVar("Chunk")

# The keys of some edges, followed by any number of arrays with a value for each of them.
EdgeArrays = Sequence[np.ndarray]


def sort_by_row(
    chunks: Sequence[Chunk], load_chunk: Callable[[Chunk], EdgeArrays], num_rows: int
) -> Iterator[tuple[range, EdgeArrays]]:
    """Yield consecutive ranges that cover `range(num_rows)`, each with all its edges, sorted by key.

    Each chunk is sorted into a run that may spill to disk. Each range of rows is then gathered from all runs. The
    keys that `load_chunk` returns may be sorted in place, so they must not be shared.
    """
    if len(chunks) == 1:
        yield range(num_rows), _sort_by_key(load_chunk(chunks[0]))
        return

    run_offsets = [0]
    sampled_rows = []

    def sort_chunk(chunk: Chunk) -> EdgeArrays:
        run = _sort_by_key(load_chunk(chunk))
        keys = run[0]
        run_offsets.append(run_offsets[-1] + len(keys))
        sampled_rows.append(keys[:: len(keys) // _SAMPLES_PER_RUN + 1] >> ROW_SHIFT)
        return run

    columns = concatenate_columns(sort_chunk(chunk) for chunk in chunks)
    inner_bounds = np.sort(np.concatenate(sampled_rows))[_SAMPLES_PER_RUN::_SAMPLES_PER_RUN]
    row_bounds = np.unique([0, *inner_bounds, num_rows]).astype(np.int64)
    key_bounds = row_bounds << ROW_SHIFT
    offsets_by_run = [start + columns[0][start:stop].searchsorted(key_bounds) for start, stop in pairwise(run_offsets)]

    for index, (first_row, stop_row) in enumerate(pairwise(row_bounds.tolist())):
        slices = [slice(offsets[index], offsets[index + 1]) for offsets in offsets_by_run]
        yield range(first_row, stop_row), _sort_by_key([_gather_slices(column, slices) for column in columns])


def concatenate_columns(chunks: Iterable[Sequence[np.ndarray]]) -> list[np.ndarray]:
    """Concatenate the first array of every chunk, the second of every chunk, and so on, spilling large results."""
    builders: list[SpillableArrayBuilder] = []
    for chunk in chunks:
        if not builders:
            builders = [SpillableArrayBuilder() for _ in chunk]
        for builder, values in zip(builders, chunk, strict=True):
            builder.append(values)
    return [builder.build() for builder in builders]


def concatenate_row_chunks(blocks: Iterable[Block]) -> Block:
    """Concatenate the blocks of consecutive row ranges of a full graph, one at a time, spilling large results."""
    remaining_blocks = iter(blocks)
    first = next(remaining_blocks)
    second = next(remaining_blocks, None)
    if second is None and first.num_targets <= _MAX_RESIDENT_ROWS:
        return first

    indptr = SpillableArrayBuilder()
    indptr.append(np.zeros(1, np.int64))
    indices = SpillableArrayBuilder()
    value_builders = [None if values is None else SpillableArrayBuilder() for values in first.edge_values]
    for block in chain([first], [] if second is None else [second], remaining_blocks):
        indptr.append(block.csr.indptr[1:].numpy() + len(indices))
        indices.append(block.csr.indices.numpy())
        for builder, values in zip(value_builders, block.edge_values, strict=True):
            if builder is not None:
                assert values is not None
                builder.append(values.numpy())

    csr = CSR(as_tensor(indptr.build()), as_tensor(indices.build()), first.num_sources)
    weights, features, times = [None if builder is None else as_tensor(builder.build()) for builder in value_builders]
    return replace(first, csr=csr, weights=weights, edge_features=features, times=times)


def _sort_by_key(edges: EdgeArrays) -> EdgeArrays:
    keys = edges[0]
    if len(edges) == 1:
        keys.sort()
        return edges
    order = keys.argsort()
    return [values[order] for values in edges]


def _gather_slices(values: np.ndarray, slices: list[slice]) -> np.ndarray:
    return np.concatenate([values[rows] for rows in slices])
