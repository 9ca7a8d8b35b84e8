"""Yes-or-no questions about frames: our decisions, beside llama.cpp asked one question in each request.

The cases `1` and `10` put that many predicates to a new frame. `new-8` is eight requests at once, each with a
new frame and one predicate. In `cached-8` all eight are about one frame, which was asked about before.
"""

import itertools
import time
from collections.abc import Collection, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor

from flm_core.client.content import text_part, user

from .engines import Flm, HttpEngine, side_by_side
from .material import Json, Question, clip, unseen_frames
from .results import Results
from .workspace import MINICPM, Workspace

THINGS = "a person", "a car", "a dog", "a parcel", "a bicycle", "smoke", "snow", "a child", "a van", "a bird"
PREDICATES = [f"Is there {thing}?" for thing in THINGS]
AT_ONCE = 8
ALONE = {"1": "A new frame and 1 predicate", "10": "A new frame and 10 predicates"}
TOGETHER = {
    "new-8": "8 at once, each with a new frame and 1 predicate",
    "cached-8": "8 at once, each with 1 predicate about a cached frame",
}
CASES = (*ALONE, *TOGETHER)
_CLIP_FRAMES = 795

Asked = tuple[Question, Sequence[str]]
"""A frame, and the predicates of one decision."""


def run(
    workspace: Workspace,
    results: Results,
    cases: Collection[str],
    kinds: Sequence[type[HttpEngine]],
    repeats: int,
) -> None:
    """All keep their prompt caches, and use them as well as they can."""
    # Each group starts the servers anew, with as many slots as it has requests at once.
    for titles, slots in workspace.sized([(ALONE, 1), (TOGETHER, AT_ONCE)], [(ALONE | TOGETHER, AT_ONCE)]):
        if not (own := [case for case in titles if case in cases]):
            continue
        count = repeats * sum(AT_ONCE if case == "new-8" else 1 for case in own)
        step = max(1, min(workspace.sized(20, 1), _CLIP_FRAMES // count))
        frames = (Question(frames=frame[None]) for frame in clip(count, step=step))
        with side_by_side(kinds, workspace, MINICPM, caches=True, slots=slots) as engines:
            for engine in engines:
                _seconds(engine, [(Question(frames=unseen_frames()), PREDICATES[:AT_ONCE])] * slots)
                engine.wait_until_idle()
            for _ in range(repeats):
                for case in own:
                    before, timed = _requests(case, frames)
                    for engine in engines:
                        for asked in before:
                            _seconds(engine, [asked])
                        results.of(case).add(titles[case], engine.name, _seconds(engine, timed), "s")
                        engine.wait_until_idle()
                engines.reverse()


def _requests(case: str, frames: Iterator[Question]) -> tuple[list[Asked], list[Asked]]:
    """What is asked before the clock starts, and what is then asked at once."""
    if case == "new-8":
        return [], [(frame, PREDICATES[:1]) for frame in itertools.islice(frames, AT_ONCE)]
    frame = next(frames)
    if case == "cached-8":
        return [(frame, PREDICATES[-1:])], [(frame, [predicate]) for predicate in PREDICATES[:AT_ONCE]]
    return [], [(frame, PREDICATES[: int(case)])]


def _seconds(engine: HttpEngine, requests: Sequence[Asked]) -> float:
    """From the first request to the last answer."""

    def decide(parts: list[Json], predicates: Sequence[str]) -> None:
        if isinstance(engine, Flm):
            engine.decide(parts, predicates)
        else:
            for predicate in predicates:
                engine.chat([user(*parts, text_part(f"{predicate} Answer yes or no."))])

    parts = [engine.picture_parts(frame) for frame, _ in requests]
    with ThreadPoolExecutor(len(requests)) as clients:
        began = time.perf_counter()
        list(clients.map(decide, parts, [predicates for _, predicates in requests]))
        return time.perf_counter() - began
