"""An opened checkpoint, and the sessions that run it once it is loaded."""

import threading
from collections.abc import Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path

from .. import Check, Options, Report, Request
from .architecture import Architecture
from .caches import PrefixCache, ViewCache
from .checkpoint import Checkpoint
from .decoder import Decoder
from .devices.setup import DeviceChanged, Setup, settle
from .devices.targets import wish_of
from .devices.trial import forget_trials
from .engine import Engine
from .head import Head
from .parts import Parts
from .planner import Planner
from .prompt import Prompt
from .text import Answer
from .tower import Tower
from .tuning import precision


class Instance:
    def __init__(
        self, checkpoint: Checkpoint, architecture: Architecture, home: Path, options: Options
    ) -> None:
        self._checkpoint = checkpoint
        self._architecture = architecture
        self._home = home
        self._options = options
        self.context = min(options.ctx_len, architecture.decoder.max_positions)
        self._planner: Planner | None = None
        self._planner_lock = threading.Lock()
        self._setup: Setup | None = None
        self._engine: Engine | None = None

    @property
    def planner(self) -> Planner:
        """Made on first use: a large tokenizer takes a second to read, and much memory."""
        with self._planner_lock:
            if self._planner is None:
                self._planner = Planner(self._checkpoint, self._architecture, self.context)
            return self._planner

    @property
    def outdated(self) -> bool:
        """The files have changed, and nothing runs on the old ones."""
        return self._engine is None and not self._checkpoint.is_current()

    @property
    def engine(self) -> Engine:
        assert self._engine, "the core loads a model before its first step"
        return self._engine

    def prepare(self, report: Report) -> Setup:
        """Choose the schemes and the device, and convert the graphs for them."""
        parts, wish = self.parts(report), wish_of(self._options)
        choice = precision.choose(parts, lambda: self.planner, self._options.precision)
        setup = self._setup = settle(parts, lambda: self.planner, choice, wish)
        setup.prepare()
        return setup

    def check(self, report: Report) -> Check:
        """Verify what is stored, and measure everything again."""
        parts, wish = self.parts(report), wish_of(self._options)
        discarded = parts.discard_damaged()
        choice = precision.choose(parts, lambda: self.planner, self._options.precision, again=True)
        forget_trials(parts)
        setup = self._setup = settle(parts, lambda: self.planner, choice, wish)
        setup.prepare()
        check = setup.check()
        mended = {"damaged": f"{', '.join(discarded)}; now mended"} if discarded else {}
        return Check(check.passed, {**check.facts, **mended})

    def load(self) -> None:
        with ThreadPoolExecutor(1) as reader:
            planner = reader.submit(lambda: self.planner)  # While the sessions open.
            opened = self._open_parts()
            caches = ViewCache(self._options.view_cache_bytes), PrefixCache(self._options.prefix_cache_bytes)
            engine = Engine(*opened, *caches)
            planner.result()  # A broken tokenizer fails the load, not each request.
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
        if setup := self._setup:
            status["precision"] = setup.precision()
            if device := setup.device():
                status["device"] = device
        if setup and self._engine:
            status["placement"] = setup.placement()
            status["caches"] = self._engine.cache_status()
        return status

    def parts(self, report: Report) -> Parts:
        return Parts(self._checkpoint, self._architecture, self._home, self._options, report)

    def _open_parts(self) -> tuple[Tower | None, Decoder, Head]:
        setup = self.prepare(_silently)
        with suppress(DeviceChanged):
            return setup.open(spot_check=True)
        retried = self.prepare(_silently)
        setup.excuse_refusal()
        return retried.open()


def _silently(label: str, done: int, total: int) -> None:
    pass
