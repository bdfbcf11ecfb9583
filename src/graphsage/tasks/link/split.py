"""Splitting edges into training, validation and test, and hiding held-out edges and nodes from the graph."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from graphsage.data.dataset import Dataset, Relation
from graphsage.data.parsing.timestamps import estimate_median
from graphsage.data.split import Split, read_split
from graphsage.data.temporal import read_edge_label_times
from graphsage.graph import Block
from graphsage.graph.cache import CacheMixin
from graphsage.graph.edge_set import find_edges, has_edges, remove_edges
from graphsage.graph.validation import as_tensor
from graphsage.kernels import CSR
from graphsage.kernels.rng import derive_key
from graphsage.runtime.memory import split_into_chunks
from graphsage.storage.spill import allocate_array, compute_in_chunks, take_in_chunks
from graphsage.tasks.link.edges import EdgeList
from graphsage.tasks.link.split_time import SplitTime
from graphsage.tasks.node_vocabulary import hash_nodes
from graphsage.tasks.split import (
    check_chronology,
    find_boundary_times,
    find_gap_bounds,
    split_by_bounds,
)

_HOLDOUT_FRACTION = 0.1  # For each of validation and test.
_TEMPORAL_HOLDOUT_FRACTION = 0.15
# Held-out edges are not trained on, so a large graph holds out no more than the metrics need.
_MAX_VAL_EDGES = 6000
_MAX_TEST_EDGES = 2500
# Of a held-out node's edges, this fraction is scored. The others connect the node to the graph.
_INDUCTIVE_SCORED_FRACTION = 0.5

# Working memory for each edge of a chunk.
_FILTER_BYTES = 16
_HASH_BYTES = 24
_LOOKUP_BYTES = 32


@dataclass(frozen=True)
class EdgeSplit(CacheMixin):
    """Assigns each edge to a split by a key: its time, or else a hash of its endpoints' ids.

    Two bounds on that key therefore reproduce the split on a later version of the graph. A split column takes
    precedence over the keys, except that validation edges are drawn from its training rows if it marks none.

    Attributes:
        dataset: The whole dataset.
        relation: The predicted relation.
        edges: The examples.
        seed: Salts the hashes.
        inductive: Whether nodes are held out too.
        stored_bounds: The bounds of a fitted model. None finds new ones.
        is_labeled: A mask of the `edges` that have a label, if examples need one.
        split_time: For edges without times, a column whose value is the key. A coalesced pair has its earliest.
        last_training_split: The edges and nodes of the splits up to this one count as training.
        added_val_fraction: This random fraction of the training edges counts as validation.
    """

    dataset: Dataset
    relation: Relation
    edges: EdgeList
    seed: int
    inductive: bool
    stored_bounds: tuple[float, float] | None = None
    is_labeled: np.ndarray | None = None
    split_time: SplitTime | None = None
    last_training_split: int = Split.TRAIN
    added_val_fraction: float = 0.0

    @cached_property
    def _node_hashes(self) -> np.ndarray:
        return hash_nodes(self.dataset)

    def _to_uniform(self, hashes: np.ndarray) -> np.ndarray:
        """Map uint64 hashes to numbers in [0, 1) that depend on the seed."""
        return pd.util.hash_array(hashes + np.uint64(derive_key(self.seed))) / 2.0**64

    @cached_property
    def node_splits(self) -> Tensor:
        """For each node, the first split that may see it. Unless `inductive`, that is training for all."""
        if not self.inductive:
            return torch.zeros(self.dataset.num_nodes, dtype=torch.int64)
        bounds = (1 - 2 * _HOLDOUT_FRACTION, 1 - _HOLDOUT_FRACTION)
        splits = split_by_bounds(self._to_uniform(self._node_hashes), bounds)
        for node_type, nodes in self.dataset.nodes.items():
            column_name = nodes.table.find_column(self.dataset.roles.split)
            if column_name:
                given_splits = read_split(nodes.table.get_column(column_name))
                splits[self.dataset.get_node_indices(node_type)] = given_splits.clip(min=Split.TRAIN)
        return as_tensor(np.where(splits <= self.last_training_split, Split.TRAIN, splits))

    @cached_property
    def _keys(self) -> np.ndarray:
        if self.edges.times is not None:
            return self.edges.times.numpy()
        if self.split_time is not None:
            row_times = self.split_time.read_row_times(self.dataset.edges[self.relation].table)
            if self.edges.table_rows is not None:
                return take_in_chunks(row_times, self.edges.table_rows.numpy())
            return self._coalesce_rows(row_times, np.minimum, initial=np.inf)
        return compute_in_chunks(len(self.edges), _HASH_BYTES, lambda chunk: self._hash_edges(self.edges[chunk]))

    @cached_property
    def _label_times(self) -> np.ndarray | None:
        """When each edge's label became known, if that can be later than the edge. NaN is an unknown time."""
        roles = self.dataset.roles
        if self.is_labeled is None or self.edges.table_rows is None or not (roles.label_delay or roles.label_time):
            return None
        row_times = read_edge_label_times(self.dataset, self.dataset.edges[self.relation])
        return take_in_chunks(row_times, self.edges.table_rows.numpy())

    def _estimate_label_delay(self) -> float:
        label_times = self._label_times
        if label_times is None:
            return 0.0
        delays = compute_in_chunks(
            len(label_times), _FILTER_BYTES, lambda chunk: label_times[chunk] - self._keys[chunk]
        )
        return estimate_median(delays) or 0.0

    def _hash_edges(self, edges: EdgeList, *, salt: int = 0) -> np.ndarray:
        """Return a number in [0, 1) for each edge. Both directions of a pair get the same one."""
        sums = self._node_hashes[edges.sources.numpy()] + self._node_hashes[edges.targets.numpy()]
        return self._to_uniform(sums + np.uint64(salt))

    @cached_property
    def _given_splits(self) -> np.ndarray | None:
        """Each edge's value in the split column, if the edge table has one."""
        table = self.dataset.edges[self.relation].table
        column_name = table.find_column(self.dataset.roles.split)
        if column_name is None:
            return None
        row_splits = read_split(table.get_column(column_name))
        if self.edges.table_rows is not None:
            return take_in_chunks(row_splits, self.edges.table_rows.numpy())
        # The latest split among a pair's rows hides it longest.
        return self._coalesce_rows(row_splits, np.maximum, initial=Split.NONE)

    def _coalesce_rows(self, row_values: np.ndarray, reduction: np.ufunc, *, initial: float) -> np.ndarray:
        """Return for each edge the `reduction` of the values of its pair's rows, in either direction."""
        edges = self.edges
        edge_table = self.dataset.edges[self.relation]
        pairs = edges.to_edge_set(self.dataset.num_nodes)
        pair_values = allocate_array((pairs.nnz + 1,), row_values.dtype)  # Rows that are not examples go to index -1.
        pair_values[:] = initial
        for chunk in split_into_chunks(len(edge_table), _LOOKUP_BYTES):
            sources = as_tensor(edge_table.sources[chunk])
            targets = as_tensor(edge_table.targets[chunk])
            reduction.at(pair_values, find_edges(pairs, sources, targets).numpy(), row_values[chunk])
            reduction.at(pair_values, find_edges(pairs, targets, sources).numpy(), row_values[chunk])

        def lookup_chunk(chunk: slice) -> np.ndarray:
            return pair_values[find_edges(pairs, edges.sources[chunk], edges.targets[chunk]).numpy()]

        return compute_in_chunks(len(edges), _LOOKUP_BYTES, lookup_chunk)

    @cached_property
    def bounds(self) -> tuple[float, float]:
        """The keys at which validation and test start."""
        if self.stored_bounds is not None:
            return self.stored_bounds
        given_splits = self._given_splits

        def select_eligible_keys(chunk: slice) -> np.ndarray:
            mask = np.ones(chunk.stop - chunk.start, bool) if self.is_labeled is None else self.is_labeled[chunk]
            if given_splits is not None:
                mask = mask & (given_splits[chunk] == Split.TRAIN)
            return self._keys[chunk][mask]

        keys = compute_in_chunks(len(self.edges), _FILTER_BYTES, select_eligible_keys)
        if self.edges.is_temporal:
            val_fraction = test_fraction = _TEMPORAL_HOLDOUT_FRACTION
        else:
            val_fraction = min(_HOLDOUT_FRACTION, _MAX_VAL_EDGES / max(len(keys), 1))
            test_fraction = min(_HOLDOUT_FRACTION, _MAX_TEST_EDGES / max(len(keys), 1))
        if given_splits is not None:
            test_fraction = 0
            if _count_split(given_splits, Split.VAL):
                val_fraction = 0
        return find_gap_bounds(keys, val_fraction, test_fraction, gap=self._estimate_label_delay())

    @cached_property
    def splits(self) -> np.ndarray:
        """The int8 `Split` of each edge. Edges of `Split.NONE` only pass messages."""
        splits = compute_in_chunks(len(self.edges), _LOOKUP_BYTES, self._assign_splits)
        if self._given_splits is not None and self.edges.is_temporal:
            times = self._keys
            if self._label_times is not None:
                times = np.where(splits == Split.TRAIN, np.fmax(times, self._label_times), times)
            check_chronology(times, splits)
        return splits

    def _assign_splits(self, chunk: slice) -> np.ndarray:
        edges = self.edges[chunk]
        keys = self._keys[chunk]
        splits = split_by_bounds(keys, self.bounds)
        if self._label_times is not None:  # A label must be known when the next held-out split starts.
            next_starts = np.array([*self.bounds, np.inf])[splits.clip(min=self.last_training_split)]
            splits = np.where(self._label_times[chunk] > next_starts, Split.NONE, splits)
        if self._given_splits is not None:
            splits = np.where(self._given_splits[chunk] == Split.TRAIN, splits, self._given_splits[chunk])
        splits = np.where(splits <= self.last_training_split, splits.clip(max=Split.TRAIN), splits)
        if self.added_val_fraction:
            is_added = (splits == Split.TRAIN) & (self._hash_edges(edges, salt=1) < self.added_val_fraction)
            splits = np.where(is_added, Split.VAL, splits)
        if self.inductive:
            first_visible_splits = self.node_splits[edges.sources].maximum(self.node_splits[edges.targets]).numpy()
            if not edges.is_temporal and self._given_splits is None:
                splits = np.where(keys < _INDUCTIVE_SCORED_FRACTION, first_visible_splits, Split.TRAIN)
            splits = np.where(splits >= first_visible_splits, splits, Split.NONE)
        if self.is_labeled is not None:
            splits = np.where(self.is_labeled[chunk], splits, Split.NONE)
        return splits.astype(np.int8)

    @cached_property
    def sizes(self) -> list[int]:
        """The number of training, validation and test edges, indexed by `Split`."""
        return [_count_split(self.splits, split) for split in (Split.TRAIN, Split.VAL, Split.TEST)]

    def get_edges(self, split: Split) -> EdgeList:
        return self.get_cached(split, lambda: self.edges.filter_in_chunks(lambda chunk: self.splits[chunk] == split))

    def _build_edge_set_after(self, split: Split, *, symmetric: bool) -> CSR:
        later_edges = self.edges.filter_in_chunks(lambda chunk: self.splits[chunk] > split)
        return later_edges.to_edge_set(self.dataset.num_nodes, symmetric=symmetric)

    def get_edge_set_through(self, split: Split, *, symmetric: bool) -> CSR:
        """Return all pairs except those of the splits after `split`. The edges must be distinct pairs."""

        def build_edge_set() -> CSR:
            if split == Split.TEST:
                return self.edges.to_edge_set(self.dataset.num_nodes, symmetric=symmetric)
            # All pairs are sorted once. Removing the few later ones is cheaper than sorting again.
            all_pairs = Block(self.get_edge_set_through(Split.TEST, symmetric=symmetric))
            return remove_edges((all_pairs,), self._build_edge_set_after(split, symmetric=symmetric))[0].csr

        return self.get_cached((split, symmetric), build_edge_set)

    def get_visible_dataset(self, split: Split) -> Dataset:
        """Return the data on which `split` is trained or scored.

        It has no held-out pair in any relation or direction, and no edge of a node of a later split. Held-out events
        remain, because cutoffs hide them.
        """
        dataset = self._dataset_without_holdout_edges
        is_hidden = (self.node_splits > split).numpy()
        if not is_hidden.any():
            return dataset
        return dataset.filter_edges(lambda sources, targets, _: ~(is_hidden[sources] | is_hidden[targets]))

    @cached_property
    def _dataset_without_holdout_edges(self) -> Dataset:
        if self.edges.is_temporal:
            return self.dataset
        holdout = self._build_edge_set_after(Split.TRAIN, symmetric=True)
        return self.dataset.filter_edges(
            lambda sources, targets, _: ~has_edges(holdout, as_tensor(sources), as_tensor(targets)).numpy()
        )

    @cached_property
    def training_cutoff(self) -> float | None:
        """The first time that training may not see, or None if edges have no time."""
        if not self.edges.is_temporal:
            return None
        last_training_time, first_holdout_time = find_boundary_times(self._keys, self.splits)
        if first_holdout_time == np.inf:
            return self.dataset.reference_time
        return max(first_holdout_time, float(np.nextafter(last_training_time, np.inf)))


def _count_split(splits: np.ndarray, split: Split) -> int:
    chunks = split_into_chunks(len(splits), splits.itemsize)
    return sum(int(np.count_nonzero(splits[chunk] == split.value)) for chunk in chunks)
