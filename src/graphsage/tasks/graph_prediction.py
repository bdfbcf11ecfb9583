"""A label for each of many graphs: the network and the task."""

import math
from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np
import pandas as pd
import torch
from torch import Tensor, nn

from graphsage.config import TrainConfig
from graphsage.data.column_names import GRAPH_NAMES
from graphsage.data.dataset import Dataset, EntityTable
from graphsage.errors import InputError
from graphsage.features.aggregates.plan import Examples
from graphsage.graph import TensorGraph
from graphsage.graph.transfer import to_device
from graphsage.graph.validation import as_tensor
from graphsage.kernels import CSR, get_backend, select_rows
from graphsage.nn import chunking
from graphsage.nn.pool import pool_graphs
from graphsage.runtime.context import get_process_group, run_on_device
from graphsage.runtime.device import get_module_device
from graphsage.sampling.prefetch import is_on_disk, prefetch_edges, prefetch_features, prefetch_results
from graphsage.targets.base import Target
from graphsage.tasks.backbone import Backbone
from graphsage.tasks.inference_session import InferenceSession, find_id_column, read_id_table
from graphsage.tasks.link.ranker import Ranker
from graphsage.tasks.predictor import Predictor
from graphsage.tasks.query import EntityQuery
from graphsage.tasks.results import Columns, Result, require_finite, to_list_array
from graphsage.tasks.shapes import Shapes
from graphsage.tasks.state import FittedState
from graphsage.tasks.supervised import DatasetView, SupervisedTask
from graphsage.training.defaults import read_node_vectors_option, resolve_hyperparameters
from graphsage.training.hyperparameters import ArchitectureParams, DatasetStats, Hyperparameters, OptimizationParams

# The sum keeps a graph's size, which a mean discards. It must come first, because only it is rescaled.
POOL_REDUCTIONS = ("sum", "mean", "max")

# The schedule, in steps.
MIN_TRAINING_STEPS = 3000
PATIENCE_STEPS = 500

# The memory that inference needs for one edge, counted in fp32 values.
_VALUES_PER_EDGE = 4


class GraphBatch(NamedTuple):
    """The disjoint union of some graphs, and for each of its nodes the position of its graph among them."""

    graph: TensorGraph
    batch: Tensor
    num_graphs: int


class GraphPredictor(Predictor):
    """Pools the outputs of all layers over each graph, and applies a two-layer head."""

    def __init__(self, hyperparameters: Hyperparameters, shapes: Shapes) -> None:
        super().__init__(hyperparameters, shapes)
        channels = hyperparameters.architecture.hidden_channels
        pooled_channels = len(POOL_REDUCTIONS) * channels * math.prod(shapes.feature_shape[1:])
        self.backbone = Backbone(hyperparameters, shapes, jk="cat")
        self.hidden = nn.Linear(pooled_channels, channels)
        self.head = nn.Linear(channels, shapes.num_outputs)

    def iter_losses(
        self,
        graph: TensorGraph,
        indices: Tensor,
        y_true: Tensor,
        target: Target,
        cutoffs: Tensor | None = None,
        weights: Tensor | None = None,
    ) -> Iterator[Tensor]:
        graph = _apply_cutoffs(graph, indices, cutoffs)
        reads_disk = is_on_disk(graph.node_features, graph.relations)
        process_group = get_process_group()

        def load_batch(positions: Tensor) -> tuple[GraphBatch, Tensor, float]:
            shard = process_group.shard_batch(len(positions))
            local_positions = positions[shard.rows]
            graphs = _select_graphs(graph, indices[local_positions], prefetch=reads_disk)
            return graphs, local_positions, shard.loss_weight

        jobs = (partial(load_batch, positions) for positions in self._draw_batches(len(indices)))
        for graphs, positions, loss_weight in prefetch_results(jobs, reads_disk=reads_disk):
            outputs = self.head(self._pool_nodes(self.backbone(graphs.graph), graphs))
            labels = to_device(y_true[positions], outputs.device)
            yield loss_weight * target.compute_weighted_loss(
                outputs, labels, None if weights is None else weights[positions]
            )

    def predict(self, graph: TensorGraph, indices: Tensor, cutoffs: Tensor | None = None) -> Tensor:
        return self._infer_at_cutoffs(graph, indices, cutoffs, embeddings=False)

    def predict_from_inputs(self, graph: TensorGraph, examples: Examples, aggregates: np.ndarray | None) -> Tensor:
        assert graph.batch is not None
        return self.predict(graph, graph.batch[torch.from_numpy(examples.endpoints[0])])

    def embed(self, graph: TensorGraph, indices: Tensor, cutoffs: Tensor | None = None) -> Tensor:
        return self._infer_at_cutoffs(graph, indices, cutoffs, embeddings=True)

    def embed_for_diagnostics(self, graph: TensorGraph, nodes: Tensor, cutoffs: Tensor | None = None) -> Tensor:
        assert graph.batch is not None
        return self.embed(graph, graph.batch[nodes], cutoffs)

    @staticmethod
    def get_member_nodes(graph: TensorGraph, indices: Tensor) -> CSR:
        nodes_by_graph = _group_nodes_by_graph(graph)
        return select_rows(nodes_by_graph, indices.clamp(max=nodes_by_graph.num_rows - 1))

    def pool_node_values(self, graph: TensorGraph, values: Tensor, indices: Tensor) -> Tensor:
        assert graph.batch is not None
        num_graphs = int(torch.cat([graph.batch, indices]).max()) + 1
        return pool_graphs(values, graph.batch, num_graphs, ("mean",))[indices]

    def _infer_at_cutoffs(
        self, graph: TensorGraph, indices: Tensor, cutoffs: Tensor | None, *, embeddings: bool
    ) -> Tensor:
        """A graph has one cutoff in each pass, so the k-th occurrence of an index is computed in the k-th pass."""
        if cutoffs is None or not len(indices):
            return self._infer_exact(graph, indices, embeddings=embeddings)
        occurrences = pd.Series(indices.numpy()).groupby(indices.numpy()).cumcount().to_numpy()
        passes = [as_tensor(np.flatnonzero(occurrences == index)) for index in range(occurrences.max() + 1)]
        outputs = [
            self._infer_exact(_apply_cutoffs(graph, indices[rows], cutoffs[rows]), indices[rows], embeddings=embeddings)
            for rows in passes
        ]
        return torch.cat(outputs)[torch.cat(passes).argsort()]

    @run_on_device
    def _infer_exact(self, graph: TensorGraph, indices: Tensor, *, embeddings: bool) -> Tensor:
        distinct, inverse = indices.unique(return_inverse=True)
        architecture = self.hyperparameters.architecture
        node_values = graph.num_nodes * architecture.hidden_channels * architecture.num_layers
        edge_values = graph.num_edges * _VALUES_PER_EDGE
        values_per_graph = (node_values + edge_values) // _group_nodes_by_graph(graph).num_rows

        def compute_chunk(chunk: slice) -> Tensor:
            graphs = _select_graphs(graph, distinct[chunk])
            vectors = self._pool_nodes(self.backbone.infer_exact(graphs.graph), graphs)
            return vectors if embeddings else self.head(vectors)

        return chunking.select_rows(chunking.compute_in_chunks(len(distinct), values_per_graph, compute_chunk), inverse)

    def _pool_nodes(self, node_outputs: Tensor, graphs: GraphBatch) -> Tensor:
        """Return the embeddings [num_graphs, hidden_channels]."""
        x = node_outputs.flatten(1)
        pooled = pool_graphs(x, to_device(graphs.batch, x.device), graphs.num_graphs, POOL_REDUCTIONS)
        sums, others = pooled.to(get_module_device(self)).tensor_split([x.shape[1]], dim=1)
        scaled_sums = sums / self.hyperparameters.architecture.pool_divisor
        return self.hidden(torch.cat([scaled_sums, others], dim=1)).relu()


class GraphTask(SupervisedTask):
    """Predicts a label of whole graphs."""

    name = "graph"
    is_graph_level = True
    export_limitation = "the pooling of `task='graph'`"
    network_class = GraphPredictor

    def get_entities(self, dataset: Dataset) -> EntityTable:
        if dataset.graphs is None:
            raise InputError(
                "`task='graph'` needs to know each node's graph. Give `graphs` and `graph_id`, or a TU directory."
            )
        return dataset.graphs

    def replace_entities(self, dataset: Dataset, entities: EntityTable) -> Dataset:
        return replace(dataset, graphs=entities)

    def hide_entities(self, dataset: Dataset, is_hidden: np.ndarray) -> DatasetView:
        kept_nodes = np.flatnonzero(~is_hidden[dataset.graph_indices])
        return DatasetView(dataset.select_nodes(kept_nodes), np.arange(len(is_hidden)))

    def validate_config(self, stats: DatasetStats, config: TrainConfig) -> None:
        if config.fanout:
            raise InputError("`fanout` does not apply to `task='graph'`, which trains on whole graphs.")
        if config.sampler == "labor":
            raise InputError("`sampler='labor'` does not apply to `task='graph'`, which trains on whole graphs.")
        super().validate_config(stats, config)
        read_node_vectors_option(config, is_supported=False)

    def get_presets(self, stats: DatasetStats, config: TrainConfig) -> list[Hyperparameters]:
        batch_size = min(256, max(16, stats.num_examples // 16))
        steps_per_epoch = math.ceil(stats.num_examples / batch_size)
        mean_graph_size = round(stats.graph.num_nodes / stats.num_examples, 3)
        preset = Hyperparameters(
            architecture=ArchitectureParams(
                num_layers=3, hidden_channels=64, dropout=0.0, aggr="mean+sum", pool_divisor=mean_graph_size
            ),
            optimization=OptimizationParams(
                lr=0.002,
                epochs=max(50, math.ceil(MIN_TRAINING_STEPS / steps_per_epoch)),
                patience=max(10, math.ceil(PATIENCE_STEPS / steps_per_epoch)),
                batch_size=batch_size,
            ),
        )
        return [resolve_hyperparameters(preset, stats, config)]

    def resolve_query(self, state: FittedState, session: InferenceSession, only: object) -> EntityQuery:
        graphs = self.get_entities(session.dataset)
        if only is None:
            return EntityQuery(np.arange(len(graphs)))
        table = read_id_table(only, "only")
        column = find_id_column(table, [state.roles.graph_id, *GRAPH_NAMES, "id"])
        indices = graphs.ids.get_indices(column, "the graphs").astype(np.int64)
        return EntityQuery.from_table(session.dataset, table, indices)

    def build_result(self, session: InferenceSession, indices: np.ndarray, columns: Columns) -> Result:
        return Result({"id": self.get_entities(session.dataset).ids.take(indices), **columns})

    def embed(self, state: FittedState, session: InferenceSession, *, only: object = None) -> Result:
        query = self.resolve_query(state, session, only)
        embeddings = require_finite(state.network.embed(session.graph, torch.from_numpy(query.indices), query.cutoffs))
        return self.build_result(session, query.indices, {**query.time_columns, "embedding": to_list_array(embeddings)})

    def build_ranker(self, state: FittedState, session: InferenceSession) -> Ranker:
        raise InputError(
            "This model embeds whole graphs. For lists of nodes, train with `task='link'` or `task='embed'`."
        )


def _apply_cutoffs(graph: TensorGraph, indices: Tensor, cutoffs: Tensor | None) -> TensorGraph:
    """Return `graph` with the nodes of each of the distinct graphs `indices` at that graph's cutoff."""
    if cutoffs is None:
        return graph
    assert graph.cutoffs is not None
    members = GraphPredictor.get_member_nodes(graph, indices)
    member_cutoffs = cutoffs[members.expand_row_indices()]
    return graph.replace(cutoffs=graph.cutoffs.index_put((members.indices.long(),), member_cutoffs))


def _select_graphs(graph: TensorGraph, indices: Tensor, *, prefetch: bool = False) -> GraphBatch:
    """Return the graphs at the distinct `indices`. With `prefetch`, their pages are requested from disk first."""
    members = GraphPredictor.get_member_nodes(graph, indices)
    nodes, order = members.indices.sort()
    if prefetch:
        prefetch_edges(graph.relations, nodes)
        prefetch_features(graph.node_features, nodes)
    subgraph = graph if len(nodes) == graph.num_nodes else graph.subgraph(nodes)
    return GraphBatch(subgraph, members.expand_row_indices()[order], len(indices))


def _group_nodes_by_graph(graph: TensorGraph) -> CSR:
    """Return a cached matrix with the nodes of each graph. Its last row is empty, and stands for any later graph."""
    batch = graph.batch
    assert batch is not None

    def build_matrix() -> CSR:
        indptr, nodes = get_backend(batch).sort_by_key(batch, int(batch.max()) + 2)
        return CSR(indptr, nodes.int(), graph.num_nodes)

    return graph.relations[0].get_cached_for("nodes_by_graph", [batch], build_matrix)
