"""A dataset's edges as examples: their split, and the graph that each split may see."""

from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Self

import numpy as np
from torch import Tensor

from graphsage.config import TrainConfig
from graphsage.data.dataset import Dataset, Relation
from graphsage.data.split import Split
from graphsage.features.graph_encoder import GraphEncoder, encode_dataset
from graphsage.graph import TensorGraph
from graphsage.storage.spill import take_in_chunks
from graphsage.targets.base import Target
from graphsage.tasks.link.candidates import CandidateSets, RelationStructure
from graphsage.tasks.link.context import LinkContext
from graphsage.tasks.link.edges import find_target_relation, read_edges
from graphsage.tasks.link.plan import LinkPlan
from graphsage.tasks.link.positives import Positives, StaticPositives, TemporalPositives
from graphsage.tasks.link.split import EdgeSplit
from graphsage.training.hyperparameters import Hyperparameters


@dataclass(frozen=True)
class LinkDataModule:
    """The split examples of one dataset, for training or for evaluation.

    Attributes:
        config: The training options.
        plan: The decisions that the model stores.
        edge_split: The examples and their splits.
        target: The encoding of the edge label, if one is predicted.
        y_true: The encoded label of each row of the edge table, if one is predicted.
    """

    config: TrainConfig
    plan: LinkPlan
    edge_split: EdgeSplit
    target: Target | None = None
    y_true: np.ndarray | None = None

    @classmethod
    def from_dataset(
        cls, dataset: Dataset, config: TrainConfig, plan: LinkPlan, *, is_labeled_row: np.ndarray | None = None
    ) -> Self:
        """Read and split the edges of the predicted relation.

        Args:
            dataset: The data, sorted by id.
            config: Gives the seed and `inductive`.
            plan: Gives the structure of the relation, and the split bounds if they are known.
            is_labeled_row: To predict an edge label, a mask of the edge table's rows that have one.
        """
        relation = find_target_relation(dataset)
        structure = RelationStructure.from_relation(
            relation, is_implicit_bipartite=plan.is_implicit_bipartite, directed=dataset.roles.directed
        )
        has_edge_labels = is_labeled_row is not None
        edges = read_edges(dataset, relation, is_symmetric=structure.is_symmetric, has_edge_labels=has_edge_labels)
        is_labeled = None
        if is_labeled_row is not None:
            assert edges.table_rows is not None
            is_labeled = take_in_chunks(is_labeled_row, edges.table_rows.numpy())
        edge_split = EdgeSplit(
            dataset,
            relation,
            edges,
            seed=config.seed,
            inductive=config.inductive,
            stored_bounds=plan.split_bounds,
            is_labeled=is_labeled,
            split_time=plan.split_time,
            last_training_split=plan.last_training_split,
        )
        return cls(config, plan, edge_split)

    def merge_into_training(self, split: Split) -> Self:
        """Return the same examples, with `split` and all splits before it as training."""
        plan = replace(self.plan, last_training_split=max(int(split), self.plan.last_training_split))
        bounds = self.edge_split.bounds
        edge_split = replace(self.edge_split, stored_bounds=bounds, last_training_split=plan.last_training_split)
        return replace(self, plan=plan, edge_split=edge_split)

    def enlarge_validation(self, fraction: float) -> Self:
        """Return the same examples, with a random `fraction` of the training edges moved to validation."""
        bounds = self.edge_split.bounds
        return replace(self, edge_split=replace(self.edge_split, stored_bounds=bounds, added_val_fraction=fraction))

    @property
    def dataset(self) -> Dataset:
        return self.edge_split.dataset

    @property
    def relation(self) -> Relation:
        return self.edge_split.relation

    @property
    def holdout_splits(self) -> list[Split]:
        """Those of validation and test that have examples."""
        return [split for split in (Split.VAL, Split.TEST) if self.edge_split.sizes[split]]

    @cached_property
    def candidates(self) -> CandidateSets:
        is_implicit_bipartite = self.plan.is_implicit_bipartite
        return CandidateSets.from_dataset(self.dataset, self.relation, is_implicit_bipartite=is_implicit_bipartite)

    def get_positives_through(self, split: Split) -> Positives:
        """Return the true edges of `split` and of all splits before it."""
        if self.edge_split.edges.is_temporal:
            return TemporalPositives()
        return StaticPositives(self.edge_split.get_edge_set_through(split, symmetric=self.candidates.is_symmetric))


@dataclass(frozen=True)
class SplitContexts:
    """Encodes the graph of each split on demand. Unless the split is inductive, all share one graph.

    Attributes:
        data: The split examples.
        graph_encoder: The fitted preprocessing.
        hyperparameters: Those of the network.
        embedding_indices: Each node's row in the network's node vectors, if it has any.
        train_graph: The training graph, if it is already encoded.
    """

    data: LinkDataModule
    graph_encoder: GraphEncoder
    hyperparameters: Hyperparameters
    embedding_indices: Tensor | None
    train_graph: TensorGraph | None = None
    _cache: dict[Split, LinkContext] = field(default_factory=dict)

    def get_context(self, split: Split) -> LinkContext:
        if not self.data.config.inductive:
            split = Split.TRAIN
        if split == Split.TEST:  # It is needed only briefly, so it is not kept in memory.
            return self._build_context(split)
        if split not in self._cache:
            self._cache[split] = self._build_context(split)
        return self._cache[split]

    def _build_context(self, split: Split) -> LinkContext:
        dataset = self.data.edge_split.get_visible_dataset(split)
        if split == Split.TRAIN and self.train_graph is not None:
            return self._create_context(dataset, self.train_graph, split)
        return self.build_context(dataset, split, self.embedding_indices)

    def build_context(self, dataset: Dataset, split: Split, embedding_indices: Tensor | None) -> LinkContext:
        """Return an uncached context of `dataset`, which has the same nodes, with the candidates of `split`."""
        graph = encode_dataset(self.graph_encoder, dataset, embedding_indices=embedding_indices)
        return self._create_context(dataset, graph, split)

    def _create_context(self, dataset: Dataset, graph: TensorGraph, split: Split) -> LinkContext:
        return LinkContext.from_dataset(
            dataset,
            graph,
            self.hyperparameters,
            has_edge_labels=self.data.target is not None,
            has_featureless_sources=not self.graph_encoder.has_node_features(self.data.relation.source),
            candidates=self.data.candidates.filter_nodes(self.data.edge_split.node_splits <= split),
        )
