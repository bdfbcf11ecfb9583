"""The entities that a query is about, and the time as of which each is answered."""

from dataclasses import dataclass
from typing import Self

import numpy as np
import torch
from torch import Tensor

from graphsage.data.dataset import Dataset
from graphsage.data.labels import DEFAULT_TIME_COLUMN
from graphsage.data.parsing.timestamps import read_times
from graphsage.data.table import Column, Table
from graphsage.data.temporal import get_label_time_format
from graphsage.errors import InputError
from graphsage.tasks.results import Columns


@dataclass(frozen=True)
class EntityQuery:
    """The rows of `only`.

    Attributes:
        indices: Each row's node index, or graph index.
        cutoffs: The float64 time as of which each row is answered, if the rows have times.
        time_column: Those times as the user wrote them.
    """

    indices: np.ndarray
    cutoffs: Tensor | None = None
    time_column: Column | None = None

    @classmethod
    def from_table(cls, dataset: Dataset, table: Table, indices: np.ndarray) -> Self:
        """Read the times of `table`, which has a row for each of `indices`. A blank means the reference time."""
        header = _find_time_column(dataset, table)
        if header is None:
            return cls(indices)
        column = table.get_column(header)
        if dataset.reference_time is None:
            if _has_attributes(table):
                return cls(indices)
            raise InputError(
                f"{table.origin} has times, but the model was trained without `time`. Remove the column, "
                "or cut the whole graph off with `time` and `as_of`."
            )
        cutoffs = np.nan_to_num(read_times(column, get_label_time_format(dataset)), nan=dataset.reference_time)
        if dataset.has_cutoff:
            cutoffs = cutoffs.clip(max=dataset.reference_time)
        return cls(indices, torch.from_numpy(cutoffs), column)

    def validate_nodes_exist(self, dataset: Dataset) -> None:
        """Raise InputError if a row's time precedes that of its node."""
        if self.time_column is None or self.cutoffs is None or dataset.node_times is None:
            return
        cutoffs = self.cutoffs.numpy()
        is_early = (cutoffs < dataset.node_times[self.indices]) & (cutoffs != dataset.reference_time)
        if is_early.any():
            problem = "is before the time from which that node exists. Remove the row."
            raise self.time_column.make_error(problem, int(is_early.argmax()))

    @property
    def time_columns(self) -> Columns:
        """The output column `time`, if the rows have times."""
        return {} if self.time_column is None else {DEFAULT_TIME_COLUMN: self.time_column.values}


def _find_time_column(dataset: Dataset, table: Table) -> str | None:
    """Return the header of the label's time, or else of a time that is not the `node_time` of a node table."""
    roles = dataset.roles
    header = table.find_column(roles.label_time)
    if header is not None:
        return header
    header = table.find_first_column((DEFAULT_TIME_COLUMN, roles.time))
    node_time_headers = [table.find_column(roles.get_node_time_column(node_type)) for node_type in dataset.nodes]
    return None if header in node_time_headers and _has_attributes(table) else header


def _has_attributes(table: Table) -> bool:
    """Return whether `table` has more columns than an id, a time and a type, as a node table does."""
    return len(table.columns.keys() - {table.find_column("type")}) > 2
