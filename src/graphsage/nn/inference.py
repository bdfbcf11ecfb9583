"""The executors that compute layers with PyTorch: on entire blocks, or for exact inference in chunks of targets."""

import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import Protocol, cast

import torch
from torch import Tensor
from torch.utils.checkpoint import checkpoint

from graphsage.graph import Features, RelationBlocks, SparseRows
from graphsage.graph.features import take_rows, to_dense
from graphsage.graph.subgraph import exceeds_k_hop_limits, renumber_sources
from graphsage.graph.transfer import get_device, to_device
from graphsage.nn.chunking import FLOAT32_BYTES, LayerInput, LazyOutput, TargetChunks, materialize_input
from graphsage.nn.conv import SAGEConv
from graphsage.nn.walk import LayerExecutor, walk_layers
from graphsage.runtime.memory import get_memory_budget, get_spill_threshold, should_spill

# A chunk of exact inference has about this many input values, which bounds its memory.
CPU_CHUNK_VALUES = 1 << 23
ACCELERATOR_CHUNK_VALUES = 1 << 26
# Under a small memory budget, a CPU chunk has one value for this many bytes of budget, down to a quarter of its size.
_BUDGET_BYTES_PER_CHUNK_VALUE = 1024
_MAX_CHUNK_REDUCTION = 4

_SUBGRAPH_BYTES_PER_EDGE = 16


class LayerStack(Protocol):
    """What the executors need from a network. `GraphSAGE` implements and documents it."""

    hidden_channels: int

    def get_conv(self, depth: int) -> SAGEConv: ...

    def project_input(self, x: Features) -> Features: ...

    def bind_layer(self, depth: int, x: LayerInput, blocks: RelationBlocks) -> Callable[[RelationBlocks], Tensor]: ...

    def run_layer(self, depth: int, x: LayerInput, blocks: RelationBlocks) -> Tensor: ...


class TensorExecutor(LayerExecutor[LayerInput]):
    """Runs `network` over `blocks_by_layer`, in which each layer's targets are a prefix of the previous layer's."""

    def __init__(self, network: LayerStack, blocks_by_layer: Sequence[RelationBlocks]) -> None:
        self.network = network
        self.blocks_by_layer = blocks_by_layer

    def compute_levels(self, x: Features, levels: range) -> list[Tensor]:
        """Walk all layers from the node features `x`, and return the output nodes' rows at each of `levels`."""
        kept = walk_layers(self, x, range(len(self.blocks_by_layer)), keep=levels)
        return cast(list[Tensor], list(kept.values()))  # They are results of `select_outputs`.

    def project_input(self, x: LayerInput) -> Features:
        return self.network.project_input(materialize_input(x))

    def materialize(self, x: LayerInput) -> Features:
        return materialize_input(x)

    def select_outputs(self, level: int, x: LayerInput) -> Tensor:
        features = materialize_input(x)
        last_block = self.blocks_by_layer[-1][0]
        is_last_input = level == len(self.blocks_by_layer) - 1
        if is_last_input and last_block.roots is not None:
            return to_dense(take_rows(features, last_block.roots))
        rows = to_dense(features)
        return rows if len(rows) == last_block.num_targets else rows[: last_block.num_targets]


class BlockExecutor(TensorExecutor):
    """Computes all targets of a layer at once. The inputs must be on the network's device.

    With `recompute`, every layer but the first saves only its input, and is computed again in the backward pass.
    """

    def __init__(
        self, network: LayerStack, blocks_by_layer: Sequence[RelationBlocks], *, recompute: bool = False
    ) -> None:
        super().__init__(network, blocks_by_layer)
        self.recompute = recompute

    def run_layer(self, depth: int, x: LayerInput) -> Tensor:
        blocks = self.blocks_by_layer[depth]
        if self.recompute and depth > 0 and torch.is_grad_enabled():
            return checkpoint(self.network.run_layer, depth, x, blocks, use_reentrant=False)
        return self.network.run_layer(depth, x, blocks)


class ChunkedExecutor(TensorExecutor):
    """Computes each layer lazily, `chunk_size` targets at a time, or as many as suit the cache if that is None.

    If the blocks are not on `device`, the network's, each chunk is sent there and its result is sent back.
    """

    def __init__(
        self,
        network: LayerStack,
        blocks_by_layer: Sequence[RelationBlocks],
        *,
        device: torch.device,
        chunk_size: int | None = None,
    ) -> None:
        super().__init__(network, blocks_by_layer)
        self.device = device
        self.chunk_size = chunk_size
        self._chunks: TargetChunks | None = None

    def run_layer(self, depth: int, x: LayerInput) -> LazyOutput:
        blocks = self.blocks_by_layer[depth]
        if self._chunks is None or self._chunks.blocks is not blocks:  # The layers of a full graph share their chunks.
            self._chunks = self._split_targets(x, blocks)
        shape = (blocks[0].num_targets, self.network.get_conv(depth).out_channels, *x.shape[2:])
        if get_device(blocks) == self.device:
            return LazyOutput(shape, self._chunks, self.network.bind_layer(depth, x, blocks))
        compute_chunk = partial(_run_layer_on_device, self.network, self.device, depth, materialize_input(x))
        return LazyOutput(shape, self._chunks, compute_chunk)

    def _split_targets(self, x: LayerInput, blocks: RelationBlocks) -> TargetChunks:
        dense_channels = 0 if isinstance(x, SparseRows) else x.shape[1]
        row_width = max(self.network.hidden_channels, dense_channels) * math.prod(x.shape[2:])
        chunk_size = self.chunk_size or max(1, _get_chunk_values(get_device(blocks)) // row_width)
        return TargetChunks(blocks, chunk_size, FLOAT32_BYTES * row_width)


def _get_chunk_values(device: torch.device) -> int:
    if device.type != "cpu":
        return ACCELERATOR_CHUNK_VALUES
    budgeted_values = get_memory_budget() // _BUDGET_BYTES_PER_CHUNK_VALUE
    return min(CPU_CHUNK_VALUES, max(budgeted_values, CPU_CHUNK_VALUES // _MAX_CHUNK_REDUCTION))


def _run_layer_on_device(
    network: LayerStack, device: torch.device, depth: int, x: Features, blocks: RelationBlocks
) -> Tensor:
    """Compute one chunk on `device`, sending only the rows of `x` that it reads. The result is sent back."""
    first = blocks[0]
    source_rows, local_indices = renumber_sources(first.get_root_rows(), blocks)
    source_ids = source_rows if first.source_ids is None else first.source_ids.index_select(0, source_rows)
    local_blocks = tuple(
        block.with_sources(indices, source_ids) for block, indices in zip(blocks, local_indices, strict=True)
    )
    sources = to_device(take_rows(x, source_rows), device)
    return network.run_layer(depth, sources, to_device(local_blocks, device)).to(source_rows.device)


def should_extract_subgraph(seeds: Tensor, relations: RelationBlocks, num_hops: int) -> bool:
    """Return whether inference for `seeds` should run on their `num_hops` neighborhood instead of the full graph.

    Once the seeds and their direct neighbors outnumber the nodes, the full graph is no more work. A subgraph must
    also fit in memory, which the full graph need not.
    """
    num_nodes = relations[0].num_sources
    neighbor_count = sum(int(block.csr.degrees[seeds].sum()) for block in relations)
    if len(seeds) + neighbor_count >= num_nodes:
        return False
    num_edges = sum(block.num_edges for block in relations)
    if not should_spill(_SUBGRAPH_BYTES_PER_EDGE * num_edges):
        return True
    max_edges = get_spill_threshold() // _SUBGRAPH_BYTES_PER_EDGE
    return not exceeds_k_hop_limits(relations, seeds, num_hops, max_nodes=num_nodes, max_edges=max_edges)
