"""The picture parts of a request, in any protocol: their schemas, and turning them into pixels."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from typing import Any, TypeVar, get_args

import msgspec
from marshmallow import ValidationError, pre_load, validates_schema
from marshmallow.fields import Raw

from flm_plugins.base import (
    DEFAULT_DOWNSAMPLE_MODE,
    MAX_DOCUMENT_SLICES,
    MAX_SLICES,
    MAX_STACK_FRAMES,
    DownsampleMode,
    Picture,
    RequestError,
)

from .. import media
from ..media.limits import MAX_VIDEO_SECONDS
from ..scheduling.admission import Hold
from ..scheduling.job import Caller
from ..service import Service
from ..settings import MIB, Settings
from . import fields
from .bounded_json import borrow_string
from .fields import Schema

T = TypeVar("T")

MAX_ITEMS = 4096
"""Messages in a request, parts in a message, ids in a part."""


def max_slice_nums() -> fields.Field:
    return fields.integer(1, MAX_SLICES, strict=True, load_default=1)


def file_slice_nums() -> fields.Field:
    about = "The most slices of a picture file or a video's frame. It takes the place of `detail`."
    return fields.integer(1, MAX_DOCUMENT_SLICES, metadata={"description": about})


def downsample_mode() -> fields.Field:
    about = "4x keeps four times as many tokens, for small print."
    return fields.one_of(*get_args(DownsampleMode), metadata={"description": about})


def stack_frames() -> fields.Field:
    about = "Of each run of this many frames of a video, all but the first are shown in one grid."
    return fields.integer(1, MAX_STACK_FRAMES, metadata={"description": about})


class Shaped(Schema):
    shape = fields.list_of(
        fields.integer(1, strict=True),
        4,
        4,
        required=True,
        metadata={"description": "[frames, height, width, 3]"},
    )
    max_slice_nums = max_slice_nums()
    downsample_mode = downsample_mode()

    @validates_schema
    def _three_channels(self, data: dict[str, Any], **_: Any) -> None:
        if data["shape"][3] != 3:
            raise ValidationError("[frames, height, width, 3]", "shape")


DETAILS = "auto", "low", "high", "original"
_KEY_FRAME = "The frame that the first frames are compared with,"


class Timed(Schema):
    """Frames that come decoded. `times` says when each is on show; otherwise they come at `fps`."""

    fps = fields.number(0, 1000, above=True)
    times = fields.list_of(fields.number(0, MAX_VIDEO_SECONDS), 1, MAX_ITEMS)
    duration = fields.number(0, MAX_VIDEO_SECONDS, above=True)
    stack_frames = stack_frames()


class MaybeVideo(Timed):
    video = fields.boolean(
        load_default=False, metadata={"description": "Or else they are numbered pictures."}
    )
    key_frame = fields.text(
        metadata={"description": f"{_KEY_FRAME} in the part's own form: base64, or an id."}
    )

    @validates_schema
    def _only_a_video_has_times(self, data: dict[str, Any], **_: Any) -> None:
        for name in ("times", "key_frame"):
            if name in data and not data["video"]:
                raise ValidationError(f"true, since {name} is set", "video")
        if data.get("stack_frames", 1) > 1 and not data["video"]:
            raise ValidationError("true, since stack_frames is set", "video")


class ImageRaw(Shaped, MaybeVideo):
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
    detail = fields.one_of(*DETAILS, load_default="auto")
    max_slice_nums = file_slice_nums()
    downsample_mode = downsample_mode()


class VideoUrl(Timed):
    url = fields.Either(
        fields.text(),
        fields.list_of(fields.text(), 1, MAX_ITEMS),
        required=True,
        metadata={
            "description": "A video file, or a list of pictures. For a file, `fps` is how many to take."
        },
    )
    max_frames = fields.integer(1)
    start = fields.number(0, MAX_VIDEO_SECONDS)
    end = fields.number(0, MAX_VIDEO_SECONDS)
    detail = fields.one_of(*DETAILS, load_default="auto")
    max_slice_nums = file_slice_nums()
    downsample_mode = downsample_mode()
    key_frame = fields.Either(
        fields.text(),
        fields.number(0, MAX_VIDEO_SECONDS),
        metadata={"description": f"{_KEY_FRAME} as a picture, or as a time in the video file."},
    )


class FramesSchema(MaybeVideo):
    ids = fields.list_of(
        fields.text(128), 1, MAX_ITEMS, required=True, metadata={"description": "From POST /v1/frames."}
    )
    max_slice_nums = max_slice_nums()
    downsample_mode = downsample_mode()


def new_budget(settings: Settings, check_wanted: Callable[[], None] = lambda: None) -> media.Budget:
    return media.Budget(
        settings.max_raw_frames, settings.max_raw_mb * MIB, settings.allow_url_hosts, check_wanted
    )


Decoded = list[Picture] | media.Footage


def decode_parts(
    parts: Mapping[str, Mapping[str, Any]], service: Service, caller: Caller, hold: Hold
) -> dict[str, Decoded]:
    """Map each part's origin to what it shows. Limits are checked from headers, before any decoding."""
    budget = new_budget(service.settings, caller.check_wanted)
    opened, body_bytes = {}, hold.size
    # Raw frames first: their shapes alone may settle it, before any file is fetched or its header read.
    for origin in sorted(parts, key=lambda origin: parts[origin]["type"] != "image_raw"):
        with _blaming(origin):
            opened[origin] = _open(parts[origin], budget, service)
        hold.resize(body_bytes + budget.fetched_bytes)
    hold.resize(hold.size + budget.held_bytes, budget.scratch_bytes, caller.check_wanted)
    decoded = {}
    for origin, decode in opened.items():
        with _blaming(origin):
            decoded[origin] = shown = decode()
        part = parts[origin]
        mode = part[part["type"]].get("downsample_mode", DEFAULT_DOWNSAMPLE_MODE)
        for picture in shown if isinstance(shown, list) else shown.video.frames:
            picture.origin, picture.downsample_mode = origin, mode
    return decoded


def _open(part: Mapping[str, Any], budget: media.Budget, service: Service) -> Callable[[], Decoded]:
    kind = part["type"]
    given = part[kind]
    high, timing = given.get("detail") in ("high", "original"), _record(media.Timing, given)
    if kind == "image_url":
        slices = given.get("max_slice_nums", 1 if given.get("detail") == "low" else MAX_SLICES)
        return media.open_image(given["url"], budget, slices, enlarge=high)
    slices, held = given.get("max_slice_nums", MAX_SLICES if high else 1), budget.held_bytes
    if kind == "video_url":
        footage = _open_video(given, budget, timing, slices)
    else:
        decode = _open_frames(given, budget, service, slices)
        if not given["video"]:
            return decode
        footage = lambda: timing.video(decode())  # noqa: E731
    pixels = (budget.held_bytes - held) // 3
    if isinstance(given.get("key_frame"), str):
        footage = _open_key_frame(footage, part, budget, service, slices)
    if (run := given.get("stack_frames", 1)) > 1:
        return media.open_stacked(footage, run, pixels, budget)
    return lambda: footage().with_key_frames()


def _open_key_frame(
    footage: Callable[[], media.Footage],
    part: Mapping[str, Any],
    budget: media.Budget,
    service: Service,
    slices: int,
) -> Callable[[], media.Footage]:
    kind = part["type"]
    given = part[kind]
    key = given["key_frame"]
    with _blaming("key_frame"):
        if kind == "video_url":
            decode_key = media.open_image(key, budget, slices)
        else:
            budget.charge_frames(-1)  # The model is not shown it, so a window at the limit may have one too.
            source = {"ids": [key]} if kind == "frames" else {"data": key, "shape": [1, *given["shape"][1:]]}
            decode_key = _open_frames(source, budget, service, slices)

    def with_its_key() -> media.Footage:
        with _blaming("key_frame"):
            (picture,) = decode_key()
        return replace(footage(), key_frame=replace(picture, time=0.0))

    return with_its_key


def _open_video(
    given: Mapping[str, Any], budget: media.Budget, timing: media.Timing, slices: int
) -> Callable[[], media.Footage]:
    selection, key = _record(media.Selection, given), given.get("key_frame")
    key_time = key if isinstance(key, float) else None
    if urls := media.frame_list(given["url"]):
        if key_time is not None:
            raise RequestError("key_frame is a time, which is for a video file; expected a picture")
        return media.open_frame_list(urls, budget, selection, timing, slices)
    if "times" in given:
        raise RequestError("times is for a list of frames; a video file has its own")
    return media.open_video(given["url"], budget, selection, slices, key_time)


def _open_frames(
    given: Mapping[str, Any], budget: media.Budget, service: Service, slices: int
) -> media.Decode:
    if "ids" in given:
        return service.frames.open(given["ids"], budget, slices)
    if "path" in given:
        folder = service.settings.allow_raw_path
        return media.open_frame_file(given["path"], tuple(given["shape"]), budget, folder, slices)
    return media.open_raw(given["data"], tuple(given["shape"]), budget, slices)


def _record(kind: type[T], given: Mapping[str, Any]) -> T:
    return kind(**{name: given[name] for name in kind.__annotations__ if name in given})


@contextmanager
def _blaming(origin: str) -> Iterator[None]:
    try:
        yield
    except RequestError as error:
        raise RequestError(f"{origin}: {error}", origin) from None
