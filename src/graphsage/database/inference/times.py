"""Inferring when the rows of each table came to exist: from a column, or from the rows that they belong to."""

import re
from typing import NamedTuple

import numpy as np
import pyarrow as pa
from msgspec.structs import replace

from graphsage.data.parsing.numbers import cast_numbers, is_numeric_type
from graphsage.data.parsing.timestamps import contains_dates, infer_time_format, read_times
from graphsage.data.table import Column, Table
from graphsage.database.join import JoinCache
from graphsage.database.names import list_table_stems, split_words
from graphsage.database.schema import DatabaseSchema, ForeignKey
from graphsage.errors import InputError, format_examples, quote_value

_SAMPLE_ROWS = 20_000
_MAX_MISSING_FRACTION = 0.5
# A date is not a row's time if more than this fraction of the rows that refer to it are older.
_MAX_OLDER_FRACTION = 0.5
# A row has few details, such as an invoice's lines. A group, such as a store's customers, has many members.
_MAX_DETAIL_ROWS = 10
_STEM_LENGTH = 4

# The patterns match the words of a column's name, joined by spaces.
_TIME_NAME = re.compile(r"\b(date|datum|fecha|time|timestamp|datetime|ts|epoch|created|day)\b|\b(at|on)$|(date|time)$")
_PLAIN_TIME_NAME = re.compile(r"^(time|timestamp|step)$|\bdate$")
_BIRTH_NAME = re.compile(r"birth|\b(dob|born|bday)\b|geburt|nacimiento|naissance")
# The date is overwritten later, or is only planned.
_ATTRIBUTE_NAME = re.compile(
    r"updat|modif|expir|estimat|expect|deadline|\b(last|latest|next|due|limit|until|end|ended|to|required|deleted)\b"
)
# The date of something that happens to a row after it was created.
_OUTCOME_NAME = re.compile(
    r"ship|deliver|cancel|return|refund|clos|approv|resol|complet|settl|churn|answer|paid|finish"
)
_CREATION_NAME = re.compile(r"creat|^(date|time|timestamp|datetime|ts)$|event|occur|start|sign ?up|regist|join|open")


class _Candidate(NamedTuple):
    name: str
    words: str
    times: np.ndarray  # Of the same sample of rows for all candidates of a table.
    is_date: bool


def infer_times(joins: JoinCache, schema: DatabaseSchema, ambiguities: list[str]) -> DatabaseSchema:
    """Return `schema` with `time` and `time_from`, and append to `ambiguities` what the data does not decide."""
    candidates = {
        name: _list_candidates(name, joins.database.tables[name], schema, ambiguities) for name in schema.tables
    }
    has_dates = any(candidate.is_date for table_candidates in candidates.values() for candidate in table_candidates)
    for name, table_candidates in candidates.items():
        names = _select_columns(name, [candidate for candidate in table_candidates if candidate.is_date == has_dates])
        if len(names) > 1:
            ambiguities.append(f"The time of a row of {quote_value(name)} may be any of {format_examples(names)}.")
        if names:
            schema = schema.with_table(name, replace(schema.tables[name], time=names[0]))
    for name, table in schema.tables.items():
        if table.time is not None and _is_later_than_history(joins, schema, name):
            schema = schema.with_table(name, replace(table, time=None))
    return _infer_inherited_times(joins, schema)


def _list_candidates(table_name: str, table: Table, schema: DatabaseSchema, ambiguities: list[str]) -> list[_Candidate]:
    candidates = []
    for column in table:
        words = " ".join(split_words(column.name))
        if _BIRTH_NAME.search(words) or column.name in schema.tables[table_name].foreign_key_columns:
            continue
        if _ATTRIBUTE_NAME.search(words) and not _is_named_after_table(words, table_name):
            continue
        sample = column.subsample(_SAMPLE_ROWS)
        is_date = contains_dates(sample)
        if not is_date and not (_TIME_NAME.search(words) or _PLAIN_TIME_NAME.search(words)):
            continue
        if not is_date and not _contains_numbers(sample):
            continue
        try:
            time_format = infer_time_format(column)
            times = read_times(sample, time_format)
        except InputError as error:  # The schema must still be writable, so that the user can ignore the column.
            ambiguities.append(str(error))
            continue
        if not time_format.is_date and not _PLAIN_TIME_NAME.search(words):
            continue
        if np.isnan(times).sum() <= _MAX_MISSING_FRACTION * len(times):
            candidates.append(_Candidate(column.name, words, times, time_format.is_date))
    return candidates


def _contains_numbers(column: Column) -> bool:
    if column.is_text:
        return cast_numbers(column.text) is not None
    return is_numeric_type(column.values.type) and not pa.types.is_temporal(column.values.type)


def _is_named_after_table(words: str, table_name: str) -> bool:
    """Return whether the name says what a row of the table is, as "returned at" does in "returns"."""
    last_table_word = next(reversed(split_words(table_name)), table_name)
    prefixes = tuple(stem[:_STEM_LENGTH] for stem in list_table_stems(last_table_word))
    subject_words = [word for word in words.split() if not _TIME_NAME.fullmatch(word)]
    return len(subject_words) == 1 and subject_words[0].startswith(prefixes)


def _select_columns(table_name: str, candidates: list[_Candidate]) -> list[str]:
    """Return the candidates that are equally likely to be the time at which a row was created."""

    def is_creation(candidate: _Candidate) -> bool:
        return _is_named_after_table(candidate.words, table_name) or bool(_CREATION_NAME.search(candidate.words))

    def is_earliest(candidate: _Candidate) -> bool:
        return not any(((other.times < candidate.times) | _is_missing_only(candidate, other)).any() for other in best)

    creations = list(filter(is_creation, candidates))
    neutrals = [candidate for candidate in candidates if not _OUTCOME_NAME.search(candidate.words)]
    complete = [candidate for candidate in candidates if not np.isnan(candidate.times).any()]
    best = creations or neutrals or complete
    earliest = list(filter(is_earliest, best))
    return [candidate.name for candidate in earliest[:1] or best]


def _is_missing_only(candidate: _Candidate, other: _Candidate) -> np.ndarray:
    return np.isnan(candidate.times) & ~np.isnan(other.times)


def _is_later_than_history(joins: JoinCache, schema: DatabaseSchema, table_name: str) -> bool:
    """Return whether most of the timed rows that refer to the table are older than the row that they refer to."""
    history_tables = schema.list_history_tables(table_name)
    older_count = 0
    row_count = 0
    for name, foreign_key in schema.iter_references(table_name):
        if name in history_tables:
            times = joins.read_row_times(schema, name)
            older_count += int(np.count_nonzero(times < joins.read_referenced_times(schema, name, foreign_key)))
            row_count += len(times)
    return older_count > _MAX_OLDER_FRACTION * row_count


def _infer_inherited_times(joins: JoinCache, schema: DatabaseSchema) -> DatabaseSchema:
    """Give each table without a time that of the timed rows which its rows belong to, until no table changes."""
    while True:
        previous = schema
        for name, table in previous.tables.items():
            keys = [
                key
                for key in table.foreign_keys
                if table.time is None
                and schema.tables[key.table].is_timed
                and not _has_time_from(schema, key.table, name)
            ]
            time_from = {*table.time_from, *(key.name for key in keys if _is_detail_table(joins, schema, name, key))}
            schema = schema.with_table(name, replace(table, time_from=tuple(sorted(time_from))))
        if schema == previous:
            return schema


def _has_time_from(schema: DatabaseSchema, table_name: str, ancestor_name: str) -> bool:
    parent_names = [key.table for key in schema.tables[table_name].time_foreign_keys]
    return table_name == ancestor_name or any(_has_time_from(schema, name, ancestor_name) for name in parent_names)


def _is_detail_table(joins: JoinCache, schema: DatabaseSchema, table_name: str, foreign_key: ForeignKey) -> bool:
    """Return whether rows are created with the row that they refer to. An entity only refers to its group."""
    table = schema.tables[table_name]
    if schema.has_long_history(table_name, joins.database.row_counts):
        rows = joins.resolve_foreign_key(schema, table_name, foreign_key).rows
        referenced_count = np.count_nonzero(np.bincount(rows[rows >= 0]))
        if len(rows) > _MAX_DETAIL_ROWS * referenced_count:
            return False
    inheriting = schema.with_table(table_name, replace(table, time_from=(foreign_key.name,)))
    return not _is_later_than_history(joins, inheriting, table_name)
