"""The one stream that comes back from a `Call`, whatever protocol it came by."""

from dataclasses import dataclass

from flm_plugins.base import Logprob, Progress, Scores, ToolCall


@dataclass(frozen=True, slots=True)
class PromptProgress:
    """How far the prompt has been read."""

    progress: Progress
    seconds: float


@dataclass(frozen=True, slots=True)
class Delta:
    """A piece of one choice. Choices' pieces may alternate, and each one's last has a `finish_reason`."""

    choice: int
    content: str = ""
    reasoning: str = ""
    logprob: Logprob | None = None
    tool_call: ToolCall | None = None
    finish_reason: str | None = None


@dataclass(frozen=True, slots=True)
class Scored:
    choice: int
    scores: Scores


@dataclass(slots=True)
class Usage:
    """The last event of a call that has not failed."""

    prompt: Progress
    """A prompt that choices share is counted once."""
    completion_tokens: int = 0
    reasoning_tokens: int = 0
    load_seconds: float = 0.0
    # Readings of time.perf_counter(), or 0 for what has not happened.
    began: float = 0.0
    first_token: float = 0.0
    last_token: float = 0.0
    last_step: float = 0.0

    @property
    def prefill_seconds(self) -> float:
        return max(0.0, (self.first_token or self.last_step) - self.began)

    @property
    def decoding_seconds(self) -> float:
        return self.last_token - self.first_token


CallEvent = PromptProgress | Delta | Scored | Usage
