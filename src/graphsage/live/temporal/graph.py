"""The encoded form of a live graph with times, kept in step with updates."""

from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import replace

import numpy as np

from graphsage.data.dataset import Dataset, EdgeTable, Relation
from graphsage.data.table import Table
from graphsage.features.aggregates.plan import AggregatePlan
from graphsage.features.edge_encoder import EdgeValues, get_date_limits
from graphsage.features.graph_encoder import TableGraphEncoder
from graphsage.live.arrays import GrowableArray
from graphsage.live.change_log import ChangeLog
from graphsage.live.changes import EdgeKey, EdgeOccurrence, EdgeRow, Node
from graphsage.live.node_index import NodeIndex
from graphsage.live.temporal.block_store import BlockStore, NumberedEdges
from graphsage.live.temporal.edge_times import EdgeTimes
from graphsage.live.temporal.event_store import EventStore, Suffixes, concatenate_events
from graphsage.live.temporal.matches import TemporalMatches
from graphsage.live.temporal.node_store import EncodedNodes, NodeStore
from graphsage.live.temporal.path_index import PathIndex
from graphsage.live.time_columns import TimeColumns
from graphsage.live.undo_log import UndoLog
from graphsage.live.validation import ValidatedUpdate
from graphsage.tasks.graph_matcher import GraphMatcher

_NO_COLUMNS = Table("edges", {}, np.empty(0, np.int64))


class TemporalGraph:
    """The nodes and events of `change_log`, which must have no changes yet.

    Args:
        change_log: Supplies the raw rows of the edges that must be encoded again.
        dataset: The base of `change_log` under the model's roles, with its times parsed.
        graph_encoder: The model's preprocessing.
        time_columns: The model's time columns.
        plan: Gives the terms of the prefix sums, if any are needed.
        graph_matcher: The model's matcher, if it has node vectors.
        counts_paths: Whether to keep `paths`.
    """

    def __init__(
        self,
        change_log: ChangeLog,
        dataset: Dataset,
        graph_encoder: TableGraphEncoder,
        time_columns: TimeColumns,
        *,
        plan: AggregatePlan | None,
        graph_matcher: GraphMatcher | None,
        counts_paths: bool,
    ) -> None:
        self._change_log = change_log
        self._dataset = dataset
        self._graph_encoder = graph_encoder
        self._time_columns = time_columns
        self._relations = list(dataset.edges)
        self._is_static_relation = np.array([edges.is_static for edges in dataset.edges.values()])
        self._undo_log = undo_log = UndoLog()
        self.node_index = NodeIndex(undo_log, change_log)
        self.nodes = NodeStore(undo_log, dataset, graph_encoder)
        self.blocks = BlockStore(undo_log, dataset, graph_encoder, plan, self.node_index, self.nodes)
        self.paths = PathIndex(undo_log, self.node_index, self.blocks) if counts_paths else None
        self.edge_times = EdgeTimes(undo_log, dataset.time_format)
        self._edges = GrowableArray(undo_log, np.zeros((0, 3), np.int32))  # The relation index, source and target.
        self.matches: TemporalMatches | None = None
        for relation, edges in dataset.edges.items():
            if len(edges):
                numbers = change_log.base_edges.first_numbers[relation] + np.arange(len(edges))
                self._add_edges(relation, edges, numbers, None)
        if graph_matcher is not None:
            self.matches = TemporalMatches(undo_log, graph_matcher, dataset, self.blocks)

    def describe_times(self, *, needs_reference_time: bool) -> Dataset:
        """Return the base dataset with the current node times and reference time, for reading the times of queries."""
        reference_time = self.edge_times.compute_reference_time() if needs_reference_time else np.inf
        return replace(self._dataset, node_times=self.nodes.times.values, reference_time=reference_time)

    def apply_update(self, update: ValidatedUpdate) -> None:
        change = update.change
        changes_id_order = bool(change.remove_nodes or update.node_rows)
        id_orders = self.node_index.mask_lexicographic_types() if changes_id_order else None
        if change.remove_occurrences or change.remove_edges:
            self._remove_edges(self._find_removed_numbers(change.remove_occurrences, change.remove_edges))
        if change.remove_nodes:
            removed_nodes = np.unique(self.node_index.find_indices(change.remove_nodes))
            self._remove_edges(self.find_incident_numbers(removed_nodes))
            self.node_index.is_present.put(removed_nodes, False)
        if update.node_features is not None:
            self._add_nodes([node for node in update.node_rows if self.node_index.find_index(node) < 0])
            indices = self.node_index.find_indices(list(update.node_rows))
            self._put_nodes(EncodedNodes(indices, update.node_features, update.node_tables))
        if id_orders is not None and (id_orders != self.node_index.mask_lexicographic_types()).any():
            for store in self._list_stores():  # Simultaneous events are sorted by id, and that order has changed.
                store.refresh_suffixes(Suffixes.from_nodes(np.arange(len(self.node_index))))
        self._append_edges(update)

    @contextmanager
    def apply_dry_runs(self, *updates: ValidatedUpdate | None) -> Iterator[None]:
        """Apply the `updates` that are not None inside the block, and roll them back afterward."""
        with self._undo_log.rollback_on_exit():
            for update in filter(None, updates):
                self.apply_update(update)
            yield

    def find_incident_numbers(self, nodes: np.ndarray) -> np.ndarray:
        """Return the ascending numbers of the edges of the ascending distinct `nodes`."""
        return np.unique(self.blocks.read_suffixes(Suffixes.from_nodes(nodes)).numbers)

    def find_newest_times(self, pair: EdgeRow) -> list[float]:
        """Return the time of the newest edge between two present nodes, for each direction that has one."""
        source, target = map(self.node_index.find_index, self._change_log.get_endpoints(pair))
        numbers = self.blocks.find_pair_numbers(source, target)
        relation_index = self._relations.index(self._dataset.relations_by_name[pair.relation])
        newest_times = []
        for node in (source, target):
            is_selected = (self._edges.values[numbers, :2] == (relation_index, node)).all(1)
            newest_times += np.sort(self.edge_times.take_times(numbers[is_selected]))[-1:].tolist()
        return newest_times

    def _list_stores(self) -> list[EventStore]:
        return self.blocks.stores if self.paths is None else [*self.blocks.stores, self.paths.store]

    def _add_nodes(self, nodes: list[Node]) -> None:
        self.node_index.add_nodes(nodes)
        for store in self._list_stores():
            store.pad_to_nodes()
        if self.matches is not None:
            self.matches.add_nodes(nodes)

    def _put_nodes(self, nodes: EncodedNodes) -> None:
        """Store `nodes`. An edge counts from when its endpoints exist, so a node with a new time moves its edges."""
        times = np.concatenate([self._time_columns.read_node_times(*item) for item in nodes.tables.items()])
        is_stored = nodes.indices < len(self.nodes.times)
        stored_nodes = nodes.indices[is_stored]
        moved_nodes = np.sort(stored_nodes[times[is_stored] != self.nodes.times.values[stored_nodes]])
        changed_nodes = np.empty(0, np.int32)
        if len(stored_nodes) and self.blocks.sums_neighbor_values:
            changed_nodes = np.sort(nodes.indices[self.nodes.mask_changed_features(nodes)])

        moved_numbers = self.find_incident_numbers(moved_nodes) if len(moved_nodes) else moved_nodes
        self._remove_edges(moved_numbers)
        self.node_index.is_present.put(nodes.indices, True)
        self.nodes.put_nodes(nodes, times, len(self.node_index))
        if len(changed_nodes):
            suffixes = self._find_suffixes(self.find_incident_numbers(changed_nodes))
            self.blocks.refresh_neighbor_sums(changed_nodes, suffixes)
        self._restore_edges(moved_numbers)

    def _append_edges(self, update: ValidatedUpdate) -> None:
        rows = update.change.edges
        if not rows:
            return
        numbers = len(self._edges) + np.arange(len(rows))
        sources, targets = self.node_index.find_endpoint_indices(rows)
        relation_names = np.array([row.relation for row in rows], object)
        for name, (table, values, times) in update.added_edges.items():
            is_member = relation_names == name
            edges = self._attach_times(EdgeTable(table, sources[is_member], targets[is_member]), times)
            self._add_edges(self._dataset.relations_by_name[name], edges, numbers[is_member], values)

    def _restore_edges(self, numbers: np.ndarray) -> None:
        """Add the removed edges with the ascending `numbers` again, from their rows in the change log."""
        relation_indices, sources, targets = self._edges.values[numbers].T
        for relation_index in np.unique(relation_indices):
            relation = self._relations[relation_index]
            is_member = relation_indices == relation_index
            table = self._change_log.take_edge_rows(relation, numbers[is_member])
            times = self._time_columns.read_edge_times(relation, table)
            edges = self._attach_times(EdgeTable(table, sources[is_member], targets[is_member]), times)
            self._add_edges(relation, edges, numbers[is_member], None)

    def _attach_times(self, edges: EdgeTable, given_times: np.ndarray | None) -> EdgeTable:
        """Return `edges` with the times that `apply_cutoff` gives them. A static relation has no `given_times`."""
        node_times = self.nodes.times.values
        times = np.maximum(node_times[edges.sources], node_times[edges.targets])
        if given_times is None:
            return replace(edges, times=times, is_static=True)
        return replace(edges, times=np.maximum(times, given_times))

    def _add_edges(self, relation: Relation, edges: EdgeTable, numbers: np.ndarray, values: EdgeValues | None) -> None:
        """Add timed `edges` under the ascending `numbers`. `values` is their encoding with all dates, if known."""
        assert edges.times is not None
        encoder = self._graph_encoder.get_edge_encoder(relation)
        if values is None or encoder.has_date_columns:
            table = encoder.mask_later_dates(edges.table, get_date_limits(self._dataset, edges.times))
            values = encoder.encode_values(table, self._graph_encoder.edge_width)
        relation_indices = np.full(len(edges), self._relations.index(relation))
        self._edges.pad_to_length(max(len(self._edges), int(numbers[-1]) + 1))
        self._edges.put(numbers, np.column_stack([relation_indices, edges.sources, edges.targets]))
        self.edge_times.add_edges(numbers, edges.times)
        with self._track_pairs(edges):
            events = self.blocks.add_edges(NumberedEdges(relation, edges, numbers, values))
        if self.paths is not None:
            self.paths.add_events(concatenate_events(events))

    def _remove_edges(self, numbers: np.ndarray) -> None:
        """Remove the present edges with the distinct `numbers`."""
        if not len(numbers):
            return
        _, sources, targets = self._edges.values[numbers].T
        with self._track_pairs(EdgeTable(_NO_COLUMNS, sources, targets)):
            events = self.blocks.remove_edges(numbers, self._find_suffixes(numbers))
        self.edge_times.remove_edges(numbers)
        if self.paths is not None:
            self.paths.remove_events(events)

    def _track_pairs(self, edges: EdgeTable) -> AbstractContextManager[None]:
        return nullcontext() if self.matches is None else self.matches.track_pairs(edges)

    def _find_suffixes(self, numbers: np.ndarray) -> Suffixes:
        """Return suffixes that hold every event of the edges with `numbers`."""
        relation_indices, sources, targets = self._edges.values[numbers].T
        neighbor_times = self.nodes.times.values[np.stack([targets, sources])]
        times = np.where(
            self._is_static_relation[relation_indices], neighbor_times, self.edge_times.take_times(numbers)
        )
        return Suffixes.from_events(np.concatenate([sources, targets]), times.ravel())

    def _find_removed_numbers(self, occurrences: Sequence[EdgeOccurrence], pairs: Sequence[EdgeKey]) -> np.ndarray:
        numbers = [self._find_pair_numbers(edge)[edge.ordinal, None] for edge in occurrences]
        return np.unique(np.concatenate([*numbers, *map(self._find_pair_numbers, pairs)]))

    def _find_pair_numbers(self, pair: EdgeKey | EdgeOccurrence) -> np.ndarray:
        source, target = map(self.node_index.find_index, self._change_log.get_endpoints(pair))
        numbers = self.blocks.find_pair_numbers(source, target)
        relation_index = self._relations.index(self._dataset.relations_by_name[pair.relation])
        pair_numbers: np.ndarray = numbers[(self._edges.values[numbers] == (relation_index, source, target)).all(1)]
        return pair_numbers
