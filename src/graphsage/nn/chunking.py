"""Computation over a chunk of rows at a time. A result that exceeds the memory budget is spilled to a file."""

import math
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass

import torch
from torch import Tensor, nn

from graphsage.graph import Features, RelationBlocks
from graphsage.graph.edge_set import build_one_hot_csr
from graphsage.graph.features import slice_rows
from graphsage.graph.transfer import get_device, list_tensors, to_device
from graphsage.graph.validation import validate_indices
from graphsage.kernels import buffers, cpu, get_backend
from graphsage.kernels.backend import Activation
from graphsage.nn.compat import get_compute_dtype
from graphsage.nn.linear import apply_linear
from graphsage.nn.linear_operator import SparseOperator, apply_and_concat
from graphsage.runtime.context import get_process_group
from graphsage.runtime.distributed import ProcessGroup
from graphsage.runtime.memory import should_spill, split_into_chunks

FLOAT32_BYTES = 4

# Clustering the targets pays once the source rows outgrow the CPU's caches and each is read several times.
MIN_CLUSTERED_NODES = 100_000
MIN_CLUSTERED_DEGREE = 8

# Above this size, page faults dominate `index_select` and its gradient, so pooled buffers are used instead.
MAX_UNPOOLED_BYTES = 1 << 24

RowSelection = Tensor | slice


def _should_cluster(blocks: RelationBlocks, row_bytes: int) -> bool:
    block = blocks[0]
    num_targets = block.num_targets
    is_full_graph = block.roots is None and block.full_degrees is None and block.num_sources == num_targets
    is_large = num_targets >= MIN_CLUSTERED_NODES and block.num_edges >= MIN_CLUSTERED_DEGREE * num_targets
    if not (is_full_graph and is_large and get_backend(block.csr.indices) is cpu):
        return False
    # Workers must agree on the order, and a spill file that is written at random reaches the disk many times over.
    return not get_process_group().is_distributed and not should_spill(num_targets * row_bytes)


class TargetChunks:
    """A partition of the targets of `blocks` into chunks of `chunk_size`, for outputs of `row_bytes` each.

    On a large full graph a chunk is a cluster of nodes that share neighbors, which halves the cost of gathering.
    Otherwise it is a slice.
    """

    def __init__(self, blocks: RelationBlocks, chunk_size: int, row_bytes: int) -> None:
        self.blocks = blocks
        first = blocks[0]
        self.rows: list[RowSelection]
        if _should_cluster(blocks, row_bytes):
            order = first.get_cached("cluster_order", lambda: cpu.compute_cluster_order(first.csr))
            self.rows = list(order.split(chunk_size))
        else:
            starts = range(0, max(first.num_targets, 1), chunk_size)
            self.rows = [slice(start, min(start + chunk_size, first.num_targets)) for start in starts]
        self._cache: dict[int, RelationBlocks] = {}
        self._use_cache = not should_spill(sum(tensor.nbytes for tensor in list_tensors(blocks)))

    def get_blocks(self, index: int) -> RelationBlocks:
        """Return the blocks of chunk `index`. They are kept for the next layer if all of them fit in memory."""
        if index in self._cache:
            return self._cache[index]
        rows = self.rows[index]
        if isinstance(rows, slice):
            blocks = tuple(block.slice_rows(rows.start, rows.stop) for block in self.blocks)
        else:
            blocks = tuple(block.sample(rows) for block in self.blocks)
        if self._use_cache:
            self._cache[index] = blocks
        return blocks


@dataclass(frozen=True)
class LazyOutput:
    """A layer's output that is not computed yet.

    If the next layer begins by projecting it to fewer channels, it is never stored at its full width.
    """

    shape: tuple[int, ...]
    chunks: TargetChunks
    compute_chunk: Callable[[RelationBlocks], Tensor]

    def __len__(self) -> int:
        return self.shape[0]

    def materialize(self, transform: Callable[[Tensor], Tensor] | None = None) -> Tensor:
        """Compute all rows, applying the row-wise `transform` to each chunk before it is stored."""

        def compute_values(index: int) -> Tensor:
            values = self.compute_chunk(self.chunks.get_blocks(index))
            return values if transform is None else transform(values)

        chunk_rows = self.chunks.rows
        if len(chunk_rows) == 1 and isinstance(chunk_rows[0], slice):
            return compute_values(0)
        process_group = get_process_group()
        if 1 < process_group.world_size <= len(chunk_rows):
            chunk_values = _compute_across_workers(chunk_rows, compute_values, process_group)
        else:
            chunk_values = map(compute_values, range(len(chunk_rows)))
        return assemble_chunks(len(self), zip(chunk_rows, chunk_values, strict=True))


LayerInput = Features | LazyOutput


def materialize_input(x: LayerInput) -> Features:
    """Return `x`, computing it first if it is lazy."""
    return x.materialize() if isinstance(x, LazyOutput) else x


def _compute_across_workers(
    chunk_rows: list[RowSelection], compute_values: Callable[[int], Tensor], process_group: ProcessGroup
) -> Iterator[Tensor]:
    """Yield the values of every chunk. In each round, every worker computes one chunk and broadcasts it.

    There must be at least as many chunks as workers, so that each worker learns the row shape in the first round.
    """
    for round_start in range(0, len(chunk_rows), process_group.world_size):
        local_index = round_start + process_group.rank
        if local_index < len(chunk_rows):
            local_values = compute_values(local_index).contiguous()
        for rank, rows in enumerate(chunk_rows[round_start : round_start + process_group.world_size]):
            assert isinstance(rows, slice)
            if rank == process_group.rank:
                values = local_values
            else:
                values = local_values.new_empty(rows.stop - rows.start, *local_values.shape[1:])
            torch.distributed.broadcast(values, rank)
            yield values


def assemble_chunks(row_count: int, chunks: Iterable[tuple[RowSelection, Tensor]]) -> Tensor:
    """Return a tensor of `row_count` rows, filled from one or more `(rows, values)` chunks."""
    out = None
    for rows, values in chunks:
        if out is None:
            out = buffers.allocate_spillable(row_count, *values.shape[1:], dtype=values.dtype, device=values.device)
        if isinstance(rows, slice):
            out[rows] = values
        else:
            get_backend(out).scatter_rows(buffers.ensure_contiguous_rows(values.flatten(1)), rows, out.flatten(1))
    assert out is not None
    return out


def compute_in_chunks(
    row_count: int, row_width: int, compute: Callable[[slice], Tensor], *, force: bool = False
) -> Tensor:
    """Return `compute(slice(0, row_count))` within the memory budget, where a row needs about `row_width` values.

    The rows are split if they exceed the budget, or with `force`, but never while gradients are enabled.
    """
    row_bytes = FLOAT32_BYTES * row_width
    if torch.is_grad_enabled() or not (force or should_spill(row_count * row_bytes)):
        return compute(slice(0, row_count))
    return assemble_chunks(row_count, ((rows, compute(rows)) for rows in split_into_chunks(row_count, row_bytes)))


def map_rows(
    transform: Callable[[Features], Tensor], x: LayerInput, out_channels: int, *, device: torch.device | None = None
) -> Tensor:
    """Apply a row-wise `transform` with `out_channels` outputs, on `device`. The result is on the device of `x`."""
    if isinstance(x, LazyOutput):
        return x.materialize(transform)
    input_device = get_device(x)
    row_width = out_channels * math.prod(x.shape[2:])
    if device is None or device == input_device:
        return compute_in_chunks(len(x), row_width, lambda rows: transform(slice_rows(x, rows)))

    def transform_on_device(rows: slice) -> Tensor:
        return transform(to_device(slice_rows(x, rows), device)).to(input_device)

    return compute_in_chunks(len(x), row_width, transform_on_device, force=True)


def project_and_activate(x: Features, layer: nn.Linear, activation: Activation) -> Tensor:
    """Return `activation(layer(x))` within the memory budget, on the device of `x`."""

    def transform_rows(rows: Features) -> Tensor:
        return apply_linear([(rows, layer.weight)], layer.bias, get_compute_dtype(layer.weight), activation=activation)

    return map_rows(transform_rows, x, layer.out_features, device=layer.weight.device)


def select_rows(x: Tensor, rows: Tensor | None) -> Tensor:
    """Return `x[rows]` within the memory budget. It is `x` itself if `rows` is None or lists all rows in order."""
    if rows is None:
        return x
    if len(rows) == len(x) and (rows == torch.arange(len(x), device=rows.device)).all():
        return x
    if x.requires_grad and x.ndim == 2 and x.is_cpu and x.nbytes > MAX_UNPOOLED_BYTES:
        selection = build_one_hot_csr(validate_indices("rows", rows, len(x)), len(x))
        return apply_and_concat([SparseOperator(selection)], x, x.dtype)
    row_width = math.prod(x.shape[1:])
    return compute_in_chunks(len(rows), row_width, lambda chunk: x.index_select(0, rows[chunk].to(x.device)))
