"""What a chat request may hold."""

import re
from typing import Any

import msgspec
from marshmallow import ValidationError, pre_load, validates_schema
from marshmallow.fields import Dict

from flm_core.http import fields
from flm_core.http.bounded_json import json_object
from flm_core.http.fields import Schema
from flm_core.http.pictures import MAX_ITEMS, FramesSchema, ImageRaw, ImageUrl, VideoUrl
from flm_plugins.base import Request

_QWEN_NAMES = {"video_start": "start", "video_end": "end", "nframes": "max_frames"}


class PartSchema(Schema):
    type = fields.one_of("text", "image_url", "image_raw", "video_url", "frames", required=True)
    text = fields.text()
    image_url = fields.Either(fields.text(), fields.nested(ImageUrl))
    image_raw = fields.nested(ImageRaw)
    video_url = fields.Either(fields.text(), fields.nested(VideoUrl))
    frames = fields.nested(FramesSchema)

    @pre_load
    def before_load(self, data: Any, **_: Any) -> Any:
        """Qwen's and llama.cpp's clients have their own parts for a video, and put options beside it."""
        if (kind := data.get("type")) in ("video", "input_video", "video_url"):
            given = data.get(kind) or data.get("video_url")
            given = given if isinstance(given, dict) else {"url": given}
            beside = {_QWEN_NAMES.get(name, name): value for name, value in data.items()}
            url = given.get("url") or given.get("data")
            data = {"type": "video_url", "video_url": beside | given | {"url": url}}
        return super().before_load(data)

    @validates_schema
    def _has_its_field(self, data: dict[str, Any], **_: Any) -> None:
        if data["type"] not in data:
            raise ValidationError("a string" if data["type"] == "text" else "an object", data["type"])


class CalledFunction(Schema):
    name = fields.name(required=True)
    arguments = fields.Either(fields.text(), fields.mapping(), load_default="")


class EarlierToolCall(Schema):
    function = fields.nested(CalledFunction, required=True)


class MessageSchema(Schema):
    role = fields.one_of("system", "developer", "user", "assistant", "tool", required=True)
    content = fields.Either(
        fields.text(), fields.list_of(fields.nested(PartSchema), 0, MAX_ITEMS), load_default=list
    )
    reasoning_content = fields.text(load_default="")
    tool_calls = fields.list_of(fields.nested(EarlierToolCall), 0, 128, load_default=list)


class Function(Schema):
    name = fields.name(required=True)
    description = fields.text(load_default="")
    parameters = fields.mapping(load_default=dict)


class ToolSchema(Schema):
    type = fields.one_of("function")
    function = fields.nested(Function, required=True)


class JsonSchema(Schema):
    schema = fields.mapping(required=True)


class ResponseFormat(Schema):
    type = fields.one_of("text", "json_object", "json_schema", required=True)
    json_schema = fields.nested(JsonSchema)

    @validates_schema
    def _has_schema(self, data: dict[str, Any], **_: Any) -> None:
        if data["type"] == "json_schema" and "json_schema" not in data:
            raise ValidationError("an object", "json_schema")


class StreamOptions(Schema):
    include_usage = fields.boolean()


class TemplateArguments(Schema):
    enable_thinking = fields.boolean()


class ProcessorArguments(Schema):
    """vLLM's. A list has an entry for each video."""

    fps = fields.list_of(fields.number(0, 1000, above=True), 0, MAX_ITEMS)

    @pre_load
    def before_load(self, data: Any, **_: Any) -> Any:
        fps = data.get("fps")
        return super().before_load({"fps": fps if fps is None or isinstance(fps, list) else [fps]})


def _are_biases(biases: object) -> bool:
    return isinstance(biases, dict) and all(
        re.fullmatch("[0-9]{1,9}", token) and type(bias) in (int, float) and abs(bias) <= 100
        for token, bias in biases.items()
    )


class ChatRequest(Schema):
    model = fields.text(256)
    messages = fields.list_of(fields.nested(MessageSchema), 1, MAX_ITEMS, required=True)
    request_id = fields.text(
        256, metadata={"description": "A name by which /api/cancel can stop this request."}
    )

    max_tokens = fields.integer(0, load_default=Request.max_tokens)
    max_completion_tokens = fields.integer(0)
    n = fields.integer(1, 16, load_default=1)
    stop = fields.Either(fields.text(256), fields.list_of(fields.text(256), 0, 16), load_default=list)
    temperature = fields.number(0, 2)
    top_p = fields.number(0, 1)
    top_k = fields.integer(-1)
    min_p = fields.number(0, 1)
    seed = fields.integer(-(2**63), 2**64 - 1)
    presence_penalty = fields.number(-2, 2)
    frequency_penalty = fields.number(-2, 2)
    repetition_penalty = fields.number(0, 10, above=True)
    repeat_last_n = fields.integer(-1)
    logit_bias = fields.expecting("an object from token ids to numbers from -100 to 100", _are_biases, Dict)
    ignore_eos = fields.boolean()
    logprobs = fields.boolean(load_default=False)
    top_logprobs = fields.integer(0, 20, load_default=0)

    think = fields.boolean()
    reasoning_effort = fields.one_of(
        "none", "minimal", "low", "medium", "high", "xhigh", "max", load_default="none"
    )
    chat_template_kwargs = fields.nested(TemplateArguments, load_default=dict)
    mm_processor_kwargs = fields.nested(ProcessorArguments, load_default=dict)
    response_format = fields.nested(ResponseFormat)
    tools = fields.list_of(fields.nested(ToolSchema), 0, 128, load_default=list)
    tool_choice = fields.Either(
        fields.one_of("auto", "none", "required"), fields.nested(ToolSchema), load_default="auto"
    )
    parallel_tool_calls = fields.boolean(load_default=True)

    stream = fields.boolean(load_default=False)
    stream_options = fields.nested(StreamOptions, load_default=dict)
    return_progress = fields.boolean(load_default=False)
    modalities = fields.list_of(fields.one_of("text"), 0, 1)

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

_OTHER_SHAPES = dict.fromkeys(["video", "input_video", *_QWEN_NAMES, *VideoUrl().fields], Any)
_PART = json_object(PartSchema, **_OTHER_SHAPES, image_raw=json_object(ImageRaw, data=msgspec.Raw) | None)
_MESSAGE = json_object(MessageSchema, content=str | list[_PART] | None)  # type: ignore[valid-type]
CHAT_JSON = json_object(ChatRequest, messages=list[_MESSAGE], **dict.fromkeys(_UNSUPPORTED, Any))  # type: ignore[valid-type]
"""Where a body has raw frames. Making a `str` of them would be the slowest step of reading them."""
