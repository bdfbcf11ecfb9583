"""The report's measurements for a model of links or embeddings."""

from collections.abc import Sequence

import torch
from torch import Tensor

from graphsage.data.split import Split
from graphsage.diagnostics.bootstrap import Z_95
from graphsage.diagnostics.embeddings import (
    MAX_MAP_POINTS,
    Diagnostics,
    compute_metric_by_degree,
    measure_oversmoothing,
    project_embeddings,
)
from graphsage.diagnostics.labels import build_primary_metric
from graphsage.graph.utils import subsample_indices
from graphsage.tasks.link.data_module import SplitContexts
from graphsage.tasks.link.evaluation import MODEL, TOP_K, QueryResults, SplitEvaluation
from graphsage.tasks.link.models import LinkEncoder

BASELINE_TITLES = {
    "adamic_adar": "Adamic-Adar",
    "popularity": "popularity",
    "recency": "recency",
    "item_neighbors": "item neighbours",
}


def compute_link_diagnostics(
    network: LinkEncoder, contexts: SplitContexts, evaluations: Sequence[SplitEvaluation]
) -> Diagnostics:
    """Return the diagnostics of the embeddings, and those of the last of `evaluations` that has a negative pair."""
    dataset = contexts.data.dataset
    context = contexts.get_context(Split.VAL)
    graph = context.graph
    mapped_nodes = subsample_indices(graph.num_nodes, MAX_MAP_POINTS)
    type_names = list(dataset.nodes)
    groups = [type_names[index] for index in dataset.get_type_indices(mapped_nodes)]
    embeddings = network.embed_for_diagnostics(graph, torch.from_numpy(mapped_nodes))
    diagnostics: Diagnostics = {"embedding_map": project_embeddings(embeddings, groups)}
    if network.hyperparameters.architecture.num_layers > 1:
        diagnostics["oversmoothing"] = measure_oversmoothing(network.backbone.sample_layer_outputs, graph)
    evaluation = next((result for result in reversed(evaluations) if result.ranking.metrics[MODEL]), None)
    if evaluation is None:
        return diagnostics

    # A recommender is judged by its lists. Random negatives of another type are too easy to rank.
    is_recommender = evaluation.lists is not None and context.candidates.is_bipartite
    results = evaluation.lists if evaluation.lists is not None and is_recommender else evaluation.ranking
    metric_name = f"recall@{TOP_K}" if is_recommender else "mrr"
    diagnostics["primary_metric"] = _summarize_metric(evaluation, results, metric_name)
    diagnostics["by_history"] = {
        name: _group_by_history(results.history_lengths, values) for name, values in results.values.items()
    }
    diagnostics["is_bipartite"] = context.candidates.is_bipartite
    diagnostics["num_targets"] = len(context.candidates.targets)
    if evaluation.lists is not None:
        diagnostics["num_lists"] = len(evaluation.lists.history_lengths)
        diagnostics["coverage"] = evaluation.lists.coverage
    return diagnostics


def _group_by_history(history_lengths: Tensor, values: Tensor) -> list[list[str | float | int]]:
    return compute_metric_by_degree(history_lengths.numpy(), lambda indices: float(values[indices].mean()))


def _summarize_metric(evaluation: SplitEvaluation, results: QueryResults, name: str) -> Diagnostics:
    """Return the metric `name` with its 95% margin, and the values of the baselines."""
    values = results.values[MODEL]
    count = min(len(values), evaluation.num_edges)  # The two directions of an edge are not independent.
    standard_error = float(values.std(correction=0)) / count**0.5
    baselines = {title: results.metrics[key][name] for key, title in BASELINE_TITLES.items() if key in results.metrics}
    return build_primary_metric(
        name=name,
        split="test" if evaluation.split == Split.TEST else "validation",
        count=evaluation.num_edges,
        value=results.metrics[MODEL][name],
        margin=Z_95 * max(standard_error, 1 / count),
        baselines=baselines,
    )
