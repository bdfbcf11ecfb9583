"""The layers give the same numbers as PyG's, from the same arguments and `state_dict`."""

import copy

import pytest
import torch
import torch_geometric.nn as pyg
from builders import make_edge_index
from hypothesis import given
from hypothesis import strategies as st
from torch_geometric import EdgeIndex
from torch_geometric.data import Data

import graphsage as gs

aggregator_names = st.sampled_from(["mean", "sum", "max", "min", "var", "softmax"])


class SparseSAGEConv(pyg.SAGEConv):
    """A separate class, because PyG disables a class's sparse path if its first instance has several aggregators."""


def assert_matches_pyg(module, pyg_module, x, edge_index, **options):
    """Load the weights of `pyg_module` into `module`, and compare their outputs and all gradients."""
    module.load_state_dict(pyg_module.state_dict())
    assert module.state_dict().keys() == pyg_module.state_dict().keys()
    features = x if isinstance(x, tuple) else (x,)
    inputs = [tensor.requires_grad_() for tensor in features if tensor is not None]
    actual_output = module(x, edge_index, **options)
    output_grad = torch.randn_like(actual_output)
    expected_output = pyg_module(x, edge_index, **options)

    def collect_output_and_grads(out, layer):
        parameters = [parameter for _, parameter in sorted(layer.named_parameters())]
        return [out.detach(), *torch.autograd.grad(out, inputs + parameters, output_grad, materialize_grads=True)]

    actual_results = collect_output_and_grads(actual_output, module)
    expected_results = collect_output_and_grads(expected_output, pyg_module)
    for actual, expected in zip(actual_results, expected_results, strict=True):
        torch.testing.assert_close(actual, expected, rtol=0, atol=3e-4 * max(1, float(expected.abs().max())))


@given(
    seed=st.integers(0, 999),
    aggr=aggregator_names | st.lists(aggregator_names, min_size=1, max_size=4, unique=True),
    source_channels=st.sampled_from([1, 3, 16, 40]),
    out_channels=st.sampled_from([2, 5, 33]),
    flags=st.tuples(st.booleans(), st.booleans(), st.booleans(), st.booleans()),
    is_bipartite=st.booleans(),
)
def test_layer_matches_pyg(seed, aggr, source_channels, out_channels, flags, is_bipartite):
    """`flags` are passed by position: `normalize`, `root_weight`, `project` and `bias`."""
    torch.manual_seed(seed)
    if is_bipartite:
        in_channels = (source_channels, 7)
        x = (torch.randn(30, source_channels), torch.randn(20, 7))
        edge_index = make_edge_index(30, 70, 20)
    else:
        in_channels = source_channels
        x = torch.randn(30, source_channels)
        edge_index = make_edge_index(30, 70)
    arguments = (in_channels, out_channels, aggr, *flags)
    assert_matches_pyg(gs.nn.SAGEConv(*arguments), pyg.SAGEConv(*arguments), x, edge_index)


@pytest.mark.parametrize(
    ("aggr", "aggr_kwargs"),
    [
        ("softmax", {"t": 0.3}),
        ("softmax", {"t": 2.0, "learn": True}),
        ("softmax", {"learn": True, "channels": 6}),
        (["softmax", "std", "softmax"], {"aggrs_kwargs": [{"learn": True}, {}, {"t": -1.0}]}),
        ("std", None),
    ],
)
def test_aggregator_options_match_pyg(aggr, aggr_kwargs):
    # In a complete graph every standard deviation is above PyG's lower bound.
    edge_index = torch.cartesian_prod(torch.arange(9), torch.arange(9)).T
    layer = gs.nn.SAGEConv(6, 4, aggr, aggr_kwargs=aggr_kwargs)
    pyg_layer = pyg.SAGEConv(6, 4, aggr, aggr_kwargs=copy.copy(aggr_kwargs))  # PyG modifies the dict.
    assert_matches_pyg(layer, pyg_layer, torch.randn(9, 6), edge_index)


def test_lstm_matches_pyg_on_equal_degrees():
    """PyG's LSTM also reads its padding, so the two agree only where none is needed."""
    edge_index = torch.tensor([[source, target] for target in range(8) for source in (target, 8, 9)]).T
    layer = gs.nn.SAGEConv((5, 5), 3, "lstm").eval()
    assert_matches_pyg(layer, pyg.SAGEConv((5, 5), 3, "lstm"), (torch.randn(10, 5), torch.randn(8, 5)), edge_index)


@pytest.mark.parametrize(
    "make_aggregator",
    [
        pyg.aggr.MedianAggregation,
        lambda: pyg.aggr.SoftmaxAggregation(learn=True),
        lambda: pyg.aggr.AttentionalAggregation(torch.nn.Linear(6, 1)),
        lambda: pyg.aggr.MultiAggregation(
            ["mean", "max"], mode="proj", mode_kwargs={"in_channels": 6, "out_channels": 9}
        ),
        lambda: ["mean", pyg.aggr.PowerMeanAggregation(learn=True)],
    ],
)
def test_pyg_aggregation_modules_are_accepted(make_aggregator):
    layer = gs.nn.SAGEConv(6, 4, make_aggregator())
    pyg_layer = pyg.SAGEConv(6, 4, make_aggregator())
    assert_matches_pyg(layer, pyg_layer, torch.rand(20, 6), make_edge_index(20, 60))


@pytest.mark.parametrize("aggr", ["mean", "sum", "max"])
@pytest.mark.filterwarnings("ignore:Sparse")
def test_weighted_sparse_adjacency_matches_pyg(aggr):
    adjacency = torch.rand(20, 20).where(torch.rand(20, 20) < 0.3, 0).to_sparse_csr()
    assert_matches_pyg(gs.nn.SAGEConv(6, 4, aggr), SparseSAGEConv(6, 4, aggr), torch.randn(20, 6), adjacency)


def test_size_replaces_missing_target_features():
    x = (torch.randn(30, 6), None)
    assert_matches_pyg(gs.nn.SAGEConv(6, 4), pyg.SAGEConv(6, 4), x, make_edge_index(30, 70, 12), size=(30, 12))


def test_in_channels_can_be_inferred():
    x = torch.randn(30, 6)
    edge_index = make_edge_index(30, 70, 12)
    assert_matches_pyg(gs.nn.SAGEConv(-1, 4, ["max", "mean"]), pyg.SAGEConv(6, 4, ["max", "mean"]), x, edge_index)
    bipartite_layer = gs.nn.SAGEConv((-1, -1), 4)
    assert bipartite_layer((x, torch.randn(12, 9)), edge_index).shape == (12, 4)
    assert bipartite_layer.lin_r.weight.shape == (4, 9)


def test_pyg_edge_index_class_is_accepted():
    edge_index = EdgeIndex(make_edge_index(30, 70, 12))
    assert_matches_pyg(gs.nn.SAGEConv(6, 4), pyg.SAGEConv(6, 4), torch.randn(30, 6), edge_index)


@given(
    seed=st.integers(0, 999),
    num_layers=st.integers(1, 3),
    out_channels=st.sampled_from([None, 4]),
    options=st.fixed_dictionaries(
        {},
        optional={
            "jk": st.sampled_from(["last", "cat", "max", "lstm"]),
            "norm": st.sampled_from(["batch_norm", "BatchNorm", torch.nn.LayerNorm(16)]),
            "act": st.sampled_from(["elu", "leaky_relu", "prelu", torch.tanh]),
            "act_first": st.booleans(),
            "aggr": st.sampled_from(["sum", ["mean", "softmax"]]),
            "normalize": st.booleans(),
            "project": st.booleans(),
        },
    ),
)
def test_network_matches_pyg(seed, num_layers, out_channels, options):
    torch.manual_seed(seed)
    network = gs.nn.GraphSAGE(6, 16, num_layers, out_channels, **options)
    pyg_network = pyg.GraphSAGE(6, 16, num_layers, out_channels, **options)
    assert_matches_pyg(network, pyg_network, torch.randn(40, 6), make_edge_index(40, 200))


def test_layer_norm_matches_pyg_node_mode():
    network = gs.nn.GraphSAGE(6, 8, 2, 3, norm="layer_norm")
    pyg_network = pyg.GraphSAGE(6, 8, 2, 3, norm="layer_norm", norm_kwargs={"mode": "node"})
    assert_matches_pyg(network, pyg_network, torch.randn(20, 6), make_edge_index(20, 50))


def test_pyg_model_runs_on_neighbor_loader_batches():
    data = Data(torch.randn(60, 5), make_edge_index(60, 150), y=torch.randint(3, (60,)))
    network = pyg.GAT(5, 8, 2, 3)
    expected = network(data.x, data.edge_index)
    for batch in gs.NeighborLoader(gs.Graph.from_pyg(data), [-1, -1], batch_size=7):
        assert batch.to("cpu") is batch
        assert batch.to("meta").y.is_meta
        assert torch.equal(batch.y[: batch.batch_size], data.y[batch.seeds])
        torch.testing.assert_close(network(batch.x, batch.edge_index)[: batch.batch_size], expected[batch.seeds])


def test_pyg_data_survives_a_round_trip():
    data = Data(
        x=torch.randn(9, 5),
        edge_index=make_edge_index(9, 20),
        edge_attr=torch.randn(20, 2),
        y=torch.arange(9),
        edge_weight=torch.rand(20),
    )
    restored = gs.Graph.from_pyg(data).to_pyg()
    assert sorted(restored.keys()) == sorted(data.keys())
    assert all(torch.equal(restored[key], value) for key, value in data)


def test_gradients_flow_through_a_mix_with_pyg_layers():
    layers = torch.nn.ModuleList(
        [pyg.GATConv(5, 8), gs.nn.SAGEConv(8, 8, "max"), pyg.GINConv(torch.nn.Linear(8, 8)), gs.nn.SAGEConv(8, 8)]
    )
    x = torch.randn(20, 5)
    edge_index = make_edge_index(20, 80)
    for layer in layers:
        x = layer(x, edge_index).relu_()
    x.sum().backward()
    assert all(parameter.grad.abs().sum() > 0 for parameter in layers.parameters())
