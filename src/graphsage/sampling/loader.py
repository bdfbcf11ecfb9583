"""Mini-batches for users who write their own training loop."""

import operator
from collections.abc import Iterator, Mapping, Sequence
from typing import Protocol, TypeAlias

import torch
from torch import Tensor

from graphsage.errors import InputError, format_examples
from graphsage.graph import RelationBlocks, TensorGraph
from graphsage.graph.features import to_sampling_layout
from graphsage.graph.transfer import to_device
from graphsage.graph.typed import RelationKey, format_relation
from graphsage.graph.validation import TensorLike, validate_nodes, validate_times
from graphsage.kernels.rng import derive_key
from graphsage.sampling.batch import Batch
from graphsage.sampling.exclusion import ExcludedPairs
from graphsage.sampling.neighbor_sampler import sample_batch
from graphsage.sampling.temporal import TemporalWindow

Fanouts: TypeAlias = Sequence[int] | Mapping[str, Sequence[int]] | Mapping[RelationKey, Sequence[int]]

_EPOCH_KEY_BOUND = 2**62


class SeedSampler(Protocol):
    """`sample_batch`, bound to a loader's graph and options."""

    def __call__(
        self, seeds: Tensor, key: int, *, positions: Tensor, cutoffs: Tensor | None, excluded: ExcludedPairs | None
    ) -> Batch: ...


class NeighborLoader:
    """Iterates over mini-batches of seed nodes with their sampled neighborhoods.

    Neighbors are sampled without replacement, on the device that holds the graph. Each iteration is a new epoch.

    Args:
        graph: The graph to sample from.
        fanouts: The maximum number of neighbors in each relation, for each hop, starting at the seeds' direct
            neighbors. -1 takes all. Or a dict with such a list for each of `graph.relation_names`.
        seeds: Node indices, or a `[num_nodes]` boolean mask. Default: all nodes. With `times`, a node may be listed
            once for each of its cutoffs, and `Batch.positions` gives the index of each seed in `seeds`.
        batch_size: The number of seeds in each batch.
        shuffle: Assign the seeds to new batches in every epoch. Within a batch they always keep their given order.
        drop_last: Skip the last batch if it has fewer than `batch_size` seeds.
        by_weight: Sample in proportion to the edge weights, which are then not applied a second time.
        shared: Use LABOR sampling: all targets share one random number for each source, so batches have fewer nodes.
        seed: Makes the epochs repeat exactly, on any number of threads. Default: `torch.manual_seed` does.
        times: `[num_seeds]`, a cutoff for each seed, which sees only strictly earlier edges at every hop. Required
            on a graph with `edge_time`, and invalid on any other.
        window: With `times`: use only edges that are at most this much older than the cutoff.
        recent: With `times`: use only this many of each node's newest edges.

    Raises:
        InputError: An argument is out of range, or does not suit the graph.
    """

    def __init__(
        self,
        graph: TensorGraph,
        fanouts: Fanouts,
        seeds: TensorLike | None = None,
        batch_size: int = 1024,
        *,
        shuffle: bool = True,
        drop_last: bool = False,
        by_weight: bool = False,
        shared: bool = False,
        seed: int | None = None,
        times: TensorLike | None = None,
        window: float | None = None,
        recent: int | None = None,
    ) -> None:
        self.fanouts = _validate_fanouts(fanouts, graph)
        if batch_size < 1:
            raise InputError(f"batch_size must be at least 1, not {batch_size}.")
        if by_weight:
            _check_sampling_weights(graph.relations)
        if seeds is None:
            seeds = torch.arange(graph.num_nodes)

        self.graph = graph
        self.seeds = validate_nodes("seeds", seeds, graph.num_nodes).cpu()
        self.times = None if times is None else validate_times("times", times, len(self.seeds)).cpu()
        self.temporal_window = TemporalWindow(window, recent)
        self.batch_size = batch_size
        self.shuffle = shuffle
        self.drop_last = drop_last
        self.by_weight = by_weight
        self.shared = shared
        self.seed = seed
        self.epoch = 0
        self._check_temporal_options()

    def __len__(self) -> int:
        """Return the number of batches in an epoch."""
        if self.drop_last:
            return len(self.seeds) // self.batch_size
        return (len(self.seeds) + self.batch_size - 1) // self.batch_size

    def __iter__(self) -> Iterator[Batch]:
        """Start the next epoch. Its random key is drawn now, and each `Batch` is sampled when it is requested."""
        return self._generate_batches(self.start_epoch())

    def start_epoch(self) -> Iterator[tuple[Tensor, int]]:
        """Draw the next epoch's key, and return each batch's positions in `seeds` with its random key."""
        epoch_key = _draw_random_key() if self.seed is None else derive_key(self.seed, self.epoch)
        self.epoch += 1
        if self.shuffle:
            order = torch.randperm(len(self.seeds), generator=torch.Generator().manual_seed(epoch_key))
        else:
            order = torch.arange(len(self.seeds))
        batches = order.split(self.batch_size)[: len(self)]
        return ((positions.sort().values, derive_key(epoch_key, step)) for step, positions in enumerate(batches))

    def bind_graph(self) -> SeedSampler:
        """Read the graph's current features and edges, and return a function that samples one batch from them."""
        features = to_sampling_layout(self.graph.node_features)
        relations = self.graph.relations
        device = relations[0].device
        node_data = self.graph.node_data
        if self.graph.batch is not None:
            node_data = {**node_data, "batch": self.graph.batch}

        def sample_seeds(
            seeds: Tensor, key: int, *, positions: Tensor, cutoffs: Tensor | None, excluded: ExcludedPairs | None
        ) -> Batch:
            return sample_batch(
                features,
                relations,
                to_device(seeds, device),
                self.fanouts,
                key,
                by_weight=self.by_weight,
                node_data=node_data,
                cutoffs=None if cutoffs is None else to_device(cutoffs, device),
                temporal_window=self.temporal_window,
                labor_hops=len(self.fanouts) if self.shared else 0,
                positions=positions,
                excluded=excluded,
            )

        return sample_seeds

    def _check_temporal_options(self) -> None:
        has_cutoffs = self.times is not None
        has_edge_times = self.graph.relations[0].times is not None
        if has_cutoffs != has_edge_times:
            raise InputError("A graph with edge_time needs times, a cutoff for each seed, and times need such a graph.")
        if not has_cutoffs and self.temporal_window != TemporalWindow():
            raise InputError("window and recent need times, a cutoff for each seed.")
        if has_cutoffs and (self.by_weight or self.shared):
            raise InputError("Neighbors that are sampled by time cannot also be sampled by weight, or shared.")

    def _generate_batches(self, steps: Iterator[tuple[Tensor, int]]) -> Iterator[Batch]:
        sample_seeds = self.bind_graph()
        for positions, key in steps:
            cutoffs = None if self.times is None else self.times[positions]
            yield sample_seeds(self.seeds[positions], key, positions=positions, cutoffs=cutoffs, excluded=None)


def _validate_fanouts(fanouts: Fanouts, graph: TensorGraph) -> list[int] | list[tuple[int, ...]]:
    """Return the fan-out of each hop: one for all relations, or one for each."""
    if not isinstance(fanouts, Mapping):
        return _validate_hop_fanouts(fanouts)
    fanouts_by_name = {
        format_relation(key) if isinstance(key, tuple) else key: _validate_hop_fanouts(values)
        for key, values in fanouts.items()
    }
    names = graph.relation_names
    if fanouts_by_name.keys() != set(names):
        raise InputError(
            f"`fanouts` must name each relation, {format_examples(names, max_count=len(names))}, "
            f"but names {format_examples(fanouts_by_name, max_count=len(fanouts))}. A fan-out of 0 skips a relation."
        )
    if len({len(values) for values in fanouts_by_name.values()}) > 1:
        raise InputError(f"`fanouts` must have the same number of hops for each relation, not {fanouts_by_name}.")
    return list(zip(*(fanouts_by_name[name] for name in names), strict=True))


def _validate_hop_fanouts(fanouts: Sequence[int]) -> list[int]:
    counts = [operator.index(fanout) for fanout in fanouts]
    if not counts or min(counts) < -1:
        raise InputError(f"fanouts needs a count, or -1 for all, for each hop; got {counts}.")
    return counts


def _draw_random_key() -> int:
    return int(torch.randint(_EPOCH_KEY_BOUND, ()))


def _check_sampling_weights(relations: RelationBlocks) -> None:
    for block in relations:
        if block.weights is None:
            raise InputError("by_weight needs a graph with edge weights.")
        if (block.weights < 0).any():
            raise InputError(f"Cannot sample by a negative weight, such as {block.weights.min().item()}.")
