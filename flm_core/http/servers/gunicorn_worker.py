"""gunicorn's threaded worker, changed so that no client can hold up another."""

import resource
import signal
import socket
import struct
from contextlib import suppress
from http import HTTPStatus
from ssl import SSLError
from typing import Any

import msgspec
from flask import Flask
from gunicorn.http import errors
from gunicorn.workers.gthread import ThreadWorker

from flm_core.errors import explain

from ..connection import ClientSocket
from ..exchange import service_of
from .common import ThreadPerTask, refuse_malformed, stop

_STATUSES = {errors.LimitRequestLine: 414, errors.ExpectationFailed: 417, errors.LimitRequestHeaders: 431}


class Worker(ThreadWorker):  # type: ignore[misc]
    wsgi: Flask | None = None

    def get_thread_pool(self) -> ThreadPerTask:
        return ThreadPerTask()

    def run(self) -> None:
        assert self.wsgi
        # A connection can take two descriptors, macOS begins with 256, and gunicorn exits when they run out.
        soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
        wanted = max(soft, 4 * self.worker_connections)
        resource.setrlimit(resource.RLIMIT_NOFILE, (hard if 0 < hard < wanted else wanted, hard))
        for listener in self.sockets:
            listener.sock = _Listener(listener.sock, service_of(self.wsgi).settings.upload_timeout)
        super().run()  # After SIGTERM, it returns once the answers have finished.
        stop(self.wsgi)

    def handle(self, conn: Any) -> object:
        if kept := super().handle(conn):
            return kept
        # gunicorn would wait for the client to close on its main loop. After an error, it does not wait.
        conn.close(graceful=True)
        raise ConnectionAbortedError

    def handle_error(self, req: Any, client: socket.socket, addr: Any, exc: Exception) -> None:
        if isinstance(exc, errors.ParseException | SSLError):
            status = _STATUSES.get(type(exc), 400)
            body = refuse_malformed(status, str(exc))
        else:
            status, body = 500, msgspec.json.encode(explain(exc, "none").body())
        head = (
            f"HTTP/1.1 {status} {HTTPStatus(status).phrase}\r\nConnection: close\r\n"
            f"Content-Type: application/json\r\nContent-Length: {len(body)}\r\n\r\n"
        )
        with suppress(OSError):
            client.sendall(head.encode() + body)

    def murder_pending(self) -> None:
        if not self.alive:  # A connection that has sent nothing is not worth waiting for.
            for conn in self.pending_conns:
                conn.timeout = 0
        super().murder_pending()

    def handle_quit(self, sig: int, frame: Any) -> None:
        for number in (signal.SIGINT, signal.SIGQUIT):
            signal.signal(number, signal.SIG_IGN)  # Ctrl-C arrives twice: directly, and from the master.
        stop(self.wsgi, at_once=True)


class _Listener(socket.socket):
    """Takes over a listening socket. Its clients may stall, or fall behind, for `patience` seconds."""

    def __init__(self, plain: socket.socket, patience: float) -> None:
        super().__init__(fileno=plain.detach())
        self._patience = patience
        timeval = struct.pack("ll", *divmod(round(patience * 1e6), 10**6))
        for option in (socket.SO_RCVTIMEO, socket.SO_SNDTIMEO):  # Accepted sockets inherit them.
            self.setsockopt(socket.SOL_SOCKET, option, timeval)

    def accept(self) -> tuple[socket.socket, Any]:
        plain, address = super().accept()
        return ClientSocket(plain, self._patience), address
