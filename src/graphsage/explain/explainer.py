"""The explanation of one model output, in the user's ids and column names."""

from collections.abc import Mapping
from typing import Any, TypeAlias

import numpy as np
import torch

from graphsage.config import validate_integer
from graphsage.data.dataset import Dataset
from graphsage.errors import InputError, quote_value
from graphsage.explain.occlusion import ColumnEffect, NodeEffect, OcclusionExplainer
from graphsage.graph import TensorGraph
from graphsage.graph.subgraph import exceeds_k_hop_limits
from graphsage.model.fitted_model import FittedModel
from graphsage.sampling.subgraph import sample_bounded_subgraph
from graphsage.tasks.base import ExplanationTarget
from graphsage.tasks.inference_session import InferenceSession
from graphsage.training.hyperparameters import Hyperparameters

Explanation: TypeAlias = dict[str, Any]

# Each evaluation recomputes the whole neighborhood, so a larger one than this is sampled.
MAX_EXACT_NODES = 50_000
MAX_EXACT_EDGES = 1_000_000
MAX_SAMPLED_EDGES = 40_000

_EDGE_VISIT_BUDGET = 3e7  # For all evaluations of one search together.
_PPR_COST_PER_HOP = 20  # The cost of recomputing the PageRank edges, relative to one pass over the edges.
_MIN_EVALUATIONS = 16
_MAX_EVALUATIONS = 96
_MAX_TOP = 1000


def explain_entity(
    model: FittedModel,
    session: InferenceSession,
    entity_id: object,
    *,
    pair: object = None,
    node_type: str | None = None,
    top: int,
) -> Explanation:
    """Explain the model's output for one node, graph or pair.

    Args:
        model: The model to explain.
        session: The model's session on the queried graph.
        entity_id: The user's id of the node, or of the graph for a model of whole graphs.
        pair: The (source, target) ids to explain, in place of `entity_id`.
        node_type: The node's type, which is needed if several types have that id.
        top: The maximum number of neighbors, and of columns, to list.

    Returns:
        The result of `explain_target`.
    """
    top = validate_integer("top", top, 1, _MAX_TOP)
    if (entity_id is None) == (pair is None):
        raise InputError("Give either `node` or `pair`.")
    if pair is None:
        only: dict[str, list[object]] = {"id": [entity_id]}
        if node_type:
            only["type"] = [node_type]
        target = model.task.build_explanation_target(model.state, session, only)
    elif node_type:
        raise InputError("The types of a `pair` follow from the model's relation. Leave out `node_type`.")
    elif isinstance(pair, tuple | list) and len(pair) == 2:
        target = model.task.build_pair_explanation_target(model.state, session, (pair[0], pair[1]))
    else:
        raise InputError(f"`pair` must be (source, target), not {quote_value(pair)}.")
    return explain_target(session, model.state.hyperparameters, target, top=top)


def explain_target(
    session: InferenceSession, hyperparameters: Hyperparameters, target: ExplanationTarget, *, top: int
) -> Explanation:
    """Attribute one output to the neighbors and columns whose removal changes it most.

    Args:
        session: The queried graph, which supplies the node ids and column names.
        hyperparameters: The model's, which determine its receptive field.
        target: The output to explain.
        top: The maximum number of neighbors, and of columns, to list.

    Returns:
        `target.fields`, with the lists "neighbours" and "columns", and "sampled": whether the effects were measured on
        a sample of the neighborhood. With `target.direct_effects`, "because" lists the first node's own neighbors that
        raise the output most.
    """
    architecture = hyperparameters.architecture
    max_hops = max(architecture.num_layers * max(architecture.shortcuts, 1), target.min_hops)
    subgraph_hops = max_hops + 1  # The extra hop preserves the degrees of the outermost nodes.
    is_sampled = exceeds_k_hop_limits(
        target.graph.relations, target.nodes.int(), subgraph_hops, max_nodes=MAX_EXACT_NODES, max_edges=MAX_EXACT_EDGES
    )
    if is_sampled:
        subgraph = sample_bounded_subgraph(
            target.graph,
            target.nodes,
            subgraph_hops,
            max_edges_per_hop=MAX_SAMPLED_EDGES // subgraph_hops,
            window=hyperparameters.temporal.window,
        )
    else:
        subgraph = target.graph.k_hop(target.nodes, subgraph_hops)

    explainer = OcclusionExplainer(
        subgraph,
        torch.arange(len(target.nodes)),
        target.score,
        max_evaluations=_choose_evaluation_budget(subgraph, architecture.shortcuts),
    )
    node_indices = subgraph.node_data["n_id"]
    node_effects = [
        effect._replace(node=int(node_indices[effect.node]))
        for effect in explainer.compute_node_effects(max_hops, is_pair=target.is_pair)
    ]
    fields = target.fields
    if target.direct_effects is not None:
        node_effects = _add_direct_effects(node_effects, target.direct_effects)
        reasons = [effect for effect in node_effects if effect.node in target.direct_effects and effect.effect > 0]
        because = [_describe_node_effect(effect, session.dataset) for effect in _select_strongest_nodes(reasons, top)]
        fields = fields | {"because": because}
    node_effects = _select_strongest_nodes(node_effects, top)
    column_effects = explainer.compute_column_effects(session.graph_encoder.get_column_spans())
    column_effects += explainer.compute_edge_column_effects(target.edge_columns, target.occluded_score)
    column_effects = sorted(column_effects, key=lambda column_effect: -abs(column_effect.effect))[:top]
    return fields | {
        "neighbours": [_describe_node_effect(effect, session.dataset) for effect in node_effects],
        "columns": [_describe_column_effect(effect) for effect in column_effects],
        "sampled": is_sampled,
    }


def _choose_evaluation_budget(subgraph: TensorGraph, ppr_hops: int) -> int:
    evaluation_cost = subgraph.num_edges * (1 + _PPR_COST_PER_HOP * ppr_hops) + 1
    return int(np.clip(_EDGE_VISIT_BUDGET / evaluation_cost, _MIN_EVALUATIONS, _MAX_EVALUATIONS))


def _add_direct_effects(effects: list[NodeEffect], direct_effects: Mapping[int, float]) -> list[NodeEffect]:
    totals = {effect.node: effect for effect in effects}
    for node, direct_effect in direct_effects.items():
        occlusion_effect = totals[node].effect if node in totals else 0.0
        totals[node] = NodeEffect(node, occlusion_effect + direct_effect, hops=1)
    return list(totals.values())


def _select_strongest_nodes(effects: list[NodeEffect], count: int) -> list[NodeEffect]:
    """Return the `count` effects of the largest magnitude, with the most supportive first."""
    strongest = sorted(effects, key=lambda node_effect: -abs(node_effect.effect))[:count]
    return sorted(strongest, key=lambda node_effect: -node_effect.effect)


def _describe_node_effect(node_effect: NodeEffect, dataset: Dataset) -> dict[str, object]:
    nodes = np.array([node_effect.node])
    description: dict[str, object] = {"id": dataset.get_ids(nodes).to_list()[0]}
    if dataset.is_typed:
        description["type"] = list(dataset.nodes)[dataset.get_type_indices(nodes)[0]]
    return description | {"effect": node_effect.effect, "hops": node_effect.hops}


def _describe_column_effect(column_effect: ColumnEffect) -> dict[str, object]:
    return {
        "column": column_effect.name,
        "effect": column_effect.effect,
        "own": column_effect.example_effect,
        "neighbours": column_effect.neighbor_effect,
    }
