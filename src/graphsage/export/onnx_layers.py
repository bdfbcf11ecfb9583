"""The `GraphSAGE` network in ONNX operators, as an executor of the walk over its layers."""

from collections.abc import Sequence
from typing import NamedTuple

from torch import nn

from graphsage.export.builder import OnnxBuilder, ValueName
from graphsage.export.onnx_aggregation import OnnxRelation
from graphsage.nn import GraphSAGE, SAGEConv
from graphsage.nn.norm import BatchNorm, LayerNorm
from graphsage.nn.walk import LayerExecutor, walk_layers


class OnnxNetworkOutput(NamedTuple):
    """The values that `GraphSAGE` returns with `return_embeddings`, and the width of the embeddings."""

    output: ValueName
    embeddings: ValueName
    embedding_channels: int


class OnnxExecutor(LayerExecutor[ValueName]):
    """Emits each layer in evaluation mode instead of computing it. It covers the options that a `Backbone` uses."""

    def __init__(self, builder: OnnxBuilder, network: GraphSAGE, relations: Sequence[OnnxRelation]) -> None:
        self._builder = builder
        self._network = network
        self._relations = relations

    def project_input(self, x: ValueName) -> ValueName:
        if self._network.lin_in is None:
            return x
        return self._builder.emit("Relu", self._builder.emit_linear(x, self._network.lin_in))

    def run_layer(self, depth: int, x: ValueName) -> ValueName:
        network = self._network
        x = self._emit_conv(network.get_conv(depth), x)
        if network.is_output_layer(depth):
            return x
        x = self._emit_norm(network.norms[depth], x)
        return self._builder.emit("Relu", x) if isinstance(network.act, nn.ReLU) else x

    def _emit_conv(self, conv: SAGEConv, x: ValueName) -> ValueName:
        builder = self._builder
        aggregates = [relation.aggregate_nodes(x, conv.aggr_module) for relation in self._relations]
        terms = [builder.emit_linear(builder.emit("Concat", *aggregates, axis=1), conv.lin_l)]
        if conv.lin_r is not None:
            terms.append(builder.emit_linear(x, conv.lin_r))
        if conv.residual:
            terms.append(x if conv.lin_res is None else builder.emit_linear(x, conv.lin_res))
        if conv.lin_edge is not None:
            edge_aggregates = []
            for relation in self._relations:
                edge_aggregates.extend(relation.aggregate_edge_features(conv.aggr_module))
            terms.append(builder.emit_linear(builder.emit("Concat", *edge_aggregates, axis=1), conv.lin_edge))
        total = terms[0]
        for term in terms[1:]:
            total = builder.emit("Add", total, term)
        return total

    def _emit_norm(self, norm: nn.Module, x: ValueName) -> ValueName:
        emit = self._builder.emit
        if isinstance(norm, LayerNorm):
            return emit("LayerNormalization", x, norm.weight, norm.bias, epsilon=norm.eps)
        if isinstance(norm, BatchNorm):
            module = norm.module
            assert module.running_mean is not None and module.running_var is not None
            scale = module.weight * (module.running_var + module.eps).rsqrt()
            return emit("Add", emit("Mul", x, scale), module.bias - module.running_mean * scale)
        assert isinstance(norm, nn.Identity)
        return x


def emit_network(
    builder: OnnxBuilder, network: GraphSAGE, x: ValueName, relations: Sequence[OnnxRelation]
) -> OnnxNetworkOutput:
    """Emit all layers of `network` and its head, from the input rows `x`."""
    executor = OnnxExecutor(builder, network, relations)
    head_levels = network.get_head_levels(return_embeddings=True)
    levels = list(walk_layers(executor, x, range(network.num_layers), keep=head_levels).values())
    if network.jk is None or network.lin is None:
        channels = network.hidden_channels if len(levels) > 1 else network.out_channels
        return OnnxNetworkOutput(levels[-1], levels[0], channels)
    if network.jk.mode == "last":
        embeddings = levels[-1]
    elif network.jk.mode == "max":
        embeddings = builder.emit("Max", *levels)
    else:
        assert network.jk.mode == "cat"
        embeddings = builder.emit("Concat", *levels, axis=1)
    return OnnxNetworkOutput(builder.emit_linear(embeddings, network.lin), embeddings, network.jk.out_channels)
