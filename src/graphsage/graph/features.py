"""Node features: a dense tensor, or sparse rows that stay sparse through the first product."""

import math
from dataclasses import dataclass
from typing import Any, Protocol, TypeAlias, TypeGuard

import torch
from torch import Tensor

from graphsage.graph.block import select_rows
from graphsage.graph.cache import CacheMixin, ConversionCache
from graphsage.graph.convert import unpack_sparse_tensor
from graphsage.graph.validation import TensorLike, as_tensor, validate_csr
from graphsage.kernels import CSR, get_backend
from graphsage.runtime.memory import should_spill

# Narrower or denser matrices multiply faster in dense form.
_MIN_SPARSE_WIDTH = 128
_MAX_SPARSE_DENSITY = 0.2
_MAX_SAMPLED_DENSITY = 0.1  # Lower, because a batch gathers its sparse rows anew in every step.

_PROBE_ROW_COUNT = 32  # Rows that are read to estimate the density of a dense matrix.
_MIN_NORM = 1e-12  # As in `torch.nn.functional.normalize`.


@dataclass(frozen=True, eq=False)
class SparseRows(CacheMixin):
    """A matrix of mostly zeros, such as a bag of words, in CSR form with no duplicate positions.

    Attributes:
        csr: The positions of the non-zeros.
        values: `[nnz]`, or None if every non-zero is 1.
    """

    csr: CSR
    values: Tensor | None

    @property
    def shape(self) -> tuple[int, int]:
        return self.csr.num_rows, self.csr.num_columns

    @property
    def device(self) -> torch.device:
        return self.csr.indptr.device

    def __len__(self) -> int:
        return self.csr.num_rows

    def take_rows(self, rows: Tensor) -> "SparseRows":
        """Gather the int32 `rows`, which may repeat."""
        csr, value_indices = get_backend(rows).sample_neighbors(self.csr, rows, fanout=-1, key=0)
        return SparseRows(csr, select_rows(self.values, value_indices))

    def get_values(self) -> Tensor:
        """Return `values`, materialized if they are implicit."""
        return torch.ones(self.csr.nnz, device=self.device) if self.values is None else self.values

    def to_sparse(self) -> Tensor:
        """Convert to a coalesced torch COO tensor."""
        indices = torch.stack([self.csr.expand_row_indices(), self.csr.indices])
        return torch.sparse_coo_tensor(indices, self.get_values(), self.shape, check_invariants=False).coalesce()

    def to_dense(self) -> Tensor:
        values = self.csr.indices.new_ones(1, dtype=torch.float32) if self.values is None else self.values
        return values.new_zeros(self.shape).index_put_((self.csr.expand_row_indices(), self.csr.indices), values)


class ScipyMatrix(Protocol):
    """A SciPy sparse matrix or array. It is recognized by its methods, so that SciPy need not be imported."""

    @property
    def shape(self) -> tuple[int, ...]: ...

    def tocsr(self) -> Any: ...


Features: TypeAlias = Tensor | SparseRows
FeaturesLike: TypeAlias = TensorLike | SparseRows | ScipyMatrix

# None records that a tensor is faster as it is.
_sparse_layout_cache: ConversionCache[SparseRows | None] = ConversionCache()


def is_scipy_matrix(value: object) -> TypeGuard[ScipyMatrix]:
    return hasattr(value, "tocsr")


def convert_scipy_matrix(matrix: ScipyMatrix) -> SparseRows:
    """Convert to validated sparse rows, summing duplicates. The user's matrix is not modified."""
    csr_matrix = matrix.tocsr()
    if not csr_matrix.has_canonical_format:
        csr_matrix = csr_matrix.copy()
        csr_matrix.sum_duplicates()
    values = None if (csr_matrix.data == 1).all() else as_tensor(csr_matrix.data).float()
    return SparseRows(validate_csr(csr_matrix.indptr, csr_matrix.indices, csr_matrix.shape[1]), values)


def as_features(x: Any) -> Features:
    """Convert a user's array or SciPy matrix to float32 features. A tensor is returned as it is."""
    if isinstance(x, Tensor | SparseRows):
        return x
    if is_scipy_matrix(x):
        return convert_scipy_matrix(x)
    return as_tensor(x).float()


def take_rows(x: Features, rows: Tensor) -> Features:
    """Gather the int32 `rows` of dense or sparse features."""
    return x.take_rows(rows) if isinstance(x, SparseRows) else x.index_select(0, rows)


def slice_rows(x: Features, rows: slice) -> Features:
    """Return `x[rows]` without copying the values. `rows` must have an explicit start and stop."""
    if rows == slice(0, len(x)):
        return x
    if not isinstance(x, SparseRows):
        return x[rows]
    csr, value_slice = x.csr.slice_rows(rows.start, rows.stop)
    return SparseRows(csr, select_rows(x.values, value_slice))


def to_dense(x: Features) -> Tensor:
    if isinstance(x, SparseRows) or x.layout != torch.strided:
        return x.to_dense()
    return x


def normalize_rows(x: Features) -> Features:
    """Scale each row to unit L2 norm. The result for sparse rows is cached."""
    if isinstance(x, SparseRows):
        return x.get_cached("normalized", lambda: _normalize_sparse_rows(x))
    return torch.nn.functional.normalize(x)


def should_use_sparse(width: int, density: float, *, is_binary: bool) -> bool:
    """Return whether a matrix multiplies faster in sparse form. A binary one has a fast product at any density."""
    return width >= _MIN_SPARSE_WIDTH and (is_binary or density <= _MAX_SPARSE_DENSITY)


def to_fastest_layout(x: Features) -> Features:
    """Convert a sparse tensor, or a dense one that is mostly zeros, to sparse rows. Cached while `x` is unchanged."""
    if isinstance(x, SparseRows):
        return x
    if x.requires_grad:
        return to_dense(x)
    if x.layout != torch.strided:
        sparse_rows = _sparse_layout_cache.get(x, None, lambda: SparseRows(*unpack_sparse_tensor(x)))
    elif _is_compressible(x) and (x in _sparse_layout_cache or _is_probably_sparse(x)):
        sparse_rows = _sparse_layout_cache.get(x, None, lambda: _try_compress(x))
    else:
        sparse_rows = None
    return x if sparse_rows is None else sparse_rows


def to_sampling_layout(x: Features) -> Features:
    """Like `to_fastest_layout`, for features that batches gather from, where fewer matrices gain from being sparse."""
    fastest = to_fastest_layout(x)
    if not isinstance(fastest, SparseRows):
        return fastest
    element_count = math.prod(fastest.shape)
    if fastest.csr.nnz <= _MAX_SAMPLED_DENSITY * element_count:
        return fastest
    if isinstance(x, Tensor) and x.layout == torch.strided:
        return x
    if should_spill(torch.float32.itemsize * element_count):
        return fastest
    return fastest.get_cached("dense", fastest.to_dense)


def _normalize_sparse_rows(x: SparseRows) -> SparseRows:
    rows = x.csr.expand_row_indices()
    values = x.get_values()
    norms = values.new_zeros(len(x)).index_add_(0, rows, values.square()).sqrt().clamp(min=_MIN_NORM)
    return SparseRows(x.csr, values / norms[rows])


def _is_compressible(x: Tensor) -> bool:
    return x.is_cpu and x.dtype == torch.float32 and x.ndim == 2 and x.shape[1] >= _MIN_SPARSE_WIDTH


def _is_probably_sparse(x: Tensor) -> bool:
    probe = x[:: len(x) // _PROBE_ROW_COUNT + 1].numpy()
    nonzero_count = int((probe != 0).sum())
    is_binary = nonzero_count == int((probe == 1).sum())
    return should_use_sparse(x.shape[1], nonzero_count / max(probe.size, 1), is_binary=is_binary)


def _try_compress(x: Tensor) -> SparseRows | None:
    csr, values = get_backend(x).compress_dense(x)
    is_binary = bool((values == 1).all())
    if not should_use_sparse(x.shape[1], len(values) / max(x.numel(), 1), is_binary=is_binary):
        return None
    return SparseRows(csr, None if is_binary else values)
