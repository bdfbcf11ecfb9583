"""The product of a binary matrix and a dense matrix by table lookup (the method of Four Russians).

The columns are taken in groups of five. All 32 sums of the five matching dense rows are tabulated, and each output
row adds one table row instead of up to five dense rows. This is faster than the sparse product from a density of
about 1/8, as in a bag of common words.
"""

import numpy as np
import torch
from torch import Tensor

from graphsage.kernels import buffers
from graphsage.kernels.cpu.codegen import HAS_AVX512, LANES
from graphsage.kernels.cpu.jit import Kernel, ParallelKernel, compile_inline
from graphsage.kernels.cpu.partition import count_tiles, partition_range
from graphsage.kernels.cpu.simd import Vector, fill_vector, load_lanes, load_vector, store_lanes, store_vector
from graphsage.kernels.cpu.threading import choose_thread_count
from graphsage.kernels.csr import CSR

_GROUP_BITS = 5
_TABLE_ROWS = 2**_GROUP_BITS
# A table is one cache line wide, so it takes 2 KB. Without AVX-512, LLVM does not unroll 12 lookups.
_GROUPS_PER_WORD = 12 if HAS_AVX512 else 10
_COLUMNS_PER_WORD = _GROUP_BITS * _GROUPS_PER_WORD
_BLOCK_ROWS = 4096
_INTERLEAVED_ROWS = 4  # Independent sums in flight, so that no addition waits for the previous one.

# A thread's workspace row holds the tables of one word, followed by the running sums of one block.
_SUMS_OFFSET = _GROUPS_PER_WORD * _TABLE_ROWS * LANES
_WORKSPACE_SIZE = _SUMS_OFFSET + (_BLOCK_ROWS + _INTERLEAVED_ROWS) * LANES


def pack_binary_matrix(matrix: CSR, *, transposed: bool = False) -> Tensor:
    """Pack `matrix`, which must have no duplicate edges, or its transpose, into the bits that `multiply_binary` reads.

    Bit `c % _COLUMNS_PER_WORD` of the int64 `packed[c // _COLUMNS_PER_WORD, r]` is the value at (r, c).
    """
    num_rows = matrix.num_columns if transposed else matrix.num_rows
    num_columns = matrix.num_rows if transposed else matrix.num_columns
    packed = torch.zeros(count_tiles(num_columns, _COLUMNS_PER_WORD), num_rows + _INTERLEAVED_ROWS, dtype=torch.int64)
    _pack_binary_matrix_kernel(matrix.indptr, matrix.indices, transposed, packed)
    return packed


@Kernel
def _pack_binary_matrix_kernel(indptr: np.ndarray, indices: np.ndarray, transposed: bool, packed: np.ndarray) -> None:
    for csr_row in range(len(indptr) - 1):
        for edge in range(indptr[csr_row], indptr[csr_row + 1]):
            csr_column = np.int64(indices[edge])
            row = csr_column if transposed else csr_row
            column = csr_row if transposed else csr_column
            packed[column // _COLUMNS_PER_WORD, row] |= 1 << (column % _COLUMNS_PER_WORD)


def multiply_binary(packed: Tensor, x: Tensor, out: Tensor) -> None:
    """Compute `out = matrix @ x`, where `packed` is the result of `pack_binary_matrix(matrix)`."""
    num_threads = choose_thread_count(_GROUPS_PER_WORD * packed.numel() * x.shape[1])
    workspace = buffers.allocate_array(num_threads, _WORKSPACE_SIZE)
    _multiply_binary_kernel(num_threads, packed, x, out, workspace)


@ParallelKernel
def _multiply_binary_kernel(
    thread_id: int, num_threads: int, packed: np.ndarray, x: np.ndarray, out: np.ndarray, workspace: np.ndarray
) -> None:
    """Divide the output into tasks of one block of rows by one vector of columns."""
    num_rows, width = out.shape
    vector_count = count_tiles(width, LANES)
    block_count = count_tiles(num_rows, _BLOCK_ROWS)
    task_start, task_stop = partition_range(vector_count * block_count, thread_id, num_threads)
    for task in range(task_start, task_stop):
        column = task % vector_count * LANES
        row_start, row_stop = partition_range(num_rows, task // vector_count, block_count)
        block_height = row_stop - row_start
        for row in range(block_height + _INTERLEAVED_ROWS):
            store_vector(workspace, thread_id, _SUMS_OFFSET + row * LANES, fill_vector(0.0))

        for word_index in range(count_tiles(len(x), _COLUMNS_PER_WORD)):
            _build_tables(x, word_index * _COLUMNS_PER_WORD, column, workspace, thread_id)
            for row in range(0, block_height, _INTERLEAVED_ROWS):
                offset = _SUMS_OFFSET + row * LANES
                words = packed[word_index, row_start + row :]
                sum_0 = load_vector(workspace, thread_id, offset)
                sum_1 = load_vector(workspace, thread_id, offset + LANES)
                sum_2 = load_vector(workspace, thread_id, offset + 2 * LANES)
                sum_3 = load_vector(workspace, thread_id, offset + 3 * LANES)
                for group in range(_GROUPS_PER_WORD):
                    sum_0 = sum_0 + _lookup_sum(workspace, thread_id, words[0], group)
                    sum_1 = sum_1 + _lookup_sum(workspace, thread_id, words[1], group)
                    sum_2 = sum_2 + _lookup_sum(workspace, thread_id, words[2], group)
                    sum_3 = sum_3 + _lookup_sum(workspace, thread_id, words[3], group)
                store_vector(workspace, thread_id, offset, sum_0)
                store_vector(workspace, thread_id, offset + LANES, sum_1)
                store_vector(workspace, thread_id, offset + 2 * LANES, sum_2)
                store_vector(workspace, thread_id, offset + 3 * LANES, sum_3)

        for row in range(block_height):
            values = load_vector(workspace, thread_id, _SUMS_OFFSET + row * LANES)
            store_lanes(out, row_start + row, column, width - column, values)


@compile_inline
def _build_tables(x: np.ndarray, first_row: int, column: int, workspace: np.ndarray, thread_id: int) -> None:
    """Tabulate the sums of all subsets of each group of rows of `x`, from `first_row`, for one vector of columns."""
    for group in range(_GROUPS_PER_WORD):
        table_offset = group * _TABLE_ROWS * LANES
        group_row = first_row + group * _GROUP_BITS
        store_vector(workspace, thread_id, table_offset, fill_vector(0.0))
        for bit in range(min(_GROUP_BITS, len(x) - group_row)):
            values = load_lanes(x, group_row + bit, column, x.shape[1] - column)
            for subset in range(1 << bit):
                subset_sum = load_vector(workspace, thread_id, table_offset + subset * LANES)
                store_vector(workspace, thread_id, table_offset + ((1 << bit) + subset) * LANES, subset_sum + values)


@compile_inline
def _lookup_sum(workspace: np.ndarray, thread_id: int, word: int, group: int) -> Vector:
    subset = (word >> (group * _GROUP_BITS)) & (_TABLE_ROWS - 1)
    return load_vector(workspace, thread_id, (group * _TABLE_ROWS + subset) * LANES)
