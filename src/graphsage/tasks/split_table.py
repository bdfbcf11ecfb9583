"""The split that training used, in the user's ids."""

from dataclasses import dataclass
from typing import Self

import numpy as np
import pandas as pd
import pyarrow as pa

from graphsage.data.labels import DEFAULT_TIME_COLUMN
from graphsage.data.parsing.timestamps import TimeFormat
from graphsage.data.split import SPLIT_NAMES
from graphsage.errors import CorruptFileError
from graphsage.tasks.results import Columns, Result

MAX_SPLIT_ROWS = 2_000_000

_MAX_MICROSECONDS = 2.0**62


@dataclass(frozen=True)
class SplitTable:
    """A row for each example, as the content of a Parquet file, which is parsed only if the user asks for it."""

    content: bytes

    @classmethod
    def from_examples(
        cls, id_columns: Columns, splits: np.ndarray, times: np.ndarray | None, time_format: TimeFormat | None
    ) -> Self:
        """Build the columns `id_columns`, `time` if there are `times`, and `split`."""
        import pyarrow.parquet as pq

        columns = dict(id_columns)
        if times is not None:
            columns[DEFAULT_TIME_COLUMN] = _to_time_array(times, time_format)
        columns["split"] = pa.array(SPLIT_NAMES).take(splits)
        output = pa.BufferOutputStream()
        pq.write_table(Result(columns).to_arrow(), output, compression="zstd")
        return cls(output.getvalue().to_pybytes())

    def to_pandas(self) -> pd.DataFrame:
        import pyarrow.parquet as pq

        try:
            return pq.ParquetFile(pa.BufferReader(self.content)).read().to_pandas()
        except (pa.ArrowInvalid, OSError) as error:
            raise CorruptFileError("The model's split table is corrupt. Restore it from a copy.") from error


def _to_time_array(times: np.ndarray, time_format: TimeFormat | None) -> pa.Array:
    if time_format is None or not time_format.is_date:
        return pa.array(times)
    microseconds = (times * 1e6).clip(-_MAX_MICROSECONDS, _MAX_MICROSECONDS).round()
    return pa.array(microseconds.astype(np.int64), pa.timestamp("us"))
