"""Batches of node pairs, and fan-outs by relation."""

import pytest
import torch

import graphsage as gs


@pytest.fixture
def graph():
    torch.manual_seed(0)
    pairs = torch.randint(40, (2, 200))
    return gs.Graph(torch.randn(40, 4), torch.cat([pairs, pairs.flip(0)], dim=1))


@pytest.fixture
def typed_graph():
    torch.manual_seed(0)
    buys = torch.stack([torch.randint(30, (300,)), torch.randint(10, (300,))])
    edges = {"user:buys:item": buys, "item:rev_buys:user": buys.flip(0), "user:knows:user": torch.randint(30, (2, 200))}
    return gs.Graph.from_typed_tensors({"user": torch.randn(30, 3), "item": 10}, edges)


def list_pairs(edge_index):
    return [tuple(pair) for pair in edge_index.T.tolist()]


def test_a_batch_is_computed_as_if_its_pairs_were_not_edges(graph):
    network = gs.nn.GraphSAGE(4, 8, 2, aggr="sum")
    for batch in gs.LinkNeighborLoader(graph, [-1, -1], graph.edge_index[:, :60], 20, negatives=1):
        pairs = batch.seeds[batch.edge_label_index]
        assert torch.equal(pairs[:, :20], graph.edge_index[:, batch.positions])
        assert batch.edge_label.tolist() == [1] * 20 + [0] * 20
        excluded = {*list_pairs(pairs), *list_pairs(pairs.flip(0))}
        is_kept = torch.tensor([pair not in excluded for pair in list_pairs(graph.edge_index)])
        expected = network(graph.node_features, graph.edge_index[:, is_kept])[batch.seeds]
        torch.testing.assert_close(network(batch), expected, atol=1e-4, rtol=1e-4)


def test_an_excluded_edge_does_not_reduce_the_sample():
    graph = gs.Graph(torch.ones(5, 1), torch.tensor([[1, 2, 3, 4], [0, 0, 0, 0]]))
    loader = gs.LinkNeighborLoader(graph, [3], [[0], [1]], seed=0)
    for _ in range(5):
        [batch] = loader
        assert sorted(batch.n_id[batch.edge_index[0]].tolist()) == [2, 3, 4]
    [batch] = gs.LinkNeighborLoader(graph, [-1], [[0], [1]], exclude_edges=False)
    assert batch.num_edges == 4


def test_negatives_have_the_type_of_the_target_and_repeat_under_a_seed(typed_graph):
    def sample_pairs():
        [batch] = gs.LinkNeighborLoader(typed_graph, [2], typed_graph.edge_index[:, :300], negatives=2, seed=1)
        return batch.seeds[batch.edge_label_index]

    pairs = sample_pairs()
    assert set(pairs[1, 300:].tolist()) == set(typed_graph.node_ranges["item"])
    assert torch.equal(pairs[0, 300:], pairs[0, :300].repeat(2))
    assert torch.equal(pairs, sample_pairs())


def test_a_pair_sees_only_earlier_edges(graph):
    times = torch.arange(400.0)
    timed_graph = gs.Graph(graph.node_features, graph.edge_index, edge_time=times)
    network = gs.nn.GraphSAGE(4, 8, 2)
    options = {"times": times[100:104], "labels": torch.arange(1, 5), "negatives": 1}
    [batch] = gs.LinkNeighborLoader(timed_graph, [-1, -1], graph.edge_index[:, 100:104], **options)
    assert batch.edge_label.tolist() == [1, 2, 3, 4, 0, 0, 0, 0]
    out = network(batch)
    for index, rows in enumerate(batch.edge_label_index.T):
        expected = network(graph.node_features, graph.edge_index[:, : 100 + index % 4])[batch.seeds[rows]]
        torch.testing.assert_close(out[rows], expected, atol=1e-5, rtol=1e-4)


def test_fanouts_by_relation(typed_graph):
    fanouts = {"user:knows:user": [1, 0], "user:buys:item": [0, 4], ("item", "rev_buys", "user"): [2, 0]}
    [batch] = gs.NeighborLoader(typed_graph, fanouts, typed_graph.node_ranges["user"][:5])
    first_layer, last_layer = batch.get_layer_blocks(renumbered=True)
    assert [int(block.csr.degrees.max()) for block in last_layer] == [0, 2, 1]
    assert [int(block.csr.degrees.max()) for block in first_layer] == [4, 2, 1]
    assert gs.nn.GraphSAGE(4, 8, 2, relations=3)(batch).shape == (5, 8)
    with pytest.raises(gs.InputError, match="must name each relation"):
        gs.NeighborLoader(typed_graph, {"user:knows:user": [1]})
    with pytest.raises(gs.InputError, match="same number of hops"):
        gs.NeighborLoader(typed_graph, fanouts | {"user:knows:user": [1]})


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"edges": [0, 1, 2]}, "shape"),
        ({"edges": [[0], [40]]}, "holds 40"),
        ({"labels": [1]}, "400 edges"),
        ({"negatives": -1}, "at least 0"),
    ],
)
def test_invalid_arguments_are_refused(graph, options, message):
    with pytest.raises(gs.InputError, match=message):
        gs.LinkNeighborLoader(graph, [2], **options)
