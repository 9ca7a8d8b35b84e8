"""From a validated chat body to a `Call`."""

from collections.abc import Mapping
from dataclasses import fields, replace
from typing import Any

import msgspec

from flm_core.http.bounded_json import parse_json
from flm_core.http.pictures import decode_parts
from flm_core.http.sse import Json
from flm_core.media import Footage
from flm_core.scheduling.admission import Hold
from flm_core.scheduling.job import Call, Caller
from flm_core.service import Needs, Service
from flm_plugins.base import (
    PENALTY_FIELDS,
    Message,
    Model,
    Picture,
    Request,
    RequestError,
    Sampling,
    Tool,
    ToolCall,
    Video,
)

MAX_SCHEMA_BYTES = 64 << 10
CHARACTERS_PER_TOKEN = 16
"""Far more than any real text has, so longer text cannot fit and need not be tokenised to find that out."""

_PART_NEEDS = {
    "image_raw": "raw_frames",
    "frames": "raw_frames",
    "image_url": "vision",
    "video_url": "vision",
}

Body = Mapping[str, Any]


def to_call(
    body: Body, service: Service, caller: Caller, hold: Hold, body_bytes: int
) -> tuple[Call, list[Json]]:
    """The call, and an account of each video for the reply. Cheap checks come first, and pictures last."""
    model = service.choose_model(body.get("model"), _needs(body))
    request = _request(body, model)
    contents = [
        {f"messages[{i}].content[{j}]": part for j, part in enumerate(_parts(message))}
        for i, message in enumerate(body["messages"])
    ]
    wanted = {origin: part for parts in contents for origin, part in parts.items() if part["type"] != "text"}
    decoded = decode_parts(_with_rates(wanted, body), service, caller, hold, body_bytes)

    def filled(message: Message, parts: Mapping[str, Body]) -> Message:
        content: list[str | Picture | Video] = []
        for origin, part in parts.items():
            shown = decoded[origin] if origin in decoded else [part["text"]]
            if isinstance(shown, Footage):
                content += [shown.video] if model.capabilities.video else shown.video.frames
            else:
                content += shown
        return replace(message, parts=tuple(content))

    request = replace(request, messages=tuple(map(filled, request.messages, contents)))
    stops = [body["stop"]] if isinstance(body["stop"], str) else body["stop"]
    accounts = [_account(origin, shown) for origin in wanted if isinstance(shown := decoded[origin], Footage)]
    return Call(model, request, body["n"], stops), accounts


def _with_rates(parts: Mapping[str, Body], body: Body) -> dict[str, Body]:
    """`mm_processor_kwargs.fps` is for videos that name no rate of their own. Its last entry goes on."""
    rated, rates = dict(parts), body["mm_processor_kwargs"].get("fps", [])
    videos = [origin for origin, part in parts.items() if part["type"] == "video_url"]
    for origin, fps in zip(videos, rates + rates[-1:] * len(videos), strict=False):
        rated[origin] = {"type": "video_url", "video_url": {"fps": fps, **parts[origin]["video_url"]}}
    return rated


def _account(origin: str, footage: Footage) -> Json:
    times = [frame.time for frame in footage.video.frames]
    return {
        "part": origin,
        "times": times,
        "key_frames": footage.key_frames(),
        "duration": round(footage.video.duration, 3),
        "warnings": footage.warnings,
    }


def _needs(body: Body) -> Needs:
    needs: dict[str, tuple[str, str]] = {}
    for i, message in enumerate(body["messages"]):
        for j, part in enumerate(message["content"] if isinstance(message["content"], list) else ()):
            if part["type"] in _PART_NEEDS:
                needs.setdefault(_PART_NEEDS[part["type"]], (f"messages[{i}].content[{j}]", part["type"]))
        if message["role"] == "tool" or message["tool_calls"]:
            needs.setdefault("tools", (f"messages[{i}]", "tool calls"))
    if body["tools"] and body["tool_choice"] != "none":
        needs["tools"] = ("tools", "tools")
    if body["logprobs"]:
        needs["logprobs"] = ("logprobs", "logprobs")
    if field := _thinking_field(body):
        needs["thinking"] = (field, "a request to think")
    if (kind := body.get("response_format", {}).get("type", "text")) != "text":
        needs["structured_output"] = ("response_format", kind)
    return needs


def _thinking_field(body: Body) -> str | None:
    """The field that turns thinking on, if any does."""
    asked = {
        "think": body.get("think"),
        "reasoning_effort": body["reasoning_effort"] != "none",
        "chat_template_kwargs.enable_thinking": body["chat_template_kwargs"].get("enable_thinking"),
    }
    return next((field for field, on in asked.items() if on), None)


def _request(body: Body, model: Model) -> Request:
    """Its messages have no parts yet."""
    _check_text_size(body, CHARACTERS_PER_TOKEN * max(model.context_length(), 32768))
    tools = _tools(body) if model.capabilities.tools else ()
    return Request(
        messages=tuple(
            _without_parts(message, f"messages[{i}]") for i, message in enumerate(body["messages"])
        ),
        max_tokens=body.get("max_completion_tokens", body["max_tokens"]),
        sampling=_sampling(body),
        top_logprobs=body["top_logprobs"] if body["logprobs"] else None,
        thinking=_thinking_field(body) is not None,
        json_schema=_json_schema(body),
        tools=tools,
        tool_choice=_tool_choice(body, tools),
        parallel_tool_calls=body["parallel_tool_calls"],
    )


def _parts(message: Body) -> list[Body]:
    content = message["content"]
    return [{"type": "text", "text": content}] if isinstance(content, str) else list(content)


def _check_text_size(body: Body, limit: int) -> None:
    size = len(msgspec.json.encode(body["tools"])) if body["tools"] else 0
    for message in body["messages"]:
        size += len(message["reasoning_content"]) + sum(len(part.get("text", "")) for part in _parts(message))
        size += sum(len(msgspec.json.encode(call)) for call in message["tool_calls"])
    if size > limit:
        raise RequestError(
            f"The messages and tools have {size} characters of text, and the limit is {limit}.", "messages"
        )


def _without_parts(message: Body, where: str) -> Message:
    calls = []
    for index, call in enumerate(message["tool_calls"]):
        field, arguments = f"{where}.tool_calls[{index}].function.arguments", call["function"]["arguments"]
        if isinstance(arguments, str):
            arguments = parse_json(arguments.strip().encode() or b"{}", field)
        if not isinstance(arguments, dict):
            raise RequestError(f"{field}: expected a JSON object, found another JSON value.", field)
        calls.append(ToolCall(call["function"]["name"], arguments))
    role: Any = "system" if message["role"] == "developer" else message["role"]
    return Message(role, (), message["reasoning_content"], tuple(calls))


def _sampling(body: Body) -> Sampling:
    given = {field.name: body[field.name] for field in fields(Sampling) if field.name in body}
    if "top_k" in given:
        given["top_k"] = max(0, given["top_k"])  # Other servers' clients say -1 for no limit.
    given["logit_bias"] = {int(token): float(bias) for token, bias in given.get("logit_bias", {}).items()}
    return Sampling(**given, unset=tuple(name for name in PENALTY_FIELDS if name not in given))


def _bounded_schema(schema: Body, field: str) -> Body:
    if (size := len(msgspec.json.encode(schema))) > MAX_SCHEMA_BYTES:
        raise RequestError(
            f"{field}: expected a schema of at most {MAX_SCHEMA_BYTES} bytes, found {size}.", field
        )
    return schema


def _json_schema(body: Body) -> Body | None:
    match body.get("response_format"):
        case {"type": "json_object"}:
            return {"type": "object"}
        case {"type": "json_schema", "json_schema": {"schema": schema}}:
            return _bounded_schema(schema, "response_format.json_schema.schema")
    return None


def _tools(body: Body) -> tuple[Tool, ...]:
    tools: dict[str, Tool] = {}
    for index, entry in enumerate(body["tools"]):
        tool, field = Tool(**entry["function"]), f"tools[{index}].function"
        _bounded_schema(tool.parameters, f"{field}.parameters")
        if tool.name in tools:
            raise RequestError(f"{field}.name: expected a name of its own, found {tool.name!r} again.", field)
        tools[tool.name] = tool
    return tuple(tools.values())


def _tool_choice(body: Body, tools: tuple[Tool, ...]) -> Any:
    choice = body["tool_choice"]
    if choice in ("auto", "none") or (choice == "required" and tools):
        return choice
    if choice == "required":
        raise RequestError("tool_choice: 'required' needs at least one entry in tools.", "tool_choice")
    name = choice["function"]["name"]
    for tool in tools:
        if tool.name == name:
            return tool
    raise RequestError(f"tool_choice: expected the name of one of the tools, found {name!r}.", "tool_choice")
