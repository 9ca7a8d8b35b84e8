import json

import jsonschema
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from flm_plugins.base import RequestError, Tool, ToolCall
from tests.text.scripted import ask, run

LIGHT = Tool(
    "light",
    parameters={
        "type": "object",
        "properties": {
            "room": {"type": "string", "maxLength": 12},
            "on": {"type": "boolean"},
            "level": {"type": "integer", "minimum": 0, "maximum": 100},
            "colour": {"$ref": "#/$defs/colour"},
        },
        "required": ["room", "on"],
        "additionalProperties": False,
        "$defs": {"colour": {"enum": ["red", "7"]}},
    },
)
CLOCK = Tool("clock")
TOOLS = (LIGHT, CLOCK)


def written(name, **arguments):
    blocks = "".join(f"<parameter={key}>\n{value}\n</parameter>\n" for key, value in arguments.items())
    return f"<tool_call>\n<function={name}>\n{blocks}</function>\n</tool_call>"


def test_prose_and_then_calls(chat):
    script = f"At once.\n\n{written('light', level=7, room=101, on=True, colour=7)}\n{written('clock')}"
    result = run(chat, ask(tools=TOOLS), script)
    assert (result.text, result.reason) == ("At once.", "stop")
    assert result.calls == [
        ToolCall("light", {"level": 7, "room": "101", "on": True, "colour": "7"}),
        ToolCall("clock", {}),
    ]
    assert len(run(chat, ask(tools=TOOLS, parallel_tool_calls=False), script).calls) == 1


def test_auto_may_just_answer_and_none_must(chat):
    assert run(chat, ask(tools=TOOLS), "It is\n\nlate. ").text == "It is\n\nlate. "
    assert not run(chat, ask(tools=TOOLS, tool_choice="none"), written("clock")).calls


@pytest.mark.parametrize("ending", ["\n</think>\n\n", "\n"])
def test_a_call_after_thinking(chat, ending):
    request = ask(tools=TOOLS, tool_choice="required", thinking=True)
    result = run(chat, request, f"Hm.{ending}{written('clock')}")
    assert (result.reasoning, result.text, result.calls) == ("Hm.", "", [ToolCall("clock", {})])


def test_a_schema_and_tools_allow_either(chat):
    request = ask(tools=TOOLS, json_schema={"const": [1]})
    assert run(chat, request, "[1]").text == "[1]"
    assert run(chat, request, written("clock")).calls == [ToolCall("clock", {})]


def test_a_call_cut_short_is_not_reported(chat):
    result = run(chat, ask(tools=TOOLS), written("clock"), room=4)
    assert (result.text, result.calls, result.reason) == ("", [], "length")


@pytest.mark.parametrize("seed", range(10))
def test_babble_makes_a_valid_call_of_the_named_tool(chat, seed):
    (call,) = run(chat, ask(tools=TOOLS, tool_choice=LIGHT), seed=seed).calls
    assert call.name == "light"
    jsonschema.validate(call.arguments, LIGHT.parameters)


def call_with(chat, schema, text):
    tool = Tool("f", parameters={"properties": {"x": schema}})
    (call,) = run(chat, ask(tools=(tool,)), written("f", x=text)).calls
    return call.arguments["x"]


@pytest.mark.parametrize(
    ("schema", "text", "value"),
    [
        ({"type": "string"}, "", ""),
        ({"type": "string"}, '"true"\n\n</b>\n', '"true"\n\n</b>\n'),
        ({"type": "number"}, "-1.5", -1.5),
        ({"type": "boolean"}, "false", False),
        ({"type": ["integer", "null"]}, "None", None),
        ({"anyOf": [{"type": "string"}, {"type": "null"}]}, "null", None),
        ({"anyOf": [{"type": "string"}, {"type": "null"}]}, "7", "7"),
        ({"type": ["string", "array"]}, '["a"]', ["a"]),
        ({"enum": [1, "2"]}, "1", 1),
        ({"enum": [1, "2"]}, "2", "2"),
        ({"type": "array", "uniqueItems": True}, "[1, 2]", [1, 2]),
        ({}, '{"a": 1}', {"a": 1}),
        (True, "NaN", "NaN"),
    ],
)
def test_types_are_restored(chat, schema, text, value):
    found = call_with(chat, schema, text)
    assert (found, type(found)) == (value, type(value))


scalars = st.none() | st.booleans() | st.integers(-999, 999) | st.text('ab "\\\n🦜', max_size=4)


@settings(derandomize=True, deadline=None, max_examples=40)
@given(st.lists(st.recursive(scalars, lambda inner: st.dictionaries(st.text("ab"), inner), max_leaves=4)))
def test_nested_values_come_back(chat, value):
    assert call_with(chat, {"type": "array"}, json.dumps(value, ensure_ascii=False)) == value


keywords = st.sampled_from(
    ["type", "properties", "required", "enum", "const", "anyOf", "$ref", "$defs", "maxLength", "minLength"]
)
nonsense = st.recursive(
    scalars | st.sampled_from(["string", "#", "#/$defs/type"]),
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(keywords, inner, max_size=3),
    max_leaves=6,
)


@settings(derandomize=True, deadline=None, max_examples=200)
@given(st.text(max_size=4), st.dictionaries(keywords, nonsense, max_size=3), st.booleans())
def test_any_tool_is_served_or_refused(chat, name, schema, nested):
    tool = Tool(name, parameters={"properties": {name: schema}, "required": [name]} if nested else schema)
    try:
        result = run(chat, ask(tools=(tool,), tool_choice="required"), room=120)
    except RequestError as error:
        assert error.param == "tools"
    else:
        assert result.calls or result.reason == "length"


def test_definitions_cannot_multiply_without_bound(chat):
    properties = {f"p{index}": {"$ref": "#/$defs/n"} for index in range(300)}
    definitions = {"n": {"type": "integer", "description": "x" * 5000}}
    with pytest.raises(RequestError, match="1 MiB"):
        chat.answer(ask(tools=(Tool("f", "", {"properties": properties, "$defs": definitions}),)), [], 9)


def tree(reference):
    properties = {"size": {"type": "integer"}, "twigs": {"type": "array", "items": {"$ref": reference}}}
    properties["age"] = {"$ref": f"{reference}/properties/size"}
    return {"type": "object", "properties": properties, "required": ["size"]}


@pytest.mark.parametrize("schema", [tree("#"), {"$ref": "#/$defs/t", "$defs": {"t": tree("#/$defs/t")}}])
def test_a_parameter_may_refer_to_any_part_of_its_tools_schema(chat, schema):
    arguments = {"size": 1, "twigs": [{"size": 2}], "age": 3}
    blocks = "".join(f"<parameter={k}>\n{json.dumps(v)}\n</parameter>\n" for k, v in arguments.items())
    script = f"<tool_call>\n<function=plant>\n{blocks}</function>\n</tool_call>"
    assert run(chat, ask(tools=(Tool("plant", "", schema),)), script).calls == [ToolCall("plant", arguments)]


def test_a_tool_whose_arguments_could_never_end_is_refused_at_once(chat):
    tool = Tool("loop", "", {"properties": {"a": {"$ref": "#"}}, "required": ["a"]})
    with pytest.raises(RequestError, match="tools cannot be enforced"):
        chat.answer(ask(tools=(tool,)), [], 9)
