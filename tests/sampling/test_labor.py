"""LABOR sampling, in which all targets share one random key for each source."""

import torch

import graphsage as gs


def test_labor_is_uniform_for_each_target_and_samples_fewer_nodes():
    edge_index = torch.cartesian_prod(torch.arange(40), torch.arange(40, 70)).T
    loader = gs.NeighborLoader(gs.Graph(torch.zeros(70, 1), edge_index), [4], range(40, 70), shared=True)
    epoch_count = 1500
    counts = torch.zeros(70)
    for _ in range(epoch_count):
        (batch,) = loader
        assert batch.num_nodes == 30 + 4
        assert batch.num_edges == 30 * 4
        counts[batch.n_id] += 1
    # The standard error of each frequency is 0.008, so the tolerance is five of those.
    assert ((counts[:40] / epoch_count - 4 / 40).abs() < 0.04).all()
