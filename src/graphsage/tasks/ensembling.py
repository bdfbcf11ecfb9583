"""Weighing a network against trees on the validation examples, and how long the network is worth training."""

import logging
from collections.abc import Callable
from contextlib import AbstractContextManager
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from graphsage.config import TrainConfig
from graphsage.diagnostics.comparison import HeldOutOutputs
from graphsage.diagnostics.examples import LabeledExamples
from graphsage.diagnostics.names import NETWORK_NAME, TREES_NAME
from graphsage.features.aggregates.compute import get_aggregates
from graphsage.graph.utils import subsample_indices
from graphsage.runtime.context import get_deadline, use_deadline
from graphsage.targets.base import Target
from graphsage.tasks.blend import Blend, blend_outputs, get_temperature
from graphsage.tasks.tree_member import MAX_VALIDATION_EXAMPLES, TreeMember
from graphsage.training.model_selection import is_overfitting
from graphsage.training.trainer import Network, Trainer

logger = logging.getLogger(__name__)

_CANDIDATE_WEIGHTS = np.linspace(0, 1, 6).tolist()
_RESAMPLE_COUNT = 20
_MAX_RESAMPLED_OUTPUTS = 40_000
_MIN_MEMBER_WEIGHT = 0.12  # A member with less adds nothing that validation can measure.
_MAX_REPORT_ONLY_EXAMPLES = 50_000  # On more, trees that were left out are not scored just for the report.

# A network is hopeless if it would still trail the trees by this factor after this many times its recent progress.
_HOPELESS_ERROR_RATIO = 1.15
_PROGRESS_MULTIPLE = 2
_MIN_STEPS = 100
_MIN_VALIDATIONS = 4
_SELECTION_TIME_FRACTION = 0.55  # Of `time_limit`, if `refit` needs the rest.


class Ensemble(NamedTuple):
    """A model of a label.

    Attributes:
        blend: Its trees, or None if it is the network alone.
        outputs: Its calibrated target and held-out outputs.
        members: Those of the network alone and of the trees alone, by name, if both were fitted.
        tree_temperature: The divisor that calibrated the trees.
    """

    blend: Blend | None
    outputs: HeldOutOutputs
    members: dict[str, HeldOutOutputs]
    tree_temperature: float = 1.0

    def refit_blend(self, trees: TreeMember | None, target: Target, examples: LabeledExamples) -> Blend | None:
        """Return `blend` with the same weights, and with trees that are fitted to `examples`."""
        if self.blend is None or trees is None:
            return None
        return replace(self.blend, forest=trees.refit_forest(target, examples).scale_outputs(1 / self.tree_temperature))


def reserve_time_for_refit(config: TrainConfig) -> AbstractContextManager[None]:
    """Limit the training before `refit` to its part of `time_limit`."""
    return use_deadline(get_deadline(_SELECTION_TIME_FRACTION if config.refit else 1.0))


def create_stop_rule(trees: TreeMember | None, config: TrainConfig) -> Callable[[Trainer[Network]], bool]:
    """Return a test for whether more training of a network cannot change the predictions much."""

    def should_stop(trainer: Trainer[Network]) -> bool:
        errors = [record.val_error or 0.0 for record in trainer.progress.records]
        if config.epochs or config.patience:
            return False
        if is_overfitting(trainer.progress.records):
            return True
        if trees is None or len(errors) < _MIN_VALIDATIONS or trainer.step_count < _MIN_STEPS:
            return False
        if config.estimator == "trees" or trees.validation_error is None:
            return True
        recent_progress = min(errors[: len(errors) // 2]) - min(errors)
        return min(errors) - _PROGRESS_MULTIPLE * recent_progress > _HOPELESS_ERROR_RATIO * trees.validation_error

    return should_stop


def build_ensemble(
    network: HeldOutOutputs,
    trees: TreeMember | None,
    config: TrainConfig,
    *,
    validation: LabeledExamples,
    test: LabeledExamples,
) -> Ensemble:
    """Calibrate the members, choose their weights, and calibrate the result. No test label is read."""
    target = network.target
    network = network._replace(target=_calibrate_target(target, network.validation, validation))
    if trees is None:
        return Ensemble(None, network, {})
    forest = trees.forest

    def predict_trees(examples: LabeledExamples) -> Tensor:
        return torch.from_numpy(forest.predict(get_aggregates(trees.plan, examples.graph, examples.to_examples())))

    rows = subsample_indices(len(validation.y_true), MAX_VALIDATION_EXAMPLES)
    sample = validation.take_rows(rows)
    sample_outputs = predict_trees(sample)
    tree_target = _calibrate_target(target, sample_outputs, sample)
    tree_temperature = get_temperature(tree_target)
    network_weight = 0.0
    if config.estimator != "trees" and len(rows):
        network_outputs = network.validation[rows] / get_temperature(network.target)
        network_weight = _choose_network_weight(target, sample_outputs / tree_temperature, network_outputs, sample)
    if network_weight == 1:
        logger.info("The trees add nothing on the validation examples, so they are left out.")
        if len(validation.y_true) + len(test.y_true) > _MAX_REPORT_ONLY_EXAMPLES:
            return Ensemble(None, network, {})

    tree_member = HeldOutOutputs(tree_target, predict_trees(validation), predict_trees(test))
    members = {TREES_NAME: tree_member, NETWORK_NAME: network}
    if network_weight == 1:
        return Ensemble(None, network, members)
    blend = Blend(trees.plan, forest.scale_outputs(1 / tree_temperature), network_weight, network.target)
    logger.info(f"The model has {blend.describe()}.")
    validation_outputs = blend_outputs(blend, validation.graph, validation.to_examples(), lambda: network.validation)
    test_outputs = blend_outputs(blend, test.graph, test.to_examples(), lambda: network.test)
    outputs = HeldOutOutputs(
        _calibrate_target(target, validation_outputs, validation), validation_outputs, test_outputs
    )
    return Ensemble(blend, outputs, members, tree_temperature)


def _calibrate_target(target: Target, outputs: Tensor, examples: LabeledExamples) -> Target:
    """Calibrate to the weighted examples, unless the user's metric, which is unweighted, is to be optimized."""
    weights = examples.weights
    rows = slice(None) if weights is None or target.metric else _sample_weighted_rows(weights)
    return target.calibrate(outputs[rows], examples.y_true[rows], is_weighted=weights is not None)


def _sample_weighted_rows(weights: Tensor) -> Tensor:
    """Return as many indices as `weights`, in which each example occurs in proportion to its weight."""
    cumulative = weights.double().cumsum(0)
    return torch.searchsorted(cumulative, (torch.arange(len(weights)) + 0.5) * cumulative[-1] / len(weights))


def _choose_network_weight(
    target: Target, tree_outputs: Tensor, network_outputs: Tensor, examples: LabeledExamples
) -> float:
    """Return the mean of the best weights of bootstrap samples, which is less noisy than the best weight itself."""
    example_count = len(examples.y_true)
    sample_size = min(example_count, _MAX_RESAMPLED_OUTPUTS // target.num_outputs)
    generator = np.random.default_rng(0)

    def find_best_weight() -> float:
        rows = torch.from_numpy(generator.integers(example_count, size=sample_size))
        y_true = examples.y_true[rows]
        weights = None if examples.weights is None else examples.weights[rows]
        candidates = (tree_outputs[rows].lerp(network_outputs[rows], weight) for weight in _CANDIDATE_WEIGHTS)
        errors = [target.compute_validation_error(outputs, y_true, weights) for outputs in candidates]
        return float(_CANDIDATE_WEIGHTS[np.argmin(errors)])

    weight = round(float(np.mean([find_best_weight() for _ in range(_RESAMPLE_COUNT)])), 2)
    return weight if _MIN_MEMBER_WEIGHT <= weight <= 1 - _MIN_MEMBER_WEIGHT else float(round(weight))
