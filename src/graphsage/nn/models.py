"""The GraphSAGE network: a stack of layers that runs on a full graph, on a sampled batch, or exactly in chunks."""

import copy
import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import Literal, NamedTuple, cast, overload

import torch
from torch import Tensor, nn

from graphsage.errors import InputError
from graphsage.graph import Features, RelationBlocks, SparseRows, TensorGraph
from graphsage.graph.convert import build_block
from graphsage.graph.features import slice_rows, to_dense, to_fastest_layout
from graphsage.graph.transfer import get_device, to_device
from graphsage.graph.validation import TensorLike, validate_nodes
from graphsage.kernels.backend import Activation
from graphsage.nn.activation import apply_bias_activation, draw_activation
from graphsage.nn.chunking import LayerInput, compute_in_chunks, map_rows, project_and_activate, select_rows
from graphsage.nn.compat import (
    apply_weight_hooks,
    disable_compile,
    get_compute_dtype,
    has_hooks,
    reset_submodules,
    use_eval_mode,
)
from graphsage.nn.conv import BoundConv, SAGEConv
from graphsage.nn.inference import BlockExecutor, ChunkedExecutor, TensorExecutor, should_extract_subgraph
from graphsage.nn.jumping_knowledge import JumpingKnowledge
from graphsage.nn.linear import apply_linear
from graphsage.nn.norm import BatchNorm, LayerNorm
from graphsage.nn.resolver import ActivationFunction, AggregatorSpec, ModuleOptions, resolve_activation, resolve_norm
from graphsage.runtime.device import get_module_device
from graphsage.sampling import Batch
from graphsage.sampling.neighbor_sampler import sample_batch


class NetworkOutput(NamedTuple):
    """A network's result `[rows, out_channels, *grid]`, and the embeddings: the input of its last step.

    A single layer without jumping knowledge has no hidden values, so its embeddings are its output.
    """

    output: Tensor
    embeddings: Tensor


class GraphSAGE(nn.Module):
    """A stack of `SAGEConv` layers, with the arguments and the `state_dict` of PyG's `GraphSAGE`.

        h_0     = dropout(relu(W_in x + b_in)) if embed_input else x
        h_(l+1) = dropout(act(norm(conv_l(h_l))))
        out     = W_out JK(h_1, ..., h_L) + b_out

    Without `jk`, the output is that of the last convolution, with nothing after it. The network maps
    `[nodes, in_channels, *grid]` to `[nodes, out_channels, *grid]`.

    Args:
        in_channels: The number of input channels, or -1 to infer it from the first input.
        hidden_channels: The number of channels between the layers.
        num_layers: The number of layers `L`.
        out_channels: The number of output channels. It defaults to `hidden_channels`.
        dropout: The dropout probability.
        act: The name of an activation in `torch.nn`, a function, or None.
        act_first: Whether the activation comes before the norm.
        act_kwargs: Constructor arguments of the activation.
        norm: "batch_norm", "layer_norm" (over the channels of each node), a module, or None.
        norm_kwargs: Constructor arguments of the norm.
        jk: The jumping knowledge mode `JK`: "last", "cat", "max", "lstm", or None.
        aggr: The aggregator of every layer, as in `SAGEConv`. "mean,max" names one for each layer.
        embed_input: Whether to start with a linear layer, which keeps sparse features sparse under any aggregator.
        recompute: Whether training saves only each layer's input, and recomputes the rest in the backward pass.
        normalize: As in `SAGEConv`, for every layer.
        root_weight: As in `SAGEConv`, for every layer.
        project: As in `SAGEConv`, for every layer.
        bias: As in `SAGEConv`, for every layer.
        aggr_kwargs: As in `SAGEConv`, for every layer.
        residual: As in `SAGEConv`, for every layer.
        edge_dim: The number of channels of the edge features, or None if there are none.
        relations: The number of relations in the graph.
    """

    def __init__(
        self,
        in_channels: int,
        hidden_channels: int,
        num_layers: int,
        out_channels: int | None = None,
        dropout: float = 0.0,
        act: str | ActivationFunction | None = "relu",
        act_first: bool = False,
        act_kwargs: ModuleOptions | None = None,
        norm: str | nn.Module | None = None,
        norm_kwargs: ModuleOptions | None = None,
        jk: str | None = None,
        *,
        aggr: AggregatorSpec = "mean",
        embed_input: bool = False,
        recompute: bool = False,
        normalize: bool = False,
        root_weight: bool | None = None,
        project: bool = False,
        bias: bool = True,
        aggr_kwargs: ModuleOptions | None = None,
        residual: bool = False,
        edge_dim: int | None = None,
        relations: int = 1,
    ) -> None:
        super().__init__()
        if num_layers < 1:
            raise InputError(f"`num_layers` must be at least 1, not {num_layers}.")
        if not 0 <= dropout <= 1:
            raise InputError(f"`dropout` must be from 0 to 1, not {dropout}.")
        aggr_by_layer = _split_aggregators(aggr, num_layers)
        self.in_channels = in_channels
        self.hidden_channels = hidden_channels
        self.num_layers = num_layers
        self.out_channels = hidden_channels if out_channels is None else out_channels
        self.dropout = nn.Dropout(dropout)
        self.act = resolve_activation(act, act_kwargs)
        self.act_first = act_first
        self.recompute = recompute
        self._output_depth = num_layers - 1 if jk is None else None

        self.lin_in = nn.Linear(in_channels, hidden_channels) if embed_input else None
        self.convs = nn.ModuleList()
        self.norms = nn.ModuleList()
        for depth, layer_aggr in enumerate(aggr_by_layer):
            is_output_layer = self.is_output_layer(depth)
            conv = SAGEConv(
                in_channels if depth == 0 and not embed_input else hidden_channels,
                self.out_channels if is_output_layer else hidden_channels,
                aggr=copy.deepcopy(layer_aggr),
                normalize=normalize,
                root_weight=root_weight,
                project=project,
                bias=bias,
                aggr_kwargs=aggr_kwargs,
                residual=residual,
                edge_dim=edge_dim,
                relations=relations,
            )
            self.convs.append(conv)
            self.norms.append(nn.Identity() if is_output_layer else resolve_norm(norm, hidden_channels, norm_kwargs))
        self.jk = None if jk is None else JumpingKnowledge(jk, hidden_channels, num_layers)
        self.lin = None if self.jk is None else nn.Linear(self.jk.out_channels, self.out_channels)

    def reset_parameters(self) -> None:
        """Initialize all learnable parameters again."""
        reset_submodules(self)

    @disable_compile
    def forward(
        self,
        x: Tensor | Batch | TensorGraph,
        edge_index: Tensor | None = None,
        edge_weight: Tensor | None = None,
        edge_attr: Tensor | None = None,
        *,
        rows: Tensor | None = None,
        return_embeddings: bool = False,
    ) -> Tensor | NetworkOutput:
        """Run the network in its current mode.

        Args:
            x: Node features `[nodes, in_channels, *grid]`, a graph, or a batch from `NeighborLoader`. A graph or a
                batch carries its own edges.
            edge_index: `[2, edges]` in any order, or a torch sparse matrix `[targets, sources]` of edge weights.
            edge_weight: `[edges]`.
            edge_attr: `[edges, edge_dim]`.
            rows: The indices of the output rows to keep. They are selected before the linear head.
            return_embeddings: Whether to also return the input of the last step.

        Returns:
            `[rows, out_channels, *grid]`, by default with a row for each node, or for each seed of a batch. With
            `return_embeddings`, the pair (output, embeddings).
        """
        has_edge_arguments = edge_index is not None or edge_weight is not None or edge_attr is not None
        if isinstance(x, Batch) and not has_edge_arguments:
            features, blocks_by_layer = self.get_batch_inputs(x)
        elif isinstance(x, TensorGraph) and not has_edge_arguments:
            features = self._to_input_layout(x.node_features)
            blocks_by_layer = [x.relations] * self.num_layers
        elif not isinstance(x, Batch | TensorGraph) and edge_index is not None:
            if any(map(has_hooks, self.convs)):
                result = self._call_layers(x, edge_index, edge_weight, edge_attr, rows)
                return result if return_embeddings else result.output
            blocks = (build_block(edge_index, len(x), len(x), edge_weight, edge_attr),)
            features = self._to_input_layout(x)
            blocks_by_layer = [blocks] * self.num_layers
        else:
            raise InputError("Call the network with a batch or a graph alone, or with `x` and `edge_index`.")
        return self.run_blocks(features, blocks_by_layer, rows=rows, return_embeddings=return_embeddings)

    @overload
    def inference(
        self,
        graph: TensorGraph,
        nodes: TensorLike | None = None,
        *,
        batch_size: int | None = None,
        return_embeddings: Literal[False] = False,
    ) -> Tensor: ...

    @overload
    def inference(
        self,
        graph: TensorGraph,
        nodes: TensorLike | None = None,
        *,
        batch_size: int | None = None,
        return_embeddings: Literal[True],
    ) -> NetworkOutput: ...

    @disable_compile
    def inference(
        self,
        graph: TensorGraph,
        nodes: TensorLike | None = None,
        *,
        batch_size: int | None = None,
        return_embeddings: bool = False,
    ) -> Tensor | NetworkOutput:
        """Compute the exact output in evaluation mode, without gradients, layer by layer in chunks of targets.

        Args:
            graph: The graph. If it is not on the network's device, it is sent there one chunk at a time.
            nodes: The node indices to compute, from their neighborhoods only. It defaults to all nodes.
            batch_size: The number of targets in a chunk. It defaults to a size that suits the cache.
            return_embeddings: Whether to also return the input of the last step.

        Returns:
            `[nodes, out_channels, *grid]`, on the device of `graph`. With `return_embeddings`, the pair
            (output, embeddings).
        """
        if batch_size is not None and batch_size < 1:
            raise InputError(f"`batch_size` must be at least 1, not {batch_size}.")

        with torch.no_grad(), use_eval_mode(self):
            features = self._to_input_layout(graph.node_features)
            relations = graph.relations
            blocks_by_layer = [relations] * self.num_layers
            rows = None
            if nodes is not None:
                rows = validate_nodes("nodes", nodes, graph.num_nodes).to(get_device(relations))
                if should_extract_subgraph(rows, relations, self.num_layers):
                    all_neighbors = [-1] * self.num_layers
                    features, blocks_by_layer = self.get_batch_inputs(
                        sample_batch(features, relations, rows, all_neighbors)
                    )
                    rows = None
            executor = ChunkedExecutor(self, blocks_by_layer, device=get_module_device(self), chunk_size=batch_size)
            return self._compute_outputs(executor, features, rows, return_embeddings=return_embeddings)

    def run_blocks(
        self,
        x: Features,
        blocks_by_layer: Sequence[RelationBlocks],
        *,
        rows: Tensor | None = None,
        return_embeddings: bool = False,
    ) -> Tensor | NetworkOutput:
        """Compute `forward` from the sources `x` and the blocks of each layer, which move to the network's device."""
        device = get_module_device(self)
        if blocks_by_layer[0][0].device != device:
            x = to_device(x, device)
            blocks_by_layer = to_device(list(blocks_by_layer), device)
            rows = to_device(rows, device)
        executor = BlockExecutor(self, blocks_by_layer, recompute=self.recompute)
        return self._compute_outputs(executor, x, rows, return_embeddings=return_embeddings)

    def get_batch_inputs(self, batch: Batch) -> tuple[Features, list[RelationBlocks]]:
        """Return the sources and the blocks of each layer for `batch`.

        Where it can, the first layer gathers straight from the graph's feature matrix, which saves a copy.
        """
        if batch.num_hops != self.num_layers:
            raise InputError(f"The batch has {batch.num_hops} hops, but the network has {self.num_layers} layers.")
        needs_transfer = get_device(batch.features) != get_module_device(self)
        needs_dense_rows = isinstance(batch.features, SparseRows) and batch.has_trainable_weights
        needs_transform = self.lin_in is not None or self.get_conv(0).needs_source_transform(batch.features)
        return batch.get_layer_inputs(copy_features=needs_transfer or needs_dense_rows or needs_transform)

    # The steps that an executor composes. See `graphsage.nn.walk`.

    def get_conv(self, depth: int) -> SAGEConv:
        """Return the convolution of layer `depth`."""
        return cast(SAGEConv, self.convs[depth])

    def is_output_layer(self, depth: int) -> bool:
        """Return whether the convolution at `depth` gives the network's output, with no norm or activation after it."""
        return depth == self._output_depth

    def get_head_levels(self, *, return_embeddings: bool) -> range:
        """Return the levels of the walk from which the output, and optionally the embeddings, are computed."""
        first_level = self.num_layers
        if self.jk is None and return_embeddings:
            first_level = max(self.num_layers - 1, 1)
        elif self.jk is not None and self.jk.mode != "last":
            first_level = 1
        return range(first_level, self.num_layers + 1)

    def project_input(self, x: Features) -> Features:
        """Return `h_0`, the input of the first layer, from the node features `x`."""
        if self.lin_in is None:
            return x
        if x.shape[1] != self.in_channels:
            raise InputError(f"The network was built for {self.in_channels} channels of `x`, but got {x.shape[1]}.")
        apply_weight_hooks(lin_in=self.lin_in)
        return project_and_activate(x, self.lin_in, self._draw_activation())

    def bind_layer(self, depth: int, x: LayerInput, blocks: RelationBlocks) -> Callable[[RelationBlocks], Tensor]:
        """Return a function that computes layer `depth` from the sources `x`, for `blocks` or any chunk of them."""
        if has_hooks(self.convs[depth]):
            raise InputError(
                f"`convs[{depth}]` has a hook, which runs only if the network is called with `x` and `edge_index`. "
                "Call it that way, or remove the hook."
            )
        return partial(self._run_bound_layer, depth, self.get_conv(depth).bind_sources(x, blocks))

    def run_layer(self, depth: int, x: LayerInput, blocks: RelationBlocks) -> Tensor:
        """Return the output of layer `depth` for all targets of `blocks`, after its norm, activation and dropout."""
        return self.bind_layer(depth, x, blocks)(blocks)

    def run_layer_in_chunks(self, depth: int, x: Features, blocks: RelationBlocks) -> Tensor:
        """Return the same as `run_layer`, computed for one chunk of targets at a time."""
        executor = ChunkedExecutor(self, [blocks] * self.num_layers, device=get_module_device(self))
        return executor.run_layer(depth, x).materialize()

    def apply_head(self, layer_outputs: Sequence[Tensor]) -> NetworkOutput:
        """Return the output and the embeddings, from the rows of every layer's output for the same nodes."""
        if self.jk is None:
            embedding_index = max(len(layer_outputs) - 2, 0)
            return NetworkOutput(layer_outputs[-1], layer_outputs[embedding_index])
        embeddings = self.jk(list(layer_outputs))
        return NetworkOutput(self._project_output(embeddings), embeddings)

    def _call_layers(
        self, x: Tensor, edge_index: Tensor, edge_weight: Tensor | None, edge_attr: Tensor | None, rows: Tensor | None
    ) -> NetworkOutput:
        """Compute `forward` by calling each layer as a module, so that its hooks run."""
        layer_outputs = []
        hidden = to_dense(self.project_input(x))
        for depth, conv in enumerate(self.convs):
            hidden = conv(hidden, edge_index, edge_weight=edge_weight, edge_attr=edge_attr)
            if not self.is_output_layer(depth):
                hidden = self._apply_activation(depth, hidden)
            layer_outputs.append(select_rows(hidden, rows))
        return self.apply_head(layer_outputs)

    def _compute_outputs(
        self, executor: TensorExecutor, x: Features, rows: Tensor | None, *, return_embeddings: bool
    ) -> Tensor | NetworkOutput:
        levels = executor.compute_levels(x, self.get_head_levels(return_embeddings=return_embeddings))
        if self.jk is not None:
            result = self._apply_head_in_chunks(self.jk, levels, rows)
            return result if return_embeddings else result.output
        output = select_rows(levels[-1], rows)
        return NetworkOutput(output, select_rows(levels[0], rows)) if return_embeddings else output

    def _apply_head_in_chunks(
        self, jk: JumpingKnowledge, layer_outputs: list[Tensor], rows: Tensor | None
    ) -> NetworkOutput:
        """Compute `apply_head` for `rows`, within the memory budget. The result stays on the device of the inputs."""
        device = get_module_device(self)
        first = layer_outputs[0]

        def combine_layers(chunk: slice) -> Tensor:
            if rows is None:
                chunk_outputs = [slice_rows(output, chunk) for output in layer_outputs]
            else:
                chunk_outputs = [select_rows(output, rows[chunk]) for output in layer_outputs]
            return jk(to_device(chunk_outputs, device)).to(first.device)

        row_count = len(first) if rows is None else len(rows)
        row_width = jk.out_channels * math.prod(first.shape[2:])
        embeddings = compute_in_chunks(row_count, row_width, combine_layers, force=first.device != device)
        return NetworkOutput(map_rows(self._project_output, embeddings, self.out_channels, device=device), embeddings)

    def _project_output(self, embeddings: Features) -> Tensor:
        assert self.lin is not None
        apply_weight_hooks(lin=self.lin)
        return apply_linear([(embeddings, self.lin.weight)], self.lin.bias, get_compute_dtype(self.lin.weight))

    def _run_bound_layer(self, depth: int, conv: BoundConv, blocks: RelationBlocks) -> Tensor:
        if self.is_output_layer(depth):
            return conv(blocks, None)
        norm = self.norms[depth]
        # The fused ReLU and dropout work in place. Exact types are tested because a subclass may behave differently.
        if type(self.act) is nn.ReLU and not (self.act_first or has_hooks(self.act) or has_hooks(self.dropout)):
            if type(norm) is nn.Identity and not has_hooks(norm):
                return conv(blocks, self._draw_activation())
            if type(norm) in (BatchNorm, LayerNorm):
                return apply_bias_activation(norm(conv(blocks, None)), None, self._draw_activation())
        return self._apply_activation(depth, conv(blocks, None))

    def _apply_activation(self, depth: int, x: Tensor) -> Tensor:
        norm = self.norms[depth]
        x = norm(self.act(x)) if self.act_first else self.act(norm(x))
        return self.dropout(x)

    def _draw_activation(self) -> Activation:
        return draw_activation(self.dropout.p if self.dropout.training else 0.0)

    def _to_input_layout(self, x: Features) -> Features:
        return self.get_conv(0).to_input_layout(x) if self.lin_in is None else to_fastest_layout(x)


def _split_aggregators(aggr: AggregatorSpec, num_layers: int) -> Sequence[AggregatorSpec]:
    """Return the aggregator of each layer: the comma-separated names in `aggr`, or else `aggr` for every layer."""
    if not (isinstance(aggr, str) and "," in aggr):
        return [aggr] * num_layers
    names = aggr.split(",")
    if len(names) != num_layers:
        raise InputError(f"`aggr={aggr!r}` names {len(names)} aggregators, but there are {num_layers} layers.")
    return names
