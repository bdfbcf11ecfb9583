"""The output to explain for the label of one edge."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import torch
from torch import Tensor

from graphsage.data.dataset import EdgeTable
from graphsage.features.aggregates.compute import compute_aggregates
from graphsage.features.aggregates.plan import Examples
from graphsage.features.aggregates.source import GraphSource
from graphsage.features.occlusion import InputColumn, list_edge_inputs, zero_own_columns
from graphsage.graph import TensorGraph
from graphsage.tasks.base import ExplanationTarget
from graphsage.tasks.blend import predict_from_inputs
from graphsage.tasks.link.edge_prediction import get_edge_encoder
from graphsage.tasks.link.edges import find_target_relation
from graphsage.tasks.link.predict import PairInputs, PairQuery, build_label_columns, encode_pair_columns
from graphsage.tasks.results import Result
from graphsage.tasks.state import FittedState


def build_label_explanation_target(state: FittedState, query: PairQuery) -> ExplanationTarget:
    """Return the prediction for the newest edge of the single pair in `query`, with that edge's columns and time.

    If the graph has no such edge, the prediction is that of a new edge with blank columns.
    """
    assert state.target is not None and state.link_plan is not None
    dataset = query.session.dataset
    relation = find_target_relation(dataset)
    nodes = query.edges.get_endpoints()[0].long()
    edge = _find_newest_edge(dataset.edges[relation], *nodes.tolist())
    cutoffs = query.edges.times if edge is None or edge.times is None else torch.from_numpy(edge.times)
    pair = PairInputs(dataset, query.table if edge is None else edge.table, replace(query.edges, times=cutoffs))
    edge_features = encode_pair_columns(get_edge_encoder(state.graph_encoder, relation), pair)
    graph = query.session.graph
    if cutoffs is not None:
        graph = graph.replace(cutoffs=cutoffs.repeat(graph.num_nodes))

    outputs = _predict_edge(state, graph, Examples.from_tensors(graph, nodes.split(1), cutoffs, edge_features))
    columns = build_label_columns(state.target, outputs, state.link_plan.positive_class, probabilities=False)
    fields = Result(query.id_columns | columns).to_pandas().to_dict("records")[0]
    summary = f"{state.roles.label} of the edge to {fields['target']} is {fields.get('prediction', fields['score'])}"
    if "confidence" in fields:
        summary += f", with confidence {fields['confidence']:.1%}"
    score = state.target.make_explanation_score(outputs)

    def compute_score(subgraph: TensorGraph, zeroed_columns: Sequence[InputColumn] = ()) -> float:
        own_features = zero_own_columns(edge_features, zeroed_columns)
        example = Examples.from_tensors(subgraph, torch.arange(2).split(1), cutoffs, own_features)
        return score.compute(_predict_edge(state, subgraph, example))

    return ExplanationTarget(
        graph,
        nodes,
        {"id": fields["source"], **fields, "summary": summary, "measure": score.description},
        compute_score,
        min_hops=0 if state.aggregate_plan is None else state.aggregate_plan.radius,
        edge_columns=list_edge_inputs(state.graph_encoder, relation),
        occluded_score=compute_score,
    )


def _find_newest_edge(edges: EdgeTable, source: int, target: int) -> EdgeTable | None:
    """Return the latest row from `source` to `target`, or without times the last one."""
    rows = np.flatnonzero((edges.sources == source) & (edges.targets == target))
    if edges.times is not None:
        rows = rows[edges.times[rows].argsort(stable=True)]
    return edges.take(rows[-1:]) if len(rows) else None


def _predict_edge(state: FittedState, graph: TensorGraph, example: Examples) -> Tensor:
    plan = state.aggregate_plan
    aggregates = None if plan is None else compute_aggregates(plan, GraphSource(plan, graph), example)
    return predict_from_inputs(state.network, state.blend, graph, example, aggregates)
