"""The `graphsage` command. Each command imports PyTorch inside its function, so that `--help` is instant."""

import atexit
import gc
import io
import os
import sys

from graphsage.cli.app import create_app, list_option_names
from graphsage.cli.flags import FlagFormatter, replace_keywords_with_flags
from graphsage.errors import InputError
from graphsage.runtime.logging import escape_control_characters, use_log_formatter

_BAD_INPUT_STATUS = 2
# Importing PyTorch creates a million objects that live until exit. Scanning them would cost half a second.
_GC_THRESHOLD = 200_000


def _skip_final_collection() -> None:
    if "triton" not in sys.modules:  # Triton reports objects that are never collected as leaks.
        gc.freeze()


def _configure_output_streams() -> None:
    """Write UTF-8 to pipes and files, whose default on Windows is a legacy code page, and never fail on a character."""
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            keeps_encoding = stream.isatty() or "PYTHONIOENCODING" in os.environ
            stream.reconfigure(encoding=None if keeps_encoding else "utf-8", errors="backslashreplace")


def main() -> None:
    """Run the command in `sys.argv`, and exit."""
    _configure_output_streams()
    gc.set_threshold(_GC_THRESHOLD)
    atexit.register(_skip_final_collection)
    # Arrow's allocator would reserve a gigabyte at a time, which counts against a limit on the process.
    os.environ.setdefault("MIMALLOC_ARENA_RESERVE", "64MiB")
    app = create_app()
    option_names = list_option_names(app)
    try:
        with use_log_formatter(FlagFormatter(option_names)):
            app(prog_name="graphsage")
    except (InputError, OSError) as error:
        message = replace_keywords_with_flags(str(error), option_names)
        print(escape_control_characters(f"Error: {message}"), file=sys.stderr)
        sys.exit(_BAD_INPUT_STATUS)
