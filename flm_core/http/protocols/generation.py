"""The fields that steer an answer, and that several protocols share: sampling, schemas and tools."""

import dataclasses
import re
from collections.abc import Collection, Sequence
from typing import Any, ClassVar

import msgspec
from marshmallow import pre_load
from marshmallow.fields import Dict

from flm_core.http import fields
from flm_core.http.fields import Refusals, Schema
from flm_plugins.base import PENALTY_FIELDS, Request, RequestError, Sampling, Tool

from .draft import Body, PastCall

MAX_SCHEMA_BYTES = 64 << 10
MAX_TOOLS = 128
EFFORTS = "none", "minimal", "low", "medium", "high", "xhigh", "max"
ANY_OBJECT = {"type": "object"}
VERBOSITY: Refusals = {"verbosity": ("only the prompt can ask for a shorter or longer answer", "medium")}

_NO_SAMPLER = "this server has no such sampler"


def _are_biases(biases: object) -> bool:
    return isinstance(biases, dict) and all(
        re.fullmatch("[0-9]{1,9}", token) and type(bias) in (int, float) and abs(bias) <= 100
        for token, bias in biases.items()
    )


class Named(Schema):
    model = fields.text(256)
    request_id = fields.text(
        256, metadata={"description": "A name by which /api/cancel can stop this request."}
    )


class SamplingFields(Schema):
    stop = fields.Either(fields.text(256), fields.list_of(fields.text(256), 0, 16), load_default=list)
    temperature = fields.number(0)
    top_p = fields.number(0, 1)
    top_k = fields.integer(-1)
    min_p = fields.number(0, 1)
    seed = fields.integer(-(2**63), 2**64 - 1)
    presence_penalty = fields.number(-2, 2)
    frequency_penalty = fields.number(-2, 2)
    repetition_penalty = fields.number(0, 10, above=True)
    repeat_penalty = fields.number(0, 10, above=True, metadata={"description": "The same, by another name."})
    repeat_last_n = fields.integer(-1)
    logit_bias = fields.expecting("an object from token ids to numbers from -100 to 100", _are_biases, Dict)
    ignore_eos = fields.boolean()
    min_tokens = fields.integer(0)

    refused: ClassVar[Refusals] = {
        **dict.fromkeys(("mirostat", "dry_multiplier", "xtc_probability", "dynatemp_range"), (_NO_SAMPLER,)),
        **dict.fromkeys(("typical_p", "tfs_z", "best_of"), (_NO_SAMPLER, 1)),
        **dict.fromkeys(("use_beam_search", "samplers"), (_NO_SAMPLER,)),
        "top_n_sigma": (_NO_SAMPLER, -1),
        **dict.fromkeys(("bad_words", "allowed_token_ids"), ("only logit_bias steers single tokens",)),
        **dict.fromkeys(("stop_token_ids", "include_stop_str_in_output"), ("only stop ends an answer",)),
    }


class Typed(Schema):
    """Its field comes first, so that a tool of another type is refused for that."""

    type = fields.one_of("function")


class Function(Schema):
    name = fields.name(required=True)
    description = fields.text(load_default="")
    parameters = fields.mapping(load_default=dict)
    strict = fields.boolean(load_default=False)


class ToolSchema(Function, Typed):
    """Chat completions and Ollama put the function inside the tool. Responses have the two as one."""


class NestedTool(Typed):
    function = fields.nested(Function, required=True)


class CalledFunction(Schema):
    name = fields.name(required=True)
    arguments = fields.Either(fields.text(), fields.mapping(), load_default="")


class EarlierToolCall(Schema):
    function = fields.nested(CalledFunction, required=True)


def list_field(schema: type[Schema]) -> fields.Field:
    """For tools, or calls of them."""
    return fields.list_of(fields.nested(schema), 0, MAX_TOOLS, load_default=list)


def top_logprobs_field() -> fields.Field:
    return fields.integer(0, 100, load_default=0)


def top_logprobs_of(body: Body) -> int | None:
    if body["top_logprobs"] and not body.get("logprobs"):
        raise RequestError("logprobs: expected true, since top_logprobs is set.", "logprobs")
    return body["top_logprobs"] if body.get("logprobs") else None


def sampling_of(body: Body) -> Sampling:
    given = {field.name: body[field.name] for field in dataclasses.fields(Sampling) if field.name in body}
    if "repeat_penalty" in body:
        given.setdefault("repetition_penalty", body["repeat_penalty"])
    if "top_k" in given:
        given["top_k"] = max(0, given["top_k"])  # Other servers' clients say -1 for no limit.
    given["logit_bias"] = {int(token): float(bias) for token, bias in given.get("logit_bias", {}).items()}
    return Sampling(**given, unset=tuple(name for name in PENALTY_FIELDS if name not in given))


def token_limit(asked: int | None) -> int:
    """Ollama and llama.cpp take a negative number for as many as the context has room for."""
    return Request.max_tokens if asked is None else asked if asked >= 0 else 2**31 - 1


def stops_of(body: Body) -> list[str]:
    return [body["stop"]] if isinstance(body["stop"], str) else list(body["stop"])


def bounded_schema(schema: Body, field: str) -> Body:
    if (size := len(msgspec.json.encode(schema))) > MAX_SCHEMA_BYTES:
        raise RequestError(
            f"{field}: expected a schema of at most {MAX_SCHEMA_BYTES} bytes, found {size}.", field
        )
    return schema


def past_calls(message: Body, origin: str) -> list[PastCall]:
    return [
        PastCall(f"{origin}.tool_calls[{index}].function.arguments", **call["function"])
        for index, call in enumerate(message["tool_calls"])
    ]


def tools_of(entries: Sequence[Body]) -> tuple[Tool, ...]:
    tools: dict[str, Tool] = {}
    for index, entry in enumerate(entries):
        given, field = entry.get("function", entry), f"tools[{index}]" + ".function" * ("function" in entry)
        parameters = bounded_schema(given["parameters"], f"{field}.parameters")
        tool = Tool(given["name"], given["description"], parameters, given["strict"])
        if tool.strict and parameters.get("type", "object") != "object":
            raise RequestError(f"{field}.parameters: expected the type object, as the tool is strict.", field)
        if tool.name in tools:
            raise RequestError(f"{field}.name: expected a name of its own, found {tool.name!r} again.", field)
        tools[tool.name] = tool
    return tuple(tools.values())


class ToolName(Schema):
    name = fields.name(required=True)

    @pre_load
    def before_load(self, data: Any, **_: Any) -> Any:
        return data["function"] if isinstance(data.get("function"), dict) else data


class ToolChoice(Schema):
    """One function by its `name`, or else the `tools` that are allowed. Chat completions nest either."""

    type = fields.one_of("function", "allowed_tools", load_default="function")
    name = fields.name()
    mode = fields.one_of("auto", "required", load_default="auto")
    tools = list_field(ToolName)

    @pre_load
    def before_load(self, data: Any, **_: Any) -> Any:
        inner = data.get("function") or data.get("allowed_tools")
        return super().before_load(data | inner if isinstance(inner, dict) else data)


class ToolFields(Schema):
    tool_choice = fields.Either(
        fields.one_of("auto", "none", "required"), fields.nested(ToolChoice), load_default="auto"
    )
    parallel_tool_calls = fields.boolean(load_default=True)


def tool_fields_of(body: Body) -> dict[str, Any]:
    """As `Request` takes them."""
    tools, choice = tools_of(body["tools"]), body["tool_choice"]
    if isinstance(choice, dict) and choice["type"] == "function":
        (choice,) = _named(tools, [choice.get("name")])
    elif isinstance(choice, dict):
        tools, choice = _named(tools, [tool["name"] for tool in choice["tools"]]), choice["mode"]
    if choice == "required" and not tools:
        raise RequestError("tool_choice: 'required' needs at least one entry in tools.", "tool_choice")
    return {"tools": tools, "tool_choice": choice, "parallel_tool_calls": body["parallel_tool_calls"]}


def _named(tools: Sequence[Tool], names: Collection[str | None]) -> tuple[Tool, ...]:
    known = {tool.name for tool in tools}
    if unknown := [repr(name) if name else "nothing" for name in names if name not in known]:
        raise RequestError(
            f"tool_choice: expected the name of one of the tools, found {unknown[0]}.", "tool_choice"
        )
    return tuple(tool for tool in tools if tool.name in names)
