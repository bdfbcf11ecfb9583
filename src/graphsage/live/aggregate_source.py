"""The aggregates of a live graph without time."""

import numpy as np

from graphsage.features.aggregates.history import EventHistory
from graphsage.features.aggregates.source import AggregateSource, to_rows
from graphsage.graph import Block, Features, RelationBlocks
from graphsage.live.activation_cache import ActivationCache, to_global_indices
from graphsage.live.edge_store import EdgeStore

_MAX_CACHED_NEIGHBORHOODS = 4


class StaticLiveSource(AggregateSource):
    """Reads the current edges and features. It caches blocks, so it is valid only until the next update."""

    def __init__(self, edges: EdgeStore, activations: ActivationCache) -> None:
        self._edges = edges
        self._activations = activations
        self._blocks: dict[bytes, RelationBlocks] = {}

    def get_node_features(self, nodes: np.ndarray, cutoffs: np.ndarray | None = None) -> Features:
        return self._activations.features.take_rows(to_rows(nodes))

    def get_degrees(self, block_index: int, nodes: np.ndarray) -> np.ndarray:
        return self._activations.get_cached_degrees(nodes)[:, block_index]

    def get_block(self, block_index: int, nodes: np.ndarray) -> Block:
        rows = nodes.astype(np.int32)
        key = rows.tobytes()
        if key not in self._blocks:
            if len(self._blocks) == _MAX_CACHED_NEIGHBORHOODS:
                del self._blocks[next(iter(self._blocks))]
            blocks, sources = self._edges.build_neighborhood(rows)
            self._blocks[key] = to_global_indices(blocks, sources, self._activations.num_nodes)
        return self._blocks[key][block_index]

    def get_history(self, block_index: int) -> EventHistory:
        raise TypeError("A graph without time has no history.")

    def get_pair_history(
        self, block_index: int, nodes: np.ndarray, neighbors: np.ndarray
    ) -> tuple[EventHistory, np.ndarray]:
        raise TypeError("A graph without time has no history.")
