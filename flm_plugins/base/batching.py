"""The optional ability to step several answers together."""

from abc import abstractmethod
from collections import deque
from collections.abc import Iterator
from typing import ClassVar, Self, cast

from .events import Event


class Batchable(Iterator[Event]):
    """Give one as a plan's `steps`, and the server will `step` it with the model's other running answers.

    Iterating over it steps it alone.
    """

    batches_prompts: ClassVar[bool] = False
    """Whether short prompts come to `step` together too. It must advance one, and may leave the rest."""

    def __init__(self, events: deque[Event | Exception] | None = None) -> None:
        self.events = deque() if events is None else events
        """Produced and not yet taken. An exception fails this answer alone."""

    @classmethod
    @abstractmethod
    def step(cls, batch: list[Self]) -> None:
        """Add any number of `events` to each; none is `done`. Raising fails them all.

        An answer must not depend on what else is in the batch.
        """

    @property
    @abstractmethod
    def done(self) -> bool:
        """Whether the last event has been added."""

    def can_batch(self) -> bool:
        """Whether the loaded model can take more than one just now."""
        return True

    def estimate(self) -> tuple[int, int] | None:
        """The plan's `cached_tokens` and `state_bytes` as they are now. Any thread asks, until it begins."""
        return None

    def close(self) -> None:
        """Free what it holds."""
        return

    def __next__(self) -> Event:
        while not self.events:
            if self.done:
                raise StopIteration
            self.step([self])
        if isinstance(self.events[0], Exception):
            raise cast(Exception, self.events.popleft())  # In a variable, it would be in its own traceback.
        return cast(Event, self.events.popleft())
