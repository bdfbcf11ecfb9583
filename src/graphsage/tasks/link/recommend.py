"""The queries that return a ranked list for each node: `recommend`, `similar` and `bundles`.

The functions on node indices serve both an `InferenceSession` and a live graph. Those named `*_for_session` add the
translation from and to the user's ids.
"""

from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import torch
from torch import Tensor

from graphsage.config import validate_integer
from graphsage.data.dataset import Dataset, Direction, Relation
from graphsage.errors import InputError
from graphsage.graph.edge_set import has_edges, is_in_sorted
from graphsage.graph.external_sort import EdgeArrays, concatenate_columns
from graphsage.graph.validation import as_tensor
from graphsage.kernels import CSR, get_backend, select_rows
from graphsage.kernels.backend import PathFeature
from graphsage.retrieval.bundles import build_bundles
from graphsage.retrieval.flat_index import TopK
from graphsage.runtime.memory import split_into_chunks
from graphsage.tasks.inference_session import InferenceSession
from graphsage.tasks.link.candidates import CandidateSets
from graphsage.tasks.link.edges import find_target_relation
from graphsage.tasks.link.ranker import Ranker
from graphsage.tasks.link.target_columns import take_target_columns
from graphsage.tasks.results import Columns, Result, build_node_result

_MAX_TOP = 10_000
_MAX_BUNDLE_SIZE = 100
_MAX_SEARCHED_NEIGHBORS = 4096  # This many buyers of an item are searched for one who also bought another item.
_EXTRA_BUNDLE_CANDIDATES = 64
_BUNDLE_CHUNK_SEEDS = 4096
_BYTES_PER_RESULT = 48

# (sorted candidates, the node types that the user's ids may refer to) -> the sorted candidates to use
CandidateFilter = Callable[[Tensor, Sequence[str]], Tensor]


class ListOptions(NamedTuple):
    """What all list queries accept.

    Attributes:
        candidates: The ids that may be listed. None allows all.
        exclude: The ids that are never listed.
        columns: The name or names of the listed nodes' columns to add to the result.
    """

    candidates: object = None
    exclude: object = None
    columns: object = None


class RankedRows(NamedTuple):
    """Ranked lists as a table with one row for each result, in the order of the query nodes and then of the ranks.

    Attributes:
        nodes: The query node.
        targets: The listed node.
        ranks: Its position in the list, from 1.
        scores: Its probability, or without a scorer its cosine.
    """

    nodes: np.ndarray
    targets: np.ndarray
    ranks: np.ndarray
    scores: np.ndarray


class _GroupResult(NamedTuple):
    """The lists of the queries at the ascending positions `query_indices`."""

    query_indices: Tensor
    top_k: TopK


def validate_top(value: object) -> int:
    return validate_integer("top", value, 1, _MAX_TOP)


def validate_bundle_size(value: object) -> int:
    return validate_integer("size", value, 2, _MAX_BUNDLE_SIZE)


def recommend_targets(
    ranker: Ranker,
    relation: Relation,
    query_nodes: Tensor,
    *,
    top: int,
    excluded_edges: CSR | None,
    filter_candidates: CandidateFilter | None = None,
    exact: bool = False,
) -> RankedRows:
    """Return the likeliest targets of each source. In a bipartite relation, a target gets its likeliest sources.

    Args:
        ranker: Scores the pairs.
        relation: The predicted relation.
        query_nodes: int32 node indices.
        top: Maximum length of a list.
        excluded_edges: Pairs to leave out. Only the rows of `query_nodes` are read. None allows repeats.
        filter_candidates: Restricts the candidates.
        exact: Whether retrieval must scan all candidates.
    """
    top = validate_top(top)
    candidates = ranker.context.candidates
    is_reversed = is_in_sorted(query_nodes, candidates.targets) & candidates.is_bipartite
    if not (is_reversed | is_in_sorted(query_nodes, candidates.sources)).all():
        raise InputError(f"`only` lists nodes of a type that {relation} does not link. Train on another `relation`.")
    results = []
    for reverse in (False, True):
        query_indices = (is_reversed == reverse).nonzero()[:, 0]
        if not len(query_indices):
            continue
        pool = candidates.sources if reverse else candidates.targets
        if filter_candidates is not None:
            pool = filter_candidates(pool, [relation.source if reverse else relation.target])
        top_k = ranker.find_top_k(
            query_nodes[query_indices], pool, top, excluded_edges=excluded_edges, reverse=reverse, exact=exact
        )
        results.append(_GroupResult(query_indices, top_k))
    return _flatten_results(ranker, query_nodes, results)


def find_similar_nodes(
    ranker: Ranker,
    nodes_by_type: Mapping[str, np.ndarray],
    query_nodes: Tensor,
    *,
    top: int,
    filter_candidates: CandidateFilter | None = None,
    exact: bool = False,
) -> RankedRows:
    """Return the nodes of each query node's own type whose embeddings have the highest cosine with its embedding.

    Args:
        ranker: Holds the embeddings. Its scorer is not used.
        nodes_by_type: The sorted indices of each type's nodes.
        query_nodes: int32 node indices.
        top: Maximum length of a list.
        filter_candidates: Restricts the candidates.
        exact: Whether retrieval must scan all candidates.
    """
    top = validate_top(top)
    ranker = ranker.to_cosine_ranker()
    results = []
    for query_indices, pool in _group_by_type(nodes_by_type, ranker.context.candidates, query_nodes, filter_candidates):
        top_k = ranker.find_top_k(query_nodes[query_indices], pool, top, exact=exact)
        results.append(_GroupResult(query_indices, top_k))
    return _flatten_results(ranker, query_nodes, results)


def find_bundles(
    ranker: Ranker,
    nodes_by_type: Mapping[str, np.ndarray],
    query_nodes: Tensor,
    adjacency: CSR,
    *,
    size: int,
    filter_candidates: CandidateFilter | None = None,
) -> RankedRows:
    """Return up to `size - 1` nodes that are similar to each query node, and linked to it and to each other.

    Two nodes are linked if `adjacency`, which must be symmetric, has their edge. In a bipartite relation, such as
    customers and products, they are linked if they have a common neighbor. For the rest, see `find_similar_nodes`.
    """
    size = validate_bundle_size(size)
    ranker = ranker.to_cosine_ranker()
    candidates = ranker.context.candidates
    num_candidates = _EXTRA_BUNDLE_CANDIDATES + size

    def is_linked(first_nodes: Tensor, second_nodes: Tensor) -> Tensor:
        if not candidates.is_bipartite:
            return has_edges(adjacency, first_nodes, second_nodes)
        backend = get_backend(first_nodes)
        counts = backend.count_paths(adjacency, first_nodes, second_nodes, max_neighbors=_MAX_SEARCHED_NEIGHBORS)
        return counts[:, PathFeature.COMMON_NEIGHBORS] > 0

    results = []
    for query_indices, pool in _group_by_type(nodes_by_type, candidates, query_nodes, filter_candidates):
        seeds = query_nodes[query_indices]
        nearest = ranker.find_top_k(seeds, pool, num_candidates) if candidates.is_bipartite else None
        for chunk in torch.arange(len(seeds)).split(_BUNDLE_CHUNK_SEEDS):
            if nearest is None:
                members = _find_nearest_neighbors(ranker, adjacency, seeds[chunk], pool, num_candidates)
            else:
                members = nearest.candidate_ids[chunk]
            bundles = build_bundles(ranker.embeddings, seeds[chunk], members, size, is_linked)
            results.append(_GroupResult(query_indices[chunk], bundles))
    return _flatten_results(ranker, query_nodes, results)


def _find_nearest_neighbors(ranker: Ranker, adjacency: CSR, seeds: Tensor, pool: Tensor, k: int) -> Tensor:
    """Return each seed's `k` highest-scoring graph neighbors that are in `pool`, in rows padded with -1."""
    neighbors = select_rows(adjacency, seeds)
    rows = neighbors.expand_row_indices()
    scores = ranker.score_masked_pairs(seeds[rows], neighbors.indices, is_in_sorted(neighbors.indices, pool))
    order = scores.argsort(descending=True, stable=True)
    order = order[rows[order].argsort(stable=True)]
    ranks = torch.arange(len(rows)) - neighbors.indptr[rows]
    is_kept = (ranks < k) & (scores[order] > -torch.inf)
    nearest = torch.full((len(seeds), k), -1, dtype=torch.int32)
    return nearest.index_put_((rows[is_kept], ranks[is_kept]), neighbors.indices[order[is_kept]])


def _group_by_type(
    nodes_by_type: Mapping[str, np.ndarray],
    candidates: CandidateSets,
    query_nodes: Tensor,
    filter_candidates: CandidateFilter | None,
) -> Iterator[tuple[Tensor, Tensor]]:
    """Yield (indices into `query_nodes`, candidates) for each type, or each side of an untyped bipartite graph."""
    is_untyped = "" in nodes_by_type
    if candidates.is_bipartite and is_untyped:
        pools = iter([candidates.sources, candidates.targets])
    else:
        pools = (as_tensor(nodes).int() for nodes in nodes_by_type.values())
    for pool in pools:
        query_indices = is_in_sorted(query_nodes, pool).nonzero()[:, 0]
        if len(query_indices):
            yield query_indices, pool if filter_candidates is None else filter_candidates(pool, list(nodes_by_type))


def _flatten_results(ranker: Ranker, query_nodes: Tensor, results: Sequence[_GroupResult]) -> RankedRows:
    """Merge the groups' lists into one table, a chunk of queries at a time, and drop the padding."""

    def flatten_chunk(chunk: slice) -> EdgeArrays:
        # The empty tensors set the dtypes if there are no groups.
        positions = [torch.empty(0, dtype=torch.int64)]
        targets = [torch.empty(0, dtype=torch.int32)]
        ranks = [torch.empty(0, dtype=torch.int64)]
        scores = [torch.empty(0)]
        for query_indices, top_k in results:
            start, stop = torch.searchsorted(query_indices, torch.tensor([chunk.start, chunk.stop])).tolist()
            rows, columns = (top_k.candidate_ids[start:stop] >= 0).nonzero(as_tuple=True)
            rows = rows + start
            positions.append(query_indices[rows])
            targets.append(top_k.candidate_ids[rows, columns])
            ranks.append(columns + 1)
            scores.append(top_k.scores[rows, columns])
        sorted_positions, order = torch.cat(positions).sort(stable=True)
        return (
            query_nodes[sorted_positions].numpy(),
            torch.cat(targets)[order].numpy(),
            torch.cat(ranks)[order].numpy(),
            ranker.to_output_scores(torch.cat(scores))[order].numpy(),
        )

    max_length = max((result.top_k.candidate_ids.shape[1] for result in results), default=1)
    chunks = split_into_chunks(len(query_nodes), _BYTES_PER_RESULT * max_length)
    return RankedRows(*concatenate_columns(map(flatten_chunk, chunks)))


def recommend_for_session(
    session: InferenceSession,
    ranker: Ranker,
    *,
    top: int,
    only: object,
    options: ListOptions,
    repeats: bool,
    exact: bool,
) -> Result:
    """Run `recommend_targets` for the ids in `only` (default: all sources), as restricted by `options`."""
    relation = find_target_relation(session.dataset)
    candidate_sets = ranker.context.candidates
    query_nodes = session.resolve_nodes(only, "only", [relation.source], candidate_sets.sources.numpy())
    excluded_edges = None if repeats else _get_adjacency(session, symmetric=candidate_sets.excludes_both_directions)
    rows = recommend_targets(
        ranker,
        relation,
        as_tensor(query_nodes).int(),
        top=top,
        excluded_edges=excluded_edges,
        filter_candidates=_make_candidate_filter(session, options),
        exact=exact,
    )
    return _build_result(session.dataset, rows, options)


def find_similar_for_session(
    session: InferenceSession, ranker: Ranker, *, top: int, only: object, options: ListOptions, exact: bool
) -> Result:
    """Run `find_similar_nodes` for the ids in `only` (default: all nodes), as restricted by `options`."""
    query_nodes = session.resolve_nodes(only, "only", list(session.dataset.nodes))
    rows = find_similar_nodes(
        ranker,
        _get_nodes_by_type(session.dataset),
        as_tensor(query_nodes).int(),
        top=top,
        filter_candidates=_make_candidate_filter(session, options),
        exact=exact,
    )
    return _build_result(session.dataset, rows, options)


def find_bundles_for_session(
    session: InferenceSession, ranker: Ranker, *, size: int, only: object, options: ListOptions
) -> Result:
    """Run `find_bundles` for the ids in `only` (default: all targets), as restricted by `options`."""
    relation = find_target_relation(session.dataset)
    query_nodes = session.resolve_nodes(only, "only", [relation.target], ranker.context.candidates.targets.numpy())
    rows = find_bundles(
        ranker,
        _get_nodes_by_type(session.dataset),
        as_tensor(query_nodes).int(),
        _get_adjacency(session, symmetric=True),
        size=size,
        filter_candidates=_make_candidate_filter(session, options),
    )
    return _build_result(session.dataset, rows, options)


def _get_nodes_by_type(dataset: Dataset) -> dict[str, np.ndarray]:
    return {node_type: dataset.get_node_indices(node_type) for node_type in dataset.nodes}


def _get_adjacency(session: InferenceSession, *, symmetric: bool) -> CSR:
    """Return the existing edges of the predicted relation, cached in `session`."""
    dataset = session.dataset
    edge_table = dataset.edges[find_target_relation(dataset)]
    direction = Direction.BOTH if symmetric else Direction.OUT
    return session.get_cached(("adjacency", direction), lambda: edge_table.get_adjacency(direction, dataset.num_nodes))


def restrict_pool(pool: Tensor, requested: Tensor | None, excluded: Tensor | None, *, is_typed: bool) -> Tensor:
    """Return the sorted candidates that are among the `requested` nodes and not among the `excluded` ones."""
    if requested is not None:
        requested = requested.int().unique()
        # An untyped node without edges belongs to whichever side the user requests it for.
        pool = requested[is_in_sorted(requested, pool)] if is_typed else requested
    return pool if excluded is None else pool[~torch.isin(pool, excluded)]


def _make_candidate_filter(session: InferenceSession, options: ListOptions) -> CandidateFilter:
    def filter_candidates(pool: Tensor, node_types: Sequence[str]) -> Tensor:
        def resolve_ids(ids: object, option: str) -> Tensor | None:
            return None if ids is None else as_tensor(session.resolve_nodes(ids, option, node_types))

        requested = resolve_ids(options.candidates, "candidates")
        excluded = resolve_ids(options.exclude, "exclude")
        return restrict_pool(pool, requested, excluded, is_typed=session.dataset.is_typed)

    return filter_candidates


def _build_result(dataset: Dataset, rows: RankedRows, options: ListOptions) -> Result:
    columns: Columns = {
        "rank": pa.array(rows.ranks),
        "target": dataset.get_ids(rows.targets),
        "score": pa.array(rows.scores),
    }
    result = build_node_result(dataset, rows.nodes, columns, rows.targets)
    return Result(result.columns | take_target_columns(dataset, rows.targets, options.columns))
