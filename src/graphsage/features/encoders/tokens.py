"""Tokenization and sparse token counts, shared by the encoders of categories, tags and text."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import scipy.sparse

from graphsage.data.table import Column, clean_text, to_numpy_mask

LIST_LITERAL_PATTERN = r"^\[.*\]$"

_LIST_SEPARATOR_PATTERN = r"""['"]?,\s*['"]?|^['"]|['"]$"""
_MAX_VOCABULARY_SIZE = 16_384
_MAX_UNFILTERED_TOKENS = 100  # With more distinct tokens than this, a token that occurs in one row is not learnable.


class Tokens(NamedTuple):
    """The non-null tokens of a column, and the row index of each."""

    values: pa.Array
    rows: np.ndarray


class Vocabulary(NamedTuple):
    """Tokens in sorted order, and the number of rows that contain each."""

    tokens: pa.Array
    row_counts: np.ndarray


def get_list_lengths(lists: pa.Array) -> np.ndarray:
    """Return the length of each list, with 0 for null."""
    return np.asarray(pc.list_value_length(lists).fill_null(0))


def assign_token_rows(values: pa.Array, lists: pa.Array) -> Tokens:
    """Pair `values`, one for each element of the flattened `lists`, with their list's index. Nulls are dropped."""
    rows = np.repeat(np.arange(len(lists)), get_list_lengths(lists))
    if not values.null_count:
        return Tokens(values, rows)
    return Tokens(values.drop_null(), rows[to_numpy_mask(values.is_valid())])


def split_tags(column: Column) -> Tokens:
    """Return the tags in a column of lists, or of text such as "a|b" and "['a', 'b']"."""
    if column.is_list:
        tags = replace(column, values=column.values.flatten()).text
        return assign_token_rows(tags, column.values)

    is_list_literal = pc.match_substring_regex(column.text, LIST_LITERAL_PATTERN)
    literal_tags = pc.replace_substring_regex(pc.utf8_trim(column.text, "[]"), _LIST_SEPARATOR_PATTERN, "|")
    lists = pc.split_pattern(pc.if_else(is_list_literal, literal_tags, column.text), "|")
    return assign_token_rows(clean_text(lists.flatten()), lists)


def count_tokens(tokens: Tokens, vocabulary: pa.Array, row_count: int) -> scipy.sparse.csr_array:
    """Return float32 counts of shape [row_count, len(vocabulary)]. Tokens outside `vocabulary` are ignored."""
    indices = np.asarray(pc.index_in(tokens.values, vocabulary).fill_null(-1))
    is_known = indices >= 0
    return count_indices(tokens.rows[is_known], indices[is_known], (row_count, len(vocabulary)))


def count_indices(rows: np.ndarray, columns: np.ndarray, shape: tuple[int, int]) -> scipy.sparse.csr_array:
    """Return a float32 matrix of `shape` that counts each pair of `rows` and `columns`. `rows` must be ascending."""
    indptr = rows.searchsorted(np.arange(shape[0] + 1))
    counts = scipy.sparse.csr_array((np.ones(len(rows), np.float32), columns, indptr), shape)
    counts.sum_duplicates()
    return counts


def select_vocabulary(distinct_tokens: pa.Array, counts: scipy.sparse.csr_array) -> Vocabulary:
    """Keep the most frequent of the sorted `distinct_tokens`, given their `counts` of shape [rows, tokens]."""
    row_counts = np.bincount(counts.indices, minlength=len(distinct_tokens))
    selected = np.sort(np.argsort(-row_counts, kind="stable")[:_MAX_VOCABULARY_SIZE])
    min_row_count = 2 if len(distinct_tokens) > _MAX_UNFILTERED_TOKENS else 1
    selected = selected[row_counts[selected] >= min_row_count]
    return Vocabulary(distinct_tokens.take(selected), row_counts[selected])
