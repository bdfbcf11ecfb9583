"""The input of a layer: a bipartite graph from source rows to target rows, with the values of its edges."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import torch
from torch import Tensor

from graphsage import kernels
from graphsage.graph.cache import CacheMixin
from graphsage.kernels import CSR, get_backend, transpose_csr


class EdgeValues(NamedTuple):
    """The fields of a block that have a row for each edge."""

    weights: Tensor | None
    edge_features: Tensor | None
    times: Tensor | None


@dataclass(frozen=True, eq=False)
class Block(CacheMixin):
    """The edges of one relation into a set of targets. The full graph, a sampled hop and a chunk are all blocks.

    Attributes:
        csr: The `[num_targets, num_sources]` adjacency. Row `t` lists the sources that target `t` aggregates.
        weights: `[num_edges]`, in the order of `csr.indices`.
        edge_features: `[num_edges, ...]`, in the same order.
        roots: `[num_targets]` int32, the source row that holds each target. None: the targets are the first rows.
        full_degrees: `[num_targets]`, each target's degree before sampling. None: no edge was left out.
        source_ids: `[num_sources]`, the node in each source row. None: row `i` is node `i`.
        times: `[num_edges]` float64. In a full graph they ascend within each row.
        window_counts: `[num_targets]`, the number of each target's edges within its temporal window.
        has_unit_weights: Each target's weights average 1, and are rescaled to do so when edges are filtered out.
        is_symmetric: This is a full graph that lists every edge in both directions, by time and then by source.
        is_static: The edges are not events. `times` only say when they appear, and no temporal window hides them.
    """

    csr: CSR
    weights: Tensor | None = None
    edge_features: Tensor | None = None
    roots: Tensor | None = None
    full_degrees: Tensor | None = None
    source_ids: Tensor | None = None
    times: Tensor | None = None
    window_counts: Tensor | None = None
    has_unit_weights: bool = False
    is_symmetric: bool = False
    is_static: bool = False

    @property
    def num_targets(self) -> int:
        return self.csr.num_rows

    @property
    def num_sources(self) -> int:
        return self.csr.num_columns

    @property
    def num_edges(self) -> int:
        return self.csr.nnz

    @property
    def device(self) -> torch.device:
        return self.csr.indptr.device

    @property
    def edge_values(self) -> EdgeValues:
        return EdgeValues(self.weights, self.edge_features, self.times)

    @property
    def true_degrees(self) -> Tensor:
        """Each target's degree in the full graph."""
        return self.csr.degrees if self.full_degrees is None else self.full_degrees

    def select_true_degrees(self, rows: Tensor) -> Tensor:
        """Return `true_degrees[rows]`, without computing and caching the degree of every target."""
        if self.full_degrees is not None:
            return self.full_degrees.index_select(0, rows)
        return self.csr.indptr[1:].index_select(0, rows) - self.csr.indptr.index_select(0, rows)

    def get_root_rows(self) -> Tensor:
        """Return `roots`, materialized if it is implicit."""
        if self.roots is not None:
            return self.roots
        return torch.arange(self.num_targets, dtype=torch.int32, device=self.device)

    def compute_sampling_scales(self, dtype: torch.dtype) -> Tensor | None:
        """Return each target's full degree over its sampled degree, which scales a sampled sum to the exact one."""
        if self.full_degrees is None:
            return None
        return self.full_degrees.to(dtype) / self.csr.degrees.clamp(min=1)

    def slice_rows(self, start: int, stop: int) -> "Block":
        """Return the block of the targets `start:stop`, over the same sources."""
        if start == 0 and stop == self.num_targets:
            return self
        csr, edge_slice = self.csr.slice_rows(start, stop)
        rows = slice(start, stop)
        roots = select_rows(self.roots, rows)
        if roots is None and start > 0:
            roots = torch.arange(start, stop, dtype=torch.int32, device=self.device)
        full_degrees = select_rows(self.full_degrees, rows)
        return self._select_edges(csr, edge_slice, roots, full_degrees, select_rows(self.window_counts, rows))

    def filter_edges(self, mask: Tensor) -> "Block":
        """Return the block with only the edges where the `[num_edges]` mask is True."""
        edge_ids = mask.nonzero()[:, 0]
        indptr = torch.searchsorted(edge_ids, self.csr.indptr)
        csr = CSR(indptr, self.csr.indices.index_select(0, edge_ids), self.num_sources)
        full_degrees = self.full_degrees
        if full_degrees is not None:
            full_degrees = full_degrees - self.csr.degrees + csr.degrees
        block = self._select_edges(csr, edge_ids, self.roots, full_degrees, self.window_counts)
        if self.has_unit_weights and len(edge_ids) < len(mask):
            return block.with_unit_weights()
        return block

    def sample(
        self,
        rows: Tensor,
        fanout: int = -1,
        key: int = 0,
        *,
        by_weight: bool = False,
        span: tuple[Tensor, Tensor] | None = None,
        labor: bool = False,
    ) -> "Block":
        """Sample neighbors without replacement from the block of a full graph.

        Args:
            rows: `[num_rows]` int32, the targets of the result. Its sources are still all nodes.
            fanout: The maximum number of edges for each row, or -1 for all.
            key: Selects the random numbers.
            by_weight: Sample in proportion to `weights`.
            span: The start and stop edge id for each row. Only edges in that range are candidates.
            labor: Use LABOR sampling: one random number for each source node, shared by all targets.
        """
        takes_all = fanout < 0
        by_weight = by_weight and not takes_all
        edge_ids: Tensor | slice
        if takes_all and span is None and all(values is None for values in self.edge_values):
            csr = kernels.select_rows(self.csr, rows)  # Faster, because it computes no edge ids.
            edge_ids = slice(0)
        else:
            csr, edge_ids = get_backend(rows).sample_neighbors(
                self.csr,
                rows,
                fanout,
                key,
                weights=self.weights if by_weight else None,
                edge_ranges=span,
                labor=labor and not takes_all,
            )

        if span is not None:
            starts, stops = span
            full_degrees = None if takes_all else stops - starts
        elif takes_all and self.full_degrees is None:
            full_degrees = None
        else:
            full_degrees = self.select_true_degrees(rows)

        block = self._select_edges(csr, edge_ids, rows, full_degrees, select_rows(self.window_counts, rows))
        if by_weight:
            return replace(block, weights=self._correct_sampled_weights(block))
        return block

    def reverse_edges(self) -> "Block":
        """Return the block of a full graph with the source and target of every edge swapped."""
        csr, edge_ids = transpose_csr(self.csr)
        return self._select_edges(csr, edge_ids, self.roots, self.full_degrees, self.window_counts).sort_by_time()

    def sort_by_time(self) -> "Block":
        """Return the block with each row's edges stably sorted by time."""
        if self.times is None:
            return self
        time_order = self.times.argsort(stable=True)
        rows = self.csr.expand_row_indices().int().index_select(0, time_order)
        row_order = get_backend(rows).sort_by_key(rows, self.num_targets).order
        edge_ids = time_order.index_select(0, row_order)
        csr = CSR(self.csr.indptr, self.csr.indices.index_select(0, edge_ids), self.num_sources)
        return self._select_edges(csr, edge_ids, self.roots, self.full_degrees, self.window_counts)

    def with_unit_weights(self) -> "Block":
        """Return the block with each target's weights scaled to average 1, so that their unit does not matter."""
        if self.weights is None:
            return self
        mean_weights = self._compute_weight_totals()[:, 0] / self.csr.degrees
        weights = self.weights / mean_weights[self.csr.expand_row_indices()]
        return replace(self, weights=weights.float(), has_unit_weights=True)

    def with_window_counts(self, counts: Tensor) -> "Block":
        return replace(self, window_counts=counts)

    def with_sources(self, indices: Tensor, source_ids: Tensor) -> "Block":
        """Return the same edges over renumbered sources, of which the targets must be the first.

        `indices` is each edge's source as an index into `source_ids`.
        """
        csr = CSR(self.csr.indptr, indices, len(source_ids))
        return replace(self, csr=csr, roots=None, source_ids=source_ids, is_symmetric=False)

    def _select_edges(
        self,
        csr: CSR,
        edge_ids: Tensor | slice,
        roots: Tensor | None,
        full_degrees: Tensor | None,
        window_counts: Tensor | None,
    ) -> "Block":
        """Return a block with the given adjacency and targets, whose edges have the values of `edge_ids`."""
        return replace(
            self,
            csr=csr,
            weights=select_rows(self.weights, edge_ids),
            edge_features=select_rows(self.edge_features, edge_ids),
            times=select_rows(self.times, edge_ids),
            roots=roots,
            full_degrees=full_degrees,
            window_counts=window_counts,
        )

    def _correct_sampled_weights(self, sampled: "Block") -> Tensor:
        """Return the weights for edges that were sampled by weight.

        A weight that biased the sampling must not be applied again, so all of a row's samples get its mean weight.
        Where every neighbor with a positive weight was taken, there was no bias, and the weights still apply.
        """
        assert self.weights is not None and sampled.weights is not None and sampled.full_degrees is not None
        edge_rows = sampled.csr.expand_row_indices()
        totals = self.get_cached("weight_totals", self._compute_weight_totals)
        weight_sums, positive_counts = totals[sampled.get_root_rows()][edge_rows].T
        sampled_degrees = sampled.csr.degrees[edge_rows]
        is_complete = sampled_degrees == positive_counts
        weights = torch.where(is_complete, sampled.weights * sampled_degrees, weight_sums)
        return (weights / sampled.full_degrees[edge_rows]).to(self.weights.dtype)

    def _compute_weight_totals(self) -> Tensor:
        """Return `[num_targets, 2]` float64: the sum of each target's weights, and how many are positive."""
        assert self.weights is not None
        values = torch.stack([self.weights.detach(), self.weights > 0], dim=1).double()
        return values.new_zeros(self.num_targets, 2).index_add_(0, self.csr.expand_row_indices(), values)


# One block for each relation, all with the same targets and sources. DGL calls this a message flow graph.
RelationBlocks = tuple[Block, ...]


def select_rows(values: Tensor | None, rows: Tensor | slice) -> Tensor | None:
    """Return `values[rows]`, or None if `values` is None."""
    if values is None:
        return None
    return values[rows] if isinstance(rows, slice) else values.index_select(0, rows)


def concatenate_tensors(tensors: Sequence[Tensor]) -> Tensor:
    """Like `torch.cat`, but a single tensor is not copied."""
    return tensors[0] if len(tensors) == 1 else torch.cat(tuple(tensors))


def concatenate_optional(tensors: Sequence[Tensor | None]) -> Tensor | None:
    """Concatenate an optional field of several blocks, or return None if the first block lacks it."""
    if tensors[0] is None:
        return None
    present = [tensor for tensor in tensors if tensor is not None]
    if len(present) < len(tensors):
        raise ValueError("Cannot concatenate a field that only some of the blocks have.")
    return concatenate_tensors(present)


def concatenate_blocks(blocks: Sequence[Block]) -> Block:
    """Concatenate the targets of blocks that have the same sources."""
    first = blocks[0]
    if len(blocks) == 1:
        return first
    indptr_pieces = [first.csr.indptr[:1]]
    edge_offset = 0
    for block in blocks:
        indptr_pieces.append(block.csr.indptr[1:] + edge_offset)
        edge_offset += block.num_edges
    indices = torch.cat([block.csr.indices for block in blocks])
    is_sampled = any(block.full_degrees is not None for block in blocks)
    return replace(
        first,
        csr=CSR(torch.cat(indptr_pieces), indices, first.num_sources),
        weights=concatenate_optional([block.weights for block in blocks]),
        edge_features=concatenate_optional([block.edge_features for block in blocks]),
        times=concatenate_optional([block.times for block in blocks]),
        roots=concatenate_optional([block.roots for block in blocks]),
        full_degrees=torch.cat([block.true_degrees for block in blocks]) if is_sampled else None,
        window_counts=concatenate_optional([block.window_counts for block in blocks]),
    )
