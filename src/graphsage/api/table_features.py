"""The node features of a graph from tables, as they are in the table: no encoder is fitted or applied."""

from torch import Tensor

from graphsage.data.dataset import Dataset
from graphsage.data.parsing.numbers import read_vectors
from graphsage.errors import InputError
from graphsage.graph.validation import as_tensor

_FEATURE_COLUMN = "x"


def has_feature_column(dataset: Dataset) -> bool:
    return not dataset.is_typed and dataset.nodes[""].table.find_column(_FEATURE_COLUMN) is not None


def read_feature_column(dataset: Dataset) -> Tensor:
    """Return the vectors in the node column "x" as a `[num_nodes, width]` float32 tensor."""
    if dataset.is_typed:
        raise InputError("Each type has features of its own. Train with gs.fit, and use model.encode(graph).")
    column = dataset.nodes[""].table.get_column(
        _FEATURE_COLUMN, " of vectors. For other columns, train with gs.fit and use model.encode(graph)"
    )
    vectors, is_present = read_vectors(column, None)
    if not is_present.all():
        raise column.make_error("has no vector. model.encode(graph) fills in missing values.", int(is_present.argmin()))
    return as_tensor(vectors).float()
