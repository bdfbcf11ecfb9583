"""The sessions of the latest queries, so that the next query on the same graph does not encode it again."""

import threading
import weakref
from collections import deque
from collections.abc import Hashable
from typing import NamedTuple

from graphsage.tasks.inference_session import InferenceSession

MAX_CACHED_SESSIONS = 4  # Each holds an encoded graph.


class SessionKey(NamedTuple):
    """Everything that a session depends on. `model` and `source` are immutable, and are compared by identity."""

    model: object
    source: object
    options: Hashable


class _Entry(NamedTuple):
    model: weakref.ref[object]
    source: weakref.ref[object]
    options: Hashable
    sessions: list[InferenceSession]  # One session, until the model or the source is garbage collected.

    def matches_key(self, key: SessionKey) -> bool:
        return self.model() is key.model and self.source() is key.source and self.options == key.options


class SessionCache:
    """A least-recently-used cache. A query removes its session while it runs, so threads never share one."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._entries: deque[_Entry] = deque()

    def pop_session(self, key: SessionKey) -> InferenceSession | None:
        """Remove and return the session for `key`, or None if there is none."""
        with self._lock:
            return next(
                (entry.sessions.pop() for entry in self._entries if entry.sessions and entry.matches_key(key)), None
            )

    def put_session(self, key: SessionKey, session: InferenceSession) -> None:
        """Keep `session` while its model and source are alive, and evict the oldest one if the cache is full."""
        sessions = [session]

        def release_session(_: weakref.ref[object]) -> None:
            sessions.clear()

        model = weakref.ref(key.model, release_session)
        source = weakref.ref(key.source, release_session)
        with self._lock:
            self._entries = deque((entry for entry in self._entries if entry.sessions), MAX_CACHED_SESSIONS)
            self._entries.append(_Entry(model, source, key.options, sessions))
