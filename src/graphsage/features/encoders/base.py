"""The interface of a column encoder."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import ClassVar, TypeAlias

import numpy as np
import scipy.sparse

from graphsage.data.table import Column

EncodedValues: TypeAlias = np.ndarray | scipy.sparse.csr_array


@dataclass(frozen=True)
class ColumnEncoder(ABC):
    """The fitted parameters that turn one raw column into features.

    Attributes:
        column_type: The name of the type, as in the `column_type` option.
        is_dense: Whether most of an encoded row may be nonzero.
        column: The name of the column in the training table.
    """

    column_type: ClassVar[str]
    is_dense: ClassVar[bool] = True

    column: str

    @property
    @abstractmethod
    def width(self) -> int:
        """The number of features for each cell."""

    @abstractmethod
    def encode(self, column: Column) -> EncodedValues:
        """Return float32 features of shape [len(column), width].

        Each row depends only on its own cell. Unseen and missing values are zeros.
        """

    def describe(self) -> str:
        """Return a short phrase that tells the user how the column is encoded."""
        return self.column_type
