"""The record of the options that train a model again."""

from collections.abc import Mapping
from dataclasses import fields, replace

from graphsage.config import ColumnRoles, TrainConfig
from graphsage.data.convert import GraphSource
from graphsage.data.table_source import TableSource
from graphsage.model.fitted_model import FittedModel
from graphsage.tasks.resolve import get_array_options


def record_options(
    model: FittedModel, source: GraphSource, options: Mapping[str, object], **extra: float
) -> FittedModel:
    """Return `model` with the options of its training in `state.options`, as JSON-compatible values.

    What was chosen from the data is left out, because the same data leads to the same choice. So are data, such as
    `labels` and arrays, and the fields of `RuntimeConfig`.

    Args:
        model: The result of training.
        source: The training graph, which may have come with column roles.
        options: The options that the user gave.
        extra: Other keywords of the call to record.
    """
    array_roles = get_array_options(options)
    roles = ColumnRoles.from_options({name: value for name, value in options.items() if name not in array_roles})
    if isinstance(source, TableSource):
        roles = roles.with_defaults(source.given_roles)
    roles = replace(roles, schema=model.state.roles.schema)  # The text, because the file may change.
    config = TrainConfig.from_options(options)

    recorded: dict[str, object] = {}
    for group in (roles, config):
        for field in fields(group):
            value = getattr(group, field.name)
            if value != field.default and field.name not in array_roles:
                recorded[field.name] = list(value) if isinstance(value, tuple) else value
    if options.get("directed") is not None:  # False overrides the graph's own value.
        recorded["directed"] = bool(options["directed"])
    if options.get("as_of") is not None:
        recorded["as_of"] = str(options["as_of"])
    return FittedModel(model.task, replace(model.state, options={**recorded, "seed": config.seed, **extra}))
