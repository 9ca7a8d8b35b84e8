"""What a model yields. Each yield ends a step: the scheduler may then cancel it or run another request."""

from dataclasses import dataclass
from typing import Literal

from .request import ToolCall


@dataclass(frozen=True)
class Progress:
    """One step through the prompt, in tokens. The first comes before any heavy work."""

    total: int
    cached: int
    processed: int
    """Counts the cached tokens too."""
    views_encoded: int = 0
    """Views of pictures that have gone through the vision tower for this request so far."""
    views_cached: int = 0
    """Views that did not have to."""
    views_reused: float = 0.0
    """How many views' worth of `views_encoded` had not changed, and came from key frames."""


@dataclass(frozen=True)
class Logprob:
    token: bytes
    """The token's own bytes, which may be part of a character."""
    logprob: float
    top: tuple["Logprob", ...] = ()


@dataclass(frozen=True)
class Token:
    """One generated token."""

    text: str
    """The text that it completes: empty for markup, or for the first half of a character."""
    reasoning: bool = False
    logprob: Logprob | None = None


@dataclass(frozen=True)
class Finish:
    """The last event. A generator that just returns has finished with `stop`."""

    reason: Literal["stop", "length"]


@dataclass(frozen=True)
class Scores:
    """What `Model.score` found for one question. They may come in any order."""

    question: int
    logprobs: tuple[float, ...]
    """For each of its `answers`: that the model's answer begins with it, and with no longer one of them."""


Event = str | Token | ToolCall | Progress | Finish | Scores
"""A plain string is a `Token` with that text."""
