"""`SAGEConv` and its aggregators."""

import pytest
import torch
from builders import make_edge_index, run_python

import graphsage as gs
from graphsage.nn.aggr import lstm
from graphsage.nn.resolver import AGGREGATORS

for_each_aggregator = pytest.mark.parametrize("aggr", [*AGGREGATORS, "max+sum+mean", "mean+sum", "gcn+lstm+std"])
NO_EDGES = torch.empty(2, 0, dtype=torch.int64)


def aggregate(aggr, x, edge_index):
    """Return the aggregator's output, through a layer whose weight is the identity."""
    layer = gs.nn.SAGEConv(x.shape[1], x.shape[1], aggr, root_weight=False, bias=False).to(x.dtype)
    torch.nn.init.eye_(layer.lin_l.weight)
    return layer(x, edge_index)


def make_star(leaf_count):
    """Return the edges from nodes 1 to `leaf_count` into node 0."""
    return torch.stack([torch.arange(1, leaf_count + 1), torch.zeros(leaf_count, dtype=torch.int64)])


@for_each_aggregator
def test_gradients_match_finite_differences(aggr):
    layer = gs.nn.SAGEConv(2, 3, aggr, normalize=True, residual=True, edge_dim=2).double().eval()
    edge_index = make_edge_index(6, 14)
    inputs = [torch.randn(*shape, dtype=torch.float64, requires_grad=True) for shape in ((6, 2), (14,), (14, 2))]

    def run_layer(x, edge_weight, edge_attr):
        return layer(x, edge_index, edge_weight=edge_weight, edge_attr=edge_attr)

    assert torch.autograd.gradcheck(run_layer, inputs)


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
@pytest.mark.parametrize("aggr", ["mean", "softmax", "gcn"])
def test_half_precision_mean_of_5000_ones_is_one(dtype, aggr):
    assert aggregate(aggr, torch.ones(5001, 4, dtype=dtype), make_star(5000))[0].tolist() == [1] * 4


def test_gcn_includes_the_target_itself():
    assert aggregate("gcn", torch.tensor([[2.0], [6.0]]), torch.tensor([[0, 1], [1, 0]])).tolist() == [[4], [4]]
    assert gs.nn.SAGEConv(1, 1, "gcn").lin_r is None


def test_max_pool_equals_project_with_max():
    pooling_layer = gs.nn.SAGEConv(4, 3, "max-pool")
    projecting_layer = gs.nn.SAGEConv(4, 3, "max", project=True)
    weights = {name.removeprefix("aggr_module."): value for name, value in pooling_layer.state_dict().items()}
    projecting_layer.load_state_dict(weights)
    x = torch.randn(9, 4)
    edge_index = make_edge_index(9, 30)
    assert torch.equal(pooling_layer(x, edge_index), projecting_layer(x, edge_index))


def test_normalizing_a_zero_row_is_finite():
    x = torch.zeros(1, 4, requires_grad=True)
    out = gs.nn.SAGEConv(4, 3, normalize=True, bias=False)(x, NO_EDGES)
    out.sum().backward()
    assert out.isfinite().all()
    assert x.grad.isfinite().all()


def test_lstm_reads_neighbors_by_index_in_evaluation(monkeypatch):
    layer = gs.nn.SAGEConv(4, 3, "lstm").eval()
    x = torch.randn(30, 4)
    edge_index = make_edge_index(30, 120)
    out = layer(x, edge_index)
    assert torch.equal(out, layer(x, edge_index[:, torch.randperm(120)]))

    target = edge_index[1, 0]
    neighbors = edge_index[0, edge_index[1] == target].sort().values
    _, (hidden, _) = layer.aggr_module.lstm(x[neighbors][None])
    torch.testing.assert_close(out[target], layer.lin_l(hidden[0, 0]) + layer.lin_r(x[target]))

    monkeypatch.setattr(lstm, "MAX_SEGMENT_VALUES", 8)
    torch.testing.assert_close(layer(x, edge_index), out)


def test_lstm_shuffles_neighbors_by_seed_in_training():
    layer = gs.nn.SAGEConv(4, 3, "lstm")
    x = torch.randn(30, 4)
    edge_index = make_edge_index(30, 120)

    def run_with_seed(seed):
        torch.manual_seed(seed)
        return layer(x, edge_index)

    assert torch.equal(run_with_seed(1), run_with_seed(1))
    assert not torch.equal(run_with_seed(1), run_with_seed(2))


@for_each_aggregator
def test_zero_weights_equal_no_edges(aggr):
    layer = gs.nn.SAGEConv(4, 3, aggr)
    x = torch.randn(4, 4)
    torch.testing.assert_close(layer(x, make_star(3), edge_weight=torch.zeros(3)), layer(x, NO_EDGES))


@for_each_aggregator
@pytest.mark.parametrize("grid", [(3, 2), (2, 2, 2)])
def test_grid_features_equal_the_layer_in_each_cell(aggr, grid):
    layer = gs.nn.TensorGraphSAGELayer(3, 5, aggr, normalize=True, residual=True, spatial_rank=len(grid), edge_dim=2)
    layer.eval()
    x = torch.randn(8, 3, *grid)
    edges = {"edge_index": make_edge_index(8, 20), "edge_features": torch.randn(20, 2), "edge_weight": torch.rand(20)}
    actual = layer(x, **edges)
    cell_outputs = [layer(cell, **edges) for cell in x.flatten(2).unbind(2)]
    expected = torch.stack(cell_outputs, dim=2).view(8, 5, *grid)
    torch.testing.assert_close(actual, expected, rtol=1e-3, atol=1e-3)

    output_grad = actual.detach()
    actual_grads = torch.autograd.grad(actual, layer.parameters(), output_grad)
    expected_grads = torch.autograd.grad(expected, layer.parameters(), output_grad)
    torch.testing.assert_close(actual_grads, expected_grads, rtol=1e-3, atol=1e-3)


def test_plain_module_works_as_an_aggregator():
    class DoubledSum(torch.nn.Module):
        def forward(self, messages, index, dim_size):
            return messages.new_zeros(dim_size, messages.shape[1]).index_add(0, index, 2 * messages)

    x = torch.randn(9, 4)
    edge_index = make_edge_index(9, 30)
    torch.testing.assert_close(aggregate(DoubledSum(), x, edge_index), 2 * aggregate("sum", x, edge_index))


def test_registered_aggregator_is_available_by_name(monkeypatch):
    class SquareSumAggregation(gs.nn.Aggregation):
        def forward(self, x, block):
            messages = x[block.csr.indices].square()
            return x.new_zeros(block.num_targets, x.shape[1]).index_add(0, block.csr.expand_row_indices(), messages)

    monkeypatch.setitem(AGGREGATORS, "square-sum", SquareSumAggregation)
    x = torch.randn(9, 4)
    edge_index = make_edge_index(9, 30)
    torch.testing.assert_close(aggregate("square-sum", x, edge_index), aggregate("sum", x.square(), edge_index))

    network = gs.nn.GraphSAGE(4, 8, 2, aggr="mean+square_sum")
    torch.testing.assert_close(network.inference(gs.Graph(x, edge_index), batch_size=2), network(x, edge_index))
    with pytest.raises(gs.InputError, match="lstm or square-sum"):
        gs.nn.SAGEConv(4, 4, "median")


@pytest.mark.slow
def test_layers_copy_no_row_per_edge_and_import_no_table_library():
    script = """
import resource, sys, torch, graphsage as gs
torch.set_num_threads(1)
x = torch.randn(2000, 2000, requires_grad=True)
edge_index = torch.randint(2000, (2, 400_000))
layers = [gs.nn.SAGEConv(2000, 8, aggr) for aggr in ("mean", "max+std+softmax")]
for layer in layers:
    layer(x[:9], edge_index[:, :9] % 9).sum().backward()
initial_peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
for layer in layers:
    layer(x, edge_index).sum().backward()
assert torch.get_num_threads() == 1
assert not {"pandas", "pyarrow", "duckdb", "sklearn"} & set(sys.modules)
units_per_mib = 2**20 if sys.platform == "darwin" else 2**10
print((resource.getrusage(resource.RUSAGE_SELF).ru_maxrss - initial_peak) // units_per_mib)
"""
    added_mib = int(run_python("-c", script))
    assert added_mib < 500  # One row for each edge would be 3,052 MiB.
