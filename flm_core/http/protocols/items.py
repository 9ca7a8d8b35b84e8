"""The `input` of a response or a decision: a text, or a list of messages, reasoning, calls and results."""

from collections.abc import Sequence
from typing import Any

from marshmallow import ValidationError, validates_schema

from flm_core.http import fields
from flm_core.http.bounded_json import json_object
from flm_core.http.fields import Schema
from flm_core.http.pictures import MAX_ITEMS

from .content import CONTENT_JSON, content_field, parts_of, role_field, role_of
from .draft import Body, PastCall, Turn

_REQUIRED = {
    "message": "role",
    "reasoning": "type",
    "function_call": "name",
    "function_call_output": "output",
}


class InputItem(Schema):
    type = fields.one_of(*_REQUIRED, load_default="message")
    role = role_field()
    content = content_field(load_default=list)
    name = fields.name()
    arguments = fields.Either(fields.text(), fields.mapping(), load_default="")
    output = content_field()

    @validates_schema
    def _has_its_field(self, data: dict[str, Any], **_: Any) -> None:
        if (field := _REQUIRED[data["type"]]) not in data:
            raise ValidationError("a string", field)


_ITEM = json_object(InputItem, content=CONTENT_JSON, output=CONTENT_JSON)
INPUT_JSON: Any = str | list[_ITEM]  # type: ignore[valid-type]


def input_field(fewest: int) -> fields.Field:
    items = fields.list_of(fields.nested(InputItem), fewest, MAX_ITEMS)
    return fields.Either(fields.text(), items, required=True)


def turns_of(items: str | Sequence[Body]) -> list[Turn]:
    """An assistant's reasoning, text and calls come as items in a row, and make one turn."""
    if isinstance(items, str):
        return [Turn("input", "user", [items])]
    turns: list[Turn] = []
    for index, item in enumerate(items):
        kind, origin = item["type"], f"input[{index}]"
        parts = parts_of(item["content"], f"{origin}.content")
        if kind == "function_call_output":
            turns.append(Turn(origin, "tool", parts_of(item["output"], f"{origin}.output")))
        elif kind == "message" and item["role"] != "assistant":
            turns.append(Turn(origin, role_of(item), parts))
        else:
            last = turns[-1] if turns and turns[-1].role == "assistant" else None
            if last is None or (kind != "function_call" and (last.parts or last.calls)):
                turns.append(last := Turn(origin, "assistant", []))
            if kind == "function_call":
                last.calls.append(PastCall(f"{origin}.arguments", item["name"], item["arguments"]))
            elif kind == "reasoning":
                last.reasoning += "".join(part for part in parts if isinstance(part, str))
            else:
                last.parts = parts
    return turns
