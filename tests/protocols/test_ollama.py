"""Ollama's routes, through the `ollama` package."""

import json

import ollama
import pytest

from tests.media.samples import saved
from tests.minicpm.colours import frames
from tests.support.scripts import script

MODEL = "scripted:all"


def user(text, **fields):
    return [{"role": "user", "content": text, **fields}]


def pan(by: int):
    """Turn the camera."""


def test_a_stream_joins_to_the_whole_answer(ollama_client):
    question = {
        "messages": user(script(think=["Hm."], say=["Turn", "ing."], calls=[["pan", {"by": 5}]])),
        "tools": [pan],
        "think": True,
    }
    whole, lines = (
        ollama_client.chat(MODEL, **question),
        list(ollama_client.chat(MODEL, **question, stream=True)),
    )
    assert (whole.message.thinking, whole.message.content, whole.done_reason) == ("Hm.", "Turning.", "stop")
    assert whole.message.tool_calls[0].function.arguments == {"by": 5}
    assert [line.message.content for line in lines] == ["", "Turn", "ing.", "", ""]
    assert [line.done for line in lines] == [False] * 4 + [True] and lines[
        3
    ].message.tool_calls == whole.message.tool_calls
    assert (lines[-1].prompt_eval_count, lines[-1].eval_count) == (10, 3) and lines[-1].total_duration > 0


def test_it_streams_unless_told_not_to_and_keeps_a_slow_stream_readable(scripted_server):
    response = scripted_server.post("/api/generate", json={"prompt": script(say=["a"], prefill=4, pause=0.5)})
    assert response.headers["Content-Type"] == "application/x-ndjson" and response.text.startswith(" ")
    assert [json.loads(line)["response"] for line in response.text.splitlines()] == ["a", ""]


def test_options_format_and_pictures_reach_the_model(ollama_client):
    options = {
        "temperature": 0.5,
        "repeat_penalty": 1.05,
        "num_predict": 7,
        "num_ctx": 8192,
        "seed": -1,
        "mirostat": 0,
    }
    schema, picture = {"type": "integer"}, saved(frames("red")[0], "JPEG")
    reply = ollama_client.generate(
        "scripted:latest", "What?", system="Be brief.", images=[picture], format=schema, options=options
    )
    seen = json.loads(reply.response)
    system, (shown, text) = (message["parts"] for message in seen["messages"])
    assert (system, shown["origin"], text) == (["Be brief."], "images[0]", "What?")
    sampling = seen["sampling"]
    assert (sampling["temperature"], sampling["repetition_penalty"], sampling["seed"]) == (0.5, 1.05, None)
    assert (seen["max_tokens"], seen["json_schema"]) == (7, schema)
    cut = ollama_client.generate(
        MODEL, script(say=["a", "b", "c"]), options={"stop": ["c"], "num_predict": -1}, logprobs=True
    )
    assert (cut.response, cut.logprobs[0].logprob) == ("ab", -0.5)


def test_an_assistants_text_at_the_end_is_continued(ollama_client):
    reply = ollama_client.chat(MODEL, [*user("Count."), {"role": "assistant", "content": "One,"}])
    assert json.loads(reply.message.content)["continue_final_message"]


def test_models_are_listed_shown_and_loaded_but_never_pulled(ollama_client):
    names = [row.model for row in ollama_client.list().models]
    assert names[0] == MODEL and "absent:1" not in names
    shown = ollama_client.show(MODEL)
    assert {"completion", "vision", "tools", "thinking"} <= set(shown.capabilities)
    assert shown.modelinfo[f"{shown.modelinfo['general.architecture']}.context_length"] == 32768
    assert ollama_client.generate("seeing:1").done_reason == "load"
    assert "seeing:1" in [row.model for row in ollama_client.ps().models]
    assert ollama_client.pull(MODEL).status == "success"
    for name in "absent:1", "llava":
        with pytest.raises(ollama.ResponseError, match="Run `flm pull"):
            ollama_client.pull(name)


@pytest.mark.parametrize(
    ("fields", "status", "message"),
    [
        ({"model": "llava"}, 404, "There is no model 'llava'"),
        ({"options": {"mirostat": 2}}, 400, "options.mirostat: expected nothing"),
        ({"options": {"top_p": 7}}, 400, "options.top_p: expected a number"),
        ({"raw": True}, 400, "raw: expected nothing"),
        ({"context": [1]}, 400, "context: expected nothing"),
        ({"images": [b"no picture"]}, 400, "images[0]: "),
        ({"model": "plain:1", "format": "json"}, 400, "format: plain:1 does not take"),
        ({"prompt": script(say=["a"], fail="late")}, -1, "The server could not answer"),
    ],
)
def test_errors_have_ollamas_shape(ollama_client, fields, status, message):
    with pytest.raises(ollama.ResponseError) as raised:
        list(ollama_client.generate(**{"model": MODEL, "prompt": "hi", "stream": True, **fields}))
    assert raised.value.status_code == status and raised.value.error.startswith(message)


def test_what_ollama_alone_can_do_is_refused(ollama_client):
    with pytest.raises(ollama.ResponseError, match=r"^There is no route /api/embed"):
        ollama_client.embed(MODEL, "hi")
    with pytest.raises(ollama.ResponseError, match="cannot unload"):
        ollama_client.generate(MODEL, keep_alive=0)


def test_a_format_admits_only_the_members_that_it_lists(ollama_client):
    def enforced(schema):
        return json.loads(ollama_client.generate(MODEL, "hi", format=schema).response)["json_schema"]

    inner, shut = {"properties": {"items": {}}}, {"additionalProperties": False}
    assert (
        enforced({"properties": {"a": {"items": inner}}})
        == {"properties": {"a": {"items": inner | shut}}} | shut
    )
    for schema in inner | {"additionalProperties": True}, {"allOf": [inner, inner]}, {"type": "object"}:
        assert enforced(schema) == schema
