"""The undirected events of a live graph, over which pair features count paths. See `to_undirected`."""

import numpy as np
import torch
from torch import Tensor

from graphsage.graph.edge_set import UndirectedEdges, encode_edge_keys
from graphsage.live.node_index import NodeIndex
from graphsage.live.temporal.block_store import BlockStore
from graphsage.live.temporal.event_lists import to_csr_rows
from graphsage.live.temporal.event_store import Events, EventStore, Suffixes, concatenate_events
from graphsage.live.undo_log import UndoLog
from graphsage.tasks.link.pair_features import compute_temporal_paths


class PathIndex:
    """The distinct (node, neighbor, time) triples of all `blocks`, in both directions and without self-loops."""

    def __init__(self, undo_log: UndoLog, node_index: NodeIndex, blocks: BlockStore) -> None:
        self._blocks = blocks
        self.store = EventStore(undo_log, node_index, width=0, is_distinct=True)

    def add_events(self, events: Events) -> None:
        """Take account of `events`, which were added to the blocks."""
        self.store.add_events(_symmetrize_events(events))

    def remove_events(self, events: Events) -> None:
        """Take account of `events`, which were removed from the blocks. Other events may have the same triples."""
        removed = _symmetrize_events(events)
        pair_keys = encode_edge_keys(removed.nodes, removed.neighbors)

        def mask_affected(candidates: Events) -> np.ndarray:
            has_pair = np.isin(encode_edge_keys(candidates.nodes, candidates.neighbors), pair_keys)
            return has_pair & np.isin(candidates.times, removed.times)

        suffixes = Suffixes.from_events(removed.nodes, removed.times)
        self.store.remove_events(suffixes, mask_affected)
        remaining = self._blocks.read_suffixes(suffixes)
        self.add_events(remaining.take(mask_affected(remaining)))

    def count_paths(self, sources: np.ndarray, targets: np.ndarray, cutoffs: Tensor, window: float | None) -> Tensor:
        """Return `compute_temporal_paths` of the pairs."""
        block = self.store.get_lists().block
        source_rows, target_rows = (torch.from_numpy(to_csr_rows(nodes)) for nodes in (sources, targets))
        edges = UndirectedEdges(block.csr, block.times)
        return compute_temporal_paths(edges, source_rows, target_rows, cutoffs, window=window)


def _symmetrize_events(events: Events) -> Events:
    events = events._replace(features=events.features[:, :0]).take(events.nodes != events.neighbors)
    return concatenate_events([events, events.swap_endpoints()])
