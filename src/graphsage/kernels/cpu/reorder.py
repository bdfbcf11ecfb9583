"""A node order in which consecutive nodes share neighbors, whose features are then found in the cache."""

import numpy as np
import torch
from torch import Tensor

from graphsage.kernels.cpu.codegen import LANES
from graphsage.kernels.cpu.index import sort_by_key
from graphsage.kernels.cpu.jit import ParallelKernel
from graphsage.kernels.cpu.partition import partition_range
from graphsage.kernels.cpu.simd import (
    fill_vector,
    get_lane_indices,
    load_vector,
    prefetch_line,
    select_lanes,
    store_vector,
)
from graphsage.kernels.cpu.threading import choose_thread_count
from graphsage.kernels.csr import CSR

_ITERATIONS = 2
_VOTE_WEIGHT = 1 << 16  # A label's score is its votes times this, plus a tie-breaking degree that is below this.
_LOOKAHEAD_NODES = 8
_WORKSPACE_WIDTH = 4 * LANES  # Two vectors are used. The others keep threads out of adjacent cache lines.


def compute_cluster_order(matrix: CSR) -> Tensor:
    """Return an int32 permutation of the nodes of a square matrix, by label propagation over `LANES` neighbors each.

    Threads read labels while others write them, so the order varies between runs. No result may depend on it.
    """
    labels = torch.arange(matrix.num_rows, dtype=torch.int32)
    num_threads = choose_thread_count(LANES * matrix.num_rows)
    workspace = torch.zeros(num_threads, _WORKSPACE_WIDTH, dtype=torch.int32)
    degrees = matrix.degrees.clamp(max=_VOTE_WEIGHT - 1).int()
    for iteration in range(_ITERATIONS):
        _propagate_labels_kernel(
            num_threads, matrix.indptr, matrix.indices[None], degrees, iteration, labels, workspace
        )
    return sort_by_key(labels, matrix.num_rows).order.int()


@ParallelKernel
def _propagate_labels_kernel(
    thread_id: int,
    num_threads: int,
    indptr: np.ndarray,
    indices: np.ndarray,
    clamped_degrees: np.ndarray,
    iteration: int,
    labels: np.ndarray,
    workspace: np.ndarray,
) -> None:
    """Give each node the most frequent label of its neighbors. Ties go to the label of highest degree.

    A thread's workspace row holds a vector of neighbor labels, followed by a vector of their votes.
    """
    node_start, node_stop = partition_range(len(labels), thread_id, num_threads)
    thread_workspace = workspace[thread_id]
    for node in range(node_start, node_stop):
        prefetch_line(indices, 0, indptr[min(node + _LOOKAHEAD_NODES, node_stop)])
        degree = indptr[node + 1] - indptr[node]
        neighbor_count = min(degree, LANES)
        if neighbor_count == 0:
            continue
        # Each iteration reads a different window of the neighbors.
        edge_start = indptr[node] + (iteration * LANES) % (degree - neighbor_count + 1)
        for lane in range(neighbor_count):
            thread_workspace[lane] = labels[indices[0, edge_start + lane]]

        neighbor_labels = load_vector(workspace, thread_id, 0)
        votes = fill_vector(0)
        for lane in range(neighbor_count):
            has_same_label = neighbor_labels == thread_workspace[lane]
            votes = votes + select_lanes(has_same_label, fill_vector(_VOTE_WEIGHT), fill_vector(0))
        votes = select_lanes(get_lane_indices() < neighbor_count, votes, fill_vector(0))
        store_vector(workspace, thread_id, LANES, votes)

        best_key = 0  # The score in the upper 32 bits, and the label in the lower.
        for lane in range(neighbor_count):
            label = thread_workspace[lane]
            score = np.int64(thread_workspace[LANES + lane] + clamped_degrees[label])
            best_key = max(best_key, (score << 32) | label)
        labels[node] = best_key & 0xFFFFFFFF
