"""Exceptions for input that the user can fix, and helpers that format their messages."""

import importlib
from collections.abc import Iterable
from itertools import islice
from types import ModuleType


class InputError(ValueError):
    """Invalid input. The message names the location, the cause and the remedy; commands exit with status 2."""


class CorruptFileError(InputError):
    """A saved model, store or server state that cannot be read."""


def quote_value(value: object, *, max_length: int = 60) -> str:
    """Format a user's value for a message: truncated, and if it is a string, quoted and escaped."""
    text = str(value)
    if len(text) > max_length:
        text = text[:max_length] + "..."
    return repr(text) if isinstance(value, str) else text


def format_examples(values: Iterable[object], *, max_count: int = 5) -> str:
    """Quote the first `max_count` values, and say whether there are more."""
    examples = list(islice(values, max_count + 1))
    text = ", ".join(quote_value(value) for value in examples[:max_count])
    return f"{text} and more" if len(examples) > max_count else text


def format_count(count: int, noun: str) -> str:
    """Format a count with a noun that has a regular plural, such as "1 node" or "2,000 nodes"."""
    suffix = "" if count == 1 else "s"
    return f"{count:,} {noun}{suffix}"


def import_optional(module_name: str, extra: str) -> ModuleType:
    """Import an optional dependency, or raise an `InputError` that names the `extra` which installs it."""
    try:
        return importlib.import_module(module_name)
    except ModuleNotFoundError:
        raise InputError(f"This needs {module_name}. Install it with: pip install 'graphsage[{extra}]'") from None
