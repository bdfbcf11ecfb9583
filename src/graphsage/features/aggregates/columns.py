"""Choosing the values to aggregate from the encoded features of a sample of nodes or edges."""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import scipy.sparse

from graphsage.features.aggregates.plan import Value
from graphsage.features.aggregates.values import PRECISION_BITS, read_values, to_matrix
from graphsage.features.columns import ColumnSpan, get_column_spans
from graphsage.features.encoders.base import ColumnEncoder
from graphsage.features.encoders.categorical import CategoryEncoder
from graphsage.features.encoders.numeric import DateEncoder, NumberEncoder, VectorEncoder
from graphsage.features.graph_encoder import GraphEncoder, TableGraphEncoder
from graphsage.graph import Features

# With more features than this, a vector or a table is an embedding or a bag of words, on which trees do poorly.
MAX_DENSE_WIDTH = 256
MAX_SPARSE_WIDTH = 127
_MAX_SPARSE_DENSITY = 0.25

_MAX_OWN_CATEGORIES = 32
_MIN_OWN_CATEGORY_FRACTION = 0.01
_MAX_AGGREGATED_CATEGORIES = 8
_MIN_AGGREGATED_CATEGORY_FRACTION = 0.005
# A number is also counted by value if its most frequent values cover most cells, as those of a rating or a code do.
_MIN_CODE_COVERAGE = 0.5
_MIN_CODE_FRACTION = 0.05


class EncodedColumn(NamedTuple):
    """The features of one of the user's columns. `encoder` is None for a graph of tensors."""

    span: ColumnSpan
    encoder: ColumnEncoder | None


class Candidate(NamedTuple):
    """A value, and its rank among those of its column. If there are too many values, the lowest ranks are kept."""

    value: Value
    rank: int


def list_node_columns(graph_encoder: GraphEncoder) -> list[EncodedColumn]:
    """Return the columns of all node types."""
    spans = graph_encoder.get_column_spans()
    if not isinstance(graph_encoder, TableGraphEncoder):
        return [EncodedColumn(span, None) for span in spans]
    encoders = [encoder for type_encoders in graph_encoder.node_encoders.values() for encoder in type_encoders]
    return [EncodedColumn(span, encoder) for span, encoder in zip(spans, encoders, strict=True)]


def list_edge_columns(encoders: Sequence[ColumnEncoder], relation_name: str) -> list[EncodedColumn]:
    """Return the columns of edge features that `encoders` produce, in their order."""
    spans = get_column_spans(encoders, 0, prefix=f"{relation_name}: " if relation_name else "")
    return [EncodedColumn(span, encoder) for span, encoder in zip(spans, encoders, strict=True)]


def list_block_columns(graph_encoder: TableGraphEncoder, block_index: int) -> list[EncodedColumn]:
    """Return the columns of the edge features of one block."""
    encoder = graph_encoder.encoders_by_block[block_index]
    is_label_block = block_index >= graph_encoder.edge_block_count
    if is_label_block:
        column_encoders = encoder.past_label_encoders
    elif encoder.delays_labels:
        column_encoders = encoder.column_encoders
    else:
        column_encoders = encoder.past_label_encoders + encoder.column_encoders
    return list_edge_columns(column_encoders, encoder.relation.name)


def list_tensor_columns(name: str, width: int) -> list[EncodedColumn]:
    """Return a column for each feature of the tensor `name`."""
    return [EncodedColumn(ColumnSpan(f"{name}[{index}]", slice(index, index + 1)), None) for index in range(width)]


class FeatureSample:
    """The encoded features of some nodes or edges, from which their values are chosen.

    Attributes:
        has_wide_features: Whether features were left out because they are text, an embedding or a bag of words.
    """

    def __init__(self, columns: Sequence[EncodedColumn], x: Features, *, is_temporal: bool) -> None:
        self._x = x
        self._matrix = scipy.sparse.csc_array(to_matrix(x))
        self._matrix.eliminate_zeros()
        self._nonzero_fractions = np.diff(self._matrix.indptr) / max(len(x), 1)
        self._is_temporal = is_temporal

        # The columns of other node types are all zeros.
        present = [column for column in columns if self._nonzero_fractions[column.span.features].any()]
        numbers = [column for column in present if isinstance(column.encoder, NumberEncoder | None)]
        has_too_many_numbers = self._is_wide([column.span.features.start for column in numbers], max_dense_width=None)
        self._columns = []
        for column in present:
            if isinstance(column.encoder, NumberEncoder | None):
                is_usable = not has_too_many_numbers
            elif isinstance(column.encoder, VectorEncoder):
                features = column.span.features
                is_usable = not self._is_wide(range(features.start, features.stop), max_dense_width=MAX_DENSE_WIDTH)
            else:
                is_usable = isinstance(column.encoder, CategoryEncoder | DateEncoder)
            if is_usable:
                self._columns.append(column)
        self.has_wide_features = len(self._columns) < len(present)

    def list_own_values(self) -> list[Candidate]:
        """Return the values that describe an example's own node or edge."""
        candidates = []
        for column in self._columns:
            if isinstance(column.encoder, CategoryEncoder):
                candidates += self._list_categories(column, _MAX_OWN_CATEGORIES, _MIN_OWN_CATEGORY_FRACTION)
            elif isinstance(column.encoder, DateEncoder):
                candidates += self._list_date_values(column, column.encoder)
            else:
                candidates += [Candidate(value, 0) for value in _list_numbers(column)]
        return [candidate for candidate in candidates if self._is_varying(candidate.value)]

    def list_aggregated_values(self) -> list[Candidate]:
        """Return the values that are worth averaging, with their resolutions."""
        candidates = []
        for column in self._columns:
            encoder = column.encoder
            if isinstance(encoder, CategoryEncoder):
                candidates += self._list_categories(
                    column, _MAX_AGGREGATED_CATEGORIES, _MIN_AGGREGATED_CATEGORY_FRACTION
                )
            elif isinstance(encoder, NumberEncoder):
                candidates += self._list_number_values(column, encoder)
            # Whether a date is known depends on the cutoff, which prefix sums cannot express.
            elif not (isinstance(encoder, DateEncoder) and self._is_temporal):
                candidates += [Candidate(value, 0) for value in _list_numbers(column)]
        candidates = [candidate for candidate in candidates if self._is_varying(candidate.value)]

        matrix = read_values([candidate.value for candidate in candidates], self._x)
        magnitudes = np.fmax.reduce(np.abs(matrix), initial=0)
        return [
            Candidate(replace(value, resolution=2.0 ** (math.frexp(magnitude)[1] - PRECISION_BITS)), rank)
            for (value, rank), magnitude in zip(candidates, magnitudes, strict=True)
        ]

    def _is_wide(self, feature_indices: Sequence[int], *, max_dense_width: int | None) -> bool:
        if len(feature_indices) <= MAX_SPARSE_WIDTH:
            return False
        if max_dense_width is not None and len(feature_indices) > max_dense_width:
            return True
        return bool(self._nonzero_fractions[feature_indices].mean() <= _MAX_SPARSE_DENSITY)

    def _read_feature(self, index: int) -> np.ndarray:
        entries = slice(*self._matrix.indptr[index : index + 2])
        feature = np.zeros(self._matrix.shape[0], np.float32)
        feature[self._matrix.indices[entries]] = self._matrix.data[entries]
        return feature

    def _is_varying(self, value: Value) -> bool:
        return bool(np.ptp(self._read_feature(value.feature_index)))

    def _list_categories(self, column: EncodedColumn, max_count: int, min_fraction: float) -> list[Candidate]:
        assert isinstance(column.encoder, CategoryEncoder)
        name, features = column.span
        fractions = self._nonzero_fractions[features]
        order = np.argsort(-fractions, stable=True)[:max_count]
        if len(fractions) == 2 and math.isclose(fractions.sum(), 1):  # The second determines the first.
            order = order[1:]
        candidates = []
        for rank, index in enumerate(order[fractions[order] >= min_fraction].tolist()):
            category = column.encoder.vocabulary[index]
            value = Value(name=f"{name}={category}", column=name, feature_index=features.start + index)
            candidates.append(Candidate(value, rank))
        return candidates

    def _list_date_values(self, column: EncodedColumn, encoder: DateEncoder) -> list[Candidate]:
        (timestamp,) = _list_numbers(column)
        # Trees cannot extrapolate to later dates, but ages recur.
        value = timestamp
        if self._is_temporal:
            value = replace(timestamp, name=f"age of {timestamp.name}", scaling=encoder.scaling, is_age=True)
        candidates = [Candidate(value, 0)]
        for offset in range(1, 1 + 2 * len(encoder.periods)):
            phase = replace(
                timestamp, name=f"{timestamp.name}, phase {offset}", feature_index=timestamp.feature_index + offset
            )
            candidates.append(Candidate(phase, offset))
        return candidates

    def _list_number_values(self, column: EncodedColumn, encoder: NumberEncoder) -> list[Candidate]:
        """Return the number in its original unit, and as far as they apply: its logarithm, absence and codes."""
        (scaled,) = _list_numbers(column)
        name = scaled.name
        values = [replace(scaled, scaling=encoder.scaling)]
        if encoder.scaling.use_asinh[0]:
            values.insert(0, replace(scaled, name=f"log {name}"))
        cells = self._read_feature(scaled.feature_index)
        if scaled.missing_index is not None:
            values.append(Value(name=f"{name} is missing", column=name, feature_index=scaled.missing_index))
            cells = cells[self._read_feature(scaled.missing_index) == 0]

        codes, counts = np.unique(cells, return_counts=True)
        order = np.argsort(-counts, stable=True)[:_MAX_AGGREGATED_CATEGORIES]
        if len(codes) > 2 and counts[order].sum() > _MIN_CODE_COVERAGE * len(cells):
            frequent_codes = codes[order[counts[order] >= _MIN_CODE_FRACTION * len(cells)]]
            for code, number in zip(frequent_codes, encoder.scaling.inverse_transform(frequent_codes), strict=True):
                values.append(replace(scaled, name=f"{name}={round(number, 4) + 0:.5g}", equals=float(code)))
        return [Candidate(value, rank) for rank, value in enumerate(values)]


def _list_numbers(column: EncodedColumn) -> list[Value]:
    """Return the scaled value of a number or a date, or of each element of a vector."""
    name, features = column.span
    encoder = column.encoder
    has_indicator = isinstance(encoder, NumberEncoder | DateEncoder | VectorEncoder) and encoder.has_missing_indicator
    missing_index = features.stop - 1 if has_indicator else None
    names = [f"{name}[{index}]" for index in range(encoder.length)] if isinstance(encoder, VectorEncoder) else [name]
    return [
        Value(name=value_name, column=name, feature_index=features.start + index, missing_index=missing_index)
        for index, value_name in enumerate(names)
    ]


def select_values(candidates: Sequence[Candidate], max_count: int) -> list[Value]:
    """Return the `max_count` values of lowest rank, in their given order."""
    order = np.argsort([candidate.rank for candidate in candidates], stable=True)
    return [candidates[index].value for index in np.sort(order[:max_count])]
