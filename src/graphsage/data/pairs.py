"""Resolving a table of node pairs to score against a dataset."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from graphsage.data.dataset import Dataset, EdgeTable, EntityTable, Relation
from graphsage.data.id_resolution import ForeignKey, resolve_foreign_keys
from graphsage.data.ids import normalize_ids, validate_no_missing_ids
from graphsage.data.table import Table
from graphsage.errors import InputError

# A few pairs may all name new nodes. A longer table must name at least one known node, or its columns are wrong.
_MAX_UNCHECKED_PAIRS = 10
_ANY_OVERLAP = 1e-12


class ResolvedPairs(NamedTuple):
    dataset: Dataset  # With a node for each new id.
    pairs: EdgeTable  # In the node indices of that dataset.


def resolve_pairs(
    dataset: Dataset, table: Table, endpoint_columns: tuple[str, str], relation: Relation
) -> ResolvedPairs:
    """Resolve the pairs of `relation` in `table`. Unknown ids become nodes with null columns and no edges."""
    node_tables = dict(dataset.nodes)
    min_overlap = _ANY_OVERLAP if len(table) > _MAX_UNCHECKED_PAIRS else 0.0
    rows_by_side: dict[int, np.ndarray] = {}  # 0 is source, 1 is target.
    for node_type in dict.fromkeys(relation.endpoint_types):
        entities = node_tables[node_type]
        sides = [side for side, endpoint_type in enumerate(relation.endpoint_types) if endpoint_type == node_type]
        columns = [table.get_column(endpoint_columns[side]) for side in sides]
        node_keys, *pair_keys = normalize_ids([entities.ids.to_column(), *columns])
        for column, keys in zip(columns, pair_keys, strict=True):
            validate_no_missing_ids(column, keys)
        resolved = resolve_foreign_keys(
            replace(entities, ids=replace(entities.ids, keys=node_keys)),
            [ForeignKey(table, endpoint_columns[side]) for side in sides],
            pair_keys,
            min_overlap=min_overlap,
        )
        rows_by_side.update(zip(sides, resolved.indices, strict=True))
        if len(resolved.nodes) > len(entities):
            node_tables[node_type] = resolved.nodes

    dataset = _extend_nodes(dataset, node_tables)
    sources = rows_by_side[0] + dataset.node_ranges[relation.source].start
    targets = rows_by_side[1] + dataset.node_ranges[relation.target].start
    return ResolvedPairs(dataset, EdgeTable(table, sources, targets, endpoint_columns))


def _extend_nodes(dataset: Dataset, node_tables: dict[str, EntityTable]) -> Dataset:
    """Replace the node tables by ones with appended rows, and renumber the edges."""
    extended = replace(dataset, nodes=node_tables)
    if extended.num_nodes == dataset.num_nodes:
        return dataset
    if dataset.is_from_tensors:
        raise InputError(f"The pairs name nodes that the graph lacks. Its nodes are 0 to {dataset.num_nodes - 1}.")
    new_indices = np.concatenate(
        [extended.get_node_indices(node_type)[: len(entities)] for node_type, entities in dataset.nodes.items()]
    ).astype(np.int32)
    edges = {
        relation: replace(edge_table, sources=new_indices[edge_table.sources], targets=new_indices[edge_table.targets])
        for relation, edge_table in dataset.edges.items()
    }
    node_times = None
    if dataset.node_times is not None:
        node_times = np.full(extended.num_nodes, -np.inf)
        node_times[new_indices] = dataset.node_times
    return replace(extended, edges=edges, node_times=node_times, graphs=None, graph_indices=None)
