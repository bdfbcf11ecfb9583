"""The LSTM aggregator of the GraphSAGE paper, computed without padding."""

import math
from collections.abc import Iterable
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from torch.utils.checkpoint import checkpoint

from graphsage.graph import Block
from graphsage.nn.aggr.base import Aggregation
from graphsage.nn.aggr.reduce import has_messages

# The number of message values that one LSTM call reads. Its working memory is about ten times that.
MAX_SEGMENT_VALUES = 1 << 22
# Rows are grouped so that a segment has room for at least this many steps.
_MIN_STEPS_PER_SEGMENT = 16
# Above this many full segments of messages, the gates are recomputed in the backward pass instead of being saved.
_MAX_SAVED_SEGMENTS = 4
_SORT_KEY_BITS = 31  # A node index fits in these bits.

LSTMState = tuple[Tensor, Tensor]


class _Segment(NamedTuple):
    """A rectangle of rows and time steps that one LSTM call computes. Rows are in descending order of degree."""

    row_start: int
    row_stop: int
    step_start: int
    step_stop: int
    unfinished_stop: int  # The rows before this one continue in the next segment. The others end here.


class LSTMAggregation(Aggregation):
    """`out_v` is the hidden state of an LSTM after it has read the messages `w_uv x_u` of all neighbors `u` of `v`.

    In training the neighbors are read in a random order, drawn from PyTorch's generator. In evaluation they are read
    by ascending node index, whatever the order of the edges.

    It maps `[sources, in_channels, *grid]` to `[targets, out_channels, *grid]`, running in every grid cell.

    Args:
        in_channels: The number of channels of a source.
        out_channels: The hidden size. It defaults to `in_channels`.
        **lstm_options: Other arguments of `torch.nn.LSTM`, as in PyG. `bidirectional` is not supported.
    """

    needs_in_channels = True

    def __init__(self, in_channels: int, out_channels: int | None = None, **lstm_options: Any) -> None:
        super().__init__()
        self.lstm = nn.LSTM(in_channels, out_channels or in_channels, batch_first=True, **lstm_options)
        if self.lstm.bidirectional:
            raise ValueError("The LSTM aggregator reads neighbors in one direction, so `bidirectional` must be False.")

    def get_out_channels(self, in_channels: int) -> int:
        return self.lstm.proj_size or self.lstm.hidden_size

    def forward(self, x: Tensor, block: Block) -> Tensor:
        in_channels = x.shape[1]
        out_channels = self.get_out_channels(in_channels)
        grid = x.shape[2:]
        cell_count = math.prod(grid)
        message_size = in_channels * cell_count
        dtype = next(self.lstm.parameters()).dtype
        x_by_cell = x.reshape(len(x), in_channels, cell_count).transpose(1, 2).to(dtype)
        edge_order = self._sort_edges(block)

        # With the highest degrees first, the unfinished rows are always a prefix, and no sequence is padded.
        degrees, sorted_rows = torch.where(has_messages(block), block.csr.degrees, 0).sort(descending=True, stable=True)
        segments = _plan_segments(degrees, max(1, MAX_SEGMENT_VALUES // max(1, message_size)))
        edge_ids = [edge_order[_find_segment_positions(block, sorted_rows, segment)] for segment in segments]
        messages = _gather_segment_messages(x_by_cell, block, edge_ids)

        # The empty first entry keeps the output attached to `x` in the autograd graph when there are no edges.
        final_states = [x_by_cell[:0].sum(2, keepdim=True).expand(-1, -1, out_channels)]
        finished_rows = [sorted_rows[:0]]
        # Saving the gates of every step for the backward pass would take ten times the memory of the messages.
        is_large = block.num_edges * message_size > _MAX_SAVED_SEGMENTS * MAX_SEGMENT_VALUES
        recompute = is_large and torch.is_grad_enabled()
        state = None
        with torch.autocast(x.device.type, enabled=False):
            for segment, segment_messages in zip(segments, messages, strict=True):
                initial_state = state if segment.step_start > 0 else None
                hidden, memory = self._run_segment(segment, segment_messages, initial_state, recompute=recompute)
                unfinished_count = (segment.unfinished_stop - segment.row_start) * cell_count
                state = hidden[:, :unfinished_count].contiguous(), memory[:, :unfinished_count].contiguous()
                final_states.append(hidden[-1, unfinished_count:].view(-1, cell_count, out_channels))
                finished_rows.append(sorted_rows[segment.unfinished_stop : segment.row_stop])

        out = x_by_cell.new_zeros(block.num_targets, cell_count, out_channels)
        out = out.index_copy(0, torch.cat(finished_rows), torch.cat(final_states))
        return out.transpose(1, 2).reshape(block.num_targets, out_channels, *grid).to(x.dtype)

    def _sort_edges(self, block: Block) -> Tensor:
        """Return the edge ids of `block`, rearranged within each row into the order in which they are read."""
        sources = block.csr.indices
        if self.training:
            keys = torch.randint(2**_SORT_KEY_BITS, sources.shape, device=sources.device)
        elif block.source_ids is not None:
            keys = block.source_ids.index_select(0, sources)
        else:
            keys = sources
        keys = (block.csr.expand_row_indices() << _SORT_KEY_BITS) | keys
        if block.weights is None or self.training:
            return keys.argsort(stable=True)
        weight_order = block.weights.argsort()  # Breaks ties between parallel edges.
        return weight_order[keys[weight_order].argsort(stable=True)]

    def _run_segment(
        self, segment: _Segment, messages: Tensor, state: LSTMState | None, *, recompute: bool
    ) -> LSTMState:
        """Advance `state` over `messages` `[rows * steps, cells, channels]`, with a sequence for each row and cell."""
        row_count = segment.row_stop - segment.row_start
        step_count = segment.step_stop - segment.step_start
        sequences = messages.view(row_count, step_count, *messages.shape[1:]).transpose(1, 2).flatten(0, 1)
        if recompute:
            _, final_state = checkpoint(self.lstm, sequences, state, use_reentrant=False)
        else:
            _, final_state = self.lstm(sequences, state)
        return final_state


def _plan_segments(degrees: Tensor, max_messages: int) -> list[_Segment]:
    """Cover the rows with descending `degrees` by segments of at most about `max_messages` messages."""
    segments = []
    nonempty_count = int((degrees > 0).sum())
    group_size = max(1, max_messages // _MIN_STEPS_PER_SEGMENT)
    for row_start in range(0, nonempty_count, group_size):
        row_stop = min(row_start + group_size, nonempty_count)
        step = 0
        distinct_degrees, row_counts = degrees[row_start:row_stop].unique(return_counts=True)
        for degree, row_count in zip(distinct_degrees.tolist(), row_counts.tolist(), strict=True):
            max_steps = max(1, max_messages // (row_stop - row_start))
            while step < degree:
                step_stop = min(degree, step + max_steps)
                unfinished_stop = row_stop - row_count if step_stop == degree else row_stop
                segments.append(_Segment(row_start, row_stop, step, step_stop, unfinished_stop))
                step = step_stop
            row_stop -= row_count
    return segments


def _find_segment_positions(block: Block, sorted_rows: Tensor, segment: _Segment) -> Tensor:
    """Return the CSR positions `[rows * steps]` that `segment` covers, row by row."""
    row_offsets = block.csr.indptr[sorted_rows[segment.row_start : segment.row_stop], None]
    steps = torch.arange(segment.step_start, segment.step_stop, device=block.device)
    return (row_offsets + steps).flatten()


def _gather_segment_messages(x: Tensor, block: Block, edge_ids_by_segment: list[Tensor]) -> Iterable[Tensor]:
    """Return each segment's weighted messages `[edges, cells, channels]`, from `x` `[sources, cells, channels]`."""

    def gather_messages(edge_ids: Tensor) -> Tensor:
        messages = x.index_select(0, block.csr.indices[edge_ids])
        if block.weights is None:
            return messages
        return messages * block.weights[edge_ids, None, None].to(x.dtype)

    # Each gather has a gradient the size of `x`, so training makes one. Without gradients, small ones need less memory.
    if torch.is_grad_enabled() and edge_ids_by_segment:
        sizes = [len(edge_ids) for edge_ids in edge_ids_by_segment]
        return gather_messages(torch.cat(edge_ids_by_segment)).split(sizes)
    return map(gather_messages, edge_ids_by_segment)
