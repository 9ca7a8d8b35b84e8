"""Waitress, changed to call the application once the headers are in.

Left alone, it stores the whole body first, on disk, before the key or any limit is checked.
"""

import io
import logging
import socket
import sys
import time
from collections import deque
from http import HTTPStatus
from typing import Any

from waitress import create_server
from waitress.channel import HTTPChannel
from waitress.parser import HTTPRequestParser
from waitress.server import BaseWSGIServer
from waitress.task import ErrorTask, WSGITask

from flm_core.settings import Settings

from .. import create_app
from ..connection import SOCKET_KEY, ClientSocket
from .common import ThreadPerTask, refuse_malformed, stop

log = logging.getLogger(__name__)

MAX_CONNECTIONS = 500
"""On Windows, Python's `select` takes 512 sockets."""


def serve(settings: Settings) -> None:
    app, sockets = create_app(settings), dict[int, Any]()
    server = create_server(
        app,
        sockets,
        _dispatcher=_Dispatcher(),
        listen=settings.address,
        connection_limit=MAX_CONNECTIONS,
        channel_timeout=settings.upload_timeout,
        cleanup_interval=1,
        max_request_body_size=sys.maxsize,  # The application has the limit.
    )
    for listener in sockets.values():
        if isinstance(listener, BaseWSGIServer):
            listener.channel_class, listener.patience = _Channel, settings.upload_timeout
    log.info("Listening at: http://%s", settings.address)
    server.run()
    stop(app, at_once=True)


class _Dispatcher(ThreadPerTask):
    def add_task(self, channel: HTTPChannel) -> None:
        self.submit(channel.service)


class _Head(HTTPRequestParser):  # type: ignore[misc]
    """A request that counts as complete once its headers are."""

    _body: "_Body | None" = None
    completed: bool

    def __init__(self, channel: "_Channel") -> None:
        super().__init__(channel.adj)
        self._channel, self._began = channel, time.monotonic()

    def received(self, data: bytes) -> int:
        if time.monotonic() - self._began > self.adj.channel_timeout and not self._channel.requests:
            self._channel.will_close = True  # The headers are being trickled.
        taken: int = super().received(data)
        if self.headers_finished and not self.completed:
            if self.expect_continue and not self._channel.requests:
                self._channel.send_continue()
            self._body = _Body(self.body_rcv, self._channel.socket)
            if rest := data[taken:]:
                taken += self.body_rcv.received(rest)
            self.completed = True
        return taken

    def get_body_stream(self) -> io.BufferedIOBase:
        return io.BufferedReader(self._body) if self._body else io.BytesIO()

    def close(self) -> None:
        if self._body and not self._body.ended_cleanly:
            self._channel.close_when_flushed = True


class _Body(io.RawIOBase):
    """Reads the socket on the request's thread. Waitress's `receiver` takes the framing off."""

    def __init__(self, receiver: Any, client: ClientSocket) -> None:
        self._receiver, self._client, self._overran = receiver, client, False
        self._pieces = receiver.buf = deque[bytes]()

    @property
    def ended_cleanly(self) -> bool:
        """Whether the connection's next byte begins a request."""
        return self._receiver.completed and not self._receiver.error and not self._overran

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        while not self._pieces:
            if self._receiver.error:
                raise OSError("the chunks are malformed")
            if self._receiver.completed:
                return 0
            with self._client.waiting():
                data = self._client.recv(min(len(buffer), getattr(self._receiver, "remain", sys.maxsize)))
            if not data:
                raise ConnectionAbortedError
            self._overran = self._receiver.received(data) < len(data)
        piece = self._pieces.popleft()
        if len(piece) > len(buffer):
            self._pieces.appendleft(piece[len(buffer) :])
        size = min(len(piece), len(buffer))
        buffer[:size] = piece[:size]
        return size


class _Answer(WSGITask):  # type: ignore[misc]
    def get_environment(self) -> dict[str, Any]:
        environ: dict[str, Any] = super().get_environment()
        if not self.channel.total_outbufs_len:  # Or else the socket is still busy with an earlier reply.
            environ[SOCKET_KEY] = self.channel.socket
        return environ


class _Refusal(ErrorTask):  # type: ignore[misc]
    def execute(self) -> None:
        error = self.request.error
        # An unknown version or coding is the client's fault.
        status = 400 if error.code > 500 else error.code
        body = refuse_malformed(status, error.body)
        self.status, self.content_length = f"{status} {HTTPStatus(status).phrase}", len(body)
        self.response_headers.append(("Content-Type", "application/json"))
        self.set_close_on_finish()
        self.write(body)


class _Channel(HTTPChannel):  # type: ignore[misc]
    task_class, error_task_class = _Answer, _Refusal

    def __init__(self, server: Any, plain: socket.socket, *others: Any, **named: Any) -> None:
        super().__init__(server, ClientSocket(plain, server.patience), *others, **named)

    def parser_class(self, _adjustments: Any) -> _Head:
        return _Head(self)

    def writable(self) -> bool:
        """Waitress would select on a socket just closed for idling, which on Windows ends its loop."""
        return bool(self.connected and super().writable())
