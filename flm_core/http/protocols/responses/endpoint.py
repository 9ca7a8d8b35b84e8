"""The routes for responses."""

from collections import deque

from flask import Blueprint, Response, jsonify

from flm_core.http import exchange, replies
from flm_core.http.openapi import documented
from flm_core.http.streams import NAMED_EVENTS, stream

from .. import asking
from .parse import RESPONSE_JSON, ResponseRequest, response_draft
from .render import ResponseEvents

blueprint = Blueprint("responses", __name__)

_schema = ResponseRequest()


@blueprint.post("/v1/responses")
@documented(replies.ModelResponse, body=ResponseRequest, streams=NAMED_EVENTS)
def responses() -> Response:
    """Answer a conversation, whole or as a stream."""
    body = asking.read(_schema, RESPONSE_JSON)
    events = ResponseEvents(asking.ask(response_draft(body), live=body["stream"]), body)
    if body["stream"]:
        return stream(iter(events), exchange.current(), NAMED_EVENTS, events.failure)
    (last,) = deque(filter(None, events), maxlen=1)
    return jsonify(last["response"])


@blueprint.post("/v1/responses/input_tokens")
@documented(replies.InputTokens, body=ResponseRequest)
def input_tokens() -> Response:
    """Count a request's prompt tokens without running it."""
    count = asking.count_tokens(response_draft(asking.read(_schema, RESPONSE_JSON)))
    return jsonify(object="response.input_tokens", input_tokens=count)
