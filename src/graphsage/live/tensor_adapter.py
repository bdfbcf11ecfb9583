"""Adapts a model and a graph of tensors to tables, so that updates can be given as rows."""

import math
from dataclasses import dataclass, replace
from typing import ClassVar

import numpy as np

from graphsage.data.convert import GraphSource, convert_tensors_to_tables
from graphsage.data.dataset import Relation
from graphsage.data.parsing.numbers import read_vectors
from graphsage.data.table import Column
from graphsage.data.table_source import TableSource
from graphsage.errors import InputError
from graphsage.features.edge_encoder import EdgeEncoder
from graphsage.features.encoders.base import ColumnEncoder, EncodedValues
from graphsage.features.graph_encoder import TableGraphEncoder
from graphsage.features.tensor_encoder import TensorGraphEncoder
from graphsage.graph import TensorGraph
from graphsage.model.fitted_model import FittedModel


@dataclass(frozen=True)
class RawVectorEncoder(ColumnEncoder):
    """Passes vectors of `length` numbers through unscaled. A missing vector becomes zeros."""

    column_type: ClassVar[str] = "raw vector"

    length: int

    @property
    def width(self) -> int:
        return self.length

    def encode(self, column: Column) -> EncodedValues:
        vectors, is_present = read_vectors(column, self.length)
        features = np.zeros((len(column), self.length), np.float32)
        features[is_present] = vectors
        is_finite = np.isfinite(features).all(axis=1)
        if not is_finite.all():
            raise column.make_error("holds a value that is not a finite number.", int(is_finite.argmin()))
        return features


def adapt_tensor_model(
    model: FittedModel, tensor_encoder: TensorGraphEncoder, source: GraphSource
) -> tuple[FittedModel, TableSource]:
    """Return `source` as tables, and a model that encodes those tables to the original tensors.

    Nodes have the columns `id` and `x`. Edges have `source` and `target`, and optionally `weight` and `features`.
    """
    if tensor_encoder.has_edge_time or model.task.is_graph_level:
        raise InputError("A live graph with times, or of many small graphs, needs a model that was trained on tables.")
    model.encode(source)  # Raises unless `source` is a tensor graph with the trained shapes and finite values.
    assert isinstance(source, TensorGraph)

    edge_column_encoders: list[ColumnEncoder] = []
    if tensor_encoder.edge_feature_shape is not None:
        edge_column_encoders.append(RawVectorEncoder("features", math.prod(tensor_encoder.edge_feature_shape)))
    weight_column = "weight" if tensor_encoder.has_edge_weight else None
    edge_encoder = EdgeEncoder(
        relation=Relation(),
        column_encoders=edge_column_encoders,
        past_label_encoders=[],
        weight_column=weight_column,
        directed=tensor_encoder.directed,
        coalesces_edges=False,
    )
    table_encoder = TableGraphEncoder(
        node_encoders={"": [RawVectorEncoder("x", math.prod(tensor_encoder.node_feature_shape))]},
        edge_encoders=[edge_encoder],
        raw_feature_shape=tensor_encoder.node_feature_shape,
    )
    state = replace(model.state, graph_encoder=table_encoder, roles=replace(model.state.roles, weight=weight_column))
    return FittedModel(model.task, state), convert_tensors_to_tables(source)
