"""`/v1/responses`, through the `openai` package and the frameworks that are built on it."""

import asyncio
import json

import agents
import openai
import pydantic
import pydantic_ai
import pytest
from openai.types.responses import Response, ResponseStreamEvent

from tests.media.samples import b64, saved
from tests.minicpm.colours import frames
from tests.support import TOY
from tests.support.agents import pointed_at
from tests.support.scripts import error_of, script

MODEL = "scripted:all"
PAN = {"type": "function", "name": "pan", "parameters": {"type": "object"}, "strict": False}
RED = saved(frames("red")[0], "PNG")


def without_ids(response):
    return [
        item.model_dump(include={"type", "status", "name", "arguments"})
        | {"texts": [p.text for p in getattr(item, "content", ())]}
        for item in response.output
    ]


def test_a_stream_fits_openais_types_and_ends_in_the_whole_response(client):
    said = script(think=["H", "m."], say=["Turn", "ing."], calls=[["pan", {"by": 5}], ["pan", {}]])
    question = {"model": MODEL, "input": said, "tools": [PAN], "reasoning": {"effort": "low"}}
    whole = client.responses.create(**question)
    Response.model_validate(whole.to_dict())
    assert [item.type for item in whole.output] == ["reasoning", "message", "function_call", "function_call"]
    assert (whole.output[0].content[0].text, whole.output_text, whole.status) == (
        "Hm.",
        "Turning.",
        "completed",
    )
    assert (whole.usage.output_tokens, whole.usage.output_tokens_details.reasoning_tokens) == (4, 2)

    events = list(client.responses.create(**question, stream=True))
    for event in events:
        pydantic.TypeAdapter(ResponseStreamEvent).validate_python(event.to_dict())
    assert [event.sequence_number for event in events] == list(range(len(events)))
    assert [e.delta for e in events if e.type.endswith(".delta")] == [
        "H",
        "m.",
        "Turn",
        "ing.",
        '{"by":5}',
        "{}",
    ]
    with client.responses.stream(**question) as stream:
        assert without_ids(stream.get_final_response()) == without_ids(whole)


def test_its_own_output_goes_back_as_one_turn(client):
    said = script(think=["Hm."], say=["Turning."], calls=[["pan", {"by": 5}]])
    first = client.responses.create(model=MODEL, input=said, tools=[PAN])
    result = {"type": "function_call_output", "call_id": first.output[-1].call_id, "output": "done"}
    items = [{"role": "user", "content": "Pan."}, *first.output, result]
    seen = json.loads(client.responses.create(model=MODEL, input=items, instructions="Be brief.").output_text)
    assert [list(message.values()) for message in seen["messages"]] == [
        ["system", ["Be brief."], "", []],
        ["user", ["Pan."], "", []],
        ["assistant", ["Turning."], "Hm.", [{"name": "pan", "arguments": {"by": 5}}]],
        ["tool", ["done"], "", []],
    ]


def test_a_cut_answer_is_incomplete_and_an_empty_one_is_a_message(client):
    cut = client.responses.create(
        model=MODEL, input=script(say=["a", "b"]), max_output_tokens=1, top_logprobs=1
    )
    assert (cut.status, cut.incomplete_details.reason, cut.output_text) == (
        "incomplete",
        "max_output_tokens",
        "a",
    )
    assert cut.output[0].content[0].logprobs[0].logprob == -0.5
    assert [item.type for item in client.responses.create(model=MODEL, input=script(say=[])).output] == [
        "message"
    ]


def test_a_failure_raises_before_or_during_a_stream(client):
    with pytest.raises(openai.InternalServerError):
        client.responses.create(model=MODEL, input=script(fail="start"), stream=True)
    with pytest.raises(openai.APIError, match="could not answer"):
        list(client.responses.create(model=MODEL, input=script(say=["a"], fail="late"), stream=True))


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        (
            {"previous_response_id": "resp_1"},
            "previous_response_id: expected nothing, since the server stores",
        ),
        ({"max_tokens": 3}, "max_tokens: expected nothing, since max_output_tokens"),
        ({"background": True}, "background: expected nothing"),
        ({"text": {"verbosity": "low"}}, "text.verbosity: expected nothing"),
        ({"tools": [{"type": "web_search"}]}, "tools[0].type: expected 'function'"),
        ({"input": [{"type": "item_reference", "id": "a"}]}, "input[0].type"),
        ({"input": [{"content": "hi"}]}, "input[0].role"),
        (
            {"input": [{"role": "user", "content": [{"type": "input_image", "file_id": "a"}]}]},
            "input[0].content[0]: image_url",
        ),
        ({"model": "plain:1", "reasoning": {"effort": "high"}}, "reasoning.effort: plain:1 does not take"),
        (
            {"model": "plain:1", "text": {"format": {"type": "json_object"}}},
            "text.format: plain:1 does not take",
        ),
    ],
)
def test_what_cannot_be_honoured_is_named(scripted_server, fields, message):
    assert error_of(scripted_server.post("/v1/responses", json={"input": "hi", **fields})).startswith(message)


def test_pydantic_ai_gets_typed_output(toy_server):
    class Report(pydantic.BaseModel):
        colours: str
        count: int

    with pointed_at(toy_server):
        agent = pydantic_ai.Agent(f"openai:{TOY}", output_type=pydantic_ai.ToolOutput(Report, name="report"))
        result = asyncio.run(agent.run([pydantic_ai.BinaryContent(RED, media_type="image/png"), "Colours?"]))
    assert result.output == Report(colours="red", count=1) and "POST /v1/responses 200" in toy_server.log


@pytest.mark.parametrize("streamed", [False, True])
def test_the_agents_sdk_calls_a_tool_and_goes_on(toy_server, streamed):
    reports = []

    @agents.function_tool
    def report(colours: str, count: int) -> str:
        reports.append((colours, count))
        return "Noted."

    async def run():
        agent = agents.Agent("watcher", model=TOY, tools=[report])
        shown = [
            {"role": "user", "content": [{"type": "input_image", "image_url": b64(RED), "detail": "low"}]}
        ]
        if not streamed:
            return await agents.Runner.run(agent, shown)
        result = agents.Runner.run_streamed(agent, shown)
        assert [event async for event in result.stream_events()]
        return result

    with pointed_at(toy_server):
        assert (asyncio.run(run()).final_output, reports) == ("red", [("red", 1)])
