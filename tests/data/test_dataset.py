"""A dataset has edge tables whether it was given as tables or as tensors."""

import numpy as np
import pytest
import torch

import graphsage as gs
from graphsage.config import ColumnRoles
from graphsage.data.convert import to_dataset
from graphsage.data.dataset import Direction, Relation, get_directions
from graphsage.data.temporal import apply_cutoff


@pytest.fixture
def tensor_dataset():
    edge_index = torch.tensor([[2, 0, 1, 3], [3, 1, 2, 0]])
    graph = gs.Graph(torch.arange(4.0)[:, None], edge_index, edge_weight=torch.tensor([5.0, 6.0, 7.0, 8.0]))
    return to_dataset(graph, ColumnRoles(), ColumnRoles())


def list_weighted_edges(dataset):
    edge_table = dataset.edges[Relation()]
    weights = edge_table.table.columns[dataset.weight_column].to_pylist()
    return list(zip(edge_table.sources.tolist(), edge_table.targets.tolist(), weights, strict=True))


def test_tensor_edges_are_a_table_in_the_given_order(tensor_dataset):
    assert list_weighted_edges(tensor_dataset) == [(2, 3, 5), (0, 1, 6), (1, 2, 7), (3, 0, 8)]


def test_tensor_edges_are_only_copied_on_access(tensor_dataset, monkeypatch):
    monkeypatch.delattr("graphsage.data.dataset.EdgeTable")
    dataset = apply_cutoff(tensor_dataset, None).sort_by_id()
    assert list(dataset.edges) == [Relation()]
    assert Relation() in dataset.edges


def test_selecting_nodes_and_filtering_edges_update_tables_and_tensors(tensor_dataset):
    selected = tensor_dataset.select_nodes(np.array([3, 2]))
    assert list_weighted_edges(selected) == [(1, 0, 5)]
    assert selected.tensor_graph.node_features.flatten().tolist() == [3, 2]
    filtered = tensor_dataset.filter_edges(lambda sources, targets, times: sources > targets)
    assert list_weighted_edges(filtered) == [(3, 0, 8)]
    assert filtered.tensor_graph.num_edges == 1


def test_directed_and_bipartite_relations_have_two_directions():
    assert get_directions(Relation(), directed=False) == (Direction.BOTH,)
    assert get_directions(Relation(), directed=True) == (Direction.IN, Direction.OUT)
    assert get_directions(Relation("user", "bought", "item"), directed=False) == (Direction.IN, Direction.OUT)
