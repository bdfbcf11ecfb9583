"""Rollback of in-place changes, for queries about nodes and edges that must not be stored."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager


class UndoLog:
    """Collects the inverse of each change during a dry run. All mutable state of one engine shares one log."""

    def __init__(self) -> None:
        self._undo_actions: list[Callable[[], object]] = []
        self.is_recording = False

    def record_undo(self, undo_action: Callable[[], object]) -> None:
        """Register the inverse of a change. Call this only while `is_recording` is true."""
        self._undo_actions.append(undo_action)

    @contextmanager
    def rollback_on_exit(self) -> Iterator[None]:
        """Record the changes made inside the block, and undo them in reverse order when it exits."""
        self.is_recording = True
        try:
            yield
        finally:
            self.is_recording = False
            while self._undo_actions:
                self._undo_actions.pop()()
