"""`NeighborLoader` and its batches."""

from collections import Counter

import numpy as np
import pytest
import torch
from builders import make_edge_index

import graphsage as gs

SAMPLE_COUNT = 20_000
FREQUENCY_TOLERANCE = 0.015  # Five standard deviations of a frequency over SAMPLE_COUNT samples.


def sample_from_four_neighbors(fanout, weights=None):
    """Return one batch in which each of SAMPLE_COUNT nodes samples from the same four neighbors, 0 to 3."""
    seeds = torch.arange(4, SAMPLE_COUNT + 4)
    edge_index = torch.cartesian_prod(torch.arange(4), seeds).T
    edge_weight = None if weights is None else torch.tensor(weights).repeat_interleave(SAMPLE_COUNT)
    graph = gs.Graph(torch.zeros(SAMPLE_COUNT + 4, 1), edge_index, edge_weight=edge_weight)
    [batch] = gs.NeighborLoader(graph, [fanout], seeds, SAMPLE_COUNT, by_weight=weights is not None)
    return batch


def count_neighbor_sets(batch):
    neighbors = batch.n_id[batch.edge_index[0]].view(SAMPLE_COUNT, -1).sort().values
    return Counter(map(tuple, neighbors.tolist()))


def to_edge_set(edge_index):
    return set(map(tuple, edge_index.T.tolist()))


def list_two_epochs(graph, *, thread_count, seed):
    torch.set_num_threads(thread_count)
    loader = gs.NeighborLoader(graph, [10, 5], batch_size=2000, seed=np.int64(seed))
    return [[batch.n_id[batch.edge_index].tolist() for batch in loader] for _ in range(2)]


def test_every_pair_of_four_neighbors_is_equally_likely():
    counts = count_neighbor_sets(sample_from_four_neighbors(2))
    assert len(counts) == 6
    for count in counts.values():
        assert count / SAMPLE_COUNT == pytest.approx(1 / 6, abs=FREQUENCY_TOLERANCE)


def test_neighbors_are_sampled_in_proportion_to_their_weights():
    weights = [0.0, 0.0, 1.0, 3.0]
    batch = sample_from_four_neighbors(1, weights)
    counts = count_neighbor_sets(batch)
    assert set(counts) == {(2,), (3,)}
    assert counts[(3,)] / SAMPLE_COUNT == pytest.approx(0.75, abs=FREQUENCY_TOLERANCE)
    assert (batch.edge_weight == 1).all()  # The mean weight: no edge is weighted a second time.
    assert set(count_neighbor_sets(sample_from_four_neighbors(3, weights))) == {(2, 3)}


def test_sampling_every_neighbor_by_weight_is_exact():
    edge_index = make_edge_index(50, 200)
    graph = gs.Graph(torch.randn(50, 3), edge_index, edge_weight=torch.rand(200) * (torch.rand(200) < 0.7))
    network = gs.nn.GraphSAGE(3, 4, 2, aggr="mean+sum")
    [batch] = gs.NeighborLoader(graph, [40, -1], by_weight=True)
    torch.testing.assert_close(network(batch), network(graph))


@pytest.mark.usefixtures("two_threads")
def test_epochs_repeat_by_seed_on_any_number_of_threads():
    graph = gs.Graph(torch.randn(5000, 2), make_edge_index(5000, 100_000))
    expected = list_two_epochs(graph, thread_count=1, seed=3)
    assert expected[0] != expected[1]
    assert list_two_epochs(graph, thread_count=2, seed=3) == expected
    assert list_two_epochs(graph, thread_count=2, seed=4) != expected


def test_batches_cover_the_seeds_and_respect_the_fanouts():
    graph = gs.Graph(torch.randn(200, 2), make_edge_index(200, 3000))
    in_degrees = graph.edge_index[1].bincount(minlength=200)
    loader = gs.NeighborLoader(graph, [4, 2], torch.arange(200) % 2 == 0, 30)
    batches = list(loader)
    assert len(loader) == len(batches) == 4
    assert sorted(torch.cat([batch.seeds for batch in batches]).tolist()) == list(range(0, 200, 2))
    for batch in batches:
        assert torch.equal(batch.x, graph.node_features[batch.n_id])
        assert torch.equal(batch.n_id[: batch.batch_size], batch.seeds)
        assert torch.equal(2 * batch.positions, batch.seeds)
        assert to_edge_set(batch.n_id[batch.edge_index]) <= to_edge_set(graph.edge_index)
        sampled_degrees = batch.edge_index[1].bincount()
        assert torch.equal(sampled_degrees[: batch.batch_size], in_degrees[batch.seeds].clamp(max=4))
        assert sampled_degrees[batch.batch_size :].max() == 2


def test_drop_last_and_empty_seeds():
    graph = gs.Graph(torch.randn(200, 2), make_edge_index(200, 3000))
    assert len(list(gs.NeighborLoader(graph, [4], batch_size=30, drop_last=True))) == 6
    assert list(gs.NeighborLoader(graph, [4], [])) == []


def test_a_batch_offers_the_node_data_and_the_graph_assignment():
    graphs = [gs.Graph(torch.randn(3, 2), make_edge_index(3, 4), node_data={"y": [7, 8, 9]}) for _ in range(2)]
    [batch] = gs.NeighborLoader(gs.Graph.collate(graphs), [-1], [5, 0])
    assert batch.y[:2].tolist() == [9, 7]
    assert batch.batch[:2].tolist() == [1, 0]
    assert batch.to("cpu") is batch
    copy = batch.to("meta")
    assert copy.y.is_meta and copy.x.is_meta and copy.edge_weight is None
    assert copy.num_nodes == batch.num_nodes
    with pytest.raises(AttributeError, match="has no 'z'"):
        _ = batch.z


@pytest.mark.parametrize("options", [{}, {"aggr": "gcn"}, {"aggr": "mean+sum", "normalize": True, "residual": True}])
def test_a_batch_of_sparse_rows_matches_dense_rows(options, monkeypatch):
    x = torch.randn(2000, 200) * (torch.rand(2000, 200) < 0.03)
    edge_index = make_edge_index(2000, 9000)
    edge_weight = torch.rand(9000)
    network = gs.nn.GraphSAGE(200, 8, 2, 3, **options)

    def compute_output_and_gradients(*, is_dense):
        graph = gs.Graph(x.clone(), edge_index, edge_weight=edge_weight)
        [batch] = gs.NeighborLoader(graph, [3, 3], range(20), seed=0)
        assert isinstance(batch.features, torch.Tensor) == is_dense
        output = network(batch)
        return [output, *torch.autograd.grad(output.sin().sum(), list(network.parameters()))]

    sparse_results = compute_output_and_gradients(is_dense=False)
    monkeypatch.setattr("graphsage.graph.features._MIN_SPARSE_WIDTH", 999)
    dense_results = compute_output_and_gradients(is_dense=True)
    torch.testing.assert_close(sparse_results, dense_results, atol=1e-4, rtol=1e-4)
