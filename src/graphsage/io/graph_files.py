"""The readers for files that hold a whole graph: GraphML, GEXF and GML through NetworkX, and Matrix Market."""

import re
from pathlib import Path
from typing import TYPE_CHECKING
from xml.etree.ElementTree import ParseError

import numpy as np
import pyarrow as pa

from graphsage.config import ColumnRoles
from graphsage.data.dataset import Relation
from graphsage.data.schema_inference import GraphTables
from graphsage.data.table import RowNumbers, Table
from graphsage.errors import InputError
from graphsage.graph.validation import check_node_count
from graphsage.io.base import ReadOptions, get_format_suffix, make_encoding_error, open_binary, open_text
from graphsage.io.files import report_read_errors
from graphsage.io.matrix_market import read_matrix_edges
from graphsage.io.reader import collect_table

if TYPE_CHECKING:
    import networkx

_GML_GRAPH_PATTERN = re.compile(r"^\s*graph\s*\[", re.MULTILINE)


def read_networkx_file(path: Path, encoding: str | None) -> "networkx.Graph":
    """Read a GraphML, GEXF or GML file. An XML file declares its own encoding, unless `encoding` is given."""
    import networkx

    suffix = get_format_suffix(path)
    try:
        if suffix == ".gml":
            with open_text(path, encoding) as file:
                return _parse_gml(file.read())
        with open_binary(path) if encoding is None else open_text(path, encoding) as file:
            graph = networkx.read_graphml(file) if suffix == ".graphml" else networkx.read_gexf(file)
    except UnicodeError:
        raise make_encoding_error(path, encoding) from None
    except (networkx.NetworkXException, ParseError, OSError, ValueError, LookupError, TypeError) as error:
        raise InputError(f"{path} cannot be read as a {suffix} file: {error}") from None
    _apply_default_attributes(graph)
    if suffix == ".gexf" and all(label in (node, None) for node, label in graph.nodes(data="label")):
        _remove_labels(graph)  # GEXF repeats the id as the label of a node that has none.
    return graph


def _parse_gml(text: str) -> "networkx.Graph":
    """Use the labels as ids if they are unique, since NetworkX writes its node keys there."""
    import networkx

    # Published files repeat edges without declaring a multigraph, which NetworkX would reject.
    graph = networkx.parse_gml(_GML_GRAPH_PATTERN.sub("graph [ multigraph 1 ", text, count=1), label=None)
    labels = dict(graph.nodes(data="label"))
    if None in labels.values() or len(set(labels.values())) < len(labels):
        return graph
    _remove_labels(graph)
    return networkx.relabel_nodes(graph, labels)


def _remove_labels(graph: "networkx.Graph") -> None:
    for _, attributes in graph.nodes(data=True):
        attributes.pop("label", None)


def _apply_default_attributes(graph: "networkx.Graph") -> None:
    """Fill in the default values that the file declares, which NetworkX only records."""
    for key, entities in (("node_default", graph.nodes(data=True)), ("edge_default", graph.edges(data=True))):
        defaults = graph.graph.get(key, {})
        for *_, attributes in entities:
            attributes.update(defaults | attributes)


def read_matrix_graph(path: Path, options: ReadOptions) -> tuple[GraphTables, ColumnRoles]:
    """Read a Matrix Market file with a node for each row, or if it is rectangular for each row and each column."""
    with report_read_errors(path, options):
        matrix = read_matrix_edges(path, options)
    if not all(matrix.shape):
        raise InputError(f"{path} is an empty matrix.")
    edges = collect_table(str(path), matrix.stream)
    if edges.declared.is_bipartite:
        relation = Relation("row", "has", "column")
        node_counts = dict(zip(relation.endpoint_types, matrix.shape, strict=True))
    else:
        relation = Relation()
        node_counts = {"": matrix.shape[0]}
    check_node_count(sum(node_counts.values()))
    nodes = {
        node_type: Table(f"The nodes in {path}", {"id": pa.array(np.arange(1, count + 1))}, RowNumbers(count))
        for node_type, count in node_counts.items()
    }
    roles = ColumnRoles(directed=not matrix.is_symmetric and not relation.is_bipartite)
    return GraphTables(nodes, {relation: edges}), roles
