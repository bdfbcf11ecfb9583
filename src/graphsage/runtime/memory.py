"""The memory budget, and the sizes derived from it: of a chunk of rows, and of an array that spills to disk."""

from graphsage.errors import InputError
from graphsage.runtime import system
from graphsage.runtime.context import get_context

MIN_CHUNK_BYTES = 1 << 20
MAX_CHUNK_BYTES = 1 << 27

_ARRAYS_PER_BUDGET = 8  # A few large arrays are alive at once.
_CHUNKS_PER_BUDGET = 32  # Processing a chunk makes several copies of it.
_PAGE_CACHE_FRACTION = 0.7  # Of the machine's memory. The process itself needs the rest.

# What stays in memory however much spills to disk. Nothing does for each edge.
_BYTES_PER_NODE = 150  # The id, the label and the split.
_BYTES_PER_EMBEDDING_VALUE = 28  # The weight, its gradient, Adam's two moments, the best so far, and saving them.
_FIXED_BYTES = 0.7e9  # The libraries, and one training step.
_MIN_ENFORCED_BUDGET = 1.2e9  # Given the fixed cost, a smaller budget can only mean "as little as possible".


def get_memory_budget() -> int:
    """Return the `memory` option in bytes, or without it, the lowest limit that the system sets."""
    return get_context().effective_memory_budget


def get_explicit_budget() -> int | None:
    """Return the `memory` option in bytes, or None if it was not given."""
    return get_context().memory_budget


def get_working_budget() -> float:
    """Return the bytes of the memory budget that the libraries leave for a network's weights and activations."""
    return max(get_memory_budget(), _MIN_ENFORCED_BUDGET) - _FIXED_BYTES


def get_spill_threshold() -> int:
    """Return the size in bytes of the largest array that is kept in memory."""
    return max(get_memory_budget() // _ARRAYS_PER_BUDGET, MIN_CHUNK_BYTES)


def should_spill(num_bytes: float) -> bool:
    """Return whether an array of this size belongs on disk."""
    return num_bytes > get_spill_threshold()


def get_chunk_bytes() -> int:
    """Return the size of each chunk of data that is too large to process at once."""
    return max(min(get_memory_budget() // _CHUNKS_PER_BUDGET, MAX_CHUNK_BYTES), MIN_CHUNK_BYTES)


def split_into_chunks(row_count: int, row_bytes: float, *, min_rows: int = 1) -> list[slice]:
    """Split `range(row_count)` into consecutive slices that each fit in a chunk, or hold `min_rows` rows.

    There is always at least one slice, and exactly one if all rows together are small next to the budget.
    """
    if row_count * row_bytes <= max(get_memory_budget() // _CHUNKS_PER_BUDGET, MIN_CHUNK_BYTES):
        return [slice(0, row_count)]
    chunk_size = max(int(get_chunk_bytes() / row_bytes), min_rows, 1)
    return [slice(start, min(start + chunk_size, row_count)) for start in range(0, row_count, chunk_size)]


def exceeds_page_cache(num_bytes: float) -> bool:
    """Return whether random reads of memory-mapped files of this total size will often go to the disk."""
    return num_bytes > system.get_machine_memory() * _PAGE_CACHE_FRACTION


def check_memory_budget(num_nodes: int, *, embedding_dim: int = 0) -> None:
    """Raise, before any work is done, if training cannot keep to the `memory` option.

    `embedding_dim` is the width of the vector that is learned for each node, or 0 if there is none.
    """
    budget = get_explicit_budget()
    required_bytes = _FIXED_BYTES + (_BYTES_PER_NODE + _BYTES_PER_EMBEDDING_VALUE * embedding_dim) * num_nodes
    if budget is None or required_bytes <= max(budget, _MIN_ENFORCED_BUDGET):
        return
    if embedding_dim:
        contents = f"{num_nodes:,} nodes and their learned vectors"
        remedy = "use `node_vectors='off'` or a smaller `hidden`"
    else:
        contents = f"{num_nodes:,} nodes"
        remedy = "train on a subgraph with `sample`"
    raise InputError(
        f"This job keeps about {required_bytes / 1e9:.1f} GB in memory for {contents}, which is more than `memory`. "
        f"Give it more, or {remedy}."
    )
