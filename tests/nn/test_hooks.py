"""Hooks, pruning and attributes that are set after construction."""

import copy

import pytest
import torch
from builders import make_edge_index
from torch.nn.utils import prune

import graphsage as gs


@pytest.fixture
def inputs():
    return torch.randn(20, 4), make_edge_index(20, 60)


@pytest.mark.parametrize("jk", [None, "cat"])
def test_a_hook_on_a_layer_runs_or_is_refused(inputs, jk):
    network = gs.nn.GraphSAGE(4, 8, 2, out_channels=3, jk=jk)
    expected = network(*inputs)
    outputs = []
    network.convs[0].register_forward_hook(lambda module, arguments, output: outputs.append(output))
    torch.testing.assert_close(network(*inputs), expected)
    assert [output.shape for output in outputs] == [(20, 8)]
    with pytest.raises(gs.InputError, match="has a hook"):
        network.inference(gs.Graph(*inputs))


def test_a_hook_on_a_fused_weight_is_refused(inputs):
    conv = gs.nn.SAGEConv(4, 8)
    conv.lin_l.register_forward_hook(lambda *_: None)
    with pytest.raises(gs.InputError, match="`lin_l` is fused"):
        conv(*inputs)


def test_pruned_weights_are_trained(inputs):
    conv = gs.nn.SAGEConv(4, 8)
    reference = copy.deepcopy(conv)
    prune.l1_unstructured(conv.lin_l, "weight", amount=0.5)
    optimizer = torch.optim.SGD([conv.lin_l.weight_orig], lr=0.01)
    for _ in range(2):
        conv(*inputs).sum().backward()
        optimizer.step()
    reference.lin_l.weight.data = (conv.lin_l.weight_orig * conv.lin_l.weight_mask).detach()
    torch.testing.assert_close(conv(*inputs), reference(*inputs))


def test_root_weight_can_be_disabled_but_not_enabled(inputs):
    conv = gs.nn.SAGEConv(4, 8)
    reference = gs.nn.SAGEConv(4, 8, root_weight=False)
    reference.lin_l = conv.lin_l
    conv.root_weight = False
    torch.testing.assert_close(conv(*inputs), reference(*inputs))
    reference.root_weight = True
    with pytest.raises(gs.InputError, match="`root_weight`"):
        reference(*inputs)


def test_a_lazy_layer_refuses_a_batch_dimension():
    with pytest.raises(gs.InputError, match="batch, nodes, channels"):
        gs.nn.SAGEConv(-1, 8)(torch.randn(20, 20, 4), make_edge_index(20, 60))


def test_the_head_and_inference_agree_on_the_embeddings_of_one_layer(inputs):
    network = gs.nn.GraphSAGE(4, 8, 1)
    result = network.inference(gs.Graph(*inputs), return_embeddings=True)
    torch.testing.assert_close(result.embeddings, network.apply_head([result.output]).embeddings)
