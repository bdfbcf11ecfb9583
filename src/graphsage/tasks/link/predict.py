"""Scoring the pairs that a user asks about."""

import logging
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa
import torch
from torch import Tensor

from graphsage.config import ColumnRoles
from graphsage.data.dataset import Dataset
from graphsage.data.pairs import resolve_pairs
from graphsage.data.parsing.timestamps import read_required_times
from graphsage.data.schema_inference import find_endpoint_columns
from graphsage.data.table import Table
from graphsage.data.temporal import get_edge_time_key
from graphsage.errors import InputError, format_examples
from graphsage.features.edge_encoder import EdgeEncoder, add_missing_columns, get_date_limits
from graphsage.graph.validation import as_tensor
from graphsage.io.reader import read_table
from graphsage.targets.base import Target
from graphsage.targets.multiclass import MulticlassTarget
from graphsage.targets.regression import RegressionTarget
from graphsage.tasks.inference_session import InferenceSession
from graphsage.tasks.link.edges import EdgeList, find_target_relation
from graphsage.tasks.results import Columns
from graphsage.tasks.state import FittedState

logger = logging.getLogger(__name__)


class PairQuery(NamedTuple):
    """The user's pairs, resolved to nodes.

    Attributes:
        session: The queried graph, with a new isolated node for each id that it lacked.
        table: The pairs as the user gave them, with any other columns.
        edges: Their node indices and, for a temporal model, their cutoffs.
        id_columns: The output columns `source` and `target`.
    """

    session: InferenceSession
    table: Table
    edges: EdgeList
    id_columns: Columns


class PairInputs(NamedTuple):
    """Some pairs with their cutoffs, the `table` of their own columns, and a `dataset` that has the roles."""

    dataset: Dataset
    table: Table
    edges: EdgeList


def read_pair_query(state: FittedState, session: InferenceSession, pairs: object) -> PairQuery:
    """Resolve `pairs`, which is a table, a path, or a sequence of (source, target) ids."""
    table = _read_pair_table(pairs)
    relation = find_target_relation(session.dataset)
    source_column, target_column = session.dataset.edges[relation].endpoint_columns
    default_roles = ColumnRoles(source=source_column, target=target_column)
    endpoint_columns = find_endpoint_columns(table, relation, ColumnRoles(), default_roles, strict=False)
    dataset, pair_table = resolve_pairs(session.dataset, table, endpoint_columns, relation)
    if dataset is not session.dataset:
        session = replace(session, dataset=dataset)
    cutoffs = read_pair_cutoffs(state, dataset, pair_table.table)
    edges = EdgeList(as_tensor(pair_table.sources).int(), as_tensor(pair_table.targets).int(), cutoffs)
    id_columns: Columns = {"source": dataset.get_ids(pair_table.sources), "target": dataset.get_ids(pair_table.targets)}
    return PairQuery(session, pair_table.table, edges, id_columns)


def read_explained_pair(state: FittedState, session: InferenceSession, pair: tuple[object, object]) -> PairQuery:
    """Resolve the (source, target) ids of an explanation, which must be two nodes of the graph."""
    relation = find_target_relation(session.dataset)
    for node_id, node_type in zip(pair, (relation.source, relation.target), strict=True):
        session.resolve_nodes([node_id], "pair", [node_type])
    query = read_pair_query(state, session, [pair])
    if (query.edges.sources == query.edges.targets).any():
        raise InputError("`pair` must name two different nodes.")
    return query


def _read_pair_table(pairs: object) -> Table:
    if isinstance(pairs, np.ndarray | Tensor):
        pairs = pairs.tolist()
    if isinstance(pairs, list | tuple):
        if any(np.ndim(pair) == 0 or len(pair) != 2 for pair in pairs):
            raise InputError("`pairs` must be a table, or a list of (source, target).")
        pairs = pd.DataFrame(pairs, columns=["source", "target"], dtype=object)
    return read_table(pairs, "`pairs`")


def read_pair_cutoffs(state: FittedState, dataset: Dataset, table: Table) -> Tensor | None:
    """Return each pair's own time if `table` has a time column, but never a time after `as_of`."""
    if dataset.reference_time is None:
        return None
    relation = find_target_relation(dataset)
    time_column = table.find_column(dataset.roles.get_edge_time_column(str(relation)))
    time_column = time_column or table.find_column(state.roles.get_edge_time_column(str(relation)))
    if time_column is None:
        return as_tensor(np.full(len(table), dataset.reference_time))
    time_format = dataset.time_formats.get(get_edge_time_key(relation))
    times = read_required_times(table.get_column(time_column), "pair", time_format)
    return as_tensor(times.clip(max=dataset.reference_time if dataset.has_cutoff else np.inf))


def encode_pair_columns(encoder: EdgeEncoder, pairs: PairInputs) -> Tensor:
    """Return the pairs' own edge features. Columns that their table lacks are encoded as missing values."""
    dataset, table, edges = pairs
    missing = [column.column for column in encoder.column_encoders if not table.find_column(column.column)]
    if missing:
        logger.warning(
            f"{table.origin} lacks {format_examples(missing)}, which the model reads, so they count as blank."
        )
    table = encoder.mask_later_dates(
        table, get_date_limits(dataset, None if edges.times is None else edges.times.numpy())
    )
    return as_tensor(encoder.encode_columns(add_missing_columns(table, encoder.column_encoders)))


def build_label_columns(target: Target, outputs: Tensor, positive_class: int | None, *, probabilities: bool) -> Columns:
    """Return `score`, and for classes or tags the target's own columns.

    The score is the predicted number, or the probability of `positive_class`, or else the prediction's confidence.
    """
    columns = target.build_prediction_columns(outputs, probabilities=probabilities)
    if isinstance(target, RegressionTarget):
        return {"score": columns["prediction"]}
    if positive_class is None or not isinstance(target, MulticlassTarget):
        return {"score": columns["confidence"], **columns}
    class_probabilities = torch.softmax(outputs.double() / target.temperature, 1)
    return {"score": pa.array(class_probabilities[:, positive_class].numpy()), **columns}
