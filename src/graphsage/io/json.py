"""The reader for JSON Lines, and for a JSON array of rows."""

import json
from pathlib import Path

import pyarrow as pa
import pyarrow.json

from graphsage.errors import InputError
from graphsage.io.base import BatchStream, ReadOptions, open_binary, open_text, should_stream

_BLOCK_BYTES = 1 << 25
_HEAD_CHARACTERS = 1 << 10
_ROWS_REMEDY = "Write one object for each row, as pandas does with orient='records'."


def read_json(path: Path, options: ReadOptions) -> BatchStream:
    """Read one row from each object."""
    encoding = options.dialect.encoding
    with open_text(path, encoding) as file:
        is_array = file.read(_HEAD_CHARACTERS).lstrip().startswith("[")
    stream = _read_array(path, encoding) if is_array else _read_lines(path, encoding)
    if stream.headers and all(map(_contains_objects, stream.schema.types)):
        raise InputError(f"{path} holds nested objects, not rows. {_ROWS_REMEDY}")
    return stream


def _contains_objects(dtype: pa.DataType) -> bool:
    return bool(pa.types.is_struct(dtype.value_type if pa.types.is_list(dtype) else dtype))


def _read_array(path: Path, encoding: str | None) -> BatchStream:
    try:
        with open_text(path, encoding) as file:
            rows = pa.array(json.load(file), from_pandas=True)
    except (json.JSONDecodeError, OverflowError, RecursionError) as error:
        raise InputError(f"{path} cannot be read as JSON: {error}. Export it again.") from None
    if not pa.types.is_struct(rows.type):
        raise InputError(f"{path} is not an array of objects. {_ROWS_REMEDY}")
    return BatchStream.from_reader(pa.Table.from_struct_array(rows).to_reader())


def _read_lines(path: Path, encoding: str | None) -> BatchStream:
    """Strings stay strings, also where Arrow would infer timestamps."""
    reader = _open_reader(path, encoding, None)
    fields = [field.with_type(pa.string()) if pa.types.is_timestamp(field.type) else field for field in reader.schema]
    if fields != list(reader.schema):
        reader = _open_reader(path, encoding, pa.schema(fields))
    return BatchStream.from_reader(reader)


def _open_reader(path: Path, encoding: str | None, schema: pa.Schema | None) -> pa.RecordBatchReader:
    """A streamed file gets its column types from the first block, and any other from all its rows."""
    read_options = pyarrow.json.ReadOptions(block_size=_BLOCK_BYTES)
    parse_options = pyarrow.json.ParseOptions(explicit_schema=schema)
    if should_stream(path):
        return pyarrow.json.open_json(open_binary(path, encoding), read_options, parse_options)
    table = pyarrow.json.read_json(open_binary(path, encoding), read_options, parse_options)
    table.validate(full=True)  # The parser does not check that strings are UTF-8.
    return pa.RecordBatchReader.from_batches(table.schema, table.to_batches())
