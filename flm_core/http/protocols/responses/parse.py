"""What a request for a response may hold, and its `Draft`."""

from typing import Any, ClassVar

from marshmallow import ValidationError, validates_schema

from flm_core.http import fields
from flm_core.http.bounded_json import json_object
from flm_core.http.fields import Refusals, Schema
from flm_core.http.streams import Json
from flm_plugins.base import Request

from ..draft import Body, Draft, Turn
from ..generation import (
    ANY_OBJECT,
    EFFORTS,
    VERBOSITY,
    Named,
    SamplingFields,
    ToolFields,
    ToolSchema,
    bounded_schema,
    list_field,
    sampling_of,
    stops_of,
    token_limit,
    tool_fields_of,
    top_logprobs_field,
)
from ..items import INPUT_JSON, input_field, turns_of
from ..processor import ProcessorFields

_NAMES = {
    "messages": "input",
    "response_format": "text.format",
    "think": "reasoning.effort",
    "logprobs": "include",
}


class TextFormat(Schema):
    type = fields.one_of("text", "json_object", "json_schema", required=True)
    name = fields.text(256)
    schema = fields.mapping()

    @validates_schema
    def _has_schema(self, data: dict[str, Any], **_: Any) -> None:
        if data["type"] == "json_schema" and "schema" not in data:
            raise ValidationError("an object", "schema")


class TextOptions(Schema):
    format = fields.nested(TextFormat)

    refused: ClassVar[Refusals] = VERBOSITY


class ReasoningOptions(Schema):
    effort = fields.one_of(*EFFORTS)


class ResponseRequest(Named, SamplingFields, ToolFields, ProcessorFields):
    input = input_field(1)
    instructions = fields.text()
    max_output_tokens = fields.integer(0)
    text = fields.nested(TextOptions, load_default=dict)
    reasoning = fields.nested(ReasoningOptions, load_default=dict)
    tools = list_field(ToolSchema)
    include = fields.list_of(fields.text(256), 0, 32, load_default=list)
    top_logprobs = top_logprobs_field()
    metadata = fields.mapping()
    stream = fields.boolean(load_default=False)

    refused: ClassVar[Refusals] = {
        **SamplingFields.refused,
        **ProcessorFields.refused,
        **dict.fromkeys(
            ("previous_response_id", "conversation", "prompt", "context_management"),
            ("the server stores nothing, so input must hold the whole conversation",),
        ),
        **dict.fromkeys(("max_tokens", "max_completion_tokens"), ("max_output_tokens takes its place",)),
        **dict.fromkeys(("think", "reasoning_effort"), ("reasoning.effort takes its place",)),
        "response_format": ("text.format takes its place",),
        "continue_final_message": ("only a chat completion continues a message",),
        "n": ("a response has one answer", 1),
        "background": ("the server stores nothing to be fetched later",),
    }


RESPONSE_JSON = json_object(ResponseRequest, input=INPUT_JSON)


def response_draft(body: Json) -> Draft:
    system = [Turn("instructions", "system", [body["instructions"]])] if body.get("instructions") else []
    wants_logprobs = body["top_logprobs"] or "message.output_text.logprobs" in body["include"]
    request = Request(
        (),
        token_limit(body.get("max_output_tokens")),
        sampling_of(body),
        top_logprobs=body["top_logprobs"] if wants_logprobs else None,
        thinking=body["reasoning"].get("effort", "none") != "none",
        json_schema=_json_schema(body["text"]),
        **tool_fields_of(body),
    )
    return Draft(
        model=body.get("model"),
        turns=[*system, *turns_of(body.pop("input"))],
        request=request,
        stops=stops_of(body),
        request_id=body.get("request_id"),
        mm_processor_kwargs=body["mm_processor_kwargs"],
        names=_NAMES,
    )


def _json_schema(text: Body) -> Body | None:
    match text.get("format"):
        case {"type": "json_object"}:
            return ANY_OBJECT
        case {"type": "json_schema", "schema": schema}:
            return bounded_schema(schema, "text.format.schema")
    return None
