"""The compute threads, which keep the event loop responsive: one for each queue of jobs."""

import asyncio
from collections import Counter
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from enum import StrEnum
from http import HTTPStatus
from typing import TypeVar

from graphsage.live.session import LiveSession
from graphsage.serve.errors import RequestRejectedError
from graphsage.serve.limits import MAX_PENDING_REQUESTS

ResultT = TypeVar("ResultT")

_IDLE_SECONDS = 0.05  # The server counts as idle after this long without a new job.
_ROWS_PER_REFRESH = 1024  # Small, because a request that arrives during a refresh waits for it.


class JobQueue(StrEnum):
    """The thread of a job. Only a job in `MAIN` may hold the session's lock for long."""

    MAIN = "main"
    EXPLAIN = "explain"
    BROWSE = "browse"


class Worker:
    """Runs jobs one at a time on each thread, and recomputes stale activations while there are none."""

    def __init__(self, session: LiveSession) -> None:
        self._pending_counts: Counter[JobQueue] = Counter()
        self._session = session
        self._executors = {
            queue: ThreadPoolExecutor(max_workers=1, thread_name_prefix=f"graphsage-{queue}") for queue in JobQueue
        }
        self._submitted_count = 0
        self._needs_refresh = asyncio.Event()

    @property
    def pending_count(self) -> int:
        """The number of jobs that are queued or running."""
        return sum(self._pending_counts[queue] for queue in JobQueue)

    async def run_job(self, job: Callable[[], ResultT], queue: JobQueue) -> ResultT:
        """Run `job` on the thread of `queue`, or reject it with 429 if that queue is full."""
        if self._pending_counts[queue] >= MAX_PENDING_REQUESTS:
            raise RequestRejectedError(
                HTTPStatus.TOO_MANY_REQUESTS,
                f"{MAX_PENDING_REQUESTS} requests are waiting already. Try again shortly.",
            )
        self._pending_counts[queue] += 1
        self._submitted_count += 1
        try:
            return await asyncio.get_running_loop().run_in_executor(self._executors[queue], job)
        finally:
            self._pending_counts[queue] -= 1

    def schedule_refresh(self) -> None:
        """Record that an update may have left stale activations."""
        self._needs_refresh.set()

    async def refresh_when_idle(self) -> None:
        """Recompute stale activations in small steps between requests, until this task is canceled."""
        loop = asyncio.get_running_loop()
        while await self._needs_refresh.wait():
            submitted_count = self._submitted_count
            await asyncio.sleep(_IDLE_SECONDS)
            while self._is_idle_since(submitted_count) and self._needs_refresh.is_set():
                self._needs_refresh.clear()
                may_have_stale_rows = await loop.run_in_executor(
                    self._executors[JobQueue.MAIN], self._session.refresh, _ROWS_PER_REFRESH
                )
                if may_have_stale_rows:
                    self._needs_refresh.set()

    def close(self) -> None:
        """Wait for the queued jobs, and stop the threads."""
        for executor in self._executors.values():
            executor.shutdown()

    def _is_idle_since(self, submitted_count: int) -> bool:
        return self._submitted_count == submitted_count and self.pending_count == 0
