"""Encodes the ages of edges as edge features, so that the layers need no notion of time."""

from dataclasses import replace

import torch
from torch import Tensor

from graphsage.graph import Block, RelationBlocks
from graphsage.graph.external_sort import concatenate_row_chunks
from graphsage.sampling.temporal import TemporalWindow
from graphsage.tasks.input_embedding import scale_degrees

# The time constants of the exponential decays, as fractions of the training period.
DECAY_FRACTIONS = torch.tensor([1e-4, 1e-3, 1e-2, 1e-1])
# An edge gains one channel for each decay, one for its log age, and one for the edge count of its target.
TIME_CHANNELS = len(DECAY_FRACTIONS) + 2

_MIN_DECAY_EXPONENT = -30  # Lower exponents would lead to denormal values, which are slow.
_LOG_AGE_DIVISOR = 5  # An age of one training period has a logarithm of 9.2, which this brings near the other inputs.
_SNAPSHOT_BYTES_PER_EDGE = 64


def encode_ages(ages: Tensor, time_span: float) -> Tensor:
    """Return `[*ages.shape, len(DECAY_FRACTIONS) + 1]`: each age's exponential decays, and then its logarithm."""
    relative_ages = (ages / time_span).float()[..., None]
    exponents = relative_ages / -DECAY_FRACTIONS.to(ages.device)
    decays = exponents.clamp_(min=_MIN_DECAY_EXPONENT).exp_()
    log_ages = (relative_ages / DECAY_FRACTIONS[0]).log1p_() / _LOG_AGE_DIVISOR
    log_ages.nan_to_num_(posinf=0)  # An edge that has no time is infinitely old.
    return torch.cat([decays, log_ages], dim=-1)


def add_time_encoding(block: Block, cutoffs: Tensor, time_span: float) -> Block:
    """Replace the times of `block` by `TIME_CHANNELS` more edge features. Target `i` has cutoff `cutoffs[i]`."""
    assert block.times is not None and block.window_counts is not None
    targets = block.csr.expand_row_indices()
    ages = cutoffs.index_select(0, targets) - block.times
    columns = [encode_ages(ages, time_span), scale_degrees(block.window_counts).index_select(0, targets)]
    if block.edge_features is not None:
        columns.insert(0, block.edge_features.float())
    return replace(block, edge_features=torch.column_stack(columns), times=None, window_counts=None)


def build_snapshot(
    relations: RelationBlocks, cutoffs: Tensor, temporal_window: TemporalWindow, time_span: float
) -> RelationBlocks:
    """Return the edges that each node sees at its cutoff, with time encodings in place of times.

    Nodes that are connected must have the same value in `cutoffs` `[nodes]`.
    """

    def encode_rows(block: Block, rows: range) -> Block:
        row_cutoffs = cutoffs[rows.start : rows.stop]
        nodes = torch.arange(rows.start, rows.stop, dtype=torch.int32, device=cutoffs.device)
        visible_edges = replace(temporal_window.sample(block, nodes, row_cutoffs), roots=None)
        return add_time_encoding(visible_edges, row_cutoffs, time_span)

    def encode_block(block: Block) -> Block:
        row_chunks = block.csr.split_rows(_SNAPSHOT_BYTES_PER_EDGE)
        return concatenate_row_chunks(encode_rows(block, rows) for rows in row_chunks)

    return tuple(encode_block(block) for block in relations)
