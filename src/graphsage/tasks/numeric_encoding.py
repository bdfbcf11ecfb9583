"""Encodings of numbers by their quantiles, with which a network can learn thresholds as trees do."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor, nn

from graphsage.features.aggregates.columns import list_node_columns
from graphsage.features.encoders.numeric import NumberEncoder, VectorEncoder
from graphsage.features.graph_encoder import GraphEncoder
from graphsage.graph import Features, SparseRows, TensorGraph
from graphsage.graph.features import take_rows, to_fastest_layout
from graphsage.graph.utils import subsample_indices

MAX_FITTED_ROWS = 16_384
# A wider vector or table is probably an embedding or a bag of words, whose single values mean little.
_MAX_VECTOR_LENGTH = 64
_MAX_NUMERIC_FEATURES = 256
_MIN_BIN_WIDTH = 1e-30  # Keeps the reciprocal finite.
_MIN_TAIL_PROBABILITY = 0.002  # Bounds the normal scores at about 2.9.


class QuantileBins(nn.Module):
    """Splits each channel into bins that hold equally many training values.

    Attributes:
        lower_bounds: `[channels, bins]`, where each bin starts.
        slopes: `[channels, bins]`, the reciprocal of each bin's width, or 0 if ties leave it empty.
        normal_scores: `[channels, bins + 1]`, the quantile of the standard normal distribution at each boundary.
    """

    lower_bounds: Tensor
    slopes: Tensor
    normal_scores: Tensor

    def __init__(self, channels: int, bin_count: int) -> None:
        super().__init__()
        self.register_buffer("lower_bounds", torch.zeros(channels, bin_count))
        self.register_buffer("slopes", torch.zeros(channels, bin_count))
        self.register_buffer("normal_scores", torch.zeros(channels, bin_count + 1))

    def fit(self, columns: Sequence[np.ndarray]) -> None:
        """Set the bins of each channel from a sample of its values, in which NaN is skipped."""
        fractions = np.linspace(0, 1, self.normal_scores.shape[1])
        for channel, column in enumerate(columns):
            values = np.sort(column[~np.isnan(column)]).astype(np.float64)
            if not len(values):
                continue
            boundaries = values[np.round(fractions * (len(values) - 1)).astype(np.int64)]
            widths = np.diff(boundaries)
            mid_ranks = (values.searchsorted(boundaries, "left") + values.searchsorted(boundaries, "right")) / 2
            probabilities = (mid_ranks / len(values)).clip(_MIN_TAIL_PROBABILITY, 1 - _MIN_TAIL_PROBABILITY)
            self.lower_bounds[channel] = torch.from_numpy(boundaries[:-1])
            self.slopes[channel] = torch.from_numpy(np.where(widths > 0, 1 / widths.clip(min=_MIN_BIN_WIDTH), 0))
            self.normal_scores[channel] = torch.special.ndtri(torch.from_numpy(probabilities))

    def encode_piecewise(self, x: Tensor) -> Tensor:
        """Return `[rows, channels, bins]`: 1 for the bins below a value, 0 above it, and a fraction for its own."""
        return (x[..., None] - self.lower_bounds).mul_(self.slopes).clamp_(0, 1)

    def encode_quantiles(self, x: Tensor) -> Tensor:
        """Return `[rows, channels]`: each value's normal score, interpolated within its bin."""
        scores = self.normal_scores[:, 0].repeat(len(x), 1)
        bins = torch.stack([self.lower_bounds.T, self.slopes.T, self.normal_scores.diff().T], dim=1).contiguous()
        for lower_bound, slope, step in bins:
            scores += (x - lower_bound).mul_(slope).clamp_(0, 1).mul_(step)
        return scores


class NumericEncoding(nn.Module):
    """The quantile or piecewise-linear encoding of some node features (Gorishniy et al. 2022).

    It maps 0 to 0, because that is the feature of a missing value, and of a node of another type.

    Args:
        feature_indices: The features to encode.
        bin_count: The number of bins of each feature.
        is_piecewise: Whether each bin is an output. Otherwise each feature gives one output, its normal score.
    """

    feature_indices: Tensor

    def __init__(self, feature_indices: Sequence[int], bin_count: int, *, is_piecewise: bool) -> None:
        super().__init__()
        self.is_piecewise = is_piecewise
        self.out_channels = len(feature_indices) * (bin_count if is_piecewise else 1)
        self.bins = QuantileBins(len(feature_indices), bin_count)
        self.register_buffer("feature_indices", torch.tensor(feature_indices, dtype=torch.int64), persistent=False)

    def fit(self, x: Features) -> None:
        """Set the bins from the features `x` of the training graph."""
        columns = _select_features(_sample_rows(x), self.feature_indices).T.numpy()
        self.bins.fit([np.append(column[column != 0], 0) for column in columns])

    def forward(self, x: Features) -> Tensor:
        """Return `[rows, out_channels]` for the node features `x`."""
        values = _select_features(x, self.feature_indices).float()
        return self.encode_values(values).sub_(self.encode_values(values.new_zeros(1, values.shape[1])))

    def encode_values(self, values: Tensor) -> Tensor:
        """Return the encoding of the selected features `values`, before that of 0 is subtracted."""
        if self.is_piecewise:
            return self.bins.encode_piecewise(values).flatten(1)
        return self.bins.encode_quantiles(values)


def find_numeric_features(graph_encoder: GraphEncoder, graph: TensorGraph) -> tuple[int, ...]:
    """Return the indices of the node features that are raw numbers: those of short vectors too, but no flags."""
    x = graph.node_features
    if len(x.shape) > 2:
        return ()
    indices: list[int] = []
    for (_, features), encoder in list_node_columns(graph_encoder):
        if isinstance(encoder, NumberEncoder) or (encoder is None and x.shape[1] <= _MAX_VECTOR_LENGTH):
            indices.append(features.start)
        elif isinstance(encoder, VectorEncoder) and encoder.length <= _MAX_VECTOR_LENGTH:
            indices.extend(range(features.start, features.start + encoder.length))
    if not indices or len(indices) > _MAX_NUMERIC_FEATURES:
        return ()
    columns = _select_features(_sample_rows(x), torch.tensor(indices)).T
    return tuple(index for index, column in zip(indices, columns, strict=True) if len(column.unique()) > 2)


def _sample_rows(x: Features) -> Features:
    return take_rows(to_fastest_layout(x), torch.from_numpy(subsample_indices(len(x), MAX_FITTED_ROWS)).int())


def _select_features(x: Features, indices: Tensor) -> Tensor:
    """Return the dense `x[:, indices]`."""
    if not isinstance(x, SparseRows):
        return x.index_select(1, indices)
    # All other features are written to one more column, which is then dropped.
    columns = indices.new_full((x.shape[1],), len(indices))
    columns[indices] = torch.arange(len(indices), device=indices.device)
    values = x.get_values()
    selected = values.new_zeros(len(x), len(indices) + 1)
    selected[x.csr.expand_row_indices(), columns[x.csr.indices]] = values
    return selected[:, :-1]
