"""Reading one table from one file or from many part files, in any registered format."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import pyarrow as pa

from graphsage.data.ids import parse_exact_integers
from graphsage.data.table import MAX_LISTED_COLUMNS, normalize_name, validate_table_size
from graphsage.errors import InputError, format_examples
from graphsage.io.base import BatchStream, ReadOptions, is_string_type, make_encoding_error
from graphsage.io.formats import get_file_format
from graphsage.io.parts import TableParts, list_table_parts


class TableFiles(NamedTuple):
    stream: BatchStream  # Has at least one batch.
    is_untyped: bool


@contextmanager
def report_read_errors(path: Path, options: ReadOptions) -> Iterator[None]:
    """Convert the errors of a format's reader to `InputError`."""
    try:
        yield
    except (pa.ArrowException, OSError, UnicodeError) as error:
        if isinstance(error, UnicodeError) or "UTF8" in str(error):
            raise make_encoding_error(path, options.dialect.encoding) from None
        cause = str(error).partition("\n")[0]
        raise InputError(f"{path} cannot be read as {get_file_format(path).name}: {cause}. Export it again.") from None


def open_table_files(source: Path, options: ReadOptions) -> TableFiles:
    """Open a file, a pattern such as `edges/part-*.csv`, or a directory of parts, as one stream of batches.

    The parts must have the same columns, in any order. A column's type is the widest among the parts. Directories
    named `key=value` add the column `key`.
    """
    parts = list_table_parts(source)
    first_path, *other_paths = parts.paths
    is_untyped = get_file_format(first_path).is_untyped
    if any(get_file_format(path).is_untyped != is_untyped for path in other_paths):
        suffixes = format_examples(sorted({path.suffix for path in parts.paths}))
        raise InputError(f"{source} names files of several kinds: {suffixes}.")
    first_stream = _open_first_part(parts, options)
    # A text file is typed if it turns out to be Matrix Market.
    is_untyped = is_untyped and all(map(is_string_type, first_stream.schema.types))
    if parts.header_path is not None or not any(first_stream.headers):
        options = _override_header(options, "off")

    def open_part(path: Path) -> BatchStream:
        stream = get_file_format(path).read(path, options)
        if parts.header_path is not None:
            return _apply_header_file(stream, path, first_stream.headers, parts.header_path)
        return _align_columns(stream, path, first_stream.headers, first_path)

    schema = first_stream.schema
    needs_cast = bool(other_paths) and not is_untyped
    if needs_cast:
        for path in other_paths:
            with report_read_errors(path, options):
                part_schema = pa.schema(zip(schema.names, open_part(path).schema.types, strict=True))
                schema = pa.unify_schemas([schema, part_schema], promote_options="permissive")
    partition_values = {
        key: values.fill_null("") if is_untyped else _try_parse_integers(values)
        for key, values in parts.partition_values.items()
        if key not in first_stream.headers
    }
    full_schema = pa.schema([*schema, *(pa.field(key, values.type) for key, values in partition_values.items())])

    def iter_batches() -> Iterator[pa.RecordBatch]:
        is_empty = True
        for index, path in enumerate(parts.paths):
            with report_read_errors(path, options):
                for batch in (open_part(path) if index else first_stream).batches:
                    is_empty = False
                    if needs_cast:
                        batch = batch.rename_columns(schema.names).cast(schema)
                    for key, values in partition_values.items():
                        batch = batch.append_column(key, pa.repeat(values[index], len(batch)))
                    yield batch
        if is_empty:
            yield pa.record_batch([pa.array([], dtype) for dtype in full_schema.types], full_schema)

    headers = [*first_stream.headers, *partition_values]
    validate_table_size(str(source), 0, len(headers))
    return TableFiles(BatchStream(headers, full_schema, iter_batches(), first_stream.declared), is_untyped)


def _override_header(options: ReadOptions, header: str) -> ReadOptions:
    return replace(options, dialect=replace(options.dialect, header=header))


def _open_file(path: Path, options: ReadOptions) -> BatchStream:
    with report_read_errors(path, options):
        return get_file_format(path).read(path, options)


def _open_first_part(parts: TableParts, options: ReadOptions) -> BatchStream:
    path = parts.paths[0]
    if parts.header_path is None:
        return _open_file(path, options)
    headers = _open_file(parts.header_path, _override_header(options, "on")).headers
    return _apply_header_file(_open_file(path, _override_header(options, "off")), path, headers, parts.header_path)


def _apply_header_file(stream: BatchStream, path: Path, headers: list[str], header_path: Path) -> BatchStream:
    if len(stream.headers) != len(headers):
        raise InputError(f"{path} has {len(stream.headers)} columns, but its header {header_path} has {len(headers)}.")
    return replace(stream, headers=headers)


def _try_parse_integers(text: pa.Array) -> pa.Array:
    integers = parse_exact_integers(text)
    return text if integers is None else integers


def _align_columns(stream: BatchStream, path: Path, expected_headers: list[str], first_path: Path) -> BatchStream:
    """Reorder the columns of the part `path` to match those of the first part.

    Headers match exactly, or else after `normalize_name` if that leaves them distinct.
    """
    if stream.headers == expected_headers:
        return stream
    names = stream.headers
    expected_names = expected_headers
    if sorted(names) != sorted(expected_names):
        names = list(map(normalize_name, names))
        expected_names = list(map(normalize_name, expected_names))
    indices_by_name = {name: index for index, name in enumerate(names)}
    if sorted(names) != sorted(expected_names) or len(indices_by_name) < len(names):
        actual = format_examples(stream.headers, max_count=MAX_LISTED_COLUMNS)
        expected = format_examples(expected_headers, max_count=MAX_LISTED_COLUMNS)
        raise InputError(f"{path} has the columns {actual}, but {first_path} has {expected}.")
    order = [indices_by_name[name] for name in expected_names]
    schema = pa.schema(stream.schema.field(index) for index in order)
    return BatchStream(expected_headers, schema, (batch.select(order) for batch in stream.batches))
