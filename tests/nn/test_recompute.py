"""Recomputing layers in the backward pass."""

import torch
from builders import make_edge_index

import graphsage as gs


def compute_gradients(x, edge_index, *, recompute):
    torch.manual_seed(0)
    network = gs.nn.GraphSAGE(
        8, 8, 5, 3, 0.3, norm="layer_norm", aggr="mean,max,std,sum,mean", residual=True, recompute=recompute
    )
    network(x, edge_index).square().sum().backward()
    return [weight.grad for weight in network.parameters()]


def test_recomputing_layers_gives_the_same_gradients():
    x = torch.randn(50, 8)
    edge_index = make_edge_index(50, 300)
    expected = compute_gradients(x, edge_index, recompute=False)
    torch.testing.assert_close(compute_gradients(x, edge_index, recompute=True), expected)
