"""What WSGI does not say about a connection, from the server that knows."""

import socket
import time
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

from ..settings import MIB

DISCARD_SECONDS = 10.0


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
