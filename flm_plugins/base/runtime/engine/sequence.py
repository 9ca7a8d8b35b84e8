"""One answer's whole state between steps."""

from collections import deque
from dataclasses import dataclass, field
from typing import Protocol

from flm_plugins.base import Event, Progress

from ..checkpoint import Floats
from ..text.sampling import Ids
from .drafter import Drafter
from .prompt import Prompt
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

    def progress(self) -> Progress:
        read = self.prompt.tokens_in(self.chunks_read)
        return Progress(len(self.prompt.ids), self.cached, read, *self.views.counts)
