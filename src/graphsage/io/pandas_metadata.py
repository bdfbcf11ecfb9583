"""Restoring the index and the categories that pandas describes in the metadata of an Arrow schema."""

import logging
from collections.abc import Iterable, Iterator

import numpy as np
import pyarrow as pa

from graphsage.data.declarations import Declarations
from graphsage.errors import quote_value
from graphsage.io.base import BatchStream, is_string_type

logger = logging.getLogger(__name__)

_UNNAMED_INDEX_PREFIX = "__index_level_"


def apply_pandas_metadata(
    origin: str, schema: pa.Schema, batches: Iterable[pa.RecordBatch], *, row_count: int
) -> BatchStream:
    """Return the columns as a data frame gives them: a named index first, and an unnamed one of strings as "id"."""
    metadata = schema.pandas_metadata or {}
    levels = metadata.get("index_columns", [])
    names = schema.names
    headers_by_index = {index: name for index, name in enumerate(names) if not name.startswith(_UNNAMED_INDEX_PREFIX)}
    if len(levels) == 1 and "id" not in names:
        for index, field in enumerate(schema):
            if index not in headers_by_index and is_string_type(field.type):
                headers_by_index[index] = "id"
    order = sorted(headers_by_index, key=lambda index: names[index] not in levels)
    headers = [headers_by_index[index] for index in order]
    fields = [schema.field(index) for index in order]

    # A range is stored as its bounds, without a column.
    level = levels[0] if levels and isinstance(levels[0], dict) else {}
    index_range = None
    if level.get("name") is not None and str(level["name"]) not in names:
        index_range = range(level["start"], level["stop"], level["step"])
        if len(index_range) == row_count:
            headers.insert(0, str(level["name"]))
            fields.insert(0, pa.field(headers[0], pa.int64()))
        else:
            index_range = None
            logger.warning(f"{origin} does not store its index {quote_value(level['name'])}. Write it with index=True.")
    result_schema = pa.schema(fields)

    def iter_batches() -> Iterator[pa.RecordBatch]:
        offset = 0
        for batch in batches:
            batch = batch.select(order)
            if index_range is not None:
                ids = index_range[offset : offset + len(batch)]
                batch = batch.add_column(0, fields[0], pa.array(np.arange(ids.start, ids.stop, ids.step)))
            offset += len(batch)
            yield batch

    categorical = {header for header, field in zip(headers, fields, strict=True) if pa.types.is_dictionary(field.type)}
    # Parquet returns categories of numbers as plain numbers.
    categorical.update(
        column.get("field_name") for column in metadata.get("columns", []) if column.get("pandas_type") == "categorical"
    )
    return BatchStream(headers, result_schema, iter_batches(), Declarations(categorical=frozenset(categorical)))
