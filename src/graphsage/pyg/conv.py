"""PyG's `SAGEConv`, computed by the fused kernels wherever they give the same result.

The subclass overrides `__call__` and keeps PyG's `forward`. TorchScript and `to_hetero` read `forward`, so they find
PyG's own code, and every call that cannot be fused runs that code too.
"""

from typing import Any

import torch
import torch_geometric.nn as pyg_nn
from torch import Tensor, nn
from torch.nn import functional
from torch_geometric.typing import OptPairTensor, Size

from graphsage.errors import InputError
from graphsage.graph import Block
from graphsage.graph.convert import build_block
from graphsage.kernels.backend import MASK_ROWS, Activation, get_accumulation_dtype
from graphsage.nn.activation import apply_bias_activation
from graphsage.nn.aggr.basic import MeanAggregation, SumAggregation
from graphsage.nn.aggr.reduce import reduce_neighbors
from graphsage.nn.compat import get_compute_dtype, has_hooks, is_tracing
from graphsage.nn.linear import apply_linear
from graphsage.nn.linear_operator import apply_and_concat
from graphsage.pyg.linear import apply_prefix_linear, count_mask_rows

# With fewer message values (edges times channels), the kernels save less time than sorting the edges and launching
# them takes.
MIN_FUSED_VALUES = 1 << 19

# PyG's other aggregators have no kernel, or one with different rounding rules, as "std" has.
_REDUCTIONS_BY_AGGREGATOR = {
    pyg_nn.MeanAggregation: "mean",
    pyg_nn.SumAggregation: "sum",
    pyg_nn.MaxAggregation: "max",
    pyg_nn.MinAggregation: "min",
}
_LINEAR_AGGREGATORS = {"mean": MeanAggregation(), "sum": SumAggregation()}
_FUSED_METHODS = ("forward", "message", "aggregate", "update")
_FUSED_STAGES = ("propagate", "message", "aggregate")
_FUSED_DTYPES = (torch.float32, torch.bfloat16, torch.float16)
_ROW_DIMENSIONS = (0, -2)


class SAGEConv(pyg_nn.SAGEConv):
    """`torch_geometric.nn.SAGEConv`, with its arguments, results and `state_dict`.

    The fused kernels compute "mean", "sum", "max", "min" and lists of them, for a matrix `x` and a dense
    `edge_index`. PyG computes all other calls, and those made while the layer is explained, hooked, scripted, traced,
    compiled or exported.
    """

    # PyG generates a `propagate` for each class. It would otherwise start from the one generated for the base class,
    # which cannot explain, and look for the signature in the source of the first class named `SAGEConv`.
    propagate = pyg_nn.MessagePassing.propagate
    propagate_type = {"x": OptPairTensor}  # noqa: RUF012 (TorchScript takes a `ClassVar` for a constant.)

    def __call__(self, *args: Any, **kwargs: Any) -> Tensor:
        out = None if is_tracing() or not is_fusable_layer(self) else _try_fused_forward(self, *args, **kwargs)
        return super().__call__(*args, **kwargs) if out is None else out


def is_fusable_layer(conv: nn.Module) -> bool:
    """Return whether `conv` is a `SAGEConv` whose submodules and methods can be skipped without any visible effect."""
    if not isinstance(conv, SAGEConv) or conv.explain or has_hooks(conv):
        return False
    if conv.flow != "source_to_target" or conv.node_dim not in _ROW_DIMENSIONS:
        return False
    if any(getattr(conv, f"_{stage}_forward_{kind}") for stage in _FUSED_STAGES for kind in ("pre_hooks", "hooks")):
        return False
    # A lazy layer has a hook until PyG's first call initializes it.
    linear_layers = [conv.lin_l, conv.lin_r] if conv.root_weight else [conv.lin_l]
    return (
        all(is_unmodified(layer, pyg_nn.Linear) for layer in linear_layers)
        and inherits_methods(conv, pyg_nn.SAGEConv, _FUSED_METHODS)
        and bool(_find_reductions(conv.aggr_module))
    )


def is_unmodified(module: object, module_type: type[nn.Module]) -> bool:
    """Return whether `module` has exactly the type `module_type`, and no hooks."""
    return isinstance(module, nn.Module) and type(module) is module_type and not has_hooks(module)


def inherits_methods(module: nn.Module, base: type, names: tuple[str, ...]) -> bool:
    """Return whether neither a subclass nor the instance replaces any of the methods `names` of `base`."""
    return all(getattr(getattr(module, name), "__func__", None) is getattr(base, name) for name in names)


def is_fusable_input(conv: SAGEConv, x: object, edge_index: object) -> bool:
    """Return whether the kernels accept the sources `x` and `edge_index`, and are faster than PyG on them."""
    if not (isinstance(x, Tensor) and _is_feature_matrix(conv, x) and type(edge_index) is Tensor):
        return False
    is_edge_list = edge_index.layout == torch.strided and edge_index.ndim == 2 and edge_index.device == x.device
    return is_edge_list and edge_index.shape[1] * x.shape[1] >= MIN_FUSED_VALUES


def apply_fused_layer(
    conv: SAGEConv, sources: Tensor, targets: Tensor | None, block: Block, *, activation: Activation | None = None
) -> Tensor:
    """Compute `activation(conv((sources, targets), edges))` for a layer that `is_fusable_layer` accepts.

    Raises:
        InputError: The number of channels of `sources` or `targets` does not match the weights.
    """
    if conv.project and hasattr(conv, "lin"):
        sources = conv.lin(sources).relu()
    neighbor_weight = conv.lin_l.weight
    dtype = get_compute_dtype(neighbor_weight)
    reductions = _find_reductions(conv.aggr_module)
    if len(reductions) * sources.shape[1] != neighbor_weight.shape[1]:
        raise InputError(f"The sources have {sources.shape[1]} channels, which does not match `lin_l`.")
    fused_activation = None if conv.normalize else activation

    if conv.root_weight and targets is not None:
        if targets.shape[1] != conv.lin_r.weight.shape[1]:
            raise InputError(f"The targets have {targets.shape[1]} channels, which does not match `lin_r`.")
        prefix = _drop_trailing_empty_rows(block)
        neighbors = _aggregate_neighbors(sources, prefix, reductions, dtype)
        out = apply_prefix_linear(
            neighbors, neighbor_weight, targets, conv.lin_r.weight, bias=conv.lin_l.bias, activation=fused_activation
        )
    else:
        neighbors = _aggregate_neighbors(sources, block, reductions, dtype)
        out = apply_linear([(neighbors, neighbor_weight)], conv.lin_l.bias, dtype, activation=fused_activation)

    if not conv.normalize:
        return out
    return apply_bias_activation(functional.normalize(out, dim=1), None, activation)


def _try_fused_forward(
    conv: SAGEConv, x: Tensor | OptPairTensor, edge_index: Tensor, size: Size = None
) -> Tensor | None:
    """Return the result of `conv.forward`, or None if PyG must compute it, or raise its own error for the input."""
    sources, targets = x if isinstance(x, tuple | list) else (x, x)
    if not is_fusable_input(conv, sources, edge_index):
        return None
    if targets is not None and not _is_feature_matrix(conv, targets):
        return None
    declared_sources, declared_targets = (None, None) if size is None else size
    if targets is not None:
        num_targets = len(targets)
    else:
        num_targets = len(sources) if declared_targets is None else declared_targets
    if declared_sources not in (None, len(sources)) or declared_targets not in (None, num_targets):
        return None
    try:
        return apply_fused_layer(conv, sources, targets, build_block(edge_index, len(sources), num_targets))
    except InputError:
        return None


def _is_feature_matrix(conv: SAGEConv, x: Tensor) -> bool:
    if type(x) not in (Tensor, nn.Parameter) or x.layout != torch.strided or x.ndim != 2:
        return False
    # A weight is read only now, because `to_hetero` would record the access when it calls with a proxy for `x`.
    weight = conv.lin_l.weight
    has_matching_dtype = x.dtype in (weight.dtype, get_compute_dtype(weight))
    return has_matching_dtype and x.dtype in _FUSED_DTYPES and x.device == weight.device


def _find_reductions(aggregator: pyg_nn.Aggregation | None) -> list[str]:
    """Return the names of the distinct reductions that `aggregator` concatenates, or none if it has no kernel."""
    if aggregator is None or has_hooks(aggregator):
        return []
    is_concatenation = type(aggregator) is pyg_nn.MultiAggregation and aggregator.mode == "cat"
    members = list(aggregator.aggrs) if is_concatenation else [aggregator]
    if any(type(member) not in _REDUCTIONS_BY_AGGREGATOR or has_hooks(member) for member in members):
        return []
    reductions = [_REDUCTIONS_BY_AGGREGATOR[type(member)] for member in members]
    return reductions if len(set(reductions)) == len(reductions) else []


def _drop_trailing_empty_rows(block: Block) -> Block:
    """Return the leading rows of `block` that hold all its edges, rounded up to a multiple of `MASK_ROWS`."""
    row_count = max(1, int(torch.searchsorted(block.csr.indptr, block.num_edges)))
    row_count = count_mask_rows(row_count) * MASK_ROWS
    if row_count >= block.num_targets:
        return block
    return block.get_cached("prefix", lambda: block.slice_rows(0, row_count))


def _aggregate_neighbors(x: Tensor, block: Block, reductions: list[str], dtype: torch.dtype) -> Tensor:
    if not all(reduction in _LINEAR_AGGREGATORS for reduction in reductions):
        return reduce_neighbors(x, block, reductions).to(dtype)
    scale_dtype = get_accumulation_dtype(x.dtype)
    aggregators = [_LINEAR_AGGREGATORS[reduction] for reduction in reductions]
    operators = [operator for aggregator in aggregators for operator in aggregator.get_operators(block, scale_dtype)]
    return apply_and_concat(operators, x, dtype)
