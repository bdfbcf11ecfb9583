"""The validation metric on which the training of embeddings stops."""

import torch
from torch import Tensor

from graphsage.evaluation.metrics import compute_mid_ranks
from graphsage.nn.linear import apply_linear
from graphsage.nn.losses import NO_SCORE, contrastive_loss
from graphsage.tasks.link.context import LinkContext
from graphsage.tasks.link.edges import EdgeList
from graphsage.tasks.link.loss import find_false_negatives
from graphsage.tasks.link.models import LinkEncoder
from graphsage.tasks.link.positives import Positives
from graphsage.training.cost_model import exceeds_full_pass_budget

_MAX_EDGES = 8192
_NUM_NEGATIVES = 1024


class EmbeddingValidator:
    """Ranks held-out edges by cosine, against the same random negatives at every validation.

    Args:
        network: The network in training.
        context: The validation graph.
        edges: The validation edges.
        positives: The pairs that are not negatives.
    """

    def __init__(self, network: LinkEncoder, context: LinkContext, edges: EdgeList, positives: Positives) -> None:
        self._context = context
        self._edges = edges.subsample(_MAX_EDGES)
        self._positives = positives
        self._temperature = network.hyperparameters.link.temperature
        targets = context.candidates.targets
        self._negatives = targets[torch.randperm(len(targets))[:_NUM_NEGATIVES]].sort().values
        is_too_large = exceeds_full_pass_budget(network.hyperparameters, context.graph)
        self._embed = network.embed_approximate if is_too_large else network.embed

    @torch.no_grad()
    def __call__(self) -> tuple[float, float]:
        """Return the mean contrastive loss, and the error 1 - NDCG."""
        loss_sum = 0.0
        slice_ranks = []
        for time, edges in self._context.iter_time_slices(self._edges):
            if self._context.candidates.is_symmetric and not edges.is_temporal:
                edges = edges.add_reverse_edges().subsample(_MAX_EDGES)
            positive_scores, negative_scores, source_indices = self._score_edges(edges, time)
            slice_ranks.append(compute_mid_ranks(positive_scores, negative_scores[source_indices]))
            loss = contrastive_loss(positive_scores, negative_scores.logsumexp(1, keepdim=True)[source_indices])
            loss_sum += len(edges) * float(loss)
        ranks = torch.cat(slice_ranks)
        ndcg = float((1 / (1 + ranks).log2()).mean())
        return loss_sum / len(ranks), 1 - ndcg

    def _score_edges(self, edges: EdgeList, time: Tensor | None) -> tuple[Tensor, Tensor, Tensor]:
        """Return the scores [edges], the scores [distinct sources, negatives], and each edge's row in the latter."""
        graph = self._context.graph
        candidates = self._context.candidates
        sources, source_indices = edges.sources.unique(return_inverse=True)
        groups = [sources, edges.targets, self._negatives]
        nodes, embedding_rows = torch.cat(groups).unique(return_inverse=True)
        embeddings = self._embed(graph, nodes, None if time is None else time.expand(len(nodes)))
        group_sizes = [len(group) for group in groups]
        source_embeddings, target_embeddings, negative_embeddings = embeddings[embedding_rows].split(group_sizes)
        source_embeddings = source_embeddings / self._temperature

        positive_scores = torch.linalg.vecdot(source_embeddings[source_indices], target_embeddings)
        negative_scores = apply_linear([(source_embeddings, negative_embeddings)], None, torch.float32)
        positive_edges = self._positives.get_batch_positives(edges, graph.num_nodes)
        negative_scores[find_false_negatives(sources, self._negatives, positive_edges)] = NO_SCORE
        if candidates.node_time is not None:
            negative_scores[:, ~candidates.mask_existing(self._negatives, time)] = NO_SCORE
        return positive_scores, negative_scores, source_indices
