"""Resolving the endpoint columns that refer to one node type against that type's node table."""

import logging
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from graphsage.data.dataset import EntityTable
from graphsage.data.ids import (
    EXAMPLE_COUNT,
    SCOPE_SEPARATOR,
    Ids,
    find_key_indices,
    normalize_ids,
    validate_no_missing_ids,
)
from graphsage.data.table import Table, to_numpy_mask
from graphsage.errors import InputError, format_count, format_examples, quote_value
from graphsage.graph.validation import check_node_count
from graphsage.runtime.memory import split_into_chunks
from graphsage.storage.spill import SpillableArrayBuilder, make_index_mask

logger = logging.getLogger(__name__)

# Below this fraction of common ids, the tables are more likely mismatched than incomplete.
_MIN_OVERLAP = 0.1
_TOTALS_LABELS = ("total", "totals", "grand total")


class ForeignKey(NamedTuple):
    """A column of an edge table that refers to nodes."""

    table: Table
    header: str


class ResolvedNodes(NamedTuple):
    nodes: EntityTable
    indices: list[np.ndarray]  # For each foreign key, the int32 row in `nodes` of each value, or -1 if it is missing.


def join_node_table(
    table: Table, id_column: str, foreign_keys: list[ForeignKey], *, graph_id: str | None, check_totals_row: bool
) -> ResolvedNodes:
    """Deduplicate one type's node table, and resolve the columns that refer to it.

    Args:
        table: The node table, which may have no rows.
        id_column: The header of its id column.
        foreign_keys: The endpoint columns that refer to this type.
        graph_id: The column that names each row's graph. If all edge tables have it too, a node id only needs to be
            unique within its graph.
        check_totals_row: Raise `InputError` if the last row looks like a spreadsheet's totals.
    """
    columns = [table.get_column(id_column), *(key.table.get_column(key.header) for key in foreign_keys)]
    keys = normalize_ids(columns, keep_signed_integers=True)
    if graph_id and all(key.table.find_column(graph_id) for key in foreign_keys):
        graph_columns = [table.get_column(graph_id), *(key.table.get_column(graph_id) for key in foreign_keys)]
        keys = list(map(_join_scoped_keys, normalize_ids(graph_columns), keys))
    listed_nodes = deduplicate_entities(table, id_column, keys[0])
    resolved = resolve_foreign_keys(listed_nodes, foreign_keys, keys[1:])
    if check_totals_row:
        _validate_no_totals_row(listed_nodes, id_column, resolved.indices)
    return resolved


def _join_scoped_keys(graph_keys: pa.Array, node_keys: pa.Array) -> pa.Array:
    dtype = pa.large_string()
    return pc.binary_join_element_wise(graph_keys.cast(dtype), node_keys.cast(dtype), pa.scalar(SCOPE_SEPARATOR, dtype))


def deduplicate_entities(table: Table, id_column: str, keys: pa.Array) -> EntityTable:
    """Merge identical rows with the same key. Raise `InputError` if such rows differ, or if a key is null."""
    column = table.get_column(id_column)
    check_node_count(len(table))
    validate_no_missing_ids(column, keys)
    entities = EntityTable(table, Ids.from_column(table, id_column, keys), id_column)
    if entities.ids.is_sorted():
        return entities
    encoded = keys.dictionary_encode()
    if len(encoded.dictionary) == len(keys):
        return entities

    codes = np.asarray(encoded.indices)
    first_rows = np.unique(codes, return_index=True)[1]
    original_rows = first_rows[codes]
    duplicate_rows = np.flatnonzero(original_rows != np.arange(len(keys)))
    for other_column in table:
        duplicates = other_column.values.take(duplicate_rows)
        originals = other_column.values.take(original_rows[duplicate_rows])
        if other_column.name == id_column or duplicates.equals(originals):
            continue
        for row, duplicate, original in zip(duplicate_rows, duplicates, originals, strict=True):
            if repr(duplicate.as_py()) != repr(original.as_py()):  # Unlike ==, this treats NaN as equal to NaN.
                raise column.make_error(
                    f"is also the id in row {table.row_numbers[original_rows[row]]}, with another "
                    f"{quote_value(other_column.name)}. Keep one of the rows, or name the id column with `id`.",
                    row,
                )
    logger.info(f"{table.origin}: merged {format_count(len(duplicate_rows), 'repeated row')}.")
    return entities.take(first_rows)


def _validate_no_totals_row(nodes: EntityTable, id_column: str, referenced_rows: list[np.ndarray]) -> None:
    last_row = len(nodes) - 1
    if last_row <= 0 or str(nodes.ids.keys[last_row].as_py()).lower().strip(":") not in _TOTALS_LABELS:
        return
    if not any((rows == last_row).any() for rows in referenced_rows):
        problem = "looks like a row of totals, not a node. Remove the row."
        raise nodes.table.get_column(id_column).make_error(problem, last_row)


def resolve_foreign_keys(
    nodes: EntityTable, foreign_keys: list[ForeignKey], keys: list[pa.Array], *, min_overlap: float = _MIN_OVERLAP
) -> ResolvedNodes:
    """Look up each foreign key among `nodes`. Unknown ids are appended as nodes with null columns.

    Args:
        nodes: The listed nodes.
        foreign_keys: The columns that refer to them.
        keys: The normalized values of each foreign key.
        min_overlap: Raise `InputError` if the ids on both sides are less than this fraction of the smaller side.
    """
    ids = nodes.ids
    indices = []
    unknown_origin = ""
    for foreign_key, column_keys in zip(foreign_keys, keys, strict=True):
        column_indices, ids = _resolve_column(foreign_key, column_keys, ids)
        indices.append(column_indices)
        if len(ids) > len(nodes) and not unknown_origin:
            unknown_origin = foreign_key.table.origin
    listed_count = len(nodes)
    added_count = len(ids) - listed_count
    if not added_count:
        return ResolvedNodes(nodes, indices)

    if listed_count:
        # One extra entry receives the -1 of missing values.
        is_referenced = np.any([make_index_mask(len(ids) + 1, column_indices) for column_indices in indices], axis=0)
        common_count = int(is_referenced[:listed_count].sum())
        added_ids = _format_id_examples(ids, listed_count, len(ids))
        if common_count < min_overlap * min(listed_count, common_count + added_count):
            raise InputError(
                f"{nodes.table.origin} and {unknown_origin} share almost no ids. The nodes are "
                f"{_format_id_examples(ids, 0, listed_count)}, and the edges name {added_ids}. "
                "Choose the right columns with `id`, `source` and `target`."
            )
        logger.warning(
            f"{unknown_origin} names {format_count(added_count, 'id')} with no node row, "
            f"kept with missing features: {added_ids}."
        )
    return ResolvedNodes(replace(nodes, table=nodes.table.append_null_rows(added_count), ids=ids), indices)


def _format_id_examples(ids: Ids, start: int, stop: int) -> str:
    return format_examples(ids.take(np.arange(start, min(start + EXAMPLE_COUNT, stop))).to_list())


def _resolve_column(foreign_key: ForeignKey, keys: pa.Array, ids: Ids) -> tuple[np.ndarray, Ids]:
    """Return the index of each of `keys`, and `ids` extended by the unknown keys in order of first occurrence."""
    builder = SpillableArrayBuilder()
    # Each chunk rebuilds a lookup table of all ids, so it must have at least as many rows to amortize that.
    for chunk in split_into_chunks(len(keys), row_bytes=16, min_rows=2 * len(ids)):
        chunk_keys = keys[chunk].cast(ids.keys.type)
        indices = find_key_indices(chunk_keys, ids.keys)
        unknown_rows = np.flatnonzero((indices < 0) & to_numpy_mask(chunk_keys.is_valid()))
        if len(unknown_rows):
            encoded = chunk_keys.take(unknown_rows).dictionary_encode()
            codes = np.asarray(encoded.indices)
            first_rows = np.empty(len(encoded.dictionary), np.int64)
            first_rows[codes[::-1]] = unknown_rows[::-1]  # The last write wins, so reversed order keeps the first row.
            check_node_count(len(ids) + len(first_rows))
            indices[unknown_rows] = len(ids) + codes
            defining_rows = foreign_key.table.take(chunk.start + first_rows)
            ids = ids.concat(Ids.from_column(defining_rows, foreign_key.header, encoded.dictionary))
        builder.append(indices)
    return builder.build(), ids
