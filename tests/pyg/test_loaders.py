"""The drop-in loaders follow PyG's documentation, without pyg-lib and torch-sparse."""

import inspect
import pickle

import pytest
import torch
import torch_geometric.loader as pyg_loader
from torch_geometric.data import Data, HeteroData
from torch_geometric.testing import MyFeatureStore, MyGraphStore

from graphsage.pyg import LinkNeighborLoader, NeighborLoader

WRITES = ("author", "writes", "paper")
CITES = ("paper", "cites", "paper")


@pytest.fixture
def data():
    torch.manual_seed(0)
    edge_index = torch.randint(60, (2, 500))
    return Data(torch.randn(60, 5), edge_index, torch.arange(500), edge_time=torch.randint(100, (500,)))


@pytest.fixture
def typed_data():
    torch.manual_seed(0)
    data = HeteroData()
    data["paper"].update({"x": torch.randn(40, 3), "time": torch.randint(100, (40,))})
    data["author"].num_nodes = 20
    data[WRITES].edge_index = torch.stack([torch.randint(20, (150,)), torch.randint(40, (150,))])
    data[CITES].edge_index = torch.randint(40, (2, 200))
    return data


def make_star(num_leaves, **attributes):
    """Return a graph in which node 0 aggregates all other nodes."""
    leaves = torch.arange(1, num_leaves + 1)
    return Data(edge_index=torch.stack([leaves, torch.zeros_like(leaves)]), num_nodes=num_leaves + 1, **attributes)


def sample_by_search(data, seeds, num_hops, *, disjoint):
    """Return the (tree, node) pairs and the edge ids of a breadth-first search."""
    sources, targets = data.edge_index.tolist()
    nodes = [(tree if disjoint else 0, seed) for tree, seed in enumerate(seeds)]
    edge_ids = []
    frontier_start = 0
    for _ in range(num_hops):
        frontier = nodes[frontier_start:]
        frontier_start = len(nodes)
        for tree, node in frontier:
            for edge_id in (index for index, target in enumerate(targets) if target == node):
                edge_ids.append(edge_id)
                if (tree, sources[edge_id]) not in nodes:
                    nodes.append((tree, sources[edge_id]))
    return nodes, edge_ids


@pytest.mark.parametrize("loader_class", [NeighborLoader, LinkNeighborLoader])
def test_signatures_are_those_of_pyg(loader_class):
    def list_parameters(cls):
        return [(each.name, each.default, each.kind) for each in inspect.signature(cls).parameters.values()]

    assert list_parameters(loader_class) == list_parameters(getattr(pyg_loader, loader_class.__name__))


@pytest.mark.parametrize("disjoint", [False, True])
def test_nodes_and_edges_are_in_breadth_first_order(data, disjoint):
    batch = NeighborLoader(data, [-1, -1], disjoint=disjoint)([7, 3, 9])
    nodes, edge_ids = sample_by_search(data, [7, 3, 9], 2, disjoint=disjoint)
    assert batch.n_id.tolist() == [node for _, node in nodes]
    assert batch.e_id.tolist() == batch.edge_attr.tolist() == edge_ids
    assert torch.equal(batch.n_id[batch.edge_index], data.edge_index[:, edge_ids])
    assert torch.equal(batch.x, data.x[batch.n_id])
    if disjoint:
        assert batch.batch.tolist() == [tree for tree, _ in nodes]


@pytest.mark.filterwarnings("error")
def test_an_epoch_keeps_the_order_and_the_fanouts(data):
    is_input = torch.arange(60) % 2 == 0
    loader = NeighborLoader(data, [3, 2], is_input, batch_size=8, transform=lambda batch: batch.update({"mark": 1}))
    batches = list(loader)
    assert repr(loader) == "NeighborLoader()"
    assert torch.cat([batch.input_id for batch in batches]).tolist() == list(range(0, 60, 2))
    degrees = data.edge_index[1].bincount()
    for batch in batches:
        fanouts = torch.tensor([3, 2, 0]).repeat_interleave(torch.tensor(batch.num_sampled_nodes))
        assert torch.equal(
            batch.edge_index[1].bincount(minlength=batch.num_nodes), degrees[batch.n_id].minimum(fanouts)
        )
        assert len(batch.e_id.unique()) == sum(batch.num_sampled_edges)
        assert batch.mark == 1
    assert data.x.shape == (60, 5)


def test_subgraph_types(data):
    induced = NeighborLoader(data, [2], subgraph_type="induced")([0, 1, 2])
    expected_ids = torch.isin(data.edge_index, induced.n_id).all(0).nonzero()[:, 0]
    assert torch.equal(induced.e_id.sort().values, expected_ids)
    assert torch.equal(induced.n_id[induced.edge_index], data.edge_index[:, induced.e_id])
    assert NeighborLoader(data, [2], subgraph_type="bidirectional")([0, 1, 2]).is_undirected()


@pytest.mark.parametrize("replace", [False, True])
@pytest.mark.parametrize("weights", [[1.0, 1.0, 1.0, 1.0], [0.0, 1.0, 3.0, 6.0]])
def test_each_tree_draws_independently_by_weight(replace, weights):
    torch.manual_seed(0)
    weights = torch.tensor(weights)
    weight_attr = None if (weights == 1).all() else "weight"
    options = {"disjoint": True, "replace": replace, "weight_attr": weight_attr}
    batch = NeighborLoader(make_star(4, weight=weights), [1], **options)([0] * 4000)
    frequencies = batch.e_id.bincount(minlength=4) / 4000
    torch.testing.assert_close(frequencies, weights / weights.sum(), atol=0.03, rtol=0)


def test_replacement_draws_the_whole_fanout():
    batch = NeighborLoader(make_star(2), [7, 7], replace=True)([0])
    assert batch.num_sampled_edges == [7, 0]


@pytest.mark.parametrize("offset", [0, 0.5, 1_700_000_000_000_000_000])
def test_edges_up_to_the_seed_time_are_visible(offset):
    data = make_star(5, edge_time=torch.tensor([4, 1, 3, 0, 2]) + offset)
    options = {"input_nodes": torch.tensor([0]), "input_time": torch.tensor([2]) + offset, "time_attr": "edge_time"}
    assert NeighborLoader(data, [-1], **options)([0]).e_id.tolist() == [3, 1, 4]
    assert NeighborLoader(data, [2], temporal_strategy="last", **options)([0]).e_id.tolist() == [1, 4]


def test_typed_fanouts_and_node_times(typed_data):
    loader = NeighborLoader(typed_data, {WRITES: [2, 0], CITES: [-1, 3]}, "paper", time_attr="time", batch_size=10)
    for batch in loader:
        papers = batch["paper"]
        assert (papers.time <= papers.time[papers.batch]).all()
        assert torch.equal(papers.x, typed_data["paper"].x[papers.n_id])
        assert 0 < batch[WRITES].num_sampled_edges[0] == batch[WRITES].num_edges <= 20
        for edge_type in (WRITES, CITES):
            sources, targets = batch[edge_type].edge_index
            endpoints = torch.stack([batch[edge_type[0]].n_id[sources], papers.n_id[targets]])
            assert torch.equal(endpoints, typed_data[edge_type].edge_index[:, batch[edge_type].e_id])
            assert torch.equal(batch[edge_type[0]].batch[sources], papers.batch[targets])


def test_feature_and_graph_stores(typed_data):
    feature_store = MyFeatureStore()
    graph_store = MyGraphStore()
    feature_store.put_tensor(torch.arange(20), group_name="author", attr_name="x", index=None)
    feature_store.put_tensor(torch.arange(40), group_name="paper", attr_name="x", index=None)
    feature_store.put_tensor(typed_data["paper"].time, group_name="paper", attr_name="time", index=None)
    for edge_type, size in ((WRITES, (20, 40)), (CITES, (40, 40))):
        graph_store.put_edge_index(tuple(typed_data[edge_type].edge_index), edge_type, layout="coo", size=size)
    actual, expected = (
        NeighborLoader(graph, [-1, -1], "paper", time_attr="time")([1, 2])
        for graph in ((feature_store, graph_store), typed_data)
    )
    for node_type in typed_data.node_types:
        assert torch.equal(actual[node_type].x.sort().values, expected[node_type].n_id.sort().values)
    assert actual[CITES].num_edges == expected[CITES].num_edges


def test_link_batches_with_negatives(data, typed_data):
    batch = next(iter(LinkNeighborLoader(data, [3], neg_sampling_ratio=2.0, batch_size=10)))
    assert batch.edge_label.tolist() == [1] * 10 + [0] * 20
    assert torch.equal(batch.n_id[batch.edge_label_index[:, :10]], data.edge_index[:, :10])
    batch = next(iter(LinkNeighborLoader(typed_data, [3], WRITES, neg_sampling="triplet", batch_size=10)))
    assert torch.equal(batch["paper"].n_id[batch["paper"].dst_pos_index], typed_data[WRITES].edge_index[1, :10])
    assert batch["paper"].dst_neg_index.shape == (10,)


def test_a_graph_without_edges_and_no_hops():
    batch = LinkNeighborLoader(Data(num_nodes=9), [], torch.tensor([[1, 5], [2, 1]]))([0, 1])
    assert batch.n_id.tolist() == [1, 2, 5]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"time_attr": "missing"}, "neither a node-level"),
        ({"time_attr": "edge_time"}, "`input_time` is required"),
        ({"input_time": torch.zeros(60)}, "conflicting"),
        ({"weight_attr": "missing"}, "not an attribute"),
        ({"weight_attr": "x"}, "500 edges"),
        ({"temporal_strategy": "first"}, "'uniform' or 'last'"),
        ({"disjoint": True, "subgraph_type": "induced"}, "not supported"),
        ({"input_nodes": torch.tensor([60])}, "holds 60"),
    ],
)
def test_invalid_options_are_refused(data, options, message):
    with pytest.raises(ValueError, match=message):
        next(iter(NeighborLoader(data, [2], **options)))


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore:This DataLoader")
@pytest.mark.parametrize("filter_per_worker", [False, True])
def test_worker_processes_repeat_under_a_seed(data, filter_per_worker):
    loader = NeighborLoader(data, [3, 3], batch_size=15, num_workers=2, filter_per_worker=filter_per_worker)
    pickle.dumps(loader)  # The start methods other than "fork" need this.

    def list_edge_ids(seed):
        torch.manual_seed(seed)
        batches = list(loader)
        assert all(torch.equal(batch.x, data.x[batch.n_id]) for batch in batches)
        return [batch.e_id.tolist() for batch in batches]

    assert list_edge_ids(0) == list_edge_ids(0) != list_edge_ids(1)
