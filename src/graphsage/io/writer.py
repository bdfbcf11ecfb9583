"""Writing results to CSV or Parquet."""

import logging
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv
import pyarrow.parquet

from graphsage.data.table import Column
from graphsage.errors import InputError, format_count
from graphsage.io.base import is_string_type
from graphsage.runtime.memory import split_into_chunks
from graphsage.storage.atomic import replace_file_atomically

logger = logging.getLogger(__name__)

OUTPUT_SUFFIXES = (".csv", ".csv.gz", ".tsv", ".tsv.gz", ".parquet")

# Text that a spreadsheet would run as a formula. A sign or @ is harmless before plain text, as in -12 or @ann.
_FORMULA_PATTERN = r"^\s*(=|[+\-@].*[(|!=]|[+\-@][^+*/^&]*\w[+*/^&]\w|[+\-]\$?[A-Z]{1,3}\$?\d+$)"
_MAX_ROW_GROUP_SIZE = 1 << 20
_MAX_ROW_BYTES = 1e6
_ENCODING_EXPANSION = 4  # Encoding a row takes several times its size in memory.


def validate_output_format(path: Path) -> None:
    """Raise `InputError` unless `path` can be a file with one of `OUTPUT_SUFFIXES`."""
    if not path.name.lower().endswith(OUTPUT_SUFFIXES) or path.is_dir():
        raise InputError(f"`out` {path} must be a file whose name ends in {', '.join(OUTPUT_SUFFIXES)}.")


def write_table(table: pa.Table, path: Path) -> None:
    """Write `table` atomically, in the format that the suffix of `path` names."""
    validate_output_format(path)
    row_bytes = min(table.nbytes / max(len(table), 1), _MAX_ROW_BYTES) * _ENCODING_EXPANSION
    chunk_rows = max(split_into_chunks(len(table), row_bytes)[0].stop, 1)
    if not path.name.lower().endswith(".parquet"):
        _write_csv(table, path, chunk_rows)
        return
    with replace_file_atomically(path) as staged_path:
        row_group_size = min(chunk_rows, _MAX_ROW_GROUP_SIZE)
        pyarrow.parquet.write_table(table, staged_path, row_group_size, use_dictionary=["prediction"])


def _write_csv(table: pa.Table, path: Path, chunk_rows: int) -> None:
    name = path.name.lower()
    compression = "gzip" if name.endswith(".gz") else None
    delimiter = "\t" if name.removesuffix(".gz").endswith(".tsv") else ","
    formula_count = 0
    with replace_file_atomically(path) as staged_path, pa.output_stream(str(staged_path), compression) as stream:
        for start in range(0, max(len(table), 1), chunk_rows):  # An empty table still gets its header.
            chunk, escaped_count = _escape_formulas(flatten_columns(table.slice(start, chunk_rows)))
            options = pyarrow.csv.WriteOptions(include_header=start == 0, delimiter=delimiter)
            pyarrow.csv.write_csv(chunk, stream, options)
            formula_count += escaped_count
    if formula_count:
        logger.warning(
            f"{path}: put ' before {format_count(formula_count, 'cell')} that a spreadsheet would run as a formula. "
            "Parquet keeps them as they are."
        )


def flatten_columns(table: pa.Table) -> dict[str, pa.Array]:
    """Split "embedding" into e0, e1 and so on, join lists of predicted labels as a|b, and format other nested types."""
    columns: dict[str, pa.Array] = {}
    for name, chunks in zip(table.column_names, table.columns, strict=True):
        values = chunks.combine_chunks()
        if name == "embedding":
            matrix = values.flatten().to_numpy().reshape(len(values), values.type.list_size)
            columns |= {f"e{index}": pa.array(column) for index, column in enumerate(matrix.T)}
        elif name == "prediction" and pa.types.is_nested(values.type):
            columns[name] = pc.binary_join(values.cast(pa.list_(pa.string())), "|")
        elif pa.types.is_primitive(values.type) or is_string_type(values.type):
            columns[name] = values
        else:
            columns[name] = Column(name, values, "The result", np.empty(0)).text
    return columns


def _escape_formulas(columns: dict[str, pa.Array]) -> tuple[pa.Table, int]:
    """Prefix every formula with an apostrophe. Return the table and the number of changed cells."""
    escaped_columns = dict(columns)
    formula_count = 0
    for name, values in columns.items():
        if is_string_type(values.type):
            is_formula = pc.match_substring_regex(values, _FORMULA_PATTERN)
            formula_count += pc.sum(is_formula).as_py() or 0
            escaped_columns[name] = pc.if_else(is_formula, pc.utf8_replace_slice(values, 0, 0, "'"), values)
    return pa.table(escaped_columns), formula_count
