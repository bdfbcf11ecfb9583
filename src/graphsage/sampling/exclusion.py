"""Sampling neighbors as if some edges were absent from the graph."""

from dataclasses import replace

import torch
from torch import Tensor

from graphsage.graph import Block
from graphsage.graph.edge_set import is_in_sorted
from graphsage.graph.external_sort import ROW_SHIFT


class ExcludedPairs:
    """Pairs of nodes between which no edge is sampled, in either direction. `pairs` is `[2, num_pairs]`."""

    def __init__(self, pairs: Tensor) -> None:
        sources, targets = pairs
        self._sorted_keys = torch.cat([_encode_pairs(sources, targets), _encode_pairs(targets, sources)]).sort().values

    def sample(self, block: Block, rows: Tensor, fanout: int, key: int, *, by_weight: bool, labor: bool) -> Block:
        """Like `Block.sample`. The pairs are removed first, so no degree or fan-out reveals that they were edges."""
        candidates = block.sample(rows)
        keys = _encode_pairs(rows[candidates.csr.expand_row_indices()], candidates.csr.indices)
        remaining = candidates.filter_edges(~is_in_sorted(keys, self._sorted_keys))
        row_positions = torch.arange(len(rows), dtype=torch.int32, device=rows.device)
        return replace(remaining.sample(row_positions, fanout, key, by_weight=by_weight, labor=labor), roots=rows)


def _encode_pairs(rows: Tensor, columns: Tensor) -> Tensor:
    return (rows.long() << ROW_SHIFT) | columns
