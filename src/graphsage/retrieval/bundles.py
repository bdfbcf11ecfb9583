"""Greedy search for cliques of nodes with similar embeddings."""

from collections.abc import Callable

import torch
from torch import Tensor

from graphsage.retrieval.flat_index import TopK


def build_bundles(
    embeddings: Tensor, seeds: Tensor, candidates: Tensor, size: int, is_linked: Callable[[Tensor, Tensor], Tensor]
) -> TopK:
    """Add up to `size - 1` members to each seed, one at a time.

    Each new member is linked to the seed and to all previous members. Among the candidates that are, it has the
    highest mean cosine with them.

    Args:
        embeddings: [nodes, channels], with rows of unit length.
        seeds: The first node of each bundle.
        candidates: [seeds, candidates] node indices, padded with -1.
        size: Maximum size of a bundle, including its seed.
        is_linked: Maps two equally long vectors of nodes to a mask of the pairs that are linked.

    Returns:
        The members [seeds, size - 1] in the order in which they were added, and their mean cosines.
    """
    bundles = TopK.create_empty(len(seeds), size - 1)
    rows = torch.arange(len(seeds))
    candidate_embeddings = embeddings[candidates]
    is_eligible = candidates >= 0
    cosine_sums = torch.zeros(candidates.shape)
    last_members = seeds
    for position in range(size - 1):
        is_eligible &= candidates != last_members[:, None]
        members = last_members[:, None].expand_as(candidates)[is_eligible]
        is_eligible[is_eligible.clone()] = is_linked(members, candidates[is_eligible])
        cosine_sums += (candidate_embeddings @ embeddings[last_members, :, None])[..., 0]
        best_sums, best_columns = cosine_sums.where(is_eligible, -torch.inf).max(1)
        last_members = candidates[rows, best_columns]
        bundles.scores[:, position] = best_sums / (position + 1)
        bundles.candidate_ids[:, position] = last_members.where(is_eligible.any(1), -1)
    return bundles
