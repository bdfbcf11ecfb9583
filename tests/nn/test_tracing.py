"""Tracers that cannot see into the kernels are refused, so that they record no constant in place of a layer."""

import pytest
import torch

import graphsage as gs


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore::DeprecationWarning")
@pytest.mark.parametrize("trace", [torch.export.export, torch.jit.trace])
def test_export_and_tracing_name_the_alternative(trace):
    inputs = (torch.randn(5, 3), torch.tensor([[0, 1], [1, 2]]))
    for module in (gs.nn.SAGEConv(3, 4), gs.nn.GraphSAGE(3, 4, 2)):
        with pytest.raises(gs.InputError, match=r"graphsage\.pyg\.SAGEConv"):
            trace(module, inputs)
