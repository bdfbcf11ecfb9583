"""The constructors and conversions of the public `Graph`."""

import inspect
from dataclasses import fields

import networkx as nx
import numpy as np
import pytest
import scipy.sparse
import torch
from builders import make_edge_index, make_market

import graphsage as gs
from graphsage.config import ColumnRoles


def list_edges(graph):
    return sorted(map(tuple, graph.edge_index.T.tolist()))


def make_weighted_path():
    """Return the path 0 -> 1 -> ... -> 5, in which edge `i` has weight `i` and node `i` has label `i`."""
    edge_index = torch.stack([torch.arange(5), torch.arange(1, 6)])
    x = torch.arange(6.0)[:, None]
    return gs.Graph(x, edge_index, edge_weight=torch.arange(5.0), node_data={"y": torch.arange(6)})


def test_a_matrix_row_lists_what_its_node_aggregates():
    x = torch.randn(3, 2)
    matrix = scipy.sparse.csr_array(np.array([[0, 1, 1], [0, 0, 0], [0, 1, 0]]))
    matrix.indices.flags.writeable = False
    expected = [(1, 0), (1, 2), (2, 0)]
    assert list_edges(gs.Graph.from_csr(matrix.indptr, matrix.indices, node_features=x)) == expected
    assert list_edges(gs.Graph(x, matrix)) == expected


def test_the_given_tensors_are_attributes():
    x = torch.randn(3, 2)
    edge_index = torch.tensor([[2, 0, 0], [1, 1, 1]])
    graph = gs.Graph(x, edge_index, graph_label=7)
    assert graph.node_features is x
    assert graph.edge_index is edge_index
    assert graph.graph_label == 7


def test_arrays_that_pytorch_cannot_share_are_copied():
    misaligned = np.ones(3, [("flag", "u1"), ("x", "f4", 2)])["x"]
    for x in (misaligned, misaligned.astype(">f4"), misaligned.astype(np.longdouble), misaligned.copy()[::-1]):
        assert gs.Graph(x, [[0], [1]]).node_features.tolist() == [[1, 1]] * 3


def test_a_subgraph_keeps_the_given_order():
    graph = make_weighted_path()
    subgraph = graph.subgraph([4, 3, 0])
    assert isinstance(subgraph, gs.Graph)
    assert list_edges(subgraph) == [(1, 0)]
    assert subgraph.edge_weight.tolist() == [3]
    assert subgraph.node_data["y"].tolist() == [4, 3, 0]
    with pytest.raises(gs.InputError, match="distinct"):
        graph.subgraph([1, 1])


def test_k_hop_holds_all_that_a_network_reads():
    graph = make_weighted_path()
    neighborhood = graph.k_hop([4], 2)
    network = gs.nn.GraphSAGE(1, 4, 2)
    assert neighborhood.node_data["n_id"].tolist() == [4, 3, 2]
    torch.testing.assert_close(network(neighborhood)[0], network(graph)[4])


def test_collated_graphs_give_the_result_of_each_graph():
    graphs = [gs.Graph(torch.randn(size, 3), make_edge_index(size, 2 * size), size % 2) for size in (4, 1, 7)]
    [collated] = torch.utils.data.DataLoader(graphs, 3, collate_fn=gs.Graph.collate)
    network = gs.nn.GraphSAGE(3, 5, 2)
    pool = gs.nn.GlobalSumPool()
    assert collated.graph_label.tolist() == [0, 1, 1]
    assert torch.equal(collated.edge_index[:, :8], graphs[0].edge_index)
    expected = torch.cat([pool(network(graph)) for graph in graphs])
    torch.testing.assert_close(pool(network(collated), collated.batch), expected)


@pytest.mark.slow
def test_counts_and_conversions_cover_all_relations():
    graph = make_weighted_path().with_reverse()
    assert graph.relation_names == ("edges", "rev_edges")
    assert graph.num_edges == 10
    data = graph.to_pyg()
    assert torch.equal(data.edge_index[:, 5:], data.edge_index[:, :5].flip(0))
    assert data.edge_weight.tolist() == [0, 1, 2, 3, 4] * 2
    assert data.edge_type.tolist() == [0] * 5 + [1] * 5

    collated = gs.Graph.collate([graph, graph])
    assert collated.relation_names == graph.relation_names
    network = gs.nn.GraphSAGE(1, 4, 2, relations=2)
    torch.testing.assert_close(network(collated), network(graph).repeat(2, 1))


def test_a_typed_graph_names_its_relations():
    graph = gs.Graph.from_tables(*make_market())
    blocks = dict(zip(graph.relation_names, graph.relations, strict=True))
    assert set(blocks) == {
        "item:from:maker",
        "rev_item:from:maker",
        "user:bought:item",
        "rev_user:bought:item",
        "user:follows:user",
    }
    assert blocks["item:from:maker"].num_edges == 30
    assert graph.edge_index.shape == (2, graph.num_edges)


@pytest.mark.slow
def test_networkx_keeps_its_keys_and_attributes():
    grid = nx.grid_2d_graph(4, 5)
    for (row, column), attributes in grid.nodes(data=True):
        attributes.update(side="left" if column < 2 else "right", x=np.array([row, column], float))
    graph = gs.Graph.from_networkx(grid)
    assert (graph.num_nodes, graph.num_edges) == (20, 62)
    assert graph.node_features.shape == (20, 2)
    predictions = gs.fit(graph, label="side", epochs=3, quiet=True).predict(graph, only=[(3, 4), (0, 1)])
    assert predictions["id"].tolist() == [(3, 4), (0, 1)]


@pytest.mark.slow
def test_a_networkx_digraph_keeps_its_direction():
    assert gs.Graph.from_networkx(nx.DiGraph([("a", "b")])).to_pyg().edge_index.tolist() == [[0], [1]]


DATABASE_ROLES = ("schema", "label_event", "label_aggregate", "horizon")


@pytest.mark.parametrize("constructor", [gs.Graph.from_tables, gs.Graph.from_networkx])
def test_every_column_role_is_a_documented_keyword(constructor):
    for role in fields(ColumnRoles):
        function = gs.Graph.from_database if role.name in DATABASE_ROLES else constructor
        assert inspect.signature(function).parameters[role.name].kind == inspect.Parameter.KEYWORD_ONLY
        assert f" {role.name}: " in function.__doc__
