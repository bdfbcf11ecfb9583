"""Inferring the delimiter of a text file from its first lines."""

import csv
import re
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from itertools import islice
from typing import NamedTuple

from graphsage.io.header import COMMENT_PATTERN, HEAD_ROW_COUNT

MAX_ROW_BYTES = 1 << 25
WHITESPACE = ""  # As a delimiter: any run of spaces and tabs.

_DELIMITERS = ",|;\t"  # In a tie, the first wins.
_DECLARATION_PATTERN = re.compile(f"sep=([{_DELIMITERS}])")  # Excel's optional first line.
_QUOTED_FRAGMENT_PATTERN = re.compile(r'[,|;\t ]"[^"]*$')
_UNAMBIGUOUS_COUNT = 500  # A first line with this many of one delimiter, and no other, needs no parsing.


class TextRow(NamedTuple):
    cells: list[str]
    first_line_number: int  # From 1.
    line_number: int  # Of the row's last line.


def is_csv_delimiter(delimiter: str) -> bool:
    """Return whether the CSV parsers support `delimiter`. With any other, lines are split and quotes are text."""
    return len(delimiter) == 1 and delimiter.isascii()


def _iter_rows(lines: Iterable[str], delimiter: str, *, has_quotes: bool) -> Iterator[TextRow]:
    if not is_csv_delimiter(delimiter):
        for line_number, line in enumerate(lines, 1):
            yield TextRow(line.rstrip("\r\n").split(delimiter or None), line_number, line_number)
        return
    reader = csv.reader(lines, delimiter=delimiter, quoting=csv.QUOTE_MINIMAL if has_quotes else csv.QUOTE_NONE)
    first_line_number = 1
    for cells in reader:
        yield TextRow(cells, first_line_number, reader.line_num)
        first_line_number = reader.line_num + 1


@contextmanager
def open_text_rows(lines: Iterable[str], delimiter: str, *, has_quotes: bool = True) -> Iterator[Iterator[TextRow]]:
    """Yield an iterator over the rows that are not empty. The `csv` module's global field limit is raised meanwhile."""
    previous_limit = csv.field_size_limit(MAX_ROW_BYTES)
    try:
        yield (row for row in _iter_rows(lines, delimiter, has_quotes=has_quotes) if "".join(row.cells).strip())
    finally:
        csv.field_size_limit(previous_limit)


class _Consistency(NamedTuple):
    """How well one delimiter splits a file's first rows. Tuples compare field by field, and greater is better."""

    regular_row_count: int  # The rows of the most frequent width above 1.
    regular_fraction: float  # Of the rows from the first regular one on, since those above it may be titles.
    column_count: int


def _measure_consistency(lines: list[str], delimiter: str, *, has_quotes: bool) -> _Consistency:
    with open_text_rows(lines, delimiter, has_quotes=has_quotes) as rows:
        head_rows = [row.cells for row in islice(rows, HEAD_ROW_COUNT) if not COMMENT_PATTERN.match(row.cells[0])]
    # A row with quotes that the parser did not consume was probably split inside a quoted cell.
    widths = [
        1 if has_quotes and any(map(_QUOTED_FRAGMENT_PATTERN.search, cells)) else len(cells) for cells in head_rows
    ]
    width_counts = Counter(width for width in reversed(widths) if width > 1)
    if not width_counts:
        return _Consistency(regular_row_count=0, regular_fraction=0.0, column_count=1)
    ((column_count, row_count),) = width_counts.most_common(1)
    return _Consistency(row_count, row_count / (len(widths) - widths.index(column_count)), column_count)


def select_data_lines(lines: list[str]) -> list[str]:
    """Return those of the first lines that are neither empty nor comments, without their line endings."""
    return [line.rstrip("\r\n") for line in lines[:HEAD_ROW_COUNT] if line.strip() and not COMMENT_PATTERN.match(line)]


def infer_delimiter(lines: list[str], *, allow_single_column: bool, has_quotes: bool = True) -> str:
    """Return the delimiter that splits the first `lines` most consistently: comma, bar, semicolon, tab or space.

    Spaces are frequent inside cells, so a space is only chosen if no other delimiter splits most rows alike.
    """
    declaration = _DECLARATION_PATTERN.fullmatch(lines[0].rstrip("\r\n"))
    if declaration:
        return declaration[1]
    data_lines = select_data_lines(lines)
    present = [delimiter for delimiter in _DELIMITERS if data_lines and delimiter in data_lines[0]]
    if len(present) == 1 and data_lines[0].count(present[0]) >= _UNAMBIGUOUS_COUNT:
        return present[0]
    scores = {delimiter: _measure_consistency(lines, delimiter, has_quotes=has_quotes) for delimiter in _DELIMITERS}
    best = max(scores, key=scores.__getitem__)
    if allow_single_column or not all(" " in line.strip() for line in data_lines):
        return best
    space_score = _measure_consistency(lines, " ", has_quotes=has_quotes)
    return " " if scores[best].regular_row_count <= space_score.regular_row_count / 2 else best


def has_aligned_columns(lines: list[str]) -> bool:
    """Return whether repeated spaces in a space-delimited file are padding, rather than empty cells."""
    data_lines = select_data_lines(lines)
    is_padded = any("" in line.split(" ") for line in data_lines)
    is_regular = len({len(line.split()) for line in data_lines}) == 1
    return is_padded and is_regular and not any('"' in line for line in data_lines)
