"""Labeled examples of nodes or graphs: their label, their split, and the time at which the label was settled."""

import logging
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from torch import Tensor

from graphsage.data.dataset import Dataset, EntityTable
from graphsage.data.labels import find_label_nodes
from graphsage.data.parsing.timestamps import read_times
from graphsage.data.split import Split, read_split
from graphsage.data.table import Table
from graphsage.data.temporal import get_label_delay, get_label_time_format
from graphsage.errors import InputError, format_count, quote_value
from graphsage.targets.base import Target
from graphsage.targets.parsing import infer_label_type
from graphsage.targets.registry import TARGET_CLASSES
from graphsage.targets.unlabeled import clear_unlabeled, validate_no_placeholders
from graphsage.tasks.split import (
    MAX_TIME,
    check_chronology,
    draw_stratified_split,
    split_by_time,
)
from graphsage.tasks.state import FittedState

logger = logging.getLogger(__name__)

# For validation, and again for test, in a split by time.
HELD_OUT_FRACTION = 0.15


@dataclass(frozen=True)
class ExampleTable:
    """One row for each labeled example.

    Attributes:
        entity_indices: The example's row in the table of the labeled nodes or graphs, ascending. A label
            table may repeat an entity, in order of time.
        cutoffs: The example sees only the edges before this time. None if the labels have no time.
        y_true: The encoded label.
        splits: The example's `Split`.
        table_rows: The example's row in `Labels.table`.
    """

    entity_indices: np.ndarray
    cutoffs: np.ndarray | None
    y_true: Tensor
    splits: np.ndarray
    table_rows: np.ndarray

    def __len__(self) -> int:
        return len(self.entity_indices)

    def select_splits(self, *splits: Split) -> "ExampleTable":
        """Return the rows that are in any of `splits`, in their order."""
        return self.take_rows(np.flatnonzero(np.isin(self.splits, splits)))

    def take_rows(self, rows: np.ndarray) -> "ExampleTable":
        cutoffs = None if self.cutoffs is None else self.cutoffs[rows]
        return ExampleTable(
            self.entity_indices[rows], cutoffs, self.y_true[rows], self.splits[rows], self.table_rows[rows]
        )

    def get_training_end(self) -> float | None:
        """Return the latest cutoff of a training example."""
        if self.cutoffs is None:
            return None
        return float(self.cutoffs[self.splits == Split.TRAIN].max())


class LabelRows(NamedTuple):
    """The table that has the label column, and for each of its rows the row of its entity, in ascending order."""

    table: Table
    entity_indices: np.ndarray


class RowSplit(NamedTuple):
    """The `Split` and the cutoff of each of the `LabelRows`, labeled or not."""

    splits: np.ndarray
    cutoffs: np.ndarray | None


class Labels(NamedTuple):
    """The target and its examples. `entity_splits` has the first `Split` in which each entity occurs."""

    target: Target
    examples: ExampleTable
    entity_splits: np.ndarray
    table: Table


class LabelTimes(NamedTuple):
    """Each entity's label time, and a mask of the labels that were settled by the dataset's cutoff."""

    times: np.ndarray
    is_settled: np.ndarray


def get_label_rows(dataset: Dataset, entities: EntityTable, *, allow_unknown: bool) -> LabelRows:
    """Return the rows of `entities`, or those of the dataset's label table, sorted by entity and time.

    With `allow_unknown`, rows whose id is not among `entities` are left out instead of raising InputError.
    """
    table = dataset.label_table
    if table is None:
        return LabelRows(entities.table, np.arange(len(entities)))
    entity_indices = find_label_nodes(dataset, table, allow_unknown=allow_unknown)
    is_kept = entity_indices >= 0
    if not dataset.roles.label_time:
        order = entity_indices.argsort(stable=True)
    else:
        column = table.get_column(dataset.roles.label_time, " for `label_time`")
        times = read_times(column, get_label_time_format(dataset))
        order = np.lexsort((times, entity_indices))
        if dataset.node_times is not None:
            node_times = dataset.node_times[dataset.get_node_indices(dataset.labeled_type)]
            is_early = is_kept & (times < node_times[entity_indices])
            if is_early.any():
                logger.warning(
                    f"{table.origin}: left out {format_count(int(is_early.sum()), 'row')} from before the time of "
                    f"their node, such as row {table.row_numbers[is_early.argmax()]}."
                )
            is_kept &= ~is_early
    order = order[is_kept[order]]
    return LabelRows(table.take(order), entity_indices[order])


def read_labels(dataset: Dataset, entities: EntityTable, *, seed: int, base_state: FittedState | None = None) -> Labels:
    """Split the entities, fit the target on the training labels, and encode all labels.

    With a given split, nothing but the final encoding reads a test label.

    Args:
        dataset: The data, with `roles.label` resolved.
        entities: The labeled nodes or graphs.
        seed: The seed of a random split.
        base_state: The model of a warm start, whose label type, classes and split are kept.
    """
    roles = dataset.roles
    # Unknown ids were rejected before `as_of` or `sample` removed any node.
    label_rows = get_label_rows(dataset, entities, allow_unknown=True)
    table = label_rows.table
    column = clear_unlabeled(table.get_column(str(roles.label)), roles.unlabeled)
    base_target = None if base_state is None else base_state.target
    base_manifest = None if base_state is None else base_state.training_manifest

    given_splits = read_split(table.get_column(roles.split)) if roles.split else np.full(len(table), Split.TRAIN)
    readable_rows = np.flatnonzero((given_splits == Split.TRAIN) | (given_splits == Split.VAL))
    readable_labels = column.take(readable_rows)
    if base_target is not None:
        label_type = base_target.label_type
    else:
        requested_types = {table.find_column(name): column_type for name, column_type in roles.column_types.items()}
        label_type = infer_label_type(readable_labels, requested_types.get(column.name))
        if not roles.unlabeled:
            validate_no_placeholders(readable_labels, label_type)
    target_class = TARGET_CLASSES[label_type]
    strata = np.full(len(table), -1)
    strata[readable_rows] = target_class.compute_strata(readable_labels)

    splits, cutoffs = _split_rows(dataset, label_rows, given_splits, strata, seed)
    if base_manifest is not None and roles.split is None and cutoffs is None:
        # What the base model learned from must not be reported as held out. Of the examples that are new or were
        # test, the usual fraction is held out.
        base_splits = base_manifest.get_splits_by_id(entities.ids.take(label_rows.entity_indices))
        splits = np.where((base_splits != Split.TEST) & (splits != Split.NONE), base_splits, splits)

    training_rows = np.flatnonzero((splits == Split.TRAIN) & (strata >= 0))
    if not len(training_rows):
        remedy = f" Check {quote_value(roles.split)}." if roles.split else ""
        if roles.label_delay and not roles.split:
            remedy = " The labels span too short a time to leave a gap of `label_delay` between the splits."
        raise column.make_error(f"no training row has a label.{remedy}")
    target = target_class.fit(column.take(training_rows))
    if base_target is not None:
        target = base_target.reuse_for_warm_start(target)

    y_true, is_labeled = target.encode_labels(column)
    if roles.label_time:
        is_labeled = read_label_times(dataset, table, is_labeled).is_settled
    rows = np.flatnonzero(is_labeled & (splits != Split.NONE))
    examples = ExampleTable(
        entity_indices=label_rows.entity_indices[rows],
        cutoffs=None if cutoffs is None else cutoffs[rows],
        y_true=y_true[rows],
        splits=splits[rows],
        table_rows=rows,
    )
    entity_splits = np.full(len(entities), Split.NONE, np.int8)
    for split in (Split.TEST, Split.VAL, Split.TRAIN):
        entity_splits[label_rows.entity_indices[splits == split]] = split
    return Labels(target, examples, entity_splits, table)


def read_label_times(dataset: Dataset, table: Table, is_labeled: np.ndarray) -> LabelTimes:
    """Read the `label_time` column. Unlabeled entities without a time get the dataset's reference time."""
    column = table.get_column(str(dataset.roles.label_time), " for `label_time`")
    times = read_times(column, get_label_time_format(dataset))
    is_missing = is_labeled & np.isnan(times)
    if is_missing.any():
        raise column.make_error(
            "is not a time. Every label needs the time as of which it holds, also one that says nothing happened.",
            int(is_missing.argmax()),
        )
    is_settled = is_labeled
    if dataset.has_cutoff:
        is_settled = is_labeled & (times + get_label_delay(dataset) <= dataset.reference_time)
    return LabelTimes(np.nan_to_num(times, nan=dataset.reference_time or 0.0), is_settled)


def _split_rows(
    dataset: Dataset, label_rows: LabelRows, given_splits: np.ndarray, strata: np.ndarray, seed: int
) -> RowSplit:
    """Return each row's split and cutoff. `strata` is -1 for rows with no label to learn from."""
    roles = dataset.roles
    is_labeled = strata >= 0
    times: np.ndarray | None
    if roles.label_time:
        times, is_labeled = read_label_times(dataset, label_rows.table, is_labeled)
    else:
        times = _get_node_times(dataset, label_rows)
    delay = get_label_delay(dataset)
    if times is None and roles.label_delay:
        raise InputError("`label_delay` counts from each label's time. Name that column with `label_time`.")

    lacks_validation = roles.split is not None and not is_labeled[given_splits == Split.VAL].any()
    if lacks_validation:
        logger.info(f"{quote_value(roles.split)} has no validation rows, so 15% of the training rows take that part.")
    if times is None:
        drawn_splits = draw_stratified_split(strata, seed)
    else:
        test_fraction = 0 if roles.split else HELD_OUT_FRACTION
        drawn_splits = np.full(len(times), Split.NONE)
        drawn_splits[is_labeled] = split_by_time(times[is_labeled], HELD_OUT_FRACTION, test_fraction, gap=delay)

    if roles.split is None:
        splits = drawn_splits
    elif lacks_validation:
        is_redrawn = is_labeled & (drawn_splits != Split.TEST)
        splits = np.where(is_redrawn, drawn_splits, given_splits)
    else:
        splits = given_splits

    if times is None or dataset.reference_time is None:
        return RowSplit(splits, None)
    if roles.split:
        known_times = np.where(splits == Split.TRAIN, times + delay, times)
        check_chronology(known_times[is_labeled], splits[is_labeled])
    if roles.label_time:
        return RowSplit(np.where(is_labeled | (splits == Split.TEST), splits, Split.NONE), times)
    # With only the nodes' times, a label counts as settled when the next split begins.
    split_end_times = [times[splits > split].min(initial=dataset.reference_time) for split in (Split.TRAIN, Split.VAL)]
    split_end_times.append(dataset.reference_time)
    return RowSplit(splits, np.array(split_end_times)[splits])


def _get_node_times(dataset: Dataset, label_rows: LabelRows) -> np.ndarray | None:
    """Return the creation times of the labeled nodes, which order the examples if labels have no time."""
    nodes = dataset.get_node_indices(dataset.labeled_type)
    has_node_labels = dataset.label_table is not None or len(label_rows.table) == len(nodes)
    if dataset.node_times is not None and has_node_labels:
        times = dataset.node_times[nodes[label_rows.entity_indices]]
        if np.isfinite(times).any():
            return times.clip(min=-MAX_TIME)
    if dataset.reference_time is not None:
        logger.warning(
            "The labels have no time, so they count as settled after the newest edge. Give theirs with `label_time`."
        )
    return None
