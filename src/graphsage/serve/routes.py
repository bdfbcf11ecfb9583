"""The POST routes: the fields of each request body, and the function that computes the reply."""

import hashlib
import json
import sqlite3
import sys
from collections.abc import Callable, Collection
from http import HTTPStatus
from typing import NamedTuple

from graphsage.config import validate_integer
from graphsage.errors import InputError
from graphsage.io.update_log import UpdateLog
from graphsage.live.changes import Change, UpdateCounts, serialize_change
from graphsage.live.session import DEFAULT_TOP, LiveSession
from graphsage.serve import replies
from graphsage.serve.errors import RequestRejectedError
from graphsage.serve.limits import (
    DEFAULT_PAGE_SIZE,
    MAX_EXPLANATIONS,
    MAX_QUERY_LENGTH,
    MAX_REQUEST_ID_LENGTH,
    MAX_RESULT_ROWS,
    MAX_ROW_LOOKUPS,
    MAX_TOP,
    RequestBody,
)
from graphsage.serve.openapi import JsonSchema, Operation
from graphsage.serve.worker import JobQueue
from graphsage.tasks.link.recommend import ListOptions

Reply = dict[str, object]


class ServerContext(NamedTuple):
    """What the route handlers work on. Without an `update_log`, updates are rejected."""

    session: LiveSession
    update_log: UpdateLog | None


class Route(NamedTuple):
    """A POST route, and the queue in which its handler runs."""

    operation: Operation
    handler: Callable[[ServerContext, RequestBody], Reply]
    queue: JobQueue = JobQueue.MAIN

    @property
    def fields(self) -> Collection[str]:
        """The names of the fields that a body may have."""
        return self.operation.fields or ()


class _NodeQuery(NamedTuple):
    """The fields of a request about nodes. The session validates the first three."""

    ids: object
    nodes: object
    edges: object
    top: int
    node_count: int


def _parse_node_query(body: RequestBody) -> _NodeQuery:
    ids = body.get("ids")
    queried = body.get("nodes") if ids is None else ids
    if not isinstance(queried, list):
        raise InputError("Give `ids` or `nodes`, as a list.")
    top = validate_integer("top", body.get("top", DEFAULT_TOP), 1, MAX_TOP)
    _validate_reply_size(len(queried) * top, MAX_RESULT_ROWS, "rows")
    return _NodeQuery(ids, body.get("nodes"), body.get("edges"), top, len(queried))


def _parse_list_options(body: RequestBody) -> ListOptions:
    """`columns` is not among the fields, so that a client cannot read the node tables."""
    return ListOptions(body.get("candidates"), body.get("exclude"))


def _validate_reply_size(count: int, max_count: int, unit: str) -> None:
    if count > max_count:
        raise RequestRejectedError(
            HTTPStatus.REQUEST_ENTITY_TOO_LARGE,
            f"A reply may have at most {max_count:,} {unit}, but this one could have {count:,}. "
            "Split the request into several.",
        )


def _handle_predict(context: ServerContext, body: RequestBody) -> Reply:
    query = _parse_node_query(body)
    return {"results": context.session.predict(query.ids, nodes=query.nodes, edges=query.edges)}


def _handle_embed(context: ServerContext, body: RequestBody) -> Reply:
    query = _parse_node_query(body)
    return {"results": context.session.embed(query.ids, nodes=query.nodes, edges=query.edges)}


def _handle_recommend(context: ServerContext, body: RequestBody) -> Reply:
    query = _parse_node_query(body)
    options = _parse_list_options(body)
    rows = context.session.recommend(query.ids, top=query.top, options=options, nodes=query.nodes, edges=query.edges)
    return {"results": rows}


def _handle_similar(context: ServerContext, body: RequestBody) -> Reply:
    query = _parse_node_query(body)
    options = _parse_list_options(body)
    rows = context.session.find_similar(query.ids, top=query.top, options=options, nodes=query.nodes, edges=query.edges)
    return {"results": rows}


def _explain_pairs(context: ServerContext, body: RequestBody) -> Reply:
    pairs = body["pairs"]
    if not isinstance(pairs, list) or body.get("ids") is not None:
        raise InputError("Give either `ids` or `pairs`, as a list.")
    _validate_reply_size(len(pairs), MAX_EXPLANATIONS, "explanations")
    top = validate_integer("top", body.get("top", DEFAULT_TOP), 1, MAX_TOP)
    return {"results": context.session.explain_pairs(pairs, top=top, nodes=body.get("nodes"), edges=body.get("edges"))}


def _handle_explain(context: ServerContext, body: RequestBody) -> Reply:
    if body.get("pairs") is not None:
        return _explain_pairs(context, body)
    query = _parse_node_query(body)
    _validate_reply_size(query.node_count, MAX_EXPLANATIONS, "explanations")
    return {"results": context.session.explain(query.ids, top=query.top, nodes=query.nodes, edges=query.edges)}


def _handle_neighbors(context: ServerContext, body: RequestBody) -> Reply:
    ids = body.get("ids")
    if not isinstance(ids, list) or len(ids) != 1:
        raise InputError("Give `ids`, as a list of exactly one id.")
    return context.session.node_browser.find_neighbors(ids[0], _parse_window(body))._asdict()


def _handle_search(context: ServerContext, body: RequestBody) -> Reply:
    query = body.get("query")
    if not isinstance(query, str) or len(query) > MAX_QUERY_LENGTH:
        raise InputError(f"Give `query`, as text of at most {MAX_QUERY_LENGTH} characters.")
    if query.encode(errors="ignore").decode() != query:
        raise InputError("`query` is not valid Unicode.")
    return context.session.entity_browser.find_matches(query, body.get("type"), _parse_window(body))._asdict()


def _handle_rows(context: ServerContext, body: RequestBody) -> Reply:
    ids = body.get("ids")
    if not isinstance(ids, list):
        raise InputError("Give `ids`, as a list.")
    _validate_reply_size(len(ids), MAX_ROW_LOOKUPS, "rows")
    return {"results": context.session.entity_browser.get_rows(ids)}


def _parse_window(body: RequestBody) -> slice:
    """Return the range of results that `offset` and `top` select."""
    offset = validate_integer("offset", body.get("offset", 0), 0, sys.maxsize - MAX_TOP)
    return slice(offset, offset + validate_integer("top", body.get("top", DEFAULT_PAGE_SIZE), 1, MAX_TOP))


def _handle_score(context: ServerContext, body: RequestBody) -> Reply:
    pairs = body.get("pairs")
    if not isinstance(pairs, list):
        raise InputError("Give `pairs`, as a list.")
    return {"results": context.session.score(pairs, nodes=body.get("nodes"), edges=body.get("edges"))}


def _handle_update(context: ServerContext, body: RequestBody) -> Reply:
    """Log the update and then apply it, unless its `request_id` shows that it was applied before."""
    update_log = context.update_log
    if update_log is None:
        raise RequestRejectedError(
            HTTPStatus.CONFLICT,
            "This server was started without a `state` directory, so an update would be lost at its next start.",
        )
    request_id = _parse_request_id(body.pop("request_id", None))
    digest = hashlib.sha256(json.dumps(body, sort_keys=True).encode()).hexdigest()

    def log_update(change: Change, counts: UpdateCounts) -> None:
        update_log.append_update(serialize_change(change), request_id=request_id, digest=digest, reply=counts)

    try:
        previous_counts = update_log.find_reply(request_id, digest)
        if previous_counts is not None:
            return {**previous_counts, "repeated": True}
        counts = context.session.update(
            nodes=body.get("nodes"),
            edges=body.get("edges"),
            remove_nodes=body.get("remove_nodes"),
            remove_edges=body.get("remove_edges"),
            edit_edges=body.get("edit_edges"),
            before_apply=log_update,
        )
    except sqlite3.OperationalError as error:
        raise RequestRejectedError(
            HTTPStatus.INSUFFICIENT_STORAGE, f"The update could not be saved, and was not applied: {error}."
        ) from None
    return {**counts, "repeated": False}


def _parse_request_id(value: object) -> str | None:
    if value is None:
        return None
    request_id = str(value)
    if type(value) not in (str, int) or len(request_id) > MAX_REQUEST_ID_LENGTH or not request_id.isprintable():
        raise InputError(f"`request_id` must be printable text of at most {MAX_REQUEST_ID_LENGTH} characters.")
    return request_id


def _describe_array(description: str) -> JsonSchema:
    return {"type": "array", "items": {}, "description": description}


_ROW_FIELDS = {
    "nodes": _describe_array("Rows with the node table's columns."),
    "edges": _describe_array("Rows with the edge table's columns."),
}
_QUERY_FIELDS = {
    "ids": _describe_array(
        "Ids of stored nodes. Without it, the reply is for the rows in nodes, which are not stored."
    ),
    **_ROW_FIELDS,
}
_TOP_FIELD: JsonSchema = {"type": "integer", "default": DEFAULT_TOP, "description": "Results for each node."}
_TOP_K_FIELDS = {**_QUERY_FIELDS, "top": _TOP_FIELD}
_WINDOW_FIELDS: dict[str, JsonSchema] = {
    "top": {"type": "integer", "default": DEFAULT_PAGE_SIZE, "description": "The maximum number of results."},
    "offset": {"type": "integer", "default": 0, "description": "The number of results to skip."},
}
_SEARCH_FIELDS: dict[str, JsonSchema] = {
    "query": {"type": "string", "description": "Words that must all occur in the id or the title, in any letter case."},
    "type": {"type": "string", "description": "The node type to search. Default: all."},
    **_WINDOW_FIELDS,
}
_LIST_FIELDS = {
    **_TOP_K_FIELDS,
    "candidates": _describe_array("The ids that may be listed. Default: all."),
    "exclude": _describe_array("The ids that are never listed."),
}
_PAIRS_FIELD = _describe_array("[source, target] pairs, or edge rows.")
_UPDATE_FIELDS: dict[str, JsonSchema] = {
    "request_id": {"type": "string", "description": "Idempotency key, which is kept for at least 24 hours."},
    **_ROW_FIELDS,
    "remove_nodes": _describe_array("Ids of stored nodes."),
    "remove_edges": _describe_array("[source, target] pairs, or edge rows whose values each identify one edge."),
    "edit_edges": _describe_array("Edge rows whose values each identify one edge, with its new values in set."),
}

_IDS_EXAMPLE: dict[str, object] = {"ids": ["P0007"]}
_TOP_K_EXAMPLE = {**_IDS_EXAMPLE, "top": 3}
_ROWS_EXAMPLE: dict[str, object] = {"nodes": [{"id": "lamp", "price": 12.5}], "edges": [["lamp", "P0001"]]}

# The key is the URL path without its leading slash.
ROUTES = {
    "predict": Route(
        Operation("The prediction for each node.", replies.Results[replies.Prediction], _QUERY_FIELDS, _ROWS_EXAMPLE),
        _handle_predict,
    ),
    "embed": Route(
        Operation("The embedding of each node.", replies.Results[replies.Embedding], _QUERY_FIELDS, _IDS_EXAMPLE),
        _handle_embed,
    ),
    "recommend": Route(
        Operation(
            "The most likely new links of each node.",
            replies.Results[replies.RankedTarget],
            _LIST_FIELDS,
            _TOP_K_EXAMPLE,
        ),
        _handle_recommend,
    ),
    "similar": Route(
        Operation(
            "The nodes most similar to each node.", replies.Results[replies.RankedTarget], _LIST_FIELDS, _TOP_K_EXAMPLE
        ),
        _handle_similar,
    ),
    "explain": Route(
        Operation(
            "The neighbors and columns that most affect each result.",
            replies.Results[replies.Explanation],
            {**_TOP_K_FIELDS, "pairs": _describe_array("In place of ids, [source, target] pairs.")},
            _TOP_K_EXAMPLE,
        ),
        _handle_explain,
        JobQueue.EXPLAIN,
    ),
    "neighbours": Route(
        Operation(
            "One page of the neighbors of a stored node, and their total.",
            replies.Page[replies.Neighbor],
            {"ids": _describe_array("The id of one stored node."), **_WINDOW_FIELDS},
            _IDS_EXAMPLE,
        ),
        _handle_neighbors,
        JobQueue.BROWSE,
    ),
    "search": Route(
        Operation(
            "One page of the nodes that match a query; or of the graphs, for a model of whole graphs.",
            replies.Page[replies.TitledNode],
            _SEARCH_FIELDS,
            {"query": "lantern", "top": 3},
        ),
        _handle_search,
        JobQueue.BROWSE,
    ),
    "rows": Route(
        Operation(
            "The current row of each stored node; or of each graph, for a model of whole graphs.",
            replies.Results[replies.StoredRow],
            {"ids": _describe_array(f"Up to {MAX_ROW_LOOKUPS} ids.")},
            _IDS_EXAMPLE,
        ),
        _handle_rows,
        JobQueue.BROWSE,
    ),
    "score": Route(
        Operation(
            "A score for each pair of nodes.",
            replies.Results[replies.PairResult],
            {"pairs": _PAIRS_FIELD, **_ROW_FIELDS},
            {"pairs": [["P0001", "P0007"]]},
        ),
        _handle_score,
    ),
    "update": Route(
        Operation(
            "Change the graph atomically. The change is on disk before the reply.",
            replies.UpdateReply,
            _UPDATE_FIELDS,
            {"request_id": "order-1041", **_ROWS_EXAMPLE, "remove_edges": [["P0003", "P0006"]]},
        ),
        _handle_update,
    ),
}
