"""The ASGI application: route registration, error responses and static files."""

import asyncio
import json
import time
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager
from functools import cache, partial
from http import HTTPStatus
from importlib import resources
from pathlib import PurePath

from fastapi import FastAPI, Request, Response
from starlette.requests import ClientDisconnect

from graphsage.errors import InputError
from graphsage.io.update_log import RequestIdReusedError, UpdateLog
from graphsage.live.session import LiveSession
from graphsage.model.fitted_model import FittedModel
from graphsage.serve import replies
from graphsage.serve.about import describe_session
from graphsage.serve.errors import RequestRejectedError
from graphsage.serve.limits import parse_body, read_body
from graphsage.serve.maintenance import Maintenance
from graphsage.serve.metrics import ServerMetrics
from graphsage.serve.model_schema import describe_schema
from graphsage.serve.openapi import DocumentedRoute, Operation, build_openapi_document
from graphsage.serve.routes import ROUTES, Route, ServerContext
from graphsage.serve.security import authorize_request
from graphsage.serve.worker import Worker

Endpoint = Callable[[Request], Awaitable[Response]]

# A smaller /predict body is parsed on the event loop, because its predictions may be cached.
_MAX_INLINE_BODY_BYTES = 4096
_OK_REPLY = {"status": "ok"}
_PAGE_FILES = {"/": "page.html", "/docs": "docs.html"}
_MEDIA_TYPES = {".html": "text/html", ".js": "text/javascript", ".css": "text/css"}
_STATIC_HEADERS = {
    "Content-Security-Policy": "default-src 'self'; img-src data:; frame-ancestors 'none'",
    "X-Content-Type-Options": "nosniff",
}
_HEADERS_BY_STATUS = {
    HTTPStatus.UNAUTHORIZED: {"WWW-Authenticate": "Bearer"},
    HTTPStatus.TOO_MANY_REQUESTS: {"Retry-After": "1"},
}


def create_app(
    session: LiveSession,
    update_log: UpdateLog | None = None,
    *,
    token: str | None = None,
    load_model: Callable[[], FittedModel] | None = None,
) -> FastAPI:
    """Build the application that serves `session`.

    Args:
        session: The live graph and its model.
        update_log: Where updates are persisted. Without it, /update is rejected. It is closed at shutdown.
        token: The bearer token that clients must send. Without it, only requests addressed to loopback are served.
        load_model: Returns the model that /reload switches to. Without it, /reload is rejected.
    """
    worker = Worker(session)
    maintenance = Maintenance(session, update_log, load_model)
    metrics = ServerMetrics(session, maintenance, lambda: worker.pending_count)

    @asynccontextmanager
    async def lifespan(_: FastAPI) -> AsyncIterator[None]:
        refresh_task = asyncio.create_task(worker.refresh_when_idle())
        maintenance.schedule_compaction()
        yield
        # Uvicorn raises the signal again after this, which ends the process without unwinding its stack.
        refresh_task.cancel()
        worker.close()
        maintenance.close()

    # FastAPI's documentation pages would load third-party scripts, and its schema route would skip authorization.
    app = FastAPI(lifespan=lifespan, openapi_url=None)
    router = _Router(app, metrics, token)

    context = ServerContext(session, update_log)
    for name, route in ROUTES.items():
        router.add_route(f"/{name}", partial(_handle_post, context, worker, maintenance, route), route.operation)
    router.add_route(
        "/reload",
        partial(_handle_maintenance, maintenance.reload_model),
        Operation("Read the model's directory again, and switch to that model.", replies.Status, fields={}),
    )
    router.add_route(
        "/compact",
        partial(_handle_maintenance, maintenance.compact_now),
        Operation("Compact the state now, which erases the removed rows.", replies.Status, fields={}),
    )
    router.add_route(
        "/about",
        _create_threaded_endpoint(lambda: _create_json_response(describe_session(session))),
        Operation("The model, and example rows.", replies.About),
    )
    router.add_route(
        "/schema",
        _create_threaded_endpoint(lambda: _create_json_response(describe_schema(session))),
        Operation("What the model can answer, and the columns of a new node or edge.", replies.Schema),
    )
    router.add_route(
        "/metrics",
        _create_threaded_endpoint(metrics.create_response),
        Operation("The metrics of the requests, the process and the input columns, for Prometheus.", str),
    )
    router.add_public_route(
        "/health", partial(_create_json_response, _OK_REPLY), Operation("Whether the server is up.", replies.Status)
    )
    get_document = cache(partial(build_openapi_document, router.documented_routes, requires_token=token is not None))
    router.add_public_route("/openapi.json", lambda: _create_json_response(get_document()))
    static_files = {file.name: file.read_bytes() for file in resources.files(__package__).joinpath("static").iterdir()}
    create_static_response = partial(_create_static_response, static_files)
    for path, file_name in _PAGE_FILES.items():
        router.add_public_route(path, partial(create_static_response, file_name))
    router.add_public_route("/static/{file_name}", create_static_response)
    return app


class _Router:
    """Registers endpoints, each wrapped in authorization, error handling and metrics."""

    def __init__(self, app: FastAPI, metrics: ServerMetrics, token: str | None) -> None:
        self.documented_routes: list[DocumentedRoute] = []
        self._app = app
        self._metrics = metrics
        self._token = token

    def add_route(self, path: str, endpoint: Endpoint, operation: Operation) -> None:
        """Add a route that needs the token. Its method is POST if `operation` has a body."""
        method = "GET" if operation.fields is None else "POST"
        self._app.add_route(path, self._wrap_endpoint(path, endpoint, is_public=False), [method])
        self.documented_routes.append(DocumentedRoute(path, operation, is_public=False))

    def add_public_route(
        self, path: str, create_response: Callable[..., Response], operation: Operation | None = None
    ) -> None:
        """Add a GET route that needs no token. `create_response` takes the parameters in `path` as keywords.

        Without an `operation`, the route is left out of the OpenAPI document.
        """

        async def handle_get(request: Request) -> Response:
            return create_response(**request.path_params)

        self._app.add_route(path, self._wrap_endpoint(path, handle_get, is_public=True), ["GET"])
        if operation is not None:
            self.documented_routes.append(DocumentedRoute(path, operation, is_public=True))

    def _wrap_endpoint(self, path: str, endpoint: Endpoint, *, is_public: bool) -> Endpoint:
        latency = self._metrics.latency.labels(path)
        request_count = self._metrics.request_count

        async def handle_request(request: Request) -> Response:
            start_time = time.perf_counter()
            try:
                authorize_request(request.headers, self._token, is_public=is_public)
                if not is_public and request.scope["query_string"]:
                    raise InputError(f"{path} takes no query parameters. Fields go in the JSON body of a POST request.")
                response = await endpoint(request)
            except RequestRejectedError as error:
                response = _create_json_response({"detail": error.detail}, error.status)
            except RequestIdReusedError as error:
                response = _create_json_response({"detail": str(error)}, HTTPStatus.CONFLICT)
            except InputError as error:
                response = _create_json_response({"detail": str(error)}, HTTPStatus.UNPROCESSABLE_ENTITY)
            except ClientDisconnect:
                response = Response(status_code=HTTPStatus.BAD_REQUEST.value)
            except Exception:
                request_count.labels(path, HTTPStatus.INTERNAL_SERVER_ERROR.value).inc()
                raise
            latency.observe(time.perf_counter() - start_time)
            request_count.labels(path, response.status_code).inc()
            return response

        return handle_request


def _create_threaded_endpoint(create_response: Callable[[], Response]) -> Endpoint:
    """Return an endpoint that ignores its request, and runs on neither the event loop nor a compute thread."""
    return lambda _: asyncio.to_thread(create_response)


def _create_static_response(static_files: dict[str, bytes], file_name: str) -> Response:
    if file_name not in static_files:
        raise RequestRejectedError(HTTPStatus.NOT_FOUND, "There is no such file.")
    media_type = _MEDIA_TYPES[PurePath(file_name).suffix]
    return Response(static_files[file_name], headers=_STATIC_HEADERS, media_type=media_type)


async def _handle_maintenance(run_job: Callable[[], Awaitable[None]], request: Request) -> Response:
    if (await read_body(request)).strip() not in (b"", b"{}"):
        raise InputError(f"{request.url.path} takes no fields.")
    await run_job()
    return _create_json_response(_OK_REPLY)


async def _handle_post(
    context: ServerContext, worker: Worker, maintenance: Maintenance, route: Route, request: Request
) -> Response:
    body = await read_body(request)
    if route is ROUTES["predict"] and len(body) < _MAX_INLINE_BODY_BYTES:
        cached_response = _create_cached_response(context.session, route, body)
        if cached_response is not None:
            return cached_response

    def compute_response() -> Response:
        reply = route.handler(context, parse_body(body, route.fields))
        return _create_json_response(reply)

    response = await worker.run_job(compute_response, route.queue)
    if route is ROUTES["update"]:
        worker.schedule_refresh()
        maintenance.schedule_compaction()
    return response


def _create_cached_response(session: LiveSession, route: Route, body: bytes) -> Response | None:
    """Answer a /predict request for stored ids without queueing, if all of their predictions are cached."""
    fields = parse_body(body, route.fields)
    if fields.keys() != {"ids"} or not isinstance(fields["ids"], list):
        return None
    predictions = session.get_cached_predictions(fields["ids"])
    if predictions is None:
        return None
    return _create_json_response({"results": predictions})


def _to_json_value(value: object) -> object:
    """Convert what `json` cannot encode: arrays and NumPy scalars by `tolist`, and anything else to text."""
    return value.tolist() if hasattr(value, "tolist") else str(value)


_JSON_ENCODER = json.JSONEncoder(separators=(",", ":"), default=_to_json_value)


def _create_json_response(content: object, status: HTTPStatus = HTTPStatus.OK) -> Response:
    return Response(
        _JSON_ENCODER.encode(content),
        status_code=status.value,
        headers=_HEADERS_BY_STATUS.get(status),
        media_type="application/json",
    )
