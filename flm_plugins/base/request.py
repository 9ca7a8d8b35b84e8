"""What a model is asked. The core has validated all of it against the model's capabilities."""

from __future__ import annotations

import hashlib
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, Literal

if TYPE_CHECKING:
    import numpy as np
    from numpy.typing import NDArray

MAX_SLICES = 9
"""The slices that a picture file may have by default, and the most that a raw frame may have."""
MAX_DOCUMENT_SLICES = 36
"""The most that a client may ask of a model that declares `max_slice_nums`."""
MAX_STACK_FRAMES = 16
"""The most frames in a run that is stacked."""
DownsampleMode = Literal["16x", "4x"]
"""How many of the tower's patches make one token."""
DEFAULT_DOWNSAMPLE_MODE: DownsampleMode = "16x"
PENALTY_FIELDS = ("presence_penalty", "frequency_penalty", "repetition_penalty", "repeat_last_n")


@dataclass(eq=False)
class Picture:
    """Upright RGB pixels, whether they came as a raw frame, a picture file or part of a video."""

    pixels: NDArray[np.uint8] = field(repr=False)
    """(height, width, 3), C-contiguous. Requests may share it: never write to it."""
    max_slices: int = 1
    """1 asks for one view of the whole picture; `MAX_SLICES` for the model's usual detail."""
    origin: str = ""
    """The part of the request that it came from, such as `messages[0].content[2]`, for error messages."""
    _digest: bytes = field(default=b"", repr=False)
    time: float | None = field(default=None, kw_only=True)
    """For a frame of a video: when it is on show, in seconds from the video's start."""
    enlarge: bool = field(default=False, kw_only=True)
    """The client asks for all of `max_slices` even if the picture is small."""
    key_frame: Picture | None = field(default=None, kw_only=True, repr=False)
    """For a frame of a video: a similar one of its size, which may stand in where nothing has changed."""
    downsample_mode: DownsampleMode = field(default=DEFAULT_DOWNSAMPLE_MODE, kw_only=True)
    """Only a model that declares `downsample_4x` is given "4x"."""

    @property
    def size(self) -> tuple[int, int]:
        """(height, width)"""
        return self.pixels.shape[0], self.pixels.shape[1]

    @property
    def digest(self) -> bytes:
        """SHA-256 of the shape and every pixel, computed once."""
        if not self._digest:
            hasher = hashlib.sha256(repr(self.size).encode())
            hasher.update(self.pixels.data)
            self._digest = hasher.digest()
        return self._digest


@dataclass(frozen=True)
class Video:
    frames: tuple[Picture, ...]
    """At least one, in order. Each has its `time`, and may have a size of its own."""
    duration: float
    """In seconds, of the whole video, though the frames may come from a part of it."""


@dataclass(frozen=True)
class Tool:
    name: str
    description: str = ""
    parameters: Mapping[str, Any] = field(default_factory=dict)
    """A JSON schema."""
    strict: bool = False
    """Every call must fit all of it. Refuse the request if that cannot be promised."""


@dataclass(frozen=True)
class ToolCall:
    """A whole call: part of an earlier assistant message, or an event of the answer."""

    name: str
    arguments: Mapping[str, Any]


@dataclass(frozen=True)
class Message:
    role: Literal["system", "user", "assistant", "tool"]
    parts: tuple[str | Picture | Video, ...]
    """Only a model that declares `video` is given a `Video`. Others get its frames."""
    reasoning: str = ""
    tool_calls: tuple[ToolCall, ...] = ()

    @property
    def text(self) -> str:
        """The text parts, one to a line."""
        return "\n".join(part for part in self.parts if isinstance(part, str))

    @property
    def pictures(self) -> list[Picture]:
        """Videos' frames too."""
        shown = (part for part in self.parts if not isinstance(part, str))
        return [picture for part in shown for picture in (part.frames if isinstance(part, Video) else [part])]


@dataclass(frozen=True, kw_only=True)
class Sampling:
    """None leaves the choice to the model."""

    temperature: float | None = None
    top_p: float | None = None
    top_k: int | None = None
    """0 is no limit."""
    min_p: float = 0.0
    seed: int | None = None
    """Any integer, negative ones too."""
    presence_penalty: float = 0.0
    frequency_penalty: float = 0.0
    repetition_penalty: float = 1.0
    repeat_last_n: int = -1
    """The penalties count this many of the answer's latest tokens; -1 is no limit."""
    logit_bias: Mapping[int, float] = field(default_factory=dict)
    ignore_eos: bool = False
    min_tokens: int = 0
    """The answer may not end by itself before it has this many."""
    unset: tuple[str, ...] = ()
    """The `PENALTY_FIELDS` that the client left out. They hold neutral values, which a model may replace."""


@dataclass(frozen=True)
class Request:
    """One answer's worth. The core itself applies `stop`, and serves `n` as several requests."""

    messages: tuple[Message, ...]
    max_tokens: int = 4096
    """0 asks to read the prompt and answer nothing."""
    sampling: Sampling = Sampling()
    top_logprobs: int | None = None
    """None asks for no log-probabilities; 0 for those of the chosen tokens alone."""
    thinking: bool = False
    json_schema: Mapping[str, Any] | None = None
    """The answer, after any thinking, must be JSON that fits it."""
    tools: tuple[Tool, ...] = ()
    tool_choice: Literal["auto", "none", "required"] | Tool = "auto"
    parallel_tool_calls: bool = True
    continue_final_message: bool = False
    """The last message is the assistant's, and only text. The answer is the rest of it."""

    @property
    def pictures(self) -> list[Picture]:
        return [picture for message in self.messages for picture in message.pictures]


@dataclass(frozen=True)
class Question:
    """The words that end a conversation's last message, and the answers to be scored after them."""

    text: str
    answers: tuple[str, ...]
