"""`/api/chat` and `/api/generate`."""

import time
from collections.abc import Callable, Iterator
from datetime import UTC, datetime

from flask import Blueprint, Response, jsonify

from flm_core.errors import ApiError
from flm_core.http import exchange, replies
from flm_core.http.openapi import documented
from flm_core.http.streams import JSON_LINES, Json, stream
from flm_core.scheduling.stream import Delta, Usage

from .. import asking
from ..draft import Draft
from ..rendering import logprobs_of, new_id
from .parse import OllamaChat, OllamaGenerate, chat_draft, generate_draft

blueprint = Blueprint("answers", __name__)

Said = Callable[[list[Delta]], Json]
"""The members of a reply that hold these pieces of the answer."""

_chat, _generate = OllamaChat(), OllamaGenerate()


@blueprint.post("/api/chat")
@documented(replies.OllamaChatReply, body=OllamaChat, streams=JSON_LINES)
def chat() -> Response:
    """Answer a conversation, as a stream unless told otherwise. With no messages, load the model."""
    body = asking.read(_chat)
    return _reply(chat_draft(body), _message, body)


@blueprint.post("/api/generate")
@documented(replies.OllamaGenerateReply, body=OllamaGenerate, streams=JSON_LINES)
def generate() -> Response:
    """Answer a prompt, as a stream unless told otherwise. With no prompt, load the model."""
    body = asking.read(_generate)
    return _reply(generate_draft(body), _response, body)


def _reply(draft: Draft, said: Said, body: Json) -> Response:
    this, live = exchange.current(), body["stream"]
    if not draft.turns:
        if body.get("keep_alive") in (0, "0", "0s", "0m"):
            raise ApiError(400, "keep_alive: a request cannot unload a model. See --max-loaded-models.")
        model = this.service.choose_model(draft.model, {})
        list(this.follow(this.service.load(model, this.caller(draft.request_id)), 0))
        return jsonify(_line(model.name, said, []) | {"done": True, "done_reason": "load"})
    lines = _lines(asking.ask(draft, live=live), said, this.arrived, live=live)
    if live:
        return stream(lines, this, JSON_LINES, ApiError.brief_body)
    (whole,) = filter(None, lines)
    return jsonify(whole)


def _lines(answering: asking.Answering, said: Said, arrived: float, *, live: bool) -> Iterator[Json | None]:
    """The last line holds whatever no earlier one has, which unless `live` is everything."""
    name, unsent, reason = answering.model.name, list[Delta](), None
    for event in answering.events:
        line = None
        if isinstance(event, Delta):
            unsent.append(event)
            reason = event.finish_reason
            if live and (event.content or event.reasoning or event.tool_call):
                line, unsent = _line(name, said, unsent), []
        elif isinstance(event, Usage):
            line = _line(name, said, unsent) | _figures(event, arrived)
            line |= {"done": True, "done_reason": "stop" if reason == "tool_calls" else reason}
        yield line


def _line(model: str, said: Said, deltas: list[Delta]) -> Json:
    line = {"model": model, "created_at": datetime.now(UTC).isoformat(), **said(deltas), "done": False}
    return line | _present(logprobs=logprobs_of(deltas))


def _message(deltas: list[Delta]) -> Json:
    texts = _response(deltas)
    calls = [
        {"id": new_id("call_"), "function": {"name": call.name, "arguments": dict(call.arguments)}}
        for delta in deltas
        if (call := delta.tool_call)
    ]
    return {
        "message": {
            "role": "assistant",
            "content": texts.pop("response"),
            **texts,
            **_present(tool_calls=calls),
        }
    }


def _response(deltas: list[Delta]) -> Json:
    thinking = "".join(delta.reasoning for delta in deltas)
    return {"response": "".join(delta.content for delta in deltas), **_present(thinking=thinking)}


def _present(**members: object) -> Json:
    return {name: value for name, value in members.items() if value}


def _figures(usage: Usage, arrived: float) -> Json:
    seconds = {
        "total_duration": time.perf_counter() - arrived,
        "load_duration": usage.load_seconds,
        "prompt_eval_duration": usage.prefill_seconds,
        "eval_duration": usage.decoding_seconds,
    }
    # Clients divide by these.
    nanoseconds = {name: max(1, round(1e9 * value)) for name, value in seconds.items()}
    return nanoseconds | {"prompt_eval_count": usage.prompt.total, "eval_count": usage.completion_tokens}
