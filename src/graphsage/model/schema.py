"""The schema of `model.json`.

These records are the stored format, and the classes that the package computes with are not. `model/records.py`
converts between the two by attribute name. To rename an attribute without changing the format, keep its stored key
with `msgspec.field(name="stored_key")`. A new field needs a default that gives stored models their previous
behavior. Any other change raises `FORMAT_VERSION` and needs a migration in `model/migrations.py`.
"""

from typing import Annotated, Any, Literal

from msgspec import Meta, Struct

FORMAT = "graphsage-model"
FORMAT_VERSION = 2

Count = Annotated[int, Meta(ge=0, le=2**31)]
PositiveCount = Annotated[int, Meta(ge=1, le=2**31)]
PositiveFloat = Annotated[float, Meta(gt=0)]
Fraction = Annotated[float, Meta(ge=0, lt=1)]
ClassValue = bool | int | float | str


class Record(Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    """The base of every JSON object in the file."""


class TaggedRecord(Record, frozen=True, tag_field="kind"):
    """The base of objects that are one of several alternatives, which their key `kind` names."""


# The user's options.


class ColumnRolesRecord(Record, frozen=True, kw_only=True):
    id: str | None
    source: str | None
    target: str | None
    label: str | None
    unlabeled: tuple[str, ...] = ()
    split: str | None
    sample_weight: str | None = None
    ignore: tuple[str, ...]
    column_type: tuple[str, ...]
    text_model: str | None
    weight: str | None
    edge_feature: tuple[str, ...]
    directed: bool
    graph_id: str | None
    node_type: str | None
    relation: str | None
    time: str | None
    label_time: str | None
    node_time: str | None
    table_time: tuple[str, ...] = ()
    label_delay: str | None = None
    schema: str | None = None  # The TOML text.
    label_event: str | None = None
    label_aggregate: str | None = None
    horizon: str | None = None


class TrainConfigRecord(Record, frozen=True, kw_only=True):
    task: str
    inductive: bool
    estimator: Literal["auto", "network", "trees"] | None = None
    metric: str | None = None
    class_weight: str | None = None
    time_limit: str | None = None
    refit: bool = False
    layers: int | None
    hidden: int | None
    aggr: str | None
    fanout: tuple[int, ...] | None
    epochs: int | None
    patience: int | None
    batch_size: int | None
    lr: float | None
    weight_decay: float | None = None
    dropout: float | None
    residual: str | None
    norm: str | None
    jk: str | None
    shortcuts: int | None
    known_labels: str | None
    node_vectors: str | None
    window: str | None
    recent: int | None
    sample: int | None
    sampler: str | None
    precision: str | None
    seed: int


# Preprocessing.


class ScalingRecord(Record, frozen=True, kw_only=True):
    pivot: list[float]
    unit: list[float]
    use_asinh: list[bool]
    mean: list[float]
    std: list[float]


class NumberEncoderRecord(TaggedRecord, frozen=True, kw_only=True, tag="number"):
    column: str
    scaling: ScalingRecord
    has_missing_indicator: bool
    number_format: tuple[str, str, str]
    offset: int


class BooleanEncoderRecord(NumberEncoderRecord, frozen=True, tag="boolean"):
    pass


class DateEncoderRecord(TaggedRecord, frozen=True, kw_only=True, tag="date"):
    column: str
    scaling: ScalingRecord
    has_missing_indicator: bool
    day_first: bool | None
    periods: list[PositiveFloat]


class VectorEncoderRecord(TaggedRecord, frozen=True, kw_only=True, tag="vector"):
    column: str
    scaling: ScalingRecord
    has_missing_indicator: bool
    length: PositiveCount


class CategoryEncoderRecord(TaggedRecord, frozen=True, kw_only=True, tag="category"):
    column: str
    vocabulary: list[str]


class TagsEncoderRecord(CategoryEncoderRecord, frozen=True, tag="tags"):
    pass


class TextEncoderRecord(TaggedRecord, frozen=True, kw_only=True, tag="text"):
    column: str
    word_hashes: list[Annotated[int, Meta(ge=0, lt=2**32)]]
    idf: list[float]


class SentenceEncoderRecord(TaggedRecord, frozen=True, kw_only=True, tag="sentences"):
    column: str
    model_name: str
    embedding_dim: PositiveCount
    weights_checksum: str | None = None


ColumnEncoderRecord = (
    NumberEncoderRecord
    | BooleanEncoderRecord
    | DateEncoderRecord
    | VectorEncoderRecord
    | CategoryEncoderRecord
    | TagsEncoderRecord
    | TextEncoderRecord
    | SentenceEncoderRecord
)


class RelationRecord(Record, frozen=True, array_like=True):
    source: str
    name: str
    target: str


class EdgeEncoderRecord(Record, frozen=True, kw_only=True):
    relation: RelationRecord
    column_encoders: list[ColumnEncoderRecord]
    past_label_encoders: list[ColumnEncoderRecord]
    weight_column: str | None
    directed: bool
    weight_format: tuple[str, str, str] = ("", "", "")
    coalesces_edges: bool = True
    delays_labels: bool = False


class TimeFormatRecord(Record, frozen=True, kw_only=True):
    is_date: bool
    units_per_second: PositiveFloat | None
    day_first: bool | None
    has_small_numbers: bool


class TableGraphEncoderRecord(TaggedRecord, frozen=True, kw_only=True, tag="tables"):
    node_encoders: Annotated[dict[str, list[ColumnEncoderRecord]], Meta(min_length=1)]
    edge_encoders: Annotated[list[EdgeEncoderRecord], Meta(min_length=1)]
    raw_feature_shape: tuple[Count, ...] | None = None
    time_formats: dict[str, TimeFormatRecord] = {}
    block_indices: list[Count] = []


class TensorGraphEncoderRecord(TaggedRecord, frozen=True, kw_only=True, tag="tensors"):
    node_feature_shape: list[Count]
    has_edge_weight: bool
    edge_feature_shape: list[Count] | None
    has_edge_time: bool
    directed: bool


# Neighborhood aggregates.


class AggregateValueRecord(Record, frozen=True, kw_only=True, omit_defaults=True):
    name: str
    column: str
    feature_index: Count
    missing_index: Count | None = None
    equals: float | None = None
    scaling: ScalingRecord | None = None
    is_age: bool = False
    resolution: PositiveFloat = 1.0


class BlockPlanRecord(Record, frozen=True, kw_only=True):
    name: str
    edge_values: list[AggregateValueRecord]
    neighbor_values: list[AggregateValueRecord]
    is_weighted: bool


class HopRecord(Record, frozen=True, kw_only=True):
    block_index: Count
    reductions: list[Literal["mean", "max", "min"]]
    children: list["HopRecord"]
    fanout: Annotated[int, Meta(ge=1, le=64)]
    has_totals: bool
    recent_counts: list[PositiveCount]
    count_windows: list[PositiveFloat]
    sum_windows: list[PositiveFloat]


class EndpointPlanRecord(Record, frozen=True, kw_only=True):
    name: str
    values: list[AggregateValueRecord]
    hops: list[HopRecord]


class AggregatePlanRecord(Record, frozen=True, kw_only=True):
    edge_values: list[AggregateValueRecord]
    endpoints: Annotated[list[EndpointPlanRecord], Meta(min_length=1, max_length=2)]
    pair_hops: list[HopRecord]
    blocks: dict[int, BlockPlanRecord]
    is_temporal: bool
    max_age: PositiveFloat | None


# Labels.


class MultilabelTargetRecord(TaggedRecord, frozen=True, kw_only=True, tag="tags"):
    key_format: Literal["number", "boolean", "text"]
    class_keys: list[str]
    class_values: list[ClassValue]
    temperature: PositiveFloat
    threshold: float
    metric: str | None = None


class MulticlassTargetRecord(MultilabelTargetRecord, frozen=True, kw_only=True, tag="category"):
    rare_class: Literal[0, 1] | None


class RegressionTargetRecord(TaggedRecord, frozen=True, kw_only=True, tag="number"):
    scaling: ScalingRecord
    output_bounds: tuple[float, float]
    statistic: Literal["mean", "median"] = "mean"
    metric: str | None = None


TargetRecord = MulticlassTargetRecord | MultilabelTargetRecord | RegressionTargetRecord


class SplitTimeRecord(Record, frozen=True, kw_only=True):
    column: str
    time_format: TimeFormatRecord


class LinkPlanRecord(Record, frozen=True, kw_only=True):
    is_implicit_bipartite: bool
    split_bounds: tuple[float, float] | None
    positive_class: Literal[0, 1] | None
    split_time: SplitTimeRecord | None = None
    last_training_split: Literal[0, 1, 2] = 0


# The network. Its bounds are checked before it is allocated.


class ArchitectureRecord(Record, frozen=True, kw_only=True):
    num_layers: Annotated[int, Meta(ge=1, le=64)]
    hidden_channels: Annotated[int, Meta(ge=1, le=8192)]
    dropout: Fraction
    aggr: str
    norm: Literal["layer_norm", "batch_norm"] | None
    residual: bool
    jk: Literal["cat", "max"] | None
    embed_input: bool
    normalize_features: bool
    input_dropout: Fraction
    sum_divisor: PositiveFloat
    pool_divisor: PositiveFloat
    shortcuts: Annotated[int, Meta(ge=0, le=16)]
    shortcuts_per_direction: bool
    recompute: bool
    smoothing: bool


class InputEmbeddingRecord(Record, frozen=True, kw_only=True):
    use_input_embedding: bool
    known_labels: bool
    node_vectors: bool
    vector_dropout: Fraction
    vector_scale: PositiveFloat
    freeze_vectors: bool
    sparse_vectors: bool
    numeric_encoding: Literal["quantile", "piecewise"] | None = None
    numeric_bins: Annotated[int, Meta(ge=1, le=256)] = 16
    numeric_features: Annotated[tuple[Count, ...], Meta(max_length=4096)] = ()


class OptimizationRecord(Record, frozen=True, kw_only=True):
    lr: PositiveFloat
    epochs: PositiveCount
    patience: PositiveCount
    weight_decay: float
    batch_size: Annotated[int, Meta(ge=1)] | None
    validate_every: PositiveCount
    precision: Literal["fp32", "bf16"]
    ema_decay: Fraction
    consistency_weight: float


class SamplingRecord(Record, frozen=True, kw_only=True):
    fanout: tuple[int, ...] | None
    sampler: Literal["uniform", "labor", "none"]
    adaptive_fanout: bool = False


class RatingScaleRecord(Record, frozen=True, kw_only=True):
    minimum: float
    maximum: float
    mean: float


class LinkRecord(Record, frozen=True, kw_only=True):
    temperature: PositiveFloat
    num_negatives: PositiveCount
    use_reranker: bool
    pca_fraction: Fraction
    use_graph_candidates: bool = False
    filter_rank: Annotated[int, Meta(ge=0, le=1024)] = 0
    max_steps_per_epoch: PositiveCount | None = None
    rating_scale: RatingScaleRecord | None = None
    popularity_bias: float = -5.0


class TemporalRecord(Record, frozen=True, kw_only=True):
    time_span: PositiveFloat | None
    window: PositiveFloat | None
    recent: PositiveCount | None
    time_end: float | None


class HyperparametersRecord(Record, frozen=True, kw_only=True):
    architecture: ArchitectureRecord
    optimization: OptimizationRecord
    input_embedding: InputEmbeddingRecord
    sampling: SamplingRecord
    link: LinkRecord
    temporal: TemporalRecord


class ShapesRecord(Record, frozen=True, kw_only=True):
    feature_shape: Annotated[tuple[Count, ...], Meta(min_length=1)]
    edge_channels: Count | None
    num_relations: PositiveCount
    num_outputs: Count
    vocabulary_size: Count
    aggregate_plan: AggregatePlanRecord | None = None
    num_filter_targets: Count = 0


class ValidationRecordRow(Record, frozen=True, array_like=True):
    epoch: int
    train_loss: float
    val_loss: float | None
    val_error: float | None


class HistoryRecord(Record, frozen=True, kw_only=True):
    records: list[ValidationRecordRow]
    best_epoch: int


class NetworkMemberRecord(TaggedRecord, frozen=True, kw_only=True, tag="network"):
    """A trained network. Its tensors have the prefix `network.` in the weights file."""

    hyperparameters: HyperparametersRecord
    shapes: ShapesRecord
    history: HistoryRecord


class TreesMemberRecord(TaggedRecord, frozen=True, kw_only=True, tag="trees"):
    """Boosted trees, which are blended with the network. Their arrays have the prefix `trees.` in the weights file."""

    plan: AggregatePlanRecord
    network_weight: Fraction
    network_target: TargetRecord


# The file.


class FormatHeader(Struct, frozen=True):
    """The keys that every version has."""

    format: str
    format_version: int


class ModelRecord(Record, frozen=True, kw_only=True):
    """The whole of `model.json`.

    Attributes:
        weights_sha256: The checksum of `weights.safetensors`.
        members: The estimators that make up the model: a network, and then perhaps trees.
        diagnostics: The measurements that the report shows.
        options: The keywords that train the model again.
    """

    format: str
    format_version: int
    weights_sha256: str
    config: TrainConfigRecord
    roles: ColumnRolesRecord
    members: Annotated[tuple[NetworkMemberRecord | TreesMemberRecord, ...], Meta(min_length=1, max_length=2)]
    target: TargetRecord | None
    link_plan: LinkPlanRecord | None
    graph_encoder: TableGraphEncoderRecord | TensorGraphEncoderRecord
    diagnostics: dict[str, Any]
    options: dict[str, bool | int | float | str | list[int | str]] | None = None
