"""PyG's `GraphSAGE`, built from the fused layer."""

from collections.abc import Sequence
from typing import Any, Final

import torch_geometric.nn as pyg_nn
from torch import Tensor, nn

from graphsage.errors import InputError
from graphsage.graph.convert import build_block
from graphsage.nn.activation import draw_activation
from graphsage.nn.compat import has_hooks, is_tracing
from graphsage.pyg.conv import (
    SAGEConv,
    apply_fused_layer,
    inherits_methods,
    is_fusable_input,
    is_fusable_layer,
    is_unmodified,
)
from graphsage.pyg.dropout import Dropout


class GraphSAGE(pyg_nn.GraphSAGE):
    """`torch_geometric.nn.GraphSAGE`, with its arguments, results and `state_dict`.

    Its layers are `graphsage.pyg.SAGEConv`. With ReLU, no `norm` and no `jk`, the activation and dropout are fused
    into them, and a trimmed layer computes only the rows that the next one reads. On large inputs, the dropout masks
    differ from PyG's for the same seed.
    """

    # TorchScript does not inherit annotations, and needs these as constants.
    supports_edge_weight: Final[bool] = False
    supports_edge_attr: Final[bool] = False
    supports_norm_batch: Final[bool]  # type: ignore[misc]

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self.dropout: nn.Dropout = Dropout(self.dropout.p)

    # Tools that read the signature, such as configuration parsers, find that of PyG.
    __init__.__wrapped__ = pyg_nn.GraphSAGE.__init__  # type: ignore[attr-defined]

    def init_conv(self, in_channels: int | tuple[int, int], out_channels: int, **kwargs: Any) -> SAGEConv:
        """Create one layer from `in_channels` to `out_channels`."""
        return SAGEConv(in_channels, out_channels, **kwargs)

    def __call__(self, *args: Any, **kwargs: Any) -> Tensor:
        out = None if is_tracing() or not _is_fusable_model(self) else _try_fused_forward(self, *args, **kwargs)
        return super().__call__(*args, **kwargs) if out is None else out


def _is_fusable_model(model: GraphSAGE) -> bool:
    return (
        not has_hooks(model)
        and model.jk_mode is None
        and inherits_methods(model, pyg_nn.GraphSAGE, ("forward",))
        and is_unmodified(model.act, nn.ReLU)
        and is_unmodified(model.dropout, Dropout)
        and all(is_unmodified(norm, nn.Identity) for norm in model.norms)
        and len(model.convs) == model.num_layers
        and all(is_fusable_layer(conv) for conv in model.convs)
    )


def _try_fused_forward(
    model: GraphSAGE,
    x: Tensor,
    edge_index: Tensor,
    edge_weight: Tensor | None = None,
    edge_attr: Tensor | None = None,
    batch: Tensor | None = None,
    batch_size: int | None = None,
    num_sampled_nodes_per_hop: Sequence[int] | None = None,
    num_sampled_edges_per_hop: Sequence[int] | None = None,
) -> Tensor | None:
    """Return the result of `model.forward`, or None if PyG must compute it, or raise its own error for the input.

    The signature is that of `forward`, where `batch` and `batch_size` are read only by a `norm`.
    """
    if edge_weight is not None or edge_attr is not None:
        return None
    if not is_fusable_input(model.convs[0], x, edge_index):
        return None
    node_counts = _count_trimmed(len(x), num_sampled_nodes_per_hop, model.num_layers)
    edge_counts = _count_trimmed(edge_index.shape[1], num_sampled_edges_per_hop, model.num_layers)
    has_both_or_neither = (num_sampled_nodes_per_hop is None) == (num_sampled_edges_per_hop is None)
    if not has_both_or_neither or len(node_counts) < model.num_layers or len(edge_counts) < model.num_layers:
        return None
    try:
        return _apply_layers(model, x, edge_index, node_counts, edge_counts)
    except InputError:
        return None


def _count_trimmed(total: int, counts_per_hop: Sequence[int] | None, num_layers: int) -> list[int]:
    """Return the number of nodes or edges that each layer reads, stopping before a layer that would have none."""
    if counts_per_hop is None:
        return [total] * num_layers
    counts = [total]
    for hop_count in list(reversed(counts_per_hop))[: num_layers - 1]:
        counts.append(counts[-1] - int(hop_count))
    return [count for count in counts if count > 0]


def _apply_layers(
    model: GraphSAGE, x: Tensor, edge_index: Tensor, node_counts: list[int], edge_counts: list[int]
) -> Tensor:
    dropout = model.dropout.p if model.dropout.training else 0.0
    for layer_index, conv in enumerate(model.convs):
        is_last = layer_index == model.num_layers - 1
        num_targets = node_counts[layer_index if is_last else layer_index + 1]
        if edge_counts[layer_index] < edge_index.shape[1]:
            edge_index = edge_index[:, : edge_counts[layer_index]]
        block = build_block(edge_index, len(x), len(x)).slice_rows(0, num_targets)
        targets = x if num_targets == len(x) else x[:num_targets]
        x = apply_fused_layer(conv, x, targets, block, activation=None if is_last else draw_activation(dropout))
    return x
