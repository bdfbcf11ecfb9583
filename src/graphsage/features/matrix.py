"""Assembly of encoded columns into one dense or sparse feature matrix, within the memory budget."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import NamedTuple, TypeAlias

import numpy as np
import scipy.sparse
from torch import Tensor

from graphsage.data.table import Table
from graphsage.features.columns import concat_dense
from graphsage.features.encoders.base import EncodedValues
from graphsage.graph import Block, Features, SparseRows
from graphsage.graph.external_sort import concatenate_row_chunks
from graphsage.graph.features import as_features, should_use_sparse
from graphsage.graph.validation import as_tensor
from graphsage.storage.spill import concatenate_chunks

FLOAT32_BYTES = 4

_LAYOUT_SAMPLE_ROWS = 4096
_BINARY_PRECHECK_LENGTH = 100

# Matrices with the same rows, which form the full feature width when concatenated horizontally.
EncodedChunk: TypeAlias = list[EncodedValues]


class RowGroup(NamedTuple):
    """The nodes of one type.

    Attributes:
        table: Their raw columns.
        encode: Encodes any subset of the table's rows.
        chunks: Ranges of rows that can each be encoded in memory.
    """

    table: Table
    encode: Callable[[Table], EncodedChunk]
    chunks: list[slice]


def build_feature_matrix(groups: Sequence[RowGroup]) -> Features:
    """Encode `groups` and stack them vertically, in the layout that suits their density.

    If they are too large to encode at once, a sample of the rows decides the layout.
    """
    encoded_chunks: Iterable[EncodedChunk]
    if all(len(group.chunks) == 1 for group in groups):
        samples = [group.encode(group.table) for group in groups]
        encoded_chunks = samples
    else:
        stride = sum(len(group.table) for group in groups) // _LAYOUT_SAMPLE_ROWS + 1
        samples = [group.encode(group.table.take(np.arange(0, len(group.table), stride))) for group in groups]
        encoded_chunks = _iter_encoded_chunks(groups)

    if not _should_store_sparse(samples):
        return as_features(concatenate_chunks(map(concat_dense, encoded_chunks)))
    block = concatenate_row_chunks(map(_to_sparse_block, encoded_chunks))
    assert block.weights is not None
    return SparseRows(block.csr, None if _is_all_ones(block.weights) else block.weights)


def _iter_encoded_chunks(groups: Sequence[RowGroup]) -> Iterator[EncodedChunk]:
    for group in groups:
        for chunk in group.chunks:
            yield group.encode(group.table.slice_rows(chunk))


def _should_store_sparse(samples: Sequence[EncodedChunk]) -> bool:
    arrays = [matrix if isinstance(matrix, np.ndarray) else matrix.data for sample in samples for matrix in sample]
    row_count = sum(sample[0].shape[0] for sample in samples)
    width = sum(matrix.shape[1] for matrix in samples[0])
    density = sum(map(np.count_nonzero, arrays)) / max(row_count * width, 1)
    # The start of each array usually shows that the features are not binary, which saves the full scan.
    is_binary = all(_is_binary(array[:_BINARY_PRECHECK_LENGTH]) for array in arrays) and all(map(_is_binary, arrays))
    return should_use_sparse(width, density, is_binary=is_binary)


def _is_binary(values: np.ndarray) -> bool:
    return bool(((values == 0) | (values == 1)).all())


def _is_all_ones(values: Tensor) -> bool:
    return not len(values) or all(float(bound) == 1 for bound in values.aminmax())


def _to_sparse_block(matrices: EncodedChunk) -> Block:
    """Return the nonzero features as a weighted block from nodes to feature indices, which can spill to disk."""
    if all(isinstance(matrix, np.ndarray) for matrix in matrices):
        sparse_matrix = scipy.sparse.csr_array(concat_dense(matrices))
    else:
        sparse_matrix = scipy.sparse.hstack([scipy.sparse.csr_array(matrix) for matrix in matrices], "csr")
    sparse_matrix.sum_duplicates()
    sparse_matrix.eliminate_zeros()
    features = as_features(sparse_matrix)
    assert isinstance(features, SparseRows)
    return Block(features.csr, weights=as_tensor(sparse_matrix.data).float())
