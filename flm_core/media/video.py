"""Video files, as evenly spaced pictures."""

from flm_plugins.base import Picture, RequestError

from .limits import Budget, Decode
from .url import read_url

DEFAULT_FPS = 2.0
DEFAULT_MAX_FRAMES = 16


def open_video(url: str, budget: Budget, fps: float | None = None, max_frames: int | None = None) -> Decode:
    """Take `fps` frames a second, or `max_frames` spread over the whole video if that is fewer."""
    try:
        from .clip import Clip
    except ModuleNotFoundError as error:
        raise RequestError(
            f"video_url needs the package {error.name!r} on the server: pip install 'flm-frames[video]'"
        ) from None
    if fps is None and max_frames is None:
        fps, max_frames = DEFAULT_FPS, max(1, min(DEFAULT_MAX_FRAMES, budget.max_raw_frames - budget.frames))
    clip = Clip(read_url(url, budget))
    count = clip.count(fps, max_frames)
    width, height = clip.kept_size
    budget.charge_video(count, count * width * height, 0)
    chosen = clip.spread(count)
    budget.charge_video(0, 0, clip.pixels_to_decode(chosen))
    return lambda: [Picture(pixels) for pixels in clip.decode(chosen)]
