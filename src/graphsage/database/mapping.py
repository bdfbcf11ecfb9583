"""Mapping a database to a typed graph: a table is a node type, and a foreign key or a link table is a relation."""

import logging
from collections.abc import Container
from dataclasses import replace

import numpy as np
import pyarrow as pa

from graphsage.config import ColumnRoles
from graphsage.data.dataset import Dataset, EdgeTable, EntityTable, Relation
from graphsage.data.ids import Ids
from graphsage.data.spill import take_rows
from graphsage.data.table import Table, normalize_name, to_numpy_mask
from graphsage.database.implicit_tables import build_implicit_tables
from graphsage.database.join import JoinCache
from graphsage.database.keys import get_key_columns, read_keys, validate_unique
from graphsage.database.schema import DatabaseSchema, ForeignKey, get_key_relation
from graphsage.database.schema_file import format_schema
from graphsage.errors import InputError, format_count, quote_value
from graphsage.graph.validation import check_node_count
from graphsage.storage.spill import compute_in_chunks

logger = logging.getLogger(__name__)

_ENDPOINT_COLUMNS = ("source", "target")
_MICROSECONDS_PER_SECOND = 1e6


def build_dataset(joins: JoinCache, schema: DatabaseSchema) -> Dataset:
    """Return the graph of a database. Its roles hold the schema, the time columns, the codes and the edge features."""
    if not any(table.foreign_keys for table in schema.tables.values()):
        raise InputError(
            f"No foreign key joins the tables of {joins.database.name}. "
            "Write the schema with `write_schema`, add the keys, and give the file as `schema`."
        )
    if any(table.implicit for table in schema.tables.values()):
        joins = JoinCache(build_implicit_tables(joins.database, schema))
    return _DatasetBuilder(joins, schema).build_dataset()


def _make_unused_name(name: str, used_names: Container[str]) -> str:
    """Extend `name` until it differs from `used_names`, which are normalized."""
    while normalize_name(name) in used_names:
        name = f"row {name}"
    return name


def _list_normalized_names(table: Table) -> set[str]:
    return set(map(normalize_name, table.columns))


def to_time_array(times: np.ndarray, *, is_date: bool) -> pa.Array:
    """Return parsed `times` as timestamps or as plain numbers, with null for NaN."""
    is_missing = np.isnan(times)
    if not is_date:
        return pa.array(times, mask=is_missing)
    microseconds = np.round(np.nan_to_num(times) * _MICROSECONDS_PER_SECOND).astype(np.int64)
    return pa.array(microseconds, pa.timestamp("us"), mask=is_missing)


class _DatasetBuilder:
    def __init__(self, joins: JoinCache, schema: DatabaseSchema) -> None:
        self._joins = joins
        self._schema = schema
        self._nodes: dict[str, EntityTable] = {}
        self._node_offsets: dict[str, int] = {}
        self._edges: dict[Relation, EdgeTable] = {}
        self._time_columns: dict[str, str] = {}  # By node type or relation.
        self._edge_features: list[str] = []
        self._categories: list[str] = []

    def build_dataset(self) -> Dataset:
        tables = dict(sorted(self._schema.tables.items()))
        node_count = 0
        for name, table in tables.items():
            if not table.link:
                self._add_node_type(name)
                self._node_offsets[name] = node_count
                node_count += len(self._nodes[name])
                check_node_count(node_count)
        if not node_count:
            raise InputError(f"The tables of {self._joins.database.name} have no rows.")
        for name, table in tables.items():
            if table.link:
                self._add_link_relation(name)
            else:
                self._add_key_relations(name)

        link_relations = [self._schema.get_link_relation(name) for name, table in tables.items() if table.link]
        roles = ColumnRoles(
            schema=format_schema(self._schema),
            directed=True,
            relation=str(link_relations[0]) if len(link_relations) == 1 else None,
            table_time=tuple(f"{name}={column}" for name, column in self._time_columns.items()),
            edge_feature=tuple(dict.fromkeys(self._edge_features)),
            column_type=tuple(f"{name}=category" for name in dict.fromkeys(self._categories)),
        )
        return Dataset(self._nodes, dict(sorted(self._edges.items())), roles)

    def _select_columns(self, table_name: str, graph_name: str) -> Table:
        """Return the features and the time of a table, and record their roles under its name in the graph."""
        table_schema = self._schema.tables[table_name]
        table = self._joins.database.get_table(table_name)
        unused_names = {*table_schema.ignore, *table_schema.foreign_key_columns}
        if len(table_schema.key) == 1:
            unused_names.update(table_schema.key)
        for _, foreign_key in self._schema.iter_references(table_name):
            if len(foreign_key.references) == 1:
                unused_names.update(foreign_key.references)
        unused_headers = set(map(table.find_column, unused_names))
        columns = {header: values for header, values in table.columns.items() if header not in unused_headers}

        for name in table_schema.categories:
            if name not in unused_names:
                self._categories.append(table.get_column(name, ", which the schema lists in categories").name)
        if table_schema.time is not None:
            time_column = table.get_column(table_schema.time, ", which the schema names as its time")
            self._time_columns[graph_name] = time_column.name
            columns[time_column.name] = time_column.values
        elif table_schema.time_from:
            header = _make_unused_name("time", _list_normalized_names(table))
            is_date = self._joins.get_time_format(self._schema, table_name).is_date
            self._time_columns[graph_name] = header
            columns[header] = to_time_array(self._joins.read_row_times(self._schema, table_name), is_date=is_date)
        return replace(table, columns=columns)

    def _add_node_type(self, table_name: str) -> None:
        key = self._schema.tables[table_name].key
        table = self._joins.database.get_table(table_name)
        keys = read_keys(table, key) if key else pa.array(np.arange(1, len(table) + 1))
        if keys.null_count:
            row = to_numpy_mask(keys.is_null()).argmax()
            column = next(column for column in get_key_columns(table, key) if not column.text[row].is_valid)
            raise column.make_error("is not a key. Fill it in, or correct the key in `schema`.", row)
        validate_unique(table, key, keys)
        if len(key) == 1:
            id_column = table.get_column(key[0])
            header = id_column.name
            id_values = id_column.values
            ids = Ids.from_column(table, header, keys)
        else:
            header = _make_unused_name("id", _list_normalized_names(table))
            id_values = keys.cast(pa.large_string()) if table.is_untyped else keys
            ids = Ids(keys, keys)
        features = self._select_columns(table_name, table_name)
        self._nodes[table_name] = EntityTable(
            replace(features, columns={header: id_values} | features.columns), ids, header
        )

    def _resolve_rows(self, table_name: str, foreign_key: ForeignKey) -> np.ndarray:
        """Return the referenced rows, with -1 for a null or dangling key, and report the dangling ones."""
        rows, is_present = self._joins.resolve_foreign_key(self._schema, table_name, foreign_key)
        is_dangling = is_present & (rows < 0)
        if is_dangling.any():
            table = self._joins.database.get_table(table_name)
            logger.warning(
                f"{table.origin}: in {format_count(int(is_dangling.sum()), 'row')}, such as row "
                f"{table.row_numbers[is_dangling.argmax()]}, {quote_value(foreign_key.name)} refers to no row of "
                f"{quote_value(foreign_key.table)}. It counts as empty."
            )
        return rows

    def _compute_visible_mask(self, table_name: str) -> np.ndarray:
        """Return a mask of the rows that may have edges. An event without a time could reveal the future."""
        table = self._joins.database.get_table(table_name)
        if not self._schema.tables[table_name].is_timed or self._schema.list_history_tables(table_name):
            return np.ones(len(table), bool)
        is_missing = np.isnan(self._joins.read_row_times(self._schema, table_name))
        if is_missing.any():
            logger.warning(
                f"{table.origin}: left out the foreign keys of {format_count(int(is_missing.sum()), 'row')} "
                f"with no time, such as row {table.row_numbers[is_missing.argmax()]}."
            )
        return ~is_missing

    def _add_key_relations(self, table_name: str) -> None:
        foreign_keys = self._schema.tables[table_name].foreign_keys
        if not foreign_keys:
            return
        table = self._joins.database.get_table(table_name)
        is_visible = self._compute_visible_mask(table_name)
        no_features = Table(table.origin, {}, table.row_numbers)
        rows = np.arange(len(table), dtype=np.int32)
        for foreign_key in foreign_keys:
            endpoint_rows = (rows, self._resolve_rows(table_name, foreign_key))
            relation = get_key_relation(table_name, foreign_key)
            self._add_relation(relation, no_features, _ENDPOINT_COLUMNS, endpoint_rows, is_visible)

    def _add_link_relation(self, table_name: str) -> None:
        source_key, target_key = self._schema.tables[table_name].foreign_keys
        relation = self._schema.get_link_relation(table_name)
        table = self._select_columns(table_name, str(relation))
        time_header = self._time_columns.get(str(relation))
        # `edge_feature` names a column of all edge tables, so no feature may be named like an endpoint.
        headers = {
            header: header if header == time_header else _make_unused_name(header, _ENDPOINT_COLUMNS)
            for header in table.columns
        }
        table = replace(table, columns={headers[header]: values for header, values in table.columns.items()})
        self._edge_features += [header for header in table.columns if header != time_header]
        endpoint_rows = (self._resolve_rows(table_name, source_key), self._resolve_rows(table_name, target_key))
        endpoint_columns = (
            (source_key.name, target_key.name) if source_key.name != target_key.name else _ENDPOINT_COLUMNS
        )
        self._add_relation(relation, table, endpoint_columns, endpoint_rows, self._compute_visible_mask(table_name))

    def _add_relation(
        self,
        relation: Relation,
        features: Table,
        endpoint_columns: tuple[str, str],
        endpoint_rows: tuple[np.ndarray, np.ndarray],
        is_visible: np.ndarray,
    ) -> None:
        """Add an edge for each visible row of `features` that has both endpoints."""
        source_rows, target_rows = endpoint_rows
        is_edge = is_visible & (source_rows >= 0) & (target_rows >= 0)
        if not is_edge.all():
            edge_rows = np.flatnonzero(is_edge)
            features = features.take(edge_rows)
            source_rows = source_rows[edge_rows]
            target_rows = target_rows[edge_rows]
        id_columns = {
            endpoint_columns[0]: self._take_ids(relation.source, source_rows),
            endpoint_columns[1]: self._take_ids(relation.target, target_rows),
        }
        if features.is_untyped:
            id_columns = {header: ids.cast(pa.large_string()) for header, ids in id_columns.items()}
        table = replace(features, columns=id_columns | features.columns)
        sources = self._to_node_indices(relation.source, source_rows)
        targets = self._to_node_indices(relation.target, target_rows)
        self._edges[relation] = EdgeTable(table, sources, targets, endpoint_columns)

    def _take_ids(self, node_type: str, rows: np.ndarray) -> pa.Array:
        ids = self._nodes[node_type].ids.values
        is_every_row = len(rows) == len(ids) and bool((np.diff(rows) == 1).all())
        return ids if is_every_row else take_rows([ids], rows)[0]

    def _to_node_indices(self, node_type: str, rows: np.ndarray) -> np.ndarray:
        offset = self._node_offsets[node_type]
        return compute_in_chunks(len(rows), row_bytes=4, compute=lambda chunk: rows[chunk] + offset)
