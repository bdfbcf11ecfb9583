"""TOML files of options, for `config`, and the TOML form of a value."""

import json
import tomllib
from collections.abc import Mapping
from pathlib import Path

from graphsage.errors import InputError


def read_options(path: Path) -> dict[str, object]:
    """Return the options in the TOML file at `path` by their Python keyword. A key may have hyphens, as a flag does."""
    if not path.is_file():
        raise InputError(f"There is no file {path} for `config`.")
    try:
        document = tomllib.loads(path.read_text("utf-8-sig"))
    except (tomllib.TOMLDecodeError, UnicodeDecodeError) as error:
        raise InputError(f"{path} is not valid TOML: {error}.") from None
    options = {key.replace("-", "_"): value for key, value in document.items()}
    if len(options) < len(document):
        raise InputError(f"{path} has an option twice, once with hyphens and once with underscores. Remove one.")
    return options


def format_options(options: Mapping[str, object]) -> str:
    """Return the text that `read_options` parses to `options`."""
    return "".join(f"{name} = {format_toml_value(value)}\n" for name, value in options.items())


def format_toml_value(value: object) -> str:
    """JSON's strings, numbers, arrays and booleans are valid TOML, except that TOML escapes the delete character."""
    return json.dumps(value, ensure_ascii=False).replace("\x7f", "\\u007f")
