"""The weight of each example in the loss, from `sample_weight` and `class_weight`."""

from dataclasses import dataclass
from typing import Self

import numpy as np
import torch
from torch import Tensor

from graphsage.data.parsing.numbers import to_float64
from graphsage.data.table import Table
from graphsage.errors import InputError
from graphsage.targets.base import Target
from graphsage.targets.multiclass import MulticlassTarget
from graphsage.targets.parsing import parse_label_numbers


@dataclass(frozen=True)
class ExampleWeighting:
    """The weighting options of a run.

    Attributes:
        column: The `sample_weight` column.
        is_balanced: Whether all classes get the same total weight.
    """

    column: str | None
    is_balanced: bool

    @classmethod
    def from_options(cls, target: Target, *, sample_weight: str | None, class_weight: str | None) -> Self:
        if class_weight is not None and not isinstance(target, MulticlassTarget):
            raise InputError(f"`class_weight` needs one class for each example, but the label is {target.describe()}.")
        return cls(sample_weight, is_balanced=class_weight is not None)

    def compute_weights(self, table: Table, rows: np.ndarray, y_true: Tensor) -> Tensor | None:
        """Return float32 weights that average 1 for the `rows` of `table`, or None if no option is set.

        As in scikit-learn, the class weights are balanced after the sample weights are applied.
        """
        if not len(rows) or (self.column is None and not self.is_balanced):
            return None
        weights = np.ones(len(rows)) if self.column is None else _read_weights(table, self.column, rows)
        if self.is_balanced:
            classes = y_true.numpy() + 1  # An unknown class is -1.
            class_totals = np.bincount(classes, weights)[classes]
            weights = np.divide(weights, class_totals, out=np.zeros_like(weights), where=class_totals > 0)
        return torch.from_numpy(weights / weights.mean()).float()


def _read_weights(table: Table, name: str, rows: np.ndarray) -> np.ndarray:
    column = table.get_column(name, " for `sample_weight`").take(rows)
    weights = to_float64(parse_label_numbers(column))
    is_invalid = ~(weights >= 0)
    if is_invalid.any():
        problem = "is not a `sample_weight`. Each labeled row needs a number that is 0 or more."
        raise column.make_error(problem, int(is_invalid.argmax()))
    if not weights.any():
        raise column.make_error("all training or all validation examples have a `sample_weight` of 0.")
    return np.asarray(weights / weights.max())
