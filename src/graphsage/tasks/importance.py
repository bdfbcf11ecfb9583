"""How much a model's outputs depend on each of the user's columns."""

from dataclasses import replace

import numpy as np
import torch
from torch import Tensor

from graphsage.data.dataset import Relation
from graphsage.diagnostics.examples import LabeledExamples
from graphsage.evaluation.group_testing import find_strongest_effects
from graphsage.features.aggregates.compute import get_aggregates
from graphsage.features.aggregates.plan import AggregatePlan, Examples
from graphsage.features.graph_encoder import GraphEncoder
from graphsage.features.occlusion import list_edge_inputs, zero_edge_columns, zero_node_features, zero_own_columns
from graphsage.graph import TensorGraph
from graphsage.graph.utils import subsample_indices
from graphsage.kernels import select_rows
from graphsage.runtime.context import use_process_group
from graphsage.runtime.distributed import SINGLE_PROCESS
from graphsage.sampling.subgraph import sample_bounded_subgraph
from graphsage.tasks.blend import Blend, predict_from_inputs
from graphsage.tasks.network import TaskNetwork
from graphsage.tasks.tree_member import MAX_VALIDATION_EXAMPLES

# Each evaluation runs the network on a sampled neighborhood of some validation examples.
_MAX_EVALUATIONS = 64
_EXAMPLE_BUDGET = 4096  # For all evaluations together.
_EDGE_BUDGET = 500_000
_MAX_EXAMPLES = 512
_MAX_SUBGRAPH_EDGES = 30_000
_MAX_MEMBER_NODES = 5000


def measure_importances(
    network: TaskNetwork,
    blend: Blend | None,
    graph_encoder: GraphEncoder,
    validation: LabeledExamples,
    *,
    relation: Relation | None = None,
) -> list[list[str | float]]:
    """Return each column's share of the mean absolute change in the outputs when it alone is made constant.

    The number and the ages of a relation's edges count as one more column, if the model has aggregates. Of many
    columns, only the strongest are measured.

    Args:
        network: The trained network.
        blend: The model's trees, if it has any.
        graph_encoder: The preprocessing, which names the columns.
        validation: The examples whose outputs are compared. Their labels are not read.
        relation: For a label of edges, their relation.
    """
    if not len(validation.y_true):
        return []
    plan = network.shapes.aggregate_plan if blend is None else blend.plan
    node_spans = dict(graph_encoder.get_column_spans())
    edge_columns = {column.name: column for column in list_edge_inputs(graph_encoder, relation)}
    aggregate_names = np.array([] if plan is None else [feature.column for feature in plan.features], object)
    names = list(dict.fromkeys([*node_spans, *edge_columns, *aggregate_names]))
    evaluation_count = min(len(names), _MAX_EVALUATIONS) + 1

    rows = _sample_rows(validation, min(_MAX_EXAMPLES, _EXAMPLE_BUDGET // evaluation_count))
    graph, examples = _sample_neighborhood(network, validation, rows, _EDGE_BUDGET // evaluation_count)
    aggregates = _compute_aggregates(plan, validation, rows)
    all_nodes = torch.ones(graph.num_nodes, dtype=torch.bool)

    def predict_without(indices: Tensor) -> Tensor:
        selected = [names[index] for index in indices.tolist()]
        columns = [edge_columns[name] for name in selected if name in edge_columns]
        features = [node_spans[name] for name in selected if name in node_spans]
        occluded_graph = zero_edge_columns(zero_node_features(graph, features, all_nodes), columns)
        occluded_examples = examples
        if examples.edge_features is not None:
            own_features = zero_own_columns(torch.from_numpy(examples.edge_features), columns)
            occluded_examples = replace(examples, edge_features=own_features.numpy())
        occluded_aggregates = None
        if aggregates is not None:
            medians = torch.from_numpy(aggregates).nanmedian(0).values.numpy()
            occluded_aggregates = np.where(np.isin(aggregate_names, selected), medians, aggregates)
        return predict_from_inputs(network, blend, occluded_graph, occluded_examples, occluded_aggregates)

    with use_process_group(SINGLE_PROCESS):
        outputs = predict_without(torch.empty(0, dtype=torch.int64))
        effects = find_strongest_effects(
            len(names), lambda indices: float((predict_without(indices) - outputs).abs().mean()), _MAX_EVALUATIONS
        )
    total = sum(effects.values()) or 1.0
    relation_names = set() if plan is None else {block.name for block in plan.blocks.values()}
    relation_names -= node_spans.keys() | edge_columns.keys()
    return [
        [f"{names[index]} (structure)" if names[index] in relation_names else names[index], effect / total]
        for index, effect in sorted(effects.items(), key=lambda item: -item[1])
    ]


def _sample_rows(examples: LabeledExamples, max_size: int) -> np.ndarray:
    """Return at most `max_size` examples, and fewer if they are large graphs."""
    members = examples.members[0]
    return subsample_indices(
        members.num_rows, min(max_size, _MAX_MEMBER_NODES * members.num_rows // max(members.nnz, 1) + 1)
    )


def _compute_aggregates(plan: AggregatePlan | None, examples: LabeledExamples, rows: np.ndarray) -> np.ndarray | None:
    if plan is None:
        return None
    if len(examples.y_true) > MAX_VALIDATION_EXAMPLES:
        return get_aggregates(plan, examples.graph, examples.to_examples()[rows])
    return np.asarray(get_aggregates(plan, examples.graph, examples.to_examples())[rows])  # These are cached.


def _sample_neighborhood(
    network: TaskNetwork, examples: LabeledExamples, rows: np.ndarray, max_edges: int
) -> tuple[TensorGraph, Examples]:
    """Return a bounded subgraph around `rows`, and those examples in it. With time, all are as of the latest."""
    graph = examples.graph
    if examples.cutoffs is not None:
        graph = graph.replace(cutoffs=examples.cutoffs[rows].max().repeat(graph.num_nodes))
    members = [select_rows(csr, torch.from_numpy(rows)) for csr in examples.members]
    nodes = torch.cat([csr.indices for csr in members]).unique()
    hop_count = network.hyperparameters.architecture.num_layers
    subgraph = sample_bounded_subgraph(
        graph,
        nodes,
        hop_count,
        max_edges_per_hop=min(max_edges, _MAX_SUBGRAPH_EDGES) // hop_count,
        window=network.hyperparameters.temporal.window,
    )
    first_nodes = [csr.indices[csr.indptr[:-1].clamp(max=csr.nnz - 1)] for csr in members]
    endpoints = [torch.searchsorted(nodes, endpoint_nodes) for endpoint_nodes in first_nodes]
    edge_features = None if examples.edge_features is None else examples.edge_features[rows]
    return subgraph, Examples.from_tensors(subgraph, endpoints, edge_features=edge_features)
