"""The OpenAPI document. It is public, so its examples are invented and show none of the served data."""

from collections.abc import Mapping, Sequence
from http import HTTPStatus
from importlib import metadata
from typing import NamedTuple

import msgspec

from graphsage.serve.replies import Error

JsonSchema = dict[str, object]

_SECURITY_SCHEME = "bearer"
_ACCESS_ERRORS = {
    HTTPStatus.UNAUTHORIZED: "No valid token.",
    HTTPStatus.FORBIDDEN: "Another origin; or without a token, another host name or a proxy.",
}
_POST_ERRORS = {
    HTTPStatus.CONFLICT: "The server has no state directory, or the request_id was used for another update.",
    HTTPStatus.REQUEST_ENTITY_TOO_LARGE: "The request or its reply is too large.",
    HTTPStatus.UNPROCESSABLE_ENTITY: "An invalid field or row, or an unknown id.",
    HTTPStatus.TOO_MANY_REQUESTS: "Too many requests are waiting.",
    HTTPStatus.INSUFFICIENT_STORAGE: "The state could not be written, and is unchanged.",
}


class Operation(NamedTuple):
    """The documentation of a route.

    Attributes:
        summary: One sentence.
        reply_type: A type from `replies`, or `str` for plain text.
        fields: The schema of each field of the body. None for a GET route.
        example: A valid body.
    """

    summary: str
    reply_type: object
    fields: Mapping[str, JsonSchema] | None = None
    example: Mapping[str, object] = {}


class DocumentedRoute(NamedTuple):
    """A registered route. With `is_public`, it needs no token."""

    path: str
    operation: Operation
    is_public: bool


def build_openapi_document(routes: Sequence[DocumentedRoute], *, requires_token: bool) -> JsonSchema:
    """Describe `routes` in OpenAPI 3.1. Without `requires_token`, the security scheme is optional."""
    (error_schema, *reply_schemas), components = msgspec.json.schema_components(
        [Error, *(route.operation.reply_type for route in routes)], ref_template="#/components/schemas/{name}"
    )
    security: list[JsonSchema] = [{_SECURITY_SCHEME: []}] if requires_token else [{_SECURITY_SCHEME: []}, {}]
    paths = {}
    for route, reply_schema in zip(routes, reply_schemas, strict=True):
        operation = route.operation
        description: JsonSchema = {
            "operationId": route.path.removeprefix("/"),
            "summary": operation.summary,
            "security": [] if route.is_public else security,
            "responses": _describe_responses(route, reply_schema, error_schema),
        }
        if operation.fields is not None:
            schema = {"type": "object", "properties": operation.fields, "additionalProperties": False}
            content = {"application/json": {"schema": schema, "example": operation.example}}
            description["requestBody"] = {"required": bool(operation.fields), "content": content}
        paths[route.path] = {"get" if operation.fields is None else "post": description}

    security_scheme = {"type": "http", "scheme": "bearer", "description": "The server's GRAPHSAGE_TOKEN."}
    return {
        "openapi": "3.1.0",
        "info": {"title": "graphsage", "version": metadata.version("graphsage")},
        "paths": paths,
        "components": {"schemas": components, "securitySchemes": {_SECURITY_SCHEME: security_scheme}},
    }


def _describe_responses(route: DocumentedRoute, reply_schema: JsonSchema, error_schema: JsonSchema) -> JsonSchema:
    media_type = "text/plain" if route.operation.reply_type is str else "application/json"
    responses: JsonSchema = {"200": {"description": "Success.", "content": {media_type: {"schema": reply_schema}}}}
    errors = {} if route.is_public else dict(_ACCESS_ERRORS)
    if route.operation.fields is not None:
        errors |= _POST_ERRORS
    for status, cause in errors.items():
        responses[str(status.value)] = {"description": cause, "content": {"application/json": {"schema": error_schema}}}
    return responses
