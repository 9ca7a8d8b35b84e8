"""Whatever the schema, a finished answer fits it under `jsonschema`, or the request is refused."""

import json
import os
import time
from dataclasses import replace
from typing import Annotated, Literal

import jsonschema
import pydantic
import pytest
from hypothesis import event, given, settings
from hypothesis import strategies as st

from flm_core import forced_calls
from flm_plugins.base import RequestError, Tool
from tests.text.scripted import ask, run

EXAMPLES = int(os.environ.get("FLM_TEST_SCHEMA_COUNT", 150))

names = st.sampled_from("abc")
values = st.sampled_from(
    [None, True, False, 0, 1, 1.5, 2**53 + 1, "", "1", "a", "None", "true", [1], {"a": 1}]
)
sizes, bounds = st.integers(0, 3), st.sampled_from([-(2**63), -3, 0, 0.5, 1, 7, 2**53 + 1])


def typed(kind, **keywords):
    return st.fixed_dictionaries({"type": st.just(kind)}, optional=keywords)


def objects(inner):
    return typed(
        "object",
        properties=st.dictionaries(names, inner | st.booleans(), max_size=3),
        required=st.lists(names, unique=True, max_size=2),
        additionalProperties=st.booleans() | inner,
    )


leaves = st.one_of(
    typed("string", minLength=sizes, maxLength=sizes),
    typed("string", maxLength=sizes, pattern=st.sampled_from([r"^\d{2}$", "a", "^(x|None)$", "^(?!a)"])),
    typed("string", format=st.sampled_from(["date", "ipv4", "uuid"])),
    typed("integer", minimum=bounds, maximum=bounds, multipleOf=st.sampled_from([2, 5])),
    typed("number", exclusiveMinimum=bounds, exclusiveMaximum=bounds),
    typed(["string", "integer", "null"], maxLength=sizes, minimum=bounds, enum=st.lists(values, max_size=3)),
    st.fixed_dictionaries({"enum": st.lists(values, min_size=1, max_size=3)}),
    st.fixed_dictionaries({"const": values}),
    st.sampled_from([{"type": "boolean"}, {"type": "null"}, {"$ref": "#/$defs/shared"}]),
)
schemas = st.recursive(
    leaves,
    lambda inner: st.one_of(
        objects(inner),
        typed("array", items=inner, minItems=sizes, maxItems=sizes, uniqueItems=st.booleans()),
        st.builds(
            lambda key, branches, beside: {key: branches, **beside},
            st.sampled_from(["anyOf", "oneOf", "allOf"]),
            st.lists(inner, min_size=1, max_size=3),
            st.sampled_from([{}, {}, {"maxLength": 1}, {"type": "string"}]),
        ),
    ),
    max_leaves=5,
)
shared = leaves.filter(lambda leaf: "$ref" not in leaf).map(lambda leaf: {"$defs": {"shared": leaf}})
wishes = st.lists(values.map(json.dumps) | st.sampled_from(["True", "None", "9e999", "0." + "9" * 30]))
"""What the model would like to write. Where it may not, it babbles."""


def check(chat, request, schema, wish, seed):
    try:
        result = run(chat, request, wish, room=300, seed=seed)
    except RequestError as error:
        assert error.param in ("tools", "response_format")
        event("refused")
        return
    event(result.reason)
    if result.reason == "stop":
        for answer in [call.arguments for call in result.calls] or [json.loads(result.text)]:
            jsonschema.validate(answer, schema, format_checker=jsonschema.FormatChecker(["ipv4", "uuid"]))
            json.dumps(answer, allow_nan=False)


@settings(derandomize=True, deadline=None, max_examples=EXAMPLES)
@given(schemas, shared, wishes, sizes)
def test_an_answer_fits_its_schema(chat, schema, definitions, wish, seed):
    schema = schema | definitions
    check(chat, ask(json_schema=schema), schema, "".join(wish[:1]), seed)


@settings(derandomize=True, deadline=None, max_examples=2 * EXAMPLES)
@given(schemas, objects(schemas) | st.just({}), shared, wishes, sizes, st.booleans())
def test_a_call_fits_its_strict_tool(chat, first, others, definitions, wish, seed, knows_tools):
    properties, required = {"x": first, **others.get("properties", {})}, ["x", *others.get("required", [])]
    schema = others | definitions | {"type": "object", "properties": properties, "required": required}
    tool = Tool("f", "", schema, strict=True)
    request = ask(tools=(tool,), tool_choice=tool, parallel_tool_calls=False)
    text = "".join(wish[:1])
    if knows_tools:
        check(
            chat, request, schema, f"<tool_call>\n<function=f>\n<parameter=x>\n{text}\n</parameter>\n", seed
        )
    else:
        check(chat, forced_calls.as_structured(request), schema, f'{{"x": {text}}}', seed)


def argument_for(chat, schema, text, *, strict):
    tool = Tool("f", "", {"properties": {"x": schema}, "required": ["x"]}, strict)
    script = f"<tool_call>\n<function=f>\n<parameter=x>\n{text}\n</parameter>\n</function>\n</tool_call>"
    request = ask(tools=(tool,), tool_choice=tool)
    (call,) = run(chat, replace(request, parallel_tool_calls=False), script).calls
    return call.arguments["x"]


@pytest.mark.parametrize("strict", [False, True])
@pytest.mark.parametrize(
    "schema",
    [
        {"type": "string", "pattern": "^[0-9]{4}$"},
        {"type": "string", "format": "ipv4"},
        {"anyOf": [{"type": "string", "maxLength": 3}, {"type": "null"}]},
    ],
)
def test_a_string_keeps_to_its_schema(chat, schema, strict):
    found = argument_for(chat, schema, "no noI00", strict=strict)
    jsonschema.validate(found, schema, format_checker=jsonschema.FormatChecker())


STRING, NULL = {"type": "string"}, {"type": "null"}


@pytest.mark.parametrize("strict", [False, True])
@pytest.mark.parametrize(
    ("schema", "value"),
    [
        (STRING | {"example": "Rome", "x-order": 1}, "Paris"),
        (STRING | {"pattern": r"^\d{4}$"}, "1234"),
        (STRING | {"pattern": "b/c", "maxLength": 5}, "ab/cd"),
        (STRING | {"format": "uri"}, "https://a.example/x?y=1#z"),
        (STRING | {"format": "email"}, "a.b@c.example"),
        (STRING | {"format": "date-time"}, "2024-02-29T10:00:00Z"),
        ({"anyOf": [STRING | {"format": "date"}, NULL]}, "2024-05-01"),
        ({"anyOf": [STRING | {"format": "date"}, NULL]}, None),
        ({"oneOf": [STRING, NULL]}, "hello"),
        ({"anyOf": [STRING, {"type": "array", "items": STRING}]}, "hello"),
        ({"anyOf": [STRING, {"type": "array", "items": STRING}]}, ["a", "b"]),
        ({"anyOf": [{"const": "auto"}, {"type": "integer", "minimum": 1}]}, 42),
        ({"anyOf": [{"const": "auto"}, {"type": "integer", "minimum": 1}]}, "auto"),
        ({"anyOf": [STRING | {"maxLength": 2}, {"type": "integer"}]}, 12345),
        ({"type": "number"}, 1e-100),
        ({"type": "number"}, 1e200),
        ({}, "[draft] hello"),
    ],
)
def test_a_value_that_fits_is_written_as_the_model_would_and_comes_back(chat, schema, value, strict):
    text = value if isinstance(value, str) else json.dumps(value)
    assert argument_for(chat, schema, text, strict=strict) == value


def test_many_parameters_that_share_large_definitions_are_compiled_once_each(chat):
    padding = {f"p{index}": STRING for index in range(2000)}
    definitions = {"path": STRING | {"format": "path"}, "large": {"properties": padding}}
    properties = {f"p{index}": {"$ref": "#/$defs/path"} for index in range(200)}
    began = time.process_time()
    chat.answer(ask(tools=(Tool("f", "", {"properties": properties, "$defs": definitions}),)), [], 9)
    assert time.process_time() - began < 3  # Compiling the definitions for each takes 20 s.


@pytest.mark.parametrize(
    ("schema", "text", "value"),
    [
        ({"type": "array", "uniqueItems": True}, "[1, 2]", [1, 2]),
        ({"type": "string", "pattern": "^(?!a)"}, "b", "b"),
        ({"type": "string", "format": "path"}, "b", "b"),
        ({"oneOf": [{"type": "number"}, {"type": "integer"}]}, "1.5", 1.5),
    ],
)
def test_what_cannot_be_enforced_refuses_only_a_strict_tool(chat, schema, text, value):
    assert argument_for(chat, schema, text, strict=False) == value
    with pytest.raises(RequestError, match="tools cannot be enforced"):
        argument_for(chat, schema, text, strict=True)


@pytest.mark.parametrize(
    ("schema", "words"),
    [
        ({"oneOf": [{"type": "number"}, {"type": "integer"}]}, "use anyOf"),
        ({"type": "array", "uniqueItems": True}, "enforced: Unimplemented keys"),
        ({"const": 9007199254740993}, "9007199254740993 is beyond"),
    ],
)
def test_a_refusal_names_its_cause(chat, schema, words):
    with pytest.raises(RequestError, match=words):
        run(chat, ask(json_schema=schema))


class Leaf(pydantic.BaseModel):
    kind: Literal["leaf"] = "leaf"
    size: int = pydantic.Field(ge=-(2**63), lt=2**63)


class Twig(pydantic.BaseModel):
    kind: Literal["twig"] = "twig"
    end: Annotated["Leaf | Twig", pydantic.Field(discriminator="kind")]


def test_a_tagged_union_is_served_and_its_tag_is_always_written(chat):
    text = '{"kind": "twig", "end": {"kind": "leaf", "size": 3}}'
    request = ask(json_schema=Twig.model_json_schema())
    assert run(chat, request, text).text == text
    assert '{"size"' not in run(chat, request, '{"kind": "twig", "end": {"size": 3}}').text


def test_branches_are_told_apart_through_references_and_inner_unions(chat):
    def tagged(**tags):
        properties = {name: {"const": value} for name, value in tags.items()}
        return {"type": "object", "properties": properties, "additionalProperties": False}

    cats = {"oneOf": [tagged(pet="cat", colour="black"), tagged(pet="cat", colour="white")]}
    branches = [{"$ref": "#/$defs/cat"}, {"$ref": "#/$defs/dog"}, NULL]
    schema = {"oneOf": branches, "$defs": {"cat": cats, "dog": tagged(pet="dog")}}
    for text in ('{"pet": "cat", "colour": "white"}', '{"pet": "dog"}', "null"):
        assert run(chat, ask(json_schema=schema), text).text == text
