"""`POST /v1/frames`: pixels that are encoded now and asked about later."""

from collections.abc import Generator

from flask import Blueprint, Response, jsonify, request

from flm_plugins.base import Event, Plan, Progress, RequestError

from ..answer import steps_of
from ..job import Job
from ..media import split_frames
from . import exchange
from .body import read_body
from .capabilities import choose_model
from .openapi import BINARY, documented
from .pictures import new_budget
from .schemas import replies
from .schemas.requests import FramesQuery

blueprint = Blueprint("frames", __name__)

_query_schema = FramesQuery()


@blueprint.post("/v1/frames")
@documented(replies.FrameIds, body=BINARY, query=FramesQuery)
def push() -> Response:
    """Keep and encode raw RGB frames, and return ids that a `frames` part can name."""
    this = exchange.current()
    query = _query_schema.parse(request.args.to_dict())
    model = choose_model(this.service, query.get("model"), {"raw_frames": ("model", "raw frames")})
    shape = tuple(query["shape"])
    size = new_budget(this.service.settings).charge_raw(shape)
    if request.content_length not in (None, size):
        raise RequestError(f"Expected {size} bytes for shape {list(shape)}, found {request.content_length}.")
    hold = this.admit()
    pictures = split_frames(read_body(hold), shape, query["max_slice_nums"])
    for index, picture in enumerate(pictures):
        picture.origin = f"frame {index}"
    plan = model.warm(pictures)
    ids = this.service.frames.put(pictures)
    events = this.run(Job(model, _steps(plan), plan.prompt_tokens - plan.cached_tokens))
    done = [Progress(0, 0, 0), *(event for event in events if isinstance(event, Progress))][-1]
    this.facts["pictures"] = len(pictures)
    this.metrics.pictures.labels(model.name).inc(len(pictures))
    this.metrics.count_views(model.name, done)
    return jsonify(ids=ids, views_encoded=done.views_encoded, views_cached=done.views_cached)


def _steps(plan: Plan) -> Generator[Event, None, None]:
    with steps_of(plan) as steps:
        yield from steps
