"""Picture and video files on this machine, as parts of a message."""

from pathlib import Path

import click

from flm_plugins.base import Report, RequestError

from ..media.image import identify
from ..media.video import require_pyav
from .api import Client
from .content import MAX_FRAME_PIXELS, Part, file_part


def file_parts(
    path: Path, client: Client, report: Report, fps: float | None = None, max_frames: int | None = None
) -> list[Part]:
    """A picture is sent as it is. A video is sampled here, so that its size and length do not matter."""
    try:
        with path.open("rb") as file:
            picture = identify(file)
            if picture and not (picture.format == "GIF" and getattr(picture, "is_animated", False)):
                file.seek(0)
                return [file_part(file.read(), f"image/{(picture.format or '').lower()}")]

            require_pyav()
            from ..media.clip import Clip

            clip = Clip(file, MAX_FRAME_PIXELS)
            count = clip.count(fps, max_frames)
            if count > (limit := client.health()["limits"]["max_raw_frames"]):
                raise RequestError(f"that is {count} frames, and the server takes {limit}; set --max-frames")
            frames = []
            for frame in clip.decode(clip.spread(count)):
                frames.append(frame)
                report(f"Reading {path.name}", len(frames), count)
            return client.frame_parts(frames)
    except (OSError, RequestError) as error:
        reason = error.strerror if isinstance(error, OSError) else error
        raise click.ClickException(f"{path} cannot be sent as a picture or a video: {reason}") from None
