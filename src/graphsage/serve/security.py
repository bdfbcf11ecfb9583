"""Checks of a request's origin, host name and bearer token."""

import hmac
import ipaddress
from collections.abc import Mapping
from http import HTTPStatus
from urllib.parse import urlsplit

from graphsage.serve.errors import RequestRejectedError

# A proxy on the same machine makes any client's request come from loopback.
_PROXY_HEADERS = ("forwarded", "via", "x-real-ip", "true-client-ip", "cf-connecting-ip")
_PROXY_HEADER_PREFIX = "x-forwarded-"


def is_loopback(host: str | None) -> bool:
    """Return whether `host` is "localhost" or a loopback IP address."""
    if host == "localhost":
        return True
    try:
        return ipaddress.ip_address(host or "").is_loopback
    except ValueError:
        return False


def authorize_request(headers: Mapping[str, str], token: str | None, *, is_public: bool) -> None:
    """Reject a cross-site request with 403, and one without the server's `token` with 401.

    Without a `token`, a request that came through a proxy is rejected with 403 too. Header names are in lower case.
    A route with `is_public` needs no token, but is still closed to other origins.
    """
    if _is_cross_site(headers, requires_loopback=token is None):
        raise RequestRejectedError(
            HTTPStatus.FORBIDDEN,
            "Requests from another origin are refused. So are other host names, unless GRAPHSAGE_TOKEN is set.",
        )
    if is_public:
        return
    if token is None:
        if any(name in _PROXY_HEADERS or name.startswith(_PROXY_HEADER_PREFIX) for name in headers):
            raise RequestRejectedError(
                HTTPStatus.FORBIDDEN, "Requests through a proxy are refused, unless GRAPHSAGE_TOKEN is set."
            )
        return
    authorization = headers.get("authorization", "").encode("latin-1")
    if not hmac.compare_digest(authorization, f"Bearer {token}".encode()):
        raise RequestRejectedError(
            HTTPStatus.UNAUTHORIZED, "This server needs the header 'Authorization: Bearer TOKEN'."
        )


def _is_cross_site(headers: Mapping[str, str], *, requires_loopback: bool) -> bool:
    """Detect a page of another site by its `Origin` header, or after DNS rebinding by its `Host` header."""
    host = headers.get("host", "")
    origin = headers.get("origin")
    try:
        if origin is not None and urlsplit(origin).netloc != host:
            return True
        return requires_loopback and not is_loopback(urlsplit(f"//{host}").hostname)
    except ValueError:
        return True
