"""The fitted encoding of one edge table: its weights, features and blocks."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from graphsage.config import ColumnRoles
from graphsage.data.dataset import Dataset, Direction, EdgeTable, Relation, get_directions, is_directed
from graphsage.data.parsing.dates import read_seconds
from graphsage.data.parsing.number_styles import NumberStyle
from graphsage.data.parsing.numbers import read_numbers, to_float64
from graphsage.data.table import Column, Table
from graphsage.errors import format_examples, quote_value
from graphsage.features.coalesce import build_edge_blocks
from graphsage.features.columns import (
    collect_encoders,
    concat_dense,
    encode_columns,
    fit_column_encoders,
    log_fitted_columns,
)
from graphsage.features.encoders.base import ColumnEncoder
from graphsage.features.encoders.numeric import DateEncoder, choose_number_style
from graphsage.features.matrix import FLOAT32_BYTES
from graphsage.features.type_inference import SkippedColumn
from graphsage.graph import Block, RelationBlocks
from graphsage.graph.convert import build_csr
from graphsage.graph.validation import as_tensor
from graphsage.storage.spill import concatenate_chunks

logger = logging.getLogger(__name__)

_MAX_EDGE_COLUMN_WIDTH = 1024  # Edge features are dense.
_MAX_STYLE_ROWS = 100_000


class EdgeValues(NamedTuple):
    """For the rows of an edge table: weights of shape [rows], and features of shape [rows, width]."""

    weights: np.ndarray | None
    features: np.ndarray | None


@dataclass(frozen=True)
class EdgeEncoder:
    """Turns the edge table of one relation into blocks.

    Attributes:
        relation: The relation that the table belongs to.
        column_encoders: The encoders of the edge feature columns.
        past_label_encoders: With `label_delay` or `label_time`, the labels of earlier edges are features too. This
            holds their encoder, if any.
        weight_column: The name of the column of weights.
        directed: Whether in-neighbors and out-neighbors get separate blocks.
        weight_format: The fields of the `NumberStyle` with which weights are parsed.
        coalesces_edges: Whether rows with the same endpoints become one edge. It is False only while a model that was
            trained on tensors serves a live graph.
        delays_labels: Whether labels become known after their edges, and therefore have blocks of their own.
    """

    relation: Relation
    column_encoders: list[ColumnEncoder]
    past_label_encoders: list[ColumnEncoder]
    weight_column: str | None
    directed: bool
    weight_format: tuple[str, str, str] = NumberStyle()
    coalesces_edges: bool = True
    delays_labels: bool = False

    @classmethod
    def fit(cls, dataset: Dataset, relation: Relation, *, label_column: str | None) -> Self:
        """Fit the encoders of one edge table, and log how each column is used.

        Args:
            dataset: The rows that training may use. The table may have only a subset of the columns in its roles.
            relation: The relation whose table is encoded.
            label_column: The column that the model predicts, if it belongs to this relation.
        """
        roles = dataset.roles
        edges = dataset.edges[relation]
        table = edges.table
        feature_names = [table.find_column(name) for name in roles.edge_feature]
        weight_column = table.find_column(roles.weight)
        if weight_column == label_column:
            weight_column = None
        if weight_column is not None and not _can_use_as_weight(edges, weight_column):
            feature_names.insert(0, weight_column)
            weight_column = None

        label_names = (label_column, table.find_column(roles.label_time) if label_column else None)
        input_names = [name for name in dict.fromkeys(feature_names) if name is not None and name not in label_names]
        heading = f"Edge ({relation}) columns:" if relation.name else "Edge columns:"
        column_encoders = _fit_edge_columns(table, input_names, roles, heading, get_date_limits(dataset, edges.times))
        unused_names = list_unused_columns(relation, edges, roles)
        if unused_names:
            logger.warning(
                f"{table.origin}: not inputs, unless named with `edge_feature`, `weight` or `time`: "
                f"{format_examples(unused_names, max_count=len(unused_names))}."
            )

        past_label_encoders = []
        ignored_names = [table.find_column(name) for name in roles.ignore]
        has_known_times = roles.label_delay is not None or roles.label_time is not None
        if label_column is not None and has_known_times and label_column not in ignored_names:
            past_label_encoders = _fit_edge_columns(table, [label_column], roles, "Earlier edges' columns:", None)

        for encoder in (*column_encoders, *past_label_encoders):
            _validate_encoder_width(encoder, table)
        return cls(
            relation=relation,
            column_encoders=column_encoders,
            past_label_encoders=past_label_encoders,
            weight_column=weight_column,
            weight_format=_choose_weight_style(table.get_column(weight_column)) if weight_column else NumberStyle(),
            directed=is_directed(relation, directed=roles.directed),
        )

    @property
    def width(self) -> int:
        """The number of features of an edge that passes messages."""
        return sum(encoder.width for encoder in (*self.past_label_encoders, *self.column_encoders))

    @property
    def directions(self) -> tuple[Direction, ...]:
        """The direction of each block that `build_blocks` returns."""
        return get_directions(self.relation, directed=self.directed)

    @property
    def has_date_columns(self) -> bool:
        """Whether `mask_later_dates` can change a table."""
        return any(isinstance(encoder, DateEncoder) for encoder in self.column_encoders)

    def mask_later_dates(self, table: Table, limits: np.ndarray | None) -> Table:
        """Return `table` with nulls for the input dates that are later than their row's value in `limits`."""
        return _mask_later_dates(table, self.column_encoders, limits)

    def encode_columns(self, table: Table) -> np.ndarray:
        """Return the dense features of each row without its label, as they are known when that label is predicted."""
        no_features = np.empty((len(table), 0), np.float32)
        return concat_dense([no_features, *encode_columns(self.column_encoders, table)])

    def encode_values(self, table: Table, width: int) -> EdgeValues:
        """Return each row's weight and features. The features are zero-padded to `width`, and None if that is 0."""
        weights = None
        if self.weight_column is not None:
            column = table.get_column(self.weight_column, ", the model's edge weight")
            weights = parse_nonnegative_weights(column, NumberStyle(*self.weight_format))
        if not width:
            return EdgeValues(weights, None)
        chunks = table.split_chunks(FLOAT32_BYTES * width)
        features = concatenate_chunks(self._encode_padded(table.slice_rows(chunk), width) for chunk in chunks)
        return EdgeValues(weights, features)

    def _encode_padded(self, table: Table, width: int) -> np.ndarray:
        labels = encode_columns(self.past_label_encoders, add_missing_columns(table, self.past_label_encoders))
        padding = np.zeros((len(table), width - self.width), np.float32)
        return concat_dense([*labels, self.encode_columns(table), padding])

    def build_blocks(
        self, edges: EdgeTable, num_nodes: int, values: EdgeValues, *, node_times: np.ndarray | None = None
    ) -> RelationBlocks:
        """Return one block for each of `directions`. `values` holds one row for each of `edges`."""
        if not self.coalesces_edges:
            block = _build_uncoalesced_block(edges, num_nodes, values)
            return (block, block.reverse_edges()) if self.directed else (block,)
        return build_edge_blocks(
            edges, num_nodes, self.directions, weights=values.weights, features=values.features, node_times=node_times
        )


def list_unused_columns(relation: Relation, edges: EdgeTable, roles: ColumnRoles) -> list[str]:
    """Return the headers of the non-empty columns of an edge table that no option names."""
    names = [*edges.endpoint_columns, *roles.edge_feature, *roles.ignore, roles.get_edge_time_column(str(relation))]
    names += [roles.weight, roles.label, roles.label_time, roles.split, roles.sample_weight, roles.graph_id]
    used_headers = set(map(edges.table.find_column, names))
    return [
        header
        for header, values in edges.table.columns.items()
        if header not in used_headers and values.null_count < len(values)
    ]


def _build_uncoalesced_block(edges: EdgeTable, num_nodes: int, values: EdgeValues) -> Block:
    """Return a block with one edge for each row, as for an `edge_index`."""
    csr, order = build_csr(as_tensor(edges.sources).int(), as_tensor(edges.targets).int(), num_nodes, num_nodes)
    return Block(
        csr,
        weights=None if values.weights is None else as_tensor(values.weights).float()[order],
        edge_features=None if values.features is None else as_tensor(values.features).float()[order],
    )


def _can_use_as_weight(edges: EdgeTable, column_name: str) -> bool:
    """Return whether the column can weight the aggregation. Otherwise it becomes an edge feature."""
    if np.fmin.reduce(parse_weights(edges.table.get_column(column_name)), initial=0) < 0:
        logger.info(
            "The weights in %s are not all positive, so they are used as an edge feature.", quote_value(column_name)
        )
        return False
    # With time, normalizing by the mean weight would make an example depend on later edges.
    return edges.times is None


def get_date_limits(dataset: Dataset, times: np.ndarray | None) -> np.ndarray | None:
    """Return the `times` of some edges if they are dates. An edge's columns cannot know of a later date."""
    return times if dataset.time_format is not None and dataset.time_format.is_date else None


def _mask_later_dates(table: Table, encoders: Sequence[ColumnEncoder], limits: np.ndarray | None) -> Table:
    if limits is None:
        return table
    columns = dict(table.columns)
    for encoder in encoders:
        header = table.find_column(encoder.column)
        if isinstance(encoder, DateEncoder) and header is not None:
            column = table.get_column(header)
            is_later = read_seconds(column, day_first=encoder.day_first) > limits
            columns[header] = pc.if_else(is_later, None, column.values)
    return replace(table, columns=columns)


def _fit_edge_columns(
    table: Table, names: Sequence[str], roles: ColumnRoles, heading: str, date_limits: np.ndarray | None
) -> list[ColumnEncoder]:
    columns = [table.get_column(name) for name in names]
    fitted_columns = fit_column_encoders(table, columns, roles.column_types, table_row_count=None)
    for name, encoder in fitted_columns.items():
        if isinstance(encoder, DateEncoder) and date_limits is not None:
            column = _mask_later_dates(table, [encoder], date_limits).get_column(name)
            if column.values.null_count < len(column):
                fitted_columns[name] = DateEncoder.fit(column, day_first=encoder.day_first)
            else:
                fitted_columns[name] = SkippedColumn("its dates are all after their edges' times")
    log_fitted_columns(heading, fitted_columns)
    return collect_encoders(fitted_columns)


def _validate_encoder_width(encoder: ColumnEncoder, table: Table) -> None:
    if encoder.width > _MAX_EDGE_COLUMN_WIDTH:
        raise table.get_column(encoder.column).make_error(
            f"it makes {encoder.width:,} inputs for each edge, and {_MAX_EDGE_COLUMN_WIDTH:,} is the limit. "
            "Group its values, or leave it out."
        )


def add_missing_columns(table: Table, encoders: Sequence[ColumnEncoder]) -> Table:
    """Return `table` with an all-null column for each of `encoders` whose column it lacks."""
    null_columns = {
        encoder.column: pa.nulls(len(table), pa.large_string())
        for encoder in encoders
        if not table.find_column(encoder.column)
    }
    return replace(table, columns=table.columns | null_columns)


def _choose_weight_style(column: Column) -> NumberStyle:
    return choose_number_style(column.subsample(_MAX_STYLE_ROWS))


def parse_weights(column: Column, style: NumberStyle | None = None) -> np.ndarray:
    """Return the column as float64, with NaN for an empty cell. By default, `style` is inferred."""
    style = style or _choose_weight_style(column)
    remedy = "Correct it, or leave out `weight`."
    return column.map_chunks(lambda chunk: to_float64(read_numbers(chunk, style, remedy)))


def parse_nonnegative_weights(column: Column, style: NumberStyle | None = None) -> np.ndarray:
    """Like `parse_weights`, but raise InputError for a weight that is missing or negative."""
    weights = parse_weights(column, style)
    if np.isnan(weights.min(initial=0)):
        raise column.make_error("is not a weight. Give every edge a finite number.", np.isnan(weights).argmax())
    if weights.min(initial=0) < 0:
        first_negative = (weights < 0).argmax()
        raise column.make_error(
            "is negative, so it is no weight. Train with this column as `edge_feature`.", first_negative
        )
    return weights
