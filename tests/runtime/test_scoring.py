"""Scoring answers, held to plain generation."""

import tracemalloc

import numpy as np
import pytest

from flm_plugins.base import Progress, Question, Scores
from flm_plugins.base.runtime.engine.prompt import Branch
from flm_plugins.base.runtime.engine.scoring import _Tally
from tests.oracle.cases import ask, assistant, picture, user, video
from tests.oracle.compare import load_model, tokens_of
from tools.random_checkpoint import write_small

LONG = " ".join(f"{n} is {n * n:x}." for n in range(60))
QUESTIONS = [
    Question("Is it red?", ("yes", "no")),
    Question("Which of them is it?", ("red", "red and blue", "red and green", "a quite different thing")),
    Question(f"{LONG} So?", ("yes", LONG)),
    *(Question("Why" + " so" * count + "?", ("green", "because")) for count in range(10)),
]
INPUTS = {
    "picture": (picture(0),),
    "video": (video(*map(picture, range(5))),),
    "text": (f"{LONG}\n",),
    "nothing": (),
}


@pytest.fixture(scope="module")
def checkpoint(tmp_path_factory):
    return write_small(tmp_path_factory.mktemp("scored"))


@pytest.fixture(scope="module", params=["fp32", "int8"])
def model(request, checkpoint):
    return load_model(checkpoint, checkpoint / "store", request.param)


def scores(model, parts, questions):
    plan = model.score([user(*parts)], questions)
    events = list(plan.steps)
    last = [event for event in events if isinstance(event, Progress)][-1]
    assert last.processed == last.total == plan.prompt_tokens
    return [
        event.logprobs
        for event in sorted((e for e in events if isinstance(e, Scores)), key=lambda e: e.question)
    ]


@pytest.mark.parametrize("name", ["picture", "video", "text"])
def test_no_bit_depends_on_the_other_questions_or_the_order_of_answers(model, name):
    together = scores(model, INPUTS[name], QUESTIONS)
    for question, expected in zip(QUESTIONS, together, strict=True):
        assert scores(model, INPUTS[name], [Question(question.text, question.answers[::-1])]) == [
            expected[::-1]
        ]


@pytest.mark.parametrize("name", ["picture", "video", "nothing"])
def test_a_question_is_the_prompt_that_a_chat_would_have(checkpoint, name):
    planner = load_model(checkpoint, checkpoint / "store").instance().planner
    shared, (branch,) = planner.branching((user(*INPUTS[name]),), QUESTIONS[:1])
    whole = planner.prompt(ask(user(*INPUTS[name], QUESTIONS[0].text)))
    assert shared.ids + branch.ids == whole.ids
    np.testing.assert_array_equal(np.concatenate([shared.positions, branch.positions]), whole.positions)


def test_an_answer_is_scored_whole_as_generation_would(checkpoint):
    model = load_model(checkpoint, checkpoint / "store")
    chat, question = model.instance().planner.chat, QUESTIONS[1]
    spell = chat._vocabulary.spell

    def logprob(answer):
        total, said = 0.0, ""
        for token in chat.encode_answer(answer):
            turns = user(picture(0), question.text), assistant(said)
            request = ask(*turns, max_tokens=1, top_logprobs=2000, continue_final_message=True)
            (step,) = tokens_of(model.generate(request))
            total += next(entry.logprob for entry in step.logprob.top if entry.token == spell(token))
            said += spell(token).decode()
        return total

    expected = np.exp([logprob(answer) for answer in question.answers[:3]])
    expected[0] -= expected[1] + expected[2]
    (found,) = scores(model, INPUTS["picture"], [question])
    np.testing.assert_allclose(np.exp(found[:3]), expected, rtol=1e-4)


def test_only_the_longest_beginnings_are_fed():
    branch = Branch([9], np.zeros((1, 3), int), [(1,), (1, 2), (1, 2, 3), (1, 2, 4), (5, 6), (1, 7, 8)])
    assert (branch.paths, branch.size) == ([(1, 2), (1, 7), (5,)], 6)


def test_memory_grows_with_the_answers_length_and_no_faster():
    tracemalloc.start()
    _Tally(0, Branch([9], np.zeros((1, 3), int), [(1,) * 4096, (2,) * 4096]))
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 8 << 20


def test_an_answer_gives_up_what_longer_ones_take():
    tally = _Tally(0, Branch([9], np.zeros((1, 3), int), [(1,), (1, 2, 3), (1, 2, 3, 4), (1, 5)]))
    for node in (*tally.root.along([1, 2, 3, 4]), *tally.root.along([1, 5])):
        node.logprob = np.log(0.5)
    assert np.exp(tally.scores().logprobs) == pytest.approx([1 / 8, 1 / 16, 1 / 16, 1 / 4])
