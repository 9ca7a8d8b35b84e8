"""Turns the picture parts of a request into pixels."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

from flm_plugins.base import MAX_SLICES, Picture, RequestError

from .. import media
from ..admission import Hold
from ..service import Service
from ..settings import MIB, Settings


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
    fields = {"url": part[kind]} if isinstance(part[kind], str) else part[kind]
    if kind == "image_url":
        return media.open_image(fields["url"], budget, 1 if fields.get("detail") == "low" else MAX_SLICES)
    if kind == "video_url":
        return media.open_video(fields["url"], budget, fields.get("fps"), fields.get("max_frames"))
    if kind == "frames":
        return service.frames.open(fields["ids"], budget, fields["max_slice_nums"])
    shape, slices = tuple(fields["shape"]), fields["max_slice_nums"]
    if "path" in fields:
        return media.open_frame_file(fields["path"], shape, budget, service.settings.allow_raw_path, slices)
    return media.open_raw(fields["data"], shape, budget, slices)


@contextmanager
def _blaming(origin: str) -> Iterator[None]:
    try:
        yield
    except RequestError as error:
        raise RequestError(f"{origin}: {error}", origin) from None
