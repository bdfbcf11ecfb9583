"""A model beside its members and simple baselines, with paired bootstrap intervals on the differences."""

from collections.abc import Iterator, Mapping
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from graphsage.boosting.losses import compute_constant_outputs
from graphsage.diagnostics.baselines import fit_baselines
from graphsage.diagnostics.bootstrap import Z_95, Bootstrap
from graphsage.diagnostics.examples import LabeledExamples
from graphsage.diagnostics.names import CONSTANT_NAME
from graphsage.graph.utils import subsample_indices
from graphsage.targets.base import Target

_MAX_CONSTANT_EXAMPLES = 1_000_000


class HeldOutOutputs(NamedTuple):
    """An estimator's outputs for the validation and the test examples, and the target that interprets them."""

    target: Target
    validation: Tensor
    test: Tensor

    @property
    def scored(self) -> Tensor:
        """The outputs for test, or without test examples for validation."""
        return self.test if len(self.test) else self.validation


class ComparisonRow(NamedTuple):
    """The primary metric of another estimator, and the half-width of the 95% interval of its gap to the model."""

    name: str
    value: float
    margin: float


class Comparison(NamedTuple):
    """The model's primary metric, the half-width of its 95% interval, and the other estimators."""

    value: float
    margin: float
    rows: list[ComparisonRow]


def compare_estimators(
    model: HeldOutOutputs,
    members: Mapping[str, HeldOutOutputs],
    *,
    train: LabeledExamples,
    validation: LabeledExamples,
    evaluation: LabeledExamples,
) -> Comparison | None:
    """Score all estimators on `evaluation`, whose outputs are `scored`. Return None if the metric is undefined."""
    target = model.target
    y_true = evaluation.y_true
    value = target.compute_primary_metric(model.scored, y_true)
    if value is None:
        return None
    is_single_node = len(evaluation.members) == 1
    get_groups = (lambda rows: evaluation.get_first_nodes(rows).numpy()) if is_single_node else None
    bootstrap = Bootstrap(len(y_true), target.num_outputs, get_groups)
    sample = bootstrap.sample
    y_sample = y_true[sample]
    model_values = bootstrap.resample_metric(target, model.scored[sample], y_sample)
    sample_value = target.compute_primary_metric(model.scored[sample], y_sample)
    rows = []
    for name, baseline_target, outputs in _iter_baselines(target, train, validation, evaluation, sample):
        baseline_value = baseline_target.compute_primary_metric(outputs, y_sample)
        if baseline_value is not None and sample_value is not None:
            baseline_values = bootstrap.resample_metric(baseline_target, outputs, y_sample)
            margin = bootstrap.compute_margin(model_values - baseline_values)
            # Both are scored on the same sample, and their difference is applied to the value of the full split.
            rows.append(ComparisonRow(name, value - sample_value + baseline_value, margin))
    for name, member in members.items():
        member_value = member.target.compute_primary_metric(member.scored, y_true)
        assert member_value is not None  # Only the labels decide whether it is defined.
        member_values = bootstrap.resample_metric(member.target, member.scored[sample], y_sample)
        margin = bootstrap.compute_margin(model_values - member_values)
        rows.append(ComparisonRow(name, member_value, margin))
    # A sample without errors has no variance, but its size still limits the precision.
    return Comparison(value, bootstrap.compute_margin(model_values) or Z_95 / len(y_true), rows)


def _iter_baselines(
    target: Target, train: LabeledExamples, validation: LabeledExamples, evaluation: LabeledExamples, sample: np.ndarray
) -> Iterator[tuple[str, Target, Tensor]]:
    """Yield the name and the calibrated target of each baseline, and its outputs for `sample` of `evaluation`."""
    uncalibrated = target.reuse_for_warm_start(target)
    labels = train.y_true[subsample_indices(len(train.y_true), _MAX_CONSTANT_EXAMPLES)]
    constant = torch.from_numpy(compute_constant_outputs(target, labels.numpy())).float()
    yield CONSTANT_NAME, uncalibrated, constant.repeat(len(sample), 1)
    for name, baseline in fit_baselines(uncalibrated, train, validation).items():
        yield name, baseline.target, baseline.predict(evaluation.gather_features(sample))
