"""Reads a request's body, within bounds."""

import io
from typing import Any

from flask import request

from ..errors import ApiError
from ..scheduling.admission import Hold
from ..settings import MIB
from .bounded_json import parse_json

MAX_BODY_BYTES = 256 * MIB


def read_body(hold: Hold, limit: int = MAX_BODY_BYTES) -> bytes:
    """Room is reserved before the bytes are read: twice their number, since parsing makes a copy."""
    declared = request.content_length
    too_large = f"The body is over the limit of {limit // MIB} MiB."
    if declared and declared > limit:
        raise ApiError(413, f"{too_large} It has {declared} bytes.")
    hold(2 * (declared or 0))
    # The server's own stream where it marks the end, since Werkzeug's wrapper would copy every piece again.
    stream = request.input_stream if "wsgi.input_terminated" in request.environ else request.stream
    body = io.BytesIO()
    try:
        while piece := stream.read(MIB):
            body.write(piece)
            if body.tell() > limit:
                raise ApiError(413, too_large)
            if declared is None:
                hold(2 * body.tell())
    except (BlockingIOError, TimeoutError):
        raise ApiError(408, "The upload stalled, or was too slow (--upload-timeout).") from None
    except OSError:
        raise ApiError(400, "The upload broke off, or its chunks are malformed.") from None
    if declared and body.tell() < declared:
        raise ApiError(400, f"The upload ended after {body.tell()} of {declared} bytes.")
    return body.getvalue()  # CPython hands the buffer over without copying it.


def read_small_json() -> Any:
    """For a route that must answer even when the queue is full."""
    return read_json(lambda size: None, MIB)


def read_json(hold: Hold, limit: int = MAX_BODY_BYTES, shape: Any = Any) -> Any:
    """The body is JSON whatever its Content-Type says."""
    return parse_json(read_body(hold, limit), "The body", shape)
