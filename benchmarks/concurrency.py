"""Several requests at once, and answers under a schema, beside llama.cpp with eight slots."""

import itertools
import time
from collections.abc import Collection, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

from flm_core.client.content import text_part, user
from tools.harness.schemas import REVIEW

from .engines import Flm, HttpEngine, Timing, side_by_side
from .material import Json, Question, clip, sample
from .results import RATE, Results
from .workspace import MINICPM, SMOLVLM, Workspace

COUNTS = (1, 2, 4, 8, 16)
CASES = (*(f"answers-{count}" for count in COUNTS), "cameras", "review", "review-smolvlm", "waiting")
ANSWER_TOKENS = 64
TOPICS = [
    f"{size} {thing}"
    for size in ("small", "large", "new", "lost")
    for thing in ("dog", "van", "kite", "boat")
]
PHOTOGRAPHS = ("home.jpg", "messi5.jpg", "fruits.jpg", "building.jpg")
REVIEW_FORMAT = {"type": "json_schema", "json_schema": {"name": "review", "strict": True, "schema": REVIEW}}
REVIEW_PROMPT = "Review this scene for a security log. Answer in JSON."


def run(
    workspace: Workspace,
    results: Results,
    cases: Collection[str],
    kinds: Sequence[type[HttpEngine]],
    repeats: int,
) -> None:
    for model in MINICPM, SMOLVLM:
        own = [case for case in CASES if case in cases and case.endswith("smolvlm") == (model == SMOLVLM)]
        if not own:
            continue
        with side_by_side(kinds, workspace, model, slots=8) as engines:
            for engine in engines:  # This also has each index its vocabulary for grammars.
                _review(engine, text_part("Hello."))
            for case, _ in itertools.product(own, range(repeats)):
                for engine in engines:
                    _measure(case, engine, results.of(case))
                    engine.wait_until_idle()
                engines.reverse()


def _measure(case: str, engine: HttpEngine, results: Results) -> None:
    before = engine.decoding_counts() if isinstance(engine, Flm) else None
    engine.forget_peak()
    if case == "waiting":
        _waiting(engine, results)
        return
    if case.startswith("review"):
        title = f"One answer under the review schema{', SmolVLM' * (engine.model == SMOLVLM)}"
        results.add(title, engine.name, _reviews(engine), RATE)
    else:
        tokens = engine.workspace.few(ANSWER_TOKENS)
        if case == "cameras":
            title = "8 at once, with a new frame each"
            questions = [Question(frames=frame[None], answer_tokens=tokens) for frame in clip(8, step=10)]
        else:
            count = int(case.removeprefix("answers-"))
            title = f"{count} at once"
            questions = [Question(f"Tell me about a {t}.", answer_tokens=tokens) for t in TOPICS[:count]]
        results.add(title, engine.name, _at_once(engine, questions), RATE)
        results.add(f"{title}: peak memory", engine.name, engine.peak_bytes() / 1e9, "GB")
    if isinstance(engine, Flm) and before:
        added = {key: count - before[key] for key, count in engine.decoding_counts().items()}
        for kind in ("forced", "guessed") if case.startswith("review") else ("guessed",):
            results.add(f"{title}: tokens {kind}", engine.name, 100 * added[kind] / added["tokens"], "%")


def _at_once(engine: HttpEngine, questions: list[Question]) -> float:
    """All their tokens, over the time from the first request to the last token."""
    began = time.perf_counter()
    with ThreadPoolExecutor(len(questions)) as clients:
        tokens = sum(timing.answer_tokens for timing in clients.map(engine.ask, questions))
    return tokens / (time.perf_counter() - began)


def _review(engine: HttpEngine, *parts: Json) -> Timing:
    most = engine.workspace.sized(256, 16)
    return engine.chat([user(*parts)], max_tokens=most, ignore_eos=False, response_format=REVIEW_FORMAT)


def _reviews(engine: HttpEngine) -> float:
    """Tokens a second after the first, over a whole answer about each of some pictures."""
    count = engine.workspace.sized(len(PHOTOGRAPHS), 1)
    if engine.model == SMOLVLM:
        questions = [Question(jpeg=sample(name).read_bytes()) for name in PHOTOGRAPHS[:count]]
    else:
        questions = [
            Question(frames=frame[None]) for frame in clip(count, step=engine.workspace.sized(100, 1))
        ]
    timings = [_review(engine, *engine.picture_parts(q), text_part(REVIEW_PROMPT)) for q in questions]
    return sum(t.answer_tokens - 1 for t in timings) / sum(t.last_token - t.first_token for t in timings)


def _waiting(engine: HttpEngine, results: Results) -> None:
    """A short question's first token, while other work is under way. That work is then hung up on."""
    loads: dict[str, list[Json]] = {
        "nothing": [],
        "three long answers": [user(text_part(t)) for t in TOPICS[:3]],
    }
    if isinstance(engine, Flm):
        loads["120 cold frames"] = [
            user(*engine.picture_parts(Question(frames=clip(engine.workspace.few(120)))))
        ]
    for title, messages in loads.items():
        with ExitStack() as others:
            for message in messages:
                body = engine.body(
                    [message], max_tokens=engine.workspace.sized(1000, 50), return_progress=True
                )
                others.enter_context(engine.send("/v1/chat/completions", body))
            time.sleep(engine.workspace.sized(3, 0) if messages else 0)
            seconds = engine.ask(Question("Is it day?")).first_token
        results.add(f"A short question's first token, behind {title}", engine.name, seconds, "s")
        engine.wait_until_idle()
