"""Global pooling: from the nodes of each graph to one row for that graph."""

from collections.abc import Sequence
from typing import ClassVar

import torch
from torch import Tensor, nn

from graphsage.errors import InputError
from graphsage.graph import Block
from graphsage.graph.convert import build_csr
from graphsage.graph.validation import MAX_NODES, validate_indices
from graphsage.nn.aggr.reduce import reduce_neighbors
from graphsage.nn.compat import disable_compile


def pool_graphs(x: Tensor, batch: Tensor | None, size: int | None, reductions: Sequence[str]) -> Tensor:
    """Return the concatenated `reductions` of each graph's rows of `x`: `[graphs, len(reductions) * channels, *grid]`.

    `batch` and `size` are as in `GlobalPool.forward`.
    """
    num_nodes = len(x)
    if batch is None:
        batch = torch.zeros(num_nodes, dtype=torch.int32, device=x.device)
        size = 1 if size is None else size
    graph_indices = validate_indices("batch", batch, MAX_NODES if size is None else size)
    if len(graph_indices) != num_nodes:
        raise InputError(f"`batch` has {len(graph_indices)} entries, but `x` has {num_nodes} rows.")
    if size is None:
        size = int(graph_indices.max()) + 1 if num_nodes else 0
    nodes = torch.arange(num_nodes, dtype=torch.int32, device=x.device)
    nodes_by_graph, _ = build_csr(nodes, graph_indices, num_nodes, size)
    block = Block(nodes_by_graph)
    if x.ndim == 1:
        return reduce_neighbors(x[:, None], block, reductions)[:, 0]
    return reduce_neighbors(x, block, reductions)


class GlobalPool(nn.Module):
    """The base class of the pooling layers, which have no parameters."""

    reduction: ClassVar[str]

    @disable_compile
    def forward(self, x: Tensor, batch: Tensor | None = None, size: int | None = None) -> Tensor:
        """Reduce the nodes of each graph.

        Args:
            x: Node features `[nodes, ...]`.
            batch: The graph index of each node, `[nodes]`, in any order. None puts all nodes in one graph.
            size: The number of graphs. It defaults to `batch.max() + 1`.

        Returns:
            `[graphs, ...]`. The row of a graph without nodes is 0.
        """
        return pool_graphs(x, batch, size, (self.reduction,))


class GlobalMeanPool(GlobalPool):
    """`out_g = mean(x_v for each node v of graph g)`.

    It takes no arguments. `pool(x, batch=None, size=None)` maps `x` `[nodes, ...]` to `[graphs, ...]`, where `batch`
    `[nodes]` is the graph index of each node and `size` is the number of graphs.
    """

    reduction = "mean"


class GlobalSumPool(GlobalPool):
    """`out_g = sum(x_v for each node v of graph g)`.

    It takes no arguments. `pool(x, batch=None, size=None)` maps `x` `[nodes, ...]` to `[graphs, ...]`, where `batch`
    `[nodes]` is the graph index of each node and `size` is the number of graphs.
    """

    reduction = "sum"


class GlobalMaxPool(GlobalPool):
    """`out_g = max(x_v for each node v of graph g)`, element-wise.

    It takes no arguments. `pool(x, batch=None, size=None)` maps `x` `[nodes, ...]` to `[graphs, ...]`, where `batch`
    `[nodes]` is the graph index of each node and `size` is the number of graphs.
    """

    reduction = "max"
