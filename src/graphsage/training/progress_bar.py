"""Training progress: a bar in a terminal or notebook, and otherwise an occasional log line."""

import html
import logging
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from importlib.util import find_spec
from typing import NamedTuple

from graphsage.runtime.context import is_quiet

logger = logging.getLogger(__name__)

LOG_INTERVAL_SECONDS = 15
_REFRESHES_PER_SECOND = 4


class ProgressBar(NamedTuple):
    advance: Callable[[], None]
    set_status: Callable[[str], None]


@contextmanager
def show_progress(*, completed_steps: int, total_steps: int) -> Iterator[ProgressBar]:
    """Display progress on standard error, or in the output of a notebook's cell, until the context exits."""
    if not is_quiet() and _is_notebook():
        notebook_bar = _NotebookBar(completed_steps, total_steps)
        try:
            yield ProgressBar(notebook_bar.advance, notebook_bar.set_status)
        finally:
            notebook_bar.close()
        return
    if is_quiet() or not sys.stderr.isatty() or not find_spec("rich"):
        yield _create_log_reporter()
        return

    from rich.console import Console
    from rich.progress import BarColumn, Progress, TextColumn, TimeElapsedColumn

    with Progress(
        TextColumn("{task.description}"),
        BarColumn(),
        TimeElapsedColumn(),
        console=Console(stderr=True),
        transient=True,
        refresh_per_second=_REFRESHES_PER_SECOND,
        redirect_stdout=False,
    ) as progress:
        bar_id = progress.add_task("Training", total=total_steps, completed=completed_steps)
        yield ProgressBar(
            advance=lambda: progress.advance(bar_id),
            set_status=lambda status: progress.update(bar_id, description=status),
        )


def _is_notebook() -> bool:
    if "ipykernel" not in sys.modules:
        return False
    from IPython import get_ipython

    return hasattr(get_ipython(), "kernel")


class _NotebookBar:
    """An HTML bar that is updated in place. Unlike Rich's, it needs no widget extension."""

    def __init__(self, completed_steps: int, total_steps: int) -> None:
        from IPython.display import display

        self._completed_steps = completed_steps
        self._total_steps = total_steps
        self._status = "Training"
        self._next_refresh_time = 0.0
        self._handle = display(self._render_bundle(), raw=True, display_id=True)

    def advance(self) -> None:
        self._completed_steps += 1
        if time.perf_counter() >= self._next_refresh_time:
            self._handle.update(self._render_bundle(), raw=True)
            self._next_refresh_time = time.perf_counter() + 1 / _REFRESHES_PER_SECOND

    def set_status(self, status: str) -> None:
        self._status = status

    def close(self) -> None:
        self._handle.update({"text/plain": ""}, raw=True)

    def _render_bundle(self) -> dict[str, str]:
        bar = f'<progress value="{self._completed_steps}" max="{self._total_steps}"></progress>'
        return {"text/html": f"{bar} {html.escape(self._status)}", "text/plain": self._status}


def _create_log_reporter() -> ProgressBar:
    next_log_time = time.perf_counter() + LOG_INTERVAL_SECONDS

    def log_status(status: str) -> None:
        nonlocal next_log_time
        if time.perf_counter() > next_log_time:
            logger.info(status)
            next_log_time = time.perf_counter() + LOG_INTERVAL_SECONDS

    return ProgressBar(advance=lambda: None, set_status=log_status)
