"""Detecting stray quotes in delimited text, which would merge the rows between them into one cell."""

import csv
from collections.abc import Iterable, Iterator
from pathlib import Path

import pyarrow as pa
import pyarrow.compute as pc

from graphsage.errors import InputError
from graphsage.io.delimiter import TextRow, open_text_rows

# A correctly quoted cell of fewer lines may resemble rows by chance, unless the delimiter is a tab.
_MIN_ROW_LIKE_LINES = 5


def has_row_like_cell(batch: pa.RecordBatch, delimiter: str) -> bool:
    """Return whether a cell has line breaks, and one row's number of delimiters for each. A fast prefilter."""
    for values in batch.columns:
        data = (values.buffers()[-1] or pa.py_buffer(b"")).to_pybytes()
        if b"\n" not in data and b"\r" not in data:
            continue
        break_counts = pc.count_substring_regex(values, r"[\r\n]+")
        expected_counts = pc.multiply(break_counts, batch.num_columns - 1)
        is_row_like = pc.equal(pc.count_substring(values, delimiter), expected_counts)
        if pc.any(pc.and_(is_row_like, pc.greater(break_counts, 0))).as_py():
            return True
    return False


def validate_quotes(path: Path, lines: Iterable[str], delimiter: str) -> None:
    """Raise `InputError` at the first row of several lines that is malformed, or whose lines are each a full row."""
    row_lines: list[str] = []

    def record_lines() -> Iterator[str]:
        for line in lines:
            row_lines.append(line)
            yield line

    min_line_count = 2 if delimiter == "\t" else _MIN_ROW_LIKE_LINES
    with open_text_rows(record_lines(), delimiter) as rows:
        for row in rows:
            present_lines = [line for line in row_lines[row.first_line_number - row.line_number - 1 :] if line.strip()]
            row_lines.clear()
            if len(present_lines) < 2:
                continue
            is_row_like = all(line.count(delimiter) == len(row.cells) - 1 for line in present_lines)
            if (is_row_like and len(present_lines) >= min_line_count) or not _is_well_formed(present_lines, delimiter):
                raise make_quote_error(path, row)


def _is_well_formed(lines: list[str], delimiter: str) -> bool:
    try:
        list(csv.reader(lines, delimiter=delimiter, strict=True))
    except csv.Error:
        return False
    return True


def make_quote_error(path: Path, row: TextRow) -> InputError:
    """Return the error for a `row` whose lines were joined by a quote."""
    return InputError(
        f"{path}, line {row.first_line_number}: a quote opens a cell that takes in the rows up to line "
        f"{row.line_number}. Close or remove it. Set `quoting='off'` if quotes are plain text in this file, "
        "or `quoting='on'` if that is one cell."
    )
