"""The choice of the column that names each row for a person."""

from collections.abc import Collection

import pyarrow as pa
import pyarrow.compute as pc

from graphsage.data.dataset import EntityTable
from graphsage.data.table import Column, normalize_name

MAX_TITLE_LENGTH = 300

_TITLE_HEADERS = ("title", "name", "displayname", "fullname", "username")
_TITLE_SUFFIXES = ("title", "name")
_SAMPLE_ROWS = 1000
_WORD_PATTERN = r"\pL{2}"  # Dates and numbers have no two letters in a row.
_MIN_WORD_RATIO = 0.5
_MIN_DISTINCT_RATIO = 0.5


def find_title_column(entities: EntityTable, *, excluded: Collection[str | None]) -> str | None:
    """Return the text column with a header such as "title", else one of mostly distinct words, else None."""
    names = [
        name
        for name, values in entities.table.columns.items()
        if name != entities.id_column and name not in excluded and _is_text_type(values.type)
    ]
    for header in _TITLE_HEADERS:
        for name in names:
            if normalize_name(name) == header:
                return name
    names.sort(key=lambda name: not normalize_name(name).endswith(_TITLE_SUFFIXES))
    return next((name for name in names if _has_distinct_words(entities.table.get_column(name))), None)


def format_title(value: object) -> str:
    """Return a cell as a title of at most `MAX_TITLE_LENGTH` characters, which is empty if the cell is."""
    return "" if value is None else str(value).strip()[:MAX_TITLE_LENGTH]


def _is_text_type(dtype: pa.DataType) -> bool:
    value_type = dtype.value_type if pa.types.is_dictionary(dtype) else dtype
    return bool(pa.types.is_string(value_type) or pa.types.is_large_string(value_type))


def _has_distinct_words(column: Column) -> bool:
    sample = column.subsample(_SAMPLE_ROWS).text
    words = sample.filter(pc.match_substring_regex(sample, _WORD_PATTERN))
    return len(words) > _MIN_WORD_RATIO * len(sample) and len(words.unique()) > _MIN_DISTINCT_RATIO * len(words)
