"""The Parquet reader."""

from pathlib import Path

import pyarrow.parquet

from graphsage.data.table import validate_table_size
from graphsage.io.base import BatchStream, ReadOptions
from graphsage.io.pandas_metadata import apply_pandas_metadata
from graphsage.runtime.memory import get_chunk_bytes

_BUFFER_BYTES = 1 << 20
_DECODED_VALUE_BYTES = 8


def read_parquet(path: Path, options: ReadOptions) -> BatchStream:
    """Stream the file in batches that fit in the memory budget."""
    # In nanoseconds, Spark's INT96 timestamps would overflow outside the years 1677 to 2262.
    file = pyarrow.parquet.ParquetFile(
        path, buffer_size=_BUFFER_BYTES, pre_buffer=False, coerce_int96_timestamp_unit="us"
    )
    schema = file.schema_arrow
    validate_table_size(str(path), file.metadata.num_rows, len(schema))
    batches = file.iter_batches(_choose_batch_size(file.metadata))
    return apply_pandas_metadata(str(path), schema, batches, row_count=file.metadata.num_rows)


def _choose_batch_size(metadata: pyarrow.parquet.FileMetaData) -> int:
    if not metadata.num_rows:
        return 1
    row_group = max(map(metadata.row_group, range(metadata.num_row_groups)), key=lambda group: group.num_rows)
    value_count = sum(row_group.column(index).num_values for index in range(row_group.num_columns))
    # An encoded value may be far smaller than it is in memory.
    row_bytes = max(row_group.total_byte_size, _DECODED_VALUE_BYTES * value_count, 1) / row_group.num_rows
    return max(1, min(metadata.num_rows, int(get_chunk_bytes() / row_bytes)))
