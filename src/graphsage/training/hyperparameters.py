"""The resolved hyperparameters of a model, and the dataset statistics from which they are chosen."""

from dataclasses import dataclass, fields, replace
from typing import Any, Self

from torch import Tensor

from graphsage.errors import format_count
from graphsage.graph import TensorGraph

_LOW_RATING_FRACTION = 0.4  # Of a rating scale's range: 1 and 2 of 5 stars, or 1 to 4 of 10 points.

MAX_NARROW_FEATURES = 256


@dataclass(frozen=True, kw_only=True)
class DatasetStats:
    """Measured properties of the training data.

    Attributes:
        graph: The encoded training graph.
        num_examples: Number of training examples.
        num_outputs: Width of the label's output. 0 if the edges themselves are predicted.
        is_regression: Whether the label is a number.
        is_multiclass: Whether each example has exactly one class.
        has_featureless_nodes: Whether any node type has no features.
        is_heterogeneous: Whether the nodes have named types.
        time_span: Length of the training period, or None if edges have no time.
        window: Maximum age of a visible edge.
        time_end: Time of the newest training edge.
        homophily: Agreement of neighbors' training labels: 0 at chance level, and 1 if they are always equal.
        train_nodes: Indices of the training nodes, if the examples are nodes.
        numeric_features: The indices of the node features that are raw numbers, if there is a label and no time.
        min_layers: The depth that reaches the tables of a database, unless the user sets another.
    """

    graph: TensorGraph
    num_examples: int
    num_outputs: int
    is_regression: bool = False
    is_multiclass: bool = False
    has_featureless_nodes: bool = False
    is_heterogeneous: bool = False
    time_span: float | None = None
    window: float | None = None
    time_end: float | None = None
    homophily: float | None = None
    train_nodes: Tensor | None = None
    numeric_features: tuple[int, ...] = ()
    min_layers: int = 1

    @property
    def is_temporal(self) -> bool:
        return self.time_span is not None

    @property
    def has_wide_features(self) -> bool:
        """Whether there are so many node features, as from text, that aggregates cover few of them."""
        return self.graph.node_features.shape[1] > MAX_NARROW_FEATURES

    @property
    def has_grid_features(self) -> bool:
        """Whether node features have dimensions after [nodes, channels]."""
        return len(self.graph.node_features.shape) > 2


@dataclass(frozen=True, kw_only=True)
class ArchitectureParams:
    """The message-passing network.

    Attributes:
        num_layers: Number of SAGEConv layers.
        hidden_channels: Width of each layer.
        dropout: Dropout probability of hidden values.
        aggr: Aggregator name. "a+b" combines two, and "a,b" names one for each layer.
        norm: "layer_norm", "batch_norm" or None.
        residual: Whether each layer's input is added to its output.
        jk: Jumping knowledge mode, "cat", "max" or None.
        embed_input: Whether features pass through a linear layer before the first aggregation.
        normalize_features: Whether each node's features are scaled to unit length.
        input_dropout: Dropout probability of the input features.
        sum_divisor: A typical degree, by which sums over neighbors are divided.
        pool_divisor: A typical graph size, by which sums over a graph's nodes are divided.
        shortcuts: Radius in hops of the added personalized PageRank edges. 0 adds none.
        shortcuts_per_direction: Whether those edges are found separately for each direction.
        recompute: Whether the backward pass recomputes each layer, to save memory.
        smoothing: Whether the layers have no activation and are initialized to plain averaging.
    """

    num_layers: int
    hidden_channels: int
    dropout: float
    aggr: str = "mean"
    norm: str | None = None
    residual: bool = False
    jk: str | None = None
    embed_input: bool = False
    normalize_features: bool = False
    input_dropout: float = 0.0
    sum_divisor: float = 1.0
    pool_divisor: float = 1.0
    shortcuts: int = 0
    shortcuts_per_direction: bool = False
    recompute: bool = False
    smoothing: bool = False


@dataclass(frozen=True, kw_only=True)
class InputEmbeddingParams:
    """The layer before message passing, for nodes that their features do not distinguish.

    Attributes:
        use_input_embedding: Whether the layer exists. It sums projected features and degrees.
        known_labels: Whether it adds an embedding of the node's training label.
        node_vectors: Whether it adds a vector for each node of the training graph.
        vector_dropout: Probability of dropping a node's vector in a training step.
        vector_scale: Standard deviation of the vectors' initial values.
        freeze_vectors: Whether the vectors keep their initial, spectral values.
        sparse_vectors: Whether a step updates only the vectors that it read.
        numeric_encoding: "quantile" or "piecewise" to also project that encoding of `numeric_features`, or None.
        numeric_bins: Number of quantile bins of each of those features.
        numeric_features: The indices of the encoded node features.
    """

    use_input_embedding: bool = False
    known_labels: bool = False
    node_vectors: bool = False
    vector_dropout: float = 0.15
    vector_scale: float = 0.1
    freeze_vectors: bool = False
    sparse_vectors: bool = False
    numeric_encoding: str | None = None
    numeric_bins: int = 16
    numeric_features: tuple[int, ...] = ()

    @property
    def needs_vocabulary(self) -> bool:
        """Whether the network stores values for individual nodes of the training graph."""
        return self.node_vectors or self.known_labels


@dataclass(frozen=True, kw_only=True)
class OptimizationParams:
    """The optimizer and the training schedule.

    Attributes:
        lr: Adam's learning rate.
        epochs: Maximum number of epochs.
        patience: Number of validations without improvement after which training stops.
        weight_decay: Adam's L2 penalty.
        batch_size: Examples in each step. None uses all of them.
        validate_every: Number of epochs between validations.
        precision: "fp32" or "bf16".
        ema_decay: Decay of the moving average of the weights, which is validated and kept. 0 disables it.
        consistency_weight: Weight of the loss that ties every node's prediction to those of previous steps.
    """

    lr: float
    epochs: int
    patience: int
    weight_decay: float = 0.0
    batch_size: int | None = None
    validate_every: int = 1
    precision: str = "fp32"
    ema_decay: float = 0.0
    consistency_weight: float = 0.0


@dataclass(frozen=True, kw_only=True)
class SamplingParams:
    """Neighbor sampling in training.

    Attributes:
        fanout: Neighbors to draw at each hop, nearest first. None trains on the full graph.
        sampler: "uniform", "labor" or "none".
        adaptive_fanout: Whether training starts with fewer neighbors, and widens up to `fanout` as validation stalls.
    """

    fanout: tuple[int, ...] | None = None
    sampler: str = "uniform"
    adaptive_fanout: bool = False


@dataclass(frozen=True, kw_only=True)
class RatingScale:
    """The range of edge weights that are ratings, and their mean in the training graph."""

    minimum: float
    maximum: float
    mean: float

    @property
    def threshold(self) -> float:
        """Ratings below this value are low."""
        return self.minimum + _LOW_RATING_FRACTION * (self.maximum - self.minimum)

    def center(self, ratings: Tensor) -> Tensor:
        """Return the difference from the mean, in units of the range. A missing rating gives 0."""
        return (ratings.clamp(self.minimum, self.maximum) - self.mean).nan_to_num() / (self.maximum - self.minimum)


@dataclass(frozen=True, kw_only=True)
class LinkParams:
    """Scoring of node pairs.

    Attributes:
        temperature: Divisor of cosine similarities.
        num_negatives: Number of negative nodes, shared by a batch.
        use_reranker: Whether a second model rescores pairs from their structural features.
        pca_fraction: Fraction of an embedding's width that holds principal components of the node's features.
        use_graph_candidates: Whether paths and popularity supply candidates to the reranker, besides the embeddings.
        filter_rank: Number of eigenvectors of the graph filter. 0 disables it.
        max_steps_per_epoch: Shortens the epochs of the embeddings, if it is set.
        rating_scale: The scale of the edge weights, if they are ratings.
        popularity_bias: Converts the log of the product of two degrees into log-odds against a random pair.
    """

    temperature: float = 1.0
    num_negatives: int = 512
    use_reranker: bool = False
    pca_fraction: float = 0.0
    use_graph_candidates: bool = False
    filter_rank: int = 0
    max_steps_per_epoch: int | None = None
    rating_scale: RatingScale | None = None
    popularity_bias: float = -5.0


@dataclass(frozen=True, kw_only=True)
class TemporalParams:
    """Visibility of timestamped edges. All fields are None if edges have no time.

    Attributes:
        time_span: Length of the training period.
        window: Maximum age of a visible edge.
        recent: Maximum number of visible edges for each node, newest first.
        time_end: Time of the newest training edge. Later times must use the same unit.
    """

    time_span: float | None = None
    window: float | None = None
    recent: int | None = None
    time_end: float | None = None


@dataclass(frozen=True, kw_only=True)
class Hyperparameters:
    """Everything that defines a network and its training, in groups. Field names are unique across groups."""

    architecture: ArchitectureParams
    optimization: OptimizationParams
    input_embedding: InputEmbeddingParams = InputEmbeddingParams()
    sampling: SamplingParams = SamplingParams()
    link: LinkParams = LinkParams()
    temporal: TemporalParams = TemporalParams()

    @property
    def is_temporal(self) -> bool:
        return self.temporal.time_span is not None

    @property
    def needs_vocabulary(self) -> bool:
        """Whether the input layer or the graph filter stores values for individual nodes."""
        return self.input_embedding.needs_vocabulary or self.link.filter_rank > 0

    def to_flat_dict(self) -> dict[str, Any]:
        """Return the fields of all groups by name, as `override` accepts them."""
        return {name: value for group in vars(self).values() for name, value in vars(group).items()}

    def override(self, **values: object) -> Self:
        """Return a copy with fields of any group replaced, as in `override(num_layers=3, lr=0.01)`.

        Raises:
            TypeError: If a keyword is not a field of any group.
        """
        groups = {}
        for group_name, group in vars(self).items():
            changes = {field.name: values.pop(field.name) for field in fields(group) if field.name in values}
            groups[group_name] = replace(group, **changes)
        if values:
            raise TypeError(f"Unknown hyperparameters: {', '.join(values)}.")
        return replace(self, **groups)

    def describe(self) -> str:
        """Return a one-line summary for logs and reports."""
        architecture = self.architecture
        optimization = self.optimization
        layer_noun = "residual layer" if architecture.residual else "layer"
        phrases = [
            f"{format_count(architecture.num_layers, layer_noun)} of {architecture.hidden_channels}",
            f"aggregator {architecture.aggr}",
        ]
        if architecture.norm:
            phrases.append(architecture.norm.replace("_", " "))
        phrases.append(f"dropout {architecture.dropout:g}")
        phrases.append(f"learning rate {optimization.lr:g}")
        if optimization.weight_decay:
            phrases.append(f"weight decay {optimization.weight_decay:g}")
        if architecture.input_dropout:
            phrases.append(f"input dropout {architecture.input_dropout:g}")
        phrases.append(f"batches of {optimization.batch_size:,}" if optimization.batch_size else "full batch")
        if self.sampling.fanout:
            prefix = "fan-out up to " if self.sampling.adaptive_fanout else "fan-out "
            phrases.append(prefix + ",".join(map(str, self.sampling.fanout)))
            if self.sampling.sampler == "labor":
                phrases.append("LABOR sampling")
        if architecture.jk:
            phrases.append(f"jumping knowledge ({architecture.jk})")
        if architecture.shortcuts:
            phrases.append(f"shortcuts within {architecture.shortcuts} hops")
        if optimization.consistency_weight:
            phrases.append("consistency loss on unlabeled nodes")
        embedding = self.input_embedding
        if embedding.numeric_encoding:
            phrases.append(f"{embedding.numeric_encoding} encoding of numbers in {embedding.numeric_bins} bins")
        if embedding.known_labels:
            phrases.append("known labels as inputs")
        if embedding.node_vectors:
            phrases.append("a learned vector for each node")
        if self.link.filter_rank:
            phrases.append(f"a graph filter of rank up to {self.link.filter_rank}")
        if self.temporal.recent:
            phrases.append(f"each node's {self.temporal.recent:,} newest edges")
        phrases.append(optimization.precision)
        return ", ".join(phrases)
