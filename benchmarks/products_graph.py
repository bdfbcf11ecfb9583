"""A synthetic graph with the shape of ogbn-products. It needs only NumPy and SciPy."""

from collections.abc import Iterator

import numpy as np
import scipy.sparse

NUM_FEATURES = 100
NUM_CLASSES = 47

_FULL_NODE_COUNT = 2_449_029
_FULL_EDGE_COUNT = 61_859_140
_TRAIN_FRACTION = 0.0803
_COMMUNITY_SIZE = 2000
_INTRA_COMMUNITY_FRACTION = 0.75
_EDGES_PER_CHUNK = 1 << 22


class ProductsGraph:
    """Nodes have log-normal degrees and form communities of one class each. Their ids carry no locality."""

    def __init__(self, scale: float, seed: int = 0) -> None:
        rng = self._rng = np.random.default_rng(seed)
        self._edge_count = int(_FULL_EDGE_COUNT * scale)
        self.num_nodes = int(_FULL_NODE_COUNT * scale)
        self._degree_weights = rng.lognormal(0, 1.15, self.num_nodes)
        self._ids = rng.permutation(self.num_nodes).astype(np.int32)
        self._class_centers = 0.15 * rng.standard_normal((NUM_CLASSES, NUM_FEATURES), dtype=np.float32)
        best_connected = np.argsort(-self._degree_weights)[: int(self.num_nodes * _TRAIN_FRACTION)]
        self.train_nodes = rng.permutation(self._ids[best_connected]).astype(np.int64)
        self.y = np.empty(self.num_nodes, np.int64)
        self.y[self._ids] = np.arange(self.num_nodes) // _COMMUNITY_SIZE % NUM_CLASSES

    def iter_edge_chunks(self) -> Iterator[np.ndarray]:
        """Yield arrays of shape [2, edges], without self-loops."""
        cumulative = np.cumsum(self._degree_weights)
        for start in range(0, self._edge_count, _EDGES_PER_CHUNK):
            count = min(_EDGES_PER_CHUNK, self._edge_count - start)
            sources = np.searchsorted(cumulative, np.sort(self._rng.random(count)) * cumulative[-1])
            community_starts = sources // _COMMUNITY_SIZE * _COMMUNITY_SIZE
            community_stops = np.minimum(community_starts + _COMMUNITY_SIZE, self.num_nodes)
            is_intra_community = self._rng.random(count) < _INTRA_COMMUNITY_FRACTION
            low = np.where(is_intra_community & (community_starts > 0), cumulative[community_starts - 1], 0)
            high = np.where(is_intra_community, cumulative[community_stops - 1], cumulative[-1])
            points = low + self._rng.random(count) * (high - low)
            order = points.argsort()  # Sorted queries hit the cache.
            targets = np.empty(count, np.int64)
            targets[order] = np.minimum(np.searchsorted(cumulative, points[order]), self.num_nodes - 1)
            yield self._ids[np.stack([sources, targets])[:, sources != targets]]

    def generate_features(self, nodes: np.ndarray) -> np.ndarray:
        noise = self._rng.standard_normal((len(nodes), NUM_FEATURES), dtype=np.float32)
        return noise + self._class_centers[self.y[nodes]]

    def build_arrays(self) -> dict[str, np.ndarray]:
        """Return the graph in memory, as a CSR matrix with each edge in both directions."""
        edges = np.hstack(list(self.iter_edge_chunks()))
        matrix = scipy.sparse.csr_array((np.ones(edges.shape[1], bool), tuple(edges)), (self.num_nodes,) * 2)
        matrix = matrix + matrix.T
        return {
            "indptr": matrix.indptr.astype(np.int64),
            "indices": matrix.indices.astype(np.int32),
            "x": self.generate_features(np.arange(self.num_nodes)),
            "y": self.y,
            "train": self.train_nodes,
        }
