"""Every kind of graph converts to NetworkX with its ids and attributes."""

import networkx
import pandas as pd
import pytest
import torch

import graphsage as gs


@pytest.mark.parametrize("graph_class", [networkx.Graph, networkx.DiGraph])
def test_a_networkx_graph_round_trips(graph_class):
    original = graph_class()
    original.add_nodes_from([("b", {"age": 3}), ("a", {"age": 5, "city": "Oslo"}), ("c", {"age": 7})])
    original.add_edge("b", "a", weight=2.5)
    converted = gs.Graph.from_networkx(original).to_networkx()
    assert type(converted) is graph_class
    assert networkx.utils.graphs_equal(converted, original)


def test_repeated_edges_of_tensors_give_a_multigraph():
    graph = gs.Graph(torch.eye(2), [[0, 0], [1, 1]], edge_weight=[2.0, 3.0], node_data={"y": [4, 5]}).to_networkx()
    assert type(graph) is networkx.MultiDiGraph
    assert graph.nodes[1] == {"x": [0.0, 1.0], "y": 5}
    assert list(graph.edges(data="weight")) == [(0, 1, 2.0), (0, 1, 3.0)]


def test_typed_nodes_are_keyed_by_type_and_id():
    from_tensors = gs.Graph.from_typed_tensors({"user": 1, "item": 1}, {"user:buys:item": [[0], [0]]})
    from_tables = gs.Graph.from_tables(None, {"user:buys:item": pd.DataFrame({"source": [0], "target": [0]})})
    for graph in (from_tensors, from_tables):
        assert list(graph.to_networkx().edges(data="relation")) == [(("user", 0), ("item", 0), "user:buys:item")]
