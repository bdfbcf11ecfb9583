"""Atomic replacement of files and directories: a failed or interrupted write leaves the previous ones intact."""

import ctypes
import glob
import json
import os
import secrets
import shutil
import sys
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

from graphsage.errors import InputError

_MAX_STEM_LENGTH = 100  # Keeps a temporary name within the file system's limit.

# Arguments of Linux's renameat2.
_AT_FDCWD = -100
_RENAME_EXCHANGE = 2


def list_source_files(source: Path) -> list[Path]:
    """List the files that an input names: a file, a directory's parts, a pattern's matches, or a comma-separated list.

    A directory whose files have several suffixes, as a store's do, only has its Parquet files as parts.
    """
    if source.is_dir():
        paths = [path for path in source.rglob("[!._]*") if path.is_file()]
        is_uniform = len({path.suffix for path in paths}) == 1
        return [path for path in paths if is_uniform or path.suffix == ".parquet"]
    if source.exists():
        return [source] if source.is_file() else []
    matches = [Path(match) for match in glob.glob(str(source), recursive=True)]  # noqa: PTH207
    if not matches and "," in str(source):
        groups = [list_source_files(Path(name)) for name in str(source).split(",") if name]
        return [path for group in groups for path in group] if all(groups) else []
    # A pattern may also match partition directories, as `day=2026-*` does.
    partitions = [path for path in matches if path.is_dir() and "=" in path.name]
    paths = [path for path in matches if path.is_file()]
    return list(dict.fromkeys([*paths, *(path for partition in partitions for path in list_source_files(partition))]))


def check_output_path(path: Path, inputs: Iterable[Path | None] = ()) -> None:
    """Raise, before any work is done, if `path` is one of the `inputs` or cannot be written."""
    for source in inputs:
        if source is None or not path.exists():
            continue
        input_paths = [source, *list_source_files(source)]
        if any(input_path.exists() and path.samefile(input_path) for input_path in input_paths):
            raise InputError(f"`out` {path} is also an input. Choose another name, so that it is not replaced.")
    existing_ancestor = next((parent for parent in path.resolve().parents if parent.exists()), path)
    if not existing_ancestor.is_dir() or not os.access(existing_ancestor, os.W_OK):
        raise InputError(f"Cannot write {path}: {existing_ancestor} is not a directory that you may write to.")


def check_replaceable_directory(path: Path, *, manifest_name: str, format_name: str, artifact: str) -> None:
    """Raise unless `path` is absent, an empty directory, or a directory of the same format.

    Args:
        path: The output directory.
        manifest_name: The JSON file in the directory whose "format" key names its format.
        format_name: The expected value of that key.
        artifact: What the directory is to hold, such as "model", for the message.
    """
    if path.exists():
        is_empty = path.is_dir() and not any(path.iterdir())
        if not is_empty and _read_format_name(path / manifest_name) != format_name:
            raise InputError(
                f"{path} exists and is not a {artifact}, so it will not be replaced. "
                f"Choose another name for the {artifact} directory."
            )
    check_output_path(path)


@contextmanager
def replace_file_atomically(path: Path) -> Iterator[Path]:
    """Yield a temporary path to write. If the block succeeds, that file replaces `path`."""
    path = path.resolve()
    with _prepare_temporary_path(path) as temporary_file:
        try:
            yield temporary_file
            _flush_to_disk(temporary_file)
            if path.exists():
                shutil.copymode(path, temporary_file)
            temporary_file.replace(path)
        finally:
            temporary_file.unlink(missing_ok=True)


@contextmanager
def replace_directory_atomically(path: Path) -> Iterator[Path]:
    """Yield a temporary directory to fill. If the block succeeds, it replaces `path`, whose other files are kept."""
    path = path.resolve()
    with _prepare_temporary_path(path) as temporary_directory:
        temporary_directory.mkdir()
        try:
            yield temporary_directory
            for file in temporary_directory.iterdir():
                _flush_to_disk(file)
            if not path.exists():
                temporary_directory.rename(path)
                return
            shutil.copymode(path, temporary_directory)
        except BaseException:
            shutil.rmtree(temporary_directory, ignore_errors=True)
            raise
        _swap_directories(temporary_directory, path)
        _move_unreplaced_files(temporary_directory, path)


def _read_format_name(manifest_path: Path) -> object:
    try:
        manifest = json.loads(manifest_path.read_bytes())
    except (OSError, ValueError):
        return None
    return manifest.get("format") if isinstance(manifest, dict) else None


@contextmanager
def _prepare_temporary_path(path: Path) -> Iterator[Path]:
    """Yield an unused hidden name beside `path`, so that renaming it stays on one file system."""
    path.parent.mkdir(parents=True, exist_ok=True)
    try:
        yield path.with_name(f".{path.name[:_MAX_STEM_LENGTH]}.{secrets.token_hex(4)}.partial")
    except OSError as error:
        raise InputError(f"Cannot write {path}: {error.strerror or error}. What was there is unchanged.") from error


def _flush_to_disk(path: Path) -> None:
    with path.open("rb+") as file:
        os.fsync(file.fileno())


def _swap_directories(replacement: Path, destination: Path) -> None:
    """Exchange two directories: in one step where the system can, so that `destination` exists at every moment."""
    if _try_atomic_exchange(replacement, destination):
        return
    backup = replacement.with_suffix(".previous")
    destination.rename(backup)
    try:
        replacement.rename(destination)
    except BaseException:
        backup.rename(destination)
        raise
    backup.rename(replacement)


def _try_atomic_exchange(first: Path, second: Path) -> bool:
    if sys.platform != "linux":
        return False
    libc = ctypes.CDLL(None)
    if not hasattr(libc, "renameat2"):
        return False
    return libc.renameat2(_AT_FDCWD, bytes(first), _AT_FDCWD, bytes(second), _RENAME_EXCHANGE) == 0


def _move_unreplaced_files(previous_directory: Path, new_directory: Path) -> None:
    """Move the files that have no new version into `new_directory`, and delete `previous_directory`."""
    for previous_file in previous_directory.iterdir():
        new_file = new_directory / previous_file.name
        if new_file.exists():
            previous_file.unlink()
        else:
            previous_file.rename(new_file)
    previous_directory.rmdir()
