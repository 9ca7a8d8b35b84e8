"""A video part of a request, as timed pictures: which frames to take, and what they cost."""

import io
import math
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from importlib.util import find_spec
from typing import TYPE_CHECKING

from flm_plugins.base import Picture, RequestError, Video
from flm_plugins.base.change import with_key_frames

from .image import open_image
from .limits import MAX_VIDEO_SECONDS, Budget
from .url import read_url

if TYPE_CHECKING:
    from .recording import Recording
    from .video_frame import Pixels

DEFAULT_FPS = 1.0
DEFAULT_MAX_FRAMES = 32
MAX_FRAME_PIXELS = 1280 * 720  # A frame is one view, which a model shrinks further still.
MAX_SLICED_PIXELS = 1920 * 1080
_CLOCK_TICK = 0.001  # Matroska and others round their times to this many seconds.
_DECODER_BYTES = 32  # For each pixel of a frame. H.264 may keep 16 earlier frames, at 1.5 bytes.
_FRAME_LIST = re.compile(r"\s*data:video/(?:jpeg|jpg|png);base64,", re.IGNORECASE)


@dataclass(frozen=True)
class Footage:
    """A video, and what was damaged or cut short in it."""

    video: Video
    warnings: Sequence[str] = ()
    key_frame: Picture | None = None
    """The one that the request names, which need not be among the frames."""

    def with_key_frames(self) -> "Footage":
        frames = tuple(with_key_frames(self.video.frames, self.key_frame))
        return replace(self, video=replace(self.video, frames=frames))

    def key_frames(self) -> list[int | None]:
        """The index of each frame's key frame, which may be its own; None for the one that was named."""
        indices = {frame: index for index, frame in enumerate(self.video.frames)}
        return [indices.get(frame.key_frame or frame) for frame in self.video.frames]


@dataclass(frozen=True)
class Selection:
    fps: float | None = None
    max_frames: int | None = None
    start: float = 0.0
    end: float | None = None
    stack_frames: int = 1
    """Above 1, `fps` and `max_frames` count runs of this many frames."""

    def span(self, duration: float) -> tuple[float, float]:
        if self.end is not None and self.end <= self.start:
            raise RequestError(f"end is {self.end:g} s; expected it after start, which is {self.start:g} s")
        if self.start >= duration:
            raise RequestError(f"start is {self.start:g} s, and the video ends at {duration:.1f} s")
        return self.start, min(duration, self.end or duration)

    def count(self, recording: "Recording", room: int = DEFAULT_MAX_FRAMES) -> int:
        """`fps` frames a second, but at most `max_frames`. Given neither, a sample that fits `room`."""
        fps, most, run = self.fps, self.max_frames, self.stack_frames
        if fps is None and most is None:
            fps, most = DEFAULT_FPS, max(1, min(room // run, DEFAULT_MAX_FRAMES))
        start, end = self.span(recording.duration)
        if run > 1:
            steps = max(1, math.ceil((end - start - _CLOCK_TICK) * self._stacked_rate))
            return min(steps, most * run) if most else steps
        wanted, there = min((end - start) * (fps or math.inf), most or math.inf), recording.frames
        if end - start < recording.duration and wanted > there * (end - start) / recording.duration:
            there = sum(start <= round(time, 3) < end for time in recording.times())  # Its rate may vary.
        return max(1, round(min(wanted, there)))

    def moments(self, recording: "Recording", count: int) -> list[float]:
        """The middles of `count` equal stretches; or, if that is every frame, each one's own time.

        Frames to be stacked are taken as transformers takes them, at even steps from the very start.
        """
        start, end = self.span(recording.duration)
        if self.stack_frames > 1:
            spread = (end - start - _CLOCK_TICK) * self._stacked_rate > count
            rate = count / (end - start) if spread else self._stacked_rate
            times = (start + index / rate for index in range(count))
            # A frame that is due at 2/3 s may be stamped 0.667.
            return [max(time, round(time, 3)) for time in times]
        if count == recording.frames and (start, end) == (0, recording.duration):
            return recording.times()
        return [round(start + (index + 0.5) * (end - start) / count, 3) for index in range(count)]

    @property
    def _stacked_rate(self) -> float:
        return (self.fps or DEFAULT_FPS) * self.stack_frames


@dataclass(frozen=True)
class Timing:
    """Of frames that come already decoded: their `times`, or else their rate."""

    fps: float = DEFAULT_FPS
    times: Sequence[float] = field(default_factory=tuple)
    duration: float | None = None

    def resolve(self, count: int) -> tuple[list[float], float]:
        if count / self.fps > MAX_VIDEO_SECONDS:
            raise RequestError(
                f"fps is {self.fps:g}; expected the frames to last at most {MAX_VIDEO_SECONDS} s"
            )
        times = list(self.times) or [index / self.fps for index in range(count)]
        if len(times) != count:
            raise RequestError(f"times has {len(times)} entries; expected one for each of {count} frames")
        if times != sorted(times):
            raise RequestError("times goes backwards; expected them in order")
        if self.duration is not None and self.duration < times[-1]:
            raise RequestError(f"duration is {self.duration:g} s, and the last frame is at {times[-1]:g} s")
        step = (times[-1] - times[0]) / (count - 1) if count > 1 else 1 / self.fps
        return times, self.duration or times[-1] + step

    def video(self, pictures: Sequence[Picture]) -> Footage:
        times, duration = self.resolve(len(pictures))
        frames = (replace(picture, time=time) for picture, time in zip(pictures, times, strict=True))
        return Footage(Video(tuple(frames), duration))


def require_pyav() -> None:
    if find_spec("av") is None:
        raise RequestError("reading video needs PyAV, the video extra: pip install av")


def frame_list(url: str | list[str]) -> list[str] | None:
    """The pictures, if this is a list of them. vLLM's clients join theirs with commas."""
    if isinstance(url, list):
        return url
    return url[header.end() :].split(",", 4096) if (header := _FRAME_LIST.match(url)) else None


def open_frame_list(
    urls: Sequence[str], budget: Budget, selection: Selection, timing: Timing, max_slices: int = 1
) -> Callable[[], Footage]:
    """Every picture between the start and the end is taken, up to `max_frames`."""
    times, duration = timing.resolve(len(urls))
    start, end = selection.span(duration or math.inf)
    inside = [i for i, time in enumerate(times) if start <= time and (time < end or selection.end is None)]
    if not (count := min(len(inside), (selection.max_frames or len(inside)) * selection.stack_frames)):
        raise RequestError(f"no frame of the list lies between {start:g} s and {end:g} s")
    chosen = [inside[(2 * index + 1) * len(inside) // (2 * count)] for index in range(count)]
    budget.charge_frames(count)
    opened = [open_image(urls[index], budget, max_slices) for index in chosen]
    timing = replace(timing, times=[times[index] for index in chosen], duration=duration)
    return lambda: timing.video([picture for decode in opened for picture in decode()])


def open_video(
    url: str, budget: Budget, selection: Selection, max_slices: int = 1, key_time: float | None = None
) -> Callable[[], Footage]:
    """The picture on show at `key_time` is the footage's `key_frame`."""
    require_pyav()
    from .recording import Reading, open_recording

    warnings: list[str] = []
    max_pixels = MAX_FRAME_PIXELS if max_slices == 1 else MAX_SLICED_PIXELS
    reading = Reading(max_pixels, warnings.append, budget.charge_decoding)
    recording = open_recording(io.BytesIO(read_url(url, budget)), reading)
    count, area = selection.count(recording, budget.max_raw_frames - budget.frames), math.prod(recording.size)
    budget.charge_frames(count)
    if key_time is not None and key_time >= recording.duration:
        raise RequestError(
            f"key_frame is at {key_time:g} s, and the video ends at {recording.duration:.1f} s"
        )
    key_moments = [] if key_time is None else [key_time]
    budget.charge_pixels((count + len(key_moments)) * area)
    budget.charge_scratch(_DECODER_BYTES * recording.coded_area)
    moments = selection.moments(recording, count)
    budget.promise_decoding(sum(recording.pixels_to_decode(each) for each in (moments, key_moments) if each))

    def pictures(shown: Iterable[tuple[float, "Pixels"]]) -> Iterator[Picture]:
        for time, pixels in shown:
            budget.charge_pixels(max(0, pixels.size // 3 - area))  # A video may grow part-way.
            yield Picture(pixels, max_slices, time=time)

    def decode() -> Footage:
        video = Video(tuple(pictures(recording.sample(moments))), recording.duration)
        return Footage(video, warnings, *pictures(recording.at(key_moments)))

    return decode
