"""Fitting, applying and describing the encoders of all columns of a table."""

import logging
from collections.abc import Iterable, Mapping, Sequence
from itertools import groupby
from typing import NamedTuple, TypeAlias, cast

import numpy as np

from graphsage.config import ColumnRoles
from graphsage.data.dataset import Dataset, EntityTable
from graphsage.data.table import Column, RowNumbers, Table
from graphsage.errors import InputError, format_count, format_examples
from graphsage.features.encoders.base import ColumnEncoder, EncodedValues
from graphsage.features.encoders.number_batch import NumberBatchEncoder, supports_batch_encoding
from graphsage.features.encoders.numeric import NumberEncoder
from graphsage.features.type_inference import SkippedColumn, fit_encoder

logger = logging.getLogger(__name__)

FittedColumns: TypeAlias = dict[str, ColumnEncoder | SkippedColumn]

# A sample of this size is enough to fit the encoder of a larger column.
_MAX_FITTED_ROWS = 1 << 20
_MAX_FITTED_BYTES = 1 << 26

_MAX_LISTED_COLUMNS = 40
_MAX_NAME_PADDING = 30


class ColumnSpan(NamedTuple):
    """The range of features that one of the user's columns produces."""

    name: str
    features: slice


def fit_column_encoders(
    table: Table, columns: Sequence[Column], column_types: Mapping[str, str], *, table_row_count: int | None
) -> FittedColumns:
    """Fit an encoder to each of `columns`.

    Args:
        table: The table that the columns belong to.
        columns: The columns to encode.
        column_types: The types that the user gave, by column name. Other types are inferred.
        table_row_count: The size of the table including held-out rows. With None, no column is skipped as an id.

    Returns:
        By column name, its encoder or the reason why it is skipped.
    """
    types_by_header = {table.find_column(name): column_type for name, column_type in column_types.items()}
    fitted_columns: FittedColumns = {}
    for column in columns:
        column_type = types_by_header.get(column.name)
        if column.name == table.declared.row_names and column_type is None:
            fitted_columns[column.name] = SkippedColumn("row names")
        else:
            rows = _select_fitted_rows(column)
            fitted_columns[column.name] = fit_encoder(rows, column_type=column_type, table_row_count=table_row_count)
    return fitted_columns


def _select_fitted_rows(column: Column) -> Column:
    """Subsample a large column, and drop the rows of nodes that occur only in edges, which have row number 0."""
    rows_within_bytes = int(len(column) * _MAX_FITTED_BYTES / max(column.values.nbytes, 1))
    column = column.subsample(max(min(_MAX_FITTED_ROWS, rows_within_bytes), 1))
    if isinstance(column.row_numbers, RowNumbers) or column.row_numbers.all():
        return column
    return column.take(np.flatnonzero(column.row_numbers))


def collect_encoders(fitted_columns: FittedColumns) -> list[ColumnEncoder]:
    """Return the encoders sorted by column name, so that the table's column order does not affect the model."""
    results = [fitted_columns[name] for name in sorted(fitted_columns, key=str.casefold)]
    return [result for result in results if isinstance(result, ColumnEncoder)]


class TableEncoder:
    """Applies `encoders` to their columns of any table. Keep it for repeated use on a few rows.

    Attributes:
        width: The number of features.
        dense_width: How many of them belong to dense encoders.
    """

    def __init__(self, encoders: Sequence[ColumnEncoder]) -> None:
        self.width = sum(encoder.width for encoder in encoders)
        self.dense_width = sum(encoder.width for encoder in encoders if encoder.is_dense)
        self._column_names = [encoder.column for encoder in encoders]
        self._encoders: list[ColumnEncoder | NumberBatchEncoder] = []
        for is_batched, group in groupby(encoders, supports_batch_encoding):
            if is_batched:
                self._encoders.append(NumberBatchEncoder(cast(list[NumberEncoder], list(group))))
            else:
                self._encoders.extend(group)

    def encode(self, table: Table) -> list[EncodedValues]:
        """Return matrices of `len(table)` rows, to be concatenated horizontally. One may cover several columns.

        Raises:
            InputError: If `table` lacks a column, or a cell cannot be parsed.
        """
        missing_names = [name for name in self._column_names if table.find_column(name) is None]
        if missing_names:
            raise InputError(
                f"{table.origin} lacks {format_examples(missing_names, max_count=10)}, which the model was trained "
                "with. Add the column; its cells may be empty."
            )
        matrices: list[EncodedValues] = []
        for encoder in self._encoders:
            if isinstance(encoder, NumberBatchEncoder):
                matrices.extend(encoder.iter_matrices(table))
            else:
                matrices.append(encoder.encode(table.get_column(encoder.column)))
        return matrices


def encode_columns(encoders: Sequence[ColumnEncoder], table: Table) -> list[EncodedValues]:
    """Return the result of `TableEncoder.encode` for a single table."""
    return TableEncoder(encoders).encode(table)


def to_dense_array(matrix: EncodedValues) -> np.ndarray:
    """Return `matrix` as a NumPy array, without a copy if it is one."""
    return matrix if isinstance(matrix, np.ndarray) else matrix.toarray()


def concat_dense(matrices: Sequence[EncodedValues]) -> np.ndarray:
    """Concatenate dense and sparse `matrices` horizontally, into a dense one."""
    arrays = [to_dense_array(matrix) for matrix in matrices]
    return arrays[0] if len(arrays) == 1 else np.hstack(arrays)


def get_column_spans(encoders: Sequence[ColumnEncoder], start: int, *, prefix: str = "") -> list[ColumnSpan]:
    """Return the feature range of each encoder if the first begins at `start`. `prefix` precedes each name."""
    spans = []
    for encoder in encoders:
        stop = start + encoder.width
        spans.append(ColumnSpan(prefix + encoder.column, slice(start, stop)))
        start = stop
    return spans


def format_column_descriptions(descriptions: Iterable[tuple[str, str]]) -> list[str]:
    """Format (column name, description) pairs as one line for each column, or in a wide table for each type."""
    descriptions = list(descriptions)
    if len(descriptions) <= _MAX_LISTED_COLUMNS:
        padding = min(_MAX_NAME_PADDING, max((len(name) for name, _ in descriptions), default=0))
        return [f"  {name:{padding}}  {description}" for name, description in descriptions]

    names_by_type: dict[str, list[str]] = {}
    for name, description in descriptions:
        type_description = description.partition(" of ")[0]  # "category of 5 values" becomes "category".
        names_by_type.setdefault(type_description, []).append(name)
    return [
        f"  {format_count(len(names), 'column')}  {type_description}: {format_examples(names, max_count=8)}"
        for type_description, names in names_by_type.items()
    ]


def format_node_heading(node_type: str) -> str:
    """Return the line that introduces the columns of `node_type`, which is blank in a homogeneous graph."""
    return f"Node ({node_type}) columns:" if node_type else "Node columns:"


def log_fitted_columns(heading: str, fitted_columns: FittedColumns) -> None:
    """Log how each column is encoded. Those that are skipped are named in a warning, which a quiet run shows too."""
    descriptions = []
    names_by_reason: dict[str, list[str]] = {}
    for name, result in fitted_columns.items():
        if isinstance(result, SkippedColumn):
            names_by_reason.setdefault(result.reason, []).append(name)
        else:
            descriptions.append((name, result.describe()))
    if descriptions:
        logger.info("\n".join([heading, *format_column_descriptions(descriptions)]))
    for reason, names in names_by_reason.items():
        all_names = format_examples(names, max_count=len(names))
        logger.warning(f"{heading.removesuffix(':')} left out ({reason}): {all_names}.")


def describe_node_columns(dataset: Dataset) -> list[str]:
    """Return lines of text with the role or the inferred type of each column of each node table."""
    lines = []
    for node_type, nodes in dataset.nodes.items():
        descriptions = _describe_table_columns(nodes, dataset.roles)
        if descriptions:
            lines.append(format_node_heading(node_type))
            lines.extend(format_column_descriptions(descriptions.items()))
    return lines


def _describe_table_columns(nodes: EntityTable, roles: ColumnRoles) -> dict[str, str]:
    table = nodes.table
    columns = [column for column in table if column.name != nodes.id_column]
    fitted_columns = fit_column_encoders(table, columns, roles.column_types, table_row_count=len(table))
    descriptions = {name: result.describe() for name, result in fitted_columns.items()}

    role_descriptions = {
        roles.label: "the label",
        roles.split: "the split",
        roles.sample_weight: "the example's weight",
        roles.graph_id: "the graph",
        roles.node_time: "the node's time",
        roles.label_time: "the label's time",
    }
    for name in roles.ignore:
        role_descriptions[name] = "ignored"
    for role_column, description in role_descriptions.items():
        header = table.find_column(role_column)
        if header:
            descriptions[header] = description
    return descriptions
