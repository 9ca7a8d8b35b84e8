"""The toy sees, thinks and calls its tool, through gunicorn and the openai client."""

import json

import numpy as np
import openai
import pytest

from tests.minicpm.colours import frames
from tests.support import TOY, Server, image_part, raw_part, text_part
from tests.support.scripts import wait_for_requests
from tools.layout import TOY as FOLDER

DESCRIBE = text_part("Describe the video.")
SCHEMA = {"type": "object", "properties": {"colours": {"type": "string"}, "count": {"type": "integer"}}}
TOOLS = [{"type": "function", "function": {"name": "report", "parameters": SCHEMA}}]


@pytest.fixture(scope="module", params=["fp32", "int8"])
def chat(request):
    with Server(TOY, "--precision", request.param, "--threads", 1) as server:
        client = openai.OpenAI(base_url=f"{server.url}/v1", api_key="unused")
        with client:
            yield client.chat.completions


def user(*parts):
    return {"role": "user", "content": list(parts)}


def reply(chat, *messages, **fields):
    (choice,) = chat.create(model=TOY, messages=messages, temperature=0, max_tokens=60, **fields).choices
    assert choice.finish_reason == ("tool_calls" if choice.message.tool_calls else "stop")
    return choice.message


def test_it_is_small():
    assert sum(path.stat().st_size for path in FOLDER.iterdir()) < 3_000_000


@pytest.mark.parametrize("shape", [(224, 398), (224, 224), (480, 640), (398, 224)])
def test_colours_in_order(chat, shape):
    for names in ("orange", "blue red", "green green white", "purple yellow black red"):
        assert reply(chat, user(raw_part(frames(names, *shape)), DESCRIBE)).content == names


@pytest.mark.parametrize("names", ["blue", "red red red", "white yellow yellow purple"])
def test_colours_of_a_video_in_order(chat, names):
    assert reply(chat, user(raw_part(frames(names), video=True), DESCRIBE)).content == names


def test_a_videos_frames_have_no_numbers_and_nothing_between_them(chat):
    def tokens(names, video):
        messages = [user(raw_part(frames(names), video=video))]
        return chat.create(model=TOY, messages=messages, max_tokens=1).usage.prompt_tokens

    # A frame is 66 tokens of its own, between two markers.
    assert tokens("red blue", video=True) - tokens("red", video=True) == 68
    assert tokens("red blue", video=False) - tokens("red", video=False) > 68


def test_any_wording_in_any_place(chat):
    red, blue = map(image_part, frames("red blue"))
    for parts in (
        [red, blue],
        [text_part("Was siehst du? Bitte kurz."), red, blue],
        [text_part("Frame 1:"), red, text_part("Frame 2:"), blue, text_part("Is it green?")],
    ):
        assert reply(chat, user(*parts)).content == "red blue"


def test_a_sliced_picture_is_one_picture(chat):
    assert reply(chat, user(image_part(frames("yellow", 480, 640)[0]), DESCRIBE)).content == "yellow"


def test_earlier_turns_count(chat):
    earlier = [user(raw_part(frames("white")), DESCRIBE), {"role": "assistant", "content": "white"}]
    assert (
        reply(chat, *earlier, user(raw_part(frames("blue")), text_part("And now?"))).content == "white blue"
    )


def test_no_frames(chat):
    assert reply(chat, user(text_part("Hello!"))).content == "I see no frames."


def test_thinking_comes_apart_from_the_answer(chat):
    message = reply(chat, user(raw_part(frames("red green")), DESCRIBE), reasoning_effort="low")
    assert (message.reasoning_content, message.content) == ("I look at each frame.", "red green")


def test_a_tool_call_and_its_result(chat):
    question = user(raw_part(frames("blue yellow")), DESCRIBE)
    message = reply(chat, question, tools=TOOLS)
    (call,) = message.tool_calls
    assert call.function.name == "report"
    assert json.loads(call.function.arguments) == {"colours": "blue yellow", "count": 2}

    result = {"role": "tool", "tool_call_id": call.id, "content": "Saved."}
    assert reply(chat, question, message, result, tools=TOOLS).content == "blue yellow"
    assert reply(chat, question, tools=TOOLS, tool_choice="none").content == "blue yellow"


def test_a_streamed_thought_and_call(chat):
    messages = [user(raw_part(frames("black")), DESCRIBE)]
    with chat.stream(
        model=TOY, messages=messages, tools=TOOLS, temperature=0, reasoning_effort="low"
    ) as stream:
        message = stream.get_final_completion().choices[0].message
    assert message.reasoning_content == "I look at each frame."
    assert not message.content
    assert json.loads(message.tool_calls[0].function.arguments) == {"colours": "black", "count": 1}


def test_a_second_question_about_a_cold_clip_waits_only_for_its_reading(toy_server):
    clip = raw_part(np.random.default_rng(12).integers(0, 256, (40, 56, 84, 3), np.uint8))
    with toy_server.begin_chat([clip, text_part("What?")], max_tokens=20_000, ignore_eos=True):
        wait_for_requests(toy_server, running=1, waiting=0)
        usage = toy_server.chat([clip, text_part("Who?")], max_tokens=2).json()["usage"]
        assert toy_server.get("/health").json()["requests"]["running"] == 1
    assert usage["prompt_tokens"] - usage["prompt_tokens_details"]["cached_tokens"] < 30
