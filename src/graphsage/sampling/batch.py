"""One mini-batch: seed nodes and their sampled neighborhoods."""

from collections.abc import Mapping, Sequence
from functools import cached_property
from types import SimpleNamespace
from typing import NamedTuple

import torch
from torch import Tensor

from graphsage.graph import Features, RelationBlocks
from graphsage.graph.block import concatenate_blocks, concatenate_optional, concatenate_tensors
from graphsage.graph.features import take_rows, to_dense
from graphsage.graph.graph import to_edge_index
from graphsage.graph.subgraph import renumber_sources
from graphsage.graph.transfer import copy_on_side_stream


class InnerHop(NamedTuple):
    """A sampled hop other than the outermost, whose sources have been renumbered."""

    blocks: RelationBlocks  # Their sources are node indices in the graph.
    local_indices: list[Tensor]  # For each block, its edges' sources as indices into the batch's nodes.
    num_sources: int  # The number of the batch's nodes after this hop.


class Batch:
    """Seed nodes with their sampled neighborhoods, as `NeighborLoader` yields them.

    Pass the batch to `gs.nn.GraphSAGE`, or give its `x` and `edge_index` to any other model. Those are built only on
    first use. Each entry of the graph's `node_data`, such as `y`, is an attribute with a row for each row of `x`.

    Nodes are listed in the order in which they were first reached, so the seeds come first, and every layer's targets
    are a prefix of its sources.

    Attributes:
        seeds: `[batch_size]` int64, the seeds' indices in the graph.
        batch_size: The number of seeds.
        positions: `[batch_size]`, the index of each seed in the loader's `seeds`. None without a loader.
        features: The features of the whole graph, not copied.
        cutoffs: The cutoff time of each node whose neighbors were sampled, or None without times.
        pair_data: The tensors that `LinkNeighborLoader` adds, each of which is also an attribute.
    """

    def __init__(
        self,
        features: Features,
        seeds: Tensor,
        *,
        expanded_nodes: Tensor,
        inner_hops: Sequence[InnerHop],
        outer_hop: RelationBlocks,
        is_layered: bool,
        is_disjoint: bool,
        cutoffs: Tensor | None,
        node_data: Mapping[str, Tensor],
        positions: Tensor | None,
    ) -> None:
        """Hold the result of `sampling.neighbor_sampler.sample_batch`.

        Args:
            features: `[graph_nodes, ...]`.
            seeds: `[batch_size]` node indices.
            expanded_nodes: The int32 indices of all nodes whose neighbors were sampled, seeds first.
            inner_hops: Every hop but the outermost, starting at the seeds.
            outer_hop: The outermost hop. Its sources are not renumbered.
            is_layered: Each hop has a row for every node reached so far, and not only for the new ones.
            is_disjoint: Each seed has its own tree of neighbors, so a node may be listed several times.
            cutoffs: The cutoff of each of `expanded_nodes`, or None.
            node_data: `[graph_nodes, ...]` tensors to offer as attributes.
            positions: `[batch_size]`, or None.
        """
        self.features = features
        self.seeds = seeds.long()
        self.batch_size = len(seeds)
        self.cutoffs = cutoffs
        self.positions = positions
        self.pair_data: dict[str, Tensor] = {}
        self._expanded_nodes = expanded_nodes
        self._inner_hops = inner_hops
        self._outer_hop = outer_hop
        self._is_layered = is_layered
        self._is_disjoint = is_disjoint
        self._node_data = node_data
        # The first layer's blocks, with a row for each expanded node, over all nodes of the graph.
        self._global_blocks = _concatenate_hops([*(hop.blocks for hop in self._first_layer_inner_hops), outer_hop])

    @property
    def num_hops(self) -> int:
        """The number of sampled hops, which is the number of layers that the batch is for."""
        return len(self._inner_hops) + 1

    @property
    def num_nodes(self) -> int:
        """The number of rows of `x`."""
        return len(self.n_id)

    @property
    def num_edges(self) -> int:
        """The number of sampled edges, in all relations."""
        return sum(block.num_edges for block in self._global_blocks)

    @property
    def has_trainable_weights(self) -> bool:
        """Whether any edge weight requires a gradient."""
        return any(block.weights is not None and block.weights.requires_grad for block in self._global_blocks)

    @cached_property
    def n_id(self) -> Tensor:
        """`[num_nodes]` int64, the index in the graph of each row of `x`."""
        source_ids = self._local_blocks[0].source_ids
        assert source_ids is not None
        return source_ids.long()

    @property
    def input_cutoffs(self) -> Tensor:
        """`[num_nodes]` float64, the cutoff of each row of `x`, in a batch that was sampled with cutoffs."""
        assert self.cutoffs is not None
        if not self._is_disjoint:
            return self.cutoffs[:1].expand(self.num_nodes)
        target_cutoffs = self.cutoffs[len(self.cutoffs) - self._outer_hop[0].num_targets :]
        return torch.cat([self.cutoffs, *propagate_cutoffs(target_cutoffs, self._outer_hop)])

    @cached_property
    def x(self) -> Tensor:
        """`[num_nodes, ...]`, the dense features of the batch's nodes, seeds first."""
        return to_dense(self._gathered_features)

    @cached_property
    def edge_index(self) -> Tensor:
        """`[2, num_edges]` int64, sources and targets as rows of `x`, sorted by target within each relation."""
        return torch.cat([to_edge_index(block) for block in self._local_blocks], dim=1)

    @property
    def edge_weight(self) -> Tensor | None:
        """`[num_edges]` in the order of `edge_index`, or None if the graph has no weights."""
        return concatenate_optional([block.weights for block in self._global_blocks])

    @property
    def edge_attr(self) -> Tensor | None:
        """`[num_edges, ...]` in the order of `edge_index`, or None if the graph has no edge features."""
        return concatenate_optional([block.edge_features for block in self._global_blocks])

    @property
    def edge_time(self) -> Tensor | None:
        """`[num_edges]` float64 in the order of `edge_index`, or None if the graph has no times."""
        return concatenate_optional([block.times for block in self._global_blocks])

    def get_layer_inputs(self, *, copy_features: bool) -> tuple[Features, list[RelationBlocks]]:
        """Return the first layer's features, and the blocks of every layer.

        Args:
            copy_features: Gather the rows `n_id`, which a layer that transforms every source needs. Other layers
                read the features of the whole graph in place.

        Returns:
            The `[num_nodes, ...]` or `[graph_nodes, ...]` features, and the matching `get_layer_blocks`.
        """
        features = self._gathered_features if copy_features else self.features
        return features, self.get_layer_blocks(renumbered=copy_features)

    def get_layer_blocks(self, *, renumbered: bool) -> list[RelationBlocks]:
        """Return the blocks that each layer aggregates over.

        Args:
            renumbered: The first layer's sources are the rows `n_id`. Otherwise they are all nodes of the graph.

        Returns:
            One block for each relation, for each layer from first to last. A layer's targets are the next one's
            sources, and the last layer's targets are the seeds.
        """
        layers = [self._local_blocks if renumbered else self._global_blocks]
        for depth in reversed(range(len(self._inner_hops))):
            hops = [self._inner_hops[depth]] if self._is_layered else self._inner_hops[: depth + 1]
            blocks = _concatenate_hops([hop.blocks for hop in hops])
            source_ids = self._expanded_nodes[: hops[-1].num_sources]
            layers.append(_apply_local_indices(blocks, [hop.local_indices for hop in hops], source_ids))
        return layers

    def get_input_nodes(self) -> Tensor:
        """List the nodes whose features the first layer reads, without the cost of renumbering them.

        Returns:
            A vector of int32 indices in the graph, with repeats.
        """
        return torch.cat([self._expanded_nodes, *(block.csr.indices for block in self._outer_hop)])

    def transfer_features(self, device: torch.device, consumer_stream: torch.cuda.Stream | None) -> None:
        """Gather the rows `n_id` of the features and copy them to a device, ahead of their use.

        Args:
            device: Where the first layer will run.
            consumer_stream: The CUDA stream that will read them, or None on any other kind of device.
        """
        self._gathered_features = copy_on_side_stream(self._gathered_features, device, consumer_stream)

    def to(self, device: torch.device | str, non_blocking: bool = False) -> "Batch | SimpleNamespace":
        """Copy the batch's tensors to a device, for a model that takes `x` and `edge_index`.

        Args:
            device: The destination.
            non_blocking: As in `torch.Tensor.to`.

        Returns:
            This batch if it is on `device` already. Otherwise a namespace with `x`, `edge_index`, `edge_weight`,
            `edge_attr`, `edge_time`, `n_id`, `seeds`, `batch_size`, `num_nodes`, `pair_data` and `node_data`.
        """
        if torch.empty(0, device=device).device == self.seeds.device:
            return self
        tensors: dict[str, Tensor | None] = {name: values[self.n_id] for name, values in self._node_data.items()}
        tensors.update(
            x=self.x,
            edge_index=self.edge_index,
            edge_weight=self.edge_weight,
            edge_attr=self.edge_attr,
            edge_time=self.edge_time,
            n_id=self.n_id,
            seeds=self.seeds,
            **self.pair_data,
        )
        copies = {
            name: None if tensor is None else tensor.to(device, non_blocking=non_blocking)
            for name, tensor in tensors.items()
        }
        namespace = SimpleNamespace(**copies)
        namespace.batch_size = self.batch_size
        namespace.num_nodes = self.num_nodes
        return namespace

    def __getattr__(self, name: str) -> Tensor:
        # Unpickling looks up attributes before `_node_data` exists, so reading it as an attribute would recurse.
        if name in self.__dict__.get("pair_data", ()):
            return self.pair_data[name]
        if name in self.__dict__.get("_node_data", ()):
            return self._node_data[name][self.n_id]
        raise AttributeError(f"The batch has no {name!r}, and neither has the graph's node_data.")

    @property
    def _first_layer_inner_hops(self) -> Sequence[InnerHop]:
        """The inner hops whose edges the first layer reads. A layered batch's outer hop covers all targets itself."""
        return () if self._is_layered else self._inner_hops

    @cached_property
    def _local_blocks(self) -> RelationBlocks:
        """`_global_blocks`, with the sources renumbered to the batch's nodes."""
        nodes, outer_indices = append_hop_sources(self._expanded_nodes, self._outer_hop, is_disjoint=self._is_disjoint)
        indices_by_hop = [*(hop.local_indices for hop in self._first_layer_inner_hops), outer_indices]
        return _apply_local_indices(self._global_blocks, indices_by_hop, nodes)

    @cached_property
    def _gathered_features(self) -> Features:
        return take_rows(self.features, self.n_id.int())


def append_hop_sources(nodes: Tensor, hop: RelationBlocks, *, is_disjoint: bool) -> tuple[Tensor, list[Tensor]]:
    """Like `renumber_sources`, but if `is_disjoint`, every edge's source is appended, even if it is listed already."""
    if not is_disjoint:
        return renumber_sources(nodes, hop)
    edge_counts = [block.num_edges for block in hop]
    local_indices = torch.arange(len(nodes), len(nodes) + sum(edge_counts), dtype=torch.int32, device=nodes.device)
    return torch.cat([nodes, *(block.csr.indices for block in hop)]), list(local_indices.split(edge_counts))


def propagate_cutoffs(target_cutoffs: Tensor, hop: RelationBlocks) -> list[Tensor]:
    """Give the source of each edge the cutoff of its target. Return one tensor for each relation."""
    return [target_cutoffs.index_select(0, block.csr.expand_row_indices()) for block in hop]


def _concatenate_hops(hops: Sequence[RelationBlocks]) -> RelationBlocks:
    """Concatenate the targets of several hops, relation by relation."""
    return tuple(concatenate_blocks(blocks) for blocks in zip(*hops, strict=True))


def _apply_local_indices(
    blocks: RelationBlocks, indices_by_hop: Sequence[Sequence[Tensor]], source_ids: Tensor
) -> RelationBlocks:
    """Renumber the sources of concatenated hops. `indices_by_hop[hop][relation]` indexes `source_ids`."""
    renumbered_blocks = []
    for relation_index, block in enumerate(blocks):
        indices = concatenate_tensors([hop_indices[relation_index] for hop_indices in indices_by_hop])
        renumbered_blocks.append(block.with_sources(indices, source_ids))
    return tuple(renumbered_blocks)
