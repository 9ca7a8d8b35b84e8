"""`POST /v1/preview`: the frames of a file, for a client that cannot decode it."""

import io
from typing import Any

import pybase64
from flask import Blueprint, Response, jsonify, request
from PIL import Image

from flm_core.media import Footage
from flm_core.media.image import identify
from flm_plugins.base import Picture, RequestError

from .. import exchange, fields, replies
from ..openapi import BINARY, documented
from ..pictures import decode_parts
from ..streams import Json

blueprint = Blueprint("preview", __name__)

_UNSLICED_SIDE = 1280
"""Video frames come no larger than this unless detail is asked for."""


class PreviewQuery(fields.Schema):
    max_frames = fields.integer(1, load_default=1, metadata={"description": "Spread evenly over a video."})
    longest_side = fields.integer(1, 1920, load_default=512)

    def parse(self, data: dict[str, str]) -> Any:
        return super().parse({name: fields.query_integer(text) for name, text in data.items()})


_query_schema = PreviewQuery()


@blueprint.post("/v1/preview")
@documented(replies.Preview, body=BINARY, query=PreviewQuery)
def preview() -> Response:
    """Decode a picture or video file as a request would, and return its frames as JPEG."""
    this = exchange.current()
    query = _query_schema.parse(request.args.to_dict())
    kind, url = _as_part(this.receive())
    side, caller = query["longest_side"], this.caller()
    given = {
        "url": url,
        "max_frames": query["max_frames"],
        "detail": "high" if side > _UNSLICED_SIDE else "low",
    }
    shown = decode_parts({"file": {"type": kind, kind: given}}, this.service, caller, this.hold)["file"]

    def frame(picture: Picture) -> Json:
        caller.check_wanted()
        return {"time": picture.time, "jpeg": _jpeg(picture, side)}

    if not isinstance(shown, Footage):
        return jsonify(frames=list(map(frame, shown)), duration=None, warnings=[])
    video = shown.video
    return jsonify(frames=list(map(frame, video.frames)), duration=video.duration, warnings=shown.warnings)


def _as_part(file: bytes) -> tuple[str, str]:
    """The type of part that suits the bytes, whatever their Content-Type, and its `url`: bare base64."""
    if not file:
        raise RequestError("The body is empty; expected a picture or video file.")
    return "image_url" if identify(io.BytesIO(file)) else "video_url", pybase64.b64encode_as_string(file)


def _jpeg(picture: Picture, side: int) -> str:
    image, file = Image.fromarray(picture.pixels), io.BytesIO()
    image.thumbnail((side, side))
    image.save(file, "JPEG", quality=95, subsampling=0)
    return pybase64.b64encode_as_string(file.getbuffer())
