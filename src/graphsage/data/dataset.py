"""A graph as tables of raw columns, with ids resolved to node indices. Encoders belong to a model, not to a dataset."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from enum import StrEnum
from functools import cached_property
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from graphsage.config import ColumnRoles
from graphsage.data.ids import Ids
from graphsage.data.parsing.timestamps import TimeFormat
from graphsage.data.spill import take_rows
from graphsage.data.table import RowNumbers, Table
from graphsage.graph import TensorGraph
from graphsage.graph.edge_set import build_edge_set
from graphsage.graph.validation import as_tensor
from graphsage.kernels import CSR
from graphsage.storage.spill import compute_in_chunks, find_nonzero_in_chunks, make_index_mask, take_in_chunks

# The edge column that holds the weights of a graph that was given as tensors.
TENSOR_WEIGHT_COLUMN = "edge_weight"

# Maps the sources, targets and times of some edges to a mask of the edges to keep.
EdgeFilter = Callable[[np.ndarray, np.ndarray, np.ndarray | None], np.ndarray]


class Relation(NamedTuple):
    """An edge type, between two node types. In a homogeneous graph, all three names are empty."""

    source: str = ""
    name: str = ""
    target: str = ""

    def __str__(self) -> str:
        return ":".join(self)

    @property
    def endpoint_types(self) -> tuple[str, str]:
        return self.source, self.target

    @property
    def is_bipartite(self) -> bool:
        return self.source != self.target


class Direction(StrEnum):
    """The neighbors that each row of a block aggregates. The values appear in the file names of a store."""

    IN = "in"  # The sources of incoming edges.
    OUT = "out"  # The targets of outgoing edges.
    BOTH = "both"


def is_directed(relation: Relation, *, directed: bool) -> bool:
    """Return whether `relation` keeps its direction, given the `directed` option. A bipartite relation always does."""
    return directed or relation.is_bipartite


def get_directions(relation: Relation, *, directed: bool) -> tuple[Direction, ...]:
    """Return the direction of each block that `relation` becomes: two if it is directed, else one."""
    return (Direction.IN, Direction.OUT) if is_directed(relation, directed=directed) else (Direction.BOTH,)


@dataclass(frozen=True)
class EntityTable:
    """The nodes of one type, or the graphs of a collection: one row and one id for each."""

    table: Table
    ids: Ids
    id_column: str | None = None

    def __len__(self) -> int:
        return len(self.ids)

    def take(self, indices: np.ndarray) -> "EntityTable":
        return replace(self, table=self.table.take(indices), ids=self.ids.take(indices))

    def argsort_by_id(self) -> np.ndarray:
        if self.ids.is_sorted():
            return np.arange(len(self))
        return np.asarray(pc.sort_indices(self.ids.keys)).astype(np.int64)


@dataclass(frozen=True)
class EdgeTable:
    """The edges of one relation, one for each row of the table, including duplicates.

    Attributes:
        table: The raw columns.
        sources: The node index of each edge's source, `[num_rows]`.
        targets: The node index of each edge's target, `[num_rows]`.
        endpoint_columns: The headers of the source and target columns.
        times: Each edge's time, `[num_rows]` float64, once `apply_cutoff` has parsed the time column.
        is_static: The graph has times but this table has none. `times` are then those from which both endpoints
            exist, which is -inf if they always do.
        stored_adjacency: The adjacency matrices of a store. They are not a constructor argument, so that no modified
            copy inherits them.
    """

    table: Table
    sources: np.ndarray
    targets: np.ndarray
    endpoint_columns: tuple[str, str] = ("source", "target")
    times: np.ndarray | None = None
    is_static: bool = False
    stored_adjacency: dict[Direction, CSR] = field(default_factory=dict, init=False)

    def __len__(self) -> int:
        return len(self.sources)

    def take(self, indices: np.ndarray) -> "EdgeTable":
        sources = take_in_chunks(self.sources, indices)
        targets = take_in_chunks(self.targets, indices)
        times = None if self.times is None else take_in_chunks(self.times, indices)
        return replace(self, table=self.table.take(indices), sources=sources, targets=targets, times=times)

    def filter_rows(self, predicate: EdgeFilter) -> "EdgeTable":
        """Return the rows that `predicate` keeps, evaluated in chunks. Return `self` if it keeps all."""

        def compute_mask(chunk: slice) -> np.ndarray:
            times = None if self.times is None else self.times[chunk]
            return predicate(self.sources[chunk], self.targets[chunk], times)

        kept_indices = find_nonzero_in_chunks(len(self), compute_mask)
        return self if kept_indices is None else self.take(kept_indices)

    def get_endpoints(self, direction: Direction) -> tuple[np.ndarray, np.ndarray]:
        """Return, for each edge, the node that aggregates in `direction` and the neighbor that it aggregates."""
        if direction == Direction.OUT:
            return self.sources, self.targets
        return self.targets, self.sources

    def get_adjacency(self, direction: Direction, num_nodes: int) -> CSR:
        """Return the `[num_nodes, num_nodes]` matrix of distinct edges: the stored one, or else a newly built one."""
        if direction in self.stored_adjacency:
            return self.stored_adjacency[direction]
        rows, neighbors = self.get_endpoints(direction)
        return build_edge_set(rows, neighbors, num_nodes, symmetric=direction == Direction.BOTH)


class TensorEdgeTables(Mapping[Relation, EdgeTable]):
    """The first relation of a tensor graph as the edge table of `Relation()`.

    The table is built on first access, because it copies every edge and most jobs only read the graph's blocks.
    """

    def __init__(self, graph: TensorGraph) -> None:
        self._graph = graph

    def __len__(self) -> int:
        return 1

    def __iter__(self) -> Iterator[Relation]:
        return iter([Relation()])

    def __contains__(self, relation: object) -> bool:
        return relation == Relation()

    def __getitem__(self, relation: Relation) -> EdgeTable:
        if relation not in self:
            raise KeyError(relation)
        return self._edge_table

    @cached_property
    def _edge_table(self) -> EdgeTable:
        graph = self._graph
        if len(graph.relations) > 1:
            graph = graph.with_relations(graph.relations[:1])
        sources, targets = graph.edge_index.int().numpy()
        columns = {}
        if graph.edge_weight is not None:
            columns[TENSOR_WEIGHT_COLUMN] = pa.array(graph.edge_weight.detach().double().numpy())
        times = None if graph.edge_time is None else graph.edge_time.numpy()
        return EdgeTable(Table("The graph's edges", columns, RowNumbers(len(sources))), sources, targets, times=times)


@dataclass(frozen=True)
class Dataset:
    """Node and edge tables in one index space. Nodes are numbered type after type.

    Attributes:
        nodes: The table of each node type. A homogeneous graph has one type, whose name is empty.
        edges: The table of each relation.
        roles: The meaning of the columns.
        graphs: For a collection of graphs, one row for each graph.
        graph_indices: Each node's row in `graphs`, `[num_nodes]`.
        node_times: The time from which each node exists, `[num_nodes]`.
        reference_time: If edges have times, the time at which the graph is observed. All edges precede it.
        has_cutoff: `reference_time` was given as `as_of`, and later nodes and edges have been removed.
        is_stored: The dataset was read from a store. Its nodes are sorted by id, and their row numbers record the
            input order.
        tensor_graph: If the graph was given as tensors, its feature matrix and blocks, which a model uses as they
            are. `edges` is then a view of it, so change the two together, with `with_tensor_graph`.
        time_formats: The format of each time column, by the keys in `data.temporal`. That of an edge comes first.
        label_table: The examples, if they are not a column of the nodes: rows of an id, a time and a label. Its ids
            are not resolved, so it needs no change when nodes are removed or reordered.
    """

    nodes: dict[str, EntityTable]
    edges: Mapping[Relation, EdgeTable]
    roles: ColumnRoles
    graphs: EntityTable | None = None
    graph_indices: np.ndarray | None = None
    node_times: np.ndarray | None = None
    reference_time: float | None = None
    has_cutoff: bool = False
    is_stored: bool = False
    tensor_graph: TensorGraph | None = None
    time_formats: Mapping[str, TimeFormat] = field(default_factory=dict)
    label_table: Table | None = None

    @cached_property
    def node_ranges(self) -> dict[str, range]:
        """The node indices of each type."""
        ranges = {}
        start = 0
        for node_type, entities in self.nodes.items():
            ranges[node_type] = range(start, start + len(entities))
            start += len(entities)
        return ranges

    @cached_property
    def relations_by_name(self) -> dict[str, Relation]:
        """The relations by their full name, "source:name:target"."""
        return {str(relation): relation for relation in self.edges}

    @property
    def num_nodes(self) -> int:
        return sum(map(len, self.nodes.values()))

    @property
    def is_typed(self) -> bool:
        return "" not in self.nodes

    @property
    def is_from_tensors(self) -> bool:
        return self.tensor_graph is not None

    @property
    def time_format(self) -> TimeFormat | None:
        """The format in which options such as `as_of` are read, or None if the graph has no times."""
        return next(iter(self.time_formats.values()), None)

    @property
    def labeled_type(self) -> str:
        """The node type whose label is predicted."""
        return self.roles.node_type or next(iter(self.nodes))

    @property
    def weight_column(self) -> str | None:
        """The name under which an edge table holds weights, if it has any."""
        return TENSOR_WEIGHT_COLUMN if self.is_from_tensors else self.roles.weight

    def get_directions(self, relation: Relation) -> tuple[Direction, ...]:
        """Return the direction of each block that `relation` becomes under `roles`."""
        return get_directions(relation, directed=self.roles.directed)

    def get_node_indices(self, node_type: str) -> np.ndarray:
        node_range = self.node_ranges[node_type]
        return np.arange(node_range.start, node_range.stop)

    def get_type_indices(self, nodes: np.ndarray) -> np.ndarray:
        """Return, for each node index, the int32 position of its type in `self.nodes`."""
        stops = np.array([node_range.stop for node_range in self.node_ranges.values()])
        return compute_in_chunks(
            len(nodes), row_bytes=16, compute=lambda chunk: stops.searchsorted(nodes[chunk], "right").astype(np.int32)
        )

    def get_ids(self, nodes: np.ndarray) -> Ids:
        """Return the ids of `nodes`. If they span several types whose ids differ in dtype, all are strings."""
        first_type = last_type = 0
        if len(nodes):
            first_type, last_type = self.get_type_indices(np.array([nodes.min(), nodes.max()]))
        if first_type == last_type:
            node_type = list(self.nodes)[first_type]
            start = self.node_ranges[node_type].start
            rows = compute_in_chunks(len(nodes), row_bytes=8, compute=lambda chunk: nodes[chunk] - start)
            return self.nodes[node_type].ids.take(rows)
        arrays = [entities.ids.values for entities in self.nodes.values()]
        if len({array.type for array in arrays}) > 1:
            arrays = [entities.ids.keys.cast(pa.large_string()) for entities in self.nodes.values()]
        (values,) = take_rows([pa.concat_arrays(arrays)], nodes)
        return Ids(values, values)

    def compute_connected_mask(self) -> np.ndarray:
        """Return a `[num_nodes]` mask of the nodes that are an endpoint of any edge."""
        is_connected = np.zeros(self.num_nodes, bool)
        for edge_table in self.edges.values():
            is_connected |= make_index_mask(self.num_nodes, edge_table.sources)
            is_connected |= make_index_mask(self.num_nodes, edge_table.targets)
        return is_connected

    def with_tensor_graph(self, graph: TensorGraph) -> "Dataset":
        """Return the dataset with the features and edges of `graph`."""
        return replace(self, edges=TensorEdgeTables(graph), tensor_graph=graph)

    def filter_edges(self, predicate: EdgeFilter) -> "Dataset":
        """Return the dataset with only the edges that `predicate` keeps, and all nodes."""
        if self.tensor_graph is None:
            edges = {relation: edge_table.filter_rows(predicate) for relation, edge_table in self.edges.items()}
            return replace(self, edges=edges)
        blocks = []
        for block in self.tensor_graph.relations:
            times = None if block.times is None else block.times.numpy()
            mask = predicate(block.csr.indices.numpy(), block.csr.expand_row_indices().numpy(), times)
            blocks.append(block.filter_edges(as_tensor(mask)))
        return self.with_tensor_graph(self.tensor_graph.with_relations(tuple(blocks)))

    def select_nodes(self, nodes: np.ndarray) -> "Dataset":
        """Return the subgraph induced by `nodes`, renumbered in that order. `nodes` must be grouped by type."""
        if len(nodes) == self.num_nodes and (np.diff(nodes) > 0).all():
            return self
        type_starts = np.searchsorted(self.get_type_indices(nodes), np.arange(1, len(self.nodes)))
        node_tables = {}
        for (node_type, entities), type_nodes in zip(self.nodes.items(), np.split(nodes, type_starts), strict=True):
            node_tables[node_type] = entities.take(type_nodes - self.node_ranges[node_type].start)
        selected = replace(
            self,
            nodes=node_tables,
            graph_indices=None if self.graph_indices is None else self.graph_indices[nodes],
            node_times=None if self.node_times is None else self.node_times[nodes],
        )
        if self.tensor_graph is not None:
            return selected.with_tensor_graph(self.tensor_graph.subgraph(nodes))
        return replace(selected, edges=self._select_edges(nodes))

    def _select_edges(self, nodes: np.ndarray) -> dict[Relation, EdgeTable]:
        new_indices = np.full(self.num_nodes, -1, np.int32)
        new_indices[nodes] = np.arange(len(nodes))
        edges = {}
        for relation, edge_table in self.edges.items():
            renumbered = replace(
                edge_table,
                sources=take_in_chunks(new_indices, edge_table.sources),
                targets=take_in_chunks(new_indices, edge_table.targets),
            )
            if len(nodes) < self.num_nodes:
                renumbered = renumbered.filter_rows(lambda sources, targets, _: (sources >= 0) & (targets >= 0))
            edges[relation] = renumbered
        return edges

    def argsort_by_input_order(self) -> np.ndarray:
        """Return the node indices in the order of the rows of the original node tables."""
        if not self.is_stored:
            return np.arange(self.num_nodes)
        orders = []
        for node_type, entities in self.nodes.items():
            # A node that only occurs in edges has row number 0, which underflows and so sorts last.
            row_indices = (np.asarray(entities.table.row_numbers) - 1).view(np.uint64)
            orders.append(row_indices.argsort(stable=True) + self.node_ranges[node_type].start)
        return np.concatenate(orders)

    def argsort_by_id(self) -> np.ndarray:
        """Return the node indices in order of id within each type."""
        return np.concatenate(
            [entities.argsort_by_id() + self.node_ranges[node_type].start for node_type, entities in self.nodes.items()]
        )

    def sort_by_id(self) -> "Dataset":
        """Sort nodes and graphs by id. Models work on this form, so that no result depends on the order of rows."""
        dataset = self.select_nodes(self.argsort_by_id())
        if dataset.graphs is None or dataset.graph_indices is None:
            return dataset
        order = dataset.graphs.argsort_by_id()
        graph_indices = np.argsort(order)[dataset.graph_indices]
        return replace(dataset, graphs=dataset.graphs.take(order), graph_indices=graph_indices)
