"""The class that a plugin subclasses."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import ClassVar, Literal

from .events import Event
from .options import Options
from .request import Message, Picture, Question, Request

Report = Callable[[str, int, int], None]
"""Moves a progress bar: (what is being done, how much is done, out of how much)."""


@dataclass(frozen=True, kw_only=True)
class Capabilities:
    """The core answers 400 to a request that needs one that is not declared."""

    vision: bool = False
    """`image_url` and `video_url` parts."""
    raw_frames: bool = False
    """`image_raw` and `frames` parts, and `/v1/frames`."""
    video: bool = False
    """A video comes as one `Video`. Without this, nothing is refused: its frames come as pictures."""
    logprobs: bool = False
    thinking: bool = False
    tools: bool = False
    structured_output: bool = False
    """A `response_format` other than text. The core also uses it for a forced call, if `tools` is not set."""
    continuation: bool = False
    """`continue_final_message`."""
    scoring: bool = False
    """`Model.score`, and so decisions."""
    downsample_4x: bool = False
    """A picture's `downsample_mode` may be "4x", which keeps four times as many tokens."""
    stack_frames: bool = False
    """A video's frames may alternate with grids of the frames between them. The core makes the grids."""
    max_slice_nums: bool = False
    """A picture file's `max_slices` may be any number up to `MAX_DOCUMENT_SLICES`, and is kept to."""


@dataclass(frozen=True)
class Plan:
    """Work that has been checked and sized, and not begun."""

    steps: Iterator[Event]
    """A generator, or a `Batchable`. It is always closed in the end: on any thread, if it has not begun."""
    prompt_tokens: int = 0
    cached_tokens: int = 0
    """How many of them look free just now. A request with few others may overtake a long one."""
    state_bytes: int = 512 << 20
    """The most memory that it holds once begun. Requests start for as long as theirs fit together."""
    prepare: Callable[[], None] | None = None
    """Slow work that must come first, such as converting. A model's run in turn, on a thread apart."""


@dataclass(frozen=True)
class Check:
    """What `flm check` prints."""

    passed: bool
    facts: Mapping[str, str] = field(default_factory=dict)


@dataclass(frozen=True)
class Device:
    """A row of `flm devices`."""

    kind: Literal["cpu", "npu", "gpu"]
    provider: str
    present: bool
    note: str = ""


class Model(ABC):
    """A model needs a `name` and `generate`. The rest has defaults.

    `load`, `unload` and every step run on the scheduler's thread, one at a time, though the steps of
    several requests may alternate. `installed`, `context_length`, `plan`, `score`, `warm` and `status` run on
    any thread, loaded or not. `prepare` never runs on the scheduler's.
    """

    name: ClassVar[str]
    """`family:tag`. The bare family also finds it, unless `exact_name` is set."""
    exact_name: ClassVar[bool] = False
    description: ClassVar[str] = ""
    capabilities: ClassVar[Capabilities] = Capabilities()

    def __init__(self, options: Options) -> None:
        """Every command builds every model, so do no work here."""
        self.options = options

    @abstractmethod
    def generate(self, request: Request) -> Iterator[Event]:
        """Yield the answer in short steps. The core stops asking after `request.max_tokens` tokens."""

    def plan(self, request: Request) -> Plan:
        """Count the prompt's tokens, or raise `RequestError`, before the request joins the queue."""
        return Plan(self.generate(request))

    def score(self, messages: Sequence[Message], questions: Sequence[Question]) -> Plan:
        """Plan steps that yield `Scores` for each question, as if it alone ended the last message."""
        raise NotImplementedError(f"{self.name} declares scoring, and has no score()")

    def warm(self, pictures: Sequence[Picture]) -> Plan:
        """Plan whatever makes a later question about these pictures quicker."""
        return Plan(iter(()))

    def context_length(self) -> int:
        """The most tokens that a prompt and its answer may hold together."""
        return self.options.ctx_len

    def installed(self) -> bool:
        """Whether `load` can succeed without the network."""
        return True

    def prepare(self, report: Report, *, force: bool = False) -> None:
        """Download and convert what is missing, or everything if forced; or raise `ModelError`."""
        return

    def prepared(self) -> bool:
        """If not, the server runs `prepare` on another thread before it calls `load`. Quick."""
        return True

    def load(self) -> None:
        """Bring the weights into memory. It comes before the first step, and downloads nothing."""
        return

    def unload(self) -> None:
        """Free what `load` took. No request is part-way through."""
        return

    def remove(self) -> None:
        """Delete what `prepare` stored."""
        return

    def check(self, report: Report) -> Check:
        """Verify the installed model."""
        return Check(passed=self.installed())

    def status(self) -> Mapping[str, object]:
        """Facts for `/health` and `flm pull`, as JSON values. Quick, and free of paths.

        The core reads two keys if present: `placement`, which maps each part of the loaded model to
        `{"kind", "provider", ...}`, and `caches`, which maps each cache to `{"bytes", "hits", "misses"}`.
        """
        return {}

    @classmethod
    def devices(cls) -> Sequence[Device]:
        """The devices that this model could run on, present or not."""
        return ()
