"""This server against its peers: the same checkpoint, the same questions, one engine at work at a time.

`frames-120` and `video-120` give the same frames as pictures and as a video, and `smolvlm2-video` compares
the two on SmolVLM2's real weights. Those run with our default flags. Where a question is repeated, the caches
are off.
"""

import statistics
import timeit
from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass, replace

import click
import numpy as np

from flm_plugins.base import Sampling

from .engines import Engine, Flm, LlamaCpp, OpenVino, PatchedOpenVino, Timing, Transformers, side_by_side
from .material import (
    Frames,
    Question,
    clip,
    encode,
    long_text,
    quiet_camera,
    sample,
    unrelated,
    unseen_frames,
)
from .results import GAIN, RATE, Results
from .workspace import MINICPM, SMOLVLM, SMOLVLM2, Workspace

ANSWER_TOKENS = 48
PICTURE = "Describe this image."
STORY = "Tell me a story."


@dataclass(frozen=True)
class Case:
    title: str
    question: Callable[[int], Question]
    """It is given the number of frames in a clip."""


def _video(title: str, frames: Callable[[int], Frames]) -> Case:
    return Case(f"Video, {title}", lambda count: Question(frames=frames(count), video=True))


SHORT_CASES = {
    "frame": Case("First token, 1 frame", lambda _: Question(frames=clip(1))),
    "frames-16": Case("First token, 16 frames", lambda count: Question(frames=clip(count))),
    "jpeg": Case(
        "First token, a 1080p JPEG, sliced",
        lambda _: Question(PICTURE, jpeg=encode(clip(1, width=1920, height=1080)[0], "JPEG")),
    ),
    "text": Case("First token, 2,000 tokens of text", lambda count: Question(long_text(1580 * count // 16))),
    "decode": Case("Decoding, short context", lambda _: Question(STORY, answer_tokens=ANSWER_TOKENS)),
}
VIDEO_CASES = {
    "video-16": _video("16 frames", clip),
    "video-sparse": _video("16 frames a second apart", lambda count: clip(count, start=200, step=10)),
    "video-quiet": _video("16 frames of a quiet camera", quiet_camera),
    "video-tree": _video("16 frames of `tree.avi`", lambda count: clip(count, "tree.avi", step=4)),
    "video-film": _video(
        "16 frames of `Megamind.avi`", lambda count: clip(count, "Megamind.avi", start=2, step=6)
    ),
    "video-unrelated": _video("16 unrelated frames", unrelated),
    "unrelated": Case("First token, 16 unrelated frames", lambda count: Question(frames=unrelated(count))),
}
PHOTOGRAPH = Case(
    "First token, SmolVLM, a photograph", lambda _: Question(PICTURE, jpeg=sample("home.jpg").read_bytes())
)
LONG_CASES = {"frames-120": "120 frames", "video-120": "a video of 120 frames"}
OVERHEADS = "intake", "sampling", "start"
CASES = (*SHORT_CASES, *VIDEO_CASES, "smolvlm", "smolvlm2-video", *LONG_CASES, *OVERHEADS)
MODELS = dict.fromkeys(CASES, MINICPM) | {"smolvlm": SMOLVLM, "smolvlm2-video": SMOLVLM2}

_PEERS = OpenVino, PatchedOpenVino, LlamaCpp, Transformers
WITHOUT = {"smolvlm": (OpenVino, PatchedOpenVino)} | dict.fromkeys(("smolvlm2-video", *OVERHEADS), _PEERS)
"""The peers that a case has no way to ask."""
ONLY_IF_NAMED = dict.fromkeys(VIDEO_CASES, (OpenVino, LlamaCpp, Transformers))
ONLY_IF_NAMED |= dict.fromkeys(LONG_CASES, (OpenVino, Transformers))
"""These are slow, and unpatched OpenVINO needs over 24 GB for 120 frames."""


@dataclass(frozen=True)
class Contest:
    workspace: Workspace
    results: Results
    engines: Sequence[type[Engine]]
    repeats: int
    named: bool
    """Whether the engines were asked for by name."""

    def set_up(self, cases: Collection[str]) -> None:
        """All of it comes first, so that a failure costs no measurements."""
        for case in cases if self.named else ():
            if absent := [kind.name for kind in self.engines if kind not in self._kinds(case)]:
                click.echo(f"The case {case} runs without {' and '.join(absent)}.", err=True)
        for kind, model in dict.fromkeys(
            (kind, MODELS[case]) for case in cases for kind in self._kinds(case)
        ):
            kind(self.workspace, model).set_up()

    def run(self, cases: Collection[str]) -> None:
        groups: dict[tuple[str, tuple[type[Engine], ...]], dict[str, Case]] = {}
        for name, case in (SHORT_CASES | VIDEO_CASES | {"smolvlm": PHOTOGRAPH}).items():
            if name in cases:
                groups.setdefault((MODELS[name], self._kinds(name)), {})[name] = case
        for (model, kinds), group in groups.items():
            self._take_turns(model, kinds, group)
        if "smolvlm2-video" in cases:
            self._own_gain("smolvlm2-video")
        if long := [case for case in LONG_CASES if case in cases]:
            for kind in self._kinds(long[0]):
                # To a peer they are the same question, so one answer serves both.
                for own in [[case] for case in long] if issubclass(kind, Flm) else [long]:
                    self._long_clip(kind, own)
        if overheads := [case for case in OVERHEADS if case in cases]:
            for _ in range(self.repeats):
                for kind in self._kinds(overheads[0]):
                    for case, title, value, unit in self._overheads(kind, overheads):
                        self.results.of(case).add(title, kind.name, value, unit)

    def _kinds(self, case: str) -> tuple[type[Engine], ...]:
        unwanted = WITHOUT.get(case, ()) + (() if self.named else ONLY_IF_NAMED.get(case, ()))
        return tuple(kind for kind in self.engines if kind not in unwanted)

    def _take_turns(self, model: str, kinds: Sequence[type[Engine]], cases: dict[str, Case]) -> None:
        with side_by_side(kinds, self.workspace, model) as engines:
            for engine in engines:
                _warm_up(engine)
            for _ in range(self.repeats):
                for name, case in cases.items():
                    question = case.question(self.workspace.few(16))
                    for engine in engines:
                        timing = engine.ask(question)
                        engine.wait_until_idle()
                        self._add(name, case.title, engine, timing, decoding=question.answer_tokens > 1)
                engines = engines[1:] + engines[:1]  # So that none always follows the same one.

    def _own_gain(self, case: str) -> None:
        """The flags are the defaults, so the caches are on, and each question gets frames that are new."""
        count = self.workspace.few(12)
        with side_by_side(self._kinds(case), self.workspace, SMOLVLM2, caches=True) as engines:
            for engine in engines:
                for video in False, True:
                    engine.ask(Question(frames=unseen_frames(4)[video::2], video=video))
            for repeat in range(self.repeats):
                frames = clip(count, start=repeat * count)
                for engine in engines:
                    seconds = {}
                    for video in (True, False) if repeat % 2 else (False, True):
                        # Pictures differ from the frames in one pixel, so that no cache holds either.
                        shown = frames.copy()
                        shown[:, 0, 0] ^= np.uint8(0 if video else 128)
                        timing = engine.ask(Question(frames=shown, video=video))
                        engine.wait_until_idle()
                        title = f"First token, SmolVLM2, 12 frames as {'a video' if video else 'pictures'}"
                        self._add(case, title, engine, timing, decoding=False)
                        seconds[video] = timing.first_token
                    gain = seconds[False] / seconds[True]
                    self.results.of(case).add("SmolVLM2's gain on a video", engine.name, gain, GAIN)
                engines.reverse()

    def _long_clip(self, kind: type[Engine], cases: Sequence[str]) -> None:
        """Once, in a new process that has seen none of the frames. Our flags are the defaults."""
        question = Question(frames=clip(self.workspace.few(120)), answer_tokens=ANSWER_TOKENS)
        with kind(self.workspace, MINICPM, **{"caches": True} if issubclass(kind, Flm) else {}) as engine:
            _warm_up(engine)
            timing = engine.ask(replace(question, video=cases == ["video-120"]))
            peak = engine.peak_bytes() / 1e9
            for case in cases:
                self._add(case, f"First token, {LONG_CASES[case]}", engine, timing, decoding=False)
                self._add(case, f"Decoding, after {LONG_CASES[case]}", engine, timing, decoding=True)
                self.results.of(case).add(
                    f"Peak resident memory, {LONG_CASES[case]}", engine.name, peak, "GB"
                )

    def _overheads(self, kind: type[Flm], cases: Collection[str]) -> Iterator[tuple[str, str, float, str]]:
        with kind(self.workspace, MINICPM, caches=True) as server:
            first_token = server.ask(Question(STORY)).first_token
            if "start" in cases:
                title = "From starting a prepared model to its first token"
                yield "start", title, server.ready_after + first_token, "s"
            if "sampling" in cases:
                rate = server.ask(Question(STORY, answer_tokens=ANSWER_TOKENS)).tokens_per_second
                title = "Sampling at the default settings, of a token's time"
                yield "sampling", title, 100 * _sampling_seconds() * rate, "%"
            if "intake" in cases:
                seconds = server.intake_seconds(Question(frames=clip(self.workspace.few(120))))
                yield "intake", "From the last byte of 120 frames to the first step", 1000 * seconds, "ms"

    def _add(self, case: str, title: str, engine: Engine, timing: Timing, *, decoding: bool) -> None:
        value, unit = (timing.tokens_per_second, RATE) if decoding else (timing.first_token, "s")
        note = engine.precision() if isinstance(engine, Flm) else ""
        self.results.of(case).add(title, engine.name, value, unit, timing.prompt_tokens, note)


def _warm_up(engine: Engine) -> None:
    """The first call pages weights in and compiles kernels."""
    engine.ask(Question(frames=unseen_frames(), answer_tokens=3) if engine.model == MINICPM else _strip())
    engine.wait_until_idle()


def _strip() -> Question:
    """SmolVLM cuts this into 5 tiles, and an ordinary picture into 13 or more."""
    return Question(jpeg=encode(clip(1, width=512, height=128)[0], "JPEG"))


def _sampling_seconds() -> float:
    """Timed directly: over HTTP, its difference from greedy decoding is smaller than the noise."""
    # These take a second to import, which no other case need wait for.
    from flm_plugins.base.runtime.text.sampling import Sampler
    from flm_plugins.minicpm_v47.architecture import DIALECT

    logits = 4 * np.random.default_rng(0).standard_normal(248_094, np.float32)
    sampler = Sampler(Sampling(), DIALECT.sampling, ())
    return statistics.median(timeit.repeat(lambda: sampler.sample(logits), number=1, repeat=200))
