"""The exception that carries an HTTP status."""

from http import HTTPStatus


class RequestRejectedError(Exception):
    """Ends a request with `status` and the JSON body `{"detail": detail}`."""

    def __init__(self, status: HTTPStatus, detail: str) -> None:
        super().__init__(detail)
        self.status = status
        self.detail = detail
