"""The objectives that train embeddings: edges for `link` and `rank`, and random walks for `embed`."""

from abc import ABC, abstractmethod
from collections.abc import Iterator

import torch
from torch import Tensor

from graphsage.graph import TensorGraph
from graphsage.kernels import CSR
from graphsage.nn.losses import PairLoss
from graphsage.sampling.negative import WeightedNodeSampler
from graphsage.sampling.random_walk import sample_walk_endpoints
from graphsage.tasks.backbone import TrainingStep
from graphsage.tasks.link.candidates import CandidateSets
from graphsage.tasks.link.edges import EdgeList
from graphsage.tasks.link.loss import ContrastiveBatch, build_contrastive_step, compute_batch_loss
from graphsage.tasks.link.models import LinkEncoder
from graphsage.tasks.link.positives import Positives
from graphsage.tasks.link.sampler import count_steps_per_epoch, iter_consecutive_batches, iter_random_batches
from graphsage.tasks.link.weight_ranks import WeightRankIndex

# As in the GraphSAGE paper.
_MAX_WALK_LENGTH = 5
_NEGATIVE_DEGREE_EXPONENT = 0.75


class ContrastiveObjective(ABC):
    """Pulls positive pairs together and pushes shared negatives away. A subclass samples the pairs and negatives."""

    def __init__(self, network: LinkEncoder, graph: TensorGraph, loss: PairLoss, *, steps_per_epoch: int) -> None:
        self.network = network
        self.graph = graph
        self.loss = loss
        self.steps_per_epoch = steps_per_epoch

    @abstractmethod
    def iter_steps(self) -> Iterator[TrainingStep[ContrastiveBatch]]:
        """Yield the steps of one epoch."""

    def iter_losses(self) -> Iterator[Tensor]:
        """Yield the loss of each step of one epoch."""
        temperature = self.network.hyperparameters.link.temperature
        for embeddings, batch in self.network.iter_step_embeddings(self.graph, self.iter_steps()):
            yield compute_batch_loss(embeddings, batch, self.loss, temperature=temperature)


class EdgeObjective(ContrastiveObjective):
    """Positives are the training edges, and negatives are uniformly random targets.

    Args:
        network: The network to train.
        graph: The training graph.
        edges: The training edges.
        positives: The pairs that are not negatives.
        candidates: The nodes from which negatives are drawn.
        loss: The loss on pair scores.
        ranks_by_weight: Whether each edge is also compared with a lower-weight edge of its source.
    """

    def __init__(
        self,
        network: LinkEncoder,
        graph: TensorGraph,
        edges: EdgeList,
        positives: Positives,
        candidates: CandidateSets,
        loss: PairLoss,
        *,
        ranks_by_weight: bool,
    ) -> None:
        self._batch_size = network.hyperparameters.optimization.batch_size
        steps = count_steps_per_epoch(len(edges), self._batch_size)
        max_steps = network.hyperparameters.link.max_steps_per_epoch or steps
        super().__init__(network, graph, loss, steps_per_epoch=min(steps, max_steps))
        self._edges = edges
        self._positives = positives
        self._candidates = candidates
        self._ranks_by_weight = ranks_by_weight

    def iter_steps(self) -> Iterator[TrainingStep[ContrastiveBatch]]:
        num_negatives = self.network.hyperparameters.link.num_negatives
        if self._edges.is_temporal:
            batches = iter_consecutive_batches(self.graph, self._edges, self._batch_size)
        else:
            batches = iter_random_batches(
                self.graph, self._edges, self._batch_size, pair_by_source=self._ranks_by_weight
            )
        for visible_graph, indices in batches:
            batch = self._edges[indices]
            if self._candidates.is_symmetric:
                batch = _reverse_random_edges(batch)
            batch_time = None if batch.times is None else batch.times[:1]
            negatives = self._candidates.sample_targets(batch_time, 1, num_negatives)[0]
            # Weak positives come from the batch, so they too are absent from the graph.
            weak_positives = WeightRankIndex(batch).sample_weak_positives(batch) if self._ranks_by_weight else None
            positive_edges = self._positives.get_batch_positives(batch, self.graph.num_nodes)
            yield build_contrastive_step(visible_graph, batch, negatives, positive_edges, weak_positives)


def _reverse_random_edges(edges: EdgeList) -> EdgeList:
    """Swap the source and the target of each edge with probability 1/2."""
    offsets = len(edges) * torch.randint(2, (len(edges),))
    return edges.add_reverse_edges()[torch.arange(len(edges)) + offsets]


class WalkObjective(ContrastiveObjective):
    """The GraphSAGE paper's objective: positives are ends of short random walks, and negatives follow degree^0.75.

    Args:
        network: The network to train.
        graph: The training graph.
        adjacency: The undirected edges to walk on.
        loss: The loss on pair scores.
        steps_per_epoch: Number of batches in an epoch.
        cutoff: For a temporal model, the time as of which all nodes are embedded.
    """

    def __init__(
        self,
        network: LinkEncoder,
        graph: TensorGraph,
        adjacency: CSR,
        loss: PairLoss,
        *,
        steps_per_epoch: int,
        cutoff: float | None = None,
    ) -> None:
        super().__init__(network, graph, loss, steps_per_epoch=steps_per_epoch)
        self._adjacency = adjacency
        self._cutoff = None if cutoff is None else torch.tensor([cutoff], dtype=torch.float64)
        self._start_nodes = find_connected_nodes(adjacency)
        self._negative_sampler = WeightedNodeSampler(adjacency.degrees**_NEGATIVE_DEGREE_EXPONENT)

    def iter_steps(self) -> Iterator[TrainingStep[ContrastiveBatch]]:
        hyperparameters = self.network.hyperparameters
        batch_size = hyperparameters.optimization.batch_size or len(self._start_nodes)
        times = None if self._cutoff is None else self._cutoff.expand(batch_size)
        for _ in range(self.steps_per_epoch):
            sources = self._start_nodes[torch.randint(len(self._start_nodes), (batch_size,))]
            targets = sample_walk_endpoints(self._adjacency, sources, _MAX_WALK_LENGTH)
            # A walk that returned to its start takes one more step.
            targets = targets.where(targets != sources, sample_walk_endpoints(self._adjacency, sources, 1))
            negatives = self._negative_sampler.sample(hyperparameters.link.num_negatives)
            yield build_contrastive_step(self.graph, EdgeList(sources, targets, times), negatives, None)


def find_connected_nodes(adjacency: CSR) -> Tensor:
    """Return the int32 indices of the rows that are not empty."""
    return (adjacency.degrees > 0).nonzero()[:, 0].int()
