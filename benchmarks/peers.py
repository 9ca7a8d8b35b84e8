"""This server against its peers: the same checkpoint, the same questions, one engine at work at a time."""

import statistics
import timeit
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import ExitStack
from dataclasses import dataclass

import numpy as np

from flm_plugins.base import Sampling
from flm_plugins.base.runtime.text.sampling import Sampler
from flm_plugins.minicpm_v47.architecture import DIALECT

from .engines import Engine, Flm, LlamaCpp, OpenVino, PatchedOpenVino, Timing, Transformers
from .material import Frames, Question, clip, encode, long_text, quiet_camera, sample, unrelated
from .results import RATE, Results
from .workspace import MINICPM, SMOLVLM, Workspace

ANSWER_TOKENS = 48
PICTURE = "Describe this image."
STORY = "Tell me a story."


@dataclass(frozen=True)
class Case:
    title: str
    question: Callable[[], Question]


def _video(title: str, frames: Callable[[], Frames]) -> Case:
    return Case(f"Video, {title}", lambda: Question(frames=frames(), video=True))


SHORT_CASES = {
    "frame": Case("First token, 1 frame", lambda: Question(frames=clip(1))),
    "frames-16": Case("First token, 16 frames", lambda: Question(frames=clip(16))),
    "jpeg": Case(
        "First token, a 1080p JPEG, sliced",
        lambda: Question(PICTURE, jpeg=encode(clip(1, width=1920, height=1080)[0], "JPEG")),
    ),
    "text": Case("First token, 2,000 tokens of text", lambda: Question(long_text())),
    "decode": Case("Decoding, short context", lambda: Question(STORY, answer_tokens=ANSWER_TOKENS)),
}
VIDEO_CASES = {
    "video-16": _video("16 frames", lambda: clip(16)),
    "video-sparse": _video("16 frames a second apart", lambda: clip(16, start=200, step=10)),
    "video-quiet": _video("16 frames of a quiet camera", lambda: quiet_camera(16)),
    "video-tree": _video("16 frames of `tree.avi`", lambda: clip(16, "tree.avi", step=4)),
    "video-film": _video("16 frames of `Megamind.avi`", lambda: clip(16, "Megamind.avi", start=2, step=6)),
    "video-unrelated": _video("16 unrelated frames", lambda: unrelated(16)),
    "unrelated": Case("First token, 16 unrelated frames", lambda: Question(frames=unrelated(16))),
}
PHOTOGRAPH = Case(
    "First token, SmolVLM, a photograph", lambda: Question(PICTURE, jpeg=sample("home.jpg").read_bytes())
)
CASES = (*SHORT_CASES, *VIDEO_CASES, "smolvlm", "frames-120", "intake", "sampling", "start")


@dataclass(frozen=True)
class Contest:
    workspace: Workspace
    results: Results
    engines: Sequence[type[Engine]]
    repeats: int

    def run(self, cases: Collection[str]) -> None:
        if short := [case for name, case in SHORT_CASES.items() if name in cases]:
            self._take_turns(MINICPM, self.engines, short)
        if videos := [case for name, case in VIDEO_CASES.items() if name in cases]:
            self._take_turns(MINICPM, self._without(Transformers, OpenVino, LlamaCpp), videos)
        if "smolvlm" in cases:
            self._take_turns(SMOLVLM, self._without(OpenVino, PatchedOpenVino), [PHOTOGRAPH])
        if "frames-120" in cases:
            for kind in self._without(Transformers, OpenVino):  # Unpatched, it needs over 24 GB.
                self._long_clip(kind, video=False)
                if kind is Flm:
                    self._long_clip(kind, video=True)
        if Flm in self.engines and {"intake", "sampling", "start"} & set(cases):
            for _ in range(self.repeats):
                for title, value, unit in self._overheads(cases):
                    self.results.add(title, Flm.name, value, unit)

    def set_up(self, cases: Collection[str]) -> None:
        """All of it comes first, so that a failure costs no measurements."""
        for kind in self.engines:
            if set(cases) - {"smolvlm"}:
                kind(self.workspace, MINICPM).set_up()
            if "smolvlm" in cases and kind in (Flm, LlamaCpp, Transformers):
                kind(self.workspace, SMOLVLM).set_up()

    def _without(self, *unwanted: type[Engine]) -> list[type[Engine]]:
        return [kind for kind in self.engines if kind not in unwanted]

    def _take_turns(self, model: str, kinds: Sequence[type[Engine]], cases: list[Case]) -> None:
        with ExitStack() as stack:
            engines = [stack.enter_context(kind(self.workspace, model)) for kind in kinds]
            for engine in engines:
                _warm_up(engine)
            for _ in range(self.repeats):
                for case in cases:
                    question = case.question()
                    for engine in engines:
                        timing = engine.ask(question)
                        engine.wait_until_idle()
                        self._add(case.title, engine, timing, decoding=question.answer_tokens > 1)
                engines = engines[1:] + engines[:1]  # So that none always follows the same one.

    def _long_clip(self, kind: type[Engine], *, video: bool) -> None:
        """Once, in a new process that has seen none of the frames. Our caches are on, as they take memory."""
        engine = Flm(self.workspace, MINICPM, caches=True) if kind is Flm else kind(self.workspace, MINICPM)
        with engine:
            _warm_up(engine)
            timing = engine.ask(Question(frames=clip(120), answer_tokens=ANSWER_TOKENS, video=video))
            peak = engine.peak_bytes() / 1e9
        if not video:
            self._add("First token, 120 frames", engine, timing, decoding=False)
            self._add("Decoding, after 120 frames", engine, timing, decoding=True)
            self.results.add("Peak resident memory, 120 frames", engine.name, peak, "GB")
        if video or kind is not Flm:  # To a peer, they are the same question.
            self._add("Video, 120 frames", engine, timing, decoding=False)
            self.results.add("Peak resident memory, a video of 120 frames", engine.name, peak, "GB")

    def _overheads(self, cases: Collection[str]) -> Iterator[tuple[str, float, str]]:
        with Flm(self.workspace, MINICPM, caches=True) as server:
            first_token = server.ask(Question(STORY)).first_token
            if "start" in cases:
                yield (
                    "From starting a prepared model to its first token",
                    server.ready_after + first_token,
                    "s",
                )
            if "sampling" in cases:
                rate = server.ask(Question(STORY, answer_tokens=ANSWER_TOKENS)).tokens_per_second
                yield (
                    "Sampling at the default settings, of a token's time",
                    100 * _sampling_seconds() * rate,
                    "%",
                )
            if "intake" in cases:
                seconds = server.intake_seconds(Question(frames=clip(120)))
                yield "From the last byte of 120 frames to the first step", 1000 * seconds, "ms"

    def _add(self, title: str, engine: Engine, timing: Timing, *, decoding: bool) -> None:
        value, unit = (timing.tokens_per_second, RATE) if decoding else (timing.first_token, "s")
        self.results.add(title, engine.name, value, unit, timing.prompt_tokens)


def _warm_up(engine: Engine) -> None:
    """The first call pages weights in and compiles kernels. No case uses this frame."""
    engine.ask(Question(frames=clip(1, start=700), answer_tokens=3) if engine.model == MINICPM else _strip())
    engine.wait_until_idle()


def _strip() -> Question:
    """SmolVLM cuts this into 5 tiles, and an ordinary picture into 13 or more."""
    return Question(jpeg=encode(clip(1, start=700, width=512, height=128)[0], "JPEG"))


def _sampling_seconds() -> float:
    """Timed directly: over HTTP, its difference from greedy decoding is smaller than the noise."""
    logits = 4 * np.random.default_rng(0).standard_normal(248_094, np.float32)
    sampler = Sampler(Sampling(), DIALECT.sampling, ())
    return statistics.median(timeit.repeat(lambda: sampler.sample(logits), number=1, repeat=200))
