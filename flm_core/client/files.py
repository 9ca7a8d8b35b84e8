"""Picture and video files on this machine, as parts of a message."""

import math
import re
import stat
from collections.abc import Callable
from pathlib import Path
from typing import BinaryIO

import click
import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageFile

from flm_plugins.base import Report, RequestError

from ..media.image import identify, open_image_bytes
from ..media.limits import Budget
from ..media.video import MAX_SLICED_PIXELS, Selection, require_pyav
from .api import Client
from .content import MAX_SENT_PIXELS, Part, file_part, video_part
from .zone import Zone

_NEXT_JPEG = re.compile(rb"\xff\xd9.{0,128}?\xff\xd8\xff", re.DOTALL)


def part_of_file(
    path: Path,
    client: Client,
    report: Report,
    warn: Callable[[str], None],
    selection: Selection = Selection(),  # noqa: B008 (it is frozen)
    detail: str = "auto",
) -> Part:
    """A picture is sent as it is. A video is sampled here, so that its size and length do not matter."""
    as_what = " as a picture or a video"
    try:
        with path.open("rb") as file:
            if (picture := identify(file)) and not _moves(picture, file):
                file.seek(0)
                return file_part(file.read(), f"image/{(picture.format or '').lower()}", detail)

            require_pyav()
            from ..media.recording import Reading, open_recording

            report(label := f"Reading {path.name}", 0, 0)
            reading = Reading(MAX_SLICED_PIXELS if detail == "high" else MAX_SENT_PIXELS, warn)
            recording, limit = open_recording(file, reading), client.health()["limits"]["max_raw_frames"]
            as_what = ""
            if (count := selection.count(recording, limit)) > limit:
                raise RequestError(f"that is {count} frames, and the server takes {limit}; set --max-frames")
            shown = {}
            for time, pixels in recording.sample(selection.moments(recording, count)):
                shown[time] = pixels
                report(label, len(shown), count)
            return video_part(
                [*shown.values()], [*shown], recording.duration, raw=client.takes_raw, detail=detail
            )
    except (OSError, RequestError) as error:
        reason = error.strerror if isinstance(error, OSError) else error
        raise click.ClickException(f"{path} cannot be sent{as_what}: {reason}") from None


def read_picture(path: Path, zone: Zone) -> NDArray[np.uint8] | None:
    """Its zone, at the size of a frame. None if the file is not a still picture."""
    if not stat.S_ISREG(path.stat().st_mode):
        raise RequestError("it is neither a regular file nor a folder that can be listed")
    with path.open("rb") as file:
        if not (picture := identify(file)) or _moves(picture, file):
            return None
        file.seek(0)
        (decoded,) = open_image_bytes(file.read(), Budget(1, 0))()
    image = Image.fromarray(zone.crop(decoded.pixels))
    scale = math.sqrt(MAX_SENT_PIXELS / (image.width * image.height))
    image.thumbnail((max(1, image.width * scale), max(1, image.height * scale)))
    return np.asarray(image)


def _moves(picture: ImageFile.ImageFile, file: BinaryIO) -> bool:
    """Bare MJPEG is JPEGs end to end. A phone's photograph may be a few as well, but it has metadata."""
    if picture.format == "JPEG" and not {"exif", "xmp", "mp"} & picture.info.keys():
        file.seek(0)
        return bool(_NEXT_JPEG.search(file.read(32 << 20)))
    return picture.format in ("GIF", "PNG", "WEBP", "AVIF") and getattr(picture, "is_animated", False)
