"""One answer's whole state between steps."""

from collections import deque
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Protocol

from flm_plugins.base import Event, Progress

from ..checkpoint import Floats
from ..text.sampling import Ids
from .drafter import Drafter
from .prompt import Chunk, Prompt
from .scoring import Questions
from .state import DecoderState
from .supply import ViewSupply


class Chooser(Protocol):
    """An `Answer`, or the precision check's stand-in for one."""

    done: bool

    @property
    def allowed(self) -> Ids | None: ...

    @property
    def forced(self) -> bool: ...

    def take(self, logits: Floats | None) -> tuple[int, list[Event]]: ...


@dataclass(eq=False)
class Sequence:
    prompt: Prompt
    answer: Chooser | None
    """None reads the prompt and answers nothing."""
    max_new_tokens: int
    questions: Questions | None = None
    """In place of an answer: what is scored once the prompt has been read."""

    events: deque[Event | Exception] = field(default_factory=deque)
    """What steps have produced and nobody has taken yet. A `Finish` or an exception is the last."""
    done: bool = False
    cached: int = 0
    """Prompt tokens that came from the prefix cache."""
    chunks_read: int = 0
    tokens: list[int] = field(default_factory=list)
    """The answer so far. The state lacks at least the last."""
    # The first step sets these.
    state: DecoderState | None = None
    views: ViewSupply = field(init=False)
    drafter: Drafter = field(init=False)

    @property
    def capacity(self) -> int:
        return len(self.prompt.ids) + self.max_new_tokens

    @property
    def reading(self) -> bool:
        return self.chunks_read < len(self.prompt.chunks)

    @property
    def chunk(self) -> Chunk:
        """The one that is read next."""
        return self.prompt.chunks[self.chunks_read]

    def progress(self) -> Progress:
        total, read = len(self.prompt.ids), self.prompt.tokens_in(self.chunks_read)
        if self.questions:
            total, read = total + self.questions.size, read + self.questions.fed
        return Progress(total, self.cached, read, *self.views.counts)


@contextmanager
def failing(*sequences: Sequence) -> Iterator[None]:
    """An exception in the block ends these sequences, and no others."""
    try:
        yield
    except Exception as error:
        for sequence in sequences:
            sequence.events.append(error)
            sequence.done = True
