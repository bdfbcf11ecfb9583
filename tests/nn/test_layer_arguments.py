"""Invalid arguments raise an error that names them, and never reach a kernel."""

import pytest
import torch

import graphsage as gs
from graphsage.nn import GlobalMeanPool, GraphSAGE, SAGEConv


@pytest.mark.parametrize("invalid_index", [-1, 4, 2**32 + 1])
def test_out_of_range_node_index_is_reported(invalid_index):
    x = torch.randn(4, 2)
    edge_index = torch.tensor([[0, invalid_index], [1, 2]])
    for function in (SAGEConv(2, 2), GraphSAGE(2, 2, 2), gs.Graph):
        for edges in (edge_index, edge_index.flip(0)):
            with pytest.raises(gs.InputError, match=f" {invalid_index},"):
                function(x, edges)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda x, edges: SAGEConv(2, 2)(x, edges, edge_weight=torch.tensor([1, torch.nan, 1])), "nan in row 1"),
        (lambda x, edges: SAGEConv(2, 2)(x, edges, edge_weight=torch.ones(2)), "3 edges"),
        (lambda x, edges: SAGEConv(2, 2)(x, edges, edge_attr=torch.ones(3, 1)), "edge_dim"),
        (lambda x, edges: SAGEConv(3, 2)(x, edges), "built for 3 channels"),
        (lambda x, edges: SAGEConv(2, 2)(x, edges.float()), "integers"),
        (lambda x, edges: SAGEConv(2, 2)(x, edges.T), r"\[2, edges\]"),
        (lambda x, edges: SAGEConv(2, 2)(x, edges, size=(4, 9)), "`size` specifies 9 target nodes"),
        (lambda x, edges: SAGEConv(2, 2, "median"), "no aggregator 'median'"),
        (lambda x, edges: GraphSAGE(2, 2, 3, aggr="mean,max"), "3 layers"),
        (lambda x, edges: GraphSAGE(2, 2, 2)(next(iter(gs.NeighborLoader(gs.Graph(x, edges), [2])))), "1 hops"),
        (lambda x, edges: GraphSAGE(2, 2, 2)(gs.Graph(x, edges), edges), "graph alone"),
        (lambda x, edges: GlobalMeanPool()(x, torch.tensor([0, 1])), "2 entries"),
        (lambda x, edges: gs.Graph.from_csr([0, 2, 1, 3, 3], [0, 1, 2], x), "indptr"),
        (lambda x, edges: gs.NeighborLoader(gs.Graph(x, edges), [2], [9]), r"seeds.* 9,"),
    ],
)
def test_invalid_argument_is_reported(call, message):
    with pytest.raises(gs.InputError, match=message):
        call(torch.randn(4, 2), torch.tensor([[1, 2, 3], [0, 0, 0]]))
