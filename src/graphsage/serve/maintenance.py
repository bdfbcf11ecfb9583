"""The jobs that run beside the requests: compaction, and replacement of the model."""

import asyncio
import logging
import sqlite3
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from http import HTTPStatus

from graphsage.io.update_log import UpdateLog
from graphsage.live.session import LiveSession
from graphsage.live.state import compact_state
from graphsage.model.fitted_model import FittedModel
from graphsage.serve.errors import RequestRejectedError

logger = logging.getLogger(__name__)


class Maintenance:
    """Runs one job at a time, on a thread of its own. Call its methods from the event loop.

    Attributes:
        compaction_count: The number of times that the state has been compacted.
    """

    def __init__(
        self, session: LiveSession, update_log: UpdateLog | None, load_model: Callable[[], FittedModel] | None
    ) -> None:
        self.compaction_count = 0
        self._session = session
        self._update_log = update_log
        self._load_model = load_model
        self._executor = ThreadPoolExecutor(max_workers=1, thread_name_prefix="graphsage-maintenance")
        self._scheduled_compaction: Future[None] | None = None

    def schedule_compaction(self) -> None:
        """Compact the state and the session in the background, if either has accumulated enough updates."""
        if self._update_log is None or not (self._update_log.needs_compaction or self._session.needs_compaction):
            return
        if self._scheduled_compaction is None or self._scheduled_compaction.done():
            self._scheduled_compaction = self._executor.submit(self._compact_if_needed, self._update_log)

    async def compact_now(self) -> None:
        """Compact the state and the session, and wait for that."""
        if self._update_log is None:
            raise RequestRejectedError(HTTPStatus.CONFLICT, "This server was started without a `state` directory.")
        try:
            await asyncio.wrap_future(self._executor.submit(self._compact_state, self._update_log))
        except sqlite3.OperationalError as error:
            raise RequestRejectedError(
                HTTPStatus.INSUFFICIENT_STORAGE, f"The state could not be compacted, and is unchanged: {error}."
            ) from None
        await asyncio.wrap_future(self._executor.submit(self._session.rebuild_graph))

    async def reload_model(self) -> None:
        """Load the model again and switch to it. Until then, and after an error, the previous model answers."""
        load_model = self._load_model
        if load_model is None:
            raise RequestRejectedError(HTTPStatus.CONFLICT, "This server was not started from a model directory.")
        await asyncio.wrap_future(self._executor.submit(lambda: self._session.rebuild_graph(load_model())))

    def close(self) -> None:
        """Wait for the running job, compact the state a last time, and close it."""
        self._executor.shutdown(cancel_futures=True)
        if self._update_log is None:
            return
        try:
            if self._update_log.has_updates:
                self._compact_state(self._update_log)
        finally:
            self._update_log.close()

    def _compact_state(self, update_log: UpdateLog) -> None:
        compact_state(self._session, update_log)
        self.compaction_count += 1

    def _compact_if_needed(self, update_log: UpdateLog) -> None:
        try:
            if update_log.needs_compaction:
                self._compact_state(update_log)
            self._session.compact_if_needed()
        except Exception:  # No caller waits for this job, so its error would be lost.
            logger.exception("Compaction failed. No update is lost, and it will be tried again.")
