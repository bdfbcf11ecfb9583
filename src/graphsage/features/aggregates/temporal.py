"""Aggregates as of a cutoff: counts in windows, ages, and means over the newest events.

The first hop costs a few binary searches, whatever a node's degree. Later hops follow a bounded number of events.
"""

import numpy as np

from graphsage.features.aggregates.event_kernels import average_groups, summarize_lists
from graphsage.features.aggregates.history import EventHistory
from graphsage.features.aggregates.plan import AggregatePlan, Hop
from graphsage.features.aggregates.source import AggregateSource


def summarize_events(
    plan: AggregatePlan,
    source: AggregateSource,
    hop: Hop,
    history: EventHistory,
    keys: np.ndarray,
    cutoffs: np.ndarray,
) -> np.ndarray:
    """Return the float32 columns of `plan.list_hop_features(hop)`.

    Args:
        plan: The plan that `hop` belongs to.
        source: The graph, from which the hop's children read their histories.
        hop: The summary to compute.
        history: The events of the hop's block, by node or by pair.
        keys: The nodes or pairs to summarize.
        cutoffs: For each of `keys`, the time before which events are visible.
    """
    max_age = np.inf if plan.max_age is None or history.is_static else plan.max_age
    block_plan = plan.blocks[hop.block_index]
    events = history.get_arrays(keys, with_sums=bool(block_plan.values))
    columns, starts, stops = summarize_lists(events, cutoffs, hop, block_plan, max_age)
    if not hop.children:
        return columns

    positions = stops[:, None] - 1 - np.arange(hop.fanout)
    is_visible = positions >= starts[:, None]
    neighbors = history.get_neighbors(keys, positions)[is_visible]
    neighbor_counts = np.minimum(stops - starts, hop.fanout)
    neighbor_cutoffs = cutoffs.repeat(neighbor_counts)
    summaries = [
        summarize_events(plan, source, child, source.get_history(child.block_index), neighbors, neighbor_cutoffs)
        for child in hop.children
    ]
    return np.concatenate([columns, average_groups(np.concatenate(summaries, axis=1), neighbor_counts)], axis=1)
