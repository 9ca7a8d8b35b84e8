"""The chat routes."""

from typing import Any

from flask import Blueprint, Response, jsonify, request

from flm_core.http import exchange, replies
from flm_core.http.body import read_json
from flm_core.http.openapi import documented
from flm_core.http.sse import event_stream
from flm_core.scheduling.job import Call

from .parse import to_call
from .render import Completion
from .schemas import CHAT_JSON, ChatRequest

blueprint = Blueprint("chat", __name__)

_schema = ChatRequest()


@blueprint.post("/v1/chat/completions")
@documented(replies.Completion, body=ChatRequest, streams=True)
def completions() -> Response:
    """Answer a conversation, whole or as a stream."""
    this = exchange.current()
    call, body = _read_call(this)
    events = this.ask(call, body.get("request_id"), live=body["stream"])
    completion = Completion(call.model.name, call.n, logprobs=body["logprobs"])
    if not body["stream"]:
        return jsonify(completion.whole(events))
    usage_apart = body["stream_options"].get("include_usage", False)
    return event_stream(
        completion.chunks(events, progress=body["return_progress"], usage_apart=usage_apart), this
    )


@blueprint.post("/v1/chat/completions/input_tokens")
@documented(replies.InputTokens, body=ChatRequest)
def input_tokens() -> Response:
    """Count a request's prompt tokens without running it."""
    this = exchange.current()
    return jsonify(
        object="response.input_tokens", input_tokens=this.service.count_tokens(_read_call(this)[0])
    )


def _read_call(this: exchange.Exchange) -> tuple[Call, dict[str, Any]]:
    """The call, and the body without its messages: their base64 is freed here."""
    hold = this.admit()
    body = _schema.parse(read_json(hold, shape=CHAT_JSON))
    call = to_call(body, this.service, hold, request.content_length or 0)
    del body["messages"]
    hold(sum(picture.pixels.nbytes for picture in call.request.pictures))
    return call, body
