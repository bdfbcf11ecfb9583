"""Sampling a well-connected subgraph of a large graph, for a quick first run."""

import logging

import numpy as np
import pyarrow.compute as pc

from graphsage.data.dataset import Dataset
from graphsage.data.split import Split, read_split
from graphsage.errors import InputError
from graphsage.runtime.memory import split_into_chunks

logger = logging.getLogger(__name__)

_ROUND_COUNT = 8  # The sample doubles in each round.
_MAX_CLASSES = 1000  # A label with more distinct values is not stratified.
_TIE_BREAK_SCALE = 1e-6


def sample_connected_nodes(dataset: Dataset, size: int, seed: int) -> Dataset:
    """Return the subgraph induced by about `size` nodes, grown greedily so that it keeps many edges.

    Each combination of node type, split and class keeps its fraction of the nodes. In each round, it adds those of its
    nodes that are best connected to the sample so far.
    """
    if dataset.roles.graph_id or dataset.reference_time is not None:
        raise InputError("`sample` is for one large graph without `time`. With time, `as_of` makes a graph smaller.")
    num_nodes = dataset.num_nodes
    if size >= num_nodes:
        return dataset

    strata = _assign_strata(dataset)
    stratum_sizes = np.bincount(strata)
    stratum_stops = stratum_sizes.cumsum()
    stratum_starts = stratum_stops - stratum_sizes
    degrees = _count_neighbors(dataset, np.ones(num_nodes, bool))
    tie_breaks = np.where(degrees > 0, _TIE_BREAK_SCALE * np.random.default_rng(seed).random(num_nodes), 0.0)

    is_sampled = np.zeros(num_nodes, bool)
    for remaining_rounds in reversed(range(_ROUND_COUNT)):
        fraction = size / 2**remaining_rounds / num_nodes
        quotas = np.diff(np.round(np.append(0, stratum_stops) * fraction))
        # Divided by the root of the degree, so that hubs do not come first merely by being adjacent to everything.
        scores = _count_neighbors(dataset, is_sampled) / np.sqrt(degrees + 1) + tie_breaks
        scores[is_sampled] = np.inf
        order = np.lexsort((-scores, strata))
        rank_in_stratum = np.arange(num_nodes) - stratum_starts[strata[order]]
        is_sampled[order] = rank_in_stratum < quotas[strata[order]]

    kept_degree = _count_neighbors(dataset, is_sampled)[is_sampled].sum()
    sample_loss = 1 - kept_degree / max(degrees[is_sampled].sum(), 1)
    graph_loss = 1 - kept_degree / max(degrees.sum(), 1)
    logger.info(
        f"Sampled {int(is_sampled.sum()):,} of {num_nodes:,} nodes. They lose {sample_loss:.0%} of their own edges, "
        f"and the sample lacks {graph_loss:.1%} of the graph's."
    )
    return dataset.select_nodes(np.flatnonzero(is_sampled))


def _count_neighbors(dataset: Dataset, mask: np.ndarray) -> np.ndarray:
    """Return each node's number of edges, in either direction, whose other endpoint is set in `mask`."""
    num_nodes = dataset.num_nodes
    counts = np.zeros(num_nodes, np.int64)
    for edge_table in dataset.edges.values():
        for chunk in split_into_chunks(len(edge_table), row_bytes=16, min_rows=num_nodes):
            sources = edge_table.sources[chunk]
            targets = edge_table.targets[chunk]
            counts += np.bincount(sources[mask[targets]], minlength=num_nodes)
            counts += np.bincount(targets[mask[sources]], minlength=num_nodes)
    return counts


def _assign_strata(dataset: Dataset) -> np.ndarray:
    """Number the distinct (node type, split, class) triples in sorted order. Test labels are not read."""
    roles = dataset.roles
    keys = []
    for type_index, entities in enumerate(dataset.nodes.values()):
        table = entities.table
        splits = np.zeros(len(entities), np.int64)
        split_header = table.find_column(roles.split)
        if split_header:
            splits = read_split(table.get_column(split_header)).astype(np.int64)

        classes = np.zeros(len(entities), np.int64)
        label_header = table.find_column(roles.label)
        if label_header and not table.get_column(label_header).is_list:
            labels = pc.if_else(splits == Split.TEST, None, table.get_column(label_header).text)
            ranks = np.asarray(pc.rank(labels, tiebreaker="dense")).astype(np.int64)
            if ranks.max(initial=0) <= _MAX_CLASSES:
                classes = ranks

        groups = type_index * len(Split) + (splits - Split.NONE)
        keys.append(groups * (_MAX_CLASSES + 1) + classes)
    return np.unique(np.concatenate(keys), return_inverse=True)[1]
