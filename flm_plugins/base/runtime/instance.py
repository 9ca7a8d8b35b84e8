"""An opened checkpoint, and the sessions that run it once it is loaded."""

from collections.abc import Mapping
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from .. import Check, Options, Report, Request
from . import precision
from .architecture import Architecture
from .checkpoint import Checkpoint
from .engine import Engine
from .parts import Parts
from .planner import Planner
from .prompt import Prompt
from .text import Answer


class Instance:
    def __init__(
        self, checkpoint: Checkpoint, architecture: Architecture, home: Path, options: Options
    ) -> None:
        self._checkpoint, self._architecture, self._home, self._options = (
            checkpoint,
            architecture,
            home,
            options,
        )
        self.context = min(options.ctx_len, architecture.decoder.max_positions)
        # A large tokenizer takes a second to read. It is read meanwhile, and whoever needs it waits.
        reader = ThreadPoolExecutor(1)
        self._planner = reader.submit(Planner, checkpoint, architecture, self.context)
        reader.shutdown(wait=False)
        self._choice: precision.Choice | None = None
        self._engine: Engine | None = None

    @property
    def planner(self) -> Planner:
        return self._planner.result()

    @property
    def engine(self) -> Engine:
        assert self._engine, "the core loads a model before its first step"
        return self._engine

    def prepare(self, report: Report) -> precision.Choice:
        """Choose the schemes, and convert the graphs for them."""
        parts = self._parts(report)
        choice = self._choice = precision.choose(parts, lambda: self.planner, self._options.precision)
        for part, scheme in choice.graphs():
            parts.convert(part, scheme)
        return choice

    def check(self, report: Report) -> Check:
        choice = self._choice = precision.measure(self._parts(report), self.planner, self._options.precision)
        return Check(choice.within_bound, {key: str(value) for key, value in choice.facts().items()})

    def load(self) -> None:
        choice, parts = self.prepare(_silently), self._parts(_silently)
        tower = parts.tower(choice.tower) if choice.tower else None
        engine = Engine(tower, parts.decoder(choice.decoder), parts.head(choice.decoder), self._options)
        self._planner.result()  # A broken tokenizer fails the load, not each request.
        self._engine = engine

    def plan(self, request: Request) -> tuple[Prompt, Answer | None, int]:
        """The prompt, the answer if one is wanted, and the most tokens that it may have."""
        prompt = self.planner.prompt(request)
        room = min(request.max_tokens, self.context - len(prompt.ids))
        return prompt, self.planner.chat.answer(request, prompt.ids, room) if room else None, room

    def cached_tokens(self, prompt: Prompt) -> int:
        return self._engine.cached_tokens(prompt) if self._engine else 0

    def status(self) -> Mapping[str, object]:
        status: dict[str, object] = {}
        if self._choice:
            status["precision"] = self._choice.facts()
        if self._engine:
            status["caches"] = self._engine.cache_status()
        return status

    def _parts(self, report: Report) -> Parts:
        return Parts(self._checkpoint, self._architecture, self._home, self._options, report)


def _silently(label: str, done: int, total: int) -> None:
    pass
