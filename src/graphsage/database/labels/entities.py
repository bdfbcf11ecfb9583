"""The time from which each entity is an example."""

import numpy as np

from graphsage.data.dataset import Dataset
from graphsage.database.labels.events import list_key_relations

_MIN_ACTIVE_FRACTION = 0.5


def compute_start_times(dataset: Dataset, entity_type: str) -> np.ndarray:
    """Return the time of each entity's row or, if it has none, of the first timed row that belongs to it.

    A table of customers has no time, but lists each one only because of an order. A customer with no order before a
    cutoff would reveal that one follows. This does not hold if most entities have no timed row, or if none has two,
    as for cancellations. Then the entities without a time always exist.
    """
    nodes = dataset.get_node_indices(entity_type)
    own_times = np.full(len(nodes), -np.inf) if dataset.node_times is None else dataset.node_times[nodes]
    has_own_time = np.isfinite(own_times)
    if has_own_time.all():
        return own_times
    first_times = _compute_first_event_times(dataset, sign=1)[nodes]
    last_times = -_compute_first_event_times(dataset, sign=-1)[nodes]
    is_active = np.isfinite(first_times[~has_own_time])
    if is_active.mean() < _MIN_ACTIVE_FRACTION or not (first_times < last_times).any():
        return own_times
    return np.where(has_own_time, own_times, first_times)


def _compute_first_event_times(dataset: Dataset, *, sign: int) -> np.ndarray:
    """Return for each node the minimum of `sign * time` over the timed rows that lead to it through foreign keys."""
    minima = np.full(dataset.num_nodes, np.inf)
    if dataset.node_times is not None:
        np.multiply(dataset.node_times, sign, out=minima, where=np.isfinite(dataset.node_times))
    for edges in dataset.edges.values():
        if edges.times is not None and not edges.is_static:
            np.minimum.at(minima, edges.sources, sign * edges.times)
            np.minimum.at(minima, edges.targets, sign * edges.times)
    # A manager does not inherit the events of those who report to them.
    key_edges = [dataset.edges[relation] for relation in list_key_relations(dataset) if relation.is_bipartite]
    for _ in dataset.nodes:
        previous = minima.copy()
        for edges in key_edges:
            np.minimum.at(minima, edges.targets, minima[edges.sources])
        if np.array_equal(previous, minima):
            break
    return minima
