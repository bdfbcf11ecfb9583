"""The number of layers that a label needs in order to reach the tables of a database."""

import logging

from graphsage.config import TrainConfig
from graphsage.data.dataset import Dataset
from graphsage.errors import format_count, format_examples, quote_value

logger = logging.getLogger(__name__)

_MIN_DEPTH = 2
_MAX_DEPTH = 3
# With time, every example has its own tree of neighbors, and the cost of training is proportional to its size.
_MAX_TREE_NODES = 1000


def choose_depth(dataset: Dataset, config: TrainConfig, *, max_neighbors: int) -> int:
    """Return the number of layers for a label in a database, and log the tables that stay out of reach.

    Args:
        dataset: The training data.
        config: The user's options. A depth that they set is kept.
        max_neighbors: The number of neighbors that a node has at most in one block of a timed graph.

    Returns:
        The distance to the farthest table, within limits. 1 if `dataset` is not a database with labeled nodes.
    """
    node_type = dataset.roles.node_type
    if dataset.roles.schema is None or node_type is None:
        return 1
    distances = _compute_distances(dataset, node_type)
    depth = min(max(*distances.values(), _MIN_DEPTH), _MAX_DEPTH)
    while dataset.reference_time is not None and depth > _MIN_DEPTH:
        if _estimate_tree_size(dataset, node_type, depth, max_neighbors) <= _MAX_TREE_NODES:
            break
        depth -= 1
    depth = config.layers or len(config.fanout or ()) or depth

    distant_types = [name for name, distance in distances.items() if distance > depth]
    if distant_types:
        logger.warning(
            f"Out of reach of {quote_value(node_type)} with {format_count(depth, 'layer')}: "
            f"{format_examples(distant_types, max_count=20)}. `layers={max(distances.values())}` would reach them."
        )
    unconnected_types = [name for name in dataset.nodes if name not in distances]
    if unconnected_types:
        logger.warning(
            f"Out of reach of {quote_value(node_type)}, because no foreign keys lead there: "
            f"{format_examples(unconnected_types, max_count=20)}."
        )
    return depth


def _compute_distances(dataset: Dataset, start_type: str) -> dict[str, int]:
    """Return the number of relations between `start_type` and each node type that is connected to it."""
    distances = {start_type: 0}
    queue = [start_type]
    for node_type in queue:
        for relation in dataset.edges:
            for neighbor_type in relation.endpoint_types if node_type in relation.endpoint_types else ():
                if neighbor_type not in distances:
                    distances[neighbor_type] = distances[node_type] + 1
                    queue.append(neighbor_type)
    return distances


def _estimate_tree_size(dataset: Dataset, start_type: str, depth: int, max_neighbors: int) -> float:
    """Return the expected number of nodes at hop `depth`, from the mean degrees."""
    counts = {start_type: 1.0}
    for _ in range(depth):
        next_counts = dict.fromkeys(dataset.nodes, 0.0)
        for relation, edges in dataset.edges.items():
            for node_type, neighbor_type in (relation.endpoint_types, relation.endpoint_types[::-1]):
                mean_degree = len(edges) / max(len(dataset.nodes[node_type]), 1)
                next_counts[neighbor_type] += counts.get(node_type, 0.0) * min(mean_degree, max_neighbors)
        counts = next_counts
    return sum(counts.values())
