"""The reader for TU datasets: a collection of small graphs in headerless text files, numbered from 1."""

from pathlib import Path

import numpy as np
import pyarrow as pa

from graphsage.config import ColumnRoles
from graphsage.data.dataset import Relation
from graphsage.data.schema_inference import GraphTables
from graphsage.data.table import Table
from graphsage.errors import InputError


def read_tu(directory: Path) -> tuple[GraphTables, ColumnRoles]:
    """Return the node, edge and graph tables, and the roles of their columns."""
    edge_paths = sorted([*directory.glob("*_A.txt"), *directory.glob("raw/*_A.txt")])
    if len(edge_paths) != 1:
        raise InputError(
            f"{directory} is not a store, a server's state, an OGB dataset or a TU dataset, which has one NAME_A.txt. "
            "For tables, use `nodes` and `edges`."
        )
    (edge_path,) = edge_paths
    prefix = str(edge_path).removesuffix("A.txt")
    indicator_path = Path(f"{prefix}graph_indicator.txt")
    endpoints = _load_matrix(edge_path, np.int64)
    graph_ids = _load_matrix(indicator_path, np.int64)
    node_count = len(graph_ids)
    if endpoints.shape[1] != 2 or not node_count or not 0 < graph_ids.max() <= node_count:
        raise InputError(f"{edge_path} needs two columns, and its graph indicator a graph number for each node.")
    graph_count = int(graph_ids.max())

    node_columns = {"id": pa.array(np.arange(1, node_count + 1)), "graph": pa.array(graph_ids[:, 0])}
    node_columns |= _read_feature_columns(prefix, "node", node_count)
    edge_features = _read_feature_columns(prefix, "edge", len(endpoints))
    edge_columns = {"source": pa.array(endpoints[:, 0]), "target": pa.array(endpoints[:, 1]), **edge_features}
    graph_columns = {"graph": pa.array(np.arange(1, graph_count + 1)), **_read_target_columns(prefix, graph_count)}

    nodes = Table(str(indicator_path), node_columns, np.arange(1, node_count + 1))
    edges = Table(str(edge_path), edge_columns, np.arange(1, len(endpoints) + 1))
    graphs = Table(f"{prefix}graph_labels.txt", graph_columns, np.arange(1, graph_count + 1))
    label = graphs.find_first_column(("label", "attribute"))
    roles = ColumnRoles(graph_id="graph", label=label, edge_feature=tuple(edge_features))
    return GraphTables({"": nodes}, {Relation(): edges}, graphs), roles


def _load_matrix(path: Path, dtype: type) -> np.ndarray:
    try:
        return np.loadtxt(path, dtype, delimiter=",", ndmin=2, encoding="utf-8-sig")
    except (OSError, ValueError) as error:
        raise InputError(f"{path} cannot be read: {error}") from None


def _load_optional_matrix(path: Path, dtype: type, row_count: int) -> np.ndarray | None:
    if not path.exists():
        return None
    matrix = _load_matrix(path, dtype)
    if len(matrix) != row_count:
        raise InputError(f"{path} has {len(matrix):,} rows, but {row_count:,} were expected.")
    return matrix


def _split_columns(name: str, matrix: np.ndarray | None) -> dict[str, pa.Array]:
    """Return the columns of `matrix` as "name", "name1", "name2" and so on."""
    if matrix is None:
        return {}
    return {f"{name}{index or ''}": pa.array(values) for index, values in enumerate(matrix.T)}


def _read_label_columns(path: Path, name: str, row_count: int) -> dict[str, pa.Array]:
    """Labels are dictionary-encoded, so that their integers are taken as categories."""
    columns = _split_columns(name, _load_optional_matrix(path, np.int64, row_count))
    return {header: values.dictionary_encode() for header, values in columns.items()}


def _read_feature_columns(prefix: str, entity: str, row_count: int) -> dict[str, pa.Array]:
    """Return the labels of the "node" or "edge" `entity`, and its attributes as one column of vectors."""
    columns = _read_label_columns(Path(f"{prefix}{entity}_labels.txt"), f"{entity}_label", row_count)
    attributes = _load_optional_matrix(Path(f"{prefix}{entity}_attributes.txt"), np.float64, row_count)
    if attributes is not None:
        columns[f"{entity}_attributes"] = pa.FixedSizeListArray.from_arrays(attributes.ravel(), attributes.shape[1])
    return columns


def _read_target_columns(prefix: str, graph_count: int) -> dict[str, pa.Array]:
    """Return the graphs' labels and attributes. Each attribute is a separate column, and so a possible target."""
    labels = _read_label_columns(Path(f"{prefix}graph_labels.txt"), "label", graph_count)
    attributes = _load_optional_matrix(Path(f"{prefix}graph_attributes.txt"), np.float64, graph_count)
    return labels | _split_columns("attribute", attributes)
