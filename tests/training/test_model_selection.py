"""The rules that end a candidate's training early."""

import pytest

from graphsage.training.history import ValidationRecord
from graphsage.training.model_selection import estimate_final_error, is_overfitting

RISING_ERRORS = [0.5, 0.2, 0.21, 0.22, 0.23, 0.24, 0.25]


def make_records(errors, loss_slope=-0.01):
    return [ValidationRecord(epoch, 1 + loss_slope * epoch, error, error) for epoch, error in enumerate(errors, 1)]


@pytest.mark.parametrize(
    ("errors", "loss_slope", "expected"),
    [
        pytest.param(RISING_ERRORS, -0.01, True, id="steady rise"),
        pytest.param(RISING_ERRORS, 0.01, False, id="loss spike"),
        pytest.param(RISING_ERRORS[:-1], -0.01, False, id="short rise"),
        pytest.param([0.5, 0.2, 0.23, 0.22, 0.23, 0.24, 0.25], -0.01, False, id="noise"),
        pytest.param([0.5, 0.2, 0.201, 0.202, 0.203, 0.204, 0.205], -0.01, False, id="plateau"),
    ],
)
def test_overfitting_is_a_steady_rise_under_a_falling_loss(errors, loss_slope, expected):
    assert is_overfitting(make_records(errors, loss_slope)) == expected


@pytest.mark.parametrize(
    ("errors", "expected"),
    [
        pytest.param([0.1 + 1 / epoch for epoch in range(1, 31)], 0.1, id="converging"),
        pytest.param([0.5, 0.3, 0.3, 0.3, 0.4, 0.4], 0.3, id="stalled"),
        pytest.param([0.5], 0.5, id="one validation"),
    ],
)
def test_the_final_error_extrapolates_the_recent_gain(errors, expected):
    assert estimate_final_error(make_records(errors)) == pytest.approx(expected)
