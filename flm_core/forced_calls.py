"""Tool calls for a model that knows no tools and can be held to a schema: it writes the arguments as JSON."""

import json
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

from flm_plugins.base import Message, Request, Tool, ToolCall

from .json_schemas import closed
from .scheduling.stream import CallEvent, Delta


def forced_tools(request: Request) -> Sequence[Tool]:
    """Those of which the answer must call one."""
    if isinstance(request.tool_choice, Tool):
        return (request.tool_choice,)
    return request.tools if request.tool_choice == "required" else ()


def as_structured(request: Request) -> Request:
    """The same request with no tools in it."""
    messages, schema = in_words(request.messages), request.json_schema
    if tools := forced_tools(request):
        schema = _arguments(tools[0]) if len(tools) == 1 else {"anyOf": list(map(_named, tools))}
        menu = "\n".join(["Answer by calling a function.", *map(_described, tools)])
        messages = (Message("system", (menu,)), *messages)
    return replace(request, messages=messages, json_schema=schema, tools=(), tool_choice="auto")


def in_words(messages: Iterable[Message]) -> tuple[Message, ...]:
    """Earlier calls become the assistant's text, and their results the user's."""
    return tuple(
        Message(
            "user" if message.role == "tool" else message.role,
            (
                *message.parts,
                *map(_said, message.tool_calls),
            ),
            message.reasoning,
        )
        for message in messages
    )


def as_calls(events: Iterable[CallEvent | None], tools: Sequence[Tool]) -> Iterator[CallEvent | None]:
    """Hold each choice's JSON back, and give it as a call once it is whole."""
    pieces: dict[int, list[str]] = {}
    for event in events:
        if not isinstance(event, Delta):
            yield event
            continue
        pieces.setdefault(event.choice, []).append(event.content)
        if event.finish_reason == "stop":
            written = json.loads("".join(pieces[event.choice]))
            call = ToolCall(tools[0].name, written) if len(tools) == 1 else ToolCall(**written)
            yield Delta(event.choice, tool_call=call, finish_reason="tool_calls")
        else:
            yield replace(event, content="")


def _said(call: ToolCall) -> str:
    return f"{call.name}({json.dumps(call.arguments, ensure_ascii=False)})"


def _described(tool: Tool) -> str:
    properties = tool.parameters.get("properties")
    members = properties.items() if isinstance(properties, dict) else ()
    notes = (
        f"\n- {name}: {each['description']}"
        for name, each in members
        if isinstance(each, dict) and "description" in each
    )
    return f"{tool.name}: {tool.description}".removesuffix(": ") + "".join(notes)


def _arguments(tool: Tool) -> Mapping[str, Any]:
    takes_none = not any(value for key, value in tool.parameters.items() if key not in ("type", "title"))
    return {
        **({"additionalProperties": False} if takes_none else {}),
        **closed(tool.parameters),
        "type": "object",
    }


def _named(tool: Tool) -> Mapping[str, Any]:
    # With an id of its own, a schema's references still start from it.
    members = {
        "name": {"const": tool.name},
        "arguments": {**_arguments(tool), "$id": f"urn:tool:{tool.name}"},
    }
    return {"type": "object", "properties": members, "required": [*members], "additionalProperties": False}
