"""The fitted preprocessing that turns a whole dataset into a graph of tensors."""

import logging
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from itertools import chain
from typing import Self, TypeAlias

import numpy as np
import scipy.sparse
import torch

from graphsage.data.dataset import Dataset, Direction, Relation
from graphsage.data.describe import describe_key_columns
from graphsage.data.parsing.timestamps import TimeFormat
from graphsage.data.table import Table, require_column
from graphsage.data.temporal import get_label_delay
from graphsage.errors import InputError, format_examples
from graphsage.features.columns import (
    ColumnSpan,
    TableEncoder,
    collect_encoders,
    fit_column_encoders,
    format_column_descriptions,
    format_node_heading,
    get_column_spans,
    log_fitted_columns,
)
from graphsage.features.edge_encoder import EdgeEncoder, get_date_limits
from graphsage.features.encoders.base import ColumnEncoder
from graphsage.features.encoders.text import SentenceEncoder, TextEncoder
from graphsage.features.known_times import (
    build_feature_times,
    build_label_blocks,
    has_dated_edges,
    refit_date_encoders,
    remove_label_features,
)
from graphsage.features.matrix import FLOAT32_BYTES, EncodedChunk, RowGroup, build_feature_matrix
from graphsage.features.relation_blocks import format_block_name
from graphsage.features.shared_blocks import SharedBlockBuilder, assign_blocks, name_shared_blocks
from graphsage.features.tensor_encoder import TensorGraphEncoder
from graphsage.graph import Block, Features, TensorGraph
from graphsage.graph.feature_times import FeatureTimes
from graphsage.graph.features import to_fastest_layout
from graphsage.graph.validation import as_tensor

logger = logging.getLogger(__name__)

_MAX_DENSIFIED_WIDTH = 512  # A wider row is stored dense only if its columns are dense.


@dataclass(frozen=True)
class TableGraphEncoder:
    """Encodes the node and edge tables of a dataset.

    Each node type has its own range of features, so the first layer's weights act as a separate encoder for each type.
    The range begins with a constant 1 if the graph is typed, or if the type has no other features.

    Attributes:
        node_encoders: The column encoders of each node type. A homogeneous graph has one type, whose name is blank.
        edge_encoders: One for each relation, in the dataset's order.
        raw_feature_shape: If set, the only node column holds flattened features of this shape. It is set only while a
            model that was trained on tensors serves a live graph.
        time_formats: The `Dataset.time_formats` of training, with which all later times are read.
        block_indices: The result of `assign_blocks`. If it is empty, each direction of a relation has its own block.
    """

    node_encoders: dict[str, list[ColumnEncoder]]
    edge_encoders: list[EdgeEncoder]
    raw_feature_shape: list[int] | None = None
    time_formats: dict[str, TimeFormat] = field(default_factory=dict)
    block_indices: list[int] = field(default_factory=list)

    @classmethod
    def fit(cls, training_dataset: Dataset, full_dataset: Dataset, *, labeled_relation: Relation | None) -> Self:
        """Fit all encoders, and log how each column is used. The arguments are those of `fit_graph_encoder`."""
        roles = training_dataset.roles
        _validate_named_columns(training_dataset)
        logger.info(describe_key_columns(full_dataset))

        node_encoders = {}
        for node_type in training_dataset.nodes:
            has_labels = labeled_relation is None and node_type == (roles.node_type or node_type)
            full_row_count = len(full_dataset.nodes[node_type])
            node_encoders[node_type] = _fit_node_encoders(
                training_dataset, node_type, full_row_count, has_labels=has_labels
            )

        edge_encoders = []
        for relation in training_dataset.edges:
            label_column = roles.label if relation == labeled_relation else None
            encoder = EdgeEncoder.fit(training_dataset, relation, label_column=label_column)
            if encoder.past_label_encoders and (roles.label_time or get_label_delay(training_dataset)):
                encoder = replace(encoder, delays_labels=True)
            edge_encoders.append(encoder)

        all_node_encoders = [encoder for encoders in node_encoders.values() for encoder in encoders]
        if roles.text_model and not any(isinstance(encoder, SentenceEncoder) for encoder in all_node_encoders):
            raise InputError("`text_model` needs a node column of text. Name one with `column_type='COL=text'`.")
        return cls(
            node_encoders,
            edge_encoders,
            time_formats=dict(training_dataset.time_formats),
            block_indices=assign_blocks(edge_encoders, roles.relation),
        )

    @property
    def has_featureless_nodes(self) -> bool:
        """Whether any node type has no usable column."""
        return not all(self.node_encoders.values())

    def has_node_features(self, node_type: str) -> bool:
        """Return whether the nodes of `node_type` have a usable column."""
        return bool(self.node_encoders[node_type])

    @property
    def edge_width(self) -> int:
        """The number of edge features, to which those of every relation are padded."""
        return max(encoder.width for encoder in self.edge_encoders)

    @property
    def edge_block_count(self) -> int:
        """The number of blocks of the encoded graph, without those of delayed labels."""
        if self.block_indices:
            return max(self.block_indices) + 1
        return sum(len(encoder.directions) for encoder in self.edge_encoders)

    @property
    def encoders_by_block(self) -> list[EdgeEncoder]:
        """The encoder of each block of the encoded graph. The blocks of delayed labels come last.

        A shared block has that of its relation with the most edge values.
        """
        encoders = [encoder for encoder in self.edge_encoders for _ in encoder.directions]
        label_encoders = [encoder for encoder in encoders if encoder.delays_labels]
        if self.block_indices:
            pairs = zip(self.block_indices, encoders, strict=True)
            widest = dict(sorted(pairs, key=lambda pair: (pair[1].weight_column is not None, pair[1].width)))
            encoders = [widest[index] for index in range(self.edge_block_count)]
        return encoders + label_encoders

    def is_block_weighted(self, block_index: int) -> bool:
        """Return whether that block of the encoded graph has edge weights."""
        return self.encoders_by_block[block_index].weight_column is not None

    def get_edge_encoder(self, relation: Relation) -> EdgeEncoder:
        """Return the encoder of `relation`, which must be one of the training relations."""
        return next(encoder for encoder in self.edge_encoders if encoder.relation == relation)

    def validate_dataset(self, dataset: Dataset) -> None:
        """Raise InputError unless `dataset` was made from tables and has the training relations."""
        if dataset.is_from_tensors:
            raise InputError("This model was trained on tables, so it needs a graph from gs.Graph.from_tables.")
        expected = [encoder.relation for encoder in self.edge_encoders]
        actual = list(dataset.edges)
        if actual != expected:
            raise InputError(
                f"The model was trained with the relations {_format_relations(expected)}, but this graph has "
                f"{_format_relations(actual)}. Give the same tables as in training; they may have no rows."
            )

    @property
    def has_text_model(self) -> bool:
        """Whether a pretrained model encodes a node column, which takes milliseconds for each row."""
        return any(isinstance(encoder, SentenceEncoder) for encoder in chain(*self.node_encoders.values()))

    def encode(self, dataset: Dataset, edge_graph: TensorGraph | None = None) -> TensorGraph:
        """Return the node features and the blocks. `edge_graph` is the result of `encode_edges`, if it is known."""
        if edge_graph is None:
            edge_graph = self.encode_edges(dataset)
        tables = {node_type: nodes.table for node_type, nodes in dataset.nodes.items()}
        return TensorGraph(
            self.encode_nodes(tables),
            edge_graph.relations,
            relation_names=edge_graph.relation_names,
            feature_times=self.read_feature_times(dataset, tables),
        )

    def encode_edges(self, dataset: Dataset) -> TensorGraph:
        """Return a graph without node features, which has one or two blocks for each relation."""
        self.validate_dataset(dataset)
        blocks: list[Block] = []
        names: list[str] = []
        label_blocks: dict[str, Block] = {}
        shared_blocks = SharedBlockBuilder(self.block_indices, dataset.num_nodes) if self.block_indices else None
        for encoder, edges in zip(self.edge_encoders, dataset.edges.values(), strict=True):
            table = encoder.mask_later_dates(edges.table, get_date_limits(dataset, edges.times))
            values = encoder.encode_values(table, self.edge_width)
            block_names = [format_block_name(encoder.relation, direction) for direction in encoder.directions]
            if encoder.delays_labels:
                label_names = [f"{name}_labels" for name in block_names]
                label_blocks.update(zip(label_names, build_label_blocks(dataset, encoder, values), strict=True))
                values = remove_label_features(encoder, values)
            if shared_blocks is None:
                blocks.extend(encoder.build_blocks(edges, dataset.num_nodes, values, node_times=dataset.node_times))
            else:
                shared_blocks.add_relation(encoder, edges, values, node_times=dataset.node_times)
            names.extend(block_names)
        if shared_blocks is not None:
            blocks = shared_blocks.build_blocks()
            names = name_shared_blocks(self.block_indices, names)
        for block_index in self.find_static_blocks(dataset):
            blocks[block_index] = replace(blocks[block_index], is_static=True)
        no_features = torch.empty(dataset.num_nodes, 0)
        return TensorGraph(no_features, (*blocks, *label_blocks.values()), relation_names=(*names, *label_blocks))

    def encode_selected_nodes(self, dataset: Dataset, nodes: np.ndarray) -> Features:
        """Return the features of the ascending node indices `nodes`."""
        tables = {}
        for node_type, node_range in dataset.node_ranges.items():
            start, stop = nodes.searchsorted([node_range.start, node_range.stop])
            tables[node_type] = dataset.nodes[node_type].table.take(nodes[start:stop] - node_range.start)
        return self.encode_nodes(tables)

    def read_feature_times(self, dataset: Dataset, tables: Mapping[str, Table]) -> FeatureTimes | None:
        """Return the dates behind `encode_nodes(tables)`, if there are any and the times of `dataset` are dates."""
        if not has_dated_edges(dataset):
            return None
        width = sum(map(self._get_type_width, self.node_encoders))
        return build_feature_times(tables, self.node_encoders, self.get_column_spans(), width)

    def find_static_blocks(self, dataset: Dataset) -> set[int]:
        """Return the indices of the blocks that hold only relations without a time, in a graph with times.

        In a database, the timed rows that refer to a node are its events, so the block that holds them is not static.
        """
        roles = dataset.roles
        is_static = []
        for encoder in self.edge_encoders:
            has_event_rows = roles.schema is not None and roles.get_node_time_column(encoder.relation.source)
            for direction in encoder.directions:
                holds_events = has_event_rows and direction == Direction.IN
                is_static.append(dataset.edges[encoder.relation].is_static and not holds_events)
        block_indices = np.array(self.block_indices or range(len(is_static)))
        return set(np.setdiff1d(block_indices, block_indices[np.logical_not(is_static)]).tolist())

    def encode_nodes(self, tables: Mapping[str, Table]) -> Features:
        """Return the features of the rows of `tables`, which has one table for each node type, stacked by type."""
        if self.raw_feature_shape is not None:
            (encoder,) = self.node_encoders[""]
            flat_features = torch.from_numpy(encoder.encode(tables[""].get_column(encoder.column)))
            return to_fastest_layout(flat_features.view(-1, *self.raw_feature_shape))

        type_widths = [self._get_type_width(node_type) for node_type in self.node_encoders]
        groups = []
        for index, (node_type, table_encoder) in enumerate(self._table_encoders.items()):
            encode = partial(
                self._encode_node_table,
                node_type=node_type,
                widths_before=type_widths[:index],
                widths_after=type_widths[index + 1 :],
            )
            row_bytes = FLOAT32_BYTES * max(table_encoder.dense_width, min(sum(type_widths), _MAX_DENSIFIED_WIDTH))
            table = tables[node_type]
            groups.append(RowGroup(table, encode, table.split_chunks(row_bytes)))
        return build_feature_matrix(groups)

    @cached_property
    def _table_encoders(self) -> dict[str, TableEncoder]:
        return {node_type: TableEncoder(encoders) for node_type, encoders in self.node_encoders.items()}

    def _encode_node_table(
        self, table: Table, *, node_type: str, widths_before: Sequence[int], widths_after: Sequence[int]
    ) -> EncodedChunk:
        """Encode nodes of `node_type`, with zeros for the features of the types before and after it."""
        matrices: EncodedChunk = []
        if widths_before:
            matrices.append(scipy.sparse.csr_array((len(table), sum(widths_before)), dtype=np.float32))
        if self._has_constant_feature(node_type):
            matrices.append(np.ones((len(table), 1), np.float32))
        matrices.extend(self._table_encoders[node_type].encode(table))
        if widths_after:
            matrices.append(scipy.sparse.csr_array((len(table), sum(widths_after)), dtype=np.float32))
        return matrices

    def _has_constant_feature(self, node_type: str) -> bool:
        return bool(node_type) or not self.node_encoders[node_type]

    def _get_type_width(self, node_type: str) -> int:
        width = self._table_encoders[node_type].width
        return width + 1 if self._has_constant_feature(node_type) else width

    def get_column_spans(self) -> list[ColumnSpan]:
        """Return the range of node features that each of the user's columns produces."""
        spans = []
        type_start = 0
        for node_type, encoders in self.node_encoders.items():
            start = type_start + 1 if self._has_constant_feature(node_type) else type_start
            spans.extend(get_column_spans(encoders, start, prefix=_format_prefix(node_type)))
            type_start += self._get_type_width(node_type)
        return spans

    def describe(self) -> list[str]:
        """Return the lines that list the inputs in a model's description."""
        tables = list(self.node_encoders.items())
        for edge_encoder in self.edge_encoders:
            tables.append((edge_encoder.relation.name, edge_encoder.column_encoders + edge_encoder.past_label_encoders))
        return format_column_descriptions(
            (_format_prefix(table_name) + encoder.column, encoder.describe())
            for table_name, encoders in tables
            for encoder in encoders
        )


GraphEncoder: TypeAlias = TableGraphEncoder | TensorGraphEncoder


def fit_graph_encoder(
    training_dataset: Dataset, full_dataset: Dataset, *, labeled_relation: Relation | None = None
) -> GraphEncoder:
    """Fit the preprocessing of a model.

    Args:
        training_dataset: The nodes and edges that training may use. All statistics come from it.
        full_dataset: The dataset including held-out nodes. Only its row counts are used, to detect row numbers.
        labeled_relation: The relation whose edge labels are predicted, if any.

    Returns:
        The encoder for datasets from tables or from tensors, whichever `training_dataset` is.
    """
    if training_dataset.is_from_tensors:
        return TensorGraphEncoder.fit(training_dataset)
    return TableGraphEncoder.fit(training_dataset, full_dataset, labeled_relation=labeled_relation)


def encode_dataset(
    graph_encoder: GraphEncoder, dataset: Dataset, *, embedding_indices: torch.Tensor | None = None
) -> TensorGraph:
    """Build the graph that a network reads.

    Args:
        graph_encoder: The model's fitted preprocessing.
        dataset: The raw columns.
        embedding_indices: Each node's row in the model's node vocabulary, or -1.

    Returns:
        The encoded graph. It has `batch` if the nodes belong to graphs. If the edges have times, it has `cutoffs`,
        which are the dataset's reference time.
    """
    graph = graph_encoder.encode(dataset)
    graph.embedding_indices = embedding_indices
    return add_batch_and_cutoffs(graph, dataset)


def add_batch_and_cutoffs(graph: TensorGraph, dataset: Dataset) -> TensorGraph:
    """Set the `batch` and `cutoffs` of `graph`, which is the encoded `dataset`, and return it."""
    if dataset.graph_indices is not None:
        graph.batch = as_tensor(dataset.graph_indices).long()
    if graph.relations[0].times is not None:
        graph.cutoffs = torch.full((graph.num_nodes,), dataset.reference_time or 0.0, dtype=torch.float64)
    return graph


def _validate_named_columns(dataset: Dataset) -> None:
    """Raise InputError if an option names a column that no table has."""
    roles = dataset.roles
    edge_tables = [edges.table for edges in dataset.edges.values()]
    all_tables = [nodes.table for nodes in dataset.nodes.values()] + edge_tables
    if dataset.graphs:
        all_tables.append(dataset.graphs.table)
    if dataset.label_table is not None:
        all_tables.append(dataset.label_table)

    for name in roles.ignore:
        require_column(all_tables, name, " for `ignore`")
    for name in roles.column_types:
        require_column(all_tables, name, " for `column_type`")
    for name in roles.edge_feature:
        require_column(edge_tables, name, " for `edge_feature`")
    if roles.weight:
        require_column(edge_tables, roles.weight, " for `weight`")


def _fit_node_encoders(
    dataset: Dataset, node_type: str, full_row_count: int, *, has_labels: bool
) -> list[ColumnEncoder]:
    roles = dataset.roles
    nodes = dataset.nodes[node_type]
    table = nodes.table
    excluded_names = [
        nodes.id_column,
        roles.split,
        roles.graph_id,
        roles.get_node_time_column(node_type),
        *roles.ignore,
    ]
    if has_labels:
        excluded_names += [roles.label, roles.label_time, roles.sample_weight]
    excluded_headers = {table.find_column(name) for name in excluded_names}

    columns = [column for column in table if column.name not in excluded_headers]
    fitted_columns = fit_column_encoders(table, columns, roles.column_types, table_row_count=full_row_count)
    fitted_columns = refit_date_encoders(fitted_columns, table, dataset)
    if roles.text_model:
        for name, encoder in fitted_columns.items():
            if isinstance(encoder, TextEncoder):
                fitted_columns[name] = SentenceEncoder.fit(table.get_column(name), roles.text_model)
    log_fitted_columns(format_node_heading(node_type), fitted_columns)
    return collect_encoders(fitted_columns)


def _format_relations(relations: Sequence[Relation]) -> str:
    return format_examples(map(str, relations)) if relations[0].name else "none"


def _format_prefix(table_name: str) -> str:
    return f"{table_name}: " if table_name else ""
