"""Size limits of requests and replies, and the reading and parsing of a body within them."""

import json
from collections.abc import Collection, Iterable
from http import HTTPStatus

from starlette.requests import Request

from graphsage.serve.errors import RequestRejectedError

MAX_BODY_MEBIBYTES = 32
MAX_BODY_BYTES = MAX_BODY_MEBIBYTES * 2**20
MAX_REQUEST_ROWS = 50_000
MAX_REQUEST_ID_LENGTH = 200
MAX_JSON_DEPTH = 4  # The request, a list of rows, a row, and a list as one of its values.
MAX_PENDING_REQUESTS = 128
MAX_TOP = 1000
MAX_RESULT_ROWS = 500_000
MAX_EXPLANATIONS = 10
DEFAULT_PAGE_SIZE = 50
MAX_QUERY_LENGTH = 500
MAX_ROW_LOOKUPS = 100
_MAX_PARSER_MESSAGE_LENGTH = 200

RequestBody = dict[str, object]


async def read_body(request: Request) -> bytes:
    """Read the body, and stop with 413 as soon as its declared or actual size exceeds `MAX_BODY_BYTES`."""
    _validate_body_size(int(request.headers.get("content-length", 0)))
    body = bytearray()
    async for chunk in request.stream():
        body += chunk
        _validate_body_size(len(body))
    return bytes(body)


def parse_body(body: bytes, allowed_fields: Collection[str]) -> RequestBody:
    """Parse a JSON object, and validate its field names, its total row count and its nesting depth."""
    try:
        parsed = json.loads(body)
    except RecursionError:
        raise _create_depth_error() from None
    except ValueError as error:
        parser_message = str(error)[:_MAX_PARSER_MESSAGE_LENGTH]
        raise RequestRejectedError(
            HTTPStatus.UNPROCESSABLE_ENTITY, f"The body is not JSON: {parser_message}."
        ) from None
    if not isinstance(parsed, dict) or any(field not in allowed_fields for field in parsed):
        raise RequestRejectedError(
            HTTPStatus.UNPROCESSABLE_ENTITY,
            f"The body must be a JSON object whose fields are among {', '.join(allowed_fields)}.",
        )
    row_count = sum(len(value) for value in parsed.values() if isinstance(value, list))
    if row_count > MAX_REQUEST_ROWS:
        raise RequestRejectedError(
            HTTPStatus.REQUEST_ENTITY_TOO_LARGE,
            f"A request may have at most {MAX_REQUEST_ROWS:,} rows and ids, but this one has {row_count:,}. "
            "Split it into several requests.",
        )
    if _exceeds_max_depth(parsed, depth=1):
        raise _create_depth_error()
    return parsed


def _validate_body_size(num_bytes: int) -> None:
    if num_bytes > MAX_BODY_BYTES:
        raise RequestRejectedError(
            HTTPStatus.REQUEST_ENTITY_TOO_LARGE,
            f"A request may have at most {MAX_BODY_MEBIBYTES} MiB. Split it into several requests.",
        )


def _exceeds_max_depth(container: dict[str, object] | list[object], depth: int) -> bool:
    if depth > MAX_JSON_DEPTH:
        return True
    children: Iterable[object] = container.values() if isinstance(container, dict) else container
    return any(_exceeds_max_depth(child, depth + 1) for child in children if isinstance(child, dict | list))


def _create_depth_error() -> RequestRejectedError:
    return RequestRejectedError(
        HTTPStatus.UNPROCESSABLE_ENTITY, f"JSON may be nested at most {MAX_JSON_DEPTH} levels deep."
    )
