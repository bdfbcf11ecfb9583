"""Exact inference that visits the targets cluster by cluster."""

import pytest
import torch
from builders import make_edge_index

import graphsage as gs
from graphsage.nn import chunking


@pytest.mark.parametrize(("aggr", "batch_size"), [("mean", 64), ("std+gcn", 64), ("mean", None)])
def test_clustered_chunks_match_the_full_batch(aggr, batch_size, monkeypatch):
    monkeypatch.setattr(chunking, "MIN_CLUSTERED_NODES", 0)
    graph = gs.Graph(torch.randn(500, 9), make_edge_index(500, 5000), edge_weight=torch.rand(5000)).with_reverse()
    network = gs.nn.GraphSAGE(9, 16, 3, 2, aggr=aggr, relations=2)
    torch.testing.assert_close(network.inference(graph, batch_size=batch_size), network(graph))
