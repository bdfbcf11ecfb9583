"""Inferring which columns hold the ids, and whether an edge table connects two node types."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from graphsage.config import ColumnRoles
from graphsage.data.column_names import ENDPOINT_NAMES, ID_NAMES, SOURCE_NAMES, TARGET_NAMES
from graphsage.data.dataset import Relation
from graphsage.data.id_columns import choose_endpoint_columns, choose_id_column, iter_id_candidates
from graphsage.data.id_spaces import infer_id_spaces
from graphsage.data.table import Column, Table, require_column
from graphsage.errors import InputError, format_examples, quote_value


@dataclass(frozen=True)
class GraphTables:
    """A graph's tables before their ids are resolved.

    Attributes:
        nodes: The table of each node type that has one.
        edges: The table of each relation, in the order given.
        graphs: For a collection of graphs, one row for each graph.
        has_ids_first: This package wrote the tables, with the id columns first, so nothing needs to be inferred.
    """

    nodes: dict[str, Table]
    edges: dict[Relation, Table]
    graphs: Table | None = None
    has_ids_first: bool = False

    @property
    def is_typed(self) -> bool:
        return Relation() not in self.edges


@dataclass(frozen=True)
class KeyColumns:
    """The headers on which a graph's tables are joined.

    Attributes:
        ids: The id column of each node table.
        endpoints: The source and target columns of each edge table.
        graph_id: The node column that names each node's graph.
        has_edge_header: The first line of the edge file is known to be a header, as when the user named its columns.
    """

    ids: dict[str, str]
    endpoints: dict[Relation, tuple[str, str]]
    graph_id: str | None
    has_edge_header: bool


def infer_node_types(tables: GraphTables, given: ColumnRoles, saved_roles: ColumnRoles) -> GraphTables:
    """Make a homogeneous graph bipartite if its endpoints are two kinds of entity, as `userId` and `movieId` are.

    The two types' ids may overlap, and must not be confused. Return `tables` itself if nothing changes.
    """
    is_trained_homogeneous = bool(saved_roles.source) and not saved_roles.relation
    if tables.has_ids_first or tables.is_typed or tables.graphs is not None or is_trained_homogeneous:
        return tables
    edge_table = tables.edges[Relation()]
    node_table = tables.nodes.get("")
    if node_table is not None and not len(node_table):
        return tables
    node_ids = _list_likely_ids(tables, Relation(), given, saved_roles)
    headers = find_endpoint_columns(edge_table, Relation(), given, saved_roles, strict=True, node_ids=node_ids)
    id_spaces = infer_id_spaces(edge_table, headers, next(iter(node_ids), None), saved_relation=saved_roles.relation)
    if id_spaces is None:
        return tables
    node_tables = {} if node_table is None else {id_spaces.listed_type: node_table}
    return GraphTables(node_tables, {id_spaces.relation: edge_table})


def _find_named_id(table: Table, given: ColumnRoles, saved_roles: ColumnRoles) -> str | None:
    return table.find_first_column((given.id, table.declared.id, saved_roles.id, *ID_NAMES))


def _list_likely_ids(
    tables: GraphTables, relation: Relation, given: ColumnRoles, saved_roles: ColumnRoles
) -> list[Column]:
    """Return the id columns of both endpoint types, judged without the edges. Empty unless both have a table."""
    columns = []
    for node_type in dict.fromkeys(relation.endpoint_types):
        table = tables.nodes.get(node_type)
        if table is None or not table.columns:
            return []
        header = _find_named_id(table, given, saved_roles) or table.find_first_column(list_type_headers(node_type))
        columns.append(table.get_column(header or next(iter_id_candidates(table), next(iter(table.columns)))))
    return columns


def find_key_columns(tables: GraphTables, given: ColumnRoles, saved_roles: ColumnRoles) -> KeyColumns:
    """Choose the id columns from `given`, the file's declarations, `saved_roles`, names and values, in that order."""
    graph_id = given.graph_id or saved_roles.graph_id
    endpoints = {}
    if tables.has_ids_first:
        for relation, table in tables.edges.items():
            source, target = list(table.columns)[:2]
            endpoints[relation] = (source, target)
        ids = {node_type: next(iter(table.columns)) for node_type, table in tables.nodes.items()}
        return KeyColumns(ids, endpoints, graph_id, has_edge_header=True)

    if given.id and tables.nodes:
        require_column(list(tables.nodes.values()), given.id, " for `id`")
    _require_given_endpoints(list(tables.edges.values()), given)
    for relation, table in tables.edges.items():
        node_ids = _list_likely_ids(tables, relation, given, saved_roles)
        endpoints[relation] = find_endpoint_columns(
            table, relation, given, saved_roles, strict=not tables.is_typed, node_ids=node_ids
        )
    ids = {}
    for node_type, table in tables.nodes.items():
        if not table.columns or not len(table):
            raise InputError(f"{table.origin} has no rows.")
        references = _list_references(node_type, tables, endpoints)
        type_names = [*(column.name for column in references), *list_type_headers(node_type)] if node_type else []
        named_id = _find_named_id(table, given, saved_roles) or table.find_first_column(type_names)
        ids[node_type] = named_id or choose_id_column(table, references)
    return KeyColumns(ids, endpoints, graph_id, has_edge_header=bool(given.source))


def _require_given_endpoints(edge_tables: list[Table], given: ColumnRoles) -> None:
    if given.source:
        require_column(edge_tables, given.source, " for `source`")
    if given.target:
        require_column(edge_tables, given.target, " for `target`")


def _list_references(node_type: str, tables: GraphTables, endpoints: dict[Relation, tuple[str, str]]) -> list[Column]:
    """Return the endpoint columns that refer to `node_type`."""
    return [
        tables.edges[relation].get_column(header)
        for relation, headers in endpoints.items()
        for header, endpoint_type in zip(headers, relation.endpoint_types, strict=True)
        if endpoint_type == node_type
    ]


def list_type_headers(node_type: str) -> tuple[str, ...]:
    """Return the likely headers for the ids of a named `node_type`, such as "usersid", "users" and "userid"."""
    return (f"{node_type}id", node_type, f"{node_type.removesuffix('s')}id") if node_type else ()


def find_endpoint_columns(
    table: Table,
    relation: Relation,
    given: ColumnRoles,
    saved_roles: ColumnRoles,
    *,
    strict: bool,
    node_ids: Sequence[Column] = (),
) -> tuple[str, str]:
    """Return the headers of the source and target columns of an edge table.

    Args:
        table: The edge table.
        relation: Its relation. A bipartite relation's columns may be named after its node types.
        given: The user's roles, which take precedence.
        saved_roles: A model's roles, which apply if the table has such columns.
        strict: Raise `InputError` if the table lacks a `given` column. Otherwise that name is ignored.
        node_ids: The ids of the relation's node types, with which columns that no name identifies are compared.
    """
    if len(table.columns) < 2:
        raise InputError(
            f"{table.origin} needs a source and a target column, but has only {format_examples(table.columns)}."
        )
    if strict:
        _require_given_endpoints([table], given)
    # A conventional pair of names takes precedence over single conventional names.
    paired_names = next((names for names in ENDPOINT_NAMES if all(map(table.find_column, names))), (None, None))
    source_type_names = list_type_headers(relation.source) if relation.is_bipartite else ()
    target_type_names = list_type_headers(relation.target) if relation.is_bipartite else ()
    source = table.find_first_column(
        (given.source, table.declared.source, *source_type_names, saved_roles.source, paired_names[0], *SOURCE_NAMES)
    )
    target = table.find_first_column(
        (given.target, table.declared.target, *target_type_names, saved_roles.target, paired_names[1], *TARGET_NAMES)
    )
    if source is not None and source == target:
        raise InputError(
            f"{table.origin}: {quote_value(source)} cannot be both ends of an edge. Set `source` and `target`."
        )
    if source is not None and target is not None:
        return source, target
    roles = given.with_defaults(saved_roles)
    value_headers = {table.find_column(name) for name in (roles.weight, roles.time, *roles.edge_feature)}
    return choose_endpoint_columns(table, source, target, node_ids=node_ids, value_headers=value_headers)


def complete_roles(roles: ColumnRoles, tables: GraphTables, key_columns: KeyColumns) -> ColumnRoles:
    """Return `roles` with the inferred names that a model must save."""
    first_relation = next(iter(tables.edges))
    if tables.is_typed:
        return replace(roles, graph_id=key_columns.graph_id, relation=roles.relation or str(first_relation))
    source, target = key_columns.endpoints[first_relation]
    return replace(roles, id=key_columns.ids.get("", "id"), source=source, target=target, graph_id=key_columns.graph_id)
