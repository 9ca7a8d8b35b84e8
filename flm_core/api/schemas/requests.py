"""What each route is sent."""

import re
from typing import Any

from marshmallow import ValidationError, validates_schema

from flm_plugins.base import Request

from .fields import Boolean, Choice, Either, Integer, List, Name, Nested, Number, Object, Schema, Text, Typed
from .messages import MAX_ITEMS, Message, Shaped


class Function(Schema):
    name = Name(required=True)
    description = Text(load_default="")
    parameters = Object(load_default=dict)


class Tool(Schema):
    type = Choice("function")
    function = Nested(Function, required=True)


class JsonSchema(Schema):
    schema = Object(required=True)


class ResponseFormat(Schema):
    type = Choice("text", "json_object", "json_schema", required=True)
    json_schema = Nested(JsonSchema)

    @validates_schema
    def _has_schema(self, data: dict[str, Any], **_: Any) -> None:
        if data["type"] == "json_schema" and "json_schema" not in data:
            raise ValidationError("an object", "json_schema")


class StreamOptions(Schema):
    include_usage = Boolean()


class TemplateArguments(Schema):
    enable_thinking = Boolean()


def _biases(biases: dict[str, Any]) -> None:
    for token, bias in biases.items():
        if not re.fullmatch("[0-9]{1,9}", token) or type(bias) not in (int, float) or abs(bias) > 100:
            raise ValidationError("")


class ChatRequest(Schema):
    model = Text(256)
    messages = List(Nested(Message), 1, MAX_ITEMS, required=True)
    request_id = Text(256, metadata={"description": "A name by which /api/cancel can stop this request."})

    max_tokens = Integer(0, load_default=Request.max_tokens)
    max_completion_tokens = Integer(0)
    n = Integer(1, 16, load_default=1)
    stop = Either(Text(256), List(Text(256), 0, 16), load_default=list)
    temperature = Number(0, 2)
    top_p = Number(0, 1)
    top_k = Integer(-1)
    min_p = Number(0, 1)
    seed = Integer(-(2**63), 2**64 - 1)
    presence_penalty = Number(-2, 2)
    frequency_penalty = Number(-2, 2)
    repetition_penalty = Number(0, 10, above=True)
    repeat_last_n = Integer(-1)
    logit_bias = Typed("an object from token ids to numbers from -100 to 100", (dict,), _biases)
    ignore_eos = Boolean()
    logprobs = Boolean(load_default=False)
    top_logprobs = Integer(0, 20, load_default=0)

    think = Boolean()
    reasoning_effort = Choice("none", "minimal", "low", "medium", "high", "xhigh", "max", load_default="none")
    chat_template_kwargs = Nested(TemplateArguments, load_default=dict)
    response_format = Nested(ResponseFormat)
    tools = List(Nested(Tool), 0, 128, load_default=list)
    tool_choice = Either(Choice("auto", "none", "required"), Nested(Tool), load_default="auto")
    parallel_tool_calls = Boolean(load_default=True)

    stream = Boolean(load_default=False)
    stream_options = Nested(StreamOptions, load_default=dict)
    return_progress = Boolean(load_default=False)
    modalities = List(Choice("text"), 0, 1)

    @validates_schema(pass_original=True)
    def _can_be_honoured(self, data: dict[str, Any], original: dict[str, Any], **_: Any) -> None:
        if data["top_logprobs"] and not data["logprobs"]:
            raise ValidationError("true, since top_logprobs is set", "logprobs")
        for field, why in _UNSUPPORTED.items():
            if original.get(field):
                raise ValidationError(f"nothing, since {why}", field)


_UNSUPPORTED = {
    "functions": "tools replaces it",
    "function_call": "tool_choice replaces it",
    "audio": "the models answer in text",
    "web_search_options": "the server does not search the web",
}


class FramesQuery(Shaped):
    model = Text(256)

    def parse(self, data: dict[str, str]) -> Any:
        def number(text: str) -> int | str:
            return int(text) if re.fullmatch(" *[0-9]{1,18} *", text) else text

        query: dict[str, Any] = dict(data)
        if "shape" in query:
            query["shape"] = [number(text) for text in query["shape"].split(",")]
        if "max_slice_nums" in query:
            query["max_slice_nums"] = number(query["max_slice_nums"])
        return super().parse(query)


class CancelRequest(Schema):
    request_id = Text(256, required=True)
