"""Which edges a model learned from, so that no split column can report them as held out."""

import logging
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import pandas as pd
import pyarrow as pa
import torch
from torch import Tensor

from graphsage.data.dataset import Dataset
from graphsage.data.split import SPLIT_NAMES, Split, read_split
from graphsage.errors import format_count, quote_value
from graphsage.runtime.memory import split_into_chunks
from graphsage.tasks.link.edges import find_target_relation
from graphsage.tasks.link.split import EdgeSplit
from graphsage.tasks.node_vocabulary import hash_nodes

logger = logging.getLogger(__name__)

MAX_STORED_EDGES = 1 << 20
_MIN_HASH = np.iinfo(np.int32).min
_HASH_COUNT = 1 << 32
_HASHING_BYTES_PER_EDGE = 64
_TIME_DECIMALS = 3  # A time keeps its hash if a file format rounds it to milliseconds.


@dataclass(frozen=True)
class EdgeManifest:
    """Sorted int32 hashes of the edges' ids and times. Both directions of a pair have the same hash.

    Attributes:
        training_hashes: Those of the training edges.
        validation_hashes: Those of the validation edges.
        max_hash: One value. Higher hashes are not stored, so that about `MAX_STORED_EDGES` at most remain.
    """

    training_hashes: Tensor
    validation_hashes: Tensor
    max_hash: Tensor

    @classmethod
    def from_split(cls, edge_split: EdgeSplit, base: "EdgeManifest | None") -> Self:
        """Return the manifest of a run on `edge_split`. `base` belongs to the model of a warm start."""
        max_hash = _MIN_HASH - 1 + min(_HASH_COUNT, _HASH_COUNT * MAX_STORED_EDGES // max(len(edge_split.edges), 1))
        if base is not None:
            max_hash = min(max_hash, int(base.max_hash))
        node_hashes = hash_nodes(edge_split.dataset)

        def collect_hashes(split: Split) -> np.ndarray:
            samples = []
            for chunk in split_into_chunks(len(edge_split.edges), _HASHING_BYTES_PER_EDGE):
                edges = edge_split.edges[chunk]
                times = None if edges.times is None else edges.times.numpy()
                hashes = _hash_edges(node_hashes, edges.sources.numpy(), edges.targets.numpy(), times)
                samples.append(hashes[(edge_split.splits[chunk] == split) & (hashes <= max_hash)])
            return np.unique(np.concatenate(samples))

        # A pair that has labeled rows in several splits counts for the last of them.
        training, validation, test = map(collect_hashes, (Split.TRAIN, Split.VAL, Split.TEST))
        validation = np.setdiff1d(validation, test, assume_unique=True)
        training = np.setdiff1d(training, np.concatenate([validation, test]), assume_unique=True)
        if base is not None:
            training = np.union1d(training, base.training_hashes.numpy())
            validation = np.union1d(validation, base.validation_hashes.numpy())
        return cls(torch.from_numpy(training), torch.from_numpy(validation), torch.tensor([max_hash]))

    def update_split_column(self, dataset: Dataset, *, is_training_column: bool) -> Dataset:
        """Return `dataset` with the held-out rows of its split column moved to the split that they had in training.

        Rows with a hash above `max_hash` cannot be checked. They are held out only if `is_training_column`.
        """
        relation = find_target_relation(dataset)
        edges = dataset.edges[relation]
        header = edges.table.find_column(dataset.roles.split)
        if header is None:
            return dataset
        splits = read_split(edges.table.get_column(header)).astype(np.int8)
        rows = np.flatnonzero(splits > Split.TRAIN)
        times = None if edges.times is None else edges.times[rows]
        hashes = _hash_edges(hash_nodes(dataset), edges.sources[rows], edges.targets[rows], times)
        is_training = np.isin(hashes, self.training_hashes.numpy())
        if not is_training_column:
            is_training |= hashes > int(self.max_hash)
        corrected = np.where(np.isin(hashes, self.validation_hashes.numpy()), Split.VAL, splits[rows])
        corrected[is_training] = Split.TRAIN
        changed_count = int((corrected != splits[rows]).sum())
        if not changed_count:
            return dataset
        logger.warning(
            f"{format_count(changed_count, 'edge')} that {quote_value(header)} holds out may have been used in "
            "training, and are not scored as that split."
        )
        splits[rows] = corrected
        names = pa.array(SPLIT_NAMES).take(pa.array(splits, mask=splits == Split.NONE))
        table = replace(edges.table, columns=edges.table.columns | {header: names})
        return replace(dataset, edges={**dataset.edges, relation: replace(edges, table=table)})


def _hash_edges(
    node_hashes: np.ndarray, sources: np.ndarray, targets: np.ndarray, times: np.ndarray | None
) -> np.ndarray:
    sums = node_hashes[sources] + node_hashes[targets]
    if times is not None:
        sums += pd.util.hash_array(times.round(_TIME_DECIMALS))
    hashes: np.ndarray = pd.util.hash_array(sums).astype(np.int32)
    return hashes
