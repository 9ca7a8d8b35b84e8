"""What a request to `/api/chat` or `/api/generate` may hold, and its `Draft`."""

from dataclasses import replace
from typing import Any, ClassVar

from flm_core.http import fields
from flm_core.http.fields import Refusals, Schema
from flm_core.http.pictures import MAX_ITEMS
from flm_core.http.streams import Json
from flm_core.json_schemas import closed
from flm_plugins.base import Request

from ..content import picture_files, role_field, role_of
from ..draft import Body, Draft, PicturePart, Turn
from ..generation import (
    ANY_OBJECT,
    EFFORTS,
    EarlierToolCall,
    Named,
    NestedTool,
    SamplingFields,
    bounded_schema,
    list_field,
    past_calls,
    sampling_of,
    stops_of,
    token_limit,
    tools_of,
    top_logprobs_field,
    top_logprobs_of,
)
from ..processor import ProcessorFields

_NAMES = {
    "response_format": "format",
    "continue_final_message": "messages",
    "min_tokens": "options.min_tokens",
}


def images_field() -> fields.Field:
    return fields.list_of(fields.text(), 0, MAX_ITEMS, load_default=list)


class OllamaOptions(SamplingFields):
    """Those that say how to load a model, such as `num_ctx`, are the operator's here."""

    num_predict = fields.integer(-2)


class OllamaFields(Named, ProcessorFields):
    options = fields.nested(OllamaOptions, load_default=lambda: {"stop": []})
    format = fields.Either(fields.one_of("", "json"), fields.mapping(), load_default="")
    think = fields.Either(fields.one_of(*EFFORTS), fields.boolean(), load_default=False)
    logprobs = fields.boolean()
    top_logprobs = top_logprobs_field()
    stream = fields.boolean(load_default=True)
    keep_alive = fields.Either(fields.text(), fields.number(-1e18, 1e18))


class OllamaMessage(Schema):
    role = role_field(required=True)
    content = fields.text(load_default="")
    images = images_field()
    thinking = fields.text(load_default="")
    tool_calls = list_field(EarlierToolCall)


class OllamaChat(OllamaFields):
    messages = fields.list_of(fields.nested(OllamaMessage), 0, MAX_ITEMS, load_default=list)
    tools = list_field(NestedTool)

    refused: ClassVar[Refusals] = {"images": ("they belong in a message",)}


class OllamaGenerate(OllamaFields):
    prompt = fields.text(load_default="")
    system = fields.text(load_default="")
    images = images_field()

    refused: ClassVar[Refusals] = {
        **dict.fromkeys(("raw", "template"), ("only the model's own template makes the prompt",)),
        "context": ("/api/chat takes a conversation",),
        "suffix": ("the models cannot fill in text",),
    }


def chat_draft(body: Json) -> Draft:
    """As in Ollama, an assistant's text at the end is continued."""
    turns = [_turn(message, f"messages[{index}]") for index, message in enumerate(body.pop("messages"))]
    begun = any(turn.role == "assistant" and turn.parts and not turn.calls for turn in turns[-1:])
    return _draft(body, turns, tools=tools_of(body["tools"]), continue_final_message=begun)


def generate_draft(body: Json) -> Draft:
    parts = shown_and_said(body.pop("images"), "images", body["prompt"])
    system = [Turn("system", "system", [body["system"]])] if body["system"] else []
    draft = _draft(body, [*system, Turn("prompt", "user", parts)] if parts else [])
    return replace(draft, names=_NAMES | {"messages": "prompt"})


def shown_and_said(images: list[str], origin: str, text: str) -> list[str | PicturePart]:
    """Ollama puts the pictures first."""
    return picture_files(images, origin) + ([text] if text else [])


def _turn(message: Body, origin: str) -> Turn:
    parts = shown_and_said(message["images"], f"{origin}.images", message["content"])
    return Turn(origin, role_of(message), parts, message["thinking"], past_calls(message, origin))


def _draft(body: Body, turns: list[Turn], **more: Any) -> Draft:
    options, wanted = body["options"], body["format"]
    sampling = sampling_of(options)
    request = Request(
        (),
        token_limit(options.get("num_predict")),
        replace(sampling, seed=None) if sampling.seed == -1 else sampling,  # Ollama's word for no seed.
        top_logprobs=top_logprobs_of(body),
        thinking=body["think"] not in (False, "none"),
        json_schema={"": None, "json": ANY_OBJECT}[wanted]
        if isinstance(wanted, str)
        else closed(bounded_schema(wanted, "format")),
        **more,
    )
    return Draft(
        model=body.get("model"),
        turns=turns,
        request=request,
        stops=stops_of(options),
        request_id=body.get("request_id"),
        mm_processor_kwargs=body["mm_processor_kwargs"],
        names=_NAMES,
    )
