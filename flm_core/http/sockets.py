"""What WSGI and gunicorn leave out: noticing that a client has left, and dropping one that stalls."""

import errno
import socket
import struct
import time
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

from ..settings import MIB

MIN_BYTES_PER_SECOND = 8 << 10
DISCARD_SECONDS = 10.0


class Listener(socket.socket):
    """Takes over a listening socket. Its clients may stall, or fall behind, for `patience` seconds."""

    def __init__(self, plain: socket.socket, patience: float) -> None:
        super().__init__(fileno=plain.detach())
        self._patience = patience
        timeval = struct.pack("ll", *divmod(round(patience * 1e6), 10**6))
        for option in (socket.SO_RCVTIMEO, socket.SO_SNDTIMEO):  # Accepted sockets inherit them.
            self.setsockopt(socket.SOL_SOCKET, option, timeval)

    def accept(self) -> tuple[socket.socket, Any]:
        plain, address = super().accept()
        return _PacedSocket(plain, self._patience), address


class _PacedSocket(socket.socket):
    """The kernel's timeout starts again with every byte. Here waiting spends time, and bytes earn it back."""

    def __init__(self, plain: socket.socket, patience: float) -> None:
        super().__init__(fileno=plain.detach())
        self._patience = self._seconds_left = patience

    def recv(self, size: int, flags: int = 0, /) -> bytes:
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

    def sendall(self, data: Any, flags: int = 0, /) -> None:
        if self._seconds_left >= 0:
            self._seconds_left = self._patience  # A reply: the connection's next request starts afresh.
        super().sendall(data, flags)


def _too_slow() -> TimeoutError:
    """With this number, gunicorn closes the connection without logging a traceback."""
    return TimeoutError(errno.ECONNRESET, "the client sends too slowly")


class Connection:
    def __init__(self, environ: Mapping[str, Any]) -> None:
        self._socket: socket.socket | None = environ.get("gunicorn.socket")
        self._waitress_knows = environ.get("waitress.client_disconnected")
        self._input = environ["wsgi.input"]

    def hung_up(self) -> bool:
        """Never blocks, and any thread may ask."""
        if self._socket is None:
            return bool(self._waitress_knows and self._waitress_knows())
        try:
            # The base class's method, since a TLS socket refuses flags.
            return not socket.socket.recv(self._socket, 1, socket.MSG_PEEK | socket.MSG_DONTWAIT)
        except BlockingIOError:
            return False
        except OSError:
            return True

    def discard_body(self) -> None:
        """Let a refused client finish sending, for most read no reply until then.

        gunicorn would reset the connection, and the client would see that instead of our message.
        """
        if self._socket is None:
            return
        deadline = time.monotonic() + DISCARD_SECONDS
        with suppress(Exception):  # The parser has errors of its own, and the reply has gone anyway.
            self._socket.settimeout(2)
            while time.monotonic() < deadline:
                if not self._input.read(MIB // 16):
                    self._socket.settimeout(None)
                    return
        with suppress(OSError):
            # Or gunicorn's main loop, and with it every other client, would wait for this one to close.
            self._socket.shutdown(socket.SHUT_RDWR)
