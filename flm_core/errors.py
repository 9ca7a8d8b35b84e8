"""What a client is told when its request fails."""

import logging
from typing import Any

from flm_plugins.base import ModelError, RequestError

log = logging.getLogger(__name__)

HUNG_UP = 499
"""nginx's status for a client that left. Only the log and the metrics see it."""

_TYPES = {
    401: "authentication_error",
    403: "permission_error",
    404: "not_found_error",
    503: "overloaded_error",
}


class ApiError(Exception):
    """A failure whose message is fit for the client: it holds no traceback and no path of the server."""

    def __init__(self, status: int, message: str, param: str | None = None) -> None:
        super().__init__(status, message, param)
        self.status, self.message, self.param = status, message, param

    def body(self) -> dict[str, Any]:
        kind = _TYPES.get(self.status, "server_error" if self.status >= 500 else "invalid_request_error")
        return {"error": {"message": self.message, "type": kind, "param": self.param, "code": self.status}}

    def brief_body(self) -> dict[str, Any]:
        """In Ollama's shape."""
        return {"error": self.message}


def explain(error: BaseException, request_id: str) -> ApiError:
    """Say what the client may know of an exception, and log the rest."""
    if isinstance(error, ApiError):
        return ApiError(*error.args)
    if isinstance(error, RequestError):
        return ApiError(400, str(error), error.param)
    if isinstance(error, ModelError):
        log.error("id=%s %s", request_id, error)
    else:
        log.error("id=%s failed", request_id, exc_info=error)
    return ApiError(500, f"The server could not answer. Its log gives the cause under id={request_id}.")
