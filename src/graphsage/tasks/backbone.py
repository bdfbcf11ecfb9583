"""The part of the network that all tasks share: from an encoded graph to a row for each node."""

import math
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import partial
from typing import Generic, TypeVar

import torch
from torch import Tensor, nn

from graphsage.graph import Features, RelationBlocks, TensorGraph
from graphsage.graph.block import select_rows
from graphsage.graph.features import normalize_rows, take_rows, to_sampling_layout
from graphsage.graph.ppr import add_ppr_relations
from graphsage.graph.transfer import get_current_stream, get_device, list_tensors, to_device
from graphsage.kernels.rng import derive_key
from graphsage.nn import GraphSAGE, SumAggregation
from graphsage.nn.activation import apply_dropout
from graphsage.nn.chunking import FLOAT32_BYTES, assemble_chunks
from graphsage.nn.compat import use_eval_mode
from graphsage.nn.inference import BlockExecutor
from graphsage.nn.models import NetworkOutput
from graphsage.runtime.context import fits_on_device, get_device_copy
from graphsage.runtime.device import CPU, get_module_device
from graphsage.runtime.memory import get_memory_budget
from graphsage.sampling import Batch
from graphsage.sampling.neighbor_sampler import sample_batch
from graphsage.sampling.prefetch import is_on_disk, prefetch_edges, prefetch_features, prefetch_results
from graphsage.sampling.temporal import TemporalWindow
from graphsage.tasks.input_embedding import InputEmbedding
from graphsage.tasks.shapes import Shapes
from graphsage.tasks.time_encoding import TIME_CHANNELS, add_time_encoding, build_snapshot
from graphsage.training.hyperparameters import Hyperparameters

SAMPLED_INFERENCE_ROWS = 1024  # The batch size of `infer_sampled`.
# Rows with different cutoffs are computed in batches whose neighborhood trees have at most this many edges in total.
MAX_TREE_EDGES = 2_000_000
_BYTES_PER_TREE_EDGE = 2000
MIN_SNAPSHOT_ROWS = 256  # With fewer rows at one cutoff, the fixed cost of a snapshot exceeds that of their trees.
MAX_SMALL_SNAPSHOT_ROWS = 2_000_000  # Nodes times blocks. Such a snapshot takes well under a second.

_DIAGNOSTIC_FANOUT = 10
_SMOOTHING_INIT_SCALE = 0.1
_CONCURRENT_ACTIVATIONS = 3  # Matrices `[nodes, hidden_channels]` that one layer needs: input, aggregate and output.

Payload = TypeVar("Payload")
Movable = TypeVar("Movable")


@dataclass(frozen=True, eq=False)
class TrainingStep(Generic[Payload]):
    """The rows that one training step computes.

    Attributes:
        graph: The graph to read, which may hide some edges or labels from this step.
        rows: Node indices.
        cutoffs: In a temporal graph, the time as of which each row is computed. None uses `graph.cutoffs`.
        payload: Anything else that the loss needs. It is returned with the step's outputs.
    """

    graph: TensorGraph
    rows: Tensor
    cutoffs: Tensor | None
    payload: Payload


class Backbone(nn.Module):
    """An optional `InputEmbedding`, followed by a `GraphSAGE` network.

    In a temporal graph a row is a node as of a cutoff time, by default the node's value in `graph.cutoffs`.

    Args:
        hyperparameters: The architecture, and how to sample in training.
        shapes: The dimensions of the graph.
        out_channels: The width of the output. It defaults to the hidden width.
        jk: The jumping knowledge mode to use if `hyperparameters` specifies none.
    """

    def __init__(
        self,
        hyperparameters: Hyperparameters,
        shapes: Shapes,
        *,
        out_channels: int | None = None,
        jk: str | None = None,
    ) -> None:
        super().__init__()
        architecture = hyperparameters.architecture
        self.hyperparameters = hyperparameters
        self._training_fanout = hyperparameters.sampling.fanout
        self.temporal_window = TemporalWindow(hyperparameters.temporal.window, hyperparameters.temporal.recent)

        self.input_embedding = None
        in_channels = shapes.feature_shape[0]
        if hyperparameters.input_embedding.use_input_embedding:
            self.input_embedding = InputEmbedding(hyperparameters, shapes)
            in_channels = architecture.hidden_channels
        edge_channels = shapes.edge_channels
        if hyperparameters.is_temporal:
            edge_channels = (edge_channels or 0) + TIME_CHANNELS
        num_relations = shapes.num_relations
        if architecture.shortcuts:
            num_relations += shapes.num_relations if architecture.shortcuts_per_direction else 1

        self.sage = GraphSAGE(
            in_channels,
            architecture.hidden_channels,
            architecture.num_layers,
            out_channels=out_channels,
            dropout=architecture.dropout,
            act=None if architecture.smoothing else "relu",
            norm=architecture.norm,
            jk=architecture.jk or jk,
            aggr=architecture.aggr,
            embed_input=architecture.embed_input,
            recompute=architecture.recompute,
            residual=architecture.residual,
            edge_dim=edge_channels,
            relations=num_relations,
        )
        for module in self.sage.modules():
            if isinstance(module, SumAggregation):
                module.divisor = architecture.sum_divisor
        if architecture.smoothing:
            self._init_as_smoothing()

    @property
    def known_labels(self) -> Tensor | None:
        """`InputEmbedding.known_labels`, or None if labels are not inputs."""
        if self.input_embedding is None or self.input_embedding.label_embedding is None:
            return None
        return self.input_embedding.known_labels

    @torch.no_grad()
    def _init_as_smoothing(self) -> None:
        """Start every layer by passing its aggregates through unchanged. All weights but node vectors start small."""
        for name, parameter in self.named_parameters():
            if not name.startswith("input_embedding.node_vectors."):
                parameter.mul_(_SMOOTHING_INIT_SCALE)
        for depth in range(self.sage.num_layers):
            conv = self.sage.get_conv(depth)
            if conv.in_channels == conv.out_channels:
                for aggregate_weight in conv.lin_l.weight.split(conv.out_channels, dim=1):
                    aggregate_weight.add_(torch.eye(conv.out_channels))

    def forward(self, graph: TensorGraph, rows: Tensor | None = None) -> Tensor:
        """Return the outputs of `rows`, or of all nodes, from one pass over the full graph in the current mode."""
        graph = self._prepare_graph(graph)
        return self.sage(self._build_layer_graph(graph, graph.cutoffs), rows=to_device(rows, get_module_device(self)))

    def set_training_fanout(self, fanout: tuple[int, ...]) -> None:
        """Sample `fanout` in training mode. Evaluation mode keeps that of the hyperparameters."""
        self._training_fanout = fanout

    def iter_step_outputs(
        self, graph: TensorGraph, steps: Iterable[TrainingStep[Payload]]
    ) -> Iterator[tuple[Tensor, Payload]]:
        """Yield the outputs and the payload of each step, sampling neighbors if the hyperparameters have a fan-out.

        The graph of each step must be `graph` or be derived from it.
        """
        if self.hyperparameters.sampling.fanout is None:
            return ((self(step.graph, step.rows), step.payload) for step in steps)
        return self._iter_sampled_outputs(graph, steps, random_key=int(torch.randint(2**62, ())))

    @torch.no_grad()
    def infer_exact(
        self,
        graph: TensorGraph,
        rows: Tensor | None = None,
        cutoffs: Tensor | None = None,
        *,
        embeddings: bool = False,
    ) -> Tensor:
        """Compute outputs in evaluation mode from complete neighborhoods.

        Args:
            graph: The encoded graph.
            rows: Node indices, or None for all nodes.
            cutoffs: In a temporal graph, the time as of which each row is computed. None uses `graph.cutoffs`.
            embeddings: Whether to return the input of the network's last step instead of its output.

        Returns:
            `[rows, channels, *grid]`. It is on the CPU if the graph is too large for the network's device.
        """
        with use_eval_mode(self):
            graph = self._prepare_graph(graph)
            rows = to_device(rows, get_device(graph.relations))
            cutoffs = self._resolve_cutoffs(graph, rows, to_device(cutoffs, get_device(graph.relations)))
            if rows is not None and cutoffs is not None:
                if (cutoffs != cutoffs[:1]).any() or self._is_sparse_query(graph, len(rows)):
                    return self._infer_at_cutoffs(graph, rows, cutoffs, embeddings=embeddings)
                # All rows share one cutoff, so one snapshot serves them. With no rows, any cutoff will do.
                any_cutoffs = cutoffs if len(cutoffs) else graph.cutoffs
                assert any_cutoffs is not None
                cutoffs = any_cutoffs[:1].expand(graph.num_nodes)
            return self._infer_from_snapshot(graph, rows, cutoffs, embeddings=embeddings)

    @torch.no_grad()
    def infer_sampled(
        self, graph: TensorGraph, rows: Tensor, cutoffs: Tensor | None = None, *, embeddings: bool = False
    ) -> Tensor:
        """Approximate `infer_exact` from sampled neighborhoods, which are the same in every call."""
        with use_eval_mode(self):
            chunks = _split_rows(max(len(rows), 1), SAMPLED_INFERENCE_ROWS)
            steps = (TrainingStep(graph, rows[chunk], select_rows(cutoffs, chunk), None) for chunk in chunks)
            results = self._iter_sampled_outputs(graph, steps, random_key=0, embeddings=embeddings)
            return torch.cat([outputs for outputs, _ in results])

    @torch.no_grad()
    def sample_layer_outputs(self, graph: TensorGraph, rows: Tensor) -> list[Tensor]:
        """Return each layer's flattened output `[rows, values]` in evaluation mode, from sampled neighborhoods."""
        num_layers = self.sage.num_layers
        with use_eval_mode(self):
            graph = self._prepare_graph(graph)
            if self._is_sparse_query(graph, len(rows)):
                batch = self._sample_batch(graph, rows, None, random_key=0, reads_disk=False)
                x, blocks_by_layer = self._get_batch_inputs(graph, batch)
                blocks_by_layer = self._encode_times(blocks_by_layer, batch.cutoffs)
            else:
                layer_graph = self._build_layer_graph(graph, self._resolve_cutoffs(graph, None, None))
                fanouts = [_DIAGNOSTIC_FANOUT] * num_layers
                batch = sample_batch(layer_graph.node_features, layer_graph.relations, rows.int(), fanouts)
                x, blocks_by_layer = self.sage.get_batch_inputs(batch)
            outputs = BlockExecutor(self.sage, blocks_by_layer).compute_levels(x, range(1, num_layers + 1))
            return [output.flatten(1) for output in outputs]

    def encode_rows(self, x: Features, degrees: Tensor, embedding_indices: Tensor | None) -> Features:
        """Return the input of `sage` for nodes with features `x` and `degrees` `[rows, relations]`."""
        if self.input_embedding is None:
            return self._transform_features(x)
        return self.input_embedding.embed_rows(x, degrees, embedding_indices)

    def _iter_sampled_outputs(
        self, graph: TensorGraph, steps: Iterable[TrainingStep[Payload]], *, random_key: int, embeddings: bool = False
    ) -> Iterator[tuple[Tensor, Payload]]:
        """Yield each step's outputs. If batches come from disk or go to a device, a thread prepares the next one."""
        device = get_module_device(self)
        reads_disk = is_on_disk(graph.node_features, graph.relations)
        needs_transfer = device != CPU and get_device(self._prepare_graph(graph).relations) != device
        compute_stream = get_current_stream(device)
        fanout = self._training_fanout if self.training else None

        def load_batch(
            index: int, step_graph: TensorGraph, step: TrainingStep[Payload]
        ) -> tuple[TensorGraph, Batch, Payload]:
            step_key = derive_key(random_key, index)
            batch = self._sample_batch(
                step_graph, step.rows, step.cutoffs, random_key=step_key, reads_disk=reads_disk, fanout=fanout
            )
            if reads_disk:
                prefetch_features(batch.features, batch.get_input_nodes())
            if get_device(step_graph.relations) != device and self.input_embedding is None:
                batch.transfer_features(device, compute_stream)
            return step_graph, batch, step.payload

        # A graph is prepared on the calling thread, which has the runtime context. Only `load_batch` is prefetched.
        jobs = (partial(load_batch, index, self._prepare_graph(step.graph), step) for index, step in enumerate(steps))
        for step_graph, batch, payload in prefetch_results(jobs, reads_disk=reads_disk, needs_transfer=needs_transfer):
            yield self._run_batch(step_graph, batch, embeddings=embeddings), payload

    def _sample_batch(
        self,
        graph: TensorGraph,
        rows: Tensor,
        cutoffs: Tensor | None,
        *,
        random_key: int,
        reads_disk: bool,
        fanout: tuple[int, ...] | None = None,
    ) -> Batch:
        sampling = self.hyperparameters.sampling
        fanouts = fanout or sampling.fanout or ()
        # LABOR scans every edge of a frontier, which a narrow fan-out does not repay.
        uses_labor = sampling.sampler == "labor" and fanouts == sampling.fanout
        graph_device = get_device(graph.relations)
        rows = to_device(rows.int(), graph_device)
        return sample_batch(
            to_sampling_layout(graph.node_features),
            graph.relations,
            rows,
            fanouts,
            random_key,
            cutoffs=self._resolve_cutoffs(graph, rows, to_device(cutoffs, graph_device)),
            temporal_window=self.temporal_window,
            layered=True,
            # The outermost hop is gathered straight from the feature matrix, so LABOR would save no arithmetic there.
            labor_hops=len(fanouts) - 1 if uses_labor else 0,
            on_frontier=partial(prefetch_edges, graph.relations) if reads_disk else None,
        )

    def _run_batch(self, graph: TensorGraph, batch: Batch, *, embeddings: bool) -> Tensor:
        x, blocks_by_layer = self._get_batch_inputs(graph, batch)
        return self._run_blocks(x, blocks_by_layer, batch.cutoffs, embeddings=embeddings)

    def _get_batch_inputs(self, graph: TensorGraph, batch: Batch) -> tuple[Features, list[RelationBlocks]]:
        if graph.feature_times is not None:
            x = self._encode_batch_nodes(graph, batch)
            blocks_by_layer = batch.get_layer_blocks(renumbered=True)
        elif self.input_embedding is None:
            x, blocks_by_layer = self.sage.get_batch_inputs(batch)
        elif graph.num_nodes <= batch.num_edges:  # The batch probably reads every node.
            x = self.input_embedding(graph)
            blocks_by_layer = batch.get_layer_blocks(renumbered=False)
        else:
            x = self.input_embedding(graph, batch.n_id.int())
            blocks_by_layer = batch.get_layer_blocks(renumbered=True)
        return x, blocks_by_layer

    def _encode_batch_nodes(self, graph: TensorGraph, batch: Batch) -> Features:
        """Return the input of `sage` for each row of a temporal batch, without the dates after that row's cutoff."""
        assert graph.feature_times is not None
        nodes = batch.n_id.int()
        x = graph.feature_times.mask_features(take_rows(batch.features, nodes), nodes, batch.input_cutoffs)
        device = get_module_device(self)
        if self.input_embedding is None:
            return to_device(x, device)
        no_degrees = torch.empty(len(nodes), 0)  # They are part of the time encoding.
        embedding_indices = to_device(select_rows(graph.embedding_indices, nodes), device)
        return self.input_embedding.embed_rows(to_device(x, device), no_degrees, embedding_indices)

    def _run_blocks(
        self, x: Features, blocks_by_layer: list[RelationBlocks], cutoffs: Tensor | None, *, embeddings: bool
    ) -> Tensor:
        result = self.sage.run_blocks(x, self._encode_times(blocks_by_layer, cutoffs), return_embeddings=embeddings)
        return result.embeddings if isinstance(result, NetworkOutput) else result

    def _encode_times(self, blocks_by_layer: list[RelationBlocks], cutoffs: Tensor | None) -> list[RelationBlocks]:
        if cutoffs is None:
            return blocks_by_layer
        return [
            tuple(add_time_encoding(block, cutoffs, self._time_span) for block in blocks) for blocks in blocks_by_layer
        ]

    def _infer_from_snapshot(
        self, graph: TensorGraph, rows: Tensor | None, node_cutoffs: Tensor | None, *, embeddings: bool
    ) -> Tensor:
        """Compute `rows` from one graph, in which each node has the edges before its value in `node_cutoffs`."""
        layer_graph = self._build_layer_graph(graph, node_cutoffs)
        if embeddings:
            return self.sage.inference(layer_graph, rows, return_embeddings=True).embeddings
        return self.sage.inference(layer_graph, rows)

    def _get_min_snapshot_rows(self, graph: TensorGraph) -> float:
        """Return the number of rows at one cutoff from which a snapshot of all nodes is cheaper than their trees."""
        # The choice must not depend on the edges, or later ones would change the rounding of earlier results.
        mean_neighbor_count = max(1.0, (self.temporal_window.recent or 1) / 2)
        nodes_per_tree = math.pow(mean_neighbor_count, self.sage.num_layers - 1)
        return max(MIN_SNAPSHOT_ROWS, graph.num_nodes / nodes_per_tree)

    def _is_sparse_query(self, graph: TensorGraph, row_count: int) -> bool:
        """Return whether so few rows of a large temporal graph are needed that no step should touch all its nodes."""
        is_sparse = 0 < row_count < self._get_min_snapshot_rows(graph)
        return is_sparse and self.hyperparameters.is_temporal and _is_large(graph)

    def _infer_at_cutoffs(self, graph: TensorGraph, rows: Tensor, cutoffs: Tensor, *, embeddings: bool) -> Tensor:
        """Compute rows with different cutoffs. A cutoff that has enough rows gets a snapshot, and others use trees."""
        distinct_cutoffs, groups, row_counts = cutoffs.unique(return_inverse=True, return_counts=True)
        has_snapshot = row_counts >= self._get_min_snapshot_rows(graph)

        def iter_results() -> Iterator[tuple[Tensor, Tensor]]:
            positions = (~has_snapshot[groups]).nonzero()[:, 0]
            if len(positions):
                yield (
                    positions,
                    self._infer_from_trees(graph, rows[positions], cutoffs[positions], embeddings=embeddings),
                )
            for cutoff in distinct_cutoffs[has_snapshot]:
                positions = (cutoffs == cutoff).nonzero()[:, 0]
                node_cutoffs = cutoff.expand(graph.num_nodes)
                yield positions, self._infer_from_snapshot(graph, rows[positions], node_cutoffs, embeddings=embeddings)

        device = get_device(graph.relations)
        return assemble_chunks(
            len(rows), ((positions.int(), values.to(device)) for positions, values in iter_results())
        )

    def _infer_from_trees(self, graph: TensorGraph, rows: Tensor, cutoffs: Tensor, *, embeddings: bool) -> Tensor:
        """Compute rows with different cutoffs exactly. Each has its own tree of neighbors, shared with no other row."""
        num_layers = self.sage.num_layers
        features = graph.node_features
        embeds_each_batch = graph.feature_times is not None or _is_large(graph)
        if self.input_embedding is not None and not embeds_each_batch:
            features = self.input_embedding(graph)
        degrees = torch.zeros_like(graph.relations[0].csr.indptr[1:])
        for block in graph.relations:
            # `csr.degrees` would stay cached, with a value for each node in each block.
            degrees += block.csr.indptr.diff().clamp_(max=self.temporal_window.recent)
        max_tree_size = math.pow(max(1, int(degrees.max())), num_layers)
        max_batch_edges = min(MAX_TREE_EDGES, get_memory_budget() / _BYTES_PER_TREE_EDGE)
        batch_size = max(1, int(max_batch_edges / max_tree_size))

        def compute_chunk(chunk: slice) -> Tensor:
            all_neighbors = [-1] * num_layers
            batch = sample_batch(
                features,
                graph.relations,
                rows[chunk].int(),
                all_neighbors,
                cutoffs=cutoffs[chunk],
                temporal_window=self.temporal_window,
            )
            if embeds_each_batch:
                return self._run_batch(graph, batch, embeddings=embeddings)
            x, blocks_by_layer = self.sage.get_batch_inputs(batch)
            return self._run_blocks(x, blocks_by_layer, batch.cutoffs, embeddings=embeddings)

        chunks = _split_rows(len(rows), batch_size)
        return assemble_chunks(len(rows), ((chunk, compute_chunk(chunk)) for chunk in chunks))

    @property
    def _time_span(self) -> float:
        time_span = self.hyperparameters.temporal.time_span
        assert time_span is not None
        return time_span

    def _resolve_cutoffs(self, graph: TensorGraph, rows: Tensor | None, cutoffs: Tensor | None) -> Tensor | None:
        """Return `cutoffs`, which for a temporal model default to those of `rows` in `graph`."""
        if cutoffs is not None or not self.hyperparameters.is_temporal:
            return cutoffs
        assert graph.cutoffs is not None
        return graph.cutoffs if rows is None else graph.cutoffs[rows]

    def _build_layer_graph(self, graph: TensorGraph, cutoffs: Tensor | None) -> TensorGraph:
        """Return what `sage` reads: the input rows, and the edges as of `cutoffs` with their times encoded."""
        relations = graph.relations
        if cutoffs is not None:
            relations = build_snapshot(relations, cutoffs, self.temporal_window, self._time_span)
            if graph.feature_times is not None:
                graph = graph.replace(
                    node_features=graph.feature_times.mask_features(graph.node_features, None, cutoffs)
                )
        if self.input_embedding is None:
            return TensorGraph(self._transform_features(graph.node_features), relations)
        return TensorGraph(self.input_embedding(graph), relations)

    def _transform_features(self, x: Features) -> Features:
        architecture = self.hyperparameters.architecture
        if architecture.normalize_features:
            x = normalize_rows(x)
        if self.training and architecture.input_dropout:
            x = apply_dropout(x, architecture.input_dropout)
        return x

    def _prepare_graph(self, graph: TensorGraph) -> TensorGraph:
        """Return the fields of `graph` that the network reads, with shortcuts, on the network's device if they fit.

        Both the shortcuts and the device copies are cached, so this is cheap to repeat for the same `graph`.
        """
        architecture = self.hyperparameters.architecture
        relations = graph.relations
        if architecture.shortcuts:
            per_relation = architecture.shortcuts_per_direction
            relations = add_ppr_relations(relations, architecture.shortcuts, per_relation=per_relation)
        device = get_module_device(self)
        should_transfer = device != CPU and self._fits_on_device(graph.node_features, relations)

        def transfer_value(value: Movable) -> Movable:
            if value is None or not should_transfer:
                return value
            return get_device_copy(value, partial(to_device, device=device))

        return TensorGraph(
            transfer_value(graph.node_features),
            tuple(transfer_value(block) for block in relations) if should_transfer else relations,
            cutoffs=transfer_value(graph.cutoffs),
            embedding_indices=transfer_value(graph.embedding_indices),
            label_mask=transfer_value(graph.label_mask),
            feature_times=graph.feature_times,
        )

    def _fits_on_device(self, x: Features, relations: RelationBlocks) -> bool:
        if get_module_device(self).type == "mps" and relations[0].times is not None:
            return False  # Times are float64, which MPS lacks.
        architecture = self.hyperparameters.architecture
        matrix_count = _CONCURRENT_ACTIVATIONS
        if architecture.jk:
            matrix_count += architecture.num_layers
        matrix_bytes = FLOAT32_BYTES * len(x) * architecture.hidden_channels * math.prod(x.shape[2:])
        graph_bytes = sum(tensor.nbytes for tensor in list_tensors([x, relations]))
        return fits_on_device(matrix_count * matrix_bytes + graph_bytes)


def _is_large(graph: TensorGraph) -> bool:
    return graph.num_nodes * len(graph.relations) > MAX_SMALL_SNAPSHOT_ROWS


def _split_rows(row_count: int, chunk_size: int) -> Iterator[slice]:
    return (slice(start, start + chunk_size) for start in range(0, row_count, chunk_size))
