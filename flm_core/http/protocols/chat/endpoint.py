"""The routes for completions."""

from flask import Blueprint, Response, jsonify

from flm_core.http import exchange, replies
from flm_core.http.openapi import documented
from flm_core.http.streams import DATA_EVENTS, Json, stream

from .. import asking
from .parse import chat_draft, text_draft
from .render import Completion, TextCompletion
from .schemas import CHAT_JSON, ChatRequest, TextRequest

blueprint = Blueprint("chat", __name__)

_chat, _text = ChatRequest(), TextRequest()


@blueprint.post("/v1/chat/completions")
@documented(replies.Completion, body=ChatRequest, streams=DATA_EVENTS)
def completions() -> Response:
    """Answer a conversation, whole or as a stream."""
    body = asking.read(_chat, CHAT_JSON)
    answering = asking.ask(chat_draft(body), live=body["stream"])
    return _reply(Completion(answering, body["n"], logprobs=body["logprobs"]), body)


@blueprint.post("/v1/chat/completions/input_tokens")
@documented(replies.InputTokens, body=ChatRequest)
def input_tokens() -> Response:
    """Count a request's prompt tokens without running it."""
    count = asking.count_tokens(chat_draft(asking.read(_chat, CHAT_JSON)))
    return jsonify(object="response.input_tokens", input_tokens=count)


@blueprint.post("/v1/completions")
@documented(replies.TextCompletion, body=TextRequest, streams=DATA_EVENTS)
def text_completions() -> Response:
    """Answer a prompt, which is taken as a user's message."""
    body = asking.read(_text)
    answering = asking.ask(text_draft(body), live=body["stream"])
    return _reply(TextCompletion(answering, body["n"], logprobs="logprobs" in body), body)


def _reply(completion: Completion, body: Json) -> Response:
    if not body["stream"]:
        return jsonify(completion.whole())
    usage_apart = body["stream_options"].get("include_usage", False)
    chunks = completion.chunks(progress=body.get("return_progress", False), usage_apart=usage_apart)
    return stream(chunks, exchange.current())
