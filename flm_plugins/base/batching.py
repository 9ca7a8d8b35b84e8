"""The optional ability to step several answers together."""

from abc import abstractmethod
from collections import deque
from collections.abc import Iterator
from typing import Self

from .events import Event


class Batchable(Iterator[Event]):
    """Give one as a plan's `steps`, and the server will `step` it with the model's other running answers.

    Prompts are still read one to a step. Iterating over it steps it alone.
    """

    def __init__(self, events: deque[Event | Exception] | None = None) -> None:
        self.events = deque() if events is None else events
        """Produced and not yet taken. An exception fails this answer alone."""

    @classmethod
    @abstractmethod
    def step(cls, batch: list[Self]) -> None:
        """Add any number of `events` to each. An answer must not depend on what else is in the batch."""

    @property
    @abstractmethod
    def done(self) -> bool:
        """Whether the last event has been added."""

    def batches(self) -> bool:
        """Whether the loaded model can take more than one just now."""
        return True

    def cached_tokens(self) -> int:
        """`Plan.cached_tokens`, which the server asks for again while the request waits. On any thread."""
        return 0

    def state_bytes(self) -> int | None:
        """`Plan.state_bytes`, where that is known only once the model is loaded. On any thread."""
        return None

    def close(self) -> None:
        """Free what it holds."""
        return

    def __next__(self) -> Event:
        while not self.events:
            if self.done:
                raise StopIteration
            self.step([self])
        event = self.events.popleft()
        if isinstance(event, Exception):
            raise event
        return event
