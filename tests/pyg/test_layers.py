"""The drop-in layers give PyG's results with the fused kernels."""

import copy
import inspect
import pickle

import pytest
import torch
import torch_geometric.nn as pyg_nn
from torch.testing import assert_close

from graphsage.pyg import GraphSAGE, SAGEConv

NUM_NODES = 2500
CHANNELS = 16
NUM_EDGES = 4000
TOLERANCES = {"atol": 2e-4, "rtol": 1e-4}


@pytest.fixture
def inputs():
    """Features and edges in which, as in a sampled batch, only the leading nodes are targets."""
    torch.manual_seed(0)
    edge_index = torch.stack([torch.randint(NUM_NODES, (NUM_EDGES,)), torch.randint(700, (NUM_EDGES,))])
    return torch.randn(NUM_NODES, CHANNELS), edge_index


def create_pair(model_class, *arguments, **options):
    """Return our module and PyG's, with the same parameters."""
    actual = model_class(*arguments, **options)
    expected = getattr(pyg_nn, model_class.__name__)(*arguments, **options)
    expected.load_state_dict(actual.state_dict())
    return actual, expected


def is_fused(out):
    """Return whether a custom autograd function is among the last operations that computed `out`."""
    functions = [out.grad_fn]
    for _ in range(3):
        functions += [parent for function in functions for parent, _ in function.next_functions if parent is not None]
    return any(isinstance(function, torch.autograd.function.BackwardCFunction) for function in functions)


def compute_output_and_grads(model, x, *arguments, loss_rows=None, **keywords):
    x = x.clone().requires_grad_()
    out = model(x, *arguments, **keywords)
    return [out, *torch.autograd.grad(out[:loss_rows].sin().sum(), [x, *model.parameters()])]


@pytest.mark.parametrize("loss_rows", [None, 40, 1500])
@pytest.mark.parametrize(
    "options",
    [
        {},
        {"aggr": "sum", "bias": False},
        {"aggr": "max", "normalize": True},
        {"aggr": ["mean", "min", "sum"]},
        {"aggr": ["sum", "mean"], "project": True},
        {"root_weight": False},
    ],
    ids=str,
)
def test_fused_layer_matches_pyg(inputs, options, loss_rows):
    conv, reference = create_pair(SAGEConv, CHANNELS, 8, **options)
    actual = compute_output_and_grads(conv, *inputs, loss_rows=loss_rows)
    assert is_fused(actual[0])
    assert_close(actual, compute_output_and_grads(reference, *inputs, loss_rows=loss_rows), **TOLERANCES)
    assert repr(conv) == repr(reference)


@pytest.mark.parametrize(
    "options",
    [{"aggr": "std"}, {"flow": "target_to_source"}, {"aggr": ["mean", "max"], "aggr_kwargs": {"mode": "sum"}}],
    ids=str,
)
def test_options_without_a_kernel_run_in_pyg(inputs, options):
    conv, reference = create_pair(SAGEConv, CHANNELS, 8, **options)
    assert torch.equal(conv(*inputs), reference(*inputs))


def test_bipartite_and_lazy_layers(inputs):
    x, edge_index = inputs
    targets = torch.randn(900, 5)
    conv = SAGEConv((-1, -1), 8)
    expected = conv((x, targets), edge_index)
    actual = conv((x, targets), edge_index)
    assert is_fused(actual) and not is_fused(expected)
    assert_close(actual, expected, **TOLERANCES)
    size = (NUM_NODES, 800)
    assert_close(conv((x, None), edge_index, size), conv.forward((x, None), edge_index, size), **TOLERANCES)


def test_invalid_input_raises_the_error_of_pyg(inputs):
    x, edge_index = inputs
    conv = SAGEConv(CHANNELS, 8)
    with pytest.raises(IndexError, match="larger"):
        conv(x[:1000], edge_index)
    with pytest.raises(ValueError, match="expected size"):
        conv(x, edge_index, size=(3, 3))
    with pytest.raises(RuntimeError, match="shapes"):
        conv(x.repeat(1, 2), edge_index)


def test_hooks_and_overrides_take_effect(inputs):
    class NegatedConv(SAGEConv):
        def message(self, x_j):
            return -x_j

    conv = SAGEConv(CHANNELS, 8, root_weight=False, bias=False)
    expected = -conv(*inputs)
    negated = NegatedConv(CHANNELS, 8, root_weight=False, bias=False)
    negated.load_state_dict(conv.state_dict())
    assert_close(negated(*inputs), expected, **TOLERANCES)
    for register in (conv.register_message_forward_hook, conv.register_forward_hook, conv.lin_l.register_forward_hook):
        with register(lambda _module, _inputs, out: -out):
            assert_close(conv(*inputs), expected, **TOLERANCES)
    assert is_fused(conv(*inputs))


def test_second_derivatives_and_function_transforms(inputs):
    x, edge_index = inputs

    def compute_penalty_grad(conv):
        features = x.clone().requires_grad_()
        (grad,) = torch.autograd.grad(conv(features, edge_index)[:40].sin().sum(), features, create_graph=True)
        return torch.autograd.grad(grad.square().sum(), list(conv.parameters()))

    conv, reference = create_pair(SAGEConv, CHANNELS, 8)
    assert_close(compute_penalty_grad(conv), compute_penalty_grad(reference), **TOLERANCES)
    grads = [torch.func.grad(lambda x, layer=layer: layer(x, edge_index).sum())(x) for layer in (conv, reference)]
    assert_close(*grads)


@pytest.mark.slow
def test_autocast(inputs):
    model, reference = create_pair(GraphSAGE, CHANNELS, CHANNELS, 2)
    with torch.autocast("cpu", torch.bfloat16):
        actual = compute_output_and_grads(model, *inputs, loss_rows=40)
        expected = compute_output_and_grads(reference, *inputs, loss_rows=40)
    assert actual[0].dtype == expected[0].dtype
    for result, expected_result in zip(actual, expected, strict=True):
        assert (result - expected_result).norm() < 0.1 * expected_result.norm()


@pytest.mark.parametrize("options", [{}, {"normalize": True}, {"jk": "cat", "norm": "batch_norm"}], ids=str)
@pytest.mark.parametrize("is_trimmed", [False, True])
def test_model_matches_pyg(inputs, options, is_trimmed):
    x, outer_edges = inputs
    inner_edges = torch.stack([torch.randint(700, (300,)), torch.randint(50, (300,))])
    edge_index = torch.cat([inner_edges, outer_edges], dim=1)
    counts = {}
    if is_trimmed and "jk" not in options:
        counts = {"num_sampled_nodes_per_hop": [50, 650, 1800], "num_sampled_edges_per_hop": [300, NUM_EDGES]}
    model, reference = create_pair(GraphSAGE, CHANNELS, CHANNELS, 2, 4, **options)
    actual = compute_output_and_grads(model, x, edge_index, loss_rows=50, **counts)
    assert_close(actual, compute_output_and_grads(reference, x, edge_index, loss_rows=50, **counts), **TOLERANCES)


def test_fused_dropout_has_the_rate_and_the_gradient_of_dropout(inputs):
    x, edge_index = inputs
    model = GraphSAGE(CHANNELS, CHANNELS, 2, dropout=0.25, bias=False)
    with torch.no_grad():  # The second layer returns the hidden rows.
        model.convs[1].lin_l.weight.zero_()
        model.convs[1].lin_r.weight.copy_(torch.eye(CHANNELS))
    dropped = model(x, edge_index)
    hidden = model.convs[0].forward(x, edge_index).relu()
    is_kept = dropped != 0
    assert is_kept[hidden > 0].float().mean() == pytest.approx(0.75, abs=0.02)
    expected = hidden * is_kept / 0.75
    assert_close(dropped, expected, **TOLERANCES)
    parameters = list(model.convs[0].parameters())
    grads = [torch.autograd.grad(out[:1200].sum(), parameters) for out in (dropped, expected)]
    assert_close(*grads, atol=1e-2, rtol=1e-4)
    assert_close(model.eval()(x, edge_index), hidden, **TOLERANCES)


def test_separate_dropout_keeps_negative_values(inputs):
    x = inputs[0].requires_grad_()
    dropout = GraphSAGE(CHANNELS, CHANNELS, 2, dropout=0.25).dropout
    dropped = dropout(x)
    is_kept = dropped != 0
    assert is_fused(dropped)
    assert is_kept[x < 0].float().mean() == pytest.approx(0.75, abs=0.02)
    assert not torch.equal(is_kept[:1024], is_kept[1024:2048])
    assert_close(dropped, x * is_kept / 0.75)
    assert_close(torch.autograd.grad(dropped.sum(), x)[0], is_kept / 0.75)
    assert torch.equal(dropout.eval()(x), x)


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore::DeprecationWarning")
def test_scripting_tracing_export_and_compilation(inputs):
    model = GraphSAGE(CHANNELS, CHANNELS, 2).eval()
    other_inputs = (torch.randn_like(inputs[0]), inputs[1].flip(0))
    converted_models = [
        torch.jit.script(model),
        torch.jit.trace(model, inputs),
        torch.export.export(model, inputs).module(),
        torch.compile(model, backend="eager", fullgraph=True),
        pickle.loads(pickle.dumps(model)),
        copy.deepcopy(model),
    ]
    expected = model(*other_inputs)
    assert is_fused(expected)
    for converted in converted_models:
        assert_close(converted(*other_inputs), expected, **TOLERANCES)


def test_signatures_are_those_of_pyg():
    for model_class in (SAGEConv, GraphSAGE):
        reference = getattr(pyg_nn, model_class.__name__)
        assert inspect.signature(model_class) == inspect.signature(reference)
        assert model_class.forward is reference.forward
