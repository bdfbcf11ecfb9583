"""The interface of a prediction target, and the class vocabulary that multiclass and multilabel targets share."""

import logging
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from typing import ClassVar, NamedTuple, Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from torch import Tensor

from graphsage.data.table import Column, to_numpy_mask
from graphsage.errors import InputError, format_examples, quote_value
from graphsage.evaluation.metrics import Metrics, to_error
from graphsage.targets.parsing import (
    ClassValue,
    infer_key_format,
    normalize_class_keys,
    parse_class_keys,
    to_class_values,
)

logger = logging.getLogger(__name__)

_MAX_CLASSES = 20_000
# Many models tie on a metric such as accuracy. With this weight, the loss decides between them.
_TIE_BREAK_WEIGHT = 0.01


class EncodedLabels(NamedTuple):
    """The labels of a column in a target's format, and a mask of the rows that have one."""

    y_true: Tensor
    is_labeled: np.ndarray


class ExplanationScore(NamedTuple):
    """The scalar whose changes explain a prediction.

    Attributes:
        description: Completes the sentence "An effect is how far ... without it."
        compute: Maps outputs of shape [1, num_outputs] to how strongly they support the prediction.
    """

    description: str
    compute: Callable[[Tensor], float]


@dataclass(frozen=True)
class Target(ABC):
    """How one label column is encoded, learned, scored and shown.

    In all methods, `outputs` are the network's, of shape [examples, num_outputs], and `y_true` holds the matching rows
    of `encode_labels`.

    Attributes:
        label_type: The name of the type, as in the `column_type` option.
        metric: The metric that the user chose to optimize, if any.
    """

    label_type: ClassVar[str]

    metric: str | None = field(default=None, kw_only=True)

    @classmethod
    @abstractmethod
    def compute_strata(cls, column: Column) -> np.ndarray:
        """Return the stratum of each row for a stratified split, or -1 for an unlabeled row."""

    @classmethod
    @abstractmethod
    def fit(cls, column: Column) -> Self:
        """Create the target from the labels of the training examples."""

    @property
    @abstractmethod
    def num_outputs(self) -> int:
        """The number of network outputs for each example."""

    @property
    @abstractmethod
    def metric_names(self) -> tuple[str, ...]:
        """The values that `metric` may have. The first suits this label best."""

    @property
    def primary_metric(self) -> str:
        """The key in `compute_metrics` that the report shows first."""
        return self.metric or self.metric_names[0]

    @abstractmethod
    def describe(self) -> str:
        """Return a phrase such as "one of 3 classes"."""

    @abstractmethod
    def encode_labels(self, column: Column) -> EncodedLabels:
        """Parse every row of `column`, labeled or not."""

    @abstractmethod
    def decode_labels(self, y_true: Tensor) -> Sequence[object]:
        """Return each label as the user wrote it."""

    @abstractmethod
    def compute_loss(self, outputs: Tensor, y_true: Tensor) -> Tensor:
        """Return the training loss, averaged over the examples."""

    @abstractmethod
    def compute_example_losses(self, outputs: Tensor, y_true: Tensor) -> Tensor:
        """Return the terms `[examples]` whose mean is `compute_loss`."""

    @abstractmethod
    def compute_metrics(self, outputs: Tensor, y_true: Tensor) -> Metrics:
        """Return all metrics that are defined for these examples."""

    @abstractmethod
    def compute_example_errors(self, outputs: Tensor, y_true: Tensor) -> Tensor:
        """Return the severity of each example's error, which is 0 for a correct prediction."""

    @abstractmethod
    def make_explanation_score(self, outputs: Tensor) -> ExplanationScore:
        """Return a measure of support for the prediction in `outputs`, which are those of one example."""

    @abstractmethod
    def build_prediction_columns(self, outputs: Tensor, *, probabilities: bool = False) -> dict[str, pa.Array]:
        """Return the output columns: "prediction", and for classes "confidence".

        With `probabilities`, there is also a column "p_<class>" for each class.
        """

    def select_metric(self, metric: str | None) -> Self:
        """Return a copy that optimizes `metric`, or raise InputError if this label does not have it."""
        if metric is not None and metric not in self.metric_names:
            raise InputError(
                f"The label is {self.describe()}, so `metric` must be one of {', '.join(self.metric_names)}, "
                f"not {quote_value(metric)}."
            )
        return replace(self, metric=metric)

    def compute_weighted_loss(self, outputs: Tensor, y_true: Tensor, weights: Tensor | None) -> Tensor:
        """Like `compute_loss`, with each example's term multiplied by its weight."""
        if weights is None:
            return self.compute_loss(outputs, y_true)
        return (self.compute_example_losses(outputs, y_true) * weights.to(outputs.device)).mean()

    def compute_validation_error(self, outputs: Tensor, y_true: Tensor, weights: Tensor | None = None) -> float:
        """Return the value that early stopping and model selection minimize. It is never negative."""
        if weights is None:
            error = self._compute_default_error(outputs, y_true)
        else:
            error = float(self.compute_weighted_loss(outputs, y_true, weights))
        value = None if self.metric is None else self.compute_primary_metric(outputs, y_true)
        if value is None:
            return error
        return to_error(self.primary_metric, value) / self._get_metric_unit(y_true) + _TIE_BREAK_WEIGHT * error

    def _compute_default_error(self, outputs: Tensor, y_true: Tensor) -> float:
        return float(self.compute_loss(outputs, y_true))

    def _get_metric_unit(self, y_true: Tensor) -> float:
        """Return the divisor that makes `primary_metric` independent of the label's unit."""
        return 1.0

    def compute_primary_metric(self, outputs: Tensor, y_true: Tensor) -> float | None:
        """Return the value of `primary_metric`, or None if it is undefined for these examples."""
        return self.compute_metrics(outputs, y_true).get(self.primary_metric)

    def calibrate(self, outputs: Tensor, y_true: Tensor, *, is_weighted: bool = False) -> Self:
        """Return a copy whose probabilities and decision threshold are fitted to these validation examples.

        If training `is_weighted`, the weights have set the balance of the classes, and only `metric` overrides it.
        """
        return self

    def reuse_for_warm_start(self, fitted: "Target") -> "Target":
        """Return this base model's target if it covers `fitted`, the target of the new data, and else `fitted`."""
        return self


@dataclass(frozen=True)
class CategoricalTarget(Target):
    """A target with one output for each class.

    Attributes:
        key_format: How cells become class keys; see `infer_key_format`.
        class_keys: The normalized name of each class.
        class_values: Each class as the user wrote it, in sorted order.
        temperature: The divisor of the logits.
        threshold: The calibrated logit above which a tag, or the second of two classes, is predicted.
    """

    key_format: str
    class_keys: list[str]
    class_values: list[ClassValue]
    temperature: float = 1.0
    threshold: float = 0.0

    def __post_init__(self) -> None:
        value_count = len(pa.array(self.class_values))  # Arrow also rejects values of mixed types.
        if value_count != len(self.class_keys):
            raise ValueError(f"the target has {len(self.class_keys)} class keys but {value_count} class values")

    @classmethod
    def _fit_classes(cls, column: Column) -> Self:
        """Create a target with one class for each distinct key in `column`."""
        key_format = infer_key_format(column)
        codes = parse_class_keys(column, key_format).dictionary_encode()
        if len(codes.dictionary) > _MAX_CLASSES:
            raise column.make_error(
                f"it has {len(codes.dictionary):,} different values, and {_MAX_CLASSES:,} is the limit. "
                "Is it the label?"
            )

        class_indices = np.asarray(codes.indices.fill_null(-1))
        if key_format == "text":
            is_variant = to_numpy_mask(pc.not_equal(codes.dictionary_decode(), column.text))
            if is_variant.any():
                _warn_about_variants(column, is_variant)
                class_indices = np.where(is_variant, -1, class_indices)  # A variant must not name its class.

        distinct_indices, first_rows = np.unique(class_indices, return_index=True)
        values = to_class_values(column.take(first_rows[distinct_indices >= 0]))
        classes = sorted(zip(values, codes.dictionary.to_pylist(), strict=True))
        return cls(
            key_format=key_format,
            class_keys=[key for _, key in classes],
            class_values=[value for value, _ in classes],
        )

    @property
    def num_outputs(self) -> int:
        return len(self.class_keys)

    def reuse_for_warm_start(self, fitted: Target) -> Target:
        if isinstance(fitted, CategoricalTarget) and set(fitted.class_keys) <= set(self.class_keys):
            return replace(self, temperature=1.0, threshold=0.0)
        return fitted

    def _find_class_indices(self, keys: pa.Array) -> np.ndarray:
        """Return the class of each key, or -1. An exact match takes precedence over a normalized one."""
        class_keys = pa.array(self.class_keys, pa.large_string())
        exact_indices = pc.index_in(keys, class_keys)
        normalized_indices = pc.index_in(normalize_class_keys(keys), normalize_class_keys(class_keys))
        return np.array(pc.coalesce(exact_indices, normalized_indices).fill_null(-1), np.int64)

    def _build_probability_columns(self, probabilities: Tensor) -> dict[str, pa.Array]:
        by_class = probabilities.T.contiguous().numpy()
        return {f"p_{value}": pa.array(column) for value, column in zip(self.class_values, by_class, strict=True)}


def _warn_about_variants(column: Column, is_variant: np.ndarray) -> None:
    variants = format_examples(column.text.filter(is_variant).unique().to_pylist())
    logger.warning(
        "%s, column %s: took %s as the class with the usual spelling.",
        column.origin,
        quote_value(column.name),
        variants,
    )
