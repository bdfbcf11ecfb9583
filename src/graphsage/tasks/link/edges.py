"""Edges as examples, and reading them from an edge table of any size."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from itertools import chain

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from graphsage.data.dataset import Dataset, Direction, EdgeTable, Relation
from graphsage.data.parsing.timestamps import estimate_median
from graphsage.data.table import Column
from graphsage.errors import InputError, format_examples, quote_value
from graphsage.features.coalesce import iter_coalesced_edges as iter_coalesced_rows
from graphsage.features.edge_encoder import parse_weights
from graphsage.graph.edge_set import build_edge_set, encode_edge_keys, get_edge_keys, mark_run_starts
from graphsage.graph.external_sort import EdgeArrays, concatenate_columns, sort_by_row
from graphsage.graph.utils import subsample_indices
from graphsage.graph.validation import as_tensor
from graphsage.kernels import CSR
from graphsage.runtime.memory import split_into_chunks

_TIME_BUCKETS = 1 << 16  # Events are distributed over this many buckets, and then sorted within each.
# Working memory for each edge of a chunk.
_FILTER_BYTES = 32
_SORT_BYTES = 64


@dataclass(frozen=True)
class EdgeList:
    """Parallel vectors with one element for each edge.

    Attributes:
        sources: Node indices.
        targets: Node indices.
        times: float64 timestamps, if the edges are events.
        weights: Edge weights, if the table has a weight column.
        table_rows: Each edge's row in the edge table, if rows were not coalesced.
    """

    sources: Tensor
    targets: Tensor
    times: Tensor | None = None
    weights: Tensor | None = None
    table_rows: Tensor | None = None

    def __len__(self) -> int:
        return len(self.sources)

    def __getitem__(self, indices: Tensor | slice) -> "EdgeList":
        return EdgeList(**{name: values[indices] for name, values in self._get_columns().items()})

    def _get_columns(self) -> dict[str, Tensor]:
        return {name: values for name, values in vars(self).items() if values is not None}

    @property
    def is_temporal(self) -> bool:
        return self.times is not None

    @staticmethod
    def concat(chunks: Iterable["EdgeList"]) -> "EdgeList":
        """Concatenate one or more chunks. The result spills to disk if it exceeds the memory budget."""
        remaining_chunks = iter(chunks)
        first_chunk = next(remaining_chunks)
        columns = concatenate_columns(
            [values.numpy() for values in chunk._get_columns().values()]
            for chunk in chain([first_chunk], remaining_chunks)
        )
        return EdgeList(**dict(zip(first_chunk._get_columns(), map(as_tensor, columns), strict=True)))

    def filter_in_chunks(self, compute_mask: Callable[[slice], np.ndarray]) -> "EdgeList":
        """Keep the edges that `compute_mask` selects in each slice. The result may be larger than memory."""
        chunks = split_into_chunks(len(self), _FILTER_BYTES)
        return EdgeList.concat(self[chunk][as_tensor(compute_mask(chunk))] for chunk in chunks)

    def add_reverse_edges(self) -> "EdgeList":
        """Return these edges followed by their reverses."""
        repeated = self[torch.arange(len(self)).repeat(2)]
        sources = torch.cat([self.sources, self.targets])
        targets = torch.cat([self.targets, self.sources])
        return replace(repeated, sources=sources, targets=targets)

    def remove_self_loops(self) -> "EdgeList":
        return self[self.sources != self.targets]

    def get_endpoints(self) -> tuple[Tensor, Tensor | None]:
        """Return the sources followed by the targets, and the time of each one's edge."""
        cutoffs = None if self.times is None else self.times.repeat(2)
        return torch.cat([self.sources, self.targets]), cutoffs

    def subsample(self, max_size: int) -> "EdgeList":
        """Return at most `max_size` edges in their original order. Every call returns the same sample."""
        if len(self) <= max_size:
            return self
        return self[as_tensor(subsample_indices(len(self), max_size))]

    def to_edge_set(self, num_nodes: int, *, symmetric: bool = True) -> CSR:
        """Return the distinct pairs as a matrix with sorted rows. With `symmetric`, it holds both directions."""
        return build_edge_set(self.sources, self.targets, num_nodes, symmetric=symmetric)


def find_target_relation(dataset: Dataset) -> Relation:
    """Return the relation whose edges are predicted: the one that `roles.relation` names, or the only one."""
    requested = dataset.roles.relation
    matches = [relation for relation in dataset.edges if requested in (None, str(relation), relation.name)]
    if len(matches) != 1:
        available = format_examples(map(str, dataset.edges), max_count=20) if dataset.is_typed else "none"
        raise InputError(
            f"`relation` {quote_value(requested)} must name one of the graph's relations. It has {available}."
        )
    return matches[0]


def find_weight_column(dataset: Dataset, relation: Relation) -> str | None:
    """Return the name of the relation's weight column. A column that is also the label is never a weight."""
    name = dataset.edges[relation].table.find_column(dataset.weight_column)
    return None if name == dataset.roles.label else name


def format_edge_ids(dataset: Dataset, edges: EdgeList, indices: np.ndarray) -> list[str]:
    """Return "SOURCE to TARGET", in the user's ids, for `edges[indices]`."""
    source_ids = dataset.get_ids(edges.sources.numpy()[indices]).to_list()
    target_ids = dataset.get_ids(edges.targets.numpy()[indices]).to_list()
    return [f"{source} to {target}" for source, target in zip(source_ids, target_ids, strict=True)]


def read_edges(dataset: Dataset, relation: Relation, *, is_symmetric: bool, has_edge_labels: bool) -> EdgeList:
    """Return the examples of a relation, in an order that does not depend on the order of the table's rows.

    With edge labels, every row is an example. With times, every row except self-loops is one. Otherwise every
    distinct pair of two nodes is one, and a symmetric relation lists it in one direction only.
    """
    edge_table = dataset.edges[relation]
    if edge_table.is_static and edge_table.times is not None and np.isneginf(edge_table.times.min(initial=0)):
        raise InputError(
            f"The edges of {quote_value(str(relation))} have no time, so they cannot be predicted in a graph with "
            "`time`. Name their time column with `table_time`, or choose another `relation`."
        )
    weights = read_weights(dataset, relation)
    roles = dataset.roles
    headers = map(edge_table.table.find_column, (roles.label, roles.split, *sorted(roles.edge_feature)))
    value_columns = [edge_table.table.get_column(header) for header in headers if header is not None]
    if has_edge_labels:
        return EdgeList.concat(_iter_sorted_rows(edge_table, weights, value_columns, dataset.num_nodes))
    if edge_table.times is not None:
        chunks = _iter_sorted_rows(edge_table, weights, value_columns, dataset.num_nodes)
        return EdgeList.concat(chunk.remove_self_loops() for chunk in chunks)
    chunks = iter_coalesced_edges(edge_table, weights, dataset.num_nodes, symmetric=is_symmetric)
    if is_symmetric:
        return EdgeList.concat(chunk[chunk.sources < chunk.targets] for chunk in chunks)
    return EdgeList.concat(chunks)


def read_weights(dataset: Dataset, relation: Relation) -> np.ndarray | None:
    """Return the weight of each row of the relation's table, or None if it has no weight column.

    Weights that are an edge feature may be missing. They then rank as the median.
    """
    name = find_weight_column(dataset, relation)
    if name is None:
        return None
    weights = parse_weights(dataset.edges[relation].table.get_column(name))
    if np.isnan(weights.min(initial=0)):
        return np.nan_to_num(weights, nan=estimate_median(weights) or 0.0)
    return weights


def _iter_sorted_rows(
    edge_table: EdgeTable, weights: np.ndarray | None, value_columns: list[Column], num_nodes: int
) -> Iterator[EdgeList]:
    """Yield all rows in chunks, sorted by time, then by (source, target), then by weight, then by `value_columns`."""
    times = edge_table.times
    bucket_starts = None if times is None else np.sort(times[:: len(edge_table) // _TIME_BUCKETS + 1])

    def load_bucket_keys(chunk: slice) -> EdgeArrays:
        if times is None or bucket_starts is None:
            buckets = edge_table.sources[chunk]
        else:
            buckets = bucket_starts.searchsorted(times[chunk])
        return buckets.astype(np.int64) << 32, np.arange(chunk.start, chunk.stop)

    chunks = split_into_chunks(len(edge_table), _SORT_BYTES)
    for _, (_, rows) in sort_by_row(chunks, load_bucket_keys, max(num_nodes, _TIME_BUCKETS + 1)):
        rows.sort()
        yield _sort_rows(edge_table, weights, value_columns, rows)


def _sort_rows(
    edge_table: EdgeTable, weights: np.ndarray | None, value_columns: list[Column], rows: np.ndarray
) -> EdgeList:
    columns = {"sources": edge_table.sources[rows], "targets": edge_table.targets[rows], "table_rows": rows}
    sort_keys = [encode_edge_keys(columns["sources"], columns["targets"])]  # The last key is the most significant.
    if weights is not None:
        columns["weights"] = weights[rows]
        sort_keys.insert(0, columns["weights"])
    if edge_table.times is not None:
        columns["times"] = edge_table.times[rows]
        sort_keys.append(columns["times"])
    order = _break_ties(np.lexsort(sort_keys), sort_keys, value_columns, rows)
    return EdgeList(**{name: as_tensor(values[order]) for name, values in columns.items()})


def _break_ties(
    order: np.ndarray, sort_keys: list[np.ndarray], value_columns: list[Column], rows: np.ndarray
) -> np.ndarray:
    """Sort each run of equal `sort_keys` in `order` by its cells in `value_columns`. Only tied rows are read."""
    is_run_start = np.any([mark_run_starts(keys[order]) for keys in sort_keys], axis=0)
    run_indices = np.cumsum(is_run_start)
    tied = np.flatnonzero(np.bincount(run_indices)[run_indices] > 1)
    if not len(tied) or not value_columns:
        return order
    cells = [column.take(rows[order[tied]]).text.to_numpy(zero_copy_only=False) for column in value_columns]
    order[tied] = order[tied][np.lexsort([*map(pd.util.hash_array, cells), run_indices[tied]])]
    return order


def iter_coalesced_edges(
    edge_table: EdgeTable, weights: np.ndarray | None, num_nodes: int, *, symmetric: bool
) -> Iterator[EdgeList]:
    """Yield the distinct edges without self-loops, sorted by source. A chunk holds all edges of its sources.

    Args:
        edge_table: The rows to coalesce.
        weights: The weight of each row. Those of duplicate rows are merged.
        num_nodes: Number of nodes.
        symmetric: Whether each edge is listed in both directions.
    """
    direction = Direction.BOTH if symmetric else Direction.OUT
    if weights is None:
        adjacency = edge_table.get_adjacency(direction, num_nodes)
        for rows in adjacency.split_rows(_FILTER_BYTES):
            keys, _ = get_edge_keys(adjacency, rows)
            yield _decode_edge_keys(keys).remove_self_loops()
        return
    # A weight of 0 means no edge, unless it lies on a scale that includes negative weights.
    has_negative_weights = weights.min(initial=0) < 0
    for chunk in iter_coalesced_rows(edge_table, num_nodes, direction, weights=weights):
        assert chunk.weights is not None
        is_edge = (chunk.weights != 0) | has_negative_weights
        edges = replace(_decode_edge_keys(chunk.keys[is_edge]), weights=as_tensor(chunk.weights[is_edge]))
        yield edges.remove_self_loops()


def _decode_edge_keys(keys: np.ndarray) -> EdgeList:
    """Invert `encode_edge_keys`, which puts the source in the high 32 bits and the target in the low ones."""
    return EdgeList(as_tensor(keys >> 32).int(), as_tensor(keys.astype(np.int32)))
