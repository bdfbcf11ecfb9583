"""Dividing examples into training, validation and test, at random or by time."""

import logging
from collections.abc import Sequence

import numpy as np

from graphsage.config import ColumnRoles
from graphsage.data.split import SPLIT_NAMES, Split, find_split_column
from graphsage.data.table import Table
from graphsage.errors import quote_value
from graphsage.runtime.memory import split_into_chunks

logger = logging.getLogger(__name__)

# A bound that nothing reaches. Unlike infinity, JSON can hold it.
MAX_TIME = float(np.finfo(np.float64).max)

# Values of `Split` in the ratio 70:15:15, interleaved so that any prefix is close to that ratio too.
_SPLIT_CYCLE = np.array([0, 0, 1, 0, 0, 2, 0, 0, 0, 1, 0, 0, 2, 0, 0, 0, 1, 0, 2, 0])


def resolve_split_column(table: Table, roles: ColumnRoles, label: str | None) -> str | None:
    """Return the column that `roles.split` names, or else a column named split that is not ignored."""
    if roles.split:
        split = table.get_column(roles.split, " for `split`").name
        if split == label:
            raise table.get_column(split).make_error("it cannot be both the label and the split.")
        return split
    detected = find_split_column(table)
    masks = table.find_column("train_mask")
    if detected is None and masks is not None and table.get_column(masks).is_list:
        raise table.get_column(masks).make_error(
            "it holds several splits. Choose one by passing its masks as `split`, in a dict with the keys 'train', "
            "'val' and 'test', such as train_mask[:, 0]."
        )
    ignored = [table.find_column(name) for name in roles.ignore]
    return None if detected == label or detected in ignored else detected


def draw_stratified_split(strata: np.ndarray, seed: int) -> np.ndarray:
    """Return a `Split` for each example: 70% training, 15% validation and 15% test within each stratum.

    The first example of each stratum always trains. Examples in a negative stratum get `Split.NONE`.
    """
    order = np.random.default_rng(seed).permutation(np.flatnonzero(strata >= 0))
    order = order[np.argsort(strata[order], kind="stable")]
    after_first_of_stratum = order[1:][np.diff(strata[order]) == 0]
    splits = np.where(strata >= 0, Split.TRAIN, Split.NONE)
    splits[after_first_of_stratum] = np.resize(_SPLIT_CYCLE, len(after_first_of_stratum))
    return splits


def find_quantile_bounds(keys: np.ndarray, val_fraction: float, test_fraction: float) -> tuple[float, float]:
    """Return the keys at which validation and test start, so that they hold about these fractions of the highest.

    Equal keys stay in one split, and the lowest key always trains. `keys` is sorted in place, because it may be a
    memory-mapped file.
    """
    keys.sort()
    if not len(keys):
        return MAX_TIME, MAX_TIME
    eligible = keys[keys.searchsorted(keys[0], "right") :]

    def find_bound(fraction: float) -> float:
        count = min(round(fraction * len(keys)), len(eligible))
        return float(eligible[-count]) if count else MAX_TIME

    val_start = find_bound(val_fraction + test_fraction)
    test_start = find_bound(test_fraction)
    before_test = eligible[: eligible.searchsorted(test_start)]
    if val_start == test_start and val_fraction and len(before_test):
        # Ties left validation empty, so it takes the highest key below the test split.
        val_start = float(before_test[-1])
    return val_start, test_start


def split_by_bounds(keys: np.ndarray, bounds: tuple[float, float]) -> np.ndarray:
    """Return a `Split` for each key, given the keys at which validation and test start."""
    return np.searchsorted(bounds, keys, "right")


def find_gap_bounds(times: np.ndarray, val_fraction: float, test_fraction: float, *, gap: float) -> tuple[float, float]:
    """Like `find_quantile_bounds`, but validation counts only the `times` that are at least `gap` before the test."""
    val_start, test_start = find_quantile_bounds(times, val_fraction, test_fraction)
    if gap:
        complete_times = times[: times.searchsorted(test_start - gap, "right")]
        val_start, _ = find_quantile_bounds(complete_times, val_fraction / (1 - test_fraction), 0)
    return min(val_start, test_start), test_start


def split_by_time(times: np.ndarray, val_fraction: float, test_fraction: float, *, gap: float) -> np.ndarray:
    """Return a `Split` for each time, with the latest as test.

    A label covers the period from its time to `gap` later. It gets `Split.NONE` if that reaches into a later split.
    """
    val_start, test_start = find_gap_bounds(times.copy(), val_fraction, test_fraction, gap=gap)
    splits = split_by_bounds(times, (val_start, test_start))
    next_starts = np.array([val_start, test_start, np.inf])[splits]
    return np.where(times + gap <= next_starts, splits, Split.NONE)


def find_boundary_times(times: np.ndarray, splits: np.ndarray) -> tuple[float, float]:
    """Return the times of the last training example and of the first held-out example."""
    last_training = -np.inf
    first_held_out = np.inf
    for chunk in split_into_chunks(len(times), 16):
        last_training = times[chunk][splits[chunk] == Split.TRAIN].max(initial=last_training)
        first_held_out = times[chunk][splits[chunk] >= Split.VAL].min(initial=first_held_out)
    return float(last_training), float(first_held_out)


def check_chronology(times: np.ndarray, splits: np.ndarray) -> None:
    """Warn if any training example is later than a held-out one."""
    last_training, first_held_out = find_boundary_times(times, splits)
    if last_training > first_held_out:
        logger.warning(
            "The given split is not in order of time: some training examples are later than held-out ones, so the "
            "scores may be too good. Leave out the split column to have one made by time."
        )


def describe_split_method(split_column: str | None, *, is_temporal: bool) -> str:
    """Return the phrase that completes "Split ..." in `log_split`."""
    if split_column:
        return f"by {quote_value(split_column)}"
    return "by time" if is_temporal else "at random"


def log_split(description: str, method: str, sizes: Sequence[int], *, example_noun: str) -> None:
    """Log what is predicted and the size of each split, and warn if there are no validation examples."""
    counts = ", ".join(f"{size:,} {name}" for size, name in zip(sizes, SPLIT_NAMES, strict=True))
    logger.info(f"{description}. Split {method}: {counts}.")
    if not sizes[Split.VAL]:
        logger.warning(f"There are too few {example_noun} to hold any out, so nothing checks this model.")
