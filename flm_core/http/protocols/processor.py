"""`mm_processor_kwargs`, as vLLM names them: a request's defaults for its picture parts."""

from collections.abc import Mapping, Sequence
from typing import Any, ClassVar

import marshmallow
from marshmallow import pre_load

from flm_core.http import fields
from flm_core.http.fields import Refusals, Schema
from flm_core.http.pictures import MAX_ITEMS, downsample_mode, file_slice_nums, stack_frames
from flm_plugins.base import DEFAULT_DOWNSAMPLE_MODE, MAX_SLICES, RequestError

from .draft import Body, PicturePart

_FIELD = "mm_processor_kwargs"
_RAW = "image_raw", "frames"
_MODES: Mapping[str, tuple[str, tuple[object, ...]]] = {
    "downsample_mode": ("downsample_4x", (DEFAULT_DOWNSAMPLE_MODE,)),
    "stack_frames": ("stack_frames", (1,)),
    "max_slice_nums": ("max_slice_nums", (1, MAX_SLICES)),
}
"""For each key, the capability that it needs, and the values that every model takes."""
_WHY_NOT_TAKEN = {
    "stack_frames": 'only a video is stacked: a video_url, or raw frames whose part says "video": true',
    "max_slice_nums": f"raw frames take their own part's max_slice_nums, from 1 to {MAX_SLICES}",
}
"""Some parts do not take these keys. A value of 1 turns either off, so it asks for nothing."""


class ProcessorArguments(Schema):
    class Meta:
        unknown = marshmallow.RAISE

    fps = fields.list_of(
        fields.number(0, 1000, above=True), 0, MAX_ITEMS, metadata={"description": "One for each video."}
    )
    downsample_mode = downsample_mode()
    stack_frames = stack_frames()
    max_slice_nums = file_slice_nums()

    error_messages = {  # noqa: RUF012
        "unknown": "nothing, since only fps, downsample_mode, stack_frames and max_slice_nums are honoured"
    }

    @pre_load
    def before_load(self, data: Any, **_: Any) -> Any:
        fps = data.get("fps")
        return super().before_load(data | {"fps": fps if fps is None or isinstance(fps, list) else [fps]})


class ProcessorFields(Schema):
    mm_processor_kwargs = fields.nested(ProcessorArguments, load_default=dict)

    refused: ClassVar[Refusals] = dict.fromkeys(_MODES, (f"it belongs in {_FIELD}, or in a part",))


def mode_needs(arguments: Body, parts: Sequence[PicturePart]) -> dict[str, tuple[str, str]]:
    """Return each capability that the modes need, with the first field that asks for it and its value."""
    needs: dict[str, tuple[str, str]] = {}
    for name, (capability, common) in _MODES.items():
        asked = [
            (f"{_FIELD}.{name}", arguments),
            *((each.origin, each.fields) for each in parts if _takes(each, name)),
        ]
        for field, given in asked:
            if name in given and given[name] not in common:
                needs.setdefault(capability, (field, f"{name} {given[name]!r}"))
    return needs


def apply_defaults(arguments: Body, parts: Sequence[PicturePart]) -> None:
    """Give the request's values to the parts that have none of their own."""
    videos, rates = [each for each in parts if _is_video(each)], arguments.get("fps", [])
    for video, fps in zip(videos, rates + rates[-1:] * len(videos), strict=False):
        video.fields.setdefault("fps", fps)
    for name in (name for name in _MODES if name in arguments):
        takers = [each for each in parts if _takes(each, name)]
        if parts and not takers and arguments[name] != 1:
            field = f"{_FIELD}.{name}"
            raise RequestError(f"{field}: it would change nothing, since {_WHY_NOT_TAKEN[name]}.", field)
        for each in takers:
            if name != "max_slice_nums" or each.fields.get("detail") != "low":
                each.fields.setdefault(name, arguments[name])


def _takes(part: PicturePart, name: str) -> bool:
    if name == "stack_frames":
        return _is_video(part)
    return name != "max_slice_nums" or part.kind not in _RAW


def _is_video(part: PicturePart) -> bool:
    return part.kind == "video_url" or part.fields.get("video", False)
