"""The rows that `label_event` names, and the entity that each of them belongs to."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from graphsage.data.dataset import Dataset, Relation
from graphsage.data.table import Column, Table, normalize_name
from graphsage.database.names import find_table_name
from graphsage.database.schema import get_key_relation
from graphsage.database.schema_file import read_schema
from graphsage.errors import InputError, format_examples, quote_value

_MAX_LISTED_TABLES = 20


class Events(NamedTuple):
    """The rows of an event table.

    Attributes:
        times: Each row's time, which is -inf if it has none.
        entity_rows: The row of its entity in the labeled table, or -1.
        column: The column to aggregate, if one is named.
    """

    times: np.ndarray
    entity_rows: np.ndarray
    column: Column | None


@dataclass(frozen=True)
class _KeyPath:
    """A way from the event rows to a node type: one of their keys, followed by the foreign keys in `relations`."""

    key_name: str
    key_nodes: np.ndarray
    relations: tuple[Relation, ...]
    node_type: str

    @property
    def names(self) -> list[str]:
        return [self.key_name, *(relation.name for relation in self.relations)]


def list_key_relations(dataset: Dataset) -> list[Relation]:
    """Return the relations that are foreign keys, in which each source node has at most one target."""
    if dataset.roles.schema is None:
        return []
    tables = read_schema(dataset.roles.schema).tables
    relations = (get_key_relation(name, key) for name, table in tables.items() for key in table.foreign_keys)
    return [relation for relation in relations if relation in dataset.edges]


def find_events(dataset: Dataset, entity_type: str) -> Events:
    """Return the events that `roles.label_event` names, in a dataset whose times are parsed."""
    key_relations = list_key_relations(dataset)
    links = {relation.name: relation for relation in dataset.edges if relation not in key_relations}
    table_name, column_name = _parse_event_name(str(dataset.roles.label_event), [*dataset.nodes, *links])
    if table_name in dataset.nodes:
        table = dataset.nodes[table_name].table
        nodes = dataset.get_node_indices(table_name)
        times = None if dataset.node_times is None else dataset.node_times[nodes]
        paths = [
            _KeyPath(relation.name, _lookup_targets(dataset, relation, nodes), (), relation.target)
            for relation in key_relations
            if relation.source == table_name
        ]
    else:
        edges = dataset.edges[links[table_name]]
        table = edges.table
        times = None if edges.is_static else edges.times
        endpoints = (edges.sources, edges.targets)
        sides = zip(edges.endpoint_columns, endpoints, links[table_name].endpoint_types, strict=True)
        paths = [_KeyPath(header, nodes, (), node_type) for header, nodes, node_type in sides]
    if times is None or not np.isfinite(times).any():
        raise InputError(f"`label_event` {quote_value(table_name)} has no rows with a time. Name its time in `schema`.")

    path = _select_path(dataset, table_name, _find_shortest_paths(dataset, paths, key_relations, entity_type))
    nodes = path.key_nodes
    for relation in path.relations:
        nodes = _lookup_targets(dataset, relation, nodes)
    entity_rows = np.where(nodes >= 0, nodes - dataset.node_ranges[entity_type].start, -1)
    return Events(times, entity_rows, _get_event_column(table, column_name))


def _get_event_column(table: Table, column_name: str | None) -> Column | None:
    return None if column_name is None else table.get_column(column_name, " for `label_event`")


def _parse_event_name(event: str, table_names: list[str]) -> tuple[str, str | None]:
    """Split TABLE or TABLE.COLUMN. Both names may contain dots."""
    parts = event.split(".")
    for table_part_count in range(len(parts), 0, -1):
        table_name = find_table_name(".".join(parts[:table_part_count]), table_names)
        # Without its dot, "order.items" would match a table named "order_items".
        if table_name is not None and table_name.count(".") == table_part_count - 1:
            return table_name, ".".join(parts[table_part_count:]) or None
    available = format_examples(sorted(table_names), max_count=_MAX_LISTED_TABLES)
    raise InputError(
        f"`label_event` takes TABLE or TABLE.COLUMN, not {quote_value(event)}. The tables are {available}."
    )


def _lookup_targets(dataset: Dataset, relation: Relation, nodes: np.ndarray) -> np.ndarray:
    """Return the node that each of `nodes` refers to. The index -1 stands for none, in both arrays."""
    edges = dataset.edges[relation]
    targets = np.full(dataset.num_nodes + 1, -1, np.int32)
    targets[edges.sources] = edges.targets
    return targets[nodes]


def _find_shortest_paths(
    dataset: Dataset, paths: list[_KeyPath], key_relations: list[Relation], entity_type: str
) -> list[_KeyPath]:
    """Return the shortest extensions of `paths` to `entity_type`, through `roles.relation` if any has that key."""
    complete_paths = []
    while paths:
        complete_paths += [path for path in paths if path.node_type == entity_type]
        paths = [
            _KeyPath(path.key_name, path.key_nodes, (*path.relations, relation), relation.target)
            for path in paths
            for relation in key_relations
            if relation.source == path.node_type != entity_type
            and relation.target not in (relation.source, *(step.source for step in path.relations))
        ]
    requested_name = normalize_name(dataset.roles.relation or "")
    candidates = [
        path for path in complete_paths if requested_name in map(normalize_name, path.names)
    ] or complete_paths
    return [path for path in candidates if len(path.relations) == len(candidates[0].relations)]


def _select_path(dataset: Dataset, table_name: str, paths: list[_KeyPath]) -> _KeyPath:
    entity = quote_value(dataset.roles.node_type)
    if not paths:
        raise InputError(
            f"No foreign key leads from `label_event` {quote_value(table_name)} to `node_type` {entity}, "
            "so its rows belong to no entity."
        )
    if len(paths) > 1:
        choices = format_examples(" -> ".join(path.names) for path in paths)
        raise InputError(
            f"A row of {quote_value(table_name)} belongs to {entity} in several ways: {choices}. "
            "Name the foreign key to follow with `relation`."
        )
    return paths[0]
