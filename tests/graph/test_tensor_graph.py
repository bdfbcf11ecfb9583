"""The fields of the internal `TensorGraph`, and the edge sets derived from it."""

import numpy as np
import pytest
import torch
from builders import make_edge_index

from graphsage.errors import InputError
from graphsage.graph.edge_list import EdgeListGraph
from graphsage.graph.edge_set import build_edge_set, has_edges, to_undirected
from graphsage.runtime import memory
from graphsage.runtime.context import use_memory_budget


def test_a_subgraph_carries_every_node_field():
    graph = EdgeListGraph(torch.randn(4, 2), [[0, 1], [1, 2]]).replace(
        batch=torch.tensor([0, 0, 0, 1]),
        cutoffs=torch.arange(4.0).double(),
        embedding_indices=torch.tensor([5, -1, 6, 7]),
        label_mask=torch.tensor([True, False, False, True]),
    )
    subgraph = graph.subgraph([3, 1])
    assert subgraph.batch.tolist() == [1, 0]
    assert subgraph.cutoffs.tolist() == [3, 1]
    assert subgraph.embedding_indices.tolist() == [7, -1]
    assert subgraph.label_mask.tolist() == [True, False]
    assert list(subgraph.node_data) == ["n_id"]


def test_mutating_edge_index_updates_the_relation():
    edge_index = torch.tensor([[0], [1]])
    graph = EdgeListGraph(torch.randn(3, 2), edge_index)
    edge_index.numpy()[0, 0] = 2
    assert graph.relations[0].csr.indices.tolist() == [2]


def test_relations_with_different_edge_values():
    x = torch.randn(3, 2)
    with_values = EdgeListGraph(x, [[0], [1]], edge_weight=[3.0], edge_features=[[1.0, 2.0]])
    without_values = EdgeListGraph(x, [[1], [2]])
    graph = with_values.with_relations(with_values.relations + without_values.relations)
    assert graph.relation_names == ("edges", "edges_1")
    assert graph.edge_weight.tolist() == [3, 1]
    with pytest.raises(InputError, match="relations differ in edge_features"):
        _ = graph.edge_features


@pytest.mark.parametrize("budget", [None, 100_000])
def test_edge_sets_match_a_dense_matrix_under_any_budget(budget, monkeypatch):
    monkeypatch.setattr(memory, "MIN_CHUNK_BYTES", 1000)
    edge_index = make_edge_index(100, 3000)
    expected = np.zeros((100, 100), bool)
    expected[tuple(edge_index.numpy())] = True
    expected |= expected.T
    with use_memory_budget(budget):
        edge_set = build_edge_set(edge_index[0], edge_index[1], 100)
        undirected = to_undirected(EdgeListGraph(torch.zeros(100, 1), edge_index).relations).csr

    nodes = torch.arange(100)
    assert edge_set.nnz == expected.sum()
    np.testing.assert_array_equal(has_edges(edge_set, nodes[:, None], nodes), expected)
    np.fill_diagonal(expected, False)
    assert undirected.nnz == expected.sum()
    np.testing.assert_array_equal(has_edges(undirected, nodes[:, None], nodes), expected)
