"""The chat routes."""

from flask import Blueprint, Response, jsonify, request

from flm_core.http import exchange, replies
from flm_core.http.body import read_json
from flm_core.http.openapi import documented
from flm_core.http.sse import Json, event_stream
from flm_core.scheduling.admission import Hold
from flm_core.scheduling.job import Call, Caller, Withdrawn, cancelled_events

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
    body, hold = _read_body(this)
    caller = this.caller(body.get("request_id"))
    try:
        call, videos = _parse(this, body, caller, hold)
    except Withdrawn:
        model, videos = this.service.registry.find(body.get("model")), []
        events = cancelled_events(body["n"])
    else:
        model, events = call.model, this.ask(call, caller, live=body["stream"])
    completion = Completion(model.name, body["n"], videos, logprobs=body["logprobs"])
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
    body, hold = _read_body(this)
    call, _ = _parse(this, body, this.caller(), hold)
    return jsonify(object="response.input_tokens", input_tokens=this.service.count_tokens(call))


def _read_body(this: exchange.Exchange) -> tuple[Json, Hold]:
    hold = this.admit()
    return _schema.parse(read_json(hold, shape=CHAT_JSON)), hold


def _parse(this: exchange.Exchange, body: Json, caller: Caller, hold: Hold) -> tuple[Call, list[Json]]:
    """It takes the messages out of the body, which frees their base64."""
    call, videos = to_call(body, this.service, caller, hold, request.content_length or 0)
    del body["messages"]
    hold(sum(picture.pixels.nbytes for picture in call.request.pictures))
    return call, videos
