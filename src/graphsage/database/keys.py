"""Matching the values of keys, which may have several columns."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from graphsage.data.ids import find_key_indices, normalize_ids
from graphsage.data.spill import concat_arrays, split_array_chunks
from graphsage.data.table import Column, Table, to_numpy_mask
from graphsage.database.schema import join_column_names
from graphsage.errors import InputError, quote_value
from graphsage.runtime.memory import split_into_chunks
from graphsage.storage.spill import concatenate_chunks

_PART_SEPARATOR = "|"
_LOOKUP_ROW_BYTES = 16


class ResolvedForeignKey(NamedTuple):
    """For each referring row: the int32 index of the referenced row or -1, and whether its key is not null."""

    rows: np.ndarray
    is_present: np.ndarray


def get_key_columns(table: Table, names: Sequence[str]) -> list[Column]:
    return [table.get_column(name, ", which the schema names as a key") for name in names]


def read_keys(table: Table, names: Sequence[str]) -> pa.Array:
    """Return one normalized value for each row, which is null if any of the columns `names` is."""
    return _combine_parts([normalize_ids([column])[0] for column in get_key_columns(table, names)])


def _combine_parts(parts: Sequence[pa.Array]) -> pa.Array:
    """Join the columns of a composite key as "a|b". Separators in the values are escaped, so no two keys collide."""
    if len(parts) == 1:
        return parts[0]

    def join_chunk(chunk: slice) -> pa.Array:
        texts = [part[chunk].cast(pa.large_string()) for part in parts]
        escaped = [pc.replace_substring_regex(text, r"([\\|])", r"\\\1") for text in texts]
        return pc.binary_join_element_wise(*escaped, pa.scalar(_PART_SEPARATOR, pa.large_string()))

    return concat_arrays(map(join_chunk, split_array_chunks(parts[0])))


def is_unique(keys: pa.Array) -> bool:
    """Return whether no value occurs twice. Nulls are ignored."""
    keys = keys.drop_null() if keys.null_count else keys
    is_increasing = pc.all(pc.less(keys[:-1], keys[1:]), min_count=0).as_py()
    return bool(is_increasing or pc.count_distinct(keys).as_py() == len(keys))


def validate_unique(table: Table, names: tuple[str, ...], keys: pa.Array) -> None:
    """Raise `InputError` if `keys`, the values of the columns `names`, repeat."""
    if is_unique(keys):
        return
    counts = keys.drop_null().value_counts()
    repeated = counts.field("values")[int(np.asarray(counts.field("counts")).argmax())].as_py()
    raise InputError(
        f"{table.origin}: the key {quote_value(join_column_names(names))} has the value {quote_value(repeated)} in "
        "several rows. Remove the duplicates, or correct the key in `schema`."
    )


def resolve_foreign_key(
    table: Table, columns: tuple[str, ...], referenced_table: Table, referenced_columns: tuple[str, ...]
) -> ResolvedForeignKey:
    """Look up `columns` of `table` among the `referenced_columns` of `referenced_table`, which must be unique."""
    pairs = zip(get_key_columns(referenced_table, referenced_columns), get_key_columns(table, columns), strict=True)
    referenced_parts, parts = zip(*(normalize_ids(pair) for pair in pairs), strict=True)
    referenced_keys = _combine_parts(referenced_parts)
    keys = _combine_parts(parts)
    validate_unique(referenced_table, referenced_columns, referenced_keys)

    # The last entry maps the -1 of an unknown key to itself.
    referenced_rows = np.append(np.flatnonzero(to_numpy_mask(referenced_keys.is_valid())), -1).astype(np.int32)
    vocabulary = referenced_keys.drop_null() if referenced_keys.null_count else referenced_keys
    # Each chunk rebuilds a lookup table of the vocabulary, so it needs at least as many rows to amortize that.
    chunks = split_into_chunks(len(keys), _LOOKUP_ROW_BYTES, min_rows=2 * len(vocabulary))
    rows = concatenate_chunks(referenced_rows[find_key_indices(keys[chunk], vocabulary)] for chunk in chunks)
    return ResolvedForeignKey(rows, to_numpy_mask(keys.is_valid()))
