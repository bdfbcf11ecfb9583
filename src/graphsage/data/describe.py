"""The counts of nodes and edges that `graphsage info` prints."""

import torch

from graphsage.data.dataset import Dataset, Direction, Relation
from graphsage.data.parsing.timestamps import format_time
from graphsage.data.table import RowNumbers
from graphsage.errors import format_count, quote_value
from graphsage.graph.edge_set import has_edges


def describe_structure(dataset: Dataset) -> list[str]:
    """Return lines on each node type, each relation and the isolated nodes."""
    graph_count = f", in {format_count(len(dataset.graphs), 'graph')}" if dataset.graphs else ""
    lines = []
    for node_type, entities in dataset.nodes.items():
        node_count = format_count(len(entities), f"{node_type} node".strip())
        lines.append(f"{node_count}, with ids in {quote_value(entities.id_column)}{graph_count}")
    for relation in dataset.edges:
        lines += _describe_relation(dataset, relation)
    isolated_count = int((~dataset.compute_connected_mask()).sum())
    lines.append(f"{format_count(isolated_count, 'node')} in no edge")
    return lines


def describe_key_columns(dataset: Dataset) -> str:
    """Return a sentence that names the id column of each node table and the endpoint columns of each edge table."""
    phrases = []
    for node_type, entities in dataset.nodes.items():
        row_numbers = entities.table.row_numbers  # All are 0 if the type has no table.
        if isinstance(row_numbers, RowNumbers) or row_numbers.any():
            phrases.append(f"{node_type} nodes in {quote_value(entities.id_column)}".strip())
    for relation, edge_table in dataset.edges.items():
        source, target = map(quote_value, edge_table.endpoint_columns)
        phrases.append(f"{relation.name and relation} edges from {source} to {target}".strip())
    return f"Id columns: {'; '.join(phrases)}."


def _describe_relation(dataset: Dataset, relation: Relation) -> list[str]:
    edge_table = dataset.edges[relation]
    direction = dataset.get_directions(relation)[0]
    adjacency = edge_table.get_adjacency(direction, dataset.num_nodes)
    edge_count = adjacency.nnz
    adjective = "directed"
    if direction == Direction.BOTH:
        # A symmetric matrix holds each edge twice, but each self-loop once.
        nodes = torch.arange(dataset.num_nodes)
        edge_count = (edge_count + int(has_edges(adjacency, nodes, nodes).sum())) // 2
        adjective = "undirected"
    source, target = map(quote_value, edge_table.endpoint_columns)
    edges = format_count(edge_count, f"{relation.name or adjective} edge")
    lines = [f"{edges} from {source} to {target}, in {format_count(len(edge_table), 'row')}"]

    target_range = dataset.node_ranges[relation.target]
    degrees = adjacency.degrees[target_range.start : target_range.stop]
    if len(degrees):
        lines.append(f"Neighbors: median {int(degrees.median()):,}, maximum {int(degrees.max()):,}")
    if edge_table.times is not None and len(edge_table.times) and not edge_table.is_static:
        first_time = format_time(edge_table.times.min(), dataset.time_format)
        lines.append(f"Times from {first_time} to {format_time(edge_table.times.max(), dataset.time_format)}")
    return lines
