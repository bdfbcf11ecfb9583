"""The compressed sparse row structure that every kernel reads."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise
from typing import NamedTuple

import torch
from torch import Tensor

from graphsage.runtime import memory


class Transpose(NamedTuple):
    """A transposed matrix and, for each of its edges, the id of that edge in the original matrix."""

    matrix: "CSR"
    edge_ids: Tensor


class RowSlice(NamedTuple):
    """Consecutive rows of a matrix, and the ids that their edges have in that matrix."""

    matrix: "CSR"
    edge_slice: slice


@dataclass(frozen=True, eq=False)
class CSR:
    """A sparsity structure in which row `r` lists the columns `indices[indptr[r]:indptr[r + 1]]`.

    Each element of `indices` is an edge, and its position is the edge id. Kernels check no bounds, so a structure
    that is built from user data must be validated first.

    Attributes:
        indptr: Contiguous int64 offsets `[num_rows + 1]`, starting at 0.
        indices: Contiguous int32 column indices `[nnz]`.
        num_columns: Exclusive upper bound of `indices`.
    """

    indptr: Tensor
    indices: Tensor
    num_columns: int

    @property
    def num_rows(self) -> int:
        return self.indptr.shape[0] - 1

    @property
    def nnz(self) -> int:
        """The number of edges."""
        return self.indices.shape[0]

    @cached_property
    def degrees(self) -> Tensor:
        """The number of edges in each row, as int64 `[num_rows]`."""
        return self.indptr.diff()

    @cached_property
    def _transpose_cache(self) -> list[Transpose]:
        """Empty until `get_transpose` appends its result."""
        return []

    def expand_row_indices(self) -> Tensor:
        """Return the row of each edge, as int64 `[nnz]`."""
        return torch.repeat_interleave(self.degrees, output_size=self.nnz)

    def get_transpose(self, sort_by_key: Callable[[Tensor, int], tuple[Tensor, Tensor]]) -> Transpose:
        """Return the cached transpose, which the first call computes with a backend's `sort_by_key`.

        Code outside the backends calls `kernels.transpose_csr`, which selects the backend.
        """
        if not self._transpose_cache:
            indptr, edge_ids = sort_by_key(self.indices, self.num_columns)
            indices = self.expand_row_indices().int().index_select(0, edge_ids)
            self._transpose_cache.append(Transpose(CSR(indptr, indices, self.num_rows), edge_ids))
        return self._transpose_cache[0]

    def split_rows(self, bytes_per_edge: float) -> list[range]:
        """Partition the rows into ranges whose edges each fit one chunk of the memory budget.

        There is always at least one range, and exactly one if the matrix is not on the CPU.
        """
        starts = {0}
        if self.indptr.is_cpu:
            edge_chunks = memory.split_into_chunks(self.nnz, bytes_per_edge)
            edge_boundaries = [chunk.start for chunk in edge_chunks[1:]]
            if edge_boundaries:
                row_boundaries = torch.searchsorted(self.indptr, torch.tensor(edge_boundaries)).tolist()
                starts.update(row for row in row_boundaries if row != self.num_rows)
        return [range(start, stop) for start, stop in pairwise([*sorted(starts), self.num_rows])]

    def slice_rows(self, start: int, stop: int) -> RowSlice:
        """Return the rows `start:stop`, whose `indices` are a view of this matrix's."""
        if start == 0 and stop == self.num_rows:
            return RowSlice(self, slice(0, self.nnz))
        edge_slice = slice(int(self.indptr[start]), int(self.indptr[stop]))
        indptr = self.indptr[start : stop + 1] - edge_slice.start
        return RowSlice(CSR(indptr, self.indices[edge_slice], self.num_columns), edge_slice)
