"""The parts of a message, as a client writes them."""

import io
from collections.abc import Sequence
from typing import Any

import numpy as np
import pybase64
from numpy.typing import NDArray
from PIL import Image

from flm_plugins.base import Picture
from flm_plugins.base.change import with_key_frames

from ..json_schemas import closed

Part = dict[str, Any]
Frames = Sequence[NDArray[np.uint8]] | NDArray[np.uint8]
"""Each frame is (height, width, 3)."""

MAX_SENT_PIXELS = 340_000
"""Video is shrunk to this before sending: more than a view holds, and 128 frames fit the default limits."""


def text_part(text: str) -> Part:
    return {"type": "text", "text": text}


def user(*parts: Part) -> Part:
    return {"role": "user", "content": list(parts)}


def predicates(questions: Sequence[str]) -> list[Part]:
    return [{"type": "predicate", "instructions": question} for question in questions]


def schema_format(schema: Part | None) -> Part:
    """The fields of a chat request that hold its answer to the schema, if there is one."""
    wanted = {"type": "json_schema", "json_schema": {"schema": closed(schema or {})}}
    return {} if schema is None else {"response_format": wanted}


def raw_part(frames: Frames, **fields: Any) -> Part:
    """The frames must be of one size."""
    clip = np.ascontiguousarray(frames)
    raw = {"pixel_format": "RGB8", "layout": "THWC", "dtype": "uint8", "shape": list(clip.shape), **fields}
    return {"type": "image_raw", "image_raw": raw | {"data": pybase64.b64encode_as_string(clip.data)}}


def file_part(picture: bytes, media_type: str, detail: str = "auto") -> Part:
    return {"type": "image_url", "image_url": {"url": _data_url(picture, media_type), "detail": detail}}


def png_part(frame: NDArray[np.uint8]) -> Part:
    """The same pixels and the same single view as a raw frame, for models that take none."""
    return file_part(_png(frame), "image/png", detail="low")


def video_part(
    frames: Frames,
    times: Sequence[float],
    duration: float,
    *,
    raw: bool,
    detail: str = "auto",
    key_frame: NDArray[np.uint8] | None = None,
) -> Part:
    """Raw if the model takes that and the frames are small and alike, or else a list of PNGs."""
    fields: Part = {"times": list(times), "duration": duration}
    shapes = {frame.shape for frame in (*frames, key_frame) if frame is not None}
    raw = raw and detail != "high" and len(shapes) == 1
    if key_frame is not None:
        fields["key_frame"] = (
            pybase64.b64encode_as_string(key_frame.tobytes()) if raw else _png_url(key_frame)
        )
    if raw:
        return raw_part(frames, video=True, **fields)
    return {
        "type": "video_url",
        "video_url": {"url": list(map(_png_url, frames)), "detail": detail, **fields},
    }


class SingleFrames:
    """One camera's frames, each as a part of its own. Raw ones name a key frame, which makes them cheaper."""

    def __init__(self, *, raw: bool) -> None:
        self._raw = raw
        self._key: Picture | None = None

    def of(self, frame: NDArray[np.uint8]) -> Part:
        if not self._raw:
            return png_part(frame)
        (picture,) = with_key_frames([Picture(frame)], self._key)
        self._key = picture.key_frame or picture
        return video_part(
            [frame], [0], 1, raw=True, key_frame=picture.key_frame.pixels if picture.key_frame else None
        )


def jpeg(frame: NDArray[np.uint8], longest: int = 1 << 15) -> bytes:
    image, file = Image.fromarray(frame), io.BytesIO()
    image.thumbnail((longest, longest))
    image.save(file, "JPEG", quality=85)
    return file.getvalue()


def _png_url(frame: NDArray[np.uint8]) -> str:
    return _data_url(_png(frame), "image/png")


def _png(frame: NDArray[np.uint8]) -> bytes:
    file = io.BytesIO()
    Image.fromarray(frame).save(file, "PNG", compress_level=1)
    return file.getvalue()


def _data_url(data: bytes, media_type: str) -> str:
    return f"data:{media_type};base64,{pybase64.b64encode_as_string(data)}"
