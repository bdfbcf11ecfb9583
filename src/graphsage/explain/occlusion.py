"""Attribution by occlusion: remove a node's edges or zero a column, and recompute the score. It suits every model."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import NamedTuple

import torch
from torch import Tensor

from graphsage.evaluation.group_testing import find_strongest_effects
from graphsage.features.columns import ColumnSpan
from graphsage.features.occlusion import InputColumn, OccludedScore, zero_edge_columns, zero_node_features
from graphsage.graph import TensorGraph

_BEAM_WIDTH = 2  # The number of strongest nodes in a hop whose neighbors are tested next.

# Divisors of the evaluation budget.
_OUTER_HOP_DIVISOR = 4
_REPORTED_COLUMN_DIVISOR = 8  # Each reported column costs two more evaluations.
_MIN_REPORTED_COLUMNS = 3


class NodeEffect(NamedTuple):
    """How far the score falls without the edges of `node`, which is `hops` away from the example."""

    node: int
    effect: float
    hops: int


class ColumnEffect(NamedTuple):
    """How far the score falls if a column is zeroed in all nodes, in the example's nodes, and in all other nodes."""

    name: str
    effect: float
    example_effect: float
    neighbor_effect: float


class OcclusionExplainer:
    """Measures how the score of one example depends on the nodes and columns around it.

    Args:
        graph: A subgraph that contains the example's receptive field.
        example_nodes: The example's own nodes: one node, or all nodes of a graph.
        compute_score: Maps `graph`, or a perturbed copy, to the number to explain.
        max_evaluations: The budget of calls to `compute_score` for each search.
    """

    def __init__(
        self,
        graph: TensorGraph,
        example_nodes: Tensor,
        compute_score: Callable[[TensorGraph], float],
        *,
        max_evaluations: int,
    ) -> None:
        self._graph = graph
        self._example_nodes = example_nodes
        self._compute_score = compute_score
        self._max_evaluations = max_evaluations
        self._original_score = compute_score(graph)
        self._edge_rows = [block.csr.expand_row_indices() for block in graph.relations]

    def compute_node_effects(self, max_hops: int, *, is_pair: bool = False) -> list[NodeEffect]:
        """Test the direct neighbors, then hop by hop those of the strongest nodes; for a whole graph, its own nodes.

        Returns:
            The measured effects, in descending order.
        """
        if is_pair or len(self._example_nodes) == 1:
            effects = self._search_neighbors(max_hops)
        else:
            effects = self._measure_nodes(self._example_nodes, hops=1)
        return sorted(effects, key=lambda node_effect: -node_effect.effect)

    def _search_neighbors(self, max_hops: int) -> list[NodeEffect]:
        effects = []
        frontier = self._example_nodes.int()
        is_visited = self._make_node_mask(frontier)
        for hops in range(1, max_hops + 1):
            neighbors = torch.cat([block.sample(frontier).csr.indices for block in self._graph.relations]).unique()
            neighbors = neighbors[~is_visited[neighbors]]
            is_visited[neighbors] = True
            hop_effects = self._measure_nodes(neighbors, hops=hops)
            effects.extend(hop_effects)
            strongest_nodes = [node_effect.node for node_effect in hop_effects[:_BEAM_WIDTH] if node_effect.effect]
            frontier = torch.tensor(strongest_nodes, dtype=torch.int32)
        return effects

    def _measure_nodes(self, nodes: Tensor, *, hops: int) -> list[NodeEffect]:
        """Return the effects of the strongest of `nodes`, in descending order of magnitude."""
        max_evaluations = self._max_evaluations if hops == 1 else self._max_evaluations // _OUTER_HOP_DIVISOR
        effects = find_strongest_effects(
            len(nodes), lambda indices: self._compute_isolation_effect(nodes[indices]), max_evaluations
        )
        node_effects = [NodeEffect(int(nodes[index]), effect, hops) for index, effect in effects.items()]
        return sorted(node_effects, key=lambda node_effect: -abs(node_effect.effect))

    def _compute_isolation_effect(self, nodes: Tensor) -> float:
        is_removed = self._make_node_mask(nodes)
        relations = tuple(
            block.filter_edges(~(is_removed[block.csr.indices] | is_removed[rows]))
            for block, rows in zip(self._graph.relations, self._edge_rows, strict=True)
        )
        return self._original_score - self._compute_score(self._graph.replace(relations=relations))

    def compute_column_effects(self, column_spans: Sequence[ColumnSpan]) -> list[ColumnEffect]:
        """Return the effects of the strongest of the columns, in descending order of magnitude."""
        is_example = self._make_node_mask(self._example_nodes)
        compute_effect = partial(self._compute_zeroing_effect, column_spans)
        effects = find_strongest_effects(
            len(column_spans), partial(compute_effect, node_mask=torch.ones_like(is_example)), self._max_evaluations
        )
        reported_count = max(_MIN_REPORTED_COLUMNS, self._max_evaluations // _REPORTED_COLUMN_DIVISOR)
        strongest = sorted(effects, key=lambda index: -abs(effects[index]))[:reported_count]
        return [
            ColumnEffect(
                name=column_spans[index].name,
                effect=effects[index],
                example_effect=compute_effect(torch.tensor([index]), node_mask=is_example),
                neighbor_effect=compute_effect(torch.tensor([index]), node_mask=~is_example),
            )
            for index in strongest
        ]

    def _compute_zeroing_effect(
        self, column_spans: Sequence[ColumnSpan], span_indices: Tensor, *, node_mask: Tensor
    ) -> float:
        features = [column_spans[index].features for index in span_indices.tolist()]
        return self._original_score - self._compute_score(zero_node_features(self._graph, features, node_mask))

    def compute_edge_column_effects(
        self, columns: Sequence[InputColumn], compute_occluded_score: OccludedScore | None
    ) -> list[ColumnEffect]:
        """Return the effects of the strongest edge columns. Only an edge has `compute_occluded_score`."""

        def compute_effect(indices: Tensor, *, in_example: bool = True, in_graph: bool = True) -> float:
            selected = [columns[index] for index in indices.tolist()]
            graph = zero_edge_columns(self._graph, selected) if in_graph else self._graph
            if in_example and compute_occluded_score is not None:
                return self._original_score - compute_occluded_score(graph, selected)
            return self._original_score - self._compute_score(graph)

        effects = find_strongest_effects(len(columns), compute_effect, self._max_evaluations // _OUTER_HOP_DIVISOR)
        column_effects = []
        for index, effect in effects.items():
            column_effect = ColumnEffect(columns[index].name, effect, example_effect=0.0, neighbor_effect=effect)
            if columns[index].own_features is not None:
                column_effect = column_effect._replace(
                    example_effect=compute_effect(torch.tensor([index]), in_graph=False),
                    neighbor_effect=compute_effect(torch.tensor([index]), in_example=False),
                )
            column_effects.append(column_effect)
        return column_effects

    def _make_node_mask(self, nodes: Tensor) -> Tensor:
        return torch.zeros(self._graph.num_nodes, dtype=torch.bool).index_fill_(0, nodes.long(), True)
