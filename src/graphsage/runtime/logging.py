"""The handler that prints the records of the "graphsage" logger to standard error.

Modules log through `logging.getLogger(__name__)`: INFO for progress and decisions, and WARNING for facts about the
data that the user must see even in a quiet run. Importing this module installs the handler, and `runtime.context`
adds the filter that applies the verbosity.
"""

import logging
import sys
from collections.abc import Iterator
from contextlib import contextmanager


def escape_control_characters(text: str) -> str:
    """Escape every unprintable character except the newline, so that a user's data cannot control the terminal."""
    return "".join(
        character if character.isprintable() or character == "\n" else repr(character)[1:-1] for character in text
    )


class StderrHandler(logging.Handler):
    """Prints to whatever `sys.stderr` is at the time, because notebooks and progress bars replace it."""

    def emit(self, record: logging.LogRecord) -> None:
        message = self.format(record)
        if record.levelno == logging.WARNING:
            message = f"Notice: {message}"
        print(escape_control_characters(message), file=sys.stderr)


def _install_handler() -> StderrHandler:
    handler = StderrHandler()
    package_logger = logging.getLogger("graphsage")
    package_logger.addHandler(handler)
    if package_logger.level == logging.NOTSET:
        package_logger.setLevel(logging.INFO)
    package_logger.propagate = False  # An application with a root handler would print every message twice.
    return handler


stderr_handler = _install_handler()


@contextmanager
def use_log_formatter(formatter: logging.Formatter) -> Iterator[None]:
    """Format the messages of all threads with `formatter`. The handler still adds the prefix and the escapes."""
    previous_formatter = stderr_handler.formatter
    stderr_handler.setFormatter(formatter)
    try:
        yield
    finally:
        stderr_handler.setFormatter(previous_formatter)
