"""An opened checkpoint: planned for at once, then prepared, and then loaded into an engine."""

import math
import threading
from collections.abc import Callable, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path
from typing import Self

from flm_plugins.base import (
    DEFAULT_DOWNSAMPLE_MODE,
    Batchable,
    Check,
    DownsampleMode,
    Event,
    Message,
    Options,
    Picture,
    Plan,
    Question,
    Report,
    Request,
)

from .architecture import Architecture
from .checkpoint import Checkpoint
from .engine.caches import PrefixCache, ViewCache
from .engine.prompt import Planner, Prompt
from .engine.scoring import Questions
from .engine.sequence import Sequence
from .engine.step import Engine
from .storage.conversions import Conversions
from .tuning.run_plan import PreparedModel, prepare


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
        self.prepared: PreparedModel | None = None
        self._setup_lock = threading.Lock()  # Held for as long as preparing takes.
        self.engine: Engine | None = None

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
        return self.engine is None and not self._checkpoint.is_current()

    def prepare(self, report: Report = lambda *_: None) -> PreparedModel:
        with self._setup_lock:
            self.prepared = self.prepared or prepare(
                self.conversions(report), lambda: self.planner, self._options
            )
            return self.prepared

    def check(self, report: Report) -> Check:
        """Verify what is stored, and measure everything again."""
        conversions = self.conversions(report)
        discarded = conversions.discard_damaged()
        self.prepared = prepare(conversions, lambda: self.planner, self._options, again=True)
        check = self.prepared.check()
        mended = {"damaged": f"{', '.join(discarded)}; now mended"} if discarded else {}
        return Check(check.passed, {**check.facts, **mended})

    def load(self) -> None:
        options = self._options
        views = ViewCache(options.view_cache_bytes, options.key_frame_cache_bytes)
        caches = views, PrefixCache(options.prefix_cache_bytes)
        with ThreadPoolExecutor(1) as reader:
            planner = reader.submit(lambda: self.planner)  # While the sessions open.
            try:
                prepared = self.prepare()
                engine = Engine(*prepared.open(), *caches, batching=prepared.plan.batching)
                planner.result()  # A broken tokenizer fails the load, not each request.
            except BaseException:
                self.prepared = None  # The next attempt looks at the store again.
                raise
        self.engine = engine

    def plan(self, request: Request, engine: Callable[[], Engine | None]) -> Plan:
        """By the first step the model may have been loaded anew, so the `engine` is looked up each time."""
        prompt = self.planner.prompt(request, reuse=self._reuses)
        most = min(request.max_tokens, self.context - len(prompt.ids))
        answer = self.planner.chat.answer(request, prompt.ids, most) if most else None
        return self._sized(_Steps(Sequence(prompt, answer, most), engine), prompt, len(prompt.ids))

    def score(
        self, messages: tuple[Message, ...], questions: list[Question], engine: Callable[[], Engine | None]
    ) -> Plan:
        prompt, branches = self.planner.branching(messages, questions, reuse=self._reuses)
        asked = Questions(branches)
        steps = _Steps(Sequence(prompt, None, max(branch.depth for branch in branches), asked), engine)
        return self._sized(steps, prompt, len(prompt.ids) + asked.size)

    def warm(self, pictures: list[Picture], engine: Callable[[], Engine | None]) -> Plan:
        prompt = self.planner.assemble(pictures)

        def steps() -> Iterator[Event]:
            yield from _loaded(engine).warm(prompt)

        return Plan(steps(), len(prompt.ids), state_bytes=0, prepare=self._preparation(prompt))

    def status(self) -> Mapping[str, object]:
        status: dict[str, object] = {}
        if prepared := self.prepared:
            status["precision"] = prepared.precision()
            status |= {f"precision_{mode}": each.facts() for mode, each in prepared.modes.choices.items()}
            if device := prepared.device():
                status["device"] = device
            if self.engine:
                status |= {"placement": prepared.placement(), **self.engine.status()}
        return status

    def conversions(self, report: Report) -> Conversions:
        return Conversions(self._checkpoint, self._architecture, self._home, self._options, report)

    @property
    def _reuses(self) -> bool:
        prepared = self.prepared
        return prepared is None or prepared.reuses

    def _sized(self, steps: "_Steps", prompt: Prompt, tokens: int) -> Plan:
        assert prompt.keys  # Hashing the pixels is work for this thread, not for the model's.
        cached, size = steps.estimate() or (0, Plan.state_bytes)
        return Plan(steps, tokens, cached, size, prepare=self._preparation(prompt))

    def _preparation(self, prompt: Prompt) -> Callable[[], None] | None:
        """Return what a prompt needs first, if anything: the model, a larger bucket or a mode's tower."""
        vision, prepared = self._architecture.vision, self.prepared
        modes = {view.picture.downsample_mode for view in prompt.views} - {DEFAULT_DOWNSAMPLE_MODE}
        patches = {
            (view.stop - view.start) * math.prod(vision.merges) ** 2
            for view in prompt.views
            if vision and view.picture.downsample_mode == DEFAULT_DOWNSAMPLE_MODE
        }
        if prepared and modes <= prepared.modes.choices.keys():
            tower = prepared.device_tower
            if not tower or set(map(tower.bucket_for, patches)) <= tower.sessions.keys():
                return None
        return partial(self._prepare_for, patches, modes)

    def _prepare_for(self, patches: set[int], modes: set[DownsampleMode]) -> None:
        prepared = self.prepare()
        if tower := prepared.device_tower:
            for count in patches:
                tower.session_for(count)
        for mode in modes:
            prepared.modes.tower(mode)


class _Steps(Batchable):
    """A sequence, as the server sees it."""

    batches_prompts = True

    def __init__(self, sequence: Sequence, engine: Callable[[], Engine | None]) -> None:
        super().__init__(sequence.events)
        self._sequence, self._engine = sequence, engine

    @classmethod
    def step(cls, batch: list[Self]) -> None:
        _loaded(batch[0]._engine).step([steps._sequence for steps in batch])
        for steps in batch:
            if steps._sequence.done:
                steps.close()

    @property
    def done(self) -> bool:
        return self._sequence.done

    def can_batch(self) -> bool:
        return _loaded(self._engine).batching

    def estimate(self) -> tuple[int, int] | None:
        return engine.estimate(self._sequence) if (engine := self._engine()) else None

    def close(self) -> None:
        if engine := self._engine():
            engine.release(self._sequence)


def _loaded(engine: Callable[[], Engine | None]) -> Engine:
    found = engine()
    assert found, "the core loads a model before its first step"
    return found
