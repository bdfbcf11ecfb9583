"""Aggregates of a graph without time: counts, and means, maxima and minima over all neighbors."""

from collections.abc import Sequence
from itertools import pairwise

import numpy as np
import scipy.sparse
import torch

from graphsage.features.aggregates.plan import AggregatePlan, Hop, Reduction
from graphsage.features.aggregates.source import AggregateSource
from graphsage.features.aggregates.values import compute_means, get_resolutions, read_values, to_fixed_point
from graphsage.graph import Block
from graphsage.kernels import CSR, get_backend
from graphsage.runtime.memory import get_chunk_bytes
from graphsage.storage.spill import compute_in_chunks, concatenate_chunks

_COUNT_RESOLUTION = 2.0**-8  # A count is averaged again by the hops before it.
_WEIGHT_RESOLUTION = 2.0**-10  # Each row's weights average 1.
_BYTES_PER_VALUE = 32  # Working memory while a value is read, rounded and reduced.
_BYTES_PER_EDGE = 48
_BYTES_PER_NODE = 2048  # For a node's encoded features.


def summarize_neighbors(plan: AggregatePlan, source: AggregateSource, hop: Hop, nodes: np.ndarray) -> np.ndarray:
    """Return the float32 columns of `plan.list_hop_features(hop)` for `nodes`.

    Each neighbor's input is computed once, however many of `nodes` it has an edge to.
    """
    block_plan = plan.blocks[hop.block_index]
    resolutions = _list_input_resolutions(plan, hop)
    edge_bytes = _BYTES_PER_EDGE + _BYTES_PER_VALUE * len(resolutions)
    degrees = source.get_degrees(hop.block_index, nodes)
    chunks = _split_by_cost(edge_bytes * (degrees + len(hop.reductions)))

    neighbors = np.empty(0, np.int32)
    for chunk in chunks:
        neighbors = np.union1d(neighbors, source.get_block(hop.block_index, nodes[chunk]).csr.indices.numpy())

    def read_neighbors(chunk: slice) -> np.ndarray:
        return read_values(block_plan.neighbor_values, source.get_node_features(neighbors[chunk]))

    neighbor_inputs = [compute_in_chunks(len(neighbors), _BYTES_PER_NODE + edge_bytes, read_neighbors)]
    neighbor_inputs += [summarize_neighbors(plan, source, child, neighbors) for child in hop.children]

    def summarize_chunk(chunk: slice) -> np.ndarray:
        block = source.get_block(hop.block_index, nodes[chunk])
        weights = _round_weights(block) if block_plan.is_weighted else np.ones(block.num_edges, np.int64)
        chunk_neighbors, indices = np.unique(block.csr.indices.numpy(), return_inverse=True)
        rows = neighbors.searchsorted(chunk_neighbors)
        inputs = np.hstack([matrix[rows] for matrix in neighbor_inputs])
        if block_plan.edge_values:  # Each edge then has its own input.
            assert block.edge_features is not None
            inputs = np.hstack([read_values(block_plan.edge_values, block.edge_features), inputs[indices]])
            indices = np.arange(block.num_edges)
        csr = CSR(block.csr.indptr, torch.from_numpy(indices.astype(np.int32)), len(inputs))
        reduced = _reduce_rows(csr, weights, inputs, resolutions, hop.reductions)
        return np.column_stack([csr.degrees.numpy().astype(np.float32), *reduced])

    return concatenate_chunks(map(summarize_chunk, chunks))


def _list_input_resolutions(plan: AggregatePlan, hop: Hop) -> np.ndarray:
    """Return the resolutions of what `hop` reduces: its block's values, and the summaries of its children."""
    resolutions = [get_resolutions(plan.blocks[hop.block_index].values)]
    for child in hop.children:
        resolutions.append(np.array([_COUNT_RESOLUTION]))
        resolutions.append(np.tile(_list_input_resolutions(plan, child), len(child.reductions)))
    return np.concatenate(resolutions)


def _split_by_cost(row_bytes: np.ndarray) -> list[slice]:
    """Return at least one range of rows. Each needs about one chunk of the memory budget."""
    chunk_indices = (row_bytes.cumsum() - row_bytes) // get_chunk_bytes()
    bounds = [0, *(np.flatnonzero(np.diff(chunk_indices)) + 1), len(row_bytes)]
    return [slice(start, stop) for start, stop in pairwise(bounds)]


def _round_weights(block: Block) -> np.ndarray:
    assert block.weights is not None
    return np.ceil(block.weights.numpy() / _WEIGHT_RESOLUTION).astype(np.int64)


def _reduce_rows(
    csr: CSR, weights: np.ndarray, inputs: np.ndarray, resolutions: np.ndarray, reductions: Sequence[Reduction]
) -> list[np.ndarray]:
    """Return each reduction of the `inputs` of each row's edges. NaN is skipped, and is the result of no input."""
    adjacency = scipy.sparse.csr_array((weights, csr.indices.numpy(), csr.indptr.numpy()), (csr.num_rows, len(inputs)))
    is_missing = np.isnan(inputs)
    is_nullable = is_missing.any(0)
    counts = np.repeat(adjacency.sum(1)[:, None], inputs.shape[1], axis=1)
    counts[:, is_nullable] -= adjacency @ is_missing[:, is_nullable].astype(np.int64)

    results = []
    for reduction in reductions:
        if reduction == "mean":
            results.append(compute_means(adjacency @ to_fixed_point(inputs, resolutions), counts, resolutions))
        else:
            results.append(np.where(counts > 0, _find_extremes(csr, inputs, is_missing, reduction), np.nan))
    return results


def _find_extremes(csr: CSR, inputs: np.ndarray, is_missing: np.ndarray, reduction: Reduction) -> np.ndarray:
    """Return each row's maximum or minimum of the inputs that are not missing. It is arbitrary if there are none."""
    if not inputs.size:
        return np.empty((csr.num_rows, inputs.shape[1]), np.float32)
    limits = np.finfo(np.float32)
    # Adding 0 turns -0.0 into 0.0. The two compare equal, so the order of the edges would choose between them.
    x = torch.from_numpy(np.where(is_missing, limits.min if reduction == "max" else limits.max, inputs + 0))
    return get_backend(x).reduce_neighbors(csr, x, [reduction]).numpy()
