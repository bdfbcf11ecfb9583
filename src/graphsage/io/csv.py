"""The reader for delimited text. Every cell stays a string, and no row is dropped silently."""

import csv
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import islice
from pathlib import Path

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from graphsage.config import TextDialect
from graphsage.errors import InputError, quote_value
from graphsage.io.base import BatchStream, ReadOptions, make_text_schema, open_binary, open_text, should_stream
from graphsage.io.delimiter import MAX_ROW_BYTES, WHITESPACE, TextRow, is_csv_delimiter, open_text_rows
from graphsage.io.header import HEAD_ROW_COUNT, find_table_start
from graphsage.io.quotes import has_row_like_cell, make_quote_error, validate_quotes

_STREAMING_BLOCK_BYTES = 1 << 22  # Arrow's streaming reader keeps a few dozen blocks in flight.
_UNUSED_DELIMITER = "\x1f"  # Makes Arrow read each line as one cell.


@dataclass(frozen=True)
class TextLayout:
    """Where the rows of a text file start, and how they are split."""

    path: Path
    dialect: TextDialect
    delimiter: str
    column_count: int
    skipped_lines: int

    @property
    def has_quotes(self) -> bool:
        return is_csv_delimiter(self.delimiter) and self.dialect.quoting != "off"


def read_csv(path: Path, options: ReadOptions, head_lines: list[str], delimiter: str) -> BatchStream:
    """Find the header in `head_lines`, the first lines of the file, and stream the rows below it."""
    dialect = options.dialect
    with open_text_rows(head_lines, delimiter, has_quotes=dialect.quoting != "off") as rows:
        head_rows = list(islice(rows, HEAD_ROW_COUNT))
    cells = [row.cells for row in head_rows]
    if dialect.header != "off" and _has_unnamed_row_names(head_lines, head_rows):
        cells[0] = ["", *cells[0]]
    start = find_table_start(path, cells, header=dialect.header, is_space_delimited=delimiter in (" ", WHITESPACE))
    skipped_lines = head_rows[start.first_data_row - 1].line_number if start.first_data_row else 0
    layout = TextLayout(path, dialect, delimiter, len(start.headers), skipped_lines)
    return BatchStream.from_text(start.headers, iter_text_batches(layout))


def _has_unnamed_row_names(lines: list[str], rows: list[TextRow]) -> bool:
    """Return whether R's `write.table` wrote the rows. It quotes the row names, and gives them no header cell."""
    if len(rows) < 2 or any(len(row.cells) != len(rows[0].cells) + 1 for row in rows[1:]):
        return False
    is_quoted = all(lines[index].startswith('"') for index in (0, rows[0].line_number))
    first_cells = {row.cells[0] for row in rows[1:]}
    has_unique_names = len(first_cells) == len(rows) - 1
    is_title = len(rows[0].cells) == 1 and not all(map(str.isdigit, first_cells))
    return is_quoted and has_unique_names and not is_title and any(row.cells[-1] for row in rows[1:])


def iter_text_batches(layout: TextLayout) -> Iterator[pa.RecordBatch]:
    """Yield the rows of a file as batches of strings."""
    if not is_csv_delimiter(layout.delimiter):
        for batch in _parse_with_arrow(layout, _UNUSED_DELIMITER, column_count=1):
            yield _split_lines(batch.column(0), layout)
        return

    checks_quotes = layout.has_quotes and layout.dialect.quoting is None
    has_suspect_cell = False
    last_cell = ""
    for batch in _parse_with_arrow(layout, layout.delimiter, column_count=layout.column_count):
        if checks_quotes and len(batch):
            has_suspect_cell = has_suspect_cell or has_row_like_cell(batch, layout.delimiter)
            last_cell = batch.column(layout.column_count - 1)[-1].as_py()
        yield batch
    # Arrow reads everything between two stray quotes, or after an unclosed one, as one cell.
    if has_suspect_cell or last_cell.endswith("\n"):
        with open_text(layout.path, layout.dialect.encoding) as file:
            validate_quotes(layout.path, file, layout.delimiter)


def _split_lines(lines: pa.Array, layout: TextLayout) -> pa.RecordBatch:
    """Split at whitespace or at a delimiter of several bytes, which Arrow's CSV parser does not support."""
    trimmed = pc.ascii_trim_whitespace(lines)
    is_present = pc.not_equal(trimmed, "")
    if layout.delimiter == WHITESPACE:
        rows = pc.ascii_split_whitespace(trimmed.filter(is_present))
    else:
        rows = pc.split_pattern(lines.filter(is_present), layout.delimiter)
    if pc.any(pc.not_equal(pc.list_value_length(rows), layout.column_count)).as_py():
        _validate_row_widths(layout)
        raise InputError(f"{layout.path} has a row that lacks some of its {layout.column_count} cells.")
    columns = [pc.list_element(rows, index) for index in range(layout.column_count)]
    return pa.record_batch(columns, make_text_schema(layout.column_count))


def _parse_with_arrow(layout: TextLayout, delimiter: str, *, column_count: int) -> Iterator[pa.RecordBatch]:
    def handle_ragged_row(row: pyarrow.csv.InvalidRow) -> str:
        return "error" if row.text.strip(delimiter + " \t") else "skip"

    is_streamed = should_stream(layout.path)
    block_bytes = _STREAMING_BLOCK_BYTES if is_streamed else MAX_ROW_BYTES
    schema = make_text_schema(column_count)
    read_options = pyarrow.csv.ReadOptions(
        use_threads=not is_streamed, block_size=block_bytes, skip_rows=layout.skipped_lines, column_names=schema.names
    )
    parse_options = pyarrow.csv.ParseOptions(
        delimiter=delimiter,
        quote_char='"' if layout.has_quotes else False,
        newlines_in_values=layout.has_quotes,
        invalid_row_handler=handle_ragged_row,
    )
    convert_options = pyarrow.csv.ConvertOptions(column_types=schema)

    with open_binary(layout.path, layout.dialect.encoding) as stream:
        try:
            if is_streamed:
                yield from pyarrow.csv.open_csv(stream, read_options, parse_options, convert_options)
            else:
                yield from pyarrow.csv.read_csv(stream, read_options, parse_options, convert_options).to_batches()
        except pa.ArrowInvalid as error:  # Arrow has one error type, so its cause is read from the message.
            message = str(error)
            if "Empty CSV file" in message or "Could not skip initial" in message:
                return
            if "Expected" in message:
                _validate_row_widths(layout)
            if "straddl" in message:
                remedy = " With more `memory`, a row may be longer." if is_streamed else ""
                raise InputError(
                    f"{layout.path} has a row of over {block_bytes >> 20} MiB, or a quote that never closes.{remedy}"
                ) from None
            raise


def _validate_row_widths(layout: TextLayout) -> None:
    """Raise `InputError` at the first ragged row. Arrow's line numbers omit empty lines and those inside a cell."""
    with (
        open_text(layout.path, layout.dialect.encoding) as file,
        open_text_rows(file, layout.delimiter, has_quotes=layout.has_quotes) as rows,
    ):
        try:
            for row in rows:
                if row.line_number > layout.skipped_lines and len(row.cells) != layout.column_count:
                    raise _make_width_error(layout, row)
        except csv.Error as error:
            raise InputError(f"{layout.path} cannot be read as CSV: {error}. Export it again.") from None


def _make_width_error(layout: TextLayout, row: TextRow) -> InputError:
    if row.first_line_number < row.line_number:
        return make_quote_error(layout.path, row)
    text = quote_value((layout.delimiter or " ").join(row.cells))
    remedy = f"Put quotes around cells that hold {layout.delimiter!r}" if layout.has_quotes else "Correct the line"
    return InputError(
        f"{layout.path}, line {row.line_number}: {text} has {len(row.cells)} cells, "
        f"but the table has {layout.column_count} columns. {remedy}, or set `delimiter`."
    )
