"""The chat routes."""

from typing import Any

from flask import Blueprint, Response, jsonify, request

from ..answer import Answer, steps_of
from ..job import Job
from ..settings import MIB
from . import exchange
from .body import read_json
from .capabilities import choose_model, needs_of
from .completion import Completion
from .exchange import Exchange
from .openapi import documented
from .schemas import replies
from .schemas.requests import CancelRequest, ChatRequest
from .sse import event_stream
from .translate import translate

blueprint = Blueprint("chat", __name__)

_chat_schema = ChatRequest()
_cancel_schema = CancelRequest()


@blueprint.post("/v1/chat/completions")
@documented(replies.Completion, body=ChatRequest, streams=True)
def completions() -> Response:
    """Answer a conversation, whole or as a stream."""
    this = exchange.current()
    answer, body = _plan(this)
    fresh_tokens = answer.plan.prompt_tokens - answer.plan.cached_tokens
    job = Job(answer.model, answer.steps(), fresh_tokens, alias=body.get("request_id"))
    events = this.run(job, live=body["stream"])
    this.cleanup.callback(_record, this, answer)
    completion = Completion(answer, job, logprobs=body["logprobs"])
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
    answer, _ = _plan(exchange.current(), counting=True)
    with steps_of(answer.plan):
        return jsonify(object="response.input_tokens", input_tokens=answer.plan.prompt_tokens)


@blueprint.post("/api/cancel")
@documented(replies.Cancelled, body=CancelRequest)
def cancel() -> Response:
    """Stop the request that has this `request_id` or `X-Request-ID`."""
    name = _cancel_schema.parse(read_json(hold=lambda size: None, limit=MIB))["request_id"]
    found = exchange.current().service.scheduler.cancel_named(name)
    return jsonify(
        cancelled=found, message="Cancelled." if found else "No such request is waiting or running."
    )


def _plan(this: Exchange, *, counting: bool = False) -> tuple[Answer, dict[str, Any]]:
    """Return the planned answer, and the body without its messages: their base64 is freed here."""
    hold = this.admit()
    body = _chat_schema.parse(read_json(hold))
    model = choose_model(this.service, body.get("model"), needs_of(body))
    question = translate(body, model, this.service, hold, request.content_length or 0)
    del body["messages"]
    pictures = question.pictures
    hold(sum(picture.pixels.nbytes for picture in pictures))
    stops = [body["stop"]] if isinstance(body["stop"], str) else body["stop"]
    answer = Answer(model, question, stops, body["n"])
    if not counting:
        this.facts |= {"model": model.name, "pictures": len(pictures)}
        this.metrics.pictures.labels(model.name).inc(len(pictures))
    return answer, body


def _record(this: Exchange, answer: Answer) -> None:
    this.metrics.count_answer(answer, this.arrived)
    this.facts |= {
        "prompt_tokens": answer.progress.total,
        "cached_tokens": answer.progress.cached,
        "completion_tokens": answer.completion_tokens,
    }
    if answer.first_token:
        this.facts["first_token"] = f"{answer.first_token - this.arrived:.3f}s"
