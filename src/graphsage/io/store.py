"""A store: a dataset as a directory of memory-mapped Arrow files. It holds raw columns, and no fitted statistics.

Besides store.json, for each node type, relation and the graph table, it has:

    nodes-I.arrow, edges-I.arrow, graphs.arrow    the raw columns
    *.ids.arrow                                   "key" and "id", or "source" and "target"; "row" if rows were reordered
    edges-I.DIRECTION.starts.arrow                "start": the row pointers of the CSR adjacency matrix
    edges-I.DIRECTION.arrow                       "neighbour": its column indices
    members.arrow                                 "graph": each node's row in graphs.arrow
"""

import json
import zlib
from collections.abc import Collection
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path
from typing import Any

import msgspec
import numpy as np
import pyarrow as pa

from graphsage.data.dataset import Dataset, Direction, EdgeTable, EntityTable, Relation
from graphsage.data.declarations import Declarations
from graphsage.data.ids import Ids
from graphsage.data.stored import compact_columns
from graphsage.data.table import RowNumbers, Table
from graphsage.errors import CorruptFileError, InputError
from graphsage.graph.validation import validate_csr
from graphsage.io.store_schema import (
    EntityRecord,
    NodeTypeRecord,
    RelationRecord,
    RolesRecord,
    StoreManifest,
    VersionHeader,
)
from graphsage.kernels import CSR
from graphsage.storage.atomic import check_replaceable_directory, replace_directory_atomically
from graphsage.storage.versioning import check_format_version, make_corruption_error, report_corruption

FORMAT = "graphsage-store"
FORMAT_VERSION = 1
MANIFEST_FILE = "store.json"

_CHECKSUM_THREADS = 4
_REMEDY = "Import the tables again."
# What the file system, the decoders and our validation raise for bad contents. Any other exception is a bug.
_CORRUPTION_ERRORS = (OSError, UnicodeDecodeError, msgspec.DecodeError, pa.ArrowException, InputError)

_Columns = dict[str, pa.Array]
# An adjacency matrix has an offset for every node, so those of many relations would outgrow the data.
_MAX_INDEXED_RELATIONS = 40


def is_store_directory(directory: Path) -> bool:
    return (directory / MANIFEST_FILE).is_file()


def validate_store_path(directory: Path) -> None:
    """Raise `InputError` unless `directory` is new, empty or a store, and writable."""
    check_replaceable_directory(directory, manifest_name=MANIFEST_FILE, format_name=FORMAT, artifact="store")


def _compute_checksums(directory: Path, file_names: list[str]) -> dict[str, int]:
    def compute_checksum(file_name: str) -> int:
        with pa.memory_map(str(directory / file_name)) as file:
            return zlib.crc32(file.read_buffer())

    with ThreadPoolExecutor(_CHECKSUM_THREADS) as pool:
        return dict(zip(file_names, pool.map(compute_checksum, file_names), strict=True))


def write_store(dataset: Dataset, directory: Path, *, use_bfloat16: bool = False) -> None:
    """Write `dataset` atomically, sorted by id. With `use_bfloat16`, node vectors take half the space of float32."""
    validate_store_path(directory)
    dataset = compact_columns(dataset, use_bfloat16=use_bfloat16).sort_by_id()
    previous_files = _list_previous_files(directory)
    with replace_directory_atomically(directory) as staged_directory:
        manifest = _StoreWriter(staged_directory).write_dataset(dataset)
        text = json.dumps(msgspec.to_builtins(manifest), indent=1) + "\n"
        (staged_directory / MANIFEST_FILE).write_text(text, "utf-8")
    # The replacement keeps all other files, which includes those that only the previous store needed.
    for path in directory.glob("*.arrow"):
        if path.name in previous_files and path.name not in manifest.checksums:
            path.unlink()


def _list_previous_files(directory: Path) -> Collection[str]:
    """Return the files of the store that is replaced, which may be corrupt or of another version."""
    if not is_store_directory(directory):
        return ()
    files = json.loads((directory / MANIFEST_FILE).read_bytes()).get("files")
    return files if isinstance(files, dict) else ()


class _StoreWriter:
    def __init__(self, directory: Path) -> None:
        self._directory = directory
        self._file_names: list[str] = []

    def write_dataset(self, dataset: Dataset) -> StoreManifest:
        """Write the Arrow files, and return their manifest."""
        if dataset.graphs is not None:
            self._write_columns("members", {"graph": dataset.graph_indices})
        node_records = []
        for index, (node_type, entities) in enumerate(dataset.nodes.items()):
            record = self._write_entities(f"nodes-{index}", entities)
            node_records.append(NodeTypeRecord(node_type=node_type, **msgspec.structs.asdict(record)))
        relation_records = [
            self._write_edges(f"edges-{index}", dataset, relation) for index, relation in enumerate(dataset.edges)
        ]
        graph_record = None if dataset.graphs is None else self._write_entities("graphs", dataset.graphs)
        return StoreManifest(
            format=FORMAT,
            format_version=FORMAT_VERSION,
            roles=RolesRecord.from_roles(dataset.roles),
            node_types=node_records,
            relations=relation_records,
            graphs=graph_record,
            checksums=_compute_checksums(self._directory, self._file_names),
        )

    def _write_columns(self, stem: str, columns: _Columns) -> None:
        batch = pa.record_batch(columns)
        file_name = f"{stem}.arrow"
        options = pa.ipc.IpcWriteOptions(allow_64bit=True)
        with pa.ipc.new_file(str(self._directory / file_name), batch.schema, options=options) as file:
            file.write(batch)
        self._file_names.append(file_name)

    def _write_table(self, stem: str, table: Table, id_columns: _Columns) -> None:
        self._write_columns(stem, table.columns)
        if not isinstance(table.row_numbers, RowNumbers):
            id_columns = {**id_columns, "row": table.row_numbers}
        self._write_columns(f"{stem}.ids", id_columns)

    def _write_entities(self, stem: str, entities: EntityTable) -> EntityRecord:
        self._write_table(stem, entities.table, {"key": entities.ids.keys, "id": entities.ids.values})
        return EntityRecord(entities.table.is_untyped, str(entities.id_column), **_describe_columns(entities.table))

    def _write_edges(self, stem: str, dataset: Dataset, relation: Relation) -> RelationRecord:
        edge_table = dataset.edges[relation]
        self._write_table(stem, edge_table.table, {"source": edge_table.sources, "target": edge_table.targets})
        directions = dataset.get_directions(relation) if len(dataset.edges) <= _MAX_INDEXED_RELATIONS else ()
        for direction in directions:
            adjacency = edge_table.get_adjacency(direction, dataset.num_nodes)
            self._write_columns(f"{stem}.{direction}.starts", {"start": adjacency.indptr.numpy()})
            self._write_columns(f"{stem}.{direction}", {"neighbour": adjacency.indices.numpy()})
        table = edge_table.table
        declarations = _describe_columns(table)
        return RelationRecord(table.is_untyped, relation, edge_table.endpoint_columns, directions, **declarations)


def _describe_columns(table: Table) -> dict[str, Any]:
    """Return the fields of a `TableRecord`."""
    declared = table.declared
    categorical = tuple(sorted(declared.categorical))
    return {"categorical": categorical, "aliases": dict(declared.aliases), "row_names": declared.row_names}


def read_store(directory: Path) -> Dataset:
    """Map a store into memory. Every byte is checked against its checksum, and every index against its bounds."""
    with report_corruption("store", directory, remedy=_REMEDY, errors=_CORRUPTION_ERRORS):
        contents = (directory / MANIFEST_FILE).read_bytes()
        version = msgspec.json.decode(contents, type=VersionHeader).format_version
        check_format_version("store", directory, version, supported=FORMAT_VERSION)
        return _StoreReader(directory, msgspec.json.decode(contents, type=StoreManifest)).read_dataset()


class _StoreReader:
    def __init__(self, directory: Path, manifest: StoreManifest) -> None:
        self._directory = directory
        self._manifest = manifest

    def read_dataset(self) -> Dataset:
        manifest = self._manifest
        self._verify_checksums()
        nodes = {
            record.node_type: self._read_entities(f"nodes-{index}", f"{record.node_type} nodes".strip(), record)
            for index, record in enumerate(manifest.node_types)
        }
        dataset = Dataset(nodes, {}, manifest.roles.to_roles(), is_stored=True)
        if not manifest.relations or not dataset.num_nodes:
            raise self._make_error("it lists no nodes or no edge table")
        if "" in nodes and len(nodes) > 1:
            raise self._make_error("it has both named and unnamed node types")
        edges = {
            Relation(*record.relation): self._read_edges(f"edges-{index}", record, dataset)
            for index, record in enumerate(manifest.relations)
        }
        dataset = replace(dataset, edges=edges)
        if manifest.graphs is None:
            return dataset

        graphs = self._read_entities("graphs", "graphs", manifest.graphs)
        graph_indices = self._to_indices(self._read_columns("members", ["graph"])["graph"], range(len(graphs)))
        if len(graph_indices) != dataset.num_nodes:
            raise self._make_error(f"members.arrow has {len(graph_indices):,} rows for {dataset.num_nodes:,} nodes")
        return replace(dataset, graphs=graphs, graph_indices=graph_indices)

    def _make_error(self, cause: str) -> CorruptFileError:
        return make_corruption_error("store", self._directory, cause, remedy=_REMEDY)

    def _verify_checksums(self) -> None:
        expected = self._manifest.checksums
        # Only files that are in the directory are opened, so a name in the manifest cannot point outside it.
        file_names = [path.name for path in self._directory.glob("*.arrow") if path.name in expected]
        actual = _compute_checksums(self._directory, file_names)
        for file_name, checksum in expected.items():
            if file_name not in actual:
                raise self._make_error(f"{file_name} is missing")
            if actual[file_name] != checksum:
                raise self._make_error(f"{file_name} has changed")

    def _read_columns(self, stem: str, required_names: Collection[str] = ()) -> _Columns:
        file_name = f"{stem}.arrow"
        with pa.memory_map(str(self._directory / file_name)) as file:
            reader = pa.ipc.open_file(file)
            if not reader.num_record_batches:
                raise self._make_error(f"{file_name} has no record batch")
            batch = reader.get_batch(0)
        batch.validate(full=True)
        columns = dict(zip(batch.schema.names, batch.columns, strict=True))
        for name in required_names:
            if name not in columns:
                raise self._make_error(f"{file_name} has no column {name!r}")
        return columns

    def _read_table(self, stem: str, noun: str, id_columns: _Columns, record: EntityRecord | RelationRecord) -> Table:
        columns = self._read_columns(stem)
        lengths = {len(values) for values in (*columns.values(), *id_columns.values())}
        if len(lengths) != 1:
            raise self._make_error(f"the columns of its {noun} differ in length")
        row_numbers = id_columns["row"].cast(pa.int64()).to_numpy() if "row" in id_columns else RowNumbers(*lengths)
        declared = Declarations(
            row_names=record.row_names, categorical=frozenset(record.categorical), aliases=record.aliases
        )
        return Table(f"The {noun} in {self._directory}", columns, row_numbers, record.is_untyped, declared=declared)

    def _read_entities(self, stem: str, noun: str, record: EntityRecord) -> EntityTable:
        id_columns = self._read_columns(f"{stem}.ids", ["key", "id"])
        table = self._read_table(stem, noun, id_columns, record)
        ids = Ids(id_columns["key"], id_columns["id"])
        has_key_type = ids.keys.type in (pa.int64(), pa.large_string(), pa.string())
        if not has_key_type or ids.keys.null_count or not ids.is_sorted():
            raise self._make_error(f"the ids of its {noun} are out of order")
        return EntityTable(table, ids, record.id_column)

    def _to_indices(self, values: pa.Array, valid_range: range) -> np.ndarray:
        if pa.types.is_signed_integer(values.type):
            indices: np.ndarray = values.to_numpy()
            if not len(indices) or valid_range.start <= indices.min() <= indices.max() < valid_range.stop:
                return indices
        raise self._make_error("it names nodes or graphs that it does not have")

    def _read_edges(self, stem: str, record: RelationRecord, dataset: Dataset) -> EdgeTable:
        relation = Relation(*record.relation)
        for node_type in relation.endpoint_types:
            if node_type not in dataset.nodes:
                raise self._make_error(f"the relation {str(relation)!r} names the unknown node type {node_type!r}")
        id_columns = self._read_columns(f"{stem}.ids", ["source", "target"])
        table = self._read_table(stem, f"{relation.name} edges".strip(), id_columns, record)
        sources = self._to_indices(id_columns["source"].cast(pa.int32()), dataset.node_ranges[relation.source])
        targets = self._to_indices(id_columns["target"].cast(pa.int32()), dataset.node_ranges[relation.target])
        edge_table = EdgeTable(table, sources, targets, record.endpoint_columns)
        for direction in record.directions:
            edge_table.stored_adjacency[direction] = self._read_adjacency(stem, direction, dataset.num_nodes)
        return edge_table

    def _read_adjacency(self, stem: str, direction: Direction, num_nodes: int) -> CSR:
        indptr = self._read_columns(f"{stem}.{direction}.starts", ["start"])["start"]
        indices = self._read_columns(f"{stem}.{direction}", ["neighbour"])["neighbour"]
        adjacency = validate_csr(indptr.to_numpy(), indices.to_numpy(), num_nodes)
        if adjacency.num_rows != num_nodes:
            raise self._make_error(f"its adjacency matrix has {adjacency.num_rows:,} rows for {num_nodes:,} nodes")
        return adjacency
