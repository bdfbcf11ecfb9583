"""The option `--config`, whose TOML file supplies the values of the flags that are not given."""

import difflib
from pathlib import Path
from typing import Annotated

import typer

from graphsage.errors import InputError, quote_value
from graphsage.io.toml import read_options

# What joins the elements of an array, for the flags that take them as one value.
_SEPARATORS = {"fanout": ",", "aggr": "+"}


def _load_defaults(context: typer.Context, path: Path | None) -> Path | None:
    """Make the options in the file at `path` the command's defaults. They are then parsed as flags are."""
    if path is None:
        return None
    parameters = {str(parameter.name): parameter for parameter in context.command.params if parameter.name != "config"}
    defaults: dict[str, str | list[str]] = {}
    for key, value in read_options(Path(path)).items():
        name = "from_model" if key == "from" else key
        if name not in parameters:
            close_matches = difflib.get_close_matches(name, parameters, n=1)
            hint = f" Did you mean {close_matches[0]!r}?" if close_matches else ""
            raise InputError(f"{path}: {context.command.name} has no option {quote_value(key)}.{hint}")
        arguments = _format_arguments(value)
        if parameters[name].multiple:
            defaults[name] = arguments
        elif name in _SEPARATORS or not isinstance(value, list | dict):
            defaults[name] = _SEPARATORS.get(name, "").join(arguments)
        else:
            raise InputError(f"{path}: {quote_value(key)} takes one value, not {quote_value(value)}.")
    context.default_map = defaults
    return path


def _format_arguments(value: object) -> list[str]:
    """Return a TOML value as it is written on the command line, with one string for each use of the flag."""
    if isinstance(value, dict):
        return [f"{name}={element}" for name, element in value.items()]
    if isinstance(value, bool):
        return ["on" if value else "off"]
    return [str(element) for element in value] if isinstance(value, list) else [str(value)]


ConfigOption = Annotated[
    Path | None,
    typer.Option(
        metavar="FILE",
        is_eager=True,
        callback=_load_defaults,
        help="Read options from TOML. A flag overrides the file.",
    ),
]
