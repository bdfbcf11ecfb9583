"""The reader for Open Graph Benchmark node datasets. Their `processed/` holds a pickle, and is never opened."""

import logging
from functools import partial
from itertools import chain
from pathlib import Path
from typing import NamedTuple
from zipfile import BadZipFile, ZipFile

import numpy as np
import pyarrow as pa
import pyarrow.csv

from graphsage.config import ColumnRoles
from graphsage.data.dataset import Relation
from graphsage.data.schema_inference import GraphTables
from graphsage.data.table import RowNumbers, Table
from graphsage.errors import InputError
from graphsage.runtime.memory import split_into_chunks
from graphsage.storage.spill import concatenate_chunks

logger = logging.getLogger(__name__)

_SPLIT_FILE_NAMES = ("train", "valid", "test")
_CSV_BLOCK_BYTES = 1 << 22
_ZIP_BLOCK_BYTES = 1 << 24
_EDGE_FEATURE_COLUMN = "edge_feat"
_CORE_NAMES = ("node_feat", "node_label", "edge_index")
# What a dataset has, by a file that only such datasets contain.
_UNSUPPORTED_PARTS = {
    "raw/triplet-type-list.csv.gz": "several node or edge types",
    "raw/relations": "several node or edge types",
    "raw/edge_index_dict.npz": "several node or edge types",
    "raw/edge_reltype.csv.gz": "several edge types",
    "split/*/*.pt": "a split in a pickle, as link datasets do",
    "raw/graph-label.*": "graph labels",
}


class _RawGraph(NamedTuple):
    num_nodes: int
    endpoints: list[np.ndarray]  # The sources and the targets.
    features: np.ndarray | None
    labels: np.ndarray | None
    extras: dict[str, np.ndarray]  # Further matrices, by names such as "edge_feat" and "node_year".


def is_ogb_directory(directory: Path) -> bool:
    names = ("edge.csv.gz", "data.npz", "relations", "edge_index_dict.npz")
    return any((directory / "raw" / name).exists() for name in names)


def _reject_unsupported_parts(directory: Path) -> None:
    for pattern, description in _UNSUPPORTED_PARTS.items():
        for path in directory.glob(pattern):
            raise InputError(
                f"{directory} has {description} ({path.relative_to(directory)}), which cannot be read from an OGB "
                "directory. Load it with the ogb package, and pass its tables as `nodes` and `edges`."
            )


def read_ogb(directory: Path) -> tuple[GraphTables, ColumnRoles]:
    """Return the node and edge tables, and the roles of their columns."""
    _reject_unsupported_parts(directory)
    raw_directory = directory / "raw"
    read_raw_graph = _read_binary_graph if (raw_directory / "data.npz").is_file() else _read_text_graph
    try:
        graph = read_raw_graph(raw_directory)
        columns = {"id": pa.array(np.arange(graph.num_nodes))}
        if graph.labels is not None:
            columns["label"] = _build_label_column(directory, graph.labels)
        split = _read_split_column(directory, graph.num_nodes)
    except (OSError, ValueError, LookupError, BadZipFile, pa.ArrowException) as error:
        raise InputError(f"{directory} cannot be read as an OGB dataset of node labels: {error}") from None
    if split is not None:
        columns["split"] = split
    if graph.features is not None:
        columns["x"] = _to_vector_array(graph.features)
    columns |= _build_extra_columns(graph.extras, "node")
    extra_edge_columns = _build_extra_columns(graph.extras, "edge")

    has_valid_columns = all(len(values) == graph.num_nodes for values in columns.values())
    has_valid_edges = len(graph.endpoints) == 2 and all(
        indices.min(initial=0) >= 0 and indices.max(initial=0) < graph.num_nodes for indices in graph.endpoints
    )
    has_valid_extras = all(len(values) == len(graph.endpoints[0]) for values in extra_edge_columns.values())
    if not (has_valid_columns and has_valid_edges and has_valid_extras):
        raise InputError(f"The files in {directory} do not fit its {graph.num_nodes:,} nodes. Download it again.")
    sources, targets = graph.endpoints
    nodes = Table(f"The nodes in {directory}", columns, np.arange(1, graph.num_nodes + 1))
    edge_columns = {"source": pa.array(sources), "target": pa.array(targets), **extra_edge_columns}
    edges = Table(f"The edges in {directory}", edge_columns, RowNumbers(len(sources)))
    edge_features = (_EDGE_FEATURE_COLUMN,) if _EDGE_FEATURE_COLUMN in edge_columns else ()
    roles = ColumnRoles(label=nodes.find_column("label"), split=nodes.find_column("split"), edge_feature=edge_features)
    return GraphTables({"": nodes}, {Relation(): edges}), roles


def _is_extra_name(name: str) -> bool:
    return name.startswith(("node_", "edge_")) and name not in _CORE_NAMES


def _build_extra_columns(extras: dict[str, np.ndarray], entity: str) -> dict[str, pa.Array]:
    """Return a column of numbers or of vectors for each matrix of the "node" or "edge" `entity`."""
    columns = {}
    for name, values in extras.items():
        if name.startswith(entity):
            is_vector = values.ndim > 1 and values.shape[1] > 1
            columns[name] = _to_vector_array(values) if is_vector else pa.array(values.ravel(), from_pandas=True)
    return columns


def _read_matrix(path: Path, dtype: pa.DataType) -> np.ndarray:
    """Read a headerless CSV file one block at a time, so that it never exists as 64-bit numbers all at once."""
    read_options = pyarrow.csv.ReadOptions(autogenerate_column_names=True, block_size=_CSV_BLOCK_BYTES)
    names = pyarrow.csv.open_csv(path, read_options).schema.names
    parse_options = pyarrow.csv.ParseOptions(ignore_empty_lines=False)  # An empty line is a missing label.
    convert_options = pyarrow.csv.ConvertOptions(column_types=dict.fromkeys(names, dtype))
    batches = pyarrow.csv.open_csv(path, read_options, parse_options, convert_options)
    return concatenate_chunks(np.asarray(batch.to_tensor(null_to_nan=pa.types.is_floating(dtype))) for batch in batches)


def _read_optional_matrix(path: Path) -> np.ndarray | None:
    return _read_matrix(path, pa.float32()) if path.is_file() else None


def _get_node_count(node_counts: np.ndarray) -> int:
    if node_counts.size != 1:
        raise ValueError(f"it holds {node_counts.size:,} graphs, not one.")
    return int(node_counts.item())


def _copy_contiguous(values: np.ndarray) -> np.ndarray:
    return concatenate_chunks(values[chunk].copy() for chunk in split_into_chunks(len(values), row_bytes=8))


def _read_text_graph(raw_directory: Path) -> _RawGraph:
    num_nodes = _get_node_count(_read_matrix(raw_directory / "num-node-list.csv.gz", pa.int64()))
    features = _read_optional_matrix(raw_directory / "node-feat.csv.gz")
    labels = _read_optional_matrix(raw_directory / "node-label.csv.gz")
    edges = _read_matrix(raw_directory / "edge.csv.gz", pa.int32())
    extras = {}
    for path in sorted(raw_directory.glob("*.csv.gz")):
        name = path.name.removesuffix(".csv.gz").replace("-", "_")
        if _is_extra_name(name):
            extras[name] = _read_matrix(path, pa.float32() if name == _EDGE_FEATURE_COLUMN else pa.float64())
    return _RawGraph(num_nodes, [_copy_contiguous(indices) for indices in edges.T], features, labels, extras)


def _read_archived_array(archive: ZipFile, name: str) -> np.ndarray:
    """Decompress one array of an .npz file in blocks, so that it can spill. `np.load` holds it all in memory."""
    with archive.open(f"{name}.npy") as file:
        version = np.lib.format.read_magic(file)
        read_header = np.lib.format.read_array_header_1_0 if version == (1, 0) else np.lib.format.read_array_header_2_0
        shape, is_fortran_order, dtype = read_header(file)
        # The leading empty block gives an empty array its dtype.
        blocks = chain([b""], iter(partial(file.read, _ZIP_BLOCK_BYTES), b""))
        values = concatenate_chunks(np.frombuffer(block, dtype) for block in blocks)
    return values.reshape(shape, order="F" if is_fortran_order else "C")


def _read_binary_graph(raw_directory: Path) -> _RawGraph:
    with ZipFile(raw_directory / "data.npz") as archive:
        features = _read_archived_array(archive, "node_feat") if "node_feat.npy" in archive.namelist() else None
        endpoints = [
            indices if indices.flags.c_contiguous else _copy_contiguous(indices)
            for indices in _read_archived_array(archive, "edge_index")
        ]
        num_nodes = _get_node_count(_read_archived_array(archive, "num_nodes_list"))
        names = (name.removesuffix(".npy") for name in archive.namelist())
        extras = {name: _read_archived_array(archive, name) for name in names if _is_extra_name(name)}
    labels = None
    if (raw_directory / "node-label.npz").is_file():
        with np.load(raw_directory / "node-label.npz") as label_archive:
            labels = label_archive["node_label"]
    return _RawGraph(num_nodes, endpoints, features, labels, extras)


def _to_vector_array(matrix: np.ndarray) -> pa.Array:
    return pa.FixedSizeListArray.from_arrays(matrix.astype(np.float32, copy=False).ravel(), matrix.shape[1])


def _build_label_column(directory: Path, labels: np.ndarray) -> pa.Array:
    """Return class names if the directory has a mapping, else class indices. Several columns become multi-hot lists."""
    labels = labels.reshape(len(labels), -1)
    if labels.shape[1] > 1:
        return _to_vector_array(labels)
    class_indices = pa.array(labels[:, 0], from_pandas=True).cast(pa.int64())
    mapping_paths = sorted(directory.glob("mapping/labelidx2*.csv.gz"))
    if not mapping_paths:
        return class_indices
    index_column, name_column = pyarrow.csv.read_csv(mapping_paths[0]).columns[:2]
    names = name_column.to_pylist()
    # ogbn-products has an empty name, and one that a spreadsheet would take for an error.
    names_by_index = {
        index: str(name)
        for index, name in zip(index_column.to_pylist(), names, strict=True)
        if name and names.count(name) == 1
    }
    encoded = class_indices.dictionary_encode()
    class_names = [names_by_index.get(index, f"class {index}") for index in encoded.dictionary.to_pylist()]
    return pa.array(class_names, pa.large_string()).take(encoded.indices)


def _read_split_column(directory: Path, num_nodes: int) -> pa.Array | None:
    split_directories = sorted(path.parent for path in directory.glob("split/*/train.csv.gz"))
    if not split_directories:
        return None
    if len(split_directories) > 1:
        logger.info(f"{directory} has several splits. Using {split_directories[0].name}.")
    split_indices = np.full(num_nodes, len(_SPLIT_FILE_NAMES))
    for index, name in enumerate(_SPLIT_FILE_NAMES):
        split_indices[_read_matrix(split_directories[0] / f"{name}.csv.gz", pa.int64())[:, 0]] = index
    return pa.array([*_SPLIT_FILE_NAMES, None], pa.large_string()).take(split_indices)
