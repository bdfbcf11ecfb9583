"""Listing the part files of a table, with their partition values and their separate header file."""

import glob
import logging
import re
from collections.abc import Iterable
from itertools import takewhile
from pathlib import Path
from typing import NamedTuple

import pyarrow as pa

from graphsage.errors import InputError, format_examples
from graphsage.io.base import open_binary
from graphsage.storage.atomic import list_source_files

logger = logging.getLogger(__name__)

# The files of these formats include deleted and superseded rows. Only the log says which are current.
_TRANSACTION_LOGS = {"_delta_log": "Delta Lake", ".hoodie": "Hudi", "metadata/*.metadata.json": "Iceberg"}
# Neo4j's exports: nodes_Person_header.csv, with nodes_Person_0.csv and so on.
_HEADER_FILE_PATTERN = re.compile(r"(?P<prefix>.*?)[-_.]?headers?\.[ct]sv", re.IGNORECASE)
_NUMBERED_FILE_PATTERN = re.compile(r"(?P<prefix>.*?)[-_.]?(part)?[-_]?\d*\.[ct]sv(\.\w+)?", re.IGNORECASE)
_MAX_HEADER_BYTES = 1 << 20
_NEO4J_ROLE_PATTERN = re.compile(rb":(START_|END_)?ID\b")


class TableParts(NamedTuple):
    paths: list[Path]  # At least one.
    partition_values: dict[str, pa.Array]  # For each partition column, its text for each of `paths`.
    header_path: Path | None


def list_table_parts(source: Path) -> TableParts:
    """List the files that `source` names: a file, a directory, a glob pattern, or files separated by commas."""
    if source.is_file():
        paths = [source]
        base_directory = source.parent
    else:
        base_directory = source if source.is_dir() else Path(*takewhile(_is_literal, source.parts))
        paths = _list_matches(source, base_directory)
    header_path = _find_header_file(source, paths)
    if header_path is not None:
        paths = [path for path in paths if path != header_path] or _list_data_files(header_path)
    if len(paths) > 1:  # Spark writes an empty file for an empty partition.
        paths = [path for path in paths if not _is_empty(path)] or paths[:1]
    paths.sort(key=_make_natural_sort_key)
    return TableParts(paths, _parse_partitions(paths, base_directory), header_path)


def _is_literal(name: str) -> bool:
    return glob.escape(name) == name


def _is_empty(path: Path) -> bool:
    try:
        with open_binary(path) as file:
            return not file.read(1)
    except OSError:
        return False  # The file's reader reports the error.


def _make_natural_sort_key(path: Path) -> list[int | str]:
    """Compare digits as numbers, so that part-2 precedes part-10."""
    return [int(token) if index % 2 else token for index, token in enumerate(re.split(r"([0-9]+)", str(path)))]


def _list_matches(source: Path, base_directory: Path) -> list[Path]:
    if source.is_dir():
        _reject_transaction_log([source, *source.resolve().parents])
        paths = _list_directory(source)
        if not paths:
            raise InputError(f"{source} is a directory with no table files.")
    else:
        paths = list_source_files(source)
        if not paths:
            problem = "There is no file" if _is_literal(str(source)) else "No file matches"
            raise InputError(f"{problem} {source}. Check the path.")
        paths = [path for path in paths if not _is_hidden(path, base_directory)] or paths
    _reject_transaction_log({parent for path in paths for parent in path.absolute().parents})
    return paths


def _is_hidden(path: Path, base_directory: Path) -> bool:
    """Apply the rule of `pyarrow.dataset`, which skips _SUCCESS, _temporary and checksum files, to a pattern."""
    names = path.relative_to(base_directory).parts if path.is_relative_to(base_directory) else ()
    return any(name.startswith(("_", ".")) for name in names)


def _list_directory(directory: Path) -> list[Path]:
    """List the files at any depth. Beside Parquet parts, other files are not part of the table."""
    import pyarrow.dataset

    try:
        # With a schema, Arrow lists the files without opening any, so their format does not matter.
        files = pyarrow.dataset.dataset(directory.resolve(), schema=pa.schema([])).files
    except (OSError, pa.ArrowException) as error:
        raise InputError(f"{directory} cannot be listed: {error}") from None
    paths = [directory / Path(file).relative_to(directory.resolve()) for file in files]
    other_names = [path.name for path in paths if path.suffix != ".parquet"]
    if not 0 < len(other_names) < len(paths):
        return paths
    logger.warning(f"{directory}: read the Parquet files, and not {format_examples(other_names)}.")
    return [path for path in paths if path.suffix == ".parquet"]


def _reject_transaction_log(directories: Iterable[Path]) -> None:
    for directory in directories:
        for pattern, format_name in _TRANSACTION_LOGS.items():
            if any(directory.glob(pattern)):
                raise InputError(
                    f"{directory} is a table in the {format_name} format, whose files also hold deleted rows. "
                    "Read it with that format's library, and pass the Arrow table or export it as Parquet."
                )


def _parse_partitions(paths: list[Path], base_directory: Path) -> dict[str, pa.Array]:
    """Read the `key=value` directories between `base_directory` and each file."""
    directories = [
        path.parent.relative_to(base_directory) if path.is_relative_to(base_directory) else Path() for path in paths
    ]
    keys = dict.fromkeys(name.partition("=")[0] for directory in directories for name in directory.parts if "=" in name)
    if not keys:
        return {}
    import pyarrow.dataset

    partitioning = pyarrow.dataset.HivePartitioning(pa.schema((key, pa.string()) for key in keys))
    rows = [
        pyarrow.dataset.get_partition_keys(partitioning.parse(f"/{directory.as_posix()}/")) for directory in directories
    ]
    return {key: pa.array([row.get(key) for row in rows], pa.large_string()) for key in keys}


def _is_header_file(path: Path) -> bool:
    if not _HEADER_FILE_PATTERN.fullmatch(path.name) or path.stat().st_size > _MAX_HEADER_BYTES:
        return False
    return len(path.read_bytes().strip().splitlines()) == 1


def _has_neo4j_roles(header_path: Path) -> bool:
    return _NEO4J_ROLE_PATTERN.search(header_path.read_bytes()) is not None


def _parse_prefix(pattern: re.Pattern[str], path: Path) -> str | None:
    match = pattern.fullmatch(path.name)
    return None if match is None else match["prefix"]


def _find_header_file(source: Path, paths: list[Path]) -> Path | None:
    """Return the header file among `paths`, or else the one that Neo4j wrote beside them."""
    header_paths = list(filter(_is_header_file, paths))
    if len(header_paths) > 1:
        names = format_examples(sorted(path.name for path in header_paths))
        raise InputError(f"{source} holds several tables, with the headers {names}. Name the header file of one.")
    if header_paths and (len(paths) > 1 or _has_neo4j_roles(header_paths[0])):
        return header_paths[0]
    prefix = _parse_prefix(_NUMBERED_FILE_PATTERN, paths[0])
    siblings = paths[0].parent.glob(f"{glob.escape(prefix)}*header*") if prefix else ()
    for path in siblings:
        is_match = _parse_prefix(_HEADER_FILE_PATTERN, path) == prefix and _is_header_file(path)
        if is_match and _has_neo4j_roles(path):
            return path
    return None


def _list_data_files(header_path: Path) -> list[Path]:
    prefix = _parse_prefix(_HEADER_FILE_PATTERN, header_path)
    paths = [path for path in header_path.parent.iterdir() if _parse_prefix(_NUMBERED_FILE_PATTERN, path) == prefix]
    if not paths:
        raise InputError(f"{header_path} is only a header. List its data files after it, separated by commas.")
    return paths
