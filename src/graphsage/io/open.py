"""Opening a graph from tables, from NetworkX, from a graph file or from a directory, as a `TableSource`."""

import os
from collections.abc import Iterable, Mapping
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np
import pandas as pd

from graphsage.config import ColumnRoles, TextDialect
from graphsage.data.dataset import Relation
from graphsage.data.schema_inference import GraphTables
from graphsage.data.table_source import TableSource
from graphsage.errors import InputError, format_examples, quote_value
from graphsage.graph.typed import parse_relation
from graphsage.io.base import ReadOptions, get_format_suffix
from graphsage.io.formats import NETWORKX_SUFFIXES, get_file_format
from graphsage.io.graph_files import read_matrix_graph, read_networkx_file
from graphsage.io.ogb import is_ogb_directory, read_ogb
from graphsage.io.parts import list_table_parts
from graphsage.io.reader import TableInput, read_table
from graphsage.io.store import is_store_directory, read_store
from graphsage.io.tu import read_tu

# One table; or for a typed graph `{"user": table}` for nodes, and `{"user:rated:film": table}` for edges, whose keys
# may also be tuples of three names.
NodeInput: TypeAlias = TableInput | Mapping[str, TableInput | None] | None
EdgeInput: TypeAlias = TableInput | Mapping[Any, TableInput]


def open_tables(
    nodes: NodeInput,
    edges: EdgeInput,
    graphs: TableInput | None = None,
    *,
    roles: ColumnRoles,
    saved_roles: ColumnRoles | None = None,
    dialect: TextDialect | None = None,
) -> TableSource:
    """Read and join a graph's tables.

    Args:
        nodes: The node table, one for each type, or None to take the nodes from the edges.
        edges: The edge table, or one for each relation.
        graphs: For a collection of graphs, a table with one row for each.
        roles: The user's column roles.
        saved_roles: A model's roles, which apply where the tables have such columns.
        dialect: The user's options for text files.
    """
    return TableSource(read_graph_tables(nodes, edges, graphs, dialect=dialect), roles, saved_roles)


def validate_dialect(dialect: TextDialect, inputs: Iterable[object]) -> None:
    """Raise `InputError` for an option that applies to no file among `inputs`, which are tables or dicts of them."""
    unused_options = {name for name, value in asdict(dialect).items() if value is not None}
    if not unused_options:
        return
    tables = [table for value in inputs for table in (value.values() if isinstance(value, Mapping) else [value])]
    for path in (Path(table) for table in tables if isinstance(table, str | os.PathLike)):
        if get_format_suffix(path) in NETWORKX_SUFFIXES:
            unused_options.discard("encoding")
        else:
            unused_options.difference_update(get_file_format(list_table_parts(path).paths[0]).dialect_options)
    if unused_options:
        raise InputError(f"`{min(unused_options)}` applies to none of the input files. Leave it out.")


def read_graph_tables(
    nodes: NodeInput, edges: EdgeInput, graphs: TableInput | None, *, dialect: TextDialect | None = None
) -> GraphTables:
    """Read the tables that `open_tables` takes, without joining them."""
    graph_table = None if graphs is None else read_table(graphs, "graph", dialect=dialect)
    if not (isinstance(edges, Mapping) and edges and all(map(_is_relation_key, edges))):
        if isinstance(nodes, Mapping) and any(hasattr(table, "columns") for table in nodes.values()):
            raise InputError("The nodes have types, so name each edge table as TYPE:RELATION:TYPE.")
        node_tables = {} if nodes is None else {"": read_table(nodes, "node", dialect=dialect)}
        return GraphTables(node_tables, {Relation(): read_table(edges, "edge", dialect=dialect)}, graph_table)

    if nodes is None:
        nodes = {}
    if not isinstance(nodes, Mapping):
        raise InputError("The edges have types, so name each node table's type: TYPE=FILE, or in Python a dict.")
    edge_tables = {}
    for key, table in edges.items():
        relation = Relation(*parse_relation(key))
        edge_tables[relation] = read_table(table, quote_value(str(relation)), dialect=dialect)
    node_types = {node_type for relation in edge_tables for node_type in relation.endpoint_types}
    for node_type in nodes:
        if node_type not in node_types:
            raise InputError(
                f"No edge table names the node type {quote_value(node_type)}. "
                f"They name {format_examples(sorted(node_types))}."
            )
    node_tables = {
        name: read_table(table, quote_value(name), dialect=dialect)
        for name, table in nodes.items()
        if table is not None
    }
    return GraphTables(node_tables, edge_tables, graph_table)


def _is_relation_key(key: object) -> bool:
    return isinstance(key, tuple) or ":" in str(key)


def open_networkx(
    graph: Any, roles: ColumnRoles, *, graphs: TableInput | None = None, directed: bool | None = None
) -> TableSource:
    """Convert a NetworkX graph, with its node keys as ids and its attributes as columns.

    Args:
        graph: Any NetworkX graph.
        roles: The user's column roles.
        graphs: For a collection of graphs, a table with one row for each.
        directed: Overrides the graph's own direction and `roles.directed`.
    """
    nodes = list(graph.nodes(data=True))
    edges = list(graph.edges(data=True))
    node_frame = _build_attribute_frame({"id": [node for node, _ in nodes]}, [attributes for _, attributes in nodes])
    edge_frame = _build_attribute_frame(
        {"source": [source for source, _, _ in edges], "target": [target for _, target, _ in edges]},
        [attributes for _, _, attributes in edges],
    )
    roles = roles.with_defaults(ColumnRoles(id="id", source="source", target="target", directed=graph.is_directed()))
    if directed is not None:
        roles = replace(roles, directed=directed)
    return open_tables(node_frame, edge_frame, graphs, roles=roles)


def _build_attribute_frame(id_columns: dict[str, list[object]], rows: list[dict[object, object]]) -> pd.DataFrame:
    """Return the id columns followed by the attributes, which are renamed where they have an id column's name."""
    attributes = pd.DataFrame(
        [{name: value.tolist() if hasattr(value, "tolist") else value for name, value in row.items()} for row in rows]
    )
    attributes = attributes.rename(columns=lambda name: f"{name} attribute" if name in id_columns else name)
    # `fromiter` keeps a tuple as one id, where `array` would make it a row.
    id_arrays = {name: np.fromiter(ids, object, len(ids)) for name, ids in id_columns.items()}
    return pd.concat([pd.DataFrame(id_arrays, dtype=object), attributes], axis=1)


def open_graph_file(path: Path, roles: ColumnRoles, dialect: TextDialect) -> TableSource:
    """Open a GraphML, GEXF, GML or Matrix Market file. The graph is directed if the file or `roles` say so."""
    suffix = get_format_suffix(path)
    if suffix in NETWORKX_SUFFIXES:
        return open_networkx(read_networkx_file(path, dialect.encoding), roles)
    if suffix != ".mtx":
        raise InputError(f"{path} is not a .graphml, .gexf, .gml or .mtx file. For tables, use `nodes` and `edges`.")
    tables, default_roles = read_matrix_graph(path, ReadOptions(dialect=dialect))
    return TableSource(tables, roles.with_defaults(default_roles))


def open_directory(directory: str | os.PathLike[str], roles: ColumnRoles | None = None) -> TableSource:
    """Open a store, an OGB or TU dataset, or a Neo4j export. `roles` override those that the directory implies."""
    directory = Path(directory)
    roles = roles or ColumnRoles()
    if not directory.exists():
        raise InputError(f"There is no file or directory {directory}. Check the path.")
    if is_store_directory(directory):
        return TableSource(read_store(directory), roles)
    node_headers = list(directory.glob("nodes*_header.csv"))
    edge_headers = list(directory.glob("relationships*_header.csv"))
    if len(node_headers) == len(edge_headers) == 1:
        return open_tables(node_headers[0], edge_headers[0], roles=roles)
    if edge_headers:
        raise InputError(
            f"{directory} is a Neo4j export of several types. Give each header file in `nodes` or `edges`, by its type."
        )
    tables, default_roles = read_ogb(directory) if is_ogb_directory(directory) else read_tu(directory)
    return TableSource(tables, roles.with_defaults(default_roles))
