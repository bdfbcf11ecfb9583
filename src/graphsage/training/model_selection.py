"""Choosing among a few candidates by successive halving on their validation error."""

import logging
from collections.abc import Callable, Sequence
from itertools import pairwise
from typing import NamedTuple

from graphsage.training.history import ValidationRecord
from graphsage.training.hyperparameters import Hyperparameters
from graphsage.training.trainer import Network, Trainer

logger = logging.getLogger(__name__)


class Rung(NamedTuple):
    """At `epoch`, a candidate is pruned if its error exceeds `max_error_ratio` times the best one."""

    epoch: int
    max_error_ratio: float


RUNGS = (Rung(60, 1.5), Rung(160, 1.15), Rung(320, 1.03))
# Known labels tie a model to its graph, so their gain must be more than noise.
KNOWN_LABELS_PENALTY = 1.12

# After the first rung, a candidate is expected to gain at most this multiple of its gain in the last third of its
# training, as it would if its excess error fell in inverse proportion to the epochs.
_REMAINING_GAIN_MULTIPLE = 2
# A network overfits if its validation error has risen this many times in a row, to this multiple of its lowest.
_OVERFITTING_VALIDATIONS = 5
_OVERFITTING_ERROR_RATIO = 1.05


def get_penalized_error(trainer: Trainer[Network]) -> float:
    """Return the best validation error, increased for a network that reads known labels."""
    return trainer.best_error * _get_penalty(trainer)


def _get_penalty(trainer: Trainer[Network]) -> float:
    return KNOWN_LABELS_PENALTY if trainer.hyperparameters.input_embedding.known_labels else 1.0


def is_overfitting(records: Sequence[ValidationRecord]) -> bool:
    """Return whether the validation error rises steadily while the training loss falls, unlike in a loss spike."""
    errors = [record.val_error or 0.0 for record in records]
    if len(errors) <= _OVERFITTING_VALIDATIONS or errors[-1] <= _OVERFITTING_ERROR_RATIO * min(errors):
        return False
    start = -_OVERFITTING_VALIDATIONS - 1
    is_rising = all(earlier < later for earlier, later in pairwise(errors[start:]))
    return is_rising and records[-1].train_loss < records[start].train_loss


def estimate_final_error(records: Sequence[ValidationRecord]) -> float:
    """Return an optimistic estimate of the lowest validation error that further training can reach."""
    errors = [record.val_error or 0.0 for record in records]
    recent_gain = min(errors[: max(2 * len(errors) // 3, 1)]) - min(errors)
    return min(errors) - _REMAINING_GAIN_MULTIPLE * recent_gain


def select_best_trainer(
    candidates: Sequence[Hyperparameters],
    create_trainer: Callable[[Hyperparameters], Trainer[Network]],
    should_stop: Callable[[Trainer[Network]], bool],
) -> Trainer[Network]:
    """Train the candidates rung by rung, and return the trainer of the best one, trained to its end.

    `should_stop` is called after each validation, and may end a candidate's training early.
    """
    trainers = [create_trainer(candidate) for candidate in candidates]
    if len(trainers) == 1:
        return trainers[0].run(should_stop)

    survivors = trainers
    for rung in RUNGS:
        if len(survivors) > 1:
            survivors = _run_rung(survivors, rung, should_stop)
    best = min(survivors, key=get_penalized_error).run(should_stop)

    logger.info("Compared on the validation examples (error, hyperparameters):")
    for trainer in trainers:
        marker = "chose" if trainer is best else ""
        logger.info(f"  {marker:5} {trainer.best_error:.4f}  {trainer.hyperparameters.describe()}")
    return best


def _run_rung(
    trainers: Sequence[Trainer[Network]], rung: Rung, should_stop: Callable[[Trainer[Network]], bool]
) -> list[Trainer[Network]]:
    """Train up to the rung's epoch, and return the trainers that are not pruned."""

    def should_pause(trainer: Trainer[Network]) -> bool:
        return trainer.epoch >= rung.epoch or should_stop(trainer) or _should_prune_early(trainer, trainers)

    for trainer in trainers:
        trainer.run(should_pause)
    return [
        trainer
        for trainer in trainers
        if get_penalized_error(trainer) <= rung.max_error_ratio * _get_reference_error(trainer, trainers)
        and not _should_prune_early(trainer, trainers)
    ]


def _should_prune_early(trainer: Trainer[Network], trainers: Sequence[Trainer[Network]]) -> bool:
    """Return whether `trainer` improves too slowly to reach an error that another one has reached already."""
    if trainer.epoch < RUNGS[0].epoch:
        return False
    final_error = estimate_final_error(trainer.progress.records) * _get_penalty(trainer)
    return final_error > RUNGS[-1].max_error_ratio * min(map(get_penalized_error, trainers))


def _get_reference_error(trainer: Trainer[Network], trainers: Sequence[Trainer[Network]]) -> float:
    """Return the lowest penalized error to prune `trainer` against.

    Other trainers with known labels are ignored, because they converge faster at first.
    """
    return min(
        get_penalized_error(other)
        for other in trainers
        if other is trainer or not other.hyperparameters.input_embedding.known_labels
    )
