"""Hyperparameter search for the tasks that learn from edges. Each trial is a whole fit on the same split."""

import logging
import math
import random
import time
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import torch

from graphsage.config import TrainConfig
from graphsage.errors import InputError, format_count
from graphsage.model.fitted_model import FittedModel
from graphsage.runtime.context import suppress_messages
from graphsage.tasks.link.task import EdgeTask
from graphsage.tasks.state import FitRequest
from graphsage.training.trainer import DivergedError

logger = logging.getLogger(__name__)

# A trial takes many seconds, so too few fit into the time limit for a model of the objective to pay off.
_CHOICES: dict[str, Sequence[object]] = {
    "hidden": (32, 64, 128, 256),
    "layers": (1, 2, 3),
    "aggr": ("mean", "gcn", "mean+max"),
    "lr": (0.001, 0.002, 0.004, 0.008, 0.016),
    "dropout": (0.0, 0.1, 0.3, 0.5),
    "patience": (3, 8, 16),
}
_CHANGED_OPTIONS_PER_TRIAL = 2
_MAX_PROPOSALS = 100  # Before the neighborhood of the best trial counts as exhausted.


def tune_edge_model(task: EdgeTask, request: FitRequest, deadline: float) -> FittedModel:
    """Fit the defaults, and then variations of the best options so far while a trial still fits before `deadline`."""
    start_time = time.monotonic()
    best_state = task.fit(request)
    best_error = task.get_validation_error(best_state)
    if best_error is None:
        raise InputError("tune needs validation examples, and there are too few edges to hold any out.")
    tried_configs = [request.config]
    best_config = request.config
    choices = _get_open_choices(request.config)
    rng = random.Random(request.config.seed)
    while time.monotonic() + (time.monotonic() - start_time) / len(tried_configs) < deadline:
        proposals = (_sample_nearby_config(best_config, choices, rng) for _ in range(_MAX_PROPOSALS))
        config = next((proposal for proposal in proposals if proposal not in tried_configs), None)
        if config is None:
            break
        tried_configs.append(config)
        torch.manual_seed(config.seed)
        try:
            with suppress_messages():
                state = task.fit(replace(request, config=config))
        except DivergedError:
            continue
        error = task.get_validation_error(state)
        if error is not None and math.isfinite(error) and error < best_error:
            best_state = state
            best_error = error
            best_config = config
            description = state.hyperparameters.describe()
            logger.info(f"Trial {len(tried_configs)}: validation error {error:.4f} with {description}.")
    logger.info(f"After {format_count(len(tried_configs), 'trial')}, chose {best_state.hyperparameters.describe()}.")
    return FittedModel(task, best_state)


def _get_open_choices(config: TrainConfig) -> dict[str, Sequence[object]]:
    """Return the choices for the options that the user did not set, or fix through another option."""
    choices = {name: values for name, values in _CHOICES.items() if getattr(config, name) is None}
    if config.fanout or "," in (config.aggr or ""):
        choices.pop("layers", None)
    return choices


def _sample_nearby_config(
    config: TrainConfig, choices: Mapping[str, Sequence[object]], rng: random.Random
) -> TrainConfig:
    names = rng.sample(list(choices), min(_CHANGED_OPTIONS_PER_TRIAL, len(choices)))
    values: dict[str, Any] = {name: rng.choice(choices[name]) for name in names}
    return replace(config, **values)
