"""The nodes that can be the source or the target of a predicted edge."""

from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import numpy as np
import torch
from torch import Tensor

from graphsage.data.dataset import Dataset, Relation
from graphsage.graph.validation import as_tensor
from graphsage.storage.spill import make_index_mask

_MIN_NODES_PER_SIDE = 3


class RelationStructure(NamedTuple):
    """The symmetry of the predicted relation.

    Attributes:
        is_symmetric: Whether (u, v) and (v, u) are the same edge.
        is_bipartite: Whether sources and targets are disjoint sets of nodes.
    """

    is_symmetric: bool
    is_bipartite: bool

    @classmethod
    def from_relation(cls, relation: Relation, *, is_implicit_bipartite: bool, directed: bool) -> Self:
        is_bipartite = is_implicit_bipartite or relation.is_bipartite
        return cls(is_symmetric=not (is_bipartite or directed), is_bipartite=is_bipartite)


@dataclass(frozen=True)
class CandidateSets:
    """The possible endpoints of an edge.

    Attributes:
        sources: Sorted int32 node indices.
        targets: Sorted int32 node indices.
        is_symmetric: See `RelationStructure`.
        is_bipartite: See `RelationStructure`.
        node_time: For every node of the graph, the time from which it exists. None if all always exist.
    """

    sources: Tensor
    targets: Tensor
    is_symmetric: bool
    is_bipartite: bool
    node_time: Tensor | None = None

    @classmethod
    def from_dataset(cls, dataset: Dataset, relation: Relation, *, is_implicit_bipartite: bool) -> Self:
        structure = RelationStructure.from_relation(
            relation, is_implicit_bipartite=is_implicit_bipartite, directed=dataset.roles.directed
        )
        is_target = None
        if is_implicit_bipartite:
            is_target = make_index_mask(dataset.num_nodes, dataset.edges[relation].targets)
        return cls.from_node_indices(
            dataset.get_node_indices(relation.source),
            dataset.get_node_indices(relation.target),
            structure,
            is_target=is_target,
            node_time=None if dataset.node_times is None else as_tensor(dataset.node_times),
        )

    @classmethod
    def from_node_indices(
        cls,
        source_nodes: np.ndarray,
        target_nodes: np.ndarray,
        structure: RelationStructure,
        *,
        is_target: np.ndarray | None = None,
        node_time: Tensor | None = None,
    ) -> Self:
        """Build the sets from the nodes of the relation's two types.

        Args:
            source_nodes: Sorted indices of the nodes of the source type.
            target_nodes: Sorted indices of the nodes of the target type.
            structure: The symmetry of the relation.
            is_target: For an implicitly bipartite relation, a mask over all nodes that divides its one type in two.
            node_time: For every node, the time from which it exists.
        """
        if is_target is not None:
            source_nodes = source_nodes[~is_target[source_nodes]]
            target_nodes = target_nodes[is_target[target_nodes]]
        return cls(
            sources=as_tensor(source_nodes).int(),
            targets=as_tensor(target_nodes).int(),
            is_symmetric=structure.is_symmetric,
            is_bipartite=structure.is_bipartite,
            node_time=node_time,
        )

    @property
    def excludes_both_directions(self) -> bool:
        """Whether an existing edge excludes each of its endpoints from the other's recommendations."""
        return self.is_symmetric or self.is_bipartite

    def count_pairs(self) -> int:
        """Return the number of distinct edges that could exist, without self-loops."""
        targets_per_source = len(self.targets) if self.is_bipartite else len(self.targets) - 1
        num_ordered_pairs = len(self.sources) * targets_per_source
        return num_ordered_pairs // 2 if self.is_symmetric else num_ordered_pairs

    def filter_nodes(self, node_mask: Tensor) -> Self:
        return replace(
            self, sources=self.sources[node_mask[self.sources]], targets=self.targets[node_mask[self.targets]]
        )

    def mask_existing(self, nodes: Tensor, times: Tensor | None) -> Tensor:
        """Return whether `nodes` exist at `times`. The two broadcast. Without node times, the result is a scalar."""
        if self.node_time is None or times is None:
            return torch.tensor(True)
        return self.node_time[nodes] <= times

    def get_existing_targets(self, time: Tensor | None) -> Tensor:
        if self.node_time is None or time is None:
            return self.targets
        return self.targets[self.mask_existing(self.targets, time)]

    def sample_targets(self, times: Tensor | None, num_rows: int, num_samples: int) -> Tensor:
        """Return [num_rows, num_samples] targets, drawn uniformly from those that exist at each row's time."""
        shape = (num_rows, num_samples)
        if self.node_time is None or times is None:
            return self.targets[torch.randint(len(self.targets), shape)]
        target_times, order = self.node_time[self.targets].sort(stable=True)
        num_existing = torch.searchsorted(target_times, times, right=True).view(-1, 1)
        return self.targets[order][(torch.rand(shape, dtype=torch.float64) * num_existing).long()]


def detect_implicit_bipartite(dataset: Dataset, relation: Relation) -> bool:
    """Return whether a relation within one node type connects two disjoint sets, such as users and items.

    No node may be both a source and a target. A graph with fewer edges than nodes could be so by chance.
    """
    if relation.is_bipartite:
        return False
    edge_table = dataset.edges[relation]
    is_source = make_index_mask(dataset.num_nodes, edge_table.sources)
    is_target = make_index_mask(dataset.num_nodes, edge_table.targets)
    num_sources = int(is_source.sum())
    num_targets = int(is_target.sum())
    return (
        min(num_sources, num_targets) >= _MIN_NODES_PER_SIDE
        and not (is_source & is_target).any()
        and len(edge_table.sources) >= num_sources + num_targets
    )
