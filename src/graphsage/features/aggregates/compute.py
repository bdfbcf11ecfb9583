"""The matrix of aggregates of some examples."""

import hashlib
from collections import OrderedDict
from dataclasses import replace

import numpy as np
import torch

from graphsage.features.aggregates.plan import AggregatePlan, Examples, Hop
from graphsage.features.aggregates.source import AggregateSource, SourcedSubgraph, get_graph_source
from graphsage.features.aggregates.static import summarize_neighbors
from graphsage.features.aggregates.temporal import summarize_events
from graphsage.features.aggregates.values import read_values
from graphsage.graph import TensorGraph
from graphsage.runtime.memory import split_into_chunks
from graphsage.storage.spill import concatenate_chunks

_BYTES_PER_FEATURE = 64  # Working memory for an example. With time, it holds each feature of several neighbors.
_BYTES_PER_EXAMPLE = 4096  # For the encoded features of its nodes.
_MAX_CHUNK_BYTES = 1 << 25  # Larger chunks are slower, because their temporary arrays leave the cache.

_CACHED_RESULTS = 3  # One for each split.


def get_aggregates(plan: AggregatePlan, graph: TensorGraph, examples: Examples) -> np.ndarray:
    """Like `compute_aggregates`, but the last few results are cached while `graph` is alive. Do not modify them.

    Epochs, candidates and the members of a model then compute the aggregates of a split only once.
    """
    source: AggregateSource
    results: OrderedDict[bytes, np.ndarray]
    if isinstance(graph, SourcedSubgraph):
        source = graph.source
        results = graph.get_cached("aggregates", OrderedDict)
        examples = replace(examples, endpoints=tuple(graph.source_nodes[nodes] for nodes in examples.endpoints))
    else:
        source = graph_source = get_graph_source(plan, graph)
        results = graph_source.get_cached("results", OrderedDict)
    key = _compute_digest(examples)
    result = results.pop(key, None)
    if result is None:
        result = compute_aggregates(plan, source, examples)
    results[key] = result
    if len(results) > _CACHED_RESULTS:
        results.popitem(last=False)
    return result


def _compute_digest(examples: Examples) -> bytes:
    digest = hashlib.sha256()
    for values in (*(nodes.astype(np.int64) for nodes in examples.endpoints), examples.cutoffs, examples.edge_features):
        if values is not None:
            digest.update(values.tobytes())
    return digest.digest()


def compute_aggregates(plan: AggregatePlan, source: AggregateSource, examples: Examples) -> np.ndarray:
    """Compute the inputs of boosted trees, within the memory budget.

    An example's row is identical in every bit whatever the other examples, the chunk size and the order of the nodes.

    Args:
        plan: The result of `fit_aggregate_plan`.
        source: The encoded graph.
        examples: The nodes or edges. They need `cutoffs` if the plan is temporal.

    Returns:
        A float32 matrix `[len(examples), plan.width]`, with NaN for missing values. `plan.features` names its columns.
    """
    static_summaries = []
    if not plan.is_temporal:
        # Examples share most of their neighbors, so chunks of examples would repeat most of the work.
        for endpoint, nodes in zip(plan.endpoints, examples.endpoints, strict=True):
            distinct_nodes, rows = np.unique(nodes, return_inverse=True)
            summaries = [summarize_neighbors(plan, source, hop, distinct_nodes) for hop in endpoint.hops]
            static_summaries.append((summaries, rows))

    def compute_chunk(chunk: slice) -> np.ndarray:
        batch = examples[chunk]
        columns = [np.empty((len(batch), 0), np.float32)]
        if plan.edge_values:
            assert batch.edge_features is not None
            columns.append(read_values(plan.edge_values, torch.from_numpy(batch.edge_features), batch.cutoffs))
        for index, (endpoint, nodes) in enumerate(zip(plan.endpoints, batch.endpoints, strict=True)):
            columns.append(read_values(endpoint.values, source.get_node_features(nodes, batch.cutoffs), batch.cutoffs))
            if plan.is_temporal:
                columns += [_summarize_node_events(plan, source, hop, nodes, batch) for hop in endpoint.hops]
            else:
                summaries, rows = static_summaries[index]
                columns += [summary[rows[chunk]] for summary in summaries]
        columns += [_summarize_pair_events(plan, source, hop, batch) for hop in plan.pair_hops]
        return np.hstack(columns)

    example_bytes = _BYTES_PER_EXAMPLE + _BYTES_PER_FEATURE * plan.width
    chunk_size = max(min(split_into_chunks(len(examples), example_bytes)[0].stop, _MAX_CHUNK_BYTES // example_bytes), 1)
    starts = range(0, max(len(examples), 1), chunk_size)
    return concatenate_chunks(compute_chunk(slice(start, start + chunk_size)) for start in starts)


def _summarize_node_events(
    plan: AggregatePlan, source: AggregateSource, hop: Hop, nodes: np.ndarray, examples: Examples
) -> np.ndarray:
    assert examples.cutoffs is not None
    return summarize_events(plan, source, hop, source.get_history(hop.block_index), nodes, examples.cutoffs)


def _summarize_pair_events(plan: AggregatePlan, source: AggregateSource, hop: Hop, examples: Examples) -> np.ndarray:
    assert examples.cutoffs is not None
    history, keys = source.get_pair_history(hop.block_index, *examples.endpoints)
    return summarize_events(plan, source, hop, history, keys, examples.cutoffs)
