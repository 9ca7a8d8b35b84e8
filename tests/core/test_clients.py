"""The `openai` package, and the requests that Frigate, Home Assistant and Open WebUI send."""

import json

import numpy as np
import openai
import pydantic
import pytest

from tests.support import chunks_of, content_of, image_part, text_part
from tests.support.scripts import request_seen, script

TOOLS = [{"type": "function", "function": {"name": "pan", "parameters": {"type": "object"}}}]
CALLS = [["pan", {"degrees": 5}], ["pan", {"degrees": -5.5, "fast": True}]]


@pytest.fixture
def client(scripted_server):
    with openai.OpenAI(base_url=f"{scripted_server.url}/v1", api_key="any", max_retries=0) as client:
        yield client


def asking(content, **fields):
    return {"model": "scripted:all", "messages": [{"role": "user", "content": content}], **fields}


def jpeg(width, height, **fields):
    return image_part(np.zeros((height, width, 3), np.uint8), "JPEG", **fields)


def test_openai_streams_text_and_tool_calls_as_it_gets_them_whole(client):
    question = asking(script(say=["Turn", "ing."], calls=CALLS), tools=TOOLS, n=2)
    whole = client.chat.completions.create(**question)
    type(whole).model_validate(whole.to_dict())
    with client.chat.completions.stream(**question) as stream:
        joined = stream.get_final_completion()
    assert len(whole.choices) == len(joined.choices) == 2
    for choice in (*whole.choices, *joined.choices):
        calls = choice.message.tool_calls
        assert (choice.message.content, choice.finish_reason) == ("Turning.", "tool_calls")
        assert [[call.function.name, json.loads(call.function.arguments)] for call in calls] == CALLS
        assert len({call.id for call in calls}) == 2


def test_openai_sends_a_tool_call_back(client):
    question = asking(script(calls=CALLS[:1]), tools=TOOLS)
    message = client.chat.completions.create(**question).choices[0].message
    assert message.content is None
    question["messages"] += [
        message,
        {"role": "tool", "tool_call_id": message.tool_calls[0].id, "content": "ok"},
    ]
    seen = json.loads(client.chat.completions.create(**question).choices[0].message.content)
    assert seen["messages"][1]["tool_calls"] == [{"name": "pan", "arguments": {"degrees": 5}}]


def test_openai_parses_into_a_pydantic_model(client):
    class Seen(pydantic.BaseModel):
        json_schema: dict

    seen = client.chat.completions.parse(**asking("hi"), response_format=Seen).choices[0].message.parsed
    assert seen.json_schema["required"] == ["json_schema"]


def test_openai_raises_its_own_errors(client):
    with pytest.raises(openai.BadRequestError) as raised:
        client.chat.completions.create(**asking("hi", temperature=-1))
    assert (raised.value.param, raised.value.type) == ("temperature", "invalid_request_error")
    assert raised.value.request_id
    with pytest.raises(openai.NotFoundError):
        client.models.retrieve("gpt-4")
    with pytest.raises(openai.APIError, match="could not answer"):
        list(client.chat.completions.create(**asking(script(say=["a"], fail="late")), stream=True))


def test_frigate(client):
    assert next(iter(client.models.list())).max_model_len == 32768
    schema = {
        "type": "object",
        "properties": {
            "title": {"type": "string", "maxLength": 80},
            "concerns": {"anyOf": [{"type": "array", "maxItems": 3}, {"type": "null"}], "default": None},
        },
    }
    response_format = {
        "type": "json_schema",
        "json_schema": {"name": "review", "strict": True, "schema": schema},
    }
    content = [text_part("Describe."), jpeg(320, 180, detail="low"), jpeg(853, 480, detail="low")]
    reply = client.chat.completions.create(**asking(content), response_format=response_format)
    seen = json.loads(reply.choices[0].message.content)
    text, *pictures = seen["messages"][0]["parts"]
    assert (text, seen["json_schema"], seen["max_tokens"]) == ("Describe.", schema, 4096)
    assert [(picture["size"], picture["slices"]) for picture in pictures] == [
        ([180, 320], 1),
        ([480, 853], 1),
    ]


def test_home_assistant(scripted_server):
    content = [text_part("Door:"), jpeg(64, 48), text_part("Yard:"), jpeg(64, 48), text_part("Who?")]
    messages = [{"role": "user", "content": "You describe cameras."}, {"role": "user", "content": content}]
    key = {"Authorization": "Bearer whatever"}
    seen = request_seen(scripted_server.chat(messages=messages, max_completion_tokens=100.0, headers=key))
    assert [part if isinstance(part, str) else "*" for part in seen["messages"][1]["parts"]] == [
        "Door:", "*", "Yard:", "*", "Who?",
    ]  # fmt: skip
    assert seen["max_tokens"] == 100


def test_open_webui(scripted_server):
    host = {"Host": f"host.docker.internal:{scripted_server.port}"}
    messages = [
        {"role": "user", "content": [text_part("What is it?"), jpeg(64, 48)]},
        {"role": "assistant", "content": "Dark."},
        {"role": "user", "content": script(think=["Hm."], say=["Look."], calls=CALLS)},
    ]
    response = scripted_server.chat(messages=messages, stream=True, tools=TOOLS, headers=host)
    deltas = [chunk["choices"][0]["delta"] for chunk in chunks_of(response)]
    assert (deltas[0]["reasoning_content"], content_of(response)) == ("Hm.", "Look.")
    assert [call["index"] for delta in deltas for call in delta.get("tool_calls", ())] == [0, 1]
