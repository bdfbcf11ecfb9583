"""The columns of listed nodes, such as a title, that a user asks for in a list's result."""

import numpy as np
import pyarrow as pa

from graphsage.data.dataset import Dataset
from graphsage.data.spill import take_rows
from graphsage.data.table import require_column
from graphsage.errors import InputError, quote_value

_RESULT_COLUMNS = ("id", "rank", "target", "score", "type", "target_type")
_COLLISION_PREFIX = "target_"


def resolve_target_columns(dataset: Dataset, columns: object) -> dict[str, str]:
    """Return the name in the result of each of `columns`. Raise InputError if no node table has one of them."""
    names = [] if columns is None else [columns] if isinstance(columns, str) else columns
    if not isinstance(names, list | tuple) or not all(isinstance(name, str) for name in names):
        raise InputError(f"`columns` must be a column name or a list of them, not {quote_value(columns)}.")
    result_names = {}
    for name in names:
        require_column([nodes.table for nodes in dataset.nodes.values()], name, " for `columns`")
        result_name = name
        while result_name in _RESULT_COLUMNS:
            result_name = _COLLISION_PREFIX + result_name
        result_names[name] = result_name
    return result_names


def take_target_columns(dataset: Dataset, targets: np.ndarray, columns: object) -> dict[str, pa.Array]:
    """Return the values of `columns` for the node indices `targets`. A node whose type lacks a column gets null."""
    return {
        result_name: take_rows([_concatenate_types(dataset, name)], targets)[0]
        for name, result_name in resolve_target_columns(dataset, columns).items()
    }


def _concatenate_types(dataset: Dataset, name: str) -> pa.Array:
    """Return the column `name` with a value for every node. If its dtype differs between node types, it is text."""
    tables = {node_type: nodes.table for node_type, nodes in dataset.nodes.items()}
    columns = {node_type: table.get_column(name) for node_type, table in tables.items() if table.find_column(name)}
    has_one_dtype = len({column.values.type for column in columns.values()}) == 1
    arrays = {node_type: column.values if has_one_dtype else column.text for node_type, column in columns.items()}
    dtype = next(iter(arrays.values())).type
    return pa.concat_arrays(
        [
            arrays[node_type] if node_type in arrays else pa.nulls(len(node_range), dtype)
            for node_type, node_range in dataset.node_ranges.items()
        ]
    )
