"""The named blocks of a dataset's relations, for use without a fitted model."""

from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from graphsage.data.dataset import Dataset, Direction, EdgeTable, Relation
from graphsage.data.temporal import apply_cutoff
from graphsage.features.coalesce import build_edge_blocks
from graphsage.features.edge_encoder import parse_nonnegative_weights
from graphsage.graph import Block, RelationBlocks


class NamedBlocks(NamedTuple):
    """The `relations` and `relation_names` of a `TensorGraph`."""

    blocks: RelationBlocks
    names: tuple[str, ...]


def format_block_name(relation: Relation, direction: Direction) -> str:
    """Return the name in `TensorGraph.relation_names` of the block of `relation` in `direction`."""
    name = str(relation) if relation.name else "edges"
    return f"rev_{name}" if direction == Direction.OUT else name


def build_relation_blocks(dataset: Dataset) -> NamedBlocks:
    """Build the blocks that a graph from tables exposes to layers and loaders.

    Unlike the blocks of a fitted encoder, these have no edge features and their weights are not normalized. A directed
    relation within one node type has only its incoming block, as in an `edge_index`.
    """
    names, blocks = zip(*_iter_named_blocks(dataset), strict=True)
    return NamedBlocks(blocks, names)


def count_directed_edges(dataset: Dataset) -> int:
    """Return the number of edges of `build_relation_blocks`, with the blocks of only one relation in memory."""
    return sum(block.num_edges for _, block in _iter_named_blocks(dataset))


def _iter_named_blocks(dataset: Dataset) -> Iterator[tuple[str, Block]]:
    for relation, edges in apply_cutoff(dataset, None).edges.items():
        directions = dataset.get_directions(relation)
        if not relation.is_bipartite:
            directions = directions[:1]
        weights = _read_relation_weights(relation, edges, dataset.roles.weight)
        blocks = build_edge_blocks(edges, dataset.num_nodes, directions, weights=weights, normalize_weights=False)
        for direction, block in zip(directions, blocks, strict=True):
            float_weights = None if block.weights is None else block.weights.float()
            yield format_block_name(relation, direction), replace(block, weights=float_weights)


def _read_relation_weights(relation: Relation, edges: EdgeTable, weight_column: str | None) -> np.ndarray | None:
    if not weight_column or edges.times is not None:
        return None
    # In a typed graph, only a subset of the relations may have weights.
    if relation.name and not edges.table.find_column(weight_column):
        return None
    return parse_nonnegative_weights(edges.table.get_column(weight_column))
