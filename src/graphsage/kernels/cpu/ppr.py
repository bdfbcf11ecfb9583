"""Top-k personalized PageRank, truncated at a radius."""

import numpy as np
import torch
from torch import Tensor

from graphsage.kernels.backend import PPR_INITIAL_MASS, PPR_STOP_SHIFT
from graphsage.kernels.cpu.jit import ParallelKernel, compile_inline
from graphsage.kernels.cpu.partition import partition_range
from graphsage.kernels.cpu.threading import choose_thread_count
from graphsage.kernels.csr import CSR

_WORK_PER_FRONTIER_NODE = 16  # In element operations.
_NODE_BITS = 31
_MAX_NODE = (1 << _NODE_BITS) - 1


def find_ppr_neighbors(matrix: CSR, rows: Tensor, *, radius: int, top_k: int) -> Tensor:
    num_threads = choose_thread_count(len(rows) * radius * top_k * _WORK_PER_FRONTIER_NODE)
    out = torch.empty(len(rows), top_k, dtype=torch.int32)
    thread_masses = np.zeros((num_threads, 2, matrix.num_rows), np.int64)
    # A step reaches at most top_k * top_k nodes, and a walk visits at most radius * top_k.
    thread_lists = np.empty((num_threads, 3, (top_k + radius) * top_k), np.int64)
    _find_ppr_neighbors_kernel(
        num_threads, matrix.indptr, matrix.indices, rows, radius, out, thread_masses, thread_lists
    )
    return out


@compile_inline
def _encode_key(mass: int, node: int) -> int:
    """Return a sort key that is larger for more mass and, at equal mass, for the lower node."""
    return (mass << _NODE_BITS) | (_MAX_NODE - node)


@compile_inline
def _decode_key(key: int) -> tuple[int, int]:
    """Return `(mass, node)`."""
    return key >> _NODE_BITS, _MAX_NODE - (key & _MAX_NODE)


@compile_inline
def _add_mass(masses: np.ndarray, nodes: np.ndarray, node_count: int, node: int, mass: int) -> int:
    """Add a positive `mass` to `node`, append it to `nodes` if it had none, and return the new `node_count`."""
    nodes[node_count] = node
    masses[node] += mass
    is_new = masses[node] == mass
    return node_count + int(is_new)  # Branch-free, because `is_new` is unpredictable.


@compile_inline
def _pop_top_k(masses: np.ndarray, nodes: np.ndarray, node_count: int, top_keys: np.ndarray, top_k: int) -> int:
    """Write the largest keys of `nodes` to `top_keys` in descending order, zero `masses`, and return the key count."""
    key_count = 0
    for index in range(node_count):
        node = nodes[index]
        key = _encode_key(masses[node], node)
        masses[node] = 0
        if key_count < top_k or key > top_keys[key_count - 1]:
            key_count = min(key_count + 1, top_k)
            rank = key_count - 1
            while rank and key > top_keys[rank - 1]:
                top_keys[rank] = top_keys[rank - 1]
                rank -= 1
            top_keys[rank] = key
    return key_count


@ParallelKernel
def _find_ppr_neighbors_kernel(
    thread_id: int,
    num_threads: int,
    indptr: np.ndarray,
    indices: np.ndarray,
    rows: np.ndarray,
    radius: int,
    out: np.ndarray,
    thread_masses: np.ndarray,
    thread_lists: np.ndarray,
) -> None:
    position_start, position_stop = partition_range(len(rows), thread_id, num_threads)
    top_k = out.shape[1]
    step_masses = thread_masses[thread_id, 0]
    total_masses = thread_masses[thread_id, 1]
    top_keys = thread_lists[thread_id, 0]  # The frontier of each step, and finally the result.
    step_nodes = thread_lists[thread_id, 1]
    visited_nodes = thread_lists[thread_id, 2]
    for position in range(position_start, position_stop):
        root = rows[position]
        top_keys[0] = _encode_key(PPR_INITIAL_MASS, root)
        key_count = 1
        visited_count = 0
        for _ in range(radius):
            step_count = 0
            for rank in range(key_count):
                mass, node = _decode_key(top_keys[rank])
                edge_start = indptr[node]
                edge_stop = indptr[node + 1]
                mass_per_edge = (mass - (mass >> PPR_STOP_SHIFT)) // max(edge_stop - edge_start, 1)
                if mass_per_edge == 0:
                    continue
                for edge in range(edge_start, min(edge_stop, edge_start + top_k)):
                    step_count = _add_mass(step_masses, step_nodes, step_count, indices[edge], mass_per_edge)
            key_count = _pop_top_k(step_masses, step_nodes, step_count, top_keys, top_k)
            for rank in range(key_count):
                mass, node = _decode_key(top_keys[rank])
                if node != root:
                    visited_count = _add_mass(total_masses, visited_nodes, visited_count, node, mass)
        key_count = _pop_top_k(total_masses, visited_nodes, visited_count, top_keys, top_k)
        for rank in range(top_k):
            out[position, rank] = _decode_key(top_keys[rank])[1] if rank < key_count else -1
