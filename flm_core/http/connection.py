"""What WSGI leaves out: noticing that a client has left, and dropping one that stalls."""

import errno
import socket
import threading
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from typing import Any

from ..settings import MIB

MIN_BYTES_PER_SECOND = 8 << 10
DISCARD_SECONDS = 10.0
SOCKET_KEY = "gunicorn.socket"
"""Where a request's environment has its socket."""

_PEEK = socket.MSG_PEEK | getattr(socket, "MSG_DONTWAIT", 0)  # On Windows, the socket never blocks.


class ClientSocket(socket.socket):
    """Takes over an accepted socket, whose client may stall, or fall behind, for `patience` seconds."""

    def __init__(self, plain: socket.socket, patience: float) -> None:
        super().__init__(plain.family, plain.type, plain.proto, plain.detach())
        self._patience = self._seconds_left = patience
        self._lock = threading.Lock()
        self._reply_due, self._sent_ahead = False, 0

    def recv(self, size: int, flags: int = 0, /) -> bytes:
        """A timeout starts again with every byte. Here waiting spends time, and bytes earn it back."""
        if self._seconds_left < 0:
            raise _too_slow()
        began = time.monotonic()
        try:
            data = super().recv(size, flags)
        except BlockingIOError:
            if not self.getblocking():
                raise
            raise _too_slow() from None  # The kernel's timeout.
        earned = len(data) / MIN_BYTES_PER_SECOND - (time.monotonic() - began)
        self._seconds_left = min(self._patience, self._seconds_left + earned)
        return data

    @contextmanager
    def waiting(self) -> Iterator[None]:
        """Within it, a socket that otherwise never blocks waits for its client."""
        usual = self.gettimeout()
        self.settimeout(self._patience)
        try:
            yield
        finally:
            self.settimeout(usual)

    def expect_reply(self) -> None:
        """The next bytes to be sent begin a status line."""
        self._reply_due = True

    def probe(self) -> None:
        """Raise `OSError` if the client has closed the connection, and not only its own half.

        The two look alike until something is sent, which a closed socket answers with a reset. So the first
        byte of the reply, which is always the same, is sent ahead of the rest.
        """
        with self._lock:
            if self._reply_due and not self._sent_ahead:
                self._sent_ahead = super().send(b"H")
        super().send(b"")

    def send(self, data: Any, flags: int = 0, /) -> int:
        with self._lock:
            self._reply_due = False
        if self._seconds_left >= 0:
            self._seconds_left = self._patience  # The connection's next request starts afresh.
        sent = self._sent_ahead + super().send(data[self._sent_ahead :], flags)
        self._sent_ahead = 0
        return sent

    def sendall(self, data: Any, flags: int = 0, /) -> None:
        rest = memoryview(data)
        while rest:
            rest = rest[self.send(rest, flags) :]


def _too_slow() -> TimeoutError:
    """With this number, gunicorn closes the connection without logging a traceback."""
    return TimeoutError(errno.ECONNRESET, "the client sends too slowly")


class Connection:
    """A request's view of its client."""

    def __init__(self, environ: Mapping[str, Any]) -> None:
        self._socket: socket.socket | None = environ.get(SOCKET_KEY)
        self._input = environ["wsgi.input"]
        self.half_closed = False
        """The client will send no more. Only writing to it shows whether it is still there."""
        if isinstance(self._socket, ClientSocket) and environ["SERVER_PROTOCOL"].startswith("HTTP/1"):
            self._socket.expect_reply()

    def hung_up(self) -> bool:
        """Never blocks, and any thread may ask."""
        if self._socket is None:
            return False
        try:
            if socket.socket.recv(self._socket, 1, _PEEK):  # The base class's, since TLS refuses flags.
                return False
            if not isinstance(self._socket, ClientSocket):  # With TLS, which nobody closes by halves.
                return True
            self.half_closed = True
            self._socket.probe()
        except BlockingIOError:
            pass
        except OSError:
            return True
        return False

    def discard_body(self) -> None:
        """Let a refused client finish sending, for most read no reply until then.

        The server would reset the connection, and the client would see that instead of our message.
        """
        if self._socket is None:
            return
        deadline = time.monotonic() + DISCARD_SECONDS
        with suppress(Exception):  # The parser has errors of its own, and the reply has gone anyway.
            while time.monotonic() < deadline:
                if not self._input.read(MIB // 16):
                    return
        with suppress(OSError):
            self._socket.shutdown(socket.SHUT_RDWR)
