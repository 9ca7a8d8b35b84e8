"""Reads a request's body, within bounds."""

import io
from typing import IO, Any

from flask import request

from ..errors import ApiError
from ..scheduling.admission import Hold
from ..settings import MIB
from .bounded_json import parse_json

MAX_BODY_BYTES = 256 * MIB


def read_body(hold: Hold | None, limit: int = MAX_BODY_BYTES) -> bytes:
    """The bytes are counted as they come, and twice, since parsing makes a copy."""
    declared = request.content_length
    too_large = f"The body is over the limit of {limit // MIB} MiB."
    if declared and declared > limit:
        raise ApiError(413, f"{too_large} It has {declared} bytes.")
    # The server's own stream where it marks the end, since Werkzeug's wrapper would copy every piece again.
    stream = request.input_stream if "wsgi.input_terminated" in request.environ else request.stream
    body = io.BytesIO()
    while piece := _next_piece(stream):
        body.write(piece)
        if body.tell() > limit:
            raise ApiError(413, too_large)
        if hold:
            hold.resize(2 * body.tell())
    if declared and body.tell() < declared:
        raise ApiError(400, f"The upload ended after {body.tell()} of {declared} bytes.")
    return body.getvalue()  # CPython hands the buffer over without copying it.


def _next_piece(stream: IO[bytes]) -> bytes:
    try:
        return stream.read(MIB)
    except (BlockingIOError, TimeoutError):
        raise ApiError(408, "The upload stalled, or was too slow (--upload-timeout).") from None
    except Exception:  # Each server's parser has errors of its own.
        raise ApiError(400, "The upload broke off, or its chunks are malformed.") from None


def read_small_json() -> Any:
    """For a route that must answer even when the queue is full."""
    return parse_json(read_body(None, MIB), "The body")
