"""In `int8`, an answer is the same bit for bit whatever it is batched with, and whatever was guessed."""

import json
import random
import threading
from dataclasses import replace
from functools import cache
from unittest.mock import Mock

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from flm_core.scheduling.job import Call, Caller, Job
from flm_core.scheduling.pool import Pool
from flm_core.scheduling.scheduler import Scheduler
from flm_core.scheduling.stream import Delta, Scored
from flm_plugins.base import Message, Progress, Question, Request, RequestError, Sampling, Scores
from flm_plugins.base.runtime import instance
from flm_plugins.base.runtime.engine import batch, step
from flm_plugins.base.runtime.engine.decoder import Decoder, Head
from flm_plugins.base.runtime.engine.drafter import Drafter
from flm_plugins.base.runtime.engine.tower import Tower
from flm_plugins.base.runtime.text import Answer
from flm_plugins.minicpm_v47.vision import MiniCpmVision
from tests.oracle.cases import picture, user
from tests.oracle.compare import NO_CACHES, load_model, tokens_of
from tests.text.schemas import REVIEW
from tools.random_checkpoint import write_small

A, B = picture(0), picture(1)
NUMBERS = " ".join(map(str, range(200)))
SYSTEM = Message("system", (NUMBERS[:200],))
EXACT = {"top_logprobs": 2, "max_tokens": 24}
GREEDY, SEEDED = Sampling(temperature=0, ignore_eos=True), Sampling(temperature=1, seed=3, ignore_eos=True)
REQUESTS = [
    Request((user("Hi"),), sampling=GREEDY, **EXACT),
    Request((user(A, B, "Who?"),), sampling=SEEDED, **EXACT),
    Request((user(A, B, "Where?"),), sampling=GREEDY, **EXACT),
    Request((user(NUMBERS[:240]),), sampling=GREEDY, **EXACT),  # Its answer completes a block.
    Request((user(NUMBERS),), sampling=SEEDED, **EXACT),
    Request((SYSTEM, user(A, "What?")), sampling=SEEDED, **EXACT),
    Request((SYSTEM, user("Review.")), 90, Sampling(temperature=1, seed=1), json_schema=REVIEW),
    Request((user(NUMBERS[:225]),), 60, Sampling(temperature=0), json_schema=REVIEW),
    Request((user("Loop."),), 40, replace(GREEDY, logit_bias={50: 100})),
]
SIZES = {"default": {}, "tiny": {"view_cache_bytes": 80_000, "prefix_cache_bytes": 700_000}, "off": NO_CACHES}


@pytest.fixture(scope="module")
def load(tmp_path_factory):
    folder = tmp_path_factory.mktemp("batching")
    small = write_small(folder / "small")
    return lambda precision="int8", **options: load_model(small, folder, precision, **options)


@pytest.fixture(scope="module")
def alone(load):
    """Each answer from an engine that feeds one token at a time."""
    model = load(**NO_CACHES)
    opened = model.instance()
    opened.engine = step.Engine(*opened.prepare().open(), step.ViewCache(0), step.PrefixCache(0))

    @cache
    def answer(index, choice=0):
        request = REQUESTS[index]
        seed = None if request.sampling.seed is None else request.sampling.seed + choice
        return tokens_of(model.generate(replace(request, sampling=replace(request.sampling, seed=seed))))

    return answer


def counts(model):
    return model.status()["decoding"]


def together(model, requests):
    answers = [model.generate(request) for request in requests]
    while running := [steps for steps in answers if not steps.done]:
        running[0].step(running)
    return answers


@pytest.mark.parametrize("threads", [1, 2, 16])
def test_a_batch_shares_its_passes_and_changes_no_bit(load, alone, threads):
    model = load(threads=threads)
    assert [tokens_of(steps) for steps in together(model, REQUESTS)] == list(map(alone, range(len(REQUESTS))))
    assert counts(model)["passes"] < counts(model)["tokens"] / 3


def passes_of(monkeypatch, kind, method):
    """The arguments of each call."""
    calls, real = [], getattr(kind, method)
    monkeypatch.setattr(kind, method, lambda *given: calls.append(given[1:]) or real(*given))
    return calls


def test_cameras_share_the_tower_and_the_decoder_and_no_bit_changes(load, monkeypatch):
    requests = [Request((user(picture(n), "Who?"),), 1, GREEDY, 2) for n in range(8)]
    model = load(threads=2, **NO_CACHES)
    expected = [tokens_of(model.generate(request)) for request in requests]
    towers, passes = passes_of(monkeypatch, Tower, "run"), passes_of(monkeypatch, Decoder, "run")
    assert list(map(tokens_of, together(model, requests))) == expected
    assert [len(group) for (group,) in towers] == [2] * 4
    assert {len(packing.counts) for _, packing, *_ in passes} == {2}


def test_the_scheduler_gives_the_questions_of_several_decisions_one_pass(load, monkeypatch):
    model, scheduler = load(), Scheduler(Pool(1), 10, 1 << 30)
    asked = [([user(A)], [Question(f"Is it {n}?", ("red", "blue"))]) for n in range(4)]
    expected = [[event for event in model.score(*each).steps if isinstance(event, Scores)] for each in asked]
    passes = passes_of(monkeypatch, Decoder, "run")
    scheduler.submit(job := Job(model, [model.score(*each) for each in asked], Caller(""), one_prompt=False))
    found = {event.choice: [event.scores] for event in job.events(live=False) if isinstance(event, Scored)}
    assert found == dict(enumerate(expected)) and scheduler.close(timeout=10)
    assert [len(packing.counts) for _, packing, *_ in passes[:2]] == [1, 4], (
        "the frame once, then the questions"
    )


def test_prompts_that_arrive_together_read_what_they_share_once(load):
    model = load(threads=2)
    answers = together(model, [replace(REQUESTS[index], max_tokens=1) for index in (1, 2, 1)])
    first, *later = ([e for e in steps if isinstance(e, Progress)][-1] for steps in answers)
    assert first.views_encoded == 2 and first.cached == 0
    assert all(each.views_encoded == 0 and each.cached > 0.8 * each.total for each in later)


def test_a_picture_that_cannot_be_cut_fails_its_own_prompt_alone(load, monkeypatch):
    model, requests = load(threads=2, **NO_CACHES), [Request((user(p, "Who?"),), 2, GREEDY) for p in (A, B)]
    expected, cut = tokens_of(model.generate(requests[0])), MiniCpmVision.cut
    monkeypatch.setattr(
        MiniCpmVision, "cut", lambda vision, shown: cut(vision, shown) if shown.pixels is A.pixels else 1 / 0
    )
    sound, broken = together(model, requests)
    assert tokens_of(sound) == expected
    with pytest.raises(ZeroDivisionError):
        list(broken)


@pytest.mark.parametrize("accuracy", [0, 0.7, 1])
def test_guesses_change_no_bit(load, alone, monkeypatch, accuracy):
    model, rng, truths = load(), random.Random(0), {}
    for request in REQUESTS:
        sequence = (steps := model.generate(request))._sequence
        list(steps)
        truths[len(sequence.prompt.ids)] = sequence.tokens
    rows = step.Engine._rows

    def guessing(engine, sequence, *given):
        truth = truths[len(sequence.prompt.ids)][len(sequence.tokens) :]
        guesses = [token if rng.random() < accuracy else 7 for token in truth]
        sequence.drafter.draft = lambda most, _: guesses[:most]
        return rows(engine, sequence, *given)

    monkeypatch.setattr(step.Engine, "_rows", guessing)
    before = counts(model)
    assert [tokens_of(steps) for steps in together(model, REQUESTS)] == list(map(alone, range(len(REQUESTS))))
    right, wrong = (counts(model)[key] - before[key] for key in ("guessed", "guessed_wrongly"))
    assert (right > 50, wrong > 50) == (accuracy > 0, accuracy < 1)


def test_forced_tokens_take_no_pass_and_logprobs_change_none_of_them(load):
    model, request = load(), replace(REQUESTS[6], max_tokens=400)
    texts = [token.text for token in tokens_of(model.generate(request))]
    assert list(json.loads("".join(texts))) == REVIEW["required"]
    assert counts(model)["forced"] > 40 and counts(model)["passes"] < len(texts) - 30
    scored = tokens_of(model.generate(replace(request, top_logprobs=0)))
    assert [token.text for token in scored] == texts and all(token.logprob for token in scored)


def test_a_repeating_answer_takes_several_tokens_a_pass(load):
    model = load()
    assert len(tokens_of(model.generate(REQUESTS[8]))) == 40
    assert counts(model)["passes"] < 20


def test_guessing_stops_where_it_does_not_pay():
    rng, drafted = random.Random(0), 0
    drafter = Drafter(rng.choices(range(5), k=3000))  # Every few tokens have been seen, and tell nothing.
    for _ in range(1000):
        drafted += len(drafter.draft(7, step._min_draft_chance(1)))
        drafter.append(rng.randrange(5))
    assert drafted < 50


@settings(derandomize=True, deadline=None, database=None)
@given(st.lists(st.integers(0, 250_000), min_size=1, max_size=20, unique=True))
def test_a_loop_is_drafted_exactly(loop):
    text, drafter = loop * 60, Drafter([1])
    for token in text[:50]:
        drafter.append(token)
    assert drafter.draft(3, 0.38) == text[50:53]


def test_a_fault_in_one_answer_ends_that_one_alone(load, alone, monkeypatch):
    take = Answer.take

    def failing(answer, logits):
        if answer._request is REQUESTS[1] and answer._taken > 4:
            raise RequestError("It broke.")
        return take(answer, logits)

    monkeypatch.setattr(Answer, "take", failing)
    first, second, third = together(load(), REQUESTS[:3])
    assert (tokens_of(first), tokens_of(third)) == (alone(0), alone(2))
    with pytest.raises(RequestError, match="It broke"):
        list(second)


def test_fp32_is_not_batched(load):
    model = load("fp32")
    expected = [tokens_of(model.generate(request)) for request in REQUESTS[:2]]
    assert [tokens_of(steps) for steps in together(model, REQUESTS[:2])] == expected
    assert not counts(model)["batched"]


@pytest.mark.parametrize(("kind", "method"), [(Head, "estimate"), (Decoder, "run")])
def test_kernels_that_round_a_batch_differently_are_not_batched(tmp_path, monkeypatch, kind, method):
    sound = getattr(kind, method)

    def off_by_a_bit(*given):
        rows = sound(*given)
        if len(rows) > 4:
            least = np.abs(rows[0]).argmin()
            rows[0, least] = np.nextafter(rows[0, least], np.float32(9))
        return rows

    monkeypatch.setattr(kind, method, off_by_a_bit)
    assert not counts(load_model(write_small(tmp_path / "small"), tmp_path, "int8"))["batched"]


def test_running_out_of_memory_spoils_no_later_answer(load, alone, monkeypatch):
    model = load(**NO_CACHES)
    with monkeypatch.context() as short, pytest.raises(MemoryError):
        short.setattr(batch._Table, "_reallocate", fail_for(model.instance().engine._answering._blocks))
        list(model.generate(REQUESTS[4]))
    assert [tokens_of(steps) for steps in together(model, REQUESTS[:3])] == list(map(alone, range(3)))


def fail_for(chosen, reallocate=batch._Table._reallocate):
    return lambda table, size: Mock(side_effect=MemoryError)() if table is chosen else reallocate(table, size)


def test_a_state_that_is_not_finite_spoils_no_neighbour(load, alone):
    model = load()
    spoilt, *others = (model.generate(REQUESTS[index]) for index in (4, 0, 6))
    while spoilt._sequence.reading:
        spoilt.step([spoilt])
    answering = model.instance().engine._answering
    for array in answering.arrays_of(answering.members[0]).values():
        array[...] = np.nan
    for steps in others:
        while steps._sequence.reading:
            steps.step([steps])
    while running := [steps for steps in (spoilt, *others) if not steps.done]:
        running[0].step(running)
    assert list(map(tokens_of, others)) == [alone(0), alone(6)]


def submit(scheduler, model, request, n=1):
    scheduler.submit(job := Job(model, Call(model, request, n).plans(), Caller(""), request.max_tokens))
    return job


@pytest.mark.parametrize(("room", "shared"), [(100, True), (1, False)])
def test_the_scheduler_batches_the_choices_that_fit_its_memory(load, room, shared):
    model = load()
    size = model.plan(REQUESTS[1]).state_bytes
    assert 100_000 < size < model.plan(replace(REQUESTS[1], max_tokens=9999)).state_bytes
    scheduler = Scheduler(Pool(1), 10, room * size)
    *_, usage = submit(scheduler, model, REQUESTS[1], n=8).events(live=False)
    assert usage.completion_tokens == 8 * 24 and (counts(model)["passes"] < 8 * 24 / 3) == shared
    assert scheduler.close(timeout=10)


def test_nothing_is_prepared_on_the_model_thread_even_after_an_eviction(load, monkeypatch):
    first, second, threads = load(), load("fp32"), []
    scheduler, prepare = Scheduler(Pool(1), 10, 1 << 30), instance.prepare

    def watched(*given):
        threads.append(threading.current_thread().name)
        return prepare(*given)

    monkeypatch.setattr(instance, "prepare", watched)
    for job in [submit(scheduler, model, REQUESTS[0]) for model in (first, second, first)]:
        assert job.finished.wait(60) and job.usage.completion_tokens == 24
    assert threads == ["prepare_0"] and scheduler.close(timeout=10)


def test_the_memory_that_preparing_frees_is_given_back(load, monkeypatch):
    model, scheduler, done = load(), Scheduler(Pool(1), 10, 1 << 30), []
    monkeypatch.setattr("flm_core.heap.give_back", lambda: done.append("given back"))
    plan = replace(model.plan(REQUESTS[0]), prepare=lambda: done.append("prepared"))
    scheduler.submit(job := Job(model, [plan], Caller(""), 24))
    assert job.finished.wait(60) and done == ["prepared", "given back"] and scheduler.close(timeout=10)


def test_a_plugin_that_cannot_estimate_still_answers(load, monkeypatch):
    model, scheduler = load(), Scheduler(Pool(1), 10, 1 << 30)
    plans = Call(model, REQUESTS[0], 2).plans()
    monkeypatch.setattr(step.Engine, "estimate", Mock(side_effect=KeyError))
    scheduler.submit(job := Job(model, plans, Caller(""), 24))
    assert job.finished.wait(60) and job.usage.completion_tokens == 48 and scheduler.close(timeout=10)


# (request, choices, the step at which it arrives, steps until it is cancelled)
calls = st.tuples(
    st.integers(0, len(REQUESTS) - 1), st.integers(1, 3), st.integers(0, 40), st.none() | st.integers(0, 30)
)


@pytest.mark.parametrize("size", SIZES)
@settings(max_examples=6, derandomize=True, deadline=None, database=None)
@given(st.lists(calls, min_size=4, max_size=10), st.sampled_from([4 << 20, 1 << 30]))
def test_any_mix_of_arrivals_and_cancellations(load, alone, size, mix, memory):
    """Through the scheduler. A job that never ends counts the steps, and submits and cancels the others."""
    model, jobs, steps = load(**SIZES[size]), {}, iter(range(10**9))
    scheduler = Scheduler(Pool(1), 100, memory)

    def tick():
        now = next(steps)
        for number, (index, n, arrives, patience) in enumerate(mix):
            if now == arrives:
                jobs[number] = submit(scheduler, model, REQUESTS[index], n)
            if patience is not None and now == arrives + patience:
                scheduler.cancel(jobs[number])
        return now > 70

    clock = replace(model.warm([]), steps=iter(lambda: "", None))
    scheduler.submit(ticking := Job(model, [clock], Caller("", hung_up=tick), 10**9))
    assert ticking.finished.wait(60)
    for number, (index, n, _, patience) in enumerate(mix):
        deltas = [event for event in jobs[number].events(live=False) if isinstance(event, Delta)]
        for choice in range(n):
            *pieces, last = (delta for delta in deltas if delta.choice == choice)
            expected = [(token.text, token.logprob) for token in alone(index, choice)]
            if last.finish_reason == "cancel" and patience is not None:
                expected = expected[: len(pieces)]
            assert [(piece.content, piece.logprob) for piece in pieces] == expected
    assert scheduler.close(timeout=10)
    engine = model.instance().engine
    assert not engine._reading.members and not engine._answering.members
