"""The tensor graph as a few flat arrays, and the blocks of it that layers read."""

from graphsage.graph.block import Block, RelationBlocks
from graphsage.graph.features import Features, SparseRows
from graphsage.graph.graph import TensorGraph

__all__ = ["Block", "Features", "RelationBlocks", "SparseRows", "TensorGraph"]
