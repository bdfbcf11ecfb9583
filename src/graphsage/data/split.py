"""The train, validation and test splits, and columns that assign rows to them."""

from enum import IntEnum

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from graphsage.data.parsing.numbers import normalize_text
from graphsage.data.table import Column, Table, to_numpy_mask


class Split(IntEnum):
    """The split of an example. `TRAIN`, `VAL` and `TEST` index `SPLIT_NAMES`."""

    NONE = -1
    TRAIN = 0
    VAL = 1
    TEST = 2


SPLIT_NAMES = ("train", "val", "test")

_SPLITS_BY_ALIAS = {
    "train": Split.TRAIN,
    "training": Split.TRAIN,
    "val": Split.VAL,
    "valid": Split.VAL,
    "validation": Split.VAL,
    "dev": Split.VAL,
    "test": Split.TEST,
    "testing": Split.TEST,
}


def _parse_splits(text: pa.Array) -> np.ndarray:
    """Map normalized text to int8 `Split` values, with `Split.NONE` for null and unknown values."""
    alias_indices = np.asarray(pc.index_in(text, pa.array(list(_SPLITS_BY_ALIAS), text.type)).fill_null(-1))
    return np.array([*_SPLITS_BY_ALIAS.values(), Split.NONE], np.int8)[alias_indices]


def read_split(column: Column) -> np.ndarray:
    """Return each row's `Split` as int8. An empty cell is `Split.NONE`, and an unknown value raises `InputError`."""

    def read_chunk(chunk: Column) -> np.ndarray:
        text = normalize_text(chunk)
        splits = _parse_splits(text)
        is_unknown = (splits == Split.NONE.value) & to_numpy_mask(text.is_valid())
        if is_unknown.any():
            problem = "is not a part of a split. Write train, val or test, or leave the cell empty."
            raise chunk.make_error(problem, is_unknown.argmax())
        return splits

    return column.map_chunks(read_chunk)


def find_split_column(table: Table) -> str | None:
    """Return the header of a text column named "split" that has training rows.

    Such a column is used even if `split` is not given, so that its test rows are never trained on.
    """
    header = table.find_column("split")
    if header is None or not table.get_column(header).is_text:
        return None
    for chunk in table.get_column(header).iter_chunks():
        if (_parse_splits(normalize_text(chunk)) == Split.TRAIN.value).any():
            return header
    return None
