"""Bounds on the requests that are inside the server at once, from their first byte to their last."""

import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from ..errors import ApiError
from ..settings import MIB
from .policy import MAX_RUNNING

MAX_HELD_BYTES = 1024 * MIB
MAX_ARRIVING = 8
"""Requests that may be uploading or decoding even when the queue is full."""
SPARE_THREADS = 16
"""For `/health`, cancelling and refusals."""

Hold = Callable[[int], None]
"""Sets how many bytes a request holds from now on, or refuses with a 503."""


def _places(q_len: int) -> int:
    return MAX_RUNNING + q_len + MAX_ARRIVING


def http_threads(q_len: int) -> int:
    return _places(q_len) + SPARE_THREADS


class Admission:
    def __init__(self, q_len: int) -> None:
        self._places = _places(q_len)
        self._lock = threading.Lock()
        self._held: dict[object, int] = {}

    @property
    def held_bytes(self) -> int:
        with self._lock:
            return sum(self._held.values())

    @contextmanager
    def enter(self) -> Iterator[Hold]:
        ticket = object()

        def hold(size: int) -> None:
            with self._lock:
                others = sum(self._held.values()) - self._held[ticket]
                # Growth past the bound waits its turn, but one large request alone is never refused for good.
                if size > max(self._held[ticket], MIB) and others > MIB and others + size > MAX_HELD_BYTES:
                    raise ApiError(
                        503, f"Other requests hold {others // MIB} MiB, leaving no room for this one."
                    )
                self._held[ticket] = size

        with self._lock:
            if len(self._held) >= self._places:
                raise ApiError(503, "The queue is full (--q-len).")
            self._held[ticket] = 0
        try:
            yield hold
        finally:
            with self._lock:
                del self._held[ticket]
