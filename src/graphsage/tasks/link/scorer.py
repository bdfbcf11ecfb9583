"""The model that scores a pair from its cosine, its structural features and the graph filter."""

import torch
from torch import Tensor, nn

from graphsage.kernels.backend import Activation, PathFeature
from graphsage.nn.linear import apply_linear
from graphsage.tasks.link.graph_filter import MIDDLE_BAND, NUM_FILTER_FEATURES, GraphFilter
from graphsage.tasks.link.interactions import Interactions
from graphsage.tasks.link.pair_features import count_pair_features
from graphsage.tasks.link.ratings import compute_low_rating_shares, discount_by_low_ratings
from graphsage.tasks.shapes import Shapes
from graphsage.training.hyperparameters import Hyperparameters

_HIDDEN_CHANNELS = 32
_TIE_BREAK_WEIGHT = 1e-2  # Of the cosine, among targets that are equally popular.
_FILTER_LOGIT_BIAS = -1.0

# The input is the cosine, followed by the pair features and then by the filter's.
_COSINE_COLUMN = 0
_ADAMIC_ADAR_COLUMN = 1 + PathFeature.ADAMIC_ADAR
_FILTER_COLUMN = MIDDLE_BAND - NUM_FILTER_FEATURES


class PairScorer(nn.Module):
    """Maps a pair's features to the log-odds of an edge against a random unlinked pair.

    An MLP adds a residual to a fixed rule on the cosine, and on Adamic-Adar or the graph filter. The residual starts
    at zero, so the rule alone applies if there are too few edges to fit on.

    Attributes:
        graph_filter: Adds features in a bipartite relation without time.
        feature_mean: Standardizes the input, together with `feature_std`.
        cold_start_weight: With a graph filter, the weight of the cosine for a source that has features but no edges.
    """

    feature_mean: Tensor
    feature_std: Tensor
    cold_start_weight: Tensor

    def __init__(self, hyperparameters: Hyperparameters, shapes: Shapes) -> None:
        super().__init__()
        self.params = hyperparameters.link
        in_channels = 1 + count_pair_features(hyperparameters, shapes)
        self.graph_filter = None
        if self.params.filter_rank:
            in_channels += NUM_FILTER_FEATURES
            self.graph_filter = GraphFilter(self.params.filter_rank, shapes.vocabulary_size, shapes.num_filter_targets)
            self.register_buffer("cold_start_weight", torch.zeros(()))
        self.hidden1 = nn.Linear(in_channels, _HIDDEN_CHANNELS)
        self.hidden2 = nn.Linear(_HIDDEN_CHANNELS, _HIDDEN_CHANNELS)
        self.output = nn.Linear(_HIDDEN_CHANNELS + in_channels, 1)
        self.register_buffer("feature_mean", torch.zeros(in_channels))
        self.register_buffer("feature_std", torch.ones(in_channels))
        nn.init.zeros_(self.output.weight)
        nn.init.zeros_(self.output.bias)

    def reset_parameters(self) -> None:
        """Draw new hidden weights, and make the output equal to the fixed rule."""
        self.hidden1.reset_parameters()
        self.hidden2.reset_parameters()
        nn.init.zeros_(self.output.weight)
        nn.init.zeros_(self.output.bias)

    def forward(self, features: Tensor) -> Tensor:
        """Return logits [pairs] for `features` [pairs, in_channels]."""
        x = (features - self.feature_mean) / self.feature_std
        hidden = x
        for layer in (self.hidden1, self.hidden2):
            hidden = apply_linear([(hidden, layer.weight)], layer.bias, torch.float32, activation=Activation())
        hidden_weight, skip_weight = self.output.weight.split([_HIDDEN_CHANNELS, x.shape[1]], dim=1)
        residual = apply_linear([(hidden, hidden_weight), (x, skip_weight)], self.output.bias, torch.float32)[:, 0]
        return residual + self._apply_fixed_rule(features)

    def _apply_fixed_rule(self, features: Tensor) -> Tensor:
        """Return the mean of a logit from the cosine and one from the edges."""
        cosine_logits = (features[:, _COSINE_COLUMN] - 0.5) / self.params.temperature
        if self.graph_filter is None:
            return (cosine_logits + features[:, _ADAMIC_ADAR_COLUMN]) / 2
        return (cosine_logits + features[:, _FILTER_COLUMN] + _FILTER_LOGIT_BIAS) / 2

    def score_static_pairs(
        self, features: Tensor, interactions: Interactions, sources: Tensor, targets: Tensor, *, is_symmetric: bool
    ) -> Tensor:
        """Return the logits in a graph without time, which account for low ratings and for sources without edges."""
        logits = self(features)
        if self.params.rating_scale is not None:
            shares = compute_low_rating_shares(interactions, self.params.rating_scale, sources, targets)
            popularity_logits = self.compute_popularity_logits(interactions, sources, targets)
            logits = discount_by_low_ratings(logits, popularity_logits, shares)
        if self.graph_filter is None and not interactions.has_featureless_sources:
            return logits
        if is_symmetric:  # An isolated endpoint becomes the source.
            is_swapped = interactions.degrees[targets] == 0
            sources, targets = targets.where(is_swapped, sources), sources.where(is_swapped, targets)
        cold_logits = self._score_isolated_sources(features[:, _COSINE_COLUMN], interactions, sources, targets)
        return cold_logits.where(interactions.degrees[sources] == 0, logits)

    def _score_isolated_sources(
        self, cosines: Tensor, interactions: Interactions, sources: Tensor, targets: Tensor
    ) -> Tensor:
        """Rank by popularity, and by the cosine only as far as validation showed that features help."""
        weights = _TIE_BREAK_WEIGHT / (1 + interactions.popularity[targets])
        if self.graph_filter is not None:
            weights = weights + self.cold_start_weight / self.params.temperature
        return self.compute_popularity_logits(interactions, sources, targets) + weights * cosines

    def compute_popularity_logits(self, interactions: Interactions, sources: Tensor, targets: Tensor) -> Tensor:
        """Return the log-odds of the pairs if edges depended on the degrees alone."""
        source_logits = interactions.degrees[sources].log1p()
        return source_logits + interactions.popularity[targets].log1p() + self.params.popularity_bias
