"""Bounds on the requests that are inside the server at once: their memory, and their number."""

import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from ..errors import ApiError
from ..heap import give_back
from ..settings import MIB
from .job import PATIENCE
from .policy import MAX_RUNNING

MAX_HELD_BYTES = 1024 * MIB
MAX_DECODING = 8
"""Requests that may be decoding their pictures even when the queue is full."""
LARGE_BYTES = 64 * MIB
"""After a request that held more, free memory goes back to the system."""


class Admission:
    def __init__(self, q_len: int) -> None:
        self._places = threading.Semaphore(MAX_RUNNING + q_len + MAX_DECODING)
        self.changed = threading.Condition()
        self.holds: set[Hold] = set()

    @property
    def held_bytes(self) -> int:
        with self.changed:
            return sum(hold.size for hold in self.holds)

    @contextmanager
    def hold(self) -> Iterator["Hold"]:
        """Count a request's memory, from its first byte."""
        hold = Hold(self)
        with self.changed:
            self.holds.add(hold)
        try:
            yield hold
        finally:
            with self.changed:
                self.holds.remove(hold)
                self.changed.notify_all()
            if hold.peak > LARGE_BYTES:
                give_back()

    @contextmanager
    def place(self) -> Iterator[None]:
        """Count a request that has all arrived. An upload takes no place, however long it stalls."""
        if not self._places.acquire(blocking=False):
            raise ApiError(503, "The queue is full (--q-len).")
        try:
            yield
        finally:
            self._places.release()


class Hold:
    """One request's share of `MAX_HELD_BYTES`."""

    def __init__(self, admission: Admission) -> None:
        self._admission = admission
        self.size = self.peak = self._scratch = 0

    def resize(self, size: int, scratch: int = 0, check_wanted: Callable[[], None] = lambda: None) -> None:
        """Hold `size` bytes from now on, and `scratch` more for working on them, or refuse with a 503.

        If it is only the scratch of others that leaves no room, it waits, until `check_wanted` raises.
        """
        admission, wanted = self._admission, size + scratch
        with admission.changed:
            self._scratch = 0  # So that no two wait for each other.
            while wanted > max(self.size, MIB):
                others = admission.holds - {self}
                held = sum(other.size for other in others)
                # One large request alone is never refused for good.
                if held <= MIB or held + wanted <= MAX_HELD_BYTES:
                    break
                lasting = held - sum(other._scratch for other in others)
                if lasting == held or lasting + size > MAX_HELD_BYTES:
                    raise ApiError(
                        503, f"Other requests hold {held // MIB} MiB, leaving no room for this one."
                    )
                admission.changed.wait(PATIENCE)
                check_wanted()
            self.size, self._scratch, self.peak = wanted, scratch, max(self.peak, wanted)
            admission.changed.notify_all()
