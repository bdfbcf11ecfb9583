"""`GraphSAGE` on full graphs, on batches and in exact inference, and under PyTorch's execution modes."""

import copy
import pickle
from concurrent.futures import ThreadPoolExecutor

import pytest
import scipy.sparse
import torch
from builders import make_edge_index

import graphsage as gs
from graphsage.nn.resolver import AGGREGATORS

for_each_aggregator = pytest.mark.parametrize("aggr", [*AGGREGATORS, "max+sum+mean", "mean+sum", "gcn+lstm+std"])


def make_star(leaf_count):
    """Return the edges from nodes 1 to `leaf_count` into node 0."""
    return torch.stack([torch.arange(1, leaf_count + 1), torch.zeros(leaf_count, dtype=torch.int64)])


def collect_output_and_grads(out, module):
    return [out.detach(), *torch.autograd.grad(out.square().sum(), module.parameters())]


def test_second_derivatives_of_the_mean_match_finite_differences():
    network = gs.nn.GraphSAGE(2, 3, 2).double()
    edge_index = make_edge_index(6, 14)
    x = torch.randn(6, 2, dtype=torch.float64, requires_grad=True)
    assert torch.autograd.gradgradcheck(lambda x: network(x, edge_index), [x])


@for_each_aggregator
@pytest.mark.parametrize("options", [{}, {"residual": True, "edge_dim": 3}, {"normalize": True, "residual": True}])
def test_fused_kernels_match_the_float64_reference(aggr, options):
    network = gs.nn.GraphSAGE(20, 12, 3, 4, dropout=0.3, aggr=aggr, **options)
    x = torch.randn(90, 20)
    edge_index = make_edge_index(90, 400)
    edge_weight = torch.rand(400)

    def run_network(dtype):
        torch.manual_seed(1)
        converted = copy.deepcopy(network).to(dtype)
        edge_attr = torch.ones(400, 3).cumsum(0).sin().to(dtype) if "edge_dim" in options else None
        out = converted(x.to(dtype), edge_index, edge_weight.to(dtype), edge_attr)
        return [out.detach(), *torch.autograd.grad(out.square().mean(), converted.parameters())]

    for actual, expected in zip(run_network(torch.float32), run_network(torch.float64), strict=True):
        torch.testing.assert_close(actual.double(), expected, rtol=0, atol=2e-3 * float(expected.abs().max()) + 1e-7)


@for_each_aggregator
def test_nodes_are_independent_without_edges(aggr):
    x = torch.randn(3, 4, requires_grad=True)
    no_edges = torch.empty(2, 0, dtype=torch.int64)
    network = gs.nn.GraphSAGE(4, 8, 2, 2, aggr=aggr)
    out = network(x, no_edges)
    out.sum().backward()
    assert out.isfinite().all()
    assert x.grad.isfinite().all()
    assert x.grad.abs().sum() > 0
    torch.testing.assert_close(network(x[1:2], no_edges), out[1:2])


@for_each_aggregator
def test_batch_inference_and_full_graph_agree_on_a_hub(aggr):
    hub_edges = [make_star(300), make_star(300).flip(0), make_edge_index(301, 200)]
    edge_index = torch.cat([*hub_edges, make_edge_index(2000, 900) + 301], dim=1)
    graph = gs.Graph(torch.randn(2301, 6), edge_index, edge_weight=torch.rand(edge_index.shape[1]))
    network = gs.nn.GraphSAGE(6, 8, 2, 3, aggr=aggr, jk="cat", norm="layer_norm").eval()
    seeds = torch.tensor([7, 0, 400, 7])
    expected = network(graph.node_features, edge_index, graph.edge_weight).detach()[seeds]
    batch = next(iter(gs.NeighborLoader(graph, [-1, -1], seeds)))
    for actual in (network(batch), network.inference(graph, seeds), network.inference(graph, batch_size=97)[seeds]):
        torch.testing.assert_close(actual, expected, rtol=1e-4, atol=1e-4)


@pytest.mark.parametrize("jk", [None, "last", "max"])
@pytest.mark.parametrize("num_layers", [1, 3])
def test_embeddings_agree_between_executors(jk, num_layers):
    graph = gs.Graph(torch.randn(200, 6), make_edge_index(200, 300))
    network = gs.nn.GraphSAGE(6, 8, num_layers, 3, jk=jk).eval()
    seeds = torch.tensor([7, 0, 150])
    expected = network(graph, rows=seeds, return_embeddings=True)
    batch = next(iter(gs.NeighborLoader(graph, [-1] * num_layers, seeds)))
    torch.testing.assert_close(network(batch, return_embeddings=True), expected)
    torch.testing.assert_close(network.inference(graph, seeds, batch_size=2, return_embeddings=True), expected)


def test_recompute_changes_no_gradient():
    network = gs.nn.GraphSAGE(6, 8, 3, 2, dropout=0.3, jk="cat")
    graph = gs.Graph(torch.randn(40, 6), make_edge_index(40, 150))
    results = []
    for recompute in (False, True):
        network.recompute = recompute
        torch.manual_seed(1)
        results.append(collect_output_and_grads(network(graph), network))
    torch.testing.assert_close(*results)


@pytest.mark.parametrize("aggr", ["mean", "sum", "gcn", "var", "max+sum"])
def test_sampled_output_has_the_scale_of_the_exact_output(aggr):
    graph = gs.Graph(torch.rand(201, 3), make_star(200))
    network = gs.nn.GraphSAGE(3, 3, 1, aggr=aggr)
    torch.nn.init.ones_(network.convs[0].lin_l.weight)
    loader = gs.NeighborLoader(graph, [4], [0], seed=0)
    samples = torch.cat([network(next(iter(loader))).detach() for _ in range(400)])
    torch.testing.assert_close(samples.mean(0), network.inference(graph)[0], rtol=0.03, atol=0.02)


def test_mutations_invalidate_cached_conversions():
    network = gs.nn.GraphSAGE(200, 4, 1)
    edge_index = make_edge_index(50, 900)
    x = (torch.rand(50, 200) < 0.05).float()

    def shift_sources():
        edge_index[0, 5:] = edge_index[0, :-5].clone()

    def set_target_through_numpy():
        edge_index.numpy()[1, 3] = (edge_index[1, 3] + 1) % 50

    def set_feature_through_numpy():
        x.numpy()[7, 9] = 5

    def scale_features_through_data():
        x.data.mul_(2)

    for apply_edit in (shift_sources, set_target_through_numpy, set_feature_through_numpy, scale_features_through_data):
        previous = network(x, edge_index)
        apply_edit()
        assert not torch.equal(network(x, edge_index), previous)
        assert torch.equal(network(x, edge_index), network(x.clone(), edge_index.clone()))


@pytest.mark.parametrize(("density", "is_binary"), [(0.02, True), (0.4, True), (0.05, False)])
@pytest.mark.parametrize("options", [{}, {"aggr": "max", "embed_input": True}, {"normalize": True, "residual": True}])
@pytest.mark.filterwarnings("ignore:Sparse")
def test_sparse_features_give_the_dense_result(density, is_binary, options):
    is_nonzero = torch.rand(80, 150) < density
    x = torch.where(is_nonzero, 1.0 if is_binary else torch.randn(80, 150), 0.0)
    network = gs.nn.GraphSAGE(150, 8, 2, 3, **options)
    edge_index = make_edge_index(80, 300)
    dense_x = x.clone().requires_grad_()  # Features that need a gradient are never converted to sparse rows.
    expected = collect_output_and_grads(network(dense_x, edge_index), network)

    outputs = [network(features, edge_index) for features in (x, x.to_sparse_csr(), x.to_sparse_coo())]
    scipy_graph = gs.Graph(scipy.sparse.csr_array(x.numpy()), edge_index)
    outputs.append(network(next(iter(gs.NeighborLoader(scipy_graph, [-1, -1])))))
    for out in outputs:
        torch.testing.assert_close(collect_output_and_grads(out, network), expected, rtol=1e-3, atol=1e-3)


@for_each_aggregator
def test_deepcopy_pickle_and_autocast(aggr):
    network = gs.nn.GraphSAGE(6, 16, 2, 3, aggr=aggr, norm="layer_norm", residual=True).eval()
    graph = gs.Graph(torch.randn(40, 6), make_edge_index(40, 150))
    expected, embeddings = network(graph, return_embeddings=True)
    assert embeddings.shape == (40, 16)
    for network_copy in (copy.deepcopy(network), pickle.loads(pickle.dumps(network))):
        assert torch.equal(network_copy(pickle.loads(pickle.dumps(graph))), expected)

    with torch.autocast("cpu", torch.bfloat16):
        out = network(graph)
        assert network.inference(graph).dtype == out.dtype == torch.bfloat16
    torch.testing.assert_close(out.float(), expected, rtol=0, atol=0.05 * float(expected.detach().abs().max()))
    out.sum().backward()
    for parameter in network.parameters():
        assert parameter.grad.dtype == torch.float32
        assert parameter.grad.isfinite().all()


@pytest.mark.slow
def test_torch_compile_matches_eager_mode():
    layer = gs.nn.SAGEConv(4, 6, "max")
    network = gs.nn.GraphSAGE(6, 8, 2, 3)
    x = torch.randn(9, 4)
    edge_index = make_edge_index(9, 30)

    def run_model(x, edge_index):
        hidden = layer(x, edge_index).tanh() * 2
        return gs.nn.GlobalMeanPool()(network(hidden, edge_index))

    expected = collect_output_and_grads(run_model(x, edge_index), layer)
    actual = collect_output_and_grads(torch.compile(run_model, backend="aot_eager")(x, edge_index), layer)
    torch.testing.assert_close(actual, expected)


def test_training_can_follow_inference_mode():
    network = gs.nn.GraphSAGE(-1, 8, 2, 3, aggr="mean,max")
    x = torch.randn(9, 4)
    edge_index = make_edge_index(9, 30)
    with torch.inference_mode():
        expected = network(x, edge_index)
    out = network(x, edge_index)
    out.sum().backward()
    assert torch.equal(out, expected)


@pytest.mark.usefixtures("two_threads")
def test_concurrent_calls_from_several_threads():
    graph = gs.Graph(torch.randn(3000, 64), make_edge_index(3000, 30000))
    network = gs.nn.GraphSAGE(64, 64, 2).eval()
    expected = network.inference(graph)
    with ThreadPoolExecutor(4) as executor:
        results = list(executor.map(lambda node: (network(graph), network.inference(graph, [node])), range(16)))
    for node, (full_output, node_output) in enumerate(results):
        torch.testing.assert_close(full_output, expected)
        torch.testing.assert_close(node_output[0], expected[node])


@pytest.mark.slow
@pytest.mark.usefixtures("two_threads")
def test_forked_worker_can_sample_and_infer():
    graph = gs.Graph(torch.randn(3000, 64), make_edge_index(3000, 30000))
    network = gs.nn.GraphSAGE(64, 64, 2)
    expected = network.inference(graph)
    loader = torch.utils.data.DataLoader(
        range(1000),
        batch_size=500,
        collate_fn=lambda nodes: network.inference(graph, nodes),
        num_workers=1,
        multiprocessing_context="fork",
        timeout=120,
    )
    torch.testing.assert_close(torch.cat(list(loader)), expected[:1000])
