"""The registry of table file formats. To add one, write its reader function and add a line to `FILE_FORMATS`."""

from pathlib import Path

from graphsage.errors import InputError
from graphsage.io.base import FileFormat, get_format_suffix
from graphsage.io.excel import read_workbook
from graphsage.io.ipc import read_ipc
from graphsage.io.json import read_json
from graphsage.io.matrix_market import read_matrix_market
from graphsage.io.parquet import read_parquet
from graphsage.io.sif import read_sif
from graphsage.io.text import read_text

_TEXT_OPTIONS = ("delimiter", "encoding", "header", "quoting")

# Delimited text comes with any suffix: .csv, .tsv, .txt, .dat, .edgelist and so on.
DEFAULT_FORMAT = FileFormat("CSV", read_text, is_untyped=True, dialect_options=_TEXT_OPTIONS)
# By lower-case suffix.
FILE_FORMATS: dict[str, FileFormat] = {
    **dict.fromkeys([".csv", ".tsv"], DEFAULT_FORMAT),
    **dict.fromkeys([".parquet", ".pq"], FileFormat("Parquet", read_parquet)),
    **dict.fromkeys([".arrow", ".arrows", ".feather", ".ipc"], FileFormat("Arrow IPC", read_ipc)),
    **dict.fromkeys([".jsonl", ".ndjson", ".json"], FileFormat("JSON", read_json, dialect_options=("encoding",))),
    **dict.fromkeys(
        [".xlsx", ".xlsm", ".xlsb", ".xls", ".ods"],
        FileFormat("a workbook", read_workbook, is_untyped=True, dialect_options=("header",)),
    ),
    ".mtx": FileFormat("Matrix Market", read_matrix_market, dialect_options=("encoding",)),
    ".sif": FileFormat("SIF", read_sif, is_untyped=True, dialect_options=("delimiter", "encoding", "header")),
}
NETWORKX_SUFFIXES = (".graphml", ".gexf", ".gml")

_ARCHIVE_SUFFIXES = (".zip", ".tar", ".tgz", ".7z", ".rar", ".xz", ".snappy", ".deflate")
_UNSUPPORTED_SUFFIXES = (".avro", ".orc", ".pkl", ".pickle", ".npy", ".npz", ".h5", ".rds", ".dot", ".gv", ".xml")


def get_file_format(path: Path) -> FileFormat:
    """Return the format for the suffix of `path`, ignoring letter case and the suffix of a compression."""
    suffix = get_format_suffix(path)
    if suffix in _ARCHIVE_SUFFIXES:
        raise InputError(f"{path}: {suffix} files cannot be read. Unpack it first.")
    if suffix in _UNSUPPORTED_SUFFIXES:
        raise InputError(f"{path}: {suffix} files cannot be read. Export the table as Parquet or CSV.")
    if suffix in NETWORKX_SUFFIXES:
        raise InputError(f"{path} holds a whole graph, not a table. Give it as `graph`, or in Python to Graph.open.")
    return FILE_FORMATS.get(suffix, DEFAULT_FORMAT)


def is_table_file(path: Path) -> bool:
    """Return whether the suffix of `path` is that of a registered format."""
    return get_format_suffix(path) in FILE_FORMATS
