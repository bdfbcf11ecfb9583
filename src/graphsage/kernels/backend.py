"""The `Backend` protocol, which specifies each kernel, and the types and constants of its arguments.

Kernels check no bounds. A vector that a kernel writes must be contiguous, and each row of a matrix must be
contiguous (see `buffers.ensure_contiguous_rows`). Arguments named `rows` are int32.
"""

from collections.abc import Sequence
from enum import IntEnum
from typing import NamedTuple, Protocol

import torch
from torch import Tensor

from graphsage.kernels.csr import CSR
from graphsage.kernels.results import KeyGroups, Relabeling, SampledRows, SparseMatrix

REDUCTIONS = ("sum", "mean", "max", "min", "var", "std", "softmax")

# An activation mask is int32. Bit `r % MASK_ROWS` of `mask[r // MASK_ROWS, c]` is set if the value at (r, c) is kept.
MASK_ROWS = 32

# PageRank mass is an integer, so the order of summation cannot change a tie.
PPR_INITIAL_MASS = 1 << 28
# At each step `mass >> PPR_STOP_SHIFT` stops, which is a probability of 1/8.
PPR_STOP_SHIFT = 3


class Activation(NamedTuple):
    """ReLU followed by dropout, whose mask is a hash of `seed` (32 bits) and the position of each value."""

    dropout: float = 0.0
    seed: int = 0

    @property
    def scale(self) -> float:
        """The factor applied to the values that are kept."""
        return 1 / (1 - self.dropout) if self.dropout < 1 else 0.0

    @property
    def threshold(self) -> int:
        """The lowest 32-bit hash for which a value is kept."""
        return min(round(self.dropout * 2**32), 2**32 - 1)


class PathFeature(IntEnum):
    """The columns of the result of `count_paths` for a pair (u, v), where d is the degree."""

    SOURCE_DEGREE = 0
    TARGET_DEGREE = 1
    COMMON_NEIGHBORS = 2  # The number of paths u-w-v.
    ADAMIC_ADAR = 3  # The sum of 1 / log d(w) over the paths u-w-v.
    RESOURCE_ALLOCATION = 4  # The sum of 1 / d(w) over the paths u-w-v.
    THREE_HOP_WALKS = 5  # The sum of 1 / (d(w) d(x)) over the paths u-w-x-v.
    THREE_HOP_NORMALIZED = 6  # The sum of 1 / sqrt(d(w) d(x)) over the paths u-w-x-v.
    USER_SIMILARITY = 7  # The sum of cosine(row u, row x) ** 4 over the neighbors x of v.


class TimeWindow(NamedTuple):
    """Restricts pair `i` to the edges with `start_times[i] <= time < cutoffs[i]`. All tensors are float64.

    Attributes:
        edge_times: The time of each edge `[nnz]`, ascending within each row.
        start_times: Inclusive lower bounds `[num_pairs]`.
        cutoffs: Exclusive upper bounds `[num_pairs]`.
    """

    edge_times: Tensor
    start_times: Tensor
    cutoffs: Tensor


def get_accumulation_dtype(dtype: torch.dtype) -> torch.dtype:
    """Return the dtype of sums, edge weights and row scales for values of `dtype`: fp32 or wider."""
    return torch.promote_types(dtype, torch.float32)


class Backend(Protocol):
    """The kernels that each of the modules `reference`, `cpu` and `gpu` provides."""

    def gather_sum(
        self,
        matrix: CSR,
        x: Tensor,
        out: Tensor,
        *,
        weights: Tensor | None = None,
        row_scales: Tensor | None = None,
        accumulate: bool = False,
    ) -> None:
        """Compute the SpMM `out[r] = row_scales[r] * sum(weights[e] * x[indices[e]] for each edge e of row r)`.

        Args:
            matrix: The sparse operand.
            x: The dense operand `[num_columns, width]`.
            out: The result `[num_rows, width]`.
            weights: Edge weights `[nnz]`. None means 1.
            row_scales: Factors `[num_rows]`. None means 1.
            accumulate: Add the result to `out` instead of overwriting it.
        """

    def scatter_sum(
        self, matrix: CSR, x: Tensor, out: Tensor, *, weights: Tensor | None = None, row_scales: Tensor | None = None
    ) -> None:
        """Compute `out[indices[e]] += row_scales[r] * weights[e] * x[r]` for each edge `e` of each row `r`.

        This is the transpose of `gather_sum`: `x` is `[num_rows, width]` and `out` is `[num_columns, width]`.
        """

    def scatter_rows(self, x: Tensor, rows: Tensor, out: Tensor) -> None:
        """Compute `out[rows] = x`. `rows` must be distinct."""

    def reduce_neighbors(
        self,
        matrix: CSR,
        x: Tensor,
        reductions: Sequence[str],
        *,
        weights: Tensor | None = None,
        row_scales: Tensor | None = None,
        temperature: Tensor | None = None,
    ) -> Tensor:
        """Reduce the messages `weights[e] * x[indices[e]]` of each row, in several ways at once.

        Args:
            matrix: The edges of each row.
            x: Source features `[num_columns, width]`.
            reductions: Distinct names from `REDUCTIONS`.
            weights: Edge weights `[nnz]`. None means 1.
            row_scales: Factors `[num_rows, len(reductions)]`. None means 1.
            temperature: The factor `[width]` of the scores in "softmax", which requires it.

        Returns:
            The concatenated results `[num_rows, len(reductions) * width]`, with 0 for an empty row. They are
            differentiable in `x`, `weights` and `temperature`. Messages that tie for a maximum or a minimum share its
            gradient equally.
        """

    def apply_activation(self, x: Tensor, bias: Tensor | None, mask: Tensor, activation: Activation) -> None:
        """Compute `x = dropout(relu(x + bias))` in place, and set the bit of each kept value in `mask`.

        `x` is `[num_rows, width]`, and `mask` is int32 `[ceil(num_rows / MASK_ROWS), width]`.
        """

    def apply_mask(self, x: Tensor, mask: Tensor, scale: float, out: Tensor) -> None:
        """Compute `out = scale * x` where the bit of `mask` is set, and `out = 0` elsewhere."""

    def apply_linear(
        self,
        x: Tensor,
        weight: Tensor,
        out: Tensor,
        *,
        bias: Tensor | None = None,
        accumulate: bool = False,
        mask: Tensor | None = None,
        activation: Activation | None = None,
    ) -> None:
        """Compute `out = x @ weight.T + bias`, optionally followed by `apply_activation`.

        Args:
            x: The input `[num_rows, in_channels]`.
            weight: The weight `[out_channels, in_channels]`.
            out: The result `[num_rows, out_channels]`.
            bias: The bias `[out_channels]`. None means 0.
            accumulate: Add the previous contents of `out`, before the activation.
            mask: Receives the activation mask. Pass it together with `activation`.
            activation: The activation. None means the identity.
        """

    def multiply_transposed(self, left: Tensor, right: Tensor) -> Tensor:
        """Return `left.T @ right` for two matrices with many rows. A bf16 product may be returned as fp32."""

    def sample_neighbors(
        self,
        matrix: CSR,
        rows: Tensor,
        fanout: int,
        key: int,
        *,
        weights: Tensor | None = None,
        edge_ranges: tuple[Tensor, Tensor] | None = None,
        labor: bool = False,
    ) -> SampledRows:
        """Sample up to `fanout` edges from each of `rows`, without replacement.

        The sample of a row depends only on `key`, the row index and the edges of the row. It contains the sample for
        any smaller `fanout`, and is the same on every backend.

        Args:
            matrix: The edges of each row.
            rows: The rows to sample from `[count]`.
            fanout: The maximum number of edges for each row, or -1 for all.
            key: A random key from `rng.derive_key`.
            weights: Sampling weights `[nnz]`. An edge of weight 0 is never sampled. None means uniform.
            edge_ranges: The edge ids `(starts, stops)`, each `[count]`, to which the rows are restricted.
            labor: Use LABOR sampling, in which all rows share one random number for each column.
        """

    def select_rows(self, matrix: CSR, rows: Tensor) -> CSR:
        """Return the matrix whose row `i` is row `rows[i]` of `matrix`."""

    def relabel_nodes(self, seeds: Tensor, indices: Tensor, workspace: Tensor) -> Relabeling:
        """Assign local ids to `seeds`, and then to the other nodes of `indices` in order of first appearance.

        All tensors are int32. `workspace` has one element for each node of the graph, -1 before and after the call.
        """

    def sort_by_key(self, keys: Tensor, num_keys: int) -> KeyGroups:
        """Sort the integers `keys`, which are in `range(num_keys)`, stably."""

    def compress_dense(self, x: Tensor) -> SparseMatrix:
        """Return the non-zeros of the dense matrix `x`."""

    def multiply_sparse(
        self, left: CSR, left_values: Tensor | None, right: CSR, right_values: Tensor | None
    ) -> SparseMatrix:
        """Return the SpGEMM `left @ right`, where values of None mean 1.

        A row of the result may list a column several times, in which case the values add up.
        """

    def search_rows(self, matrix: CSR, values: Tensor, rows: Tensor, bounds: Tensor) -> Tensor:
        """Return the id of the first edge of row `rows[i]` with `values[edge] >= bounds[i]`, or the end of the row.

        `values` is `[nnz]` and ascends within each row.
        """

    def mask_absent_edges(self, edge_set: CSR, matrix: CSR) -> Tensor:
        """Return a mask `[matrix.nnz]` of the edges that are not in `edge_set`, whose rows must be sorted."""

    def update_top_k(
        self, scores: Tensor, rows: Tensor, candidate_ids: Tensor, excluded: CSR, top_scores: Tensor, top_ids: Tensor
    ) -> None:
        """Merge `scores[i]` into the running top k of row `rows[i]`, in place. Ties keep their order.

        Args:
            scores: fp32 scores `[count, num_candidates]`.
            rows: The distinct rows to update `[count]`.
            candidate_ids: The int32 id of each column of `scores`.
            excluded: For each row, the sorted candidate ids to skip.
            top_scores: The highest scores so far `[num_rows, k]`, descending.
            top_ids: Their int32 candidate ids `[num_rows, k]`.
        """

    def count_paths(
        self, matrix: CSR, sources: Tensor, targets: Tensor, *, max_neighbors: int, window: TimeWindow | None = None
    ) -> Tensor:
        """Return the path features `[num_pairs, len(PathFeature)]` of each pair `(sources[i], targets[i])`.

        Args:
            matrix: A symmetric adjacency matrix.
            sources: int32 nodes `[num_pairs]`.
            targets: int32 nodes `[num_pairs]`.
            max_neighbors: Paths follow only this many edges at the end of each row. Degrees count all edges.
            window: The edges that each pair can see. None means all.
        """

    def find_ppr_neighbors(self, matrix: CSR, rows: Tensor, *, radius: int, top_k: int) -> Tensor:
        """Return the `top_k` other nodes with the highest truncated personalized PageRank from each of `rows`.

        Walks take up to `radius` steps. Only the `top_k` nodes with the most mass continue after a step, along their
        first `top_k` edges. Ties go to the lower node. The result is int32 `[len(rows), top_k]`, padded with -1.
        """
