"""What one query reads of a live graph with times, in the forms that the code for whole graphs takes."""

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from graphsage.features.aggregates.history import EventHistory
from graphsage.features.aggregates.source import AggregateSource, SourcedSubgraph, to_rows
from graphsage.graph import Block, Features
from graphsage.graph.edge_set import encode_edge_keys
from graphsage.graph.external_sort import ROW_SHIFT
from graphsage.kernels import CSR
from graphsage.live.temporal.event_lists import EventLists
from graphsage.live.temporal.event_store import Events, EventStore, Suffixes, concatenate_events
from graphsage.live.temporal.graph import TemporalGraph
from graphsage.sampling.temporal import TemporalWindow
from graphsage.tasks.link.pair_features import compute_temporal_pair_features
from graphsage.training.hyperparameters import TemporalParams


class GraphView(AggregateSource):
    """Reads the current `graph` for a model with `params`. It is valid until the next change."""

    def __init__(self, graph: TemporalGraph, params: TemporalParams) -> None:
        self._graph = graph
        self._params = params
        self._lists = [store.get_lists() for store in graph.blocks.stores]

    def get_node_features(self, nodes: np.ndarray, cutoffs: np.ndarray | None = None) -> Features:
        return self._graph.nodes.take_features(nodes, cutoffs)

    def get_degrees(self, block_index: int, nodes: np.ndarray) -> np.ndarray:
        raise TypeError("In a graph with times, a degree depends on the cutoff.")

    def get_block(self, block_index: int, nodes: np.ndarray) -> Block:
        raise TypeError("In a graph with times, a node's edges depend on the cutoff.")

    def get_history(self, block_index: int) -> EventHistory:
        return self._lists[block_index]

    def get_pair_history(
        self, block_index: int, nodes: np.ndarray, neighbors: np.ndarray
    ) -> tuple[EventHistory, np.ndarray]:
        return self._lists[block_index].select_pairs(nodes, neighbors), np.arange(len(nodes))

    def compute_pair_features(
        self, subgraph: SourcedSubgraph, sources: Tensor, targets: Tensor, cutoffs: Tensor | None
    ) -> Tensor:
        """With `subgraph` bound, this is a `PairFeatureFunction` of its nodes."""
        assert self._graph.paths is not None and cutoffs is not None
        source_nodes = subgraph.source_nodes[sources.numpy()]
        target_nodes = subgraph.source_nodes[targets.numpy()]
        return compute_temporal_pair_features(
            self._graph.paths.count_paths(source_nodes, target_nodes, cutoffs, self._params.window),
            self,
            to_rows(source_nodes),
            to_rows(target_nodes),
            cutoffs,
            block_count=len(self._lists),
            params=self._params,
        )

    def extract_subgraph(self, nodes: np.ndarray, cutoffs: np.ndarray, num_hops: int) -> tuple[SourcedSubgraph, Tensor]:
        """Return the edges that `num_hops` layers read for `nodes` at their `cutoffs`, and each node's index there.

        The subgraph has a copy of a node for each cutoff at which it is read. Its rows have the `recent` newest edges,
        and the number of edges in the window as their full degree.
        """
        cutoff_indices, distinct_cutoffs = pd.factorize(cutoffs)
        roots, keys = pd.factorize(encode_edge_keys(cutoff_indices, nodes))
        hops: list[list[Events]] = [[] for _ in self._lists]
        window_counts: list[list[np.ndarray]] = [[] for _ in self._lists]
        expanded_count = 0
        for _ in range(num_hops):
            frontier = keys[expanded_count:]
            key_arrays = [keys]
            for index, store in enumerate(self._graph.blocks.stores):
                events, counts = self._read_visible_events(
                    store, self._lists[index], frontier.astype(np.int32), distinct_cutoffs[frontier >> ROW_SHIFT]
                )
                hops[index].append(events._replace(nodes=events.nodes + expanded_count))
                window_counts[index].append(counts)
                key_arrays.append(encode_edge_keys(frontier[events.nodes] >> ROW_SHIFT, events.neighbors))
            expanded_count = len(keys)
            local_nodes, keys = pd.factorize(np.concatenate(key_arrays))
            stop = expanded_count
            for block_hops in hops:
                start, stop = stop, stop + len(block_hops[-1].nodes)
                block_hops[-1] = block_hops[-1]._replace(neighbors=local_nodes[start:stop])

        source_nodes = keys.astype(np.int32)
        blocks = tuple(
            _build_block(concatenate_events(block_hops), np.concatenate(counts), len(keys), is_static=lists.is_static)
            for block_hops, counts, lists in zip(hops, window_counts, self._lists, strict=True)
        )
        matches = self._graph.matches
        subgraph = SourcedSubgraph(
            self._graph.nodes.take_features(source_nodes),
            blocks,
            cutoffs=torch.from_numpy(distinct_cutoffs[keys >> ROW_SHIFT]),
            embedding_indices=None
            if matches is None
            else torch.from_numpy(matches.get_embedding_indices(source_nodes)),
            feature_times=self._graph.nodes.take_feature_times(source_nodes),
        )
        subgraph.source = self
        subgraph.source_nodes = source_nodes
        return subgraph, torch.from_numpy(roots)

    def find_nearby_edges(
        self, nodes: np.ndarray, cutoffs: np.ndarray, num_hops: int, *, max_expanded_events: int, min_fanout: int
    ) -> tuple[np.ndarray, bool]:
        """Return the ascending numbers of all edges of the nodes fewer than `num_hops` away, and whether that is all.

        After a hop of more than `max_expanded_events`, only the `min_fanout` or `recent` newest events of each node
        before each of `cutoffs` are followed.
        """
        fanout = max(min_fanout, self._params.recent or 0)
        visited = frontier = np.unique(nodes)
        numbers = []
        is_complete = True
        for hop in range(num_hops):
            events = self._graph.blocks.read_suffixes(Suffixes.from_nodes(frontier))
            numbers.append(events.numbers)
            neighbors = events.neighbors
            if len(neighbors) > max_expanded_events and self._params.recent and hop + 1 < num_hops:
                is_complete = False
                neighbors = np.concatenate(
                    [
                        _list_newest_neighbors(item, frontier, cutoff, fanout)
                        for item in self._lists
                        for cutoff in cutoffs
                    ]
                )
            frontier = np.setdiff1d(neighbors, visited)
            visited = np.concatenate([visited, frontier])
        return np.unique(np.concatenate(numbers)), is_complete

    def _read_visible_events(
        self, store: EventStore, lists: EventLists, nodes: np.ndarray, cutoffs: np.ndarray
    ) -> tuple[Events, np.ndarray]:
        """Return what `TemporalWindow.sample` selects, with indices into `nodes`, and the counts in the window."""
        window = TemporalWindow(self._params.window, self._params.recent).adapt_to_block(lists.block)
        starts, stops = lists.find_window_slots(window, nodes, cutoffs)
        recent_starts = starts if window.recent is None else np.maximum(starts, stops - window.recent)
        return store.read_ranges(np.arange(len(nodes)), recent_starts, stops), stops - starts


def _list_newest_neighbors(lists: EventLists, nodes: np.ndarray, cutoff: float, count: int) -> np.ndarray:
    positions = lists.count_before(nodes, np.full((len(nodes), 1), cutoff)) - 1 - np.arange(count)
    neighbors: np.ndarray = lists.get_neighbors(nodes, positions)[positions >= 0]
    return neighbors


def _build_block(events: Events, window_counts: np.ndarray, num_nodes: int, *, is_static: bool) -> Block:
    """Return the block of `events`, which are sorted by node. The nodes after `window_counts` have no edges."""
    indptr = events.nodes.searchsorted(np.arange(num_nodes + 1))
    full_degrees = np.zeros(num_nodes, np.int64)
    full_degrees[: len(window_counts)] = window_counts
    return Block(
        CSR(torch.from_numpy(indptr), to_rows(events.neighbors), num_nodes),
        edge_features=torch.from_numpy(events.features) if events.features.shape[1] else None,
        times=torch.from_numpy(events.times),
        full_degrees=torch.from_numpy(full_degrees),
        is_static=is_static,
    )
