"""The blocks of a live graph with times: the conversion of edge rows to events, and lookups of edges by node."""

from collections.abc import Iterator
from functools import partial
from typing import NamedTuple

import numpy as np
import torch

from graphsage.data.dataset import Dataset, Direction, EdgeTable, Relation
from graphsage.features.aggregates.plan import AggregatePlan, BlockPlan
from graphsage.features.aggregates.values import encode_events
from graphsage.features.coalesce import get_event_times
from graphsage.features.edge_encoder import EdgeValues
from graphsage.features.graph_encoder import TableGraphEncoder
from graphsage.features.known_times import find_label_events, remove_label_features
from graphsage.live.node_index import NodeIndex
from graphsage.live.temporal.event_store import Events, EventStore, Suffixes, concatenate_events
from graphsage.live.temporal.node_store import NodeStore
from graphsage.live.undo_log import UndoLog


class NumberedEdges(NamedTuple):
    """Some rows of one relation, with their times, their ascending numbers in the `ChangeLog` and their encoding."""

    relation: Relation
    edges: EdgeTable
    numbers: np.ndarray
    values: EdgeValues


class BlockStore:
    """An `EventStore` for each block that `graph_encoder` builds. They start empty.

    Args:
        undo_log: Receives every change.
        dataset: Gives the roles, the time formats, and which relations are static.
        graph_encoder: The model's preprocessing.
        plan: Gives the terms of the prefix sums, if any are needed.
        node_index: The nodes.
        nodes: Their values.

    Attributes:
        stores: The blocks, in the order of `TensorGraph.relations`.
    """

    def __init__(
        self,
        undo_log: UndoLog,
        dataset: Dataset,
        graph_encoder: TableGraphEncoder,
        plan: AggregatePlan | None,
        node_index: NodeIndex,
        nodes: NodeStore,
    ) -> None:
        self._dataset = dataset
        self._graph_encoder = graph_encoder
        self._nodes = nodes
        self._block_plans = {} if plan is None else plan.blocks
        static_indices = graph_encoder.find_static_blocks(dataset)
        self.stores = []
        for index in range(len(graph_encoder.encoders_by_block)):
            block_plan = self._block_plans.get(index)
            encode_terms = partial(self._encode_terms, block_plan) if block_plan and block_plan.values else None
            store = EventStore(
                undo_log,
                node_index,
                width=graph_encoder.edge_width,
                encode_terms=encode_terms,
                is_static=index in static_indices,
            )
            self.stores.append(store)
        self._edge_stores = self.stores[: graph_encoder.edge_block_count]

        edge_indices = iter(graph_encoder.block_indices or range(graph_encoder.edge_block_count))
        label_indices = iter(range(graph_encoder.edge_block_count, len(self.stores)))
        self._edge_blocks: dict[Relation, dict[Direction, int]] = {}
        self._label_blocks: dict[Relation, dict[Direction, int]] = {}
        for encoder in graph_encoder.edge_encoders:
            self._edge_blocks[encoder.relation] = dict(zip(encoder.directions, edge_indices, strict=False))
            if encoder.delays_labels:
                self._label_blocks[encoder.relation] = dict(zip(encoder.directions, label_indices, strict=False))

    @property
    def sums_neighbor_values(self) -> bool:
        """Whether a change of a node's features changes the prefix sums of its neighbors."""
        return any(block_plan.neighbor_values for block_plan in self._block_plans.values())

    def add_edges(self, batch: NumberedEdges) -> list[Events]:
        """Add the events of `batch` to their blocks, and return them."""
        added = []
        for block_index, events in self._iter_block_events(batch):
            self.stores[block_index].add_events(events)
            added.append(events)
        return added

    def remove_edges(self, numbers: np.ndarray, suffixes: Suffixes) -> Events:
        """Remove and return the events of the edges with `numbers`, all of which must lie in `suffixes`."""
        return concatenate_events(
            [store.remove_events(suffixes, lambda events: np.isin(events.numbers, numbers)) for store in self.stores]
        )

    def refresh_neighbor_sums(self, nodes: np.ndarray, suffixes: Suffixes) -> None:
        """Recompute the prefix sums that include the features of `nodes`, whose events must lie in `suffixes`."""
        for index, block_plan in self._block_plans.items():
            if block_plan.neighbor_values:
                store = self.stores[index]
                events = store.read_suffixes(suffixes)
                is_changed = np.isin(events.neighbors, nodes)
                store.refresh_suffixes(Suffixes.from_events(events.nodes[is_changed], events.times[is_changed]))

    def read_suffixes(self, suffixes: Suffixes) -> Events:
        """Return the events of all blocks in `suffixes`."""
        return concatenate_events([store.read_suffixes(suffixes) for store in self.stores])

    def find_pair_numbers(self, first: int, second: int) -> np.ndarray:
        """Return the ascending numbers of the edges between two nodes, in any relation and direction."""
        if self._count_events(second) < self._count_events(first):
            first, second = second, first
        return np.unique(np.concatenate([store.find_pair_numbers(first, second) for store in self._edge_stores]))

    def _count_events(self, node: int) -> int:
        return sum(store.count_events(node) for store in self._edge_stores)

    def _iter_block_events(self, batch: NumberedEdges) -> Iterator[tuple[int, Events]]:
        """Yield the events of each block of the batch's relation, as `TableGraphEncoder.encode` builds them."""
        relation, edges, numbers, values = batch
        encoder = self._graph_encoder.get_edge_encoder(relation)
        if encoder.delays_labels:
            assert values.features is not None
            rows, label_edges = find_label_events(self._dataset, encoder, edges)
            for direction, index in self._label_blocks[relation].items():
                yield index, self._build_events(label_edges, direction, numbers[rows], values.features[rows])
            values = remove_label_features(encoder, values)
        features = np.empty((len(edges), 0), np.float32) if values.features is None else values.features
        for direction, index in self._edge_blocks[relation].items():
            yield index, self._build_events(edges, direction, numbers, features)

    def _build_events(
        self, edges: EdgeTable, direction: Direction, numbers: np.ndarray, features: np.ndarray
    ) -> Events:
        times = get_event_times(edges, direction, self._nodes.times.values)
        events = Events(*edges.get_endpoints(direction), times, numbers, features)
        if direction != Direction.BOTH:
            return events
        return concatenate_events([events, events.take(events.nodes != events.neighbors).swap_endpoints()])

    def _encode_terms(self, block_plan: BlockPlan, features: np.ndarray, neighbors: np.ndarray) -> np.ndarray:
        x = self._nodes.take_features(neighbors) if block_plan.neighbor_values else torch.empty(len(neighbors), 0)
        return encode_events(block_plan, torch.from_numpy(features), x)
