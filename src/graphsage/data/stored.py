"""Converting a dataset's columns to and from the compact form that a store holds."""

from dataclasses import replace

from graphsage.data.bfloat16 import cast_vectors_to_bfloat16, cast_vectors_to_float32
from graphsage.data.dataset import Dataset
from graphsage.data.spill import take_rows


def compact_columns(dataset: Dataset, *, use_bfloat16: bool) -> Dataset:
    """Drop the endpoint columns, which the node indices determine, and optionally round node vectors to bfloat16."""
    edges = {}
    for relation, edge_table in dataset.edges.items():
        table = edge_table.table
        columns = {name: values for name, values in table.columns.items() if name not in edge_table.endpoint_columns}
        edges[relation] = replace(edge_table, table=replace(table, columns=columns, python_objects={}))
    nodes = dataset.nodes
    if use_bfloat16:
        nodes = {
            node_type: replace(entities, table=cast_vectors_to_bfloat16(entities.table))
            for node_type, entities in nodes.items()
        }
    return replace(dataset, nodes=nodes, edges=edges)


def restore_input_columns(dataset: Dataset) -> Dataset:
    """Undo `compact_columns` for a stored dataset: restore the endpoint columns, and convert vectors to float32."""
    if not dataset.is_stored:
        return dataset
    nodes = {
        node_type: replace(entities, table=cast_vectors_to_float32(entities.table))
        for node_type, entities in dataset.nodes.items()
    }
    edges = {}
    for relation, edge_table in dataset.edges.items():
        columns = {}
        for header, node_type, indices in zip(
            edge_table.endpoint_columns, relation.endpoint_types, (edge_table.sources, edge_table.targets), strict=True
        ):
            rows = indices - dataset.node_ranges[node_type].start
            columns[header] = take_rows([nodes[node_type].ids.values], rows)[0]
        table = replace(edge_table.table, columns=columns | edge_table.table.columns)
        edges[relation] = replace(edge_table, table=table)
    return replace(dataset, nodes=nodes, edges=edges)
