"""Plain completions, forced calls, and the fields that other servers' clients send with a chat."""

import json

import jsonschema
import pytest
from llguidance import LLMatcher

from flm_core.forced_calls import as_structured
from flm_plugins.base import Request, Tool
from flm_plugins.base.runtime.text import json_rule
from tests.minicpm.colours import frames
from tests.support import content_of, raw_part, text_part
from tests.support.scripts import error_of, request_seen, script


def tool(name, **properties):
    parameters = {"type": "object", "properties": properties, "required": list(properties)}
    return {"type": "function", "function": {"name": name, "parameters": parameters}}


PAN, ZOOM = tool("pan", by={"type": "integer"}), tool("zoom")
BEGUN = [{"role": "user", "content": "Count."}, {"role": "assistant", "content": "One,"}]


def test_openai_completes_a_prompt(client):
    question = {"model": "scripted:all", "prompt": [script(say=["a", "b"])], "n": 2}
    whole = client.completions.create(**question)
    type(whole).model_validate(whole.to_dict())
    assert [(choice.text, choice.finish_reason) for choice in whole.choices] == [("ab", "stop")] * 2
    chunks = client.completions.create(**question, stream=True)
    assert "".join(choice.text for chunk in chunks for choice in chunk.choices if choice.index) == "ab"


def test_other_clients_fields_are_honoured(scripted_server):
    allowed = {"type": "allowed_tools", "allowed_tools": {"mode": "required", "tools": [ZOOM]}}
    refused = {"role": "assistant", "content": [{"type": "refusal", "refusal": "No."}]}
    fields = {
        "tools": [PAN, ZOOM],
        "tool_choice": allowed,
        "repeat_penalty": 1.1,
        "n_predict": 9,
        "typical_p": 1.0,
    }
    fields |= {"response_format": {"type": "json_object", "schema": {"type": "null"}}, "temperature": 5}
    response = scripted_server.chat(messages=[refused, BEGUN[0]], logprobs=True, top_logprobs=100, **fields)
    seen, usage = request_seen(response), response.json()["usage"]
    assert ([tool["name"] for tool in seen["tools"]], seen["tool_choice"]) == (["zoom"], "required")
    assert (seen["json_schema"], seen["max_tokens"], seen["top_logprobs"]) == ({"type": "null"}, 9, 100)
    assert (seen["sampling"]["repetition_penalty"], seen["messages"][0]["parts"]) == (1.1, ["No."])
    assert usage["kv_token_occupancy_rate_percentage"] == pytest.approx(100 * usage["total_tokens"] / 32768)


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"grammar": "root ::= 'a'"}, "grammar: expected nothing"),
        ({"typical_p": 0.5}, "typical_p: expected nothing"),
        ({"mm_processor_kwargs": {"max_pixels": 9}}, "mm_processor_kwargs.max_pixels: expected nothing"),
        ({"add_generation_prompt": False}, "add_generation_prompt: expected true"),
        ({"min_tokens": 5, "response_format": {"type": "json_object"}}, "min_tokens: "),
        ({"continue_final_message": True}, "continue_final_message: expected a conversation"),
        (
            {"continue_final_message": True, "messages": BEGUN, "think": True},
            "continue_final_message: only free",
        ),
        (
            {"continue_final_message": True, "messages": BEGUN, "model": "plain:1"},
            "continue_final_message: plain:1",
        ),
        (
            {"model": "formal:1", "tools": [PAN]},
            "tools: formal:1 does not take tools unless tool_choice forces",
        ),
        (
            {"model": "plain:1", "tools": [PAN], "tool_choice": "required"},
            "tools: plain:1 does not take tools.",
        ),
    ],
)
def test_or_refused(scripted_server, fields, message):
    assert error_of(scripted_server.chat("hi", **fields)).startswith(message)


def test_the_toy_continues_an_answer_and_goes_on_to_min_tokens(toy_server):
    asked = {"role": "user", "content": [raw_part(frames("red blue green")), text_part("Colours?")]}

    def rest(begun):
        messages = [asked, {"role": "assistant", "content": begun}]
        return content_of(toy_server.chat(messages=messages, continue_final_message=True, temperature=0))

    assert [rest(""), rest("red"), rest("red ")] == ["red blue green", " blue green", "blue green"]
    usages = (
        toy_server.chat(messages=[asked], temperature=0, min_tokens=n, max_tokens=9).json()["usage"]
        for n in (0, 3, 4)
    )
    plain, met, unmet = (usage["completion_tokens"] for usage in usages)
    assert plain == met == 4 < unmet


@pytest.mark.parametrize(
    ("tools", "written"), [([PAN], '{"by": 5}'), ([ZOOM, PAN], '{"name": "pan", "arguments": {"by": 5}}')]
)
def test_a_model_that_enforces_schemas_takes_a_forced_call(client, tools, written):
    messages = [{"role": "user", "content": script(say=list(written))}]
    question = {
        "model": "formal:1",
        "messages": messages,
        "tools": tools,
        "tool_choice": "required",
        "stop": "5",
    }
    with client.chat.completions.stream(**question) as stream:
        joined = stream.get_final_completion()
    for choice in (*client.chat.completions.create(**question).choices, *joined.choices):
        (call,) = choice.message.tool_calls
        assert (call.function.name, call.function.arguments, choice.finish_reason) == (
            "pan",
            '{"by":5}',
            "tool_calls",
        )
        assert not choice.message.content
    (cut,) = client.chat.completions.create(**question, max_tokens=3).choices
    assert (cut.finish_reason, cut.message.tool_calls, cut.message.content) == ("length", None, "")


def test_and_then_speaks_of_its_result(scripted_server):
    call = {"function": {"name": "pan", "arguments": json.dumps({"by": 5})}}
    messages = [BEGUN[0], {"role": "assistant", "tool_calls": [call]}, {"role": "tool", "content": "Done."}]
    seen = request_seen(scripted_server.chat(messages=messages, model="formal:1", tools=[PAN]))
    assert [(m["role"], m["parts"]) for m in seen["messages"][1:]] == [
        ("assistant", ['pan({"by": 5})']),
        ("user", ["Done."]),
    ]
    assert (seen["tools"], seen["json_schema"]) == ([], None)


@pytest.mark.parametrize("others", [(), (Tool("rest"),)])
@pytest.mark.parametrize(
    "parameters",
    [
        {
            "anyOf": [
                {"properties": {"on": {"type": "boolean"}}, "required": ["on"], "additionalProperties": False}
            ]
        },
        {
            "properties": {"on": {"$ref": "#/$defs/flag"}},
            "required": ["on"],
            "$defs": {"flag": {"type": "boolean"}},
        },
    ],
)
def test_a_forced_calls_schema_admits_just_its_arguments(parameters, others):
    request = as_structured(
        Request((), tools=(Tool("lamp", "", parameters), *others), tool_choice="required")
    )
    assert not LLMatcher.validate_grammar(
        LLMatcher.grammar_from_lark(f"start: {json_rule(request.json_schema)}")
    )
    fits = jsonschema.Draft202012Validator(request.json_schema).is_valid
    tried = [
        {"name": "lamp", "arguments": each} if others else each for each in ({"on": True}, {"on": 1}, {})
    ]
    assert list(map(fits, tried)) == [True, False, False]
