"""What differs between models and is not in their checkpoints."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

from flm_plugins.base import Picture, Sampling, Tool, ToolCall, Video


class ToolFormat(ABC):
    """How a model writes a tool call between two marker tokens."""

    opener = "<tool_call>"
    closer = "</tool_call>"

    @abstractmethod
    def grammar(self, tools: Sequence[Tool]) -> str:
        """Rules in llguidance's Lark syntax. The rule `body` matches what lies between the markers."""

    @abstractmethod
    def parse(self, body: str, tools: Sequence[Tool]) -> ToolCall:
        """Read a text that `body` matched."""


@dataclass(frozen=True)
class Dialect:
    sampling: Sampling = field(default_factory=Sampling)
    """The `temperature`, `top_p` and `top_k` of a request that names none, and its penalties in free text."""
    picture_marker: str | None = None
    """The token that the chat template writes for one picture."""
    plain_tokens: frozenset[str] = frozenset()
    """Special tokens that users may type and answers may show, such as grounding tags."""
    tool_format: ToolFormat | None = None
    think_tokens: tuple[str, str] = ("<think>", "</think>")
    """The tokens around reasoning. A tokenizer need not have them."""
    strip_answer: bool = False
    """The model opens its answer with a space that belongs to the template."""
    video_marker: str | None = None
    """The token that the chat template writes for a video. Its frames then stand there, back to back."""
    narrate: Callable[[Video], Sequence[str | Picture]] = lambda video: video.frames
    """For a template that knows no videos: the text and pictures that stand for one."""
