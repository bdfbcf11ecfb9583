"""`NeighborLoader` with `times`."""

import pytest
import torch

import graphsage as gs


@pytest.fixture
def star():
    """Node `i` has an edge to node 0 at time `i`, for `i` from 1 to 10."""
    edge_index = torch.stack([torch.arange(1, 11), torch.zeros(10, dtype=torch.int64)])
    return gs.Graph(torch.eye(11), edge_index, edge_time=range(1, 11))


@pytest.mark.parametrize(("times", "expected_nodes"), [([20], [0, 1, 4]), ([20, 10], [0, 0, 1, 4]), ([10, 10], [0, 0])])
def test_every_hop_sees_only_edges_strictly_before_the_cutoff(times, expected_nodes):
    edge_index = torch.tensor([[6, 5, 4, 3, 2, 1], [1, 1, 1, 0, 0, 0]])
    graph = gs.Graph(torch.eye(7), edge_index, edge_time=[30, 20, 10, 30, 20, 10])
    (batch,) = gs.NeighborLoader(graph, [5, 5], [0] * len(times), times=times)
    assert sorted(batch.n_id.tolist()) == expected_nodes
    assert (batch.edge_time == 10).all()


@pytest.mark.parametrize(
    ("options", "expected_times"),
    [({"window": 3}, [6, 7, 8]), ({"recent": 2}, [7, 8]), ({"window": 1, "recent": 5}, [8])],
)
def test_window_and_recent_limit_the_edges(star, options, expected_times):
    (batch,) = gs.NeighborLoader(star, [-1], [0], times=[9], **options)
    assert batch.edge_time.tolist() == expected_times
    assert batch.n_id[1:].tolist() == expected_times


def test_a_temporal_graph_needs_times(star):
    with pytest.raises(gs.InputError, match=r"needs `?times"):
        gs.NeighborLoader(star, [2])
