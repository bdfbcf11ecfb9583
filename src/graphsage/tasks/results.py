"""The result of a query: Arrow columns, under the user's ids."""

from dataclasses import dataclass

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from torch import Tensor

from graphsage.data.dataset import Dataset
from graphsage.data.ids import Ids
from graphsage.data.spill import take_rows
from graphsage.errors import InputError

Columns = dict[str, pa.Array | Ids]

_MODEL_OUTPUT_COLUMNS = ("prediction", "confidence", "score")


@dataclass(frozen=True)
class Result:
    """Columns of equal length. The constructor raises InputError if a model's output is NaN."""

    columns: Columns

    def __post_init__(self) -> None:
        for name, values in self.columns.items():
            if name not in _MODEL_OUTPUT_COLUMNS or isinstance(values, Ids):
                continue
            if pa.types.is_floating(values.type) and pc.any(pc.is_nan(values)).as_py():
                raise InputError(f"The model's {name} is not a number on this graph. Train it again.")

    def __len__(self) -> int:
        return len(next(iter(self.columns.values())))

    def to_arrow(self) -> pa.Table:
        return pa.table(
            {name: values.values if isinstance(values, Ids) else values for name, values in self.columns.items()}
        )

    def to_pandas(self) -> pd.DataFrame:
        """Return a data frame in which ids are the user's Python objects, and predicted tags are lists."""
        frame = self.to_arrow().to_pandas()
        for name, values in self.columns.items():
            if isinstance(values, Ids):
                if values.python_objects is not None:
                    frame[name] = pd.Series(values.python_objects, dtype=object)
            elif name == "prediction" and pa.types.is_nested(values.type):
                frame[name] = pd.Series(values.to_pylist(), dtype=object)
        return frame


def build_node_result(
    dataset: Dataset, nodes: np.ndarray, columns: Columns, target_nodes: np.ndarray | None = None
) -> Result:
    """Return `id`, `columns`, and for a typed graph `type` and (with `target_nodes`) `target_type`."""
    columns = {"id": dataset.get_ids(nodes), **columns}
    if dataset.is_typed:
        columns["type"] = _get_type_names(dataset, nodes)
        if target_nodes is not None:
            columns["target_type"] = _get_type_names(dataset, target_nodes)
    return Result(columns)


def require_finite(outputs: Tensor) -> Tensor:
    """Return `outputs`, or raise InputError if any value is NaN or infinite."""
    if outputs.numel() and not all(bound.isfinite() for bound in outputs.aminmax()):
        raise InputError(
            "The network's output is not finite on this graph. Its features are far larger than in training."
        )
    return outputs


def to_list_array(vectors: Tensor) -> pa.Array:
    """Return the rows of a matrix as a fixed-size list array."""
    return pa.FixedSizeListArray.from_arrays(vectors.flatten().numpy(), vectors.shape[1])


def _get_type_names(dataset: Dataset, nodes: np.ndarray) -> pa.Array:
    return take_rows([pa.array(list(dataset.nodes))], dataset.get_type_indices(nodes))[0]
