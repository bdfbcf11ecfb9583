"""Fitting the trees of a model: several forests on the aggregates, of which validation keeps the useful ones."""

import logging
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from graphsage.boosting.binning import bin_features
from graphsage.boosting.booster import BoostingParams, TrainingSet, ValidationSet, fit_forest
from graphsage.boosting.forest import Forest
from graphsage.config import TrainConfig
from graphsage.diagnostics.examples import LabeledExamples
from graphsage.errors import InputError, format_count
from graphsage.features.aggregates.compute import compute_aggregates, get_aggregates
from graphsage.features.aggregates.plan import AggregatePlan, Examples
from graphsage.features.aggregates.source import GraphSource
from graphsage.graph import TensorGraph
from graphsage.graph.edge_set import remove_edges
from graphsage.graph.utils import subsample_indices
from graphsage.graph.validation import as_tensor
from graphsage.runtime.context import get_deadline, get_process_group
from graphsage.targets.base import Target
from graphsage.targets.multiclass import MulticlassTarget
from graphsage.tasks.blend import Blend
from graphsage.tasks.link.edges import EdgeList

logger = logging.getLogger(__name__)

MAX_VALIDATION_EXAMPLES = 20_000

# With fewer examples, trees learn little, and validation cannot weigh them against the network.
_MIN_TRAINING_EXAMPLES = 100
_MIN_VALIDATION_EXAMPLES = 20
_MAX_OUTPUTS = 100
# Trees fit many classes of a long vector slowly, and worse than a network, which can take linear combinations.
_MIN_EMBEDDING_LENGTH = 64
_MAX_EMBEDDING_OUTPUTS = 10
_MAX_TRAINING_EXAMPLES = 100_000
_MAX_TRAINING_VALUES = 1 << 25
_MAX_TRAINING_OUTPUTS = 1 << 19
# With more examples, a larger learning rate generalizes as well, and needs fewer trees.
_MANY_EXAMPLES = 40_000
_LARGE_DATA_LEARNING_RATE = 0.1
_LARGE_DATA_TREES = 600
_EDGE_FOLD_COUNT = 5
_UNVALIDATED_TREES = 100
_MAX_INHERITED_TREES = 4000
_TIME_FRACTION = 0.4  # Of what remains of `time_limit`.
_ERROR_TOLERANCE = 1.01  # Averaging reduces variance, so a forest is kept even if it seems to cost this little.


class _Candidate(NamedTuple):
    """A forest and its validation outputs. `params` is None for the trees of a base model."""

    params: BoostingParams | None
    forest: Forest
    outputs: Tensor


@dataclass(frozen=True, eq=False)
class TreeMember:
    """The result of `fit_tree_member`.

    Attributes:
        plan: The inputs of the trees.
        candidates: The forests that are averaged.
        validation_error: The error of their mean, or None without validation examples.
    """

    plan: AggregatePlan
    candidates: list[_Candidate]
    validation_error: float | None

    @property
    def forest(self) -> Forest:
        return _average_forests([candidate.forest for candidate in self.candidates])

    def refit_forest(self, target: Target, examples: LabeledExamples) -> Forest:
        """Return the mean of forests of the same sizes, fitted to `examples`."""
        schedules = [
            replace(params, max_trees=len(forest)) for params, forest, _ in self.candidates if params is not None
        ]
        inherited = [forest for params, forest, _ in self.candidates if params is None]
        train = _build_training_set(self.plan, target, examples)
        return _average_forests(inherited + _fit_forests(target, train, None, schedules))


def fit_tree_member(
    get_plan: Callable[[], AggregatePlan | None],
    target: Target,
    config: TrainConfig,
    *,
    train: LabeledExamples,
    validation: LabeledExamples,
    base_blend: Blend | None,
) -> TreeMember | None:
    """Fit the trees, or return None if `config.estimator` or the data leaves them out.

    Args:
        get_plan: Returns the aggregates, or None if the examples have none.
        target: The label's encoding.
        config: The training options.
        train: The examples to learn from, of which a bounded sample is used.
        validation: The examples for early stopping.
        base_blend: The trees of a warm start, which compete with the new ones.

    Raises:
        InputError: If `config.estimator` is "trees", and the data does not allow any.
    """
    is_required = config.estimator == "trees"
    is_small = len(train.y_true) < _MIN_TRAINING_EXAMPLES or len(validation.y_true) < _MIN_VALIDATION_EXAMPLES
    if config.estimator == "network" or (is_small and not is_required and base_blend is None):
        return None
    plan = get_plan() if target.num_outputs <= _MAX_OUTPUTS else None
    if plan is None:
        if is_required:
            raise InputError(
                f"`estimator='trees'` needs a label of nodes or edges with at most {_MAX_OUTPUTS} classes, and inputs "
                "other than text, embeddings or grids. Leave out `estimator`."
            )
        return None
    if not is_required and target.num_outputs > _MAX_EMBEDDING_OUTPUTS and _has_embedding_input(plan):
        return None

    training_set = _build_training_set(plan, target, train)
    schedules = _list_schedules(plan, len(train.y_true), config.seed)
    if not len(validation.y_true):
        schedules = [replace(params, max_trees=_UNVALIDATED_TREES) for params in schedules[:1]]
        (forest,) = _fit_forests(target, training_set, None, schedules)
        return TreeMember(plan, [_Candidate(schedules[0], forest, torch.empty(0))], None)

    validation_set = _build_validation_set(plan, target, validation)
    forests = _fit_forests(target, training_set, validation_set, schedules)
    pairs: list[tuple[BoostingParams | None, Forest]] = list(zip(schedules, forests, strict=True))
    if base_blend is not None and _can_inherit_forest(base_blend, plan, target):
        pairs.append((None, base_blend.forest))
    candidates = [
        _Candidate(params, forest, torch.from_numpy(forest.predict(validation_set.x))) for params, forest in pairs
    ]
    chosen, error = _choose_candidates(candidates, validation_set.compute_error)
    shared_error = torch.tensor(error, dtype=torch.float64)
    get_process_group().broadcast(shared_error)  # It decides when all workers stop training the network.
    member = TreeMember(plan, chosen, float(shared_error))
    logger.info(
        f"Boosted {format_count(len(member.forest), 'tree')} on {format_count(plan.width, 'neighborhood aggregate')}: "
        f"validation error {error:.4f}."
    )
    return member


def _has_embedding_input(plan: AggregatePlan) -> bool:
    """Return whether the examples' own values are mostly the elements of vectors, which are named `x[0]` and so on."""
    values = [value for endpoint in plan.endpoints for value in endpoint.values]
    element_count = sum(value.name.endswith("]") for value in values)
    return element_count >= max(_MIN_EMBEDDING_LENGTH, len(values) / 2)


def _list_schedules(plan: AggregatePlan, example_count: int, seed: int) -> list[BoostingParams]:
    """Return forests that differ in how far they look, because distant aggregates may only add noise or drift."""
    hops = np.array([feature.hops for feature in plan.features])
    radii = sorted({min(int(hops.max()), radius) for radius in (0, 1, plan.radius)}, reverse=True)
    schedules = [BoostingParams(features=np.flatnonzero(hops <= radius)) for radius in radii if (hops <= radius).any()]
    schedules.insert(1, BoostingParams(features=np.flatnonzero(hops <= 1), has_random_thresholds=True))
    if example_count > _MANY_EXAMPLES:
        schedules = [
            replace(params, learning_rate=_LARGE_DATA_LEARNING_RATE, max_trees=_LARGE_DATA_TREES)
            for params in schedules
        ]
    return [replace(params, seed=seed + index) for index, params in enumerate(schedules)]


def _can_inherit_forest(base_blend: Blend, plan: AggregatePlan, target: Target) -> bool:
    has_same_outputs = base_blend.network_target.reuse_for_warm_start(target).select_metric(target.metric) == target
    return has_same_outputs and base_blend.plan == plan and len(base_blend.forest) <= _MAX_INHERITED_TREES


def _fit_forests(
    target: Target, train: TrainingSet, validation: ValidationSet | None, schedules: Sequence[BoostingParams]
) -> list[Forest]:
    """Fit each forest on one thread, so that the results do not depend on the number of threads."""
    deadline = get_deadline(_TIME_FRACTION)
    with ThreadPoolExecutor(torch.get_num_threads()) as pool:
        return list(
            pool.map(lambda params: fit_forest(target, train, validation, params, deadline=deadline), schedules)
        )


def _average_forests(forests: Sequence[Forest]) -> Forest:
    return Forest.concatenate(forests).scale_outputs(1 / len(forests))


def _choose_candidates(
    candidates: Sequence[_Candidate], compute_error: Callable[[Tensor], float]
) -> tuple[list[_Candidate], float]:
    """Add the candidates to the mean from best to worst, unless they increase its error. Return that error too."""
    best, *others = sorted(candidates, key=lambda candidate: compute_error(candidate.outputs))
    chosen = [best]
    error = compute_error(best.outputs)
    for candidate in others:
        new_error = compute_error(torch.stack([outputs for _, _, outputs in (*chosen, candidate)]).mean(0))
        if new_error <= _ERROR_TOLERANCE * error:
            chosen.append(candidate)
            error = new_error
    return chosen, error


def _build_training_set(plan: AggregatePlan, target: Target, train: LabeledExamples) -> TrainingSet:
    max_size = min(
        _MAX_TRAINING_EXAMPLES, _MAX_TRAINING_VALUES // plan.width, _MAX_TRAINING_OUTPUTS // target.num_outputs
    )
    rows, weights = _sample_training_rows(target, train, max_size)
    examples = train.to_examples()[rows]
    if len(examples.endpoints) == 2 and not plan.is_temporal:
        x = _compute_aggregates_by_fold(plan, train.graph, examples)
    else:
        x = get_aggregates(plan, train.graph, examples)
    return TrainingSet(bin_features(np.asarray(x)), train.y_true[rows], weights)


def _sample_training_rows(target: Target, train: LabeledExamples, max_size: int) -> tuple[np.ndarray, Tensor | None]:
    """Return at most `max_size` rows and their weights. A rare class gets up to half of them, at a lower weight."""
    example_count = len(train.y_true)
    if example_count <= max_size or not isinstance(target, MulticlassTarget) or target.rare_class is None:
        rows = subsample_indices(example_count, max_size)
        return rows, None if train.weights is None else train.weights[rows]
    is_rare = (train.y_true == target.rare_class).numpy()
    weights = np.zeros(example_count, np.float32)
    for stratum in (np.flatnonzero(is_rare), np.flatnonzero(~is_rare)):
        sample = subsample_indices(len(stratum), max_size // 2)
        weights[stratum[sample]] = len(stratum) / max(len(sample), 1)
    rows = np.flatnonzero(weights)
    row_weights = torch.from_numpy(weights[rows]) * (1 if train.weights is None else train.weights[rows])
    return rows, row_weights / row_weights.mean()


def _compute_aggregates_by_fold(plan: AggregatePlan, graph: TensorGraph, examples: Examples) -> np.ndarray:
    """Compute each edge's aggregates on a graph without it, as those of a held-out edge are."""
    x = np.empty((len(examples), plan.width), np.float32)
    for fold in range(min(_EDGE_FOLD_COUNT, len(examples))):
        rows = slice(fold, None, _EDGE_FOLD_COUNT)
        edges = EdgeList(*(as_tensor(nodes[rows].copy()) for nodes in examples.endpoints))
        visible_graph = graph.with_relations(remove_edges(graph.relations, edges.to_edge_set(graph.num_nodes)))
        x[rows] = compute_aggregates(plan, GraphSource(plan, visible_graph), examples[rows])
    return x


def _build_validation_set(plan: AggregatePlan, target: Target, validation: LabeledExamples) -> ValidationSet:
    sample = validation.take_rows(subsample_indices(len(validation.y_true), MAX_VALIDATION_EXAMPLES))
    x = get_aggregates(plan, sample.graph, sample.to_examples())
    return ValidationSet(x, lambda outputs: target.compute_validation_error(outputs, sample.y_true, sample.weights))
