"""A directory as a database: each table is a file, or a subdirectory of part files."""

import logging
import re
from pathlib import Path

from graphsage.config import TextDialect
from graphsage.data.table import Table
from graphsage.database.schema import TableSchema
from graphsage.database.sources.catalog import ColumnFilter
from graphsage.errors import InputError, format_examples, quote_value
from graphsage.io.base import get_format_suffix
from graphsage.io.formats import is_table_file
from graphsage.io.reader import read_table

logger = logging.getLogger(__name__)

# The parts of one table differ only in numbers, dates and unique identifiers.
_PART_NUMBER_PATTERN = re.compile(r"[0-9a-f]{8}(-?[0-9a-f]{4}){3}-?[0-9a-f]{12}|\d+")


class DirectoryCatalog:
    """Implements `Catalog`. Files declare no keys."""

    def __init__(self, directory: Path, dialect: TextDialect) -> None:
        self._dialect = dialect
        self._sources: dict[str, Path] = {}
        skipped_names = []
        for path in _list_visible_entries(directory):
            if not is_table_path(path):
                skipped_names.append(path.name)
                continue
            name = path.name if path.is_dir() else path.name[: path.name.lower().rindex(get_format_suffix(path))]
            if name in self._sources:
                raise InputError(f"{directory} has two files for the table {quote_value(name)}. Remove one.")
            self._sources[name] = path
        if skipped_names:
            skipped = format_examples(skipped_names, max_count=20)
            logger.warning(f"{directory}: skipped {skipped}, which is neither a table file nor the parts of one table.")

    def list_table_names(self) -> list[str]:
        return list(self._sources)

    def list_view_names(self) -> list[str]:
        return []

    def get_declared_keys(self, table_name: str) -> TableSchema:
        return TableSchema()

    def read_table(self, table_name: str, column_filter: ColumnFilter) -> Table:
        return read_table(self._sources[table_name], table_name, allow_single_column=True, dialect=self._dialect)


def _list_visible_entries(directory: Path) -> list[Path]:
    """Leave out hidden files, the markers of Spark, and the lock files of spreadsheets."""
    return sorted(path for path in directory.iterdir() if not path.name.startswith((".", "_", "~$")))


def is_table_path(path: Path) -> bool:
    """Return whether `path` is a table file, or a directory of one table's parts or partitions."""
    if not path.is_dir():
        return is_table_file(path)
    entries = _list_visible_entries(path)
    if entries and all(entry.is_dir() and "=" in entry.name for entry in entries):  # Such as year=2024.
        return True
    part_names = {_PART_NUMBER_PATTERN.sub("", entry.name) for entry in entries}
    return len(part_names) == 1 and all(entry.is_file() and is_table_file(entry) for entry in entries)
