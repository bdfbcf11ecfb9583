"""The layout of the state that the forward pass of `reduce_neighbors` saves for the backward pass.

The gradient of a message has one term for each group of reductions: sum and mean, max, min, var and std, and softmax.
A state row describes one row and one vector of columns. It holds a section of a few vectors for each term in use.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from graphsage.kernels.backend import REDUCTIONS
from graphsage.kernels.cpu.codegen import LANES
from graphsage.kernels.cpu.jit import compile_inline

SUM, MEAN, MAX, MIN, VAR, STD, SOFTMAX = range(len(REDUCTIONS))

# The gradient term of each reduction, which is identified by the first reduction of its group.
GRAD_TERMS = (SUM, SUM, MAX, MIN, VAR, VAR, SOFTMAX)

# Column offsets within a section. At offset 0 is the gradient's coefficient, which the backward pass writes.
EXTREME_OFFSET = LANES  # Max and min: the extreme message.
TIE_COUNT_OFFSET = 2 * LANES  # The number of messages that equal it.
MEAN_OFFSET = LANES  # Var and std.
INVERSE_STD_OFFSET = 2 * LANES
SOFTMAX_RESULT_OFFSET = LANES
MAX_SCORE_OFFSET = 2 * LANES
INVERSE_NORMALIZER_OFFSET = 3 * LANES

_SECTION_WIDTHS = {SUM: LANES, MAX: 3 * LANES, MIN: 3 * LANES, VAR: 3 * LANES, SOFTMAX: 4 * LANES}


class ReductionLayout(NamedTuple):
    """Where each reduction is stored. The arrays are indexed like `REDUCTIONS`, and hold -1 for what is not in use.

    Attributes:
        output_positions: The position of each reduction among the concatenated results.
        section_starts: The first state column of each gradient term.
        state_width: The number of state columns.
    """

    output_positions: np.ndarray
    section_starts: np.ndarray
    state_width: int


def plan_layout(reductions: Sequence[str]) -> ReductionLayout:
    output_positions = np.full(len(REDUCTIONS), -1)
    section_starts = np.full(len(REDUCTIONS), -1)
    state_width = 0
    for position, name in enumerate(reductions):
        reduction = REDUCTIONS.index(name)
        output_positions[reduction] = position
        term = GRAD_TERMS[reduction]
        if section_starts[term] < 0:
            section_starts[term] = state_width
            state_width += _SECTION_WIDTHS[term]
    return ReductionLayout(output_positions, section_starts, state_width)


@compile_inline
def get_state_row(num_rows: int, row: int, column: int) -> int:
    """Return the state row of (row, column). All rows of one vector of columns are adjacent, for cache locality."""
    return column // LANES * num_rows + row
