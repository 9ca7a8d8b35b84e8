"""What both servers need: their threads, their refusal of malformed HTTP, and their end."""

import logging
import os
import sys
import threading
from collections.abc import Callable
from concurrent.futures import Future
from typing import Any

import msgspec
from flask import Flask

from flm_core.errors import ApiError

from ..exchange import service_of

log = logging.getLogger(__name__)


class ThreadPerTask:
    """In place of a pool, which slow clients could fill. The limit on connections bounds the threads."""

    def submit(self, task: Callable[..., object], *arguments: Any) -> Future[object]:
        future: Future[object] = Future()

        def run() -> None:
            try:
                future.set_result(task(*arguments))
            except BaseException as error:
                future.set_exception(error)

        threading.Thread(target=run, name="http", daemon=True).start()
        return future

    def shutdown(self, wait: bool = False) -> None:
        """The threads end with the process."""


def refuse_malformed(status: int, reason: str) -> bytes:
    """Log a request that never reached the application, and return the body of its reply."""
    log.warning("Malformed HTTP: %d", status)  # The reason quotes what was sent, which may be a prompt.
    return msgspec.json.encode(ApiError(status, f"The HTTP request cannot be read: {reason[:200]!a}").body())


def stop(app: Flask | None, *, at_once: bool = False) -> None:
    if (app and not service_of(app).close()) or at_once:
        # Python would wait for a download's threads. The store is safe against an exit at any moment.
        if sys.stderr.isatty():
            print("\x1b[?25h", file=sys.stderr)  # A progress bar has hidden the cursor.
        os._exit(0)
