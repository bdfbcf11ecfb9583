"""Layers, aggregators and networks. `SAGEConv` and `GraphSAGE` take PyG's arguments and `state_dict`."""

from graphsage.nn.aggr.base import Aggregation
from graphsage.nn.aggr.basic import (
    GCNAggregation,
    MaxAggregation,
    MaxPoolAggregation,
    MeanAggregation,
    MeanPoolAggregation,
    MinAggregation,
    SoftmaxAggregation,
    StdAggregation,
    SumAggregation,
    VarAggregation,
)
from graphsage.nn.aggr.lstm import LSTMAggregation
from graphsage.nn.aggr.multi import MultiAggregation
from graphsage.nn.conv import SAGEConv
from graphsage.nn.losses import contrastive_loss, two_margin_loss
from graphsage.nn.models import GraphSAGE
from graphsage.nn.pool import GlobalMaxPool, GlobalMeanPool, GlobalSumPool
from graphsage.nn.tensor_layer import TensorGraphSAGELayer

__all__ = [
    "Aggregation",
    "GCNAggregation",
    "GlobalMaxPool",
    "GlobalMeanPool",
    "GlobalSumPool",
    "GraphSAGE",
    "LSTMAggregation",
    "MaxAggregation",
    "MaxPoolAggregation",
    "MeanAggregation",
    "MeanPoolAggregation",
    "MinAggregation",
    "MultiAggregation",
    "SAGEConv",
    "SoftmaxAggregation",
    "StdAggregation",
    "SumAggregation",
    "TensorGraphSAGELayer",
    "VarAggregation",
    "contrastive_loss",
    "two_margin_loss",
]
