"""Inferring foreign keys from the names of columns and from the containment of their values in a primary key."""

import re
from enum import IntEnum
from functools import cached_property
from typing import NamedTuple

import pyarrow as pa
import pyarrow.compute as pc

from graphsage.data.ids import normalize_ids
from graphsage.data.table import Column, Table, normalize_name
from graphsage.database.inference.primary_keys import can_hold_keys, is_own_key_name
from graphsage.database.names import KEY_WORDS, is_code_name, is_key_name, list_key_names, list_table_stems, split_words
from graphsage.database.schema import DatabaseSchema, ForeignKey
from graphsage.errors import format_examples, quote_value

_SAMPLE_ROWS = 20_000
_MIN_ABBREVIATION_LENGTH = 3
# Small integers are contained in any row number. They count only if they span the keys of a table of this size.
_MIN_SPANNED_KEYS = 20
_MIN_SPAN_FRACTION = 0.9
_MAX_DENSE_RANGE_PER_KEY = 10
_MIN_DISTINCT_VALUES = 2
_SELF_REFERENCE_PATTERN = re.compile("parent|manager|boss|supervisor|mentor|reportsto|referr|replyto|invitedby")
_ENDPOINT_WORDS = ("source", "target", "src", "dst", "from", "to", "by", "sender", "receiver", "buyer", "seller")


class NameMatch(IntEnum):
    """How clearly the name of a column points to a table."""

    NONE = 0
    SELF_REFERENCE = 1  # "manager_id", for the column's own table.
    PARTIAL = 2  # "billing_customer_id" or "cust_id", for "customers".
    EXACT = 3  # "customer_id", for "customers".


# The fraction of a column's distinct values that must be keys of the table.
_MIN_CONTAINMENT = {NameMatch.NONE: 0.995, NameMatch.SELF_REFERENCE: 0.9, NameMatch.PARTIAL: 0.9, NameMatch.EXACT: 0.1}


class InferredForeignKey(NamedTuple):
    foreign_key: ForeignKey | None
    ambiguity: str | None = None


class PrimaryKey:
    """The single key column of a table that others may refer to."""

    def __init__(self, table_name: str, column: Column) -> None:
        self.table_name = table_name
        self.column = column
        self.is_own = is_own_key_name(table_name, column.name)

    @cached_property
    def keys(self) -> pa.Array:
        return normalize_ids([self.column])[0]

    def match_name(self, table_name: str, column_name: str) -> NameMatch:
        """Return how clearly the column `column_name` of `table_name` is named after this key."""
        key_name = normalize_name(self.column.name)
        stems = list_table_stems(self.table_name)
        full_names = list_key_names(self.table_name) | stems | {stem + key_name for stem in stems}
        if key_name not in KEY_WORDS or key_name == "sku":
            full_names.add(key_name)
        name = normalize_name(column_name)
        words = split_words(column_name)
        is_same_table = table_name == self.table_name
        if name in full_names:
            # The name of a row, as in "country" beside "country_id", refers to nothing.
            return NameMatch.NONE if is_same_table else NameMatch.EXACT
        suffixes = {"".join(words[start:]) for start in range(len(words))}
        if is_key_name(column_name) and not suffixes.isdisjoint(full_names):
            return NameMatch.PARTIAL
        stem = re.sub(f"({'|'.join(KEY_WORDS)})$", "", "".join(word for word in words if len(word) > 1))
        is_abbreviation = len(stem) >= _MIN_ABBREVIATION_LENGTH and any(other.startswith(stem) for other in stems)
        if is_abbreviation and stem != name and not is_same_table:
            return NameMatch.PARTIAL
        if is_same_table and _SELF_REFERENCE_PATTERN.search(name):
            return NameMatch.SELF_REFERENCE
        return NameMatch.NONE

    def measure_containment(self, sample: Column) -> float:
        """Return the fraction of the distinct values in `sample` that are keys, or 1 if there is nothing to compare."""
        keys = self.keys
        (values,) = normalize_ids([sample])
        if values.type != keys.type:
            keys, values = normalize_ids([self.column, sample])
        values = values.drop_null().unique()
        if not len(values) or not len(keys):
            return 1.0
        return float(pc.sum(pc.is_in(keys, values)).as_py() / len(values))

    def is_identified_by_values(self, sample: Column) -> bool:
        """Return whether containment in this key would be evidence, although the name of `sample` is none."""
        values = normalize_ids([sample])[0].drop_null().unique()
        if values.type != self.keys.type or len(values) < _MIN_DISTINCT_VALUES or not len(self.keys):
            return False
        if not pa.types.is_integer(values.type):
            return True
        if not is_code_name(sample.name) and set(split_words(sample.name)).isdisjoint(_ENDPOINT_WORDS):
            return False
        key_range = _measure_range(self.keys)
        if key_range > _MAX_DENSE_RANGE_PER_KEY * len(self.keys):
            return True
        return len(self.keys) >= _MIN_SPANNED_KEYS and _measure_range(values) >= _MIN_SPAN_FRACTION * key_range


def _measure_range(integers: pa.Array) -> int:
    bounds = pc.min_max(integers)
    return int(bounds["max"].as_py() - bounds["min"].as_py())


def list_primary_keys(tables: dict[str, Table], schema: DatabaseSchema) -> list[PrimaryKey]:
    return [
        PrimaryKey(name, tables[name].get_column(table.key[0]))
        for name, table in schema.tables.items()
        if len(table.key) == 1
    ]


def infer_foreign_key(
    table_name: str, column: Column, primary_keys: list[PrimaryKey], *, min_match: NameMatch
) -> InferredForeignKey:
    """Return the foreign key that `column` is, if any.

    Args:
        table_name: The table that has the column.
        column: The values.
        primary_keys: The keys that it may refer to.
        min_match: The weakest evidence in the name that counts.
    """
    if not can_hold_keys(column):
        return InferredForeignKey(None)
    sample = column.subsample(_SAMPLE_ROWS)
    own_key = next(
        (key for key in primary_keys if (key.table_name, key.column.name) == (table_name, column.name)), None
    )
    if own_key is not None:
        # A table that extends another one has that table's key. Only the table that it is named after owns a key.
        min_match = NameMatch.EXACT
        primary_keys = [] if own_key.is_own else [key for key in primary_keys if key.is_own]

    name_matches = {key: key.match_name(table_name, column.name) for key in primary_keys}
    subject = f"The column {quote_value(column.name)} of {quote_value(table_name)}"
    for match in sorted((match for match in NameMatch if match >= min_match), reverse=True):
        named_keys = [key for key in primary_keys if name_matches[key] == match]
        if match == NameMatch.NONE:
            named_keys = [key for key in named_keys if key.is_identified_by_values(sample)]
        named_keys = [key for key in named_keys if key.is_own] or named_keys
        names = [key.table_name for key in named_keys if key.measure_containment(sample) >= _MIN_CONTAINMENT[match]]
        if names:
            ambiguity = f"{subject} may refer to any of {format_examples(names)}." if len(names) > 1 else None
            return InferredForeignKey(ForeignKey((column.name,), names[0]), ambiguity)
        if named_keys and match == NameMatch.EXACT and is_key_name(column.name):
            referenced_name = quote_value(named_keys[0].table_name)
            return InferredForeignKey(
                None, f"{subject} is named after {referenced_name}, but has almost none of its keys."
            )
    return InferredForeignKey(None)
