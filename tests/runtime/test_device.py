"""What a GPU needs, as far as it can be checked without one."""

import pytest
import torch
from builders import SCRIPTS_DIRECTORY, fit_model, make_edge_index, run_python

import graphsage as gs
from graphsage.kernels import get_backend


def run_step_and_inference(network, graph):
    """Return a sampled step's outputs and gradients, and the result of exact inference, all on the CPU."""
    torch.manual_seed(0)
    outputs = network(next(iter(gs.NeighborLoader(graph, [4, 3], batch_size=20))))
    gradients = torch.autograd.grad(outputs.square().sum(), list(network.parameters()))
    return [tensor.cpu() for tensor in (outputs, *gradients, network.inference(graph))]


@pytest.mark.slow
@pytest.mark.triton
@pytest.mark.parametrize("aggr", ["mean", "max+std+softmax"])
def test_the_triton_kernels_match_the_cpu_in_a_step_and_in_inference(aggr, monkeypatch):
    gpu = pytest.importorskip("graphsage.kernels.gpu")
    graph = gs.Graph(torch.randn(60, 9), make_edge_index(60, 500))
    network = gs.nn.GraphSAGE(9, 16, 2, 3, 0.5, aggr=aggr)
    expected = run_step_and_inference(network, graph)
    if torch.cuda.is_available():
        graph = graph.to("cuda")
        network = network.cuda()
    else:
        monkeypatch.setattr("graphsage.kernels.dispatch.cpu", gpu)
    assert get_backend(graph.node_features) is gpu
    torch.testing.assert_close(run_step_and_inference(network, graph), expected, atol=1e-3, rtol=1e-3)


@pytest.mark.slow
@pytest.mark.triton
@pytest.mark.parametrize("graph_location", ["device", "host"])
def test_every_task_runs_on_another_device_and_predicts_as_on_the_cpu(graph_location):
    if not torch.cuda.is_available() and torch.__version__ < "2.10":
        pytest.skip("this PyTorch cannot register a device from Python")
    assert run_python(SCRIPTS_DIRECTORY / "device_jobs.py", graph_location) == "done\n"


@pytest.mark.parametrize(("device", "message"), [("cuda:99", "cannot use number 99"), ("abacus", "`device` takes")])
def test_an_unavailable_device_is_rejected(shop, device, message):
    with pytest.raises(gs.InputError, match=message):
        fit_model(*shop, device=device)


@pytest.mark.slow
def test_training_needs_no_table_or_terminal_library():
    script = """
import sys

blocked_modules = ["pandas", "pyarrow", "duckdb", "msgspec", "rich", "sklearn", "typer", "jinja2", "matplotlib"]
sys.modules |= dict.fromkeys(blocked_modules)

import torch
import graphsage as gs
from graphsage.training.hyperparameters import ArchitectureParams, Hyperparameters, OptimizationParams
from graphsage.training.trainer import create_trainer

torch.manual_seed(0)
graph = gs.Graph(torch.randn(50, 4), torch.randint(50, (2, 200)))
network = gs.nn.GraphSAGE(4, 8, 2, 1)
hyperparameters = Hyperparameters(
    architecture=ArchitectureParams(num_layers=2, hidden_channels=8, dropout=0.0),
    optimization=OptimizationParams(lr=0.02, epochs=20, patience=20),
)

def iter_losses():
    for batch in gs.NeighborLoader(graph, [3, 3], batch_size=25):
        yield (network(batch) - 1).square().mean()

with gs.using(device="cpu"):
    trainer = create_trainer(
        network, hyperparameters, steps_per_epoch=2, iter_losses=iter_losses, validate=None, checkpointer=None
    )
    records = trainer.run().finalize().records
print(records[-1].train_loss < records[0].train_loss / 4)
"""
    assert run_python("-c", script) == "True\n"
