"""Decisions in both shapes. The scripted model makes an option less likely by e for each character."""

import math
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import ollama
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from flm_core.decisions import YES_OR_NO, Decision, Option
from tests.media.samples import saved
from tests.minicpm.colours import frames
from tests.support import image_part, raw_part, text_part, wait_until
from tests.support.scripts import error_of, job_of

MODEL = "scripted:all"
YES = 1 / (1 + math.e)


def predicate(text="Is it?", **fields):
    return {"type": "predicate", "instructions": text, **fields}


def choice(*values, text="Which?"):
    return {"type": "choice", "instructions": text, "choices": [{"value": value} for value in values]}


def decide(server, questions, *parts, **fields):
    given = [{"role": "user", "content": list(parts)}] if parts else "A state."
    return server.post("/v1/decisions", json={"input": given, "questions": questions, **fields})


def test_openai_gets_each_kind_in_order(client):
    levels = [{"label": "lo"}, {"label": "hi", "description": "Very."}, {"label": "top"}]
    questions = [
        predicate(name="p"),
        choice("abc", False, True),
        {"type": "score", "instructions": "How?", "levels": levels},
    ]
    reply = client.decisions.create(model=MODEL, input="A state.", questions=questions)
    type(reply).model_validate(reply.to_dict())
    first, second, third = reply.answers
    assert (first.name, first.probability) == ("p", pytest.approx(YES))
    assert second.choice is False and [row.value for row in second.probabilities] == ["abc", False, True]
    chances = np.array([math.e, math.e, 1]) / (2 * math.e + 1)
    assert [row.probability for row in third.probabilities] == pytest.approx(chances)
    assert third.score == pytest.approx(chances @ [0, 1, 2])
    assert third.confidence == pytest.approx(1 + chances @ np.log(chances) / math.log(3))
    assert (reply.usage.input_tokens, reply.usage.output_tokens) == (20, 0)


def test_ollama_gets_the_same_and_the_model_is_asked_the_same(client, ollama_client, scripted_server):
    pixels = frames("red")[0]
    questions = {
        "there": {"type": "noul", "instructions": "Is it?"},
        "kind": {"type": "choice", "instructions": "Which?", "criteria": {"abc": None, "de": None}},
        "size": {"type": "score", "instructions": "How?", "criteria": ["small", "big"]},
    }
    theirs = ollama_client.systemone(
        MODEL, {"door": "shut"}, questions, images=[saved(pixels, "PNG")]
    ).answers
    (asked,), texts = job_of(scripted_server, "scored")

    parts = [image_part(pixels), {"type": "input_json", "data": {"door": "shut"}}]
    score = {"type": "score", "instructions": "How?", "levels": [{"label": "small"}, {"label": "big"}]}
    ours = decide(scripted_server, [predicate(), choice("abc", "de"), score], *parts).json()["answers"]
    (again,), same_texts = job_of(scripted_server, "scored")
    assert (again["parts"][0]["sha"], again["parts"][1:]) == (
        asked["parts"][0]["sha"],
        ['{"door": "shut"}\n'],
    )
    assert (same_texts, asked["parts"][1:]) == (texts, again["parts"][1:])
    assert (theirs["there"].noul, theirs["kind"].choice) == (ours[0]["probability"], "de")
    assert (theirs["size"].score, theirs["size"].legend) == (ours[2]["score"], {"0": "small", "1": "big"})


labels = st.lists(
    st.text("abcé ", min_size=1).filter(str.strip), min_size=2, unique_by=lambda s: tuple(s.split())
)


@settings(derandomize=True, deadline=None, database=None)
@given(labels, st.randoms(use_true_random=False))
def test_order_and_letter_case_change_nothing_that_the_model_sees(labels, random):
    others = [
        random.choice([str.upper, str.title, str])(label) for label in random.sample(labels, len(labels))
    ]
    first, second = (
        Decision("choice", list(map(Option, each)), "").question("?") for each in (labels, others)
    )
    assert first.text == second.text and sorted(first.answers) == sorted(second.answers)


def test_a_question_needs_no_question_mark_and_a_statement_is_asked_about():
    ask = Decision("predicate", YES_OR_NO, "").question
    assert ask("Is it dark") == ask("Is it dark?")
    assert ask("It is.").text == Decision("choice", YES_OR_NO[::-1], "").question("It is.").text
    assert ask("Isaac is here").text.startswith("Is this true? Isaac is here.")


@pytest.mark.parametrize(
    ("questions", "fields", "message"),
    [
        ([], {}, "questions: expected a list of 1 to 400"),
        ([predicate()] * 401, {}, "found a list of 401"),
        ([choice("one")], {}, "questions[0].choices: expected a list of 2 to 255"),
        ([predicate(), choice("Car", "car ")], {}, "questions[1]: expected options that differ by"),
        ([choice("a", " ")], {}, "found a blank one"),
        ([choice("a", 1)], {}, "questions[0].choices[1].value"),
        ([predicate(" ")], {}, "questions[0]: expected instructions"),
        ([predicate(choices=choice("a", "b")["choices"])], {}, "since type is not 'choice'"),
        ([predicate([{"type": "input_image"}])], {}, "questions[0].instructions[0]: image_url"),
        ([predicate()], {"model": "seeing:1"}, "seeing:1 does not take decisions. Models that do: "),
        ([predicate([image_part(frames("red", 1, 1)[0]), text_part("So?")])] * 17, {}, "at most 16 may show"),
        ([predicate("a" * 600_000)], {}, "characters of text"),
    ],
)
def test_a_bad_decision_is_named(scripted_server, questions, fields, message):
    assert message in error_of(decide(scripted_server, questions, **fields))


@pytest.mark.parametrize(
    "question",
    [
        {"type": "choice", "criteria": ["a", "b"]},
        {"type": "choice", "criteria": {"a": 1, "b": 2}},
        {"type": "score", "criteria": ["a", None]},
        {"type": "score"},
        {"type": "noul", "criteria": {"maybe": "?"}},
    ],
)
def test_bad_criteria_are_named_in_ollamas_shape(scripted_server, question):
    response = scripted_server.post(
        "/v1/systemone", json={"questions": {"q": {"instructions": "?", **question}}}
    )
    assert response.status_code == 400 and response.json()["error"].startswith(
        "questions.q.criteria: expected"
    )


def test_ollama_raises_for_a_model_that_cannot_score(ollama_client):
    with pytest.raises(ollama.ResponseError, match=r"^model: plain:1 does not take decisions"):
        ollama_client.systemone("plain:1", "", {"q": {"type": "noul", "instructions": "?"}})


def test_decisions_can_be_cancelled(scripted_server):
    with ThreadPoolExecutor() as pool:
        reply = pool.submit(decide, scripted_server, [predicate("slow?")] * 400, request_id="many")
        wait_until(
            lambda: scripted_server.post("/api/cancel", json={"request_id": "many"}).json()["cancelled"]
        )
        assert "cancelled" in error_of(reply.result(timeout=4), 409)


def test_the_toy_decides_the_same_about_frames_in_every_form(toy_server):
    pixels, question = frames("blue"), choice("Red", "BLUE", "green")
    ids = toy_server.post("/v1/frames?shape=1,224,398,3&encode=false", data=pixels.tobytes()).json()["ids"]
    url = image_part(pixels[0])["image_url"]["url"]
    forms = (
        raw_part(pixels),
        {"type": "frames", "frames": {"ids": ids}},
        {"type": "input_image", "image_url": url, "detail": "low"},
    )
    first, *others = (decide(toy_server, [question], part).json() for part in forms)
    assert first["answers"][0]["choice"] == "BLUE" and first["answers"][0]["confidence"] > 0.9
    assert all(each["answers"] == first["answers"] for each in others)
    assert others[0]["usage"]["input_tokens_details"]["cached_tokens"] > 64
    video = decide(toy_server, [question], raw_part(frames("red red"), video=True)).json()
    assert video["answers"][0]["choice"] == "Red" and video["videos"][0]["part"] == "input[0].content[0]"


def test_a_question_may_show_its_own_picture(toy_server):
    questions = [
        choice("red", "green", text=[raw_part(frames(name)), text_part("This?")]) for name in ("green", "red")
    ]
    reply = decide(toy_server, [questions[0], choice("red", "I see no frames"), questions[1]]).json()
    assert [answer["choice"] for answer in reply["answers"]] == ["green", "I see no frames", "red"]
    details = reply["usage"]["input_tokens_details"]
    assert details["views_encoded"] + details["views_cached"] == 2


def test_too_many_tokens_in_the_options_are_refused(toy_server):
    wordy = choice(*(f"{index} " + "x y " * 200 for index in range(20)))
    assert "over 65536 tokens" in error_of(decide(toy_server, [wordy] * 20))
