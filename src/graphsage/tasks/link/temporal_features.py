"""Features of a pair's earlier events, exact as of each example's own cutoff."""

import numpy as np
import torch
from torch import Tensor

from graphsage.features.aggregates.history import EventHistory
from graphsage.features.aggregates.plan import AggregatePlan, BlockPlan, Value
from graphsage.features.aggregates.source import AggregateSource

_RECENT_FRACTIONS = (1e-3, 3e-2)  # Periods in which events are also counted, as fractions of the training period.
_MAX_AVERAGED_FEATURES = 8  # Only the first edge features are averaged. A past label comes first among them.
_AGE_BOUNDS = (1e-7, 10)  # In units of the training period.
# These map the negative logarithm of a bounded age to about (0, 2.4), so that 0 can mean "no event".
_RECENCY_OFFSET = 3
_RECENCY_SCALE = 8
_MEAN_PRIOR_COUNT = 0.5  # Keeps the mean over no events at 0.
_SUM_RESOLUTION = 2.0**-20  # Of the standardized edge features, in fixed point.


def count_temporal_features(edge_channels: int | None) -> int:
    """Return the width of `summarize_pair_events`."""
    num_counts = 1 + len(_RECENT_FRACTIONS)
    num_means = min(edge_channels or 0, _MAX_AVERAGED_FEATURES)
    summary_width = num_counts + 1 + num_means  # The 1 is the recency.
    return 3 * summary_width  # For the pair, the source and the target.


def plan_event_means(block_count: int, edge_channels: int | None) -> AggregatePlan:
    """Return the plan of the `AggregateSource` that `summarize_pair_events` reads. It has only block plans."""
    values = [
        Value(name="", column="", feature_index=index, resolution=_SUM_RESOLUTION)
        for index in range(min(edge_channels or 0, _MAX_AVERAGED_FEATURES))
    ]
    blocks = dict.fromkeys(range(block_count), BlockPlan(name="", edge_values=values, neighbor_values=[]))
    return AggregatePlan(edge_values=[], endpoints=[], pair_hops=[], blocks=blocks, is_temporal=True)


def summarize_pair_events(
    events: AggregateSource,
    block_index: int,
    sources: Tensor,
    targets: Tensor,
    cutoffs: Tensor,
    *,
    window: float | None,
    time_span: float,
) -> Tensor:
    """Return summaries of one block's events of each pair, of its source and of its target, side by side."""
    node_history = events.get_history(block_index)
    keyed_histories = [
        events.get_pair_history(block_index, sources.numpy(), targets.numpy()),
        (node_history, sources.numpy()),
        (node_history, targets.numpy()),
    ]
    max_age = np.inf if window is None or node_history.is_static else window
    durations = np.minimum([0, max_age, *(fraction * time_span for fraction in _RECENT_FRACTIONS)], max_age)
    bound_times = cutoffs.numpy()[:, None] - durations
    return torch.cat([_summarize_events(*item, bound_times, time_span) for item in keyed_histories], dim=1)


def _summarize_events(history: EventHistory, keys: np.ndarray, bound_times: np.ndarray, time_span: float) -> Tensor:
    """Return the log counts of all and of recent events, the recency of the last, and the events' mean values.

    The columns of `bound_times` are the cutoff, the start of the window, and the start of each recent period.
    """
    bounds = history.count_before(keys, bound_times)
    counts = torch.from_numpy(bounds[:, :1] - bounds[:, 1:]).float()
    ages = torch.from_numpy((bound_times[:, :1] - history.get_times(keys, bounds[:, :1] - 1)) / time_span)
    recency = (_RECENCY_OFFSET - ages.float().clamp(*_AGE_BOUNDS).log()).where(counts[:, :1] > 0, 0) / _RECENCY_SCALE
    prefix_sums = history.get_prefix_sums(keys, bounds[:, :2])
    sums = torch.from_numpy(prefix_sums[:, 0] - prefix_sums[:, 1]).float() * _SUM_RESOLUTION
    return torch.cat([counts.log1p(), recency, sums / (counts[:, :1] + _MEAN_PRIOR_COUNT)], dim=1)


def find_last_times(
    events: AggregateSource, block_index: int, sources: Tensor, targets: Tensor, cutoffs: Tensor
) -> Tensor:
    """Return [2, pairs]: the time of each pair's last event, and of its target's. Minus infinity means none."""
    keyed_histories = [
        events.get_pair_history(block_index, sources.numpy(), targets.numpy()),
        (events.get_history(block_index), targets.numpy()),
    ]
    last_times = []
    for history, keys in keyed_histories:
        counts = history.count_before(keys, np.ascontiguousarray(cutoffs.numpy()[:, None]))
        last_times.append(np.where(counts > 0, history.get_times(keys, counts - 1), -np.inf))
    return torch.from_numpy(np.hstack(last_times).T)
