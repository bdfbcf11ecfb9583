"""The Matrix Market reader. Each entry is an edge from its row to its column, both numbered from 1 as in the file."""

import io
import re
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from graphsage.data.declarations import Declarations
from graphsage.errors import InputError
from graphsage.io.base import BatchStream, ReadOptions, open_binary

BANNER_PATTERN = re.compile(r"%+MatrixMarket\b", re.IGNORECASE)


class MatrixEdges(NamedTuple):
    stream: BatchStream
    shape: tuple[int, int]
    is_symmetric: bool


def read_matrix_edges(path: Path, options: ReadOptions) -> MatrixEdges:
    """Read the entries as source, target and perhaps weight. A rectangular matrix is a bipartite graph."""
    import scipy.io
    import scipy.sparse

    with open_binary(path, options.dialect.encoding) as file:
        contents = file.read()
    try:
        *_, value_type, symmetry = scipy.io.mminfo(io.BytesIO(contents))
        matrix = scipy.sparse.coo_array(scipy.io.mmread(io.BytesIO(contents)))
    except (ValueError, OverflowError, MemoryError) as error:
        raise InputError(f"{path} cannot be read as Matrix Market: {error}") from None
    if value_type == "complex":
        raise InputError(f"{path} holds complex numbers, which cannot be edge weights.")
    is_symmetric = symmetry == "symmetric"
    if is_symmetric:  # SciPy adds the upper triangle, which the file omits.
        matrix = scipy.sparse.tril(matrix)
    columns = {"source": matrix.row.astype(np.int64) + 1, "target": matrix.col.astype(np.int64) + 1}
    if value_type != "pattern":
        columns["weight"] = matrix.data
    declared = Declarations.from_endpoints(is_bipartite=matrix.shape[0] != matrix.shape[1])
    batch = pa.record_batch(columns)
    stream = BatchStream(list(columns), batch.schema, iter([batch]), declared)
    return MatrixEdges(stream, matrix.shape, is_symmetric)


def read_matrix_market(path: Path, options: ReadOptions) -> BatchStream:
    """Read the file as an edge table."""
    return read_matrix_edges(path, options).stream
