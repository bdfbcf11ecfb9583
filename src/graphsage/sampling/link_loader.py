"""Mini-batches of node pairs, for users who write their own link prediction loop."""

from collections.abc import Iterator
from typing import NamedTuple

import torch
from torch import Tensor

from graphsage.errors import InputError
from graphsage.graph import TensorGraph
from graphsage.graph.transfer import to_device
from graphsage.graph.typed import NODE_TYPE_FIELD
from graphsage.graph.validation import TensorLike, as_optional_tensor, as_tensor, validate_indices
from graphsage.sampling.batch import Batch
from graphsage.sampling.exclusion import ExcludedPairs
from graphsage.sampling.loader import Fanouts, NeighborLoader


class _LinkSeeds(NamedTuple):
    nodes: Tensor
    cutoffs: Tensor | None
    edge_label_index: Tensor


class LinkNeighborLoader:
    """Iterates over mini-batches of node pairs with the sampled neighborhoods of their endpoints.

    The endpoints are the `seeds` of a `Batch`, which also has these attributes:

    - `edge_label_index`: `[2, num_pairs]`, the pairs as indices into `seeds`, and so into the rows of the output.
      The negative pairs come last, one round after another.
    - `edge_label`: `[num_pairs, ...]`, the given `labels` or else 1, and 0 for a negative pair.
    - `positions`: the index in `edges` of each pair that is not negative.

    Args:
        graph: The graph to sample from.
        fanouts: As in `NeighborLoader`.
        edges: `[2, num_edges]` sources and targets, which need not be edges of `graph`. Default: `graph.edge_index`.
        batch_size: The number of `edges` in each batch.
        labels: `[num_edges, ...]`, a label for each of `edges`.
        negatives: For each edge, this many pairs of its source and a uniformly random node of its target's type.
        exclude_edges: Sample as if the graph had no edge between the nodes of any of the batch's pairs, in either
            direction or any relation. With `times` it has no effect, because a pair sees only earlier edges.
        shuffle: As in `NeighborLoader`.
        drop_last: Likewise.
        by_weight: Likewise.
        shared: Likewise.
        seed: Likewise. It also determines the negative pairs.
        times: `[num_edges]`, a cutoff for each of `edges`. Required on a graph with `edge_time`.
        window: As in `NeighborLoader`.
        recent: Likewise.

    Raises:
        InputError: An argument is out of range, or does not suit the graph.
    """

    def __init__(
        self,
        graph: TensorGraph,
        fanouts: Fanouts,
        edges: TensorLike | None = None,
        batch_size: int = 1024,
        *,
        labels: TensorLike | None = None,
        negatives: int = 0,
        exclude_edges: bool = True,
        shuffle: bool = True,
        drop_last: bool = False,
        by_weight: bool = False,
        shared: bool = False,
        seed: int | None = None,
        times: TensorLike | None = None,
        window: float | None = None,
        recent: int | None = None,
    ) -> None:
        pairs = graph.edge_index if edges is None else as_tensor(edges)
        if pairs.ndim != 2 or len(pairs) != 2:
            raise InputError(f"`edges` must have shape [2, edges], not {list(pairs.shape)}.")
        if negatives < 0:
            raise InputError(f"`negatives` must be at least 0, not {negatives}.")
        self.edges = torch.stack([validate_indices("`edges`", nodes, graph.num_nodes) for nodes in pairs]).cpu()
        self.labels = as_optional_tensor(labels)
        if self.labels is not None and self.labels.shape[:1] != pairs.shape[1:]:
            raise InputError(f"`labels` has shape {list(self.labels.shape)}, but there are {pairs.shape[1]} edges.")
        self.negatives = negatives
        self.exclude_edges = exclude_edges
        self._node_loader = NeighborLoader(
            graph,
            fanouts,
            self.edges[0],
            batch_size,
            shuffle=shuffle,
            drop_last=drop_last,
            by_weight=by_weight,
            shared=shared,
            seed=seed,
            times=times,
            window=window,
            recent=recent,
        )
        node_types = graph.node_data.get(NODE_TYPE_FIELD, torch.zeros(graph.num_nodes, dtype=torch.int64))
        _, self._type_indices, self._type_sizes = node_types.cpu().unique(return_inverse=True, return_counts=True)
        self._nodes_by_type = self._type_indices.argsort(stable=True).int()

    def __len__(self) -> int:
        """Return the number of batches in an epoch."""
        return len(self._node_loader)

    def __iter__(self) -> Iterator[Batch]:
        """Start the next epoch. Its random key is drawn now, and each `Batch` is sampled when it is requested."""
        return self._generate_batches(self._node_loader.start_epoch())

    def _generate_batches(self, steps: Iterator[tuple[Tensor, int]]) -> Iterator[Batch]:
        sample_seeds = self._node_loader.bind_graph()
        device = self._node_loader.graph.relations[0].device
        times = self._node_loader.times
        for positions, key in steps:
            pairs = self._append_negatives(self.edges[:, positions], key)
            seeds = _list_seeds(pairs, None if times is None else times[positions].repeat(1 + self.negatives))
            # Negative pairs are excluded too. Otherwise an edge between the two nodes would imply the label 0.
            excluded = ExcludedPairs(to_device(pairs, device)) if self.exclude_edges and times is None else None
            batch = sample_seeds(seeds.nodes, key, positions=positions, cutoffs=seeds.cutoffs, excluded=excluded)
            batch.pair_data = {
                "edge_label_index": to_device(seeds.edge_label_index, device),
                "edge_label": to_device(self._build_labels(positions), device),
            }
            yield batch

    def _append_negatives(self, pairs: Tensor, key: int) -> Tensor:
        sources, targets = pairs.repeat(1, self.negatives)
        type_indices = self._type_indices[targets]
        type_sizes = self._type_sizes[type_indices]
        type_starts = self._type_sizes.cumsum(0)[type_indices] - type_sizes
        fractions = torch.rand(len(targets), dtype=torch.float64, generator=torch.Generator().manual_seed(key))
        negative_targets = self._nodes_by_type[type_starts + (fractions * type_sizes).long()]
        return torch.cat([pairs, torch.stack([sources, negative_targets])], dim=1)

    def _build_labels(self, positions: Tensor) -> Tensor:
        labels = torch.ones(len(positions)) if self.labels is None else self.labels[positions]
        return torch.cat([labels, labels.new_zeros(self.negatives * len(labels), *labels.shape[1:])])


def _list_seeds(pairs: Tensor, pair_cutoffs: Tensor | None) -> _LinkSeeds:
    """Return the distinct endpoints of `pairs`, or with cutoffs, the distinct (endpoint, cutoff) pairs."""
    if pair_cutoffs is None:
        nodes, edge_label_index = pairs.unique(return_inverse=True)
        return _LinkSeeds(nodes, None, edge_label_index)
    cutoffs, cutoff_indices = pair_cutoffs.unique(return_inverse=True)
    keys, edge_label_index = (pairs.long() * len(cutoffs) + cutoff_indices).unique(return_inverse=True)
    return _LinkSeeds((keys // len(cutoffs)).int(), cutoffs[keys % len(cutoffs)], edge_label_index)
