"""The snapshot in a server's state: the graph's tables as compressed Arrow streams inside the SQLite database.

The snapshot and the later updates share one database, so one transaction replaces both, and one reads both.
"""

import json
import sqlite3
import zlib
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import msgspec
import pyarrow as pa

from graphsage.config import ColumnRoles
from graphsage.data.dataset import Relation
from graphsage.data.schema_inference import GraphTables
from graphsage.data.table import Table
from graphsage.io.reader import read_table
from graphsage.storage.versioning import check_format_version

FORMAT_VERSION = 2

_PART_BYTES = 1 << 26  # Before compression. A value in SQLite may have at most 1 GB.
_STORED_ROLES = ("directed", "weight", "edge_feature", "time", "node_time", "table_time")


class Manifest(msgspec.Struct, frozen=True, kw_only=True):
    """The JSON document in the table `about`. Tables are numbered in this order: nodes, edges, and graphs if any.

    Attributes:
        fingerprint: Identifies the ids and edges that the state started from.
        cell_digest: Identifies all cells of those tables. Version 1 has none.
        untyped: For each table, whether it came from a file without column types.
        integer_id_types: As in `Snapshot`.
    """

    format_version: int
    fingerprint: str
    cell_digest: int | None = None
    types: list[str]
    relations: list[tuple[str, str, str]]
    graph_id: str | None
    roles: dict[str, bool | str | list[str] | None] = {}
    untyped: list[bool]
    integer_id_types: list[str] = []


class Snapshot(NamedTuple):
    """A graph at one point of its history.

    Attributes:
        tables: The id columns come first in each table.
        roles: The roles that define how the edges are read.
        integer_id_types: The node types whose ids were integers at first. One text id makes a stored column text.
    """

    tables: GraphTables
    roles: ColumnRoles
    integer_id_types: frozenset[str] = frozenset()


class SnapshotPart(NamedTuple):
    """A row of the table `snapshot`: consecutive rows of one table, and the CRC-32 of `content`."""

    table_index: int
    checksum: int
    content: bytes


def list_tables(tables: GraphTables) -> list[Table]:
    """Return the tables in their stored order."""
    graph_tables = [] if tables.graphs is None else [tables.graphs]
    return [*tables.nodes.values(), *tables.edges.values(), *graph_tables]


def build_manifest(snapshot: Snapshot, *, fingerprint: str, cell_digest: int | None) -> Manifest:
    """Describe `snapshot`, in a state that started from the graph with `fingerprint` and `cell_digest`."""
    return Manifest(
        format_version=FORMAT_VERSION,
        fingerprint=fingerprint,
        cell_digest=cell_digest,
        types=list(snapshot.tables.nodes),
        relations=[(relation.source, relation.name, relation.target) for relation in snapshot.tables.edges],
        graph_id=snapshot.roles.graph_id,
        roles={name: getattr(snapshot.roles, name) for name in _STORED_ROLES},
        untyped=[table.is_untyped for table in list_tables(snapshot.tables)],
        integer_id_types=sorted(snapshot.integer_id_types),
    )


def encode_snapshot(snapshot: Snapshot) -> Iterator[SnapshotPart]:
    """Yield at least one part for each table."""
    options = pa.ipc.IpcWriteOptions(compression="zstd")
    for table_index, table in enumerate(list_tables(snapshot.tables)):
        arrow_table = pa.table(table.columns)
        part_rows = len(table) // (arrow_table.nbytes // _PART_BYTES + 1) + 1
        for start in range(0, max(len(table), 1), part_rows):
            sink = pa.BufferOutputStream()
            with pa.ipc.new_stream(sink, arrow_table.schema, options=options) as writer:
                writer.write_table(arrow_table.slice(start, part_rows))
            content = sink.getvalue().to_pybytes()
            yield SnapshotPart(table_index, zlib.crc32(content), content)


def write_snapshot(database: sqlite3.Connection, manifest: Manifest, parts: Sequence[SnapshotPart]) -> None:
    """Replace the stored manifest and snapshot, within the caller's transaction."""
    database.execute("delete from about")
    database.execute("insert into about values (?)", (msgspec.json.encode(manifest).decode(),))
    database.execute("delete from snapshot")
    database.executemany("insert into snapshot values (?, ?, ?)", parts)


def read_manifest(database: sqlite3.Connection, directory: Path) -> Manifest:
    """Return the manifest of a state in any supported version. `directory` names the state in errors."""
    (description,) = database.execute("select description from about").fetchone()
    document = json.loads(description)
    check_format_version("state", directory, document["format_version"], supported=range(1, FORMAT_VERSION + 1))
    return msgspec.convert(document, Manifest)


def read_snapshot(database: sqlite3.Connection, directory: Path) -> Snapshot:
    """Return the stored snapshot, within the caller's transaction."""
    manifest = read_manifest(database, directory)

    def read_stored_table(index: int) -> Table:
        if manifest.format_version == 1:
            table = read_table(get_version_1_table_path(directory, index), "state")
        else:
            table = read_table(pa.concat_tables(_decode_parts(database, index)), "state")
        return replace(table, is_untyped=manifest.untyped[index])

    nodes = {node_type: read_stored_table(index) for index, node_type in enumerate(manifest.types)}
    edges = {
        Relation(*relation): read_stored_table(index)
        for index, relation in enumerate(manifest.relations, start=len(nodes))
    }
    graphs = read_stored_table(len(nodes) + len(edges)) if manifest.graph_id else None
    roles = replace(ColumnRoles(graph_id=manifest.graph_id), **manifest.roles)  # type: ignore[arg-type]
    return Snapshot(GraphTables(nodes, edges, graphs, has_ids_first=True), roles, frozenset(manifest.integer_id_types))


def get_version_1_table_path(directory: Path, index: int) -> Path:
    """Return the file in which version 1 kept a table of the snapshot."""
    return directory / f"table{index}.parquet"


def _decode_parts(database: sqlite3.Connection, table_index: int) -> Iterator[pa.Table]:
    query = "select checksum, content from snapshot where table_index = ? order by rowid"
    for checksum, content in database.execute(query, (table_index,)):
        if zlib.crc32(content) != checksum:
            raise ValueError(f"table {table_index} does not match its checksum")
        yield pa.ipc.open_stream(content).read_all()
