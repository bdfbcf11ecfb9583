"""Splitting examples at random and by time."""

import numpy as np

from graphsage.data.split import Split
from graphsage.tasks.split import MAX_TIME, draw_stratified_split, find_quantile_bounds, split_by_bounds


def test_the_random_split_is_stratified():
    strata = np.repeat([0, 1, 2, -1], [900, 41, 1, 30])
    splits = draw_stratified_split(strata, seed=0)
    assert np.bincount(splits[strata == 1]).tolist() == [29, 6, 6]
    assert splits[strata == 2].tolist() == [Split.TRAIN]
    assert (splits[strata == -1] == Split.NONE).all()


def test_the_split_by_time_holds_out_the_latest_examples():
    times = np.arange(100.0)
    splits = split_by_bounds(times, find_quantile_bounds(times.copy(), 0.15, 0.15))
    assert splits.tolist() == [Split.TRAIN] * 70 + [Split.VAL] * 15 + [Split.TEST] * 15


def test_equal_times_stay_in_one_split():
    assert find_quantile_bounds(np.repeat([1.0, 2.0, 3.0], [10, 10, 80]), 0.15, 0.15) == (2.0, 3.0)
    assert find_quantile_bounds(np.ones(100), 0.15, 0.15) == (MAX_TIME, MAX_TIME)
