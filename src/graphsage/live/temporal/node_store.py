"""The nodes of a live graph with times: their features, their own times, and the dates behind their features."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np
import torch

from graphsage.data.dataset import Dataset
from graphsage.data.table import Table
from graphsage.features.aggregates.source import to_rows
from graphsage.features.graph_encoder import TableGraphEncoder
from graphsage.graph import Features
from graphsage.graph.feature_times import FeatureTimes
from graphsage.graph.features import to_dense
from graphsage.live.arrays import GrowableArray
from graphsage.live.feature_store import create_row_store
from graphsage.live.undo_log import UndoLog


class EncodedNodes(NamedTuple):
    """The new values of some nodes, which are grouped by type. `tables` has their raw columns."""

    indices: np.ndarray
    features: Features
    tables: Mapping[str, Table]


class NodeStore:
    """Starts with the nodes of `dataset`, whose times are parsed.

    Attributes:
        times: The time from which each node exists, or -inf.
    """

    def __init__(self, undo_log: UndoLog, dataset: Dataset, graph_encoder: TableGraphEncoder) -> None:
        self._dataset = dataset
        self._graph_encoder = graph_encoder
        tables = {node_type: nodes.table for node_type, nodes in dataset.nodes.items()}
        self._features = create_row_store(undo_log, graph_encoder.encode_nodes(tables))
        times = np.full(dataset.num_nodes, -np.inf) if dataset.node_times is None else dataset.node_times
        self.times = GrowableArray(undo_log, times)
        self._base_feature_times = graph_encoder.read_feature_times(dataset, tables)
        dates = np.empty((0, 0)) if self._base_feature_times is None else self._base_feature_times.times.numpy()
        self._dates = GrowableArray(undo_log, dates)

    def take_features(self, nodes: np.ndarray, cutoffs: np.ndarray | None = None) -> Features:
        """Return the features of `nodes`, with blanks for the dates that are not before their `cutoffs`."""
        x = self._features.take_rows(to_rows(nodes))
        feature_times = None if cutoffs is None else self.take_feature_times(nodes)
        return x if feature_times is None else feature_times.mask_features(x, None, torch.from_numpy(cutoffs))

    def take_feature_times(self, nodes: np.ndarray) -> FeatureTimes | None:
        if self._base_feature_times is None:
            return None
        return FeatureTimes(torch.from_numpy(self._dates.values[nodes]), self._base_feature_times.date_indices)

    def mask_changed_features(self, nodes: EncodedNodes) -> np.ndarray:
        """Return a mask of the `nodes` that are stored with other features."""
        is_changed = nodes.indices < len(self.times)
        stored = to_dense(self.take_features(nodes.indices[is_changed])).numpy()
        is_changed[is_changed] = (stored != to_dense(nodes.features).numpy()[is_changed]).any(1)
        return is_changed

    def put_nodes(self, nodes: EncodedNodes, times: np.ndarray, num_nodes: int) -> None:
        """Grow to `num_nodes` nodes, and store the values of `nodes`."""
        self._features.put_rows(nodes.indices, nodes.features, num_nodes)
        self.times.pad_to_length(num_nodes)
        self.times.put(nodes.indices, times)
        feature_times = self._graph_encoder.read_feature_times(self._dataset, nodes.tables)
        if feature_times is not None:
            self._dates.pad_to_length(num_nodes)
            self._dates.put(nodes.indices, feature_times.times.numpy())
