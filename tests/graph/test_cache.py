"""Repeated queries on one graph add nothing to its caches."""

import pytest
import torch
from builders import make_edge_index

import graphsage as gs


def count_cache_entries(graph):
    return sum(len(block._cache) for block in graph.relations)


def assert_constant_cache(graph, run_query):
    run_query()
    entry_count = count_cache_entries(graph)
    for _ in range(3):
        run_query()
    assert count_cache_entries(graph) == entry_count


def test_recommend_on_a_directed_tensor_graph():
    graph = gs.Graph(torch.randn(60, 4), make_edge_index(60, 300))
    model = gs.fit(graph, task="link", directed=True, epochs=1, hidden=8, quiet=True)
    assert_constant_cache(graph, lambda: model.recommend(graph, 3))


@pytest.mark.parametrize("directed", [False, True])
def test_predict_on_collated_graphs(directed):
    graph = gs.Graph.collate([gs.Graph(torch.randn(6, 4), make_edge_index(6, 10)) for _ in range(30)])
    model = gs.fit(graph, task="graph", label=torch.arange(30) % 2, directed=directed, epochs=1, hidden=8, quiet=True)
    assert_constant_cache(graph, lambda: model.predict(graph))
