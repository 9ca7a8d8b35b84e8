"""The parts of a message. Every protocol that has parts takes them all, under any protocol's names."""

import json
from collections.abc import Sequence
from typing import Any

import msgspec
from marshmallow import ValidationError, pre_load, validates_schema

from flm_core.http import fields
from flm_core.http.bounded_json import json_object
from flm_core.http.fields import Schema
from flm_core.http.pictures import (
    DETAILS,
    MAX_ITEMS,
    FramesSchema,
    ImageRaw,
    ImageUrl,
    VideoUrl,
    downsample_mode,
    file_slice_nums,
)

from .draft import Body, PicturePart, Role

_QWEN_NAMES = {"video_start": "start", "video_end": "end", "nframes": "max_frames"}
_MODES = "max_slice_nums", "downsample_mode", "stack_frames"
"""These may stand beside a part's own object, as well as in it."""
_HOLDERS = {
    **{kind: kind for kind in ("text", "image_url", "image_raw", "video_url", "frames", "refusal")},
    "input_text": "text",
    "output_text": "text",
    "reasoning_text": "text",
    "input_image": "image_url",
    "input_json": "data",
}
"""The field that each type of part must have."""


class PartSchema(Schema):
    type = fields.one_of(*_HOLDERS, required=True)
    text = fields.text()
    refusal = fields.text()
    data = fields.document()
    image_url = fields.Either(fields.text(), fields.nested(ImageUrl))
    detail = fields.one_of(*DETAILS, metadata={"description": "For an `image_url` that is a string."})
    max_slice_nums = file_slice_nums()
    downsample_mode = downsample_mode()
    image_raw = fields.nested(ImageRaw)
    video_url = fields.Either(fields.text(), fields.nested(VideoUrl))
    frames = fields.nested(FramesSchema)

    @pre_load
    def before_load(self, data: Any, **_: Any) -> Any:
        """Qwen's and llama.cpp's clients have their own parts for a video, and put options beside it."""
        if (kind := data.get("type")) in ("video", "input_video", "video_url"):
            given = data.get(kind) or data.get("video_url")
            given = given if isinstance(given, dict) else {"url": given}
            beside = {_QWEN_NAMES.get(name, name): value for name, value in data.items()}
            url = given.get("url") or given.get("data")
            data = {"type": "video_url", "video_url": beside | given | {"url": url}}
        elif kind in ("image_raw", "frames") and isinstance(data.get(kind), dict):
            data = data | {kind: {name: data[name] for name in _MODES if name in data} | data[kind]}
        return super().before_load(data)

    @validates_schema
    def _has_its_field(self, data: dict[str, Any], **_: Any) -> None:
        if (holder := _HOLDERS[data["type"]]) not in data:
            is_text = holder in ("text", "refusal") or data["type"] == "input_image"
            raise ValidationError("a string" if is_text else "an object", holder)


_OTHER_SHAPES = dict.fromkeys(["video", "input_video", *_QWEN_NAMES, *VideoUrl().fields], Any)
_PART = json_object(PartSchema, **_OTHER_SHAPES, image_raw=json_object(ImageRaw, data=msgspec.Raw) | None)
CONTENT_JSON: Any = str | list[_PART] | None  # type: ignore[valid-type]
"""Says where the raw frames are. Making a `str` of them would be the slowest step of reading them."""


def content_field(**options: Any) -> fields.Field:
    return fields.Either(fields.text(), fields.list_of(fields.nested(PartSchema), 0, MAX_ITEMS), **options)


def role_field(**options: Any) -> fields.Field:
    return fields.one_of("system", "developer", "user", "assistant", "tool", **options)


def role_of(message: Body) -> Role:
    return "system" if message["role"] == "developer" else message["role"]


def parts_of(content: str | Sequence[Body], origin: str) -> list[str | PicturePart]:
    if isinstance(content, str):
        return [content]
    return [_part(part, f"{origin}[{index}]") for index, part in enumerate(content)]


def picture_files(files: Sequence[str], origin: str) -> list[str | PicturePart]:
    return parts_of([{"type": "image_url", "image_url": file} for file in files], origin)


def as_text(document: object) -> str:
    return document if isinstance(document, str) else json.dumps(document, ensure_ascii=False)


def _part(part: Body, origin: str) -> str | PicturePart:
    holder = _HOLDERS[part["type"]]
    given = part[holder]
    if holder in ("text", "refusal", "data"):
        return as_text(given)
    if holder == "image_url" and isinstance(given, str):
        given = {"url": given, "detail": part.get("detail")}
    beside = {name: part[name] for name in _MODES if name in part}
    return PicturePart(origin, {"type": holder, holder: beside | given})
