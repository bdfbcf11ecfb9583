"""Weighted counts of the paths of two and three edges between pairs of nodes."""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from graphsage.kernels.backend import PathFeature, TimeWindow
from graphsage.kernels.cpu.jit import ParallelKernel, compile_inline
from graphsage.kernels.cpu.partition import partition_range
from graphsage.kernels.cpu.search import find_lower_bound
from graphsage.kernels.cpu.threading import choose_thread_count
from graphsage.kernels.csr import CSR

_WORK_PER_PAIR = 256  # In element operations.
_NO_TIMES = np.zeros(0)
_ONE = np.float32(1)
_TWO = np.float32(2)

# Columns of the two-hop sums. For a node x, they sum 1, 1 / log d(w), 1 / d(w) and 1 / sqrt d(w) over the paths u-w-x.
_SUM_COUNT = 4
_PATHS, _INVERSE_LOG, _INVERSE_DEGREE, _INVERSE_ROOT = range(_SUM_COUNT)


class _GraphView(NamedTuple):
    """The part of the graph that one pair can see. `edge_times` is empty if there is no time window."""

    indptr: np.ndarray
    indices: np.ndarray
    edge_times: np.ndarray
    start_time: float
    cutoff: float
    max_neighbors: int


def count_paths(
    matrix: CSR, sources: Tensor, targets: Tensor, *, max_neighbors: int, window: TimeWindow | None = None
) -> Tensor:
    num_threads = choose_thread_count(_WORK_PER_PAIR * len(sources))
    out = torch.empty(len(sources), len(PathFeature), dtype=torch.float32)
    # The operating system zeroes pages on first access, so a few pairs cost nothing in proportion to the graph.
    thread_sums = np.zeros((num_threads, matrix.num_rows, _SUM_COUNT), np.float32)
    thread_visited = np.empty((num_threads, matrix.num_rows), np.int32)
    edge_times, start_times, cutoffs = (_NO_TIMES, _NO_TIMES, _NO_TIMES) if window is None else window
    _count_paths_kernel(
        num_threads,
        matrix.indptr,
        matrix.indices,
        edge_times,
        start_times,
        cutoffs,
        sources,
        targets,
        max_neighbors,
        out,
        thread_sums,
        thread_visited,
    )
    return out


@ParallelKernel
def _count_paths_kernel(
    thread_id: int,
    num_threads: int,
    indptr: np.ndarray,
    indices: np.ndarray,
    edge_times: np.ndarray,
    start_times: np.ndarray,
    cutoffs: np.ndarray,
    sources: np.ndarray,
    targets: np.ndarray,
    max_neighbors: int,
    out: np.ndarray,
    thread_sums: np.ndarray,
    thread_visited: np.ndarray,
) -> None:
    """Expand two hops from the source, once for consecutive pairs that share it, and one hop from each target."""
    pair_start, pair_stop = partition_range(len(sources), thread_id, num_threads)
    sums = thread_sums[thread_id]
    visited = thread_visited[thread_id]
    visited_count = 0
    source = -1
    source_degree = _ONE
    view = _GraphView(indptr, indices, edge_times, 0.0, 0.0, max_neighbors)
    for pair in range(pair_start, pair_stop):
        start_time = np.float64(start_times[pair]) if len(edge_times) else 0.0
        cutoff = np.float64(cutoffs[pair]) if len(edge_times) else 0.0
        if sources[pair] != source or start_time != view.start_time or cutoff != view.cutoff:
            source = sources[pair]
            view = _GraphView(indptr, indices, edge_times, start_time, cutoff, max_neighbors)
            for index in range(visited_count):
                for column in range(_SUM_COUNT):
                    sums[visited[index], column] = 0
            visited_count, source_degree = _expand_two_hops(view, source, sums, visited)
        _write_pair_features(view, source, source_degree, targets[pair], sums, out[pair])


@compile_inline
def _get_followed_edges(view: _GraphView, node: int) -> tuple[int, int, np.float32]:
    """Return the `(start, stop)` of the edges of `node` that paths follow, and its visible degree."""
    start = view.indptr[node]
    stop = view.indptr[node + 1]
    if len(view.edge_times):
        stop = find_lower_bound(view.edge_times, start, stop, view.cutoff)
        if view.start_time != -np.inf:
            start = find_lower_bound(view.edge_times, start, stop, view.start_time)
    return max(start, stop - view.max_neighbors), stop, np.float32(stop - start)


@compile_inline
def _expand_two_hops(view: _GraphView, source: int, sums: np.ndarray, visited: np.ndarray) -> tuple[int, np.float32]:
    """Fill `sums` and list its non-zero rows in `visited`. Return their count and the degree of `source`."""
    visited_count = 0
    first_start, first_stop, source_degree = _get_followed_edges(view, source)
    for first_edge in range(first_start, first_stop):
        second_start, second_stop, middle_degree = _get_followed_edges(view, view.indices[first_edge])
        inverse_log = _ONE / np.log(max(middle_degree, _TWO))
        inverse_degree = _ONE / middle_degree
        inverse_root = _ONE / np.sqrt(middle_degree)
        for second_edge in range(np.uint64(second_start), np.uint64(second_stop)):
            node = np.uint64(view.indices[second_edge])
            if sums[node, _PATHS] == 0:
                visited[visited_count] = node
                visited_count += 1
            sums[node, _PATHS] += _ONE
            sums[node, _INVERSE_LOG] += inverse_log
            sums[node, _INVERSE_DEGREE] += inverse_degree
            sums[node, _INVERSE_ROOT] += inverse_root
    return visited_count, source_degree


@compile_inline
def _write_pair_features(
    view: _GraphView, source: int, source_degree: float, target: int, sums: np.ndarray, features: np.ndarray
) -> None:
    edge_start, edge_stop, target_degree = _get_followed_edges(view, target)
    walks = np.float32(0)
    normalized_walks = np.float32(0)
    similarity = np.float32(0)
    for edge in range(np.uint64(edge_start), np.uint64(edge_stop)):
        neighbor = view.indices[edge]
        node = np.uint64(neighbor)
        if sums[node, _PATHS] > 0 and neighbor != source:
            _, _, neighbor_degree = _get_followed_edges(view, neighbor)
            inverse_degree = _ONE / neighbor_degree
            cosine_squared = sums[node, _PATHS] * sums[node, _PATHS] * inverse_degree / source_degree
            walks += sums[node, _INVERSE_DEGREE] * inverse_degree
            normalized_walks += sums[node, _INVERSE_ROOT] * np.sqrt(inverse_degree)
            similarity += cosine_squared * cosine_squared
    features[PathFeature.SOURCE_DEGREE.value] = source_degree
    features[PathFeature.TARGET_DEGREE.value] = target_degree
    features[PathFeature.COMMON_NEIGHBORS.value] = sums[target, _PATHS]
    features[PathFeature.ADAMIC_ADAR.value] = sums[target, _INVERSE_LOG]
    features[PathFeature.RESOURCE_ALLOCATION.value] = sums[target, _INVERSE_DEGREE]
    features[PathFeature.THREE_HOP_WALKS.value] = walks
    features[PathFeature.THREE_HOP_NORMALIZED.value] = normalized_walks
    features[PathFeature.USER_SIMILARITY.value] = similarity
