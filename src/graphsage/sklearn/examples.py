"""Converting scikit-learn's `X` and `y` to options of `gs.fit`, such that training sees no other label."""

import logging

import numpy as np
import pandas as pd
import pyarrow as pa
from numpy.typing import ArrayLike

from graphsage.data.dataset import Dataset
from graphsage.data.labels import DEFAULT_LABEL_COLUMN, DEFAULT_TIME_COLUMN
from graphsage.data.table import Column
from graphsage.errors import InputError, format_examples, quote_value
from graphsage.io.reader import read_table
from graphsage.targets.unlabeled import NO_PLACEHOLDERS

logger = logging.getLogger(__name__)

_SPLIT_COLUMN = "split"
_WEIGHT_COLUMN = "sample_weight"
# With fewer examples for each class, a column could correspond to the classes by chance.
_MIN_EXAMPLES_PER_CLASS = 2


def read_id_frame(ids: ArrayLike) -> pd.DataFrame:
    """Return `X` as a table with the column `id`, and `time` if it has one."""
    frame = pd.DataFrame(ids if isinstance(ids, pd.DataFrame | pd.Series | list | tuple) else np.asarray(ids))
    id_columns = [name for name in frame.columns if name != DEFAULT_TIME_COLUMN]
    if len(id_columns) != 1:
        raise InputError(
            f"X must hold node ids, and perhaps a column {DEFAULT_TIME_COLUMN!r}, but it has "
            f"{format_examples(frame.columns) or 'no column'}. Features belong in the node table of `graph`."
        )
    return frame.rename(columns={id_columns[0]: "id"}).reset_index(drop=True)


def build_label_options(
    dataset: Dataset,
    examples: pd.DataFrame,
    y: np.ndarray,
    *,
    label_type: str,
    label_name: object,
    sample_weight: ArrayLike | None,
) -> dict[str, object]:
    """Return the options with which `gs.fit` learns from the labels `y` of `examples`, and from no others.

    Args:
        dataset: The graph, with the labeled node type and the ignored columns in its roles.
        examples: A result of `read_id_frame`.
        y: Class indices or numbers.
        label_type: "category" or "number".
        label_name: The name of the user's `y`, if it was a Series.
        sample_weight: Each example's weight.
    """
    roles = dataset.roles
    if roles.label_event is not None:
        raise InputError("The labels are `y`, so build `graph` without `label_event`.")
    if len(y) != len(examples):
        raise InputError(f"X has {len(examples):,} rows, but y has {len(y):,}.")
    nodes = dataset.nodes[dataset.labeled_type]
    id_column = read_table(examples[["id"]], "X", allow_single_column=True).get_column("id")
    if len(id_column) != len(examples):
        raise InputError("X has missing ids. Remove those rows.")
    rows = nodes.ids.get_indices(id_column, "the nodes of `graph`")

    columns = {DEFAULT_LABEL_COLUMN: y}
    if sample_weight is not None:
        columns[_WEIGHT_COLUMN] = np.asarray(sample_weight, float)
        if columns[_WEIGHT_COLUMN].shape != y.shape:
            raise InputError(f"`sample_weight` must have one value for each of the {len(y):,} rows of X.")

    # The node table has the labels of the held-out folds too, so no column that holds them may be a feature.
    ignored = list(roles.ignore)
    if not dataset.is_from_tensors:
        declared_names = (roles.label, roles.split, nodes.table.declared.label, label_name)
        ignored += filter(None, (nodes.table.find_column(name) for name in declared_names if isinstance(name, str)))
        for column in nodes.table:
            is_feature = column.name != nodes.id_column and column.name not in ignored
            if is_feature and _contains_labels(column, rows, y, is_categorical=label_type == "category"):
                logger.warning(f"The column {quote_value(column.name)} of `graph` holds y, so it is not a feature.")
                ignored.append(column.name)

    options: dict[str, object]
    if DEFAULT_TIME_COLUMN in examples:
        options = {name: name for name in (*columns, _SPLIT_COLUMN)}
        options["label_time"] = DEFAULT_TIME_COLUMN
        options["labels"] = examples.assign(**columns, split="train")
    else:
        options = _build_node_columns(columns, rows, len(nodes))
        ignored = [name for name in ignored if name not in options]  # These options replace such columns.
    return options | {
        "task": "node",
        "ignore": tuple(dict.fromkeys(ignored)),
        "column_type": {**roles.column_types, DEFAULT_LABEL_COLUMN: label_type},
        "unlabeled": NO_PLACEHOLDERS,
    }


def _build_node_columns(columns: dict[str, np.ndarray], rows: np.ndarray, node_count: int) -> dict[str, object]:
    """Return `columns` with a row for each node, and a split. The other nodes are test nodes without a label."""
    if len(np.unique(rows)) < len(rows):
        raise InputError(f"X repeats ids, so it must be a table with the ids and a column {DEFAULT_TIME_COLUMN!r}.")
    example_indices = np.full(node_count, -1)
    example_indices[rows] = np.arange(len(rows))
    is_held_out = example_indices < 0
    indices = pa.array(example_indices, mask=is_held_out)
    node_columns: dict[str, object] = {name: pa.array(values).take(indices) for name, values in columns.items()}
    return node_columns | {_SPLIT_COLUMN: pa.array(["train", "test"]).take(is_held_out.astype(np.int8))}


def _contains_labels(column: Column, rows: np.ndarray, y: np.ndarray, *, is_categorical: bool) -> bool:
    """Return whether `column` at `rows` equals the numbers `y`, or corresponds one-to-one to the classes `y`."""
    if column.is_list:
        return False
    text = column.take(rows).text.to_pandas()
    if not is_categorical:
        return bool(np.allclose(pd.to_numeric(text, errors="coerce").to_numpy(float), y, rtol=1e-5, atol=0))
    codes, values = pd.factorize(text, use_na_sentinel=False)
    class_count = int(y.max()) + 1
    if len(values) != class_count or len(np.unique(codes * class_count + y)) != class_count:
        return False
    return len(y) >= _MIN_EXAMPLES_PER_CLASS * class_count
