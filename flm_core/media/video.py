"""`video_url`: a video file, as evenly spaced pictures."""

import io
import math
from importlib.util import find_spec

from flm_plugins.base import Picture, RequestError

from .limits import Budget, Decode
from .url import read_url

MAX_FRAME_PIXELS = 1280 * 720  # A frame is one view, which a model shrinks further still.


def require_pyav() -> None:
    if find_spec("av") is None:
        raise RequestError("reading video needs PyAV, the server's video extra: pip install av")


def open_video(url: str, budget: Budget, fps: float | None = None, max_frames: int | None = None) -> Decode:
    require_pyav()
    from .clip import Clip

    clip = Clip(io.BytesIO(read_url(url, budget)), MAX_FRAME_PIXELS)
    count = clip.count(fps, max_frames, room=budget.max_raw_frames - budget.frames)
    budget.charge_video(count, math.prod(clip.size))
    chosen = clip.spread(count)
    budget.charge_decoding(clip.packets, clip.pixels_to_decode(chosen))
    return lambda: [Picture(pixels) for pixels in clip.decode(chosen)]
