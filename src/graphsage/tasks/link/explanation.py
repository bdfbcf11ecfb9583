"""The score of one pair, as a target for the explainer."""

from dataclasses import replace
from functools import partial

import torch
from torch import Tensor

from graphsage.graph import SparseRows, TensorGraph
from graphsage.graph.edge_set import build_one_hot_csr
from graphsage.kernels import CSR
from graphsage.tasks.base import ExplanationTarget
from graphsage.tasks.link.context import LinkContext, PairContext
from graphsage.tasks.link.edges import EdgeList
from graphsage.tasks.link.interactions import Interactions, filter_entries
from graphsage.tasks.link.models import LinkEncoder
from graphsage.tasks.link.pair_features import PairFeatures
from graphsage.tasks.link.predict import PairQuery
from graphsage.tasks.link.ranker import Ranker
from graphsage.tasks.link.ratings import sum_path_weights

_MAX_TESTED_NEIGHBORS = 100
_FIRST_PAIR = EdgeList(torch.tensor([0], dtype=torch.int32), torch.tensor([1], dtype=torch.int32))


def build_link_explanation_target(network: LinkEncoder, context: LinkContext, query: PairQuery) -> ExplanationTarget:
    """Return the score of the single pair in `query`.

    Occlusion measures the effects on the embeddings, and with time on the pair features. Without time, the effects of
    the source's edges on the pair features and on the graph filter are measured here, on the whole graph.
    """
    pair = query.edges
    nodes, _ = pair.get_endpoints()

    def compute_score(subgraph: TensorGraph) -> float:
        embeddings = network.embed(subgraph, torch.arange(2))
        if pair.times is None:
            return float(Ranker(context, embeddings, network.scorer).score_edges(pair, _FIRST_PAIR))
        pair_features = PairFeatures(subgraph, network.hyperparameters, is_symmetric=context.candidates.is_symmetric)
        ranker = Ranker(replace(context, pair_features=pair_features), embeddings, network.scorer)
        return float(ranker.score_edges(replace(_FIRST_PAIR, times=pair.times)))

    ranker = Ranker(context, network.embed(context.graph, nodes.long()), network.scorer)
    raw_score = ranker.score_edges(pair, _FIRST_PAIR)
    score = float(ranker.to_output_scores(raw_score))
    source, target = (query.session.dataset.get_ids(node.numpy()).to_list()[0] for node in nodes.split(1))
    fields = {
        "id": source,
        "source": source,
        "target": target,
        "score": score,
        "summary": f"a link to {target} has the score {score:.3f}",
        "measure": "the cosine falls" if network.scorer is None else "the log-odds fall",
    }
    direct_effects = {}
    if pair.times is not None:
        recent_neighbors = context.find_recent_neighbors(pair.sources, pair.times)
        direct_effects = dict.fromkeys(set(recent_neighbors.flatten().tolist()) - {-1, int(pair.targets)}, 0.0)
    elif context.interactions is not None:
        for neighbor in _select_neighbors(context.interactions, pair).tolist():
            occluded = _remove_edge(ranker, context, int(pair.sources), neighbor)
            direct_effects[neighbor] = float(raw_score - occluded.score_edges(pair, _FIRST_PAIR))
    return ExplanationTarget(context.graph, nodes.long(), fields, compute_score, direct_effects)


def _select_neighbors(interactions: Interactions, pair: EdgeList) -> Tensor:
    """Return the source's other neighbors. Of many, return those with the strongest paths to the target."""
    neighbors = interactions.take_neighbors(pair.sources).indices
    neighbors = neighbors[neighbors != pair.targets]
    if len(neighbors) <= _MAX_TESTED_NEIGHBORS:
        return neighbors
    adjacency = interactions.build_path_adjacency(torch.cat([pair.sources, pair.targets]))
    histories = build_one_hot_csr(neighbors, adjacency.num_columns)
    weights = sum_path_weights(adjacency, histories, torch.arange(len(neighbors)), pair.targets.repeat(len(neighbors)))
    is_common = torch.isin(neighbors, interactions.take_neighbors(pair.targets).indices)
    return neighbors[weights.masked_fill(is_common, torch.inf).topk(_MAX_TESTED_NEIGHBORS).indices]


def _remove_edge(ranker: Ranker, context: LinkContext, source: int, neighbor: int) -> Ranker:
    """Return a ranker with the same embeddings, in whose graph the row of `source` lacks `neighbor`."""
    original = context.interactions
    assert original is not None

    def filter_rows(nodes: Tensor, rows: SparseRows) -> SparseRows:
        is_removed = (nodes[rows.csr.expand_row_indices()] == source) & (rows.csr.indices == neighbor)
        return filter_entries(rows, ~is_removed)

    def take_neighbors(nodes: Tensor) -> CSR:
        return filter_rows(nodes, SparseRows(original.take_neighbors(nodes), None)).csr

    degrees = original.degrees.clone()
    degrees[source] -= 1
    interactions = replace(
        original,
        degrees=degrees,
        take_neighbors=take_neighbors,
        take_histories=lambda nodes: filter_rows(nodes, original.take_histories(nodes)),
    )
    pair_features = partial(context.pair_features.compute_from_interactions, interactions)
    return Ranker(PairContext(context.candidates, pair_features, interactions), ranker.embeddings, ranker.scorer)
