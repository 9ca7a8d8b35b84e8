"""The picture parts of a request, in any protocol: their schemas, and turning them into pixels."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import msgspec
from marshmallow import ValidationError, pre_load, validates_schema
from marshmallow.fields import Raw

from flm_plugins.base import MAX_SLICES, Picture, RequestError

from .. import media
from ..scheduling.admission import Hold
from ..service import Service
from ..settings import MIB, Settings
from . import fields
from .bounded_json import borrow_string
from .fields import Schema

MAX_ITEMS = 4096
"""Messages in a request, parts in a message, ids in a part."""


def max_slice_nums() -> fields.Field:
    return fields.integer(1, MAX_SLICES, strict=True, load_default=1)


class Shaped(Schema):
    shape = fields.list_of(
        fields.integer(1, strict=True),
        4,
        4,
        required=True,
        metadata={"description": "[frames, height, width, 3]"},
    )
    max_slice_nums = max_slice_nums()

    @validates_schema
    def _three_channels(self, data: dict[str, Any], **_: Any) -> None:
        if data["shape"][3] != 3:
            raise ValidationError("[frames, height, width, 3]", "shape")


class ImageRaw(Shaped):
    pixel_format = fields.one_of("RGB8", required=True)
    layout = fields.one_of("THWC", required=True)
    dtype = fields.one_of("uint8", required=True)
    data = fields.expecting(
        "a string",
        lambda value: isinstance(value, str | memoryview),
        Raw,
        metadata={"type": ["string", "null"], "description": "The pixels in base64. Give this or `path`."},
    )
    path = fields.text(metadata={"description": "A file of the pixels, inside --allow-raw-path."})

    @pre_load
    def before_load(self, data: Any, **_: Any) -> Any:
        if isinstance(data.get("data"), msgspec.Raw):
            data = data | {"data": borrow_string(data["data"])}
        return super().before_load(data)

    @validates_schema
    def _one_source(self, data: dict[str, Any], **_: Any) -> None:
        if ("data" in data) == ("path" in data):
            raise ValidationError("exactly one of data and path", "path" if "path" in data else "data")


class ImageUrl(Schema):
    url = fields.text(
        required=True, metadata={"description": "A data URL, bare base64, or a URL on --allow-url-hosts."}
    )
    detail = fields.one_of("auto", "low", "high", "original", load_default="auto")


class VideoUrl(Schema):
    url = fields.text(required=True)
    fps = fields.number(0, 1000, above=True)
    max_frames = fields.integer(1)


class FramesSchema(Schema):
    ids = fields.list_of(
        fields.text(128), 1, MAX_ITEMS, required=True, metadata={"description": "From POST /v1/frames."}
    )
    max_slice_nums = max_slice_nums()


def new_budget(settings: Settings) -> media.Budget:
    return media.Budget(
        settings.max_raw_frames, settings.max_raw_mb * MIB, fetch_hosts=settings.allow_url_hosts
    )


def decode_parts(
    parts: Mapping[str, Mapping[str, Any]], service: Service, hold: Hold, body_bytes: int
) -> dict[str, list[Picture]]:
    """Map each part's origin to its pictures. Every limit is checked before the first pixel is decoded."""
    budget = new_budget(service.settings)
    opened = {}
    # Raw frames first: their shapes alone may settle it, before any file is fetched or its header read.
    for origin in sorted(parts, key=lambda origin: parts[origin]["type"] != "image_raw"):
        with _blaming(origin):
            opened[origin] = _open(parts[origin], budget, service)
        hold(2 * body_bytes + budget.held_bytes)
    pictures = {}
    for origin, decode in opened.items():
        with _blaming(origin):
            pictures[origin] = decode()
        for picture in pictures[origin]:
            picture.origin = origin
    return pictures


def _open(part: Mapping[str, Any], budget: media.Budget, service: Service) -> media.Decode:
    kind = part["type"]
    given = {"url": part[kind]} if isinstance(part[kind], str) else part[kind]
    if kind == "image_url":
        return media.open_image(given["url"], budget, 1 if given.get("detail") == "low" else MAX_SLICES)
    if kind == "video_url":
        return media.open_video(given["url"], budget, given.get("fps"), given.get("max_frames"))
    if kind == "frames":
        return service.frames.open(given["ids"], budget, given["max_slice_nums"])
    shape, slices = tuple(given["shape"]), given["max_slice_nums"]
    if "path" in given:
        return media.open_frame_file(given["path"], shape, budget, service.settings.allow_raw_path, slices)
    return media.open_raw(given["data"], shape, budget, slices)


@contextmanager
def _blaming(origin: str) -> Iterator[None]:
    try:
        yield
    except RequestError as error:
        raise RequestError(f"{origin}: {error}", origin) from None
