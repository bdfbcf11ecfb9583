"""Starting the server: the socket, the state directory, and the event loop."""

import gc
import logging
import socket
from collections.abc import Callable
from contextlib import ExitStack, closing
from pathlib import Path

import uvicorn

from graphsage.data.convert import GraphSource
from graphsage.errors import InputError
from graphsage.io.update_log import is_state_directory
from graphsage.live.loaded_graph import resolve_live_dataset
from graphsage.live.session import LiveSession
from graphsage.live.state import open_update_log, resume_session
from graphsage.model.fitted_model import FittedModel
from graphsage.serve.app import create_app
from graphsage.serve.routes import ServerContext
from graphsage.serve.security import is_loopback

logger = logging.getLogger(__name__)

_LISTEN_BACKLOG = 2048  # Uvicorn's default.
_GC_ALLOCATION_THRESHOLD = 10_000  # Far above Python's default, so that few requests trigger a collection.


def run_server(
    model: FittedModel,
    source: GraphSource | None,
    *,
    host: str,
    port: int,
    state_directory: Path | None,
    token: str | None,
    load_model: Callable[[], FittedModel] | None = None,
) -> None:
    """Serve `model` over HTTP until the process is interrupted.

    Args:
        model: The fitted model.
        source: The graph, or None for the one in `state_directory`.
        host: The address to listen on. Any but loopback needs a `token`.
        port: The TCP port, or 0 for a free one.
        state_directory: Where updates are persisted. Without it, they are rejected.
        token: The bearer token that clients must send.
        load_model: Returns the model that /reload switches to.
    """
    if not token and not is_loopback(host):
        raise InputError(f"Other machines can reach {host}, so it needs a token. Put a long secret in GRAPHSAGE_TOKEN.")
    with ExitStack() as stack:
        # Binding comes first, so that a port in use is reported before the graph is loaded.
        listener = _bind_socket(host, port, stack)
        context = _open_context(model, source, state_directory, stack)
        del source  # The session keeps only what it needs of the graph.
        app = create_app(context.session, context.update_log, token=token or None, load_model=load_model)
        gc.freeze()  # A collection that traversed every cached prediction would stall a request.
        gc.set_threshold(_GC_ALLOCATION_THRESHOLD)
        listener.listen(_LISTEN_BACKLOG)
        url_host = f"[{host}]" if listener.family == socket.AF_INET6 else host
        logger.info("Serving on http://%s:%d", url_host, listener.getsockname()[1])
        config = uvicorn.Config(app, log_level="warning", access_log=False, proxy_headers=False)
        uvicorn.Server(config).run([listener])


def _bind_socket(host: str, port: int, stack: ExitStack) -> socket.socket:
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    try:
        # asyncio sets TCP_NODELAY only on sockets whose protocol is IPPROTO_TCP.
        listener = stack.enter_context(socket.socket(family, socket.SOCK_STREAM, socket.IPPROTO_TCP))
        listener.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        listener.bind((host, port))
    except (OSError, OverflowError) as error:
        raise InputError(f"Cannot listen on {host}, port {port}: {error}. Choose another `host` or `port`.") from None
    return listener


def _open_context(
    model: FittedModel, source: GraphSource | None, state_directory: Path | None, stack: ExitStack
) -> ServerContext:
    """Start a session on `source`, or resume the one in `state_directory`. `stack` closes the update log."""
    if state_directory is None:
        if source is None:
            raise InputError("A server needs a graph, or the `state` directory of an earlier run.")
        return ServerContext(LiveSession(model, source), None)

    # A new state is written only after the session has read its tables, because it would outlive their correction.
    session = None
    if source is not None and not is_state_directory(state_directory):
        session = LiveSession(model, source)
    dataset = None if source is None else resolve_live_dataset(model, source)
    update_log = stack.enter_context(closing(open_update_log(state_directory, dataset)))
    del dataset
    if session is None:
        logger.info("Resuming from %s.", state_directory)
        session = resume_session(model, update_log)
    return ServerContext(session, update_log)
