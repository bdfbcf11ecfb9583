"""The reader for Arrow IPC files and streams, which includes Feather."""

from collections.abc import Iterator
from pathlib import Path

import pyarrow as pa

from graphsage.io.base import BatchStream, ReadOptions
from graphsage.io.pandas_metadata import apply_pandas_metadata
from graphsage.runtime.memory import should_spill, split_into_chunks

_FILE_MAGIC = b"ARROW1"


def read_ipc(path: Path, options: ReadOptions) -> BatchStream:
    """Stream the record batches. A large file is memory-mapped, because it may consist of one batch."""
    file = pa.memory_map(str(path)) if should_spill(path.stat().st_size) else pa.OSFile(str(path))
    is_file_format = file.read(len(_FILE_MAGIC)) == _FILE_MAGIC
    file.seek(0)

    def iter_stored_batches() -> Iterator[pa.RecordBatch]:
        file.seek(0)
        if is_file_format:
            reader = pa.ipc.open_file(file)
            return map(reader.get_batch, range(reader.num_record_batches))
        return iter(pa.ipc.open_stream(file))

    def iter_batches() -> Iterator[pa.RecordBatch]:
        for batch in iter_stored_batches():
            batch.validate(full=True)  # The reader trusts the offsets in the file.
            for chunk in split_into_chunks(len(batch), max(batch.get_total_buffer_size() / max(len(batch), 1), 1)):
                yield batch[chunk]

    schema = (pa.ipc.open_file(file) if is_file_format else pa.ipc.open_stream(file)).schema
    row_count = sum(map(len, iter_stored_batches())) if schema.pandas_metadata else 0
    return apply_pandas_metadata(str(path), schema, iter_batches(), row_count=row_count)
