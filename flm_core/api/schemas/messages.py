"""Messages and their parts."""

from typing import Any

from marshmallow import ValidationError, validates_schema

from flm_plugins.base import MAX_SLICES

from .fields import Choice, Either, Integer, List, Name, Nested, Number, Object, Schema, Text, Typed

MAX_ITEMS = 4096
"""Messages in a request, parts in a message, ids in a part."""


def max_slice_nums() -> Integer:
    return Integer(1, MAX_SLICES, strict=True, load_default=1)


class Shaped(Schema):
    shape = List(
        Integer(1, strict=True), 4, 4, required=True, metadata={"description": "[frames, height, width, 3]"}
    )
    max_slice_nums = max_slice_nums()

    @validates_schema
    def _three_channels(self, data: dict[str, Any], **_: Any) -> None:
        if data["shape"][3] != 3:
            raise ValidationError("[frames, height, width, 3]", "shape")


class ImageRaw(Shaped):
    pixel_format = Choice("RGB8", required=True)
    layout = Choice("THWC", required=True)
    dtype = Choice("uint8", required=True)
    data = Typed(
        "a string", (memoryview, str), metadata={"description": "The pixels in base64. Give this or `path`."}
    )
    path = Text(metadata={"description": "A file of the pixels, inside --allow-raw-path."})

    @validates_schema
    def _one_source(self, data: dict[str, Any], **_: Any) -> None:
        if ("data" in data) == ("path" in data):
            raise ValidationError("exactly one of data and path", "path" if "path" in data else "data")


class ImageUrl(Schema):
    url = Text(
        required=True, metadata={"description": "A data URL, bare base64, or a URL on --allow-url-hosts."}
    )
    detail = Choice("auto", "low", "high", "original", load_default="auto")


class VideoUrl(Schema):
    url = Text(required=True)
    fps = Number(0, 1000, above=True)
    max_frames = Integer(1)


class Frames(Schema):
    ids = List(Text(128), 1, MAX_ITEMS, required=True, metadata={"description": "From POST /v1/frames."})
    max_slice_nums = max_slice_nums()


class Part(Schema):
    type = Choice("text", "image_url", "image_raw", "video_url", "frames", required=True)
    text = Text()
    image_url = Either(Text(), Nested(ImageUrl))
    image_raw = Nested(ImageRaw)
    video_url = Either(Text(), Nested(VideoUrl))
    frames = Nested(Frames)

    @validates_schema
    def _has_its_field(self, data: dict[str, Any], **_: Any) -> None:
        if data["type"] not in data:
            raise ValidationError("a string" if data["type"] == "text" else "an object", data["type"])


class CalledFunction(Schema):
    name = Name(required=True)
    arguments = Either(Text(), Object(), load_default="")


class EarlierToolCall(Schema):
    function = Nested(CalledFunction, required=True)


class Message(Schema):
    role = Choice("system", "developer", "user", "assistant", "tool", required=True)
    content = Either(Text(), List(Nested(Part), 0, MAX_ITEMS), load_default=list)
    reasoning_content = Text(load_default="")
    tool_calls = List(Nested(EarlierToolCall), 0, 128, load_default=list)
