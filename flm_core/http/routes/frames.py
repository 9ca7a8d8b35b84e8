"""`POST /v1/frames`: pixels that are encoded now and asked about later."""

from typing import Any

from flask import Blueprint, Response, jsonify, request

from flm_core.media import split_frames
from flm_plugins.base import DEFAULT_DOWNSAMPLE_MODE, RequestError

from .. import exchange, fields, replies
from ..openapi import BINARY, documented
from ..pictures import Shaped, new_budget

blueprint = Blueprint("frames", __name__)


class FramesQuery(Shaped):
    model = fields.text(256)
    encode = fields.one_of(
        "true",
        "false",
        load_default="true",
        metadata={"description": "As pictures. A video has no use for that."},
    )

    def parse(self, data: dict[str, str]) -> Any:
        query: dict[str, Any] = dict(data)
        if "shape" in query:
            query["shape"] = [fields.query_integer(text) for text in query["shape"].split(",")]
        if "max_slice_nums" in query:
            query["max_slice_nums"] = fields.query_integer(query["max_slice_nums"])
        return super().parse(query)


_query_schema = FramesQuery()


@blueprint.post("/v1/frames")
@documented(replies.FrameIds, body=BINARY, query=FramesQuery)
def push() -> Response:
    """Keep and encode raw RGB frames, and return ids that a `frames` part can name."""
    this = exchange.current()
    query = _query_schema.parse(request.args.to_dict())
    mode, needs = (
        query.get("downsample_mode", DEFAULT_DOWNSAMPLE_MODE),
        {"raw_frames": ("model", "raw frames")},
    )
    if mode != DEFAULT_DOWNSAMPLE_MODE:
        needs["downsample_4x"] = "downsample_mode", f"downsample_mode {mode!r}"
    model = this.service.choose_model(query.get("model"), needs)
    shape = tuple(query["shape"])
    size = new_budget(this.service.settings).charge_raw(shape)
    if request.content_length not in (None, size):
        raise RequestError(f"Expected {size} bytes for shape {list(shape)}, found {request.content_length}.")
    pictures = split_frames(this.receive(), shape, query["max_slice_nums"])
    for index, picture in enumerate(pictures):
        picture.origin, picture.downsample_mode = f"frame {index}", mode
    if query["encode"] == "false":
        return jsonify(ids=this.service.frames.put(pictures), views_encoded=0, views_cached=0)
    ids, job = this.service.push(model, pictures, this.caller())
    for _ in this.follow(job, len(pictures)):
        pass
    done = job.usage.prompt
    return jsonify(ids=ids, views_encoded=done.views_encoded, views_cached=done.views_cached)
