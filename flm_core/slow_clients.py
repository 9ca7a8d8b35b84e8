"""Drops clients that stall or trickle. gunicorn has no timeout of its own for reading or writing."""

import errno
import socket
import struct
import time
from typing import Any

MIN_BYTES_PER_SECOND = 8 << 10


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
        return _Client(plain, self._patience), address


class _Client(socket.socket):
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
