"""Sparse one-hot encoding of categories, and multi-hot encoding of tags."""

from dataclasses import dataclass
from functools import cached_property
from typing import ClassVar, Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from graphsage.data.ids import try_cast_integers
from graphsage.data.table import Column, fold_case, to_numpy_mask
from graphsage.errors import format_count
from graphsage.features.encoders.base import ColumnEncoder, EncodedValues
from graphsage.features.encoders.tokens import Tokens, count_tokens, select_vocabulary, split_tags


@dataclass(frozen=True)
class CategoryEncoder(ColumnEncoder):
    """One binary feature for each category in `vocabulary`. Matching ignores letter case."""

    column_type: ClassVar[str] = "category"
    is_dense: ClassVar[bool] = False

    vocabulary: list[str]

    @classmethod
    def fit(cls, column: Column) -> Self:
        tokens = cls._tokenize_column(column)
        distinct_tokens = tokens.values.unique().sort()
        vocabulary = select_vocabulary(distinct_tokens, count_tokens(tokens, distinct_tokens, len(column)))
        return cls(column=column.name, vocabulary=vocabulary.tokens.to_pylist())

    @staticmethod
    def _tokenize_column(column: Column) -> Tokens:
        # In a column with a missing value, pandas writes the code 7 as 7.0.
        integers = None if column.is_text else try_cast_integers(column)
        if integers is None:
            text = pc.replace_substring_regex(column.text, r"^(\d+)\.0$", r"\1")
        else:
            text = integers.cast(pa.large_string())
        return Tokens(fold_case(text.drop_null()), np.flatnonzero(to_numpy_mask(text.is_valid())))

    @property
    def width(self) -> int:
        return len(self.vocabulary)

    def describe(self) -> str:
        return f"{self.column_type} of {format_count(self.width, 'value')}"

    @cached_property
    def _vocabulary_array(self) -> pa.Array:
        return pa.array(self.vocabulary, pa.large_string())

    def encode(self, column: Column) -> EncodedValues:
        features = count_tokens(self._tokenize_column(column), self._vocabulary_array, len(column))
        features.data[:] = 1
        return features


@dataclass(frozen=True)
class TagsEncoder(CategoryEncoder):
    """Like `CategoryEncoder`, for cells that hold any number of categories."""

    column_type: ClassVar[str] = "tags"

    @staticmethod
    def _tokenize_column(column: Column) -> Tokens:
        tags = split_tags(column)
        return Tokens(fold_case(tags.values), tags.rows)
