"""The GraphSAGE layer.

A layer is computed in two phases. `SAGEConv.bind_sources` does the work that depends only on the source rows, and
returns a function that computes any chunk of the targets. A linear aggregator commutes with the layer's weights, so
the layer then has a choice of `_EvaluationOrder`.
"""

from collections.abc import Callable, Sequence
from dataclasses import replace
from enum import Enum, auto
from functools import partial

import torch
from torch import Tensor, nn
from torch.nn import functional

from graphsage.errors import InputError
from graphsage.graph import Block, Features, RelationBlocks, SparseRows
from graphsage.graph.convert import build_block
from graphsage.graph.features import to_dense, to_fastest_layout
from graphsage.kernels import CSR
from graphsage.kernels.backend import Activation, get_accumulation_dtype
from graphsage.nn.activation import apply_bias_activation
from graphsage.nn.aggr.basic import GCNAggregation, PoolAggregation
from graphsage.nn.aggr.reduce import reduce_neighbors
from graphsage.nn.chunking import FLOAT32_BYTES, LayerInput, map_rows, materialize_input, project_and_activate
from graphsage.nn.compat import apply_weight_hooks, disable_compile, get_compute_dtype
from graphsage.nn.linear import LinearTerm, apply_linear, build_weight_table, project_features
from graphsage.nn.linear_operator import (
    LinearOperator,
    apply_and_concat,
    apply_and_sum,
    build_root_operator,
    compose_with_features,
)
from graphsage.nn.resolver import AggregatorSpec, ModuleOptions, resolve_aggregator
from graphsage.runtime.memory import should_spill

# A layer that is bound to its sources. It computes the targets of the given blocks, and applies the activation, if any.
BoundConv = Callable[[RelationBlocks, Activation | None], Tensor]
# Computes `activation(sum(A x W_a) + edge terms + b)` from the operators `A`, for sources `x` that it is bound to.
_OperatorFunction = Callable[[Sequence[LinearOperator], list[LinearTerm], Activation | None], Tensor]

# Gathering a value from memory costs about as much as this many multiplications in a dense product.
GATHER_COST = 8
# Sparse rows are aggregated before the multiplication only if each is read fewer times than this, on average.
_MAX_READS_PER_SPARSE_ROW = 2
# A block counts as a sample of a larger graph if it has more than this many sources for each target.
_MIN_SOURCES_PER_SAMPLED_TARGET = 2
# With this many dimensions, PyG reads `x` as [batch, nodes, channels].
_AMBIGUOUS_NDIM = 3


class _EvaluationOrder(Enum):
    """How `A x W` is computed, for an aggregation operator `A`, source rows `x` and weights `W`."""

    AGGREGATE_FIRST = auto()  # `(A x) W`, for a dense `x`.
    MULTIPLY_FIRST = auto()  # `A (x W)`.
    SPARSE_PRODUCT = auto()  # `(A x) W`, where `x` and `A x` are sparse.


class SAGEConv(nn.Module):
    """The GraphSAGE layer (Hamilton et al., 2017), with the arguments and the `state_dict` of PyG's `SAGEConv`.

        m_uv  = w_uv * (relu(P x_u + p) if project else x_u)
        out_v = W_l AGG{m_uv} + b + W_r x_v + W_e AGG{w_uv * e_uv}

    Here `u` ranges over the neighbors of `v`, `w` is the edge weight and `e` the edge features. The layer maps
    `[sources, in_channels, *grid]` to `[targets, out_channels, *grid]`, with the same weights in every grid cell.

    Args:
        in_channels: The number of input channels, a (source, target) pair, or -1 to infer it from the first input.
        out_channels: The number of output channels.
        aggr: The aggregator `AGG`: a name, a module, or several to concatenate, as a list or as "max+mean".
        normalize: Whether to scale the result to unit L2 norm over the channels.
        root_weight: Whether to learn `W_r`. It defaults to True, except for "gcn", which already includes `x_v`.
        project: Whether to learn `P` and `p`.
        bias: Whether to learn `b`.
        aggr_kwargs: Constructor arguments of the aggregator. For several aggregators, `{"aggrs_kwargs": [...]}`.
        residual: Whether to add `x_v` after normalizing. It is projected unless the channel counts are known to agree.
        edge_dim: The number of channels of `e`, or None if there are no edge features.
        relations: The number of relations. Each is aggregated separately, and has its own `W_l` and `W_e`.
    """

    def __init__(
        self,
        in_channels: int | tuple[int, int],
        out_channels: int,
        aggr: AggregatorSpec = "mean",
        normalize: bool = False,
        root_weight: bool | None = None,
        project: bool = False,
        bias: bool = True,
        aggr_kwargs: ModuleOptions | None = None,
        *,
        residual: bool = False,
        edge_dim: int | None = None,
        relations: int = 1,
    ) -> None:
        super().__init__()
        if isinstance(in_channels, tuple | list):
            source_channels, target_channels = in_channels
        else:
            source_channels = target_channels = in_channels
        if project and source_channels < 0:
            raise InputError("`project=True` needs `in_channels`; it cannot be -1.")

        self.in_channels = in_channels
        self.out_channels = out_channels
        self.aggr = str(aggr) if isinstance(aggr, str | nn.Module) else [str(member) for member in aggr]
        self.aggr_module = resolve_aggregator(aggr, source_channels, aggr_kwargs)
        if root_weight is None:
            root_weight = not isinstance(self.aggr_module, GCNAggregation)
        self.root_weight = root_weight
        self.normalize = normalize
        self.project = project
        self.residual = residual
        self.relations = relations
        self._source_channels = source_channels

        aggregated_channels = -1
        if source_channels >= 0:
            aggregated_channels = relations * self.aggr_module.get_out_channels(source_channels)
        needs_residual_projection = residual and target_channels != out_channels
        self.lin = nn.Linear(source_channels, source_channels) if project else None
        self.lin_l = _create_linear(aggregated_channels, out_channels, bias=bias)
        self.lin_r = _create_linear(target_channels, out_channels, bias=False) if root_weight else None
        self.lin_res = _create_linear(target_channels, out_channels, bias=False) if needs_residual_projection else None
        self.lin_edge = None
        if edge_dim is not None:
            aggregated_edge_channels = relations * len(self.aggr_module.edge_reductions) * edge_dim
            self.lin_edge = _create_linear(aggregated_edge_channels, out_channels, bias=False)

    def reset_parameters(self) -> None:
        """Initialize all learnable parameters again."""
        self.aggr_module.reset_parameters()
        for layer in (self.lin, self.lin_l, self.lin_r, self.lin_res, self.lin_edge):
            if layer is not None:
                layer.reset_parameters()

    def extra_repr(self) -> str:
        return f"{self.in_channels}, {self.out_channels}, aggr={self.aggr}"

    @disable_compile
    def forward(
        self,
        x: Tensor | tuple[Tensor, Tensor | None],
        edge_index: Tensor,
        size: tuple[int | None, int | None] | None = None,
        edge_weight: Tensor | None = None,
        edge_attr: Tensor | None = None,
    ) -> Tensor:
        """Compute the layer for every target.

        Args:
            x: `[nodes, in_channels, *grid]`, or a (sources, targets) pair of them, in which the targets may be None.
            edge_index: `[2, edges]` in any order, or a torch sparse matrix `[targets, sources]` of edge weights.
            size: The numbers of (sources, targets), where `x` does not determine them.
            edge_weight: `[edges]`. It is differentiable.
            edge_attr: `[edges, edge_dim]` or `[edges, edge_dim, *grid]`.

        Returns:
            `[targets, out_channels, *grid]`.
        """
        if isinstance(size, Tensor):
            raise InputError(
                "The third argument is `size`. Pass weights as `edge_weight`, and edge features as `edge_attr`."
            )
        if isinstance(x, tuple | list):
            sources, targets = x
        else:
            sources = targets = x
        num_targets = _count_targets(sources, targets, edge_index, size)
        block = build_block(edge_index, len(sources), num_targets, edge_weight, edge_attr)
        if targets is not sources:
            return self._run_bipartite(to_dense(sources), None if targets is None else to_dense(targets), block)
        blocks = (block,)
        compute_targets = self.bind_sources(self.to_input_layout(sources), blocks)
        return compute_targets(blocks, None)

    def to_input_layout(self, x: Features) -> Features:
        """Return `x` in its fastest layout. Only a linear aggregator gains from sparse rows; others densify them."""
        if self.aggr_module.is_linear and not self.project:
            return to_fastest_layout(x)
        return x if isinstance(x, SparseRows) else to_dense(x)

    def needs_source_transform(self, x: Features) -> bool:
        """Return whether the layer would process every row of `x`, and not only those that the edges refer to."""
        if isinstance(x, SparseRows):
            return self.project or not self.aggr_module.is_linear
        return self.project or self.aggr_module.has_source_transform or not x.is_contiguous()

    def bind_sources(self, x: LayerInput, blocks: RelationBlocks) -> BoundConv:
        """Process the sources `x` once, and return a function that computes `blocks` or any chunk of their targets."""
        self._validate_inputs(x, blocks, target_channels=x.shape[1] if len(x.shape) > 1 else None)
        self._prepare_weights()
        has_grid = len(x.shape) > 2
        if self.project or has_grid or not self._can_use_operators(blocks):
            sources = to_dense(materialize_input(x))
            return self._bind_general(sources, partial(_select_root_rows, sources))
        if not (self.normalize and self.residual):
            return self._bind_linear(x, blocks, get_residual=None)
        features = materialize_input(x)
        return self._bind_linear(features, blocks, get_residual=partial(_select_root_rows, features))

    def _run_bipartite(self, sources: Tensor, targets: Tensor | None, block: Block) -> Tensor:
        aggregates_roots = any(isinstance(module, GCNAggregation) for module in self.aggr_module.modules())
        if targets is None and (aggregates_roots or self.residual):
            raise InputError("The gcn aggregator and `residual=True` need the targets' features, but they are None.")
        if targets is not None and aggregates_roots:
            if sources.shape[1:] != targets.shape[1:]:
                raise InputError(
                    "The gcn aggregator needs sources and targets of the same width, "
                    f"but their rows have shapes {list(sources.shape[1:])} and {list(targets.shape[1:])}."
                )
            # The aggregator reads each root from the sources, so the targets are appended to them.
            csr = CSR(block.csr.indptr, block.csr.indices, len(sources) + len(targets))
            block = replace(block, csr=csr, roots=block.get_root_rows() + len(sources))
            sources = torch.cat([sources, targets])
        blocks = (block,)
        self._validate_inputs(sources, blocks, target_channels=None if targets is None else targets.shape[1])
        self._prepare_weights()
        compute_targets = self._bind_general(sources, lambda _block: targets)
        return compute_targets(blocks, None)

    def _bind_general(self, x: Tensor, get_targets: Callable[[Block], Features | None]) -> BoundConv:
        """Bind any aggregator: aggregate dense rows first, and multiply afterwards."""
        dtype = get_compute_dtype(self.lin_l.weight)
        messages = project_and_activate(x, self.lin, Activation()) if self.project and self.lin is not None else x
        aggregate_block = self.aggr_module.bind_sources(messages)

        def compute_targets(blocks: RelationBlocks, activation: Activation | None) -> Tensor:
            targets = get_targets(blocks[0])
            terms: list[LinearTerm]
            if self._can_use_operators(blocks):
                operators = self._get_operators(blocks)
                aggregated = apply_and_concat(operators, messages.flatten(1), dtype)
                aggregated = aggregated.view(blocks[0].num_targets, len(operators) * x.shape[1], *x.shape[2:])
                terms = [(aggregated, self.lin_l.weight)]
            else:
                aggregated_by_relation = [aggregate_block(block) for block in blocks]
                terms = list(zip(aggregated_by_relation, self._split_neighbor_weight(len(blocks)), strict=True))
            terms += self._aggregate_edge_features(blocks)
            if targets is not None:
                root_weight = self._compute_root_weight(targets.shape[1])
                if root_weight is not None:
                    terms.append((targets, root_weight))
            if not self.normalize:
                return apply_linear(terms, self.lin_l.bias, dtype, activation=activation)
            out = self._normalize_output(apply_linear(terms, self.lin_l.bias, dtype))
            return self._add_residual_and_activate(out, targets if self.residual else None, activation)

        return compute_targets

    def _bind_linear(
        self, x: LayerInput, all_blocks: RelationBlocks, *, get_residual: Callable[[Block], Features] | None
    ) -> BoundConv:
        """Bind a linear aggregator in the cheapest order. The root term is one more operator, with its own weight."""
        neighbor_operators = self._get_operators(all_blocks)
        root_weight = self._compute_root_weight(x.shape[1])
        root_weights = [] if root_weight is None else [root_weight]
        operator_count = len(neighbor_operators) + len(root_weights)
        order = self._choose_order(x, all_blocks, projected_channels=operator_count * self.out_channels)
        if order is _EvaluationOrder.AGGREGATE_FIRST:
            apply_operators = self._bind_aggregate_first(x, [self.lin_l.weight, *root_weights])
        else:
            weights = [*self._split_neighbor_weight(len(neighbor_operators)), *root_weights]
            apply_operators = self._bind_weighted_sum(x, weights, order)

        def compute_targets(blocks: RelationBlocks, activation: Activation | None) -> Tensor:
            operators = neighbor_operators if blocks is all_blocks else self._get_operators(blocks)
            if root_weights:
                operators = [*operators, build_root_operator(blocks[0])]
            edge_terms = self._aggregate_edge_features(blocks)
            if not self.normalize:
                return apply_operators(operators, edge_terms, activation)
            out = self._normalize_output(apply_operators(operators, edge_terms, None))
            residual = None if get_residual is None else get_residual(blocks[0])
            return self._add_residual_and_activate(out, residual, activation)

        return compute_targets

    def _bind_aggregate_first(self, x: LayerInput, weights: list[Tensor]) -> _OperatorFunction:
        """Return the function for `[A x | B x | ...] W`, which is one matrix product."""
        dtype = get_compute_dtype(self.lin_l.weight)
        weight = torch.cat(weights, dim=1)
        sources = to_dense(materialize_input(x))

        def apply_operators(
            operators: Sequence[LinearOperator], edge_terms: list[LinearTerm], activation: Activation | None
        ) -> Tensor:
            terms = [(apply_and_concat(operators, sources, dtype), weight), *edge_terms]
            return apply_linear(terms, self.lin_l.bias, dtype, activation=activation)

        return apply_operators

    def _bind_weighted_sum(self, x: LayerInput, weights: list[Tensor], order: _EvaluationOrder) -> _OperatorFunction:
        """Return the function for `A x W_a + B x W_b + ...`, with one of `weights` for each operator.

        With `MULTIPLY_FIRST` the function keeps only `x W`, so that `x` can be released.
        """
        dtype = get_compute_dtype(self.lin_l.weight)
        sparse_x = None
        if order is _EvaluationOrder.SPARSE_PRODUCT:
            assert isinstance(x, SparseRows)
            sparse_x = x
            operand = build_weight_table(x, weights)
        else:
            multiply_rows = partial(project_features, weights=weights, dtype=dtype)
            operand = map_rows(multiply_rows, x, len(weights) * self.out_channels)

        def apply_operators(
            operators: Sequence[LinearOperator], edge_terms: list[LinearTerm], activation: Activation | None
        ) -> Tensor:
            if sparse_x is not None:
                operators = [compose_with_features(operator, sparse_x) for operator in operators]
            out = apply_and_sum(operators, operand, dtype)
            if edge_terms:
                out.add_(apply_linear(edge_terms, None, dtype))
            return apply_bias_activation(out, self.lin_l.bias, activation)

        return apply_operators

    def _choose_order(self, x: LayerInput, blocks: RelationBlocks, *, projected_channels: int) -> _EvaluationOrder:
        """Return the cheapest order. `projected_channels` is the width of a source row under all the weights."""
        num_sources = blocks[0].num_sources
        num_targets = blocks[0].num_targets
        num_edges = sum(block.num_edges for block in blocks)
        if isinstance(x, SparseRows):
            is_sample = num_sources > _MIN_SOURCES_PER_SAMPLED_TARGET * num_targets
            has_few_reads = num_edges < _MAX_READS_PER_SPARSE_ROW * num_sources
            if is_sample and has_few_reads and self.lin_l.weight.dtype != torch.float64:
                return _EvaluationOrder.SPARSE_PRODUCT
            return _EvaluationOrder.MULTIPLY_FIRST

        in_channels = x.shape[1]
        saved_gather_cost = GATHER_COST * num_edges * (in_channels - self.out_channels)
        extra_multiply_cost = (num_sources - num_targets) * in_channels * projected_channels
        spills_wider_rows = (
            projected_channels > in_channels
            and not torch.is_grad_enabled()
            and should_spill(FLOAT32_BYTES * len(x) * projected_channels)
        )
        if saved_gather_cost > extra_multiply_cost and not spills_wider_rows:
            return _EvaluationOrder.MULTIPLY_FIRST
        return _EvaluationOrder.AGGREGATE_FIRST

    def _can_use_operators(self, blocks: RelationBlocks) -> bool:
        """Return whether aggregation is a constant linear map. Only the general kernel differentiates edge weights."""
        has_trainable_weights = any(block.weights is not None and block.weights.requires_grad for block in blocks)
        return self.aggr_module.is_linear and not has_trainable_weights

    def _get_operators(self, blocks: RelationBlocks) -> list[LinearOperator]:
        dtype = get_accumulation_dtype(self.lin_l.weight.dtype)
        return [operator for block in blocks for operator in self.aggr_module.get_operators(block, dtype)]

    def _split_neighbor_weight(self, count: int) -> Sequence[Tensor]:
        """Return `W_l` as `count` equal groups of columns."""
        weight = self.lin_l.weight
        return weight.chunk(count, dim=1) if count > 1 else [weight]

    def _compute_root_weight(self, target_channels: int) -> Tensor | None:
        """Return the total weight on `x_v`. It includes the residual, unless normalization comes between the two."""
        root_weight = self.lin_r.weight if self.root_weight and self.lin_r is not None else None
        if not self.residual or self.normalize:
            return root_weight
        if self.lin_res is None:
            neighbor_weight = self.lin_l.weight
            residual_weight = torch.eye(target_channels, dtype=neighbor_weight.dtype, device=neighbor_weight.device)
        else:
            residual_weight = self.lin_res.weight
        return residual_weight if root_weight is None else root_weight + residual_weight

    def _aggregate_edge_features(self, blocks: RelationBlocks) -> list[LinearTerm]:
        """Return the term `(AGG{w * e}, W_e)`, or no term if the layer has no edge features."""
        if self.lin_edge is None:
            return []
        aggregated_by_relation = []
        for block in blocks:
            features = block.edge_features
            assert features is not None
            if features.ndim == 1:
                features = features[:, None]
            # In this block every edge is its own source, so that the kernel reads the rows of `features`.
            edge_ids = torch.arange(block.num_edges, dtype=torch.int32, device=features.device)
            edge_block = replace(block, csr=CSR(block.csr.indptr, edge_ids, block.num_edges))
            features = features.to(self.lin_l.weight.dtype)
            aggregated_by_relation.append(reduce_neighbors(features, edge_block, self.aggr_module.edge_reductions))
        aggregated = torch.cat(aggregated_by_relation, dim=1)
        _ensure_in_channels(self.lin_edge, aggregated.shape[1], "aggregated edge features")
        return [(aggregated, self.lin_edge.weight)]

    def _normalize_output(self, out: Tensor) -> Tensor:
        return functional.normalize(out.to(get_accumulation_dtype(out.dtype)), dim=1).to(out.dtype)

    def _add_residual_and_activate(
        self, out: Tensor, residual: Features | None, activation: Activation | None
    ) -> Tensor:
        """Apply the steps that follow normalization, and so cannot be fused into the matrix product."""
        if residual is not None and self.lin_res is not None:
            out = out + apply_linear([(residual, self.lin_res.weight)], None, out.dtype)
        elif residual is not None:
            out = out + to_dense(residual)
        return out if activation is None else apply_bias_activation(out.clone(), None, activation)

    def _prepare_weights(self) -> None:
        """Apply pruning and weight normalization, and refuse options that were enabled after construction."""
        for option, layer in (("root_weight", self.lin_r), ("project", self.lin)):
            if getattr(self, option) and layer is None:
                raise InputError(f"The layer was built without the weights for `{option}`. Pass it to the constructor.")
        layers = {name: layer for name, layer in self.named_children() if isinstance(layer, nn.Linear)}
        apply_weight_hooks(**{name: layer for name, layer in layers.items() if not isinstance(layer, nn.LazyLinear)})
        for module in self.aggr_module.modules():
            if isinstance(module, PoolAggregation):
                apply_weight_hooks(lin=module.lin)
        apply_weight_hooks(aggr_module=self.aggr_module)

    def _validate_inputs(self, x: LayerInput, blocks: RelationBlocks, *, target_channels: int | None) -> None:
        """Check that all sizes agree, because kernels check no bounds. Lazy weights are initialized here."""
        if len(x.shape) < 2 or (isinstance(x, Tensor) and not x.is_floating_point()):
            raise InputError(f"`x` must be floating-point with shape [nodes, channels, ...], not {list(x.shape)}.")
        if len(blocks) != self.relations:
            raise InputError(
                f"The graph has {len(blocks)} relations, but the layer was built with `relations={self.relations}`."
            )
        if any(block.num_sources != len(x) for block in blocks):
            raise InputError(f"The edges are among {blocks[0].num_sources} nodes, but `x` has {len(x)} rows.")
        if len(x.shape) == _AMBIGUOUS_NDIM and self._source_channels < 0:
            raise InputError(
                f"`x` has shape {list(x.shape)}, which is read as [nodes, channels, positions]. To confirm that, give "
                "`in_channels`. For [batch, nodes, channels], pass `x.permute(1, 2, 0)`."
            )
        source_channels = x.shape[1]
        if self._source_channels not in (-1, source_channels):
            raise InputError(
                f"The layer was built for {self._source_channels} channels of `x`, but got {source_channels}."
            )
        _ensure_in_channels(self.lin_l, len(blocks) * self.aggr_module.get_out_channels(source_channels), "`x`")
        for layer in (self.lin_r, self.lin_res):
            if layer is not None and target_channels is not None:
                _ensure_in_channels(layer, target_channels, "`x`")
        if (self.lin_edge is None) != (blocks[0].edge_features is None):
            raise InputError("Edge features need a layer built with `edge_dim`, and such a layer needs edge features.")


def _create_linear(in_channels: int, out_channels: int, *, bias: bool) -> nn.Linear:
    """Return a linear layer, which is lazy if `in_channels` is negative."""
    if in_channels < 0:
        return nn.LazyLinear(out_channels, bias)
    return nn.Linear(in_channels, out_channels, bias)


def _ensure_in_channels(layer: nn.Linear, in_channels: int, input_name: str) -> None:
    """Initialize a lazy `layer` for `in_channels`, and raise if it was built for another number."""
    weight = layer.weight
    # A lazy layer that has loaded its weights keeps its class and its hook until it is called.
    if isinstance(layer, nn.LazyLinear) and (nn.parameter.is_lazy(weight) or weight.shape[1] == in_channels):
        with torch.inference_mode(False):  # Parameters that are created in inference mode cannot be trained.
            layer(torch.empty(0, in_channels, dtype=weight.dtype, device=weight.device))
    if weight.shape[1] != in_channels:
        raise InputError(f"The layer was built for {weight.shape[1]} channels of {input_name}, but got {in_channels}.")


def _count_targets(
    sources: Tensor, targets: Tensor | None, edge_index: Tensor, size: tuple[int | None, int | None] | None
) -> int:
    """Return the number of targets, after checking `size` against the features."""
    declared_sources, declared_targets = size or (None, None)
    if declared_sources not in (None, len(sources)):
        raise InputError(f"`size` specifies {declared_sources} source nodes, but `x` has {len(sources)}.")
    if targets is not None:
        if declared_targets not in (None, len(targets)):
            raise InputError(f"`size` specifies {declared_targets} target nodes, but `x` has {len(targets)}.")
        return len(targets)
    if declared_targets is not None:
        return declared_targets
    return len(sources) if edge_index.layout == torch.strided else len(edge_index)


def _select_root_rows(x: Features, block: Block) -> Features:
    """Return the row of the sources `x` that holds each target of `block`."""
    if isinstance(x, SparseRows):
        return x.take_rows(block.get_root_rows())
    if block.roots is None:
        return x if len(x) == block.num_targets else x[: block.num_targets]
    root_rows = apply_and_concat([build_root_operator(block)], x.flatten(1), x.dtype)
    return root_rows.view(block.num_targets, *x.shape[1:])
