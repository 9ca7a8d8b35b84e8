"""From a validated body to a `Draft`."""

from dataclasses import replace
from typing import Any

from flm_core.http.streams import Json
from flm_plugins.base import Request

from ..content import parts_of, role_of
from ..draft import Body, Draft, Turn
from ..generation import (
    ANY_OBJECT,
    bounded_schema,
    past_calls,
    sampling_of,
    stops_of,
    token_limit,
    tool_fields_of,
    top_logprobs_of,
)


def chat_draft(body: Json) -> Draft:
    turns = [_turn(message, f"messages[{index}]") for index, message in enumerate(body.pop("messages"))]
    thinking = _thinking_field(body)
    draft = _draft(
        body,
        turns,
        top_logprobs=top_logprobs_of(body),
        thinking=thinking is not None,
        continue_final_message=body["continue_final_message"],
        **tool_fields_of(body),
    )
    return replace(
        draft, mm_processor_kwargs=body["mm_processor_kwargs"], names={"think": thinking} if thinking else {}
    )


def text_draft(body: Json) -> Draft:
    """As in FastFlowLM and Ollama, the prompt is a user's message."""
    turns = [Turn("prompt", "user", ["".join(body["prompt"])])]
    return replace(_draft(body, turns, top_logprobs=body.get("logprobs")), names={"messages": "prompt"})


def _draft(body: Body, turns: list[Turn], **more: Any) -> Draft:
    most = token_limit(body.get("max_completion_tokens", body.get("max_tokens", body.get("n_predict"))))
    return Draft(
        model=body.get("model"),
        turns=turns,
        request=Request((), most, sampling_of(body), json_schema=_json_schema(body), **more),
        n=body["n"],
        stops=stops_of(body),
        request_id=body.get("request_id"),
    )


def _turn(message: Body, origin: str) -> Turn:
    parts = parts_of(message["content"], f"{origin}.content")
    return Turn(origin, role_of(message), parts, message["reasoning_content"], past_calls(message, origin))


def _thinking_field(body: Body) -> str | None:
    """The field that turns thinking on, if any does."""
    asked = {
        "think": body.get("think"),
        "reasoning_effort": body["reasoning_effort"] != "none",
        "chat_template_kwargs.enable_thinking": body["chat_template_kwargs"].get("enable_thinking"),
    }
    return next((field for field, on in asked.items() if on), None)


def _json_schema(body: Body) -> Body | None:
    match body.get("response_format", {}):
        case {"type": "json_object"} as wanted:
            return bounded_schema(wanted.get("schema") or ANY_OBJECT, "response_format.schema")
        case {"type": "json_schema", "json_schema": {"schema": schema}}:
            return bounded_schema(schema, "response_format.json_schema.schema")
    return None
