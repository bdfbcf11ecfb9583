"""Joining the node, edge and graph tables on their ids, which gives a `Dataset`."""

import logging
from dataclasses import replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from graphsage.config import ColumnRoles
from graphsage.data.column_names import GRAPH_NAMES, ID_NAMES, SOURCE_NAMES, TARGET_NAMES
from graphsage.data.dataset import Dataset, EdgeTable, EntityTable, Relation
from graphsage.data.id_resolution import ForeignKey, deduplicate_entities, join_node_table
from graphsage.data.ids import EXAMPLE_COUNT, normalize_ids
from graphsage.data.schema_inference import GraphTables, KeyColumns, complete_roles
from graphsage.data.table import Column, Table
from graphsage.errors import InputError, format_count, format_examples, quote_value
from graphsage.graph.validation import check_node_count
from graphsage.runtime.memory import split_into_chunks

logger = logging.getLogger(__name__)


def join_tables(tables: GraphTables, key_columns: KeyColumns, given: ColumnRoles) -> Dataset:
    """Resolve all ids to node indices. Node types and relations are sorted by name."""
    roles = complete_roles(given, tables, key_columns)
    if tables.graphs is not None or roles.graph_id is not None:
        if not tables.nodes:
            raise InputError("Many graphs need a node table, to say which graph each node is in (`graph_id`).")
        first_node_table = next(iter(tables.nodes.values()))
        roles = replace(roles, graph_id=_get_graph_column(first_node_table, roles.graph_id).name)

    edge_tables = dict(sorted(tables.edges.items()))
    if not key_columns.has_edge_header and not tables.is_typed:
        node_ids = tables.nodes[""].get_column(key_columns.ids[""]) if tables.nodes else None
        edge_tables[Relation()] = _restore_first_edge(
            edge_tables[Relation()], key_columns.endpoints[Relation()], node_ids
        )
    dataset = _resolve_endpoints(replace(tables, edges=edge_tables), key_columns, roles)

    if any(map(_has_missing_endpoints, dataset.edges.values())):
        # The id in the other half of an incomplete row must not become a node, so join again without those rows.
        complete_tables = {relation: _drop_incomplete_rows(dataset.edges[relation]).table for relation in tables.edges}
        return join_tables(replace(tables, edges=complete_tables), replace(key_columns, has_edge_header=True), given)
    if not dataset.num_nodes:
        raise InputError(f"{next(iter(edge_tables.values())).origin} has no rows, and there is no node table.")
    return dataset if roles.graph_id is None else _group_into_graphs(dataset, tables.graphs, roles.graph_id)


def _resolve_endpoints(tables: GraphTables, key_columns: KeyColumns, roles: ColumnRoles) -> Dataset:
    """Join one node type after another. A missing endpoint gets the index -1."""
    nodes: dict[str, EntityTable] = {}
    endpoint_indices: dict[tuple[Relation, int], np.ndarray] = {}  # By relation and side: 0 is source, 1 is target.
    offset = 0
    for node_type in sorted({name for relation in tables.edges for name in relation.endpoint_types}):
        foreign_keys = {
            (relation, side): ForeignKey(table, key_columns.endpoints[relation][side])
            for relation, table in tables.edges.items()
            for side, endpoint_type in enumerate(relation.endpoint_types)
            if endpoint_type == node_type
        }
        node_table = tables.nodes.get(node_type)
        if node_table is None:
            node_table = _make_empty_node_table(node_type, next(iter(foreign_keys.values())))
        resolved = join_node_table(
            node_table,
            key_columns.ids.get(node_type, "id"),
            list(foreign_keys.values()),
            graph_id=roles.graph_id,
            check_totals_row=not tables.has_ids_first,
        )
        check_node_count(offset + len(resolved.nodes))
        for endpoint, indices in zip(foreign_keys, resolved.indices, strict=True):
            if offset:
                _add_offset_inplace(indices, offset)
            endpoint_indices[endpoint] = indices
        nodes[node_type] = resolved.nodes
        offset += len(resolved.nodes)

    edges = {
        relation: EdgeTable(
            table, endpoint_indices[relation, 0], endpoint_indices[relation, 1], key_columns.endpoints[relation]
        )
        for relation, table in tables.edges.items()
    }
    return Dataset(nodes, edges, roles)


def _make_empty_node_table(node_type: str, foreign_key: ForeignKey) -> Table:
    """Return a table with no rows, whose id column has the type of `foreign_key`."""
    subject = f"The type {quote_value(node_type)}" if node_type else "The graph"
    no_ids = foreign_key.table.columns[foreign_key.header][:0]
    return Table(f"{subject}, which has no node table,", {"id": no_ids}, np.empty(0, np.int64))


def _add_offset_inplace(indices: np.ndarray, offset: int) -> None:
    for chunk in split_into_chunks(len(indices), row_bytes=8):
        view = indices[chunk]
        np.add(view, offset, where=view >= 0, out=view)


def _has_missing_endpoints(edge_table: EdgeTable) -> bool:
    return bool(edge_table.sources.min(initial=0) < 0 or edge_table.targets.min(initial=0) < 0)


def _drop_incomplete_rows(edge_table: EdgeTable) -> EdgeTable:
    complete = edge_table.filter_rows(lambda sources, targets, _: (sources >= 0) & (targets >= 0))
    if len(complete) < len(edge_table):
        table = edge_table.table
        first_row = min(int(nodes.argmin()) for nodes in (edge_table.sources, edge_table.targets) if nodes.min() < 0)
        logger.warning(
            f"{table.origin}: left out {format_count(len(edge_table) - len(complete), 'row')} "
            f"with no source or no target, such as row {table.row_numbers[first_row]}."
        )
    return complete


def _restore_first_edge(table: Table, headers: tuple[str, str], node_ids: Column | None) -> Table:
    """Turn the header of a two-column text file into an edge if one of its cells is a node id.

    The first line of a file that has only words looks like a header to the CSV reader.
    """
    has_conventional_header = table.find_first_column((*SOURCE_NAMES, *TARGET_NAMES)) is not None
    is_header_declared = table.declared.has_header or table.declared.source is not None
    if not table.is_untyped or has_conventional_header or is_header_declared or len(table.columns) != 2:
        return table
    id_columns = [table.get_column(header) for header in headers] if node_ids is None else [node_ids]
    if not any(pc.any(pc.equal(column.text, header)).as_py() for header in headers for column in id_columns):
        return table
    logger.info(f"{table.origin} has no header: its first row names nodes.")
    columns = {
        header: pa.concat_arrays([pa.array([header], values.type), values]) for header, values in table.columns.items()
    }
    return replace(table, columns=columns, row_numbers=np.concatenate([[1], np.asarray(table.row_numbers) + 1]))


def _get_graph_column(node_table: Table, name: str | None) -> Column:
    name = name or node_table.find_first_column(GRAPH_NAMES) or "graph"
    return node_table.get_column(name, " to say which graph a node is in (`graph_id`)")


def _derive_graph_table(column: Column, graph_id: str) -> Table:
    """Return a table of the distinct values of a node table's graph column."""
    (keys,) = normalize_ids([column])
    codes = np.asarray(keys.dictionary_encode(null_encoding="encode").indices)
    first_rows = np.unique(codes, return_index=True)[1]
    return Table(column.origin, {graph_id: column.values}, column.row_numbers, column.is_untyped).take(first_rows)


def _group_into_graphs(dataset: Dataset, graph_table: Table | None, graph_id: str) -> Dataset:
    """Set `graphs` and `graph_indices`, and check that no edge connects two graphs."""
    columns = [_get_graph_column(entities.table, graph_id) for entities in dataset.nodes.values()]
    for entities in dataset.nodes.values():
        unlisted_rows = np.flatnonzero(np.asarray(entities.table.row_numbers) == 0)
        if len(unlisted_rows):
            unlisted_ids = format_examples(entities.ids.take(unlisted_rows[:EXAMPLE_COUNT]).to_list())
            raise InputError(f"The edges name nodes that have no row, and so no graph: {unlisted_ids}. Add their rows.")

    if graph_table is None:
        graph_table = _derive_graph_table(columns[0], graph_id)
    if not graph_table.columns or not len(graph_table):
        raise InputError(f"{graph_table.origin} has no rows.")
    id_column = graph_table.find_first_column((graph_id, *GRAPH_NAMES, *ID_NAMES)) or next(iter(graph_table.columns))
    (keys,) = normalize_ids([graph_table.get_column(id_column)])
    graphs = deduplicate_entities(graph_table, id_column, keys)
    among = f"the graphs in {graph_table.origin}"
    graph_indices = np.concatenate([graphs.ids.get_indices(column, among) for column in columns])

    for edge_table in dataset.edges.values():
        crossing = edge_table.filter_rows(lambda sources, targets, _: graph_indices[sources] != graph_indices[targets])
        if len(crossing):
            raise InputError(
                f"{crossing.table.origin}, row {crossing.table.row_numbers[0]}: the edge joins two graphs. "
                f"Remove it, or correct {quote_value(graph_id)}."
            )
    return replace(dataset, graphs=graphs, graph_indices=graph_indices)
