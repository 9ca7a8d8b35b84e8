"""Picks the model for a request, and holds the request to what that model declares."""

from collections.abc import Mapping
from typing import Any

from flm_plugins.base import Model, RequestError

from ..errors import ApiError
from ..registry import UnknownModel
from ..service import Service

_PART_NEEDS = {
    "image_raw": "raw_frames",
    "frames": "raw_frames",
    "image_url": "vision",
    "video_url": "vision",
}

Needs = dict[str, tuple[str, str]]
"""For each capability: the first field that asks for it, and what that field is called in a message."""


def needs_of(body: Mapping[str, Any]) -> Needs:
    needs: Needs = {}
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
    if field := thinking_field(body):
        needs["thinking"] = (field, "a request to think")
    if (kind := body.get("response_format", {}).get("type", "text")) != "text":
        needs["structured_output"] = ("response_format", kind)
    return needs


def thinking_field(body: Mapping[str, Any]) -> str | None:
    """The field that turns thinking on, if any does."""
    asked = {
        "think": body.get("think"),
        "reasoning_effort": body["reasoning_effort"] != "none",
        "chat_template_kwargs.enable_thinking": body["chat_template_kwargs"].get("enable_thinking"),
    }
    return next((field for field, on in asked.items() if on), None)


def choose_model(service: Service, name: str | None, needs: Needs) -> Model:
    def refusal(model_name: str, capability: str) -> RequestError:
        field, what = needs[capability]
        able = ", ".join(model.name for model in service.registry if getattr(model.capabilities, capability))
        return RequestError(
            f"{field}: {model_name} does not take {what}. Models that do: {able or 'none'}.", field
        )

    try:
        model = service.registry.find(name)
    except UnknownModel as error:
        if "raw_frames" in needs:  # FastFlowLM answers 400 here too.
            raise refusal(f"the unknown model {name!r}", "raw_frames") from None
        raise ApiError(404, str(error), "model") from None
    for capability in needs:
        if not getattr(model.capabilities, capability):
            raise refusal(model.name, capability)
    service.require_installed(model)
    return model
