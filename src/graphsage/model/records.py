"""Conversion between the records of `model/schema.py` and the classes that the package computes with."""

from dataclasses import fields, is_dataclass
from typing import Any

import msgspec
import numpy as np

from graphsage.config import ColumnRoles, TrainConfig
from graphsage.data.dataset import Relation
from graphsage.data.parsing.timestamps import TimeFormat
from graphsage.features.aggregates.plan import AggregatePlan, BlockPlan, EndpointPlan, Hop, Value
from graphsage.features.edge_encoder import EdgeEncoder
from graphsage.features.encoders.categorical import CategoryEncoder, TagsEncoder
from graphsage.features.encoders.numeric import BooleanEncoder, DateEncoder, NumberEncoder, VectorEncoder
from graphsage.features.encoders.scaling import Scaling
from graphsage.features.encoders.text import SentenceEncoder, TextEncoder
from graphsage.features.graph_encoder import TableGraphEncoder
from graphsage.features.tensor_encoder import TensorGraphEncoder
from graphsage.model import schema
from graphsage.targets.multiclass import MulticlassTarget
from graphsage.targets.multilabel import MultilabelTarget
from graphsage.targets.regression import RegressionTarget
from graphsage.tasks.link.plan import LinkPlan
from graphsage.tasks.link.split_time import SplitTime
from graphsage.tasks.shapes import Shapes
from graphsage.training import hyperparameters
from graphsage.training.history import History, ValidationRecord

RECORD_TYPES: dict[type, type[schema.Record]] = {
    ColumnRoles: schema.ColumnRolesRecord,
    TrainConfig: schema.TrainConfigRecord,
    Scaling: schema.ScalingRecord,
    NumberEncoder: schema.NumberEncoderRecord,
    BooleanEncoder: schema.BooleanEncoderRecord,
    DateEncoder: schema.DateEncoderRecord,
    VectorEncoder: schema.VectorEncoderRecord,
    CategoryEncoder: schema.CategoryEncoderRecord,
    TagsEncoder: schema.TagsEncoderRecord,
    TextEncoder: schema.TextEncoderRecord,
    SentenceEncoder: schema.SentenceEncoderRecord,
    Relation: schema.RelationRecord,
    TimeFormat: schema.TimeFormatRecord,
    EdgeEncoder: schema.EdgeEncoderRecord,
    TableGraphEncoder: schema.TableGraphEncoderRecord,
    TensorGraphEncoder: schema.TensorGraphEncoderRecord,
    Value: schema.AggregateValueRecord,
    BlockPlan: schema.BlockPlanRecord,
    Hop: schema.HopRecord,
    EndpointPlan: schema.EndpointPlanRecord,
    AggregatePlan: schema.AggregatePlanRecord,
    MulticlassTarget: schema.MulticlassTargetRecord,
    MultilabelTarget: schema.MultilabelTargetRecord,
    RegressionTarget: schema.RegressionTargetRecord,
    SplitTime: schema.SplitTimeRecord,
    LinkPlan: schema.LinkPlanRecord,
    hyperparameters.ArchitectureParams: schema.ArchitectureRecord,
    hyperparameters.InputEmbeddingParams: schema.InputEmbeddingRecord,
    hyperparameters.OptimizationParams: schema.OptimizationRecord,
    hyperparameters.SamplingParams: schema.SamplingRecord,
    hyperparameters.RatingScale: schema.RatingScaleRecord,
    hyperparameters.LinkParams: schema.LinkRecord,
    hyperparameters.TemporalParams: schema.TemporalRecord,
    hyperparameters.Hyperparameters: schema.HyperparametersRecord,
    Shapes: schema.ShapesRecord,
    ValidationRecord: schema.ValidationRecordRow,
    History: schema.HistoryRecord,
}
_CLASSES = {record_type: cls for cls, record_type in RECORD_TYPES.items()}


def to_record(value: Any) -> Any:
    """Return `value` with every instance of a class in `RECORD_TYPES` replaced by its record, recursively.

    Raises:
        TypeError: If the fields of a class and of its record differ, so that nothing is dropped silently.
    """
    if is_dataclass(value) or type(value) in RECORD_TYPES:
        names = [field.name for field in fields(value)] if is_dataclass(value) else value._fields
        return RECORD_TYPES[type(value)](**{name: to_record(getattr(value, name)) for name in names})
    if isinstance(value, dict):
        return {key: to_record(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [to_record(item) for item in value]
    return value.item() if isinstance(value, np.generic) else value


def from_record(value: Any) -> Any:
    """Invert `to_record` on a decoded value."""
    if isinstance(value, schema.Record):
        return _CLASSES[type(value)](**from_record(msgspec.structs.asdict(value)))
    if isinstance(value, dict):
        return {key: from_record(item) for key, item in value.items()}
    if isinstance(value, list):
        return [from_record(item) for item in value]
    return value
