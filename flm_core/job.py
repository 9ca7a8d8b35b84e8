"""One request's work, as it passes between its HTTP thread and the scheduler's."""

import threading
from collections.abc import Callable, Generator, Iterator
from dataclasses import dataclass, field
from queue import Empty, SimpleQueue
from typing import Generic, TypeVar

from flm_plugins.base import Model

from .errors import ApiError

T = TypeVar("T")

PATIENCE = 0.2
"""Seconds that an HTTP thread waits before it looks at its connection again."""


@dataclass(eq=False)
class Job(Generic[T]):
    model: Model
    steps: Generator[T, None, None]
    fresh_tokens: int = 0
    """Prompt tokens that no cache holds: the measure of how long it will take."""
    id: str = ""
    alias: str | None = None
    """The client's own name for it, by which it may be cancelled too."""
    abandoned: Callable[[], bool] = lambda: False
    """Whether the client has hung up. Any thread may ask."""

    cancelled: bool = False
    # The scheduler's thread writes these. The HTTP thread reads them once `finished` is set.
    load_seconds: float = 0.0
    failure: ApiError | None = None
    finished: threading.Event = field(default_factory=threading.Event)
    _events: SimpleQueue[T | None] = field(default_factory=SimpleQueue)

    def emit(self, event: T) -> None:
        self._events.put(event)

    def finish(self) -> None:
        self.finished.set()
        self._events.put(None)

    def events(self, *, live: bool) -> Iterator[T | None]:
        """Yield the events, and None after each silence of `PATIENCE`. Raise the failure, if any, last.

        Unless `live`, they all come at the end, which spares the model a thread switch for each token.
        """
        while not live and not self.finished.wait(PATIENCE):
            yield None
        while True:
            try:
                event = self._events.get(timeout=PATIENCE)
            except Empty:
                yield None
                continue
            if event is None:
                break
            yield event
        if self.failure:
            # A copy: a traceback on the job's own would be a cycle, and keep the pictures in memory.
            raise ApiError(*self.failure.args)
