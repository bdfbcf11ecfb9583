"""The interface of a file format, and helpers that its readers share. `formats.py` registers the formats."""

import io
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from pathlib import Path

import pyarrow as pa

from graphsage.config import TextDialect
from graphsage.data.declarations import Declarations
from graphsage.errors import InputError
from graphsage.runtime.memory import should_spill

_COMPRESSIONS = {".gz": "gzip", ".bz2": "bz2", ".zst": "zstd", ".zstd": "zstd", ".lz4": "lz4", ".br": "brotli"}

# Parsing a text file at once takes about this many bytes of memory for each byte on disk.
_TEXT_EXPANSION = 4
_COMPRESSED_EXPANSION = 16


@dataclass(frozen=True)
class ReadOptions:
    """What the caller knows about a file. A reader ignores the options that do not apply to its format.

    Attributes:
        allow_single_column: The table may have one column, as a list of ids does, so a space is not a delimiter.
        dialect: The user's options for text files.
    """

    allow_single_column: bool = False
    dialect: TextDialect = field(default_factory=TextDialect)


@dataclass(frozen=True)
class BatchStream:
    """The contents of one file.

    Attributes:
        headers: One for each column. They may be empty or repeated; `read_table` handles both.
        schema: The type of each column. Its names are not used as headers.
        batches: The rows, in any number of batches with that schema. To keep to the memory budget, read them lazily,
            about `get_chunk_bytes()` at a time.
        declared: The roles and types that the file states, other than in its headers.
    """

    headers: list[str]
    schema: pa.Schema
    batches: Iterator[pa.RecordBatch]
    declared: Declarations = field(default_factory=Declarations)

    @classmethod
    def from_reader(cls, reader: pa.RecordBatchReader) -> "BatchStream":
        """Wrap an Arrow reader whose field names are the headers."""
        return cls(reader.schema.names, reader.schema, iter(reader))

    @classmethod
    def from_text(cls, headers: list[str], batches: Iterator[pa.RecordBatch]) -> "BatchStream":
        """Wrap batches of the schema `make_text_schema(len(headers))`."""
        return cls(headers, make_text_schema(len(headers)), batches)


@dataclass(frozen=True)
class FileFormat:
    """A file format that holds one table.

    Attributes:
        name: Completes the error message "... cannot be read as".
        read: Opens a file. It may raise `InputError`, `OSError`, `UnicodeDecodeError` or an Arrow error, also while
            its batches are read. The last three are reported as `InputError`.
        is_untyped: Every column is text, so 12 and "12" are indistinguishable.
        dialect_options: The fields of `TextDialect` that `read` applies.
    """

    name: str
    read: Callable[[Path, ReadOptions], BatchStream]
    is_untyped: bool = False
    dialect_options: tuple[str, ...] = ()


def make_text_schema(column_count: int) -> pa.Schema:
    """Return a schema of string columns that are named by their index."""
    return pa.schema((str(index), pa.large_string()) for index in range(column_count))


def is_string_type(dtype: pa.DataType) -> bool:
    return bool(pa.types.is_string(dtype) or pa.types.is_large_string(dtype) or pa.types.is_string_view(dtype))


def _get_compression(path: Path) -> str | None:
    return _COMPRESSIONS.get(path.suffix.lower())


def get_format_suffix(path: Path) -> str:
    """Return the suffix in lower case, or for a compressed file the one before it."""
    return (Path(path.stem) if _get_compression(path) else path).suffix.lower()


def open_binary(path: Path, encoding: str | None = None) -> pa.NativeFile:
    """Open a file for sequential reading. Decompress it as its suffix says, and convert `encoding` to UTF-8."""
    stream = pa.input_stream(str(path), compression=_get_compression(path))
    return stream if encoding is None else pa.transcoding_input_stream(stream, encoding, "utf-8")


def open_text(path: Path, encoding: str | None) -> io.TextIOWrapper:
    """Open a file as text without a byte-order mark, and with its line endings unchanged."""
    return io.TextIOWrapper(open_binary(path, encoding), encoding="utf-8-sig", newline="")


def make_encoding_error(path: Path, encoding: str | None) -> InputError:
    return InputError(
        f"{path} is not {encoding or 'UTF-8'} text. Set `encoding` to its encoding, such as cp1252 or utf-16, "
        "or save it as UTF-8."
    )


def should_stream(path: Path) -> bool:
    """Return whether a text file is too large to parse at once, which would be several times faster."""
    return should_spill(path.stat().st_size * (_COMPRESSED_EXPANSION if _get_compression(path) else _TEXT_EXPANSION))
