"""Hyperparameter search within a time limit, with Optuna."""

import logging
import math
import time
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING

from graphsage.config import validate_float
from graphsage.data.convert import GraphSource
from graphsage.errors import InputError, import_optional
from graphsage.model.fit import create_search_data, prepare_request, reject_options
from graphsage.model.fitted_model import FittedModel
from graphsage.model.options import record_options
from graphsage.model.tune_links import tune_edge_model
from graphsage.runtime.context import suppress_progress
from graphsage.tasks.data_module import DataModule
from graphsage.tasks.link.task import EdgeTask
from graphsage.tasks.predictor import Predictor
from graphsage.tasks.resolve import validate_role_options
from graphsage.training.defaults import resolve_hyperparameters
from graphsage.training.hyperparameters import Hyperparameters
from graphsage.training.model_selection import get_penalized_error
from graphsage.training.trainer import DivergedError, Trainer

if TYPE_CHECKING:
    import optuna

logger = logging.getLogger(__name__)

_MIN_MINUTES = 1e-3
_MAX_MINUTES = 1e5
_RANDOM_TRIALS = 8  # Before the sampler starts to model the objective.
_VALIDATIONS_BEFORE_PRUNING = 25
_MAX_PLAIN_DEPTH = 4  # A deeper network needs residual connections and normalization, and is slow unless narrow.
# For each continuous hyperparameter: minimum, maximum, and whether to sample on a log scale.
_FLOAT_RANGES = {"dropout": (0.0, 0.7, False), "lr": (1e-3, 2e-2, True), "weight_decay": (1e-6, 1e-2, True)}

Choice = str | int | float | bool | None


def tune_model(source: GraphSource, options: Mapping[str, object], *, minutes: float) -> FittedModel:
    """Return the best model found within `minutes`. The default presets are the first trials."""
    minutes = validate_float("minutes", minutes, _MIN_MINUTES, _MAX_MINUTES)
    model = _search_model(source, options, deadline=time.monotonic() + 60 * minutes)
    return record_options(model, source, options, minutes=minutes)


def _search_model(source: GraphSource, options: Mapping[str, object], *, deadline: float) -> FittedModel:
    import_optional("optuna", "tune")
    reject_options(options, ["time_limit"], operation="tune, which takes `minutes`")
    if options.get("estimator") == "trees":
        raise InputError("tune searches for a network, so it cannot go with `estimator='trees'`.")
    with prepare_request(source, options) as (task, request):
        validate_role_options(task, request.dataset, options)
        if isinstance(task, EdgeTask):
            return tune_edge_model(task, request, deadline)
        task, data_module = create_search_data(task, request, operation="tune")
        presets = task.choose_hyperparameters(data_module.stats, data_module.config)
        trees = data_module.fit_trees()
        trainer = _Search(data_module, presets, deadline).run()
        return FittedModel(task, data_module.build_fitted_state(trainer, trees))


class _Search:
    """An Optuna study over the hyperparameters that the user's options leave open."""

    def __init__(self, data_module: DataModule, presets: list[Hyperparameters], deadline: float) -> None:
        self._data_module = data_module
        self._presets = presets
        self._deadline = deadline
        self._choices = _get_categorical_choices(presets)
        self._best_trainer: Trainer[Predictor] | None = None

    def run(self) -> Trainer[Predictor]:
        """Run trials until the deadline, and at least one. Return the trainer of the best."""
        import optuna

        previous_verbosity = optuna.logging.get_verbosity()
        optuna.logging.set_verbosity(optuna.logging.ERROR)
        try:
            seed = self._data_module.config.seed % 2**32
            study = optuna.create_study(
                sampler=optuna.samplers.TPESampler(n_startup_trials=_RANDOM_TRIALS, seed=seed),
                pruner=optuna.pruners.MedianPruner(
                    n_startup_trials=3, n_warmup_steps=_VALIDATIONS_BEFORE_PRUNING, interval_steps=5
                ),
            )
            for preset_index, preset in enumerate(self._presets):
                study.enqueue_trial(self._project_preset(preset), user_attrs={"preset": preset_index})
            study.optimize(self._run_trial, n_trials=1)
            while time.monotonic() < self._deadline:
                study.optimize(self._run_trial, n_trials=1)
        finally:
            optuna.logging.set_verbosity(previous_verbosity)
        if self._best_trainer is None:
            raise InputError("Every trial diverged. Try a lower `lr`.")
        logger.info("After %d trials, chose %s.", len(study.trials), self._best_trainer.hyperparameters.describe())
        return self._best_trainer

    def _project_preset(self, preset: Hyperparameters) -> dict[str, object]:
        """Return the point of the search space that is nearest to `preset`."""
        values = preset.to_flat_dict()
        point = {name: values[name] for name, choices in self._choices.items() if values[name] in choices}
        for name, (minimum, maximum, _) in _FLOAT_RANGES.items():
            point[name] = min(max(values[name], minimum), maximum)
        return point

    def _suggest_hyperparameters(self, trial: "optuna.Trial") -> Hyperparameters:
        values = {name: trial.suggest_categorical(name, choices) for name, choices in self._choices.items()}
        for name, (minimum, maximum, is_log_scale) in _FLOAT_RANGES.items():
            values[name] = trial.suggest_float(name, minimum, maximum, log=is_log_scale)
        if "preset" in trial.user_attrs:
            return self._presets[trial.user_attrs["preset"]]
        suggestion = self._presets[0].override(**values)
        if suggestion.architecture.num_layers > _MAX_PLAIN_DEPTH:
            norm = suggestion.architecture.norm or "layer_norm"
            suggestion = suggestion.override(residual=True, norm=norm, hidden_channels=64)
        return resolve_hyperparameters(suggestion, self._data_module.stats, self._data_module.config)

    def _run_trial(self, trial: "optuna.Trial") -> float:
        import optuna

        trainer = self._data_module.create_trainer(self._suggest_hyperparameters(trial))
        validation_count = 0
        is_pruned = False

        def should_stop(trainer: Trainer[Predictor]) -> bool:
            nonlocal validation_count, is_pruned
            validation_count += 1
            trial.report(get_penalized_error(trainer), validation_count)
            is_pruned = "preset" not in trial.user_attrs and trial.should_prune()
            return is_pruned or time.monotonic() > self._deadline

        try:
            with suppress_progress():
                trainer.run(should_stop)
        except DivergedError:
            return math.inf
        self._record_trainer(trainer, trial.number)
        if is_pruned:
            raise optuna.TrialPruned
        return get_penalized_error(trainer)

    def _record_trainer(self, trainer: Trainer[Predictor], trial_index: int) -> None:
        if self._best_trainer is None or get_penalized_error(trainer) < get_penalized_error(self._best_trainer):
            self._best_trainer = trainer
            description = trainer.hyperparameters.describe()
            logger.info("Trial %d: validation error %.4f with %s.", trial_index + 1, trainer.best_error, description)


def _get_categorical_choices(presets: list[Hyperparameters]) -> dict[str, Sequence[Choice]]:
    is_full_batch = presets[0].sampling.fanout is None
    is_temporal = presets[0].is_temporal
    sampled_depths = (1, 2) if is_temporal else (2, 3)
    return {
        "num_layers": (2, 3, 4, 6, 8, 12) if is_full_batch else sampled_depths,
        "hidden_channels": (64, 128, 256),
        "aggr": ("mean", "gcn", "max", "mean+max", "mean+sum"),
        "norm": (None, "layer_norm", "batch_norm"),
        "residual": (False, True),
        "jk": (None, "cat", "max"),
        "shortcuts": (0,) if is_temporal else (0, 6),
        "known_labels": sorted({preset.input_embedding.known_labels for preset in presets}),
        "consistency_weight": sorted({preset.optimization.consistency_weight for preset in presets}),
        "input_dropout": (0.0, 0.5) if is_full_batch else (0.0,),
    }
