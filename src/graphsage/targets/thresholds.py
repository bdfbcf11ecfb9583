"""The decision threshold of a target, as the probability that users see."""

from dataclasses import replace

import scipy.special

from graphsage.config import validate_float
from graphsage.errors import InputError
from graphsage.targets.base import Target
from graphsage.targets.multiclass import MulticlassTarget
from graphsage.targets.multilabel import MultilabelTarget


def get_threshold(target: Target | None, positive_class: int | None) -> float | None:
    """Return the probability above which the positive class or a tag is predicted, or None for other targets.

    `positive_class` overrides the target's own.
    """
    sign = _get_logit_sign(target, positive_class)
    if not isinstance(target, MulticlassTarget | MultilabelTarget) or sign is None:
        return None
    return float(scipy.special.expit(sign * target.threshold))


def replace_threshold(target: Target | None, positive_class: int | None, probability: object) -> Target:
    """Return a copy of `target` for which `get_threshold` is `probability`."""
    sign = _get_logit_sign(target, positive_class)
    if not isinstance(target, MulticlassTarget | MultilabelTarget) or sign is None:
        raise InputError("`threshold` is for a label with two classes, or with tags. Leave it out.")
    return replace(target, threshold=sign * float(scipy.special.logit(validate_float("threshold", probability, 0, 1))))


def _get_logit_sign(target: Target | None, positive_class: int | None) -> int | None:
    """Return -1 if the stored threshold is on the log-odds of the other class, and None if there is no threshold."""
    if not isinstance(target, MulticlassTarget):
        return 1
    if target.num_outputs != 2:
        return None
    return 1 if (target.positive_class if positive_class is None else positive_class) else -1
