"""One numbering of the edge rows of all relations of a dataset, and the lookup of a pair's rows."""

from collections.abc import Iterator

import numpy as np

from graphsage.data.dataset import Dataset, Relation
from graphsage.graph.edge_set import encode_edge_keys


class BaseEdges:
    """The edges of the immutable `dataset`, numbered relation after relation. Added edges continue the numbering.

    Attributes:
        first_numbers: The number of the first row of each relation.
        count: The number of rows in all relations.
    """

    def __init__(self, dataset: Dataset) -> None:
        self._dataset = dataset
        self._sorted_rows: dict[Relation, tuple[np.ndarray, np.ndarray]] = {}
        self.first_numbers: dict[Relation, int] = {}
        self.count = 0
        for relation, edges in dataset.edges.items():
            self.first_numbers[relation] = self.count
            self.count += len(edges)

    def find_pair_numbers(self, relation: Relation, source: int, target: int) -> list[int]:
        """Return the ascending numbers of the rows from `source` to `target`. The first call sorts the relation."""
        if relation not in self._sorted_rows:
            edges = self._dataset.edges[relation]
            keys = encode_edge_keys(edges.sources, edges.targets)
            order = keys.argsort(stable=True)
            self._sorted_rows[relation] = keys[order], order
        sorted_keys, order = self._sorted_rows[relation]
        (key,) = encode_edge_keys(np.array([source]), np.array([target]))
        start, stop = sorted_keys.searchsorted([key, key + 1])
        return list((self.first_numbers[relation] + order[start:stop]).tolist())

    def iter_rows(self, numbers: np.ndarray) -> Iterator[tuple[Relation, np.ndarray]]:
        """Yield each relation with its rows among the ascending `numbers`."""
        for relation, first_number in self.first_numbers.items():
            start, stop = numbers.searchsorted([first_number, first_number + len(self._dataset.edges[relation])])
            yield relation, numbers[start:stop] - first_number
