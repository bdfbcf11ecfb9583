"""Finding the header among the first rows of a text file or a sheet, below any title and comment lines."""

import logging
import re
from collections import Counter
from pathlib import Path
from typing import NamedTuple

from graphsage.data.column_names import ID_NAMES, SOURCE_NAMES
from graphsage.data.parsing.numbers import MISSING_MARKERS
from graphsage.data.table import normalize_name
from graphsage.errors import InputError, quote_value
from graphsage.io.typed_headers import has_typed_headers

logger = logging.getLogger(__name__)

HEAD_ROW_COUNT = 200  # The delimiter and the header are inferred from this many rows.
# "#1" is an id, not a comment. Excel writes "sep=;" above the header.
COMMENT_PATTERN = re.compile(r"[#%](\s|$)|sep=$")

_NUMBER_PATTERN = re.compile(r"[+-]?[\d.,]*\d(e[+-]?\d+)?", re.IGNORECASE)
_YEAR_PATTERN = re.compile(r"19[5-9]\d|20[0-4]\d")
_MAX_YEAR_FRACTION = 0.1
_MIN_NUMBERED_COLUMNS = 4  # Fewer, as in "0,1,2", are as likely to be an edge.


class TableStart(NamedTuple):
    headers: list[str]  # Empty strings if the table has no header.
    first_data_row: int


def find_table_start(
    path: Path, rows: list[list[str]], *, header: str | None, is_space_delimited: bool = False
) -> TableStart:
    """Locate the table in `rows`, the first non-empty rows of `path`, and log which lines are skipped.

    Args:
        path: The file, for messages.
        rows: The cells of each row.
        header: "on" or "off" says whether the first row that is not a comment is a header. None infers it.
        is_space_delimited: A comment's marker is then a cell of its own, and its words may resemble a header.
    """
    if not rows:
        raise InputError(f"{path} has separators but no values.")
    if is_space_delimited:
        rows = list(map(_join_comment_marker, rows))
    if header is None:
        first_row, is_header = _find_first_row(path, rows)
    else:
        first_row = next((index for index, row in enumerate(rows) if not COMMENT_PATTERN.match(row[0])), 0)
        is_header = header == "on"
        is_below_comment = first_row > 0 and len(rows[first_row - 1]) == len(rows[first_row])
        if is_header and is_below_comment and all(map(_is_number, rows[first_row])):
            first_row -= 1
    if first_row:
        title = quote_value(" ".join(rows[0]).strip())
        logger.info(f"{path}: skipped the lines above the table, which start with {title}.")
    if not is_header:
        return TableStart([""] * len(rows[first_row]), first_row)
    return TableStart([cell.strip().removeprefix("# ") for cell in rows[first_row]], first_row + 1)


def _join_comment_marker(row: list[str]) -> list[str]:
    """Make "# src dst" a commented header of two cells, and any other comment one cell."""
    if not COMMENT_PATTERN.match(row[0]) or len(row) == 1:
        return row
    if _has_id_header(row[1:2]):
        return [f"# {row[1]}", *row[2:]]
    return [" ".join(row)]


def _find_first_row(path: Path, rows: list[list[str]]) -> tuple[int, bool]:
    """Return the index of the table's first row, and whether that row is a header."""
    indices = [index for index, row in enumerate(rows) if not COMMENT_PATTERN.match(row[0])] or range(len(rows))
    # The most frequent width. In a tie, that of the later rows wins, because titles come first.
    ((width, _),) = Counter(len(rows[index]) for index in reversed(indices)).most_common(1)
    value_counts = {index: _count_values(rows[index]) for index in indices if len(rows[index]) == width}
    first = min(value_counts)

    if width == 1 and not _is_header(rows[first], []):
        # In a list of ids, a title is as wide as the header, but it has several words.
        single_word = next((index for index in value_counts if " " not in rows[index][0].strip()), None)
        if single_word is not None and normalize_name(rows[single_word][0]) in ID_NAMES:
            return single_word, True

    if _has_row_name_header(rows[first], rows[first + 1 :]) or _has_numbered_headers(rows[first]):
        return first, True

    fullest = max(value_counts, key=value_counts.__getitem__)
    # A spreadsheet pads a title to the table's width, so a mostly empty row is not a header.
    first_dense = next(index for index, count in value_counts.items() if count > value_counts[fullest] / 2)
    commented_header = [first - 1] if first and len(rows[first - 1]) == width else []
    for candidate in (fullest, *commented_header, first_dense):
        # A row of numbers in a comment counts the nodes and edges.
        is_count_comment = candidate < first and all(map(_is_number, rows[candidate][1:]))
        if not is_count_comment and _is_header(rows[candidate], rows[candidate + 1 :]):
            return candidate, True

    has_numbers = any(map(_is_number, rows[first_dense]))
    above_width = len(rows[first - 1]) if first and not COMMENT_PATTERN.match(rows[first - 1][0]) else 0
    if above_width > 1 and (has_numbers or above_width == width - 1):
        raise InputError(
            f"{path}: the header has {above_width} cells, but the rows below it have {width}. Make them agree."
        )
    rows_below = [row for row in rows[first_dense + 1 :] if len(row) == width]
    if _has_year_headers(rows[first_dense], rows_below):
        return first_dense, True
    if _has_single_year_header(rows[first_dense], rows_below):
        raise InputError(
            f"{path}: the row {quote_value(', '.join(rows[first_dense]))} may be a header with a year, or data. "
            "Give `header='on'` or `header='off'`."
        )
    if has_numbers or _is_repeated_below(path, rows[first_dense], rows_below):
        return first, False
    return first_dense, True


def _has_id_header(cells: list[str]) -> bool:
    return any(normalize_name(cell) in (*ID_NAMES, *SOURCE_NAMES) for cell in cells)


def _has_row_name_header(row: list[str], rows_below: list[list[str]]) -> bool:
    """Return whether only the first cell is empty, above distinct values, as R and pandas write their row names."""
    if len(row) < 2 or row[0] or _count_values(row) < len(row) - 1 or not rows_below:
        return False
    row_names = [other[0] for other in rows_below]
    if not all(row_names) or len(set(row_names)) < len(row_names):
        return False
    if len(row) == 2 and _is_header(rows_below[0], rows_below[1:]):  # A title in the second column.
        return False
    return not all(map(_is_number, row[1:])) or _has_numbered_headers(row[1:], min_count=2)


def _has_year_headers(row: list[str], rows_below: list[list[str]]) -> bool:
    """Return whether a word is followed by several years, as in "country,2019,2020", above columns of other values."""
    indices = [index for index, cell in enumerate(row) if _is_number(cell)]
    if len(indices) < 2 or indices[0] == 0 or not all(_YEAR_PATTERN.fullmatch(row[index]) for index in indices):
        return False
    year_count = sum(bool(_YEAR_PATTERN.fullmatch(other[index])) for other in rows_below for index in indices)
    return year_count < len(rows_below) * len(indices) * _MAX_YEAR_FRACTION


def _has_single_year_header(row: list[str], rows_below: list[list[str]]) -> bool:
    """Return whether the only number is a year, as in "name,2020", above a column with no integer of four digits."""
    indices = [index for index, cell in enumerate(row) if _is_number(cell)]
    if len(row) < 2 or len(indices) != 1 or not rows_below or not _YEAR_PATTERN.fullmatch(row[indices[0]]):
        return False
    return not any(re.fullmatch(r"\d{4}", other[indices[0]]) for other in rows_below)


def _has_numbered_headers(row: list[str], *, min_count: int = _MIN_NUMBERED_COLUMNS) -> bool:
    """Return whether `row` is 0, 1, 2 and so on, which are pandas' default column names."""
    return len(row) >= min_count and all(cell == str(index) for index, cell in enumerate(row))


def _is_repeated_below(path: Path, row: list[str], rows_below: list[list[str]]) -> bool:
    """Return whether a first row of words is data, as in a file of triples, because its cells occur again below.

    A file of two columns is decided later, when the node ids are known.
    """
    if len(row) <= 2:
        return False
    rows_below = [other for other in rows_below if other != row]
    values_below = {cell for other in rows_below for cell in other if cell.strip()}
    repeated = [cell for index, cell in enumerate(row) if cell and any(other[index] == cell for other in rows_below)]
    if repeated and len(values_below.intersection(row)) == 1:
        raise InputError(
            f"{path}: the first row may be a header or data, because {quote_value(repeated[0])} occurs again in its "
            "column. Set `header='on'` or `header='off'`."
        )
    return bool(repeated)


def _count_values(row: list[str]) -> int:
    return sum(map(bool, map(str.strip, row)))


def _is_number(cell: str) -> bool:
    return _NUMBER_PATTERN.fullmatch(cell.strip()) is not None


def _is_header(row: list[str], rows_below: list[list[str]]) -> bool:
    """Return whether `row` starts with a conventional id header, or has a word above a column of numbers."""
    if _has_id_header(row[:2]) or has_typed_headers(row):
        return True
    rows_below = [other for other in rows_below if len(other) == len(row)]
    if not rows_below:
        return False
    for index, cell in enumerate(row):
        # An empty first cell is the header of the index that pandas writes.
        is_missing_value = index > 0 and cell.strip().lower() in MISSING_MARKERS
        if not _is_number(cell) and not is_missing_value and all(_is_number(other[index]) for other in rows_below):
            return True
    return False
