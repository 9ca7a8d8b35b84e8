"""Server-sent events."""

import time
from collections.abc import Iterator
from itertools import chain
from typing import Any

import msgspec
from flask import Response

from ..errors import HUNG_UP, explain
from .exchange import Exchange

KEEP_ALIVE_SECONDS = 2.0

Json = dict[str, Any]


def event_stream(chunks: Iterator[Json | None], exchange: Exchange) -> Response:
    chunks = _paced(chunks)
    # The headers wait for the first thing to send, so a model that fails at once gets a real status.
    chunks = chain([next(chunks)], chunks)
    headers = {"Cache-Control": "no-cache", "X-Accel-Buffering": "no"}
    return Response(
        _lines(chunks, exchange), headers=headers, content_type="text/event-stream; charset=utf-8"
    )


def _paced(chunks: Iterator[Json | None]) -> Iterator[Json | None]:
    """Keep a None only where a keep-alive is due."""
    last_sent = time.monotonic()
    for chunk in chunks:
        if chunk is not None or time.monotonic() - last_sent >= KEEP_ALIVE_SECONDS:
            yield chunk
            last_sent = time.monotonic()


def _lines(chunks: Iterator[Json | None], exchange: Exchange) -> Iterator[bytes]:
    exchange.status = HUNG_UP  # Stands if a write fails.
    status = 200
    try:
        for chunk in chunks:
            yield b": keep-alive\n\n" if chunk is None else _event(chunk)
    except Exception as error:
        failure = explain(error, exchange.id)
        status = failure.status
        yield _event(failure.body())
    exchange.status = status
    yield b"data: [DONE]\n\n"


def _event(data: Json) -> bytes:
    encoded = msgspec.json.encode(data)
    # JSON allows these three line separators in a string, but some clients would split the event there.
    if not encoded.isascii():
        for separator in "\x85\u2028\u2029":
            encoded = encoded.replace(separator.encode(), b"\\u%04x" % ord(separator))
    return b"data: " + encoded + b"\n\n"
