"""The options of a run that starts from another model's weights."""

from collections.abc import Mapping
from dataclasses import fields

from graphsage.config import ColumnRoles, TrainConfig
from graphsage.errors import InputError, quote_value
from graphsage.tasks.resolve import get_array_options
from graphsage.tasks.state import FittedState
from graphsage.tasks.warm_start import SCHEDULE_OPTIONS
from graphsage.training.defaults import get_overrides

# These describe one run's data, so they are never taken from the base model. Its batch size is inherited through
# its hyperparameters instead, where it is already the total over all workers.
_UNINHERITED_OPTIONS = ("id", "source", "target", "split", "sample_weight", "sample", "batch_size", "time_limit")
# These may differ from the base model's, because they change neither the network's shape nor its inputs.
_OBJECTIVE_OPTIONS = ("estimator", "metric", "class_weight", "refit")
_ADJUSTABLE_OPTIONS = (*_UNINHERITED_OPTIONS, *SCHEDULE_OPTIONS, *_OBJECTIVE_OPTIONS, "seed", "inductive", "unlabeled")


def inherit_options(base_state: FittedState, options: Mapping[str, object]) -> dict[str, object]:
    """Return `options`, completed with those of the base model.

    Raises:
        InputError: If a given option would change the network's shape or its inputs.
    """
    arrays = get_array_options(options)
    given = {name: value for name, value in options.items() if name not in arrays and value is not None}
    merged = dict(options)
    for base_group in (base_state.roles, base_state.config):
        given_group = type(base_group).from_options(given)
        for field in fields(base_group):
            name = field.name
            if name in given:
                _validate_unchanged(base_state, base_group, name, getattr(given_group, name))
            elif name not in arrays and name not in _UNINHERITED_OPTIONS:
                merged[name] = getattr(base_group, name)
    return merged


def _validate_unchanged(
    base_state: FittedState, base_group: ColumnRoles | TrainConfig, name: str, value: object
) -> None:
    """Raise unless `value` is adjustable, or equals what the base model was given or chose by itself."""
    if name in _ADJUSTABLE_OPTIONS or value == getattr(base_group, name):
        return
    if isinstance(base_group, TrainConfig):
        overrides = get_overrides(TrainConfig.from_options({name: value}))
        if overrides and overrides.items() <= base_state.hyperparameters.to_flat_dict().items():
            return
    raise InputError(
        f"`{name}` is {quote_value(value)}, which differs from the earlier model's. "
        "Leave it out, or train without `from_model`."
    )
