"""Yes-or-no questions about a new frame: our decisions, beside llama.cpp asked one question at a time."""

import time

from flm_core.client.content import text_part, user

from .engines import Flm, LlamaCpp
from .engines.http_engine import HttpEngine
from .material import Question, clip
from .results import Results
from .workspace import MINICPM, Workspace

THINGS = "a person", "a car", "a dog", "a parcel", "a bicycle", "smoke", "snow", "a child", "a van", "a bird"
PREDICATES = [f"Is there {thing}?" for thing in THINGS]
CASES = "1", "10"


def run(workspace: Workspace, results: Results, cases: tuple[str, ...], repeats: int) -> None:
    """Both keep their prompt caches, and use them as well as they can."""
    frames = iter(clip(1 + repeats * len(cases), step=20))
    with Flm(workspace, MINICPM, caches=True) as ours, LlamaCpp(workspace, MINICPM, caches=True) as theirs:
        engines: list[HttpEngine] = [ours, theirs]
        warm_up = Question(frames=next(frames)[None])
        for engine in engines:
            _seconds(engine, warm_up, PREDICATES[:8])
        for _ in range(repeats):
            for count in map(int, cases):
                frame = Question(frames=next(frames)[None])
                for engine in engines:
                    title = f"A new frame and {count} predicate{'s' * (count > 1)}"
                    results.add(title, engine.name, _seconds(engine, frame, PREDICATES[:count]), "s")
                    engine.wait_until_idle()
            engines.reverse()


def _seconds(engine: HttpEngine, frame: Question, predicates: list[str]) -> float:
    parts = engine.picture_parts(frame)
    began = time.perf_counter()
    if isinstance(engine, Flm):
        engine.decide(parts, predicates)
    else:
        for predicate in predicates:
            engine.chat([user(*parts, text_part(f"{predicate} Answer yes or no."))])
    return time.perf_counter() - began
