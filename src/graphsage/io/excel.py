"""The reader for Excel and OpenDocument workbooks. Every cell becomes text, as in a CSV export."""

import datetime
from pathlib import Path

import pyarrow as pa

from graphsage.errors import InputError, format_examples, import_optional
from graphsage.io.base import BatchStream, ReadOptions, make_text_schema
from graphsage.io.header import HEAD_ROW_COUNT, find_table_start

_MAX_LISTED_SHEETS = 10


def read_workbook(path: Path, options: ReadOptions) -> BatchStream:
    """Read the only sheet that is not empty."""
    rows = [row for row in _read_sheet(path) if "".join(row).strip()]
    start = find_table_start(path, rows[:HEAD_ROW_COUNT], header=options.dialect.header)
    data_rows = rows[start.first_data_row :]
    columns = [pa.array([row[index] for row in data_rows], pa.large_string()) for index in range(len(start.headers))]
    return BatchStream.from_text(start.headers, iter([pa.record_batch(columns, make_text_schema(len(columns)))]))


def _read_sheet(path: Path) -> list[list[str]]:
    calamine = import_optional("python_calamine", "excel")
    try:
        with calamine.CalamineWorkbook.from_path(str(path)) as workbook:
            sheets = {name: workbook.get_sheet_by_name(name, load_merged_cells=False) for name in workbook.sheet_names}
            sheets = {name: sheet for name, sheet in sheets.items() if sheet.height}
            if not sheets:
                raise InputError(f"{path} has no cells.")
            if len(sheets) > 1:
                names = format_examples(sheets, max_count=_MAX_LISTED_SHEETS)
                raise InputError(f"{path} has the sheets {names}. Save each as a file of its own.")
            (sheet,) = sheets.values()
            return [list(map(_format_cell, row)) for row in sheet.to_python()]
    except calamine.CalamineError as error:
        raise InputError(f"{path} cannot be read as a workbook: {error}. Save it again, or as CSV.") from None


def _format_cell(cell: object) -> str:
    if isinstance(cell, float) and cell.is_integer() and abs(cell) < 2**63:  # A workbook stores integers as floats.
        return str(int(cell))
    return cell.isoformat() if isinstance(cell, datetime.date | datetime.time) else str(cell)
