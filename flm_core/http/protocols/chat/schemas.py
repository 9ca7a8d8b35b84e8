"""What a request for a completion may hold."""

from typing import Any, ClassVar

from marshmallow import ValidationError, validates_schema

from flm_core.http import fields
from flm_core.http.bounded_json import json_object
from flm_core.http.fields import Refusals, Schema
from flm_core.http.pictures import MAX_ITEMS

from ..content import CONTENT_JSON, content_field, role_field
from ..generation import (
    EFFORTS,
    VERBOSITY,
    EarlierToolCall,
    Named,
    NestedTool,
    SamplingFields,
    ToolFields,
    list_field,
    top_logprobs_field,
)
from ..processor import ProcessorFields


class MessageSchema(Schema):
    role = role_field(required=True)
    content = content_field(load_default=list)
    reasoning_content = fields.text(load_default="")
    tool_calls = list_field(EarlierToolCall)

    refused: ClassVar[Refusals] = {"images": ("pictures are parts of content here",)}


class JsonSchema(Schema):
    schema = fields.mapping(required=True)


class ResponseFormat(Schema):
    type = fields.one_of("text", "json_object", "json_schema", required=True)
    json_schema = fields.nested(JsonSchema)
    schema = fields.mapping(metadata={"description": "For `json_object`, as llama-cpp-python has it."})

    @validates_schema
    def _has_schema(self, data: dict[str, Any], **_: Any) -> None:
        if data["type"] == "json_schema" and "json_schema" not in data:
            raise ValidationError("an object", "json_schema")


class StreamOptions(Schema):
    include_usage = fields.boolean()


class TemplateArguments(Schema):
    enable_thinking = fields.boolean()


class CompletionFields(Named, SamplingFields):
    max_tokens = fields.integer(0)
    max_completion_tokens = fields.integer(0)
    n_predict = fields.integer(-1, metadata={"description": "llama.cpp's name for it. -1 is no limit."})
    n = fields.integer(1, 16, load_default=1)
    response_format = fields.nested(ResponseFormat)
    stream = fields.boolean(load_default=False)
    stream_options = fields.nested(StreamOptions, load_default=dict)

    refused: ClassVar[Refusals] = {
        **SamplingFields.refused,
        **dict.fromkeys(
            ("grammar", "json_schema", "structured_outputs", "guided_json", "guided_regex", "guided_choice"),
            ("only response_format constrains an answer",),
        ),
        **dict.fromkeys(("echo", "prompt_logprobs"), ("a reply does not repeat its prompt",)),
        "truncate_prompt_tokens": ("a prompt is never cut",),
        "images": ("pictures are parts of a chat message's content",),
        "lora": ("this server has no adapters",),
    }


class ChatRequest(CompletionFields, ToolFields, ProcessorFields):
    messages = fields.list_of(fields.nested(MessageSchema), 1, MAX_ITEMS, required=True)
    continue_final_message = fields.boolean(load_default=False)
    add_generation_prompt = fields.boolean(load_default=True)
    logprobs = fields.boolean(load_default=False)
    top_logprobs = top_logprobs_field()
    think = fields.boolean()
    reasoning_effort = fields.one_of(*EFFORTS, load_default="none")
    chat_template_kwargs = fields.nested(TemplateArguments, load_default=dict)
    tools = list_field(NestedTool)
    return_progress = fields.boolean(load_default=False)
    modalities = fields.list_of(fields.one_of("text"), 0, 1)

    refused: ClassVar[Refusals] = {
        **CompletionFields.refused,
        **ProcessorFields.refused,
        "functions": ("tools replaces it",),
        "function_call": ("tool_choice replaces it",),
        "audio": ("the models answer in text",),
        "web_search_options": ("the server does not search the web",),
        **VERBOSITY,
        **dict.fromkeys(("chat_template", "documents"), ("only the model's own template makes the prompt",)),
    }

    @validates_schema
    def _has_an_answer_to_write(self, data: dict[str, Any], **_: Any) -> None:
        if not data["add_generation_prompt"] and not data["continue_final_message"]:
            raise ValidationError("true, unless continue_final_message is", "add_generation_prompt")


class TextRequest(CompletionFields):
    prompt = fields.Either(fields.text(), fields.list_of(fields.text(), 1, 1), required=True)
    logprobs = fields.integer(0, 100)

    refused: ClassVar[Refusals] = {**CompletionFields.refused, "suffix": ("the models cannot fill in text",)}


_MESSAGE = json_object(MessageSchema, content=CONTENT_JSON)
CHAT_JSON = json_object(ChatRequest, messages=list[_MESSAGE])  # type: ignore[valid-type]
