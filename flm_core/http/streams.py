"""Streamed replies: server-sent events, or lines of JSON."""

import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from itertools import chain
from typing import Any

import msgspec
from flask import Response

from ..errors import HUNG_UP, ApiError, explain
from .connection import Connection
from .exchange import Exchange

KEEP_ALIVE_SECONDS = 2.0

Json = dict[str, Any]


@dataclass(frozen=True)
class Framing:
    content_type: str
    frame: Callable[[Json], bytes]
    keep_alive: bytes
    end: bytes = b""


def _line(data: Json) -> bytes:
    encoded = msgspec.json.encode(data)
    # JSON allows these three line separators in a string, but some clients would split the line there.
    if not encoded.isascii():
        for separator in "\x85\u2028\u2029":
            encoded = encoded.replace(separator.encode(), b"\\u%04x" % ord(separator))
    return encoded + b"\n"


_SSE = "text/event-stream; charset=utf-8"
_COMMENT = b": keep-alive\n\n"
DATA_EVENTS = Framing(_SSE, lambda data: b"data: %b\n" % _line(data), _COMMENT, b"data: [DONE]\n\n")
NAMED_EVENTS = Framing(
    _SSE, lambda data: b"event: %b\ndata: %b\n" % (data["type"].encode(), _line(data)), _COMMENT
)
JSON_LINES = Framing("application/x-ndjson", _line, b" ")
"""Clients fail at an empty line, and pass over spaces before an object."""


def stream(
    chunks: Iterator[Json | None],
    exchange: Exchange,
    framing: Framing = DATA_EVENTS,
    failure: Callable[[ApiError], Json] = ApiError.body,
) -> Response:
    """None among the chunks is a moment with nothing to send. `failure` makes a failed stream's last."""
    chunks = _paced(chunks, exchange.connection)
    # The headers wait for the first thing to send, so a model that fails at once gets a real status.
    chunks = chain([next(chunks)], chunks)
    headers = {"Cache-Control": "no-cache", "X-Accel-Buffering": "no"}
    return Response(
        _framed(chunks, exchange, framing, failure), headers=headers, content_type=framing.content_type
    )


def _paced(chunks: Iterator[Json | None], connection: Connection) -> Iterator[Json | None]:
    """Keep a None only where a keep-alive is due, or would show whether the client is still there."""
    last_sent = time.monotonic()
    for chunk in chunks:
        if chunk is not None or connection.half_closed or time.monotonic() - last_sent >= KEEP_ALIVE_SECONDS:
            yield chunk
            last_sent = time.monotonic()


def _framed(
    chunks: Iterator[Json | None], exchange: Exchange, framing: Framing, failure: Callable[[ApiError], Json]
) -> Iterator[bytes]:
    exchange.status = HUNG_UP  # Stands if a write fails.
    status = 200
    try:
        for chunk in chunks:
            yield framing.keep_alive if chunk is None else framing.frame(chunk)
    except Exception as error:
        explained = explain(error, exchange.id)
        status = explained.status
        yield framing.frame(failure(explained))
    exchange.status = status
    if framing.end:
        yield framing.end
